"""Find the titles, the header and the first row of data among a file's first records."""

import math
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import Wording, format_parameter
from foldwise.errors import InputError
from foldwise.tables import _missing
from foldwise.tables._options import make_no_rows_error
from foldwise.tables._text import CsvRecord, is_blank
from foldwise.tables._type_inference import is_number_or_date

_MAX_TITLE_LINES = 30
# Bounds the cost of header detection in very wide tables.
_MAX_SAMPLED_COLUMNS = 200


class TableLayout(NamedTuple):
    """`header` has a label for every field, or is None. `rows` is a sample of the data."""

    header: list[str] | None
    rows: list[CsvRecord]
    width: int


def get_modal_width(records: Sequence[CsvRecord]) -> tuple[int, int]:
    """Return the most frequent field count (the largest on ties) and its frequency."""
    widths = Counter(len(record.cells) for record in records)
    return max(widths.items(), key=lambda item: (item[1], item[0]))


def format_skip(*lines: int) -> Wording:
    return Wording(f"skip={list(lines)}", f"--skip {','.join(map(str, lines))}")


def make_ragged_row_error(record: CsvRecord, width: int) -> InputError:
    return InputError(
        f"Line {record.line} has {format_count(len(record.cells), 'field')}, expected {width}.",
        hint=t"Correct it, pass {format_skip(record.line)}, or check {format_parameter('sep')}.",
    )


def find_layout(records: list[CsvRecord], header: bool | None, notes: list[str]) -> TableLayout:
    """Detect the layout of trimmed, non-blank `records`. `header=None` detects the header."""
    if not records:
        raise InputError("The file is empty.", hint="Export the data again.")
    width, _ = get_modal_width(records)
    n_titles = _count_titles(records, width)
    if n_titles:
        count = format_count(n_titles, "line")
        notes.append(f"Skipped {count} above the table: {quote_value(records[0].cells[0])}.")
    first, *body = records[n_titles:]
    if len(first.cells) < get_used_width(records) and len(body) > 2:
        raise make_ragged_row_error(first, width)
    if header is None:
        header = _is_header(first, body, width)
    if not header:
        _check_single_header(body[:5], body, width)
        return TableLayout(None, [first, *body], width)
    if not body:
        raise make_no_rows_error()
    _check_single_header(body[:1], body[1:], width)
    width, _ = get_modal_width(body) if len(body) > 2 else (len(body[0].cells), 0)
    if _get_filled_width(first) > width or len(first.cells) < get_used_width(body):
        if len(body) > 2:
            raise make_ragged_row_error(first, width)
        raise make_ragged_row_error(body[0], len(first.cells))
    return TableLayout([*first.cells, *[""] * width][:width], body, width)


def _get_filled_width(record: CsvRecord) -> int:
    """The number of fields up to the last filled one."""
    cells = record.cells
    return next((end for end in range(len(cells), 0, -1) if not is_blank(cells[end - 1])), 0)


def get_used_width(records: Sequence[CsvRecord]) -> int:
    width, _ = get_modal_width(records)
    modal_records = [record for record in records if len(record.cells) == width]
    is_full = any(not is_blank(record.cells[-1]) for record in modal_records)
    return width if is_full else max(map(_get_filled_width, modal_records))


def _count_titles(records: list[CsvRecord], width: int) -> int:
    """Count the leading title records: text that is narrower than the table."""
    used_width = get_used_width(records)
    for index, (record, next_record) in enumerate(pairwise(records[: _MAX_TITLE_LINES + 1])):
        filled = [cell for cell in record.cells if not is_blank(cell)]
        is_title = (
            _get_filled_width(record) < used_width
            and len(filled) <= max(2, used_width / 2)
            and is_text_cell(filled[0])
        )
        if len(record.cells) in (width, width - 1):
            is_title = is_title and _is_padded_title(records[index:], width, used_width)
        precedes_blank_line = not index and next_record.line > record.line + 1
        is_separated = filled[0].startswith("#") or precedes_blank_line
        if not is_title and not (is_separated and len(record.cells) != width):
            return index
    return min(len(records) - 1, _MAX_TITLE_LINES)


def _is_padded_title(records: list[CsvRecord], width: int, used_width: int) -> bool:
    """Distinguish a title padded to `width` from a sparse data row or a short header."""
    title = records[0].cells
    for index, record in enumerate(records[1:_MAX_TITLE_LINES], start=1):
        if _get_filled_width(record) == used_width:
            columns = _pair_with_columns(record, records[index + 1 :], width)
            value_headers = [cell for cell, values in columns if _is_value_column(values)]
            is_single_cell = sum(not is_blank(cell) for cell in title) == 1
            is_new = title[0] not in columns[0][1]
            return any(map(is_text_cell, value_headers)) or (
                is_single_cell and is_new and (used_width > 2 or not value_headers)
            )
    return False


