"""Read the data rows of a delimited file, as one table or in blocks of bounded size."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress, islice, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import format_parameter
from foldwise.errors import InputError
from foldwise.tables import _missing, _row_filter
from foldwise.tables._column_parser import ColumnParser, is_parsed
from foldwise.tables._delimited import DelimitedFile
from foldwise.tables._fast_reader import parse_large_file
from foldwise.tables._layout import find_layout, make_ragged_row_error
from foldwise.tables._names import make_unique_names
from foldwise.tables._options import MAX_CELL_LENGTH, make_long_cell_error
from foldwise.tables._table import Table
from foldwise.tables._text import Columns, is_blank, read_strings, stream_strings
from foldwise.tables._type_inference import convert_columns

_SUM_ROW_NOTE = "Skipped the last row, which is the sum of the others."


class CsvReader:
    """Validates a delimited file and selects its data rows, appending to `notes`.

    Call `read_table`, or else `scan_rows` once and then `iter_blocks` any number of times.
    `header=None` detects the header.
    """

    def __init__(self, file: DelimitedFile, header: bool | None, notes: list[str]) -> None:
        self._file, self._notes = file, notes
        self.layout = find_layout(file.sample, header, notes)
        cells = self.layout.header or [""] * self.layout.width
        labels = ["" if is_blank(cell) else cell for cell in cells]
        self.names = make_unique_names(labels, notes)
        self._labels = dict(zip(self.names, labels, strict=True))
        self._is_data = np.empty(0, dtype=bool)
        self._are_quotes_checked = False

    def read_table(self) -> Table:
        """Read all rows as a single block, and infer the column types."""
        file, options = self._file, self._file.options
        columns, flags = self._scan_block(self._read_columns(), 0)
        if not (is_data := _row_filter.find_data_rows(flags, self._notes)).all():
            mask = pa.array(is_data)
            for name in columns:  # One at a time, to free each original.
                columns[name] = columns[name].filter(mask)
        name, *others = columns
        if not others and not options.sep and re.search(r"[\t;|]", name):
            raise InputError(
                f"The file was parsed as the single column {quote_value(name)}.",
                parameter="sep",
                hint=t"Pass its separator as {format_parameter('sep')}.",
            )
        declared_numbers = set(compress(self.names, file.is_numeric))
        table = convert_columns(columns, options, file.prefer_decimal_comma, declared_numbers)
        if _row_filter.has_sum_row(frame := table.frame, lambda _: [frame]):
            self._notes.append(_SUM_ROW_NOTE)
            table = replace(table, frame=frame.iloc[:-1].copy())
        sep = options.sep or (";" if file.prefer_decimal_comma else file.dialect.sep)
        has_header = self.layout.header is not None
        return replace(table, options=replace(table.options, header=has_header, sep=sep))

    def scan_rows(self) -> None:
        """Validate the file, and select the same rows as `read_table`, plus inner empty rows.

        The empty rows keep per-row output aligned with the file.
        """
        block_flags, n_rows = [], 0
        last_blocks = deque[tuple[int, pa.Table]](maxlen=2)
        for block in self._stream_blocks():
            _, flags = self._scan_block(dict(zip(self.names, block.columns, strict=True)), n_rows)
            block_flags.append(flags)
            if not flags.is_empty.all():
                last_blocks.append((n_rows, block))
            n_rows += block.num_rows
        flags = _row_filter.RowFlags(*map(np.concatenate, zip(*block_flags, strict=True)))
        self._is_data = is_data = _row_filter.find_data_rows(flags, self._notes)
        end = n_rows - int(is_data[::-1].argmax())
        last_rows = [block.slice(end - 1 - start, 1) for start, block in last_blocks if start < end]
        if last_rows and self._is_sum_row(last_rows[-1]):
            self._notes.append(_SUM_ROW_NOTE)
            is_data[end - 1] = False
            end = n_rows - int(is_data[::-1].argmax())
        is_data[:end] |= flags.is_empty[:end]
        if n_inner := int(flags.is_empty[:end].sum()):
            count = format_count(n_inner, "empty row")
            self._notes.append(f"Kept {count}, with every value missing.")
        if n_trailing := int(flags.is_empty[end:].sum()):
            self._notes.append(f"Skipped {format_count(n_trailing, 'empty row')} at the end.")

    def iter_blocks(self) -> Iterator[pa.Table]:
        """Yield the rows that `scan_rows` selected, as strings."""
        start = 0
        for block in self._stream_blocks():
            mask, start = self._is_data[start : start + block.num_rows], start + block.num_rows
            yield block if mask.all() else block.filter(mask)

    def _read_columns(self) -> Columns:
        file, start = self._file, self._get_line_offset(self.layout.rows[0].line)
        text_columns = file.options.get_text_columns(self.names)
        as_text = [name in text_columns or bool(file.options.missing) for name in self.names]
        if not (columns := parse_large_file(file.path, start, file.dialect, self.layout, as_text)):
            with self._open_stream(start) as stream:
                columns = read_strings(stream, file.dialect, self.names).columns
        return dict(zip(self.names, columns, strict=True))

    def _stream_blocks(self) -> Iterator[pa.Table]:
        # With one column, an empty line is an empty cell, unless it replaces a skipped line.
        keep_empty = self.layout.width == 1 and not self._file.options.skip
        with self._open_stream(self._get_line_offset(self._find_first_line())) as stream:
            yield from stream_strings(
                stream, self._file.dialect, self.names, keep_empty_lines=keep_empty
            )

    def _find_first_line(self) -> int:
        """Return the first line of data, including leading empty rows that the layout omits."""
        line = first_line = self.layout.rows[0].line
        records = takewhile(lambda record: record.line < first_line, self._file.read_records())
        for record in reversed(list(records)):
            if len(record.cells) != self.layout.width or not all(map(is_blank, record.cells)):
                # Without a header, this is a title, and the empty rows after it are not data.
                return first_line if self.layout.header is None else line
            line = record.line
        return line

    def _get_line_offset(self, line: int) -> int:
        """Return the byte offset of the one-based `line`."""
        with self._file.path.open(encoding="utf-8", newline="") as file:
            return sum(len(text.encode()) for text in islice(file, line - 1))

    @contextmanager
    def _open_stream(self, start: int) -> Iterator[pa.NativeFile]:
        """Open the file at byte `start`, and convert Arrow's parse errors to `InputError`."""
        try:
            with pa.OSFile(str(self._file.path)) as stream:
                stream.seek(start)
                yield stream
        except pa.ArrowInvalid as error:
            width, first_line = self.layout.width, self.layout.rows[0].line
            for record in self._file.read_records():  # Arrow's error lacks the line number.
                is_ragged = len(record.cells) != width and not all(map(is_blank, record.cells))
                if is_ragged and record.line >= first_line:
                    raise make_ragged_row_error(record, width) from None
            raise InputError(
                f"The file cannot be parsed ({quote_value(error)}).",
                hint=t"Check {format_parameter('sep')} and {format_parameter('quote')}.",
            ) from None

    def _scan_block(self, columns: Columns, first_row: int) -> tuple[Columns, _row_filter.RowFlags]:
        """Validate a block, and return its used columns and the flags of its rows."""
        for values in columns.values():
            if is_parsed(values):
                continue
            _check_cell_lengths(values, first_row)
            if not self._are_quotes_checked and any(map(_has_line_break, values.chunks)):
                # An unmatched quote can merge rows without changing the field count.
                for _ in self._file.read_records(strict=True):
                    pass
                self._are_quotes_checked = True
        columns = self._drop_empty_columns(columns)
        data_labels = self._file.options.not_missing
        return columns, _row_filter.compute_row_flags(columns, self._labels, data_labels)

    def _drop_empty_columns(self, columns: Columns) -> Columns:
        """Omit the unnamed columns that contain only whitespace and separators, unless all do."""
        return {
            name: values
            for name, values in columns.items()
            if self._labels[name]
            or not _row_filter.find_blank_cells(values, strip_separators=True).all()
        } or columns

    def _is_sum_row(self, last_row: pa.Table) -> bool:
        """Apply `has_sum_row` to strings, with the number formats of the first rows."""
        options = self._file.options
        n_previous = min(int(self._is_data.sum()) - 1, _row_filter.SUM_SAMPLE_ROWS)
        rows = pa.concat_tables([next(self.iter_blocks()).slice(0, n_previous), last_row])
        columns = self._drop_empty_columns(dict(zip(self.names, rows.columns, strict=True)))
        default = options.decimal or ("," if self._file.prefer_decimal_comma else ".")
        parsers = {name: ColumnParser(name, "number", options) for name in columns}

        def parse_column(name: str, values: pa.ChunkedArray) -> np.ndarray:
            cells, parser = _missing.mask_cells(values, options.missing), parsers[name]
            return parser.parse_chunk(cells, parser.majority or default).to_numpy()

        def read_chunks(names: list[str]) -> Iterator[pd.DataFrame]:
            for block in self.iter_blocks():
                yield pd.DataFrame({name: parse_column(name, block[name]) for name in names})

        sample = {}
        for name, parser in parsers.items():
            parser.scan_chunk(cells := _missing.mask_cells(columns[name], options.missing))
            is_numeric = 2 * max(parser.parsed_counts.values()) > parser.filled_count
            sample[name] = parse_column(name, cells) if is_numeric else cells.to_numpy()
        return _row_filter.has_sum_row(pd.DataFrame(sample), read_chunks)


def _check_cell_lengths(cells: pa.ChunkedArray, first_row: int) -> None:
    if cells.nbytes > MAX_CELL_LENGTH and pc.max(pc.binary_length(cells)).as_py() > MAX_CELL_LENGTH:
        lengths = pc.utf8_length(cells).to_numpy()
        if lengths.max() > MAX_CELL_LENGTH:
            raise make_long_cell_error(f"Row {first_row + lengths.argmax() + 1:,}")


def _has_line_break(strings: pa.Array) -> bool:
    """Search the data buffer, which is much faster than searching each cell."""
    return b"\n" in bytes(strings.buffers()[2] or b"")
