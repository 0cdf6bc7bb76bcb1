"""Common metrics, vectorized over candidates.

Each takes the target and an array with one row of predictions per candidate. It returns NaN where
scikit-learn would warn or raise, and the caller then falls back to scikit-learn. Label metrics
follow scikit-learn's order of operations, so the results are bitwise equal.
"""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.stats import rankdata
from sklearn import metrics

from foldwise._metrics.target import EncodedTarget
from foldwise._utils.sklearn_private import ScorerParts

type _Ratio = tuple[np.ndarray, np.ndarray]  # numerators and denominators


class VectorizedMetric(NamedTuple):
    """A vectorized metric function, its kind of input and its sign."""

    compute: Callable[[EncodedTarget, np.ndarray], Any]
    input_kind: Literal["labels", "scores", "numbers"]
    sign: int


def get_vectorized_metric(parts: ScorerParts) -> VectorizedMetric | None:
    """Return the vectorized equivalent of a scorer, or None."""
    options = dict(parts.options)
    function, methods = parts.function, parts.methods
    if not all(isinstance(value, str | Real | None) for value in options.values()):
        return None
    if methods == ("predict",) and function in _PER_CLASS_METRICS:
        compute = _make_label_metric(function, options)
        return VectorizedMetric(compute, "labels", parts.sign) if compute else None
    if function is metrics.roc_auc_score and methods == ("predict_proba",):
        for average in ("macro", "weighted"):
            if {"average": "macro", **options} == {"average": average, "multi_class": "ovr"}:
                return VectorizedMetric(partial(_compute_ovr_auc, average), "scores", parts.sign)
    if not options and function in _SIMPLE_METRICS:
        compute_metric, input_kind, allowed = _SIMPLE_METRICS[function]
        if set(methods) <= allowed:
            return VectorizedMetric(compute_metric, input_kind, parts.sign)
    return None


def _make_label_metric(function: Any, options: dict[str, Any]) -> Callable[..., Any] | None:
    """Return the vectorized form of one of `_PER_CLASS_METRICS`, or None for other `options`."""
    average, pos_label = options.pop("average", "binary"), options.pop("pos_label", 1)
    zero_division, get_ratio = options.pop("zero_division", "warn"), _PER_CLASS_METRICS[function]
    if function is metrics.fbeta_score:
        if type(beta := options.pop("beta", None)) not in (int, float) or not 0 < beta < np.inf:
            return None
        get_ratio = partial(get_ratio, beta=beta)
    is_averaged = average in ("macro", "micro", "weighted") and pos_label in (None, 1)
    if options or not (average == "binary" or is_averaged) or zero_division not in ("warn", 0, 1):
        return None
    undefined_value = np.nan if zero_division == "warn" else float(zero_division)
    return partial(_average_over_classes, get_ratio, average, pos_label, undefined_value)


