"""Plots of held-out predictions against the true target."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import PowerNorm
from matplotlib.ticker import AutoLocator, MaxNLocator
from sklearn import metrics

from foldwise.errors import InputError
from foldwise.plot import _artists, _style
from foldwise.plot._columns import (
    describe_omitted_rows,
    find_complete_rows,
    sample_rows,
    to_float_array,
)
from foldwise.plot._groups import DEFAULT_MAX_GROUPS, ValueGroups, factorize_sorted, group_values
from foldwise.plot._layout import add_colorbar, check_count, finalize_axes, prepare_axes
from foldwise.plot._predictions import (
    check_classes,
    find_class_index,
    get_predicted_column,
    resolve_predictions,
)
from foldwise.plot._ticks import set_matrix_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CLASSES_WITH_ZEROS = 12  # larger matrices leave zero cells blank


def confusion_matrix(
    predictions: Any,
    X: Any = None,
    y: Any = None,
    *,
    positive: Any = None,
    normalize: bool = False,
    most: int = DEFAULT_MAX_GROUPS,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Count held-out predictions by actual and predicted class.

    Repeated folds count a row once for each repeat.

    Parameters
    ----------
    predictions, X, y, ax, **options
        As for `roc`. A table needs the columns `actual` and `predicted`.
    positive : label, optional
        Count all other classes as one.
    normalize : bool, default=False
        Show fractions of each actual class instead of counts.
    most : int, default=30
        The maximum number of classes. Above it, the rarest are merged.

    Returns
    -------
    Axes
    """
    if normalize not in (True, False):
        raise InputError(f"normalize must be True or False, got {normalize!r}.")
    table = resolve_predictions(predictions, X, y, ["predict"], options)
    labels = pd.concat([table["actual"], get_predicted_column(table)], ignore_index=True)
    check_classes(labels.dropna())
    check_count("most", most, 2)
    classes = _group_classes(labels, positive, most)
    n_classes = len(classes.names)
    actual, predicted = np.split(classes.codes, 2)
    cells = np.bincount(actual * n_classes + predicted, minlength=n_classes * n_classes).reshape(
        n_classes, n_classes
    )
    if normalize:
        cells = cells / cells.sum(axis=1, keepdims=True).clip(1)
    # On a linear scale, the diagonal would make the off-diagonal cells indistinguishable.
    image_kwargs = {"norm": PowerNorm(0.5, 0, 1 if normalize else None), "aspect": "auto"}
    ax, display = prepare_axes(ax), metrics.ConfusionMatrixDisplay(cells)
    display.plot(ax=ax, include_values=False, cmap="Blues", colorbar=False, im_kw=image_kwargs)
    width = set_matrix_labels(ax, classes.names, classes.names, offset=0)
    visible = (cells > 0) | (n_classes <= _MAX_CLASSES_WITH_ZEROS)
    format_spec = ".0%" if normalize else ","
    # Fall back to annotating only the off-diagonal cells.
    for mask in (visible, visible & ~np.eye(n_classes, dtype=bool)):
        if _artists.annotate_cells(ax, display.im_, mask, format_spec, width, offset=0):
            break
    colorbar = add_colorbar(
        ax, display.im_, "fraction of the class" if normalize else "held-out predictions"
    )
    colorbar.set_ticks(MaxNLocator(5, steps=[1, 2, 5, 10], integer=not normalize))
    return finalize_axes(ax, "predicted class", "actual class")


def predicted_vs_actual(
    predictions: Any, X: Any = None, y: Any = None, *, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw a regressor's held-out predictions against the true values.

    Parameters
    ----------
    predictions, X, y, ax, **options
        As for `roc`. A table needs the columns `actual` and `predicted`.

    Returns
    -------
    Axes
    """
    table = resolve_predictions(predictions, X, y, ["predict"], options)
    hint = "use confusion_matrix for classes"
    actual = to_float_array(table["actual"], hint)
    predicted = to_float_array(get_predicted_column(table), hint)
    rows = find_complete_rows(actual, predicted)
    sampled_rows = sample_rows(rows, _artists.MAX_POINTS)
    ax = prepare_axes(ax, 0.8)
    display = metrics.PredictionErrorDisplay(
        y_true=actual[sampled_rows], y_pred=predicted[sampled_rows]
    ).plot(
        ax,
        kind="actual_vs_predicted",
        scatter_kwargs={"color": _style.BLUE, **_artists.get_scatter_style(len(sampled_rows))},
        line_kwargs={"color": _style.GRAY, "linestyle": ":", "alpha": 1, "label": "zero error"},
    )
    ax.set_aspect("auto")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(AutoLocator())
    note = describe_omitted_rows(len(sampled_rows), len(rows), len(table))
    return finalize_axes(ax, "predicted", "actual", [display.line_], note)


def _group_classes(labels: pd.Series, positive: Any, max_classes: int) -> ValueGroups:
    if positive is not None:
        codes, classes = factorize_sorted(labels)
        index = find_class_index(positive, list(classes))
        other = str(classes[1 - index]) if len(classes) == 2 else "(others)"
        return ValueGroups((codes == index).astype(int), [other, str(classes[index])], True, 2)
    return group_values(labels, max_classes, n_bins=0)
