"""Read a file of new data in chunks, as the features of a schema."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from foldwise._utils.formatting import format_count, quote_value, quote_values
from foldwise.errors import InputError
from foldwise.tables._column_schema import ColumnSchema
from foldwise.tables._csv_reader import CsvReader
from foldwise.tables._features import FeatureConverter, FeatureTable
from foldwise.tables._inheritance import inherit_file_options
from foldwise.tables._layout import TableLayout, format_skip, get_used_width, is_text_cell
from foldwise.tables._names import find_column, make_unique_names
from foldwise.tables._options import MAX_SIZE, ReadOptions
from foldwise.tables._reader import is_dataset_name, load_table, open_source, wrap_read_errors
from foldwise.tables._row_filter import AVERAGE_LABELS
from foldwise.tables._text import Columns

CHUNK_ROWS = 20_000


class _BlockSource(NamedTuple):
    """A table that can be iterated repeatedly, with the column names of the schema.

    options : the caller's options and those that the format implies.
    """

    names: Sequence[str]
    iter_blocks: Callable[[], Iterator[pa.Table]]
    options: ReadOptions
    prefer_decimal_comma: bool = False

    def iter_chunks(self, names: Sequence[str], n_rows: int) -> Iterator[Columns]:
        """Yield the columns `names` in chunks of at most `n_rows` rows."""
        indices = {name: index for index, name in enumerate(self.names)}
        for block in self.iter_blocks():
            for start in range(0, block.num_rows, n_rows):
                yield {name: block.column(indices[name]).slice(start, n_rows) for name in names}


@dataclass(frozen=True)
class NewDataFile:
    """A fully validated file whose number and date formats are resolved.

    passthrough : the columns to return as unparsed text.
    """

    reader: _BlockSource
    features: Sequence[str]
    passthrough: Sequence[str]
    converter: FeatureConverter
    notes: Sequence[str]
    n_rows: int  # per chunk

    def __iter__(self) -> Iterator[tuple[FeatureTable, pd.DataFrame]]:
        """Yield each chunk's features, for `Schema.inputs`, and its passthrough columns."""
        for columns in self.reader.iter_chunks([*self.features, *self.passthrough], self.n_rows):
            passthrough = {name: _to_raw_strings(columns[name]) for name in self.passthrough}
            features = self.converter.convert_chunk(_convert_to_pandas(columns, self.features))
            yield features, pd.DataFrame(passthrough, dtype=object)


@contextmanager
def open_new_data(
    schema: ColumnSchema,
    source: str | os.PathLike[str],
    options: ReadOptions | None = None,
    keep: Sequence[str] | None = (),
    n_rows: int = CHUNK_ROWS,
) -> Iterator[NewDataFile]:
    """Open and validate a file with the columns of `schema`. Input errors are raised here.

    `keep` are the passthrough columns. None selects the identifiers that the file has.
    """
    explicit, source = options or ReadOptions(), os.fspath(source)
    features, notes = [column.name for column in schema.features], list[str]()
    options = _merge_options(schema, explicit)
    options, defaults = inherit_file_options(schema, source, options, notes)
    with TemporaryDirectory(prefix="foldwise-") as temp_directory:
        with wrap_read_errors(source):
            reader = _open_blocks(schema, source, Path(temp_directory), options, notes)
            schema.check_columns(reader.names)
            if keep is None:
                keep = [name for name in schema.identifier_names if name in reader.names]
            passthrough = _resolve_passthrough(keep, reader.names)
            forced_numbers = {find_column(key, reader.names) for key in explicit.as_number}
            converter = FeatureConverter(schema, reader.options)
            for columns in reader.iter_chunks(features, n_rows):
                converter.scan_chunk(_convert_to_pandas(columns, features))
            notes += converter.resolve_formats(
                defaults, forced_numbers, reader.prefer_decimal_comma
            )
        yield NewDataFile(reader, features, passthrough, converter, notes, n_rows)


def _convert_to_pandas(columns: Columns, names: Sequence[str]) -> dict[str, pd.Series]:
    return {name: columns[name].to_pandas(date_as_object=False) for name in names}


def _merge_options(schema: ColumnSchema, explicit: ReadOptions) -> ReadOptions:
    """Return the `explicit` options, completed with those of the training file."""
    training, categories = schema.options, schema.get_features("category")
    # A last row that starts with Average is data if that is, or may be, a category.
    labels = (
        label for c in categories if not c.numeric for label in c.vocabulary or AVERAGE_LABELS
    )
    inherited_markers = (
        marker for marker in training.missing if marker not in explicit.not_missing
    )
    return replace(
        explicit,
        missing=(*inherited_markers, *explicit.missing),
        not_missing=(*explicit.not_missing, *labels),
        known_text=[column.name for column in schema.features],
        known_units=training.known_units,
        year_first=training.year_first if explicit.year_first is None else explicit.year_first,
        earliest_year=explicit.earliest_year or training.earliest_year,
    )


