"""The checkpoint file format. Invalid files are rejected without modification."""

import io
import json
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from foldwise.errors import CheckpointError

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"fold")
_LOCK_TIMEOUT = 60

_SCHEMA = (
    # Draws that a resumed call must repeat: root seeds, unseeded splits, generator states.
    "CREATE TABLE draws (key TEXT PRIMARY KEY, value BLOB NOT NULL)",
    # One set of data, splits and scorers. `about` is JSON.
    "CREATE TABLE runs (key TEXT PRIMARY KEY, about TEXT NOT NULL)",
    # Equal candidates have the same `result`. `params` is JSON, and for display only.
    "CREATE TABLE candidates (run TEXT, key TEXT, result TEXT NOT NULL, estimator TEXT NOT NULL,"
    " params TEXT NOT NULL, PRIMARY KEY (run, key))",
    "CREATE TABLE results (result TEXT, split TEXT, value BLOB NOT NULL,"
    " PRIMARY KEY (result, split)) WITHOUT ROWID",
)


class CheckpointStore:
    """A connection to a checkpoint. Every failure is a `CheckpointError` that names the file."""

    def __init__(self, path: str | os.PathLike[str], *, write: bool) -> None:
        self.path = Path(path).expanduser().absolute()
        with self._translate_errors():
            if write:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            elif not self.path.exists():
                raise CheckpointError(f"There is no checkpoint at {self.path}. Check the path.")
            self._db = sqlite3.connect(
                format_sqlite_uri(self.path, "mode=rwc" if write else self._get_read_mode()),
                uri=True,
                timeout=_LOCK_TIMEOUT,
                isolation_level=None,
                check_same_thread=False,
            )
            try:
                self._initialize_database(write)
            except BaseException:
                self._db.close()
                raise

    def read(self, query: str, *values: Any) -> list[Any]:
        with self._translate_errors():
            return self._db.execute(query, values).fetchall()

    def write(self, statement: str, rows: list[tuple[Any, ...]]) -> None:
        """Write rows in one transaction, which survives the process once this returns."""
        with self._translate_errors(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.executemany(statement, rows)

    def unpack_record(self, value: bytes) -> tuple[Any, dict[str, np.ndarray]]:
        """Decode the output of `pack_record`."""
        body = value[4:]
        if zlib.crc32(body).to_bytes(4) != value[:4]:
            raise self._make_corruption_error("a record fails its checksum")
        header, _, payload = body.partition(b"\n")
        names, record = json.loads(header)
        stream = io.BytesIO(payload)
        return record, {name: np.load(stream, allow_pickle=False) for name in names}

    def close(self) -> None:
        self._db.close()

    def _get_read_mode(self) -> str:
        if os.access(self.path.parent, os.W_OK) and os.access(self.path, os.W_OK):
            return "mode=rw"  # lets SQLite remove its -wal and -shm files
        return "mode=ro" if Path(f"{self.path}-wal").exists() else "immutable=1"

    def _initialize_database(self, write: bool) -> None:
        db = self._db
        # SQLite treats a one-byte file as empty.
        if write and db.execute("PRAGMA page_count").fetchone() == (0,):
            db.execute("PRAGMA synchronous = OFF")  # There is nothing to lose yet.
            with db:
                db.execute("BEGIN IMMEDIATE")  # Clones in an outer loop may race to create it.
                if not self.path.stat().st_size:
                    for statement in _SCHEMA:
                        db.execute(statement)
                    db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                else:
                    db.rollback()
        if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
            raise self._make_format_error()
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise CheckpointError(
                f"{self.path} has checkpoint format {version}, and this foldwise reads format "
                f"{FORMAT_VERSION}. Upgrade foldwise, or choose another path."
            )
        if (integrity := db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise self._make_corruption_error(" ".join(integrity.split()))
        if write:
            self._use_write_ahead_log()

    def _use_write_ahead_log(self) -> None:
        """Enable fast commits and concurrent reads. SQLite does not wait for this lock."""
        for _ in range(100):
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
                break
            time.sleep(0.02)
        self._db.execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            name = getattr(error, "sqlite_errorname", "")
            if name == "SQLITE_NOTADB":
                raise self._make_format_error() from error
            if name.startswith("SQLITE_CORRUPT") or name == "SQLITE_ERROR":
                raise self._make_corruption_error(str(error)) from error
            is_disk_full = name.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            raise CheckpointError(
                f"Cannot use the checkpoint {self.path}: {error}. "
                + (
                    "The disk may be full. Free some space"
                    if is_disk_full
                    else "Check its permissions"
                )
                + ", then repeat the call: results that were saved are kept."
            ) from error

    def _make_format_error(self) -> CheckpointError:
        return CheckpointError(
            f"{self.path} is not a foldwise checkpoint, and was not modified. Choose another path."
        )

    def _make_corruption_error(self, detail: str) -> CheckpointError:
        return CheckpointError(
            f"The checkpoint {self.path} is damaged ({detail}), and was not modified. "
            "Restore a copy, or choose another path to start again."
        )


def format_sqlite_uri(path: PurePath, query: str) -> str:
    """Return the URI of the absolute `path`, with an empty authority.

    `Path.as_uri` makes the server of a UNC path the authority, which SQLite rejects.
    """
    encoded_path = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{encoded_path.removeprefix('/')}?{query}"


def pack_record(record: Any, arrays: Mapping[str, np.ndarray] | None = None) -> bytes:
    """Encode a record as a CRC-32, a line of JSON and arrays in NumPy's format. No pickles."""
    stream = io.BytesIO()
    stream.write(json.dumps([list(arrays or ()), record]).encode() + b"\n")
    for array in (arrays or {}).values():
        np.save(stream, array, allow_pickle=False)
    body = stream.getvalue()
    return zlib.crc32(body).to_bytes(4) + body
