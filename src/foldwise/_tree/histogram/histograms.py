"""Builds, subtracts and clears histograms."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import count_bits, to_int64
from foldwise._tree.histogram.cells import (
    add_cells,
    find_lowest_bit,
    is_nonzero,
    load_cell,
    make_zero_cell,
    prefetch_item,
    store_cell,
    subtract_cells,
)
from foldwise._tree.histogram.state import BLOCK_WIDTH, PREFETCH_DISTANCE, Layout

_TILE_ROWS = 2048  # The data of this many rows stays in the cache for all blocks.
_MIN_BITS_FOR_FILL = 16
_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def add_to_slot(
    histogram: np.ndarray, occupancy: np.ndarray, slot: Any, cell: Any, marks_slot: bool
) -> None:
    store_cell(histogram, slot, add_cells(load_cell(histogram, slot), cell))
    if marks_slot:
        occupancy[_to_index(slot >> 6)] |= 1 << (slot & 63)


@jit_inline
def _add_block(
    dense_slots: np.ndarray,
    first_column: int,
    column_mask: int,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    marks_slots: bool,
) -> None:
    """Sum the columns in `column_mask`, over `rows` without their padding."""
    for position in range(len(rows) - PREFETCH_DISTANCE):
        row = rows[_to_index(position)]
        if not marks_slots:
            next_row = to_int64(rows[_to_index(position + PREFETCH_DISTANCE)])
            prefetch_item(dense_slots, next_row * dense_slots.shape[1] + first_column)
            prefetch_item(gradients, next_row)
        cell = load_cell(gradients, row)
        for offset in range(BLOCK_WIDTH):  # It is unrolled, and the branches are predictable.
            if column_mask >> offset & 1:
                slot = to_int64(dense_slots[row, _to_index(first_column) + _to_index(offset)])
                add_to_slot(histogram, occupancy, slot, cell, marks_slots)


@jit_inline
def add_entries(
    layout: Layout,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    marks_slots: bool,
) -> None:
    for row in rows:
        cell = load_cell(gradients, row)
        for entry in range(layout.entry_offsets[row], layout.entry_offsets[_to_index(row + 1)]):
            slot = to_int64(layout.entry_slots[_to_index(entry)])
            add_to_slot(histogram, occupancy, slot, cell, marks_slots)


@jit_inline
def _get_column_mask(layout: Layout, block: int, is_feature_used: np.ndarray) -> int:
    first_column, mask = layout.block_offsets[block], 0
    for column in range(first_column, layout.block_offsets[block + 1]):
        feature = layout.column_features[column]
        mask |= int(feature < 0 or is_feature_used[feature]) << (column - first_column)
    return mask


@jit_inline
def _add_rows(
    layout: Layout,
    is_feature_used: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    marks_slots: bool,
) -> None:
    n_rows = len(rows) - PREFETCH_DISTANCE
    for start in range(0, n_rows, _TILE_ROWS):
        for block, base in enumerate(layout.block_bases):
            _add_block(
                layout.dense_slots,
                layout.block_offsets[block],
                _get_column_mask(layout, block, is_feature_used),
                rows[start : start + _TILE_ROWS + PREFETCH_DISTANCE],
                gradients,
                histogram[base:],
                occupancy[base >> 6 :],
                marks_slots,
            )
    if len(layout.entry_slots):
        add_entries(layout, rows[:n_rows], gradients, histogram, occupancy, marks_slots)


@jit_inline
def _compute_occupancy(histogram: np.ndarray, occupancy: np.ndarray) -> None:
    for word in range(len(occupancy)):
        bits = 0
        for bit in range(64):
            bits |= to_int64(is_nonzero(load_cell(histogram, 64 * word + bit))) << bit
        occupancy[word] = bits


@jit_inline
def _expand_bundles(
    layout: Layout, histogram: np.ndarray, occupancy: np.ndarray, marks_slots: bool
) -> None:
    """Move the sums of joint slots to the slots of their members."""
    for word in range(layout.first_joint_slot >> 6, len(occupancy)):
        bits, occupancy[word] = occupancy[word], 0
        while bits:
            slot = 64 * word + find_lowest_bit(bits)
            bits &= bits - 1
            cell, joint = load_cell(histogram, slot), slot - layout.first_joint_slot
            store_cell(histogram, slot, make_zero_cell(histogram))
            end = layout.member_offsets[_to_index(joint + 1)]
            for member in range(layout.member_offsets[_to_index(joint)], end):
                member_slot = to_int64(layout.member_slots[_to_index(member)])
                add_to_slot(histogram, occupancy, member_slot, cell, marks_slots)


@jit_function
def build_histogram(
    layout: Layout,
    is_feature_used: np.ndarray,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
    occupancy: np.ndarray,
) -> None:
    """Sum `gradients` into a zero `histogram`. `rows` ends with `PREFETCH_DISTANCE` ignored rows.

    Without bundles, each slot is summed in the order of `rows`.
    """
    if layout.tracks_occupancy and len(rows) - PREFETCH_DISTANCE < layout.min_unmarked_rows:
        _add_rows(layout, is_feature_used, rows, gradients, histogram, occupancy, True)
        _expand_bundles(layout, histogram, occupancy, True)
        return
    _add_rows(layout, is_feature_used, rows, gradients, histogram, occupancy, False)
    if layout.tracks_occupancy:
        first_joint_word = layout.first_joint_slot >> 6
        _compute_occupancy(histogram[layout.first_joint_slot :], occupancy[first_joint_word:])
        _expand_bundles(layout, histogram, occupancy, False)
        _compute_occupancy(histogram, occupancy[:first_joint_word])


@jit_inline
def subtract_slot(parent: np.ndarray, child: np.ndarray, slot: int) -> Any:
    difference = subtract_cells(load_cell(parent, slot), load_cell(child, slot))
    store_cell(parent, slot, difference)
    return difference


@jit_function
def subtract_histogram(
    parent: np.ndarray,
    parent_occupancy: np.ndarray,
    child: np.ndarray,
    child_occupancy: np.ndarray,
    tracks_occupancy: bool,
) -> None:
    """Subtract `child` from `parent`, in place."""
    if not tracks_occupancy:
        for slot in range(len(parent)):
            subtract_slot(parent, child, slot)
        return
    for word in range(len(child_occupancy)):
        bits = child_occupancy[word]
        result = parent_occupancy[word] & ~bits
        while bits:
            bit = find_lowest_bit(bits)
            bits &= bits - 1
            result |= to_int64(is_nonzero(subtract_slot(parent, child, 64 * word + bit))) << bit
        parent_occupancy[word] = result


@jit_function
def clear_histogram(histogram: np.ndarray, occupancy: np.ndarray, tracks_occupancy: bool) -> None:
    zero = make_zero_cell(histogram)
    for word in range(len(occupancy)):
        bits, occupancy[word] = occupancy[word], 0
        if not tracks_occupancy or count_bits(bits) >= _MIN_BITS_FOR_FILL:
            for bit in range(64):
                store_cell(histogram, 64 * word + bit, zero)
            continue
        while bits:
            store_cell(histogram, 64 * word + find_lowest_bit(bits), zero)
            bits &= bits - 1
