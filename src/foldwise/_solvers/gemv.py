"""Products of a dense matrix with one vector per SIMD lane, rounded as by OpenBLAS's `dgemv`.

The order of operations is that of its AVX2 kernels. Other builds differ, so a caller must first
compare the results with NumPy's on its own matrix. Rows beyond a multiple of 4 go through NumPy.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.matrices import read_lane, write_lane
from foldwise._solvers.routines import Routines, multiply_dense
from foldwise._solvers.simd import broadcast_lanes, load_lanes, multiply_add, store_lanes

BLOCK_SIZE = 4


class LastRows(NamedTuple):
    """A block of zero rows, followed by the rows beyond the last full block."""

    values: np.ndarray  # flat
    row_buffer: np.ndarray
    feature_buffer: np.ndarray
    routines: Routines


@jit_kernel
def multiply_both_ways(
    X: np.ndarray, last: LastRows, source: np.ndarray, scores: np.ndarray, out: np.ndarray
) -> None:
    """Write `scores = X @ source` and `out = X.T @ scores`, for a comparison with NumPy."""
    multiply_lanes(X, last, source, scores)
    multiply_transposed_lanes(X, last, scores, out)


@jit_function
def multiply_lanes(X: np.ndarray, last: LastRows, source: np.ndarray, out: np.ndarray) -> None:
    """Write `X @ source`. All arrays are flat, and the last two have `LANE_COUNT` columns."""
    count = len(last.feature_buffer)
    blocked_count, row_count = count & -BLOCK_SIZE, (len(out) // LANE_COUNT) & -BLOCK_SIZE
    for row in range(0, row_count, 2):
        first, second, zero = X[row * count :], X[(row + 1) * count :], broadcast_lanes(0.0)
        first_sums = second_sums = (zero, zero, zero, zero)
        for block in range(blocked_count // BLOCK_SIZE):
            first_sums = _add_block(first_sums, first, source, BLOCK_SIZE * block)
            second_sums = _add_block(second_sums, second, source, BLOCK_SIZE * block)
        store_lanes(out, LANE_COUNT * row, _finish_row(first_sums, first, source, count))
        store_lanes(out, LANE_COUNT * (row + 1), _finish_row(second_sums, second, source, count))
    for lane in range(LANE_COUNT * (len(last.row_buffer) > BLOCK_SIZE)):
        read_lane(source, lane, last.feature_buffer)
        sizes, scores = (len(last.row_buffer), count, 1), last.row_buffer
        multiply_dense(
            last.routines, last.values, last.feature_buffer, scores, sizes, (False, False)
        )
        write_lane(scores[BLOCK_SIZE:], out[LANE_COUNT * row_count :], lane)


@jit_inline
def _add_block(sums: Any, row: np.ndarray, source: np.ndarray, j: int) -> Any:
    return (
        multiply_add(row[j], load_lanes(source, LANE_COUNT * j), sums[0]),
        multiply_add(row[j + 1], load_lanes(source, LANE_COUNT * (j + 1)), sums[1]),
        multiply_add(row[j + 2], load_lanes(source, LANE_COUNT * (j + 2)), sums[2]),
        multiply_add(row[j + 3], load_lanes(source, LANE_COUNT * (j + 3)), sums[3]),
    )


@jit_inline
def _finish_row(sums: Any, row: np.ndarray, source: np.ndarray, count: int) -> Any:
    total, j = (sums[0] + sums[2]) + (sums[1] + sums[3]), count & -BLOCK_SIZE
    if j == count:
        return total
    if j + 1 == count:
        return multiply_add(row[j], load_lanes(source, LANE_COUNT * j), total)
    rest = row[j + 1] * load_lanes(source, LANE_COUNT * (j + 1))
    rest = multiply_add(row[j], load_lanes(source, LANE_COUNT * j), rest)
    if j + 3 == count:
        rest = multiply_add(row[j + 2], load_lanes(source, LANE_COUNT * (j + 2)), rest)
    return total + rest


@jit_function
def multiply_transposed_lanes(
    X: np.ndarray, last: LastRows, source: np.ndarray, out: np.ndarray
) -> None:
    """Write `X.T @ source`, with the layouts of `multiply_lanes`."""
    count = len(last.feature_buffer)
    blocked_count, row_count = count & -BLOCK_SIZE, (len(source) // LANE_COUNT) & -BLOCK_SIZE
    out[:] = 0.0
    for row in range(0, row_count, BLOCK_SIZE):
        x0, x1 = X[row * count :], X[(row + 1) * count :]
        x2, x3 = X[(row + 2) * count :], X[(row + 3) * count :]
        s0, s1 = load_lanes(source, LANE_COUNT * row), load_lanes(source, LANE_COUNT * (row + 1))
        s2 = load_lanes(source, LANE_COUNT * (row + 2))
        s3 = load_lanes(source, LANE_COUNT * (row + 3))
        for j in range(blocked_count):
            block = multiply_add(x2[j], s2, x0[j] * s0) + multiply_add(x3[j], s3, x1[j] * s1)
            store_lanes(out, LANE_COUNT * j, load_lanes(out, LANE_COUNT * j) + block)
        for j in range(blocked_count, count):
            total = load_lanes(out, LANE_COUNT * j) + x0[j] * s0 + x1[j] * s1
            store_lanes(out, LANE_COUNT * j, total + x2[j] * s2 + x3[j] * s3)
    # With the sums so far as its first row and a factor of 1, the small product continues them.
    factors, sizes = last.row_buffer, (1, len(last.row_buffer), count)
    for lane in range(LANE_COUNT * (len(factors) > BLOCK_SIZE)):
        read_lane(out, lane, last.values[:count])
        factors[:BLOCK_SIZE], factors[0] = 0.0, 1.0
        read_lane(source[LANE_COUNT * row_count :], lane, factors[BLOCK_SIZE:])
        multiply_dense(
            last.routines, factors, last.values, last.feature_buffer, sizes, (True, False)
        )
        write_lane(last.feature_buffer, out, lane)
