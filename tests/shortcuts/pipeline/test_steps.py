"""The optimized pipeline steps match the transformers that they replace."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import MaxAbsScaler, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import foldwise as fw
from foldwise._engine.fold import Fold, copy_data
from foldwise._shortcuts.pipeline.decomposition import decompose_pipeline
from tests.support import assert_same_search, draw_dataset

CONVERTERS = [
    np.asarray,
    np.asfortranarray,
    pd.DataFrame,
    lambda X: (X * 1e3).astype(int),
    lambda X: (X + 1e9)[:, ::-1],
    lambda X: pd.DataFrame(X).add_prefix("x").astype({"x0": int}),
]


def apply_step(X, transformer):
    (step,) = decompose_pipeline(make_pipeline(transformer, Ridge()), False).steps.values()
    return step.apply(Fold(X[:20], None, (X[20:],)), {})


@given(draw_dataset(float32=False), st.sampled_from(CONVERTERS))
def test_scaler_bitwise_equal(dataset, convert):
    X = convert(dataset[0])
    (fold, fitted), reference = apply_step(X, StandardScaler()), StandardScaler().fit(X[:20])
    assert fitted is None
    for actual, rows in (fold.X, X[:20]), (fold.query, X[20:]):
        expected = reference.transform(rows)
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert actual.strides == expected.strides


@pytest.mark.parametrize(
    ("X", "scaler"),
    [
        (np.eye(30, dtype=np.float32), StandardScaler()),
        (np.where(np.eye(30), np.nan, 1), StandardScaler()),
        (np.eye(30), StandardScaler(with_mean=False)),
        (np.eye(30), StandardScaler().set_output(transform="pandas")),
    ],
)
def test_scaler_fallback(X, scaler):
    assert isinstance(apply_step(X, scaler)[1], StandardScaler)


@given(draw_dataset(), st.sampled_from(["mean", "median", "most_frequent", "constant"]))
def test_imputer_on_arrays_bitwise_equal(dataset, strategy):
    X = pd.DataFrame(dataset[0]).add_prefix("x").astype({"x0": int})
    X.loc[::7, "x1"] = np.nan
    fold, fitted = apply_step(X, SimpleImputer(strategy=strategy))
    expected = SimpleImputer(strategy=strategy).fit(X[:20]).transform(X[20:])
    assert fitted is None
    np.testing.assert_array_equal(fold.query, expected, strict=True)
    assert fold.query.strides == expected.strides


def test_scaler_sparse_frame_raises():
    with pytest.raises(ValueError, match="Cannot center sparse"):
        apply_step(pd.DataFrame(np.eye(30)).astype(pd.SparseDtype(float, 0)), StandardScaler())


@settings(max_examples=5)
@given(
    draw_dataset("regression"), st.sampled_from([Ridge(), DecisionTreeRegressor(random_state=0)])
)
def test_rfe(dataset, estimator):
    grid = {"rfe__n_features_to_select": [1, 3, None, 0], "rfe__step": [1, 2]}
    assert_same_search(make_pipeline(RFE(estimator), Ridge()), grid, *dataset, cv=2)


def test_rfe_fits_each_subset_once(monkeypatch):
    feature_counts, fit = [], LinearRegression.fit
    monkeypatch.setattr(
        LinearRegression,
        "fit",
        lambda self, X, y: feature_counts.append(X.shape[1]) or fit(self, X, y),
    )
    model, grid = make_pipeline(RFE(LinearRegression()), Ridge()), [2, 1, 3]
    search = fw.GridSearchCV(model, {"rfe__n_features_to_select": grid}, cv=2, refit=False)
    search.fit(*make_classification(40, 5, random_state=0))
    assert sorted(feature_counts) == sorted(2 * [1, 2, 3, 4, 5])


def test_frame_copy_preserves_layout():
    union = make_union(PCA(1), MaxAbsScaler()).set_output(transform="pandas")
    frame = union.fit_transform(make_classification(random_state=0)[0])
    assert np.asarray(copy_data(frame)).strides == np.asarray(frame).strides


def test_mutating_scorer_isolated():
    def score_and_refit(model, X, y):
        score = model.score(X, y)
        model.fit(X * 9, y)
        return score

    model, grid = make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": [1, 2]}
    assert_same_search(model, grid, *make_classification(random_state=0), scoring=score_and_refit)
