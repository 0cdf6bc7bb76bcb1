"""Pipelines match scikit-learn's scores, and each distinct step runs once per fold."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import config_context
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, SelectPercentile, f_classif
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import foldwise as fw
from foldwise._engine.fold import Fold
from foldwise._shortcuts.pipeline.decomposition import decompose_pipeline
from foldwise._shortcuts.pipeline.steps import _compute_fingerprint
from tests.support import assert_same_search, draw_dataset

CALLS = Counter()
X, y = make_classification(60, 6, random_state=0)
MODEL = ("model", LogisticRegression())
LOG_LOSS = {"scoring": "neg_log_loss"}


class ShiftTransformer(TransformerMixin, BaseEstimator):
    """Counts its fits, and modifies its input if `in_place`."""

    def __init__(self, by=1.0, in_place=False):
        self.by = by
        self.in_place = in_place

    def fit(self, X, y=None):
        CALLS[self.by] += 1
        self.fitted_ = True
        return self

    def transform(self, X):
        X = X if self.in_place else X.copy()
        X += self.by
        return X


class StatelessTransformer(TransformerMixin, BaseEstimator):
    def fit(self, X, y=None):
        return self

    def transform(self, X):
        return X


class PipelineSubclass(Pipeline):
    pass


def count_f_classif(X, y):
    CALLS["scores"] += 1
    return f_classif(X, y)


def count_calls(estimator, grid, X, y, **options):
    """Compare with scikit-learn, and return the call counts of the foldwise search alone."""
    search = assert_same_search(estimator, grid, X, y, **options)
    CALLS.clear()
    clone(search).fit(X, y)
    return dict(CALLS)


def make_mixed_frame(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        rng.normal(size=(60, 3)), columns=["a", "b", "c"], index=rng.permutation(60)
    )
    frame.loc[frame.index[::7], "b"] = np.nan
    frame["kind"] = rng.choice(list("pqrstuvw"), 60)
    return frame, (frame["a"] + rng.normal(size=60) > 0).to_numpy()


@settings(max_examples=6)
@given(draw_dataset("binary"), st.booleans(), st.booleans(), st.booleans())
def test_prefix_runs_once_per_fold(dataset, as_frame, weighted, train_scores):
    X, y = dataset
    pipeline = Pipeline([("scale", StandardScaler()), ("reduce", PCA(1)), MODEL])
    grid = {
        "scale__with_std": [True, False],
        "reduce": [PCA(1), PCA(2, copy=False), None, "passthrough"],
        "model__C": [1, -1],
    }
    weights = np.arange(len(y)) % 4 + 0.5
    search = assert_same_search(
        pipeline.set_output(transform="pandas") if as_frame else pipeline,
        grid,
        pd.DataFrame(X).add_prefix("x") if as_frame else X,
        y,
        fit_params={"scale__sample_weight": weights, "model__sample_weight": weights[::-1]}
        if weighted
        else None,
        return_train_score=train_scores,
        cv=2,
        **LOG_LOSS,
    )
    assert search.plan_.n_steps == 2 * (2 + 2 * 2)


@pytest.mark.parametrize("train_scores", [False, True])
@pytest.mark.parametrize("position", ["first", "second"])
def test_inplace_steps(position, train_scores):
    pipeline = Pipeline([("first", ShiftTransformer()), ("second", ShiftTransformer()), MODEL])
    inplace_steps = [
        ShiftTransformer(2.0, in_place=True),
        StandardScaler(copy=False),
        ShiftTransformer(3.0, in_place=True),
    ]
    X_copy = X.copy()
    grid = {position: [*inplace_steps, "passthrough"], "model__C": [0.1, 1]}
    assert_same_search(pipeline, grid, X_copy, y, return_train_score=train_scores, **LOG_LOSS)
    np.testing.assert_array_equal(X_copy, X)


@pytest.mark.parametrize("in_columns", [False, True])
def test_inplace_branch_affects_later_branches(in_columns):
    branches = [
        ("a", make_pipeline(ShiftTransformer(2.0, in_place=True))),
        ("b", FunctionTransformer(np.sin)),
    ]
    composite = FeatureUnion(branches)
    if in_columns:
        composite = ColumnTransformer([(*branch, slice(0, 3)) for branch in branches])
    grid = {"join__a__shifttransformer__by": [2.0, 3.0]}
    assert_same_search(Pipeline([("join", composite), MODEL]), grid, X, y, **LOG_LOSS)


def test_nested_pipeline_steps_shared():
    head = Pipeline([("a", ShiftTransformer(1.0)), ("none", None), ("b", ShiftTransformer(2.0))])
    pipeline = Pipeline([("head", head), ("tail", Pipeline([("c", ShiftTransformer(4.0)), MODEL]))])
    grid = {"head__b__by": [2.0, 3.0], "tail__model__C": [0.1, 1]}
    assert count_calls(pipeline, grid, X, y, **LOG_LOSS) == {1.0: 3, 2.0: 3, 3.0: 3, 4.0: 6}
    weights = {"tail__model__sample_weight": np.arange(60.0)}
    assert_same_search(pipeline, grid, X, y, fit_params=weights, **LOG_LOSS)


@pytest.mark.parametrize("in_columns", [False, True])
def test_branch_runs_once_per_fold(in_columns):
    branches = [
        ("a", ShiftTransformer(1.0)),
        ("b", ShiftTransformer(3.0)),
        ("c", "drop"),
        ("d", "passthrough"),
    ]
    composite = FeatureUnion(branches, n_jobs=1)
    if in_columns:
        columns = ([0, 1], slice(2, 4), [4], [True] + [False] * 5, [])
        branches.append(("e", ShiftTransformer(9.0)))
        composite = ColumnTransformer([(*b, c) for b, c in zip(branches, columns, strict=True)])
    grid = {
        "join__a__by": [1.0, 2.0],
        "join__b__by": [3.0, 4.0],
        "join__transformer_weights": [None, {"a": 3}],
    }
    calls = count_calls(Pipeline([("join", composite), MODEL]), grid, X, y, **LOG_LOSS)
    assert calls == dict.fromkeys([1.0, 2.0, 3.0, 4.0], 3)


def score_fitted_attributes(pipeline, X, y):
    columns = pipeline["columns"]
    numbers = columns.named_transformers_["numbers"]
    assert not hasattr(columns.transformers[0][1][0], "statistics_")
    assert callable(columns.transformers[0][2])
    assert pipeline["select"].score_func is f_classif
    names = pickle.loads(pickle.dumps(pipeline))[:-1].get_feature_names_out()
    checksum = numbers["impute"].statistics_.sum() + len("".join(names))
    return checksum + pipeline.predict_proba(X)[:, 0].mean()


@pytest.mark.parametrize(("seed", "output"), [(0, "default"), (1, "pandas"), (2, "global")])
@pytest.mark.parametrize("scoring", ["neg_log_loss", score_fitted_attributes])
def test_mixed_dtypes(seed, output, scoring):
    numbers = Pipeline([("impute", SimpleImputer()), ("scale", StandardScaler())])
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=output == "default")
    columns = ColumnTransformer(
        [("numbers", numbers, make_column_selector("^[ab]$")), ("kinds", encoder, ["kind"])],
        sparse_threshold=0.6,
    )
    pipeline = Pipeline([("columns", columns), ("select", SelectKBest(k=4)), MODEL])
    if output == "pandas":
        pipeline.set_output(transform="pandas")
    grid = {
        "columns__numbers__impute__strategy": ["mean", "median"],
        "columns__remainder": ["drop", "passthrough"],
    }
    with config_context(transform_output="pandas" if output == "global" else "default"):
        search = assert_same_search(
            pipeline, grid, *make_mixed_frame(seed), scoring=scoring, error_score="raise"
        )
    assert search.plan_.n_steps == 3 * 4 * 2


@pytest.mark.parametrize(
    ("selector", "grid"),
    [
        (SelectKBest(count_f_classif), {"select__k": [1, 3, "all", 99]}),
        (SelectPercentile(count_f_classif), {"select__percentile": [20, 50, 100]}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_feature_scores_once_per_fold(selector, grid):
    tied = np.column_stack([X, X[:, :2], np.ones(60)])
    assert count_calls(Pipeline([("select", selector), MODEL]), grid, tied, y, **LOG_LOSS) == {
        "scores": 3
    }


def test_selection_no_leakage():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(200, 1000)), rng.permutation(200) % 2
    pipeline = Pipeline([("select", SelectKBest()), MODEL])
    search = assert_same_search(
        pipeline, {"select__k": [20, 50]}, noise, labels, scoring="accuracy"
    )
    assert search.cv_results_["mean_test_score"].max() < 0.6


def test_target_encoder_no_leakage():
    rng = np.random.default_rng(0)
    categories, labels = rng.integers(0, 150, size=(400, 3)), rng.permutation(400) % 2
    encoder = TargetEncoder(cv=KFold(3, shuffle=True, random_state=0))
    pipeline = Pipeline([("encode", ColumnTransformer([("all", encoder, [0, 1, 2])])), MODEL])
    search = assert_same_search(
        pipeline,
        {"model__C": [1, 100]},
        categories,
        labels,
        scoring="roc_auc",
        return_train_score=True,
    )
    assert search.plan_.n_steps == 3
    assert search.cv_results_["mean_test_score"].max() < 0.58


@pytest.mark.parametrize("scoring", ["roc_auc", lambda model, X, y: len(model[1].sample_indices_)])
def test_samplers_resample_train_only(scoring):
    imblearn = pytest.importorskip("imblearn.pipeline", exc_type=ImportError)
    from imblearn.over_sampling import RandomOverSampler
    from imblearn.under_sampling import RandomUnderSampler

    samplers = [RandomOverSampler(random_state=0), RandomUnderSampler(random_state=0)]
    pipeline = imblearn.Pipeline([("scale", MinMaxScaler()), ("sample", None), MODEL])
    grid = {"sample": samplers, "model__C": [0.1, 1]}
    search = assert_same_search(
        pipeline, grid, X, X[:, 0] > 0.7, scoring=scoring, return_train_score=True
    )
    assert search.plan_.n_steps == 3 * 3


def test_invalid_pipelines():
    scale = ("scale", StandardScaler())
    duplicates = [("a", PCA(1)), ("a", PCA(2))]
    invalid = [
        {"steps": [[scale, scale, MODEL], [("a__b", PCA()), MODEL], [("memory", PCA()), MODEL]]},
        {"steps": [[scale, ("model", "passthrough")], [scale]]},
        {"scale": [LogisticRegression(), "drop", PCA(-1), SelectKBest(k=-1), SelectKBest("f")]},
        {
            "scale": [
                make_pipeline(PCA(), StatelessTransformer()),
                Pipeline(duplicates),
                FeatureUnion(duplicates),
            ]
        },
        {"scale": [ColumnTransformer([("a", PCA(), [17])]), ColumnTransformer([("a", PCA(), 0)])]},
        {"scale": [ColumnTransformer([("a", PCA(), [0])], n_jobs=0)]},
        {"memory": [3]},
        {"verbose": ["yes"]},
        {"transform_input": [["weights"]]},
    ]
    search = assert_same_search(Pipeline([scale, MODEL]), [{}, *invalid], X, y, **LOG_LOSS)
    assert np.isnan(search.cv_results_["mean_test_score"][1:]).all()


def test_sharing_with_memory_and_verbose(tmp_path):
    pipeline = Pipeline([("scale", StandardScaler()), MODEL], memory=str(tmp_path), verbose=True)
    assert assert_same_search(pipeline, {"model__C": [1, 2]}, X, y, **LOG_LOSS).plan_.n_steps == 3


def test_subclass_not_decomposed():
    pipeline = PipelineSubclass([("scale", StandardScaler()), MODEL])
    assert decompose_pipeline(pipeline, needs_fitted=False).final_estimator is pipeline


def test_step_key_pickle_and_equality():
    def get_key(**params):
        pipeline = make_pipeline(make_union(PCA(**params), StandardScaler()), LogisticRegression())
        return decompose_pipeline(pipeline, needs_fitted=False).steps["featureunion"].key

    assert {pickle.loads(pickle.dumps(get_key(n_components=1)))} == {get_key(n_components=1)}
    assert get_key(n_components=1) != get_key(n_components=1.0)


def test_unseeded_duplicate_steps_differ():
    union = make_union(*[make_pipeline(RBFSampler(n_components=2)) for _ in range(2)])
    step = decompose_pipeline(make_pipeline(union, LogisticRegression()), False).steps[
        "featureunion"
    ]
    transformed = step.apply(Fold(X, y, (X,)), {})[0].X
    assert not np.allclose(transformed[:, :2], transformed[:, 2:])


def test_unseeded_branches_independent_of_grid():
    def get_last_score(sizes):
        columns = ColumnTransformer(
            [("a", RBFSampler(), [0, 1]), ("b", RBFSampler(), [2, 3])], remainder=RBFSampler()
        )
        np.random.seed(0)
        grid = {"columns__a__n_components": sizes}
        search = fw.GridSearchCV(Pipeline([("columns", columns), MODEL]), grid, **LOG_LOSS).fit(
            X, y
        )
        return search.cv_results_["mean_test_score"][-1]

    assert get_last_score([3, 4, 5]) == get_last_score([5])


def test_fingerprint_of_datetime_series_changes_only_on_write():
    dates = pd.Series(pd.date_range("2024", periods=5))
    fingerprint = _compute_fingerprint(dates)
    pd.DatetimeIndex(dates), pd.to_datetime(dates).dt.year, dates.dt.month
    assert _compute_fingerprint(dates) == fingerprint
    dates.iloc[0] = pd.Timestamp("2000")
    assert _compute_fingerprint(dates) != fingerprint
