"""The splitter that considers every threshold of the drawn features."""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import LANES
from foldwise._tree.aggregation import (
    RowAggregator,
    aggregate_levels,
    insert_majority_items,
    mark_node_rows,
    select_minority_rows,
    select_node_entries,
    should_replicate_bins,
    should_use_entries,
)
from foldwise._tree.criteria import copy_into
from foldwise._tree.feature_draws import (
    cache_constant,
    draw_features,
    finish_draws,
    get_pending_feature,
    is_cached_constant,
    record_feature,
    start_draws,
)
from foldwise._tree.fixed_point import can_pack_terms
from foldwise._tree.introsort import (
    MAX_TIES_PER_ROW,
    IntrosortBuffers,
    count_ties,
    put_missing_last,
    sort_binary,
    sort_by_swaps,
)
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.screening import FeatureScreen, screen_features
from foldwise._tree.side_sums import (
    pack_class_terms,
    sum_left,
    sum_masked_rows,
    sum_node_rows,
    sum_right_terms,
    unpack_left_sums,
)
from foldwise._tree.sorting import SMALL_NODE, BitsetSorter, sort_rows
from foldwise._tree.sparse_order import (
    SparseOrder,
    partition_nonzero_rows,
    separate_signs,
    update_slots,
)
from foldwise._tree.split_search import (
    evaluate_splits,
    skip_after_optimal_split,
    update_best_split,
)
from foldwise._tree.state import LARGER_SIDE, Record, TreeBuilder
from foldwise._tree.table_access import get_positions, get_ranks, get_values


class BestSplitter(NamedTuple):
    introsort: IntrosortBuffers
    items: np.ndarray
    sorter: BitsetSorter
    aggregator: RowAggregator
    screen: FeatureScreen
    sparse_order: SparseOrder
    class_terms: np.ndarray  # empty unless there are several sums and many binary features


@jit_inline_ir
def _sort_distinct(
    splitter: BestSplitter, builder: TreeBuilder, node: Record, feature: int, rows: np.ndarray
) -> np.ndarray:
    """Return `rows` sorted by `feature`, with ties in ascending row order."""
    presorted = builder.presorted
    if len(rows) > presorted.max_unsorted_size and presorted.order_index[feature] >= 0:
        return presorted.sorted_indices[presorted.order_index[feature]][node.start : node.end]
    positions = get_positions(builder.table, builder.table.columns[feature], node.end - node.start)
    sort_rows(rows, positions, splitter.sorter, splitter.items)
    return splitter.items[: len(rows)]


@jit_inline_ir
def _sort_items(
    splitter: BestSplitter, builder: TreeBuilder, index: int, feature: int, has_node_ids: bool
) -> tuple[Any, Any]:
    """Return the node's items sorted by `feature`, and their values, by the fastest method."""
    table, sample, aggregator = builder.table, builder.sample, splitter.aggregator
    node, sums, column = builder.tree.nodes[index], builder.tree.sums[index], table.columns[feature]
    rows, items = builder.tree.rows[node.start : node.end], splitter.items
    n_bins, majority = column.n_levels * len(sums), column.majority
    is_unsorted = builder.presorted.order_index[feature] < 0
    skewed = (
        is_unsorted
        and len(rows) > SMALL_NODE // 2
        and not math.isnan(majority)
        and not should_replicate_bins(n_bins, len(rows))
    )
    if has_node_ids and should_use_entries(column, len(rows)):
        majority = np.float32(0)
        n_items = select_node_entries(
            table, column, builder.scratch.node_ids, index, aggregator, items
        )
    elif is_unsorted and n_bins <= len(rows) and not skewed:
        levels = table.levels[column.first_level : column.first_level + column.n_levels]
        ranks = get_ranks(table, column, len(rows))
        n_items = aggregate_levels(rows, ranks, levels, sample, aggregator, items)
        return items[:n_items], aggregator.values
    else:
        values, n_items = get_values(table, column, len(rows)), len(rows)
        if skewed:
            buffer = builder.scratch.row_buffer
            n_items = select_minority_rows(rows, values, majority, aggregator, buffer)
            rows = buffer[:n_items]
        sorted_rows = _sort_distinct(splitter, builder, node, feature, rows)
        if not skewed:
            return sorted_rows, values
    n_items = insert_majority_items(items, n_items, majority, sample, node, sums, aggregator)
    return items[:n_items], aggregator.values


