"""Notes on new data whose columns are mostly missing, unseen or far outside the training range."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import rel_entr

from foldwise._utils.formatting import format_count, format_scalar, quote_value
from foldwise.tables._column_schema import ColumnSchema
from foldwise.tables._roles import Column
from foldwise.tables._time_order import has_time_name, split_order_name

# A fraction is reported only if sampling would exceed it with at most this probability.
_MAX_P_VALUE = 1e-5
_MIN_TRAINING_RATE = 0.01  # so that one or two rows are never significant
# Below a majority, this many cells must be out of range: heavy tails produce single outliers.
_MIN_OUTLIER_COUNT, _MIN_OUTLIER_FRACTION = 5, 0.05
_MAX_NOTES = 10
_MAX_SCALE_DECREASE = 10  # detects a change of unit in a positive column


class DriftMonitor:
    """Call `scan_chunk` on the converted features of every chunk, then `get_notes`.

    ordered_by : as in `Problem`. Later values of those columns are expected.
    """

    def __init__(self, schema: ColumnSchema, ordered_by: str | None = None) -> None:
        self._schema = schema
        self._time_columns = split_order_name(ordered_by, schema.file_columns) if ordered_by else []
        self._features = features = schema.features
        self._numeric = np.flatnonzero([column.role == "number" for column in features])
        self._limits = np.reshape([_get_limits(features[i]) for i in self._numeric], (-1, 2)).T
        self._row_count = 0
        self._missing, self._unseen, self._below, self._above = np.zeros((4, len(features)), int)
        self._minima, self._maxima = np.full((2, len(features)), np.nan)

    def scan_chunk(self, frame: pd.DataFrame) -> None:
        self._row_count += len(frame)
        self._missing += frame.isna().to_numpy().sum(axis=0)
        for index, column in enumerate(self._features):
            if column.role == "text":
                self._missing[index] += (frame[column.name] == "").sum()
            elif column.categories:
                values = frame[column.name].dropna()
                self._unseen[index] += (~values.isin(column.categories)).sum()
        numeric = self._numeric
        numbers = (frame if len(numeric) == frame.shape[1] else frame.iloc[:, numeric]).to_numpy()
        self._below[numeric] += (numbers < self._limits[0]).sum(axis=0)
        self._above[numeric] += (numbers > self._limits[1]).sum(axis=0)
        for extremes, function in (self._minima, np.fmin), (self._maxima, np.fmax):
            extremes[numeric] = function(extremes[numeric], function.reduce(numbers))

    def get_notes(self) -> list[str]:
        indices = np.flatnonzero(self._missing + self._unseen + self._below + self._above)
        notes = [
            f"Column {quote_value(self._features[index].name)} {finding}."
            for index in indices.tolist()
            for finding in self._describe_column(index)
        ]
        if len(notes) > _MAX_NOTES + 1:
            notes[_MAX_NOTES:] = [f"Omitted {len(notes) - _MAX_NOTES:,} more notes on columns."]
        return notes

    def _describe_column(self, index: int) -> Iterator[str]:
        column, missing_count = self._features[index], int(self._missing[index])
        training_row_count = column.n_rows or self._schema.n_rows
        missing_rate = column.n_missing / training_row_count
        if _is_excessive(missing_count, self._row_count, missing_rate):
            fraction = _format_fraction(missing_count, self._row_count, "row")
            yield f"is missing in {fraction}, against {missing_rate:.0%} in training"
        value_count = self._row_count - missing_count
        is_time = column.dated or column.name in self._time_columns or has_time_name(column.name)
        # The fraction of rows whose category occurs once estimates the rate of unseen ones.
        unseen_count = int(self._unseen[index])
        unseen_rate = column.n_singletons / max(training_row_count - column.n_missing, 1)
        if not is_time and _is_excessive(unseen_count, value_count, unseen_rate):
            fraction = _format_fraction(unseen_count, value_count, "value")
            yield f"has a category not seen in training in {fraction}; expected {unseen_rate:.0%}"
        outlier_count = int(self._below[index] + (0 if is_time else self._above[index]))
        min_outlier_count = max(_MIN_OUTLIER_COUNT, _MIN_OUTLIER_FRACTION * value_count)
        if 2 * outlier_count > value_count or outlier_count >= min_outlier_count:
            low, high = map(format_scalar, column.bounds)
            minimum, maximum = map(format_scalar, (self._minima[index], self._maxima[index]))
            actual = f"is {minimum}" if minimum == maximum else f"spans {minimum} to {maximum}"
            fraction = _format_fraction(outlier_count, value_count, "value")
            yield f"is far outside its training range of {low} to {high} in {fraction}: it {actual}"


def _get_limits(column: Column) -> tuple[float, float]:
    """Return the training range, extended by its width. It is unbounded if it was not saved."""
    low, high = column.bounds or (-math.inf, math.inf)
    width = high - low
    return max(low - width, low / _MAX_SCALE_DECREASE if low > 0 else -math.inf), high + width


def _is_excessive(count: int, total: int, training_rate: float) -> bool:
    """Whether `count` / `total` is nearer to 1 than to `training_rate`, beyond chance."""
    if 2 * count <= total * (1 + training_rate):
        return False
    rate, fraction = max(training_rate, _MIN_TRAINING_RATE), count / total
    divergence = rel_entr(fraction, rate) + rel_entr(1 - fraction, 1 - rate)
    return bool(math.exp(-total * divergence) < _MAX_P_VALUE)  # the Chernoff bound


def _format_fraction(count: int, total: int, noun: str) -> str:
    return f"{count:,} of {format_count(total, noun)} ({count / total:.0%})"
