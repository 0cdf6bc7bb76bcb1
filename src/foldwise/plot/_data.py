"""Plots of the columns of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.errors import InputError
from foldwise.plot import _artists, _style
from foldwise.plot._columns import (
    describe_omitted_rows,
    find_complete_rows,
    get_column,
    is_datetime,
    is_numeric,
    normalize_dtype,
    sample_rows,
    to_dataframe,
    to_float_array,
)
from foldwise.plot._groups import DEFAULT_MAX_GROUPS, ValueGroups, group_values
from foldwise.plot._labels import shorten_labels
from foldwise.plot._layout import (
    add_colorbar,
    check_count,
    finalize_axes,
    prepare_axes,
    use_integer_ticks,
)
from foldwise.plot._ticks import fits_horizontally, get_row_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LINE_POINTS, _MAX_MARKERS, _MAX_LINES = 1000, 40, 12
_MAX_AUTO_BINS, _MAX_BINS = 40, 500


def line(data: Any, x: Any, y: Any, *, ax: Axes | None = None) -> Axes:
    """Draw column `y`, or a list of columns, against numbers, dates or labels in `x`.

    Rows with equal `x` are aggregated to their mean and range. Over 1,000 distinct `x` are binned.

    Parameters
    ----------
    data : DataFrame, dict or array
    x : column name
    y : column name, or a list of up to 12
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    table, names = to_dataframe(data), y if isinstance(y, list) else [y]
    if not 0 < len(names) <= _MAX_LINES:
        raise InputError(f"y must name from 1 to {_MAX_LINES} columns, got {len(names)}.")
    x_column = normalize_dtype(get_column(table, x))
    positions, labels = _compute_positions(x_column)
    y_arrays = [to_float_array(get_column(table, name)) for name in names]
    aggregates = [_aggregate_by_position(positions, values) for values in y_arrays]
    ax, legend = prepare_axes(ax), []
    for index, (name, aggregate) in enumerate(zip(names, aggregates, strict=True)):
        marker = _style.get_marker_style(index)["marker"] if len(aggregate) <= _MAX_MARKERS else ""
        style_kwargs = {
            "marker": marker,
            "markersize": 4,
            "linewidth": 1.3,
            **_style.get_line_style(index),
        }
        legend += ax.plot(aggregate["x"], aggregate["mean"], label=str(name), **style_kwargs)
        if (aggregate["max"] > aggregate["min"]).any():
            ax.fill_between(
                aggregate["x"],
                aggregate["min"],
                aggregate["max"],
                fc=style_kwargs["color"],
                alpha=0.2,
            )
    if labels:
        _set_sparse_xticks(ax, labels)
    _set_ticks_for_dtype(ax.xaxis, x_column)
    _set_ticks_for_dtype(ax.yaxis, get_column(table, names[0]))
    note = "mean and range" * any(
        (aggregate["max"] > aggregate["min"]).any() for aggregate in aggregates
    )
    has_multiple_lines = len(names) > 1
    return finalize_axes(
        ax, x, "value" if has_multiple_lines else names[0], legend * has_multiple_lines, note
    )


