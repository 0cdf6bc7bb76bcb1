"""One round of boosting with symmetric trees.

It equals `TreeGrower` in `auto/_standalone/symmetric_trees.py` bit for bit, because
histograms hold integers: a gradient in the upper 32 bits, and a hessian in the lower.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._jit.kernel import jit_kernel


class SymmetricBuffers(NamedTuple):
    """`samples` are the rows drawn for the split search. `n_cells` is columns times bins."""

    row_codes: np.ndarray  # (n_rows, n_variants), the transpose of `codes`
    samples: np.ndarray  # (n_rows,)
    selected: np.ndarray  # (n_rows,), the samples whose histograms are built
    packed: np.ndarray  # (n_directions, n_rows)
    cells: np.ndarray  # (n_rows, n_columns), each sample's index into a histogram
    histograms: np.ndarray  # (n_directions, n_leaves / 2, n_cells), cumulative per column
    histogram_pairs: np.ndarray  # the same memory as int32, which vectorizes better
    gains: np.ndarray  # (n_cells,)
    leaves: np.ndarray  # (n_rows,)
    is_smaller: np.ndarray  # (n_leaves,)
    sums: np.ndarray  # (2 * n_leaves,)


def allocate_buffers(
    codes: np.ndarray, n_columns: int, n_bins: int, depth: int, n_directions: int
) -> SymmetricBuffers:
    n_rows = codes.shape[1]
    histograms = np.empty((n_directions, 2 ** (depth - 1), n_columns * n_bins), np.int64)
    return SymmetricBuffers(
        np.ascontiguousarray(codes.T),
        np.empty(n_rows, np.uint32),
        np.empty(n_rows, np.uint32),
        np.empty((n_directions, n_rows), np.int64),
        np.empty((n_rows, n_columns), np.uint16),
        histograms,
        histograms.view(np.int32),
        np.empty(n_columns * n_bins, np.float32),
        np.empty(n_rows, np.uint16),
        np.empty(2**depth, np.uint8),
        np.empty(2 ** (depth + 1)),
    )


@jit_function
def _draw_samples(
    buffers: SymmetricBuffers,
    derivatives: np.ndarray,
    rates: np.ndarray,
    draws: np.ndarray,
    scales: np.ndarray,
) -> int:
    samples, n_samples = buffers.samples, 0
    for row in range(len(rates)):
        samples[np.uint64(n_samples)] = row
        n_samples += draws[row] < rates[row]
    for direction in range(derivatives.shape[1]):
        gradients, hessians = derivatives[0, direction], derivatives[1, direction]
        packed, gradient_scale, hessian_scale = buffers.packed[direction], scales[0], scales[1]
        for index in range(n_samples):
            sample = samples[index]
            weight = np.float32(1) / rates[sample]
            gradient = np.int64(gradients[sample] * weight * gradient_scale)
            packed[index] = (gradient << 32) + np.int64(hessians[sample] * weight * hessian_scale)
    return n_samples


@jit_function
def _assign_cells(
    buffers: SymmetricBuffers, n_samples: int, columns: np.ndarray, shift: int, phase: int
) -> None:
    n_bins = len(buffers.gains) // len(columns)
    for index in range(n_samples):
        codes, cells = buffers.row_codes[buffers.samples[index]], buffers.cells[index]
        for column in range(len(columns)):
            cells[column] = ((codes[columns[column]] + phase) >> (shift & 7)) + column * n_bins


@jit_function
def _build_histograms(buffers: SymmetricBuffers, n_selected: int, level: int) -> None:
    """Sum the selected samples into the histograms that are new at `level`."""
    first, n_columns = (1 << level) >> 1, buffers.cells.shape[1]
    n_bins = len(buffers.gains) // n_columns
    for direction in range(len(buffers.histograms)):
        histograms, packed = buffers.histograms[direction], buffers.packed[direction]
        for leaf in range(first, 1 << level):
            histogram = histograms[leaf]
            for cell in range(len(histogram)):
                histogram[cell] = 0
        for position in range(n_selected):
            index = buffers.selected[position]
            histogram = histograms[np.uint64(buffers.leaves[buffers.samples[index]] | first)]
            cells, value = buffers.cells[index], packed[index]
            for column in range(n_columns):
                histogram[cells[column]] += value
        for leaf in range(first, 1 << level):
            histogram = histograms[leaf]
            for column in range(n_columns):
                bins, total = histogram[column * n_bins : (column + 1) * n_bins], 0
                for cell in range(len(bins)):
                    total += bins[cell]
                    bins[cell] = total


@jit_function
def _subtract_siblings(buffers: SymmetricBuffers, n_parents: int) -> None:
    for histograms in buffers.histograms:
        for leaf in range(n_parents):
            left, right = histograms[leaf], histograms[leaf + n_parents]
            if buffers.is_smaller[leaf]:
                for cell in range(len(left)):
                    left[cell], right[cell] = right[cell], left[cell] - right[cell]
            else:
                for cell in range(len(left)):
                    left[cell] -= right[cell]


@jit_function
def _find_best_cell(buffers: SymmetricBuffers, n_leaves: int, penalty: np.float32) -> int:
    gains = buffers.gains
    for cell in range(len(gains)):
        gains[cell] = 0
    for histograms in buffers.histogram_pairs:
        for leaf in range(n_leaves):
            pairs = histograms[leaf]
            total_hessian, total_gradient = np.float32(pairs[-2]), np.float32(pairs[-1])
            if total_hessian == total_gradient == 0:
                continue
            for cell in range(len(gains)):
                hessian, gradient = np.float32(pairs[2 * cell]), np.float32(pairs[2 * cell + 1])
                other = total_gradient - gradient
                left = gradient * gradient / (hessian + penalty)
                gains[cell] += left + other * other / (total_hessian - hessian + penalty)
    best_cell, best_gain = 0, gains[0]
    for cell in range(len(gains)):
        if gains[cell] > best_gain:
            best_cell, best_gain = cell, gains[cell]
    return best_cell


@jit_function
def _select_smaller_sides(
    buffers: SymmetricBuffers, n_samples: int, n_parents: int, cell: int
) -> int:
    for leaf in range(n_parents):
        histogram = buffers.histograms[0, leaf]
        is_left = 2 * np.int32(histogram[cell]) < np.int32(histogram[len(histogram) - 1])
        buffers.is_smaller[leaf], buffers.is_smaller[leaf + n_parents] = is_left, not is_left
    n_selected = 0
    for index in range(n_samples):
        buffers.selected[np.uint64(n_selected)] = index
        n_selected += buffers.is_smaller[buffers.leaves[buffers.samples[index]]]
    return n_selected


@jit_kernel
def find_splits(
    buffers: SymmetricBuffers,
    codes: np.ndarray,
    derivatives: np.ndarray,
    rates: np.ndarray,
    draws: np.ndarray,
    scales: np.ndarray,
    columns: np.ndarray,
    shift: int,
    phase: int,
    splits: np.ndarray,
) -> None:
    """Write each level's column and least code on the right to `splits`, and assign the leaves."""
    leaves, n_bins = buffers.leaves, len(buffers.gains) // len(columns)
    n_selected = n_samples = _draw_samples(buffers, derivatives, rates, draws, scales)
    _assign_cells(buffers, n_samples, columns, shift, phase)
    for row in range(len(leaves)):
        leaves[row], buffers.selected[row] = 0, row
    for level in range(len(splits)):
        _build_histograms(buffers, n_selected, level)
        _subtract_siblings(buffers, (1 << level) >> 1)
        cell = _find_best_cell(buffers, 1 << level, scales[2])
        column, threshold = columns[cell // n_bins], ((cell % n_bins + 1) << shift) - phase
        splits[level, 0], splits[level, 1] = column, threshold
        column_codes, bit = codes[column], np.uint16(1 << level)
        for row in range(len(leaves)):
            leaves[row] |= bit if np.int16(column_codes[row]) >= np.int16(threshold) else 0
        if level + 1 < len(splits):
            n_selected = _select_smaller_sides(buffers, n_samples, 1 << level, cell)


@jit_kernel
def add_leaf_values(
    leaves: np.ndarray,
    sums: np.ndarray,
    derivatives: np.ndarray,
    penalty: float,
    learning_rate: float,
    max_step: float,
    values: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Write each leaf's Newton step to `values`, and add it to the margins of all rows."""
    for output in range(len(margins)):
        gradients, hessians = derivatives[0, output], derivatives[1, output]
        output_values, output_margins = values[output], margins[output]
        for index in range(len(sums)):
            sums[index] = 0
        for row in range(len(gradients)):
            start = np.uint64(2) * leaves[row]
            sums[start] += gradients[row]
            sums[start + np.uint64(1)] += hessians[row]
        for leaf in range(len(output_values)):
            step = sums[2 * leaf] / (sums[2 * leaf + 1] + penalty)
            output_values[leaf] = learning_rate * min(max(step, -max_step), max_step)
        for row in range(len(leaves)):
            output_margins[row] += output_values[leaves[row]]
