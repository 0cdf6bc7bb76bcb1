"""Selection of the few features whose splits must be evaluated exactly.

It applies to squared error and binary Gini with integer weights. Usually one split is clearly the
best, and nothing is left to evaluate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import LANES, broadcast_scalar, store_vector, to_int64
from foldwise._tree.criteria import compute_squared_proxy
from foldwise._tree.feature_draws import (
    DrawCounts,
    cache_constant,
    draw_features,
    get_pending_feature,
    is_cached_constant,
    record_feature,
)
from foldwise._tree.fixed_point import GainEstimator, make_gain_estimator, pack_terms
from foldwise._tree.gain_bounds import (
    CONSTANT,
    UNKNOWN,
    Block,
    bound_all_thresholds,
    bound_binary_features,
    compute_target_unit,
    fill_float_terms,
    get_block_cells,
    get_float_bits,
    mark_constants,
)
from foldwise._tree.gain_estimates import (
    estimate_binary,
    estimate_feature,
    estimate_presorted,
)
from foldwise._tree.ranked_table import FEATURE_THRESHOLD, RankedTable
from foldwise._tree.sorting import BitsetSorter
from foldwise._tree.state import BINARY_GINI, LARGER_SIDE, PresortedFeatures, Record, TreeBuilder
from foldwise._tree.table_access import get_ranks, get_values

#: A feature to sort by and, if `is_candidate`, to evaluate: at `threshold`, unless that is NaN.
QUEUE_ENTRY = np.dtype(
    [(name, np.int64) for name in ("feature", "lower_rank", "is_candidate", "is_tie_free")]
    + [("threshold", np.float64)]
)
_MIN_BINARY_LANES = 3  # Fewer binary features are faster to estimate one by one.
_UNCOUNTED = -1.0
_MAX_SIGNED_WEIGHT = 2**20  # In a heavier node, a negative centered target may round to zero.


class FeatureScreen(NamedTuple):
    estimator: GainEstimator  # has no `terms` if screening is disabled
    cells: np.ndarray  # of the blocks; empty unless most features are drawn
    lower_levels: np.ndarray  # per feature; infinity unless it is binary
    binary_counts: np.ndarray  # per block: LANES if all its features are binary
    float_terms: np.ndarray
    row_terms: np.ndarray  # `estimator.terms` by row index
    estimates: np.ndarray  # per feature: its largest gain, CONSTANT, NO_SPLIT or UNKNOWN
    tie_counts: np.ndarray  # per feature: 0 if the node has no equal values, or _UNCOUNTED
    queue: np.ndarray  # of QUEUE_ENTRY, last to first


def make_feature_screen(
    table: RankedTable, n_columns: int, enabled: bool, uses_blocks: bool
) -> FeatureScreen:
    n_rows, columns = table.ranks.shape[1] * enabled, table.columns
    lower_levels = _find_lower_levels(table) if enabled and uses_blocks else np.empty(0, np.float32)
    binary_counts = np.isfinite(lower_levels).reshape(-1, LANES).sum(axis=1)
    block_sizes = np.minimum(len(columns) - LANES * np.arange(len(binary_counts)), LANES)
    estimates, tie_counts = np.empty((2, len(columns) + LANES), np.float32)
    return FeatureScreen(
        make_gain_estimator(n_rows),
        get_block_cells(table, enabled and uses_blocks),
        lower_levels,
        np.where(binary_counts == block_sizes, LANES, binary_counts),
        np.empty(2 * n_rows, np.float32),
        np.empty(n_rows, np.int64),
        estimates,
        tie_counts,
        np.empty(n_columns, QUEUE_ENTRY),
    )


def _find_lower_levels(table: RankedTable) -> np.ndarray:
    columns = table.columns
    is_binary = ~np.isnan(columns["binary_threshold"])
    lower_levels = np.where(is_binary, table.levels[columns["first_level"]], UNKNOWN)
    return np.pad(lower_levels, (0, -len(columns) % LANES), constant_values=UNKNOWN)


@jit_inline_ir
def _bound_blocks(
    screen: FeatureScreen, rows: np.ndarray, weight: float, min_samples_leaf: int, is_small: bool
) -> None:
    for i in range(len(screen.binary_counts)):
        block, n_binary, terms = (
            Block(screen.cells, i * LANES),
            screen.binary_counts[i],
            screen.float_terms,
        )
        estimates, tie_counts = broadcast_scalar(UNKNOWN), broadcast_scalar(1.0)
        if is_small and n_binary < LANES:
            estimates, tie_counts = bound_all_thresholds(
                block, rows, terms, weight, min_samples_leaf
            )
        elif n_binary >= _MIN_BINARY_LANES:
            estimates = bound_binary_features(
                block, rows, terms, screen.lower_levels, weight, min_samples_leaf
            )
        store_vector(screen.estimates, i * LANES, estimates)
        store_vector(screen.tie_counts, i * LANES, tie_counts)


@jit_inline_ir
def _estimate_presorted_features(
    screen: FeatureScreen, presorted: PresortedFeatures, rows: np.ndarray, node: Record
) -> None:
    for i in range(len(rows)):
        screen.row_terms[rows[i]] = screen.estimator.terms[i]
    for i in range(len(presorted.features)):
        feature, sorted_rows = presorted.features[i], presorted.sorted_indices[i]
        sorted_rows = sorted_rows[node.start : node.end]
        low = screen.cells[sorted_rows[0], feature]
        high = screen.cells[sorted_rows[-1], feature]
        estimate = estimate_presorted(sorted_rows, screen.row_terms, screen.estimator)
        screen.estimates[feature] = CONSTANT if high <= low + FEATURE_THRESHOLD else estimate
        screen.tie_counts[feature] = _UNCOUNTED


@jit_inline_ir
def _init_estimates(screen: FeatureScreen, builder: TreeBuilder, index: int) -> float:
    """Compute the node's terms and, if there are blocks, estimates. Return the unit of gains."""
    node, total = builder.tree.nodes[index], builder.tree.sums[index, 0]
    rows, min_size = builder.tree.rows[node.start : node.end], builder.settings.min_samples_leaf
    if len(rows) == 2 and len(screen.cells):  # All splits are equal, so no gain is needed.
        for i in range(len(screen.binary_counts)):
            estimates = mark_constants(Block(screen.cells, i * LANES), rows, broadcast_scalar(0.0))
            store_vector(screen.estimates, i * LANES, estimates)
        return 1.0
    mean, unit = total / node.weight, compute_target_unit(node, total)
    pack_terms(rows, builder.sample, node.weight, mean, unit, min_size, screen.estimator)
    node_terms = screen.estimator.node_terms
    node_terms.gain_error = builder.best.gain_error / (unit * unit)
    is_binary = builder.settings.criterion == BINARY_GINI
    node_terms.has_two_classes = is_binary & (node.weight <= _MAX_SIGNED_WEIGHT)
    if len(screen.cells):
        is_small = len(rows) <= builder.presorted.max_unsorted_size
        fill_float_terms(rows, builder.sample, mean, unit, screen.float_terms)
        _bound_blocks(screen, rows, node.weight, min_size, is_small)
        if not is_small and len(builder.presorted.features):
            _estimate_presorted_features(screen, builder.presorted, rows, node)
    return unit * unit


