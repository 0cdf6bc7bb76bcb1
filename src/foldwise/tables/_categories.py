"""Match the categories of new data with those of the training data."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import format_count, quote_value
from foldwise.errors import InputError
from foldwise.tables import _missing
from foldwise.tables._coercion import to_strings
from foldwise.tables._names import normalize_label
from foldwise.tables._roles import Column

# A number without leading zeros. Group 1 lacks the trailing zeros of the fraction.
_DECIMAL = re.compile(r"(-?(?:0|[1-9]\d*)\.\d*?)0*")
_BOOLEAN_CODES = {"false": "0", "true": "1"}


def compute_match_key(category: str) -> str:
    """Return the key shared by "Male" and "MALE", "1" and "1.0", or "True" and "1"."""
    if number := _DECIMAL.fullmatch(category):
        return number[1].rstrip(".")
    key = normalize_label(category.removesuffix(" 00:00:00"))
    return _BOOLEAN_CODES.get(key, key)


class CategoryMatcher:
    """Normalizes the strings of one category or text column."""

    def __init__(self, column: Column, missing_markers: Collection[str]) -> None:
        self._column = column
        self._missing_markers = _missing.MARKERS.difference(column.labels).union(missing_markers)
        self._vocabulary = frozenset(column.vocabulary) - self._missing_markers
        self._unknown_counts = Counter[str]()
        self._value_count = 0

    def convert_values(self, values: pd.Series) -> pd.Series:
        """Return strings in the training data's format. Missing text is "", and otherwise NaN."""
        codes, categories = self._factorize_values(values)
        fill_value = "" if self._column.role == "text" else np.nan
        matched = [
            fill_value if text is None else self._find_match(text) or text for text in categories
        ]
        return pd.Series(
            np.array([*matched, fill_value], dtype=object)[codes], dtype=object, copy=False
        )

    def count_unknown(self, values: pd.Series) -> None:
        """Count the cells that are not in the training vocabulary, for `get_notes`."""
        if not self._vocabulary:
            return
        codes, categories = self._factorize_values(values)
        for category, cell_count in zip(categories, np.bincount(codes[codes >= 0]), strict=True):
            self._value_count += 0 if category is None else int(cell_count)
            if category is not None and category not in self._vocabulary:
                self._unknown_counts[category] += int(cell_count)

    def get_notes(self) -> list[str]:
        """Return at most one note on matched variants and one on unseen categories."""
        groups = defaultdict[bool, list[str]](list)
        for category in self._unknown_counts:
            groups[self._find_match(category) is None].append(category)
        notes = []
        for is_unseen, categories in groups.items():
            cell_count = sum(self._unknown_counts[category] for category in categories)
            count = format_count(cell_count, "cell")
            if is_unseen and 2 * cell_count > self._value_count > 1:
                count += f" of {self._value_count:,} ({cell_count / self._value_count:.0%})"
            subject = f"Column {quote_value(self._column.name)} has {count}"
            example, match = map(quote_value, (categories[0], self._find_match(categories[0])))
            notes.append(
                f"{subject} with a category not seen in training, such as {example}."
                if is_unseen
                else f"{subject} with a variant spelling, such as {example}; read as {match}."
            )
        return notes

    def _factorize_values(self, values: pd.Series) -> tuple[np.ndarray, list[str | None]]:
        """Return each cell's code (-1 if null) and each code's string (None if missing)."""
        if not isinstance(values.dtype, pd.StringDtype):
            labels = to_strings(values)
            if self._column.padded and types.is_numeric_dtype(values):
                self._check_leading_zeros(labels.dropna().unique())
            values = labels
        codes, uniques = values.array.factorize()
        return codes, [self._normalize_text(text) for text in uniques.tolist()]

    def _normalize_text(self, text: str) -> str | None:
        if (text := text.strip()) in self._vocabulary:
            return text
        text = unicodedata.normalize("NFC", text.strip(_missing.PADDING).replace("\u00a0", " "))
        return None if text in self._missing_markers else text

    def _find_match(self, category: str) -> str | None:
        """Return the training category that `category` denotes, if there is exactly one."""
        if category in self._vocabulary or not self._vocabulary:
            return category
        candidates = self._categories_by_key.get(compute_match_key(category), ())
        return candidates[0] if len(candidates) == 1 else None

    @cached_property
    def _categories_by_key(self) -> dict[str, list[str]]:
        categories_by_key = defaultdict(list)
        for category in self._vocabulary:
            categories_by_key[compute_match_key(category)].append(category)
        return categories_by_key

    def _check_leading_zeros(self, numbers: Collection[str]) -> None:
        """Raise unless every number has as many digits as the longest zero-padded code."""
        widths = (len(code) for code in self._vocabulary if re.fullmatch(r"0\d+", code))
        code_width = max(widths, default=np.inf)
        if any(len(number) < code_width for number in numbers):
            raise InputError(
                f"Column {quote_value(self._column.name)} is numeric, but had codes with leading "
                "zeros in the training data.",
                hint="Read the column as strings.",
            )
