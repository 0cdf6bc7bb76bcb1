"""The records and buffers of the LightGBM variant."""

from typing import NamedTuple

import numpy as np

from foldwise._tree.histogram.state import Record, make_record_dtype

#: The code of category 0. Code 1 is that of negative values.
FIRST_CATEGORY_CODE = 2
#: From this `min_hessian`, rounding errors cannot make a child valid again as it loses bins.
MIN_MONOTONIC_HESSIAN = 1e-6

#: `sampled_feature_count` is the number of features per tree, or 0 for all. The weights are those
#: of the two classes. `extra_trees` and the last fields of each kind have LightGBM's names.
SETTINGS = make_record_dtype(
    """is_lightgbm loss min_count sampled_feature_count extra_trees max_cat_to_onehot
    max_cat_threshold min_data_per_group""",
    """learning_rate l1 l2 min_hessian min_gain negative_weight positive_weight max_delta_step
    cat_l2 cat_smooth""",
)
#: Bin `b` is in slot `end_slot - 1 - b`, so that the usual scan, from the last bin, has ascending
#: slots. With `has_missing`, the last bin holds the missing values, and otherwise they count as
#: `missing_code`. `column` is an index into `Layout.dense_slots`, or -1, and `base` is that of its
#: block.
FEATURE = make_record_dtype(
    "end_slot bin_count omitted_bin has_missing missing_code is_categorical column base", ""
)
#: `frequency` is 0 without bagging. `round_count` excludes the rounds without a split.
BAGGING = make_record_dtype("frequency size round_count", "fraction")
#: A leaf, and the split that created it as the right child of the earlier leaf `parent`. A split
#: is categorical if `category_count` categories go left.
LEAF = np.dtype(
    [
        ("value", np.float64),
        ("threshold", np.float64),
        ("parent", np.int32),
        ("feature", np.int32),
        ("row_count", np.int32),
        ("category_count", np.int16),
        ("missing_left", np.int16),
    ],
    align=True,
)


class FeatureSlots(NamedTuple):
    """The arrangement of features in a histogram."""

    features: np.ndarray
    categories: np.ndarray  # per slot of a categorical feature
    shared_columns: np.ndarray  # (n, 2): the index and base of each column of merged features
    shared_occupancy: np.ndarray  # a bitmap of the slots of features without their own column


class LightGBMVariant(NamedTuple):
    settings: Record
    slots: FeatureSlots
    #: (n_leaves, n_features), with `active_counts`: the features that could split all ancestors.
    active_features: np.ndarray
    active_counts: np.ndarray
    threshold_rngs: np.ndarray  # per feature
    #: (n_nodes, 1 + max_cat_threshold): the number of categories that go left, then their values.
    left_categories: np.ndarray
    column_lists: np.ndarray  # (2, n_columns, 2): as `shared_columns`, by whether slots are marked
    sorted_slots: np.ndarray
    bin_scores: np.ndarray  # with the next, a buffer per bin of one feature, plus `WIDTH`
    prefix_sums: np.ndarray
    category_sides: np.ndarray  # per code: 2, or 1 while a split sends its category left


class Sampler(NamedTuple):
    bagging: Record
    rows: np.ndarray  # the sampled rows in ascending order, then all others
    row_rngs: np.ndarray
    feature_rng: np.ndarray


class Trees(NamedTuple):
    """Consecutive trees, with one per output in each round."""

    leaf_counts: np.ndarray  # per tree
    leaves: np.ndarray
    categories: np.ndarray  # those that go left, in the order of `leaves`
