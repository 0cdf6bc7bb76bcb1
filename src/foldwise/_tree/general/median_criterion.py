"""The absolute error criterion.

Many splits have equal losses, so scikit-learn's rounding decides between them. Bounds exclude
most splits, and the losses of the others are estimated. They are recomputed with that rounding only
for splits within `tolerance` of each other.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import LANES
from foldwise._tree.criteria import copy_into, fill_zeros
from foldwise._tree.gain_bounds import FLOAT32_EPS
from foldwise._tree.general.absolute_losses import (
    SortedTargets,
    add_estimated_losses,
    add_sklearn_losses,
)
from foldwise._tree.general.loss_bounds import add_bounds, fill_distances
from foldwise._tree.introsort import IntrosortBuffers, sort_by_swaps
from foldwise._tree.partition import partition_stable
from foldwise._tree.state import EPSILON, Record, TreeBuffers

#: `min_loss` estimates the loss of the node's best split. If `pending_position` is not 0, that
#: split is at this position of `pending_rows`, and its proxy improvement is not yet computed.
#: `bound_error` covers the rounding of the targets in `loss_bounds`.
SEARCH = np.dtype(
    [("min_loss", "f8"), ("tolerance", "f8"), ("bound_error", "f8"), ("pending_position", "i8")]
)


class TargetOrder(NamedTuple):
    """The target order per output. Fields from `slots` on describe the current node."""

    targets: np.ndarray
    ranks: np.ndarray  # equal for equal targets
    root_rows: np.ndarray  # all rows, sorted
    rows: np.ndarray  # the same, partitioned like `TreeBuffers.rows`
    slots: np.ndarray  # `slots`, `values` and `weights` are as in `SortedTargets`
    values: np.ndarray
    weights: np.ndarray
    has_ties: np.ndarray
    distances: np.ndarray  # from `fill_distances`, as are `units`
    units: np.ndarray


class MedianCriterion(NamedTuple):
    sklearn_order: bool
    weights: np.ndarray
    order: TargetOrder
    search: Record  # of SEARCH
    losses: np.ndarray  # (2, n_rows): per side and candidate
    medians: np.ndarray  # (2, n_outputs)
    bounds: np.ndarray  # per split position
    quantiles: np.ndarray
    bitset: np.ndarray
    fenwick: np.ndarray  # (n_rows + 1, 2): sums of weights and of weighted targets
    pending_rows: np.ndarray
    row_buffer: np.ndarray
    position_buffer: np.ndarray
    introsort: IntrosortBuffers
    sort_keys: np.ndarray


def make_median_criterion(
    targets: np.ndarray,
    weights: np.ndarray,
    sklearn_order: bool,
    introsort: IntrosortBuffers,
    sort_keys: np.ndarray,
) -> MedianCriterion:
    n_outputs, n_rows = targets.shape
    order = TargetOrder(
        targets,
        np.array([np.unique(output, return_inverse=True)[1] for output in targets], np.uint32),
        targets.argsort(axis=1, kind="stable").astype(np.uint32),
        rows=np.empty((n_outputs, n_rows + 1), np.uint32),
        slots=np.empty(targets.shape, np.uint32),
        values=np.empty(targets.shape),
        weights=np.empty(targets.shape),
        has_ties=np.empty(n_outputs, np.bool_),
        distances=np.empty((n_outputs, n_rows * LANES), np.float32),
        units=np.empty(n_outputs),
    )
    return MedianCriterion(
        sklearn_order,
        weights,
        order,
        search=np.zeros(1, SEARCH)[0],
        losses=np.empty((2, n_rows)),
        medians=np.empty((2, n_outputs)),
        bounds=np.empty(n_rows),
        quantiles=np.empty(LANES + 2, np.float32),
        bitset=np.empty(n_rows // 64 + 1, np.int64),
        fenwick=np.empty((n_rows + 1, 2)),
        pending_rows=np.empty(n_rows, np.uint32),
        row_buffer=np.empty(n_rows, np.uint32),
        position_buffer=np.empty(1, np.uint32),
        introsort=introsort,
        sort_keys=sort_keys,
    )


@jit_inline
def _get_sorted_targets(order: TargetOrder, output: int) -> SortedTargets:
    return SortedTargets(order.slots[output], order.values[output], order.weights[output])


@jit_inline
def _assign_slots(sorted_rows: np.ndarray, weights: np.ndarray, targets: SortedTargets) -> None:
    for slot in range(len(sorted_rows)):
        targets.slots[sorted_rows[slot]], targets.weights[slot] = slot, weights[sorted_rows[slot]]


@jit_function
def _sort_tied_targets(
    rows: np.ndarray, ranks: np.ndarray, introsort: IntrosortBuffers, keys: np.ndarray
) -> None:
    sort_by_swaps(rows, ranks, len(ranks), rows[:0], introsort, keys)


@jit_inline
def _estimate_losses(criterion: MedianCriterion, rows: np.ndarray, positions: np.ndarray) -> float:
    """Fill `losses`, and return the smallest sum of both sides."""
    losses, min_loss = criterion.losses, math.inf
    for i in range(len(positions)):
        losses[0, i] = losses[1, i] = 0.0
    for output in range(len(criterion.order.targets)):
        targets = _get_sorted_targets(criterion.order, output)
        add_estimated_losses(targets, rows, positions, 0, criterion.bitset, losses[0])
        add_estimated_losses(targets, rows, positions, 1, criterion.bitset, losses[1])
    for i in range(len(positions)):
        min_loss = min(min_loss, losses[0, i] + losses[1, i])
    return min_loss


@jit_inline
def _compute_losses(criterion: MedianCriterion, rows: np.ndarray, positions: np.ndarray) -> None:
    """Fill `losses` and `medians` with scikit-learn's rounding. Position 0 has no left side."""
    order, losses = criterion.order, criterion.losses
    for i in range(len(positions)):
        losses[0, i] = losses[1, i] = 0.0
    for output in range(len(order.targets)):
        targets = _get_sorted_targets(order, output)
        if criterion.sklearn_order and order.has_ties[output]:
            sorted_rows = criterion.row_buffer[: len(rows)]
            copy_into(rows, sorted_rows)
            _sort_tied_targets(
                sorted_rows, order.ranks[output], criterion.introsort, criterion.sort_keys
            )
            _assign_slots(sorted_rows, criterion.weights, targets)
        for side in range(0 if positions[0] else 1, 2):
            criterion.medians[side, output] = add_sklearn_losses(
                targets, rows, positions, side, criterion.fenwick, losses[side]
            )


