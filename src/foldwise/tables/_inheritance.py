"""Decide which read options of the training file apply to a new file.

An inherited option is used only if the new file then has the model's columns, so a file that
was saved in another format is read by detection. An explicit option is always used.
"""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from foldwise._utils.messages import Message
from foldwise.errors import InputError
from foldwise.tables import _missing
from foldwise.tables._column_schema import ColumnSchema
from foldwise.tables._delimited import DelimitedFile
from foldwise.tables._features import get_value_kind
from foldwise.tables._layout import format_skip, get_modal_width, get_used_width
from foldwise.tables._names import make_unique_names
from foldwise.tables._options import ReadOptions
from foldwise.tables._reader import is_dataset_name, open_source
from foldwise.tables._text import CsvRecord, read_lines
from foldwise.tables._type_inference import is_number_or_date

# Text in these encodings is also valid UTF-8, so they are tried before it.
_SEVEN_BIT_CODECS = ("iso2022", "utf-7", "hz")


def inherit_file_options(
    schema: ColumnSchema, source: str, explicit: ReadOptions, notes: list[str]
) -> tuple[ReadOptions, ReadOptions]:
    """Return the options for opening `source`, and the defaults for its ambiguous values."""
    training = schema.options
    has_file_options = training.encoding or training.skip or training.sep not in (None, ",")
    has_file_options = has_file_options or training.sheet is not None or training.quote is not None
    if not has_file_options or is_dataset_name(source):
        return explicit, training
    fallback = None
    for options in _list_candidates(training, explicit):
        with suppress(InputError, UnicodeError, OSError), TemporaryDirectory() as directory:
            file = open_source(source, Path(directory), options, [])
            if isinstance(file, Path):
                return explicit, training
            if options.encoding != explicit.encoding:
                for _ in read_lines(file.path):  # Any line may be invalid in this encoding.
                    pass
            fallback = fallback or replace(explicit, encoding=options.encoding)
            if (names := _find_names(schema, file.sample, explicit.header)) is None:
                continue
            if not explicit.skip and (lines := _find_skipped_lines(schema, file, names)):
                options = replace(options, skip=lines)
                notes.append(Message(t"Applied {format_skip(*lines)} of the training file."))
            # Where commas become the delimiter, they are no longer the decimal separator.
            is_converted = training.sep not in (None, ",", options.sep) and file.dialect.sep == ","
            if is_converted and training.decimal == ",":
                return options, replace(training, decimal=None)
            return options, training
    return fallback or explicit, training  # The reader reports what is wrong with the file.


def _list_candidates(training: ReadOptions, explicit: ReadOptions) -> Iterator[ReadOptions]:
    encodings = [explicit.encoding]
    if explicit.encoding is None and training.encoding is not None:
        # A code page decodes almost any bytes, but its text is almost never valid UTF-8.
        encodings = ["utf-8", training.encoding, None]
        if codecs.lookup(training.encoding).name.startswith(_SEVEN_BIT_CODECS):
            encodings = [training.encoding, None]
    sheets = [training.sheet, None] if explicit.sheet is None else [explicit.sheet]
    inherited_quote = training.quote if explicit.quote is None else explicit.quote
    dialects = [(explicit.sep or training.sep, inherited_quote), (explicit.sep, explicit.quote)]
    for encoding, sheet, (sep, quote) in dict.fromkeys(product(encodings, sheets, dialects)):
        yield replace(explicit, encoding=encoding, sheet=sheet, sep=sep, quote=quote)


def _find_names(
    schema: ColumnSchema, sample: list[CsvRecord], header: bool | None
) -> list[str] | None:
    """Return the column names, or None if `sample` does not have the model's columns."""
    for record in sample:
        if names := _parse_header(schema, record):
            return names
    if not sample or not (header is False or schema.has_positional_names):
        return None
    width = min(get_modal_width(sample)[0], max(get_used_width(sample), len(schema.file_columns)))
    return schema.get_names_for_width(width)


def _parse_header(schema: ColumnSchema, record: CsvRecord) -> list[str] | None:
    names = schema.match_names(make_unique_names(record.cells, []))
    return names if {column.name for column in schema.features} <= set(names) else None


def _find_skipped_lines(
    schema: ColumnSchema, file: DelimitedFile, names: Sequence[str]
) -> list[int]:
    """Return the lines skipped in training that are neither the header nor data in `file`."""
    lines = schema.options.skip
    last_line = max(lines, default=0)
    records = takewhile(lambda row: row.line <= last_line, file.read_records())
    width = get_modal_width(file.sample)[0]
    return [
        record.line
        for record in records
        if record.line in lines
        and not _parse_header(schema, record)
        and not (len(record.cells) == width and _is_data_row(schema, record, names))
    ]


def _is_data_row(schema: ColumnSchema, record: CsvRecord, names: Sequence[str]) -> bool:
    """Whether at least half of the non-missing cells with a known type are valid for it."""
    cells = {name: cell.strip() for name, cell in zip(names, record.cells, strict=False)}
    missing_markers = _missing.MARKERS.union(schema.options.missing)
    filled = [(c, cells[c.name]) for c in schema.features if cells.get(c.name)]
    filled = [(column, cell) for column, cell in filled if cell not in missing_markers]
    is_valid = [
        is_number_or_date(cell) or cell.lower() in ("true", "false")
        for column, cell in filled
        if get_value_kind(column)
    ] or [cell in column.vocabulary for column, cell in filled if column.vocabulary]
    return 2 * sum(is_valid) >= len(is_valid)
