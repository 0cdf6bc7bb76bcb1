"""Writes an exported script without replacing a user's file."""

import re
from pathlib import Path

from foldwise._utils.files import open_atomic
from foldwise._utils.output_records import get_output_status, record_output
from foldwise.errors import InputError

_FIRST_LINE = re.compile(rb'"""Rebuilds the \w+ that foldwise chose')


def write_script(script: str, path: Path) -> None:
    """Write `script`, unless `path` holds something other than an unmodified exported script."""
    status = get_output_status(path, "export")
    if status == "modified" or (status == "unknown" and not _is_exported_script(path)):
        raise InputError(
            f"path={str(path)!r} exists and is not an unmodified exported script, so it was not "
            "replaced.",
            parameter="path",
            hint="Pass another path, or delete the file.",
        )
    with open_atomic(path) as file:
        file.write(script.encode())
    record_output(path, "export")


def _is_exported_script(path: Path) -> bool:
    with path.open("rb") as file:
        return bool(_FIRST_LINE.match(file.read(100)))