@jit_inline
def _update_estimate(
    screen: FeatureScreen, sorter: BitsetSorter, table: RankedTable, rows: np.ndarray, draw: Record
) -> None:
    feature, column = draw.feature, table.columns[draw.feature]
    if math.isnan(column.binary_threshold):
        ranks = get_ranks(table, column, len(rows))
        estimate, n_distinct = estimate_feature(
            rows, ranks, column, table.levels, sorter, screen.estimator, draw
        )
    else:
        estimate, n_distinct = estimate_binary(rows, table.side_bits[feature], screen.estimator), 1
    screen.estimates[feature], screen.tie_counts[feature] = estimate, len(rows) - n_distinct


@jit_inline_ir
def _draw_and_estimate(
    screen: FeatureScreen,
    sorter: BitsetSorter,
    builder: TreeBuilder,
    node: Record,
    counts: DrawCounts,
) -> DrawCounts:
    """Draw all features of `node`, and raise `min_estimate` by the most promising one."""
    scratch, settings, table = builder.scratch, builder.settings, builder.table
    rows, has_blocks = builder.tree.rows[node.start : node.end], len(screen.cells) > 0
    max_key = -1  # the largest of the initial estimates, with the index of its draw
    while True:
        counts = draw_features(counts, len(scratch.features), scratch, settings, builder.progress)
        if counts.n_recorded == counts.n_stored:
            break
        feature, draw = (
            get_pending_feature(counts, scratch),
            scratch.draws[np.uint64(counts.n_recorded)],
        )
        draw.lower_rank = -1
        bits = get_float_bits(screen.estimates[feature])
        if has_blocks and bits != get_float_bits(UNKNOWN):
            max_key = max(max_key, (to_int64(bits) << 32) + counts.n_recorded)
        else:
            screen.estimates[feature], draw.feature = CONSTANT, feature
            if not is_cached_constant(feature, node, scratch):
                _update_estimate(screen, sorter, table, rows, draw)
            bits = get_float_bits(screen.estimates[feature])
            if bits == get_float_bits(CONSTANT):
                cache_constant(feature, node, scratch, settings)
        counts = record_feature(counts, scratch, bits != get_float_bits(CONSTANT))
    if len(rows) > 2 and max_key >> 32 >= get_float_bits(screen.estimator.node_terms.min_estimate):
        _update_estimate(screen, sorter, table, rows, scratch.draws[max_key & 0xFFFFFFFF])
    return counts


@jit_inline
def _set_best_split(best: Record, feature: Any, threshold: float) -> None:
    best.feature, best.threshold, best.missing_side = feature, threshold, LARGER_SIDE


