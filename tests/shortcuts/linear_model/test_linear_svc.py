import numpy as np
import pytest
from hypothesis import given, settings
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import LinearSVC

import foldwise as fw
from foldwise._shortcuts.linear_model.linear_svc import LinearSvcShortcut
from tests.shortcuts.linear_model.helpers import draw_problem
from tests.support import assert_same_search, draw_dataset

NAME = LinearSvcShortcut.name
GRID = {"C": [0.01, 10], "loss": ["hinge", "squared_hinge"], "dual": ["auto", False]}


@settings(max_examples=4)
@given(draw_problem((2, 3)))
def test_weighted_search(problem):
    X, y, weight = problem
    model = LinearSVC(class_weight="balanced", intercept_scaling=2, random_state=0)
    options = {"cv": 2, "fit_params": {"sample_weight": weight}}
    assert_same_search(model, GRID, X, y, shortcut=NAME, **options)


@settings(max_examples=3)
@given(draw_dataset("binary"))
def test_decision_function(dataset):
    model = LinearSVC(random_state=0)
    assert_same_search(model, GRID, *dataset, shortcut=NAME, cv=2, scoring="roc_auc")


def test_unseeded_dual_converges_to_same_optimum():
    X, y = load_iris(return_X_y=True)
    model, options = LinearSVC(C=0.01, dual=True, tol=1e-9), {"method": "decision_function"}
    assert fw.GridSearchCV(model, {}, refit=False).fit(X, y).plan_.served[NAME] == 5
    expected = model_selection.cross_val_predict(model, X, y, **options)
    np.testing.assert_allclose(fw.cross_val_predict(model, X, y, **options), expected, atol=1e-7)


def test_convergence_warning():
    with pytest.warns(ConvergenceWarning, match="liblinear did not converge in 2 iterations"):
        fw.cross_val_score(LinearSVC(max_iter=2), *load_iris(return_X_y=True))
