"""Depth-first or best-first construction of trees with the general builder."""

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.criteria import copy_into, fill_zeros
from foldwise._tree.export import ExportBuffers
from foldwise._tree.forest import accumulate_trees
from foldwise._tree.general.splitter import find_split, partition_rows
from foldwise._tree.general.state import (
    GeneralBuilder,
    TreeSample,
    summarize_children,
    summarize_root,
)
from foldwise._tree.partition import mark_sides, partition_stable
from foldwise._tree.pruning import accept_best_split, push_node, should_search
from foldwise._tree.rng import hash_child_path
from foldwise._tree.state import EPSILON, Record, TreeBatch, TreeBuffers


@jit_inline
def _init_root(sample: TreeSample, tree: TreeBuffers, n_test_samples: int, seed: int) -> None:
    n_rows = len(sample.root_rows)
    copy_into(sample.root_rows, tree.rows)
    if n_rows == 0:
        for row in range(len(sample.weights)):
            tree.rows[np.uint64(n_rows)] = row
            n_rows += sample.weights[row] != 0.0
    root = tree.nodes[0]
    root.start, root.end, root.test_start, root.test_end = 0, n_rows, 0, n_test_samples
    root.depth, root.n_constant, root.path_hash = 0, 0, hash_child_path(seed, 0)
    root.is_leaf, root.left = True, 0


@jit_inline
def _init_child(child: Record, node: Record, side: int, n_left: int, n_test_left: int) -> None:
    position, test_position = node.start + n_left, node.test_start + n_test_left
    child.start, child.end = (position, node.end) if side else (node.start, position)
    child.test_start = test_position if side else node.test_start
    child.test_end = node.test_end if side else test_position
    child.depth, child.parent_size = node.depth + 1, node.end - node.start
    child.n_constant, child.path_hash = node.n_constant, hash_child_path(node.path_hash, side)
    child.is_leaf, child.left = True, 0


@jit_inline_ir
def _split_node(builder: GeneralBuilder, index: int, left_index: int) -> float:
    """Create the children for `builder.best` at `left_index`. Return the impurity improvement."""
    tree, scratch, best = builder.tree, builder.scratch, builder.best
    node, values = tree.nodes[index], builder.table.values[best.feature]
    rows = tree.rows[node.start : node.end]
    by_swaps = builder.settings.sklearn_order != 0 and best.partitioned_by != best.feature
    n_left = partition_rows(rows, values, best.threshold, by_swaps, scratch, builder.introsort)
    node.feature, node.threshold = best.feature, best.threshold
    node.missing_left = 2 * n_left > len(rows)
    test_samples = tree.test_samples[node.test_start : node.test_end]
    mark_sides(test_samples, values, best.threshold, False, scratch.goes_right)
    n_test_left = partition_stable(test_samples, scratch.goes_right, scratch.row_buffer)
    for side in range(2):
        _init_child(tree.nodes[left_index + side], node, side, n_left, n_test_left)
    scratch.positions[0] = n_left
    left_weight = summarize_children(
        builder.criterion, tree, index, left_index, scratch.positions[:1], scratch.goes_right
    )
    left, right = tree.nodes[left_index], tree.nodes[left_index + 1]
    decrease = node.impurity - (node.weight - left_weight) / node.weight * right.impurity
    decrease -= left_weight / node.weight * left.impurity
    return node.weight / tree.nodes[0].weight * decrease


@jit_inline_ir
def _build_tree(builder: GeneralBuilder, seed: int) -> None:
    tree, scratch, settings = builder.tree, builder.scratch, builder.settings
    progress, stack = builder.progress, builder.scratch.stack
    _init_root(builder.sample, tree, progress.n_test_samples, seed)
    summarize_root(builder.criterion, tree)
    fill_zeros(scratch.constant_until)
    progress.rng_state, progress.max_depth_seen, progress.min_size_seen = seed, -1, 2**62
    progress.n_nodes, progress.n_queued, progress.n_leaves = 1, 0, 1
    stack[0], stack_size = 0, 1
    while stack_size:
        stack_size -= 1
        index, left_index, gain = stack[stack_size], progress.n_nodes, 0.0
        node, builder.best.feature = tree.nodes[index], -1
        if should_search(node, settings, progress.n_test_samples):
            progress.max_depth_seen = max(progress.max_depth_seen, node.depth)
            progress.min_size_seen = min(progress.min_size_seen, node.end - node.start)
            find_split(builder, index)
        if builder.best.feature >= 0:
            gain = _split_node(builder, index, left_index)
            if not gain + EPSILON < settings.min_impurity_decrease:
                node.left, progress.n_nodes = left_index, left_index + 2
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
            node.is_leaf, stack[stack_size], stack[stack_size + 1] = False, node.left + 1, node.left
            stack_size += 2


@jit_kernel
def add_general_trees(
    builder: GeneralBuilder,
    batch: TreeBatch,
    limits: np.ndarray,
    votes: np.ndarray,
    export: ExportBuffers,
) -> None:
    """The counterpart of `forest.add_trees`."""
    for limit in limits:
        limit.n_accumulated = 0
    accumulate_trees(_build_tree, builder, batch, limits, votes, export)
