"""Bias and coverage of the estimate with rare classes and heavy tails, under each common metric.

Samples are drawn from a finite population, on which the true score of the selected model is exact.
Fits and metrics are closed-form NumPy, so all metrics share one set of out-of-fold predictions. The
estimate, its interval and the decision to nest are foldwise's.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from foldwise._engine.indexing import Split
from foldwise._engine.tasks import FoldPrediction
from foldwise._metrics.scorer import ScorerSpec
from foldwise.evaluation._estimate import estimate_best_candidate, estimate_single_candidate
from foldwise.evaluation._near_chance import is_near_chance
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._splitters import SplitConstraints

FEATURE_COUNT = 6
POPULATION_SIZE = 100_000
INNER_FOLD_COUNT, OUTER_FOLD_COUNT = 5, 10
CONTROL_SAMPLES_PER_RUN = 20


def compute_label_metric(formula, y, logits):
    """Apply `formula(tp, fp, fn, tn)` along the last axis. An undefined value is 0."""
    predicted, positive_count = logits > 0, y.sum(-1)
    tp = (predicted & (y == 1)).sum(-1).astype(float)
    fp, fn = predicted.sum(-1) - tp, positive_count - tp
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(formula(tp, fp, fn, y.shape[-1] - tp - fp - fn))


def compute_ranking_metric(is_auc, y, logits):
    """Return ROC AUC or average precision along the last axis, for scores without ties."""
    labels = np.take_along_axis(np.broadcast_to(y, logits.shape), np.argsort(-logits), -1)
    tp = labels.cumsum(-1)
    if is_auc:
        return (tp * (1 - labels)).sum(-1) / (tp[..., -1] * (y.shape[-1] - tp[..., -1]))
    return (labels * tp / np.arange(1, y.shape[-1] + 1)).sum(-1) / tp[..., -1]


LABEL_FORMULAS = {
    "accuracy": lambda tp, fp, fn, tn: (tp + tn) / (tp + fp + fn + tn),
    "balanced_accuracy": lambda tp, fp, fn, tn: (tp / (tp + fn) + tn / (tn + fp)) / 2,
    "precision": lambda tp, fp, fn, tn: tp / (tp + fp),
    "recall": lambda tp, fp, fn, tn: tp / (tp + fn),
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "f1_macro": lambda tp, fp, fn, tn: tp / (2 * tp + fp + fn) + tn / (2 * tn + fp + fn),
    "matthews_corrcoef": lambda tp, fp, fn, tn: (
        (tp * tn - fp * fn) / np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))
    ),
}
CLASSIFICATION_METRICS = {
    **{name: partial(compute_label_metric, formula) for name, formula in LABEL_FORMULAS.items()},
    "roc_auc": partial(compute_ranking_metric, True),
    "average_precision": partial(compute_ranking_metric, False),
    "neg_log_loss": lambda y, logits: np.log(expit(logits * (2 * y - 1))).mean(-1),
    "neg_brier_score": lambda y, logits: -np.square(expit(logits) - y).mean(-1),
}
REGRESSION_METRICS = {
    "neg_mean_absolute_error": lambda y, output: -np.abs(y - output).mean(-1),
    "neg_median_absolute_error": lambda y, output: -np.median(np.abs(y - output), axis=-1),
    "neg_mean_squared_error": lambda y, output: -np.square(y - output).mean(-1),
    "neg_root_mean_squared_error": lambda y, output: -np.sqrt(np.square(y - output).mean(-1)),
    "r2": lambda y, output: 1 - np.square(y - output).mean(-1) / y.var(-1),
    "explained_variance": lambda y, output: 1 - (y - output).var(-1) / y.var(-1),
}
METRICS = CLASSIFICATION_METRICS | REGRESSION_METRICS


def sample_rare_class(positive_rate, rng, X):
    y = (rng.random(len(X)) < positive_rate).astype(int)
    return X + np.outer(y, 1.5 * 0.75 ** np.arange(FEATURE_COUNT)), y


def sample_lognormal(sigma, rng, X):
    return X, np.exp(0.6 * X[:, 0] + 0.3 * X[:, 1] + sigma * rng.normal(size=len(X)))


def sample_student_noise(degrees_of_freedom, rng, X):
    return X, 1.5 * X[:, 0] + X[:, 1] + rng.standard_t(degrees_of_freedom, len(X))


class Scenario(NamedTuple):
    sample: Callable
    row_count: int
    is_classification: bool

    @property
    def metrics(self):
        return list(CLASSIFICATION_METRICS if self.is_classification else REGRESSION_METRICS)


SCENARIOS = {
    "2% positive": Scenario(partial(sample_rare_class, 0.02), 800, True),
    "8% positive": Scenario(partial(sample_rare_class, 0.08), 400, True),
    "lognormal 0.7": Scenario(partial(sample_lognormal, 0.7), 400, False),
    "lognormal 1.2": Scenario(partial(sample_lognormal, 1.2), 400, False),
    "Student 3": Scenario(partial(sample_student_noise, 3), 400, False),
}


def fit_candidates(X, y, is_classification):
    """Return coefficients as (candidates, features + 1), with the intercept last.

    They are ridge with four penalties, or LDA with two shrinkages and three class priors.
    """
    identity = np.eye(FEATURE_COUNT)
    if not is_classification:
        centered = X - X.mean(0)
        grams = centered.T @ centered + np.array([0.1, 10, 100, 1000])[:, None, None] * identity
        weights = np.linalg.solve(grams, centered.T @ y)
        return np.column_stack([weights, y.mean() - weights @ X.mean(0)])
    means = np.array([X[y == 0].mean(0), X[y == 1].mean(0)])
    centered, shrinkage = X - means[y], np.array([0, 0.8])[:, None, None]
    covariances = (1 - shrinkage) * (centered.T @ centered) / len(y) + shrinkage * identity
    weights = np.repeat(np.linalg.solve(covariances, means[1] - means[0]), 3, axis=0)
    log_prior_odds = np.log(y.mean() / (1 - y.mean())) * np.tile([1, 0.7, 0], 2)
    return np.column_stack([weights, log_prior_odds - weights @ means.mean(0)])


def predict_outputs(coefficients, X):
    return coefficients[..., :-1] @ X.T + coefficients[..., -1:]


@dataclass(frozen=True)
class FastOOFResults(OOFResults):
    """Computes pooled scores with `METRICS`, which skip scikit-learn's input validation."""

    outputs: np.ndarray  # (candidates, held-out rows)

    def score_subsets(self, candidate, subsets):
        metric, y = METRICS[self.metric.name], self.y[self.rows]
        return np.array([metric(y[rows], self.outputs[candidate, rows]) for rows in subsets])