def _compute_accuracy(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    return np.add.reduce(y_pred == target.values, axis=1) / len(target.values)


def _count_per_class(
    target: EncodedTarget, y_pred: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Count true positives, predictions and true labels per candidate and class."""
    shape = len(y_pred), len(target.labels)
    bins = y_pred + np.arange(shape[0])[:, None] * shape[1]
    tp = np.bincount(bins[y_pred == target.values], minlength=shape[0] * shape[1])
    n_pred = np.bincount(bins.ravel(), minlength=shape[0] * shape[1])
    return tp.reshape(shape), n_pred.reshape(shape), np.bincount(target.values, minlength=shape[1])


def _get_precision_ratio(tp: np.ndarray, n_pred: np.ndarray, n_true: np.ndarray) -> _Ratio:
    return tp, n_pred


def _get_recall_ratio(tp: np.ndarray, n_pred: np.ndarray, n_true: np.ndarray) -> _Ratio:
    return tp, n_true


def _get_fbeta_ratio(
    tp: np.ndarray, n_pred: np.ndarray, n_true: np.ndarray, beta: float = 1.0
) -> _Ratio:
    return (1.0 + beta**2) * tp, float(beta**2) * n_true + n_pred


def _average_over_classes(
    get_ratio: Callable[..., _Ratio],
    average: str,
    pos_label: Any,
    undefined_value: float,
    target: EncodedTarget,
    y_pred: np.ndarray,
) -> Any:
    counts = _count_per_class(target, y_pred)
    if average == "micro":
        return np.divide(*get_ratio(*(count.sum(axis=-1) for count in counts)))
    _, n_pred, n_true = counts
    numerator, denominator = get_ratio(*counts)
    values = np.where(
        denominator == 0, undefined_value, numerator / np.where(denominator, denominator, 1)
    )
    values[n_pred + n_true == 0] = np.nan  # scikit-learn omits a class that does not occur.
    if average == "macro":
        return values.mean(axis=1)
    if average == "weighted":
        return (values * n_true).sum(axis=1) / n_true.sum()
    if len(target.labels) != 2 or pos_label not in target.labels:
        return np.nan
    return values[:, target.labels.index(pos_label)]


def _has_every_class(target: EncodedTarget) -> bool:
    return bool(np.bincount(target.values, minlength=len(target.labels)).all())


def _get_binary_scores(target: EncodedTarget, scores: np.ndarray) -> np.ndarray | None:
    """Return the scores of the second class, or None unless exactly two classes occur."""
    is_binary = len(target.labels) == 2 and scores.shape[2:] in ((), (2,))
    if not is_binary or not _has_every_class(target):
        return None
    return scores if scores.ndim == 2 else scores[:, :, 1]


def _compute_binary_auc(is_positive: np.ndarray, y_score: np.ndarray) -> Any:
    n_positive = int(is_positive.sum())
    ranks = rankdata(y_score.astype(np.float64, copy=False), axis=1)  # Ranks keep the dtype.
    u_statistic = ranks[:, is_positive].sum(axis=1) - n_positive * (n_positive + 1) / 2
    return u_statistic / (n_positive * (len(is_positive) - n_positive))


def _compute_roc_auc(target: EncodedTarget, scores: np.ndarray) -> Any:
    y_score = _get_binary_scores(target, scores)
    return np.nan if y_score is None else _compute_binary_auc(target.values == 1, y_score)


def _compute_ovr_auc(average: str, target: EncodedTarget, proba: np.ndarray) -> Any:
    if (n_classes := len(target.labels)) == 2:
        return _compute_roc_auc(target, proba)
    is_valid = proba.shape[2:] == (n_classes,) and _has_every_class(target)
    if not is_valid or np.abs(proba.sum(axis=2) - 1).max() > 1e-6:
        return np.nan
    areas = [
        _compute_binary_auc(target.values == code, proba[..., code]) for code in range(n_classes)
    ]
    weights = np.bincount(target.values) if average == "weighted" else None
    return np.average(np.column_stack(areas), axis=1, weights=weights)


def _compute_average_precision(target: EncodedTarget, scores: np.ndarray) -> Any:
    """Average, over the positive rows, the precision at each row's score."""
    if (y_score := _get_binary_scores(target, scores)) is None or target.labels[1] != 1:
        return np.nan
    is_positive, negated = target.values == 1, -y_score.astype(np.float64)
    n_pred = rankdata(negated, "max", axis=1)[:, is_positive]
    precisions = rankdata(negated[:, is_positive], "max", axis=1) / n_pred
    return np.ascontiguousarray(precisions).mean(axis=1)


def _compute_log_loss(target: EncodedTarget, proba: np.ndarray) -> Any:
    is_valid = proba.dtype == np.float64 and proba.shape[2:] == (len(target.labels),)
    if not is_valid or not _has_every_class(target) or proba.min() < 0 or proba.max() > 1:
        return np.nan
    if len(target.labels) == 2:  # scikit-learn reads only the second column
        true_proba = np.where(target.values == 1, proba[:, :, 1], 1 - proba[:, :, 1])
    elif np.abs(proba.sum(axis=2) - 1).max() < 1e-9:
        true_proba = proba[:, np.arange(len(target.values)), target.values]
    else:
        return np.nan
    eps = np.finfo(np.float64).eps
    return -np.log(np.clip(true_proba, eps, 1 - eps, order="C")).mean(axis=1)


def _compute_mae(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    return np.abs(y_pred - target.values).mean(axis=1)


def _compute_mse(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    return np.square(y_pred - target.values).mean(axis=1)


def _compute_rmse(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    return np.sqrt(_compute_mse(target, y_pred))


def _compute_msle(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    if min(target.values.min(), y_pred.min()) <= -1:
        return np.nan
    return _compute_mse(target._replace(values=np.log1p(target.values)), np.log1p(y_pred))


def _compute_mape(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    scale = np.maximum(np.abs(target.values), np.finfo(np.float64).eps)
    return (np.abs(y_pred - target.values) / scale).mean(axis=1)


def _compute_median_error(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    return np.median(np.abs(y_pred - target.values), axis=1)


def _compute_explained_variance(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    variance = target.values.var()
    return 1 - (target.values - y_pred).var(axis=1) / variance if variance else np.nan


def _compute_r2(target: EncodedTarget, y_pred: np.ndarray) -> Any:
    ss_total = np.square(target.values - target.values.mean()).sum()
    return 1 - np.square(y_pred - target.values).sum(axis=1) / ss_total if ss_total else np.nan


_PER_CLASS_METRICS: dict[Any, Callable[..., _Ratio]] = {
    metrics.precision_score: _get_precision_ratio,
    metrics.recall_score: _get_recall_ratio,
    metrics.f1_score: _get_fbeta_ratio,
    metrics.fbeta_score: _get_fbeta_ratio,
}

_SIMPLE_METRICS: dict[Any, tuple[Any, Any, set[str]]] = {
    metrics.accuracy_score: (_compute_accuracy, "labels", {"predict"}),
    metrics.balanced_accuracy_score: (
        partial(_average_over_classes, _get_recall_ratio, "macro", None, np.nan),
        "labels",
        {"predict"},
    ),
    metrics.roc_auc_score: (_compute_roc_auc, "scores", {"decision_function", "predict_proba"}),
    metrics.average_precision_score: (
        _compute_average_precision,
        "scores",
        {"decision_function", "predict_proba"},
    ),
    metrics.log_loss: (_compute_log_loss, "scores", {"predict_proba"}),
    metrics.mean_absolute_error: (_compute_mae, "numbers", {"predict"}),
    metrics.mean_squared_error: (_compute_mse, "numbers", {"predict"}),
    metrics.root_mean_squared_error: (_compute_rmse, "numbers", {"predict"}),
    metrics.mean_squared_log_error: (_compute_msle, "numbers", {"predict"}),
    metrics.mean_absolute_percentage_error: (_compute_mape, "numbers", {"predict"}),
    metrics.median_absolute_error: (_compute_median_error, "numbers", {"predict"}),
    metrics.explained_variance_score: (_compute_explained_variance, "numbers", {"predict"}),
    metrics.r2_score: (_compute_r2, "numbers", {"predict"}),
}
