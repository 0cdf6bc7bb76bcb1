"""Gradients and leaf values of gradient boosting, with scikit-learn's rounding."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.state import Record

SQUARED, BINOMIAL, MULTINOMIAL, EXPONENTIAL, ABSOLUTE, QUANTILE, HUBER = range(7)
#: `averaged`: a Newton step is a ratio of pairwise averages instead of sequential sums. `delta`:
#: the transition point of the Huber loss, updated at each stage.
LOSS = np.dtype([("kind", "i8"), ("averaged", "i8"), ("alpha", "f8"), ("delta", "f8")])
_PAIRWISE_BLOCK, _PAIRWISE_LANES = 128, 8  # as in NumPy


class SumBuffers(NamedTuple):
    """Buffers for the sums over one leaf."""

    terms: np.ndarray
    weights: np.ndarray
    partial_sums: np.ndarray  # stack of the pairwise summation
    pending_lengths: np.ndarray  # stack; 0 means: add the last two partial sums


def make_sum_buffers(n_rows: int) -> SumBuffers:
    return SumBuffers(np.empty(n_rows), np.empty(n_rows), np.empty(64), np.empty(128, np.int64))


@jit_inline
def _sum_sequential(terms: np.ndarray, total: float, step: int) -> float:
    for i in range(0, len(terms), step):
        total += terms[i]
    return total


@jit_inline
def _sum_block(terms: np.ndarray, lanes: np.ndarray) -> float:
    n_unrolled = len(terms) - len(terms) % _PAIRWISE_LANES
    total = 0.0
    if n_unrolled:
        for lane in range(_PAIRWISE_LANES):
            lanes[lane] = _sum_sequential(terms[lane:n_unrolled], 0.0, _PAIRWISE_LANES)
        total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        total += (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
    return _sum_sequential(terms[n_unrolled:], total, 1)


@jit_inline
def sum_pairwise(terms: np.ndarray, partial_sums: np.ndarray, pending: np.ndarray) -> float:
    """Return `np.sum(terms)`, using NumPy's pairwise summation."""
    pending[0], n_pending, n_partial, start = len(terms), 1, 0, 0
    while n_pending:
        n_pending -= 1
        length = pending[n_pending]
        if length == 0:
            n_partial -= 1
            partial_sums[n_partial - 1] += partial_sums[n_partial]
        elif length <= _PAIRWISE_BLOCK:
            partial_sums[n_partial] = _sum_block(
                terms[start : start + length], partial_sums[n_partial:]
            )
            n_partial, start = n_partial + 1, start + length
        else:
            half = length // 2 - length // 2 % _PAIRWISE_LANES
            pending[n_pending], pending[n_pending + 1], pending[n_pending + 2] = (
                0,
                length - half,
                half,
            )
            n_pending += 3
    return partial_sums[0]


@jit_inline
def _sum_weighted(
    rows: np.ndarray, weights: np.ndarray, buffers: SumBuffers, averaged: bool
) -> float:
    """Return the weighted sum of `buffers.terms` or, if `averaged`, their `np.average`."""
    terms, row_weights = buffers.terms[: len(rows)], buffers.weights[: len(rows)]
    for i in range(len(rows)):
        row_weights[i] = weights[rows[i]]
        terms[i] *= row_weights[i]
    if not averaged:
        return _sum_sequential(terms, 0.0, 1)
    total = sum_pairwise(terms, buffers.partial_sums, buffers.pending_lengths)
    return total / sum_pairwise(row_weights, buffers.partial_sums, buffers.pending_lengths)


