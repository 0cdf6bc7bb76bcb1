"""AutoML's compiled LightGBM trainer, compared with the library."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone

from foldwise._shortcuts import equivalence
from foldwise._shortcuts.ensemble.histogram.lightgbm_model import CompiledBooster
from foldwise.auto._persistence.skops_io import dump_fitted, load_fitted
from foldwise.auto._standalone.boosting import LightGBMEstimator
from foldwise.auto._trainers import lightgbm as trainer
from tests.tree.test_leafwise_boosters import make_dataset, sample_params

SPACE = {
    "learning_rate": [0.3, 0.9],
    "num_leaves": [2, 7, 70],
    "max_depth": [3],
    "min_data_in_leaf": [1, 4],
    "min_gain_to_split": [3.0],
    "feature_fraction": [0.1, 0.7],
    "bagging_fraction": [0.4, 0.8],
    "lambda_l1": [0.2],
    "lambda_l2": [1.5],
    "max_delta_step": [0.6],
    "max_bin": [3, 63],
    "min_data_per_group": [4, 20],
    "max_cat_threshold": [2],
    "cat_smooth": [2.5],
}
CATEGORY_COUNTS = (2, 3, 9, 70)


def make_table(n_classes, seed=0, missing=True):
    """Return categorical columns, with unknown and negative values, followed by numerical ones."""
    rng = np.random.default_rng(seed)
    X, y = make_dataset(0, n_rows=400, seed=seed, missing=missing)
    codes = np.column_stack([size * rng.random(len(y)) ** 2 // 1 for size in CATEGORY_COUNTS])
    y = y + rng.normal(size=max(CATEGORY_COUNTS))[codes.astype(int)].sum(axis=1)
    if missing:
        is_unknown = rng.random(codes.shape) < 0.05
        codes[is_unknown] = rng.choice([np.nan, -1, -0.5], is_unknown.sum())
    codes[-3:] = 500
    return np.hstack([codes, X]), y.argsort().argsort() * n_classes // len(y) if n_classes else y


def fit_with_library(estimator, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LightGBMEstimator, "compiled_trainer", None)
        return clone(estimator).fit(*arguments)


def assert_same_model(actual, expected, X):
    assert (actual.best_rounds_, actual.n_rounds_) == (expected.best_rounds_, expected.n_rounds_)
    np.testing.assert_allclose(actual._predict_raw(X), expected._predict_raw(X), rtol=1e-14)
    for options in ({}, {"pred_contrib": True}):  # Contributions depend on the row counts.
        results = [model._booster.predict(X, **options) for model in (actual, expected)]
        np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("extra_trees", [False, True])
@pytest.mark.parametrize("objective", ["l2", "l1", "binary", "multiclass"])
@settings(max_examples=8)
@given(data=st.data(), params=sample_params(SPACE), seed=st.integers(0, 2**31 - 1))
def test_compiled_trainer_equals_library(objective, extra_trees, data, params, seed):
    n_classes = {"binary": 2, "multiclass": 4}.get(objective, 0)
    X, y = make_table(n_classes, seed, missing=data.draw(st.booleans()))
    weights = None
    if objective != "l1" and data.draw(st.booleans()):
        weights = np.random.default_rng(seed).lognormal(0, 2, 350)
    estimator = LightGBMEstimator(
        n_classes > 0,
        params | {"extra_trees": extra_trees} | ({} if n_classes else {"objective": objective}),
        rounds=data.draw(st.sampled_from([1, 10, 31])),
        validation=data.draw(st.sampled_from(["random", "last", None])),
        absolute=data.draw(st.booleans()),
        n_categories=data.draw(st.sampled_from([len(CATEGORY_COUNTS), 0])),
        random_state=seed,
    )
    convert = data.draw(st.sampled_from([np.asarray, np.float32, sparse.csr_matrix]))
    arguments = convert(X[:350]), y[:350], weights
    actual = clone(estimator).fit(*arguments)
    assert isinstance(actual.trees_, CompiledBooster)
    assert_same_model(actual, fit_with_library(estimator, *arguments), X)


def test_model_without_splits():
    X, y = make_table(3)
    estimator = LightGBMEstimator(params={"min_gain_to_split": 1e9})
    actual = clone(estimator).fit(X, y)
    assert actual.trees_.trees.leaf_counts.tolist() == [1, 1, 1]
    assert_same_model(actual, fit_with_library(estimator, X, y), X)


@pytest.mark.parametrize(
    "params",
    [{"path_smooth": 2.0}, {"objective": "huber"}, {"objective": "l1"}, {"min_data_in_leaf": 999}],
)
def test_unsupported_fit_uses_library(params):
    X, y = make_table(0)
    estimator, weights = LightGBMEstimator(False, params, rounds=8), np.arange(1.0, len(y) + 1)
    actual = clone(estimator).fit(X, y, weights)
    assert actual.trees_ == fit_with_library(estimator, X, y, weights).trees_


def test_failed_equivalence_check_uses_library(monkeypatch):
    monkeypatch.setitem(equivalence._check_results, trainer.__name__, False)
    assert isinstance(LightGBMEstimator(rounds=4).fit(*make_table(2)).trees_, str)


def test_pickled_as_arrays_and_saved_as_text():
    X, y = make_table(2)
    model = LightGBMEstimator(rounds=8, n_categories=len(CATEGORY_COUNTS)).fit(X, y)
    unpickled = pickle.loads(pickle.dumps(model))
    loaded = load_fitted(dump_fitted({"model": model}))["model"]
    assert isinstance(unpickled.trees_, CompiledBooster)
    assert loaded.trees_ == str(model.trees_)
    for restored in (unpickled, loaded):
        np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_prediction_blocks_and_input_validation():
    X, y = make_table(0)
    model = LightGBMEstimator(False, rounds=8).fit(X, y)
    many_rows = sparse.csr_matrix(np.tile(X, (6, 1)))
    np.testing.assert_array_equal(model.predict(many_rows), np.tile(model.predict(X), 6))
    with pytest.raises(ValueError, match="must have 14 columns"):
        model.predict(X[:, 1:])