class CrossValidation:
    """All candidates' out-of-fold outputs on shuffled folds, stratified for classification."""

    def __init__(self, X, y, is_classification, fold_count, rng):
        self.X, self.y, self.is_classification, self.rng = X, y, is_classification, rng
        order = rng.permutation(len(y))
        if is_classification:
            order = order[np.argsort(y[order], kind="stable")]
        self.tests = [np.sort(order[start::fold_count]) for start in range(fold_count)]
        self.trains = [np.delete(np.arange(len(y)), test) for test in self.tests]
        self.outputs = [
            predict_outputs(fit_candidates(X[train], y[train], is_classification), X[test])
            for train, test in zip(self.trains, self.tests, strict=True)
        ]

    @cached_property
    def inner_loops(self):
        return [
            CrossValidation(
                self.X[train], self.y[train], self.is_classification, INNER_FOLD_COUNT, self.rng
            )
            for train in self.trains
        ]

    def score_folds(self, metric):
        """Return scores as (candidates, folds)."""
        pairs = zip(self.tests, self.outputs, strict=True)
        return np.column_stack([METRICS[metric](self.y[test], output) for test, output in pairs])

    def build_oof_results(self, metric, is_nested=False):
        """Wrap the outputs of all candidates, or if `is_nested` of each fold's inner selection."""
        scores, outputs = self.score_folds(metric), self.outputs
        if is_nested:
            selected = [inner.score_folds(metric).mean(1).argmax() for inner in self.inner_loops]
            scores = scores[selected, np.arange(len(selected))][None]
            outputs = [output[[index]] for output, index in zip(outputs, selected, strict=True)]

        @cache
        def build_prediction(candidate, split_index):
            output = outputs[split_index][candidate]
            if not self.is_classification:
                return FoldPrediction(outputs={"predict": output}, classes=None)
            proba = np.column_stack([expit(-output), expit(output)])
            by_method = {"predict": (output > 0).astype(int), "predict_proba": proba}
            return FoldPrediction(outputs=by_method, classes=np.arange(2))

        return FastOOFResults(
            self.y,
            SplitConstraints(self.is_classification),
            ScorerSpec(metric, metric, self.is_classification),
            [Split(index, len(self.y), test, None) for index, test in enumerate(self.tests)],
            scores,
            lambda candidate, split: build_prediction(candidate, split.split_index),
            np.hstack(outputs),
        )


