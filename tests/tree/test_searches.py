"""Tests of the compiled tree shortcuts in searches, and of their fallback reasons."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from foldwise._engine.fold import Fold, RunCancelled
from foldwise._engine.protocol import InexactRequiredError, UnsupportedError
from foldwise._shortcuts import equivalence
from foldwise._shortcuts.ensemble.compiled import common as compiled_trees
from foldwise._shortcuts.ensemble.compiled import forest as compiled_forests
from tests.support import assert_same_search
from tests.tree.helpers import (
    assert_bitwise_equal,
    make_random_fold,
    make_shortcut_inputs,
    predict_compiled,
)


@pytest.fixture
def empty_equivalence_cache(monkeypatch):
    monkeypatch.setattr(equivalence, "_check_results", {})


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_forest_in_one_hot_pipeline(sparse_threshold):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=200), "town": rng.integers(25, size=200)})
    y = np.where(X["size"] + X["town"] % 3 + rng.normal(size=200) > 2, "left", "stayed")
    preprocessor = make_column_transformer(
        (StandardScaler(), ["size"]),
        (OneHotEncoder(handle_unknown="ignore"), ["town"]),
        sparse_threshold=sparse_threshold,
    )
    forest = ensemble.RandomForestClassifier(class_weight="balanced", random_state=42)
    grid = {"forest__n_estimators": [2, 6], "forest__max_depth": [None, 3, 40]}
    pipeline = Pipeline([("prepare", preprocessor), ("forest", forest)])
    search = assert_same_search(
        pipeline, grid, X, y, scoring=["roc_auc", "accuracy"], return_train_score=True
    )
    assert search.plan_.served["compiled trees"] == 18


def test_boosting_with_sample_weights():
    fold = make_random_fold(np.random.default_rng(2), 3, weights="fractional", n_train=120)
    search = assert_same_search(
        ensemble.GradientBoostingClassifier(random_state=0),
        {"n_estimators": [2, 5], "subsample": [0.6, 1.0]},
        fold.X,
        fold.y,
        fit_params={"sample_weight": fold.sample_weight},
        scoring="neg_log_loss",
    )
    assert search.plan_.served["compiled boosting"] == 12


@pytest.mark.parametrize(
    "unsupported_params",
    [
        {"min_weight_fraction_leaf": 0.2},
        {"monotonic_cst": [1, 0, 0]},
        {"bootstrap": False, "max_samples": 0.5},
        {"bootstrap": False, "oob_score": True},
        {"class_weight": {0: 0, 1: 0}},
        {"class_weight": {5: 2}},
    ],
    ids=str,
)
def test_unsupported_params_fall_back(unsupported_params):
    X = np.random.default_rng(0).normal(size=(60, 3))
    grid = [{}, {name: [value] for name, value in unsupported_params.items()}]
    forest = ensemble.RandomForestClassifier(3, random_state=0)
    search = assert_same_search(forest, grid, X, (X[:, 0] * X[:, 1] > 0).astype(int))
    assert search.plan_.served["compiled trees"] == 3


@pytest.mark.parametrize(
    ("estimator", "options", "reason"),
    [
        (
            tree.DecisionTreeRegressor(criterion="poisson"),
            {"input_format": "missing"},
            "missing values",
        ),
        (ensemble.BaggingClassifier(KNeighborsClassifier()), {}, "not a tree"),
        (ensemble.BaggingClassifier(tree.DecisionTreeRegressor()), {}, "not a tree"),
        (ensemble.BaggingClassifier(tree.ExtraTreeClassifier(monotonic_cst=[1])), {}, "monotonic"),
        (ensemble.BaggingClassifier(tree.DecisionTreeClassifier(max_depth=0)), {}, "invalid"),
        (ensemble.AdaBoostClassifier(), {"input_format": "missing"}, "missing values"),
        (ensemble.BaggingClassifier(max_features=99), {}, "exceeds the size of X"),
        (ensemble.GradientBoostingClassifier(), {"input_format": "missing"}, "missing values"),
        (ensemble.GradientBoostingClassifier(), {"weights": "zeros"}, "weights are zero"),
        (ensemble.GradientBoostingClassifier(loss="exponential"), {}, "two classes"),
        (ensemble.GradientBoostingRegressor(learning_rate=1e9), {}, "diverge"),
        (tree.DecisionTreeClassifier(class_weight={0: 1e-20}), {}, "too wide"),
    ],
)
def test_fallback_reasons(estimator, options, reason):
    with pytest.raises(UnsupportedError, match=reason):
        predict_compiled(
            [estimator], make_random_fold(np.random.default_rng(4), 3, n_train=60, **options)
        )


@pytest.mark.parametrize(
    ("cls", "sparse_format", "n_added_columns"),
    [
        (ensemble.ExtraTreesRegressor, "csr", 1),
        (ensemble.RandomForestRegressor, "csr", 2000),
        (ensemble.GradientBoostingRegressor, "csc", 1),
    ],
)
def test_sparse_fractional_sums_require_inexact(cls, sparse_format, n_added_columns):
    y = np.random.default_rng(0).normal(size=60)
    X = sparse.hstack([y[::-1, None], sparse.eye(60, n_added_columns)], format=sparse_format)
    fold = Fold(X, y, (X,))
    with pytest.raises(InexactRequiredError):
        predict_compiled([cls(n_estimators=2, random_state=0)], fold)
    assert np.isfinite(
        predict_compiled([cls(n_estimators=2, random_state=0)], fold, exact=False)
    ).all()


def test_noncanonical_sparse_input_unmodified():
    X = sparse.random(90, 40, density=0.2, format="csr", dtype=np.float32, random_state=0)[:, ::-1]
    X.data[::3] = 0
    fold = Fold(X[:70], np.arange(70) % 3, (X[70:],))
    original_indices = fold.X.indices.tolist()
    predict_compiled([tree.DecisionTreeClassifier(random_state=0)], fold)
    assert fold.X.indices.tolist() == original_indices
    assert_bitwise_equal([ensemble.ExtraTreesClassifier(3, random_state=0)], fold)


@pytest.mark.usefixtures("empty_equivalence_cache")
@pytest.mark.parametrize(
    "cls", [ensemble.ExtraTreesClassifier, ensemble.GradientBoostingClassifier]
)
def test_equivalence_check_detects_mismatch(cls, monkeypatch):
    monkeypatch.setattr(compiled_trees, "BEFORE_1_10", not compiled_trees.BEFORE_1_10)
    with pytest.raises(UnsupportedError, match="does not match"):
        predict_compiled(
            [cls(n_estimators=2, random_state=0)], make_random_fold(np.random.default_rng(0), 2)
        )


def test_limits_chunked_by_memory(monkeypatch):
    monkeypatch.setattr(compiled_forests, "_MAX_VOTE_BYTES", 1)
    models = [ensemble.RandomForestClassifier(3, max_depth=n, random_state=0) for n in (1, 2, 50)]
    assert_bitwise_equal(models, make_random_fold(np.random.default_rng(0), 3))


@pytest.mark.parametrize(
    "cls", [ensemble.RandomForestRegressor, ensemble.GradientBoostingRegressor]
)
def test_cancellation_between_trees(cls):
    fold = make_random_fold(np.random.default_rng(0), "integer", n_train=60)
    shortcut, models, context = make_shortcut_inputs(
        [cls(n_estimators=1), cls(n_estimators=10**6)], fold
    )
    batches = shortcut.run(models, fold, context)
    assert next(batches).members == [0]
    fold.stop_event.set()
    with pytest.raises(RunCancelled):
        next(batches)


def test_rounding_sensitive_pruning_falls_back():
    fold = make_random_fold(np.random.default_rng(0), 3, n_train=150)
    model, train = tree.DecisionTreeClassifier(random_state=0), np.arange(100)
    alphas = model.cost_complexity_pruning_path(fold.X[train], fold.y[train]).ccp_alphas[1:]
    grid = {"ccp_alpha": np.unique([*alphas, *(alphas * 1.001)])}
    cv = [(train, np.arange(100, 150))]
    search = assert_same_search(model, grid, fold.X, fold.y, cv=cv, scoring="neg_brier_score")
    assert search.plan_.served["compiled trees"] == len(grid["ccp_alpha"]) // 2
