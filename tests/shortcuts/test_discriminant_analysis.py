import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from foldwise._shortcuts.discriminant_analysis import DiscriminantShortcut
from tests.support import assert_same_search, draw_dataset

NAME = DiscriminantShortcut.name
SCORING = st.sampled_from([["accuracy"], ["accuracy", "neg_log_loss", "roc_auc"]])
QDA_GRID = [
    {"reg_param": [0, 0.01, 0.5]},
    {"solver": ["eigen"], "shrinkage": [None, 0.2]},
    {"shrinkage": [0.2]},
]


@settings(max_examples=10)
@given(draw_dataset(float32=False), st.sampled_from(["lsqr", "eigen"]))
def test_lda(dataset, solver):
    grid = {"shrinkage": [None, 0, 0.3, 1, "auto", 2]}
    model = LinearDiscriminantAnalysis(solver=solver)
    assert_same_search(model, grid, *dataset, shortcut=NAME, return_train_score=True)


@settings(max_examples=10)
@given(draw_dataset("binary", float32=False), SCORING, st.sampled_from([None, [0.2, 0.8]]))
def test_binary(dataset, scoring, priors):
    options = {"shortcut": NAME, "scoring": scoring}
    linear = LinearDiscriminantAnalysis(solver="lsqr", priors=priors)
    assert_same_search(linear, {"shrinkage": [0, 0.1, 0.9]}, *dataset, **options)
    assert_same_search(QuadraticDiscriminantAnalysis(priors=priors), QDA_GRID, *dataset, **options)


@pytest.mark.parametrize("load", [load_wine, load_breast_cancer])
@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss"])
def test_unscaled_features(load, scoring):
    X, y = load(return_X_y=True)
    y, options = y.astype(str), {"shortcut": NAME, "scoring": scoring}
    grid = {"shrinkage": [0, 1e-9, 0.1], "solver": ["lsqr", "eigen", "svd"]}
    assert_same_search(LinearDiscriminantAnalysis(), grid, X, y, **options)
    assert_same_search(QuadraticDiscriminantAnalysis(), QDA_GRID, X, y, **options)


@pytest.mark.parametrize("n_features", [3, 8])
def test_near_ties(n_features):
    rng = np.random.default_rng(2)
    X, y = rng.integers(2, size=(153, n_features)) * 0.37, rng.integers(2, size=153)
    model, grid = LinearDiscriminantAnalysis(solver="lsqr"), {"shrinkage": [0, 0.5, 1]}
    assert_same_search(model, grid, X, y, scoring="roc_auc", return_train_score=True)


def test_float32_declined():
    X, y = load_wine(return_X_y=True)
    model = LinearDiscriminantAnalysis(solver="lsqr")
    search = assert_same_search(model, {"shrinkage": [0, 0.5]}, X.astype(np.float32), y)
    assert not search.plan_.served.get(NAME)
