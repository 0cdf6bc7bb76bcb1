"""Compiled LightGBM and histogram gradient boosting, compared with the libraries."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts import equivalence
from foldwise._shortcuts.ensemble.histogram import lightgbm as compiled_lightgbm
from foldwise._shortcuts.ensemble.histogram import lightgbm_data
from foldwise._shortcuts.ensemble.histogram import scikit_learn as compiled_sklearn
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._utils.keys import get_type_name
from tests.support import assert_same_search

LIGHTGBM, SKLEARN = "compiled LightGBM", "compiled histogram boosting"
LIGHTGBM_SPACE = {
    "learning_rate": [0.03, 0.7312345678901234],
    "min_child_samples": [0, 1, 9],
    "min_child_weight": [1e-5, 0.4],
    "min_split_gain": [0.3],
    "reg_alpha": [3.3e-7, 0.4],
    "reg_lambda": [1.7],
    "subsample": [0.4, 0.8],
    "subsample_freq": [1, 3],
    "colsample_bytree": [0.2, 0.8],
    "scale_pos_weight": [2.5],
    "max_delta_step": [0.5],
    "max_bin": [2, 9, 600],
    "subsample_for_bin": [40],
    "random_state": [5],
}
SKLEARN_SPACE = {
    "learning_rate": [0.03, 0.9],
    "min_samples_leaf": [1, 9],
    "l2_regularization": [1.7],
    "max_features": [0.2, 0.99],
    "max_bins": [2, 9],
    "early_stopping": [True],
    "validation_fraction": [None, 0.3],
    "n_iter_no_change": [1, 2],
    "tol": [0, 0.02],
}


def make_lightgbm(n_classes, **params):
    lightgbm = pytest.importorskip("lightgbm")
    estimator_class = lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor
    defaults = {"n_estimators": 6, "min_child_samples": 3, "n_jobs": 1, "verbose": -1}
    return estimator_class(**defaults | params)


def make_sklearn(n_classes, **params):
    if not compiled_sklearn.IS_VERSION_SUPPORTED:
        pytest.skip("the compiled booster reproduces scikit-learn 1.10")
    estimator_class = HistGradientBoostingClassifier if n_classes else HistGradientBoostingRegressor
    return estimator_class(**{"max_iter": 6, "min_samples_leaf": 3, "random_state": 0} | params)


def make_dataset(n_classes, n_rows=160, seed=0, missing=False):
    """Return continuous, rounded, mostly zero, constant and one-hot columns, and a target."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6))
    X[:, 1], X[:, 2], X[:, 3] = X[:, 1].round(), np.abs(X[:, 2]), X[:, 3] * (X[:, 3] > 1.6)
    X[:, 5] = 1.5
    X = np.hstack([X, np.eye(4)[rng.choice(4, n_rows, p=[0.04, 0.75, 0.11, 0.1])]])
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=n_rows)
    if missing:
        X[rng.random(X.shape) < rng.choice([0, 0, 0.005, 0.1, 0.8], X.shape[1])] = np.nan
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def make_fold(X, y, sample_weight=None):
    return Fold(X[: len(y) - 50], y[:-50], (X[len(y) - 50 :],), sample_weight)


def sample_params(space):
    optional = {name: st.sampled_from(values) for name, values in space.items()}
    return st.fixed_dictionaries({}, optional=optional)


def run_compiled(estimators, fold):
    """Return the batches of the compiled shortcut, with every output that the estimators have."""
    models = [CandidateModel(e, get_type_name(e), e.get_params(deep=False)) for e in estimators]
    methods = {"predict"}
    if is_classifier(estimators[0]):
        methods |= {"predict_proba", "decision_function"}
    context = ShortcutContext(True, frozenset(methods), False, len(fold.y), 50, 10, 1)
    shortcut = get_shortcuts(models[0].kind)[0]
    assert shortcut.name in (LIGHTGBM, SKLEARN)
    assert len({shortcut.get_group_key(model, context) for model in models}) == 1
    return list(shortcut.run(models, fold, context))


def assert_bitwise_equal(estimators, fold):
    """Compare the outputs with those of separate fits, and return the number of compiled runs."""
    batches = run_compiled(estimators, fold)
    assert sorted(i for batch in batches for i in batch.members) == list(range(len(estimators)))
    for batch in batches:
        for position, index in enumerate(batch.members):
            fitted = clone(estimators[index]).fit(fold.X, fold.y, sample_weight=fold.sample_weight)
            for method, actual in batch.outputs.items():
                np.testing.assert_array_equal(actual[position], getattr(fitted, method)(fold.query))
    return sum(batch.n_fits for batch in batches)


def compare_searches(estimator, grid, X, y, sample_weight, shortcut):
    scoring = ["accuracy", "neg_log_loss"] if is_classifier(estimator) else ["r2"]
    fit_params = {} if sample_weight is None else {"sample_weight": sample_weight}
    search = assert_same_search(estimator, grid, X, y, cv=2, scoring=scoring, fit_params=fit_params)
    assert search.plan_.served == {shortcut: 2 * len(search.cv_results_["params"])}, search.plan_


