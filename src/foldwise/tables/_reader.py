"""`read_table`: locate the source, detect its format, and call that format's reader."""

import os
import re
import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import format_parameter
from foldwise._utils.public import set_module
from foldwise._utils.urls import redact_url
from foldwise.errors import InputError
from foldwise.tables import _datasets, _formats, _missing, _sources
from foldwise.tables._csv_reader import CsvReader
from foldwise.tables._delimited import DelimitedFile, prepare_delimited
from foldwise.tables._options import ReadOptions
from foldwise.tables._table import Table, as_table
from foldwise.tables._text import CsvRecord, Dialect, open_text, to_utf8, write_records

_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@set_module("foldwise.tables")
class TableWarning(UserWarning):
    """Part of a file was skipped, renamed or treated as missing."""


def read_table(source: str | os.PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a file, a URL or a named dataset as a DataFrame.

    It reads CSV, TSV, space-aligned text, Parquet, Excel, ARFF and JSON Lines, plain or
    compressed. Numbers, dates and booleans are converted. Columns without a name are called
    `column_0`, `column_1` and so on.

    Parameters
    ----------
    source : str or path
        A file, an HTTP or HTTPS URL, or one of `foldwise.datasets.names()`.
    sheet : str or int, optional
        The worksheet of a workbook, by name or zero-based index. By default the first table.
    encoding : str, optional
        Any Python codec. UTF-8, UTF-16, UTF-32 and Windows-1252 are detected without it.
    sep : str, optional
        The separator: one character, "tab", or "space" for columns aligned with spaces.
    quote : str, optional
        The quote character, or "" if quotes are ordinary text.
    header : bool, optional
        Whether a line names the columns.
    skip : sequence of int, default=()
        Line numbers to skip, counted from 1.
    decimal : {".", ","}, optional
        The decimal separator of ambiguous numbers such as 1,234.
    dayfirst : bool, optional
        Whether the day comes first in ambiguous dates such as 03/04/2024.
    year_first : bool, optional
        Whether the year comes first in ambiguous dates such as 24/01/31.
    earliest_year : int, optional
        The start of the 100-year range for two-digit years. By default, 69 to 99 and 00 to 39
        are 1969 to 2039, and the others raise an error.
    missing : sequence of str, default=()
        Additional missing-value markers, such as "-999".
    not_missing : sequence of str, default=()
        Strings such as "NA" or "Average" that are valid values.
    as_text, as_number : sequence of str or int, default=()
        Columns, by name or index, to keep as text, or to read as numbers with their other cells
        missing.
    max_size : int, default=2 GiB
        The maximum size in bytes, after decompression.

    Returns
    -------
    DataFrame
        With unique string column names and a default index.

    Raises
    ------
    InputError
        If the file cannot be read, or is ambiguous. The message names the option to pass.

    Warns
    -----
    TableWarning
        For everything skipped, renamed or treated as missing.
    """
    table = load_table(source, ReadOptions(**options))
    for note in table.notes:
        warnings.warn(note, TableWarning, stacklevel=2)
    return table.frame


@set_module("foldwise.tables")
def load_table(source: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
    """Like `read_table`, but return the notes with the table instead of issuing warnings.

    Parameters
    ----------
    source : str or path
        A file, a URL or the name of a dataset.
    options : ReadOptions, optional
        The keywords of `read_table`.

    Returns
    -------
    Table
        The DataFrame as `frame`, and messages for the user as `notes`.
    """
    options = options or ReadOptions()
    source = os.fspath(source)
    if is_dataset_name(source):
        return load_dataset(_datasets.DATASETS[source], options)
    notes: list[str] = []
    with wrap_read_errors(source), TemporaryDirectory(prefix="foldwise-") as temp_directory:
        file = open_source(source, Path(temp_directory), options, notes)
        if isinstance(file, Path):
            from foldwise.tables._parquet import read_parquet

            table = read_parquet(file, options)
        else:
            table = CsvReader(file, file.options.header, notes).read_table()
    for name in table.frame.select_dtypes("number") if options.missing else ():
        table.frame[name] = _missing.mask_sentinels(table.frame[name], options.missing)
    return replace(table, notes=(*notes, *table.notes))


def is_dataset_name(source: str) -> bool:
    return source in _datasets.DATASETS and not os.path.isfile(source)


@contextmanager
def wrap_read_errors(source: str) -> Iterator[None]:
    """Convert read errors to a one-line `InputError` that names `source`."""
    try:
        yield
    except InputError as error:
        cause = error
    except UnicodeError:
        hint = t"Pass the file's codec as {format_parameter('encoding')}."
        cause = InputError("The text cannot be decoded.", parameter="encoding", hint=hint)
    except OSError as error:
        cause = InputError(f"{error.strerror or error}.", hint="Check the path and permissions.")
    else:
        return
    # Raised outside the handlers, because a chained exception can contain the URL's secrets.
    wrapped = InputError(t"Cannot read {redact_url(source)!r}: {cause}", parameter=cause.parameter)
    wrapped.hint = cause.hint
    raise wrapped


def load_dataset(dataset: _datasets.Dataset, options: ReadOptions | None = None) -> Table:
    options = options or ReadOptions()
    if dataset.sha256 is None:
        return replace(as_table(_datasets.load_bundled(dataset)), dataset=dataset)
    numbers = (*dataset.padded_numbers, *options.as_number)
    table = load_table(
        _datasets.fetch_dataset(dataset), replace(options, header=False, as_number=numbers)
    )
    return replace(table, dataset=dataset)


def _resolve_source(source: str, temp_directory: Path, options: ReadOptions) -> Path:
    if _sources.is_url(source):
        return _sources.download_file(source, temp_directory, options.max_size)
    path = Path(source).expanduser()
    if path.is_dir():
        raise InputError("The path is a directory.", hint="Pass the path of a file.")
    if not path.exists():
        hint = _datasets.suggest_dataset_name(source)
        raise InputError("There is no such file or dataset.", hint=hint)
    return path


def open_source(
    source: str, temp_directory: Path, options: ReadOptions, notes: list[str]
) -> Path | DelimitedFile:
    """Convert `source` to a local Parquet file or delimited UTF-8 text."""

    def from_records(
        records: Generator[CsvRecord], is_numeric: Sequence[bool] = (), **overrides: Any
    ) -> DelimitedFile:
        path = write_records(records, temp_directory / "records.csv", options)
        return DelimitedFile(path, Dialect(), replace(options, **overrides), is_numeric=is_numeric)

    file_name = re.split("[?#]", source)[0] if _sources.is_url(source) else source
    if options.sep is None and ".tsv" in Path(file_name.lower()).suffixes:
        options = replace(options, sep="\t")
    file = _sources.extract_file(
        _resolve_source(source, temp_directory, options), temp_directory, options.max_size
    )
    signature = _sources.read_prefix(file, 4)
    if signature == b"PAR1":
        return file
    if signature in _WORKBOOK_SIGNATURES:
        return from_records(_formats.read_workbook_records(file, options, notes))
    if options.sheet is not None:
        raise InputError(
            f"The file is not a workbook, so it has no sheet {quote_value(options.sheet)}.",
            parameter="sheet",
            hint=t"Omit {format_parameter('sheet')}.",
        )
    path = to_utf8(file, temp_directory, options.encoding, notes)
    with open_text(path) as text:
        prefix = text.read(1 << 16).lstrip()
    if re.match(r"<(!doctype html|html|\?xml)", prefix, re.IGNORECASE):
        raise InputError("The file is HTML or XML.", hint="Pass the URL of the raw data file.")
    if re.match(r'((//|#|```).*\n\s*)*(\[\s*)?\{\s*"', prefix):
        keys = _formats.scan_json_keys(path)
        records = _formats.read_json_records(path, list(keys))
        return from_records(records, list(keys.values()), header=True)
    if re.match(r"(%.*\n\s*)*@relation\b", prefix, re.IGNORECASE):
        attributes = _formats.read_arff_attributes(path)
        text_indices = [index for index, attribute in enumerate(attributes) if attribute.is_text]
        labels = {label for attribute in attributes for label in attribute.labels}
        # ARFF writes a missing value as "?" only.
        labels = (labels | _missing.MARKERS) - {"", "?", *options.missing}
        return from_records(
            _formats.read_arff_records(path),
            [attribute.is_numeric for attribute in attributes],
            header=True,
            decimal=".",
            as_text=(*text_indices, *options.as_text),
            not_missing=(*sorted(labels), *options.not_missing),
        )
    return prepare_delimited(path, temp_directory, options)
