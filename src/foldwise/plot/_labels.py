"""Truncation, wrapping, deduplication and escaping of user-supplied labels."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import accumulate, pairwise, takewhile
from typing import Any

#: Factor by which a line may exceed `max_width` in order to wrap at a word boundary.
WRAP_TOLERANCE = 1.15

_MAX_CHARACTERS = 400  # longer text is truncated without being measured
_MIN_WIDTH_EMS, _MAX_PARAMS_WIDTH_EMS = 4.0, 16.0


def to_single_line(value: Any) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(value))
    return text if text.strip() else "(blank)"


def escape_mathtext(text: str) -> str:
    return text.replace("$", r"\$")


def estimate_width(text: str) -> float:
    """Estimate the width of `text` in ems without rendering it."""
    return max(sum(map(_estimate_char_width, line)) for line in text.split("\n"))


def estimate_max_width(names: Sequence[Any]) -> float:
    return max(map(estimate_width, truncate_labels(names, 100)))


def truncate_labels(names: Iterable[Any], max_width: float) -> list[str]:
    """Return unique, unescaped labels for `names`, at most about `max_width` ems wide."""
    max_width = max(max_width, _MIN_WIDTH_EMS)
    texts = [to_single_line(name) for name in names]
    prefix_lengths = dict.fromkeys(texts, 0)
    for pair in pairwise(sorted(prefix_lengths)):
        prefix_lengths |= {
            text: max(prefix_lengths[text], _get_prefix_length(pair)) for text in pair
        }
    labels = [_truncate_text(text, prefix_lengths[text], max_width) for text in texts]
    for label, count in Counter(labels).items():
        if count > 1:  # The difference between these texts was truncated.
            duplicate_indices = [index for index, other in enumerate(labels) if other == label]
            prefix_length = _get_prefix_length([texts[index] for index in duplicate_indices])
            for index in duplicate_indices:
                labels[index] = _truncate_text(texts[index], prefix_length, max_width)
    return _number_duplicates(labels)


def shorten_labels(names: Iterable[Any], max_width: float, n_lines: int = 1) -> list[str]:
    """Return unique, escaped labels with `n_lines` (1 or 2) lines of about `max_width` ems."""
    labels = truncate_labels(names, max_width * n_lines)
    return [
        escape_mathtext(_wrap_text(label, max_width) if n_lines > 1 else label) for label in labels
    ]


def format_candidate_labels(candidates: Sequence[Mapping[str, str]]) -> tuple[list[str], str]:
    """Return labels that list the parameters that differ among `candidates`, and a legend note.

    Step prefixes are removed. Long labels contain only values, and the note then names the
    parameters; otherwise it is empty.
    """
    all_names = list(dict.fromkeys(name for params in candidates for name in params))
    names = [
        name for name in all_names if len({params.get(name) for params in candidates}) > 1
    ] or all_names
    short_names = strip_step_prefixes(names)
    labels = [
        ", ".join(f"{short_names[name]}={params[name]}" for name in names if name in params)
        or "defaults"
        for params in candidates
    ]
    if max(map(estimate_width, labels)) <= _MAX_PARAMS_WIDTH_EMS:
        return labels, ""
    labels = [", ".join(params.get(name, "-") for name in names) for params in candidates]
    return labels, f"row labels: {', '.join(short_names.values())}"


def strip_step_prefixes(names: Sequence[str]) -> dict[str, str]:
    """Map "svc__C" to "C", unless that would make two names equal."""
    suffixes = [name.rpartition("__")[2] for name in names]
    return {
        n: suffix if suffixes.count(suffix) == 1 else n
        for n, suffix in zip(names, suffixes, strict=True)
    }


def _get_prefix_length(texts: Sequence[str]) -> int:
    columns = zip(*texts, strict=False)
    return len(list(takewhile(lambda characters: len(set(characters)) == 1, columns)))


def _truncate_text(text: str, prefix_length: int, max_width: float) -> str:
    """Truncate the middle of `text`, keeping the character at `prefix_length` visible."""
    if len(text) <= _MAX_CHARACTERS and estimate_width(text) <= max_width:
        return text
    head, tail = _take_prefix(text, (max_width - 1) / 2), _take_suffix(text, (max_width - 1) / 2)
    if not len(head) <= prefix_length < len(text) - len(tail):
        return f"{head.rstrip()}…{tail.lstrip()}"
    head = _take_prefix(text, max_width / 4)
    context = _take_suffix(text[:prefix_length], max_width / 4)
    start = prefix_length - len(context)
    head, start = (f"{head.rstrip()}…", start) if start > len(head) else ("", 0)
    remainder = _take_prefix(text[start:], max_width - estimate_width(head) - 1)
    return head + remainder + "…" * (start + len(remainder) < len(text))


def _number_duplicates(labels: list[str]) -> list[str]:
    unique_labels: dict[str, None] = {}
    for label in labels:
        unique_label, number = label, 1
        while unique_label in unique_labels:
            number += 1
            unique_label = f"{label} #{number}"
        unique_labels[unique_label] = None
    return list(unique_labels)


def _wrap_text(text: str, max_width: float) -> str:
    """Wrap `text` onto two lines, at a word boundary if both lines then fit."""
    if estimate_width(text) <= max_width:
        return text
    middle = len(_take_prefix(text, estimate_width(text) / 2))
    breakpoints = [index for index in range(1, len(text)) if text[index - 1] in " _-,…"]
    valid_breakpoints = [
        index
        for index in breakpoints
        if max(estimate_width(text[:index]), estimate_width(text[index:]))
        <= WRAP_TOLERANCE * max_width
    ]
    index = min(
        valid_breakpoints or [middle],
        key=lambda index: (text[index - 1] != " ", abs(index - middle)),
    )
    return f"{text[:index].removesuffix(' ')}\n{text[index:]}"


def _take_suffix(text: str, max_width: float) -> str:
    return _take_prefix(text[::-1], max_width)[::-1]


def _take_prefix(text: str, max_width: float) -> str:
    return text[
        : sum(
            width <= max_width
            for width in accumulate(map(_estimate_char_width, text[:_MAX_CHARACTERS]))
        )
    ]


@cache
def _estimate_char_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF":
        return 1.15
    if character in "MWmw@%…":
        return 1.0
    if character in " .,:;'|!()[]/\\-Iijlftr":
        return 0.36
    return 0.8 if character.isupper() or character in "<>=+#&~^" else 0.63
