"""Exclusion of most thresholds of a feature in a large node with two classes, before sorting.

Rows are summed per class in coarse buckets of ranks. The sums of a split inside a bucket lie in a
parallelogram, whose corners add neither, one or both classes. The gain is convex, so it is
largest at a corner.
"""

import math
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
from foldwise._tree.state import Record

#: In a smaller node, or with fewer levels, too few thresholds are excluded.
MIN_NARROWED_SIZE = 192
_ROWS_PER_BUCKET, _MAX_BUCKETS = 10, 512


@jit_inline
def _find_key_range(keys: np.ndarray) -> tuple[Any, Any]:
    low = high = keys[0]
    for i in range(len(keys)):
        low = keys[i] if keys[i] < low else low
        high = keys[i] if keys[i] > high else high
    return to_int64(low), to_int64(high)


@jit_inline
def _estimate_corner(left_terms: int, node_terms: Record) -> Any:
    """Return the gain, or zero if one side is empty."""
    gain = estimate_gain(left_terms, node_terms.count_bits, node_terms.weight)
    return gain if gain < math.inf else np.float32(0)


@jit_inline
def _bound_buckets(n_buckets: int, estimator: GainEstimator) -> Any:
    """Write `left_terms` and `gains` per bucket. Return the best allowed gain between buckets."""
    node_terms, total, max_gain = estimator.node_terms, 0, np.float32(0)
    for i in range(n_buckets):
        first, second = estimator.bins[np.uint64(2 * i)], estimator.bins[np.uint64(2 * i + 1)]
        first_gain = _estimate_corner(total + first.terms, node_terms)
        second_gain = _estimate_corner(total + second.terms, node_terms)
        total += first.terms + second.terms
        first.terms = second.terms = 0
        gain = _estimate_corner(total, node_terms)
        bound = first_gain if first_gain > second_gain else second_gain
        estimator.left_terms[i], estimator.gains[i] = total, gain if gain > bound else bound
        min_size = min(count_rows(total), node_terms.n_rows - count_rows(total))
        if node_terms.count_bits == 0 or min_size >= node_terms.min_samples_leaf:
            max_gain = gain if gain > max_gain else max_gain
    return max_gain


@jit_inline
def _select_key_range(keys: np.ndarray, start: int, size: int, estimator: GainEstimator) -> int:
    n_selected = 0
    for i in range(len(keys)):
        key, index = keys[i], np.uint64(n_selected)
        keys[index], estimator.selected_terms[index] = key, estimator.terms[i]
        n_selected += bool(np.uint64(key - start) < np.uint64(size))
    return n_selected


@jit_function
def narrow_keys(
    keys: np.ndarray, n_close_levels: int, estimator: GainEstimator
) -> tuple[int, float]:
    """Merge the `keys` on either side of the candidate thresholds, and write `selected_terms`.

    Return the new number of keys, which is 0 if there is no candidate or -1 if nothing was done,
    and a value that exceeds the estimate of each excluded threshold.
    """
    (low, high), shift = _find_key_range(keys), 0
    while (high - low) >> shift >= min(len(keys) // _ROWS_PER_BUCKET, _MAX_BUCKETS):
        shift += 1
    if shift == 0 or high - low <= n_close_levels:
        return -1, 0.0
    for i in range(len(keys)):
        term = estimator.terms[i]  # Its sign is the class.
        estimator.bins[np.uint64(2 * ((keys[i] - low) >> shift) + (term < 0))].terms += term
    n_buckets, node_terms = ((high - low) >> shift) + 1, estimator.node_terms
    min_estimate = compute_min_estimate(_bound_buckets(n_buckets, estimator), node_terms)
    first, last = 0, n_buckets - 1
    while first < n_buckets and estimator.gains[first] < min_estimate:
        first += 1
    if first == n_buckets:
        return 0, float(min_estimate)
    while estimator.gains[last] < min_estimate:
        last -= 1
    last = min(last + 1, n_buckets - 1)  # The end of a bucket is a corner of the next one too.
    n_keys = _select_key_range(keys, low + (first << shift), (last - first + 1) << shift, estimator)
    if first > 0:
        keys[n_keys], estimator.selected_terms[n_keys] = low, estimator.left_terms[first - 1]
        n_keys += 1
    if last < n_buckets - 1:
        keys[n_keys] = high
        estimator.selected_terms[n_keys] = node_terms.total - estimator.left_terms[last]
        n_keys += 1
    return n_keys, float(min_estimate)
