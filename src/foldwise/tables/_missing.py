"""Strings that mark a missing value."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

UNAMBIGUOUS_MARKERS = frozenset(
    {"", "?", "N/A", "n/a", "NaN", "nan", "NAN", "NaT", "NULL", "null", "<NA>", "\\N"}
    | {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"}
)
# Missing in number and date columns, but possible categories: NA for Namibia, None for no garage.
AMBIGUOUS_MARKERS = frozenset(
    {"NA", "na", "N.A.", "n.a.", "None", "none", "-", "--", "\u2013", "\u2014", "."}
)
MARKERS = UNAMBIGUOUS_MARKERS | AMBIGUOUS_MARKERS
PADDING = " \t\r\n\0\u00a0\u200b\u202f\u3000\ufeff"


def is_in(values: pa.ChunkedArray, strings: Iterable[str]) -> pa.ChunkedArray:
    return pc.is_in(values, value_set=pa.array(sorted(strings), values.type))


def find_markers(values: pa.ChunkedArray, markers: Iterable[str]) -> set[str]:
    """Return the `markers` that occur in `values`."""
    return set(values.filter(is_in(values, markers)).unique().to_pylist())


def mask_markers(values: pa.ChunkedArray, markers: Iterable[str]) -> pa.ChunkedArray:
    is_marker = is_in(values, markers)
    return pc.if_else(is_marker, None, values) if pc.any(is_marker).as_py() else values


def mask_cells(cells: pa.ChunkedArray, extra_markers: Iterable[str]) -> pa.ChunkedArray:
    """Trim number or date `cells`, and replace every missing-value marker with null."""
    return mask_markers(pc.utf8_trim(cells, PADDING), MARKERS.union(extra_markers))


def mask_sentinels(numbers: pd.Series, markers: Sequence[str]) -> pd.Series:
    """Replace the numeric `markers` with NaN, by value: "-999" also matches -999.0."""
    sentinels = _parse_sentinels(tuple(markers))
    return numbers.mask(numbers.isin(sentinels)) if len(sentinels) else numbers


@lru_cache
def _parse_sentinels(markers: tuple[str, ...]) -> pd.Series:
    return pd.to_numeric(pd.Series(markers, dtype=object), errors="coerce").dropna()


def select_text_markers(
    values: pa.ChunkedArray, present: set[str], numeric_markers: set[str]
) -> set[str]:
    """Return the markers `present` in a text column that denote missing values.

    An ambiguous one does if it is in `numeric_markers`, those of the number and date columns. So
    does R's "NA", unless the column has another marker or consists of similar uppercase codes.
    """
    markers = (present - AMBIGUOUS_MARKERS) | (present & numeric_markers)
    if "NA" in present and not markers:
        other_values = mask_markers(values, present).drop_null()
        if not pc.all(pc.match_substring_regex(other_values, "^[A-Z]{2,5}$")).as_py():
            markers.add("NA")
    return markers
