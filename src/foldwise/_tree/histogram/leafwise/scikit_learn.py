"""scikit-learn's `HistGradientBoostingClassifier` and `HistGradientBoostingRegressor`."""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.builder import build_tree
from foldwise._tree.histogram.hooks import register_variant
from foldwise._tree.histogram.leafwise.objectives import compute_sklearn_loss, fill_gradients
from foldwise._tree.histogram.leafwise.sampling import sample_sklearn_features
from foldwise._tree.histogram.leafwise.scikit_learn_sums import (
    OrderedSumBuffers,
    sum_node_histogram,
)
from foldwise._tree.histogram.leafwise.simd import (
    WIDTH,
    broadcast_lanes,
    has_true_lane,
    load_cell_lanes,
    load_lanes,
    store_lanes,
)
from foldwise._tree.histogram.leafwise.split_search import (
    Search,
    record_splits,
    scan_bins,
    select_best_feature,
    select_smaller_child,
)
from foldwise._tree.histogram.leafwise.state import (
    SKLEARN_EPSILON,
    LaneLayout,
    LaneSplits,
    Objective,
)
from foldwise._tree.histogram.state import MISSING, BinnedTreeBuilder, Record, make_record_dtype
from foldwise._tree.losses import SumBuffers, sum_pairwise

#: The loss is that of the rows from `start` to `end`. `n_iter_no_change` is 0 to never stop.
STOPPING = make_record_dtype("n_iter_no_change start end score_count has_stopped", "tolerance")


class SklearnVariant(NamedTuple):
    settings: Record
    lanes: LaneLayout
    splits: LaneSplits
    ordered_sums: OrderedSumBuffers
    min_hessians: np.ndarray  # per lane: the least hessian of a child, or infinity to skip it
    root_bins: np.ndarray  # as long as scikit-learn's histogram of a feature
    sum_buffers: SumBuffers
    feature_mask: np.ndarray
    feature_rng: np.ndarray


@jit_inline
def _fill_histogram(
    variant: SklearnVariant, builder: BinnedTreeBuilder, gradients: np.ndarray, node: Record
) -> None:
    sum_node_histogram(
        variant.lanes, variant.splits, variant.ordered_sums, builder, gradients, node
    )


@jit_function
def _sum_terms(terms: np.ndarray, buffers: SumBuffers) -> float:
    return sum_pairwise(terms, buffers.partial_sums, buffers.pending_lengths)


