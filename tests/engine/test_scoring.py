"""Vectorized metrics, compared with scikit-learn's scorers."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import f1_score, fbeta_score, make_scorer, precision_score, recall_score
from sklearn.model_selection import KFold, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw
from foldwise._engine.scoring import FoldScorer
from foldwise._metrics.scorer import ScorerSpec
from tests.estimators import FaultInjectingClassifier, make_binary_data
from tests.support import assert_same_search, draw_dataset

LABEL_METRICS = ["accuracy", "balanced_accuracy"] + [
    name + average
    for name in ("f1", "precision", "recall")
    for average in ("", "_macro", "_weighted")
]
CLASSIFICATION_METRICS = [*LABEL_METRICS, "roc_auc", "neg_log_loss"]
REGRESSION_METRICS = ["r2"] + [
    f"neg_{e}_error" for e in ("mean_absolute", "mean_squared", "root_mean_squared")
]
OPTION_SCORERS = [
    *("f1_micro", "precision_micro", "average_precision", "roc_auc_ovr", "roc_auc_ovr_weighted"),
    make_scorer(precision_score, zero_division=0),
    make_scorer(precision_score, zero_division=1, average="macro"),
    make_scorer(fbeta_score, beta=2),
    make_scorer(fbeta_score, beta=0.3, average="weighted"),
]
LABELS = [
    np.arange(5),
    np.arange(5) * 2 - 1,
    np.array(list("ebadc")),
    np.array(list("abcde"), object),
]


@given(draw_dataset(), st.sampled_from(LABELS), st.booleans())
def test_classification_metrics(data, labels, use_shortcut):
    X, y = data
    model = GaussianNB() if use_shortcut else OneVsRestClassifier(GaussianNB())
    grid = {"var_smoothing" if use_shortcut else "estimator__var_smoothing": [1e-2, 10]}
    assert_same_search(model, grid, X, labels[y], scoring=CLASSIFICATION_METRICS, cv=KFold(2))


@given(draw_dataset("regression"), st.sampled_from([float, int, np.float32]))
def test_regression_metrics(data, dtype):
    X, y = data
    options = {"scoring": REGRESSION_METRICS, "return_train_score": True}
    assert_same_search(Ridge(), {"alpha": [1, 100]}, X, y.astype(dtype), **options)


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scorer", OPTION_SCORERS, ids=repr)
def test_metric_options(scorer, n_classes):
    X, y = np.round(make_binary_data()[0]), np.arange(60) // 2 % n_classes
    X[:, 0] += y
    grid = {"priors": [None, np.eye(n_classes)[0] * (1 - 1e-9) + 1e-9 / n_classes]}
    assert ScorerSpec(scorer).vectorized
    assert_same_search(GaussianNB(), grid, X, y, scoring={"metric": scorer}, cv=2)


def test_other_regression_metrics():
    X, _ = make_binary_data()
    names = ["mean_squared_log", "mean_absolute_percentage", "median_absolute"]
    scoring = ["explained_variance", *(f"neg_{name}_error" for name in names)]
    assert all(ScorerSpec(name).vectorized for name in scoring)
    for offset in (0, 10):
        y = np.round(X[:, 0] * 2 + X[:, 1] ** 2) + offset
        assert_same_search(Ridge(), {"alpha": [1, 100]}, X, y, scoring=scoring)


def test_positive_labels_and_weights():
    X, y = make_binary_data()
    scoring = {
        "f1": make_scorer(f1_score, pos_label="a"),
        "recall": make_scorer(recall_score, pos_label="b"),
        "roc_auc": "roc_auc",
    }
    for weights in ({}, {"sample_weight": np.geomspace(1e-3, 1e3, 60)}):
        labels = np.array(["b", "a"])[y]
        assert_same_search(GaussianNB(), {}, X, labels, scoring=scoring, fit_params=weights)


@pytest.mark.parametrize(
    ("model", "scoring"),
    [
        (LinearDiscriminantAnalysis(), CLASSIFICATION_METRICS),
        (Ridge(), REGRESSION_METRICS),
        (FaultInjectingClassifier(), None),
    ],
)
def test_common_metrics_never_call_the_scorer(model, scoring):
    with patch.object(FoldScorer, "call_scorer", side_effect=AssertionError):
        scores = fw.cross_validate(model, *make_binary_data(), scoring=scoring, error_score="raise")
    assert all(np.isfinite(column).all() for column in scores.values())


@pytest.mark.parametrize("return_estimator", [False, True])
def test_multimetric_with_inplace_transformer(return_estimator):
    X, y = make_binary_data()
    model = make_pipeline(StandardScaler(copy=False), GaussianNB())
    names = ["accuracy", "neg_log_loss"]
    combined = fw.cross_validate(
        model, X * 9 + 50, y, scoring=names, return_estimator=return_estimator
    )
    for name in names:
        expected = cross_val_score(model, X * 9 + 50, y, scoring=name)
        np.testing.assert_allclose(combined[f"test_{name}"], expected, rtol=1e-9)


@pytest.mark.parametrize("evaluate", [fw.cross_validate, cross_validate])
def test_missing_response_method_raises_only_under_several_metrics(evaluate):
    model = make_pipeline(StandardScaler(), RidgeClassifier())
    with pytest.raises(AttributeError, match=r"Pipeline has none of .*predict_proba"):
        evaluate(model, *make_binary_data(), scoring=["f1", "neg_brier_score"], error_score=0)
    with pytest.warns(UserWarning, match="Scoring failed"):
        scores = evaluate(model, *make_binary_data(), scoring=["neg_brier_score"], error_score=-7)
    assert scores["test_neg_brier_score"].tolist() == [-7] * 5
