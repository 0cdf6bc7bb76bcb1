"""Decode text files, and parse them into records with line numbers."""

import codecs
import csv
import re
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from foldwise._utils.messages import Message, Wording, format_parameter
from foldwise.errors import InputError
from foldwise.tables._options import (
    MAX_CELL_LENGTH,
    MAX_LINE_LENGTH,
    ReadOptions,
    check_size,
    check_width,
    make_long_cell_error,
)
from foldwise.tables._sources import read_prefix

# Tables are mostly digits, so with more code pages, pound signs are detected as Cyrillic.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_ENCODING_SAMPLE_SIZE = 16 << 20
_DIALECT_SAMPLE_SIZE = 16_000
# The space is excluded, because detection would select it for any table with sentences.
_SEPARATORS = [",", ";", "\t", "|"]

Columns = dict[str, pa.ChunkedArray]


class Dialect(NamedTuple):
    sep: str = ","
    quote: str = '"'
    escape: str = ""


class CsvRecord(NamedTuple):
    """The cells of one row, and the number of its first line."""

    line: int
    cells: Sequence[str]


def is_blank(cell: str) -> bool:
    """Whether `cell` has only whitespace, or separators left by saving in two dialects."""
    return not cell.strip(" \t,;\u00a0")


def to_utf8(path: Path, temp_directory: Path, encoding: str | None, notes: list[str]) -> Path:
    """Return `path` if the file is UTF-8, or else the path of a transcoded copy."""
    import chardet

    sample = read_prefix(path, _ENCODING_SAMPLE_SIZE)
    name = encoding or chardet.detect(
        sample, max_bytes=_ENCODING_SAMPLE_SIZE, include_encodings=_ENCODINGS, compat_names=False
    ).get("encoding")
    if name is None:
        raise InputError(
            "The file is binary, in an unsupported format.",
            hint="Save it as CSV, Parquet or Excel.",
        )
    codec = codecs.lookup(name).name
    if codec in ("ascii", "utf-8", "utf-8-sig"):
        return path
    output_path = temp_directory / "utf8"
    with (
        path.open(encoding=codec, newline="") as original,
        output_path.open("w", encoding="utf-8", newline="") as file,
    ):
        shutil.copyfileobj(original, file)
    if not encoding and not codec.startswith("utf"):
        hint = t"If the text is decoded incorrectly, pass {format_parameter('encoding')}"
        notes.append(Message(t"Read as {codec}. {hint}, such as cp1251."))
    return output_path


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", newline="")


def read_lines(path: Path) -> Generator[str]:
    """Yield the lines with their terminators, reading at most `MAX_LINE_LENGTH` at a time."""
    with open_text(path) as file:
        lines = iter(lambda: file.readline(MAX_LINE_LENGTH + 1), "")
        for line_number, line in enumerate(lines, start=1):
            if len(line) > MAX_LINE_LENGTH:
                raise InputError(
                    f"Line {line_number} is longer than {MAX_LINE_LENGTH:,} characters.",
                    hint="Shorten its cells, or remove columns.",
                )
            yield line


def detect_dialect(path: Path, options: ReadOptions) -> Dialect:
    """Return the dialect, whose separator is "" if none is detected."""
    import clevercsv

    detected = clevercsv.Detector().detect(
        _read_dialect_sample(path), delimiters=[options.sep] if options.sep else _SEPARATORS
    ) or clevercsv.dialect.SimpleDialect("", "", "")
    # Quoting stays enabled if the sample has no quotes, because later lines may.
    quote = "'" if detected.quotechar == "'" else '"'
    return Dialect(
        sep=options.sep or detected.delimiter or "",
        quote=quote if options.quote is None else options.quote,
        escape="\\" if detected.escapechar == "\\" else "",
    )


