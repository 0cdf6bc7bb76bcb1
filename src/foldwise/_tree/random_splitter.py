"""The splitter that evaluates one threshold per feature, drawn uniformly from its range."""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import LANES, load_vector, store_vector
from foldwise._tree.aggregation import (
    RowAggregator,
    insert_majority_items,
    mark_node_rows,
    select_node_entries,
    should_use_entries,
)
from foldwise._tree.criteria import fill_zeros, update_left_sums
from foldwise._tree.feature_draws import (
    DrawCounts,
    cache_constant,
    draw_features,
    finish_draws,
    get_pending_feature,
    is_cached_constant,
    record_feature,
    start_draws,
)
from foldwise._tree.gain_bounds import (
    FLOAT32_EPS,
    MAX_NODE_WEIGHT,
    Block,
    bound_gains,
    compute_target_unit,
    fill_float_terms,
    find_ranges,
    get_float_bits,
)
from foldwise._tree.introsort import IntrosortBuffers, partition_values_by_swaps
from foldwise._tree.ranked_table import FEATURE_THRESHOLD
from foldwise._tree.rng import draw_splitter_word
from foldwise._tree.side_sums import sum_left
from foldwise._tree.split_search import skip_after_optimal_split, update_best_split
from foldwise._tree.state import LARGER_SIDE, LEFT, SEED_LIMIT, Record, TreeBuilder
from foldwise._tree.table_access import get_values

# The rows of `RandomSplitter.lanes`.
N_LANE_ROWS = 5
_MINIMA, _MAXIMA, _THRESHOLDS, _LOWER_BOUNDS, _UPPER_BOUNDS = range(N_LANE_ROWS)
_MAX_CACHED_ROWS = 2**12  # With more, whole rows are slower to read than a few columns.


class RandomSplitter(NamedTuple):
    introsort: IntrosortBuffers
    items: np.ndarray
    aggregator: RowAggregator
    cells: np.ndarray  # of the blocks; empty unless gains are bounded first
    float_terms: np.ndarray
    lanes: np.ndarray  # float32 of shape (N_LANE_ROWS, n_blocks * LANES)


@jit_inline
def find_min_max(items: np.ndarray, values: np.ndarray) -> tuple[Record, Record, bool]:
    """Return the minimum and maximum value of `items`, and whether any value is missing."""
    min_value, max_value, has_missing = np.float32(np.inf), np.float32(-np.inf), False
    for item in items:
        value = values[item]
        min_value = value if value < min_value else min_value
        max_value = value if value > max_value else max_value
        has_missing |= value != value
    return min_value, max_value, has_missing


@jit_inline
def draw_threshold(
    min_value: Record, max_value: Record, has_missing: bool, settings: Record, progress: Record
) -> tuple[float, int]:
    """Return a random threshold and the side for missing values."""
    side, word = LARGER_SIDE, draw_splitter_word(progress)
    if has_missing:
        next_word = draw_splitter_word(progress)
        side, word = (word & 1, next_word) if settings.missing_side_first else (next_word & 1, word)
    low, high = np.float64(min_value), np.float64(max_value)
    threshold = (high - low) * word / SEED_LIMIT + low
    return low if threshold == high else threshold, side


@jit_inline_ir
def _evaluate_threshold(
    splitter: RandomSplitter,
    builder: TreeBuilder,
    index: int,
    split: tuple[Any, float, int],
    items: np.ndarray,
    values: np.ndarray,
    is_candidate: bool,
    is_aggregated: bool,
) -> None:
    """Apply `(feature, threshold, missing_side)` to the row order, and evaluate a candidate."""
    sample, scratch, best = builder.sample, builder.scratch, builder.best
    node, sums = builder.tree.nodes[index], builder.tree.sums[index]
    (feature, threshold, side), left = split, builder.split_buffers.left
    if builder.settings.sklearn_order:
        n_left = partition_values_by_swaps(
            items, values, threshold, side == LEFT, splitter.introsort
        )
        if not is_candidate:
            return
        fill_zeros(left)
        weight = update_left_sums(items, 0, n_left, sample, node, sums, left, 0.0)
    else:
        n_left, weight = sum_left(
            items, values, threshold, side == LEFT, sample, left, scratch.row_buffer
        )
        if is_aggregated:
            for item in items[:n_left]:
                n_left += sample.sizes[item] - 1
    if update_best_split(node, sums, builder.split_buffers, n_left, weight, builder.settings, best):
        best.feature, best.threshold, best.missing_side = feature, threshold, side
        best.partitioned_by = feature  # Set last: a bagged tree may have duplicate features.
        skip_after_optimal_split(node, builder.settings, best)


