"""The features of a fold, ranked once for all trees and candidates."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.intrinsics import LANES

COLUMN = np.dtype(
    [
        ("dense_index", np.int32),  # -1 if the column is stored only as sparse entries
        ("n_entries", np.int32),  # in training rows; -1 if entries are not stored
        ("first_entry", np.int64),
        ("last_entry", np.int64),  # exclusive end of the test rows' entries
        ("first_level", np.int64),
        ("n_levels", np.int32),
        ("majority", np.float32),  # value of over half the training rows, or NaN
        ("majority_rank", np.int32),  # or -1
        ("n_close_levels", np.int32),  # levels within FEATURE_THRESHOLD of the previous one
        ("has_missing", np.int32),  # in training rows
        ("has_test_bits", np.int32),  # binary, and no test value is missing
        ("binary_threshold", np.float64),  # NaN unless there are two distinct values
        ("tie_rate", np.float64),  # probability that two training values are equal
    ]
)
#: Values at most this far apart are treated as equal. The comparison is made in float32.
FEATURE_THRESHOLD = np.float32(1e-7)
_BLOCK_CELLS = 2**16  # ranked per block, to keep temporary arrays small
_TRANSPOSED_ROWS = 256  # per block, to fit in the CPU cache
# In a table of this shape, row-major copies reduce cache misses.
_MIN_LONG_ROWS, _MAX_LONG_COLUMNS = 2**12, 2**8
_MAX_NARROW_COLUMNS = 2**10  # A sparse table up to this width is densified entirely.
_MAX_DENSE_CELLS = 2**24  # unless the sparse input is nearly as large
_MAX_SPARSE_ONLY_ENTRIES = 24  # as fast to scan as the rows of a small node


class RankedTable(NamedTuple):
    """Feature values and ranks. Training rows are numbered from 0, followed by the test rows."""

    columns: np.ndarray  # of COLUMN
    values: np.ndarray  # (n_dense, n_train + n_test)
    ranks: np.ndarray  # (n_dense, n_train): dense ranks, missing values last
    positions: np.ndarray  # (n_dense, n_train): ranks with ties broken by row index
    values_by_row: np.ndarray  # transposes of these three; empty unless the table is long
    ranks_by_row: np.ndarray
    positions_by_row: np.ndarray
    side_bits: np.ndarray  # (n_dense, n_bytes): per row, whether it exceeds `binary_threshold`
    levels: np.ndarray  # sorted distinct values of each dense column
    entry_rows: np.ndarray  # per column: training rows by value, then test rows
    entry_values: np.ndarray
    is_sparse: bool = False  # whether the input was


class SparseEntries(NamedTuple):
    """A sparse matrix in COO format, with the test rows after the training rows."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    shape: tuple[int, ...]


def rank_dense(X: np.ndarray, query: np.ndarray) -> RankedTable:
    """Rank the float32 training rows `X`, which may have missing values."""
    n_train = len(X)
    values = np.empty((X.shape[1], n_train + len(query)), np.float32)
    values[:, n_train:] = query.T
    for start in range(0, n_train, _TRANSPOSED_ROWS):
        rows = X[start : start + _TRANSPOSED_ROWS]
        values[:, start : start + len(rows)] = rows.T
    columns = np.zeros(len(values), COLUMN)
    columns["dense_index"] = np.arange(len(values))
    # Mostly zero data, such as one-hot columns, is also stored as sparse entries.
    is_sparse = 8 * np.count_nonzero(values[:, :n_train], axis=1) < n_train
    is_sparse[is_sparse] = ~np.isnan(values[is_sparse]).any(axis=1)
    is_sparse &= 3 * is_sparse.sum() > len(is_sparse)
    column_indices, rows = values[is_sparse].nonzero()
    column_indices = np.flatnonzero(is_sparse)[column_indices]
    entry_arrays = _sort_entries(
        SparseEntries(rows, column_indices, values[column_indices, rows], values.T.shape),
        n_train,
        columns,
    )
    columns["n_entries"][~is_sparse] = -1
    return _build_ranked_table(columns, values, n_train, *entry_arrays)


def rank_sparse(entries: SparseEntries, n_train: int) -> RankedTable:
    """Store all entries, and densify the columns with the most entries up to a memory limit."""
    n_rows, n_columns = entries.shape
    columns = np.zeros(n_columns, COLUMN)
    entry_arrays = _sort_entries(entries, n_train, columns)
    capacity = max(_MAX_DENSE_CELLS, 4 * len(entries.rows)) // n_rows
    densest = np.argsort(-columns["n_entries"], kind="stable")[:capacity]
    if n_columns > min(capacity, _MAX_NARROW_COLUMNS):
        densest = densest[columns["n_entries"][densest] > _MAX_SPARSE_ONLY_ENTRIES]
    densified = np.sort(densest)
    columns["dense_index"], columns["binary_threshold"] = -1, np.nan
    columns["dense_index"][densified] = np.arange(len(densified))
    dense_indices = columns["dense_index"][entries.columns]
    is_dense = dense_indices >= 0
    values = np.zeros((len(densified), n_rows), np.float32)
    values[dense_indices[is_dense], entries.rows[is_dense]] = entries.values[is_dense]
    return _build_ranked_table(columns, values, n_train, *entry_arrays)._replace(is_sparse=True)


