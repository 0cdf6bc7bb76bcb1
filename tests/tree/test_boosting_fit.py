"""Gradient boosting fitted by the compiled builder equals scikit-learn's in every attribute."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from hypothesis import given
from sklearn.base import clone
from sklearn.datasets import make_regression
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from foldwise._shortcuts.compiled_fit import fit_estimator
from foldwise._shortcuts.ensemble.compiled import boosting_fit, fitted_trees
from tests.tree.fit_helpers import assert_same_fit, assert_same_state, count_ordinary_trees
from tests.tree.helpers import choose_one, draw_tree_params, generators, make_random_fold

FOLD = make_random_fold(np.random.default_rng(0), 3, n_train=60)


@pytest.mark.parametrize("cls", [GradientBoostingClassifier, GradientBoostingRegressor])
@given(rng=generators)
def test_fitted_attributes(cls, rng):
    if cls is GradientBoostingClassifier:
        loss, target = choose_one(rng, ("log_loss", 2), ("log_loss", 3), ("exponential", 2))
        weights = choose_one(rng, None, "fractional")
    else:
        loss = choose_one(rng, "squared_error", "absolute_error", "huber", "quantile")
        target, weights = choose_one(rng, "integer", "fractional"), choose_one(rng, None, "integer")
    fold, seed = make_random_fold(rng, target, weights=weights), int(rng.integers(1000))
    model = cls(
        loss=loss,
        n_estimators=3,
        subsample=choose_one(rng, 1.0, 0.7),
        random_state=choose_one(rng, seed, np.random.RandomState(seed)),
        **draw_tree_params(rng),
    )
    assert_same_fit(model, fold.X, fold.y, fold.sample_weight)


def test_several_export_batches(monkeypatch):
    monkeypatch.setattr(fitted_trees, "_MAX_EXPORTED_VALUES", 100)
    assert_same_fit(GradientBoostingClassifier(n_estimators=5, random_state=0), FOLD.X, FOLD.y)


def test_global_generator():
    results = []
    for fit in (fit_estimator, GradientBoostingClassifier.fit):
        np.random.seed(0)
        model = fit(GradientBoostingClassifier(n_estimators=5, subsample=0.5), FOLD.X, FOLD.y)
        results.append((pickle.loads(pickle.dumps(model)), np.random.rand()))
        assert b"foldwise" not in pickle.dumps(model)
    assert_same_state(*results)


def test_early_stopping_uses_ordinary_fit():
    model = GradientBoostingRegressor(n_estimators=5, n_iter_no_change=9, random_state=0)
    actual, n_trees = count_ordinary_trees(lambda: fit_estimator(clone(model), FOLD.X, FOLD.y))
    assert_same_state(actual, model.fit(FOLD.X, FOLD.y))
    assert n_trees == 5


def test_concurrent_unseeded_boosting_fits_are_independent(monkeypatch):
    X, y = make_regression(150, 5, noise=1, random_state=0)

    def fit_and_predict(_):
        estimator = GradientBoostingRegressor(n_estimators=20, subsample=0.5)
        return fit_estimator(estimator, X, y).predict(X)

    fit_and_predict(None)  # Runs the equivalence check before the patch.
    barrier, build_stages = Barrier(2, timeout=5), boosting_fit._build_stages

    def build_stages_concurrently(*args):
        barrier.wait()
        return build_stages(*args)

    monkeypatch.setattr(boosting_fit, "_build_stages", build_stages_concurrently)
    with ThreadPoolExecutor(2) as executor:
        first, second = executor.map(fit_and_predict, range(2))
    assert not np.array_equal(first, second)