def _open_blocks(
    schema: ColumnSchema, source: str, temp_directory: Path, options: ReadOptions, notes: list[str]
) -> _BlockSource:
    if is_dataset_name(source):
        table = pa.Table.from_pandas(load_table(source, options).frame)
        return _BlockSource(schema.match_names(table.column_names), lambda: iter([table]), options)
    if options.max_size == MAX_SIZE and os.path.isfile(source):
        # max_size protects memory, which chunks do not exhaust. It still limits decompression.
        options = replace(options, max_size=max(MAX_SIZE, 2 * os.path.getsize(source)))
    file = open_source(source, temp_directory, options, notes)
    if isinstance(file, Path):
        from foldwise.tables._parquet import iter_parquet_blocks, read_parquet_names

        names: Sequence[str] = schema.match_names(make_unique_names(read_parquet_names(file), []))
        return _BlockSource(names, partial(iter_parquet_blocks, file), options)
    if (header := file.options.header) is None and file.sample:
        has_known_name = not {c.name for c in schema.columns}.isdisjoint(file.sample[0].cells)
        header = has_known_name or not schema.has_positional_names
    reader = CsvReader(file, header, notes)
    reader.scan_rows()
    names = (
        schema.match_names(reader.names) if header else _get_positional_names(schema, reader.layout)
    )
    return _BlockSource(names, reader.iter_blocks, file.options, file.prefer_decimal_comma)


def _get_positional_names(schema: ColumnSchema, layout: TableLayout) -> Sequence[str]:
    """Return the training file's column names, with or without the target."""
    all_names = schema.file_columns
    non_target_names = [name for name in all_names if name != schema.target]
    used_width = get_used_width(layout.rows)
    if used_width > len(all_names) or layout.width < len(non_target_names):
        count = format_count(max(used_width, min(layout.width, len(non_target_names))), "column")
        raise InputError(
            f"The file has {count} and no header, and the training table had {len(all_names)}.",
            hint="Use the same columns in the same order, with or without the target.",
        )
    if layout.width >= len(all_names) > used_width and all_names[-1] != schema.target:
        _check_empty_last_column(schema, all_names[-1])
    names = all_names if layout.width >= len(all_names) else non_target_names
    _check_no_header(schema, layout, names)
    return [*names, *(f"column_{index}" for index in range(len(names), layout.width))]


def _check_empty_last_column(schema: ColumnSchema, last_name: str) -> None:
    """Raise if the empty last column may be a trailing separator in rows without the target."""
    if not any(column.n_missing for column in schema.columns if column.name == last_name):
        raise InputError(
            "The last column is empty, so the file may or may not contain the target.",
            hint="Remove the trailing separators, or add a header.",
        )


def _check_no_header(schema: ColumnSchema, layout: TableLayout, names: Sequence[str]) -> None:
    line, cells = layout.rows[0]
    numeric_names = {column.name for column in schema.get_features("number")}
    numeric_cells = [
        cell for name, cell in zip(names, cells, strict=False) if name in numeric_names
    ]
    text_cells = [
        cell
        for cell in numeric_cells
        if is_text_cell(cell) and cell.lower() not in ("true", "false")
    ]
    is_index_row = len(cells) > 3 and list(cells) == [str(index) for index in range(len(cells))]
    if is_index_row or (len(text_cells) > 1 and 2 * len(text_cells) > len(numeric_cells)):
        raise InputError(
            f"Line {line} contains names ({quote_values(cells, max_items=3)}), but the model "
            f"identifies columns by index, such as {quote_value(names[0])}.",
            parameter="skip",
            hint=t"Pass {format_skip(line)}.",
        )


def _resolve_passthrough(keys: Sequence[str], names: Sequence[str]) -> list[str]:
    """Resolve `keys`: each is a name, an index, or a comma-separated list of those."""
    split_keys = (part for key in keys for part in ([key] if key in names else key.split(",")))
    return list(dict.fromkeys(find_column(key, names) for key in split_keys))


def _to_raw_strings(values: pa.ChunkedArray) -> list[str | None]:
    return [None if cell is None else str(cell) for cell in values.to_pylist()]
