"""The row order of scikit-learn's splitter for sparse input.

It visits a feature's nonzero rows in ascending row order, and swaps negative ones to the front and
positive ones to the back. It then sorts or partitions only those two segments.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.introsort import IntrosortBuffers, partition_values_by_swaps
from foldwise._tree.sorting import BitsetSorter, sort_rows


class SparseOrder(NamedTuple):
    """Buffers that are empty unless the order is reproduced."""

    row_slots: np.ndarray  # per row: its index among the rows of the last node that contained it
    row_indices: np.ndarray  # 0, 1, 2, ...
    nonzero_rows: np.ndarray
    ascending_rows: np.ndarray


def make_sparse_order(n_rows: int) -> SparseOrder:
    row_slots, nonzero_rows, ascending_rows = np.zeros((3, n_rows), np.uint32)
    return SparseOrder(row_slots, np.arange(n_rows, dtype=np.uint32), nonzero_rows, ascending_rows)


@jit_inline
def update_slots(rows: np.ndarray, start: int, end: int, order: SparseOrder) -> None:
    """Record the new order of `rows[start:end]`, if the sparse order is reproduced."""
    if len(order.row_slots):
        for i in range(start, end):
            order.row_slots[rows[np.uint64(i)]] = i


@jit_inline
def _select_nonzero_rows(
    rows: np.ndarray, values: np.ndarray, entry_rows: np.ndarray, order: SparseOrder
) -> int:
    n_selected = 0
    if len(entry_rows) < len(rows):
        for row in entry_rows:
            order.nonzero_rows[np.uint64(n_selected)] = row
            n_selected += rows[np.uint64(min(to_int64(order.row_slots[row]), len(rows) - 1))] == row
    else:
        for row in rows:
            order.nonzero_rows[np.uint64(n_selected)] = row
            n_selected += values[row] != 0
    return n_selected


@jit_function
def separate_signs(
    rows: np.ndarray,
    values: np.ndarray,
    entry_rows: np.ndarray,
    sorter: BitsetSorter,
    order: SparseOrder,
) -> tuple[int, int]:
    """Reorder `rows` by the sign of `values`, and return the range of the zeros."""
    n_nonzero = _select_nonzero_rows(rows, values, entry_rows, order)
    zero_start, zero_end = 0, len(rows)
    if n_nonzero:
        sort_rows(order.nonzero_rows[:n_nonzero], order.row_indices, sorter, order.ascending_rows)
    for row in order.ascending_rows[:n_nonzero]:
        is_positive = values[row] > 0
        source, target = order.row_slots[row], zero_end - 1 if is_positive else zero_start
        other_row = rows[np.uint64(target)]
        rows[source], rows[np.uint64(target)] = other_row, row
        order.row_slots[other_row], order.row_slots[row] = source, target
        zero_start, zero_end = zero_start + (not is_positive), zero_end - is_positive
    return zero_start, zero_end


@jit_function
def partition_nonzero_rows(
    rows: np.ndarray,
    values: np.ndarray,
    zero_range: tuple[int, int],
    threshold: float,
    introsort: IntrosortBuffers,
) -> None:
    """Partition the segment of `separate_signs` that contains `threshold`."""
    segment = rows[: zero_range[0]] if threshold < 0 else rows[zero_range[1] :]
    if threshold != 0 and len(segment):
        partition_values_by_swaps(segment, values, threshold, False, introsort)
