"""The data structures of the XGBoost variant."""

from typing import NamedTuple

import numpy as np

from foldwise._tree.histogram.state import Record, make_record_dtype

SQUARED_ERROR, LOGISTIC, SOFTMAX = range(3)
DEPTH_FIRST, BREADTH_FIRST, BEST_FIRST = range(3)
#: Each stage of column sampling draws from the features of the previous one.
ALL_FEATURES, TREE_FEATURES, LEVEL_FEATURES, NODE_FEATURES = range(4)

#: The floats are XGBoost's parameters, and have float32 values. Row sampling rejects draws above
#: `max_row_draw`, and selects a row if its draw is at most `row_threshold`.
SETTINGS = make_record_dtype(
    "objective growth_order is_dense samples_rows max_row_draw row_threshold",
    """learning_rate gamma min_child_weight reg_alpha reg_lambda max_delta_step
    colsample_bytree colsample_bylevel colsample_bynode""",
)
#: The state of the current tree. `level` is the depth whose features are in `LEVEL_FEATURES`.
CURSOR = make_record_dtype("n_levels level n_unexpanded batch_fills_tree", "")


class ScanOrder(NamedTuple):
    """Arranges slots in segments, such that each prefix of a segment is one side of a split.

    A feature is one ascending segment. If its most frequent bin is omitted, the bins above that
    one form a second, descending segment.
    """

    requires_exact_sums: bool  # whether the order of summation differs from XGBoost's
    feature_offsets: np.ndarray  # (n_features + 1,): the first slot of each feature
    omitted_codes: np.ndarray  # per feature: `MAX_CODES` if no bin is omitted
    segments: np.ndarray  # per slot: twice its feature, plus 1 in a descending segment
    codes: np.ndarray  # per slot
    forward_mask: np.ndarray  # a bitmap of the slots to scan with missing values on the right
    backward_mask: np.ndarray  # and on the left


class Sampler(NamedTuple):
    """The buffers of column sampling, with one row per stage."""

    mt_state: np.ndarray  # generates the seed of each sample
    shuffle_state: np.ndarray
    level_seeds: np.ndarray
    permutation: np.ndarray
    is_drawn: np.ndarray
    n_features: np.ndarray
    features: np.ndarray
    slot_masks: np.ndarray


class Candidates(NamedTuple):
    """Buffers for the splits of one node."""

    sums: np.ndarray  # cells with the sums of the scanned side
    slots: np.ndarray
    bounds: np.ndarray  # of the scores


class XGBoostVariant(NamedTuple):
    settings: Record
    cursor: Record
    order: ScanOrder
    sampler: Sampler
    candidates: Candidates