@jit_inline_ir
def _evaluate_feature(
    splitter: RandomSplitter, builder: TreeBuilder, index: int, feature: Any
) -> bool:
    """Draw and evaluate a threshold. Return False if `feature` is constant."""
    table, node, aggregator = builder.table, builder.tree.nodes[index], splitter.aggregator
    column, items = table.columns[feature], builder.tree.rows[node.start : node.end]
    is_aggregated = should_use_entries(column, len(items)) and not builder.settings.sklearn_order
    if is_aggregated:
        node_ids, sums = builder.scratch.node_ids, builder.tree.sums[index]
        n_items = select_node_entries(table, column, node_ids, index, aggregator, splitter.items)
        n_items = insert_majority_items(
            splitter.items, n_items, 0.0, builder.sample, node, sums, aggregator
        )
        items, values = splitter.items[:n_items], aggregator.values
    else:
        values = get_values(table, column, len(items))
    min_value, max_value, has_missing = find_min_max(items, values)
    if max_value < min_value or (max_value <= min_value + FEATURE_THRESHOLD and not has_missing):
        return False
    threshold, side = draw_threshold(
        min_value, max_value, has_missing, builder.settings, builder.progress
    )
    split = feature, threshold, side
    _evaluate_threshold(splitter, builder, index, split, items, values, True, is_aggregated)
    return True


@jit_inline_ir
def _evaluate_each_feature(
    splitter: RandomSplitter, builder: TreeBuilder, index: int, counts: DrawCounts
) -> DrawCounts:
    node, settings, scratch = builder.tree.nodes[index], builder.settings, builder.scratch
    if len(builder.table.entry_rows):
        mark_node_rows(builder.tree.rows[node.start : node.end], index, scratch.node_ids)
    while True:
        counts = draw_features(counts, 1, scratch, settings, builder.progress)
        if counts.n_recorded == counts.n_stored:
            return counts
        feature, builder.best.partitioned_by = get_pending_feature(counts, scratch), -1
        is_varying = not is_cached_constant(feature, node, scratch) and _evaluate_feature(
            splitter, builder, index, feature
        )
        if not is_varying:
            cache_constant(feature, node, scratch, settings)
        counts = record_feature(counts, scratch, is_varying)


@jit_inline
def _round_down(threshold: float) -> Any:
    """Return the largest float32 that is at most `threshold`."""
    bits = get_float_bits(threshold)
    step = (np.float32(threshold) > threshold) * (1 if bits < 0 else -1)
    return np.int32(bits + step).view(np.float32)


@jit_inline_ir
def _draw_all_thresholds(
    splitter: RandomSplitter, builder: TreeBuilder, rows: np.ndarray, counts: DrawCounts
) -> DrawCounts:
    """Write the threshold of each draw, or infinity if its feature is constant."""
    lanes, settings, scratch = splitter.lanes, builder.settings, builder.scratch
    for start in range(0, lanes.shape[1], LANES):
        minima, maxima = find_ranges(Block(splitter.cells, start), rows)
        store_vector(lanes[_MINIMA], start, minima)
        store_vector(lanes[_MAXIMA], start, maxima)
    while True:
        counts = draw_features(counts, 1, scratch, settings, builder.progress)
        if counts.n_recorded == counts.n_stored:
            return counts
        feature, threshold = get_pending_feature(counts, scratch), np.inf
        low, high = lanes[_MINIMA, feature], lanes[_MAXIMA, feature]
        is_varying = high > low + FEATURE_THRESHOLD
        if is_varying:
            threshold, _ = draw_threshold(low, high, False, settings, builder.progress)
            lanes[_THRESHOLDS, feature] = _round_down(threshold)
        scratch.draws[np.uint64(counts.n_recorded)].threshold = threshold
        counts = record_feature(counts, scratch, is_varying)


