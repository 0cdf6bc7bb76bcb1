"""Sums of one side of a given split, computed without sorting."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_inline
from foldwise._jit.intrinsics import select_branchless
from foldwise._tree.criteria import add_items, fill_zeros
from foldwise._tree.partition import get_side_bit, is_right
from foldwise._tree.state import SampleStats


@jit_inline
def _mask_item(item: Any, is_included: bool, sample: SampleStats) -> Any:
    """Return `item` or the zero item. A product with a condition would compile to a branch."""
    return np.uint64(select_branchless(is_included, item, len(sample.weights) - 1))


@jit_inline
def sum_node_rows(
    rows: np.ndarray, node_ids: np.ndarray, index: int, sample: SampleStats
) -> tuple[int, float, float]:
    """Return the count, weight and weighted target sum of the `rows` in node `index`."""
    size, weight, weighted_sum = 0, 0.0, 0.0
    for row in rows:
        is_included = node_ids[row] == index
        item = _mask_item(row, is_included, sample)
        weight += sample.weights[item]
        weighted_sum += sample.weighted_targets[item]
        size += is_included
    return size, weight, weighted_sum


@jit_inline
def sum_masked_rows(
    rows: np.ndarray, bits: np.ndarray, sample: SampleStats
) -> tuple[int, float, float]:
    """Like `sum_node_rows`, for rows set in `bits`, which fit in the CPU cache unlike values."""
    size, weight, weighted_sum = 0, 0.0, 0.0
    for row in rows:
        is_included = get_side_bit(bits, row)
        item = _mask_item(row, is_included, sample)
        weight += sample.weights[item]
        weighted_sum += sample.weighted_targets[item]
        size += is_included
    return size, weight, weighted_sum


@jit_inline
def sum_left(
    items: np.ndarray,
    values: np.ndarray,
    threshold: float,
    missing_left: bool,
    sample: SampleStats,
    left: np.ndarray,
    buffer: np.ndarray,
) -> tuple[int, float]:
    """Sum the unsorted `items` that go left of `threshold`. Return their count and weight."""
    n_left = 0
    if len(left) == 1 and not missing_left:
        weight = weighted_sum = 0.0
        for item in items:
            is_left = values[item] <= threshold
            masked_item = _mask_item(item, is_left, sample)
            weight += sample.weights[masked_item]
            weighted_sum += sample.weighted_targets[masked_item]
            n_left += is_left
        left[0] = weighted_sum
        return n_left, weight
    for item in items:
        buffer[np.uint64(n_left)] = item
        n_left += not is_right(values[item], threshold, missing_left)
    fill_zeros(left)
    return n_left, add_items(buffer[:n_left], False, sample, left, 0.0)


@jit_inline
def sum_right_terms(rows: np.ndarray, side_bits: np.ndarray, terms: np.ndarray) -> int:
    """Sum the integer `terms`, one per element of `rows`, on the right side of a binary feature."""
    total = 0
    for i in range(len(rows)):
        total += terms[i] * get_side_bit(side_bits, rows[i])
    return total


@jit_inline
def pack_class_terms(
    rows: np.ndarray, sample: SampleStats, node_weight: float, n_classes: int, terms: np.ndarray
) -> int:
    """Give each row a term with one bit field per class weight, and a last one for the row count.

    Return the width of the fields, or 0 if `terms` is empty or `node_weight` does not fit.
    """
    field_bits = 63 // (n_classes + 1)
    if len(terms) == 0 or node_weight >= 1 << field_bits:
        return 0
    one_row = 1 << (field_bits * n_classes)
    for i in range(len(rows)):
        terms[i] = (int(sample.weights[rows[i]]) << (field_bits * sample.labels[rows[i]])) + one_row
    return field_bits


@jit_inline
def unpack_left_sums(
    right_terms: int, field_bits: int, sums: np.ndarray, left: np.ndarray
) -> tuple[int, float]:
    """Write the class weights on the `left`. Return the right row count and the left weight."""
    weight = 0.0
    for label in range(len(sums)):
        left[label] = sums[label] - (right_terms & ((1 << field_bits) - 1))
        weight += left[label]
        right_terms >>= field_bits
    return right_terms, weight
