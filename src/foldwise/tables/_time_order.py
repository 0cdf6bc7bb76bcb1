"""Find the columns that may give the time order of a table's rows."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise._utils.formatting import quote_value, quote_values
from foldwise.tables._entities import split_words
from foldwise.tables._roles import Column

#: Joins the names of year, month and day columns in `Problem.ordered_by`.
ORDER_SEPARATOR = " + "

_MIN_TIMESTAMPS = 3
_MIN_SORTED_TIMESTAMPS = 30
_MIN_SERIES_LENGTH = 8
_MAX_MISSING_FRACTION = 0.2
_MIN_PANEL_DENSITY = 0.5
_MAX_PANEL_CHECKS = 10
_BIRTH_WORDS = frozenset({"birth", "birthday", "birthdate", "born", "dob"})
_YEAR_WORDS = frozenset({"year", "yr"})
_TIMESTAMP_WORDS = frozenset({"date", "datetime", "timestamp", "ts"})
_PERIOD_WORDS = frozenset({"t", "time", "step", "timestep", "period", "day", "week", "month"})
_INDEX_WORDS = frozenset({"id", "index", "idx", "no", "num", "number"})
# The subdivisions of a year, each with its column names and its maximum value.
_MONTH, _DAY = ({"month", "mo", "mnth", "mon"}, 12), ({"day"}, 31)
_WEEK, _QUARTER = ({"week", "wk"}, 53), ({"quarter", "qtr"}, 4)
# YYYYMM, YYYYMMDD, and Unix time in seconds and in milliseconds.
_TIMESTAMP_RANGES = ((190001, 210012), (19000101, 21001231), (6e8, 2.2e9), (6e11, 2.2e12))


@dataclass(frozen=True)
class TimeOrder:
    """A candidate time order.

    ranks : the dense rank of each row's timestamp. Missing timestamps rank first.
    evidence : a clause that states what the table shows.
    is_conclusive : whether the evidence suffices without comparing scores.
    """

    columns: tuple[str, ...]
    ranks: np.ndarray
    evidence: str
    is_conclusive: bool


def find_time_orders(frame: pd.DataFrame, columns: Sequence[Column]) -> list[TimeOrder]:
    """Return the candidate time orders of `frame`, the conclusive ones first."""
    orders = []
    for names, is_calendar in _find_time_columns(frame, columns):
        ranks = rank_timestamps(frame, names)
        if (timestamp_count := int(ranks.max()) + 1) < _MIN_TIMESTAMPS:
            continue
        steps, label = np.diff(ranks), quote_values(names)
        reversal_count = min(np.count_nonzero(steps < 0), np.count_nonzero(steps > 0))
        is_long = is_calendar and timestamp_count >= _MIN_SERIES_LENGTH
        if not reversal_count:
            is_conclusive = is_calendar and timestamp_count >= _MIN_SORTED_TIMESTAMPS
            orders.append(TimeOrder(names, ranks, f"the rows are sorted by {label}", is_conclusive))
        elif key := _find_panel_key(frame, [c for c in columns if c.name not in names], ranks):
            evidence = f"each {quote_value(key)} has a time series over {label}"
            orders.append(TimeOrder(names, ranks, evidence, is_long))
        elif reversal_count * _MIN_SERIES_LENGTH <= np.count_nonzero(steps):
            evidence = f"runs of rows are sorted by {label}"
            orders.append(TimeOrder(names, ranks, evidence, is_long))
        elif is_calendar:
            orders.append(TimeOrder(names, ranks, f"the rows are dated by {label}", False))
    return sorted(orders, key=lambda order: not order.is_conclusive)


def rank_timestamps(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return dense ranks by the columns `names`, the first being the most significant."""
    ranks = np.zeros(len(frame), dtype=np.int64)
    for name in names:
        codes, values = pd.factorize(frame[name], sort=True)
        ranks = pd.factorize(ranks * (len(values) + 1) + codes + 1, sort=True)[0]
    return ranks


def split_order_name(ordered_by: str, column_names: Collection[str]) -> list[str]:
    """Return the names of the columns that `Problem.ordered_by` refers to."""
    return [ordered_by] if ordered_by in column_names else ordered_by.split(ORDER_SEPARATOR)


def has_time_name(name: str) -> bool:
    """Whether `name` denotes a year, a timestamp or a period number, which grows over time."""
    words = set(split_words(name)) - _INDEX_WORDS
    is_period = bool(words) and words <= _PERIOD_WORDS | _MONTH[0] | _WEEK[0] | _QUARTER[0]
    return is_period or bool(words & (_YEAR_WORDS | _TIMESTAMP_WORDS))


