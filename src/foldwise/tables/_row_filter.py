"""Detect the rows that are not data: empty rows, repeated headers, totals and averages."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise._utils.formatting import format_count, quote_values
from foldwise._utils.messages import Message, format_parameter
from foldwise.tables._column_parser import is_parsed
from foldwise.tables._options import make_no_rows_error
from foldwise.tables._text import Columns

_TOTAL_LABELS = ("total", "totals", "grand total", "subtotal", "sum")
AVERAGE_LABELS = ("average", "averages", "avg", "mean", "median")
# Without a total or an average, these may be data, such as the name Max.
_AMBIGUOUS_LABELS = ("min", "minimum", "max", "maximum", "count", "std", "stdev", "std dev")
_FOOTER_LABELS = pa.array([*_TOTAL_LABELS, *AVERAGE_LABELS, *_AMBIGUOUS_LABELS], pa.large_string())
_MIN_SUMMED_ROWS = 5  # With fewer, a row can equal their sum by chance.
SUM_SAMPLE_ROWS = 100


class RowFlags(NamedTuple):
    """For each row: whether all cells after the first are blank, all are, or it is the header.

    `footer_codes` is the result of `_encode_footer_labels`.
    """

    is_rest_blank: np.ndarray
    is_empty: np.ndarray
    is_header: np.ndarray
    footer_codes: np.ndarray


def compute_row_flags(
    columns: Columns, labels: dict[str, str], data_labels: Collection[str]
) -> RowFlags:
    """`labels` maps column names to header cells. `data_labels` never start a summary row."""
    first, *others = columns.values()
    is_rest_blank = np.ones(len(first), dtype=bool)
    for values in sorted(others, key=lambda values: not is_parsed(values)):
        if is_rest_blank.any():
            is_rest_blank &= find_blank_cells(values)
    is_empty = is_rest_blank & find_blank_cells(first) if is_rest_blank.any() else is_rest_blank
    is_header = np.zeros(len(first), dtype=bool)
    is_header[_find_repeated_headers(columns, labels)] = True
    footer_codes = _encode_footer_labels(first, data_labels) * bool(others)
    return RowFlags(is_rest_blank, is_empty, is_header, footer_codes)


def find_data_rows(flags: RowFlags, notes: list[str]) -> np.ndarray:
    """Return a mask without empty rows, repeated headers and their titles, and labeled footers."""
    is_data, header_rows = ~flags.is_empty, np.flatnonzero(flags.is_header)
    if len(header_rows):
        notes.append(f"Skipped {format_count(len(header_rows), 'repeated header row')}.")
        rows = np.flatnonzero(is_data)
        previous_rows = rows[np.maximum(np.searchsorted(rows, header_rows) - 1, 0)]
        is_data[header_rows] = is_data[previous_rows[flags.is_rest_blank[previous_rows]]] = False
    if flags.footer_codes.any():
        is_data[_find_labeled_footers(flags.footer_codes, np.flatnonzero(is_data), notes)] = False
    if not is_data.any():
        raise make_no_rows_error()
    return is_data


def find_blank_cells(values: pa.ChunkedArray, *, strip_separators: bool = False) -> np.ndarray:
    if is_parsed(values):
        return values.is_null(nan_is_null=True).to_numpy()
    return pc.equal(pc.utf8_trim(values, " \t\u00a0" + ",;" * strip_separators), "").to_numpy()


def _find_repeated_headers(columns: Columns, labels: dict[str, str]) -> np.ndarray:
    rows = None
    if len(columns) > 1 and not any(map(is_parsed, columns.values())):
        for name, values in columns.items():
            cells = values if rows is None else values.take(rows)
            is_match = pc.equal(pc.utf8_trim_whitespace(cells), labels[name])
            matches = np.flatnonzero(is_match.to_numpy())
            rows = matches if rows is None else rows[matches]
            if not len(rows):
                break
    has_numeric_header = all(label.isdecimal() or not label for label in labels.values())
    return np.empty(0, dtype=int) if rows is None or has_numeric_header else rows


def _encode_footer_labels(
    first_column: pa.ChunkedArray, data_labels: Collection[str]
) -> np.ndarray:
    """Return each cell's one-based index in `_FOOTER_LABELS`, or 0. `data_labels` get 0."""
    if is_parsed(first_column):
        return np.zeros(len(first_column), dtype=np.int8)
    indices = pc.index_in(pc.ascii_lower(pc.ascii_trim(first_column, " \t:")), _FOOTER_LABELS)
    codes = (indices.fill_null(-1).to_numpy() + 1).astype(np.int8)
    lowercase = pa.array([label.lower() for label in data_labels], _FOOTER_LABELS.type)
    is_data = pc.is_in(_FOOTER_LABELS, lowercase)
    codes[np.isin(codes, 1 + np.flatnonzero(is_data))] = 0
    return codes


def _find_labeled_footers(codes: np.ndarray, rows: np.ndarray, notes: list[str]) -> list[int]:
    """Return the trailing `rows` that start with a unique label such as Total."""
    counts, footers = np.bincount(codes), []
    for row in rows[:1:-1]:  # A summary needs at least two data rows.
        if not codes[row] or counts[codes[row]] > 1:
            break
        footers.append(int(row))
    labels = [_FOOTER_LABELS[int(codes[row]) - 1].as_py() for row in reversed(footers)]
    if set(labels) <= set(_AMBIGUOUS_LABELS):
        return []
    notes.append(
        Message(
            f"Skipped the summary rows at the end ({quote_values(labels)}). ",
            t"To keep one, pass its label as {format_parameter('not_missing')}.",
        )
    )
    return footers


def has_sum_row(
    sample: pd.DataFrame, read_chunks: Callable[[list[str]], Iterable[pd.DataFrame]]
) -> bool:
    """Whether a table's last row is the sum of the others, regardless of its label.

    `sample` starts with the table's first rows, and ends with its last row. `read_chunks` yields
    all rows of the named numeric columns.
    """
    if len(sample) <= _MIN_SUMMED_ROWS:
        return False
    totals = {}
    for name, column in sample.items():
        values = column.to_numpy() if column.dtype.kind in "if" else np.zeros(2)
        # The first rows exclude most columns without computing the sum.
        if np.abs(np.nan_to_num(values[:-1][:SUM_SAMPLE_ROWS])).max() < abs(values[-1]) < np.inf:
            totals[name] = float(values[-1])
    if not totals:
        return False
    min_sum_count = 1 if sample.iloc[-1].isna().mean() >= 0.5 else 2
    if len(totals) < min_sum_count:
        return False
    sums, nonzero_counts = np.zeros((2, len(totals)))
    for chunk in read_chunks(list(totals)):
        for index, name in enumerate(totals):
            values = np.nan_to_num(chunk[name].to_numpy(dtype=float))
            sums[index] += values.sum()
            nonzero_counts[index] += np.count_nonzero(values)
    # The sums include the last row itself.
    is_sum = (abs(sums / list(totals.values()) - 2) < 1e-6) & (nonzero_counts > _MIN_SUMMED_ROWS)
    return bool(is_sum.sum() >= min_sum_count)
