"""Builds a `BinnedTable` from codes, or from dense or sparse values."""

from typing import Any

import numpy as np
from scipy import sparse

from foldwise._tree.histogram.binning import find_codes
from foldwise._tree.histogram.state import MISSING, BinnedTable

_CHUNK_CELLS = 2**18
_MIN_DENSITY = 1 / 16  # A feature of a sparse matrix is stored as a column from this density.


def compute_offsets(sizes: Any) -> np.ndarray:
    """Return the int64 start of each of consecutive ranges, followed by the end of the last."""
    return np.concatenate([[0], np.cumsum(sizes)], dtype=np.int64, casting="unsafe")


def make_table(columns: np.ndarray, n_codes: np.ndarray, n_train: int) -> BinnedTable:
    """Return the table of (n_features, n_rows) codes. `n_codes` includes `MISSING`."""
    no_entries = sparse.csc_array(columns.shape[::-1], dtype=np.uint16)
    n_features = len(columns)
    return _assemble_table(
        columns, np.arange(n_features), no_entries, np.zeros(n_features), n_codes, n_train
    )


def bin_features(
    X: Any, query: Any, edges: np.ndarray, edge_offsets: np.ndarray, implicit_value: float = np.nan
) -> BinnedTable:
    """Bin arrays or CSR matrices. A feature's code is 1 plus the number of its edges <= the value.

    The edges of each feature are ascending. `implicit_value` is that of absent sparse entries.
    """
    edges, edge_offsets = edges.astype(np.float64), edge_offsets.astype(np.int64)
    n_codes, (n_train, n_features) = np.diff(edge_offsets) + 2, X.shape

    def convert_values(values: np.ndarray, value_offsets: np.ndarray) -> np.ndarray:
        values = np.ascontiguousarray(values, np.float64)
        codes = np.empty(values.shape, np.uint16)
        offsets = value_offsets.astype(np.int64)
        find_codes(values.ravel(), offsets, edges, edge_offsets, codes.ravel())
        return codes

    if not sparse.issparse(X):
        columns = np.empty((n_features, n_train + len(query)), np.uint16)
        step = max(64, _CHUNK_CELLS // n_features)
        for part, output in ((X, columns[:, :n_train]), (query, columns[:, n_train:])):
            for start in range(0, len(part), step):
                chunk = part[start : start + step]
                offsets = np.arange(n_features + 1) * len(chunk)
                output[:, start : start + step] = convert_values(chunk.T, offsets)
        return make_table(columns, n_codes, n_train)
    entries = sparse.csc_array(sparse.vstack([X, query], format="csr"))
    entries.data = convert_values(entries.data, entries.indptr)
    default_codes = convert_values(np.full(n_features, implicit_value), np.arange(n_features + 1))
    return _make_sparse_table(entries, default_codes, n_codes, n_train)


def _make_sparse_table(
    entries: Any, default_codes: np.ndarray, n_codes: np.ndarray, n_train: int
) -> BinnedTable:
    n_rows, sizes = entries.shape[0], np.diff(entries.indptr)
    is_dense = sizes >= _MIN_DENSITY * n_rows
    columns = np.repeat(default_codes[is_dense, None], n_rows, axis=1)
    for column, feature in zip(columns, np.flatnonzero(is_dense), strict=True):
        stored = slice(*entries.indptr[feature : feature + 2])
        column[entries.indices[stored]] = entries.data[stored]
    is_kept = np.repeat(~is_dense, sizes)
    offsets = compute_offsets(np.where(is_dense, 0, sizes))
    rest = sparse.csc_array(
        (entries.data[is_kept], entries.indices[is_kept], offsets), entries.shape
    )
    column_indices = np.where(is_dense, is_dense.cumsum() - 1, -1)
    return _assemble_table(columns, column_indices, rest, default_codes, n_codes, n_train)


def _assemble_table(
    columns: np.ndarray,
    column_indices: np.ndarray,
    entries: Any,
    default_codes: np.ndarray,
    n_codes: np.ndarray,
    n_train: int,
) -> BinnedTable:
    code_offsets = compute_offsets(n_codes)
    table = BinnedTable(
        n_train,
        columns.shape[1],
        code_offsets,
        np.zeros(code_offsets[-1], np.int64),
        np.ascontiguousarray(columns, np.uint16),
        column_indices.astype(np.int64),
        default_codes.astype(np.uint16),
        entries.indptr.astype(np.int64),
        entries.indices.astype(np.uint32),
        entries.data,
    )
    _count_codes(table)
    return table


def count_missing(table: BinnedTable) -> int:
    """Return the number of missing values in the training rows."""
    return int(table.code_counts[table.code_offsets[:-1] + MISSING].sum())


def list_training_entries(table: BinnedTable) -> tuple[np.ndarray, np.ndarray]:
    """Return the row and the index into per-code arrays of each training entry of `table`."""
    indices = np.repeat(table.code_offsets[:-1], np.diff(table.entry_offsets)) + table.entry_codes
    is_training = table.entry_rows < table.n_train
    return table.entry_rows[is_training], indices[is_training]


def _count_codes(table: BinnedTable) -> None:
    counts, starts = table.code_counts, table.code_offsets[:-1]
    counts += np.bincount(list_training_entries(table)[1], minlength=len(counts))
    for column, start in zip(table.columns, starts[table.column_indices >= 0], strict=True):
        column_counts = np.bincount(column[: table.n_train])
        counts[start : start + len(column_counts)] = column_counts
    counts[starts + table.default_codes] += table.n_train - np.add.reduceat(counts, starts)
