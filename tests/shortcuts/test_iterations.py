import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import Lasso, LogisticRegression, SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC, LinearSVR

from foldwise._shortcuts.iterations import MaxIterShortcut
from foldwise._shortcuts.linear_model.coordinate_descent import ElasticNetShortcut
from foldwise._shortcuts.linear_model.logistic import LogisticShortcut
from tests.support import assert_same_search, draw_dataset

NAME = MaxIterShortcut.name
MAX_ITER_GRID = {"max_iter": [1000, 2, 12, 300, -1], "random_state": [0]}
CLASSIFIERS = [SGDClassifier(), LinearSVC(penalty="l1"), MLPClassifier(2, solver="lbfgs", tol=0.01)]


@settings(max_examples=6)
@given(draw_dataset(), st.sampled_from(CLASSIFIERS))
def test_classification(dataset, model):
    assert_same_search(model, MAX_ITER_GRID, *dataset, shortcut=NAME, cv=2)


@settings(max_examples=6)
@given(draw_dataset("regression"))
def test_regression(dataset):
    weights = {"sample_weight": abs(dataset[1])}
    for model, name in (
        (SGDRegressor(), NAME),
        (LinearSVR(), NAME),
        (Lasso(0.01), ElasticNetShortcut.name),
    ):
        assert_same_search(model, MAX_ITER_GRID, *dataset, shortcut=name, cv=2, fit_params=weights)


def test_train_scores_float32():
    X, y = make_regression(329, 21, noise=200, random_state=0)
    X = pd.DataFrame(X).astype("float32")
    assert_same_search(SGDRegressor(), MAX_ITER_GRID, X, y, shortcut=NAME, return_train_score=True)


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg", "liblinear", "saga"])
def test_logistic_shares_max_iter(solver):
    LogisticShortcut().warm_up()
    X, y = make_classification(200, 5, flip_y=0.3, random_state=0)
    grid, model = {**MAX_ITER_GRID, "C": [0.1, 10]}, LogisticRegression(solver=solver)
    search = assert_same_search(
        model, grid, X, y, scoring="neg_log_loss", shortcut=LogisticShortcut.name
    )
    assert search.plan_.n_fits <= search.plan_.n_requested - 18