@st.composite
def draw_problem(draw, n_classes):
    """Draw X, y and weights, which can be so uneven that sums are rounded."""
    seed = draw(st.integers(0, 2**32 - 1))
    X, y = make_dataset(n_classes, seed=seed, missing=draw(st.booleans()))
    spread = draw(st.sampled_from([0, 1, 4]))
    return X, y, np.random.default_rng(seed).lognormal(-spread, spread, len(y)) if spread else None


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@settings(max_examples=10)
@given(data=st.data(), params=sample_params(LIGHTGBM_SPACE))
def test_lightgbm_search(n_classes, data, params):
    X, y, sample_weight = data.draw(draw_problem(n_classes))
    if n_classes:
        params["class_weight"] = data.draw(st.sampled_from([None, "balanced", {0: 3}]))
    X = data.draw(st.sampled_from([np.asarray, np.float32, sparse.csr_array, pd.DataFrame]))(X)
    grid = [{"n_estimators": [2, 7]}, {"max_depth": [2], "num_leaves": [3]}]
    compare_searches(make_lightgbm(n_classes, **params), grid, X, y, sample_weight, LIGHTGBM)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@settings(max_examples=7)
@given(data=st.data(), params=sample_params(SKLEARN_SPACE))
def test_sklearn_search(n_classes, data, params):
    X, y, sample_weight = data.draw(draw_problem(n_classes))
    if n_classes:
        params["class_weight"] = data.draw(st.sampled_from([None, "balanced", {0: 3}]))
    grid = [{"max_iter": [1, 5]}, {"max_depth": [2], "max_leaf_nodes": [3]}]
    compare_searches(make_sklearn(n_classes, **params), grid, X, y, sample_weight, SKLEARN)


@pytest.mark.parametrize(
    "params",
    [
        {"eta": 0.5, "lambda": 2, "reg_lambda": 9, "min_data_in_leaf": 8, "num_leaves": 7},
        {"feature_fraction": 0.5, "feature_fraction_seed": 9, "seed": -4, "random_state": 1},
        {"bagging_fraction": 0.99, "bagging_freq": 1, "bagging_seed": 8, "subsample": 0.2},
        {"num_iterations": 3, "num_boost_round": 5},
        {"num_boost_round": 5},
        {"extra_trees": True, "extra_seed": 4},
        {"is_unbalance": True, "objective": "binary", "metric": "auc"},
        {"learning_rate": np.float32(0.3), "reg_lambda": 1.2345678912345678e-05},
        # Some rounds have no split, and do not count toward `subsample_freq`.
        {"colsample_bytree": 0.1, "min_split_gain": 2, "subsample": 0.8, "subsample_freq": 2},
    ],
)
def test_lightgbm_parameters(params):
    X, y = make_dataset(3)
    estimator = make_lightgbm(2, n_estimators=30, **params)
    assert_bitwise_equal([estimator], make_fold(X, (y == 0).astype(int)))


def test_lightgbm_absolute_error():
    estimator = make_lightgbm(0, objective="mae", subsample=0.7, subsample_freq=1)
    assert_bitwise_equal([estimator], make_fold(*make_dataset(0)))


def test_lightgbm_extra_trees_with_reached_limits():
    """A limit that stops no split can still prevent a search, which draws random numbers."""
    fold = make_fold(*make_dataset(0))
    for name in ("max_depth", "num_leaves"):
        params = {"extra_trees": True, "min_child_samples": 12}
        estimators = [make_lightgbm(0, **params, **{name: limit}) for limit in range(2, 12)]
        assert assert_bitwise_equal(estimators, fold) < len(estimators)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_lightgbm_feature_precision(dtype, convert):
    X, y = make_dataset(0)
    X = (X * 3).astype(dtype) + 2**24
    assert_bitwise_equal([make_lightgbm(0)], make_fold(convert(X), y))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix])
def test_lightgbm_bundle_with_conflicting_rows(convert, monkeypatch):
    rng = np.random.default_rng(0)
    X = np.eye(20)[rng.integers(20, size=20_050)]
    X[:2, :2] = 1
    X[:2, 2:] = 0
    y = X @ np.arange(20.0) + 1000 * (np.arange(len(X)) < 2)
    estimators = [make_lightgbm(0, n_estimators=2, min_child_samples=1)]
    assert_bitwise_equal(estimators, make_fold(convert(X), y))
    monkeypatch.setattr(lightgbm_data, "_drop_overwritten_values", lambda *_: None)
    with pytest.raises(AssertionError):
        assert_bitwise_equal(estimators, make_fold(convert(X), y))


