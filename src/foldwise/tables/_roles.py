"""Infer the role of each column."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types

from foldwise._utils.formatting import format_count
from foldwise.tables import _missing
from foldwise.tables._coercion import to_strings

Role = Literal["number", "category", "date", "text", "identifier", "constant", "dropped"]

_FEATURE_ROLES = ("number", "category", "date", "text")
# With fewer rows, all values can be distinct by chance.
_MIN_IDENTIFIER_ROWS = 20
_MAX_VOCABULARY_SIZE, _MAX_CATEGORY_COUNT = 1000, 20_000
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|index)$|^unnamed: 0$|^row_?(number|id)$)|[a-z](ID|Id)$"
)
_COUNTER_NAME = re.compile(r"(?i)column_0|#|row|(s|sl|sr|serial)?[\W_]*no\.?")


@dataclass(frozen=True)
class Column:
    """Metadata of one column of the training table.

    role, reason : the role, and its explanation as a phrase for display after "role:".
    used : whether it is a feature.
    numeric : whether its dtype was numeric. A numeric category matches 1.0 with 1.
    n_distinct, n_missing : counts in the training table. Infinities count as missing.
    labels : missing-value markers such as "NA" that were valid values in it.
    padded : whether it had codes with leading zeros.
    unspaced : whether it had text without spaces between words.
    dated : whether it had dates. A date category matches them in any format.
    vocabulary : the values of a string category, unless there are more than 1,000.
    categories : the values of any other category, unless there are more than 20,000.
    n_rows, n_singletons : the row count, and the number of `categories` that occur once.
    bounds : the minimum and maximum of a number.
    is_series_key : whether it is the group or the order of series, which together identify a row.

    The last five are empty or zero in a model that was saved without them.
    """

    name: str
    role: Role
    reason: str
    used: bool
    numeric: bool
    n_distinct: int
    n_missing: int
    labels: tuple[str, ...] = ()
    padded: bool = False
    unspaced: bool = False
    dated: bool = False
    vocabulary: tuple[str, ...] = ()
    categories: tuple[str, ...] = field(default=(), repr=False)
    n_rows: int = 0
    n_singletons: int = 0
    bounds: tuple[float, ...] = ()
    is_series_key: bool = False

    @property
    def is_identifier(self) -> bool:
        """Whether it has that role, is a series key, or is dropped and named like a key."""
        is_dropped_key = self.role == "dropped" and _is_key_name(self.name)
        return self.role == "identifier" or self.is_series_key or is_dropped_key


def describe_column(name: str, values: pd.Series, requested_role: Role | None = None) -> Column:
    """Return a column's metadata. Its role is inferred unless `requested_role` is set."""
    filled = values.dropna() if values.hasnans else values
    # For NumPy numbers, sorting is several times faster than hashing.
    is_plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "if"
    uniques = pd.Series(np.unique_counts(filled).values if is_plain else filled.unique())
    n_missing = len(values) - len(filled)
    if requested_role:
        role, reason = requested_role, "as specified"
    else:
        role, reason = _infer_role(name, filled, uniques, n_missing)
    numeric = types.is_numeric_dtype(values)
    is_used, dated = role in _FEATURE_ROLES, types.is_datetime64_any_dtype(values)
    column = Column(name, role, reason, is_used, numeric, len(uniques), n_missing, dated=dated)
    column = replace(column, n_rows=len(values))
    if role == "number" and len(uniques):
        return replace(column, bounds=(float(uniques.min()), float(uniques.max())))
    is_label = role == "category" and not dated
    has_vocabulary = is_label and not numeric and len(uniques) <= _MAX_VOCABULARY_SIZE
    if is_label and not has_vocabulary and len(uniques) <= _MAX_CATEGORY_COUNT:
        n_singletons = int((filled.value_counts() == 1).sum())
        column = replace(column, categories=tuple(to_strings(uniques)), n_singletons=n_singletons)
    if numeric or role not in ("category", "text"):
        return column
    strings = uniques.astype(str)
    labels = _missing.find_markers(pa.array(strings, pa.large_string()), _missing.MARKERS - {""})
    return replace(
        column,
        labels=tuple(sorted(labels)),
        padded=bool(strings.str.fullmatch(r"0\d+").any()),
        unspaced=role == "text" and _is_unspaced(strings[:1000]),
        vocabulary=tuple(sorted(set(to_strings(uniques)))) if has_vocabulary else (),
    )


