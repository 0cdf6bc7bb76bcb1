"""The run directory: a command's checkpoint, results and run record."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise._report.file_names import (
    EXPLORE_HTML,
    EXPLORE_JSON,
    MODEL_FILES,
    RECORD_FILE,
    RESULT_FILES,
    SUMMARY_FILE,
    OutputFiles,
)
from foldwise._utils.files import open_atomic
from foldwise._utils.urls import redact_url
from foldwise.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

RUNS_DIRECTORY = Path("foldwise-runs")
BACKUP_DIRECTORY = "earlier"  # has a subdirectory for each replaced set of results

_VERSION_KEY, _FORMAT_VERSION = "foldwise_run", 1
_TEMPORARY_SUFFIX = ".foldwise-unfinished"
# Text that a spreadsheet evaluates as a formula. A plain number or a single sign is safe.
_FORMULA = re.compile(r"(?![+-][0-9.]*(e[+-]?[0-9]+)?\Z)(\s*[=+\-@]|[\t\r])")


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @classmethod
    def from_options(cls, out: Path | None, command: str, data: str, run_key: str) -> RunDirectory:
        """Validate the directory `out`, or the default one, and back up user files in it."""
        name = Path(redact_url(data)).name.split(".")[0]
        stem = re.sub(r"[^\w-]+", "-", name)[:40].strip("-") or "data"
        digest = sha256(f"({data!a}, {run_key})".encode()).hexdigest()[:6]
        default_path = RUNS_DIRECTORY / f"{stem}-{command}-{digest}"
        run_directory = cls(default_path if out is None else out.expanduser())
        run_directory.check_usable()
        run_directory.back_up_user_files()
        return run_directory

    @property
    def checkpoint(self) -> Path:
        from foldwise._engine.checkpoint.reader import CHECKPOINT_FILENAME

        return self.path / CHECKPOINT_FILENAME

    def check_usable(self) -> None:
        """Raise InputError unless the path is a run directory, empty or nonexistent."""
        with self._wrap_os_errors():
            if not self.path.exists() or self.read_record() is not None:
                return
            if not self.path.is_dir():
                raise InputError(f"--out must be a directory, but {str(self.path)!r} is a file.")
            is_explored = (self.read_json(EXPLORE_JSON) or {}).get("command") == "explore"
            names = {file.name for file in self.path.iterdir()}
            names -= {EXPLORE_JSON, EXPLORE_HTML, BACKUP_DIRECTORY} if is_explored else set()
            if any(not name.endswith(_TEMPORARY_SUFFIX) for name in names):
                raise InputError(
                    f"{str(self.path)!r} contains files that foldwise did not create, and was not "
                    "modified. Pass a new or empty directory as --out."
                )

    def back_up_user_files(self) -> None:
        """Back up user-written files that a command may replace.

        A command writes its JSON record last, so a newer file was edited or added afterwards.
        """
        record_names = dict.fromkeys(RESULT_FILES + MODEL_FILES, RECORD_FILE)
        with self._wrap_os_errors():
            for name, record_name in (record_names | {EXPLORE_HTML: EXPLORE_JSON}).items():
                path, record_path = self.path / name, self.path / record_name
                if not path.is_file():
                    continue
                if not record_path.exists() or path.stat().st_mtime > record_path.stat().st_mtime:
                    backup_path = self._get_backup_path(name)
                    backup_path.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy2(path, backup_path)

    def _get_backup_path(self, name: str) -> Path:
        modified_time = datetime.fromtimestamp((self.path / name).stat().st_mtime)
        return self.path / BACKUP_DIRECTORY / f"{modified_time:%Y%m%d-%H%M%S.%f}-modified" / name

    def _remove_backup(self, name: str) -> None:
        """Remove the backup of the current version of `name`, and its directory if empty."""
        backup_path = self._get_backup_path(name)
        with suppress(OSError):
            backup_path.unlink()
            backup_path.parent.rmdir()

    def is_reserved_name(self, name: str) -> bool:
        """Whether this is a run directory and some command writes a file `name` in it."""
        names = (*RESULT_FILES, *MODEL_FILES, RECORD_FILE, EXPLORE_JSON, EXPLORE_HTML)
        is_reserved = name.lower() in names or name.lower().startswith(self.checkpoint.name)
        return is_reserved and self.read_record() is not None

    def read_record(self) -> dict[str, Any] | None:
        """Return the last command's run record, or None if this is not a run directory."""
        record = self.read_json(RECORD_FILE)
        return record if record and record.pop(_VERSION_KEY, None) == _FORMAT_VERSION else None

    def read_json(self, name: str) -> dict[str, Any] | None:
        try:
            content = json.loads((self.path / name).read_bytes())
        except OSError, ValueError:
            return None
        return content if isinstance(content, dict) else None

    def write_record(self, record: Mapping[str, Any]) -> None:
        text = json.dumps({_VERSION_KEY: _FORMAT_VERSION, **record}, indent=2)
        self.write_files({RECORD_FILE: text + "\n"})

    def write_files(self, files: OutputFiles) -> None:
        with self._wrap_os_errors():
            self.path.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            text = content if isinstance(content, str) else format_csv(content)
            with open_atomic(self.path / name) as file:
                file.write(text.encode(errors="backslashreplace"))

    def replace_outputs(self, outputs: OutputFiles) -> None:
        """Write `outputs`, and remove stale output files of an earlier command."""
        self.write_files(outputs)
        self.remove_files(set(RESULT_FILES) - set(outputs))

    def back_up_results(self, command_line: str) -> Path | None:
        """Back up the results of a different command line, and return the backup path."""
        summary = self.read_json(SUMMARY_FILE)
        if summary is None or summary.get("command_line") == command_line:
            return None
        names = RESULT_FILES + (MODEL_FILES if "ensemble" in summary else [])
        with self._wrap_os_errors():
            modified_time = datetime.fromtimestamp((self.path / SUMMARY_FILE).stat().st_mtime)
            backup_path = self.path / BACKUP_DIRECTORY / f"{modified_time:%Y%m%d-%H%M%S.%f}"[:-3]
            if (backup_path / SUMMARY_FILE).exists():
                return None
            backup_path.mkdir(parents=True, exist_ok=True)
            # The summary is copied last, and marks the backup as complete.
            for name in sorted(names, key=lambda name: name == SUMMARY_FILE):
                if (self.path / name).exists():
                    shutil.copy2(self.path / name, backup_path)
                    self._remove_backup(name)  # The copy makes it redundant.
        return backup_path

    def remove_files(self, names: Iterable[str]) -> None:
        with self._wrap_os_errors():
            for name in names:
                (self.path / name).unlink(missing_ok=True)

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(
                f"Cannot write the run directory {str(self.path)!r}: {error.strerror}. "
                "Check its permissions and the free disk space, or change --out."
            ) from error


def format_csv(table: pd.DataFrame, header: bool = True) -> str:
    """Format `table` as CSV, prefixing spreadsheet formulas with an apostrophe."""
    table = table.rename(columns=_escape_formula)
    for name in table.select_dtypes(exclude=["number", "bool", "datetime"]):
        table[name] = table[name].astype(object).map(_escape_formula, na_action="ignore")
    # With this line terminator, a carriage return inside a cell is quoted too.
    return table.to_csv(index=False, header=header, lineterminator="\r\n")


def _escape_formula(cell: object) -> str:
    text = str(cell)
    return f"'{text}" if _FORMULA.match(text) else text
