"""The best split of a numerical feature."""

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.histogram.leafwise.state import LIGHTGBM_EPSILON
from foldwise._tree.histogram.lightgbm.bins import (
    SlotRange,
    Sums,
    add_bin,
    add_bins,
    count_occupied,
    count_words,
    load_word,
    pop_bit,
    reset_bin,
)
from foldwise._tree.histogram.lightgbm.dense_scan import scan_dense_bins
from foldwise._tree.histogram.lightgbm.scores import (
    BOUND_FACTOR,
    Candidate,
    Search,
    draw_below,
    is_large_enough,
    score_split,
)
from foldwise._tree.histogram.lightgbm.state import MIN_MONOTONIC_HESSIAN
from foldwise._tree.histogram.state import Record

_MIN_DENSE_BINS = 12


@jit_inline
def _may_exceed(search: Search, sums: Sums, l2: float, bound: float) -> bool:
    """Compare the score without division. `l1` and `max_delta_step` can only lower it."""
    gradient, other_gradient = sums[0], search.gradient - sums[0]
    hessian, other_hessian = sums[1] + l2, (search.hessian - sums[1]) + l2
    numerator = gradient * gradient * other_hessian + other_gradient * other_gradient * hessian
    return not numerator < bound * hessian * other_hessian


@jit_inline
def _scan_occupied_bins(
    search: Search, slots: SlotRange, sums: Sums, node_score: float, is_forward: bool
) -> Candidate:
    """Add one bin at a time to the child with `sums`, and return the first best split.

    If no split exceeds `node_score`, the result is any split above `min_score`, if there is one.
    """
    settings, best = search.settings, (search.min_score, 0, sums)
    l2, bound = settings.l2, BOUND_FACTOR * search.min_score
    for index in range(count_words(slots)):
        base, bits = load_word(search.occupancy, slots, index, is_forward)
        while bits:
            bit, bits = pop_bit(bits, is_forward)
            sums = add_bin(sums, search.histogram, base + bit, search.rows_per_hessian)
            if not is_large_enough(settings, sums[1], sums[2]):
                continue
            other_hessian = search.hessian - sums[1]
            if not is_large_enough(settings, other_hessian, search.row_count - sums[2]):
                return best
            if _may_exceed(search, sums, l2, bound):
                score = score_split(search, sums, other_hessian, l2)
                if score > best[0]:
                    best, bound = (score, base + bit, sums), BOUND_FACTOR * max(score, node_score)
    return best


@jit_inline
def _search_direction(
    search: Search, slots: SlotRange, sums: Sums, node_score: float, is_forward: bool
) -> Candidate:
    """With `extra_trees`, the only candidate moves all of `slots`."""
    settings, bin_count = search.settings, slots[1] - slots[0]
    histogram, occupancy = search.histogram, search.occupancy
    if bin_count == 1:
        sums = add_bin(sums, histogram, slots[0], search.rows_per_hessian)
    elif settings.extra_trees:
        sums = add_bins(sums, histogram, occupancy, slots, search.rows_per_hessian, is_forward)
    elif (
        bin_count >= _MIN_DENSE_BINS
        and settings.min_hessian >= MIN_MONOTONIC_HESSIAN
        and 4 * count_occupied(occupancy, slots) > bin_count + _MIN_DENSE_BINS
    ):
        return scan_dense_bins(search, slots, sums, node_score, is_forward)
    else:
        return _scan_occupied_bins(search, slots, sums, node_score, is_forward)
    score, other_hessian = search.min_score, search.hessian - sums[1]
    if is_large_enough(settings, sums[1], sums[2]) and is_large_enough(
        settings, other_hessian, search.row_count - sums[2]
    ):
        score = score_split(search, sums, other_hessian, settings.l2)
    return score, slots[0] if is_forward else slots[1] - 1, sums


@jit_inline
def _start_forward_scan(search: Search, feature: Record) -> Sums:
    """Return the initial sums, which include an omitted bin 0."""
    if feature.omitted_bin:
        return 0.0, LIGHTGBM_EPSILON, 0
    reset_bin(search.histogram, search.occupancy, feature.end_slot - 1)
    slots = feature.end_slot - feature.bin_count, feature.end_slot
    negated = -search.gradient, LIGHTGBM_EPSILON - search.hessian, -search.row_count
    negated = add_bins(
        negated, search.histogram, search.occupancy, slots, search.rows_per_hessian, True
    )
    return -negated[0], -negated[1], -negated[2]


@jit_inline
def search_numerical(
    search: Search, feature: Record, index: int, rngs: np.ndarray, node: Record
) -> bool:
    """Update `node` if feature `index` has a better split, and return whether it has any."""
    end, min_score = feature.end_slot, search.min_score
    start = end - feature.bin_count + feature.has_missing
    reverse_slots, forward_slots = (start, end - 1), (start, end)
    if search.settings.extra_trees:
        threshold_slot = end - 1 - draw_below(rngs, index, feature.bin_count - 2)
        reverse_slots, forward_slots = (start, threshold_slot), (threshold_slot, end)
        if search.row_count < 2 * search.settings.min_count:
            return False
    # The reverse scan leaves missing values on the left, and the forward scan on the right.
    node_score, empty = node.gain + min_score, (0.0, LIGHTGBM_EPSILON, 0)
    score, slot, sums = _search_direction(search, reverse_slots, empty, node_score, False)
    gain = score - min_score if score > min_score else 0.0
    threshold, missing_left = end - 1 - slot, True
    left_gradient, left_hessian = search.gradient - sums[0], search.hessian - sums[1]
    if feature.has_missing:
        sums = _start_forward_scan(search, feature)
        score, slot, sums = _search_direction(search, forward_slots, sums, node_score, True)
        if score > gain + min_score:
            gain, threshold, missing_left = score - min_score, end - slot, False
            left_gradient, left_hessian = sums[0], sums[1]
    else:
        missing_left = feature.missing_code <= threshold
    if gain > node.gain:
        node.gain, node.feature, node.threshold = gain, index, threshold
        node.missing_left, node.left_grad, node.left_hess = (
            missing_left,
            left_gradient,
            left_hessian,
        )
    return bool(gain > 0)
