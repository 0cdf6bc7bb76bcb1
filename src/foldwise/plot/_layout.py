"""Axes creation and the layout of axis labels, legends and colorbars.

A plot calls `prepare_axes` first and `finalize_axes` last. Figures created here are resized to
fit their content; figures passed by the caller keep their size. Lengths are in points.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from math import ceil
from typing import TYPE_CHECKING, Any

from foldwise.errors import InputError
from foldwise.plot._labels import WRAP_TOLERANCE, estimate_max_width, estimate_width, shorten_labels
from foldwise.plot._style import GRAY, LABEL_SIZE, TEXT_SIZE

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.text import Text

FIGURE_WIDTH = 5.2  # In inches. Text remains legible when the figure is scaled to a phone's width.

AXIS_MARGIN = 44.0  # space for tick labels and an axis label

_RESIZABLE_LABEL = "foldwise"  # marks axes whose figure may be resized
# Matplotlib's default axes size relative to its grid cell, before layout.
_DEFAULT_AXES_FRACTION = 0.775
_LEGEND_OFFSET = 36.0
_CJK_FONTS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Hiragino Sans", "Arial Unicode MS", "Microsoft YaHei", "Yu Gothic", "Malgun Gothic"),
)


def detached(width: float = FIGURE_WIDTH) -> Axes:
    """Return axes on a figure that is not managed by pyplot, for servers, threads and reports.

    Parameters
    ----------
    width : float, default=5.2
        In inches. The height is adjusted to fit the plot.

    Returns
    -------
    Axes
    """
    from matplotlib.figure import Figure

    return Figure((width, width)).add_subplot(label=_RESIZABLE_LABEL)


def prepare_axes(ax: Axes | None, aspect_ratio: float = 0.64) -> Axes:
    """Style and return `ax`. If it is None, create a figure with height/width `aspect_ratio`."""
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(FIGURE_WIDTH, FIGURE_WIDTH)).add_subplot(label=_RESIZABLE_LABEL)
    elif not hasattr(ax, "spines"):
        raise InputError(f"ax must be one Matplotlib Axes, got {type(ax).__name__}.")
    figure = _get_root_figure(ax)
    if figure.get_layout_engine() is None and figure.axes == [ax] and ax.get_subplotspec():
        figure.set_layout_engine("constrained")
    set_figure_height(ax, aspect_ratio * get_available_size(ax)[0])
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#E5E5E5", linewidth=0.8)
    ax.set_axisbelow(True)
    ax.tick_params(labelsize=TEXT_SIZE)
    return ax


def get_available_size(ax: Axes) -> tuple[float, float]:
    """Return the width and height available to `ax`, including its labels and legend."""
    figure = _get_root_figure(ax)
    figure_size = figure.bbox.size
    axes_size = (
        figure_size
        if is_resizable(ax)
        else [length / _DEFAULT_AXES_FRACTION for length in ax.bbox.size]
    )
    width, height = (
        min(pair) * 72 / figure.dpi for pair in zip(axes_size, figure_size, strict=True)
    )
    return width, height


def set_figure_height(ax: Axes, height: float) -> None:
    if is_resizable(ax):
        _get_root_figure(ax).set_figheight(height / 72)


def check_count(name: str, value: Any, min_value: int = 1) -> None:
    if not hasattr(value, "__index__") or value < min_value:
        raise InputError(f"{name} must be an integer >= {min_value}, got {value!r}.")


def use_integer_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def add_colorbar(ax: Axes, mappable: Any, label: Any, extend: str = "neither") -> Any:
    colorbar = ax.figure.colorbar(mappable, cax=ax.inset_axes((1.03, 0, 0.04, 1)), extend=extend)
    colorbar.outline.set_visible(False)
    colorbar.ax.tick_params(labelsize=TEXT_SIZE)
    _disable_offset(colorbar.ax.yaxis)
    colorbar.set_label(
        _shorten_label(label, (_estimate_axis_lengths(ax)[1] - 2 * TEXT_SIZE) / TEXT_SIZE),
        fontsize=TEXT_SIZE,
    )
    _configure_plain_text([colorbar.ax.yaxis.label])
    return colorbar


def finalize_axes(
    ax: Axes,
    xlabel: Any,
    ylabel: Any,
    legend: Sequence[Any] | None = None,
    note: str = "",
    title: Any = None,
) -> Axes:
    """Set the axis labels, and add the legend and `note` below the axes. Return `ax`.

    `legend` lists artists with unescaped labels, and defaults to all labeled artists. `title` is
    the legend title.
    """
    if old_legend := ax.get_legend():
        old_legend.remove()
    artists = ax.get_legend_handles_labels()[0] if legend is None else legend
    x_length, y_length = _estimate_axis_lengths(ax)
    _set_axis_label(ax.xaxis, xlabel, x_length)
    headings = ([note] if note else []) + ([] if title is None else [title])
    height = _get_xlabel_extra_height(ax) + (
        _add_legend(ax, artists, headings) if artists or headings else 0
    )
    set_figure_height(ax, get_available_size(ax)[1] + height)
    _set_axis_label(ax.yaxis, ylabel, y_length if is_resizable(ax) else y_length - height)
    _limit_xtick_count(ax, x_length)
    _configure_plain_text(ax.texts)
    return ax


def _set_axis_label(axis: Any, name: Any, length: float) -> None:
    axis.set_label_text(_shorten_label(name, length / LABEL_SIZE), fontsize=LABEL_SIZE)
    _disable_offset(axis)
    axis.get_offset_text().set_fontsize(TEXT_SIZE)
    _configure_plain_text(
        [axis.label, *(() if _has_numeric_ticks(axis) else axis.get_ticklabels())]
    )


def _shorten_label(name: Any, max_width: float) -> str:
    """Fit `name` to `max_width` ems, on one line if possible and otherwise on two."""
    return shorten_labels(
        [name],
        max_width if estimate_max_width([name]) <= max_width else max_width / WRAP_TOLERANCE,
        n_lines=2,
    )[0]


def _get_xlabel_extra_height(ax: Axes) -> float:
    return 1.2 * LABEL_SIZE * ax.get_xlabel().count("\n")


def _add_legend(ax: Axes, artists: Sequence[Any], headings: list[Any]) -> float:
    """Add a legend below the axes and return its height."""
    from matplotlib.collections import PathCollection
    from matplotlib.transforms import offset_copy

    font_size = TEXT_SIZE if len(artists) <= 5 else TEXT_SIZE - 1.5
    width = (get_available_size(ax)[0] - (AXIS_MARGIN + 20 if ax.child_axes else 24)) / font_size
    max_rows = (
        13 if is_resizable(ax) else max(3, int(0.3 * get_available_size(ax)[1] / (1.3 * font_size)))
    )
    labels, n_columns = _layout_legend_columns(
        [artist.get_label() for artist in artists], width, max_rows
    )
    heading = "\n".join(_shorten_label(text, width) for text in headings)
    legend_width = max(
        estimate_width(heading), n_columns * (3 + max(map(estimate_width, labels), default=0))
    )
    alignment, anchor_x = (
        ("center", 0.5)
        if legend_width * font_size <= _estimate_axis_lengths(ax)[0] + 0.7 * AXIS_MARGIN
        else ("right", 1)
    )
    offset = _LEGEND_OFFSET + _get_xtick_extra_height(ax) + _get_xlabel_extra_height(ax)
    legend_kwargs: dict[str, Any] = {
        "loc": f"upper {alignment}",
        "bbox_to_anchor": (anchor_x, 0),
        "bbox_transform": offset_copy(
            ax.transAxes, _get_root_figure(ax), y=-offset, units="points"
        ),
        "frameon": False,
        "borderaxespad": 0,
    }
    # Without a layout engine, a legend below the axes would be clipped.
    if _get_root_figure(ax).get_layout_engine() is None and len(artists) <= 6:
        legend_kwargs, n_columns = {"loc": "best"}, 1
    legend_kwargs |= {
        "handlelength": 1.7,
        "handletextpad": 0.4,
        "columnspacing": 0.9,
        "labelspacing": 0.3,
    }
    legend = ax.legend(artists, labels, ncols=n_columns, fontsize=font_size, **legend_kwargs)
    legend.set_title(heading)
    legend.get_title().set(size=font_size, color=GRAY, multialignment="center")
    for handle in legend.legend_handles:
        # Scatter markers may be too small or transparent for a legend.
        if isinstance(handle, PathCollection) and len(artists) > 1:
            handle.set(sizes=[24], alpha=1)
    _configure_plain_text([legend.get_title(), *legend.get_texts()])
    n_lines = ceil(len(labels) / n_columns) + len(heading.splitlines())
    return 1.35 * font_size * n_lines + 4


def _layout_legend_columns(names: list[str], width: float, max_rows: int) -> tuple[list[str], int]:
    """Return legend labels and the largest column count that avoids truncating `names`.

    If there is none, use the smallest column count that respects `max_rows`, and truncate.
    """
    widths = [3 + estimate_width(label) for label in shorten_labels(names, 100)]
    min_columns = max(1, ceil(len(names) / max_rows))
    for n_columns in range(len(names), min_columns - 1, -1):
        n_rows, remainder = divmod(len(names), n_columns)
        starts = [index * n_rows + min(index, remainder) for index in range(n_columns)] + [
            len(names)
        ]
        if (
            sum(max(widths[starts[index] : starts[index + 1]]) for index in range(n_columns))
            <= width
        ):
            return shorten_labels(names, 100), ceil(len(names) / (n_rows + bool(remainder)))
    return shorten_labels(names, width / min_columns - 3), min_columns


def _estimate_axis_lengths(ax: Axes) -> tuple[float, float]:
    """Estimate the lengths of the x-axis and y-axis after layout."""
    width, height = get_available_size(ax)
    ytick_width = (
        0.5 * AXIS_MARGIN if _has_numeric_ticks(ax.yaxis) else _get_max_tick_width(ax.yaxis)
    )
    colorbar_width = AXIS_MARGIN + 16 if ax.child_axes else 0
    return (
        width - ytick_width - colorbar_width - 0.7 * AXIS_MARGIN,
        height - AXIS_MARGIN - _get_xtick_extra_height(ax),
    )


def _get_xtick_extra_height(ax: Axes) -> float:
    """Return the height of rotated x tick labels in excess of one line of text."""
    if _has_numeric_ticks(ax.xaxis) or not ax.get_xticklabels()[0].get_rotation():
        return 0
    return max(_get_max_tick_width(ax.xaxis) - TEXT_SIZE, 0)


def _get_max_tick_width(axis: Any) -> float:
    return float(
        max(estimate_width(label.get_text()) * label.get_size() for label in axis.get_ticklabels())
    )


def _limit_xtick_count(ax: Axes, x_length: float) -> None:
    """Set the tick count from the label widths, which Matplotlib assumes to be five digits."""
    from matplotlib.ticker import MaxNLocator

    if isinstance(locator := ax.xaxis.get_major_locator(), MaxNLocator):
        max_width = max(
            map(estimate_width, ax.xaxis.get_major_formatter().format_ticks(list(locator())))
        )
        locator.set_params(nbins=max(2, min(8, int(x_length / ((max_width + 2) * TEXT_SIZE)))))


def _disable_offset(axis: Any) -> None:
    from matplotlib.ticker import ScalarFormatter

    if isinstance(formatter := axis.get_major_formatter(), ScalarFormatter):
        formatter.set_useOffset(False)


def _configure_plain_text(texts: Sequence[Text]) -> None:
    """Disable TeX for `texts`, and add the installed CJK fonts as fallbacks where needed."""
    for text in texts:
        text.set(usetex=False, parse_math=True)  # parse_math=True unescapes dollar signs.
        if max(text.get_text(), default="") >= "\N{CJK RADICAL REPEAT}":
            text.set_fontfamily([*text.get_fontfamily(), *_find_cjk_fonts()])


@cache
def _find_cjk_fonts() -> list[str]:
    from matplotlib.font_manager import get_font_names

    installed = set(get_font_names())
    return [name for name in _CJK_FONTS if name in installed]


def _has_numeric_ticks(axis: Any) -> bool:
    from matplotlib.ticker import FixedLocator

    return not isinstance(axis.get_major_locator(), FixedLocator)


def is_resizable(ax: Axes) -> bool:
    return ax.get_label() == _RESIZABLE_LABEL


def _get_root_figure(ax: Axes) -> Any:
    return ax.get_figure(root=True)
