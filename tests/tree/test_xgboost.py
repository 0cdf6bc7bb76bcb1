"""The compiled booster against XGBoost itself."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

import foldwise
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts import equivalence
from foldwise._shortcuts.ensemble.histogram.xgboost_params import resolve_param
from foldwise._tree.histogram import factory
from foldwise._tree.histogram.xgboost import booster
from tests.support import assert_same_search
from tests.tree.helpers import assert_bitwise_equal, generators, predict_compiled

xgboost = pytest.importorskip("xgboost")

SHORTCUT, FALLBACK = "compiled XGBoost", "booster prefixes"
PARAM_VALUES = {
    "learning_rate": [0.07, 1.1],
    "max_depth": [0, 1, 3, 12],
    "max_leaves": [1, 5, 14],
    "grow_policy": ["lossguide"],
    "min_child_weight": [0, 0.3, 4],
    "gamma": [1e-5, 0.4],
    "reg_alpha": [0.003, 1.3],
    "reg_lambda": [0, 1.7],
    "max_delta_step": [0.2],
    "subsample": [0.4, 0.9],
    "colsample_bytree": [0.3, 0.8],
    "colsample_bylevel": [0.6],
    "colsample_bynode": [0.6],
    "scale_pos_weight": [0.4, 3.3],
    "max_bin": [2, 9, 700],
    "missing": [0.0],
    "base_score": [0.3],
    "random_state": [7, -3, 2**40],
}


def make_model(n_classes, **params):
    model_class = xgboost.XGBClassifier if n_classes else xgboost.XGBRegressor
    return model_class(**{"n_estimators": 8, "n_jobs": 1, **params})


def make_data(rng, n_rows, n_classes):
    """Return continuous, rounded, constant, mostly zero and one-hot columns, and a target."""
    values = rng.normal(size=(n_rows, 6))
    values[:, 2:4], values[:, 4] = np.round(values[:, 2:4] * [1, 4]), 1.5
    values[:, 5] *= rng.random(n_rows) < 0.05
    X = np.hstack([values, *(np.eye(size)[rng.integers(size, size=n_rows)] for size in (2, 3, 9))])
    y = X @ rng.normal(size=X.shape[1]) + rng.normal(size=n_rows)
    return X, y.argsort().argsort() * n_classes // n_rows if n_classes else y


def make_fold(X, y, sample_weight=None):
    n_train = len(y) * 2 // 3
    weights = None if sample_weight is None else sample_weight[:n_train]
    return Fold(X[:n_train], y[:n_train], (X[n_train:],), weights)


def draw_fold(rng, n_classes):
    X, y = make_data(rng, rng.integers(60, 400), n_classes)
    if rng.random() < 0.4:
        X[rng.random(X.shape) < rng.choice([0, 0, 0.01, 0.3, 1], X.shape[1])] = np.nan
    weights = [None, rng.integers(3, size=len(y)), rng.lognormal(0, 4, len(y))][rng.integers(3)]
    return make_fold(sparse.csr_matrix(X) if rng.random() < 0.3 else X, y, weights)


def draw_params(rng):
    return {
        name: values[rng.integers(len(values))]
        for name, values in PARAM_VALUES.items()
        if rng.random() < 0.3
    }


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@settings(max_examples=20)
@given(rng=generators)
def test_predictions(n_classes, rng):
    assert_bitwise_equal([make_model(n_classes, **draw_params(rng))], draw_fold(rng, n_classes))


@settings(max_examples=8)
@given(rng=generators, n_classes=st.sampled_from([0, 2]))
def test_shared_limits(rng, n_classes):
    grid = {
        "n_estimators": [1, 4],
        "max_depth": [3, 5, 0],
        "max_leaves": [0, 9],
        "min_child_weight": [2, 3],
        "gamma": [0, 0.05],
    }
    model, candidates = make_model(n_classes, **draw_params(rng)), ParameterGrid(grid)
    models = [
        clone(model).set_params(**candidates[index])
        for index in rng.choice(len(candidates), 10, replace=False)
    ]
    assert_bitwise_equal(models, draw_fold(rng, n_classes))


def test_unreached_limits_use_one_fit():
    X, y = make_data(np.random.default_rng(0), 90, 2)
    grid = {"n_estimators": [2, 5], "max_depth": [20, 30], "gamma": [0, 1e-12]}
    search = assert_same_search(make_model(2), grid, X, y, shortcut=SHORTCUT, cv=2)
    assert search.plan_.n_fits == 2


def test_summation_order_changes_during_fit(monkeypatch):
    round_counts, add_rounds = {True: 0, False: 0}, booster.add_rounds

    def count_rounds(variant, *arguments):
        n_added = add_rounds(variant, *arguments)
        round_counts[variant.order.requires_exact_sums] += n_added
        return n_added

    model = make_model(2, n_estimators=80, min_child_weight=0, reg_lambda=0, subsample=0.8)
    fold = make_fold(*make_data(np.random.default_rng(0), 300, 2))
    predict_compiled([clone(model).set_params(n_estimators=1)], fold)  # runs the equivalence check
    monkeypatch.setattr(booster, "add_rounds", count_rounds)
    assert_bitwise_equal([model], fold)
    assert min(round_counts.values()) >= 10


@pytest.mark.parametrize(
    "params",
    [
        {"max_bin": 8000},
        {"max_depth": 0, "max_leaves": 1500, "colsample_bynode": 0.7},
        {"max_depth": 0, "max_leaves": 700, "colsample_bylevel": 0.7, "grow_policy": "lossguide"},
    ],
)
def test_large_table(params):
    rng = np.random.default_rng(0)
    X, y = make_data(rng, 12_000, 0)
    X = np.hstack([X, rng.normal(size=(len(X), 8))])
    assert_bitwise_equal([make_model(0, n_estimators=2, **params)], make_fold(X, y + 100))


def test_data_frame():
    X, y = make_data(np.random.default_rng(0), 6000, 2)
    frame = pd.DataFrame(X).astype({2: "int8", 3: "Int64", 5: "float32", 6: bool})
    frame.loc[::7, 3] = pd.NA
    model, grid = make_model(2, n_estimators=2), {"max_bin": [16, 256]}
    assert_same_search(model, grid, frame, y, shortcut=SHORTCUT, cv=2, scoring="roc_auc")
    with pytest.raises(ValueError, match="feature_names"):
        foldwise.GridSearchCV(model, grid, cv=2, refit=False).fit(
            frame[:50].add_prefix("<"), y[:50]
        )


def test_wide_sparse_table_with_unsorted_indices():
    rng = np.random.default_rng(0)
    X = sparse.random_array((150, 300), density=0.04, format="csr", rng=rng)
    X = X[:, rng.permutation(300)]
    X.resize(150, 70_000)  # Above 2**16 features, `std::shuffle` uses another algorithm.
    fold = make_fold(X, rng.normal(size=150))
    assert not fold.X.has_sorted_indices
    assert_bitwise_equal([make_model(0, n_estimators=2, max_depth=3, colsample_bytree=0.6)], fold)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(value=st.floats(1e-12, 1e20) | st.floats(0.125, 8, width=32).map(np.float32))
def test_float_parsing(value):
    config = json.loads(xgboost.Booster({"gamma": value, "num_feature": 1}).save_config())
    expected = config["learner"]["gradient_booster"]["tree_train_param"]["gamma"]
    assert resolve_param({"gamma": value}, "gamma") == np.float32(expected)


@pytest.mark.parametrize(
    ("n_classes", "params", "scoring"),
    [
        (0, {"eta": 0.1, "seed": 3, "subsample": 0.5}, ["r2"]),
        (2, {"eval_metric": "logloss"}, ["accuracy", "roc_auc", "neg_log_loss"]),
        (3, {}, ["accuracy", "neg_log_loss"]),
        (3, {"objective": "multi:softmax"}, ["accuracy", "neg_log_loss"]),
    ],
)
def test_grid_search(n_classes, params, scoring):
    X, y = make_data(np.random.default_rng(1), 120, n_classes)
    frame = pd.DataFrame(X).add_prefix("x").astype({"x2": int, "x3": "Int64", "x6": bool})
    search = assert_same_search(
        make_model(n_classes, **params),
        {"n_estimators": [2, 5]},
        frame,
        y,
        shortcut=SHORTCUT,
        scoring=scoring,
        cv=2,
        return_train_score=True,
        fit_params={"sample_weight": np.arange(len(y)) % 3 + 0.5},
    )
    assert search.plan_.served == {SHORTCUT: 4}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"learning_rate": -1}, "learning_rate=-1"),
        ({"subsample": 1.5}, "subsample=1.5"),
        ({"max_depth": 3.0}, "max_depth=3.0"),
        ({"gamma": True}, "gamma=True"),
        ({"eta": 0.1, "learning_rate": 0.2}, "alias"),
        ({"tree_method": "approx"}, "tree_method='approx'"),
        ({"monotone_constraints": "(1)"}, "monotone_constraints"),
        ({"objective": "reg:absoluteerror"}, "reg:absoluteerror"),
        ({"learning_rate": 1e20}, "diverge"),
    ],
)
def test_unsupported_params(params, message):
    fold = make_fold(*make_data(np.random.default_rng(0), 60, 0))
    with pytest.raises(UnsupportedError, match=message):
        predict_compiled([make_model(0, **params)], fold)


def assert_falls_back(X, y, message):
    search = assert_same_search(
        make_model(2), {"n_estimators": [2, 3]}, X, y, shortcut=FALLBACK, cv=2
    )
    assert SHORTCUT not in search.plan_.served
    assert message in str(search.plan_)


def test_fallback_for_categorical_column():
    X, y = make_data(np.random.default_rng(0), 90, 2)
    frame = pd.DataFrame({"x": X[:, 0], "level": pd.Categorical(X[:, 2].astype(int))})
    assert_falls_back(frame, y, "dtype category")


def test_fallback_for_too_many_leaves(monkeypatch):
    X, y = make_data(np.random.default_rng(0), 200, 2)
    predict_compiled([make_model(2)], make_fold(X, y))  # runs the equivalence check
    monkeypatch.setattr(factory, "_MAX_LEAVES", 3)
    assert_falls_back(X, y, "more leaves")


def test_equivalence_check_covers_sampling(monkeypatch):
    monkeypatch.setattr(equivalence, "_check_results", {})
    make_settings = booster._make_settings

    def make_other_settings(problem, params):
        """Draw rows as the other kind of `std::generate_canonical` does."""
        max_row_draw = 2**64 - 2**53 - 1 - params["max_row_draw"]
        return make_settings(problem, params | {"max_row_draw": max_row_draw})

    monkeypatch.setattr(booster, "_make_settings", make_other_settings)
    for n_classes in (0, 2, 3):
        fold = make_fold(*make_data(np.random.default_rng(0), 90, n_classes))
        assert_bitwise_equal([make_model(n_classes)], fold)
        with pytest.raises(UnsupportedError, match="does not match XGBoost"):
            predict_compiled([make_model(n_classes, subsample=0.5)], fold)
