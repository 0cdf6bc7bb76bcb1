"""Choose the dialect of a UTF-8 text file, and prepare the file for `CsvReader`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from foldwise.tables._layout import get_modal_width
from foldwise.tables._options import ReadOptions
from foldwise.tables._text import (
    CsvRecord,
    Dialect,
    detect_dialect,
    has_padded_quotes,
    is_blank,
    read_lines,
    read_records,
    write_records,
)
from foldwise.tables._type_inference import is_number_or_date

_SAMPLE_ROWS = 500
_SAMPLE_CHARACTERS = 2_000_000
_NO_SEPARATOR = "\x1f"
_ALIGNED_TOKEN = re.compile(r"[-+.,\deE]+|[?]|NA|NaN")


@dataclass(frozen=True)
class DelimitedFile:
    """A UTF-8 file that Arrow can parse.

    prefer_decimal_comma : whether the delimiter suggests decimal commas.
    is_numeric : for each column, whether the source format declares it numeric.
    """

    path: Path
    dialect: Dialect
    options: ReadOptions
    prefer_decimal_comma: bool = False
    is_numeric: Sequence[bool] = ()

    def read_records(self, *, strict: bool = False) -> Iterator[CsvRecord]:
        return read_records(self.path, self.dialect, strict=strict)

    @cached_property
    def sample(self) -> list[CsvRecord]:
        return _sample_records(self.read_records())


def prepare_delimited(path: Path, temp_directory: Path, options: ReadOptions) -> DelimitedFile:
    """Detect the dialect of a text file, and rewrite it as CSV if Arrow cannot parse it."""
    is_one_column = next(read_lines(path), "").strip().strip('"') in options.known_text
    if is_one_column and not options.sep:  # Its commas and spaces are not delimiters.
        dialect = Dialect(_NO_SEPARATOR, '"' if options.quote is None else options.quote)
    else:
        dialect = detect_dialect(path, options)
    if not dialect.sep:
        dialect = dialect._replace(sep=" " if _is_aligned(path, dialect) else _NO_SEPARATOR)
    elif dialect.sep == "\t" and not options.sep and _mixes_tabs_and_spaces(path, dialect):
        dialect = dialect._replace(sep=" ")
    prefer_decimal_comma = dialect.sep == ";"
    if dialect.sep == " " or options.skip or has_padded_quotes(path, dialect):
        path = write_records(read_records(path, dialect), temp_directory / "standard.csv", options)
        dialect = Dialect()
    return DelimitedFile(path, dialect, options, prefer_decimal_comma)


def _is_aligned(path: Path, dialect: Dialect) -> bool:
    """Whether spaces separate columns, as opposed to the words of a single column."""
    records = _sample_records(read_records(path, dialect._replace(sep=" ")))
    if not records:
        return False
    width, n_matching = get_modal_width(records)
    if len(records[0].cells) == 1 and width <= 2:
        return False
    cells = [cell for record in records[:20] for cell in record.cells[:100]]
    is_mostly_numbers = 2 * sum(map(is_number_or_date, cells)) > len(cells)
    return is_mostly_numbers or n_matching >= 0.9 * (len(records) - 1)


def _mixes_tabs_and_spaces(path: Path, dialect: Dialect) -> bool:
    """Whether tab-separated fields contain several numeric columns that are aligned with spaces."""

    def is_aligned_numbers(cell: str) -> bool:
        tokens = cell.split()
        is_padded = "  " in cell and len(tokens) > 1
        return is_padded and all(_ALIGNED_TOKEN.fullmatch(token) for token in tokens)

    records = _sample_records(read_records(path, dialect))
    if 2 * sum(any(map(is_aligned_numbers, cells)) for _, cells in records) <= len(records):
        return False
    records = _sample_records(read_records(path, dialect._replace(sep=" ")))
    return get_modal_width(records)[1] >= 0.9 * len(records)


def _sample_records(records: Iterable[CsvRecord]) -> list[CsvRecord]:
    """Return the first non-blank records, with their cells trimmed."""
    sample: list[CsvRecord] = []
    size = 0
    for line, cells in records:
        if not all(map(is_blank, cells)):
            sample.append(CsvRecord(line, [cell.strip() for cell in cells]))
            size += sum(map(len, cells)) + len(cells)
        if len(sample) == _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(sample) >= 8):
            break
    return sample
