"""Distinguishes foldwise's output files from files that contain user data.

The SHA-256 of each output is recorded in the user's cache directory, under a hash of its path.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from platformdirs import user_cache_path

from foldwise._utils.files import get_fallback_directory, is_writable_directory

OutputStatus = Literal["replaceable", "modified", "unknown"]


def get_output_status(path: Path, writer: str) -> OutputStatus:
    """Compare the file at `path` with what `writer` last wrote there.

    An absent or empty file is "replaceable" too. A file without a record is "unknown".
    """
    if not os.path.isfile(path) or not path.stat().st_size:
        return "replaceable"
    try:
        recorded_digest = _get_record_path(path, writer).read_bytes()
        return "replaceable" if recorded_digest == _hash_file(path) else "modified"
    except OSError:
        return "unknown"


def record_output(path: Path, writer: str) -> None:
    """Record that `writer` wrote the file at `path`. On failure, its status stays "unknown"."""
    with suppress(OSError):
        record_path = _get_record_path(path, writer)
        record_path.parent.mkdir(parents=True, exist_ok=True)
        record_path.write_bytes(_hash_file(path))


def _get_record_path(path: Path, writer: str) -> Path:
    cache_directory = user_cache_path("foldwise", appauthor=False)
    if not (cache_directory.is_absolute() and is_writable_directory(cache_directory)):
        cache_directory = get_fallback_directory()
    path_hash = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()
    return cache_directory / "outputs" / f"{writer}-{path_hash}"


def _hash_file(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
