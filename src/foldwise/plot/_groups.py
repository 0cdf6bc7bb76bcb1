"""Grouping of a column's values into a bounded number of labeled groups."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise._utils.formatting import format_ranges
from foldwise.plot._columns import is_datetime, is_numeric, normalize_dtype

MISSING_LABEL = "(missing)"
DEFAULT_MAX_GROUPS = 30


class ValueGroups(NamedTuple):
    """An assignment of rows to labeled groups.

    codes : the index in `names` of each row's group.
    ordered : whether the group order is meaningful. Otherwise it is alphabetical.
    n_regular : the number of groups before those for rare and missing values.
    """

    codes: np.ndarray
    names: list[str]
    ordered: bool
    n_regular: int

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))


def group_values(
    values: pd.Series, max_groups: int = DEFAULT_MAX_GROUPS, n_bins: int = 8
) -> ValueGroups:
    """Group `values`. Above `max_groups`, numbers are binned and rare categories are merged."""
    values = normalize_dtype(values)
    codes, levels = factorize_sorted(values)
    has_missing = bool((codes < 0).any())
    max_groups = max(max_groups - has_missing, 2)
    is_quantitative = is_numeric(values) or is_datetime(values)
    if len(levels) <= max_groups:
        names = format_distinct(list(levels))
        n_regular = len(names)
    elif is_quantitative and n_bins:
        codes, names = _bin_by_quantile(codes, levels, min(max_groups, n_bins))
        n_regular = len(names)
    else:
        codes, names = _merge_rare_levels(codes, levels, max_groups - 1)
        n_regular = max_groups - 1
    ordered = is_quantitative or bool(getattr(values.dtype, "ordered", False))
    codes = np.where(codes < 0, len(names), codes)
    return ValueGroups(codes, names + [MISSING_LABEL] * has_missing, ordered, n_regular)


def factorize_sorted(values: Any) -> tuple[np.ndarray, Any]:
    """Return integer codes and the sorted distinct values. Missing values have code -1."""
    try:
        return pd.factorize(values, sort=True)
    except TypeError:  # unhashable or unorderable values
        return pd.factorize(pd.Series(values).map(str, na_action="ignore"), sort=True)


def format_distinct(values: list[Any]) -> list[str]:
    """Format `values` with the fewest significant digits (at least 3) that keep them distinct."""
    for digits in range(3, 18):
        names = [_format_value(value, digits) for value in values]
        if len(set(names)) == len(names):
            break
    return names


def _format_value(value: Any, digits: int) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    number = float(value)
    if number.is_integer() and abs(number) < 1e15:
        return str(int(number))
    return (
        np.format_float_positional(number, digits, fractional=False, trim="-")
        if (1e-4 <= abs(number) < 1e15)
        else f"{number:.{digits}g}"
    )


def _bin_by_quantile(codes: np.ndarray, levels: Any, n_bins: int) -> tuple[np.ndarray, list[str]]:
    """Return the codes and "min to max" labels of `n_bins` bins with similar row counts."""
    sizes = np.bincount(codes[codes >= 0])
    quantiles = (sizes.cumsum() - sizes / 2) / sizes.sum()
    _, starts, bin_by_level = np.unique((quantiles * n_bins).astype(int), True, True)
    stops = np.append(starts[1:], len(levels)) - 1
    for digits in range(3, 18):
        lows, highs = (
            [_format_bin_edge(levels[index], digits) for index in indices]
            for indices in (starts, stops)
        )
        if len(set(lows)) == len(set(highs)) == len(starts):
            break
    names = format_ranges(zip(lows, highs, strict=True))
    return np.where(codes < 0, -1, bin_by_level[codes]), names


def _format_bin_edge(value: Any, digits: int) -> str:
    """Format `value`, with one digit fewer below 1 to offset the leading zeros."""
    return _format_value(value, digits - int(isinstance(value, float) and abs(value) < 1))


def _merge_rare_levels(
    codes: np.ndarray, levels: Any, n_frequent: int
) -> tuple[np.ndarray, list[str]]:
    frequent = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:n_frequent])
    group_by_level = np.full(len(levels), n_frequent)
    group_by_level[frequent] = np.arange(n_frequent)
    names = [*format_distinct(list(levels[frequent])), f"({len(levels) - n_frequent:,} others)"]
    return np.where(codes < 0, -1, group_by_level[codes]), names
