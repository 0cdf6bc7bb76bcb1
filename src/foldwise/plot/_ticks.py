"""Categorical tick labels, fitted to the available space. Lengths are in points."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil
from typing import TYPE_CHECKING, Any

from foldwise.plot._labels import estimate_max_width, shorten_labels, truncate_labels
from foldwise.plot._layout import (
    AXIS_MARGIN,
    check_count,
    get_available_size,
    is_resizable,
    set_figure_height,
)
from foldwise.plot._style import MIN_FONT_SIZE, TEXT_SIZE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL_WIDTH_FRACTION = 0.38
_MIN_TICK_SPACING = MIN_FONT_SIZE + 1


def get_row_limit(ax: Axes, max_rows: int) -> int:
    """Return the number of labeled rows that fit in `ax`, at most `max_rows`."""
    check_count("most", max_rows)
    if is_resizable(ax):
        return max_rows
    return min(
        max_rows,
        max(3, int((get_available_size(ax)[1] - AXIS_MARGIN - 2 * TEXT_SIZE) / _MIN_TICK_SPACING)),
    )


def set_row_labels(ax: Axes, names: Sequence[Any]) -> None:
    """Label the y ticks at 0, 1, 2, ... with `names`, from top to bottom."""
    width = _LABEL_WIDTH_FRACTION * get_available_size(ax)[0]
    is_long = estimate_max_width(names) * TEXT_SIZE > width
    spacing = 26 if is_long and len(names) <= 20 else 15
    set_figure_height(ax, AXIS_MARGIN + max(spacing * min(len(names), 100), 80))
    padding = 0 if is_resizable(ax) else 2 * TEXT_SIZE
    _set_tick_labels(ax.yaxis, names, get_available_size(ax)[1] - AXIS_MARGIN - padding, width)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.grid(False, axis="y")


def fits_horizontally(ax: Axes, names: Sequence[Any]) -> bool:
    """Return whether `names` fit on the x-axis without rotation."""
    return (estimate_max_width(names) + 0.8) * TEXT_SIZE * len(names) <= get_available_size(ax)[
        0
    ] - 1.5 * AXIS_MARGIN


def set_column_labels(ax: Axes, names: Sequence[Any]) -> None:
    """Label the x ticks at 0, 1, 2, ... with `names`, which must pass `fits_horizontally`."""
    ax.set_xticks(range(len(names)), shorten_labels(names, 100))
    ax.set_xlim(-0.5, len(names) - 0.5)


def set_matrix_labels(
    ax: Axes, columns: Sequence[Any], rows: Sequence[Any], offset: float
) -> float:
    """Label a matrix whose first cell is centered at `offset`. Return the cell width."""
    available_width = get_available_size(ax)[0] - 2 * AXIS_MARGIN
    max_label_width = max(
        min(0.3 * available_width, available_width - len(columns) * _MIN_TICK_SPACING - 1),
        0.15 * available_width,
    )
    x_length = available_width - min(max_label_width, TEXT_SIZE * estimate_max_width(rows))
    font_size = min(TEXT_SIZE, x_length / len(columns) / (1.25 * estimate_max_width(columns)))
    is_horizontal = font_size >= MIN_FONT_SIZE + 0.5
    if (
        columns == rows
        and len(rows) > 12
        and not is_horizontal
        and _needs_numbered_labels(ax, rows, max_label_width)
    ):
        # Number the row labels, and label the columns with the numbers only.
        columns = [str(index + 1) for index in range(len(rows))]
        names = truncate_labels(rows, max_label_width / (MIN_FONT_SIZE + 0.6) - 3)
        rows = [f"{name} ({number})" for name, number in zip(names, columns, strict=True)]
    xtick_height = (
        0 if is_horizontal else min(max_label_width, TEXT_SIZE * estimate_max_width(columns))
    )
    set_figure_height(
        ax, AXIS_MARGIN + xtick_height + max(min(x_length, 45 * len(rows)), 11 * len(rows), 130)
    )
    if not is_resizable(ax):
        xtick_height = min(xtick_height, 0.25 * get_available_size(ax)[1])
    y_length = get_available_size(ax)[1] - AXIS_MARGIN - xtick_height
    _set_tick_labels(ax.yaxis, rows, y_length, max_label_width, offset)
    if is_horizontal:
        ax.set_xticks(
            [offset + index for index in range(len(columns))], shorten_labels(columns, 100)
        )
        ax.tick_params(axis="x", labelsize=font_size)
    else:
        _set_tick_labels(ax.xaxis, columns, x_length, xtick_height + 1, offset)
    ax.tick_params(axis="x", rotation=0 if is_horizontal else 90, length=0)
    ax.tick_params(axis="y", rotation=0, length=0)
    ax.spines[:].set_visible(False)
    ax.grid(False)
    return min(x_length / len(columns), 1.6 * y_length / len(rows))


def _needs_numbered_labels(ax: Axes, names: Sequence[Any], max_label_width: float) -> bool:
    """Return whether rotated x tick labels would be truncated or leave too little row height."""
    xtick_height = TEXT_SIZE * estimate_max_width(names)
    available_height = get_available_size(ax)[1] - AXIS_MARGIN - xtick_height
    is_too_short = not is_resizable(ax) and available_height < _MIN_TICK_SPACING * len(names)
    return is_too_short or (MIN_FONT_SIZE + 0.5) * estimate_max_width(names) > max_label_width


def _set_tick_labels(
    axis: Any, names: Sequence[Any], length: float, width: float, offset: float = 0
) -> None:
    """Set tick labels perpendicular to `axis`, shrinking the font or skipping ticks to fit."""
    step = ceil(len(names) * _MIN_TICK_SPACING / max(length, _MIN_TICK_SPACING))
    spacing = length / len(names) * step
    font_size = min(TEXT_SIZE, max(MIN_FONT_SIZE, spacing / 1.2))
    n_lines = 2 if spacing >= 2.5 * font_size else 1
    max_font_size = n_lines * width / estimate_max_width(names)
    if max_font_size >= MIN_FONT_SIZE + 0.5:  # Prefer a smaller font to truncation.
        font_size = min(font_size, 0.99 * max_font_size)
    labels = shorten_labels(names, width / font_size, n_lines)
    axis.set_ticks([offset + index for index in range(0, len(names), step)], labels[::step])
    axis.set_tick_params(labelsize=font_size)
