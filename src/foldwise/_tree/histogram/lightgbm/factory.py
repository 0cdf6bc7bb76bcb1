"""Arranges features in a histogram, and allocates the buffers of the LightGBM variant."""

import numpy as np

from foldwise._tree.histogram.layout import make_layout
from foldwise._tree.histogram.leafwise.simd import WIDTH
from foldwise._tree.histogram.lightgbm.rounds import LeafBuffers
from foldwise._tree.histogram.lightgbm.state import (
    FIRST_CATEGORY_CODE,
    LEAF,
    FeatureSlots,
    LightGBMVariant,
    Trees,
)
from foldwise._tree.histogram.state import PAIR, BinnedTable, BinnedTreeBuilder, Layout, Record


def make_slot_layout(
    table: BinnedTable, features: np.ndarray, code_bins: np.ndarray
) -> tuple[Layout, FeatureSlots]:
    """Complete the `FEATURE` records, and return the layouts. `code_bins` has each code's bin."""
    features, code_counts = features.copy(), np.diff(table.code_offsets)
    features["end_slot"] = _allocate_slots(features["bin_count"]) + features["bin_count"]
    slots = np.repeat(features["end_slot"] - 1, code_counts) - code_bins
    is_omitted = code_bins == np.repeat(features["omitted_bin"], code_counts)
    layout = make_layout(table, slots, is_omitted, merge_exclusive=True, tracks_occupancy=True)

    bases = np.repeat(layout.block_bases, np.diff(layout.block_offsets))
    columns, is_merged = np.column_stack([np.arange(len(bases)), bases]), layout.column_features < 0
    owners = layout.column_features[~is_merged]
    features["column"] = -1
    features["column"][owners], features["base"][owners] = columns[~is_merged].T

    is_shared = np.zeros(layout.n_slots, np.bool_)
    is_shared[slots[np.repeat(features["column"] < 0, code_counts)]] = True
    entries_per_row = is_merged.sum() + len(layout.entry_slots) / table.n_train
    layout = layout._replace(min_unmarked_rows=int(is_shared.sum() / max(entries_per_row, 1e-3)))
    shared_occupancy = np.packbits(is_shared, bitorder="little").view(np.int64)

    categories = np.zeros(layout.n_slots, np.int32)
    codes = np.arange(len(slots)) - np.repeat(table.code_offsets[:-1], code_counts)
    categories[slots] = codes - FIRST_CATEGORY_CODE
    return layout, FeatureSlots(features, categories, columns[is_merged], shared_occupancy)


def _allocate_slots(bin_counts: np.ndarray) -> np.ndarray:
    """Return each feature's first slot, aligned so that it spans the fewest words of a bitmap."""
    powers = 2 ** np.ceil(np.log2(bin_counts)).astype(np.int64)
    sizes = np.where(bin_counts > 64, -(-bin_counts // 64) * 64, powers)
    order = np.argsort(-sizes, kind="stable")
    starts = np.empty_like(sizes)
    starts[order] = sizes[order].cumsum() - sizes[order]
    return starts


def make_variant(
    settings: Record, slots: FeatureSlots, builder: BinnedTreeBuilder, threshold_seeds: np.ndarray
) -> LightGBMVariant:
    leaf_count, max_bin_count = len(builder.queue), int(slots.features["bin_count"].max())
    max_categories = min(settings["max_cat_threshold"], max_bin_count)
    has_categories = slots.features["is_categorical"].any()
    return LightGBMVariant(
        settings,
        slots,
        np.empty((leaf_count, len(slots.features)), np.uint32),
        np.empty(leaf_count, np.int64),
        threshold_seeds.astype(np.int64),
        np.empty((len(builder.nodes), 1 + has_categories * max_categories), np.int32),
        np.empty((2, len(builder.layout.column_features), 2), np.int64),
        np.empty(max_bin_count, np.int64),
        np.empty(max_bin_count + WIDTH),
        np.empty(max_bin_count + WIDTH, PAIR),
        np.full(np.diff(builder.table.code_offsets).max(), 2, np.uint16),
    )


def make_leaf_buffers(builder: BinnedTreeBuilder) -> LeafBuffers:
    table, leaf_count = builder.table, len(builder.queue)
    row_counts, offsets = np.empty((2, leaf_count), np.int64)
    return LeafBuffers(
        np.zeros(table.n_rows), np.empty(leaf_count), row_counts, offsets, np.empty(table.n_train)
    )


def allocate_trees(variant: LightGBMVariant, tree_count: int) -> Trees:
    leaf_count = tree_count * len(variant.active_counts)
    category_count = leaf_count * (variant.left_categories.shape[1] - 1)
    return Trees(
        np.zeros(tree_count, np.int32),
        np.zeros(leaf_count, LEAF),
        np.empty(category_count, np.int32),
    )
