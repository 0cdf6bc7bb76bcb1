"""The best split of a node. Each SIMD lane scans one feature, with scikit-learn's rounding."""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.histogram.cells import make_zero_cell, store_cell
from foldwise._tree.histogram.leafwise.simd import (
    WIDTH,
    Vector,
    broadcast_lanes,
    has_true_lane,
    load_cell_lanes,
    load_lanes,
    select_lanes,
    store_lanes,
)
from foldwise._tree.histogram.leafwise.state import SKLEARN_EPSILON, LaneLayout, LaneSplits
from foldwise._tree.histogram.state import LEFT, NEITHER, RIGHT, BinnedTreeBuilder, Record

type Sums = tuple[Vector, Vector, Vector]  # gradients, hessians and row counts


class Search(NamedTuple):
    """What the scans of one node read."""

    histogram: np.ndarray
    gradient: float
    hessian: float
    row_count: float
    loss: float
    min_count: float
    min_hessian: float
    l2: float


@jit_inline
def select_smaller_child(
    variant: Any, builder: BinnedTreeBuilder, parent: Record, left: Record, right: Record
) -> int:
    left_count, right_count = left.end - left.start, right.end - right.start
    if max(left_count, right_count) < 2 * variant.settings.min_count:
        return NEITHER
    return LEFT if left_count < right_count else RIGHT


@jit_inline
def subtract_bins(
    lanes: LaneLayout,
    index: int,
    histogram: np.ndarray,
    totals: tuple[float, float, float],
    remainders: LaneSplits,
) -> None:
    """Zero the omitted bins of a block, and subtract its bins from `totals` in order.

    The results are stored in the first `WIDTH` sums of `remainders`.
    """
    for slot in lanes.omitted_slots[WIDTH * index : WIDTH * (index + 1)]:
        if slot >= 0:
            store_cell(histogram, slot, make_zero_cell(histogram))
    gradient, hessian = broadcast_lanes(totals[0]), broadcast_lanes(totals[1])
    count, block = broadcast_lanes(totals[2]), lanes.blocks[index]
    for slot in range(block.start, block.end, WIDTH):
        bin_gradient, bin_hessian, bin_rows = load_cell_lanes(histogram, slot)
        gradient, hessian, count = gradient - bin_gradient, hessian - bin_hessian, count - bin_rows
    store_lanes(remainders.gradients, 0, gradient)
    store_lanes(remainders.hessians, 0, hessian)
    store_lanes(remainders.counts, 0, count)


@jit_inline
def _score_child(search: Search, gradient: Vector, hessian: Vector) -> Vector:
    return gradient * (gradient / (hessian + search.l2 + SKLEARN_EPSILON))


@jit_inline
def scan_bins(
    search: Search,
    slots: tuple[int, int, int],
    initial_sums: Sums,
    min_hessian: Vector,
) -> tuple[Vector, Vector, Sums]:
    """Move bins to one child, starting from `initial_sums`. `slots` is (first, step, count).

    Return the best score, the index of the last bin moved for it, and that child's sums.
    `min_hessian` is infinite in the lanes to skip.
    """
    slot, slot_step, bin_count = slots
    gradient, hessian, count = initial_sums
    best_score, infinity = broadcast_lanes(0.0), broadcast_lanes(math.inf)
    best_index = best_gradient = best_hessian = best_count = broadcast_lanes(0.0)
    max_count, index = search.row_count - search.min_count, broadcast_lanes(-1.0)
    for _ in range(bin_count):
        bin_gradient, bin_hessian, bin_rows = load_cell_lanes(search.histogram, slot)
        gradient, hessian, count = gradient + bin_gradient, hessian + bin_hessian, count + bin_rows
        slot, index = slot + slot_step, index + 1.0
        other_hessian = search.hessian - hessian
        is_large_enough = (count >= search.min_count) & (hessian >= min_hessian)
        is_valid = is_large_enough & (count <= max_count) & (other_hessian >= search.min_hessian)
        # A lane ends once the other child is too small, even if rounding would let it grow again.
        min_hessian = select_lanes(is_large_enough ^ is_valid, infinity, min_hessian)
        max_score = select_lanes(is_valid, infinity, broadcast_lanes(0.0))
        if has_true_lane(is_valid):
            other_gradient = search.gradient - gradient
            score = search.loss + _score_child(search, gradient, hessian)
            score = score + _score_child(search, other_gradient, other_hessian)
            score = select_lanes(max_score < score, max_score, score)
            is_better = score > best_score
            best_score = select_lanes(is_better, score, best_score)
            best_index = select_lanes(is_better, index, best_index)
            best_gradient = select_lanes(is_better, gradient, best_gradient)
            best_hessian = select_lanes(is_better, hessian, best_hessian)
            best_count = select_lanes(is_better, count, best_count)
        elif not has_true_lane(min_hessian < infinity):
            break
    return best_score, best_index, (best_gradient, best_hessian, best_count)


@jit_inline
def _update_lanes(array: np.ndarray, lane: int, mask: Vector, values: Vector) -> None:
    store_lanes(array, lane, select_lanes(mask, values, load_lanes(array, lane)))


@jit_inline
def record_splits(
    splits: LaneSplits,
    lane: int,
    best: tuple[Vector, Vector, Sums],
    missing_left: bool,
) -> None:
    """Keep `best`, a score, a last left bin and the left sums, in the lanes that it improves."""
    score, last_bin, (gradient, hessian, count) = best
    is_better = score > load_lanes(splits.gains, lane)
    _update_lanes(splits.gains, lane, is_better, score)
    _update_lanes(splits.last_bins, lane, is_better, last_bin)
    _update_lanes(splits.missing_left, lane, is_better, broadcast_lanes(1.0 * missing_left))
    _update_lanes(splits.gradients, lane, is_better, gradient)
    _update_lanes(splits.hessians, lane, is_better, hessian)
    _update_lanes(splits.counts, lane, is_better, count)


@jit_inline
def select_best_feature(
    search: Search, splits: LaneSplits, feature_lanes: np.ndarray, node: Record
) -> bool:
    """Copy the split of the first best feature to `node`, and return whether there is one."""
    best_gain, best_feature = 0.0, 0
    for feature, lane in enumerate(feature_lanes):
        if splits.gains[lane] > best_gain:
            best_gain, best_feature = splits.gains[lane], feature
    lane = feature_lanes[best_feature]
    node.gain = node.priority = best_gain
    node.feature, node.threshold = best_feature, int(splits.last_bins[lane]) + 1
    node.missing_left = int(splits.missing_left[lane])
    node.left_grad, node.left_hess = splits.gradients[lane], splits.hessians[lane]
    node.right_grad = search.gradient - node.left_grad
    node.right_hess = search.hessian - node.left_hess
    node.left_count, node.right_count = splits.counts[lane], search.row_count - splits.counts[lane]
    return best_gain > 0
