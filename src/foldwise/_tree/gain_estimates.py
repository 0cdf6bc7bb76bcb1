"""Estimates of all gains of one feature, from the terms of `fixed_point`."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.fixed_point import (
    GainEstimator,
    compute_min_estimate,
    count_rows,
    estimate_gain,
)
from foldwise._tree.gain_bounds import (
    CONSTANT,
    NO_SPLIT,
    UNKNOWN,
    get_float_bits,
)
from foldwise._tree.ranked_table import FEATURE_THRESHOLD
from foldwise._tree.side_sums import sum_right_terms
from foldwise._tree.sorting import (
    SMALL_NODE,
    BitsetSorter,
    clear_keys,
    count_marked_below,
    count_smaller_keys,
    mark_keys,
    pad_keys,
)
from foldwise._tree.state import Record
from foldwise._tree.threshold_range import MIN_NARROWED_SIZE, narrow_keys

_MAX_LEVELS_PER_KEY = 2  # With more, it is faster to number the ranks that occur.


@jit_inline
def _estimate_gains(left_terms: np.ndarray, node_terms: Record, gains: np.ndarray) -> Any:
    """Write the gain of each of `left_terms`, and return the largest or NO_SPLIT."""
    count_bits, node_weight = node_terms.count_bits, node_terms.weight
    max_bits = get_float_bits(NO_SPLIT)
    for i in range(len(left_terms)):
        gain = estimate_gain(left_terms[i], count_bits, node_weight)
        gains[i] = gain
        max_bits = get_float_bits(gain) if get_float_bits(gain) > max_bits else max_bits
    return np.int32(max_bits).view(np.float32)


@jit_inline
def estimate_presorted(
    sorted_rows: np.ndarray, row_terms: np.ndarray, estimator: GainEstimator
) -> Any:
    """Return the largest gain of any prefix of `sorted_rows`, even if it separates equal values."""
    min_size, total = estimator.node_terms.min_samples_leaf, 0
    for i in range(len(sorted_rows)):
        total += row_terms[sorted_rows[i]]
        estimator.left_terms[i] = total
    left_terms = estimator.left_terms[min_size - 1 : len(sorted_rows) - min_size]
    return _estimate_gains(left_terms, estimator.node_terms, estimator.gains)


@jit_inline
def estimate_binary(rows: np.ndarray, side_bits: np.ndarray, estimator: GainEstimator) -> Any:
    """Return the gain of a binary feature, CONSTANT or NO_SPLIT, and raise `min_estimate`."""
    node_terms, right_terms = (
        estimator.node_terms,
        sum_right_terms(rows, side_bits, estimator.terms),
    )
    if (right_terms == 0) | (right_terms == node_terms.total):
        return CONSTANT
    min_size = min(count_rows(right_terms), len(rows) - count_rows(right_terms))
    if node_terms.count_bits and min_size < node_terms.min_samples_leaf:
        return NO_SPLIT
    gain = estimate_gain(right_terms, node_terms.count_bits, node_terms.weight)
    node_terms.min_estimate = compute_min_estimate(gain, node_terms)
    return gain


@jit_inline
def _select_minority_keys(
    rows: np.ndarray, ranks: np.ndarray, majority: int, estimator: GainEstimator, keys: np.ndarray
) -> int:
    """Write `keys` and `selected_terms`, with one key for all rows of rank `majority`."""
    n_keys, majority_terms = 0, estimator.node_terms.total
    for i in range(len(rows)):
        rank, term = ranks[rows[i]], estimator.terms[i]
        keys[np.uint64(n_keys)], estimator.selected_terms[np.uint64(n_keys)] = rank, term
        n_keys += rank != majority
    for i in range(n_keys):
        majority_terms -= estimator.selected_terms[i]
    keys[n_keys], estimator.selected_terms[n_keys] = majority, majority_terms
    return n_keys + (majority_terms != 0)


@jit_inline
def _fill_bins_by_counting(
    n_keys: int, terms: np.ndarray, keys: np.ndarray, bins: np.ndarray
) -> None:
    """Add `terms` to at most `n_keys` bins in the order of their keys."""
    pad_keys(keys, n_keys)
    for i in range(n_keys):
        entry = bins[count_smaller_keys(keys, n_keys, keys[i])]
        entry.terms, entry.rank = entry.terms + terms[i], keys[i]


@jit_function
def _fill_bins_by_bitset(
    n_keys: int, terms: np.ndarray, n_levels: int, sorter: BitsetSorter, bins: np.ndarray
) -> None:
    """Like `_fill_bins_by_counting`, for more than SMALL_NODE keys."""
    mark_keys(n_keys, n_levels, sorter)
    for i in range(n_keys):
        key = sorter.keys[i]
        entry = bins[count_marked_below(sorter, key)]
        entry.terms, entry.rank = entry.terms + terms[i], key
    clear_keys(n_keys, n_levels, sorter)


@jit_inline
def _gather_keys(
    rows: np.ndarray, ranks: np.ndarray, column: Record, keys: np.ndarray, estimator: GainEstimator
) -> tuple[int, bool, float]:
    """Write `keys`. Return their count, whether they have `selected_terms`, and an upper limit.

    The limit applies to the estimates of thresholds that were excluded.
    """
    if column.majority_rank >= 0:
        return _select_minority_keys(rows, ranks, column.majority_rank, estimator, keys), True, 0.0
    for i in range(len(rows)):
        keys[i] = ranks[rows[i]]
    if (
        estimator.node_terms.has_two_classes
        and min(len(rows), column.n_levels) >= MIN_NARROWED_SIZE
    ):
        n_keys, limit = narrow_keys(keys[: len(rows)], column.n_close_levels, estimator)
        if n_keys >= 0:
            return n_keys, True, limit
    return len(rows), False, 0.0


@jit_inline
def _sum_levels(
    n_keys: int, terms: np.ndarray, column: Record, sorter: BitsetSorter, estimator: GainEstimator
) -> int:
    """Write `left_terms` and `lower_ranks` for each rank that occurs, and return their length."""
    keys, bins = sorter.keys, estimator.bins
    n_levels = to_int64(column.n_levels)
    is_direct = n_levels <= _MAX_LEVELS_PER_KEY * n_keys
    if is_direct:
        for i in range(n_keys):
            bins[np.uint32(keys[i])].terms += terms[i]
    elif n_keys <= SMALL_NODE:
        _fill_bins_by_counting(n_keys, terms, keys, bins)
    else:
        _fill_bins_by_bitset(n_keys, terms, n_levels, sorter, bins)
    total = n_occupied = 0
    for i in range(n_levels if is_direct else n_keys):
        entry = bins[i]
        term, entry.terms = entry.terms, 0
        total += term
        estimator.left_terms[np.uint64(n_occupied)] = total
        estimator.lower_ranks[np.uint64(n_occupied)] = i if is_direct else entry.rank
        n_occupied += term != 0
    return n_occupied


@jit_inline
def _are_separable(lower_rank: int, upper_rank: int, column: Record, levels: np.ndarray) -> bool:
    """Return whether two levels differ enough, if possible without a cache miss in `levels`."""
    if upper_rank - lower_rank > column.n_close_levels:
        return True
    lower, upper = levels[column.first_level + lower_rank], levels[column.first_level + upper_rank]
    return bool(upper > lower + FEATURE_THRESHOLD)


@jit_inline
def _find_allowed_splits(
    left_terms: np.ndarray, n_splits: int, node_terms: Record
) -> tuple[int, int]:
    """Return the range of the splits that `min_samples_leaf` allows."""
    start, stop, min_size = 0, n_splits, node_terms.min_samples_leaf
    if min_size > 1:
        while count_rows(left_terms[np.uint64(start)]) < min_size:
            start += 1
        max_size = node_terms.n_rows - min_size
        while stop > start and count_rows(left_terms[np.uint64(stop - 1)]) > max_size:
            stop -= 1
    return start, stop


@jit_inline
def _find_best_gain(gains: np.ndarray, max_gain: Any, min_gain: Any) -> tuple[int, int]:
    """Return an index of `max_gain`, and the number of gains that are at least `min_gain`."""
    best_index = n_close = np.int32(0)
    for i in range(len(gains)):
        index = np.int32(i) if gains[i] == max_gain else np.int32(0)
        best_index = index if index > best_index else best_index
        n_close = np.int32(n_close + (gains[i] >= min_gain))
    return int(best_index), int(n_close)


@jit_inline
def estimate_feature(
    rows: np.ndarray,
    ranks: np.ndarray,
    column: Record,
    levels: np.ndarray,
    sorter: BitsetSorter,
    estimator: GainEstimator,
    draw: Record,
) -> tuple[Any, int]:
    """Raise `min_estimate`, and write the ranks of the feature's only candidate to `draw`.

    Return the largest gain, CONSTANT, NO_SPLIT or UNKNOWN, and at most the distinct value count.
    """
    n_keys, is_selected, excluded_limit = _gather_keys(rows, ranks, column, sorter.keys, estimator)
    if n_keys == 0:
        return NO_SPLIT, 0
    terms = estimator.selected_terms if is_selected else estimator.terms
    n_distinct = _sum_levels(n_keys, terms, column, sorter, estimator)
    node_terms, lower_ranks = estimator.node_terms, estimator.lower_ranks
    if not _are_separable(lower_ranks[0], lower_ranks[np.uint64(n_distinct - 1)], column, levels):
        return CONSTANT, n_distinct
    start, stop = _find_allowed_splits(estimator.left_terms, n_distinct - 1, node_terms)
    max_gain = _estimate_gains(estimator.left_terms[start:stop], node_terms, estimator.gains)
    if max_gain >= node_terms.min_estimate:
        min_estimate = compute_min_estimate(max_gain, node_terms)
        index, n_close = _find_best_gain(estimator.gains[: stop - start], max_gain, min_estimate)
        lower_rank, upper_rank = lower_ranks[start + index], lower_ranks[start + index + 1]
        if _are_separable(lower_rank, upper_rank, column, levels):
            node_terms.min_estimate = min_estimate
            draw.lower_rank, draw.upper_rank = lower_rank if n_close == 1 else -1, upper_rank
    # The limit was not reached if the best split lies between inseparable values.
    return max_gain if node_terms.min_estimate >= excluded_limit else UNKNOWN, n_distinct
