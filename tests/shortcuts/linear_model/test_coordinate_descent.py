import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection
from sklearn.datasets import make_regression
from sklearn.linear_model import ElasticNet, Lasso

import foldwise as fw
from foldwise._shortcuts.linear_model.coordinate_descent import (
    ElasticNetPathShortcut,
    ElasticNetShortcut,
)
from tests.support import assert_same_search, draw_dataset

MODELS = [
    Lasso(),
    Lasso(positive=True, fit_intercept=False),
    ElasticNet(l1_ratio=0.3, max_iter=3),
    ElasticNet(l1_ratio=0),
    ElasticNet(selection="random", random_state=1),
]


@settings(max_examples=10)
@given(draw_dataset("regression"), st.sampled_from(MODELS), st.booleans())
def test_cold_starts(dataset, model, weighted):
    X, y = dataset
    weights = {"sample_weight": np.arange(len(y)) % 3} if weighted else None
    grid = {"alpha": [0, 1e-4, 0.1, 50, -1]}
    assert_same_search(model, grid, X, y, shortcut=ElasticNetShortcut.name, fit_params=weights)


@pytest.mark.parametrize("shape", [(40, 90), (600, 40)])
@pytest.mark.parametrize("rank", [3, 30])
def test_correlated_columns(shape, rank):
    X, y = make_regression(*shape, effective_rank=rank, tail_strength=0.05, noise=1, random_state=0)
    grid = {"alpha": np.geomspace(1e-6, 1, 7)}
    assert_same_search(
        Lasso(), grid, X + 5, y, shortcut=ElasticNetShortcut.name, return_train_score=True
    )


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("max_iter", "rtol"), [(5000, 1e-4), (1, 1e-9)])
def test_warm_start_only_after_convergence(max_iter, rtol):
    X, y = make_regression(200, 20, effective_rank=10, noise=1, random_state=0)
    model = ElasticNet(l1_ratio=0.9, tol=1e-9, max_iter=max_iter)
    grid = {"alpha": [0.01, 1e-4, 0.1, 1e-3]}
    inexact = fw.GridSearchCV(model, grid, exact=False).fit(X, y)
    reference = model_selection.GridSearchCV(model, grid).fit(X, y)
    assert inexact.plan_.served[ElasticNetPathShortcut.name] == 20
    scores = (search.cv_results_["mean_test_score"] for search in (inexact, reference))
    np.testing.assert_allclose(*scores, rtol=rtol)
