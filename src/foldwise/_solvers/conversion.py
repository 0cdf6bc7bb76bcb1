"""Converts arrays and `scipy.sparse` matrices to the formats of `matrices`."""

from typing import Any

import numpy as np
from scipy import sparse

from foldwise._solvers.matrices import SLICE_HEIGHT, RowMatrix, SlicedMatrix, fill_slices

#: The most stored values per matrix. With padding, their offsets fit in 32 bits.
MAX_STORED_VALUES = 2**29
_CACHE_LINE_SIZE = 64


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return float64 zeros that start at a cache line, so that no SIMD load spans two."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + _CACHE_LINE_SIZE // 8)
    start = -buffer.ctypes.data % _CACHE_LINE_SIZE // 8
    return buffer[start : start + size].reshape(shape)


def to_csr(X: np.ndarray, keep_zeros: bool = False) -> sparse.csr_array:
    """Convert a dense array, several times faster than `csr_array` does."""
    is_stored = np.ones(X.shape, dtype=bool) if keep_zeros else X != 0
    starts = np.concatenate([[0], np.cumsum(is_stored.sum(axis=1))]).astype(np.int32)
    entries = np.flatnonzero(is_stored)
    indices = np.tile(np.arange(X.shape[1], dtype=np.int32), len(X)).take(entries)
    return sparse.csr_array((X.take(entries), indices, starts), X.shape)


def to_row_matrix(matrix: Any) -> RowMatrix:
    """Convert a dense array or a CSR matrix, or the transpose of a CSC matrix."""
    if sparse.issparse(matrix):
        starts, indices, values = matrix.indptr, matrix.indices, matrix.data
    else:
        starts, indices, values = np.arange(len(matrix) + 1) * matrix.shape[1], np.empty(0), matrix
    values = np.ascontiguousarray(values, np.float64).ravel()
    return RowMatrix(starts.astype(np.uint32), indices.astype(np.uint32), values)


def to_sliced_matrix(matrix: Any, is_reversed: bool = False) -> SlicedMatrix:
    """Convert a CSR matrix, or the transpose of a CSC matrix."""
    lengths = np.diff(matrix.indptr)
    rows = np.argsort(lengths.astype(np.min_scalar_type(lengths.max())), kind="stable")
    rows = np.concatenate([np.repeat(rows[:1], -len(rows) % SLICE_HEIGHT), rows])
    sizes = SLICE_HEIGHT * lengths[rows[SLICE_HEIGHT - 1 :: SLICE_HEIGHT]].astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(sizes)])
    sliced = SlicedMatrix(
        rows.astype(np.uint32), starts, np.zeros(starts[-1], np.uint32), np.zeros(starts[-1])
    )
    fill_slices(to_row_matrix(matrix), sliced, is_reversed)
    return sliced


def to_full_sliced_matrix(X: np.ndarray) -> SlicedMatrix:
    rows = np.minimum(np.arange(len(X) + -len(X) % SLICE_HEIGHT), len(X) - 1).astype(np.uint32)
    slices = X[rows].reshape(-1, SLICE_HEIGHT, X.shape[1]).mT
    starts = np.arange(len(slices) + 1, dtype=np.int64) * slices[0].size
    return SlicedMatrix(rows, starts, np.empty(0, np.uint32), slices.flatten())


def make_empty_sliced_matrix() -> SlicedMatrix:
    indices = np.empty(0, np.uint32)
    return SlicedMatrix(indices, np.zeros(1, np.int64), indices, np.empty(0))
