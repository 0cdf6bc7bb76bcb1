"""Infer the type of each string column and convert it.

Columns are first parsed independently. An ambiguous one then uses the convention of the other
columns or of the options, and raises `InputError` if neither has one.
"""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise._utils.formatting import quote_value, quote_values
from foldwise._utils.messages import Message, Wording
from foldwise.tables import _dates, _durations, _missing, _numbers
from foldwise.tables._column_parser import (
    BOOLEAN_STRINGS,
    MAX_NUMERIC_CATEGORIES,
    MISSING_HINT,
    Candidates,
    ColumnParser,
    find_file_convention,
    is_parsed,
)
from foldwise.tables._names import find_column
from foldwise.tables._options import ReadOptions
from foldwise.tables._table import Table

_SAMPLE_ROWS = 200
_CARDINALITY_SAMPLE_ROWS = 20_000
_MIN_PARALLEL_CELLS = 200_000
_AS_TEXT = Wording("as_text to read_table or set the column's role to 'category'", "--as-text")
_AS_NUMBER = Wording("as_number to read_table", "--as-number")
_VALUE = re.compile(
    r"\W{0,3}\d[\d\W]{0,40}([eE][+-]?\d+)?((?<=[\s\u00b0])[\w/]{1,8})?|[+-]?(?i:inf|infinity)"
)
# Numbers with a bound, a currency or suffixes, whether or not they can be parsed: <5, 2 ft 3 in.
_QUANTITY = re.compile(
    rf"\W{{0,3}}(?:{_numbers.CURRENCY}\W{{0,2}})?\d[\d\W]*+(?:[^\W\d]{{1,10}}+[\d\W]*+){{0,4}}"
)
_PARTIAL_DATE = re.compile(
    rf"(?=.*\d)(?:\w+\W+){{0,2}}{_dates.MONTH}(?:\W+\w+){{0,6}}|\d{{4}}-?W\d\d(?:-?\d)?"
)


@dataclass(frozen=True)
class _ParsedColumn:
    """A column's candidate values. Text has no `parser`, and the single candidate None."""

    candidates: Candidates
    missing_markers: set[str]
    parser: ColumnParser | None = None
    notes: Sequence[str] = ()


def is_number_or_date(cell: str) -> bool:
    """Whether `cell` has the syntax of a number or a date."""
    return bool(_VALUE.fullmatch(cell) or re.match(_dates.PATTERN, cell))


def convert_columns(
    columns: dict[str, pa.ChunkedArray],
    options: ReadOptions,
    prefer_decimal_comma: bool = False,
    declared_numbers: Collection[str] = (),
) -> Table:
    """Convert string columns to their inferred types. `columns` is emptied to free memory.

    With `prefer_decimal_comma`, as in a semicolon-separated file, 1.234 is ambiguous too.
    `declared_numbers` names the columns that the file's format declares numeric.
    """
    names = list(columns)
    as_number = dict.fromkeys((find_column(key, names) for key in options.as_number), "number")
    forced_types = dict.fromkeys(declared_numbers, "number")
    forced_types |= dict.fromkeys(options.get_text_columns(names), "text") | as_number

    def parse_column(name: str) -> _ParsedColumn:
        return _parse_column(name, columns.pop(name), forced_types.get(name), options)

    is_large = sum(map(len, columns.values())) > _MIN_PARALLEL_CELLS
    parsed_columns = _map_columns(parse_column, names, is_large)
    notes = [note for column in parsed_columns.values() for note in column.notes]
    parsers = [column.parser for column in parsed_columns.values() if column.parser]
    decimal = options.decimal or find_file_convention(parsers, "number")
    dayfirst = (
        find_file_convention(parsers, "date") if options.dayfirst is None else options.dayfirst
    )
    converted = _convert_text_columns(parsed_columns, forced_types, options, notes)
    comma_convention = None
    for parser in parsers:
        name = parser.name
        if parser.kind == "date":
            convention = parser.choose_convention(dayfirst)
        elif decimal == "," and not prefer_decimal_comma and "," not in parser.example:
            # Unless semicolons corroborate it, another column does not make 1.234 a thousand.
            convention = parser.choose_convention(options.decimal, prefer_comma=True)
        else:
            convention = parser.choose_convention(decimal, prefer_comma=prefer_decimal_comma)
            comma_convention = convention if "," in parser.example else comma_convention
        converted[name] = parsed_columns.pop(name).candidates[convention]
        if parser.count_invalid(convention):
            hint = t"To keep the column as text, pass {_AS_TEXT}."
            notes.append(
                Message(t"{parser.describe_invalid(convention)}; treated as missing. {hint}")
            )
        if parser.kind == "number" and name not in forced_types and not parser.unit:
            converted[name] = _convert_serial_dates(name, converted[name], notes)
    series = _map_columns(lambda name: _to_pandas(converted.pop(name)), names, is_large)
    resolved_options = replace(
        options.conventions,
        decimal=decimal or comma_convention,
        dayfirst=dayfirst,
        known_numbers=list(as_number),
        known_units=[(parser.name, parser.unit) for parser in parsers if parser.unit],
    )
    return Table(pd.DataFrame(series, copy=False), tuple(notes), resolved_options, parsed=True)


