"""Sums of the predictions of independent trees, for several growth limits at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.bound_builder import BoundBuilder, build_tree
from foldwise._tree.criteria import copy_into
from foldwise._tree.export import NO_EXPORT, ExportBuffers, export_tree
from foldwise._tree.pruning import prune_tree
from foldwise._tree.state import (
    BINARY_GINI,
    STORED_VALUES,
    TEST_PATHS,
    Record,
    TreeBatch,
    TreeBuffers,
)


def add_trees(
    builder: BoundBuilder,
    batch: TreeBatch,
    limits: np.ndarray,
    votes: np.ndarray,
    export: ExportBuffers = NO_EXPORT,
) -> None:
    """Add the predictions of the first `n_trees` trees of each limit to `votes`, in order.

    `votes` has shape (n_limits, n_test, n_outputs). Most trees are shared if `limits` is sorted
    from least to most restrictive. `export` requires a single limit.
    """
    limits["n_accumulated"] = 0
    _add_trees(builder, batch, limits, votes, export)


@jit_inline
def _add_predictions(
    tree: TreeBuffers, n_nodes: int, settings: Record, limit: Record, votes: np.ndarray
) -> None:
    """Add to `votes` the value of the node that is each test sample's leaf under `limit`."""
    n_train, criterion = len(tree.rows), settings.criterion
    can_truncate = settings.growth_mode == TEST_PATHS
    for index in range(n_nodes):
        node, sums = tree.nodes[index], tree.sums[index]
        is_truncated = (node.depth >= limit.max_depth) | (
            node.end - node.start < limit.min_samples_split
        )
        is_truncated &= can_truncate
        reached = (node.depth <= limit.max_depth) & (node.parent_size >= limit.min_samples_split)
        if (
            not (node.test_start < node.test_end)
            & (reached | (index == 0))
            & (is_truncated | node.is_leaf)
        ):
            continue
        for i in range(node.test_start, node.test_end):
            vote = votes[tree.test_samples[i] - n_train]
            if criterion == BINARY_GINI:
                vote[0] += (node.weight - sums[0]) / node.weight
                vote[1] += sums[0] / node.weight
            else:
                divisor = 1.0 if criterion == STORED_VALUES else node.weight
                for label in range(len(sums)):
                    vote[label] += sums[label] / divisor


@jit_inline
def _set_growth_limits(
    limits: np.ndarray, limit_index: int, tree_index: int, settings: Record
) -> None:
    """Apply `limits[limit_index]` or, if trees can be truncated, the least restrictive limits."""
    settings.max_depth = limits[limit_index].max_depth
    settings.min_samples_split = limits[limit_index].min_samples_split
    if settings.growth_mode == TEST_PATHS:
        for i in range(limit_index, len(limits)):
            if tree_index < limits[i].n_trees:
                settings.max_depth = max(settings.max_depth, limits[i].max_depth)
                settings.min_samples_split = min(
                    settings.min_samples_split, limits[i].min_samples_split
                )


@jit_inline
def _matches_limit(limit: Record, settings: Record, progress: Record) -> bool:
    """Return whether the last tree equals, or can be truncated to, the tree for `limit`."""
    if settings.growth_mode == TEST_PATHS:
        return True
    depth_matches = progress.max_depth_seen < limit.max_depth <= settings.max_depth
    return (
        depth_matches
        and settings.min_samples_split <= limit.min_samples_split <= progress.min_size_seen
    )


@jit_kernel
def _add_trees(
    builder: BoundBuilder,
    batch: TreeBatch,
    limits: np.ndarray,
    votes: np.ndarray,
    export: ExportBuffers,
) -> None:
    accumulate_trees(build_tree, builder, batch, limits, votes, export)


@jit_inline_ir
def accumulate_trees(
    build: Callable[[Any, int], None],
    builder: Any,
    batch: TreeBatch,
    limits: np.ndarray,
    votes: np.ndarray,
    export: ExportBuffers,
) -> None:
    """Implement `add_trees` for either builder, with its function `build`."""
    settings, progress = builder.settings, builder.progress
    for tree_index in range(len(batch.seeds)):
        copy_into(batch.weights[tree_index % len(batch.weights)], builder.sample.weights)
        for limit_index in range(len(limits)):
            if not limits[limit_index].n_accumulated == tree_index < limits[limit_index].n_trees:
                continue
            _set_growth_limits(limits, limit_index, tree_index, settings)
            copy_into(batch.columns[tree_index % len(batch.columns)], builder.scratch.features)
            build(builder, batch.seeds[tree_index])
            for i in range(limit_index, len(limits)):
                limit = limits[i]
                if limit.n_accumulated == tree_index < limit.n_trees and _matches_limit(
                    limit, settings, progress
                ):
                    if limit.ccp_alpha:
                        nodes = builder.tree.nodes[: progress.n_nodes]
                        limit.is_rounding_sensitive |= prune_tree(
                            builder.pruning, nodes, limit.ccp_alpha
                        )
                    _add_predictions(builder.tree, progress.n_nodes, settings, limit, votes[i])
                    limit.n_accumulated += 1
        if len(export.trees):
            in_preorder = settings.max_leaf_nodes == 0 or limits[0].ccp_alpha > 0
            export_tree(builder.tree, settings.criterion, in_preorder, export, tree_index)
