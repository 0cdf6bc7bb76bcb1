"""Bounds on the gains of `LANES` features at once, from a row-major copy of the table.

The gain of a split is `S**2 / (left_weight * right_weight)`, where `S` is the sum of one side's
weighted targets, centered on the node's mean. Weights must be integers, and no value missing.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import (
    broadcast_scalar,
    load_vector,
    select_le,
    vadd,
    vdiv,
    vmul,
    vsub,
)
from foldwise._tree.ranked_table import FEATURE_THRESHOLD, RankedTable, transpose_cells
from foldwise._tree.state import EPSILON, Record, SampleStats

# Values in place of a feature's gain.
CONSTANT, NO_SPLIT, UNKNOWN = np.float32(-2), np.float32(-1), np.float32(np.inf)
FLOAT32_EPS = float(np.finfo(np.float32).eps)
MAX_NODE_WEIGHT = 2**24  # Integers up to this sum exactly in float32.
_MAX_L1_NORM = 2.0**31  # of centered targets, in units; half of it bounds each sum


class Block(NamedTuple):
    """`LANES` adjacent columns of row-major `cells`. Lanes past the last column are arbitrary."""

    cells: np.ndarray
    first_column: int


def get_block_cells(table: RankedTable, enabled: bool) -> np.ndarray:
    """Return the row-major values of `table`, or an empty array unless `enabled`."""
    if not enabled:
        return np.empty((0, 0), np.float32)
    return table.values_by_row if len(table.values_by_row) else transpose_cells(table.values)


@jit_inline
def get_float_bits(value: Any) -> Any:
    """Return the bits of a float32, which order nonnegative values and can be reduced in SIMD."""
    return np.float32(value).view(np.int32)


@jit_inline
def _load_row(block: Block, row: Any) -> Any:
    return load_vector(block.cells, row * block.cells.shape[1] + block.first_column)


@jit_inline
def compute_target_unit(node: Record, total: float) -> float:
    """Return a unit in which the L1 norm of the centered targets is at most `_MAX_L1_NORM`."""
    rounding_error = 8 * EPSILON * (node.end - node.start) * node.sq_sum
    sq_deviation = max(node.sq_sum - total * total / node.weight, 0.0) + rounding_error
    return (math.sqrt(node.weight * sq_deviation) + 1e-100) / _MAX_L1_NORM


@jit_inline
def fill_float_terms(
    rows: np.ndarray, sample: SampleStats, mean: float, unit: float, terms: np.ndarray
) -> None:
    """Write the weight and the centered weighted target of each of `rows`, alternately."""
    for i in range(len(rows)):
        weight = sample.weights[rows[i]]
        centered = (sample.weighted_targets[rows[i]] - mean * weight) * (1 / unit)
        terms[np.uint64(2 * i)], terms[np.uint64(2 * i + 1)] = weight, centered


@jit_inline
def bound_gains(
    block: Block,
    rows: np.ndarray,
    terms: np.ndarray,
    thresholds: Any,
    node_weight: float,
    min_samples_leaf: int,
) -> tuple[Any, Any, Any]:
    """Return per lane a lower and an upper bound on the gain, and the row count on the right."""
    zero = weight = centered_sum = size = broadcast_scalar(0.0)
    for i in range(len(rows)):
        values = _load_row(block, rows[i])
        row_weight = broadcast_scalar(terms[np.uint64(2 * i)])
        centered = broadcast_scalar(terms[np.uint64(2 * i + 1)])
        size = vadd(size, select_le(values, thresholds, zero, broadcast_scalar(1.0)))
        weight = vadd(weight, select_le(values, thresholds, zero, row_weight))
        centered_sum = vadd(centered_sum, select_le(values, thresholds, zero, centered))
    magnitude = select_le(zero, centered_sum, centered_sum, vsub(zero, centered_sum))
    error = vmul(vadd(size, broadcast_scalar(8.0)), broadcast_scalar(FLOAT32_EPS * _MAX_L1_NORM))
    low, high = select_le(magnitude, error, zero, vsub(magnitude, error)), vadd(magnitude, error)
    product = vmul(weight, vsub(broadcast_scalar(node_weight), weight))
    left_size = vsub(broadcast_scalar(len(rows)), size)
    min_size = select_le(size, left_size, size, left_size)
    limit, no_split = broadcast_scalar(min_samples_leaf), broadcast_scalar(NO_SPLIT)
    return (
        select_le(limit, min_size, vdiv(vmul(low, low), product), no_split),
        select_le(limit, min_size, vdiv(vmul(high, high), product), no_split),
        size,
    )


@jit_inline
def find_ranges(block: Block, rows: np.ndarray) -> tuple[Any, Any]:
    """Return per lane the minimum and the maximum value of `rows`."""
    minima, maxima = broadcast_scalar(math.inf), broadcast_scalar(-math.inf)
    for row in rows:
        values = _load_row(block, row)
        minima = select_le(values, minima, values, minima)
        maxima = select_le(values, maxima, maxima, values)
    return minima, maxima


@jit_inline
def mark_constants(block: Block, rows: np.ndarray, gains: Any) -> Any:
    """Return `gains`, with CONSTANT in the lanes of constant features."""
    minima, maxima = find_ranges(block, rows)
    limit = vadd(minima, broadcast_scalar(FEATURE_THRESHOLD))
    return select_le(maxima, limit, broadcast_scalar(CONSTANT), gains)


@jit_inline
def bound_all_thresholds(
    block: Block,
    rows: np.ndarray,
    terms: np.ndarray,
    node_weight: float,
    min_samples_leaf: int,
) -> tuple[Any, Any]:
    """Return per lane an upper bound on the best gain, and the number of pairs of equal values.

    Each row's values serve as thresholds, so the time is quadratic in the number of rows.
    """
    max_gain = broadcast_scalar(NO_SPLIT)
    tie_counts = broadcast_scalar(len(rows) * (len(rows) - 1) // 2)
    for row in rows:
        _, gain, size = bound_gains(
            block, rows, terms, _load_row(block, row), node_weight, min_samples_leaf
        )
        max_gain, tie_counts = select_le(gain, max_gain, max_gain, gain), vsub(tie_counts, size)
    return mark_constants(block, rows, max_gain), tie_counts


@jit_inline
def bound_binary_features(
    block: Block,
    rows: np.ndarray,
    terms: np.ndarray,
    lower_levels: np.ndarray,
    node_weight: float,
    min_samples_leaf: int,
) -> Any:
    """Return per lane an upper bound on the gain, or UNKNOWN if the feature is not binary."""
    thresholds, unknown = load_vector(lower_levels, block.first_column), broadcast_scalar(UNKNOWN)
    _, gain, size = bound_gains(block, rows, terms, thresholds, node_weight, min_samples_leaf)
    gain = select_le(size, broadcast_scalar(0.0), broadcast_scalar(CONSTANT), gain)
    gain = select_le(broadcast_scalar(len(rows)), size, broadcast_scalar(CONSTANT), gain)
    return select_le(unknown, thresholds, unknown, gain)
