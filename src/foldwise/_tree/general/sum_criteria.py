"""Criteria that depend on sums: squared error, Poisson deviance, Gini impurity and entropy.

A classifier's targets are one-hot encoded, so that every criterion sums weighted targets.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.criteria import compute_impurity
from foldwise._tree.state import ENTROPY, EPSILON, GINI, SQUARED, Record, TreeBuffers

POISSON = ENTROPY + 1
_LN_2 = math.log(2.0)
_MIN_POISSON_SUM = 10 * EPSILON
_GAIN_RTOL = 1e-9  # above the rounding error of a gain, relative to the node's sums


class SumCriterion(NamedTuple):
    """The last of the `n_values + 1` series in `terms`, `totals` and `prefixes` is the weight."""

    kind: int  # SQUARED, POISSON, GINI or ENTROPY
    n_outputs: int
    weights: np.ndarray
    targets: np.ndarray  # (n_values, n_rows)
    terms: np.ndarray  # (n_values + 1, n_rows): weighted targets
    totals: np.ndarray  # (n_nodes, n_values + 1)
    prefixes: np.ndarray  # (n_values + 1, n_rows + 1): the left sums at each split position
    restarts: np.ndarray  # positions at which the left sums are recomputed from the right end
    gains: np.ndarray  # per candidate: an upper bound
    sides: np.ndarray  # (2, n_values + 1): the left and right sums of one split
    unsplit: np.ndarray  # the node's proxy improvement without a split, and its tolerance


def make_sum_criterion(
    kind: int, n_outputs: int, targets: np.ndarray, weights: np.ndarray
) -> SumCriterion:
    n_series, n_rows = len(targets) + 1, len(weights)
    return SumCriterion(
        kind,
        n_outputs,
        weights,
        targets,
        terms=np.empty((n_series, n_rows)),
        totals=np.empty((2 * n_rows + 1, n_series)),
        prefixes=np.empty((n_series, n_rows + 1)),
        restarts=np.empty(n_rows.bit_length() + 2, np.int64),
        gains=np.empty(n_rows),
        sides=np.empty((2, n_series)),
        unsplit=np.empty(2),
    )


@jit_inline
def _sum_node(criterion: SumCriterion, tree: TreeBuffers, index: int) -> None:
    node, totals, n_values = tree.nodes[index], criterion.totals[index], len(criterion.targets)
    rows = tree.rows[node.start : node.end]
    for series in range(n_values + 1):
        total = 0.0
        for row in rows:
            total += criterion.terms[series, row]
        totals[series] = total
    node.weight, sq_sum = totals[n_values], 0.0
    for series in range(n_values):
        tree.sums[index, series] = totals[series] / node.weight
    if criterion.kind == SQUARED:
        for row in rows:
            for series in range(n_values):
                sq_sum += criterion.terms[series, row] * criterion.targets[series, row]
    node.sq_sum = sq_sum


@jit_inline
def _fill_prefixes(
    criterion: SumCriterion, totals: np.ndarray, rows: np.ndarray, positions: np.ndarray
) -> None:
    """Compute the left sums at `positions`. scikit-learn reaches each from the nearer end."""
    n_restarts = previous = 0
    for position in positions:
        criterion.restarts[np.uint64(n_restarts)] = position
        n_restarts += position - previous > len(rows) - position
        previous = position
    criterion.restarts[n_restarts] = previous
    for series in range(len(totals)):
        terms, prefix = criterion.terms[series], criterion.prefixes[series]
        start, total = 0, 0.0
        for restart in range(n_restarts + 1):
            end = criterion.restarts[restart]
            for i in range(start, end):
                total += terms[rows[np.uint64(i)]]
                prefix[np.uint64(i + 1)] = total
            if restart < n_restarts:
                total = totals[series]
                for i in range(len(rows) - 1, end - 1, -1):
                    total -= terms[rows[np.uint64(i)]]
                prefix[end], start = total, end


@jit_inline
def _fill_sides(criterion: SumCriterion, totals: np.ndarray, position: int) -> None:
    for series in range(len(totals)):
        left = criterion.prefixes[series, position]
        criterion.sides[0, series], criterion.sides[1, series] = left, totals[series] - left


@jit_inline
def _compute_class_impurity(kind: int, n_outputs: int, sums: np.ndarray) -> float:
    n_values = len(sums) - 1
    step, impurity = n_values // n_outputs if kind == GINI else n_values, 0.0
    for start in range(0, n_values, step):
        impurity += compute_impurity(kind, sums[start : start + step], sums[n_values], 0.0)
    return impurity / n_outputs


@jit_inline
def _compute_poisson_impurity(criterion: SumCriterion, sums: np.ndarray, rows: np.ndarray) -> float:
    weight, deviance = sums[criterion.n_outputs], 0.0
    for output in range(criterion.n_outputs):
        if sums[output] <= _MIN_POISSON_SUM:
            return math.inf
        mean = sums[output] / weight
        for row in rows:
            target = criterion.targets[output, row]
            if target != 0:
                deviance += criterion.weights[row] * (target * math.log(target / mean))
    return deviance / (weight * criterion.n_outputs)


@jit_inline
def _compute_node_impurity(
    criterion: SumCriterion, sums: np.ndarray, sq_sum: float, rows: np.ndarray
) -> float:
    if criterion.kind == POISSON:
        return _compute_poisson_impurity(criterion, sums, rows)
    if criterion.kind != SQUARED:
        return _compute_class_impurity(criterion.kind, criterion.n_outputs, sums)
    weight = sums[criterion.n_outputs]
    impurity = sq_sum / weight
    for output in range(criterion.n_outputs):
        impurity -= (sums[output] / weight) * (sums[output] / weight)
    return impurity / criterion.n_outputs


@jit_inline
def _compute_side_proxy(kind: int, n_outputs: int, sums: np.ndarray) -> float:
    """Return one child's term of the proxy improvement."""
    weight, proxy = sums[len(sums) - 1], 0.0
    if kind == SQUARED:
        for output in range(n_outputs):
            proxy += sums[output] * sums[output]
        return proxy / weight
    if kind != POISSON:
        return -weight * _compute_class_impurity(kind, n_outputs, sums)
    for output in range(n_outputs):
        if sums[output] <= _MIN_POISSON_SUM:
            return -math.inf
        proxy += sums[output] * (math.log(sums[output] / weight) / _LN_2)
    return proxy


