"""Builds and subtracts the histograms of a node's active features.

The bitmap of a histogram includes every nonzero cell. In a large node it may include others.
"""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import count_bits, to_int64
from foldwise._tree.histogram.cells import find_lowest_bit, is_nonzero, load_cell, prefetch_item
from foldwise._tree.histogram.histograms import add_entries, add_to_slot, subtract_slot
from foldwise._tree.histogram.lightgbm.bins import add_bins, get_range_mask, reset_bin
from foldwise._tree.histogram.lightgbm.state import FeatureSlots
from foldwise._tree.histogram.state import PREFETCH_DISTANCE, Layout, Record

_GROUP_WIDTH = 4  # the number of columns that are summed in one pass over the rows
_TILE_ROWS = 2048  # The data of this many rows stays in the cache for all groups.
_MIN_CELLS_TO_PREFETCH = 2**20
_MIN_BITS_FOR_DENSE = 56
_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def _get_column(
    columns: np.ndarray, index: int, histogram: np.ndarray, occupancy: np.ndarray
) -> tuple[Any, np.ndarray, np.ndarray]:
    column, base = (
        columns[min(index, len(columns) - 1), 0],
        columns[min(index, len(columns) - 1), 1],
    )
    return _to_index(column), histogram[base:], occupancy[base >> 6 :]


@jit_inline
def _add_cell(
    dense_slots: np.ndarray, row: Any, column: tuple[Any, ...], cell: Any, marks_slots: bool
) -> None:
    add_to_slot(column[1], column[2], to_int64(dense_slots[row, column[0]]), cell, marks_slots)


@jit_inline
def _add_group(
    dense_slots: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    width: int,
    marks_slots: bool,
    should_prefetch: bool,
) -> None:
    """Sum `width` columns, over `rows` without their padding."""
    first = _get_column(columns, 0, histogram, occupancy)
    second = _get_column(columns, 1, histogram, occupancy)
    third = _get_column(columns, 2, histogram, occupancy)
    fourth = _get_column(columns, 3, histogram, occupancy)
    for position in range(len(rows) - PREFETCH_DISTANCE):
        row = rows[_to_index(position)]
        if should_prefetch:
            next_row = to_int64(rows[_to_index(position + PREFETCH_DISTANCE)])
            prefetch_item(dense_slots, next_row * dense_slots.shape[1] + to_int64(fourth[0]))
            prefetch_item(gradients, next_row)
        cell = load_cell(gradients, row)
        _add_cell(dense_slots, row, first, cell, marks_slots)
        if width > 1:
            _add_cell(dense_slots, row, second, cell, marks_slots)
        if width > 2:
            _add_cell(dense_slots, row, third, cell, marks_slots)
        if width > 3:
            _add_cell(dense_slots, row, fourth, cell, marks_slots)


@jit_inline
def _add_columns(
    dense_slots: np.ndarray,
    columns: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    marks_slots: bool,
) -> None:
    is_large = not marks_slots and dense_slots.size >= _MIN_CELLS_TO_PREFETCH
    for start in range(0, len(rows) - PREFETCH_DISTANCE, _TILE_ROWS):
        tile = rows[start : start + _TILE_ROWS + PREFETCH_DISTANCE]
        for index in range(0, len(columns), _GROUP_WIDTH):
            group = columns[index : index + _GROUP_WIDTH]
            if len(group) == _GROUP_WIDTH and not is_large:  # Constants remove the branches.
                _add_group(
                    dense_slots,
                    group,
                    tile,
                    gradients,
                    histogram,
                    occupancy,
                    _GROUP_WIDTH,
                    marks_slots,
                    False,
                )
            else:
                _add_group(
                    dense_slots,
                    group,
                    tile,
                    gradients,
                    histogram,
                    occupancy,
                    len(group),
                    marks_slots,
                    is_large,
                )


@jit_inline
def _list_columns(
    slots: FeatureSlots,
    features: np.ndarray,
    row_count: int,
    marks_shared: bool,
    column_lists: np.ndarray,
    occupancy: np.ndarray,
) -> tuple[int, int]:
    """List the columns to sum without and with marking slots, and mark all slots of the former."""
    unmarked_count = marked_count = 0
    for position in range(len(features) + len(slots.shared_columns)):
        if position < len(features):
            feature = slots.features[features[position]]
            column, base, marks_slots = feature.column, feature.base, row_count < feature.bin_count
            if column < 0:
                continue
            slot_range = feature.end_slot - feature.bin_count, feature.end_slot
            if not marks_slots:
                for word in range(slot_range[0] >> 6, (slot_range[1] + 63) >> 6):
                    occupancy[word] |= get_range_mask(slot_range, word)
        else:
            shared = slots.shared_columns[position - len(features)]
            column, base, marks_slots = shared[0], shared[1], marks_shared
        item = column_lists[int(marks_slots), marked_count if marks_slots else unmarked_count]
        item[0], item[1] = column, base
        marked_count += marks_slots
        unmarked_count += not marks_slots
    return unmarked_count, marked_count


@jit_function
def sum_active_features(
    layout: Layout,
    slots: FeatureSlots,
    features: np.ndarray,
    column_lists: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
) -> None:
    """Sum `gradients` into a zero `histogram`. `rows` has `PREFETCH_DISTANCE` ignored rows."""
    row_count = len(rows) - PREFETCH_DISTANCE
    marks_shared = row_count < layout.min_unmarked_rows
    if not marks_shared:
        for word in range(len(occupancy)):
            occupancy[word] = slots.shared_occupancy[word]
    counts = _list_columns(slots, features, row_count, marks_shared, column_lists, occupancy)
    unmarked, marked = column_lists[0][: counts[0]], column_lists[1][: counts[1]]
    _add_columns(layout.dense_slots, unmarked, rows, gradients, histogram, occupancy, False)
    _add_columns(layout.dense_slots, marked, rows, gradients, histogram, occupancy, True)
    if len(layout.entry_slots) and marks_shared:
        add_entries(layout, rows[:row_count], gradients, histogram, occupancy, True)
    elif len(layout.entry_slots):
        add_entries(layout, rows[:row_count], gradients, histogram, occupancy, False)


@jit_function
def derive_omitted_bins(
    slots: FeatureSlots,
    features: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    node: Record,
) -> None:
    """Subtract the other bins from the sums of `node`, in order. An omitted bin 0 is not read."""
    for index in features:
        feature = slots.features[index]
        if feature.omitted_bin:
            slot = feature.end_slot - 1 - feature.omitted_bin
            reset_bin(histogram, occupancy, slot)
            slot_range = feature.end_slot - feature.bin_count, feature.end_slot
            negated = -node.grad, -node.hess, 0
            negated = add_bins(negated, histogram, occupancy, slot_range, 0.0, True)
            histogram[slot].grad, histogram[slot].hess = -negated[0], -negated[1]


@jit_function
def subtract_child(
    parent: np.ndarray, parent_occupancy: np.ndarray, child: np.ndarray, child_occupancy: np.ndarray
) -> None:
    """Subtract `child` from `parent`, in place."""
    for word in range(len(child_occupancy)):
        bits = child_occupancy[word]
        if count_bits(bits) >= _MIN_BITS_FOR_DENSE:
            for bit in range(64):
                subtract_slot(parent, child, 64 * word + bit)
            parent_occupancy[word] |= bits
            continue
        result = parent_occupancy[word] & ~bits
        while bits:
            bit = find_lowest_bit(bits)
            bits &= bits - 1
            result |= to_int64(is_nonzero(subtract_slot(parent, child, 64 * word + bit))) << bit
        parent_occupancy[word] = result
