"""Numeric DataFrames are converted to arrays once, without changing scores or fitted models."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone, is_classifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVR
from sklearn.utils import all_estimators, check_array

import foldwise as fw
from foldwise._engine.arrays import take_frame_rows, to_feature_array
from foldwise._shortcuts import array_inputs
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._shortcuts.array_inputs import get_array_consumer
from tests.support import assert_same_search

DTYPES = [np.float64, np.float32, np.int64, np.uint8, bool]
CLASSES = [cls for name, cls in all_estimators() if f"sklearn.{name}" in array_inputs._KINDS]


def make_frame(dtypes=(np.float64,) * 4, order="F"):
    values = np.random.default_rng(0).gamma(1, 3, size=(40, len(dtypes))).copy(order)
    names = [f"x{index}" for index in range(len(dtypes))]
    if len(set(dtypes)) == 1:  # a single block, which has a memory layout
        return pd.DataFrame(values.astype(dtypes[0]), columns=names, copy=False)
    return pd.DataFrame(values, columns=names).astype(dict(zip(names, dtypes, strict=True)))


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from(DTYPES), min_size=1, max_size=4)
    | st.sampled_from(DTYPES).map(lambda dtype: [dtype] * 3),
    st.sampled_from("CF"),
    st.sampled_from([1, 2]),
    st.sampled_from(["numeric", np.float32, (np.float64, np.float32)]),
)
def test_rows_equal_validated_frame(dtypes, order, row_step, dtype):
    frame, rows = make_frame(dtypes, order).iloc[::row_step], np.array([7, 0, 3, 3, 12])
    expected = check_array(frame.take(rows), dtype=dtype)
    actual = check_array(take_frame_rows(to_feature_array(frame), rows), dtype=dtype)
    np.testing.assert_array_equal(actual, expected, strict=True)
    assert actual.flags.c_contiguous == expected.flags.c_contiguous


@pytest.mark.parametrize(
    "frame",
    [
        make_frame().astype("Float64"),
        make_frame().astype({"x0": "category"}),
        make_frame().astype(pd.SparseDtype()),
        make_frame().set_axis(["a", "a", "b", "c"], axis=1),
        make_frame().set_axis(["a", 1, 2, 3], axis=1),
    ],
)
def test_other_frames_not_converted(frame):
    assert to_feature_array(frame) is None


@pytest.mark.parametrize(
    "estimator",
    [
        Ridge(copy_X=False),
        make_pipeline(StandardScaler(copy=False), Ridge()),
        make_pipeline(StandardScaler(), Ridge()).set_output(transform="pandas"),
        make_pipeline(StandardScaler(), FunctionTransformer(), Ridge()),
    ],
)
def test_frame_dependent_estimators_excluded(estimator):
    assert get_array_consumer(estimator) is None


@pytest.mark.parametrize("cls", CLASSES)
def test_refit_equals_fit_on_frame(cls):
    step = cls()
    options = {
        "random_state": 0,
        "n_estimators": 2,
        "k": 2,
        "max_iter": 3,
        "reg_param": 0.1,
        "percentile": 50,
    }
    step.set_params(**{name: options[name] for name in options.keys() & step.get_params()})
    model = step if hasattr(step, "predict") else make_pipeline("passthrough", step, Ridge())
    X = make_frame([np.float64, np.int64, bool, np.float32])
    y = pd.Series(np.arange(40) % 2 if is_classifier(model) else np.sin(np.arange(40)))
    assert get_array_consumer(model) is step
    with warnings.catch_warnings(action="ignore"):
        expected = clone(model).fit(X, y)
        actual = fw.GridSearchCV(model, {}, cv=2).fit(X, y).best_estimator_
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    actual_step, expected_step = get_array_consumer(actual), get_array_consumer(expected)
    assert vars(actual_step).keys() == vars(expected_step).keys()
    for name, value in vars(expected_step).items():
        if isinstance(value, np.ndarray) and name != "estimators_":
            np.testing.assert_array_equal(getattr(actual_step, name), value, strict=True)


@pytest.mark.parametrize(
    ("model", "grid"),
    [(SVR(), {"C": [1, 10]}), (KNeighborsRegressor(algorithm="brute"), {"n_neighbors": [1, 3]})],
)
def test_row_major_models(model, grid):
    assert SklearnAdapter().get_array_order(model) == "C"
    assert_same_search(model, grid, make_frame(), pd.Series(np.sin(np.arange(40))))


@pytest.mark.parametrize("columns", [list("abcd"), range(4)])
def test_pipeline_scores_and_feature_names(columns):
    X, y = make_frame(order="C").set_axis(columns, axis=1), pd.Series(np.arange(40) % 3)
    model = make_pipeline(StandardScaler(), SelectKBest(), Ridge())
    grid = {"selectkbest__k": [1, 3], "ridge__alpha": [0.1, 10]}
    options = {"shortcut": "ridge penalties", "refit": True, "return_train_score": True}
    search = assert_same_search(model, grid, X, y, **options)
    assert hasattr(search, "feature_names_in_") == isinstance(columns, list)