def _sort_entries(
    entries: SparseEntries, n_train: int, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `entry_rows` and `entry_values`, and write their offsets to `columns`."""
    is_query = entries.rows >= n_train
    sizes = np.bincount(entries.columns, minlength=len(columns))
    columns["first_entry"], columns["last_entry"] = sizes.cumsum() - sizes, sizes.cumsum()
    columns["n_entries"] = np.bincount(entries.columns[~is_query], minlength=len(columns))
    group_ids = 2 * entries.columns.astype(np.int64) + is_query
    order = np.argsort((group_ids << 32) + _to_sort_keys(entries.values), kind="stable")
    return entries.rows[order].astype(np.uint32), entries.values[order]


def _build_ranked_table(
    columns: np.ndarray, values: np.ndarray, n: int, rows: np.ndarray, entries: np.ndarray
) -> RankedTable:
    ranks, positions = np.empty((2, len(values), n), np.uint32)
    levels, n_levels = [np.empty(0, np.float32)], 0
    dense, row_indices = np.flatnonzero(columns["dense_index"] >= 0), np.arange(n, dtype=np.uint32)
    step = max(1, _BLOCK_CELLS // n)
    for start in range(0, len(values), step):
        block = slice(start, start + step)
        train = np.ascontiguousarray(values[block, :n])
        cells, is_new = _sort_columns(train)
        ranks[block].ravel()[cells] = is_new.cumsum(axis=1, dtype=np.uint32) - 1
        positions[block].ravel()[cells] = row_indices
        starts = np.flatnonzero(is_new)
        levels.append(train.ravel()[cells.ravel()[starts]])
        columns[dense[block]] = _fill_column_stats(columns[dense[block]], levels[-1], starts, n)
        columns["first_level"][dense[block]] += n_levels
        n_levels += len(starts)
    is_long = n >= _MIN_LONG_ROWS and len(values) <= _MAX_LONG_COLUMNS
    return RankedTable(  # type: ignore[call-arg]
        columns,
        values,
        ranks,
        positions,
        *(  # type: ignore[arg-type]
            transpose_cells(cells) if is_long else np.empty((0, 0), cells.dtype)
            for cells in (values, ranks, positions)
        ),
        _pack_side_bits(columns, values),
        np.concatenate(levels),
        rows,
        entries,
    )


def _pack_side_bits(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `side_bits`, and fill in `has_test_bits`."""
    side_bits = np.zeros((len(values), (values.shape[1] + 7) // 8), np.uint8)
    binary = np.flatnonzero(~np.isnan(columns["binary_threshold"]))
    step = max(1, _BLOCK_CELLS // values.shape[1])
    for start in range(0, len(binary), step):
        features = binary[start : start + step]
        dense_indices = columns["dense_index"][features]
        block = values[dense_indices]
        is_right = block > columns["binary_threshold"][features, None]
        side_bits[dense_indices] = np.packbits(is_right, axis=1, bitorder="little")
        columns["has_test_bits"][features] = ~np.isnan(block).any(axis=1)
    return side_bits


def transpose_cells(cells: np.ndarray) -> np.ndarray:
    """Return `cells.T`, followed by rows of zeros so that a vector can start at any cell."""
    n_columns, n_rows = cells.shape
    transposed = np.zeros((n_rows + LANES, n_columns), cells.dtype)
    for start in range(0, n_rows, _TRANSPOSED_ROWS):
        block = slice(start, min(start + _TRANSPOSED_ROWS, n_rows))
        transposed[block] = cells[:, block].T
    return transposed


def _fill_column_stats(
    columns: np.ndarray, levels: np.ndarray, starts: np.ndarray, n: int
) -> np.ndarray:
    """Fill in `columns` from their `levels`, which begin at `starts` in the sorted values."""
    offsets = np.arange(len(columns) + 1) * n
    bounds = starts.searchsorted(offsets)
    sizes = np.diff(starts, append=offsets[-1])
    first, middle = bounds[:-1], starts.searchsorted(offsets[:-1] + n // 2, side="right") - 1
    columns["first_level"], columns["n_levels"] = first, np.diff(bounds)
    columns["tie_rate"] = np.add.reduceat(sizes * (sizes - 1), first) / max(1, n * (n - 1))
    has_majority = 2 * sizes[middle] > n
    columns["majority"] = np.where(has_majority, levels[middle], np.nan)
    columns["majority_rank"] = np.where(has_majority, middle - first, -1)
    is_close = levels <= np.roll(levels, 1) + FEATURE_THRESHOLD
    is_close[first] = False
    columns["n_close_levels"] = np.add.reduceat(is_close, first, dtype=np.int32)
    low, high = levels[first], levels[bounds[1:] - 1]
    columns["has_missing"] = np.isnan(high)
    is_binary = (columns["n_levels"] == 2) & (high > low + FEATURE_THRESHOLD)
    columns["binary_threshold"] = np.where(
        is_binary, low / np.float64(2) + high / np.float64(2), np.nan
    )
    return columns


def _to_sort_keys(values: np.ndarray) -> np.ndarray:
    """Map float32 `values` to integers with the same order, missing values last."""
    bits = (values + np.float32(0)).view(np.int32)  # Adding zero turns -0.0 into 0.0.
    keys = bits ^ ((bits >> 31) & 0x7FFFFFFF)
    keys[np.isnan(values)] = 0x7FFFFFFF
    return keys.astype(np.int64)


def _sort_columns(train: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return flat indices that sort each column, and a mask of the first of equal values."""
    # Sorting packed (value, index) integers is stable and much faster than `argsort`.
    packed = (_to_sort_keys(train) << 32) | np.arange(train.size).reshape(train.shape)
    packed.sort(axis=1)
    sorted_keys = packed >> 32
    is_new = np.ones(train.shape, np.bool_)
    is_new[:, 1:] = sorted_keys[:, 1:] != sorted_keys[:, :-1]
    return packed & 0xFFFFFFFF, is_new
