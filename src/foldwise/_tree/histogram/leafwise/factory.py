"""Arranges features in SIMD lanes, and allocates the buffers of the variants."""

from typing import Any, NamedTuple

import numpy as np

from foldwise._tree.histogram.factory import allocate_cells
from foldwise._tree.histogram.layout import make_layout
from foldwise._tree.histogram.leafwise.simd import WIDTH
from foldwise._tree.histogram.leafwise.state import (
    ABSOLUTE_LOSS,
    BINARY_LOSS,
    BLOCK,
    MULTICLASS_LOSS,
    SQUARED_LOSS,
    LaneLayout,
    LaneSplits,
    Objective,
)
from foldwise._tree.histogram.state import COUNTED, MISSING, BinnedTable, Layout


class TrainingData[SlotMap](NamedTuple):
    """What the boosters of one fold share."""

    table: BinnedTable
    layout: Layout
    slot_map: SlotMap  # the variant's arrangement of features
    targets: np.ndarray
    weights: np.ndarray
    initial_margins: np.ndarray  # one per output
    classes: np.ndarray | None
    is_absolute: bool = False

    @property
    def loss(self) -> int:
        if self.classes is None:
            return ABSOLUTE_LOSS if self.is_absolute else SQUARED_LOSS
        return BINARY_LOSS if len(self.classes) == 2 else MULTICLASS_LOSS


def make_lane_layout(
    table: BinnedTable, missing_codes: np.ndarray, omitted_codes: np.ndarray
) -> tuple[Layout, LaneLayout]:
    """Return the layouts that put features with similar numbers of bins in one block.

    Per feature, `missing_codes` has the code whose bin receives the missing values, or `MISSING`
    for a separate bin. `omitted_codes` has the code that is not summed row by row, or -1.
    """
    starts, code_counts = table.code_offsets[:-1], np.diff(table.code_offsets)
    has_missing = missing_codes == MISSING
    bin_counts = np.maximum(code_counts - 1, missing_codes)
    blocks, feature_lanes = _make_blocks(bin_counts, has_missing)
    feature_blocks = blocks[feature_lanes // WIDTH]
    first_slots = feature_blocks["start"] + feature_lanes % WIDTH
    bins = np.arange(table.code_offsets[-1]) - np.repeat(starts, code_counts) - 1
    bins[starts] = np.where(has_missing, feature_blocks["bin_count"], missing_codes - 1)
    slots = np.repeat(first_slots, code_counts) + WIDTH * bins
    feature_slots = np.where(omitted_codes >= 0, slots[starts + omitted_codes], -1)
    omitted_slots = np.full(WIDTH * len(blocks), -1, np.int64)
    omitted_slots[feature_lanes] = feature_slots
    omitting_blocks = np.unique(feature_lanes[omitted_codes >= 0] // WIDTH)
    is_omitted = slots == np.repeat(feature_slots, code_counts)
    layout = make_layout(table, slots, is_omitted, merge_exclusive=True)
    return layout, LaneLayout(blocks, feature_lanes, missing_codes, omitted_slots, omitting_blocks)


def _make_blocks(bin_counts: np.ndarray, has_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the blocks and each feature's lane. Features with missing values are kept apart."""
    order = np.lexsort((-bin_counts, has_missing))
    padding = -np.count_nonzero(~has_missing) % WIDTH
    lanes = np.empty(len(order), np.int64)
    lanes[order] = np.arange(len(order)) + padding * has_missing[order]
    leaders = order[lanes[order] % WIDTH == 0]
    blocks = np.zeros(len(leaders), BLOCK)
    blocks["bin_count"], blocks["has_missing"] = bin_counts[leaders], has_missing[leaders]
    sizes = WIDTH * (blocks["bin_count"] + blocks["has_missing"])
    blocks["end"] = sizes.cumsum()
    blocks["start"] = blocks["end"] - sizes
    return blocks, lanes


def make_lane_splits(lanes: LaneLayout) -> LaneSplits:
    return LaneSplits(*np.zeros((len(LaneSplits._fields), len(lanes.omitted_slots))))


def make_objective(data: TrainingData[Any], cell_dtype: np.dtype) -> Objective:
    output_count = len(data.initial_margins)
    gradients = allocate_cells(output_count, data.table.n_train, cell_dtype)
    if cell_dtype == COUNTED:
        gradients["count"] = 1
    margins = np.repeat(data.initial_margins[:, None], data.table.n_rows, axis=1)
    return Objective(data.targets, data.weights, margins, gradients, np.empty(output_count))
