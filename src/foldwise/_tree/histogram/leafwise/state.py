"""Records and buffers that LightGBM and scikit-learn's variant share."""

from typing import NamedTuple

import numpy as np

from foldwise._tree.histogram.state import Record, make_record_dtype

SQUARED_LOSS, BINARY_LOSS, MULTICLASS_LOSS, ABSOLUTE_LOSS = range(4)
#: LightGBM adds it to each sum of hessians.
LIGHTGBM_EPSILON = float(np.float32(1e-15))
#: scikit-learn adds it to each denominator.
SKLEARN_EPSILON = 1e-15

#: scikit-learn's. `sampled_feature_count` is the number of features per node, or 0 for all. The
#: weights are unused, but `fill_gradients` also compiles LightGBM's branch.
SETTINGS = make_record_dtype(
    "is_lightgbm loss min_count sampled_feature_count",
    "learning_rate l2 min_hessian negative_weight positive_weight",
)
#: `WIDTH` features, one per SIMD lane. Bin `b` of lane `l` is in slot `start + WIDTH * b + l`.
#: With `has_missing`, the missing values follow as bin `bin_count`. `end` is exclusive.
BLOCK = make_record_dtype("start end bin_count has_missing", "")


class LaneLayout(NamedTuple):
    """The arrangement of features in a histogram. Lanes are numbered over all blocks."""

    blocks: np.ndarray
    feature_lanes: np.ndarray
    missing_codes: np.ndarray  # per feature: what a missing value counts as, or `MISSING`
    omitted_slots: np.ndarray  # per lane: the slot that is not summed row by row, or -1
    omitting_blocks: np.ndarray  # the indices of the blocks whose omitted slots need a value


class LaneSplits(NamedTuple):
    """The best split of each lane in one node, with the sums of its left child."""

    gains: np.ndarray
    last_bins: np.ndarray
    missing_left: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    counts: np.ndarray


class Objective(NamedTuple):
    targets: np.ndarray
    weights: np.ndarray
    margins: np.ndarray  # (n_outputs, n_rows)
    gradients: np.ndarray  # (n_outputs, n_train) cells
    probabilities: np.ndarray  # of one row


def make_record(dtype: np.dtype, **fields: float) -> Record:
    """Return a record whose other fields are zero."""
    record = np.zeros(1, dtype)[0]
    for name, value in fields.items():
        record[name] = value
    return record
