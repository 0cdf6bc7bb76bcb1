"""Seeded gradient boosting predictions are bitwise equal to scikit-learn's."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from foldwise._engine.protocol import UnsupportedError
from tests.tree.helpers import (
    assert_bitwise_equal,
    choose_one,
    draw_tree_params,
    generators,
    make_random_fold,
    predict_reference,
)


def make_random_models(rng, cls, **params):
    params |= draw_tree_params(rng) | {
        "max_depth": choose_one(rng, 1, 3, 5),
        "learning_rate": choose_one(rng, 0.1, 0.4),
        "subsample": choose_one(rng, 1.0, 0.7),
        "random_state": choose_one(rng, 1, np.random.RandomState(2)),
    }
    return [cls(n_estimators=size, **params) for size in (1, 4)]


@pytest.mark.parametrize(
    ("loss", "n_classes"), [("log_loss", 2), ("log_loss", 3), ("log_loss", 9), ("exponential", 2)]
)
@given(rng=generators)
def test_boosting_classifier(loss, n_classes, rng):
    n_train = 40 if n_classes == 9 else None
    fold = make_random_fold(
        rng, n_classes, weights=choose_one(rng, None, "integer", "fractional"), n_train=n_train
    )
    models = make_random_models(rng, GradientBoostingClassifier, loss=loss)
    try:
        assert_bitwise_equal(
            models, fold, choose_one(rng, "decision_function", "predict_proba", "predict")
        )
    except UnsupportedError:  # Large steps on a rare class can diverge, also in scikit-learn.
        full_fold = replace(fold, queries=(fold.X, fold.query))
        assert (
            not np.abs(predict_reference(models[-1], full_fold, "decision_function")).max() < 1e50
        )


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "huber", "quantile"])
@given(rng=generators)
def test_boosting_regressor(loss, rng):
    weights = choose_one(rng, None, "fractional" if loss == "squared_error" else "integer")
    input_format = choose_one(rng, "dense", "sparse")
    fold = make_random_fold(
        rng, choose_one(rng, "integer", "fractional"), input_format=input_format, weights=weights
    )
    alpha = choose_one(rng, 0.9, 0.3)
    assert_bitwise_equal(
        make_random_models(rng, GradientBoostingRegressor, loss=loss, alpha=alpha), fold
    )


def test_boosting_large_leaves():
    fold = make_random_fold(np.random.default_rng(0), 2, n_train=30_000)
    model = GradientBoostingClassifier(n_estimators=3, max_depth=1, random_state=0)
    assert_bitwise_equal([model], fold, "decision_function")
