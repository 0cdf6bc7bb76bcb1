"""Iterates over the occupied bins of one feature. Skipping an empty bin changes no result."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import count_bits, to_int64
from foldwise._tree.histogram.cells import (
    find_highest_bit,
    find_lowest_bit,
    get_lane,
    load_cell,
    make_zero_cell,
    store_cell,
)

type Sums = tuple[float, float, int]  # gradients, hessians and the estimated row count
type SlotRange = tuple[int, int]  # not empty; the end is exclusive


@jit_inline
def get_slot(slots: SlotRange, position: int, is_forward: bool) -> int:
    return slots[1] - 1 - position if is_forward else slots[0] + position


@jit_inline
def get_range_mask(slots: SlotRange, word: int) -> int:
    """Return the bits of `slots` in one word of a bitmap."""
    low, high = max(slots[0] - 64 * word, 0), min(slots[1] - 1 - 64 * word, 63)
    return (-1 << low) & ~(-2 << high)


@jit_inline
def count_words(slots: SlotRange) -> int:
    return ((slots[1] - 1) >> 6) - (slots[0] >> 6) + 1


@jit_inline
def load_word(
    occupancy: np.ndarray, slots: SlotRange, index: int, is_forward: bool
) -> tuple[int, int]:
    """Return the first slot and the bits of word `index` of `slots`. Forward is from bin 0."""
    word = ((slots[1] - 1) >> 6) - index if is_forward else (slots[0] >> 6) + index
    return 64 * word, occupancy[np.uint64(word)] & get_range_mask(slots, word)


@jit_inline
def count_occupied(occupancy: np.ndarray, slots: SlotRange) -> int:
    count = 0
    for index in range(count_words(slots)):
        count += to_int64(count_bits(load_word(occupancy, slots, index, False)[1]))
    return count


@jit_inline
def pop_bit(bits: int, is_forward: bool) -> tuple[int, int]:
    """Return the index of the next set bit, and the remaining bits."""
    if is_forward:
        bit = find_highest_bit(bits)
        return bit, bits ^ (1 << bit)
    return find_lowest_bit(bits), bits & (bits - 1)


@jit_inline
def add_bin(sums: Sums, histogram: np.ndarray, slot: Any, rows_per_hessian: float) -> Sums:
    """Return `sums` plus one bin. LightGBM estimates row counts from hessians."""
    cell = load_cell(histogram, slot)
    gradient, hessian = get_lane(cell, 0), get_lane(cell, 1)
    count = to_int64(hessian * rows_per_hessian + 0.5)
    return sums[0] + gradient, sums[1] + hessian, sums[2] + count


@jit_inline
def add_bins(
    sums: Sums,
    histogram: np.ndarray,
    occupancy: np.ndarray,
    slots: SlotRange,
    rows_per_hessian: float,
    is_forward: bool,
) -> Sums:
    if 2 * count_occupied(occupancy, slots) > slots[1] - slots[0]:
        for position in range(slots[1] - slots[0]):
            slot = get_slot(slots, position, is_forward)
            sums = add_bin(sums, histogram, slot, rows_per_hessian)
        return sums
    for index in range(count_words(slots)):
        base, bits = load_word(occupancy, slots, index, is_forward)
        while bits:
            bit, bits = pop_bit(bits, is_forward)
            sums = add_bin(sums, histogram, base + bit, rows_per_hessian)
    return sums


@jit_inline
def reset_bin(histogram: np.ndarray, occupancy: np.ndarray, slot: int) -> None:
    """Set a bin to zero, and mark it as occupied."""
    store_cell(histogram, slot, make_zero_cell(histogram))
    occupancy[np.uint64(slot >> 6)] |= 1 << (slot & 63)