@jit_inline
def _sum_root(
    variant: SklearnVariant, builder: BinnedTreeBuilder, gradients: np.ndarray, root: Record
) -> None:
    """Sum the bins of the first feature, whose last one holds the missing values."""
    lane, bins = variant.lanes.feature_lanes[0], variant.root_bins
    block, histogram = variant.lanes.blocks[lane // WIDTH], builder.histograms[root.histogram]
    root.value = root.hess = 0.0
    for is_hessian in range(2):
        bins[:] = 0.0
        for index in range(block.bin_count + block.has_missing):
            cell = histogram[block.start + WIDTH * index + lane % WIDTH]
            bins[index if index < block.bin_count else -1] = cell.hess if is_hessian else cell.grad
        root.grad, root.hess = root.hess, _sum_terms(bins, variant.sum_buffers)


@jit_inline
def _search_block(search: Search, variant: SklearnVariant, index: int) -> None:
    """Scan with missing values on the right, then on the left."""
    block, lane, zero = variant.lanes.blocks[index], WIDTH * index, broadcast_lanes(0.0)
    min_hessian = load_lanes(variant.min_hessians, lane)
    store_lanes(variant.splits.gains, lane, zero)
    if not has_true_lane(min_hessian < math.inf):
        return
    slots, initial_sums = (block.start, WIDTH, block.bin_count), (zero, zero, zero)
    for missing_left in range(1 + block.has_missing):
        if missing_left:
            initial_sums = load_cell_lanes(search.histogram, block.end - WIDTH)
        best = scan_bins(search, slots, initial_sums, min_hessian)
        record_splits(variant.splits, lane, best, missing_left == 1)


@jit_inline
def _sample_lanes(variant: SklearnVariant) -> None:
    settings, mask = variant.settings, variant.feature_mask
    sample_sklearn_features(variant.feature_rng, settings.sampled_feature_count, mask)
    for feature, lane in enumerate(variant.lanes.feature_lanes):
        variant.min_hessians[lane] = settings.min_hessian if mask[feature] else math.inf


@jit_function
def _search_node(variant: SklearnVariant, histogram: np.ndarray, node: Record) -> bool:
    settings, lanes = variant.settings, variant.lanes
    if settings.sampled_feature_count:
        _sample_lanes(variant)
    search = Search(
        histogram,
        node.grad,
        node.hess,
        float(node.end - node.start),
        node.grad * node.value,
        float(settings.min_count),
        settings.min_hessian,
        settings.l2,
    )
    for index in range(len(lanes.blocks)):
        _search_block(search, variant, index)
    if not select_best_feature(search, variant.splits, lanes.feature_lanes, node):
        return False
    node.left_value = -node.left_grad / (node.left_hess + settings.l2 + SKLEARN_EPSILON)
    node.right_value = -node.right_grad / (node.right_hess + settings.l2 + SKLEARN_EPSILON)
    if lanes.missing_codes[node.feature] != MISSING:
        node.missing_left = node.left_count > node.right_count
    return True


@jit_inline
def _find_split(variant: SklearnVariant, builder: BinnedTreeBuilder, node: Record) -> bool:
    settings = variant.settings
    if node.end - node.start < 2 * settings.min_count:
        return False
    if node.depth == 0 and node.hess < settings.min_hessian:
        return False
    return _search_node(variant, builder.histograms[node.histogram], node)


@jit_inline
def _compute_leaf_value(variant: SklearnVariant, node: Record) -> Any:
    return node.value * variant.settings.learning_rate


register_variant(
    SklearnVariant,
    fill_histogram=_fill_histogram,
    sum_root=_sum_root,
    find_split=_find_split,
    select_built_child=select_smaller_child,
    compute_leaf_value=_compute_leaf_value,
)


@jit_inline
def _should_stop(
    variant: SklearnVariant, objective: Objective, stopping: Record, recent_scores: np.ndarray
) -> bool:
    """Add a score to a ring buffer, and return whether none improves on the oldest one."""
    buffers, weights = variant.sum_buffers, objective.weights[stopping.start : stopping.end]
    for index, weight in enumerate(weights):
        loss = compute_sklearn_loss(variant.settings, objective, stopping.start + index)
        buffers.terms[index] = loss * weight
    mean_loss = _sum_terms(buffers.terms[: len(weights)], buffers) / _sum_terms(weights, buffers)
    recent_scores[stopping.score_count % len(recent_scores)] = -mean_loss
    stopping.score_count += 1
    if stopping.score_count < len(recent_scores):
        return False
    min_score = recent_scores[stopping.score_count % len(recent_scores)] + stopping.tolerance
    has_improved = False
    for score in recent_scores:
        has_improved |= score > min_score
    return not has_improved


@jit_kernel
def add_sklearn_rounds(
    variant: SklearnVariant,
    builder: BinnedTreeBuilder,
    objective: Objective,
    stopping: Record,
    recent_scores: np.ndarray,
    n_rounds: int,
) -> None:
    """Add `n_rounds` to `objective.margins`, or fewer if early stopping ends the fit."""
    n_train = builder.table.n_train
    for _ in range(n_rounds):
        if stopping.n_iter_no_change and not stopping.has_stopped:
            stopping.has_stopped = _should_stop(variant, objective, stopping, recent_scores)
        if stopping.has_stopped:
            return
        for output in range(len(objective.margins)):
            for row in range(builder.table.n_rows):
                builder.rows[row] = row
            if output == 0:
                fill_gradients(variant.settings, objective, builder.rows[:n_train])
            gradients, margins = objective.gradients[output], objective.margins[output]
            build_tree(variant, builder, gradients, n_train, margins)