def is_text_cell(cell: str) -> bool:
    return cell not in _missing.MARKERS and not is_number_or_date(cell)


def _pair_with_columns(
    first: CsvRecord, body: Sequence[CsvRecord], width: int
) -> list[tuple[str, list[str]]]:
    """Pair each cell of a record with the filled cells below it."""
    rows = [record.cells for record in body if len(record.cells) == width]
    # Exclude repeated headers, which would make the header look like data.
    if rows.count(first.cells) <= max(1, len(rows) // 50):
        rows = [cells for cells in rows if cells != first.cells]
    indices = range(min(width, len(first.cells)))
    if len(indices) > _MAX_SAMPLED_COLUMNS:
        indices = range(indices.stop - _MAX_SAMPLED_COLUMNS, indices.stop)
    columns = ([row[i] for row in rows if row[i] not in _missing.MARKERS] for i in indices)
    return [(first.cells[index], values) for index, values in zip(indices, columns, strict=True)]


def _is_value_column(cells: list[str]) -> bool:
    return bool(cells) and sum(map(is_number_or_date, cells[:100])) >= 0.8 * len(cells[:100])


def _is_header(first: CsvRecord, body: list[CsvRecord], width: int) -> bool:
    if not body:
        return all(is_text_cell(cell) for cell in first.cells if cell)
    columns = _pair_with_columns(first, body, width)
    columns = [(cell, values) for cell, values in columns if cell not in _missing.MARKERS]
    value_columns = [(cell, values) for cell, values in columns if _is_value_column(values)]
    text_columns = [pair for pair in columns if pair[1] and not _is_value_column(pair[1])]
    n_names = sum(is_text_cell(cell) and cell not in values for cell, values in value_columns)
    sequence_length = _get_sequence_length(first)
    if sequence_length and any(_get_sequence_length(record) for record in body):
        sequence_length = 0
    if 2 * n_names >= max(len(value_columns), 1) or sequence_length >= 4:
        return True
    n_recurring = sum(cell in values for cell, values in text_columns)
    probabilities = [_estimate_data_probability(cell, values) for cell, values in text_columns]
    probability = 1.0 if n_recurring else math.prod(probabilities)
    if value_columns and not (n_names or sequence_length or probability < 0.03):
        return False
    if not value_columns and probability < 0.25:
        return True
    if not value_columns and n_recurring > sum(value < 0.25 for value in probabilities):
        return False
    raise InputError(
        f"Line {first.line} ({quote_value(', '.join(first.cells))}) could be a header or data.",
        parameter="header",
        hint=Wording("Pass header=True or header=False.", "Pass --header or --no-header."),
    )


def _estimate_data_probability(cell: str, values: list[str]) -> float:
    """Estimate the probability that a data row has a cell as unusual among `values` as `cell`."""
    if cell in values:
        return 1.0
    # Good-Turing: the probability of an unseen value is about the fraction of singletons.
    n_similar = list(Counter(values).values()).count(1)
    if len(cell) < 30 and 4 * len(cell) < statistics.median(map(len, values)):
        n_similar = min(n_similar, sum(len(other) <= 2 * len(cell) for other in values))
    return (n_similar + 1) / (len(values) + 1)


def _get_sequence_length(record: CsvRecord) -> int:
    """Return the count of a record's numbers if they are like 0, 1, 2 or 2021, 2022, else 0."""
    values = [cell for cell in record.cells if is_number_or_date(cell)]
    if len(values) < 2 or not all(re.fullmatch(r"\d{1,5}", cell) for cell in values):
        return 0
    numbers = list(map(int, values))
    is_consecutive = numbers == list(range(numbers[0], numbers[0] + len(numbers)))
    is_typical = numbers[0] == 0 or 1800 < numbers[0] < 2200 or len(numbers) >= 4
    return len(numbers) if is_consecutive and is_typical else 0


def _check_single_header(candidates: list[CsvRecord], body: list[CsvRecord], width: int) -> None:
    """Raise for a row of units or a second header, which would otherwise be read as data."""
    for record in candidates:
        others = [other for other in body if other is not record]
        columns = _pair_with_columns(record, others, width)
        value_columns = [(cell, values) for cell, values in columns if _is_value_column(values)]
        names = [
            cell for cell, values in value_columns if is_text_cell(cell) and cell not in values
        ]
        filled = [cell for cell in record.cells if cell not in _missing.MARKERS]
        has_dashes = record.cells.count("-") >= 2
        has_only_names = len(names) >= 2 or (
            len(value_columns) >= 2 and filled == names and (names or has_dashes)
        )
        if has_only_names and not any(is_number_or_date(cell) for cell, _ in value_columns):
            cells = quote_value(", ".join(record.cells))
            raise InputError(
                f"Line {record.line} ({cells}) contains names or units, but is not the header.",
                parameter="skip",
                hint=t"Pass the numbers of the extra header lines as {format_parameter('skip')}.",
            )
