import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import Ridge, RidgeClassifier

from foldwise._shortcuts.linear_model.ridge import RidgeSagShortcut, RidgeShortcut
from tests.support import assert_same_search, draw_dataset

NAME = RidgeShortcut.name
SOLVERS = ["auto", "svd", "lsqr"]


@settings(max_examples=10)
@given(draw_dataset("regression"), st.booleans(), st.booleans())
def test_regression(dataset, weighted, fit_intercept):
    X, y = dataset
    weights = {"sample_weight": np.arange(len(y)) % 4} if weighted else None
    grid = {"alpha": [0, 1e-6, 30, -1], "solver": SOLVERS}
    model = Ridge(fit_intercept=fit_intercept)
    assert_same_search(
        model, grid, X, y, shortcut=NAME, fit_params=weights, return_train_score=True
    )


@settings(max_examples=10)
@given(draw_dataset(), st.sampled_from([None, "balanced", {"a": 3.0}]))
def test_string_classes(dataset, class_weight):
    X, y = dataset
    grid = {"alpha": [0.01, 10], "solver": SOLVERS}
    model = RidgeClassifier(class_weight=class_weight)
    assert_same_search(model, grid, pd.DataFrame(X), np.array(list("abcde"))[y], shortcut=NAME)


@pytest.mark.parametrize("shape", [(30, 80), (200, 25), (40, 1)])
def test_wide_and_ill_conditioned_data(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * np.geomspace(1e-4, 1e5, shape[1]) + 1e3
    X[:, -1] = X[:, 0] * 3 + rng.normal(size=len(X)) * 1e-9
    y = rng.normal(size=len(X))
    grid = {"alpha": [1e-9, 1.0], "solver": SOLVERS, "fit_intercept": [True, False]}
    assert_same_search(Ridge(), grid, X, y, shortcut=NAME)
    assert_same_search(RidgeClassifier(), grid, X, y > 0, shortcut=NAME, scoring="roc_auc")


@settings(max_examples=10)
@given(draw_dataset("regression", float32=False), st.sampled_from(["sag", "saga"]), st.booleans())
def test_stochastic_solvers(dataset, solver, fit_intercept):
    RidgeSagShortcut().warm_up()
    X, y = dataset
    model = Ridge(solver=solver, fit_intercept=fit_intercept, random_state=3, max_iter=60)
    assert_same_search(model, {"alpha": [0, 0.1, 1e4]}, X, y, shortcut=RidgeSagShortcut.name)


def test_duplicate_rows_rounding():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6, 9))[rng.integers(6, size=93)], rng.integers(2, size=93)
    options = {"shortcut": NAME, "scoring": "roc_auc", "return_train_score": True}
    assert_same_search(RidgeClassifier(), {"alpha": [0.1, 1, 10]}, X, y, **options)


def test_unsupported_params_fallback():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), rng.normal(size=40)
    grid = {"solver": ["auto", "svd", "lbfgs", "sparse_cg"], "positive": [False, True]}
    assert_same_search(Ridge(), grid, X, y)
    assert_same_search(Ridge(), grid, sparse.csr_array(X), y)
    assert_same_search(Ridge(), {"alpha": [1, [1, 2]]}, X, np.c_[y, -y])
