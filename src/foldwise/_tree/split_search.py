"""Search for the best split of a node's items, sorted by one feature."""

import math

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import select_branchless
from foldwise._tree.criteria import (
    add_items,
    compute_integer_gini_proxy,
    compute_proxy_improvement,
    copy_into,
    fill_zeros,
    update_left_sums,
)
from foldwise._tree.prefilter import (
    SortedItems,
    estimate_entropy_gain,
    is_valid_split,
    prefilter_by_entropy,
    prefilter_by_gini,
    prefilter_by_means,
)
from foldwise._tree.ranked_table import FEATURE_THRESHOLD
from foldwise._tree.state import (
    ENTROPY,
    GINI,
    INTEGER_GINI,
    LARGER_SIDE,
    LEFT,
    RIGHT,
    SQUARED,
    Record,
    SampleStats,
    SplitBuffers,
    TreeBuilder,
)


@jit_inline
def _make_sorted_items(
    items: np.ndarray, values: np.ndarray, sizes: np.ndarray, min_samples_leaf: int
) -> SortedItems:
    min_pos, max_pos = 1, len(items) - 1
    if min_samples_leaf > 1:
        n_left, n_right = sizes[items[0]], sizes[items[max_pos]]
        while n_left < min_samples_leaf:
            n_left += sizes[items[min_pos]]
            min_pos += 1
        while n_right < min_samples_leaf:
            max_pos -= 1
            n_right += sizes[items[max_pos]]
    return SortedItems(items, values, min_pos, max_pos)


@jit_inline
def _find_last_reverse_update(sequence: SortedItems, old_pos: int, new_pos: int) -> tuple[int, int]:
    """Return the last update between `old_pos` and `new_pos` that sums from the right end.

    scikit-learn calls the equivalent of `update_left_sums` at every split position, and a reverse
    update discards all earlier rounding. If there is none, return `(old_pos, old_pos)`.
    """
    start = stop = previous = old_pos
    for pos in range(old_pos + 1, new_pos + 1):
        is_valid = is_valid_split(sequence, pos)
        is_reverse = is_valid & (pos - previous > len(sequence.items) - pos)
        start = select_branchless(is_reverse, previous, start)
        stop = select_branchless(is_reverse, pos, stop)
        previous = select_branchless(is_valid, pos, previous)
    return start, stop


@jit_inline
def _evaluate_candidates(
    sequence: SortedItems,
    n_candidates: int,
    sample: SampleStats,
    node: Record,
    sums: np.ndarray,
    buffers: SplitBuffers,
    settings: Record,
    best: Record,
) -> bool:
    """Evaluate the candidate splits exactly, and return whether `best` was updated."""
    pos, weight, best_pos = 0, 0.0, 0
    if settings.criterion != INTEGER_GINI:
        fill_zeros(buffers.left)
    for i in range(n_candidates):
        candidate = buffers.candidates[i]
        if candidate.gain < best.min_gain:
            continue
        if settings.sklearn_order:
            start, stop = _find_last_reverse_update(sequence, pos, candidate.size)
            weight = update_left_sums(
                sequence.items, start, stop, sample, node, sums, buffers.left, weight
            )
            weight = add_items(
                sequence.items[stop : candidate.size], False, sample, buffers.left, weight
            )
        elif len(sums) == 1:
            weight, buffers.left[0] = candidate.weight, candidate.weighted_sum
        elif settings.criterion != INTEGER_GINI:
            weight = update_left_sums(
                sequence.items, pos, candidate.size, sample, node, sums, buffers.left, weight
            )
        pos = candidate.size
        if settings.criterion == INTEGER_GINI:
            proxy = compute_integer_gini_proxy(candidate, node.weight)
        else:
            proxy = compute_proxy_improvement(settings.criterion, node, sums, buffers, weight)
        if proxy > best.proxy_improvement:
            best.proxy_improvement, best_pos = proxy, pos
    if best_pos:
        lower = sequence.values[sequence.items[best_pos - 1]]
        upper = sequence.values[sequence.items[best_pos]]
        best.threshold = math.inf if math.isnan(upper) else lower / 2.0 + upper / 2.0
    return best_pos > 0


