"""Plots for the studies that assess a cross-validation splitter."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from foldwise.plot._labels import truncate_labels
from foldwise.plot._layout import finalize_axes, prepare_axes, use_integer_ticks
from foldwise.plot._style import BLUE, GRAY, ORANGE, get_marker_style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_N_LABELED_MODELS = 5


def fold_counts(
    table: DataFrame, metric: str, ideal: float, ideal_name: str, ax: Axes | None = None
) -> Axes:
    """Draw the score against the number of folds, as `k_sensitivity(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `mean`, `min` and `max`, indexed by the number of folds.
    metric : str
        The label of the scores.
    ideal : float
        The reference score.
    ideal_name : str
        The label of `ideal`.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    legend: list[object] = [
        *ax.plot(table.index, table["mean"], "o-", color=BLUE, markersize=4, label="mean"),
        ax.axhline(ideal, color=ORANGE, linestyle="--", label=ideal_name),
    ]
    if table["min"].notna().any():
        bounds, label = (table["min"], table["max"]), "range over folds"
        legend.append(ax.vlines(table.index, *bounds, color=BLUE, alpha=0.35, label=label))
    use_integer_ticks(ax.xaxis)
    return finalize_axes(ax, "number of folds", metric, legend)


def repeats(table: DataFrame, metric: str, ax: Axes | None = None) -> Axes:
    """Draw the score against the number of repeats, as `repeat_sensitivity(...).plot()` does.

    Parameters
    ----------
    table : DataFrame
        `mean`, `standard_error` and `shuffle_noise`, indexed by the number of repeats.
    metric : str
        The label of the scores.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    x, mean = table.index, table["mean"]
    error, noise = table["standard_error"], table["shuffle_noise"]
    ax.plot(x, mean, "o-", color=BLUE, markersize=4, label="mean")
    if error.notna().any():
        ax.vlines(x, mean - error, mean + error, color=BLUE, label="standard error")
    ax.fill_between(
        x, mean - noise, mean + noise, color=ORANGE, alpha=0.3, linewidth=0, label="shuffle noise"
    )
    use_integer_ticks(ax.xaxis)
    return finalize_axes(ax, "repeats", metric)


def agreement(table: DataFrame, metric: str, ideal_name: str, ax: Axes | None = None) -> Axes:
    """Draw two splitters' scores against each other, as `harness_correlation(...).plot()` does.

    The five models with the largest difference are labeled.

    Parameters
    ----------
    table : DataFrame
        `score` and `ideal`, indexed by model.
    metric : str
        The label of the scores.
    ideal_name : str
        The name of the splitter that produced the `ideal` scores.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax, 0.8)
    legend = ax.plot(table["ideal"], table["score"], "o", color=BLUE, markersize=5, label="models")
    center = float(table["ideal"].mean())
    legend.append(ax.axline((center,) * 2, slope=1, color=GRAY, ls=":", label="equal scores"))
    # Labels next to the points would overlap, so they go in the legend.
    outliers = table.iloc[(-(table["score"] - table["ideal"]).abs()).argsort()[:_N_LABELED_MODELS]]
    marker_kwargs: dict[str, Any] = {"ls": "", "fillstyle": "none", "ms": 9, "mew": 1.4}
    for index, name in enumerate(truncate_labels(outliers.index, 14)):
        legend += ax.plot(
            *outliers[["ideal", "score"]].iloc[index],
            label=name,
            **marker_kwargs,
            **get_marker_style(index + 1),
        )
    ax.margins(0.1)
    return finalize_axes(ax, f"{metric} by {ideal_name}", f"{metric} on the selected folds", legend)
