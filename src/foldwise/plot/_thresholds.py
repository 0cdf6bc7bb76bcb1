"""Precision, recall and the flagged fraction against the decision threshold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise._metrics.thresholds import MAX_RARE_FRACTION, score_thresholds
from foldwise._utils.decision_text import format_threshold
from foldwise.errors import InputError
from foldwise.plot import _style
from foldwise.plot._labels import truncate_labels
from foldwise.plot._layout import finalize_axes, prepare_axes
from foldwise.plot._predictions import iter_binary_targets, resolve_predictions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHODS = ("predict_proba",)
_POINT_COUNT, _MIN_FLAGGED_ROWS = 300, 5


def thresholds(
    predictions: Any,
    X: Any = None,
    y: Any = None,
    *,
    positive: Any = None,
    threshold: float | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw held-out precision, recall and the flagged fraction against the threshold.

    The threshold axis is logarithmic for a rare class. A `sample_weight` column weights the rows.

    Parameters
    ----------
    predictions, X, y, ax, **options
        As for `roc`.
    positive : label, optional
        Defaults to an `AutoClassifier`'s `positive_class_`, or the second of two classes.
    threshold : float, optional
        The threshold to mark. Defaults to an `AutoClassifier`'s `threshold_`.

    Returns
    -------
    Axes
    """
    from matplotlib.ticker import LogLocator

    table = resolve_predictions(predictions, X, y, _METHODS, options)
    if positive is None and X is None and hasattr(predictions, "positive_class_"):
        # The table holds the ensemble's labels, which may be codes.
        [positive] = predictions.ensemble_.classes_[
            predictions.classes_ == predictions.positive_class_
        ]
        threshold = predictions.threshold_ if threshold is None else threshold
    target, *others = iter_binary_targets(table, positive, _METHODS)
    if others:
        message = f"There are {len(others) + 1:,} classes; pass one as positive."
        raise InputError(message, parameter="positive")
    weights = np.asarray(table.get("sample_weight", np.ones(len(table))))
    prevalence = np.average(target.y_true, weights=weights)
    is_rare = prevalence <= MAX_RARE_FRACTION / 2
    lowest = min(prevalence / 4, (threshold or 1) / 2) if is_rare else 0.0
    grid = (np.geomspace if is_rare else np.linspace)(lowest, 1, _POINT_COUNT)
    scores = score_thresholds(target.y_true, target.scores, grid, weights)
    # Over very few rows, precision jumps between 0 and 1.
    scores.loc[scores["flagged"] * len(table) < _MIN_FLAGGED_ROWS, "precision"] = np.nan
    ax = prepare_axes(ax, 0.8)
    for index, name in enumerate(("precision", "recall", "flagged")):
        ax.plot(grid, scores[name], label=name, linewidth=1.7, **_style.get_line_style(index))
    if threshold is not None:
        label = f"threshold {format_threshold(threshold)}"
        ax.axvline(threshold, ls=":", color=_style.GRAY, label=label)
    if is_rare:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3) if lowest > 1e-3 else (1,)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.set(xlim=(lowest, 1), ylim=(-0.02, 1.02))
    [name] = truncate_labels([target.name], 12)
    return finalize_axes(ax, f"threshold on the probability of {name}", "fraction")
