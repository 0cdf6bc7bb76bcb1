"""One-vs-rest ROC, precision-recall and calibration curves of out-of-fold predictions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

from foldwise.plot import _style
from foldwise.plot._columns import describe_omitted_rows, join_notes, sample_rows
from foldwise.plot._groups import factorize_sorted
from foldwise.plot._labels import truncate_labels
from foldwise.plot._layout import check_count, finalize_axes, prepare_axes
from foldwise.plot._predictions import BinaryTarget, iter_binary_targets, resolve_predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RESPONSE_METHODS = ("predict_proba", "decision_function")
_MAX_COLORED_CURVES, _MAX_GRAY_CURVES = 6, 40
_MAX_SCORES = 3_000_000  # rows times classes
_MAX_VERTICES = 6000  # total over all curves


class _ClassCurve(NamedTuple):
    name: str
    x: np.ndarray
    y: np.ndarray
    metric_value: float
    prevalence: float = np.nan
    bin_counts: np.ndarray | None = None  # calibration curves only


def roc(
    predictions: Any,
    X: Any = None,
    y: Any = None,
    *,
    positive: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the ROC curve of held-out predictions, pooled over the splits.

    Parameters
    ----------
    predictions : DataFrame, result or estimator
        A table with `actual` and `probability_<class>` or `decision` columns; a result with such
        a table as `predictions` or `predictions_`; or a model, with `X` and `y`.
    X, y : array-like, optional
        The rows on which to cross-validate a model.
    positive : label, optional
        The positive class. Defaults to the second of two classes, or one-vs-rest for more.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.
    **options
        With a model: `cv`, `groups`, `n_jobs` and other arguments of `cross_val_predict`.

    Returns
    -------
    Axes
    """
    table = resolve_predictions(predictions, X, y, _RESPONSE_METHODS, options)
    curves, note = _compute_curves(table, positive, _RESPONSE_METHODS, _compute_roc)
    ax = prepare_axes(ax, 0.8)
    chance = ax.plot([0, 1], [0, 1], ":", color=_style.GRAY, label="chance")
    legend = _draw_curves(
        ax, curves, "AUC", lambda c: metrics.RocCurveDisplay(fpr=c.x, tpr=c.y).plot(ax)
    )
    return finalize_axes(ax, "false positive rate", "true positive rate", legend + chance, note)


