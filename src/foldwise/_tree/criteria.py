"""Node sums and impurities, with scikit-learn's order of floating-point operations."""

import math

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.state import (
    BINARY_GINI,
    GINI,
    INTEGER_GINI,
    SQUARED,
    Record,
    SampleStats,
    SplitBuffers,
)

_LN_2 = math.log(2.0)


@jit_inline
def copy_into(source: np.ndarray, target: np.ndarray) -> None:
    """Copy to the start of `target`. Slice assignment would allocate to handle overlap."""
    for i in range(len(source)):
        target[i] = source[i]


@jit_inline
def fill_zeros(array: np.ndarray) -> None:
    for i in range(len(array)):
        array[i] = 0


@jit_inline
def compute_node_sums(
    rows: np.ndarray, sample: SampleStats, node: Record, sums: np.ndarray
) -> None:
    weight = total = sq_sum = max_abs_target = 0.0
    if len(sums) == 1:
        for row in rows:
            weighted_target, target = sample.weighted_targets[row], sample.targets[row]
            weight += sample.weights[row]
            total += weighted_target
            sq_sum += weighted_target * target
            max_abs_target = max(max_abs_target, abs(target))
        sums[0] = total
    else:
        fill_zeros(sums)
        for row in rows:
            row_weight, class_weight = sample.weights[row], sums[sample.labels[row]]
            weight += row_weight
            sq_sum += row_weight * (class_weight + class_weight + row_weight)
            sums[sample.labels[row]] = class_weight + row_weight
    node.weight, node.sq_sum, node.max_abs_target = weight, sq_sum, max_abs_target


@jit_inline
def add_items(
    items: np.ndarray, reverse: bool, sample: SampleStats, sums: np.ndarray, weight: float
) -> float:
    """Add `items` to `sums` and `weight`, or subtract them if `reverse`. Return the weight."""
    sign = -1.0 if reverse else 1.0
    start, step = (len(items) - 1, -1) if reverse else (0, 1)
    if len(sums) == 1:
        total = sums[0]
        for i in range(len(items)):
            item = items[np.uint64(start + i * step)]
            weight += sign * sample.weights[item]
            total += sign * sample.weighted_targets[item]
        sums[0] = total
    else:
        for i in range(len(items)):
            item = items[np.uint64(start + i * step)]
            weight += sign * sample.weights[item]
            sums[sample.labels[item]] += sign * sample.weights[item]
    return weight


@jit_inline
def update_left_sums(
    items: np.ndarray,
    old_pos: int,
    new_pos: int,
    sample: SampleStats,
    node: Record,
    sums: np.ndarray,
    left: np.ndarray,
    weight: float,
) -> float:
    """Update `left` from split position `old_pos` to `new_pos`, from the nearer end."""
    reverse = new_pos - old_pos > len(items) - new_pos
    if reverse:
        copy_into(sums, left)
        weight = node.weight
        old_pos, new_pos = new_pos, len(items)
    return add_items(items[old_pos:new_pos], reverse, sample, left, weight)


@jit_inline
def compute_impurity(criterion: int, sums: np.ndarray, weight: float, sq_sum: float) -> float:
    if criterion == SQUARED:
        mean = sums[0] / weight
        return sq_sum / weight - mean * mean
    if criterion == BINARY_GINI:
        negative_weight = weight - sums[0]
        return 1.0 - (negative_weight * negative_weight + sums[0] * sums[0]) / (weight * weight)
    if criterion == INTEGER_GINI:
        return 1.0 - sq_sum / (weight * weight)
    total = 0.0
    if criterion == GINI:
        for count in sums:
            total += count * count
        return 1.0 - total / (weight * weight)
    for count in sums:
        if count > 0.0:
            fraction = count / weight
            total -= fraction * (math.log(fraction) / _LN_2)
    return total


@jit_inline
def update_right_sums(sums: np.ndarray, buffers: SplitBuffers) -> None:
    for i in range(len(sums)):
        buffers.right[i] = sums[i] - buffers.left[i]


@jit_inline
def compute_squared_proxy(left: float, weight: float, total: float, node_weight: float) -> float:
    """Return the SQUARED proxy improvement for the sum `left` and `weight` of the left side."""
    right = total - left
    return left * left / weight + right * right / (node_weight - weight)


@jit_inline
def compute_proxy_improvement(
    criterion: int, node: Record, sums: np.ndarray, buffers: SplitBuffers, weight: float
) -> float:
    """Return the proxy impurity improvement for left sums `buffers.left` and left `weight`."""
    right_weight = node.weight - weight
    if criterion == SQUARED:
        return compute_squared_proxy(buffers.left[0], weight, sums[0], node.weight)
    update_right_sums(sums, buffers)
    criterion = GINI if criterion == INTEGER_GINI else criterion
    left_impurity = compute_impurity(criterion, buffers.left, weight, 0.0)
    return (
        -right_weight * compute_impurity(criterion, buffers.right, right_weight, 0.0)
        - weight * left_impurity
    )


@jit_inline
def compute_integer_gini_proxy(candidate: Record, node_weight: float) -> float:
    """Return the INTEGER_GINI proxy improvement from the squared sums in `candidate`."""
    right_weight = node_weight - candidate.weight
    left_impurity = 1.0 - candidate.weighted_sum / (candidate.weight * candidate.weight)
    return (
        -right_weight * (1.0 - candidate.right_sq_sum / (right_weight * right_weight))
        - candidate.weight * left_impurity
    )