@jit_inline
def _select_weighted_quantile(values: np.ndarray, weights: np.ndarray, quantile: float) -> float:
    """Return the lower weighted `quantile` by quickselect. Overwrites both arrays."""
    # The factors of 100 reproduce the rounding of a percentile.
    target_weight = 100 * quantile / 100 * _sum_sequential(weights, 0.0, 1)
    start, end, cumulative = 0, len(values), 0.0
    while True:
        a, b, c = values[start], values[(start + end) // 2], values[end - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        front, below, equal = start, 0.0, 0.0
        for i in range(start, end):
            value, weight = values[i], weights[i]
            values[i], weights[i] = values[front], weights[front]
            values[front], weights[front] = value, weight
            front += value < pivot
            below += weight * (value < pivot)
            equal += weight * (value == pivot)
        if cumulative + below >= target_weight and front > start:
            end = front
            continue
        cumulative, start = cumulative + below + equal, front
        for i in range(start, end):
            values[front], weights[front] = values[i], weights[i]
            front += values[i] > pivot
        if cumulative >= target_weight or front == start:
            return pivot
        end = front


@jit_inline
def _compute_binomial_neg_gradient(target: float, raw: float) -> float:
    if raw <= -37:
        return target - math.exp(raw)
    odds = math.exp(-raw)
    return -((1 - target) - target * odds) / (1 + odds)


@jit_inline
def _fill_multinomial_neg_gradient(
    y: np.ndarray, raw: np.ndarray, neg_gradient: np.ndarray
) -> None:
    for row in range(len(y)):
        max_raw, total = raw[0, row], 0.0
        for label in range(len(raw)):
            max_raw = max(max_raw, raw[label, row])
        for label in range(len(raw)):
            neg_gradient[label, row] = math.exp(raw[label, row] - max_raw)
            total += neg_gradient[label, row]
        for label in range(len(raw)):
            neg_gradient[label, row] = (y[row] == label) - neg_gradient[label, row] / total


@jit_inline
def _compute_neg_gradient(loss: Record, target: float, raw: float) -> float:
    if loss.kind == SQUARED:
        return target - raw
    if loss.kind == BINOMIAL:
        return _compute_binomial_neg_gradient(target, raw)
    if loss.kind == EXPONENTIAL:
        return 1.0 / math.exp(raw) if target else -math.exp(raw)
    if loss.kind == ABSOLUTE:
        return -1.0 if raw > target else 1.0
    if loss.kind == QUANTILE:
        return loss.alpha if target >= raw else loss.alpha - 1.0
    return max(-loss.delta, min(loss.delta, target - raw))


@jit_inline
def fill_neg_gradient(
    loss: Record,
    y: np.ndarray,
    weights: np.ndarray,
    raw: np.ndarray,
    buffers: SumBuffers,
    neg_gradient: np.ndarray,
) -> None:
    """Write the negative gradients, which are the targets of a stage's trees."""
    if loss.kind == MULTINOMIAL:
        _fill_multinomial_neg_gradient(y, raw, neg_gradient)
        return
    if loss.kind == HUBER:
        for row in range(len(y)):
            buffers.terms[row], buffers.weights[row] = abs(y[row] - raw[0, row]), weights[row]
        loss.delta = _select_weighted_quantile(buffers.terms, buffers.weights, loss.alpha)
    for row in range(len(y)):
        neg_gradient[0, row] = _compute_neg_gradient(loss, y[row], raw[0, row])


@jit_inline
def compute_newton_step(
    loss: Record,
    rows: np.ndarray,
    y: np.ndarray,
    label: int,
    neg_gradient: np.ndarray,
    weights: np.ndarray,
    buffers: SumBuffers,
    factor: float,
) -> float:
    """Return the leaf value of a classifier, in the tree for class `label`."""
    numerator = denominator = 0.0
    for is_hessian in range(2):
        for i in range(len(rows)):
            residual = neg_gradient[rows[i]]
            proba = (y[rows[i]] == label) - residual
            hessian = abs(residual) if loss.kind == EXPONENTIAL else proba * (1 - proba)
            buffers.terms[i] = hessian if is_hessian else residual
        numerator, denominator = denominator, _sum_weighted(rows, weights, buffers, loss.averaged)
    return numerator * factor / denominator if abs(denominator) > 1e-150 else 0.0


@jit_inline
def compute_robust_step(
    loss: Record,
    rows: np.ndarray,
    y: np.ndarray,
    raw: np.ndarray,
    weights: np.ndarray,
    buffers: SumBuffers,
) -> float:
    """Return the leaf value for the absolute, quantile or Huber loss."""
    for i in range(len(rows)):
        buffers.terms[i], buffers.weights[i] = y[rows[i]] - raw[rows[i]], weights[rows[i]]
    quantile = loss.alpha if loss.kind == QUANTILE else 0.5
    center = _select_weighted_quantile(
        buffers.terms[: len(rows)], buffers.weights[: len(rows)], quantile
    )
    if loss.kind != HUBER:
        return center
    for i in range(len(rows)):
        buffers.terms[i] = max(-loss.delta, min(loss.delta, y[rows[i]] - raw[rows[i]] - center))
    return center + _sum_weighted(rows, weights, buffers, True)
