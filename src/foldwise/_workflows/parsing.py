"""Parsers for option values: durations, sizes, lists and `--param`."""

import ast
import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from foldwise.errors import InputError

_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_NAMED_LITERALS = {"none": None, "true": True, "false": False, "inf": math.inf}
_NUMBER = r"[+-]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^(\[{]*[)\]}])")


class ParamRange(NamedTuple):
    """An inclusive range. It is an integer range if both bounds are integers."""

    low: float
    high: float
    log: bool


class ParamOption(NamedTuple):
    """One `--param`. If `family` is None, it applies to every family with the parameter."""

    family: str | None
    name: str
    values: list[Any] | ParamRange


def make_option_error(flag: str, value: object, expected: str) -> InputError:
    """Return the error for an invalid `value` of `flag`."""
    return InputError(f"{flag} must be {expected}, got {value!r}.")


def parse_duration(text: str, flag: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) *(s|m|min|h|)", text.strip().lower())
    if not match or not 0 < float(match[1]) < math.inf:
        raise make_option_error(flag, text, "a positive duration such as 90, 5m or 2h")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def parse_size(text: str, flag: str) -> int:
    from foldwise._engine.job import parse_bytes

    try:
        return parse_bytes(text)
    except InputError:
        raise make_option_error(flag, text, "a size such as 500MB or 2GB") from None


def parse_names(values: Iterable[str] | None) -> list[str]:
    """Return the unique names in a repeated or comma-separated option."""
    names = (name.strip() for value in values or () for name in value.split(","))
    return list(dict.fromkeys(filter(None, names)))


def parse_costs(values: Iterable[str]) -> dict[str, float]:
    """Parse `miss=5,false-alarm=1` into the fields of `ErrorCosts`."""
    costs, items = {}, [item for value in values for item in value.split(",")]
    for item in items:
        match = re.fullmatch(rf" *(miss|false[-_]alarm) *= *({_NUMBER}) *", item.lower())
        if match and 0 < float(match[2]) < math.inf:
            costs[match[1].replace("-", "_")] = float(match[2])
    if len(costs) < len(items):
        expected = "one positive cost per error type, as in miss=5,false-alarm=1"
        raise make_option_error("--cost", ",".join(items), expected)
    return costs


def parse_param(text: str) -> ParamOption:
    """Parse `C=0.1,1,10`, `svc.C=log:1e-3..1e2` or `max_depth=2..8`."""
    key, _, values_text = (part.strip() for part in text.partition("="))
    family, _, name = key.rpartition(".")
    items = [item.strip() for item in _COMMA_OUTSIDE_BRACKETS.split(values_text)]
    if not name or not all(items):
        expected = "a name and values, as in C=0.1,1,10 or C=log:1e-3..1e2"
        raise make_option_error("--param", text, expected)
    if ".." in values_text or values_text.startswith("log:"):
        return ParamOption(family or None, name, _parse_range(values_text, text))
    return ParamOption(family or None, name, [_parse_value(item) for item in items])


def _parse_range(values_text: str, text: str) -> ParamRange:
    match = re.fullmatch(rf"(log:)? *({_NUMBER}) *\.\. *({_NUMBER})", values_text)
    if not match:
        raise make_option_error("--param", text, "a range such as 1..20 or log:1e-3..1e2")
    param_range = ParamRange(_parse_value(match[2]), _parse_value(match[3]), bool(match[1]))
    if not -math.inf < param_range.low < param_range.high < math.inf:
        raise make_option_error("--param", text, "a finite range with the lower bound first")
    if param_range.log and param_range.low <= 0:
        raise make_option_error("--param", text, "a positive range to use a log scale")
    return param_range


def _parse_value(item: str) -> Any:
    """Parse `item` as a Python literal, or return it unchanged."""
    if item.lower() in _NAMED_LITERALS:
        return _NAMED_LITERALS[item.lower()]
    if re.fullmatch(r"[+-]?\d{1,100}", item):
        return int(item)
    try:
        return ast.literal_eval(item)
    except ValueError, SyntaxError, TypeError:
        return item
