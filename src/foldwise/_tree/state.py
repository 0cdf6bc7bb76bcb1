"""Records and buffers of the tree builder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from foldwise._tree.ranked_table import RankedTable

#: One element of a structured array. Compiled code reads and writes its fields in place.
type Record = Any

SEED_LIMIT = 2**31 - 1
EPSILON = float(np.finfo(np.float64).eps)

# Criteria. The first two store one sum per node, the others one per class. INTEGER_GINI requires
# integer weights, whose squares sum exactly and can be updated without a loop over the classes.
SQUARED, BINARY_GINI, INTEGER_GINI, GINI, ENTROPY = range(5)
STORED_VALUES = -1  # The general builder stores the values of a node in place of its sums.
# Growth modes: all nodes, until every test sample has a leaf, or only nodes with test samples. In
# the first two, all nodes share one random stream.
FULL_TREE, UNTIL_PREDICTED, TEST_PATHS = range(3)
# The child that receives missing values.
RIGHT, LEFT, LARGER_SIDE = range(3)


def _make_record_dtype(integer_fields: str, float_fields: str = "") -> np.dtype:
    fields = [(name, np.int64) for name in integer_fields.split()]
    return np.dtype(fields + [(name, np.float64) for name in float_fields.split()])


#: `sklearn_order`: sums are inexact and must follow scikit-learn's order. `min_weight`: smallest
#: sample weight, or infinity for integer weights. `missing_side_first`: a random split draws the
#: side for missing values before the threshold. `max_leaf_nodes`: 0 for depth-first growth.
SETTINGS = _make_record_dtype(
    "criterion growth_mode sklearn_order missing_side_first max_features min_samples_leaf "
    "min_samples_split max_depth max_leaf_nodes",
    "min_impurity_decrease min_weight",
)
#: `max_depth_seen` and `min_size_seen` cover the nodes that were searched for a split.
#: `searches_last_leaves`: best-first growth also searches the last two leaves, for export.
PROGRESS = _make_record_dtype(
    "n_nodes n_test_samples max_depth_seen min_size_seen rng_state n_queued n_leaves "
    "searches_last_leaves"
)
#: A node holds `rows[start:end]` and `test_samples[test_start:test_end]`. `sq_sum` is the weighted
#: sum of squared targets, or the sum of squared class weights. `left` is the index of the left
#: child, or 0 if there is none; the right child is at `left + 1`. It is negative if best-first
#: growth rejected the split. The split and `output_index` are kept for export.
NODE = _make_record_dtype(
    "start end test_start test_end depth parent_size n_constant path_hash is_leaf left "
    "feature missing_left output_index",
    "weight sq_sum max_abs_target impurity threshold",
)
#: The best split so far. Gain estimates are accurate to `gain_error`, so one below `min_gain`
#: cannot improve on it. `partitioned_by` is the feature by which the rows are currently
#: partitioned. `lower_rank` is the highest rank on the left, or -1 if it is not known.
SPLIT = _make_record_dtype(
    "feature missing_side partitioned_by lower_rank",
    "threshold proxy_improvement min_gain gain_error",
)
#: A drawn feature: its `offset` among those not yet drawn, and the swap that it caused. Its
#: only candidate split lies between two ranks, unless `lower_rank` is -1, or at `threshold`.
DRAW = np.dtype(
    [(name, np.int32) for name in ("offset", "lower_rank", "upper_rank")]
    + [(name, np.uint32) for name in ("feature", "source", "target")]
    + [("threshold", np.float64)]
)
#: A candidate split after `size` items, with the sums of its left side. For Gini, `weighted_sum`
#: and `right_sq_sum` are the sums of squared class weights on the left and on the right.
CANDIDATE = _make_record_dtype("size", "gain weight weighted_sum right_sq_sum")
#: Growth limits. `n_accumulated` counts the trees of a batch whose predictions have been added, and
#: `is_rounding_sensitive` is set if the pruning of one depended on rounding.
LIMIT = _make_record_dtype(
    "max_depth min_samples_split n_trees n_accumulated is_rounding_sensitive", "ccp_alpha"
)


def make_limits(limits: Sequence[tuple[int, int, float]]) -> np.ndarray:
    """Return a LIMIT array from `(max_depth, min_samples_split, ccp_alpha)` tuples."""
    return np.array([(depth, min_size, 0, 0, 0, alpha) for depth, min_size, alpha in limits], LIMIT)


@dataclass(frozen=True)
class TreeConfig:
    """Parameters of the trees of one ensemble. Those in SETTINGS are copied to it by name."""

    n_columns: int  # available to a tree
    max_features: int  # drawn per node
    min_samples_leaf: int
    min_impurity_decrease: float
    growth_mode: int  # FULL_TREE, UNTIL_PREDICTED or TEST_PATHS
    max_leaf_nodes: int = 0  # 0: unlimited
    n_classes: int = 0  # 0: regression
    entropy: bool = False
    random_splits: bool = False
    missing_side_first: bool = False
    sklearn_order: bool = False
    min_weight: float = math.inf  # smallest sample weight; infinity for integer weights
    max_total_weight: float = math.inf  # of the samples of one tree
    n_outputs: int = 1
    regression_criterion: str = "squared_error"

    @property
    def needs_general_builder(self) -> bool:
        return self.n_outputs > 1 or self.regression_criterion != "squared_error"

    @property
    def n_values(self) -> int:
        """The number of values per node: one per output and class."""
        return self.n_outputs * max(1, self.n_classes)

    @property
    def criterion(self) -> int:
        if not self.n_classes:
            return SQUARED
        if self.entropy:
            return ENTROPY
        if not self.has_exact_sums:
            return GINI
        return BINARY_GINI if self.n_classes == 2 else INTEGER_GINI

    @property
    def has_exact_sums(self) -> bool:
        return self.min_weight == math.inf and not self.sklearn_order


class TreeBatch(NamedTuple):
    """Sample weights, feature indices and splitter seeds of consecutive trees."""

    weights: np.ndarray  # (n_trees or 1, n_train)
    columns: np.ndarray  # (n_trees or 1, n_columns)
    seeds: np.ndarray


class SampleStats(NamedTuple):
    """Statistics per item. Items are the training rows, aggregates of rows, and a zero item."""

    targets: np.ndarray
    labels: np.ndarray  # index of the sum that the item belongs to
    weights: np.ndarray
    weighted_targets: np.ndarray
    sizes: np.ndarray  # number of rows


class TreeBuffers(NamedTuple):
    """The tree under construction."""

    nodes: np.ndarray  # of NODE
    sums: np.ndarray  # (n_nodes, n_sums)
    rows: np.ndarray  # training rows with nonzero weight
    test_samples: np.ndarray  # rows to predict, which do not affect the splits


class SplitBuffers(NamedTuple):
    """Buffers for evaluating the splits of one feature."""

    left: np.ndarray
    right: np.ndarray
    candidates: np.ndarray  # of CANDIDATE
    x_log_x: np.ndarray  # lookup table for integer weights, otherwise empty


class ScratchBuffers(NamedTuple):
    """Buffers for sampling features and partitioning rows."""

    features: np.ndarray  # available to this tree; permuted during sampling
    draws: np.ndarray  # of DRAW
    constant_until: np.ndarray  # per feature: constant in nodes with a smaller `start`
    stack: np.ndarray  # nodes to visit
    goes_right: np.ndarray  # per row
    row_buffer: np.ndarray
    dense_column: np.ndarray  # per row: a densified sparse column; zeros between uses
    node_ids: np.ndarray  # per row: the last searched node that contained it


class PresortedFeatures(NamedTuple):
    """Sort orders that children inherit, which is faster if most features are evaluated."""

    max_unsorted_size: int  # Only larger nodes inherit the orders.
    features: np.ndarray  # (n_presorted,)
    order_index: np.ndarray  # per feature; -1 if it is not presorted
    root_indices: np.ndarray  # (n_presorted, n_train)
    sorted_indices: np.ndarray  # the same, partitioned like `TreeBuffers.rows`


class PruningBuffers(NamedTuple):
    """Buffers for best-first growth and cost-complexity pruning."""

    heap: np.ndarray  # searched nodes that are still leaves
    gains: np.ndarray  # per node, as are `costs` and `flags`
    costs: np.ndarray
    flags: np.ndarray


class TreeBuilder(NamedTuple):
    """The state for building trees on one fold, in one thread."""

    splitter: Any  # BestSplitter or RandomSplitter
    table: RankedTable
    sample: SampleStats
    tree: TreeBuffers
    split_buffers: SplitBuffers
    scratch: ScratchBuffers
    presorted: PresortedFeatures
    pruning: PruningBuffers
    settings: Record
    progress: Record
    best: Record
