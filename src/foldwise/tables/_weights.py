"""Validate a column of sample weights."""

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import format_parameter
from foldwise.errors import InputError
from foldwise.tables._roles import Role

_MAX_LISTED_ROWS = 5


def parse_weights(values: pd.Series) -> np.ndarray:
    """Return `values` as floats. Their index is each row's zero-based index in the table."""
    is_numeric = types.is_numeric_dtype(values)
    numbers = values if is_numeric else pd.to_numeric(values.astype(str), errors="coerce")
    weights = numbers.to_numpy(dtype=float, na_value=np.nan)
    invalid = values[~(np.isfinite(weights) & (weights >= 0))]
    if len(invalid):
        listed = ", ".join(
            f"{'no finite number' if pd.isna(value) else quote_value(value)} in row {index + 1}"
            for index, value in zip(invalid.index[:_MAX_LISTED_ROWS], invalid, strict=False)
        )
        raise InputError(
            t"The {format_parameter('weights')} column {quote_value(values.name)} must contain "
            t"finite, non-negative numbers, but has {format_count(len(invalid), 'other value')}: "
            t"{listed} (data rows, counted from 1).",
            parameter="weights",
            hint="Correct the values. A weight of 0 excludes a row.",
        )
    return weights


def check_weights_column(
    name: str, target: str, group: str | None, overrides: dict[str, Role]
) -> None:
    if name in (target, group) or overrides.get(name, "dropped") != "dropped":
        use = "the target" if name == target else "the group" if name == group else "a feature"
        raise InputError(
            t"The {format_parameter('weights')} column {quote_value(name)} cannot also be {use}.",
            parameter="weights",
            hint=t"Pass another column, or check {format_parameter('target')}.",
        )


def drop_zero_weights(
    frame: pd.DataFrame, name: str, min_rows: int, notes: list[str]
) -> pd.DataFrame:
    """A fold that has only zero-weight rows could not be scored."""
    weighted = frame[parse_weights(frame[name]) > 0]
    if len(weighted) < min_rows:
        raise InputError(
            t"The {format_parameter('weights')} column {quote_value(name)} is positive in "
            t"{format_count(len(weighted), 'row')}, and at least {min_rows} are required.",
            parameter="weights",
        )
    if dropped_count := len(frame) - len(weighted):
        count = format_count(dropped_count, "row")
        notes.append(f"Dropped {count} whose weight, {quote_value(name)}, is zero.")
    return weighted
