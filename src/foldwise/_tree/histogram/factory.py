"""Allocates the buffers of a `BinnedTreeBuilder`."""

import numpy as np

from foldwise._tree.histogram.state import (
    NO_LIMIT,
    NODE,
    PREFETCH_DISTANCE,
    PROGRESS,
    BinnedTable,
    BinnedTreeBuilder,
    Layout,
)

_MAX_LEAVES = 2**15
_MAX_POOL_BYTES = 2**30  # Only the histograms that are used occupy physical memory.
_MIN_POOL_SIZE = 16
_CACHE_LINE_BYTES = 64


def make_builder(
    table: BinnedTable,
    layout: Layout,
    cell_dtype: np.dtype,
    *,
    max_depth: int = NO_LIMIT,
    max_leaves: int = NO_LIMIT,
    is_depth_first: bool = False,
) -> BinnedTreeBuilder:
    """Return a builder whose `rows` are in ascending order, and which uses all features."""
    # Rounding can create leaves without rows.
    n_leaves = min(2 ** min(max_depth, 31), max_leaves, 2 * table.n_train, _MAX_LEAVES)
    n_histograms = 1 + min(
        n_leaves,
        max_depth if is_depth_first else NO_LIMIT,
        max(_MAX_POOL_BYTES // (layout.n_slots * cell_dtype.itemsize), _MIN_POOL_SIZE),
    )
    progress = np.zeros(1, PROGRESS)[0]
    progress["n_free"], progress["max_leaves"] = n_histograms, 1
    progress["min_gain"] = progress["min_hess"] = progress["min_count"] = np.inf
    return BinnedTreeBuilder(
        table,
        layout,
        max_depth,
        max_leaves,
        progress,
        allocate_cells(n_histograms, layout.n_slots, cell_dtype),
        np.zeros((n_histograms, layout.n_slots // 64), np.int64),
        np.arange(n_histograms, dtype=np.int64)[::-1].copy(),
        np.zeros(2 * n_leaves, NODE),
        np.zeros(n_leaves, np.int64),
        np.arange(table.n_rows + PREFETCH_DISTANCE, dtype=np.uint32),
        np.empty(max(table.n_rows, 4), np.uint32),
        np.empty(table.n_rows, np.uint16),
        np.ones(len(table.column_indices), np.bool_),
    )


def allocate_cells(n_rows: int, n_columns: int, cell_dtype: np.dtype) -> np.ndarray:
    """Return a matrix of zero cells, aligned so that no cell spans two cache lines."""
    n_bytes = n_rows * n_columns * cell_dtype.itemsize
    buffer = np.zeros(n_bytes + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(cell_dtype).reshape(n_rows, n_columns)
