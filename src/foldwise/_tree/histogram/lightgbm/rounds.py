"""The boosting loop."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.builder import build_tree
from foldwise._tree.histogram.leafwise.objectives import fill_gradients
from foldwise._tree.histogram.leafwise.sampling import sample_bag, sample_lightgbm_features
from foldwise._tree.histogram.leafwise.state import ABSOLUTE_LOSS, Objective
from foldwise._tree.histogram.lightgbm import variant as _  # noqa: F401 (registers the hooks)
from foldwise._tree.histogram.lightgbm.losses import (
    Validation,
    compute_median,
    compute_validation_loss,
)
from foldwise._tree.histogram.lightgbm.state import LightGBMVariant, Sampler, Trees
from foldwise._tree.histogram.state import BinnedTreeBuilder

_ZERO_THRESHOLD = float(np.float32(1e-35))


class LeafBuffers(NamedTuple):
    indices: np.ndarray  # per row: its leaf in the current tree, as a float; zero between trees
    values: np.ndarray  # per leaf
    row_counts: np.ndarray  # per leaf
    offsets: np.ndarray  # per leaf: an index into `residuals`
    residuals: np.ndarray


@jit_inline
def _update_bag(sampler: Sampler, builder: BinnedTreeBuilder) -> None:
    """Draw a new bag when one is due. LightGBM keeps a bag that holds every row."""
    bagging, n_train = sampler.bagging, builder.table.n_train
    is_due = bagging.frequency > 0 and bagging.round_count % bagging.frequency == 0
    if is_due and bagging.size < n_train:
        bagging.size = sample_bag(
            sampler.row_rngs, bagging.fraction, n_train, sampler.rows, builder.row_buffer
        )


@jit_inline
def _start_tree(variant: LightGBMVariant, builder: BinnedTreeBuilder, sampler: Sampler) -> None:
    """Set the rows and the features of the root."""
    sample_size, count = variant.settings.sampled_feature_count, 0
    if sample_size:
        sample_lightgbm_features(sampler.feature_rng, sample_size, builder.is_feature_used)
    for feature, is_used in enumerate(builder.is_feature_used):
        variant.active_features[0, count] = feature
        count += is_used
    variant.active_counts[0] = count
    for index in range(len(sampler.rows)):
        builder.rows[index] = sampler.rows[index]


@jit_function
def _count_leaf_rows(buffers: LeafBuffers, bag: np.ndarray, leaf_count: int) -> None:
    buffers.row_counts[:leaf_count] = 0
    for row in bag:
        buffers.row_counts[np.uint64(to_int64(buffers.indices[row]))] += 1


@jit_function
def _set_median_values(
    buffers: LeafBuffers, bag: np.ndarray, leaf_count: int, targets: np.ndarray, margins: np.ndarray
) -> None:
    """Set the value of each leaf to the median residual of its rows in `bag`."""
    offsets, total = buffers.offsets, 0
    for leaf in range(leaf_count):
        offsets[leaf] = total
        total += buffers.row_counts[leaf]
    for row in bag:
        leaf = to_int64(buffers.indices[row])
        buffers.residuals[offsets[leaf]] = targets[row] - margins[row]
        offsets[leaf] += 1
    for leaf in range(leaf_count):
        start = offsets[leaf] - buffers.row_counts[leaf]
        buffers.values[leaf] = compute_median(buffers.residuals[start : offsets[leaf]])


@jit_function
def _add_leaf_values(
    buffers: LeafBuffers, leaf_count: int, learning_rate: float, margins: np.ndarray
) -> None:
    values, indices = buffers.values, buffers.indices
    for leaf in range(leaf_count):
        value = values[leaf] * learning_rate
        values[leaf] = 0.0 if abs(value) <= _ZERO_THRESHOLD else value
    for row in range(len(margins)):
        margins[row] += values[np.uint64(to_int64(indices[row]))]
        indices[row] = 0.0


@jit_inline
def _store_tree(
    variant: LightGBMVariant,
    builder: BinnedTreeBuilder,
    buffers: LeafBuffers,
    leaves: np.ndarray,
    categories: np.ndarray,
) -> int:
    """Write the current tree, with codes as thresholds, and return its number of categories."""
    total = 0
    for index in range(builder.progress.n_leaves):
        leaf = leaves[index]
        leaf.value, leaf.row_count = buffers.values[index], buffers.row_counts[index]
        if index == 0:
            continue
        node = builder.nodes[builder.nodes[2 * index].parent]
        leaf.parent, leaf.feature = node.leaf_index, node.feature
        leaf.threshold, leaf.missing_left = node.threshold, node.missing_left
        if variant.slots.features[node.feature].is_categorical:
            leaf.category_count = variant.left_categories[node.index, 0]
            for category in variant.left_categories[node.index, 1 : 1 + leaf.category_count]:
                categories[total] = category
                total += 1
    return total


@jit_kernel
def add_lightgbm_rounds(
    variant: LightGBMVariant,
    builder: BinnedTreeBuilder,
    objective: Objective,
    sampler: Sampler,
    buffers: LeafBuffers,
    validation: Validation,
    trees: Trees,
    losses: np.ndarray,
) -> tuple[int, int]:
    """Add a round to `objective.margins` for each item of `losses`, or stop at an empty bag.

    Unless `trees` is empty, it receives the trees, and the result is the number of their leaves
    and categories. `losses` is set every `validation.period` rounds, and in the last one.
    """
    settings, bagging, output_count = variant.settings, sampler.bagging, len(objective.margins)
    leaf_total = category_total = 0
    for index in range(len(losses)):
        _update_bag(sampler, builder)
        bag, has_split = sampler.rows[: bagging.size], False
        if not len(bag):
            break
        fill_gradients(settings, objective, bag)
        for output in range(output_count):
            _start_tree(variant, builder, sampler)
            build_tree(variant, builder, objective.gradients[output], len(bag), buffers.indices)
            leaf_count, margins = builder.progress.n_leaves, objective.margins[output]
            has_split |= leaf_count > 1
            for node in builder.nodes[: builder.progress.n_nodes]:
                buffers.values[node.leaf_index] = node.value
            if len(trees.leaves) or settings.loss == ABSOLUTE_LOSS:
                _count_leaf_rows(buffers, bag, leaf_count)
            if settings.loss == ABSOLUTE_LOSS and leaf_count > 1:
                _set_median_values(buffers, bag, leaf_count, objective.targets, margins)
            _add_leaf_values(buffers, leaf_count, settings.learning_rate, margins)
            if len(trees.leaves):
                trees.leaf_counts[index * output_count + output] = leaf_count
                leaves, categories = trees.leaves[leaf_total:], trees.categories[category_total:]
                category_total += _store_tree(variant, builder, buffers, leaves, categories)
                leaf_total += leaf_count
        bagging.round_count += has_split
        if (index + 1) % validation.period == 0 or index + 1 == len(losses):
            losses[index] = compute_validation_loss(validation, objective)
    return leaf_total, category_total
