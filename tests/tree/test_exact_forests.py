"""Seeded tree, forest and bagging predictions are bitwise equal to scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from sklearn import ensemble, tree
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from foldwise._engine.fold import Fold
from tests.tree.helpers import (
    assert_bitwise_equal,
    choose_one,
    draw_tree_params,
    generators,
    make_edge_case_features,
    make_random_fold,
    make_random_model,
)

FAMILIES = ["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "Bagging"]


@pytest.mark.parametrize("input_format", ["dense", "missing"])
@pytest.mark.parametrize("family", FAMILIES)
@given(rng=generators)
def test_forest_classifiers(family, input_format, rng):
    weights = choose_one(rng, None, None, "integer", "zeros")
    fold = make_random_fold(
        rng, choose_one(rng, 2, 2, 3, 9), input_format=input_format, weights=weights
    )
    assert_bitwise_equal([make_random_model(rng, family, "Classifier")], fold)


@pytest.mark.parametrize("input_format", ["dense", "missing"])
@pytest.mark.parametrize("family", FAMILIES)
@given(rng=generators)
def test_forest_regressors(family, input_format, rng):
    weights = choose_one(rng, None, None, "integer", "zeros")
    fold = make_random_fold(
        rng, choose_one(rng, "integer", "fractional"), input_format=input_format, weights=weights
    )
    assert_bitwise_equal([make_random_model(rng, family, "Regressor")], fold)


@pytest.mark.parametrize("family", FAMILIES)
@given(rng=generators)
def test_forest_sparse_input(family, rng):
    target = choose_one(rng, 2, 4, "integer")
    fold = make_random_fold(
        rng, target, input_format="sparse", weights=choose_one(rng, None, "integer")
    )
    task = "Regressor" if target == "integer" else "Classifier"
    assert_bitwise_equal([make_random_model(rng, family, task, balanced=False)], fold)


@pytest.mark.parametrize("family", ["DecisionTree", "RandomForest"])
@given(rng=generators)
def test_forest_sparse_input_with_inexact_sums(family, rng):
    target = choose_one(rng, 3, "fractional", "fractional")
    weights = "zeros" if target == 3 else choose_one(rng, None, None, "zeros")
    fold = make_random_fold(rng, target, input_format="sparse", weights=weights)
    task = "Classifier" if target == 3 else "Regressor"
    assert_bitwise_equal([make_random_model(rng, family, task)], fold)


@pytest.mark.parametrize("target", [2, "fractional"])
@pytest.mark.parametrize("weight", [1, 200, 10**5])
def test_tree_weights_near_packing_limits(weight, target):
    fold = make_random_fold(np.random.default_rng(2), target, weights="integer", n_train=300)
    fold = replace(fold, sample_weight=weight * fold.sample_weight)
    family = "Classifier" if target == 2 else "Regressor"
    models = [
        getattr(tree, name + family)(min_samples_leaf=size, random_state=0)
        for name in ("DecisionTree", "ExtraTree")
        for size in (1, 3)
    ]
    assert_bitwise_equal(models, fold)


@pytest.mark.parametrize("target", [2, "fractional"])
def test_forest_grid_tree_sharing(target):
    fold = make_random_fold(np.random.default_rng(3), target, n_train=150)
    cls = ensemble.RandomForestClassifier if target == 2 else ensemble.RandomForestRegressor
    grid = {
        "n_estimators": [1, 6],
        "max_depth": [None, 3, 9, 11],
        "min_samples_split": [2, 3, 8],
        "min_samples_leaf": [1, 4],
        "max_features": ["sqrt", "log2"],
    }
    assert_bitwise_equal(
        [cls(**params, random_state=0) for params in ParameterGrid(grid)][::3], fold
    )


@pytest.mark.parametrize("family", FAMILIES)
@given(rng=generators)
def test_pruning_multiple_alphas(family, rng):
    target = choose_one(rng, 2, 4, "integer", "fractional")
    model = make_random_model(rng, family, "Classifier" if isinstance(target, int) else "Regressor")
    name = "estimator__ccp_alpha" if family == "Bagging" else "ccp_alpha"
    models = [clone(model).set_params(**{name: alpha}) for alpha in 10 ** rng.uniform(-4, 1, 3)]
    assert_bitwise_equal(
        models, make_random_fold(rng, target, input_format=choose_one(rng, "dense", "missing"))
    )


@pytest.mark.parametrize("target", [2, 5, "integer", "fractional"])
def test_tree_small_nodes_in_large_data(target):
    fold = make_random_fold(np.random.default_rng(5), target, n_train=20_000)
    cls = tree.DecisionTreeClassifier if isinstance(target, int) else tree.DecisionTreeRegressor
    assert_bitwise_equal([cls(max_features=1, random_state=0), cls(random_state=0)], fold)


@pytest.mark.parametrize("target", ["classes", "integer", "fractional"])
@given(rng=generators)
def test_forest_many_binary_features(target, rng):
    X = np.hstack([rng.random((250, 20)) < rng.random(20) ** 5, make_edge_case_features(rng, 250)])
    X = np.hstack([X, 1 - X[:, :3], -X[:, 3:6], X[:, 6:8] + 2, rng.normal(size=(250, 9))])
    signal = X[:, :6].sum(axis=1) + X[:, -1] + rng.normal(size=len(X))
    params = draw_tree_params(rng) | {"max_features": choose_one(rng, None, 0.6, "sqrt")}
    if target == "classes":
        y = signal.argsort().argsort() * choose_one(rng, 2, 2, 3, 8) // len(X)
        params["criterion"] = choose_one(rng, "gini", "entropy")
    else:
        y = np.round(signal * choose_one(rng, 1, 1000)) / (7 if target == "fractional" else 1)
    X[200:, :2] = rng.choice([0, 0.5, 0.6, choose_one(rng, 1, np.nan)], (50, 2))  # unseen values
    family = choose_one(rng, "RandomForest", "RandomForest", "ExtraTrees")
    cls = getattr(ensemble, family + ("Classifier" if target == "classes" else "Regressor"))
    assert_bitwise_equal([cls(3, **params, random_state=0)], Fold(X[:200], y[:200], (X[200:],)))


@given(rng=generators)
def test_forest_two_classes_in_large_nodes(rng):
    # Many values of the last feature are too close to be separated by a threshold.
    X = rng.normal(size=(900, 4)).round(choose_one(rng, 2, 9)) * [1, 1, 1, 1e-5]
    signal = X @ (rng.normal(size=4) * [1, 0.3, 0, 1e5]) + choose_one(rng, 0, 1, 9) * rng.normal(
        size=900
    )
    y = signal > np.quantile(signal, choose_one(rng, 0.02, 0.5, 0.9))
    forest = ensemble.RandomForestClassifier(
        3, max_features=2, min_samples_leaf=choose_one(rng, 1, 1, 8, 90), random_state=0
    )
    assert_bitwise_equal([forest], Fold(X[:800], y[:800], (X,)))


def test_bagging_duplicate_features():
    fold = make_random_fold(np.random.default_rng(0), "fractional", n_train=150)
    base = tree.ExtraTreeRegressor(max_depth=4)
    bagging = ensemble.BaggingRegressor(base, 20, bootstrap_features=True, random_state=0)
    assert_bitwise_equal([bagging], fold)


def test_introsort_heapsort_fallback():
    # Ascending then descending values are a worst case for the median-of-three pivot.
    half = np.arange(1500) // 2
    X = np.concatenate([half, half[::-1]])[:, None] * [1.0, -1.0]
    y = np.random.default_rng(0).normal(size=len(X))
    assert_bitwise_equal(
        [tree.DecisionTreeRegressor(max_depth=5, random_state=0)], Fold(X, y, (X,))
    )


def test_forest_string_labels_and_unmodified_random_state():
    fold = make_random_fold(np.random.default_rng(1), 3, n_train=60)
    fold = Fold(fold.X, np.array(["c", "a", "b"])[fold.y], (fold.X, fold.query))
    forest = ensemble.RandomForestClassifier(
        4, class_weight={"a": 3}, oob_score=True, random_state=np.random.RandomState(2)
    )
    assert_bitwise_equal([forest, clone(forest)], fold, "predict")
    assert forest.random_state.randint(1000) == np.random.RandomState(2).randint(1000)
