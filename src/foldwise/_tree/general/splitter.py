"""The search for the best split of one node."""

import math
from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import LANES, to_int64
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
from foldwise._tree.general.state import GeneralBuilder, SearchBuffers, init_node, select_position
from foldwise._tree.introsort import (
    MAX_TIES_PER_ROW,
    IntrosortBuffers,
    count_ties,
    partition_by_swaps,
    sort_binary,
    sort_by_swaps,
)
from foldwise._tree.partition import mark_sides, partition_stable
from foldwise._tree.random_splitter import draw_threshold, find_min_max
from foldwise._tree.ranked_table import FEATURE_THRESHOLD
from foldwise._tree.sorting import sort_rows
from foldwise._tree.state import TEST_PATHS


@jit_inline
def partition_rows(
    rows: np.ndarray,
    values: np.ndarray,
    threshold: float,
    by_swaps: bool,
    scratch: SearchBuffers,
    introsort: IntrosortBuffers,
) -> int:
    """Move the rows with `values` above `threshold` to the end, and return the left count."""
    mark_sides(rows, values, threshold, False, scratch.goes_right)
    if by_swaps:
        return partition_by_swaps(rows, scratch.goes_right, introsort)
    return partition_stable(rows, scratch.goes_right, scratch.row_buffer)


@jit_inline_ir
def _sort_by_feature(builder: GeneralBuilder, rows: np.ndarray, feature: Any) -> None:
    """Sort `rows`. With `sklearn_order`, equal values get scikit-learn's order."""
    table, introsort, column = builder.table, builder.introsort, builder.table.columns[feature]
    ranks, in_order = table.ranks[feature], builder.settings.sklearn_order != 0
    if len(rows) >= LANES and not math.isnan(column.binary_threshold):
        sort_binary(rows, ranks, introsort.holes)
    else:
        sorted_rows, is_sorted = builder.scratch.row_buffer[:0], False
        if not in_order or (len(rows) >= LANES and column.tie_rate * len(rows) < MAX_TIES_PER_ROW):
            sorted_rows = builder.scratch.row_buffer[: len(rows)]
            sort_rows(rows, table.positions[feature], builder.sorter, sorted_rows)
            is_sorted = not in_order or count_ties(sorted_rows, ranks, introsort) == 0
        if is_sorted:
            copy_into(sorted_rows, rows)
        else:
            max_rank = column.n_levels - 1
            sort_by_swaps(rows, ranks, max_rank, sorted_rows, introsort, builder.sorter.keys)


@jit_inline
def _list_positions(
    rows: np.ndarray, values: np.ndarray, min_samples_leaf: int, positions: np.ndarray
) -> int:
    """Write the positions between distinct values of the sorted `rows`, and return their count."""
    n_positions, previous = 0, values[rows[min_samples_leaf - 1]]
    for position in range(min_samples_leaf, len(rows) - min_samples_leaf + 1):
        value, positions[np.uint64(n_positions)] = values[rows[np.uint64(position)]], position
        n_positions += value > previous + FEATURE_THRESHOLD
        previous = value
    return n_positions


@jit_inline_ir
def _evaluate_feature(builder: GeneralBuilder, index: int, feature: Any) -> bool:
    """Update `builder.best`, or return False if `feature` is constant in node `index`."""
    node, settings, best = builder.tree.nodes[index], builder.settings, builder.best
    rows, values = builder.tree.rows[node.start : node.end], builder.table.values[feature]
    scratch, best.partitioned_by, threshold, n_positions = builder.scratch, -1, 0.0, 0
    if builder.random_splits:
        min_value, max_value, _ = find_min_max(rows, values)
    else:
        _sort_by_feature(builder, rows, feature)
        min_value, max_value = values[rows[0]], values[rows[len(rows) - 1]]
    if max_value <= min_value + FEATURE_THRESHOLD:
        return False
    if builder.random_splits:
        threshold = draw_threshold(min_value, max_value, False, settings, builder.progress)[0]
        by_swaps = settings.sklearn_order != 0
        n_left = partition_rows(rows, values, threshold, by_swaps, scratch, builder.introsort)
        scratch.positions[0] = n_left
        n_positions += min(n_left, len(rows) - n_left) >= settings.min_samples_leaf
    else:
        n_positions = _list_positions(rows, values, settings.min_samples_leaf, scratch.positions)
    if n_positions:
        positions = scratch.positions[:n_positions]
        position = select_position(builder.criterion, builder.tree, index, positions, best)
        if position and builder.random_splits:
            best.feature, best.threshold, best.partitioned_by = feature, threshold, feature
        elif position:
            low, high = np.float64(values[rows[position - 1]]), np.float64(values[rows[position]])
            best.feature, best.threshold = feature, low / 2 + high / 2
    return True


@jit_inline_ir
def find_split(builder: GeneralBuilder, index: int) -> None:
    """Set `builder.best` to the best split of node `index` on the features drawn."""
    node, settings, best = builder.tree.nodes[index], builder.settings, builder.best
    scratch: Any = builder.scratch
    best.feature, best.partitioned_by, best.proxy_improvement = -1, -1, -math.inf
    init_node(builder.criterion, builder.tree, index)
    stops_at_first_split = settings.growth_mode == TEST_PATHS and node.end - node.start == 2
    counts = start_draws(node, settings, builder.progress)
    while not (stops_at_first_split and best.feature >= 0):
        counts = draw_features(counts, 1, scratch, settings, builder.progress)
        if counts.n_recorded == counts.n_stored:
            break
        feature, is_varying = to_int64(get_pending_feature(counts, scratch)), False
        if not is_cached_constant(feature, node, scratch):
            is_varying = _evaluate_feature(builder, index, feature)
        if not is_varying:
            cache_constant(feature, node, scratch, settings)
        counts = record_feature(counts, scratch, is_varying)
    finish_draws(counts, node, scratch, settings)
