"""Lower bounds on the absolute loss of every split, computed without branches.

A side's loss is at least its smallest sum of distances to one of `LANES` quantiles of the node's
targets, if a row counts as 0 for the two quantiles around it. Between two quantiles, the other
rows' distances are linear in the median. With at most `LANES` rows, the bound is the loss.
"""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import (
    LANES,
    broadcast_scalar,
    load_vector,
    select_le,
    store_vector,
    to_int64,
    vadd,
    vmul,
    vsub,
)
from foldwise._tree.general.absolute_losses import SortedTargets
from foldwise._tree.histogram.cells import compile_as


def _lower_minimum(_: Any, vector: Any) -> Any:
    from llvmlite import ir
    from numba import types

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = args[0]
        while (size := lanes.type.count // 2) > 0:
            indices = ir.VectorType(ir.IntType(32), size)
            low, high = (
                builder.shuffle_vector(lanes, lanes, indices(list(range(start, start + size))))
                for start in (0, size)
            )
            lanes = builder.select(builder.fcmp_ordered("<", low, high), low, high)
        return builder.extract_element(lanes, ir.IntType(32)(0))

    return types.float32(vector), generate_code


@compile_as(_lower_minimum)
def _find_minimum(vector: Any) -> Any:
    return vector.min()


@jit_inline
def fill_distances(
    targets: SortedTargets, sorted_rows: np.ndarray, quantiles: np.ndarray, distances: np.ndarray
) -> float:
    """Write each row's weighted distances, and return their unit: the range of the targets."""
    values, last = targets.values, len(sorted_rows) - 1
    unit = values[last] - values[0]
    divisor = unit if unit > 0 else 1.0
    for lane in range(LANES):
        quantiles[lane + 1] = (values[np.uint64(lane * last // (LANES - 1))] - values[0]) / divisor
    quantiles[0], quantiles[LANES + 1] = quantiles[1], quantiles[LANES]
    below, above = load_vector(quantiles, 0), load_vector(quantiles, 2)
    centers, zeros = load_vector(quantiles, 1), broadcast_scalar(np.float32(0))
    for slot in range(len(sorted_rows)):
        value = broadcast_scalar(np.float32((values[slot] - values[0]) / divisor))
        distance = select_le(above, value, vsub(value, centers), zeros)
        distance = select_le(value, below, vsub(centers, value), distance)
        weight = broadcast_scalar(np.float32(targets.weights[slot]))
        store_vector(distances, LANES * to_int64(sorted_rows[slot]), vmul(distance, weight))
    return float(unit)


@jit_inline
def add_bounds(rows: np.ndarray, distances: np.ndarray, unit: float, bounds: np.ndarray) -> None:
    """Add the bounds for both sides of each split position to `bounds[position]`."""
    left = right = broadcast_scalar(np.float32(0))
    for size in range(1, len(rows)):
        position = np.uint64(len(rows) - size)
        left = vadd(left, load_vector(distances, LANES * to_int64(rows[np.uint64(size - 1)])))
        right = vadd(right, load_vector(distances, LANES * to_int64(rows[position])))
        bounds[np.uint64(size)] += unit * _find_minimum(left)
        bounds[position] += unit * _find_minimum(right)
