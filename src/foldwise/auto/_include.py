"""Parses `include` and `exclude` into names and custom families."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from itertools import count
from typing import Any, NamedTuple

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import Wording
from foldwise.auto._custom_family import CustomFamily, get_final_estimator
from foldwise.auto._results import BASELINE
from foldwise.catalogue._families import AUTOML_FAMILIES
from foldwise.catalogue._preprocessing import AUTOML_STEPS
from foldwise.errors import InputError

ALL_FAMILIES = "all"

_NAMES = [name for name in (*AUTOML_FAMILIES, *AUTOML_STEPS) if name != BASELINE]
_RESERVED_NAMES = frozenset([*_NAMES, ALL_FAMILIES, BASELINE])
_ENTRY_HINT = "Pass a name, an estimator, (estimator, space) or (name, estimator, space)."


class IncludedModels(NamedTuple):
    """`names` are built-in families and steps, or `ALL_FAMILIES`."""

    names: frozenset[str]
    custom_families: dict[str, CustomFamily]


class _CustomEntry(NamedTuple):
    name: str | None
    estimator: Any
    space: Any = None


def parse_include(include: Any) -> IncludedModels:
    entries = _list_entries(include)
    names = frozenset(entry for entry in entries if isinstance(entry, str))
    _check_names(names - {ALL_FAMILIES}, "include")
    custom_entries = [_parse_entry(entry) for entry in entries if not isinstance(entry, str)]
    used_names = set(_RESERVED_NAMES)
    for name in (entry.name for entry in custom_entries if entry.name is not None):
        if name in used_names or not (name.strip() and name.isprintable()):
            raise InputError(
                f"The name {quote_value(name)} in include is blank, unprintable, repeated or that "
                "of a built-in model or step.",
                parameter="include",
                hint="Give the estimator another name.",
            )
        used_names.add(name)
    families = {}
    for user_name, estimator, space in custom_entries:
        used_names.add(unique_name := user_name or _make_default_name(estimator, used_names))
        families[unique_name] = CustomFamily.from_estimator(unique_name, estimator, space)
    return IncludedModels(names, families)


def parse_exclude(exclude: Any) -> frozenset[str]:
    entries = _list_entries(exclude)
    for entry in (entry for entry in entries if not isinstance(entry, str)):
        message = f"exclude takes only names, got an object of type {type(entry).__name__}."
        raise InputError(message, parameter="exclude")
    _check_names(entries, "exclude")
    return frozenset(entries)


def _list_entries(value: Any) -> list[Any]:
    if value is None:
        return []
    # An ensemble or a pipeline is iterable too.
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return list(value) if is_collection and not _is_single_entry(value) else [value]


def _is_single_entry(value: Any) -> bool:
    """Distinguish `(estimator, space)` and `("mine", estimator)` from `("ridge", estimator)`."""
    if not (isinstance(value, tuple) and len(value) in (2, 3)):
        return hasattr(value, "fit")
    has_name = isinstance(value[0], str) and value[0] not in _RESERVED_NAMES
    return isinstance(value[-1], Mapping | list) or (has_name and hasattr(value[1], "fit"))


def _parse_entry(entry: Any) -> _CustomEntry:
    parts = list(entry) if isinstance(entry, tuple | list) else [entry]
    name = parts.pop(0) if parts and isinstance(parts[0], str) else None
    if len(parts) not in (1, 2) or not hasattr(parts[0], "fit"):
        message = f"Invalid entry in include: {quote_value(' '.join(repr(entry).split()))}."
        raise InputError(message, parameter="include", hint=_ENTRY_HINT)
    if isinstance(parts[0], type):
        raise InputError(
            f"include has the class {parts[0].__name__}; expected an instance.",
            parameter="include",
            hint=f"Pass {parts[0].__name__}().",
        )
    return _CustomEntry(name, *parts)


def _make_default_name(estimator: Any, used_names: Collection[str]) -> str:
    """Return the class name of the final estimator, numbered if it is in `used_names`."""
    class_name = type(get_final_estimator(estimator)).__name__
    names = (class_name if number == 1 else f"{class_name}-{number}" for number in count(1))
    return next(name for name in names if name not in used_names)


def _check_names(names: Iterable[str], parameter: str) -> None:
    for name in sorted(set(names) - set(_NAMES)):
        matches = difflib.get_close_matches(name, _NAMES, n=1)
        hint = f"Did you mean {matches[0]}?" if matches else f"Use any of {', '.join(_NAMES)}."
        flags = "--model or --prepare" if parameter == "include" else "--exclude"
        message = t"Unknown model or step {quote_value(name)} in {Wording(parameter, flags)}."
        raise InputError(message, parameter=parameter, hint=hint)
