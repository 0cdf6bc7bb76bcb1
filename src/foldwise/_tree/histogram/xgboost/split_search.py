"""Finds XGBoost's best split of a node, by scanning only the nonzero cells of its histogram."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.cells import (
    add_cells,
    find_highest_bit,
    find_lowest_bit,
    get_lane,
    load_cell,
    make_zero_cell,
    mask_cell,
    store_cell,
)
from foldwise._tree.histogram.state import MAX_CODES, Record
from foldwise._tree.histogram.xgboost.state import Candidates, ScanOrder

_EPSILON = 2.0**-52
_MIN_POSITIVE = 1e-300
_INVALID = -1.0
_BLOCK_SIZE = 64
_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def _shrink_gradient(grad: float, settings: Record) -> float:
    return float(np.copysign(max(abs(grad) - settings.reg_alpha, 0.0), grad))


@jit_inline
def compute_weight(grad: float, hess: float, settings: Record) -> float:
    if hess <= 0:
        return 0.0
    weight = -_shrink_gradient(grad, settings) / (hess + settings.reg_lambda)
    limit = settings.max_delta_step
    return float(min(max(weight, -limit), limit) if limit else weight)


@jit_inline
def _compute_score(grad: float, hess: float, settings: Record) -> float:
    """Return twice the loss reduction of a leaf with a positive `hess`."""
    if not settings.max_delta_step:
        shrunk = _shrink_gradient(grad, settings)
        return float(shrunk * shrunk / (hess + settings.reg_lambda))
    weight = compute_weight(grad, hess, settings)
    quadratic = (hess + settings.reg_lambda) * (weight * weight)
    return float(-(2 * grad * weight + quadratic + 2 * settings.reg_alpha * abs(weight)))


@jit_inline
def _bound_score(parent_score: float, gain: float) -> float:
    """Return a value below the score of any split whose float32 gain is at least `gain`."""
    return (parent_score + gain * (1 - 2e-7)) * (1 - 1e-14) - 1e-44


@jit_inline
def sum_feature(order: ScanOrder, histogram: np.ndarray, feature: int) -> tuple[float, float]:
    """Sum the bins of a feature without an omitted bin, in ascending order."""
    total = make_zero_cell(histogram)
    for slot in range(order.feature_offsets[feature] + 1, order.feature_offsets[feature + 1]):
        total = add_cells(total, load_cell(histogram, slot))
    return get_lane(total, 0), get_lane(total, 1)


@jit_inline
def _rank_candidate(order: ScanOrder, slot: int, is_backward: bool) -> int:
    """Return the position in XGBoost's enumeration, in which the first of equal gains wins."""
    code = to_int64(order.codes[_to_index(slot)])
    position = 2 * MAX_CODES - code if is_backward else code
    return int((order.segments[_to_index(slot)] >> 1) * 2 * MAX_CODES + position)


@jit_inline
def _list_candidates(
    order: ScanOrder,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    slot_mask: np.ndarray,
    candidates: Candidates,
    start: int,
    is_backward: bool,
) -> int:
    """Store the prefix sum at each occupied slot from index `start`, and return the end."""
    direction_mask = order.backward_mask if is_backward else order.forward_mask
    prefix, segment, end = make_zero_cell(histogram), np.int32(-1), start
    for step in range(len(direction_mask)):
        word = len(direction_mask) - 1 - step if is_backward else step
        index = _to_index(word)
        bits = occupancy[index] & slot_mask[index] & direction_mask[index]
        while bits:
            bit = find_highest_bit(bits) if is_backward else find_lowest_bit(bits)
            bits = bits ^ (1 << bit) if is_backward else bits & (bits - 1)
            slot = 64 * word + bit
            previous_segment, segment = segment, order.segments[_to_index(slot)]
            prefix = mask_cell(prefix, -to_int64(segment == previous_segment))
            prefix = add_cells(prefix, load_cell(histogram, slot))
            store_cell(candidates.sums, end, prefix)
            candidates.slots[_to_index(end)] = slot
            end += 1
    return end


@jit_inline
def _bound_scores(
    sums: np.ndarray, bounds: np.ndarray, node: Record, settings: Record, has_l1: bool
) -> None:
    """Compute scores up to rounding and without `max_delta_step`, in a loop that vectorizes."""
    total_grad, total_hess = node.grad, node.hess
    alpha, lam = settings.reg_alpha, settings.reg_lambda
    min_hess = max(settings.min_child_weight, _MIN_POSITIVE)
    for index in range(len(bounds)):
        grad, hess = sums[index].grad, sums[index].hess
        other_grad, other_hess = total_grad - grad, total_hess - hess
        if has_l1:
            grad, other_grad = max(abs(grad) - alpha, 0.0), max(abs(other_grad) - alpha, 0.0)
        size, other_size = hess + lam, other_hess + lam
        score = (grad * grad * other_size + other_grad * other_grad * size) / (size * other_size)
        bounds[index] = score if (hess >= min_hess) & (other_hess >= min_hess) else _INVALID


