"""LightGBM's steps of tree growth. The builder's scores receive the leaf index of each row."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline, jit_inline_ir
from foldwise._tree.histogram.builder import load_feature_column
from foldwise._tree.histogram.hooks import register_variant
from foldwise._tree.histogram.leafwise.split_search import select_smaller_child
from foldwise._tree.histogram.leafwise.state import LIGHTGBM_EPSILON
from foldwise._tree.histogram.lightgbm.categorical import (
    get_categorical_l2,
    load_category_sides,
    search_categorical,
)
from foldwise._tree.histogram.lightgbm.histograms import (
    derive_omitted_bins,
    subtract_child,
    sum_active_features,
)
from foldwise._tree.histogram.lightgbm.numerical import search_numerical
from foldwise._tree.histogram.lightgbm.scores import Search, compute_output, start_search
from foldwise._tree.histogram.lightgbm.state import LightGBMVariant
from foldwise._tree.histogram.state import PREFETCH_DISTANCE, BinnedTreeBuilder, Record


@jit_inline_ir  # Other functions cannot return a view.
def _get_active_features(variant: LightGBMVariant, node: Record) -> np.ndarray:
    return variant.active_features[node.leaf_index][: variant.active_counts[node.leaf_index]]


@jit_inline
def _complete_split(search: Search, feature: Record, node: Record) -> None:
    """Derive the values and sums of both children from the sums of the left one."""
    settings = search.settings
    l2 = get_categorical_l2(settings, feature) if feature.is_categorical else settings.l2
    node.right_grad = search.gradient - node.left_grad
    node.right_hess = search.hessian - node.left_hess
    node.left_value = compute_output(settings, node.left_grad, node.left_hess, l2)
    node.right_value = compute_output(settings, node.right_grad, node.right_hess, l2)
    node.left_hess -= LIGHTGBM_EPSILON
    node.right_hess -= LIGHTGBM_EPSILON
    node.priority, node.tiebreak = node.gain, node.feature << 32 | node.leaf_index


@jit_function
def _search_node(
    variant: LightGBMVariant, histogram: np.ndarray, occupancy: np.ndarray, node: Record
) -> None:
    """Set the best split of `node`, or a gain of 0, and deactivate the features without a split."""
    settings, features, active_count = variant.settings, _get_active_features(variant, node), 0
    search = start_search(variant, histogram, occupancy, node)
    node.gain = 0.0
    # With `extra_trees`, a node that is too small still consumes random numbers.
    if search.row_count < 2 * settings.min_count and not settings.extra_trees:
        return
    for index in features:
        feature = variant.slots.features[index]
        if feature.is_categorical:
            has_split = search_categorical(search, variant, index, node)
        else:
            has_split = search_numerical(search, feature, index, variant.threshold_rngs, node)
        features[active_count] = index
        active_count += has_split
    variant.active_counts[node.leaf_index] = active_count
    if node.gain > 0:
        _complete_split(search, variant.slots.features[node.feature], node)


@jit_inline
def _fill_histogram(
    variant: LightGBMVariant, builder: BinnedTreeBuilder, gradients: np.ndarray, node: Record
) -> None:
    sum_active_features(
        builder.layout,
        variant.slots,
        _get_active_features(variant, node),
        variant.column_lists,
        builder.rows[node.start : node.end + PREFETCH_DISTANCE],
        gradients,
        builder.histograms[node.histogram],
        builder.occupancy[node.histogram],
    )


@jit_inline
def _search_built_node(variant: LightGBMVariant, builder: BinnedTreeBuilder, node: Record) -> None:
    histogram, occupancy = builder.histograms[node.histogram], builder.occupancy[node.histogram]
    features = _get_active_features(variant, node)
    derive_omitted_bins(variant.slots, features, histogram, occupancy, node)
    _search_node(variant, histogram, occupancy, node)


@jit_inline
def _sum_root(
    variant: LightGBMVariant, builder: BinnedTreeBuilder, gradients: np.ndarray, root: Record
) -> None:
    gradient = hessian = 0.0
    for row in builder.rows[: root.end]:
        gradient, hessian = gradient + gradients[row].grad, hessian + gradients[row].hess
    root.grad, root.hess, root.value = gradient, hessian, 0.0
    _search_built_node(variant, builder, root)


@jit_inline
def _select_built_child(
    variant: LightGBMVariant,
    builder: BinnedTreeBuilder,
    parent: Record,
    left: Record,
    right: Record,
) -> int:
    variant.active_counts[right.leaf_index] = variant.active_counts[left.leaf_index]
    features, inherited = _get_active_features(variant, right), _get_active_features(variant, left)
    for position in range(len(features)):
        features[position] = inherited[position]
    return select_smaller_child(variant, builder, parent, left, right)


@jit_inline
def _derive_sibling(
    variant: LightGBMVariant, builder: BinnedTreeBuilder, built: Record, sibling: Record
) -> None:
    """Also search both nodes, because the smaller one draws its random thresholds first."""
    _search_built_node(variant, builder, built)
    histogram = builder.histograms[sibling.histogram]
    occupancy = builder.occupancy[sibling.histogram]
    subtract_child(
        histogram,
        occupancy,
        builder.histograms[built.histogram],
        builder.occupancy[built.histogram],
    )
    _search_node(variant, histogram, occupancy, sibling)


@jit_inline
def _has_split(variant: LightGBMVariant, builder: BinnedTreeBuilder, node: Record) -> bool:
    return bool(node.gain > 0)


@jit_inline
def _load_split_column(variant: LightGBMVariant, builder: BinnedTreeBuilder, node: Record) -> int:
    index = load_feature_column(variant, builder, node)
    if not variant.slots.features[node.feature].is_categorical:
        return index
    codes = builder.table.columns[index] if index >= 0 else builder.column_buffer
    load_category_sides(variant, builder, codes, node)
    return -1


@jit_inline
def _get_leaf_index(variant: LightGBMVariant, node: Record) -> Any:
    return float(node.leaf_index)


register_variant(
    LightGBMVariant,
    fill_histogram=_fill_histogram,
    sum_root=_sum_root,
    find_split=_has_split,
    select_built_child=_select_built_child,
    derive_sibling=_derive_sibling,
    load_split_column=_load_split_column,
    compute_leaf_value=_get_leaf_index,
)
