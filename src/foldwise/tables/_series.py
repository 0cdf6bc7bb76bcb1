"""Find the series of a time-ordered table: the columns that make its timestamps unique."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.tables._problem import Problem
from foldwise.tables._roles import Column
from foldwise.tables._time_order import find_time_orders

_MIN_UNIQUE_FRACTION = 0.95
# The fraction of (series, timestamp) pairs with a row. An integer measurement makes timestamps
# unique too, but at a much lower density than a key.
_MIN_NUMERIC_KEY_DENSITY = 0.15
_MIN_MEAN_LENGTH = 2
_SAMPLE_ROWS, _MIN_SAMPLE_TIMESTAMPS = 20_000, 4
_MAX_CANDIDATES = (50, 16, 8)  # for keys of one, two and three columns


class SeriesIndex(NamedTuple):
    """Each row's series code and timestamp rank, and the names of the columns of the key."""

    codes: np.ndarray
    timestamps: np.ndarray
    names: tuple[str, ...]


def find_series(problem: Problem) -> SeriesIndex:
    """Return the series of time-ordered rows. Without a key, all rows are one series.

    The key is `problem.series`, if set, and the fewest features that make timestamps unique.
    """
    row_count = len(problem.y)
    columns = () if sparse.issparse(problem.X) else problem.schema.features
    frame = pd.DataFrame(problem.X if columns else None, columns=[c.name for c in columns])
    timestamps = _rank_timestamps(problem, frame, columns)
    codes = np.zeros(row_count, int) if problem.series is None else problem.series
    names = _find_key(frame, columns, codes, timestamps)
    codes = _combine_codes(codes, *(_encode_values(frame[name]) for name in names))
    if problem.series is not None:
        names = (problem.series_name, *names)
    return SeriesIndex(codes, timestamps, names)


def _rank_timestamps(
    problem: Problem, frame: pd.DataFrame, columns: tuple[Column, ...]
) -> np.ndarray:
    """If only a splitter declares the order, use a sorted time column, or else the row index."""
    if problem.order is not None:
        return np.asarray(pd.factorize(problem.order, sort=True)[0])
    all_ranks = (order.ranks for order in find_time_orders(frame, columns))
    sorted_ranks = (ranks for ranks in all_ranks if (np.diff(ranks) >= 0).all())
    return next(sorted_ranks, np.arange(len(problem.y)))


def _find_key(
    frame: pd.DataFrame, columns: tuple[Column, ...], codes: np.ndarray, timestamps: np.ndarray
) -> tuple[str, ...]:
    """Return the columns that make (`codes`, `timestamps`) unique, with the fewest series."""
    first_timestamp = min(timestamps[-_SAMPLE_ROWS:][0], timestamps[-1] - _MIN_SAMPLE_TIMESTAMPS)
    rows = slice(int(np.searchsorted(timestamps, first_timestamp)), None)
    codes, timestamps = codes[rows], timestamps[rows]
    cells, min_cell_count = _combine_codes(codes, timestamps), _MIN_UNIQUE_FRACTION * len(codes)
    if _count_distinct(cells) >= min_cell_count:
        return ()
    candidates = _select_candidates(frame.iloc[rows], columns, cells)
    timestamp_count = _count_distinct(timestamps)
    for key_size, max_candidates in enumerate(_MAX_CANDIDATES, 1):
        series_counts = {}
        for key in combinations(list(candidates)[:max_candidates], key_size):
            parts = [candidates[column] for column in key]
            if _count_distinct(cells, *parts) < min_cell_count:
                continue
            series_count = _count_distinct(codes, *parts)
            min_length = _MIN_NUMERIC_KEY_DENSITY * timestamp_count
            min_length *= any(column.role == "number" for column in key)
            if len(codes) / series_count >= max(min_length, _MIN_MEAN_LENGTH):
                series_counts[tuple(column.name for column in key)] = series_count
        if series_counts:
            return min(series_counts, key=series_counts.__getitem__)
    return ()


def _select_candidates(
    frame: pd.DataFrame, columns: tuple[Column, ...], cells: np.ndarray
) -> Mapping[Column, np.ndarray]:
    """Return the codes of the categories, and then the integers, that vary within `cells`."""
    candidates, cell_count = {}, _count_distinct(cells)
    for column in sorted(columns, key=lambda column: column.role != "category"):
        values = frame[column.name]
        if column.role == "category" or (column.role == "number" and not (values % 1).any()):
            codes = _encode_values(values)
            if _count_distinct(cells, codes) > cell_count:
                candidates[column] = codes
        if len(candidates) == _MAX_CANDIDATES[0]:
            break
    return candidates


def _encode_values(values: pd.Series) -> np.ndarray:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def _combine_codes(first: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Return a dense code for each distinct combination of non-negative codes."""
    combined = first
    for codes in others or (np.zeros_like(first),):
        combined = pd.factorize(combined * (codes.max() + 1) + codes)[0]
    return combined


def _count_distinct(*codes: np.ndarray) -> int:
    return int(_combine_codes(*codes).max()) + 1
