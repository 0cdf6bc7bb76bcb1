"""Tests of `EarlyStopping`."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from joblib import parallel_config
from lightgbm import LGBMClassifier, LGBMRegressor
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    VotingClassifier,
)
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier, XGBRegressor

import foldwise as fw
from foldwise._engine.plan import collect_plans
from foldwise.errors import AllFitsFailedError, InputError
from tests.support import assert_same_search

X, y = make_classification(240, 5, flip_y=0.3, random_state=0)
GROUPS = np.random.default_rng(0).permutation(len(y)) // 6
CLASSIFIERS = {
    "xgboost": XGBClassifier(n_estimators=60, max_depth=3, n_jobs=1),
    "lightgbm": LGBMClassifier(n_estimators=60, min_child_samples=5, n_jobs=1, verbose=-1),
    "histogram": HistGradientBoostingClassifier(max_iter=60, min_samples_leaf=5),
}
REGRESSORS = {
    "xgboost": XGBRegressor(n_estimators=60, max_depth=3, n_jobs=1),
    "lightgbm": LGBMRegressor(n_estimators=60, min_child_samples=5, n_jobs=1, verbose=-1),
    "histogram": HistGradientBoostingRegressor(max_iter=60, min_samples_leaf=5),
}


def make_booster(library, n_rounds=60):
    if library == "catboost":
        options = {"verbose": False, "allow_writing_files": False, "boosting_type": "Plain"}
        catboost = pytest.importorskip("catboost")
        return catboost.CatBoostClassifier(
            n_rounds, 0.3, 3, thread_count=1, leaf_estimation_iterations=1, **options
        )
    name = "max_iter" if library == "histogram" else "n_estimators"
    return clone(CLASSIFIERS[library]).set_params(**{name: n_rounds})


@pytest.mark.parametrize("library", [*CLASSIFIERS, "catboost"])
def test_predicts_with_best_round(library):
    model = fw.EarlyStopping(make_booster(library), 0.25, patience=5, shuffle=False).fit(X, y)
    assert 0 < model.n_rounds_ < 50
    losses = []
    for n_rounds in (model.n_rounds_ + 1, model.n_rounds_):
        expected = make_booster(library, n_rounds).fit(X[:180], y[:180]).predict_proba(X)
        losses.append(-np.log(expected[np.arange(180, 240), y[180:]]).mean())
    assert_array_equal(model.predict_proba(X), expected)
    assert losses[1] < losses[0]


def test_wrapped_pipeline_is_fitted_without_validation_rows():
    pipeline = make_pipeline(StandardScaler(), CLASSIFIERS["xgboost"])
    model = fw.EarlyStopping(pipeline, 0.25, shuffle=False).fit(pd.DataFrame(X), y)
    np.testing.assert_allclose(model.estimator_[0].mean_, X[:180].mean(axis=0))
    assert model.estimator_[-1].best_iteration + 1 == model.n_rounds_
    assert model.score(X, y) > 0.6


@pytest.mark.parametrize("cv", [KFold(3), GroupKFold(3), TimeSeriesSplit(3)])
@pytest.mark.parametrize("shortcut", [False, True])
def test_inner_split_respects_outer_split(monkeypatch, cv, shortcut):
    from foldwise.auto._early_stopping import estimator as estimator_module
    from foldwise.auto._early_stopping import shortcut as shortcut_module

    inner_splits, split_rows = [], estimator_module.split_rows

    def record_split(*args):
        parts = split_rows(*args)
        inner_splits.append([rows.X[:, 0].astype(int) for rows in parts])
        return parts

    for module in (estimator_module, shortcut_module):
        monkeypatch.setattr(module, "split_rows", record_split)
    model = make_pipeline("passthrough", fw.EarlyStopping(make_booster("xgboost", 3)))
    scoring = None if shortcut else lambda model, X, y: model.score(X, y)
    table, groups = np.c_[np.arange(len(y)), X], GROUPS if isinstance(cv, GroupKFold) else None
    search = fw.GridSearchCV(model, {}, cv=cv, scoring=scoring).fit(table, y, groups=groups)
    assert ("compiled early stopping" in search.plan_.served) == shortcut
    outer_rows = [train for train, _ in cv.split(table, y, groups)] + [np.arange(len(y))]
    for (train, validation), rows in zip(inner_splits, outer_rows, strict=True):
        assert_array_equal(np.sort(np.r_[train, validation]), rows)
        assert (train.max() < validation.min()) == isinstance(cv, TimeSeriesSplit)
        assert set(GROUPS[train]).isdisjoint(GROUPS[validation]) == isinstance(cv, GroupKFold)


@pytest.mark.parametrize("library", CLASSIFIERS)
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**16),
    n_classes=st.sampled_from([0, 2, 3]),
    layout=st.sampled_from(["dense", "missing", "sparse"]),
    weighted=st.booleans(),
)
def test_compiled_booster_matches_library(library, seed, n_classes, layout, weighted):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(150, 4))
    target = table[:, 0] + rng.normal(size=len(table))
    if layout != "dense":
        is_sparse = layout == "sparse" and library != "histogram"
        table[rng.random(table.shape) < 0.3] = 0 if is_sparse else np.nan
        table = sparse.csr_matrix(table) if is_sparse else table
    if n_classes:
        target = target.argsort().argsort() * n_classes // len(target)
    booster = (CLASSIFIERS if n_classes else REGRESSORS)[library]
    assert_same_search(
        fw.EarlyStopping(booster, 0.3, random_state=seed),
        {"patience": [1, 4]},
        table,
        target,
        cv=2,
        scoring="neg_log_loss" if n_classes else None,
        shortcut="compiled early stopping",
        fit_params={"sample_weight": rng.integers(1, 4, len(target)) / 2} if weighted else None,
    )


@pytest.mark.parametrize(
    ("options", "groups", "parameter"),
    [
        ({"estimator": Ridge()}, None, "estimator"),
        ({"patience": 0}, None, "patience"),
        ({"validation_fraction": 1}, None, "validation_fraction"),
        ({}, np.zeros(len(y)), "validation_fraction"),
        ({"shuffle": False}, GROUPS, "shuffle"),
    ],
)
def test_invalid_input(options, groups, parameter):
    model = fw.EarlyStopping(**{"estimator": CLASSIFIERS["xgboost"], **options})
    with pytest.raises(InputError) as caught:
        model.fit(X, y, groups=groups)
    assert caught.value.parameter == parameter


@pytest.mark.parametrize(
    ("library", "params"),
    [
        ("histogram", {"scoring": None}),
        ("xgboost", {"eval_metric": "rmse"}),
        ("xgboost", {"eval_metric": "mlogloss"}),
        ("lightgbm", {"metric": "auc"}),
    ],
)
def test_other_metrics_use_library(library, params):
    model = fw.EarlyStopping(make_booster(library, 5).set_params(**params), 0.3, 2)
    search = fw.GridSearchCV(model, {}, cv=2, refit=False)
    with collect_plans() as plans, suppress(AllFitsFailedError):
        search.fit(X, y)
    assert not any("compiled early stopping" in plan.served for plan in plans)
    assert bool(plans) == (params != {"eval_metric": "mlogloss"})


def test_in_parallel_ensemble_receives_groups():
    def compute_scores(n_jobs):
        booster = HistGradientBoostingClassifier(max_iter=5, random_state=0)
        members = [("a", fw.EarlyStopping(booster, 0.3)), ("b", GaussianNB())]
        estimator = VotingClassifier(members, voting="soft", n_jobs=n_jobs)
        options = {"groups": GROUPS, "cv": model_selection.GroupKFold(2)}
        with parallel_config(backend="threading"):
            return fw.cross_val_score(estimator, X, y, scoring="neg_log_loss", n_jobs=1, **options)

    np.testing.assert_allclose(compute_scores(2), compute_scores(1), rtol=1e-9)


def test_holds_out_latest_rows_in_halving_search(monkeypatch):
    from foldwise.auto._early_stopping import estimator as module

    split_rows, are_ordered = module.split_rows, []

    def record_split(*args):
        train, validation = split_rows(*args)
        are_ordered.append(train.X[:, 0].max() < validation.X[:, 0].min())
        return train, validation

    monkeypatch.setattr(module, "split_rows", record_split)
    booster = make_pipeline("passthrough", HistGradientBoostingClassifier(max_iter=2))
    options = {"cv": model_selection.TimeSeriesSplit(2), "refit": False, "random_state": 0}
    search = fw.HalvingGridSearchCV(fw.EarlyStopping(booster), {"patience": [2, 3]}, **options)
    search.fit(np.column_stack([np.arange(len(y)), X]), y)
    assert are_ordered
    assert all(are_ordered)


def test_nested_search_refit_keeps_time_order():
    booster = HistGradientBoostingClassifier(max_iter=5, random_state=0)
    search = fw.GridSearchCV(
        fw.EarlyStopping(booster, 0.3), {"patience": [2, 3]}, cv=model_selection.TimeSeriesSplit(2)
    )
    options = {"cv": 2, "scoring": "neg_log_loss"}
    expected = model_selection.cross_val_score(search, X, y, **options)
    np.testing.assert_allclose(fw.cross_val_score(search, X, y, **options), expected, rtol=1e-9)
