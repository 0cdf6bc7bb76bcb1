"""The fast path of `CsvReader` for large, regular files: pandas parses blocks on threads.

pandas parses plain numbers without creating strings, which is most of the speedup. It also
silently pads short rows and strips leading zeros, so a block that may have either is read again
as strings. Any other irregularity makes the entire file fall back to the Arrow reader.
"""

import csv
import io
import re
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from foldwise.tables import _missing, _numbers
from foldwise.tables._layout import TableLayout
from foldwise.tables._options import MAX_LINE_LENGTH
from foldwise.tables._text import Dialect, read_strings

MIN_FILE_SIZE = 16 << 20
_BLOCK_SIZE = 8 << 20
_SCAN_CHUNK_SIZE = 1 << 18
_MAX_COLUMNS = 2000
_INTEGER = re.compile(r"-?(0|[1-9]\d{0,14})")
_DECIMAL = re.compile(r"-?\d*\.?\d+([eE][+-]?\d+)?")
_TEXT = pa.large_string()


class _BlockReadConfig(NamedTuple):
    path: Path
    dialect: Dialect
    types: list[pa.DataType]
    missing_markers: frozenset[str]


def parse_large_file(
    path: Path, start: int, dialect: Dialect, layout: TableLayout, as_text: list[bool]
) -> list[pa.ChunkedArray] | None:
    """Return the columns from byte `start` as numbers or strings, or None to fall back."""
    if path.stat().st_size < MIN_FILE_SIZE or layout.width > _MAX_COLUMNS:
        return None
    rows = [record.cells for record in layout.rows if len(record.cells) == layout.width]
    columns = zip(as_text, zip(*rows, strict=True), strict=True)
    types = [_TEXT if text else _infer_type(cells) for text, cells in columns]
    if all(dtype == _TEXT for dtype in types):
        return None
    markers = _missing.MARKERS.intersection(chain(["", "?", "NA"], *rows))
    try:
        spans = list(pairwise(_find_block_offsets(path, start)))
        parsed = _read_blocks(_BlockReadConfig(path, dialect, types, markers), spans)
        if any(column is None for column in parsed):
            types = [_TEXT if column is None else column.type for column in parsed]
            del parsed
            parsed = _read_blocks(_BlockReadConfig(path, dialect, types, markers), spans)
    except ValueError, OverflowError:
        # A ragged row, a block boundary inside a quoted cell, or invalid UTF-8.
        return None
    return parsed


def _infer_type(cells: tuple[str, ...]) -> pa.DataType:
    filled = [cell for cell in cells if cell not in _missing.MARKERS]
    if filled and all(map(_INTEGER.fullmatch, filled)):
        return pa.int64()
    # If every point could be a thousands separator, type inference needs the strings.
    has_decimals = _numbers.has_decimal_points(filled)
    return pa.float64() if has_decimals and all(map(_DECIMAL.fullmatch, filled)) else _TEXT


def _find_block_offsets(path: Path, start: int) -> list[int]:
    size, offsets = path.stat().st_size, [start]
    with path.open("rb") as file:
        while file.seek(offsets[-1] + _BLOCK_SIZE) < size - _BLOCK_SIZE // 2:
            if not file.readline(MAX_LINE_LENGTH).endswith(b"\n"):
                raise ValueError(f"No line terminator within {MAX_LINE_LENGTH:,} bytes.")
            offsets.append(file.tell())
    return [*offsets, size]


def _read_blocks(
    config: _BlockReadConfig, spans: list[tuple[int, int]]
) -> list[pa.ChunkedArray | None]:
    """Return the columns, with None for each that has unexpected non-numeric cells."""
    columns = [_ColumnBuilder(dtype, len(spans)) for dtype in config.types]
    with ThreadPoolExecutor(min(pa.cpu_count(), 8)) as pool:
        for block in pool.map(lambda span: _read_block(config, *span), spans):
            for column, chunk in zip(columns, block, strict=True):
                column.append(chunk)
    return [column.to_array() for column in columns]


