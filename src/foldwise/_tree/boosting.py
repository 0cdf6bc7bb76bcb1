"""Gradient boosting that stores the raw predictions, and the trees only for export."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._tree import losses
from foldwise._tree.bound_builder import BoundBuilder, build_tree
from foldwise._tree.criteria import copy_into
from foldwise._tree.export import ExportBuffers, export_tree
from foldwise._tree.rng import draw_seed, draw_uniform
from foldwise._tree.state import Record, TreeBuffers


class BoostingState(NamedTuple):
    """The state of a gradient boosting model between stages."""

    loss: Record  # of LOSS
    learning_rate: float
    n_in_bag: int  # training rows per stage; 0 for no subsampling
    y: np.ndarray
    weights: np.ndarray
    raw: np.ndarray  # (n_trees_per_stage, n_train + n_test)
    neg_gradient: np.ndarray  # (n_trees_per_stage, n_train)
    mt_state: np.ndarray
    sum_buffers: losses.SumBuffers


@jit_inline
def _draw_subsample(
    n_in_bag: int,
    mt_state: np.ndarray,
    weights: np.ndarray,
    bag_weights: np.ndarray,
    tree: TreeBuffers,
    n_test: int,
) -> int:
    """Write `bag_weights`, append out-of-bag rows to the test samples, and return their count."""
    for row in range(len(weights)):
        is_in_bag = draw_uniform(mt_state) * (len(weights) - row) < n_in_bag
        bag_weights[row], tree.test_samples[np.uint64(n_test)] = weights[row] * is_in_bag, row
        n_in_bag -= is_in_bag
        n_test += not is_in_bag
    return n_test


@jit_inline
def _restore_row_order(
    tree: TreeBuffers, n_nodes: int, weights: np.ndarray, leaf_ids: np.ndarray
) -> None:
    """Restore the ascending row order in each leaf, in which scikit-learn sums its value."""
    for index in range(n_nodes):
        node = tree.nodes[index]
        if node.is_leaf:
            for i in range(node.start, node.end):
                leaf_ids[tree.rows[i]] = index
            node.end = node.start
    for row in range(len(leaf_ids)):
        if weights[row] != 0.0:
            node = tree.nodes[leaf_ids[row]]
            tree.rows[node.end] = row
            node.end += 1


@jit_inline
def _update_raw_predictions(
    booster: BoostingState, output: int, tree: TreeBuffers, n_nodes: int, values: np.ndarray
) -> None:
    """Add `learning_rate` times the leaf value to the raw prediction of every row.

    `values` is empty, or holds the exported values of `tree`, whose leaves are overwritten.
    """
    loss, y, weights, buffers = booster.loss, booster.y, booster.weights, booster.sum_buffers
    raw = booster.raw[output]
    neg_gradient = booster.neg_gradient[output]
    n_outputs = len(booster.raw)
    label, factor = (output, (n_outputs - 1) / n_outputs) if n_outputs > 1 else (1, 1.0)
    for index in range(n_nodes):
        node = tree.nodes[index]
        if not node.is_leaf:
            continue
        rows = tree.rows[node.start : node.end]
        if loss.kind == losses.SQUARED:
            value = tree.sums[index, 0] / node.weight
        elif loss.kind < losses.ABSOLUTE:
            value = losses.compute_newton_step(
                loss, rows, y, label, neg_gradient, weights, buffers, factor
            )
        else:
            value = losses.compute_robust_step(loss, rows, y, raw, weights, buffers)
        if len(values):
            values[node.output_index, 0] = value
        step = booster.learning_rate * value
        for row in rows:
            raw[row] += step
        for row in tree.test_samples[node.test_start : node.test_end]:
            raw[row] += step


@jit_kernel
def add_stages(
    builder: BoundBuilder, booster: BoostingState, start: int, stop: int, export: ExportBuffers
) -> None:
    """Add `stop - start` stages, which have the indices `range(start, stop)` in `export`."""
    sample = builder.sample
    tree = builder.tree
    scratch = builder.scratch
    progress = builder.progress
    loss, y, weights, mt_state = booster.loss, booster.y, booster.weights, booster.mt_state
    n_query = booster.raw.shape[1] - len(y)
    copy_into(weights, sample.weights)
    for stage in range(start, stop):
        if booster.n_in_bag:
            for i in range(n_query):
                tree.test_samples[i] = len(y) + i
            progress.n_test_samples = _draw_subsample(
                booster.n_in_bag, mt_state, weights, sample.weights, tree, n_query
            )
        losses.fill_neg_gradient(
            loss, y, weights, booster.raw, booster.sum_buffers, booster.neg_gradient
        )
        for output in range(len(booster.raw)):
            copy_into(booster.neg_gradient[output], sample.targets)
            for i in range(len(scratch.features)):
                scratch.features[i] = i
            build_tree(builder, draw_seed(mt_state))
            if builder.settings.sklearn_order and loss.kind != losses.SQUARED:
                _restore_row_order(tree, progress.n_nodes, sample.weights, scratch.node_ids)
            values = export.values
            if len(export.trees):
                tree_index = stage * len(booster.raw) + output
                in_preorder = builder.settings.max_leaf_nodes == 0
                export_tree(tree, builder.settings.criterion, in_preorder, export, tree_index)
                values = values[export.trees[tree_index].start :]
            _update_raw_predictions(booster, output, tree, progress.n_nodes, values)