def _infer_role(
    name: str, filled: pd.Series, uniques: pd.Series, n_missing: int
) -> tuple[Role, str]:
    if filled.empty:
        return "constant", "every cell is missing"
    if len(uniques) == 1:
        if n_missing:
            return "category", "one value, or missing"
        return "constant", "the same in every row"
    if types.is_datetime64_any_dtype(filled):
        return "date", f"from {filled.min():%Y-%m-%d} to {filled.max():%Y-%m-%d}"
    if types.is_bool_dtype(filled):
        return "number", "boolean"
    if isinstance(filled.dtype, pd.CategoricalDtype):
        return "category", f"categorical dtype with {len(uniques):,} categories"
    if types.is_numeric_dtype(filled):
        if len(uniques) == len(filled) and _is_partial_row_counter(name, filled):
            return "identifier", "a row counter from which some rows are missing"
        return _infer_numeric_role(name, uniques.to_numpy(dtype=float), len(filled))
    return _infer_string_role(uniques.astype(str), len(filled))


def _is_partial_row_counter(name: str, values: pd.Series) -> bool:
    """Whether the distinct `values` are what remains of a row counter after rows were removed."""
    numbers = values.to_numpy(dtype=float)
    if len(numbers) < _MIN_IDENTIFIER_ROWS or numbers.min() < 0 or (numbers % 1).any():
        return False
    steps = np.diff(np.sort(numbers))
    if steps.min() > 1 or (steps.max() == 1 and numbers.min() <= 1):
        return False
    density, is_increasing = len(numbers) / (numbers.max() + 1), values.is_monotonic_increasing
    if _COUNTER_NAME.fullmatch(name):
        return bool(density >= (0.1 if is_increasing else 0.5))
    return bool(is_increasing and density >= 0.5 and steps.max() > 1)


def _infer_numeric_role(name: str, uniques: np.ndarray, n_filled: int) -> tuple[Role, str]:
    low, high = uniques.min(), uniques.max()
    if n_filled >= _MIN_IDENTIFIER_ROWS and low % 1 == 0 and (uniques == np.round(uniques)).all():
        if _KEY_NAME.search(name) and len(uniques) >= 0.95 * n_filled:
            return "identifier", "named like a key, with nearly unique integers"
        if len(uniques) == n_filled == high - low + 1 and low in (0, 1):
            return "identifier", f"a row counter from {low:.0f} to {high:.0f}"
        if _is_key_name(name):
            return "category", f"named like a key, with {format_count(len(uniques), 'value')}"
    return "number", f"{format_count(len(uniques), 'value')} from {low:.6g} to {high:.6g}"


def _is_key_name(name: str) -> bool:
    """Unless its values are unique, an "index" is more often a measurement."""
    return bool(_KEY_NAME.search(name)) and not name.lower().endswith("index")


def _infer_string_role(uniques: pd.Series, n_filled: int) -> tuple[Role, str]:
    unique_fraction = len(uniques) / n_filled
    sample = uniques.iloc[:: len(uniques) // 1000 + 1]
    n_words = sample.str.count(r"\S+").mean() if unique_fraction > 0.5 or len(uniques) > 100 else 0
    if n_words >= 3 and (unique_fraction > 0.5 or (n_words >= 5 and len(uniques) > 100)):
        return "text", f"about {n_words:.0f} words per cell"
    if unique_fraction > 0.5 and _is_unspaced(sample):
        return "text", f"about {sample.str.len().mean():.0f} characters per cell"
    if unique_fraction >= 0.95 and n_filled >= _MIN_IDENTIFIER_ROWS:
        return "identifier", f"{len(uniques):,} distinct values in {n_filled:,} cells"
    return "category", format_count(len(uniques), "distinct value")


def _is_unspaced(texts: pd.Series) -> bool:
    """Whether these are texts without spaces between words: Chinese, Japanese, Thai, DNA."""
    if texts.str.count(r"\S+").mean() >= 3:
        return False
    n_asian_characters = texts.str.count("[\u0e00-\u0e7f\u3040-\u9fff]").mean()
    return bool(n_asian_characters >= 8 or texts.str.count("[A-Za-z]").mean() >= 50)