@jit_inline
def _compute_proxy(criterion: SumCriterion, totals: np.ndarray, position: int) -> float:
    _fill_sides(criterion, totals, position)
    proxy = 0.0
    for side in range(2):
        proxy += _compute_side_proxy(criterion.kind, criterion.n_outputs, criterion.sides[side])
    return proxy


@jit_inline
def _bound_gains(criterion: SumCriterion, totals: np.ndarray, positions: np.ndarray) -> None:
    """Bound each proxy improvement's excess over that of the unsplit node, without logarithms.

    For a sum `s` with expectation `e`, `s ln(s / e) - s + e <= (s - e)^2 / (e + min(s, e))`.
    """
    kind, n_values, gains = criterion.kind, len(criterion.targets), criterion.gains
    weight, left_weights = totals[n_values], criterion.prefixes[n_values]
    scale = 1.0 if kind in (SQUARED, POISSON) else 1.0 / criterion.n_outputs
    for i in range(len(positions)):
        gains[i] = 0.0
    for series in range(n_values):
        total, prefix = totals[series], criterion.prefixes[series]
        mean = total / weight
        if kind < ENTROPY:
            for i in range(len(positions)):
                left_weight = left_weights[positions[i]]
                excess = prefix[positions[i]] - mean * left_weight
                gains[i] += (
                    scale * weight * excess * excess / (left_weight * (weight - left_weight))
                )
        elif total > 0:
            for i in range(len(positions)):
                left_weight, left = left_weights[positions[i]], prefix[positions[i]]
                expected_left, expected_right = mean * left_weight, mean * (weight - left_weight)
                a = expected_left + max(0.0, min(left, expected_left))
                b = expected_right + max(0.0, min(total - left, expected_right))
                excess = left - expected_left
                gains[i] += scale / _LN_2 * excess * excess * (a + b) / (a * b)


def summarize_root(criterion: SumCriterion, tree: TreeBuffers) -> None:
    root, n_values = tree.nodes[0], len(criterion.targets)
    for series in range(n_values + 1):
        for row in range(len(criterion.weights)):
            target = criterion.targets[series, row] if series < n_values else 1.0
            criterion.terms[series, row] = criterion.weights[row] * target
    _sum_node(criterion, tree, 0)
    rows = tree.rows[: root.end]
    root.impurity = _compute_node_impurity(criterion, criterion.totals[0], root.sq_sum, rows)


def init_node(criterion: SumCriterion, tree: TreeBuffers, index: int) -> None:
    totals, magnitude = criterion.totals[index], tree.nodes[index].sq_sum
    if criterion.kind != SQUARED:
        for series in range(len(criterion.targets)):
            magnitude += totals[series]
    criterion.unsplit[0] = _compute_side_proxy(criterion.kind, criterion.n_outputs, totals)
    criterion.unsplit[1] = _GAIN_RTOL * magnitude


def select_position(
    criterion: SumCriterion, tree: TreeBuffers, index: int, positions: np.ndarray, best: Record
) -> int:
    node, totals, gains = tree.nodes[index], criterion.totals[index], criterion.gains
    _fill_prefixes(criterion, totals, tree.rows[node.start : node.end], positions)
    _bound_gains(criterion, totals, positions)
    offset, top, best_position = criterion.unsplit[0] + criterion.unsplit[1], 0, 0
    for i in range(len(positions)):
        top = i if gains[i] > gains[top] else top
    if gains[top] + offset < best.proxy_improvement:
        return 0
    top_proxy = _compute_proxy(criterion, totals, to_int64(positions[top]))
    min_gain = max(top_proxy, best.proxy_improvement) - offset
    for i in range(len(positions)):
        if not gains[i] < min_gain:
            position = to_int64(positions[i])
            proxy = top_proxy if i == top else _compute_proxy(criterion, totals, position)
            if proxy > best.proxy_improvement:
                best.proxy_improvement, best_position = proxy, position
    return best_position


def summarize_children(
    criterion: SumCriterion,
    tree: TreeBuffers,
    index: int,
    left_index: int,
    positions: np.ndarray,
    goes_right: np.ndarray,
) -> float:
    node, totals = tree.nodes[index], criterion.totals[index]
    _fill_prefixes(criterion, totals, tree.rows[node.start : node.end], positions)
    _fill_sides(criterion, totals, to_int64(positions[0]))
    for side in range(2):
        _sum_node(criterion, tree, left_index + side)
        child, left_sq_sum = tree.nodes[left_index + side], tree.nodes[left_index].sq_sum
        sq_sum = node.sq_sum - left_sq_sum if side else left_sq_sum
        rows = tree.rows[child.start : child.end]
        child.impurity = _compute_node_impurity(criterion, criterion.sides[side], sq_sum, rows)
    return criterion.sides[0, len(totals) - 1]
