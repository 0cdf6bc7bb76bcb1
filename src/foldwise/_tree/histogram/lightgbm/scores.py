"""The scores of splits and the values of leaves, with LightGBM's rounding."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline, jit_inline_ir
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.leafwise.sampling import advance_lcg
from foldwise._tree.histogram.leafwise.state import LIGHTGBM_EPSILON
from foldwise._tree.histogram.lightgbm.bins import Sums
from foldwise._tree.histogram.lightgbm.state import LightGBMVariant
from foldwise._tree.histogram.state import Record

#: The score, the slot of the last bin that was moved, and the sums of the moved bins.
type Candidate = tuple[float, int, Sums]

#: Lowers a score by more than the rounding errors of both the score and its upper bound.
BOUND_FACTOR = 1 - 1e-12


class Search(NamedTuple):
    """What the search of one node reads. A split must score above `min_score`."""

    settings: Record
    histogram: np.ndarray
    occupancy: np.ndarray
    prefix_sums: np.ndarray
    bounds: np.ndarray
    gradient: float
    hessian: float
    row_count: int
    rows_per_hessian: float
    min_score: float


@jit_inline
def _shrink_gradient(gradient: float, l1: float) -> float:
    return math.copysign(max(0.0, abs(gradient) - l1), gradient)


@jit_inline
def compute_output(settings: Record, gradient: float, hessian: float, l2: float) -> float:
    """Return the value of a leaf, before the learning rate."""
    output = -_shrink_gradient(gradient, settings.l1) / (hessian + l2)
    if 0 < settings.max_delta_step < abs(output):
        return math.copysign(settings.max_delta_step, output)
    return output


@jit_inline
def _score_leaf(settings: Record, gradient: float, hessian: float, l2: float) -> float:
    shrunk = _shrink_gradient(gradient, settings.l1)
    if settings.max_delta_step > 0:
        output = compute_output(settings, gradient, hessian, l2)
        return -(2.0 * shrunk * output + (hessian + l2) * output * output)
    return shrunk * shrunk / (hessian + l2)


@jit_inline
def score_split(search: Search, sums: Sums, other_hessian: float, l2: float) -> float:
    """Return the score of the split in which one child has `sums`."""
    other_score = _score_leaf(search.settings, search.gradient - sums[0], other_hessian, l2)
    return _score_leaf(search.settings, sums[0], sums[1], l2) + other_score


@jit_inline
def is_large_enough(settings: Record, hessian: float, row_count: int) -> bool:
    return bool(row_count >= settings.min_count and hessian >= settings.min_hessian)


@jit_inline_ir  # Other functions cannot return a tuple that holds a record.
def start_search(
    variant: LightGBMVariant, histogram: np.ndarray, occupancy: np.ndarray, node: Record
) -> Search:
    settings = variant.settings
    hessian, row_count = node.hess + 2 * LIGHTGBM_EPSILON, node.end - node.start
    min_score = _score_leaf(settings, node.grad, hessian, settings.l2) + settings.min_gain
    return Search(
        settings,
        histogram,
        occupancy,
        variant.prefix_sums,
        variant.bin_scores,
        node.grad,
        hessian,
        row_count,
        row_count / hessian,
        min_score,
    )


@jit_inline
def draw_below(rngs: np.ndarray, feature: int, limit: int) -> int:
    """Draw an integer below `limit` for `extra_trees`, or return 0 if `limit` is not positive."""
    if limit <= 0:
        return 0
    rngs[feature] = advance_lcg(rngs[feature])
    return to_int64(np.uint32(rngs[feature] & 0x7FFFFFFF) % np.uint32(limit))
