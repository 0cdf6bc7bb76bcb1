"""Assigns a column's values to labeled bins, and summarizes them as text."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise._report.profiles import ColumnHistogram
from foldwise._utils.formatting import (
    format_compact,
    format_percent,
    format_ranges,
    truncate_middle,
)

_MAX_BINS, _MAX_CLASS_BINS, _N_TARGET_QUANTILES = 12, 6, 4
_MAX_NAMED_CATEGORIES = 3
_TAIL_FRACTION = 0.01  # Values beyond these quantiles go in the outer bins, to limit outliers.
_SECONDS_PER_DAY = 86_400


class BinnedColumn(NamedTuple):
    """`codes` holds each row's index in `names`, or -1 for a missing value."""

    codes: np.ndarray
    names: Sequence[str]
    description: str

    def cross_tabulate(self, target_bins: BinnedColumn) -> ColumnHistogram:
        n_bins, n_target_bins = len(self.names) + 1, len(target_bins.names)
        cells = np.bincount(
            (self.codes + 1) * n_target_bins + target_bins.codes, minlength=n_bins * n_target_bins
        )
        missing, *counts = cells.reshape(n_bins, n_target_bins).tolist()
        return ColumnHistogram(self.description, self.names, counts, missing)


def bin_categories(values: pd.Series, max_bins: int = _MAX_BINS) -> BinnedColumn:
    counts = values.value_counts()
    categories = counts.index[: max_bins if len(counts) <= max_bins else max_bins - 1]
    names = [truncate_middle(str(label)) for label in categories]
    fractions = (counts / len(values)).head(_MAX_NAMED_CATEGORIES)
    parts = [
        f"{name} ({format_percent(fraction)})"
        for name, fraction in zip(names, fractions, strict=False)
    ]
    if (n_unnamed := len(counts) - len(parts)) > 0:
        parts.append(f"and {n_unnamed:,} more")
    if n_others := len(counts) - len(categories):
        names.append(f"{n_others:,} others")
    codes = categories.get_indexer(values)
    codes[(codes < 0) & values.notna().to_numpy()] = len(categories)
    return BinnedColumn(codes, names, ", ".join(parts))


def bin_numbers(
    values: np.ndarray, format_value: Callable[[float], str] = format_compact
) -> BinnedColumn:
    is_missing = np.isnan(values)
    if not len(valid := np.sort(values[~is_missing])):
        return BinnedColumn(np.full(len(values), -1), [], "")
    positions = np.array([0, _TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION, 1]) * (len(valid) - 1)
    minimum, low, median, high, maximum = valid[positions.round().astype(int)].tolist()
    if len(distinct := np.unique(valid)) <= _MAX_BINS:
        codes, names = distinct.searchsorted(values), list(map(format_value, distinct.tolist()))
    else:
        bounds = (low, high) if low < high else (minimum, maximum)
        inner_edges = np.linspace(*bounds, _MAX_BINS + 1)[1:-1]
        codes = inner_edges.searchsorted(values)
        names = format_ranges(
            pairwise(map(format_value, [minimum, *inner_edges.tolist(), maximum]))
        )
    description = (
        f"{format_value(minimum)} to {format_value(maximum)}, median {format_value(median)}"
    )
    return BinnedColumn(np.where(is_missing, -1, codes), names, description)


def bin_dates(seconds: np.ndarray) -> BinnedColumn:
    valid = seconds[~np.isnan(seconds)]
    unit = "s" if len(valid) and np.ptp(valid) < _MAX_BINS * _SECONDS_PER_DAY else "D"

    def format_value(second: float) -> str:
        return str(np.datetime64(round(second), "s").astype(f"M8[{unit}]")).replace("T", " ")

    return bin_numbers(seconds, format_value)


def bin_target(y: np.ndarray, is_classification: bool) -> BinnedColumn:
    """Bin the target into few enough bins for distinguishable colors."""
    if is_classification:
        return bin_categories(pd.Series(y), _MAX_CLASS_BINS)
    edges = np.quantile(y, np.linspace(0, 1, _N_TARGET_QUANTILES + 1), method="lower")
    inner_edges = np.unique(edges[1:-1])
    inner_edges = inner_edges[inner_edges < edges[-1]]
    names = format_ranges(pairwise(map(format_compact, [edges[0], *inner_edges, edges[-1]])))
    return BinnedColumn(inner_edges.searchsorted(y), names, bin_numbers(y).description)
