"""Detects the model families whose optional library is not installed."""

from collections.abc import Iterable
from importlib.util import find_spec

#: Each name is a family, a module and a distribution. foldwise depends on CatBoost where it has a
#: build, so only its absence gets a note.
EXPECTED_FAMILIES = ("catboost",)
_OPTIONAL_FAMILIES = (*EXPECTED_FAMILIES, "xgboost")


def find_unavailable_families(families: Iterable[str]) -> list[str]:
    """Return those of `families` whose library is not installed, without importing any."""
    return [name for name in families if name in _OPTIONAL_FAMILIES and find_spec(name) is None]


def describe_missing_library(library: str) -> str:
    """Return the cause and the hint, as the end of a sentence."""
    return (
        f"the {library} package is not installed; run `pip install {library}`, under a Python "
        "version that it supports."
    )
