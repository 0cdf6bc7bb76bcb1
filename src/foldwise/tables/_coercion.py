"""Convert an in-memory column to the type that its role requires."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from foldwise._utils.formatting import quote_value
from foldwise.tables import _missing
from foldwise.tables._column_parser import MAX_NUMERIC_CATEGORIES, make_invalid_cell_error
from foldwise.tables._options import ReadOptions
from foldwise.tables._table import Table
from foldwise.tables._type_inference import convert_columns, format_text_note


def parse_text(values: pd.Series, options: ReadOptions) -> Table:
    """Parse a column of strings by the same rules as a file."""
    cells = pa.chunked_array([pa.array(values.astype(str), pa.large_string(), from_pandas=True)])
    return convert_columns({str(values.name): cells}, options)


def infer_column_type(values: pd.Series, options: ReadOptions, notes: list[str]) -> pd.Series:
    """Return an object or string column converted to the type inferred from its cells."""
    if types.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    if not types.is_object_dtype(values) and not isinstance(values.dtype, pd.StringDtype):
        return values
    kind = types.infer_dtype(values)
    if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
        return values.map(float, na_action="ignore").astype(float)
    if kind == "boolean":
        return values.astype("boolean")
    if kind in ("bytes", "mixed"):
        values = values.map(str, na_action="ignore")
    # The caller's loader has already decided whether strings such as "NA" are missing.
    options = replace(options, not_missing=tuple(_missing.AMBIGUOUS_MARKERS))
    table = parse_text(values, options)
    parsed = table.frame.iloc[:, 0]
    # Few distinct numeric strings are categories, unless a marker such as "?" made them strings.
    has_few_values = types.is_numeric_dtype(parsed) and parsed.nunique() <= MAX_NUMERIC_CATEGORIES
    if has_few_values and parsed.count() == values.count():
        if parsed.count() and not types.is_bool_dtype(parsed):
            notes.append(format_text_note(str(values.name), str(values.dropna().iloc[0])))
        return parse_text(values, replace(options, as_text=[0])).frame.iloc[:, 0]
    notes.extend(table.notes)
    return parsed


def to_numbers(values: pd.Series, options: ReadOptions) -> np.ndarray:
    """Return floats, with NaN for missing and infinite cells."""
    if not types.is_numeric_dtype(values):
        values = _parse_as_kind(values, options, "number")
    numbers = values.to_numpy(dtype=float, na_value=np.nan)
    is_infinite = np.isinf(numbers)
    return np.where(is_infinite, np.nan, numbers) if is_infinite.any() else numbers


def to_dates(values: pd.Series, options: ReadOptions) -> pd.Series:
    if not types.is_datetime64_any_dtype(values):
        values = _parse_as_kind(values, options, "date")
    return pd.to_datetime(values, utc=True).dt.tz_localize(None).dt.as_unit("us")


def _parse_as_kind(values: pd.Series, options: ReadOptions, kind: str) -> pd.Series:
    if types.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    has_expected_dtype = (
        types.is_numeric_dtype if kind == "number" else types.is_datetime64_any_dtype
    )
    parsed = parse_text(values, options).frame.iloc[:, 0]
    if not has_expected_dtype(parsed) and kind == "number":
        parsed = parse_text(values, replace(options, as_number=[0])).frame.iloc[:, 0]
    cells = values.astype(str).str.strip()
    is_filled = cells.notna() & ~cells.isin([*_missing.MARKERS, *options.missing])
    is_invalid = is_filled & parsed.isna() if has_expected_dtype(parsed) else is_filled
    if is_invalid.any():
        raise make_invalid_cell_error(values.name, kind, quote_value(cells[is_invalid].iloc[0]))
    return parsed if has_expected_dtype(parsed) else pd.Series(np.nan, index=values.index)


def to_strings(values: pd.Series) -> pd.Series:
    """Return trimmed strings, with NaN for missing cells and no decimal point in integers."""
    if types.is_object_dtype(values) and types.infer_dtype(values) == "mixed":
        values = values.map(_format_value, na_action="ignore")
    codes, uniques = pd.factorize(values)
    strings = np.array([*map(_format_value, uniques), np.nan], dtype=object)
    return pd.Series(strings[codes], dtype=object, name=values.name)


def _format_value(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return str(int(value))
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()
