import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.model_selection import RepeatedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from foldwise._shortcuts.neighbors.queries import NeighborsShortcut
from tests.support import assert_same_search, draw_dataset

NAME = NeighborsShortcut.name
GRID = {"n_neighbors": [1, 2, 5, 16, 500], "weights": ["uniform", "distance"]}
SEARCH_PARAMS = st.sampled_from(
    [
        {},
        {"p": 1},
        {"p": 3, "algorithm": "ball_tree"},
        {"algorithm": "brute"},
        {"metric": "manhattan", "algorithm": "brute"},
        {"metric": "cosine"},
    ]
)
# The first queries each fold separately, the second the full dataset once.
FOLDS = st.sampled_from(
    [[(np.arange(20), np.arange(20, 30))], RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)]
)


@settings(max_examples=10)
@given(draw_dataset(), SEARCH_PARAMS, FOLDS, st.booleans())
def test_classification(dataset, search_params, cv, return_train_score):
    X, y = dataset
    model = KNeighborsClassifier(**search_params)
    assert_same_search(
        model, GRID, X, y.astype(str), shortcut=NAME, cv=cv, return_train_score=return_train_score
    )


@settings(max_examples=10)
@given(draw_dataset("binary"), SEARCH_PARAMS, FOLDS)
def test_probabilities(dataset, search_params, cv):
    scoring = ["neg_log_loss", "roc_auc"]
    model = KNeighborsClassifier(**search_params)
    assert_same_search(model, GRID, *dataset, shortcut=NAME, cv=cv, scoring=scoring)


@settings(max_examples=10)
@given(draw_dataset("regression", float32=False), SEARCH_PARAMS, FOLDS)
def test_regression(dataset, search_params, cv):
    assert_same_search(KNeighborsRegressor(**search_params), GRID, *dataset, shortcut=NAME, cv=cv)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, lambda X: X * 0.1 + 1e3])
def test_many_features_with_ties(convert):
    rng = np.random.default_rng(0)
    X, y = convert(rng.integers(2, size=(300, 16))), rng.integers(3, size=300)
    grid = {**GRID, "metric": ["euclidean", "manhattan"]}
    assert_same_search(KNeighborsClassifier(), grid, X, y, shortcut=NAME)


def test_many_features_full_query():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(120, 20)), rng.integers(3, size=120)
    grid = {**GRID, "p": [1, 2]}
    assert_same_search(KNeighborsClassifier(), grid, X, y, shortcut=NAME)
