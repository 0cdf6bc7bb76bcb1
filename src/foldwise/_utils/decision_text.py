"""Sentences on thresholds and prediction intervals, for `summary()`, the console and HTML."""

import math
from collections.abc import Mapping

from foldwise._utils.formatting import format_percent, format_scalar

_MIN_COMMON_FRACTION = 0.9


def format_threshold(threshold: float) -> str:
    """Format with three significant digits, or with more if those would round to 1."""
    return f"{threshold:.{3 if threshold < 0.99 else 6}g}"


def describe_label_scores(scores: Mapping[str, float]) -> str:
    """`scores` has "precision", "recall" and "flagged"."""
    if not scores["flagged"]:
        return "flags no row"
    names = [name for name in ("precision", "recall") if not math.isnan(scores[name])]
    values = " and ".join(f"{name} {format_percent(scores[name])}" for name in names)
    return f"flags {format_percent(scores['flagged'])} of the rows, with {values}"


def describe_threshold(
    label: str, threshold: float, scores: Mapping[str, float] | None, option: str, reason: str = ""
) -> str:
    """`option` is the name that selects the positive class."""
    text = f"Predicts {label} from a probability of {format_threshold(threshold)}{reason}."
    if not scores:
        return text
    text += f" Out of fold, this {describe_label_scores(scores)}."
    # The prevalence is flagged * precision / recall.
    if scores["flagged"] * scores["precision"] >= _MIN_COMMON_FRACTION * scores["recall"] > 0:
        text += f" That is the common class; to detect the rare one, set {option} to it."
    return text


def describe_interval_widths(widths: Mapping[str, float]) -> str:
    """`widths` has "coverage", and the "p10", "median" and "p90" of the widths."""
    low, median, high = (format_scalar(widths[name]) for name in ("p10", "median", "p90"))
    suffix = f" ({low} to {high} for 80% of the rows)" * (low != high)
    return f"{widths['coverage']:.0%} prediction intervals have a median width of {median}{suffix}."
