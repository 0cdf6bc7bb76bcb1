"""Gains in fixed-point arithmetic, which is independent of the row order.

A row's term is one integer: its centered weighted target in the high 32 bits, and its weight and
a row count in the low 32 bits. Gains are defined in `gain_bounds`, and have the same unit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.gain_bounds import FLOAT32_EPS, MAX_NODE_WEIGHT
from foldwise._tree.state import Record, SampleStats

#: The square root of an estimate is accurate to `root_error`, and `gain_error` is scikit-learn's
#: rounding error. So an estimate below `min_estimate` cannot belong to the best split.
NODE_TERMS = np.dtype(
    [
        (name, np.int64)
        for name in ("total", "count_bits", "n_rows", "min_samples_leaf", "has_two_classes")
    ]
    + [(name, np.float64) for name in ("root_error", "gain_error")]
    + [(name, np.float32) for name in ("weight", "min_estimate")]
)
BIN = np.dtype([("terms", np.int64), ("rank", np.int64)])
_COUNT_BITS = 15  # Rows are counted only if `min_samples_leaf` exceeds 1.


class GainEstimator(NamedTuple):
    node_terms: Record  # of NODE_TERMS
    terms: np.ndarray  # per row of the node
    selected_terms: np.ndarray  # per key
    bins: np.ndarray  # of BIN; `terms` are zero between uses
    lower_ranks: np.ndarray  # per split
    left_terms: np.ndarray  # per split
    gains: np.ndarray  # per split


def make_gain_estimator(n_rows: int) -> GainEstimator:
    n_bins = n_rows + 1
    return GainEstimator(
        np.zeros(1, NODE_TERMS)[0],
        np.empty(n_rows, np.int64),
        np.empty(n_bins, np.int64),
        np.zeros(n_bins, BIN),
        np.empty(n_bins, np.int32),
        np.empty(n_bins, np.int64),
        np.empty(n_bins, np.float32),
    )


@jit_inline
def can_pack_terms(node: Record, min_samples_leaf: int) -> bool:
    if min_samples_leaf == 1:
        return bool(node.weight <= MAX_NODE_WEIGHT)
    return bool((node.end - node.start < 2**_COUNT_BITS) & (node.weight < 2 ** (31 - _COUNT_BITS)))


@jit_inline
def pack_terms(
    rows: np.ndarray,
    sample: SampleStats,
    node_weight: float,
    mean: float,
    unit: float,
    min_samples_leaf: int,
    estimator: GainEstimator,
) -> None:
    """Write `terms` and all of `node_terms` except `gain_error` and `has_two_classes`."""
    count = int(min_samples_leaf > 1)
    count_bits, total = count * _COUNT_BITS, 0
    for i in range(len(rows)):
        weight = sample.weights[rows[i]]
        centered = np.rint((sample.weighted_targets[rows[i]] - mean * weight) * (1 / unit))
        term = (int(centered) << 32) + (int(weight) << count_bits) + count
        estimator.terms[i] = term
        total += term
    node_terms = estimator.node_terms
    node_terms.total, node_terms.count_bits, node_terms.weight = total, count_bits, node_weight
    node_terms.n_rows, node_terms.min_samples_leaf = len(rows), min_samples_leaf
    # A sum is off by half a unit per row of either side, and by the error of the total.
    node_terms.root_error = 0.5 + abs(total >> 32) / math.sqrt(node_weight - 1)
    node_terms.min_estimate = 0.0


@jit_inline
def estimate_gain(side_terms: int, count_bits: int, node_weight: Any) -> Any:
    weight = np.float32(np.int32((side_terms & 0xFFFFFFFF) >> count_bits))
    centered_sum = np.float32(np.int32(side_terms >> 32))
    return centered_sum * centered_sum / (weight * (node_weight - weight))


@jit_inline
def compute_min_estimate(estimate: Any, node_terms: Record) -> Any:
    """Return `min_estimate`, given that a valid split has this `estimate`."""
    root = max(np.sqrt(estimate) * (1 - 16 * FLOAT32_EPS) - 2 * node_terms.root_error, 0.0)
    return max(np.float32(root * root - node_terms.gain_error), node_terms.min_estimate)


@jit_inline
def count_rows(terms: int) -> int:
    return terms & (2**_COUNT_BITS - 1)