@jit_inline
def _keep_bounded(bounds: np.ndarray, positions: np.ndarray, max_bound: float) -> int:
    n_kept = 0
    for position in positions:
        positions[np.uint64(n_kept)] = position
        n_kept += bounds[position] <= max_bound
    return n_kept


@jit_inline
def _filter_by_bounds(criterion: MedianCriterion, rows: np.ndarray, positions: np.ndarray) -> int:
    """Keep the `positions` that may be within `tolerance` of the best, and return their count."""
    order, search, bounds = criterion.order, criterion.search, criterion.bounds
    fill_zeros(bounds[: len(rows)])
    for output in range(len(order.targets)):
        add_bounds(rows, order.distances[output], order.units[output], bounds)
    top, min_bound = positions[0], math.inf
    for position in positions:
        top = position if bounds[position] < min_bound else top
        min_bound = min(min_bound, bounds[position])
    factor = 1 + 2 * (len(rows) + 4) * FLOAT32_EPS  # covers the rounding of the sums
    margin, min_loss = 2 * search.tolerance + search.bound_error, search.min_loss
    if min_bound > (min_loss + margin) * factor:
        return 0
    if len(rows) <= LANES:
        min_loss = min(min_loss, min_bound * factor + search.bound_error)
    elif len(positions) > 2:
        criterion.position_buffer[0] = top
        min_loss = min(min_loss, _estimate_losses(criterion, rows, criterion.position_buffer))
    return _keep_bounded(bounds, positions, (min_loss + margin) * factor)


@jit_inline
def _filter_positions(losses: np.ndarray, positions: np.ndarray, max_loss: float) -> int:
    n_kept = 0
    for i in range(len(positions)):
        if losses[0, i] + losses[1, i] <= max_loss:
            positions[n_kept] = positions[i]
            losses[0, n_kept], losses[1, n_kept] = losses[0, i], losses[1, i]
            n_kept += 1
    return n_kept


@jit_inline
def _update_best(
    criterion: MedianCriterion, rows: np.ndarray, positions: np.ndarray, weight: float, best: Record
) -> int:
    """Return the first of `positions` with the best proxy, or 0 if `best` is as good."""
    if criterion.sklearn_order:
        _compute_losses(criterion, rows, positions)
    size, left_weight, best_position, n_outputs = 0, 0.0, 0, len(criterion.order.targets)
    for i in range(len(positions)):
        while size < positions[i]:
            size, left_weight = size + 1, left_weight + criterion.weights[rows[np.uint64(size)]]
        right_weight = weight - left_weight
        left_impurity = criterion.losses[0, i] / (left_weight * n_outputs)
        right_impurity = criterion.losses[1, i] / (right_weight * n_outputs)
        proxy = -right_weight * right_impurity - left_weight * left_impurity
        if proxy > best.proxy_improvement:
            best.proxy_improvement, best_position = proxy, size
    return best_position


