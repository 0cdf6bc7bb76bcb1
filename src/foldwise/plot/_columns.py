"""Validation, conversion and sampling of the tables and columns passed to plots."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import quote_value, quote_values
from foldwise.errors import InputError


def to_dataframe(data: Any, name: str = "data") -> pd.DataFrame:
    """Convert a pandas or Polars DataFrame, Series, dict or array to a non-empty DataFrame."""
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    if not isinstance(data, pd.DataFrame | pd.Series | dict | list | np.ndarray):
        raise InputError(f"{name} must be a DataFrame or an array, got {type(data).__name__}.")
    try:
        table = pd.DataFrame(data)
    except ValueError as error:
        raise InputError(f"{name} cannot be converted to a DataFrame: {error}") from error
    if table.empty:
        raise InputError(f"{name} is empty; at least one row and one column are required.")
    return table


def get_column(table: pd.DataFrame, name: Any) -> pd.Series:
    """Return the column or index level `name`, with a default index."""
    count = list(table.columns).count(name) if types.is_hashable(name) else 0
    if count > 1:
        raise InputError(f"{count} columns are named {quote_value(name)}; rename all but one.")
    if count:
        return table[name].reset_index(drop=True)
    if isinstance(name, str) and name in table.index.names:
        return pd.Series(table.index.get_level_values(name))
    raise make_unknown_name_error("column", name, table.columns)


def make_unknown_name_error(kind: str, name: Any, valid_names: Iterable[Any]) -> InputError:
    return InputError(
        f"There is no {kind} {quote_value(name)}. Use one of {quote_values(valid_names)}."
    )


def make_column_error(values: pd.Series, problem: str) -> InputError:
    return InputError(f"Column {quote_value(values.name)} {problem}.")


def normalize_dtype(values: pd.Series) -> pd.Series:
    """Infer the dtype of object columns, and convert dates to timezone-naive local time."""
    values = values.infer_objects()
    if values.dtype == object:
        kind = types.infer_dtype(values)
        if kind in ("integer", "floating", "mixed-integer-float", "decimal", "integer-na"):
            return pd.to_numeric(values)
        if kind == "date":
            return pd.to_datetime(values)
    if isinstance(values.dtype, pd.PeriodDtype):
        return values.dt.to_timestamp()
    return values.dt.tz_localize(None) if is_datetime(values) else values


def is_datetime(values: pd.Series) -> bool:
    return bool(values.dtype.kind == "M")


def is_numeric(values: pd.Series) -> bool:
    return values.dtype.kind in "iuf"


def to_float_array(values: pd.Series, hint: str = "choose a numeric column") -> np.ndarray:
    """Convert `values` to floats, with NaN for non-finite values. Dates use `date2num`."""
    values = normalize_dtype(values)
    if is_datetime(values):
        from matplotlib.dates import date2num

        floats = np.asarray(date2num(values.to_numpy("datetime64[us]")))
    elif is_numeric(values) or values.dtype.kind == "b":
        floats = values.to_numpy(float, na_value=np.nan)
    elif values.notna().any():
        raise make_column_error(values, f"has non-numeric dtype {values.dtype}; {hint}")
    else:
        floats = np.array([])
    if not np.isfinite(floats).any():
        raise make_column_error(values, "has no finite values")
    return np.where(np.isfinite(floats), floats, np.nan)


def find_complete_rows(*columns: np.ndarray) -> np.ndarray:
    """Return the indices at which all `columns` are finite."""
    rows = np.flatnonzero(np.isfinite(columns).all(axis=0))
    if not len(rows):
        raise InputError("No row has finite values in all of the selected columns.")
    return rows


def sample_rows(rows: np.ndarray, max_rows: int, codes: np.ndarray | None = None) -> np.ndarray:
    """Deterministically sample `max_rows` of `rows`, plus up to 10 for each class in `codes`."""
    if len(rows) <= max_rows:
        return rows
    shuffled = np.random.default_rng(0).permutation(rows)
    mask = np.arange(len(rows)) < max_rows
    if codes is not None:
        mask |= pd.Series(shuffled).groupby(codes[shuffled]).cumcount().to_numpy() < 10
    return np.sort(shuffled[mask])


def describe_omitted_rows(n_drawn: int, n_complete: int, n_rows: int) -> str:
    """Return a note on sampling and missing values, or "" if all rows are drawn."""
    notes = [f"a sample of {n_drawn:,} of {n_complete:,} rows"] * (n_drawn < n_complete)
    notes += [f"{n_rows - n_complete:,} missing, omitted"] * (n_complete < n_rows)
    return join_notes(*notes)


def join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))
