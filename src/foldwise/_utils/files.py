"""Writable directories and atomic file writes."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

from foldwise.errors import InputError


def is_writable_directory(directory: Path) -> bool:
    """Return whether `directory` is writable or can be created."""
    nearest = next(filter(os.path.exists, (directory, *directory.absolute().parents)))
    return os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK)


def get_fallback_directory() -> Path:
    """Return a private, persistent temporary directory, for use when the home is read-only."""
    if sys.platform == "win32":  # The temporary directory is per user.
        return Path(tempfile.gettempdir(), "foldwise-cache")
    uid = os.geteuid()
    directory = Path(tempfile.gettempdir(), f"foldwise-cache-{uid}")
    directory.mkdir(0o700, exist_ok=True)
    # Another user could have created the directory, or could replace it.
    status, parent_status = directory.lstat(), directory.parent.stat()
    is_private = (
        stat.S_ISDIR(status.st_mode) and status.st_uid == uid and not status.st_mode & 0o077
    )
    is_parent_safe = parent_status.st_mode & stat.S_ISVTX or not parent_status.st_mode & 0o022
    if not (is_private and is_parent_safe and parent_status.st_uid in (0, uid)):
        raise PermissionError(f"{directory} is not private")
    return directory


def configure_library_directories() -> None:
    """Point libraries at the fallback directory if their default ones are not writable.

    Otherwise importing skrub fails, and Matplotlib rebuilds its font cache in every process.
    """
    home, environ = Path(os.path.expanduser("~")), os.environ
    defaults = {
        "SKB_DATA_DIRECTORY": [home / "skrub_data"],
        "MPLCONFIGDIR": [
            Path(environ.get("XDG_CONFIG_HOME") or home / ".config", "matplotlib"),
            Path(environ.get("XDG_CACHE_HOME") or home / ".cache", "matplotlib"),
        ],
    }
    for name, directories in defaults.items():
        if name not in environ and not all(map(is_writable_directory, directories)):
            with suppress(OSError):
                environ[name] = str(get_fallback_directory() / name.lower())


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    temporary_path = path.parent / f"{uuid4().hex}.foldwise-unfinished"
    try:
        file = temporary_path.open("xb+")
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {str(path)!r}: {error.strerror}.",
            hint="Check that its directory exists, the permissions and the free disk space.",
        ) from error