def counts(
    data: Any, column: Any, *, most: int = DEFAULT_MAX_GROUPS, ax: Axes | None = None
) -> Axes:
    """Draw the count of each value, in descending order unless the values are ordered.

    Parameters
    ----------
    data : DataFrame, dict or array
    column : column name
    most : int, default=30
        The maximum number of bars. Above it, numbers are binned and rare categories are merged.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    values = get_column(to_dataframe(data), column)
    ax = prepare_axes(ax)
    groups = group_values(values, get_row_limit(ax, most))
    order = _order_groups(groups, groups.sizes)
    _artists.draw_bars(ax, [groups.names[index] for index in order], groups.sizes[order], ",")
    use_integer_ticks(ax.xaxis)
    return finalize_axes(ax, "rows", column)


def histogram(data: Any, column: Any, *, bins: int | None = None, ax: Axes | None = None) -> Axes:
    """Draw a histogram of numbers or dates. Integers in a small range get one bin each.

    Parameters
    ----------
    data : DataFrame, dict or array
    column : column name
    bins : int, optional
        Up to 500. Defaults to between 5 and 40, depending on the number of rows.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    series = get_column(to_dataframe(data), column)
    values = to_float_array(series, "use counts for categories")
    values = values[find_complete_rows(values)]
    heights, edges = np.histogram(values, _compute_bin_edges(values, bins))
    ax = prepare_axes(ax)
    style_kwargs: dict[str, Any] = {"color": _style.BLUE, "edgecolor": "white", "linewidth": 0.4}
    ax.bar(edges[:-1], heights, np.diff(edges), align="edge", **style_kwargs)
    ax.grid(False, axis="x")
    _set_ticks_for_dtype(ax.xaxis, series)
    use_integer_ticks(ax.yaxis)
    return finalize_axes(
        ax, column, "rows", [], describe_omitted_rows(len(values), len(values), len(series))
    )


def box(
    data: Any,
    column: Any,
    by: Any = None,
    *,
    most: int = DEFAULT_MAX_GROUPS,
    ax: Axes | None = None,
) -> Axes:
    """Draw a box plot of `column` for each value of `by`, or each bin if there are many values.

    Unordered groups are sorted by median.

    Parameters
    ----------
    data : DataFrame, dict or array
    column : column name
        Numeric or datetime.
    by : column name, optional
        By default there is one box.
    most : int, default=30
        The maximum number of boxes.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    table = to_dataframe(data)
    series = get_column(table, column)
    values = to_float_array(series, "pass categorical columns as by")
    rows = find_complete_rows(values)
    labels = pd.Series("all", index=series.index) if by is None else get_column(table, by)
    ax = prepare_axes(ax)
    groups = group_values(labels.iloc[rows], get_row_limit(ax, most))
    samples = [values[rows[groups.codes == index]] for index in range(len(groups.names))]
    order = _order_groups(groups, np.array([np.median(group_values) for group_values in samples]))
    _artists.draw_boxes(
        ax, [groups.names[index] for index in order], [samples[index] for index in order]
    )
    _set_ticks_for_dtype(ax.xaxis, series)
    note = describe_omitted_rows(len(rows), len(rows), len(table))
    return finalize_axes(ax, column, "rows" if by is None else by, [], note)


def scatter(data: Any, x: Any, y: Any, color: Any = None, *, ax: Axes | None = None) -> Axes:
    """Draw `y` against `x`, colored by the classes or the numbers in column `color`.

    With over 2,000 rows, a sample that includes every class is drawn.

    Parameters
    ----------
    data : DataFrame, dict or array
    x, y : column name
        Numeric or datetime.
    color : column name, optional
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    table = to_dataframe(data)
    x_values, y_values = (
        to_float_array(get_column(table, name), "use box for categories") for name in (x, y)
    )
    rows = find_complete_rows(x_values, y_values)
    hue = None if color is None else normalize_dtype(get_column(table, color))
    groups = None if hue is None or _is_continuous(hue) else group_values(hue)
    sampled_rows = sample_rows(rows, _artists.MAX_POINTS, groups.codes if groups else None)
    points = (x_values[sampled_rows], y_values[sampled_rows])
    style_kwargs = _artists.get_scatter_style(len(sampled_rows))
    ax, legend = prepare_axes(ax, 0.72), []
    if groups:
        legend = _artists.scatter_by_class(ax, *points, groups.codes[sampled_rows], groups.names)
    elif hue is None:
        ax.scatter(*points, color=_style.BLUE, **style_kwargs)
    else:
        ax.scatter(
            *points,
            c=to_float_array(hue)[sampled_rows],
            cmap=_get_colormap(),
            plotnonfinite=True,
            **style_kwargs,
        )
        add_colorbar(ax, ax.collections[-1], color)
    _set_ticks_for_dtype(ax.xaxis, get_column(table, x))
    _set_ticks_for_dtype(ax.yaxis, get_column(table, y))
    note = describe_omitted_rows(len(sampled_rows), len(rows), len(table))
    return finalize_axes(ax, x, y, legend, note, title=color if groups else None)


