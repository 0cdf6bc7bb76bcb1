"""Deduplicate and look up column names, and normalize category labels."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence

from foldwise._utils.formatting import quote_value, quote_values
from foldwise.errors import InputError


def make_unique_names(labels: Iterable[object], notes: list[str]) -> list[str]:
    """Trim `labels`, name blank ones by index, and add a numeric suffix to duplicates."""
    original_names = [
        unicodedata.normalize("NFC", str(label)).strip() or f"column_{index}"
        for index, label in enumerate(labels)
    ]
    used_names = set(original_names)
    counts: dict[str, int] = {}
    names = []
    for name in original_names:
        counts[name] = counts.get(name, 0) + 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in used_names:
                counts[name] += 1
            name = f"{name}_{counts[name]}"
            used_names.add(name)
        names.append(name)
    if renamed := [new for old, new in zip(original_names, names, strict=True) if old != new]:
        notes.append(f"Added a suffix to duplicate column names: {quote_values(renamed)}.")
    return names


def find_column(key: str | int, names: Sequence[str]) -> str:
    """Return the column named `key`, or else the one at index `key` (-1 is the last)."""
    text = unicodedata.normalize("NFC", str(key)).strip()
    if isinstance(key, str) and text in names:
        return text
    if re.fullmatch(r"-?\d+", text):
        if -len(names) <= int(text) < len(names):
            return names[int(text)]
        raise InputError(
            f"There is no column {text}.", hint=f"Use an index from 0 to {len(names) - 1}."
        )
    folded = {name.casefold(): name for name in names}
    matches = difflib.get_close_matches(text.casefold(), folded, n=1)
    hint = (
        f"Did you mean {quote_value(folded[matches[0]])}?"
        if matches
        else f"Use one of {quote_values(names)}."
    )
    raise InputError(f"There is no column {quote_value(text)}.", hint=hint)


def normalize_label(label: str) -> str:
    """Return the key shared by "Male", "MALE" and "male.". Single letters keep their case."""
    key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
    return key if len(key) > 1 else label
