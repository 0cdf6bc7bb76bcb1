"""The absolute deviation from the weighted median, on both sides of split positions.

Weights are integers. A row's slot is its index among the node's rows, sorted by target.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.cells import find_highest_bit, find_lowest_bit


class SortedTargets(NamedTuple):
    """One output's targets in one node."""

    slots: np.ndarray  # per row
    values: np.ndarray  # per slot, as are `weights`
    weights: np.ndarray


@jit_inline
def _find_next_bit(bitset: np.ndarray, index: int) -> int:
    word = index >> 6
    bits = bitset[np.uint64(word)] & (-2 << (index & 63))
    while bits == 0:
        word += 1
        bits = bitset[np.uint64(word)]
    return 64 * word + find_lowest_bit(bits)


@jit_inline
def _find_previous_bit(bitset: np.ndarray, index: int) -> int:
    word = index >> 6
    bits = bitset[np.uint64(word)] & ~(-1 << (index & 63))
    while bits == 0:
        word -= 1
        bits = bitset[np.uint64(word)]
    return 64 * word + find_highest_bit(bits)


@jit_inline
def add_estimated_losses(
    targets: SortedTargets,
    rows: np.ndarray,
    positions: np.ndarray,
    side: int,
    bitset: np.ndarray,
    losses: np.ndarray,
) -> None:
    """Add the loss of `side` (0: left) at each of `positions` to `losses`, by tracking the median.

    `balance` is the weight up to the slot `center`, minus the weight above it.
    """
    (slots, values, weights), n_rows, n_positions = targets, len(rows), len(positions)
    for word in range(n_rows // 64 + 1):
        bitset[word] = 0
    size, center, balance, loss = 0, n_rows // 2, 0.0, 0.0
    for step in range(n_positions):
        candidate = np.uint64(n_positions - 1 - step if side else step)
        new_size = n_rows - to_int64(positions[candidate]) if side else positions[candidate]
        median = values[np.uint64(center)]
        while size < new_size:
            slot = slots[rows[np.uint64(n_rows - 1 - size if side else size)]]
            loss += weights[slot] * abs(values[slot] - median)
            balance += weights[slot] * (1 - 2 * (slot > center))
            bitset[np.uint64(slot >> 6)] |= 1 << to_int64(slot & 63)
            size += 1
        while balance < 0:
            center = _find_next_bit(bitset, center)
            loss += balance * (values[np.uint64(center)] - median)
            balance += 2 * weights[np.uint64(center)]
            median = values[np.uint64(center)]
        has_center = bitset[np.uint64(center >> 6)] >> (center & 63) & 1
        balance_below = balance - 2 * has_center * weights[np.uint64(center)]
        while balance_below > 0:
            center, balance = _find_previous_bit(bitset, center), balance_below
            loss -= balance * (median - values[np.uint64(center)])
            balance_below -= 2 * weights[np.uint64(center)]
            median = values[np.uint64(center)]
        losses[candidate] += loss


@jit_inline
def _search_fenwick(
    fenwick: np.ndarray, n_slots: int, top_bit: int, max_weight: float
) -> tuple[int, float, float]:
    """Return the length and the sums of the longest prefix of at most `max_weight`."""
    length, weight, total = 0, 0.0, 0.0
    while top_bit:
        cell = np.uint64(length + top_bit)
        if length + top_bit <= n_slots and weight + fenwick[cell, 0] <= max_weight:
            length, weight = length + top_bit, weight + fenwick[cell, 0]
            total += fenwick[cell, 1]
        top_bit >>= 1
    return length, weight, total


@jit_inline
def add_sklearn_losses(
    targets: SortedTargets,
    rows: np.ndarray,
    positions: np.ndarray,
    side: int,
    fenwick: np.ndarray,
    losses: np.ndarray,
) -> float:
    """Like `add_estimated_losses`, but sum in a Fenwick tree, which rounds as scikit-learn does.

    Return the median at the last position visited.
    """
    (slots, values, weights), n_rows, n_positions = targets, len(rows), len(positions)
    for cell in range(n_rows + 1):
        fenwick[cell, 0] = fenwick[cell, 1] = 0.0
    size, top_bit, weight, total, median = 0, 1, 0.0, 0.0, 0.0
    while 2 * top_bit <= n_rows:
        top_bit *= 2
    for step in range(n_positions):
        candidate = np.uint64(n_positions - 1 - step if side else step)
        new_size = n_rows - to_int64(positions[candidate]) if side else positions[candidate]
        while size < new_size:
            slot = slots[rows[np.uint64(n_rows - 1 - size if side else size)]]
            row_weight, cell = weights[slot], to_int64(slot) + 1
            term = row_weight * values[slot]
            size, weight, total = size + 1, weight + row_weight, total + term
            while cell <= n_rows:
                fenwick[np.uint64(cell), 0] += row_weight
                fenwick[np.uint64(cell), 1] += term
                cell += cell & -cell
        upper, low_weight, low_total = _search_fenwick(fenwick, n_rows, top_bit, weight / 2)
        median = values[upper]
        if low_weight == weight / 2:
            lower = _search_fenwick(fenwick, n_rows, top_bit, low_weight - 1)[0]
            median = (values[lower] + median) / 2
        high_loss = (total - low_total) - median * (weight - low_weight)
        losses[candidate] += high_loss + (median * low_weight - low_total)
    return median
