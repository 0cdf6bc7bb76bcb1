"""Convert columns to a model's features. Files and in-memory tables share this code path."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from foldwise.tables import _missing
from foldwise.tables._categories import CategoryMatcher
from foldwise.tables._coercion import to_dates, to_numbers, to_strings
from foldwise.tables._column_parser import (
    MAX_NUMERIC_CATEGORIES,
    ColumnParser,
    Kind,
    find_file_convention,
    make_invalid_cell_error,
)
from foldwise.tables._column_schema import ColumnSchema
from foldwise.tables._options import ReadOptions
from foldwise.tables._roles import Column
from foldwise.tables._table import Table

# One cache line. Writing single columns would traverse all of X each time.
_COLUMNS_PER_BLOCK = 8
_NUMERIC_OBJECT_TYPES = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


@dataclass(frozen=True)
class FeatureTable(Table):
    """A table that is already converted. `X` is what the model takes, and `frame` a view of it."""

    X: Any = None


class FeatureConverter:
    """Call `scan_chunk` on every chunk, then `resolve_formats`, then `convert_chunk` on each."""

    def __init__(self, schema: ColumnSchema, options: ReadOptions) -> None:
        self._schema, self._options = schema, options
        self._parsers: dict[str, ColumnParser] = {}
        self._formats: dict[str, Any] = {}
        self._matchers = {
            column.name: CategoryMatcher(column, options.missing)
            for column in schema.get_features("category", "text")
        }

    def scan_chunk(self, columns: Mapping[str, pd.Series]) -> None:
        """Collect evidence on number and date formats, and count unknown categories."""
        for column in self._schema.features:
            name, values = column.name, columns[column.name]
            if (kind := get_value_kind(column)) is None:
                self._matchers[name].count_unknown(values)
            elif _cast_without_parsing(values, kind) is None:
                parser = ColumnParser(name, kind, self._options, accepts_booleans=True)
                self._parsers.setdefault(name, parser).scan_chunk(self._format_cells(values, kind))

    def resolve_formats(
        self,
        defaults: ReadOptions,
        forced_numbers: Collection[str] = (),
        prefer_comma: bool = False,
    ) -> list[str]:
        """Choose each column's format, raise for too many invalid cells, and return the notes.

        The precedence is the column's cells, the explicit options, the other columns, then
        `defaults`. In `forced_numbers`, any number of invalid cells become missing.
        `prefer_comma` is whether the delimiter suggests decimal commas.
        """
        parsers = self._parsers.values()
        decimal, dayfirst = (find_file_convention(parsers, kind) for kind in ("number", "date"))
        for parser in parsers:
            fallbacks: list[Any] = [self._options.dayfirst, dayfirst, defaults.dayfirst]
            if parser.kind == "number":
                # In a semicolon-separated file, 1,234 is ambiguous even if training used points.
                is_ambiguous = prefer_comma and "," in parser.example and defaults.decimal == "."
                default = None if is_ambiguous else defaults.decimal
                fallbacks = [self._options.decimal, decimal, default]
            self._formats[parser.name] = parser.choose_convention(
                *fallbacks, prefer_comma=prefer_comma
            )
        notes: list[str] = []
        for name, convention in self._formats.items():
            parser = self._parsers[name]
            notes += parser.get_unit_notes()
            if not parser.count_invalid(convention):
                continue
            has_enough_values = parser.parsed_counts[convention] > MAX_NUMERIC_CATEGORIES
            is_forced = name in forced_numbers or name in defaults.known_numbers
            if not is_forced and not (has_enough_values and parser.has_few_invalid(convention)):
                raise make_invalid_cell_error(name, parser.kind, parser.first_invalid[convention])
            notes.append(f"{parser.describe_invalid(convention)}; treated as missing.")
        return notes + [note for matcher in self._matchers.values() for note in matcher.get_notes()]

    def convert_chunk(
        self, columns: Mapping[str, pd.Series], notes: Sequence[str] = ()
    ) -> FeatureTable:
        features = self._schema.features
        if not self._schema.is_numeric:
            frame = pd.DataFrame({c.name: self._convert_column(c, columns) for c in features})
            return FeatureTable(frame, tuple(notes), parsed=True, X=frame)
        X = np.empty((len(columns[features[0].name]), len(features)))
        for start in range(0, len(features), _COLUMNS_PER_BLOCK):
            block = slice(start, start + _COLUMNS_PER_BLOCK)
            X[:, block] = np.transpose([self._convert_column(c, columns) for c in features[block]])
        frame = pd.DataFrame(X, columns=[column.name for column in features], copy=False)
        return FeatureTable(frame, tuple(notes), parsed=True, X=X)

    def _convert_column(self, column: Column, columns: Mapping[str, pd.Series]) -> Any:
        values: Any = columns[column.name]
        if kind := get_value_kind(column):
            values = self._parse_values(column.name, values, kind)
        if matcher := self._matchers.get(column.name):
            return matcher.convert_values(pd.Series(values) if kind else values)
        return values

    def _parse_values(self, name: str, values: pd.Series, kind: Kind) -> np.ndarray | pd.Series:
        if (typed := _cast_without_parsing(values, kind)) is None:
            cells = self._format_cells(values, kind)
            typed = self._parsers[name].parse_chunk(cells, self._formats[name]).to_pandas()
        if kind == "date":
            return to_dates(typed, self._options)
        numbers = to_numbers(typed, self._options)
        markers = self._options.missing
        return (
            _missing.mask_sentinels(pd.Series(numbers), markers).to_numpy() if markers else numbers
        )

    def _format_cells(self, values: pd.Series, kind: Kind) -> pa.ChunkedArray:
        """Return the cells as trimmed strings, and null where they are missing."""
        if not isinstance(values.dtype, pd.StringDtype):
            values = values.astype(object)
            values = values.map(_format_number, na_action="ignore") if kind == "number" else values
            values = to_strings(values)
        cells = pa.array(values, pa.large_string(), from_pandas=True)
        cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        return _missing.mask_cells(cells, self._options.missing)


def get_value_kind(column: Column) -> Kind | None:
    """Return what the cells are parsed as, or None if they stay strings."""
    if column.role == "date" or column.dated:
        return "date"
    return "number" if column.role == "number" or column.numeric else None


def _cast_without_parsing(values: pd.Series, kind: Kind) -> pd.Series | None:
    """Return `values` with a numeric or datetime dtype, or None if they must be parsed as text."""
    if kind == "date":
        if isinstance(values.dtype, pd.PeriodDtype):
            return values.dt.to_timestamp()
        return values if types.is_datetime64_any_dtype(values) else None
    if types.is_numeric_dtype(values):
        return values
    if types.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    if types.infer_dtype(values) in _NUMERIC_OBJECT_TYPES:
        return values.map(float, na_action="ignore").astype(float)
    return None


def _format_number(value: object) -> str:
    """Use an exponent for fractions, so that the point in 1.234 cannot separate thousands."""
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if float(value).is_integer() else f"{value:.17e}"
    return str(value)
