"""Fast passes over sorted items that select the few thresholds to evaluate exactly.

Gains are estimated without divisions or logarithms. Rounding breaks ties between equal gains, so
every split within the estimation error of the best one becomes a candidate.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.criteria import fill_zeros
from foldwise._tree.ranked_table import FEATURE_THRESHOLD
from foldwise._tree.state import (
    ENTROPY,
    EPSILON,
    GINI,
    INTEGER_GINI,
    Record,
    SampleStats,
    SplitBuffers,
)


class SortedItems(NamedTuple):
    """A node's items sorted by one feature, and the positions that `min_samples_leaf` allows."""

    items: np.ndarray
    values: np.ndarray  # per item
    min_pos: int  # number of items on the left
    max_pos: int


@jit_inline
def is_valid_split(sequence: SortedItems, pos: int) -> bool:
    """Return whether a threshold can separate the first `pos` items from the others."""
    lower = sequence.values[sequence.items[np.uint64(pos - 1)]]
    upper = sequence.values[sequence.items[np.uint64(pos)]]
    return (pos >= sequence.min_pos) & (lower == lower) & (not upper <= lower + FEATURE_THRESHOLD)


@jit_inline
def bound_gain_error(node: Record, settings: Record) -> float:
    """Return a conservative bound on the rounding error of estimated and exact gains."""
    rounding = 64 * EPSILON * (node.end - node.start)
    if settings.criterion == ENTROPY:
        return 64 * rounding * node.weight
    if (settings.criterion == GINI) | (settings.criterion == INTEGER_GINI):
        return rounding * node.weight * (1 + node.weight / settings.min_weight)
    return rounding * node.max_abs_target * node.max_abs_target


@jit_inline
def _set_candidate(
    candidate: Record, size: int, gain: float, weight: float, weighted_sum: float
) -> None:
    candidate.size = size
    candidate.gain = gain
    candidate.weight = weight
    candidate.weighted_sum = weighted_sum


@jit_inline
def prefilter_by_means(
    sequence: SortedItems,
    sample: SampleStats,
    node_weight: float,
    total: float,
    buffers: SplitBuffers,
    best: Record,
) -> int:
    """Select candidates by the difference of means, which also ranks binary Gini splits."""
    mean, min_gain, gain_error = total / node_weight, best.min_gain, best.gain_error
    weight = weighted_sum = 0.0
    n_candidates = 0
    for i in range(sequence.max_pos):
        item = sequence.items[i]
        weight += sample.weights[item]
        weighted_sum += sample.weighted_targets[item]
        centered_sum, weight_product = weighted_sum - mean * weight, weight * (node_weight - weight)
        if centered_sum * centered_sum >= min_gain * weight_product and is_valid_split(
            sequence, i + 1
        ):
            gain = centered_sum * centered_sum / weight_product
            _set_candidate(buffers.candidates[n_candidates], i + 1, gain, weight, weighted_sum)
            n_candidates += 1
            min_gain = max(min_gain, gain - gain_error)
    best.min_gain = min_gain
    return n_candidates


@jit_inline
def prefilter_by_gini(
    sequence: SortedItems,
    sample: SampleStats,
    node: Record,
    sums: np.ndarray,
    buffers: SplitBuffers,
    best: Record,
) -> int:
    """Select candidates by the sums of squared class weights, updated incrementally."""
    min_gain = best.min_gain
    gain_error = best.gain_error
    node_weight = node.weight
    right_sq_sum = node.sq_sum
    weight = left_sq_sum = 0.0
    fill_zeros(buffers.left)
    n_candidates = 0
    for i in range(sequence.max_pos):
        item = sequence.items[i]
        label, item_weight = sample.labels[item], sample.weights[item]
        class_weight = buffers.left[label]
        buffers.left[label] = class_weight + item_weight
        change = item_weight * (class_weight + class_weight + item_weight)
        left_sq_sum += change
        right_sq_sum += change - (item_weight + item_weight) * sums[label]
        weight += item_weight
        right_weight = node_weight - weight
        purity = left_sq_sum * right_weight + right_sq_sum * weight
        weight_product = weight * right_weight
        if purity >= min_gain * weight_product and is_valid_split(sequence, i + 1):
            _set_candidate(
                buffers.candidates[n_candidates],
                i + 1,
                purity / weight_product,
                weight,
                left_sq_sum,
            )
            buffers.candidates[n_candidates].right_sq_sum = right_sq_sum
            n_candidates += 1
            min_gain = max(min_gain, purity / weight_product - gain_error)
    best.min_gain = min_gain
    return n_candidates


@jit_inline
def _sum_x_log_x(left_weight: float, total_weight: float, x_log_x: np.ndarray) -> float:
    right_weight = total_weight - left_weight
    if len(x_log_x):
        return x_log_x[np.uint32(left_weight)] + x_log_x[np.uint32(right_weight)]
    return left_weight * math.log(left_weight) + (
        right_weight * math.log(right_weight) if right_weight > 0.0 else 0.0
    )


@jit_inline
def estimate_entropy_gain(
    weight: float, node_weight: float, sums: np.ndarray, buffers: SplitBuffers
) -> float:
    """Return the gain of `prefilter_by_entropy` for `buffers.left`. It requires `x_log_x`."""
    gain = -_sum_x_log_x(weight, node_weight, buffers.x_log_x)
    for label in range(len(sums)):
        gain += _sum_x_log_x(buffers.left[label], sums[label], buffers.x_log_x)
    return gain


@jit_inline
def prefilter_by_entropy(
    sequence: SortedItems,
    sample: SampleStats,
    node_weight: float,
    sums: np.ndarray,
    buffers: SplitBuffers,
    best: Record,
) -> int:
    """Select candidates by the sum of x log x over class weights, updated incrementally."""
    min_gain, gain_error, terms = best.min_gain, best.gain_error, buffers.right
    weight = total = 0.0
    fill_zeros(buffers.left)
    for label in range(len(sums)):
        terms[label] = (
            _sum_x_log_x(sums[label], sums[label], buffers.x_log_x) if sums[label] else 0.0
        )
        total += terms[label]
    n_candidates = 0
    for i in range(sequence.max_pos):
        item = sequence.items[i]
        label, item_weight = sample.labels[item], sample.weights[item]
        buffers.left[label] += item_weight
        weight += item_weight
        term = _sum_x_log_x(buffers.left[label], sums[label], buffers.x_log_x)
        total += term - terms[label]
        terms[label] = term
        gain = total - _sum_x_log_x(weight, node_weight, buffers.x_log_x)
        if gain >= min_gain and is_valid_split(sequence, i + 1):
            _set_candidate(buffers.candidates[n_candidates], i + 1, gain, weight, 0.0)
            n_candidates += 1
            min_gain = max(min_gain, gain - gain_error)
    best.min_gain = min_gain
    return n_candidates
