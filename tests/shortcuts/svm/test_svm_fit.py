import pickle
import warnings
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import foldwise as fw
from foldwise._shortcuts.compiled_fit import fit_estimator
from foldwise._shortcuts.svm import decisions
from foldwise._shortcuts.svm import fit as svm_fit
from tests.support import draw_dataset

PARAMS = st.fixed_dictionaries(
    {
        "kernel": st.sampled_from(["rbf", "linear", "poly", "sigmoid"]),
        "C": st.sampled_from([1, 0.01, 30.0]),
        "gamma": st.sampled_from(["scale", "auto", 0.7]),
        "coef0": st.sampled_from([0, -0.5]),
        "shrinking": st.booleans(),
        "max_iter": st.sampled_from([20_000, 0, 25]),
    }
)
CONTAINERS = st.sampled_from([np.asarray, np.asfortranarray, sparse.csr_matrix, sparse.csc_array])


def record_warnings(function, *args, **kwargs):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*args, **kwargs)
    return [(warning.category, str(warning.message)) for warning in caught]


def assert_same_attributes(actual, expected):
    assert vars(actual).keys() == vars(expected).keys()
    for name, expected_value in vars(expected).items():
        value = vars(actual)[name]
        assert type(value) is type(expected_value), name
        if sparse.issparse(value):
            for part in ("shape", "data", "indices", "indptr"):
                np.testing.assert_array_equal(getattr(value, part), getattr(expected_value, part))
        elif isinstance(value, np.random.RandomState):
            assert value.rand() == expected_value.rand()
        elif not (name == "_n_support" and isinstance(actual, SVR) and actual._sparse):  # unset
            np.testing.assert_array_equal(value, expected_value, name, strict=True)
            assert np.asarray(value).flags.c_contiguous, name
    assert b"foldwise" not in pickle.dumps(actual)


def assert_same_fit(estimator, X, y, sample_weight=None, *, is_compiled=True):
    expected, actual, used_solver = clone(estimator), clone(estimator), []
    fit_with_solver = svm_fit.fit_with_svm_solver

    def record_fit(model, *args):
        result = fit_with_solver(model, *args)
        used_solver.append(result and model is actual)
        return result

    expected_warnings = record_warnings(expected.fit, X, y, sample_weight=sample_weight)
    with mock.patch.multiple(svm_fit, _MIN_SAMPLES=0, fit_with_svm_solver=record_fit):
        actual_warnings = record_warnings(fit_estimator, actual, X, y, sample_weight=sample_weight)
    assert any(used_solver) == (is_compiled and len(expected.support_) > 0)
    assert actual_warnings == expected_warnings
    assert_same_attributes(actual, expected)
    if any(used_solver):
        np.testing.assert_array_equal(actual.predict(X), expected.predict(X))


def make_weights(y, weighted):
    return np.arange(len(y)) % 3 + 0.1 if weighted else None


@settings(max_examples=60)
@given(
    draw_dataset(),
    PARAMS,
    CONTAINERS,
    st.sampled_from([{"probability": True}, {}]),
    st.sampled_from([None, "balanced", {"b": 3.5}]),
    st.booleans(),
)
def test_classifier_attributes(dataset, params, container, probability, class_weight, weighted):
    X, y = container(np.maximum(dataset[0], 0)), np.array(list("abcde"))[dataset[1]]
    generator = np.random.RandomState(len(y))
    model = SVC(class_weight=class_weight, random_state=generator, **params, **probability)
    assert_same_fit(model, X, y, make_weights(y, weighted))


@settings(max_examples=30)
@given(
    draw_dataset("regression"), PARAMS, CONTAINERS, st.sampled_from([0.1, 0, 100]), st.booleans()
)
def test_regressor_attributes(dataset, params, container, epsilon, weighted):
    X, y = container(np.maximum(dataset[0], 0)), dataset[1]
    assert_same_fit(SVR(epsilon=epsilon, **params), X, y, make_weights(y, weighted))


@pytest.mark.parametrize("model", [SVC(probability=True, random_state=0), SVR()])
def test_many_shrinking_steps(model):
    X, y = load_breast_cancer(return_X_y=True)
    model = clone(model).set_params(kernel="linear", max_iter=200_000)
    assert_same_fit(model, X[:150, :8], y[:150])


def test_probabilities_without_value_cache(monkeypatch):
    monkeypatch.setattr(decisions, "_MAX_CACHED_CELLS", 0)
    X, y = make_classification(60, 6, n_informative=4, n_classes=3, random_state=0)
    assert_same_fit(SVC(probability=True, random_state=0), X, y)


def test_sparse_interface_setting():
    X, y = make_classification(40, 5, random_state=0)
    with config_context(sparse_interface="sparray"):
        assert_same_fit(SVC(), sparse.csr_matrix(X), y)


def test_unsupported_input_uses_libsvm():
    X, y = make_classification(40, 5, random_state=0)
    assert_same_fit(SVC(), X, y, np.arange(40) % 3, is_compiled=False)
    assert_same_fit(SVC(kernel="poly", degree=0), X, y, is_compiled=False)
    assert_same_fit(SVC(kernel="precomputed"), X @ X.T, y, is_compiled=False)


def test_invalid_input_raises():
    X, y = make_classification(120, 5, random_state=0)
    X[0, 0], model = np.nan, SVC()
    with pytest.raises(ValueError, match="NaN"):
        fit_estimator(model, X, y)
    assert b"foldwise" not in pickle.dumps(model)


def test_search_refits_pipeline():
    X, y = make_classification(120, 5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), SVC())
    with mock.patch.object(svm_fit, "_train_model", wraps=svm_fit._train_model) as train_model:
        search = fw.GridSearchCV(pipeline, {"svc__C": [1, 10]}, cv=2).fit(X, y)
    assert train_model.call_args.args[1].X.shape == X.shape
    expected = pipeline.set_params(**search.best_params_).fit(X, y)
    assert_same_attributes(search.best_estimator_[-1], expected[-1])
