import pickle
import warnings
from threading import Event
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier, MLPRegressor

import foldwise as fw
from foldwise._engine.fold import Fold, RunCancelled
from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.compiled_fit import fit_estimator
from foldwise._shortcuts.equivalence import has_equal_attributes
from foldwise._shortcuts.neural_network import trainer
from foldwise._shortcuts.neural_network.mlp import MLPShortcut
from foldwise._utils import sklearn_private
from tests.support import assert_same_search, draw_dataset

NAME = MLPShortcut.name
MAX_ITER_GRID = {"max_iter": [20, 2, 8, 0]}
PARAMS = st.fixed_dictionaries(
    {
        "hidden_layer_sizes": st.sampled_from([5, (), (6, 1, 3), [4, 4]]),
        "activation": st.sampled_from(["relu", "tanh", "logistic", "identity"]),
        "solver": st.sampled_from(["adam", "sgd"]),
        "learning_rate": st.sampled_from(["adaptive", "constant", "invscaling"]),
        "learning_rate_init": st.sampled_from([0.05, 0.001]),
        "batch_size": st.sampled_from([19, "auto", 1000]),
        "tol": st.sampled_from([0.02, 1e-4]),
        "shuffle": st.booleans(),
        "early_stopping": st.booleans(),
        "validation_fraction": st.just(0.3),
        "nesterovs_momentum": st.booleans(),
    }
)


@settings(max_examples=15)
@given(draw_dataset(float32=False), PARAMS)
def test_classification(dataset, params):
    X, y = dataset
    model = MLPClassifier(random_state=3, n_iter_no_change=2, alpha=0.1, **params)
    options = {"scoring": ["accuracy", "neg_log_loss"], "return_train_score": True, "cv": 2}
    assert_same_search(model, MAX_ITER_GRID, X, y.astype(str), shortcut=NAME, **options)


@settings(max_examples=15)
@given(draw_dataset("regression", float32=False), PARAMS)
def test_regression(dataset, params):
    model = MLPRegressor(random_state=3, n_iter_no_change=2, **params)
    search = assert_same_search(model, MAX_ITER_GRID, *dataset, shortcut=NAME, cv=2)
    assert search.plan_.served[NAME] == 6


def test_unsupported_params():
    X, y = make_classification(60, 5, random_state=0)
    model = MLPClassifier(3, max_iter=4, random_state=0)
    grid = [{"alpha": [np.float32(0.1)]}, {"solver": ["lbfgs"]}, {"hidden_layer_sizes": [(0,)]}]
    assert NAME not in assert_same_search(model, grid, X, y).plan_.served
    assert NAME not in assert_same_search(model, {}, X.astype(np.float32), y).plan_.served


def test_convergence_warning():
    with pytest.warns(ConvergenceWarning):
        fw.cross_val_score(MLPClassifier(3, max_iter=2), *make_classification(60, 5))


def test_fit_cancellation():
    estimator, stop_event = MLPClassifier(), Event()
    stop_event.set()
    X, y = make_classification(60, 5, random_state=0)
    model = CandidateModel(estimator, "sklearn.MLPClassifier", estimator.get_params())
    context = ShortcutContext(True, frozenset({"predict"}), False, 60, 60, 5, 1)
    with pytest.raises(RunCancelled):
        next(MLPShortcut().run([model], Fold(X, y, (X,), stop_event=stop_event), context))


def fit_and_record_warnings(fit, *args):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(*args)
    return [(warning.category, str(warning.message)) for warning in caught]


def assert_same_fit(estimator, X, y, *, is_compiled=True):
    actual, expected = clone(estimator), clone(estimator)
    set_attributes = mock.Mock(wraps=sklearn_private._set_mlp_attributes)
    with mock.patch.object(sklearn_private, "_set_mlp_attributes", set_attributes):
        actual_warnings = fit_and_record_warnings(fit_estimator, actual, X, y)
    assert any(call.args[0] is actual for call in set_attributes.mock_calls) == is_compiled
    assert actual_warnings == fit_and_record_warnings(expected.fit, X, y)
    assert actual.loss_curve_ == expected.loss_curve_
    np.testing.assert_equal(actual.coefs_, expected.coefs_)
    assert has_equal_attributes(actual, expected)
    assert b"foldwise" not in pickle.dumps(actual)


@settings(max_examples=60)
@given(
    draw_dataset("binary", float32=False),
    PARAMS,
    st.sampled_from([None, 2, 3, 10]),
    st.sampled_from([19, "auto", 1]),
    st.sampled_from([np.asarray, np.asfortranarray, lambda X: X[:, ::-1], lambda X: X[:, :1]]),
)
def test_fitted_attributes(dataset, params, n_classes, batch_size, convert_layout):
    X, y = convert_layout(dataset[0]), np.arange(len(dataset[1])) % (n_classes or 7)
    model = (MLPClassifier if n_classes else MLPRegressor)(**params, n_iter_no_change=1)
    model.set_params(batch_size=batch_size, max_iter=2 if batch_size == 1 else 8)
    assert_same_fit(model.set_params(random_state=np.random.RandomState(0)), X, y)


@pytest.mark.parametrize("n_classes", [2, 12])
def test_large_batches(n_classes, monkeypatch):
    monkeypatch.setattr(trainer, "_OPERATIONS_PER_CALL", 0)
    X = np.random.default_rng(0).normal(size=(9500, 6))
    model = MLPClassifier((40, 13), batch_size=9000, max_iter=2, random_state=0)
    assert_same_fit(model, X, np.arange(len(X)) % n_classes)


def test_unsupported_input_uses_ordinary_fit():
    X, y = make_classification(40, 5, random_state=0)
    model = MLPRegressor(hidden_layer_sizes=3, max_iter=3, random_state=0)
    for data in (X.astype(np.float32), y), (sparse.csr_array(X), y), (X, X[:, :2]):
        assert_same_fit(model, *data, is_compiled=False)
    for params in {"loss": "poisson"}, {"batch_size": 99, "early_stopping": True}:
        assert_same_fit(clone(model).set_params(**params), X, y, is_compiled=False)


def test_divergence_raises():
    X, y = make_classification(40, 5, random_state=0)
    model = MLPRegressor(solver="sgd", learning_rate_init=1e3, random_state=0)
    with warnings.catch_warnings(action="ignore"), pytest.raises(ValueError, match="non-finite"):
        fit_estimator(model, X * 1e3, y)