class Summary(NamedTuple):
    """Biases and the width are in points, or for a loss in percent of the mean true loss."""

    raw_bias: float
    bias: float
    standard_error: float
    coverage: float
    median_width: float
    nested_fraction: float


def sample_row_indices(scenario, y, rng):
    """Draw a sample of the population with a positive row for each outer fold."""
    while True:
        rows = rng.integers(len(y), size=scenario.row_count)
        if not scenario.is_classification or y[rows].sum() >= OUTER_FOLD_COUNT:
            return rows


def simulate_scenario(scenario, metrics, run_count, nested="auto"):
    """Return a `Summary` for each of `metrics`. `nested` is as in `honest_search`."""
    rng, is_classification = np.random.default_rng(0), scenario.is_classification
    X, y = scenario.sample(rng, rng.normal(size=(POPULATION_SIZE, FEATURE_COUNT)))
    samples = np.array(
        [sample_row_indices(scenario, y, rng) for _ in range(CONTROL_SAMPLES_PER_RUN * run_count)]
    )
    records = {metric: [] for metric in metrics}
    for seed, rows in enumerate(samples[:run_count]):
        data, rng = (X[rows], y[rows], is_classification), np.random.default_rng(seed)
        search = CrossValidation(*data, INNER_FOLD_COUNT, rng)
        outer_loop = CrossValidation(*data, OUTER_FOLD_COUNT, rng)
        population_outputs = predict_outputs(fit_candidates(*data), X)
        for metric in metrics:
            with warnings.catch_warnings(action="ignore"):
                oof = search.build_oof_results(metric)
                estimate = estimate_best_candidate(oof)
                if (
                    is_near_chance(estimate, oof, -np.inf, random_state=1)
                    if nested == "auto"
                    else nested
                ):
                    outer_oof = outer_loop.build_oof_results(metric, is_nested=True)
                    estimate = estimate_single_candidate(outer_oof, "nested")
            truth = METRICS[metric](y, population_outputs[oof.mean_scores.argmax()])
            interval, is_nested = (estimate.low, estimate.high), estimate.method == "nested"
            records[metric].append(
                (truth, oof.mean_scores.max(), estimate.score, *interval, is_nested)
            )
    reference_outputs = predict_outputs(fit_candidates(X, y, is_classification), X)
    summaries = {}
    for metric in metrics:
        # Control variate: each sample's score under a fixed model, centered on many more samples.
        reference = reference_outputs[METRICS[metric](y, reference_outputs).argmax()]
        controls = METRICS[metric](y[samples], reference[samples])
        summaries[metric] = summarize_runs(np.array(records[metric]), controls, metric)
    return summaries


def summarize_runs(records, controls, metric):
    """Summarize rows of (truth, best score, estimate, low, high, is nested)."""
    truth, raw_scores, scores, low, high, is_nested = records.T
    scale = 100 / abs(truth.mean()) if metric.startswith("neg_") else 100
    deviations = controls[: len(truth)] - controls.mean()
    raw_slope, slope = (np.polyfit(deviations, row - truth, 1)[0] for row in (raw_scores, scores))
    errors = scores - truth - slope * deviations
    variance = errors.var(ddof=2) / len(errors) + slope**2 * controls.var() / len(controls)
    return Summary(
        scale * np.mean(raw_scores - truth - raw_slope * deviations),
        scale * errors.mean(),
        scale * np.sqrt(variance),
        np.mean((low <= truth) & (truth <= high)),
        scale * np.median(high - low),
        is_nested.mean(),
    )
