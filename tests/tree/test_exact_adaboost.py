"""Seeded AdaBoost predictions are bitwise equal to scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given
from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor
from sklearn.tree import (
    DecisionTreeClassifier,
    DecisionTreeRegressor,
    ExtraTreeClassifier,
    ExtraTreeRegressor,
)

from foldwise._engine.protocol import UnsupportedError
from tests.tree.helpers import (
    assert_bitwise_equal,
    choose_one,
    draw_tree_params,
    generators,
    make_random_fold,
    predict_compiled,
    predict_reference,
)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@given(rng=generators)
def test_adaboost_random_base_trees(method, rng):
    fold = make_random_fold(
        rng, choose_one(rng, 2, 2, 4), weights=choose_one(rng, None, None, "zeros")
    )
    tree = choose_one(rng, DecisionTreeClassifier, DecisionTreeClassifier, ExtraTreeClassifier)(
        **draw_tree_params(rng),
        criterion=choose_one(rng, "gini", "entropy"),
        class_weight=choose_one(rng, None, None, "balanced"),
    )
    tree, learning_rate = choose_one(rng, None, tree, tree), choose_one(rng, 0.1, 1.0)
    models = [
        AdaBoostClassifier(tree, n_estimators=n, learning_rate=learning_rate, random_state=3)
        for n in (1, 10)
    ]
    try:
        predict_reference(models[0], fold)
    except ValueError:
        with pytest.raises(UnsupportedError, match="no better than chance"):
            predict_compiled(models, fold)
    else:
        assert_bitwise_equal(models, fold, method)


@given(rng=generators)
def test_adaboost_regressor(rng):
    target, weights = choose_one(rng, "integer", "fractional"), choose_one(rng, None, "zeros")
    fold = make_random_fold(rng, target, weights=weights)
    tree = choose_one(rng, DecisionTreeRegressor, ExtraTreeRegressor)(**draw_tree_params(rng))
    tree = choose_one(rng, None, tree, tree)
    params = {
        "learning_rate": choose_one(rng, 0.1, 1.0, 3.0),
        "loss": choose_one(rng, "linear", "square", "exponential"),
    }
    models = [AdaBoostRegressor(tree, n_estimators=n, random_state=3, **params) for n in (1, 4, 10)]
    assert_bitwise_equal(models, fold)


def test_adaboost_regressor_inexact():
    model = AdaBoostRegressor(DecisionTreeRegressor(max_depth=1), n_estimators=4, random_state=0)
    fold = make_random_fold(np.random.default_rng(1), "fractional", n_train=400)
    actual = predict_compiled([model], fold, exact=False)[0]
    np.testing.assert_allclose(actual, predict_reference(model, fold))


def test_adaboost_vanishing_sample_weights():
    model = AdaBoostClassifier(DecisionTreeClassifier(max_depth=4), n_estimators=60, random_state=0)
    fold = make_random_fold(np.random.default_rng(1), 2, n_train=150)
    assert_bitwise_equal([model.set_params(learning_rate=1.8)], fold)


def test_adaboost_inexact_sparse():
    tree = DecisionTreeClassifier(max_depth=1, min_samples_leaf=30)
    model = AdaBoostClassifier(tree, n_estimators=5, random_state=0)
    fold = make_random_fold(np.random.default_rng(1), 2, input_format="sparse", n_train=400)
    actual = predict_compiled([model], fold, "decision_function", exact=False)[0]
    np.testing.assert_allclose(actual, predict_reference(model, fold, "decision_function"))