def precision_recall(
    predictions: Any,
    X: Any = None,
    y: Any = None,
    *,
    positive: Any = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw held-out precision against recall, with average precision.

    Parameters
    ----------
    predictions, X, y, positive, ax, **options
        As for `roc`.

    Returns
    -------
    Axes
    """
    table = resolve_predictions(predictions, X, y, _RESPONSE_METHODS, options)
    curves, note = _compute_curves(table, positive, _RESPONSE_METHODS, _compute_precision_recall)
    ax = prepare_axes(ax, 0.8)
    legend = _draw_curves(
        ax, curves, "AP", lambda c: metrics.PrecisionRecallDisplay(c.y, c.x).plot(ax)
    )
    if len(curves) == 1:
        legend.append(ax.axhline(curves[0].prevalence, ls=":", color=_style.GRAY, label="chance"))
    return finalize_axes(ax, "recall", "precision", legend, note)


def calibration(
    predictions: Any,
    X: Any = None,
    y: Any = None,
    *,
    positive: Any = None,
    bins: int | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw the observed frequency of a class against its held-out probability.

    "ECE" in the legend is the expected calibration error: the mean distance from the diagonal,
    weighted by the number of rows in each bin.

    Parameters
    ----------
    predictions, X, y, positive, ax, **options
        As for `roc`.
    bins : int, optional
        The number of equal-width bins. Defaults to 10, or 5 with fewer than 500 rows per curve.

    Returns
    -------
    Axes
    """
    from sklearn.calibration import CalibrationDisplay

    methods = _RESPONSE_METHODS[:1]
    table = resolve_predictions(predictions, X, y, methods, options)
    n_curves = 1 if positive is not None else table["actual"].nunique() - 1
    n_bins = (10 if len(table) >= 500 * n_curves else 5) if bins is None else bins
    check_count("bins", n_bins, 2)
    curves, note = _compute_curves(
        table, positive, methods, lambda target: _compute_calibration(target, n_bins)
    )
    ax = prepare_axes(ax, 0.8)
    diagonal = ax.plot([0, 1], [0, 1], ":", color=_style.GRAY, label="calibrated")

    def plot_curve(curve: _ClassCurve) -> Any:
        return CalibrationDisplay(curve.y, curve.x, None).plot(ax=ax, ref_line=False)

    legend = _draw_curves(ax, curves, "ECE", plot_curve, is_loss=True)
    note = join_notes("marker size shows bin count", note)
    return finalize_axes(
        ax, "predicted probability", "fraction of positives", legend + diagonal, note
    )


def _compute_curves(
    table: pd.DataFrame,
    positive: Any,
    methods: Sequence[str],
    compute_curve: Callable[[BinaryTarget], _ClassCurve],
) -> tuple[list[_ClassCurve], str]:
    codes, classes = factorize_sorted(table["actual"])
    rows = sample_rows(np.arange(len(table)), _MAX_SCORES // len(classes), codes)
    curves = [
        compute_curve(target) for target in iter_binary_targets(table.iloc[rows], positive, methods)
    ]
    note = "one-vs-rest" * (len(curves) > 1)
    return curves, join_notes(note, describe_omitted_rows(len(rows), len(table), len(table)))


def _compute_roc(target: BinaryTarget) -> _ClassCurve:
    fpr, tpr, _ = metrics.roc_curve(target.y_true, target.scores)
    return _ClassCurve(target.name, fpr, tpr, metrics.auc(fpr, tpr))


def _compute_precision_recall(target: BinaryTarget) -> _ClassCurve:
    precision, recall, _ = metrics.precision_recall_curve(target.y_true, target.scores)
    average_precision = -np.diff(recall) @ precision[:-1]
    return _ClassCurve(target.name, recall, precision, average_precision, target.y_true.mean())


def _compute_calibration(target: BinaryTarget, n_bins: int) -> _ClassCurve:
    bins = np.linspace(0, 1, n_bins + 1)[1:-1].searchsorted(target.scores)
    bin_counts = np.bincount(bins)
    proba_sums, positive_counts = (
        np.bincount(bins, weights)[bin_counts > 0] for weights in (target.scores, target.y_true)
    )
    bin_counts = bin_counts[bin_counts > 0]
    calibration_error = np.abs(proba_sums - positive_counts).sum() / len(bins)
    return _ClassCurve(
        target.name,
        proba_sums / bin_counts,
        positive_counts / bin_counts,
        calibration_error,
        bin_counts=bin_counts,
    )


def _draw_curves(
    ax: Axes,
    curves: list[_ClassCurve],
    metric_name: str,
    plot_curve: Callable[[_ClassCurve], Any],
    is_loss: bool = False,
) -> list[Any]:
    """Draw `curves` and return the legend handles. With many, only the worst are labeled."""
    other_curves: list[_ClassCurve] = []
    if len(curves) > _MAX_COLORED_CURVES:
        curves = sorted(curves, key=lambda curve: curve.metric_value, reverse=is_loss)
        curves, other_curves = curves[: _MAX_COLORED_CURVES - 2], curves[_MAX_COLORED_CURVES - 2 :]
    gray_indices = _select_evenly_spaced(np.arange(len(other_curves)), _MAX_GRAY_CURVES)
    gray_curves = [other_curves[index] for index in gray_indices]
    max_points = min(_MAX_VERTICES // (len(curves) + len(gray_curves)), 1000)
    legend, names = [], truncate_labels([curve.name for curve in curves], 18)
    for index, (curve, name) in enumerate(zip(curves, names, strict=True)):
        line = plot_curve(_downsample_curve(curve, max_points)).line_
        label = f"{'class ' * (len(curves) == 1)}{name} ({metric_name} {curve.metric_value:.3f})"
        line.set(
            label=label, linewidth=1.7, marker="", alpha=1, zorder=3, **_style.get_line_style(index)
        )
        if curve.bin_counts is not None:
            marker = _style.get_marker_style(index)
            line.set(linewidth=1, markersize=5, markevery=[], **marker)  # for the legend
            areas = np.clip(9 * np.sqrt(curve.bin_counts), None, 90)
            ax.scatter(curve.x, curve.y, areas, linewidths=0, zorder=4, clip_on=False, **marker)
        legend.append(line)
    for curve in gray_curves:
        x, y = _downsample_curve(curve, max_points)[1:3]
        [line] = ax.plot(x, y, color=_style.LIGHT_GRAY, lw=0.8, drawstyle=legend[0].get_drawstyle())
    if other_curves:
        low, high = sorted((other_curves[0].metric_value, other_curves[-1].metric_value))
        line.set_label(f"{len(other_curves):,} others ({low:.3f} to {high:.3f})")
        legend.append(line)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="auto")
    return legend


def _downsample_curve(curve: _ClassCurve, max_points: int) -> _ClassCurve:
    path_lengths = np.cumsum(np.abs(np.diff([curve.x, curve.y], prepend=0)).sum(axis=0))
    indices = _select_evenly_spaced(path_lengths, max_points)
    return curve._replace(x=curve.x[indices], y=curve.y[indices])


def _select_evenly_spaced(sorted_values: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of at most `max_count` evenly spaced values, including both ends."""
    if len(sorted_values) <= max_count:
        return np.arange(len(sorted_values))
    return np.unique(
        sorted_values.searchsorted(np.linspace(sorted_values[0], sorted_values[-1], max_count))
    )