@jit_inline_ir
def _bound_drawn_splits(
    splitter: RandomSplitter, builder: TreeBuilder, index: int, draws: np.ndarray
) -> float:
    """Write the bounds on all gains, and return the least upper bound that the best can have."""
    node, total, lanes = builder.tree.nodes[index], builder.tree.sums[index, 0], splitter.lanes
    rows, unit = builder.tree.rows[node.start : node.end], compute_target_unit(node, total)
    terms, min_samples_leaf = splitter.float_terms, builder.settings.min_samples_leaf
    fill_float_terms(rows, builder.sample, total / node.weight, unit, terms)
    for start in range(0, lanes.shape[1], LANES):
        thresholds = load_vector(lanes[_THRESHOLDS], start)
        lower_bounds, upper_bounds, _ = bound_gains(
            Block(splitter.cells, start), rows, terms, thresholds, node.weight, min_samples_leaf
        )
        store_vector(lanes[_LOWER_BOUNDS], start, lower_bounds)
        store_vector(lanes[_UPPER_BOUNDS], start, upper_bounds)
    max_bound = np.float32(0)
    for i in range(len(draws)):
        bound = lanes[_LOWER_BOUNDS, draws[i].feature]
        max_bound = bound if (bound > max_bound) & (draws[i].threshold < np.inf) else max_bound
    min_bound = max_bound * (1 - 32 * FLOAT32_EPS) - builder.best.gain_error / (unit * unit)
    return float(max(min_bound, 0.0))


@jit_inline_ir
def _evaluate_bounded_features(
    splitter: RandomSplitter, builder: TreeBuilder, index: int, counts: DrawCounts
) -> DrawCounts:
    """Draw all thresholds, and evaluate only those whose bounds allow the largest gain."""
    node, lanes, best = builder.tree.nodes[index], splitter.lanes, builder.best
    rows = builder.tree.rows[node.start : node.end]
    counts = _draw_all_thresholds(splitter, builder, rows, counts)
    draws = builder.scratch.draws[: counts.n_recorded]
    min_bound = _bound_drawn_splits(splitter, builder, index, draws)
    for i in range(len(draws)):
        feature, threshold, best.partitioned_by = draws[i].feature, draws[i].threshold, -1
        is_varying = threshold < np.inf
        # Of duplicate features, only the last has bounds.
        is_candidate = (lanes[_UPPER_BOUNDS, feature] >= min_bound) | (
            lanes[_THRESHOLDS, feature] != _round_down(threshold)
        )
        if is_varying & (is_candidate | (builder.settings.sklearn_order != 0)):
            values = get_values(builder.table, builder.table.columns[feature], len(rows))
            split = feature, threshold, LARGER_SIDE
            _evaluate_threshold(splitter, builder, index, split, rows, values, is_candidate, False)
            if best.min_gain == np.inf:
                break
    return counts


@jit_inline_ir
def find_random_split(splitter: RandomSplitter, builder: TreeBuilder, index: int) -> None:
    node = builder.tree.nodes[index]
    counts = start_draws(node, builder.settings, builder.progress)
    is_cached = node.end - node.start <= _MAX_CACHED_ROWS
    draws_most = 2 * builder.settings.max_features >= len(builder.table.columns)
    if len(splitter.cells) and node.weight <= MAX_NODE_WEIGHT and (is_cached or draws_most):
        counts = _evaluate_bounded_features(splitter, builder, index, counts)
    else:
        counts = _evaluate_each_feature(splitter, builder, index, counts)
    finish_draws(counts, node, builder.scratch, builder.settings)