@jit_inline
def _put_missing_first(items: np.ndarray, values: np.ndarray, target: np.ndarray) -> None:
    n_present = len(items)
    while math.isnan(values[items[n_present - 1]]):
        n_present -= 1
    copy_into(items[n_present:], target)
    copy_into(items[:n_present], target[len(items) - n_present :])


@jit_inline_ir
def evaluate_splits(
    builder: TreeBuilder, index: int, feature: int, items: np.ndarray, values: np.ndarray
) -> bool:
    """Evaluate all splits of sorted `items`, missing values last. Return False if constant."""
    sample = builder.sample
    buffers = builder.split_buffers
    settings = builder.settings
    best = builder.best
    node, sums = builder.tree.nodes[index], builder.tree.sums[index]
    min_value, max_value = values[items[0]], values[items[len(items) - 1]]
    if math.isnan(min_value) or max_value <= min_value + FEATURE_THRESHOLD:
        return False
    side = RIGHT if math.isnan(max_value) else LARGER_SIDE
    while True:
        sequence = _make_sorted_items(items, values, sample.sizes, settings.min_samples_leaf)
        if (settings.criterion == GINI) | (settings.criterion == INTEGER_GINI):
            n_candidates = prefilter_by_gini(sequence, sample, node, sums, buffers, best)
        elif settings.criterion == ENTROPY:
            n_candidates = prefilter_by_entropy(sequence, sample, node.weight, sums, buffers, best)
        else:
            n_candidates = prefilter_by_means(sequence, sample, node.weight, sums[0], buffers, best)
        if n_candidates and _evaluate_candidates(
            sequence, n_candidates, sample, node, sums, buffers, settings, best
        ):
            best.feature, best.missing_side = feature, side
        if side != RIGHT:
            return True
        _put_missing_first(items, values, builder.scratch.row_buffer)
        items, side = builder.scratch.row_buffer[: len(items)], LEFT
        if settings.sklearn_order:
            copy_into(items, builder.tree.rows[node.start :])


@jit_inline
def _estimate_gain(node: Record, total: float, weight: float, weighted_sum: float) -> float:
    """Return the gain estimate of `prefilter_by_means`, given the sums of either side."""
    centered_sum = weighted_sum - total / node.weight * weight
    return centered_sum * centered_sum / (weight * (node.weight - weight))


@jit_inline
def skip_after_optimal_split(node: Record, settings: Record, best: Record) -> None:
    """Exclude all other splits if `best` splits a node of two rows, or has two pure children."""
    is_optimal = (node.end - node.start == 2) | (
        (settings.criterion != SQUARED) & (best.proxy_improvement == 0)
    )
    if is_optimal & (best.feature >= 0) & (settings.sklearn_order == 0):
        best.min_gain = math.inf


@jit_inline
def update_best_split(
    node: Record,
    sums: np.ndarray,
    buffers: SplitBuffers,
    n_left: int,
    weight: float,
    settings: Record,
    best: Record,
) -> bool:
    """Evaluate the split with left sums `buffers.left`. Return whether it is the new best."""
    if min(n_left, node.end - node.start - n_left) < settings.min_samples_leaf:
        return False
    if len(sums) == 1 or len(buffers.x_log_x):
        gain = (
            _estimate_gain(node, sums[0], weight, buffers.left[0])
            if len(sums) == 1
            else estimate_entropy_gain(weight, node.weight, sums, buffers)
        )
        if gain < best.min_gain:
            return False
        best.min_gain = max(best.min_gain, gain - best.gain_error)
    proxy = compute_proxy_improvement(settings.criterion, node, sums, buffers, weight)
    previous = best.proxy_improvement
    best.proxy_improvement = max(previous, proxy)
    return proxy > previous