@jit_inline_ir
def _split_two_rows(screen: FeatureScreen, builder: TreeBuilder, index: int, n_draws: int) -> None:
    """Choose the first varying feature, unless rounding favors the other order of the rows."""
    node, sample, best = builder.tree.nodes[index], builder.sample, builder.best
    first, second = builder.tree.rows[node.start], builder.tree.rows[node.start + 1]
    total = builder.tree.sums[index, 0]
    ascending_proxy = compute_squared_proxy(
        sample.weighted_targets[first], sample.weights[first], total, node.weight
    )
    descending_proxy = compute_squared_proxy(
        sample.weighted_targets[second], sample.weights[second], total, node.weight
    )
    for i in range(n_draws):
        feature = builder.scratch.draws[i].feature
        if screen.estimates[feature] != CONSTANT:
            values = get_values(builder.table, builder.table.columns[feature], 2)
            proxy = ascending_proxy if values[first] < values[second] else descending_proxy
            if proxy > best.proxy_improvement:
                best.proxy_improvement = proxy
                _set_best_split(best, feature, values[first] / 2.0 + values[second] / 2.0)
            if proxy >= max(ascending_proxy, descending_proxy):
                break


@jit_inline
def _queue_candidates(screen: FeatureScreen, draws: np.ndarray, table: RankedTable) -> int:
    """Queue the features that reach `min_estimate`, and return their count."""
    min_estimate, n_queued = screen.estimator.node_terms.min_estimate, 0
    for i in range(len(draws) - 1, -1, -1):
        screen.queue[np.uint64(n_queued)].feature = i
        n_queued += screen.estimates[draws[np.uint64(i)].feature] >= min_estimate
    for i in range(n_queued):
        entry = screen.queue[i]
        draw = draws[np.uint64(entry.feature)]
        column = table.columns[draw.feature]
        entry.threshold, entry.lower_rank = column.binary_threshold, draw.lower_rank
        if draw.lower_rank >= 0:
            lower = table.levels[column.first_level + draw.lower_rank]
            entry.threshold = lower / 2.0 + table.levels[column.first_level + draw.upper_rank] / 2.0
        entry.feature, entry.is_candidate, entry.is_tie_free = draw.feature, True, False
    return n_queued


@jit_inline
def _has_ties(sorted_rows: np.ndarray, ranks: np.ndarray) -> bool:
    for i in range(1, len(sorted_rows)):
        if ranks[sorted_rows[i]] == ranks[sorted_rows[i - 1]]:
            return True
    return False


@jit_inline_ir
def _queue_sorts(
    screen: FeatureScreen, builder: TreeBuilder, node: Record, n_draws: int, is_decided: bool
) -> int:
    """Queue the candidates and the sorts that determine scikit-learn's row order.

    The order is required at each candidate and at the end. It depends on the previous sort only
    if the feature has ties. The children of three rows have the same sums in any order.
    """
    table, presorted, n_rows = builder.table, builder.presorted, node.end - node.start
    min_estimate = UNKNOWN if is_decided else screen.estimator.node_terms.min_estimate
    needs_order, n_queued = n_rows > 3, 0
    for i in range(n_draws - 1, -1, -1):
        feature = builder.scratch.draws[np.uint64(i)].feature
        estimate, column = screen.estimates[feature], table.columns[feature]
        is_candidate = estimate >= min_estimate
        may_reorder = (estimate != CONSTANT) | (column.n_close_levels > 0) | table.is_sparse
        if is_candidate | (needs_order & may_reorder):
            needs_order = (screen.tie_counts[feature] != 0) & (column.tie_rate > 0)
            if needs_order and screen.tie_counts[feature] == _UNCOUNTED:
                sorted_rows = presorted.sorted_indices[presorted.order_index[feature]]
                ranks = get_ranks(table, column, n_rows)
                needs_order = _has_ties(sorted_rows[node.start : node.end], ranks)
            entry = screen.queue[np.uint64(n_queued)]
            entry.feature, entry.threshold = feature, math.nan
            entry.is_candidate, entry.is_tie_free = is_candidate, not needs_order
            n_queued += 1
    return n_queued


@jit_inline_ir
def screen_features(
    screen: FeatureScreen,
    sorter: BitsetSorter,
    builder: TreeBuilder,
    index: int,
    counts: DrawCounts,
) -> tuple[DrawCounts, int]:
    """Draw all features and set the best split, if it is clear. Return the length of `queue`."""
    node, best = builder.tree.nodes[index], builder.best
    gain_unit = _init_estimates(screen, builder, index)
    counts = _draw_and_estimate(screen, sorter, builder, node, counts)
    n_draws, n_queued = counts.n_recorded, 0
    if node.end - node.start == 2:
        _split_two_rows(screen, builder, index, n_draws)
    else:
        if screen.estimator.node_terms.min_estimate > 0:
            best.min_gain = screen.estimator.node_terms.min_estimate * gain_unit
        n_queued = _queue_candidates(screen, builder.scratch.draws[:n_draws], builder.table)
        entry = screen.queue[0]
        is_decided = n_queued == 1 and not math.isnan(entry.threshold)
        if is_decided:
            _set_best_split(best, entry.feature, entry.threshold)
            best.lower_rank, n_queued = entry.lower_rank, 0
        if builder.settings.sklearn_order:
            n_queued = _queue_sorts(screen, builder, node, n_draws, is_decided)
    return counts, n_queued