def _get_colormap() -> Any:
    from matplotlib import colormaps

    return colormaps[_style.COLORMAP].with_extremes(bad=_style.LIGHT_GRAY)


def _is_continuous(values: pd.Series) -> bool:
    if not is_numeric(values):
        return False
    return values.nunique() > (
        DEFAULT_MAX_GROUPS if _is_integer_valued(values.dropna()) else len(_style.PALETTE)
    )


def _is_integer_valued(values: Any) -> bool:
    return bool((values == np.round(values)).all())


def _set_ticks_for_dtype(axis: Any, values: pd.Series) -> None:
    if is_datetime(values := normalize_dtype(values)):
        _artists.use_date_ticks(axis)
    elif values.dtype.kind in "iub":
        use_integer_ticks(axis)


def _order_groups(groups: ValueGroups, sort_keys: np.ndarray) -> list[int]:
    """Return the group indices by descending `sort_keys`, unless the groups are ordered."""
    regular = range(groups.n_regular)
    order = regular if groups.ordered else sorted(regular, key=lambda index: -sort_keys[index])
    return [*order, *range(groups.n_regular, len(groups.names))]


def _compute_positions(x_column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return x positions and tick labels. Labels follow the category order or first appearance."""
    if is_numeric(x_column) or is_datetime(x_column):
        return to_float_array(x_column), []
    x_column = x_column.map(str, na_action="ignore") if x_column.dtype == object else x_column
    codes, labels = pd.factorize(x_column, sort=bool(getattr(x_column.dtype, "ordered", False)))
    return np.where(codes < 0, np.nan, codes), list(labels)


def _aggregate_by_position(positions: np.ndarray, values: np.ndarray) -> pd.DataFrame:
    rows = find_complete_rows(positions, values)
    points = pd.DataFrame({"x": positions[rows], "y": values[rows]})
    keys = points["x"].to_numpy()
    if points["x"].nunique() > _MAX_LINE_POINTS:
        keys = np.ceil((keys - keys.min()) / np.ptp(keys) * _MAX_LINE_POINTS).clip(1)
    grouped = points.groupby(keys)
    return grouped["y"].agg(["mean", "min", "max"]).assign(x=grouped["x"].mean())


def _set_sparse_xticks(ax: Axes, labels: list[Any]) -> None:
    """Label as many evenly spaced x ticks as fit without overlap."""
    for count in range(min(len(labels), 24), 0, -1):
        positions = range(0, len(labels), -(-len(labels) // count))
        names = shorten_labels([labels[index] for index in positions], 9)
        if fits_horizontally(ax, names):
            break
    ax.set_xticks(positions, names)


def _compute_bin_edges(values: np.ndarray, bins: int | None) -> np.ndarray:
    low, high = values.min(), values.max()
    if bins is not None:
        check_count("bins", bins)
        if bins > _MAX_BINS:
            raise InputError(f"bins must be at most {_MAX_BINS}, got {bins:,}.")
    if high / 2 - low / 2 > 1e300:
        raise InputError(f"Values from {low:g} to {high:g} overflow an axis; drop the extremes.")
    if low == high:
        return low + np.array([-1, 1]) * max(0.5, abs(low) * 1e-9)
    default_bins = int(np.clip(np.sqrt(len(values)), 5, _MAX_AUTO_BINS))
    if bins is None and _is_integer_valued(values) and max(-low, high) < 1e15:
        # An integer bin width avoids spurious peaks.
        width = 1 if high - low < _MAX_AUTO_BINS else np.ceil((high - low + 1) / default_bins)
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    return np.unique(np.linspace(low, high, (bins or default_bins) + 1))
