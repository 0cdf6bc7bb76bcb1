"""Metrics as functions of sums over rows, so that all bootstrap rounds are one matrix product."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy
from sklearn import metrics

from foldwise._metrics.ranking import compute_average_precision
from foldwise._utils.sklearn_private import ScorerParts

_MAX_THRESHOLDS = 32


class OOFSamples(NamedTuple):
    """Test rows: their target (class indices or numbers), weights and resampling units."""

    y_true: np.ndarray
    weights: np.ndarray
    units: np.ndarray
    n_units: int
    n_classes: int

    def sum_by_unit(self, values: Any) -> np.ndarray:
        """Sum values within each unit."""
        return np.bincount(self.units, self.weights * values, self.n_units)

    def sum_by_class(self, classes: np.ndarray, values: Any = 1.0) -> np.ndarray:
        """Sum values within each class and unit."""
        indices, size = classes * self.n_units + self.units, self.n_classes * self.n_units
        return np.bincount(indices, self.weights * values, size).reshape(self.n_classes, -1)


class MetricSums(NamedTuple):
    """A metric that is a function of sums over rows.

    compute_terms : returns a candidate's sums, of shape (n_terms, n_units).
    compute_score : converts sums of shape (n_terms, ...) to scores.
    is_fold_mean_biased : whether the expected value depends on the number of rows scored, so that
        the pooled value must replace the mean over folds.
    jackknife_factor : multiplies the jackknife's estimate of the pooled value's bias. A bias that
        decays as n ** -a needs 1 / a; 0 applies no correction.
    loss_terms : indices of the terms that grow with an extreme error. The first is the loss.
    count_trials : given the terms' totals, the effective sample size of a proportion, as a
        fraction of all rows.
    """

    compute_terms: Callable[[OOFSamples, np.ndarray], Any]
    compute_score: Callable[[np.ndarray], np.ndarray]
    is_fold_mean_biased: bool = False
    jackknife_factor: float = 0
    loss_terms: tuple[int, ...] = ()
    count_trials: Callable[[np.ndarray], float] | None = None


def get_metric_sums(parts: ScorerParts, labels: list[Any]) -> MetricSums | None:
    """Return a metric as sums, without its sign. `labels` is empty for regression."""
    function, options = parts.function, dict(parts.options)
    uses_predict = parts.methods == ("predict",)
    if not labels:
        return _REGRESSION_SUMS.get(function) if uses_predict and not options else None
    positive = options.pop("pos_label", 1)
    if function in _PER_CLASS_RATIOS and uses_predict:
        average = options.pop("average", "binary")
        if options or (average == "binary" and positive not in labels):
            return None
        average = labels.index(positive) if average == "binary" else average
        return _build_class_sums(function, average)
    if options:
        return None
    if uses_predict:
        return _LABEL_SUMS.get(function)
    if function is metrics.average_precision_score and positive not in labels:
        return None
    if "predict" in parts.methods:
        return None
    if function in _RANKING_SUMS:
        return _RANKING_SUMS[function] if len(labels) == 2 else None
    return _PROBABILITY_SUMS.get(function) if parts.methods == ("predict_proba",) else None


def _build_class_sums(function: Any, average: int | str | None) -> MetricSums | None:
    """`average` is the index of the positive class, or the name of an average over classes."""
    if average == "micro" and function is not metrics.jaccard_score:
        return _LABEL_SUMS[metrics.accuracy_score]
    if not (isinstance(average, int) or average in ("macro", "weighted")):
        return None
    numerator, denominator = _PER_CLASS_RATIOS[function]
    return MetricSums(
        _collect_confusion_counts,
        partial(
            _compute_class_average,
            lambda *counts: numerator * counts[0] / denominator(*counts),
            average,
        ),
        is_fold_mean_biased=True,
        # Precision and recall are proportions, which are unbiased given their denominators.
        jackknife_factor=function in (metrics.f1_score, metrics.jaccard_score),
        count_trials=partial(
            _count_class_trials, lambda *counts: denominator(*counts) / numerator, average
        ),
    )


def _build_mean_sums(loss: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> MetricSums:
    return MetricSums(
        lambda samples, output: [
            samples.sum_by_unit(loss(samples.y_true, output)),
            samples.sum_by_unit(1.0),
        ],
        lambda sums: sums[0] / sums[1],
        loss_terms=(0,),
    )


def _build_root_mean_sums(loss: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> MetricSums:
    # The bias matters only under heavy tails, where it decays as about 1 / sqrt(n).
    return _build_mean_sums(loss)._replace(
        compute_score=lambda sums: np.sqrt(sums[0] / sums[1]),
        is_fold_mean_biased=True,
        jackknife_factor=2,
    )


def _compute_absolute_error(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.abs(predicted - y_true)


def _compute_percentage_error(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.abs(predicted - y_true) / np.maximum(np.abs(y_true), np.finfo(float).eps)


def _compute_squared_log_error(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return _compute_squared_error(np.log1p(y_true), np.log1p(predicted))


def _compute_poisson_deviance(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return 2 * (xlogy(y_true, y_true / predicted) - y_true + predicted)


def _compute_gamma_deviance(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return 2 * (np.log(predicted / y_true) + y_true / predicted - 1)


def _compute_brier_loss(y_true: np.ndarray, proba: np.ndarray) -> np.ndarray:
    errors = proba - (y_true[:, None] == np.arange(proba.shape[1]))
    return np.square(errors).sum(axis=1) / (2 if proba.shape[1] == 2 else 1)


def _compute_squared_error(y_true: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.square(predicted - y_true)


def _compute_log_loss(y_true: np.ndarray, proba: np.ndarray) -> np.ndarray:
    eps = np.finfo(proba.dtype).eps
    return -np.log(np.clip(proba[np.arange(len(y_true)), y_true], eps, 1 - eps))


def _collect_moments(samples: OOFSamples, predicted: np.ndarray) -> Any:
    centered = samples.y_true - samples.y_true.mean()
    errors = _compute_squared_error(samples.y_true, predicted)
    return [samples.sum_by_unit(values) for values in (errors, centered**2, centered, 1.0)]


def _compute_r2(sums: np.ndarray) -> np.ndarray:
    error, squares, total, count = sums
    total_squares = squares - total**2 / count
    return 1 - error / np.where(total_squares > 1e-12 * squares, total_squares, np.nan)


def _collect_residual_moments(samples: OOFSamples, predicted: np.ndarray) -> Any:
    return [*_collect_moments(samples, predicted), samples.sum_by_unit(samples.y_true - predicted)]


def _compute_explained_variance(sums: np.ndarray) -> np.ndarray:
    error, squares, total, count, residual = sums
    return _compute_r2(np.array([error - residual**2 / count, squares, total, count]))


def _collect_absolute_errors(samples: OOFSamples, predicted: np.ndarray) -> Any:
    """Sum the model's and the median's errors. Resampling the median is a second-order effect."""
    median = np.quantile(samples.y_true, 0.5, weights=samples.weights, method="inverted_cdf")
    return [samples.sum_by_unit(np.abs(samples.y_true - output)) for output in (predicted, median)]


def _collect_threshold_counts(samples: OOFSamples, scores: np.ndarray) -> Any:
    """Count the rows of each class between thresholds, which are densest at the top ranks.

    Class 1 is positive. Two more terms follow: the residual that restores the exact value, which
    binning approximates, and the row count.
    """
    distinct_scores = np.unique(scores[samples.y_true == 1])[::-1]
    ranks = np.arange(_MAX_THRESHOLDS)
    if len(distinct_scores) > _MAX_THRESHOLDS:
        ranks = np.maximum(ranks, np.geomspace(1, len(distinct_scores), len(ranks)).round() - 1)
    if not len(distinct_scores):
        return np.zeros((2 * _MAX_THRESHOLDS + 2, samples.n_units))
    thresholds = distinct_scores[np.minimum(ranks.astype(int), len(distinct_scores) - 1)]
    bins = np.searchsorted(-thresholds, -scores)
    binned_cells = samples._replace(n_classes=_MAX_THRESHOLDS + 1)
    positives = binned_cells.sum_by_class(bins, samples.y_true)[:-1]
    terms = np.vstack([positives, binned_cells.sum_by_class(bins)[:-1], np.zeros(samples.n_units)])
    exact = compute_average_precision(samples.y_true, scores, samples.weights)
    binned = _compute_binned_average_precision(terms.sum(axis=1))
    terms[-1] = positives.sum(axis=0) * (exact - binned)
    return np.vstack([terms, samples.sum_by_unit(1.0)])


def _compute_binned_average_precision(sums: np.ndarray) -> np.ndarray:
    positives, rows, (residual, *_) = np.split(sums, [_MAX_THRESHOLDS, 2 * _MAX_THRESHOLDS])
    precision = positives.cumsum(axis=0) / np.maximum(rows.cumsum(axis=0), np.finfo(float).tiny)
    return ((positives * precision).sum(axis=0) + residual) / positives.sum(axis=0)


def _collect_placement_values(samples: OOFSamples, scores: np.ndarray) -> Any:
    """Sum DeLong's placement values: the fraction of each row's pairs ranked correctly."""
    scores, positive = scores if scores.ndim == 1 else scores[:, 1], samples.y_true == 1
    ranks = np.unique(scores, return_inverse=True)[1]
    totals = np.array(
        [np.bincount(ranks, samples.weights * rows) for rows in (~positive, positive)]
    )
    below = (totals.cumsum(axis=1) - totals / 2) / totals.sum(axis=1, keepdims=True)
    placements = np.where(positive, below[0, ranks], 1 - below[1, ranks])
    counts = samples.sum_by_class(samples.y_true)
    full_auc = counts[1] * (totals[1] @ below[0]) / totals[1].sum()
    return [*samples.sum_by_class(samples.y_true, placements), *counts, full_auc]


def _compute_auc(sums: np.ndarray) -> np.ndarray:
    """Return the AUC of reweighted rows, as a first-order expansion around the full AUC."""
    negatives, positives, n_negative, n_positive, full_auc = sums
    return negatives / n_negative + (positives - full_auc) / n_positive


def _collect_confusion_counts(samples: OOFSamples, predicted: np.ndarray) -> Any:
    tp = samples.sum_by_class(samples.y_true, predicted == samples.y_true)
    return np.concatenate([tp, *map(samples.sum_by_class, (predicted, samples.y_true))])


def _compute_balanced_accuracy(sums: np.ndarray) -> np.ndarray:
    tp, _, actual = np.split(sums, 3)
    return np.nansum(tp / actual, axis=0) / (actual > 0).sum(axis=0)


def _compute_class_average(
    formula: Callable[..., Any], average: int | str, sums: np.ndarray
) -> np.ndarray:
    tp, predicted, actual = np.split(sums, 3)
    values = np.nan_to_num(formula(tp, predicted, actual))
    if isinstance(average, int):
        return np.where(actual[average] > 0, values[average], np.nan)
    weights = actual if average == "weighted" else (actual + predicted) > 0
    return (values * weights).sum(axis=0) / weights.sum(axis=0)


def _compute_matthews_correlation(sums: np.ndarray) -> np.ndarray:
    tp, predicted, actual = np.split(sums, 3)
    total = actual.sum(axis=0)
    predicted, actual = predicted / total, actual / total
    covariance = tp.sum(axis=0) / total - (predicted * actual).sum(axis=0)
    variances = (1 - (predicted**2).sum(axis=0)) * (1 - (actual**2).sum(axis=0))
    return np.where(variances > 1e-15, covariance / np.sqrt(np.abs(variances)), 0)


def _count_class_trials(
    denominator: Callable[..., Any], average: int | str, totals: np.ndarray
) -> float:
    """Return the effective sample size of an average of per-class proportions, per row."""
    tp, predicted, actual = np.split(totals, 3)
    trials = denominator(tp, predicted, actual) / actual.sum()
    if isinstance(average, int):
        return float(trials[average])
    weights = (actual if average == "weighted" else actual > 0)[trials > 0]
    return float(weights.sum() ** 2 / (weights**2 / trials[trials > 0]).sum())


#: Each is factor * true positives / denominator(true positives, predicted rows, actual rows).
_PER_CLASS_RATIOS: dict[Any, tuple[int, Callable[..., Any]]] = {
    metrics.precision_score: (1, lambda tp, predicted, actual: predicted),
    metrics.recall_score: (1, lambda tp, predicted, actual: actual),
    metrics.f1_score: (2, lambda tp, predicted, actual: predicted + actual),
    metrics.jaccard_score: (1, lambda tp, predicted, actual: predicted + actual - tp),
}
_LABEL_SUMS = {
    metrics.accuracy_score: _build_mean_sums(np.equal)._replace(loss_terms=()),
    metrics.balanced_accuracy_score: MetricSums(
        _collect_confusion_counts,
        _compute_balanced_accuracy,
        is_fold_mean_biased=True,
        count_trials=partial(
            _count_class_trials, _PER_CLASS_RATIOS[metrics.recall_score][1], "macro"
        ),
    ),
    metrics.matthews_corrcoef: MetricSums(
        _collect_confusion_counts,
        _compute_matthews_correlation,
        is_fold_mean_biased=True,
        jackknife_factor=1,
        count_trials=lambda totals: 1 - np.split(totals, 3)[2].max() / np.split(totals, 3)[2].sum(),
    ),
}
_RANKING_SUMS = {
    metrics.roc_auc_score: MetricSums(
        _collect_placement_values,
        _compute_auc,
        count_trials=lambda totals: 4 * totals[2:4].prod() / totals[2:4].sum() ** 2,
    ),
    # Each positive row counts toward its own precision: a bias of about log(n) / n in the number
    # of positives, which is close to n ** (-2 / 3) between 10 and 100.
    metrics.average_precision_score: MetricSums(
        _collect_threshold_counts,
        _compute_binned_average_precision,
        is_fold_mean_biased=True,
        jackknife_factor=1.5,
        count_trials=lambda totals: totals[:_MAX_THRESHOLDS].sum() / totals[-1],
    ),
}
_PROBABILITY_SUMS = {
    metrics.log_loss: _build_mean_sums(_compute_log_loss),
    metrics.brier_score_loss: _build_mean_sums(_compute_brier_loss),
}
_build_skill_sums = partial(
    MetricSums, is_fold_mean_biased=True, jackknife_factor=1, loss_terms=(0, 1)
)
_REGRESSION_SUMS = {
    metrics.mean_absolute_error: _build_mean_sums(_compute_absolute_error),
    metrics.mean_absolute_percentage_error: _build_mean_sums(_compute_percentage_error),
    metrics.mean_squared_error: _build_mean_sums(_compute_squared_error),
    metrics.mean_squared_log_error: _build_mean_sums(_compute_squared_log_error),
    metrics.mean_poisson_deviance: _build_mean_sums(_compute_poisson_deviance),
    metrics.mean_gamma_deviance: _build_mean_sums(_compute_gamma_deviance),
    metrics.root_mean_squared_error: _build_root_mean_sums(_compute_squared_error),
    metrics.root_mean_squared_log_error: _build_root_mean_sums(_compute_squared_log_error),
    metrics.r2_score: _build_skill_sums(_collect_moments, _compute_r2),
    metrics.explained_variance_score: _build_skill_sums(
        _collect_residual_moments, _compute_explained_variance
    ),
    metrics.d2_absolute_error_score: _build_skill_sums(
        _collect_absolute_errors, lambda sums: 1 - sums[0] / sums[1]
    ),
}
