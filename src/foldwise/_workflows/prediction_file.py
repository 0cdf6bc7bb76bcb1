"""Validates the destination of `foldwise predict`, and writes its CSV."""

import math
import sys
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import BinaryIO

import pandas as pd

from foldwise._utils.files import open_atomic
from foldwise._utils.output_records import get_output_status, record_output
from foldwise._workflows.run_directory import RunDirectory, format_csv
from foldwise.errors import InputError

_OTHER_FORMATS = (".parquet", ".xlsx", ".xls", ".json", ".jsonl", ".tsv", ".arff", ".ods")
_ARCHIVE_FORMATS = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar")


def check_destination(out: Path, inputs: Mapping[str, Path]) -> None:
    """Raise InputError if `out` is invalid, an input or a run's file."""
    quoted_path, resolved_path = repr(str(out)), out.resolve()
    if resolved_path.is_dir():
        raise InputError(f"--out must be a file, but {quoted_path} is a directory.")
    if not resolved_path.parent.is_dir():
        raise InputError(f"The directory of --out {quoted_path} does not exist. Create it first.")
    for description, path in inputs.items():
        if resolved_path.exists() and path.exists() and resolved_path.samefile(path):
            raise InputError(f"--out {quoted_path} is {description}. Pass another path.")
    if RunDirectory(resolved_path.parent).is_reserved_name(resolved_path.name):
        raise InputError(f"--out {quoted_path} is reserved by a run directory. Pass another path.")
    if out.suffix.lower() in (*_OTHER_FORMATS, *_ARCHIVE_FORMATS):
        raise InputError(
            f"Predictions are written as CSV, but --out ends in {out.suffix}. Use .csv."
        )


def write_csv(chunks: Iterable[pd.DataFrame], out: Path | None) -> None:
    """Write `chunks` atomically to `out`, or to standard output if it is None."""
    if out is None:
        _write_chunks(chunks, sys.stdout.buffer)
        return
    if out.exists() and not out.is_file():  # Do not replace a pipe or device.
        with out.open("wb") as stream:
            _write_chunks(chunks, stream)
        return
    with open_atomic(out.resolve()) as file:
        _write_chunks(chunks, file)
        if get_output_status(out, "predict") != "replaceable" and not _has_same_content(out, file):
            raise InputError(
                f"--out {str(out)!r} exists and is not an unmodified output of foldwise predict, "
                "so it was not replaced. Pass another path, or delete the file."
            )
    record_output(out, "predict")


def _has_same_content(path: Path, new_file: BinaryIO) -> bool:
    """Whether replacing `path` loses nothing: it equals the last columns, up to rounding."""
    new_file.seek(0)
    with path.open("rb") as old_file:
        return all(
            _are_equal_cells(old_cell, new_cell)
            for old_line, new_line in zip_longest(old_file, new_file, fillvalue=b"")
            if old_line != new_line
            for old_cell, new_cell in _align_cells(old_line, new_line)
        )


def _align_cells(old_line: bytes, new_line: bytes) -> Iterable[tuple[bytes, bytes]]:
    """Pair the cells of `old_line` with the last of `new_line`, which may add identifiers."""
    old_cells = old_line.split(b",")
    return zip_longest(old_cells, new_line.split(b",")[-len(old_cells) :], fillvalue=b"\n")


def _are_equal_cells(old_cell: bytes, new_cell: bytes) -> bool:
    if old_cell == new_cell:
        return True
    try:  # Only floats at full precision can differ by rounding.
        is_computed = all(b"." in cell and len(cell) > 12 for cell in (old_cell, new_cell))
        return is_computed and math.isclose(float(old_cell), float(new_cell), rel_tol=1e-12)
    except ValueError:
        return False


def _write_chunks(chunks: Iterable[pd.DataFrame], file: BinaryIO) -> None:
    for index, chunk in enumerate(chunks):
        file.write(format_csv(chunk, header=not index).encode(errors="backslashreplace"))
    file.flush()