def _find_time_columns(
    frame: pd.DataFrame, columns: Sequence[Column]
) -> Iterator[tuple[tuple[str, ...], bool]]:
    """Yield column names, and whether they contain calendar time.

    A year or a period number alone can be an attribute, such as a model year, so it is not
    calendar time: it counts only if the rows are sorted by it or form a panel.
    """
    for index, column in enumerate(columns):
        is_sparse = column.n_missing > _MAX_MISSING_FRACTION * len(frame)
        words = set(split_words(column.name))
        if is_sparse or column.n_distinct < 2 or words & _BIRTH_WORDS:
            continue
        if column.dated:
            yield (column.name,), True
        if not column.numeric:
            continue
        values, is_unnamed = frame[column.name], _is_unnamed(column)
        if (words & _YEAR_WORDS or is_unnamed) and _is_integer_between(values, 1800, 2100):
            adjacent = [*columns[index + 1 : index + 2], *columns[max(index - 1, 0) : index]]
            parts = _find_year_parts(frame, adjacent if is_unnamed else columns, words)
            yield (column.name, *parts), bool(parts)
        elif words & (_TIMESTAMP_WORDS | _PERIOD_WORDS) and _is_encoded_timestamp(values):
            yield (column.name,), True
        elif is_unnamed:
            if _is_counter(values, column) or _is_encoded_timestamp(values):
                yield (column.name,), False
        elif (stem := words - _INDEX_WORDS) and stem <= _TIMESTAMP_WORDS | _PERIOD_WORDS:
            if not _is_cyclic(values, stem):
                yield (column.name,), False
        elif words & _YEAR_WORDS and len(words) == 1:
            yield (column.name,), False


def _find_year_parts(
    frame: pd.DataFrame, columns: Sequence[Column], year_words: set[str]
) -> list[str]:
    """Return the columns that subdivide a year: `sale_month` for `sale_year`, for example."""

    def find_part(part_words: set[str], maximum: int) -> list[str]:
        for column in columns:
            words = set(split_words(column.name))
            if _is_unnamed(column):
                is_match = column.n_distinct == maximum == _MONTH[1]
            else:
                is_match = bool(words & part_words) and words - part_words == qualifiers
            if is_match and column.numeric and _is_integer_between(frame[column.name], 0, maximum):
                return [column.name]
        return []

    qualifiers = year_words - _YEAR_WORDS
    if month := find_part(*_MONTH):
        return month + find_part(*_DAY)
    return find_part(*_WEEK) or find_part(*_QUARTER)


def _find_panel_key(
    frame: pd.DataFrame, columns: Sequence[Column], ranks: np.ndarray
) -> str | None:
    """Return a column whose values each have one row at most timestamps, and rarely two."""
    timestamp_count = int(ranks.max()) + 1
    keys = [
        column
        for column in columns
        if column.n_distinct * timestamp_count / len(frame) >= 0.95
        and (column.role == "category" or column.n_distinct * _MIN_TIMESTAMPS <= len(frame))
        and column.n_distinct > 1
    ]
    for column in sorted(keys, key=lambda column: column.n_distinct)[:_MAX_PANEL_CHECKS]:
        cell_count = column.n_distinct * timestamp_count
        if len(frame) < 1.5 * timestamp_count or len(frame) < _MIN_PANEL_DENSITY * cell_count:
            continue
        cells = pd.factorize(frame[column.name])[0] * timestamp_count + ranks
        if len(pd.unique(cells)) >= 0.98 * len(frame):
            return column.name
    return None


def _is_unnamed(column: Column) -> bool:
    return re.fullmatch(r"(column_)?\d+", column.name) is not None


def _is_integer_between(values: pd.Series, minimum: float, maximum: float) -> bool:
    # The first rows reject most columns without a pass over the whole table.
    parts = (part.dropna().to_numpy(dtype=float) for part in (values.iloc[:100], values))
    return all(((minimum <= part) & (part <= maximum) & (part % 1 == 0)).all() for part in parts)


def _is_encoded_timestamp(values: pd.Series) -> bool:
    return any(_is_integer_between(values, *bounds) for bounds in _TIMESTAMP_RANGES)


def _is_cyclic(values: pd.Series, words: set[str]) -> bool:
    """Whether `values` can be months of a year or days of a month, which restart."""
    return any(words & names and values.max() <= maximum for names, maximum in (_MONTH, _DAY))


def _is_counter(values: pd.Series, column: Column) -> bool:
    """Whether a feature contains consecutive integers that all occur equally often."""
    if not column.used or column.n_distinct < _MIN_SORTED_TIMESTAMPS:
        return False
    if len(values) % column.n_distinct or not _is_integer_between(values, 0, np.inf):
        return False
    is_consecutive = values.max() - values.min() + 1 == column.n_distinct
    return bool(is_consecutive and values.value_counts().nunique() == 1)