@jit_inline_ir
def _separate_signs(
    splitter: BestSplitter, table: RankedTable, column: Record, rows: np.ndarray
) -> tuple[int, int]:
    entry_rows = table.entry_rows[column.first_entry : column.first_entry + column.n_entries]
    values = get_values(table, column, len(rows))
    return separate_signs(rows, values, entry_rows, splitter.sorter, splitter.sparse_order)


@jit_inline_ir
def _sort_like_sklearn(
    splitter: BestSplitter, builder: TreeBuilder, node: Record, feature: int, is_tie_free: bool
) -> None:
    """Sort the rows of `node` in place. Without ties, any algorithm gives the same order."""
    table, introsort = builder.table, splitter.introsort
    column, rows = table.columns[feature], builder.tree.rows[node.start : node.end]
    ranks, sorted_rows = get_ranks(table, column, len(rows)), splitter.items[:0]
    has_few_ties = len(rows) > SMALL_NODE // 2 and column.tie_rate * len(rows) < MAX_TIES_PER_ROW
    if is_tie_free or has_few_ties:
        sorted_rows = _sort_distinct(splitter, builder, node, feature, rows)
        is_tie_free = (
            is_tie_free or column.tie_rate == 0.0 or count_ties(sorted_rows, ranks, introsort) == 0
        )
    if is_tie_free:
        copy_into(sorted_rows, rows)
        update_slots(rows, 0, len(rows), splitter.sparse_order)
        return
    # Only `rows[:gap_start]` and `rows[gap_end:]` remain to be sorted.
    gap_start, gap_end, max_rank = len(rows), len(rows), column.n_levels - 1
    if len(splitter.sparse_order.row_slots):
        gap_start, gap_end = _separate_signs(splitter, table, column, rows)
        sorted_rows = sorted_rows[:0]
    elif len(rows) >= LANES and not math.isnan(column.binary_threshold):
        sort_binary(rows, ranks, introsort.holes)
        return
    elif column.has_missing:
        gap_start = put_missing_last(rows, ranks, max_rank)
    for side in range(2):
        start, end = (gap_end, len(rows)) if side else (0, gap_start)
        if end - start > 1:
            sort_by_swaps(
                rows[start:end], ranks, max_rank, sorted_rows, introsort, splitter.sorter.keys
            )
            update_slots(rows, start, end, splitter.sparse_order)


@jit_inline_ir
def _partition_like_sparse(splitter: BestSplitter, builder: TreeBuilder, rows: np.ndarray) -> None:
    table, best = builder.table, builder.best
    column = table.columns[best.feature]
    zero_range = _separate_signs(splitter, table, column, rows)
    values = get_values(table, column, len(rows))
    partition_nonzero_rows(rows, values, zero_range, best.threshold, splitter.introsort)
    best.partitioned_by = best.feature


@jit_inline_ir
def _evaluate_threshold(
    splitter: BestSplitter,
    builder: TreeBuilder,
    index: int,
    entry: Record,
    use_entries: bool,
    field_bits: int,
) -> bool:
    """Evaluate the split in `entry` without sorting. Return whether both sides have rows."""
    table, sample, buffers, best = (
        builder.table,
        builder.sample,
        builder.split_buffers,
        builder.best,
    )
    node, sums = builder.tree.nodes[index], builder.tree.sums[index]
    column, rows = table.columns[entry.feature], builder.tree.rows[node.start : node.end]
    if len(sums) == 1 and not math.isnan(column.binary_threshold):
        if use_entries:  # The other value is zero.
            entry_rows = table.entry_rows[
                column.first_entry : column.first_entry + column.n_entries
            ]
            n_left, weight, weighted_sum = sum_node_rows(
                entry_rows, builder.scratch.node_ids, index, sample
            )
        else:
            n_left, weight, weighted_sum = sum_masked_rows(
                rows, table.side_bits[column.dense_index], sample
            )
        if column.binary_threshold > 0 or not use_entries:  # The sums are those of the right side.
            n_left = len(rows) - n_left
            weight = node.weight - weight
            weighted_sum = sums[0] - weighted_sum
        buffers.left[0] = weighted_sum
    elif field_bits:
        terms = sum_right_terms(rows, table.side_bits[column.dense_index], splitter.class_terms)
        n_right, weight = unpack_left_sums(terms, field_bits, sums, buffers.left)
        n_left = len(rows) - n_right
    else:
        values = get_values(table, column, len(rows))
        n_left, weight = sum_left(
            rows, values, entry.threshold, False, sample, buffers.left, splitter.items
        )
    if update_best_split(node, sums, buffers, n_left, weight, builder.settings, best):
        best.feature, best.threshold, best.missing_side = (
            entry.feature,
            entry.threshold,
            LARGER_SIDE,
        )
    return 0 < n_left < len(rows)