def _read_dialect_sample(path: Path) -> str:
    """Return the first rows without the inner lines of quoted cells, which bias detection."""
    rows: list[str] = []
    lines: list[str] = []  # since the last row ended
    size = n_read = n_quotes = 0
    for line in read_lines(path):
        lines.append(line[:_DIALECT_SAMPLE_SIZE].replace("\0", ""))
        n_read, n_quotes = n_read + len(lines[-1]), n_quotes + line.count('"')
        if not n_quotes % 2:
            inner_lines = [text for text in lines[1:] if '"' in text.replace('""', "")]
            rows.append("".join([lines[0], *inner_lines]))
            size, lines = size + len(rows[-1]), []
        if size > _DIALECT_SAMPLE_SIZE * (1 if len(rows) >= 5 else 4) or n_read > MAX_CELL_LENGTH:
            break
    # A quote that never closes is ordinary text, and the lines after it are rows.
    remainder = "".join(lines)[:_DIALECT_SAMPLE_SIZE] if len(rows) < 5 else ""
    return "".join(rows) + remainder


def read_records(path: Path, dialect: Dialect, *, strict: bool = False) -> Generator[CsvRecord]:
    """Parse the file in Python, which is slower than Arrow but gives line numbers."""
    lines = source_lines = read_lines(path)
    if dialect.sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_LENGTH))
    reader = csv.reader(
        lines,
        delimiter=dialect.sep,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            check_width(len(cells))
            yield CsvRecord(line, cells)
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise make_long_cell_error(f"Line {line}") from None
        no_quoting = Wording("quote=''", "--quote ''")
        raise InputError(
            f"Line {line} opens a quote that is not closed at the end of a cell.",
            parameter="quote",
            hint=t"Close it, or pass {no_quoting} to disable quoting.",
        ) from None
    finally:
        source_lines.close()


def read_strings(
    file: pa.NativeFile, dialect: Dialect, names: list[str], selected_names: list[str] | None = None
) -> pa.Table:
    """Parse with Arrow, keeping every cell as a string. A ragged row raises `pa.ArrowInvalid`."""
    return arrow_csv.read_csv(file, *_build_arrow_options(dialect, names, selected_names))


def stream_strings(
    file: pa.NativeFile, dialect: Dialect, names: list[str], *, keep_empty_lines: bool
) -> Iterator[pa.Table]:
    """Like `read_strings`, but yield blocks of a few megabytes."""
    read_options, parse_options, convert_options = _build_arrow_options(dialect, names, None)
    read_options.use_threads, parse_options.ignore_empty_lines = False, not keep_empty_lines
    with arrow_csv.open_csv(file, read_options, parse_options, convert_options) as blocks:
        for block in blocks:
            yield pa.Table.from_batches([block])


def _build_arrow_options(
    dialect: Dialect, names: list[str], selected_names: list[str] | None
) -> tuple[Any, ...]:
    return (
        arrow_csv.ReadOptions(
            column_names=names, block_size=max(MAX_LINE_LENGTH, 1024 * len(names))
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.sep,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "skip" if is_blank(row.text) else "error",
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()), include_columns=selected_names
        ),
    )


def write_records(records: Generator[CsvRecord], path: Path, options: ReadOptions) -> Path:
    """Write `records` as standard CSV, preserving their line numbers for error messages."""
    skipped = set(options.skip)
    next_line = 1
    size = 0
    with closing(records), path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        for line, cells in records:
            if line not in skipped:
                size += file.write("\n" * (line - next_line)) + writer.writerow(cells)
                check_size(size, options.max_size)
                next_line = max(line, next_line) + 1 + "".join(cells).count("\n")
    return path


def has_padded_quotes(path: Path, dialect: Dialect) -> bool:
    """Whether spaces precede an opening quote after a separator, which Arrow cannot parse."""
    pattern = f"{re.escape(dialect.sep)} +{re.escape(dialect.quote)}".encode()
    return bool(dialect.quote and re.search(pattern, read_prefix(path, 1 << 20)))
