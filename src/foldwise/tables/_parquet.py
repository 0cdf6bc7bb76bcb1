"""Read Parquet files, enforcing the size limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from foldwise._utils.formatting import quote_value
from foldwise.errors import InputError
from foldwise.tables._coercion import parse_text, to_strings
from foldwise.tables._names import find_column
from foldwise.tables._options import (
    MAX_CELL_LENGTH,
    ReadOptions,
    check_size,
    check_width,
    make_long_cell_error,
    make_no_rows_error,
)
from foldwise.tables._table import Table, as_table

_BATCH_ROWS = 8192


def read_parquet(path: Path, options: ReadOptions) -> Table:
    """Read a Parquet file. Columns keep their stored types."""
    with _open_parquet(path) as file:
        # Run-length encoded values are tiny on disk, but need at least a byte each in memory.
        check_size(file.metadata.num_rows * file.metadata.num_columns, options.max_size)
        table = pa.Table.from_batches(_read_batches(file, options.max_size), file.schema_arrow)
    for name, values in zip(table.column_names, table.columns, strict=True):
        is_text = pa.types.is_string(values.type) or pa.types.is_large_string(values.type)
        if is_text and (pc.max(pc.utf8_length(values)).as_py() or 0) > MAX_CELL_LENGTH:
            raise make_long_cell_error(f"Column {quote_value(name)}")
    frame = table.to_pandas(date_as_object=False)
    # The index goes first, so that the last column remains the default target.
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    return _apply_options(
        as_table(frame.reset_index(index_names) if index_names else frame), options
    )


def read_parquet_names(path: Path) -> list[str]:
    with _open_parquet(path) as file:
        return [*file.schema_arrow.names, *_get_range_indexes(file.schema_arrow)]


def iter_parquet_blocks(path: Path) -> Iterator[pa.Table]:
    """Yield blocks of rows, with strings as `large_string`, like the delimited reader."""
    with _open_parquet(path) as file:
        range_indexes, start = _get_range_indexes(file.schema_arrow), 0
        for batch in file.iter_batches(batch_size=_BATCH_ROWS):
            rows = slice(start, start := start + batch.num_rows)
            columns = [*map(_normalize_array, batch.columns)]
            columns += [pa.array(index[rows]) for index in range_indexes.values()]
            yield pa.table(columns, [*batch.schema.names, *range_indexes])


def _get_range_indexes(schema: pa.Schema) -> dict[str, range]:
    """pandas stores a named `RangeIndex` in the metadata, and not as a column."""
    return {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", ())
        if isinstance(index, dict) and index["name"] not in (None, *schema.names)
    }


def _normalize_array(values: pa.Array) -> pa.Array:
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    is_text = pa.types.is_string(values.type) or pa.types.is_string_view(values.type)
    return values.cast(pa.large_string()) if is_text else values


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path) as file:
            check_width(file.metadata.num_columns)
            if not file.metadata.num_rows:
                raise make_no_rows_error()
            yield file
    except (pa.ArrowException, OSError) as error:
        raise InputError(
            f"The Parquet file is truncated or corrupt ({quote_value(error)}).",
            hint="Download or write it again.",
        ) from None


def _apply_options(table: Table, options: ReadOptions) -> Table:
    """Apply `missing`, `as_text` and `as_number` by converting the affected columns again."""
    frame = table.frame
    names = list(frame.columns)
    as_text = {find_column(key, names) for key in options.as_text}
    as_number = {find_column(key, names) for key in options.as_number}
    for name in names:
        if options.missing:
            frame[name] = frame[name].mask(to_strings(frame[name]).isin(options.missing))
        if name in as_text:
            frame[name] = to_strings(frame[name]).astype(str)
        elif name in as_number:
            number_options = ReadOptions(decimal=options.decimal, as_number=[0])
            frame[name] = parse_text(frame[name], number_options).frame[name]
    return replace(table, options=replace(options.conventions, known_numbers=sorted(as_number)))


def _read_batches(file: pq.ParquetFile, max_size: int) -> list[pa.RecordBatch]:
    batches, size = [], 0
    for batch in file.iter_batches(batch_size=_BATCH_ROWS):
        size += batch.nbytes
        check_size(size, max_size)
        batches.append(batch)
    return batches