class _ColumnBuilder:
    """Accumulates one column. Floats are written to their final array, to avoid a second copy."""

    def __init__(self, dtype: pa.DataType, n_blocks: int) -> None:
        self.dtype, self.n_blocks = dtype, n_blocks
        self.chunks: list[pa.Array | None] = []
        self.floats, self.n_rows = np.empty(0), 0

    def append(self, chunk: pa.Array | None) -> None:
        if chunk is None or self.dtype != pa.float64():
            self.chunks.append(chunk)
            return
        stop = self.n_rows + len(chunk)
        if stop > len(self.floats):
            resized = np.empty(stop + len(chunk) * self.n_blocks * 11 // 10)
            resized[: self.n_rows] = self.floats[: self.n_rows]
            self.floats = resized
        self.floats[self.n_rows : stop] = chunk.to_numpy()
        self.n_rows = stop

    def to_array(self) -> pa.ChunkedArray | None:
        if any(chunk is None for chunk in self.chunks):
            return None
        return pa.chunked_array(self.chunks or [self.floats[: self.n_rows]], self.dtype)


def _read_block(config: _BlockReadConfig, start: int, stop: int) -> list[pa.Array | None]:
    """Return one array per column, or None for each that has unexpected non-numeric cells."""
    path, dialect, types, markers = config
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(stop - start)
    frame = pd.read_csv(
        io.BytesIO(data),
        header=None,
        sep=dialect.sep,
        quotechar=dialect.quote or '"',
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        keep_default_na=False,
        na_values={index: markers for index, dtype in enumerate(types) if dtype != _TEXT},
        low_memory=False,
    )
    arrays = [_to_arrow(frame[index], dtype) for index, dtype in zip(frame, types, strict=True)]
    reread_indices = [i for i, dtype in enumerate(types) if dtype == _TEXT and arrays[i] is None]
    padded_indices = [index for index, dtype in enumerate(types) if dtype == pa.int64()]
    if padded_indices and not _has_leading_zero(data, dialect):
        padded_indices = []
    last_column = frame.iloc[:, -1]
    may_have_short_row = last_column.hasnans or (types[-1] == _TEXT and last_column.eq("").any())
    if reread_indices or padded_indices or may_have_short_row:
        names = [str(index) for index in frame]
        selected_names = [names[index] for index in reread_indices + padded_indices] or names[-1:]
        strings = read_strings(pa.BufferReader(data), dialect, names, selected_names)
        if strings.num_rows != len(frame) or _has_empty_row(frame):
            raise ValueError("An empty row is indistinguishable from a row of missing values.")
        for index in reread_indices:
            arrays[index] = strings[names[index]].combine_chunks()
        for index in padded_indices:
            if _numbers.has_digit_codes(pc.utf8_trim_whitespace(strings[names[index]])):
                arrays[index] = None
    return arrays


def _has_empty_row(frame: pd.DataFrame) -> bool:
    rows = frame
    for index in frame:
        rows = rows[rows[index].isna() | rows[index].eq("")]
        if rows.empty:
            return False
    return True


def _to_arrow(values: pd.Series, dtype: pa.DataType) -> pa.Array | None:
    if dtype == _TEXT:
        if not isinstance(values.dtype, pd.StringDtype):
            return None
        strings = pa.array(values, _TEXT)
        return strings.combine_chunks() if isinstance(strings, pa.ChunkedArray) else strings
    if values.dtype.kind not in "if":
        return None
    if dtype == pa.float64():
        return pa.array(values.to_numpy(dtype=float))
    # A view would keep all columns of the same pandas block in memory.
    numbers = values.to_numpy(copy=True)
    if (np.abs(numbers) >= 10**15).any():
        return None
    try:
        return pa.array(numbers, from_pandas=True).cast(dtype)
    except pa.ArrowInvalid:
        return None


def _has_leading_zero(data: bytes, dialect: Dialect) -> bool:
    """Whether a cell starts with a zero and another digit. Text can give false positives."""
    buffers = np.frombuffer(b"\n" + data[:2], np.uint8), np.frombuffer(data, np.uint8)
    for codes in buffers:
        for start in range(0, len(codes), _SCAN_CHUNK_SIZE):
            chunk = codes[start : start + _SCAN_CHUNK_SIZE + 2]
            previous = chunk[:-2]
            # Line ends, tabs, spaces, quotes and the comma all come before "-" in ASCII.
            is_match = previous < ord("-")
            if dialect.sep >= "-":
                is_match |= previous == ord(dialect.sep)
            is_match &= chunk[1:-1] == ord("0")
            is_match &= chunk[2:] - ord("0") < 10
            if is_match.any():
                return True
    return False
