"""The one-hot step, compared with `SimpleImputer` and `OneHotEncoder`."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from foldwise._engine.fold import Fold, FoldOrigin
from foldwise._shortcuts.pipeline.decomposition import decompose_pipeline
from tests.support import assert_same_search

TRAIN, TEST = np.arange(4, 24), np.arange(4)
IMPUTERS = [
    None,
    SimpleImputer(strategy="most_frequent"),
    SimpleImputer(strategy="constant"),
    SimpleImputer(strategy="constant", fill_value="b"),
]


def make_frame(seed, dtype="str"):
    rng = np.random.default_rng(seed)
    values = np.array(["b", "a", np.nan, "é", "Z", "n"], dtype=object)
    columns = {
        f"x{index}": pd.Series(values[rng.geometric(0.5, 24) % size], dtype=dtype)
        for index, size in enumerate([2, 3, 6])
    }
    if dtype is object:
        columns["flag"] = rng.random(24) < 0.5
    return pd.DataFrame(columns | {"integer": rng.integers(-1, 2, 24)})


def apply_step(transformer, frame):
    (step,) = decompose_pipeline(make_pipeline(transformer, Ridge()), False).steps.values()
    X, query = frame.take(TRAIN), frame.take(TEST)
    return step.apply(Fold(X, None, (query,), origin=FoldOrigin(frame, TRAIN, (TEST,))), {})


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    assert actual.shape == expected.shape
    if sparse.issparse(expected):
        for name in ("data", "indices", "indptr"):
            np.testing.assert_array_equal(vars(actual)[name], vars(expected)[name], strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.strides == expected.strides


@settings(max_examples=60)
@given(
    st.builds(make_frame, st.integers(0, 999), st.sampled_from(["str", object, "category"])),
    st.sampled_from(IMPUTERS),
    st.builds(
        OneHotEncoder,
        drop=st.sampled_from([None, "first", "if_binary"]),
        sparse_output=st.booleans(),
        handle_unknown=st.sampled_from(["ignore", "error", "infrequent_if_exist", "warn"]),
    ),
    st.sampled_from(["spmatrix", "sparray"]),
)
def test_matrices_identical(frame, imputer, encoder, interface):
    transformer = encoder if imputer is None else make_pipeline(imputer, encoder)
    reference = clone(transformer)
    with config_context(sparse_interface=interface), warnings.catch_warnings(action="error"):
        expected = reference.fit_transform(frame.take(TRAIN))
        try:
            expected_query = reference.transform(frame.take(TEST))
        except (ValueError, UserWarning) as error:
            with pytest.raises(type(error), match="unknown categories"):
                apply_step(transformer, frame)
            return
        fold, fitted = apply_step(transformer, frame)
    assert fitted is None
    assert_identical(fold.X, expected)
    assert_identical(fold.query, expected_query)


@pytest.mark.parametrize(
    ("frame", "encoder"),
    [
        (make_frame(0, object).replace({"a": None}), OneHotEncoder(handle_unknown="ignore")),
        (make_frame(0).assign(integer=0.5), OneHotEncoder(handle_unknown="ignore")),
        (make_frame(0), OneHotEncoder(handle_unknown="ignore", min_frequency=5)),
        (make_frame(0), OneHotEncoder(handle_unknown="ignore", dtype=np.float32)),
    ],
)
def test_unsupported_input_uses_encoder(frame, encoder):
    assert isinstance(apply_step(encoder, frame)[1], OneHotEncoder)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_column_transformer_search(sparse_threshold):
    encoder = make_pipeline(IMPUTERS[1], OneHotEncoder(handle_unknown="ignore"))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["integer"]),
        (encoder, make_column_selector(dtype_exclude="number")),
        sparse_threshold=sparse_threshold,
    )
    model, grid = make_pipeline(columns, Ridge()), {"ridge__alpha": [0.1, 10]}
    assert_same_search(model, grid, make_frame(1), np.sin(np.arange(24)), return_train_score=True)
