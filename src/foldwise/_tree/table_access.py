"""Access to a dense column of a `RankedTable` in the layout that causes fewer cache misses."""

import numpy as np

from foldwise._jit.decorators import jit_inline_ir
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.state import Record

_CELLS_PER_CACHE_LINE = 16


@jit_inline_ir
def _get_column(
    by_column: np.ndarray, by_row: np.ndarray, column: Record, n_rows: int
) -> np.ndarray:
    """If the `n_rows` rows to read are far apart, only a row's features can share a cache line."""
    index = np.uint32(column.dense_index)
    return by_row[:, index] if _CELLS_PER_CACHE_LINE * n_rows < len(by_row) else by_column[index]


@jit_inline_ir
def get_values(table: RankedTable, column: Record, n_rows: int) -> np.ndarray:
    return _get_column(table.values, table.values_by_row, column, n_rows)


@jit_inline_ir
def get_ranks(table: RankedTable, column: Record, n_rows: int) -> np.ndarray:
    return _get_column(table.ranks, table.ranks_by_row, column, n_rows)


@jit_inline_ir
def get_positions(table: RankedTable, column: Record, n_rows: int) -> np.ndarray:
    return _get_column(table.positions, table.positions_by_row, column, n_rows)