@jit_inline
def _load_node(criterion: MedianCriterion, node: Record) -> None:
    order, n_rows, magnitude = criterion.order, node.end - node.start, 0.0
    for output in range(len(order.targets)):
        rows, values = order.rows[output][node.start : node.end], order.values[output]
        _assign_slots(rows, criterion.weights, _get_sorted_targets(order, output))
        has_ties, previous = False, math.nan
        for slot in range(n_rows):
            values[slot] = order.targets[output, rows[slot]]
            has_ties, previous = has_ties | (values[slot] == previous), values[slot]
        order.has_ties[output] = has_ties
        magnitude += node.weight * max(abs(values[0]), abs(previous))
    search = criterion.search
    search.min_loss, search.pending_position = math.inf, 0
    search.tolerance = 64 * (n_rows + len(order.targets)) * EPSILON * magnitude


@jit_inline
def _sum_weights(criterion: MedianCriterion, tree: TreeBuffers, node: Record) -> None:
    weight = 0.0
    for row in tree.rows[node.start : node.end]:
        weight += criterion.weights[row]
    node.weight = weight


@jit_inline
def _copy_side(criterion: MedianCriterion, side: int, node: Record, values: np.ndarray) -> None:
    node.impurity = criterion.losses[side, 0] / (node.weight * len(values))
    copy_into(criterion.medians[side], values)


def summarize_root(criterion: MedianCriterion, tree: TreeBuffers) -> None:
    root, order = tree.nodes[0], criterion.order
    for output in range(len(order.targets)):
        n_rows = 0
        for row in order.root_rows[output]:
            order.rows[output, n_rows] = row
            n_rows += criterion.weights[row] != 0.0
    _sum_weights(criterion, tree, root)
    _load_node(criterion, root)
    criterion.position_buffer[0] = 0
    _compute_losses(criterion, tree.rows[: root.end], criterion.position_buffer)
    _copy_side(criterion, 1, root, tree.sums[0])


def init_node(criterion: MedianCriterion, tree: TreeBuffers, index: int) -> None:
    node, order, total_range = tree.nodes[index], criterion.order, 0.0
    _load_node(criterion, node)
    for output in range(len(order.targets)):
        targets, rows = (
            _get_sorted_targets(order, output),
            order.rows[output][node.start : node.end],
        )
        unit = fill_distances(targets, rows, criterion.quantiles, order.distances[output])
        order.units[output], total_range = unit, total_range + unit
    criterion.search.bound_error = 2 * FLOAT32_EPS * node.weight * total_range


def select_position(
    criterion: MedianCriterion, tree: TreeBuffers, index: int, positions: np.ndarray, best: Record
) -> int:
    node, search = tree.nodes[index], criterion.search
    rows = tree.rows[node.start : node.end]
    if len(rows) == 2 and best.feature >= 0:  # Every split has a loss of exactly 0.
        return 0
    positions = positions[: _filter_by_bounds(criterion, rows, positions)]
    if len(positions) == 0:
        return 0
    min_loss = _estimate_losses(criterion, rows, positions)
    if min_loss > search.min_loss + search.tolerance:
        return 0
    if min_loss < search.min_loss - search.tolerance:
        search.pending_position, best.proxy_improvement = 0, -math.inf
    search.min_loss = min(search.min_loss, min_loss)
    max_loss = search.min_loss + search.tolerance
    positions = positions[: _filter_positions(criterion.losses, positions, max_loss)]
    if search.pending_position:
        criterion.position_buffer[0], search.pending_position = search.pending_position, 0
        pending_rows = criterion.pending_rows[: len(rows)]
        _update_best(criterion, pending_rows, criterion.position_buffer, node.weight, best)
    elif criterion.sklearn_order and len(positions) == 1 and best.proxy_improvement == -math.inf:
        copy_into(rows, criterion.pending_rows)
        search.pending_position = positions[0]
        return search.pending_position
    return _update_best(criterion, rows, positions, node.weight, best)


def summarize_children(
    criterion: MedianCriterion,
    tree: TreeBuffers,
    index: int,
    left_index: int,
    positions: np.ndarray,
    goes_right: np.ndarray,
) -> float:
    node, order = tree.nodes[index], criterion.order
    _compute_losses(criterion, tree.rows[node.start : node.end], positions)
    for side in range(2):
        child = tree.nodes[left_index + side]
        _sum_weights(criterion, tree, child)
        _copy_side(criterion, side, child, tree.sums[left_index + side])
    for output in range(len(order.targets)):
        partition_stable(
            order.rows[output][node.start : node.end], goes_right, criterion.row_buffer
        )
    return tree.nodes[left_index].weight