@jit_inline_ir
def _evaluate_entry(
    splitter: BestSplitter,
    builder: TreeBuilder,
    index: int,
    entry: Record,
    has_node_ids: bool,
    field_bits: int,
) -> bool:
    """Process one `QUEUE_ENTRY` exactly. Return False if its feature is found to be constant."""
    node, n_sums, feature = builder.tree.nodes[index], builder.tree.sums.shape[1], entry.feature
    column, n_rows = builder.table.columns[feature], node.end - node.start
    use_entries = has_node_ids and should_use_entries(column, n_rows // 4 if n_sums > 1 else n_rows)
    if builder.settings.sklearn_order:
        _sort_like_sklearn(splitter, builder, node, feature, entry.is_tie_free != 0)
        items = builder.tree.rows[node.start : node.end]
        values = get_values(builder.table, column, n_rows)
    elif math.isnan(entry.threshold) or (use_entries and n_sums > 1):
        items, values = _sort_items(splitter, builder, index, feature, has_node_ids)
    else:
        return _evaluate_threshold(splitter, builder, index, entry, use_entries, field_bits)
    if not entry.is_candidate:
        return True
    return len(items) > 0 and evaluate_splits(builder, index, feature, items, values)


@jit_inline
def _fill_entry(entry: Record, feature: Any, columns: np.ndarray) -> None:
    entry.feature, entry.threshold = feature, columns[feature].binary_threshold
    entry.is_candidate, entry.is_tie_free = True, False


@jit_inline_ir
def find_best_split(splitter: BestSplitter, builder: TreeBuilder, index: int) -> None:
    """Evaluate the features that screening selects or, without screening, each drawn feature."""
    node, settings, scratch = builder.tree.nodes[index], builder.settings, builder.scratch
    screen, progress = splitter.screen, builder.progress
    rows = builder.tree.rows[node.start : node.end]
    counts, n_queued = start_draws(node, settings, progress), 0
    is_screened = len(screen.row_terms) > 0 and can_pack_terms(node, settings.min_samples_leaf)
    has_node_ids = not is_screened and len(builder.table.entry_rows) > 0
    if is_screened:
        counts, n_queued = screen_features(screen, splitter.sorter, builder, index, counts)
    elif has_node_ids:
        mark_node_rows(rows, index, scratch.node_ids)
    update_slots(rows, 0, len(rows), splitter.sparse_order)
    n_sums = builder.tree.sums.shape[1]
    field_bits = pack_class_terms(rows, builder.sample, node.weight, n_sums, splitter.class_terms)
    while True:
        counts = draw_features(counts, len(scratch.features), scratch, settings, progress)
        is_drawn = counts.n_recorded < counts.n_stored
        if not (is_drawn or n_queued):
            break
        n_queued -= not is_drawn
        entry = screen.queue[np.uint64(n_queued)]
        if is_drawn:
            _fill_entry(entry, get_pending_feature(counts, scratch), builder.table.columns)
        is_varying = not is_cached_constant(entry.feature, node, scratch) and _evaluate_entry(
            splitter, builder, index, entry, has_node_ids, field_bits
        )
        if is_drawn:
            counts = record_feature(counts, scratch, is_varying)
            if not is_varying:
                cache_constant(entry.feature, node, scratch, settings)
        skip_after_optimal_split(node, settings, builder.best)
    finish_draws(counts, node, scratch, settings)
    if len(splitter.sparse_order.row_slots) and builder.best.feature >= 0:
        _partition_like_sparse(splitter, builder, rows)