def test_lightgbm_bins_shared_by_min_child_samples(monkeypatch):
    X, y = make_dataset(0)
    fold, read_bins, datasets = make_fold(X[:, :3], y), lightgbm_data.read_feature_bins, []
    run_compiled([make_lightgbm(0)], make_fold(X, y))  # the equivalence check
    monkeypatch.setattr(
        lightgbm_data, "read_feature_bins", lambda data: datasets.append(data) or read_bins(data)
    )
    for size in (1, 5, 20):
        assert_bitwise_equal([make_lightgbm(0, min_child_samples=size)], fold)
    assert len(datasets) == 1


def test_lightgbm_log_level_is_unchanged(capsys):
    X, y = make_dataset(2)
    make_lightgbm(2, verbose=1).fit(X, y)
    capsys.readouterr()
    run_compiled([make_lightgbm(2)], make_fold(X, y))
    assert not capsys.readouterr().out
    make_lightgbm(2, verbose=None).fit(X, y)
    assert "[Info]" in capsys.readouterr().out


def test_sklearn_stops_early_by_default_on_large_data():
    fold = make_fold(*make_dataset(2, n_rows=10_051))
    estimator = make_sklearn(2, max_iter=50, learning_rate=1, max_depth=3, n_iter_no_change=2)
    assert clone(estimator).fit(fold.X, fold.y).n_iter_ < 50
    assert_bitwise_equal([estimator], fold)


def test_sklearn_unseeded_uses_seed_of_fold():
    fold = make_fold(*make_dataset(0))
    estimator = make_sklearn(0, max_features=0.5, random_state=None)
    (batch,) = run_compiled([estimator], fold)
    expected = estimator.set_params(random_state=fold.seed).fit(fold.X, fold.y).predict(fold.query)
    np.testing.assert_array_equal(batch.outputs["predict"][0], expected)


@pytest.mark.parametrize(
    ("make_estimator", "leaves_name", "params"),
    [(make_lightgbm, "num_leaves", {}), (make_sklearn, "max_leaf_nodes", {"max_features": 0.5})],
)
def test_unreached_limits_share_run(make_estimator, leaves_name, params):
    limits = [(2, 3), (2, 5), (2, 31), (40, 70), (50, 90)]
    estimators = [
        make_estimator(2, max_depth=depth, **{leaves_name: leaves}, **params)
        for depth, leaves in limits
    ]
    assert assert_bitwise_equal(estimators, make_fold(*make_dataset(2))) == 3


@pytest.mark.parametrize(
    ("make_estimator", "params", "reason"),
    [
        (make_lightgbm, {"objective": "multiclass"}, "objective='multiclass'"),
        (make_lightgbm, {"metric": "ndcg"}, "metric='ndcg'"),
        (make_lightgbm, {"num_leaves": 31.0}, "num_leaves=31.0"),
        (make_lightgbm, {"subsample": 1.5}, "bagging_fraction=1.5"),
        (make_lightgbm, {"is_unbalance": True, "scale_pos_weight": 2}, "both set"),
        (make_lightgbm, {"min_child_samples": 999}, "no feature"),
        (make_lightgbm, {"class_weight": {0: 0}}, "weight of zero"),
        (make_lightgbm, {"subsample": 1e-9, "subsample_freq": 1}, "no rows"),
        (make_sklearn, {"categorical_features": [6]}, "categorical_features"),
        (make_sklearn, {"early_stopping": True, "scoring": "f1"}, "scoring='f1'"),
    ],
)
def test_unsupported_parameters(make_estimator, params, reason):
    with pytest.raises(UnsupportedError, match=reason):
        run_compiled([make_estimator(2, **params)], make_fold(*make_dataset(2)))


@pytest.mark.parametrize("make_estimator", [make_lightgbm, make_sklearn])
def test_categorical_columns_are_declined(make_estimator):
    X, y = make_dataset(2)
    frame = pd.DataFrame(X).astype({1: int}).astype({1: "category"})
    with pytest.raises(UnsupportedError, match="categorical"):
        run_compiled([make_estimator(2)], make_fold(frame, y))


@pytest.mark.parametrize(
    ("make_estimator", "run_class", "fallback"),
    [
        (make_lightgbm, compiled_lightgbm.LightGBMRun, "booster prefixes"),
        (make_sklearn, compiled_sklearn.SklearnRun, "boosting prefixes"),
    ],
)
def test_rounding_difference_fails_equivalence(make_estimator, run_class, fallback, monkeypatch):
    make_settings = run_class._make_settings

    def make_perturbed_settings(*arguments):
        record = make_settings(*arguments)
        record["l2"] = np.nextafter(record["l2"], 1)
        return record

    monkeypatch.setattr(run_class, "_make_settings", make_perturbed_settings)
    monkeypatch.setattr(equivalence, "_check_results", {})
    grid = {"max_depth": [2, 3]}
    search = assert_same_search(make_estimator(2), grid, *make_dataset(2), cv=2)
    assert set(search.plan_.served) == {fallback}
