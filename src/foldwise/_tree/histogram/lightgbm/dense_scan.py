"""Scans a feature whose bins are mostly occupied, with one threshold per SIMD lane."""

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._tree.histogram.cells import add_cells, load_cell, store_cell
from foldwise._tree.histogram.leafwise.simd import (
    WIDTH,
    broadcast_lanes,
    load_cell_lanes,
    select_lanes,
    store_lanes,
)
from foldwise._tree.histogram.lightgbm.bins import SlotRange, Sums, add_bin, get_slot
from foldwise._tree.histogram.lightgbm.scores import (
    BOUND_FACTOR,
    Candidate,
    Search,
    is_large_enough,
    score_split,
)

_to_index = np.uint64  # Numba checks signed indices for negative values.


@jit_inline
def _count_rows(search: Search, slots: SlotRange) -> int:
    count, histogram, factor = 0, search.histogram, search.rows_per_hessian
    for slot in range(_to_index(slots[0]), _to_index(slots[1])):
        count += np.int32(histogram[slot].hess * factor + 0.5)  # type: ignore[assignment]
    return count


@jit_inline
def _fill_prefix_sums(
    search: Search, slots: SlotRange, sums: Sums, is_forward: bool
) -> tuple[int, int]:
    """Fill `search.prefix_sums`, and return the range of positions where both children are valid.

    It requires `min_hessian` to exceed the rounding errors, so that validity is monotonic.
    """
    settings, histogram, prefix_sums = search.settings, search.histogram, search.prefix_sums
    start, end, factor = 0, slots[1] - slots[0], search.rows_per_hessian
    other_count = search.row_count - sums[2] - _count_rows(search, slots)
    while start < end:
        sums = add_bin(sums, histogram, get_slot(slots, start, is_forward), factor)
        if is_large_enough(settings, sums[1], sums[2]):
            break
        start += 1
    prefix_sums[start].grad, prefix_sums[start].hess = sums[0], sums[1]
    total = load_cell(prefix_sums, start)
    for position in range(start + 1, end):
        total = add_cells(total, load_cell(histogram, get_slot(slots, position, is_forward)))
        store_cell(prefix_sums, position, total)
    while end > start:
        other_hessian = search.hessian - prefix_sums[_to_index(end - 1)].hess
        if is_large_enough(settings, other_hessian, other_count):
            break
        end -= 1
        slot = get_slot(slots, end, is_forward)
        other_count += add_bin((0.0, 0.0, 0), histogram, slot, factor)[2]
    return start, end


@jit_inline
def _fill_bounds(search: Search, start: int, end: int) -> float:
    """Store the scores without `l1` and `max_delta_step`, and return the highest."""
    prefix_sums, bounds, l2 = search.prefix_sums, search.bounds, search.settings.l2
    for position in range(end, end + WIDTH):
        store_cell(prefix_sums, position, load_cell(prefix_sums, end - 1))
    highest = broadcast_lanes(0.0)
    for position in range(start, end, WIDTH):
        gradient, hessian, _ = load_cell_lanes(prefix_sums, position)
        other_gradient, other_hessian = search.gradient - gradient, search.hessian - hessian
        bound = gradient * gradient / (hessian + l2)
        bound = bound + other_gradient * other_gradient / (other_hessian + l2)
        store_lanes(bounds, position, bound)
        highest = select_lanes(bound > highest, bound, highest)
    store_lanes(bounds, end, highest)
    return float(max(bounds[end], bounds[end + 1], bounds[end + 2], bounds[end + 3]))


@jit_inline
def scan_dense_bins(
    search: Search, slots: SlotRange, sums: Sums, node_score: float, is_forward: bool
) -> Candidate:
    """Return what `numerical._scan_occupied_bins` does, except for the row count."""
    settings, best = search.settings, (search.min_score, 0, sums)
    start, end = _fill_prefix_sums(search, slots, sums, is_forward)
    if start == end:
        return best
    highest, limit = _fill_bounds(search, start, end), BOUND_FACTOR * search.min_score
    if settings.l1 == 0 and settings.max_delta_step == 0:
        node_score = max(node_score, highest)
    for position in range(start, end):
        if search.bounds[_to_index(position)] < limit:
            continue
        cell = search.prefix_sums[_to_index(position)]
        sums = cell.grad, cell.hess, 0
        score = score_split(search, sums, search.hessian - cell.hess, settings.l2)
        if score > best[0]:
            best = score, get_slot(slots, position, is_forward), sums
            limit = BOUND_FACTOR * max(score, node_score)
            if highest < limit:
                break
    return best
