"""Estimates under rare classes, heavy tails and metrics that are not means over rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge, RidgeClassifier

import foldwise as fw
from benchmarks.estimates_by_metric import METRICS, SCENARIOS, simulate_scenario
from foldwise._metrics.sums import OOFSamples, get_metric_sums
from foldwise._metrics.tails import extrapolate_extreme_loss
from foldwise._utils.sklearn_private import get_scorer_parts
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.tables import make_problem

FOLDS = ms.KFold(10, shuffle=True, random_state=0)
PESSIMISTIC_F1 = pytest.mark.xfail(
    reason="With 32 positive rows, the estimate of F1 is too low: by 1.0 +- 0.3 points over 600 "
    "runs, and by 4.0 +- 1.2 over these 30.",
    raises=AssertionError,
    strict=True,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("scenario", "metric", "min_raw_bias", "max_width"),
    [
        ("8% positive", "average_precision", 2, 50),
        ("8% positive", "recall", -np.inf, 40),
        pytest.param("8% positive", "f1", -np.inf, 50, marks=PESSIMISTIC_F1),
        ("lognormal 1.2", "neg_root_mean_squared_error", 8, 250),
        ("Student 3", "r2", -np.inf, 45),
    ],
)
def test_simulated_bias_and_coverage(scenario, metric, min_raw_bias, max_width):
    summary = simulate_scenario(SCENARIOS[scenario], [metric], 30, nested=False)[metric]
    assert abs(summary.bias) < 2.5 * summary.standard_error
    assert summary.raw_bias - summary.bias > min_raw_bias
    assert summary.coverage >= 0.9
    assert summary.median_width < max_width


def build_metric_inputs(rng, parts, class_count):
    """Return a target and an output of the kind that the scorer reads."""
    if not class_count:
        y = rng.lognormal(size=300)
        return y, y * rng.lognormal(sigma=0.5, size=300)
    y = rng.integers(class_count, size=300)
    proba = rng.dirichlet(np.ones(class_count), size=300) + 0.3 * np.eye(class_count)[y]
    proba /= proba.sum(axis=1, keepdims=True)
    if parts.methods == ("predict",):
        return y, proba.argmax(axis=1)
    return y, proba if parts.methods == ("predict_proba",) else proba[:, 1]


@pytest.mark.parametrize(
    ("scoring", "class_count", "tolerance"),
    [
        *[(name, 2, 1e-12) for name in ("jaccard", "matthews_corrcoef", "neg_brier_score")],
        *[(name, 3, 1e-12) for name in ("f1_micro", "matthews_corrcoef", "neg_brier_score")],
        *[(name, 2, 1e-12) for name in ("accuracy", "balanced_accuracy", "f1", "neg_log_loss")],
        *[(name, 2, 1e-12) for name in ("precision_macro", "recall_weighted")],
        *[(f"neg_{name}_error", 0, 1e-12) for name in ("mean_absolute", "root_mean_squared")],
        ("roc_auc", 2, 0.003),
        ("r2", 0, 1e-12),
        ("average_precision", 2, 0.01),
        ("d2_absolute_error_score", 0, 0.01),
        ("explained_variance", 0, 1e-12),
        ("neg_mean_absolute_percentage_error", 0, 1e-12),
        ("neg_root_mean_squared_log_error", 0, 1e-12),
        ("neg_mean_poisson_deviance", 0, 1e-12),
        ("neg_mean_gamma_deviance", 0, 1e-12),
    ],
)
@pytest.mark.parametrize("unit_size", [1, 2])
def test_sums_equal_sklearn_metric(rng, scoring, class_count, tolerance, unit_size):
    parts = get_scorer_parts(metrics.get_scorer(scoring))
    y, output = build_metric_inputs(rng, parts, class_count)
    sums = get_metric_sums(parts, list(range(class_count)))
    units, n_units = np.arange(300) // unit_size, 300 // unit_size
    samples = OOFSamples(y, np.ones(300), units, n_units, class_count)
    terms = np.array(sums.compute_terms(samples, output))
    for weights, max_error in ((np.ones(n_units), 1e-12), (rng.poisson(1, n_units), tolerance)):
        expected = parts.function(y, output, sample_weight=weights[units], **parts.options)
        assert sums.compute_score(terms @ weights) == pytest.approx(expected, abs=max_error)


@pytest.mark.parametrize("scoring", METRICS)
def test_benchmark_metric_equals_sklearn_metric(rng, scoring):
    parts = get_scorer_parts(metrics.get_scorer(scoring))
    y, output = build_metric_inputs(rng, parts, 0)
    sklearn_output = output
    if scoring in SCENARIOS["2% positive"].metrics:
        y, output = (y > 1).astype(int), np.log(output)
        sklearn_output = output > 0 if parts.methods == ("predict",) else 1 / (1 + np.exp(-output))
    expected = parts.sign * parts.function(y, sklearn_output, **parts.options)
    assert METRICS[scoring](y, output) == pytest.approx(expected)


class RescalingClassifier(ClassifierMixin, BaseEstimator):
    """Scores by the first column, with an offset and a scale that differ between training sets."""

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.offset_, self.scale_ = 100 * X[:, 1].sum(), np.exp(X[:, 1].sum() % 3)
        return self

    def decision_function(self, X):
        return self.offset_ + self.scale_ * X[:, 0]

    def predict(self, X):
        return self.classes_[(X[:, 0] > 0).astype(int)]


@pytest.mark.parametrize(("positive", "negative"), [("a", "b"), ("b", "a")])
def test_average_precision_ignores_the_scale_of_each_fold(rng, positive, negative):
    is_positive, X = rng.random(2000) < 0.1, rng.normal(size=(2000, 2))
    X[:, 0] += 2 * is_positive
    expected = metrics.average_precision_score(is_positive, X[:, 0])
    X[:, 0] *= 1 if positive > negative else -1
    scorer = metrics.make_scorer(
        metrics.average_precision_score, response_method="decision_function", pos_label=positive
    )
    search = fw.GridSearchCV(RescalingClassifier(), {}, scoring=scorer)
    result = fw.honest_search(search, X, np.where(is_positive, positive, negative))
    assert result.estimate.score == pytest.approx(expected, abs=0.015)


def test_recall_interval_counts_only_positive_rows():
    y = (np.arange(500) % 50 == 0).astype(int)
    search = fw.GridSearchCV(RidgeClassifier(), {}, scoring="recall")
    estimate = fw.honest_search(search, y[:, None], y).estimate
    assert (estimate.score, estimate.high) == (1, 1)
    assert estimate.low == pytest.approx(10 / (10 + 1.96**2), abs=0.001)  # Wilson, 10 of 10


def test_nested_rmse_is_pooled_and_fold_scores_are_unchanged(rng):
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    options = {"scoring": "neg_root_mean_squared_error"}
    result = fw.nested_cross_validate(fw.GridSearchCV(Ridge(), {}, **options), X, y, FOLDS)
    fold_scores = ms.cross_val_score(Ridge(), X, y, cv=FOLDS, **options)
    pooled = -metrics.root_mean_squared_error(y, ms.cross_val_predict(Ridge(), X, y, cv=FOLDS))
    np.testing.assert_allclose(result.table["score"], fold_scores)
    assert 1.02 * pooled < result.score < pooled < fold_scores.mean()
    assert result.baseline == pytest.approx(-y.std(), rel=0.04)


@pytest.mark.parametrize("is_total", [False, True])
def test_custom_metric_is_pooled_unless_it_is_a_total(rng, is_total):
    def compute_loss(y, predicted):
        return np.abs(y - predicted).sum() if is_total else np.mean((y - predicted) ** 4) ** 0.25

    X, y = rng.normal(size=(80, 2)), rng.normal(size=80)
    scorer = metrics.make_scorer(compute_loss, greater_is_better=False)
    result = fw.honest_search(fw.GridSearchCV(Ridge(), {}, scoring=scorer, cv=FOLDS), X, y)
    pooled = -compute_loss(y, ms.cross_val_predict(Ridge(), X, y, cv=FOLDS))
    assert result.estimate.score == pytest.approx(result.best_score if is_total else pooled)


def test_r2_in_time_order_excludes_variance_between_periods(rng):
    X = np.arange(300.0)[:, None]
    search = fw.GridSearchCV(Ridge(), {}, cv=ms.TimeSeriesSplit(5))
    result = fw.honest_search(search, X, X[:, 0] + 10 * rng.normal(size=300))
    assert result.estimate.score == pytest.approx(result.best_score)
    assert result.estimate.score < 0.8


def test_extreme_loss_matches_a_pareto_quantile():
    losses = np.linspace(1e-4, 1, 10_000) ** -0.5
    expected = (20 * len(losses)) ** 0.5
    assert extrapolate_extreme_loss(losses, is_bounded=False) == pytest.approx(expected, rel=0.15)
    assert extrapolate_extreme_loss(losses, is_bounded=True) == pytest.approx(2 * losses.max())
    assert extrapolate_extreme_loss(np.zeros(5), is_bounded=False) == 0


@pytest.mark.parametrize("alias", ["pr_auc", "PR-AUC", "PR AUC", "auprc", "aucpr", "ap"])
def test_average_precision_aliases(alias):
    problem = make_problem(pd.DataFrame({"x": np.arange(40.0) % 7, "y": [0, 1] * 20}), "y")
    assert resolve_metric(problem, alias).name == "average_precision"
