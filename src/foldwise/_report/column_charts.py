"""Selects the charts of `foldwise explore`: the target and its strongest associations."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldwise._report.figures import ChartSpec, defer_plot
from foldwise._report.profiles import ColumnHistogram, ColumnProfile, ExploreSummary
from foldwise._utils.formatting import truncate_middle
from foldwise.plot import _style
from foldwise.plot._layout import finalize_axes, prepare_axes
from foldwise.plot._ticks import set_row_labels

_MAX_ASSOCIATIONS = 5
_MAX_BOXES = 24  # Numeric columns with more distinct values are not grouped.
_BOX_CAPTION = "Each box shows the median and the interquartile range."


def make_exploration_charts(
    summary: ExploreSummary, features: pd.DataFrame, y: np.ndarray
) -> list[ChartSpec]:
    target = pd.Series(y, name=summary.target)
    charts = [_make_target_chart(target, summary.task == "classification")]
    columns = [column for column in summary.significant_columns if column.role != "text"]
    for column in columns[:_MAX_ASSOCIATIONS]:
        pair = pd.concat([features[column.name], target], axis="columns")
        charts.append(_make_association_chart(column, pair, summary))
    return charts


def _make_target_chart(target: pd.Series, is_classification: bool) -> ChartSpec:
    return ChartSpec(
        truncate_middle(target.name),
        "The class distribution. Rare classes are the hardest to learn."
        if is_classification
        else "The target distribution. A long tail dominates squared errors.",
        f"The number of rows by {target.name}",
        defer_plot(
            "counts" if is_classification else "histogram", target.to_frame(), column=target.name
        ),
    )


def _make_association_chart(
    column: ColumnProfile, pair: pd.DataFrame, summary: ExploreSummary
) -> ChartSpec:
    name, target, title = column.name, summary.target, truncate_middle(column.name)
    is_grouped = column.role == "category" or column.n_distinct <= _MAX_BOXES
    if summary.task == "regression" and is_grouped:
        draw = defer_plot("box", pair, column=target, by=name)
        return ChartSpec(title, _BOX_CAPTION, f"Box plots of {target} by {name}", draw)
    if summary.task == "regression":
        draw = defer_plot("scatter", pair, x=name, y=target)
        return ChartSpec(
            title, "Each point is a row.", f"Scatter plot of {target} against {name}", draw
        )
    if is_grouped and column.spread:
        caption = "The more the bars differ, the stronger the association."
        draw = partial(_plot_class_fractions, name, column.spread, summary)
        return ChartSpec(title, caption, f"The distribution of {target} for each {name}", draw)
    draw = defer_plot("box", pair, column=name, by=target)
    return ChartSpec(title, _BOX_CAPTION, f"Box plots of {name} by {target}", draw)


def _plot_class_fractions(
    name: str, histogram: ColumnHistogram, summary: ExploreSummary, ax: Any
) -> None:
    """Draw a stacked bar of class percentages for each non-empty bin."""
    counts = np.array([*histogram.counts, histogram.missing])
    sizes, labels = counts.sum(axis=1), [*histogram.bins, "missing"]
    percentages = 100 * counts[sizes > 0] / sizes[sizes > 0, None]
    prepare_axes(ax)
    legend, colors = [], [*_style.PALETTE[:5], _style.LIGHT_GRAY]  # Gray is for "others".
    for index, (class_label, widths) in enumerate(zip(summary.bands, percentages.T, strict=True)):
        style_kwargs = {"color": colors[index], "edgecolor": "white", "label": class_label}
        offsets = percentages[:, :index].sum(axis=1)
        legend.append(ax.barh(range(len(widths)), widths, left=offsets, **style_kwargs))
    names = [f"{label} ({size:,})" for label, size in zip(labels, sizes, strict=True) if size]
    set_row_labels(ax, names)
    ax.set_xlim(0, 100)
    finalize_axes(ax, "% of rows", f"{name} (rows)", legend, title=summary.target)
