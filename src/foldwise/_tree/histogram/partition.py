"""Routes the rows of a node to its children."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.state import BinnedTreeBuilder, Record

_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def load_sparse_column(builder: BinnedTreeBuilder, node: Record) -> None:
    """Write the codes of the sparse `node.feature` to `column_buffer`, for the rows of `node`."""
    table, feature, column = builder.table, node.feature, builder.column_buffer
    default_code = table.default_codes[feature]
    for row in builder.rows[node.start : node.end]:
        column[row] = default_code
    for row in builder.rows[node.passive_start : node.passive_end]:
        column[row] = default_code
    for entry in range(table.entry_offsets[feature], table.entry_offsets[feature + 1]):
        column[table.entry_rows[entry]] = table.entry_codes[entry]


@jit_inline
def _goes_left(code: Any, min_code: int, threshold: int) -> Any:
    """Return 1 if `min_code <= code <= threshold`, else 0, with one comparison."""
    return _to_index(_to_index(to_int64(code) - min_code) < _to_index(threshold + 1 - min_code))


@jit_function
def partition_rows(rows: np.ndarray, column: np.ndarray, node: Record, buffer: np.ndarray) -> int:
    """Stably move the rows of the left child to the front, and return their number."""
    min_code, threshold = 1 - node.missing_left, node.threshold
    n_left = _to_index(0)
    for position in range(_to_index(len(rows))):
        row = rows[position]
        rows[n_left] = buffer[position - n_left] = row
        n_left += _goes_left(column[row], min_code, threshold)
    right_rows = rows[n_left:]
    for position in range(len(right_rows)):
        right_rows[position] = buffer[position]
    return len(rows) - len(right_rows)


@jit_function
def add_child_values(
    rows: np.ndarray, column: np.ndarray, node: Record, values: np.ndarray, scores: np.ndarray
) -> None:
    """Add the `values` of the right and the left child to `scores`, without partitioning."""
    min_code, threshold = 1 - node.missing_left, node.threshold
    for row in rows:
        scores[row] += values[_goes_left(column[row], min_code, threshold)]
