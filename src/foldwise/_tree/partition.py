"""Partitioning of a node's rows between its children."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.state import Record


@jit_inline
def is_right(value: float, threshold: float, missing_left: bool) -> bool:
    return (value > threshold) | ((value != value) & (not missing_left))


@jit_inline
def get_side_bit(side_bits: np.ndarray, row: Any) -> Any:
    return (side_bits[np.uint32(row >> 3)] >> (row & 7)) & 1 != 0


@jit_inline
def mark_sides(
    rows: np.ndarray, values: np.ndarray, threshold: float, missing_left: bool, goes_right: Record
) -> None:
    for row in rows:
        goes_right[row] = is_right(values[row], threshold, missing_left)


@jit_inline
def _append_right_rows(rows: np.ndarray, buffer: np.ndarray, n_right: int) -> int:
    n_left = len(rows) - n_right
    for i in range(n_right):
        rows[np.uint64(n_left + i)] = buffer[i]
    return n_left


@jit_inline
def partition_stable(rows: np.ndarray, goes_right: np.ndarray, buffer: np.ndarray) -> int:
    """Move the right child's rows to the end, preserving order, and return the left count."""
    n_right = 0
    for i in range(len(rows)):
        row = rows[i]
        rows[np.uint64(i - n_right)] = buffer[np.uint64(n_right)] = row
        n_right += goes_right[row]
    return _append_right_rows(rows, buffer, n_right)


@jit_inline
def partition_by_threshold(
    rows: np.ndarray,
    values: np.ndarray,
    threshold: float,
    missing_left: bool,
    goes_right: np.ndarray,
    buffer: np.ndarray,
) -> int:
    """Combine `mark_sides` and `partition_stable` in one pass."""
    n_right = 0
    for i in range(len(rows)):
        row = rows[i]
        goes_right[row] = is_moved = is_right(values[row], threshold, missing_left)
        rows[np.uint64(i - n_right)] = buffer[np.uint64(n_right)] = row
        n_right += is_moved
    return _append_right_rows(rows, buffer, n_right)


@jit_inline
def partition_by_bits(
    rows: np.ndarray, side_bits: np.ndarray, goes_right: np.ndarray, buffer: np.ndarray
) -> int:
    """Like `partition_by_threshold`, for the `side_bits` of a binary feature."""
    n_right = 0
    for i in range(len(rows)):
        row = rows[i]
        goes_right[row] = is_moved = get_side_bit(side_bits, row)
        rows[np.uint64(i - n_right)] = buffer[np.uint64(n_right)] = row
        n_right += is_moved
    return _append_right_rows(rows, buffer, n_right)


@jit_inline
def scatter_entries(table: RankedTable, column: Record, scale: float, out: np.ndarray) -> None:
    """Scatter a sparse column times `scale` into `out`. `scale=0` resets those elements."""
    for i in range(column.first_entry, column.last_entry):
        out[table.entry_rows[i]] = scale * table.entry_values[i]
