"""The data structures of the histogram booster.

A code is the uint16 bin number of a value: `MISSING`, or 1 for the lowest bin. A slot is the
index of a histogram cell.
"""

from typing import Any, NamedTuple

import numpy as np

type Record = Any  # an item of a structured array

MISSING = 0
#: Bounds the codes of one feature, so that the slots of a block fit in a uint16.
MAX_CODES = 2**13
#: The number of dense columns that are summed in one pass over the rows.
BLOCK_WIDTH = 8
#: How many rows ahead the data of a row is prefetched. `BinnedTreeBuilder.rows` has as much
#: padding.
PREFETCH_DISTANCE = 16
NO_LIMIT = 2**31 - 1
#: The results of `hooks.select_built_child`.
NEITHER, LEFT, RIGHT = range(3)


def make_record_dtype(integers: str, floats: str) -> np.dtype:
    """Return a structured dtype with the named int64 and float64 fields."""
    fields: list[tuple[str, Any]] = [(name, np.int64) for name in integers.split()]
    return np.dtype(fields + [(name, np.float64) for name in floats.split()], align=True)


#: Cell types, for both the gradients of rows and their sums.
PAIR = make_record_dtype("", "grad hess")
COUNTED = make_record_dtype("", "grad hess count padding")

#: `start:end` and `passive_start:passive_end` are ranges of `BinnedTreeBuilder.rows`. A row goes
#: left if its code is at most `threshold`, or, if it is missing, by `missing_left`. A left child
#: keeps the `leaf_index` of its parent. `count` and `value` are for the variant.
NODE = make_record_dtype(
    """index parent leaf_index depth histogram start end passive_start passive_end feature
    threshold missing_left tiebreak""",
    """grad hess count value gain priority left_grad left_hess left_count left_value right_grad
    right_hess right_count right_value""",
)
#: The first four fields describe the current tree. The extremes are over all trees so far.
PROGRESS = make_record_dtype(
    "n_nodes n_leaves n_queued n_free has_overflowed max_depth max_leaves",
    "min_gain min_hess min_count",
)


class BinnedTable(NamedTuple):
    """The codes of the training rows, followed by those of the query rows."""

    n_train: int
    n_rows: int
    code_offsets: np.ndarray  # (n_features + 1,): where each feature starts in per-code arrays
    code_counts: np.ndarray  # per code: the number of training rows
    columns: np.ndarray  # (n_dense_features, n_rows) codes
    column_indices: np.ndarray  # per feature: an index into `columns`, or -1 if it is sparse
    default_codes: np.ndarray  # per sparse feature: the code of rows without an entry
    entry_offsets: np.ndarray  # with the next two, the sparse features in CSC format
    entry_rows: np.ndarray
    entry_codes: np.ndarray


class Layout(NamedTuple):
    """The slots to which each training row adds its gradients.

    A bundle is a dense column that encodes the joint codes of several features. Its slots start at
    `first_joint_slot`, and their sums are then moved to the slots of the member features.
    """

    n_slots: int  # a multiple of 64
    tracks_occupancy: bool  # whether each histogram has a bitmap of its nonzero cells
    min_unmarked_rows: int  # from this many rows, bitmaps are computed after summing
    dense_slots: np.ndarray  # (n_train, n_columns), relative to the base of the column's block
    column_features: np.ndarray  # per column: its feature, or -1 for a bundle
    block_offsets: np.ndarray  # (n_blocks + 1,): the first column of each block
    block_bases: np.ndarray
    entry_offsets: np.ndarray  # with `entry_slots`, all other features in CSR format
    entry_slots: np.ndarray
    first_joint_slot: int  # a multiple of 64
    member_offsets: np.ndarray  # with `member_slots`, the members of each joint slot
    member_slots: np.ndarray


class BinnedTreeBuilder(NamedTuple):
    """The limits and buffers for building trees. All histograms are zero between trees."""

    table: BinnedTable
    layout: Layout
    max_depth: int
    max_leaves: int
    progress: Record
    histograms: np.ndarray  # (n_histograms, n_slots) cells
    occupancy: np.ndarray  # (n_histograms, n_slots / 64) int64 bitmaps
    free_histograms: np.ndarray  # a stack of `progress.n_free` indices
    nodes: np.ndarray
    queue: np.ndarray  # a heap of `progress.n_queued` node indices
    rows: np.ndarray  # the active rows, which are summed, then the passive ones, which are routed
    row_buffer: np.ndarray
    column_buffer: np.ndarray
    is_feature_used: np.ndarray  # per feature: if False, its sums are unspecified