def format_text_note(name: str, example: str) -> str:
    return Message(
        f"Column {quote_value(name)} resembles numbers or dates, such as {quote_value(example)}, ",
        t"but was kept as text. To convert numbers, pass {_AS_NUMBER}. ",
        t"To confirm the type, pass {_AS_TEXT}.",
    )


def _map_columns(
    function: Callable[[str], Any], names: list[str], use_threads: bool
) -> dict[str, Any]:
    if not use_threads:
        return {name: function(name) for name in names}
    with ThreadPoolExecutor(min(pa.cpu_count(), 4)) as pool:
        return dict(zip(names, pool.map(function, names), strict=True))


def _parse_column(
    name: str, values: pa.ChunkedArray, forced_type: str | None, options: ReadOptions
) -> _ParsedColumn:
    parser = ColumnParser(name, "number", options, is_declared=bool(forced_type))
    if is_parsed(values):
        return _ParsedColumn(parser.scan_chunk(values), set(), parser)
    values, markers = _trim_cells(values, _missing.MARKERS | set(options.missing))
    text_column = _ParsedColumn({None: values}, markers)
    if forced_type == "text":
        return text_column
    filled = _missing.mask_markers(values, markers) if markers else values
    sample = _sample_cells(filled)
    if forced_type:
        candidates = parser.scan_chunk(filled, sample)
        return _ParsedColumn(candidates, markers, parser, parser.get_unit_notes())

    is_date = 2 * sum(map(_dates.is_date, sample)) > len(sample)
    value_cells = sample if is_date else _filter_value_cells(sample)
    if 2 * len(value_cells) < len(sample) or (not sample and markers & _missing.AMBIGUOUS_MARKERS):
        return text_column
    is_mostly_values = 4 * len(value_cells) >= 3 * len(sample) > 0
    if is_mostly_values or len(set(value_cells)) > MAX_NUMERIC_CATEGORIES:
        text_column = replace(text_column, notes=[format_text_note(name, value_cells[0])])
    if is_date:
        parser.kind = "date"
    elif _numbers.has_digit_codes(filled):
        return text_column

    candidates = parser.scan_chunk(filled, sample)
    best = min(candidates, key=parser.count_invalid)
    if n_invalid := parser.count_invalid(best):
        n_distinct = pc.count_distinct(candidates[best]).as_py()
        if 2 * n_invalid > parser.filled_count or n_distinct <= MAX_NUMERIC_CATEGORIES:
            return text_column
        if not parser.has_few_invalid(best):
            alternative = "" if is_date else t", or pass {_AS_NUMBER}"
            hint = t"To convert it, {MISSING_HINT}{alternative}."
            note = Message(t"{parser.describe_invalid(best)}; kept as text. {hint}")
            return replace(text_column, notes=[note])
    return _ParsedColumn(candidates, markers, parser, parser.get_unit_notes())


def _filter_value_cells(sample: list[str]) -> list[str]:
    """The cells of `sample` that resemble numbers or dates, whether or not they can be parsed."""
    other_cells = {cell for cell in set(sample) if not is_number_or_date(cell)}
    short_cells = [cell for cell in other_cells if len(cell) < 40]
    time_cells = {c for c in short_cells if _durations.is_duration(c) or _PARTIAL_DATE.fullmatch(c)}
    quantities = set(filter(_QUANTITY.fullmatch, short_cells))
    # In codes such as 7590-VHVEG, the letters vary as much as the digits.
    suffixes = {re.sub(r"[\d\W]", "", cell) for cell in quantities}
    other_cells -= time_cells | quantities if len(quantities) > 2 * len(suffixes) else time_cells
    return [cell for cell in sample if cell not in other_cells]


