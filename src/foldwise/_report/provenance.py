"""The command line and library versions needed to reproduce a run, with secrets redacted."""

import platform
import shlex
from collections.abc import Sequence
from contextlib import suppress

from foldwise import __version__
from foldwise._utils.urls import redact_url

# Libraries whose version can affect scores.
_LIBRARIES = ["scikit-learn", "numpy", "scipy", "pandas", "numba", "skrub", "optuna"]
_LIBRARIES += ["lightgbm", "catboost", "xgboost", "xgboost-cpu"]


def format_command_line(arguments: Sequence[str]) -> str:
    return shlex.join(["foldwise", *map(redact_url, arguments)])


def get_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"foldwise": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
