"""Plots for the studies of model scores and run times."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise._utils.formatting import format_scalar
from foldwise.plot._labels import format_candidate_labels
from foldwise.plot._layout import finalize_axes, prepare_axes, use_integer_ticks
from foldwise.plot._style import BLUE, GRAY, GREEN, ORANGE
from foldwise.plot._ticks import set_row_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_TIE_STYLES = ((True, "o", BLUE, "tied with the best"), (False, "s", ORANGE, "significantly worse"))
_TASK_COLORS = (GREEN, BLUE, ORANGE, GRAY)


def ranking(
    table: DataFrame, metric: str, estimate: Any, baseline: float, ax: Axes | None = None
) -> Axes:
    """Draw ranked scores and the bias-corrected estimate, as `compare(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `score` by name, with `low`, `high` and `tied` if available. A search's candidates are
        named by `params`.
    metric : str
        The label of the scores.
    estimate : Estimate
        With `score`, `low` and `high`.
    baseline : float
        NaN omits the baseline.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    rows = table.reset_index(drop=True)
    if "tied" not in rows:
        ax.plot(rows["score"], rows.index, "o", color=BLUE, label="cross-validation score")
    for is_tied, marker, color, label in _TIE_STYLES if "tied" in rows else ():
        if len(subset := rows[rows["tied"] == is_tied]):
            ax.plot(subset["score"], subset.index, marker, color=color, label=label)
            ax.hlines(subset.index, subset["low"], subset["high"], color=color)
    _draw_reference_lines(ax.axvline, ax.axvspan, estimate, baseline)
    names, note = list(table.index), ""
    if "params" in rows and "tied" not in rows:
        names, note = format_candidate_labels(
            [{k: format_scalar(v) for k, v in params.items()} for params in rows["params"]]
        )
    set_row_labels(ax, names)
    return finalize_axes(ax, metric, "model" if "tied" in rows else "candidate", note=note)


def outer_folds(
    table: DataFrame, metric: str, estimate: Any, baseline: float, ax: Axes | None = None
) -> Axes:
    """Draw each outer fold's scores, as `nested_cross_validate(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `score` and `inner_score`, indexed by the outer fold.
    metric : str
        The label of the scores.
    estimate : Estimate
        With `score`, `low` and `high`.
    baseline : float
        NaN omits the baseline.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    if table["score"].notna().any():
        ax.plot(table.index, table["score"], "o", color=BLUE, label="outer score")
    ax.plot(table.index, table["inner_score"], "x", color=ORANGE, label="inner best score")
    _draw_reference_lines(ax.axhline, ax.axhspan, estimate, baseline)
    use_integer_ticks(ax.xaxis)
    return finalize_axes(ax, "outer fold", metric)


def loss_parts(table: DataFrame, loss: str, ax: Axes | None = None) -> Axes:
    """Draw a loss and its components as bars, as `bias_variance(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `loss`, `bias` and `variance`, whose means are drawn.
    loss : str
        The label of the bars.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    means = table[["loss", "bias", "variance"]].mean()
    bars = ax.barh(range(3), means, color=[GRAY, BLUE, ORANGE])
    ax.bar_label(bars, fmt="%.4g", padding=3)
    ax.margins(x=0.15)
    set_row_labels(ax, list(means.index))
    return finalize_axes(ax, loss, "component")


def cores(table: DataFrame, ax: Axes | None = None) -> Axes:
    """Draw time against cores, as `core_scaling(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `seconds` and `cores`, with a line for each `task` and `given_to`.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    colors = dict(zip(table["task"].unique(), _TASK_COLORS, strict=False))
    for (task, level), timings in table.groupby(["task", "given_to"], sort=False):
        style, label = "s--" if level == "model" else "o-", f"{task}, parallel {level}"
        ax.plot(timings["cores"], timings["seconds"], style, color=colors[task], label=label)
    ax.set_ylim(bottom=0)
    use_integer_ticks(ax.xaxis)
    return finalize_axes(ax, "cores", "seconds")


def _draw_reference_lines(draw_line: Any, draw_span: Any, estimate: Any, baseline: float) -> None:
    if np.isfinite(estimate.score):
        draw_line(estimate.score, color=GREEN, label="bias-corrected estimate")
    if np.isfinite([estimate.low, estimate.high]).all():
        draw_span(estimate.low, estimate.high, color=GREEN, alpha=0.12, lw=0, label="95% interval")
    if np.isfinite(baseline):
        draw_line(baseline, color=GRAY, linestyle=":", label="baseline")
