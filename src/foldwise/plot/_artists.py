"""Drawing primitives shared by several plots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib import cbook, dates

from foldwise.plot._labels import estimate_width
from foldwise.plot._layout import get_available_size
from foldwise.plot._style import (
    BLUE,
    GRAY,
    LIGHT_BLUE,
    MIN_FONT_SIZE,
    TEXT_SIZE,
    get_line_style,
    get_marker_style,
)
from foldwise.plot._ticks import set_row_labels

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More points would cause overplotting and large vector files.
MAX_POINTS = 2000
_MAX_OUTLIERS = 30


def draw_bars(
    ax: Axes, names: Sequence[Any], values: Any, format_spec: str | None = None, **style: Any
) -> None:
    """Draw horizontal bars from top to bottom, annotated with `values` if `format_spec` is set."""
    container = ax.barh(range(len(names)), values, height=0.72, color=BLUE, **style)
    set_row_labels(ax, names)
    if format_spec:
        font_size = np.clip(
            0.6 * get_available_size(ax)[1] / len(names), MIN_FONT_SIZE, TEXT_SIZE - 1
        )
        texts = [format(value, format_spec) for value in values]
        ax.bar_label(container, texts, padding=3, fontsize=font_size)
        ax.margins(x=0.04 + 0.028 * max(map(len, texts)))


def draw_boxes(ax: Axes, names: Sequence[Any], samples: Sequence[np.ndarray], **style: Any) -> None:
    """Draw horizontal box plots from top to bottom, with evenly subsampled outliers."""
    statistics = [cbook.boxplot_stats(sample)[0] for sample in samples]
    for box_stats in statistics:
        outliers = np.unique(box_stats["fliers"])
        if len(outliers) > _MAX_OUTLIERS:
            grid = np.linspace(outliers[0], outliers[-1], _MAX_OUTLIERS)
            outliers = outliers[np.unique(outliers.searchsorted(grid))]
        box_stats["fliers"] = outliers
    ax.bxp(
        statistics,
        range(len(names)),
        widths=0.6,
        orientation="horizontal",
        patch_artist=True,
        manage_ticks=False,
        showcaps=False,
        boxprops={"facecolor": LIGHT_BLUE, "edgecolor": BLUE},
        whiskerprops={"color": BLUE},
        medianprops={"color": "black", "linewidth": 1.5},
        flierprops={"markersize": 3, "markeredgecolor": BLUE, "markeredgewidth": 0.6},
        **style,
    )
    set_row_labels(ax, names)


def get_scatter_style(n_points: int) -> dict[str, Any]:
    """Return scatter keyword arguments whose size and opacity decrease with `n_points`."""
    size, alpha = (
        float(np.interp(n_points, (100, 2000), bounds)) for bounds in ((28, 11), (0.9, 0.6))
    )
    return {"s": size, "alpha": alpha, "linewidths": 0}


def scatter_by_class(
    ax: Axes, x: np.ndarray, y: np.ndarray, codes: np.ndarray, names: Sequence[str], **style: Any
) -> list[Any]:
    """Draw one scatter series per class, with rarer classes on top. Return the legend handles."""
    sizes = np.bincount(codes, minlength=len(names))
    return [
        ax.scatter(
            *(x[codes == index], y[codes == index]),
            label=name,
            zorder=3 - sizes[index] / len(codes),
            **(get_scatter_style(len(codes)) | get_marker_style(index) | style),
        )
        for index, name in enumerate(names)
    ]


def use_date_ticks(axis: Any) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    axis.set_major_locator(locator)
    axis.set_major_formatter(dates.ConciseDateFormatter(locator))


def annotate_cells(
    ax: Axes, mappable: Any, mask: np.ndarray, format_spec: str, width: float, offset: float
) -> bool:
    """Write the values of the cells in `mask` if they are legible at `width`; return whether so."""
    cells = np.asarray(mappable.get_array())
    texts = {
        (row, column): format(cells[row, column], format_spec) for row, column in np.argwhere(mask)
    }
    font_size = min(TEXT_SIZE, width / (1.15 * max(map(estimate_width, texts.values()), default=1)))
    if font_size < MIN_FONT_SIZE:
        return False
    lightness = mappable.to_rgba(cells)[..., :3] @ (0.3, 0.59, 0.11)
    style_kwargs: dict[str, Any] = {
        "ha": "center",
        "va": "center",
        "size": font_size,
        "in_layout": False,
    }
    for (row, column), text in texts.items():
        text_color = "black" if lightness[row, column] > 0.5 else "white"
        ax.text(offset + column, offset + row, text, color=text_color, **style_kwargs)
    return True


def draw_line_with_band(ax: Axes, x: Any, means: Any, stds: Any, label: str, index: int) -> None:
    style_kwargs = get_marker_style(index) | get_line_style(index)
    style_kwargs["markersize"] = 4 if len(x) <= 40 else 0
    ax.plot(np.asarray(x), np.asarray(means), label=label, zorder=3, **style_kwargs)
    ax.fill_between(x, means - stds, means + stds, fc=style_kwargs["color"], alpha=0.15)


def draw_background_points(ax: Axes, x: Any, y: Any, label: str) -> None:
    if len(x):
        ax.scatter(x, y, s=10, color=GRAY, alpha=0.45, linewidths=0, label=label)
