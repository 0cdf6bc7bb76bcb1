"""Converts columns to 8-bit codes, for a booster that only compares a code with a threshold."""

from typing import NamedTuple

import numpy as np


class ColumnVariant(NamedTuple):
    """One ordering of a column's values. Each tree uses one variant of a column.

    source : the index of the column.
    lookup : for a numeric column, the value of a missing cell. For a categorical one, the value of
        an unknown category and then of each category.
    thresholds : for each code, the value above which a cell has at least that code.
    """

    source: int
    lookup: np.ndarray
    codes: np.ndarray
    thresholds: np.ndarray


def bin_values(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the codes of the sorted distinct `values`, and the thresholds of all codes.

    Codes follow the quantiles, and slightly the values, which resolves a long tail. A frequent or
    infinite value has a wide gap on each side, so that coarser bins still isolate it.
    """
    is_finite = np.isfinite(values)
    widths = np.minimum(counts / counts.sum() + 0.25 / len(counts), 1 / 16)
    widths[~is_finite] = 1 / 8
    gaps = (widths[:-1] + widths[1:]) / 2
    if is_finite.sum() > 32:
        steps = np.diff(np.clip(values, *values[is_finite][[0, -1]]).astype(float))
        gaps += 0.1 * gaps.sum() * steps / steps.sum()
    positions = np.append(0, gaps.cumsum())
    codes = (positions * (255.5 / (positions[-1] or 1))).astype(np.uint8)
    # The midpoint of adjacent floats may round up.
    midpoints = np.minimum(values[:-1] / 2 + values[1:] / 2, np.nextafter(values[1:], -np.inf))
    borders = np.concatenate([[-np.inf], midpoints, [np.inf]], dtype=np.float32)
    return codes, borders[np.searchsorted(codes, np.arange(512))]


def bin_numbers(source: int, column: np.ndarray) -> list[ColumnVariant]:
    """Missing values come first in one variant and last in another, or else equal the mean."""
    is_missing, variants = np.isnan(column), []
    for fill in [-np.inf, np.inf] if is_missing.any() else [column.mean(dtype=float)]:
        lookup = np.array([fill], np.float32)
        filled = np.where(is_missing, lookup, column)
        values, indices, counts = np.unique(filled, return_inverse=True, return_counts=True)
        codes, thresholds = bin_values(values, counts)
        variants.append(ColumnVariant(source, lookup, codes[indices], thresholds))
    return variants


def bin_categories(
    source: int, column: np.ndarray, rng: np.random.Generator
) -> list[ColumnVariant]:
    """Order the categories as given, by frequency and at random. `column` has -1 for unknown."""
    indices = column.astype(int) + 1
    counts = np.bincount(indices)
    orders = [np.arange(len(counts))]
    if np.count_nonzero(counts) > 2:
        orders.append(counts.argsort(kind="stable").argsort())
        orders += [rng.permutation(len(counts)) for _ in range(8)]
    codes, thresholds = bin_values(orders[0].astype(np.float32), np.ones(len(counts)))
    return [
        ColumnVariant(source, order.astype(np.float32), codes[order][indices], thresholds)
        for order in orders
    ]