def _trim_cells(
    values: pa.ChunkedArray, markers: Iterable[str]
) -> tuple[pa.ChunkedArray, set[str]]:
    """Return the cells without padding, and the missing-value `markers` that occur in them."""
    # For a low-cardinality column, it is faster to examine only the unique values.
    head = values[:_CARDINALITY_SAMPLE_ROWS]
    has_low_cardinality = len(head.unique()) < len(head) / 4
    cells = pa.chunked_array([values.unique()]) if has_low_cardinality else values
    trimmed = pc.utf8_trim(cells, _missing.PADDING)
    if not has_low_cardinality:
        values = trimmed
    elif not trimmed.equals(cells):
        values = pc.utf8_trim(values, _missing.PADDING)
    return values, _missing.find_markers(trimmed, markers)


def _sample_cells(values: pa.ChunkedArray) -> list[str]:
    """Return evenly spaced non-null cells."""
    filled = values.drop_null() if values.null_count else values
    if len(filled) < _CARDINALITY_SAMPLE_ROWS:  # `take` concatenates all chunks.
        return filled[:: len(filled) // _SAMPLE_ROWS + 1].to_pylist()
    rows = range(0, len(filled), len(filled) // _SAMPLE_ROWS + 1)
    return [filled[row].as_py() for row in rows]


def _convert_serial_dates(name: str, numbers: pa.ChunkedArray, notes: list[str]) -> pa.ChunkedArray:
    if not _dates.is_serial_date_column(name, numbers):
        return numbers
    notes.append(
        Message(
            f"Column {quote_value(name)} was read as spreadsheet serial dates (days since 1900). ",
            t"To keep the numbers, pass {_AS_NUMBER}.",
        )
    )
    return pa.chunked_array([_dates.from_serials(numbers.to_numpy())])


def _convert_text_columns(
    columns: dict[str, _ParsedColumn],
    forced_types: dict[str, str],
    options: ReadOptions,
    notes: list[str],
) -> dict[str, pa.ChunkedArray]:
    """Replace the missing-value markers of each text column with null, and convert booleans."""
    numeric_markers = set[str]().union(*(c.missing_markers for c in columns.values() if c.parser))
    converted, na_columns = {}, []
    for name, column in columns.items():
        if column.parser:
            continue
        values = column.candidates.pop(None)
        markers = _missing.select_text_markers(values, column.missing_markers, numeric_markers)
        markers |= column.missing_markers.intersection(options.missing)
        markers -= set(options.not_missing)
        if "NA" in markers and "NA" not in numeric_markers and "NA" not in options.missing:
            na_columns.append(name)
        values = _missing.mask_markers(values, markers) if markers else values
        if not pc.all(pc.string_is_ascii(values)).as_py():
            values = pc.utf8_normalize(pc.replace_substring(values, "\u00a0", " "), "NFC")
        converted[name] = values if name in forced_types else _convert_booleans(values)
    if na_columns:
        hint = Wording("not_missing=['NA']", "--not-missing NA")
        notes.append(
            Message(t"Treated 'NA' as missing in {quote_values(na_columns)}. {hint} keeps it.")
        )
    return converted


def _convert_booleans(values: pa.ChunkedArray) -> pa.ChunkedArray:
    literals = (*BOOLEAN_STRINGS[0], *BOOLEAN_STRINGS[1])
    if not set(values[:_SAMPLE_ROWS].to_pylist()) <= {*literals, None}:
        return values
    is_boolean = pc.all(_missing.is_in(values.drop_null(), literals)).as_py()
    return values.cast(pa.bool_()) if is_boolean else values


def _to_pandas(values: pa.ChunkedArray) -> pd.Series:
    if pa.types.is_boolean(values.type) and values.null_count:
        return values.to_pandas().astype("boolean")
    if pa.types.is_floating(values.type) and values.num_chunks == 1 and not values.null_count:
        # Arrow's view of this buffer is read-only, and a copy would double the memory.
        chunk = values.chunk(0)
        numbers = np.frombuffer(chunk.buffers()[1], float, len(chunk), 8 * chunk.offset)
        return pd.Series(numbers, copy=not numbers.flags.writeable)
    series = values.to_pandas()
    return series.copy() if values.num_chunks == 1 else series
