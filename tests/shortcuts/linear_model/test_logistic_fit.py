import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression

import foldwise as fw
from foldwise._shortcuts.linear_model import logistic_fit
from tests.shortcuts.linear_model.helpers import draw_problem


def record_warnings(function, *arguments):
    with warnings.catch_warnings(record=True, action="always") as records:
        function(*arguments)
    return [(record.category, str(record.message)) for record in records]


def assert_same_fit(actual, expected, X):
    assert list(vars(actual)) == list(vars(expected))
    for name, value in vars(expected).items():
        np.testing.assert_array_equal(getattr(actual, name), value, err_msg=name, strict=True)
    np.testing.assert_array_equal(actual.decision_function(X), expected.decision_function(X))
    assert b"foldwise" not in pickle.dumps(actual)


@settings(max_examples=15)
@given(
    draw_problem(),
    st.sampled_from([{"max_iter": 4}, {"tol": 1e-3}, {"solver": "newton-cg", "tol": 1e-2}]),
    st.booleans(),
    st.sampled_from([None, "balanced"]),
)
def test_equal_attributes_and_warnings(problem, options, fit_intercept, class_weight):
    X, y, weight = problem
    if isinstance(X, np.ndarray):
        X, y = pd.DataFrame(X).add_prefix("x"), pd.Series(y).astype(str)
    expected = LogisticRegression(C=3, fit_intercept=fit_intercept, class_weight=class_weight)
    actual = clone(expected.set_params(**options))
    actual_warnings = record_warnings(logistic_fit.fit_compiled, actual, X, y, weight)
    assert actual_warnings == record_warnings(expected.fit, X, y, weight)
    assert_same_fit(actual, expected, X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("options", "is_compiled"),
    [({}, True), ({"solver": "newton-cg", "max_iter": 2}, False), ({"solver": "saga"}, False)],
)
def test_search_refit(options, is_compiled, monkeypatch):
    calls, fit_with_overrides = [], logistic_fit.fit_with_overrides

    def record_call(*arguments, **overrides):
        calls.append(overrides)
        return fit_with_overrides(*arguments, **overrides)

    monkeypatch.setattr(logistic_fit, "fit_with_overrides", record_call)
    X, y = load_wine(return_X_y=True)
    model = LogisticRegression(random_state=0, **options)
    actual = fw.GridSearchCV(model, {}, cv=2).fit(X, y).best_estimator_
    assert_same_fit(actual, clone(model).fit(X, y), X)
    assert len(calls) == is_compiled
