"""The buffers of the general builder, and the interface of its criteria."""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import dispatch_by_type
from foldwise._tree.general import median_criterion, sum_criteria
from foldwise._tree.introsort import IntrosortBuffers
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.sorting import BitsetSorter
from foldwise._tree.state import PruningBuffers, Record, TreeBuffers


class TreeSample(NamedTuple):
    weights: np.ndarray
    root_rows: np.ndarray  # may have duplicates; if empty, the rows with nonzero weight


class SearchBuffers(NamedTuple):
    """The fields that `ScratchBuffers` also has have the same meaning."""

    features: np.ndarray
    draws: np.ndarray
    constant_until: np.ndarray
    stack: np.ndarray
    goes_right: np.ndarray
    row_buffer: np.ndarray
    positions: np.ndarray  # candidate splits, as sizes of the left child


class GeneralBuilder(NamedTuple):
    """The state for building trees on one fold, in one thread. `tree.sums` holds node values."""

    criterion: Any  # a `SumCriterion` or a `MedianCriterion`
    random_splits: bool
    table: RankedTable
    sample: TreeSample
    tree: TreeBuffers
    scratch: SearchBuffers
    sorter: BitsetSorter
    introsort: IntrosortBuffers
    pruning: PruningBuffers
    settings: Record
    progress: Record
    best: Record


def _dispatch_by_criterion(name: str) -> Any:
    return dispatch_by_type(
        {
            sum_criteria.SumCriterion: getattr(sum_criteria, name),
            median_criterion.MedianCriterion: getattr(median_criterion, name),
        }
    )


#: Sets the weight, impurity and values of the root.
summarize_root = _dispatch_by_criterion("summarize_root")
#: Prepares the search of a node.
init_node = _dispatch_by_criterion("init_node")
#: Returns the best of `positions` in the node's rows, or 0 if `best` is as good. It may overwrite
#: `positions`.
select_position = _dispatch_by_criterion("select_position")
#: Like `summarize_root`, for the children of a split at `positions[0]`. Returns the left weight.
summarize_children = _dispatch_by_criterion("summarize_children")