@jit_inline
def _find_maximum(bounds: np.ndarray) -> float:
    """Compare bit patterns, which are ordered like non-negative floats and vectorize."""
    largest = to_int64(0)
    patterns = bounds.view(np.int64)
    for index in range(len(patterns)):
        largest = max(largest, patterns[index])
    return float(np.int64(largest).view(np.float64))


@jit_inline
def _evaluate_candidates(
    order: ScanOrder,
    settings: Record,
    histogram: np.ndarray,
    candidates: Candidates,
    n_forward: int,
    node: Record,
    bounds: np.ndarray,
    min_score: float,
) -> None:
    """Set the best split with a bound of at least `min_score`, with its slot as `threshold`."""
    parent_score = _compute_score(node.grad, node.hess, settings)
    for start in range(0, len(bounds), _BLOCK_SIZE):
        block, n_promising = bounds[start : start + _BLOCK_SIZE], 0
        for offset in range(len(block)):
            n_promising += block[offset] >= min_score
        for index in range(start, start + len(block) if n_promising else start):
            if bounds[_to_index(index)] >= min_score:
                grad, hess = candidates.sums[index].grad, candidates.sums[index].hess
                score = _compute_score(grad, hess, settings)
                score += _compute_score(node.grad - grad, node.hess - hess, settings)
                gain = np.float64(np.float32(score - parent_score))
                slot = to_int64(candidates.slots[index])
                if _accept_split(order, histogram, node, slot, index >= n_forward, gain):
                    node.left_grad, node.left_hess = grad, hess
                    min_score = max(min_score, _bound_score(parent_score, gain))


@jit_inline
def _accept_split(
    order: ScanOrder, histogram: np.ndarray, node: Record, slot: int, is_backward: bool, gain: Any
) -> bool:
    rank = _rank_candidate(order, slot, is_backward)
    if not (node.gain < gain < np.inf or (gain == node.gain and rank < node.tiebreak)):
        return False
    if is_backward and not order.requires_exact_sums:
        # XGBoost detects missing values by comparing sums, which rounding also affects.
        grad, hess = sum_feature(order, histogram, order.segments[slot] >> 1)
        if grad == node.grad and hess == node.hess:
            return False
    node.gain, node.tiebreak, node.threshold, node.missing_left = gain, rank, slot, is_backward
    return True


@jit_inline
def _find_lower_code(order: ScanOrder, occupancy: np.ndarray, slot: int, feature: int) -> int:
    """Return the highest occupied or omitted code below `slot`, in a descending segment."""
    for lower_slot in range(slot + 1, order.feature_offsets[feature + 1]):
        if occupancy[lower_slot >> 6] >> (lower_slot & 63) & 1:
            return int(order.codes[lower_slot])
    return int(order.omitted_codes[feature])


@jit_inline
def _complete_split(order: ScanOrder, occupancy: np.ndarray, node: Record) -> None:
    """Convert the slot and the sums of the scanned side to a threshold and the children's sums."""
    slot = node.threshold
    node.feature, is_descending = order.segments[slot] >> 1, order.segments[slot] & 1
    node.right_grad, node.right_hess = node.grad - node.left_grad, node.hess - node.left_hess
    if is_descending or node.missing_left:
        node.left_grad, node.right_grad = node.right_grad, node.left_grad
        node.left_hess, node.right_hess = node.right_hess, node.left_hess
    if is_descending:
        node.threshold = _find_lower_code(order, occupancy, slot, node.feature)
    else:
        node.threshold = order.codes[slot] - node.missing_left


@jit_function
def search_split(
    order: ScanOrder,
    settings: Record,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    slot_mask: np.ndarray,
    candidates: Candidates,
    node: Record,
) -> bool:
    """Set the best split of `node` among the slots in `slot_mask`, and return if it is valid."""
    if node.hess <= 0 or node.hess < 2 * settings.min_child_weight:
        return False
    node.gain, node.tiebreak = 0.0, -1
    n_forward = _list_candidates(order, histogram, occupancy, slot_mask, candidates, 0, False)
    end = _list_candidates(order, histogram, occupancy, slot_mask, candidates, n_forward, True)
    bounds = candidates.bounds[:end]
    if settings.reg_alpha:
        _bound_scores(candidates.sums, bounds, node, settings, True)
    else:
        _bound_scores(candidates.sums, bounds, node, settings, False)
    parent_score = _compute_score(node.grad, node.hess, settings)
    # First assume that the largest bound is attained. If it is not, lower the cutoff.
    assumed_gain = max(_find_maximum(bounds) * (1 - 1e-14) - parent_score, 0.0) * (1 - 2e-7)
    while True:
        min_score = _bound_score(parent_score, max(assumed_gain, settings.gamma))
        _evaluate_candidates(
            order, settings, histogram, candidates, n_forward, node, bounds, min_score
        )
        if max(node.gain, settings.gamma) >= assumed_gain or np.isnan(assumed_gain):
            break
        assumed_gain = node.gain
    is_valid = node.gain > _EPSILON * abs(parent_score) and node.gain >= settings.gamma
    if is_valid:  # Not if a sum is NaN.
        _complete_split(order, occupancy, node)
    return bool(is_valid)
