"""Histograms with the rounding of scikit-learn, which sums alternate rows separately."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._tree.histogram.cells import (
    add_cells,
    load_cell,
    make_zero_cell,
    prefetch_item,
    store_cell,
)
from foldwise._tree.histogram.histograms import build_histogram
from foldwise._tree.histogram.leafwise.simd import WIDTH, load_lanes, store_lanes
from foldwise._tree.histogram.leafwise.split_search import subtract_bins
from foldwise._tree.histogram.leafwise.state import LaneLayout, LaneSplits
from foldwise._tree.histogram.state import PREFETCH_DISTANCE, BinnedTreeBuilder, Record

_UNROLLED_ROWS = 4
# A float32 is a multiple of more than 2**-24 of itself, and a float64 holds 2**53 such units. One
# bit covers the rounding of the bound.
_MAX_EXACT_RATIO = 2.0**28


class OrderedSumBuffers(NamedTuple):
    row_masks: np.ndarray  # (n_train, n_omitting_blocks): a bit per lane in its omitted bin
    mask_vectors: np.ndarray  # the bits of each mask as floats
    totals: np.ndarray  # per omitting block: vectors of gradients, hessians and counts
    odd_histogram: np.ndarray  # zero between uses
    rows: np.ndarray


@jit_inline
def _sum_gradients(padded_rows: np.ndarray, gradients: np.ndarray) -> tuple[bool, float, float]:
    """Return whether no sum of these rows is rounded, and their total gradient and hessian."""
    gradient = absolute_gradient = hessian = absolute_hessian = 0.0
    min_gradient = min_hessian = math.inf
    for index in range(len(padded_rows) - PREFETCH_DISTANCE):
        prefetch_item(gradients, to_int64(padded_rows[np.uint64(index + PREFETCH_DISTANCE)]))
        cell = gradients[padded_rows[np.uint64(index)]]
        gradient, absolute_gradient = gradient + cell.grad, absolute_gradient + abs(cell.grad)
        hessian, absolute_hessian = hessian + cell.hess, absolute_hessian + abs(cell.hess)
        if 0 < abs(cell.grad) < min_gradient:
            min_gradient = abs(cell.grad)
        if 0 < abs(cell.hess) < min_hessian:
            min_hessian = abs(cell.hess)
    ratio = max(absolute_gradient / min_gradient, absolute_hessian / min_hessian)
    return ratio < _MAX_EXACT_RATIO, gradient, hessian


@jit_inline
def _derive_omitted_bins(
    lanes: LaneLayout, splits: LaneSplits, histogram: np.ndarray, totals: tuple[float, float, float]
) -> None:
    for index in lanes.omitting_blocks:
        subtract_bins(lanes, index, histogram, totals, splits)
        for lane, slot in enumerate(lanes.omitted_slots[WIDTH * index : WIDTH * (index + 1)]):
            if slot >= 0:
                cell = histogram[slot]
                cell.grad, cell.hess = splits.gradients[lane], splits.hessians[lane]
                cell.count = splits.counts[lane]


@jit_function
def _sum_omitted_bins(
    lanes: LaneLayout,
    buffers: OrderedSumBuffers,
    rows: np.ndarray,
    gradients: np.ndarray,
    histogram: np.ndarray,
) -> None:
    """Sum the omitted bins in the order of `rows`. A row in another bin adds zero."""
    totals = buffers.totals
    totals[:] = 0.0
    for row in rows:
        gradient, hessian = gradients[row].grad, gradients[row].hess
        for index in range(len(lanes.omitting_blocks)):
            bits = to_int64(buffers.row_masks[row, index])
            mask, start = load_lanes(buffers.mask_vectors, WIDTH * bits), 3 * WIDTH * index
            store_lanes(totals, start, load_lanes(totals, start) + mask * gradient)
            store_lanes(totals, start + WIDTH, load_lanes(totals, start + WIDTH) + mask * hessian)
            store_lanes(totals, start + 2 * WIDTH, load_lanes(totals, start + 2 * WIDTH) + mask)
    for index, block in enumerate(lanes.omitting_blocks):
        for lane in range(WIDTH):
            slot, start = lanes.omitted_slots[WIDTH * block + lane], 3 * WIDTH * index + lane
            if slot >= 0:
                cell = histogram[slot]
                cell.grad, cell.hess = totals[start], totals[start + WIDTH]
                cell.count = totals[start + 2 * WIDTH]


@jit_inline
def _separate_rows(rows: np.ndarray, output: np.ndarray) -> int:
    """Write the rows of the second accumulator, then the others. Return the former's number."""
    odd_count = len(rows) // _UNROLLED_ROWS * _UNROLLED_ROWS // 2
    for index in range(odd_count):
        output[index], output[odd_count + index] = rows[2 * index + 1], rows[2 * index]
    for index in range(2 * odd_count, len(rows)):
        output[index] = rows[index]
    return odd_count


@jit_inline
def sum_node_histogram(
    lanes: LaneLayout,
    splits: LaneSplits,
    buffers: OrderedSumBuffers,
    builder: BinnedTreeBuilder,
    gradients: np.ndarray,
    node: Record,
) -> None:
    """Fill the histogram of `node`. If no sum is rounded, the order is free."""
    histogram, row_count = builder.histograms[node.histogram], node.end - node.start
    rows, odd_count = builder.rows[node.start : node.end + PREFETCH_DISTANCE], 0
    is_exact, gradient, hessian = _sum_gradients(rows, gradients)
    if not is_exact:
        rows, odd_count = buffers.rows, _separate_rows(rows[:row_count], buffers.rows)
    for is_even in range(int(is_exact), 2):  # One call site keeps the compiled code small.
        start, end = (odd_count, row_count) if is_even else (0, odd_count)
        target = histogram if is_even else buffers.odd_histogram
        padded_rows, occupancy = rows[start : end + PREFETCH_DISTANCE], builder.occupancy[0]
        build_histogram(
            builder.layout, builder.is_feature_used, padded_rows, gradients, target, occupancy
        )
        if not is_exact and len(lanes.omitting_blocks):
            _sum_omitted_bins(lanes, buffers, rows[start:end], gradients, target)
    if is_exact:
        _derive_omitted_bins(lanes, splits, histogram, (gradient, hessian, float(row_count)))
        return
    for slot in range(len(histogram)):
        total = add_cells(load_cell(histogram, slot), load_cell(buffers.odd_histogram, slot))
        store_cell(histogram, slot, total)
        store_cell(buffers.odd_histogram, slot, make_zero_cell(histogram))
