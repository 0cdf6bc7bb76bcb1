"""Depth-first or best-first construction of one tree, which also routes the test samples."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline, jit_inline_ir
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.best_splitter import find_best_split
from foldwise._tree.criteria import (
    compute_impurity,
    compute_node_sums,
    copy_into,
    fill_zeros,
    update_left_sums,
    update_right_sums,
)
from foldwise._tree.introsort import partition_by_swaps
from foldwise._tree.partition import (
    mark_sides,
    partition_by_bits,
    partition_by_threshold,
    partition_stable,
    scatter_entries,
)
from foldwise._tree.prefilter import bound_gain_error
from foldwise._tree.pruning import accept_best_split, push_node, should_search
from foldwise._tree.random_splitter import find_random_split
from foldwise._tree.rng import hash_child_path
from foldwise._tree.state import (
    BINARY_GINI,
    EPSILON,
    LARGER_SIDE,
    LEFT,
    PresortedFeatures,
    Record,
    SampleStats,
    ScratchBuffers,
    SplitBuffers,
    TreeBuffers,
    TreeBuilder,
)
from foldwise._tree.table_access import get_ranks, get_values


@jit_function
def _filter_rows(rows: np.ndarray, is_included: np.ndarray, out: np.ndarray) -> None:
    n_rows = 0
    for row in rows:
        out[np.uint64(n_rows)] = row
        n_rows += is_included[row]


@jit_inline
def _init_root(
    sample: SampleStats,
    tree: TreeBuffers,
    presorted: PresortedFeatures,
    scratch: ScratchBuffers,
    criterion: int,
    seed: int,
) -> Record:
    """Create the root node from the rows with nonzero weight."""
    n_rows, has_weight = 0, scratch.goes_right
    for row in range(len(sample.targets)):
        sample.weighted_targets[row] = sample.weights[row] * sample.targets[row]
        scratch.node_ids[row], tree.rows[np.uint64(n_rows)] = -1, row
        has_weight[row] = sample.weights[row] != 0.0
        n_rows += has_weight[row]
    for i in range(len(presorted.sorted_indices)):
        if n_rows == len(sample.targets):
            copy_into(presorted.root_indices[i], presorted.sorted_indices[i])
        else:
            _filter_rows(presorted.root_indices[i], has_weight, presorted.sorted_indices[i])
    fill_zeros(scratch.constant_until)
    root = tree.nodes[0]
    root.start, root.end, root.test_start, root.depth, root.n_constant = 0, n_rows, 0, 0, 0
    root.path_hash, root.is_leaf, root.left = hash_child_path(seed, 0), True, 0
    compute_node_sums(tree.rows[:n_rows], sample, root, tree.sums[0])
    root.impurity = compute_impurity(criterion, tree.sums[0], root.weight, root.sq_sum)
    return root


@jit_inline
def _reset_best_split(best: Record, node: Record, settings: Record) -> None:
    best.partitioned_by = best.lower_rank = -1
    best.proxy_improvement = -math.inf
    best.min_gain = -math.inf
    best.gain_error = bound_gain_error(node, settings)


@jit_inline_ir
def _partition_node(builder: TreeBuilder, node: Record) -> tuple[int, int]:
    """Partition training and test rows by the best split, and return both split positions."""
    table, tree, scratch, best = builder.table, builder.tree, builder.scratch, builder.best
    column, goes_right, buffer = table.columns[best.feature], scratch.goes_right, scratch.row_buffer
    rows, threshold = tree.rows[node.start : node.end], best.threshold
    test_samples = tree.test_samples[node.test_start : node.test_end]
    if column.dense_index < 0:
        values = scratch.dense_column
        scatter_entries(table, column, 1.0, scratch.dense_column)
    else:
        values = get_values(table, column, len(rows))
    missing_left = best.missing_side == LEFT
    has_bits = (column.has_test_bits != 0) & (threshold == column.binary_threshold)
    if builder.settings.sklearn_order and best.partitioned_by != best.feature:
        mark_sides(rows, values, threshold, missing_left, goes_right)
        n_left = partition_by_swaps(rows, goes_right, builder.splitter.introsort)
    elif has_bits:
        n_left = partition_by_bits(rows, table.side_bits[column.dense_index], goes_right, buffer)
    elif best.lower_rank >= 0:  # Unlike the values, the ranks are in the CPU cache.
        ranks = get_ranks(table, column, len(rows))
        n_left = partition_by_threshold(rows, ranks, best.lower_rank, False, goes_right, buffer)
    else:
        n_left = partition_by_threshold(rows, values, threshold, missing_left, goes_right, buffer)
    if best.missing_side == LARGER_SIDE:
        missing_left = 2 * n_left > len(rows)
    node.feature, node.threshold, node.missing_left = best.feature, threshold, missing_left
    if has_bits:
        side_bits = table.side_bits[column.dense_index]
        n_test_left = partition_by_bits(test_samples, side_bits, goes_right, buffer)
    else:
        n_test_left = partition_by_threshold(
            test_samples, values, threshold, missing_left, goes_right, buffer
        )
    if column.dense_index < 0:
        scatter_entries(table, column, 0.0, scratch.dense_column)
    return node.start + n_left, node.test_start + n_test_left


@jit_inline
def _make_children(
    tree: TreeBuffers,
    sample: SampleStats,
    criterion: int,
    index: int,
    left_index: int,
    split_pos: int,
    test_split_pos: int,
) -> None:
    node = tree.nodes[index]
    smaller_side = int(2 * split_pos > node.start + node.end)
    for i in range(2):
        side = smaller_side ^ i
        child, sums = tree.nodes[left_index + side], tree.sums[left_index + side]
        child.start, child.end = (split_pos, node.end) if side else (node.start, split_pos)
        child.test_start, child.test_end = (
            (test_split_pos, node.test_end) if side else (node.test_start, test_split_pos)
        )
        child.depth, child.parent_size = node.depth + 1, node.end - node.start
        child.n_constant, child.path_hash = node.n_constant, hash_child_path(node.path_hash, side)
        child.is_leaf, child.left = True, 0
        if i and criterion == BINARY_GINI:  # The sums are exact, and the targets 0 or 1.
            sibling_index = left_index + smaller_side
            child.sq_sum = sums[0] = tree.sums[index, 0] - tree.sums[sibling_index, 0]
            child.weight, child.max_abs_target = node.weight - tree.nodes[sibling_index].weight, 1.0
        else:
            compute_node_sums(tree.rows[child.start : child.end], sample, child, sums)
        child.impurity = compute_impurity(criterion, sums, child.weight, child.sq_sum)


@jit_inline
def _compute_impurity_improvement(
    tree: TreeBuffers,
    sample: SampleStats,
    buffers: SplitBuffers,
    settings: Record,
    index: int,
    left_index: int,
) -> float:
    """Return the weighted impurity decrease from node `index` to its children at `left_index`."""
    node = tree.nodes[index]
    sums = tree.sums[index]
    left = tree.nodes[left_index]
    right = tree.nodes[left_index + 1]
    weight, right_weight = left.weight, right.weight
    if settings.sklearn_order:  # Derive the children's sums as scikit-learn does.
        rows = tree.rows[node.start : node.end]
        fill_zeros(buffers.left)
        weight = update_left_sums(
            rows, 0, left.end - left.start, sample, node, sums, buffers.left, 0.0
        )
        right_weight = node.weight - weight
        update_right_sums(sums, buffers)
        left.impurity = compute_impurity(settings.criterion, buffers.left, weight, left.sq_sum)
        sq_sum = node.sq_sum - left.sq_sum
        right.impurity = compute_impurity(settings.criterion, buffers.right, right_weight, sq_sum)
    decrease = node.impurity - right_weight / node.weight * right.impurity
    return node.weight / tree.nodes[0].weight * (decrease - weight / node.weight * left.impurity)


@jit_inline
def _needs_presorted(
    tree: TreeBuffers,
    left_index: int,
    max_unsorted_size: int,
    settings: Record,
    n_test_samples: int,
) -> bool:
    """Return whether either child will be searched with presorted features."""
    needed = False
    for index in range(left_index, left_index + 2):
        child = tree.nodes[index]
        is_large = child.end - child.start > max_unsorted_size
        needed |= is_large & should_search(child, settings, n_test_samples)
    return needed


@jit_function
def _partition_presorted(
    sorted_indices: np.ndarray, node: Record, goes_right: np.ndarray, buffer: np.ndarray
) -> None:
    for i in range(len(sorted_indices)):
        partition_stable(sorted_indices[i][node.start : node.end], goes_right, buffer)


@jit_inline_ir
def _grow_tree(find_split: Callable[[Any, TreeBuilder, int], None], builder: TreeBuilder) -> None:
    """Implement `bound_builder.build_tree`, with the seed in `progress.rng_state`."""
    tree, sample, scratch, best = builder.tree, builder.sample, builder.scratch, builder.best
    settings, progress, stack = builder.settings, builder.progress, builder.scratch.stack
    root = _init_root(
        sample, tree, builder.presorted, scratch, settings.criterion, progress.rng_state
    )
    root.test_end = progress.n_test_samples
    progress.n_nodes = 1
    progress.max_depth_seen = -1
    progress.min_size_seen = 2**62
    progress.n_queued, progress.n_leaves, stack[0], stack_size = 0, 1, 0, 1
    while stack_size:
        stack_size -= 1
        index, left_index, gain = stack[stack_size], progress.n_nodes, 0.0
        node, best.feature = tree.nodes[index], -1
        if should_search(node, settings, root.test_end):
            progress.max_depth_seen = max(progress.max_depth_seen, node.depth)
            progress.min_size_seen = min(progress.min_size_seen, node.end - node.start)
            _reset_best_split(best, node, settings)
            find_split(builder.splitter, builder, index)
        if best.feature >= 0:
            split_pos, test_split_pos = _partition_node(builder, node)
            _make_children(
                tree, sample, settings.criterion, index, left_index, split_pos, test_split_pos
            )
            gain = _compute_impurity_improvement(
                tree, sample, builder.split_buffers, settings, index, left_index
            )
            if not gain + EPSILON < settings.min_impurity_decrease:
                node.left, progress.n_nodes = left_index, left_index + 2
                if len(builder.presorted.sorted_indices) and _needs_presorted(
                    tree, left_index, builder.presorted.max_unsorted_size, settings, root.test_end
                ):
                    _partition_presorted(
                        builder.presorted.sorted_indices,
                        node,
                        scratch.goes_right,
                        scratch.row_buffer,
                    )
        if settings.max_leaf_nodes:
            push_node(builder.pruning, progress, index, gain if node.left else 0.0)
            if node.left:  # The children join the tree only when the split is accepted.
                tree.nodes[left_index].is_leaf = tree.nodes[left_index + 1].is_leaf = False
            if stack_size == 0:
                left = accept_best_split(
                    builder.pruning, tree.nodes, progress, settings.max_leaf_nodes
                )
                stack[0], stack[1], stack_size = left + 1, left, 2 * (left > 0)
        elif node.left:
            node.is_leaf = False
            for child in range(left_index + 1, left_index - 1, -1):
                stack[stack_size] = child
                stack_size += should_search(tree.nodes[child], settings, root.test_end)


@jit_kernel
def grow_best_tree(builder: TreeBuilder) -> None:
    _grow_tree(find_best_split, builder)


@jit_kernel
def grow_random_tree(builder: TreeBuilder) -> None:
    _grow_tree(find_random_split, builder)
