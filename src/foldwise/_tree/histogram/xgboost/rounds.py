"""XGBoost's boosting rounds, and its steps of tree growth."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.builder import build_tree, sum_node_rows
from foldwise._tree.histogram.cells import add_cells, get_lane, load_cell, make_zero_cell
from foldwise._tree.histogram.hooks import register_variant
from foldwise._tree.histogram.state import LEFT, NEITHER, RIGHT, BinnedTreeBuilder, Record
from foldwise._tree.histogram.xgboost.gradients import compute_gradients, has_exact_sums
from foldwise._tree.histogram.xgboost.sampling import (
    sample_node_features,
    sample_rows,
    sample_tree_features,
)
from foldwise._tree.histogram.xgboost.split_search import compute_weight, search_split, sum_feature
from foldwise._tree.histogram.xgboost.state import (
    BEST_FIRST,
    BREADTH_FIRST,
    DEPTH_FIRST,
    XGBoostVariant,
)

_MAX_BATCH_SIZE = 256


@jit_inline
def _sum_root(
    variant: XGBoostVariant, builder: BinnedTreeBuilder, gradients: np.ndarray, root: Record
) -> None:
    variant.cursor.n_unexpanded = 0
    if variant.settings.is_dense and not variant.order.requires_exact_sums:
        root.grad, root.hess = sum_feature(variant.order, builder.histograms[root.histogram], 0)
        return
    total = make_zero_cell(gradients)
    for row in builder.rows[: root.end]:
        total = add_cells(total, load_cell(gradients, row))
    root.grad, root.hess = get_lane(total, 0), get_lane(total, 1)


@jit_inline
def _find_split(variant: XGBoostVariant, builder: BinnedTreeBuilder, node: Record) -> bool:
    slot_mask = variant.sampler.slot_masks[sample_node_features(variant, node.depth)]
    histogram, occupancy = builder.histograms[node.histogram], builder.occupancy[node.histogram]
    is_valid = search_split(
        variant.order, variant.settings, histogram, occupancy, slot_mask, variant.candidates, node
    )
    growth_order = variant.settings.growth_order
    node.priority = node.gain if growth_order == BEST_FIRST else 0.0
    node.tiebreak = -node.index if growth_order == DEPTH_FIRST else node.index
    return is_valid


@jit_inline
def _is_in_last_batch(cursor: Record, builder: BinnedTreeBuilder, parent: Record) -> bool:
    """Return whether `parent` is in a batch of one level's nodes that reaches `max_leaves`.

    XGBoost evaluates no child of that batch, and so draws no features for them.
    """
    if not cursor.n_unexpanded:
        batch_size = 1
        for index in builder.queue[: builder.progress.n_queued]:
            batch_size += builder.nodes[index].depth == parent.depth
        cursor.n_unexpanded = min(batch_size, _MAX_BATCH_SIZE)
        n_leaves = builder.progress.n_leaves + cursor.n_unexpanded - 1
        cursor.batch_fills_tree = n_leaves >= builder.max_leaves
    cursor.n_unexpanded -= 1
    return bool(cursor.batch_fills_tree)


@jit_inline
def _select_built_child(
    variant: XGBoostVariant, builder: BinnedTreeBuilder, parent: Record, left: Record, right: Record
) -> int:
    settings = variant.settings
    if settings.growth_order == BREADTH_FIRST and _is_in_last_batch(
        variant.cursor, builder, parent
    ):
        return NEITHER
    if max(left.hess, right.hess) < 2 * settings.min_child_weight:
        return NEITHER
    if variant.order.requires_exact_sums:
        return RIGHT if right.end - right.start < left.end - left.start else LEFT
    return RIGHT if right.hess < left.hess else LEFT


@jit_inline
def _compute_leaf_value(variant: XGBoostVariant, node: Record) -> Any:
    weight = compute_weight(node.grad, node.hess, variant.settings)
    return np.float32(weight) * np.float32(variant.settings.learning_rate)


register_variant(
    XGBoostVariant,
    fill_histogram=sum_node_rows,
    sum_root=_sum_root,
    find_split=_find_split,
    select_built_child=_select_built_child,
    compute_leaf_value=_compute_leaf_value,
)


@jit_kernel
def add_rounds(
    variant: XGBoostVariant,
    builder: BinnedTreeBuilder,
    y: np.ndarray,
    weights: np.ndarray,
    margins: np.ndarray,
    probabilities: np.ndarray,
    gradients: np.ndarray,
    n_rounds: int,
) -> int:
    """Add up to `n_rounds` to the (n_outputs, n_rows) `margins`, and return their number.

    With `variant.order.requires_exact_sums`, it stops before a round whose sums may be rounded.
    """
    for n_added in range(n_rounds):
        compute_gradients(variant.settings.objective, margins, y, weights, probabilities, gradients)
        for index in range(len(margins)):
            if variant.order.requires_exact_sums and not has_exact_sums(gradients[index]):
                return n_added
        for index in range(len(margins)):
            n_active = sample_rows(variant, builder)
            sample_tree_features(variant, builder.is_feature_used)
            build_tree(variant, builder, gradients[index], n_active, margins[index])
    return n_rounds
