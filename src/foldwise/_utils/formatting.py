"""Formatting of numbers, parameters and user-supplied text for display."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

_SIGNIFICANT_DIGITS = 4
# Control characters, format characters that reorder text, line breaks, and undecoded bytes.
_UNPRINTABLE = ("Cc", "Cf", "Cs", "Zl", "Zp")
_JOINERS = "\u200c\u200d"  # required in Persian and Indic text


def escape_unprintable(text: str) -> str:
    """Escape the characters that a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1]
        if unicodedata.category(char) in _UNPRINTABLE and char not in _JOINERS
        else char
        for char in text
    )


def truncate_middle(text: str, max_length: int = 40) -> str:
    """Keep both ends of `text`, since long names often differ only at one end."""
    return (
        text
        if len(text) <= max_length
        else f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"
    )


def get_score_format(typical_score: float | None) -> str:
    """Return a format spec that aligns scores of the magnitude of `typical_score`."""
    magnitude = abs(typical_score) if typical_score and math.isfinite(typical_score) else 1.0
    if not 1e-5 < magnitude < 1e12:
        return ".3e"
    integer_digits = math.floor(math.log10(magnitude)) + 1
    digits = _SIGNIFICANT_DIGITS - (magnitude < 1)
    return f",.{max(digits - integer_digits, 0)}f"


def format_number(value: float | None, spec: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, f"z{spec}")


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage, never rounding to 0% or 100%."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    return (
        f"{min(fraction, 0.999):.1%}"
        if 0 < fraction < 0.1 or 0.99 < fraction < 1
        else f"{fraction:.0%}"
    )


def format_compact(value: Any) -> str:
    """Format a number with four significant digits, or a parameter mapping on one line."""
    if isinstance(value, Mapping):
        return (
            ", ".join(f"{name}={format_scalar(item)}" for name, item in value.items()) or "defaults"
        )
    is_missing = value is None or (isinstance(value, float) and math.isnan(value))
    return "-" if is_missing else format_scalar(value)


def format_scalar(value: Any) -> str:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:,.0f}" if 1e4 <= abs(float(value)) < 1e12 else f"{float(value):.4g}"
    return " ".join(str(value).split())


def format_ranges(bounds: Iterable[tuple[str, str]]) -> list[str]:
    """Return the label of each bin, from its formatted lower and upper bounds."""
    return [low if low == high else f"{low} to {high}" for low, high in bounds]


def format_params(params: Mapping[str, Any]) -> str:
    return " ".join(
        f"{name}={value:.4g}" if isinstance(value, float) and value % 1 else f"{name}={value}"
        for name, value in params.items()
    )


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def simplify_param_names(
    candidates: Iterable[Mapping[str, Any]], families: Mapping[str, Sequence[str]]
) -> list[tuple[str, dict[str, Any]]]:
    """Return each candidate's family and unprefixed parameters (C for model__model__C).

    The "model" entry may be an estimator or its `repr`, as stored in a checkpoint.
    """
    cache: dict[Any, Sequence[str]] = {}  # An estimator's repr is slow.
    simplified = []
    for params in candidates:
        if (model := params["model"]) not in cache:
            cache[model] = families[model if isinstance(model, str) else repr(model)]
        family, prefix = cache[model]
        short_params = {
            name.removeprefix(prefix if name.startswith(prefix) else "model__"): value
            for name, value in sorted(params.items())
            if name != "model"
        }
        simplified.append((family, short_params))
    return simplified


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quote_value(value: object) -> str:
    """Quote `value` for a one-line message, truncated and with control characters escaped."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quote_values(values: Iterable[object], max_items: int = 6) -> str:
    items = list(values)
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(map(quote_value, items[:max_items])) + suffix
