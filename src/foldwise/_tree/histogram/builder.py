"""Builds one tree, and adds its leaf values to the scores of all rows without storing it."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.histogram import hooks
from foldwise._tree.histogram.histograms import (
    build_histogram,
    clear_histogram,
    subtract_histogram,
)
from foldwise._tree.histogram.node_queue import pop_node, push_node
from foldwise._tree.histogram.partition import add_child_values, load_sparse_column, partition_rows
from foldwise._tree.histogram.state import (
    LEFT,
    NEITHER,
    PREFETCH_DISTANCE,
    BinnedTreeBuilder,
    Record,
)

_NO_HISTOGRAM = -1


@jit_inline
def sum_node_rows(
    variant: Any, builder: BinnedTreeBuilder, gradients: np.ndarray, node: Record
) -> None:
    """Add the gradients of the active rows of `node` to its histogram."""
    build_histogram(
        builder.layout,
        builder.is_feature_used,
        builder.rows[node.start : node.end + PREFETCH_DISTANCE],
        gradients,
        builder.histograms[node.histogram],
        builder.occupancy[node.histogram],
    )


@jit_inline
def _derive_sibling(
    variant: Any, builder: BinnedTreeBuilder, built: Record, sibling: Record
) -> None:
    subtract_histogram(
        builder.histograms[sibling.histogram],
        builder.occupancy[sibling.histogram],
        builder.histograms[built.histogram],
        builder.occupancy[built.histogram],
        builder.layout.tracks_occupancy,
    )


@jit_inline
def load_feature_column(variant: Any, builder: BinnedTreeBuilder, node: Record) -> int:
    """Return the column index of `node.feature`, or -1 after loading it into `column_buffer`."""
    column_index: int = builder.table.column_indices[node.feature]
    if column_index < 0:
        load_sparse_column(builder, node)
    return column_index


hooks.register_defaults(derive_sibling=_derive_sibling, load_split_column=load_feature_column)


@jit_inline
def _create_histogram(
    variant: Any, builder: BinnedTreeBuilder, gradients: np.ndarray, node: Record
) -> None:
    builder.progress.n_free -= 1
    node.histogram = builder.free_histograms[builder.progress.n_free]
    hooks.fill_histogram(variant, builder, gradients, node)


@jit_inline
def _release_histogram(builder: BinnedTreeBuilder, node: Record) -> None:
    index = node.histogram
    if index != _NO_HISTOGRAM:
        clear_histogram(
            builder.histograms[index], builder.occupancy[index], builder.layout.tracks_occupancy
        )
        builder.free_histograms[builder.progress.n_free] = index
        builder.progress.n_free += 1
        node.histogram = _NO_HISTOGRAM


@jit_function
def _add_leaf_value(rows: np.ndarray, node: Record, value: Any, scores: np.ndarray) -> None:
    for row in rows[node.start : node.end]:
        scores[row] += value
    for row in rows[node.passive_start : node.passive_end]:
        scores[row] += value


@jit_function
def _create_children(nodes: np.ndarray, progress: Record, parent: Record) -> None:
    """Append the two children of `parent` to `nodes`, without their rows."""
    left, right = nodes[progress.n_nodes], nodes[progress.n_nodes + 1]
    left.index, right.index = progress.n_nodes, progress.n_nodes + 1
    left.leaf_index, right.leaf_index = parent.leaf_index, progress.n_leaves
    left.parent = right.parent = parent.index
    left.depth = right.depth = parent.depth + 1
    left.histogram = right.histogram = _NO_HISTOGRAM
    left.grad, right.grad = parent.left_grad, parent.right_grad
    left.hess, right.hess = parent.left_hess, parent.right_hess
    left.count, right.count = parent.left_count, parent.right_count
    left.value, right.value = parent.left_value, parent.right_value
    progress.n_nodes += 2
    progress.n_leaves += 1
    progress.max_depth = max(progress.max_depth, left.depth)
    progress.max_leaves = max(progress.max_leaves, progress.n_leaves)
    progress.min_gain = min(progress.min_gain, parent.gain)
    progress.min_hess = min(progress.min_hess, left.hess, right.hess)
    progress.min_count = min(progress.min_count, left.count, right.count)


@jit_inline
def _partition_node(
    builder: BinnedTreeBuilder, column: np.ndarray, parent: Record, left: Record, right: Record
) -> None:
    left.start, right.end = parent.start, parent.end
    left.end = right.start = parent.start + partition_rows(
        builder.rows[parent.start : parent.end], column, parent, builder.row_buffer
    )
    left.passive_start, right.passive_end = parent.passive_start, parent.passive_end
    left.passive_end = right.passive_start = parent.passive_start + partition_rows(
        builder.rows[parent.passive_start : parent.passive_end], column, parent, builder.row_buffer
    )


@jit_inline
def _split_node(
    variant: Any,
    builder: BinnedTreeBuilder,
    gradients: np.ndarray,
    parent: Record,
    scores: np.ndarray,
) -> bool:
    """Create the children of `parent`, and return whether their scores remain to be updated."""
    progress = builder.progress
    _create_children(builder.nodes, progress, parent)
    left, right = builder.nodes[progress.n_nodes - 2], builder.nodes[progress.n_nodes - 1]
    column, column_index = builder.column_buffer, hooks.load_split_column(variant, builder, parent)
    if column_index >= 0:
        column = builder.table.columns[column_index]
    if left.depth >= builder.max_depth or progress.n_leaves >= builder.max_leaves:
        values = builder.row_buffer[:4].view(scores.dtype)  # Indexing a tuple would branch.
        values[0] = hooks.compute_leaf_value(variant, right)
        values[1] = hooks.compute_leaf_value(variant, left)
        add_child_values(builder.rows[parent.start : parent.end], column, parent, values, scores)
        passive_rows = builder.rows[parent.passive_start : parent.passive_end]
        add_child_values(passive_rows, column, parent, values, scores)
        return False
    _partition_node(builder, column, parent, left, right)
    side = hooks.select_built_child(variant, builder, parent, left, right)
    if side != NEITHER:
        built, subtracted = (left, right) if side == LEFT else (right, left)
        _create_histogram(variant, builder, gradients, built)
        subtracted.histogram, parent.histogram = parent.histogram, _NO_HISTOGRAM
        hooks.derive_sibling(variant, builder, built, subtracted)
    return True


@jit_inline
def _create_root(
    variant: Any, builder: BinnedTreeBuilder, gradients: np.ndarray, n_active: int
) -> None:
    root = builder.nodes[0]
    builder.progress.n_nodes = builder.progress.n_leaves = 1
    root.index = root.parent = root.leaf_index = root.depth = root.start = 0
    root.end = root.passive_start = n_active
    root.passive_end = builder.table.n_rows
    _create_histogram(variant, builder, gradients, root)
    hooks.sum_root(variant, builder, gradients, root)


@jit_inline
def build_tree(
    variant: Any,
    builder: BinnedTreeBuilder,
    gradients: np.ndarray,
    n_active: int,
    scores: np.ndarray,
) -> None:
    """Fit a tree to the first `n_active` of `builder.rows`, and add its predictions to `scores`.

    If nodes or histograms run out, it sets `progress.has_overflowed`, and `scores` is invalid.
    """
    progress, nodes = builder.progress, builder.nodes
    _create_root(variant, builder, gradients, n_active)
    n_evaluated = 0
    while n_evaluated < progress.n_nodes or progress.n_queued:
        if n_evaluated < progress.n_nodes:
            node = nodes[n_evaluated]
            n_evaluated += 1
            if node.histogram != _NO_HISTOGRAM and hooks.find_split(variant, builder, node):
                push_node(builder.queue, nodes, progress, node.index)
                continue
            is_leaf = True
        else:
            node = pop_node(builder.queue, nodes, progress)
            is_leaf = progress.n_leaves >= builder.max_leaves
            if not is_leaf and (not progress.n_free or progress.n_nodes + 2 > len(nodes)):
                progress.has_overflowed = is_leaf = True
            if not is_leaf and not _split_node(variant, builder, gradients, node, scores):
                n_evaluated = progress.n_nodes
        if is_leaf:
            _add_leaf_value(builder.rows, node, hooks.compute_leaf_value(variant, node), scores)
        _release_histogram(builder, node)
