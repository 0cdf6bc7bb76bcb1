"""Absolute error, Poisson deviance and several outputs give scikit-learn's trees bit for bit."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from foldwise._engine.protocol import UnsupportedError
from tests.support import assert_same_search
from tests.tree.fit_helpers import assert_same_fit
from tests.tree.helpers import (
    assert_bitwise_equal,
    choose_one,
    generators,
    make_random_fold,
    make_random_model,
    predict_compiled,
    predict_reference,
)

FOLD = make_random_fold(np.random.default_rng(0), "fractional", n_train=60)
CRITERIA = ["absolute_error", "poisson", "squared_error", "gini", "entropy"]


def make_random_case(rng, criterion):
    """Return a seeded model and a fold that need the general builder."""
    is_classifier = criterion in ("gini", "entropy")
    n_outputs = choose_one(rng, 1, 1, 2) if criterion in CRITERIA[:2] else choose_one(rng, 2, 3)
    target = choose_one(rng, 2, 3) if is_classifier else choose_one(rng, "integer", "fractional")
    weights = choose_one(rng, None, "integer", None if criterion == "absolute_error" else "zeros")
    n_train = choose_one(rng, 12, 60, 300)
    fold = make_random_fold(rng, target, weights=weights, n_train=n_train)
    y = np.maximum(fold.y - np.sort(fold.y)[2], 0) if criterion == "poisson" else fold.y
    if n_outputs > 1:
        y = np.column_stack([np.roll(y, shift) for shift in range(n_outputs)])
    families = ["DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees", "Bagging"]
    family = choose_one(rng, *families[: 4 + (n_outputs == 1)])
    model = make_random_model(rng, family, "Classifier" if is_classifier else "Regressor")
    tree = model.set_params(bootstrap_features=False).estimator if family == "Bagging" else model
    tree.set_params(criterion=criterion, **({"class_weight": None} if is_classifier else {}))
    return model, replace(fold, y=y)


@pytest.mark.parametrize("criterion", CRITERIA)
@settings(max_examples=12)
@given(rng=generators)
def test_predictions_and_fitted_attributes(criterion, rng):
    model, fold = make_random_case(rng, criterion)
    prefix = "estimator__" if hasattr(model, "bootstrap_features") else ""
    shallow_model = clone(model).set_params(**{f"{prefix}max_depth": 3})
    assert_bitwise_equal([model, shallow_model], fold, "predict")
    assert_same_fit(model, fold.X, fold.y, fold.sample_weight)


@pytest.mark.parametrize("criterion", CRITERIA[:2])
def test_unseeded_tree_without_ties(criterion):
    """With large leaves and distinct gains, every seed gives the same tree."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(301, 4)), rng.gamma(2, size=301)
    fold = replace(FOLD, X=X, y=y, queries=(X,), key=(criterion,))
    models = [
        DecisionTreeRegressor(criterion=criterion, max_depth=depth, min_samples_leaf=20)
        for depth in (1, 2)
    ]
    for model, actual in zip(models, predict_compiled(models, fold), strict=True):
        expected = predict_reference(model, fold)
        assert np.abs(actual - y).sum() == pytest.approx(np.abs(expected - y).sum(), rel=1e-9)


def test_unseeded_forest_is_independent_of_other_candidates():
    models = [
        RandomForestRegressor(3, criterion="absolute_error", max_features=0.5, max_depth=depth)
        for depth in (3, None)
    ]
    for model, shared in zip(models, predict_compiled(models, FOLD), strict=True):
        np.testing.assert_array_equal(shared, predict_compiled([model], FOLD)[0])


def test_sparse_input_with_exact_sums():
    fold = make_random_fold(np.random.default_rng(1), "integer", input_format="sparse", n_train=60)
    assert_bitwise_equal(
        [RandomForestRegressor(3, criterion="absolute_error", random_state=0)], fold
    )


@pytest.mark.parametrize(
    ("criterion", "changes", "reason"),
    [
        ("poisson", {"y": -np.abs(FOLD.y)}, "y >= 0"),
        ("absolute_error", {"sample_weight": np.full(60, 0.3)}, "integer sample weights"),
        ("absolute_error", {"X": np.where(FOLD.X > 1, np.nan, FOLD.X)}, "missing values"),
    ],
)
def test_unsupported_input(criterion, changes, reason):
    with pytest.raises(UnsupportedError, match=reason):
        predict_compiled(
            [DecisionTreeRegressor(criterion=criterion)], FOLD.with_step(reason, **changes)
        )


@pytest.mark.parametrize(
    ("cls", "scoring"),
    [
        (RandomForestClassifier, None),
        (RandomForestClassifier, "f1_macro"),
        (RandomForestRegressor, None),
    ],
)
def test_search_with_several_outputs(cls, scoring):
    y = np.column_stack([FOLD.y > np.median(FOLD.y), np.arange(60) % 2]).astype(int)
    model, grid = cls(4, random_state=0), {"max_depth": [2, None]}
    assert_same_search(model, grid, FOLD.X, y, scoring=scoring, shortcut="compiled trees")
