"""Checks that the installed library versions can load a saved model's fitted objects."""

import platform
import re
from collections.abc import Collection
from importlib import import_module, metadata

from foldwise import __version__
from foldwise.auto._optional import describe_missing_library, find_unavailable_families
from foldwise.errors import InputError

_CORE_LIBRARIES = ("scikit-learn", "skops", "numpy", "scipy", "pandas")
_LIBRARY_BY_CLASS = {
    "DatetimeEncoder": "skrub",
    "LightGBMEstimator": "lightgbm",
    "CatBoostEstimator": "catboost",
    "XGBoostEstimator": "xgboost",
}
# Their objects are stored attribute by attribute, and any minor release may change those.
_SAME_MINOR = ("scikit-learn", "skrub")
# These have formats of their own, which later releases read.
_BACKWARD_COMPATIBLE = ("skops", "lightgbm", "catboost", "xgboost")


def get_library_versions(class_names: Collection[str]) -> dict[str, str]:
    """Return the installed versions of the libraries that a model of these classes uses."""
    used = [library for name, library in _LIBRARY_BY_CLASS.items() if name in class_names]
    libraries = {name: _get_installed_version(name) for name in (*_CORE_LIBRARIES, *used)}
    return {"foldwise": __version__, "python": platform.python_version(), **libraries}


def require_libraries(saved: dict[str, str]) -> None:
    """Raise `InputError` if `saved` names an optional library that is not installed."""
    for name in find_unavailable_families(saved):
        raise InputError(f"The saved model needs {name}, but {describe_missing_library(name)}")


def find_version_mismatches(saved: dict[str, str]) -> list[tuple[str, str, str]]:
    """Return (library, saved version, installed version) for each incompatible library.

    Raises `InputError` if `saved` names an optional library that is not installed.
    """
    require_libraries(saved)
    mismatches = []
    for name in (name for name in (*_SAME_MINOR, *_BACKWARD_COMPATIBLE) if name in saved):
        expected, installed = saved[name], _get_installed_version(name)
        if _parse_version(installed) < _parse_version(expected) or (
            name in _SAME_MINOR and _parse_version(installed) != _parse_version(expected)
        ):
            mismatches.append((name, expected, installed))
    return mismatches


def _get_installed_version(library: str) -> str:
    if library == "xgboost":  # Several distributions provide it, such as xgboost-cpu.
        return str(import_module(library).__version__)
    return metadata.version(library)


def _parse_version(version: str) -> tuple[int, int]:
    # The string is shown in a shell command, so accept only a version number.
    if not (parts := re.fullmatch(r"(\d+)\.(\d+)[\w.+]{0,60}", version, re.ASCII)):
        raise ValueError(f"Expected a version number, got {version!r}.")
    return int(parts[1]), int(parts[2])
