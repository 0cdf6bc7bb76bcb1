"""AutoML's network: its gradient, and the equality of its compiled and NumPy versions."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.metrics import log_loss

from foldwise.auto._standalone.network_operations import EMBEDDING_SIZE, NetworkOperations
from foldwise.auto._standalone.tabular_network import NetworkWeights, TabularNetworkEstimator


@settings(max_examples=30, deadline=None)
@given(
    row_count=st.integers(6, 150),
    column_count=st.integers(1, 5),
    class_count=st.sampled_from([0, 2, 3]),
    decimals=st.sampled_from([-1, 0, 6]),
    is_weighted=st.booleans(),
    absolute=st.booleans(),
    order=st.sampled_from("CF"),
    validation=st.sampled_from(["random", None]),
    params=st.fixed_dictionaries(
        {
            "width": st.sampled_from([1, 7, 40]),
            "depth": st.integers(1, 3),
            "members": st.sampled_from([1, 3, 8]),
            "bins": st.sampled_from([0, 1, 16]),
            "dropout": st.sampled_from([0, 0.25]),
            "huber": st.booleans(),
            "weight_decay": st.sampled_from([0, 0.1]),
        }
    ),
)
def test_compiled_fit_equals_numpy_fit(
    row_count, column_count, class_count, decimals, is_weighted, absolute, order, validation, params
):
    rng = np.random.default_rng(row_count)
    X = np.asarray(rng.normal(0, 3, (row_count, column_count)).round(decimals), order=order)
    y = np.arange(row_count) % class_count if class_count else rng.normal(X[:, 0])
    weights = rng.random(row_count) if is_weighted else None
    compiled = TabularNetworkEstimator(class_count > 0, params, 3, validation, absolute)
    standalone = clone(compiled)
    standalone.compiled_trainer = None
    for model in (compiled, standalone):
        model.fit(X, y, weights)
    assert np.isfinite(compiled.weights_).all()
    np.testing.assert_array_equal(compiled.weights_, standalone.weights_)
    assert compiled.best_rounds_ == standalone.best_rounds_


def test_gradient_matches_directional_derivative():
    rng, rows = np.random.default_rng(0), np.arange(8)
    X, positions = rng.normal(size=(8, 3)), rng.uniform(0, 5, (8, 2))
    width = 3 + 2 * EMBEDDING_SIZE
    shapes = np.array([(5, 2 * EMBEDDING_SIZE), (2, width), (width + 1, 6), (7, 6), (7, 2)])
    sizes = shapes.prod(axis=1)
    flat, flat_gradient = rng.normal(0, 0.4, (2, sizes.sum()))

    def run_forward(values):
        weights = NetworkWeights(shapes, values, NetworkOperations)
        features = weights.embed_rows(X, positions, rows).reshape(-1, 2, width)
        return weights, features, *weights.forward(features)

    weights, features, output, tape = run_forward(flat)
    gradient, table = NetworkWeights(shapes, flat_gradient, None), np.empty((6, 2 * EMBEDDING_SIZE))
    delta = weights.backward(features, tape, output.T, gradient)
    NetworkOperations.compute_table_gradient(positions, rows, delta, table)
    gradient.increments[:] = weights.basis.T @ table
    for part in range(len(sizes)):
        step = rng.normal(0, 1e-3, len(flat)) * (np.repeat(np.arange(len(sizes)), sizes) == part)
        high, low = (np.square(run_forward(flat + s)[2]).sum() / 2 for s in (step, -step))
        assert (high - low) / 2 == pytest.approx(flat_gradient @ step, rel=0.01)


def test_rule_on_binary_features():
    X = np.random.default_rng(0).integers(0, 2, (2000, 20))
    y = (X[:, 0] & X[:, 1]) | (X[:, 2] & (X[:, 3] ^ X[:, 4]))
    model = TabularNetworkEstimator(rounds=30).fit(X[:1500], y[:1500])
    assert log_loss(y[1500:], model.predict_proba(X[1500:])) < 0.01


def test_constant_training_column_is_ignored():
    X = np.random.default_rng(0).normal(size=(200, 3)) * [1, 1, 0]
    model = TabularNetworkEstimator(is_classifier=False, rounds=10).fit(X, X[:, 0] * X[:, 1])
    np.testing.assert_allclose(model.predict(X + np.eye(3)[2]), model.predict(X), atol=1e-4)


def test_nan_input_raises():
    X = np.arange(40.0).reshape(20, 2)
    X[3, 1] = np.nan
    with pytest.raises(ValueError, match="contains NaN"):
        TabularNetworkEstimator(is_classifier=False).fit(X, X[:, 0])
