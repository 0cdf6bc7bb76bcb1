"""Matrix products that sum each row from left to right, as liblinear and `scipy.sparse` do."""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_fastmath, jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.simd import broadcast_lanes, load_lanes, store_lanes

SLICE_HEIGHT = 4


class RowMatrix(NamedTuple):
    """A CSR matrix with uint32 offsets and indices. Without `indices`, every row is full."""

    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray


class SlicedMatrix(NamedTuple):
    """Slices of `SLICE_HEIGHT` rows of similar length, interleaved and padded with zeros.

    A row's sum is a chain of dependent additions. The rows of a slice hide each other's latency.
    Without `indices`, every row is full, and only products with `LANE_COUNT` columns are supported.
    """

    rows: np.ndarray  # the row indices of each slice
    starts: np.ndarray  # the offset of each slice, then the total length
    indices: np.ndarray
    values: np.ndarray


@jit_kernel
def fill_slices(source: RowMatrix, matrix: SlicedMatrix, is_reversed: bool) -> None:
    """Copy the entries of `source` to the zeroed `matrix`, optionally from right to left."""
    for index in range(len(matrix.rows)):
        row = matrix.rows[index]
        start, stop = to_int64(source.starts[row]), to_int64(source.starts[row + 1])
        offset = matrix.starts[index // SLICE_HEIGHT] + index % SLICE_HEIGHT
        for rank in range(stop - start):
            entry = stop - 1 - rank if is_reversed else start + rank
            matrix.indices[offset + SLICE_HEIGHT * rank] = source.indices[entry]
            matrix.values[offset + SLICE_HEIGHT * rank] = source.values[entry]


@jit_function
def multiply_sliced(matrix: SlicedMatrix, source: np.ndarray, out: np.ndarray, width: int) -> None:
    """Write `matrix @ source`. Both arrays are flat, with `width` 1 or `LANE_COUNT` columns."""
    if width == 1:
        _multiply_vector(matrix, source, out)
    elif len(matrix.indices):
        _multiply_lanes(matrix, source, out)
    else:
        _multiply_full_rows(matrix, source, out)


@jit_inline
def _multiply_vector(matrix: SlicedMatrix, source: np.ndarray, out: np.ndarray) -> None:
    rows, starts, indices, values = matrix
    for index in range(len(starts) - 1):
        a = b = c = d = 0.0
        for offset in range(starts[index] // SLICE_HEIGHT, starts[index + 1] // SLICE_HEIGHT):
            entry = SLICE_HEIGHT * np.uint32(offset)
            a += values[entry] * source[indices[entry]]
            b += values[entry + 1] * source[indices[entry + 1]]
            c += values[entry + 2] * source[indices[entry + 2]]
            d += values[entry + 3] * source[indices[entry + 3]]
        first = SLICE_HEIGHT * index
        out[rows[first]], out[rows[first + 1]] = a, b
        out[rows[first + 2]], out[rows[first + 3]] = c, d


@jit_inline
def _multiply_lanes(matrix: SlicedMatrix, source: np.ndarray, out: np.ndarray) -> None:
    rows, starts, indices, values = matrix
    for index in range(len(starts) - 1):
        a = b = c = d = broadcast_lanes(0.0)
        for offset in range(starts[index] // SLICE_HEIGHT, starts[index + 1] // SLICE_HEIGHT):
            entry = SLICE_HEIGHT * np.uint32(offset)
            a = a + values[entry] * load_lanes(source, LANE_COUNT * indices[entry])
            b = b + values[entry + 1] * load_lanes(source, LANE_COUNT * indices[entry + 1])
            c = c + values[entry + 2] * load_lanes(source, LANE_COUNT * indices[entry + 2])
            d = d + values[entry + 3] * load_lanes(source, LANE_COUNT * indices[entry + 3])
        _store_slice(rows, index, (a, b, c, d), out)


@jit_inline
def _multiply_full_rows(matrix: SlicedMatrix, source: np.ndarray, out: np.ndarray) -> None:
    for index in range(len(matrix.starts) - 1):
        a = b = c = d = broadcast_lanes(0.0)
        values = matrix.values[matrix.starts[index] : matrix.starts[index + 1]]
        for column in range(len(values) // SLICE_HEIGHT):
            entry, factor = SLICE_HEIGHT * column, load_lanes(source, LANE_COUNT * column)
            a, b = a + values[entry] * factor, b + values[entry + 1] * factor
            c, d = c + values[entry + 2] * factor, d + values[entry + 3] * factor
        _store_slice(matrix.rows, index, (a, b, c, d), out)


@jit_inline
def _store_slice(rows: np.ndarray, index: int, sums: tuple[Any, ...], out: np.ndarray) -> None:
    for offset in range(SLICE_HEIGHT):
        store_lanes(out, LANE_COUNT * rows[SLICE_HEIGHT * index + offset], sums[offset])


@jit_function
def write_lane(values: np.ndarray, lanes: np.ndarray, lane: int) -> None:
    lane_count = len(lanes) // len(values)
    for i in range(len(values)):
        lanes[np.uint32(i * lane_count + lane)] = values[i]


@jit_function
def read_lane(lanes: np.ndarray, lane: int, out: np.ndarray) -> None:
    lane_count = len(lanes) // len(out)
    for i in range(len(out)):
        out[i] = lanes[np.uint32(i * lane_count + lane)]


@jit_function
def scale_slices(matrix: SlicedMatrix, factors: np.ndarray, out: np.ndarray) -> None:
    """Write the values of `matrix`, each times the factor of its row."""
    for index in range(len(matrix.starts) - 1):
        for entry in range(matrix.starts[index], matrix.starts[index + 1]):
            row = matrix.rows[SLICE_HEIGHT * index + entry % SLICE_HEIGHT]
            out[entry] = factors[row] * matrix.values[entry]


@jit_inline
def add_row_product(
    total: float, matrix: RowMatrix, row: int, vector: np.ndarray, is_sequential: bool
) -> float:
    """Return `total + matrix[row] @ vector`. A sum that is not sequential is faster."""
    start, stop = matrix.starts[row], matrix.starts[row + 1]
    values = matrix.values[start:stop]
    if not len(matrix.indices):
        if not is_sequential:
            return total + compute_unordered_dot(values, vector)
        for entry in range(len(values)):
            total += values[entry] * vector[entry]
        return total
    indices, pair_count, odd_total = matrix.indices[start:stop], 0, 0.0
    if not is_sequential:
        pair_count = len(values) >> 1
        for pair in range(pair_count):
            total += values[2 * pair] * vector[indices[2 * pair]]
            odd_total += values[2 * pair + 1] * vector[indices[2 * pair + 1]]
    for entry in range(2 * pair_count, len(values)):
        total += values[entry] * vector[indices[entry]]
    return total + odd_total


@jit_fastmath
def compute_unordered_dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_inline
def add_scaled_row(factor: float, matrix: RowMatrix, row: int, out: np.ndarray) -> None:
    start, stop = matrix.starts[row], matrix.starts[row + 1]
    values = matrix.values[start:stop]
    if len(matrix.indices):
        indices = matrix.indices[start:stop]
        for entry in range(len(values)):
            out[indices[entry]] += factor * values[entry]
    else:
        for entry in range(len(values)):
            out[entry] += factor * values[entry]
