"""Unseeded models, and seeded ones with `exact=False`, have scikit-learn's score distribution."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.model_selection import ParameterGrid

from foldwise._engine.fold import Fold
from foldwise._shortcuts.ensemble.compiled import common as compiled_trees
from tests.tree.helpers import (
    choose_one,
    generators,
    make_random_fold,
    predict_compiled,
    predict_reference,
)

N_SEEDS = 80
TREE_PARAMS = {"min_samples_leaf": 2, "max_features": 2}
BOOSTING_PARAMS = {
    "n_estimators": 3,
    "learning_rate": 0.7,
    "subsample": 0.8,
    "max_depth": 8,
    **TREE_PARAMS,
}
CASES = {
    "forest": (ensemble.RandomForestRegressor(3, min_samples_split=5, **TREE_PARAMS), 0),
    "weighted classes": (
        ensemble.ExtraTreesClassifier(3, class_weight="balanced", **TREE_PARAMS),
        3,
    ),
    "extra trees": (ensemble.ExtraTreesRegressor(3, max_depth=9, **TREE_PARAMS), 0),
    "bagging": (ensemble.BaggingRegressor(tree.DecisionTreeRegressor(**TREE_PARAMS), 3), 0),
    "boosting": (ensemble.GradientBoostingRegressor(**BOOSTING_PARAMS), 0),
    "huber": (ensemble.GradientBoostingRegressor(loss="huber", **BOOSTING_PARAMS), 0),
    "two classes": (ensemble.GradientBoostingClassifier(**BOOSTING_PARAMS), 2),
    "three classes": (ensemble.GradientBoostingClassifier(**BOOSTING_PARAMS), 3),
}


def make_scored_fold(n_classes):
    """Return a fold that predicts the test rows and then the training rows, and their targets."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(160, 5)).round(1)
    X[:, 3], X[:, 4] = X[:, 3] > 1, 0
    y = X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=len(X))
    if n_classes:
        y = y.argsort().argsort() * n_classes // len(y)
    y_true = np.eye(n_classes)[y] if n_classes else y
    return Fold(X[80:], y[80:], (X[:80], X[80:])), y_true


def compute_max_z_score(actual, expected):
    """Return the largest z-score of the differences in mean and in mean absolute deviation."""
    z_scores = []
    for a, b in [
        (actual, expected),
        (abs(actual - actual.mean(0)), abs(expected - expected.mean(0))),
    ]:
        z_scores.append(abs(a.mean(0) - b.mean(0)) / np.sqrt((a.var(0) + b.var(0)) / N_SEEDS))
    return np.max(z_scores)


@pytest.mark.parametrize("case", CASES)
def test_score_distribution_matches_sklearn(case, monkeypatch):
    estimator, n_classes = CASES[case]
    fold, y_true = make_scored_fold(n_classes)
    method = "predict_proba" if is_classifier(estimator) else "predict"

    def compute_scores(predict):
        errors = np.array([(predict(seed) - y_true) ** 2 for seed in range(N_SEEDS)])
        return errors.reshape(N_SEEDS, 2, -1).mean(axis=2)

    def predict_with_seed(seed):
        return predict_compiled([estimator], replace(fold, seed=N_SEEDS + seed), method)[0]

    expected = compute_scores(
        lambda seed: predict_reference(clone(estimator).set_params(random_state=seed), fold, method)
    )
    assert compute_max_z_score(compute_scores(predict_with_seed), expected) < 3.5

    original = compiled_trees.resolve_size_params
    monkeypatch.setattr(
        compiled_trees,
        "resolve_size_params",
        lambda *args: original(*args)._replace(min_samples_leaf=1),
    )
    assert compute_max_z_score(compute_scores(predict_with_seed), expected) > 3.5


@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees"])
@given(rng=generators)
def test_predictions_independent_of_group_and_test_rows(family, rng):
    target, input_format = (
        choose_one(rng, 2, 4, "fractional"),
        choose_one(rng, "dense", "missing", "sparse"),
    )
    fold = make_random_fold(
        rng, target, input_format=input_format, weights=choose_one(rng, None, "zeros")
    )
    task = "Regressor" if target == "fractional" else "Classifier"
    method = "predict" if target == "fractional" else "predict_proba"
    fixed = {"max_features": choose_one(rng, 1, None), "min_samples_leaf": choose_one(rng, 1, 2)}
    grid = {"n_estimators": [2, 5], "max_depth": [None, 1, 4], "min_samples_split": [2, 9, 999]}
    models = [getattr(ensemble, family + task)(**fixed, **params) for params in ParameterGrid(grid)]
    one_row = Fold(fold.X, fold.y, (fold.query[:1],), fold.sample_weight, fold.seed)
    for model, grouped in zip(models, predict_compiled(models, fold, method), strict=True):
        np.testing.assert_array_equal(predict_compiled([model], fold, method)[0], grouped)
        np.testing.assert_array_equal(predict_compiled([model], one_row, method)[0], grouped[:1])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("weighted", [False, True])
def test_trees_without_ties_match_sklearn(container, weighted):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(900, 24)) * (rng.random((900, 24)) < np.geomspace(0.01, 2, 24))
    X[:, 12:22] = X[:, 12:22] > 0
    y = X @ rng.normal(size=24) + rng.normal(size=900)
    weights = rng.lognormal(size=800) if weighted else None
    fold = Fold(container(X[:800]), y[:800], (container(X[:800]),), weights)
    grid = {"max_depth": [1, 3, 6], "min_samples_split": [2, 60], "random_state": [0]}
    for cls in (tree.DecisionTreeRegressor, ensemble.GradientBoostingRegressor):
        size_params = {"n_estimators": 3} if cls is not tree.DecisionTreeRegressor else {}
        models = [
            cls(min_samples_leaf=5, **size_params, **params) for params in ParameterGrid(grid)
        ]
        for model, actual in zip(models, predict_compiled(models, fold, exact=False), strict=True):
            np.testing.assert_allclose(
                actual, predict_reference(model, fold), rtol=1e-9, atol=1e-12
            )


@pytest.mark.parametrize(
    "cls", [ensemble.RandomForestRegressor, ensemble.GradientBoostingRegressor]
)
def test_model_seed_overrides_fold_seed(cls):
    fold, _ = make_scored_fold(0)

    def predict(fold_seed, model_seed):
        model = cls(n_estimators=3, max_features=1, random_state=model_seed)
        return predict_compiled([model], replace(fold, seed=fold_seed), exact=False)[0].tolist()

    assert predict(1, None) == predict(1, None) != predict(2, None)
    assert predict(1, 7) == predict(2, 7) != predict(1, 8)
