"""Detect target leakage, inconsistent categories and duplicate rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise._utils.formatting import format_count, quote_value, quote_values
from foldwise._utils.messages import Message, Wording
from foldwise.tables._datasets import Task
from foldwise.tables._names import normalize_label

_SAMPLE_ROWS = 5000
# A column leaks the target if its error, relative to chance, is below this.
_LEAK_THRESHOLD = {"classification": 0.04, "regression": 0.02}
_MIN_CHANCE_ERRORS = 10
_PREFILTER_COLUMNS = 5


def find_leaking_columns(features: pd.DataFrame, y: np.ndarray, task: Task) -> tuple[str, ...]:
    """Return the columns by which sorted rows have nearly the same target as their neighbors."""
    # A random order also breaks ties, so that a file sorted by its target shows no false leak.
    rows = np.random.default_rng(0).permutation(len(y))[:_SAMPLE_ROWS]
    target = (
        pd.Series(y[rows]).rank().to_numpy() if task == "regression" else pd.factorize(y[rows])[0]
    )
    return tuple(
        str(name)
        for name, values in features.iloc[rows].items()
        if _compute_relative_error(target[_argsort_column(values)], task) < _LEAK_THRESHOLD[task]
    )


def describe_leaks(leaks: Sequence[str]) -> list[str]:
    """Return the note about the columns `leaks`, if there are any."""
    if not leaks:
        return []
    hint = Wording("Drop any column that", "Use --drop for any column that")
    return [
        Message(
            f"The target is almost exactly predictable from {quote_values(leaks)} alone, which ",
            t"may be target leakage. {hint} is not available at prediction time.",
        )
    ]


def _argsort_column(values: pd.Series) -> np.ndarray:
    keys = pd.factorize(values)[0] if values.dtype == object else values.to_numpy()
    return np.argsort(keys, kind="stable")


def _compute_relative_error(target: np.ndarray, task: Task) -> float:
    """Return the error of predicting each target from the previous one, relative to chance."""
    if task == "regression":
        chance_error = 2 * target.var()
        error = np.mean(np.diff(target) ** 2)
        return float(error / chance_error) if chance_error and len(target) >= 30 else 1.0
    frequencies = np.bincount(target) / len(target)
    min_changes = len(frequencies) - 1
    chance_changes = len(target) * (1 - frequencies @ frequencies) - min_changes
    extra_changes = np.count_nonzero(np.diff(target)) - min_changes
    return float(extra_changes / chance_changes) if chance_changes >= _MIN_CHANCE_ERRORS else 1.0


def describe_category_variants(columns: dict[str, pd.Series]) -> list[str]:
    """Return notes on categories such as "Male" and "male.", which models treat as distinct."""
    notes = []
    for name, values in columns.items():
        uniques = values.unique()
        categories = np.array([*map(str, uniques[pd.notna(uniques)])], dtype=object)
        keys = pd.Index([*map(normalize_label, categories)], dtype=object)
        if keys.has_duplicates:
            variants = quote_values(categories[keys == keys[keys.duplicated()][0]])
            notes.append(
                f"Column {quote_value(name)} has the categories {variants}, which are treated as "
                "distinct. Use one spelling if they are the same category."
            )
    return notes


def _hash_rows(features: pd.DataFrame) -> pd.Series:
    return pd.util.hash_pandas_object(features, index=False)


def find_duplicate_rows(features: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the rows that equal another row, and their hashes."""
    # Hash a subset of the columns first, which excludes most rows.
    column_subset = features.iloc[:, :: features.shape[1] // _PREFILTER_COLUMNS + 1]
    rows = np.flatnonzero(_hash_rows(column_subset).duplicated(keep=False))
    hashes = _hash_rows(features.iloc[rows])
    is_duplicate = hashes.duplicated(keep=False).to_numpy()
    return rows[is_duplicate], hashes.to_numpy()[is_duplicate]


def describe_duplicates(
    features: pd.DataFrame, y: np.ndarray, groups: np.ndarray | None
) -> list[str]:
    """Return a note on duplicate rows, except those within a group, which share a fold."""
    indices, hashes = find_duplicate_rows(features)
    rows = pd.DataFrame({"x": hashes, "y": y[indices]})
    if groups is not None:
        rows = rows[~rows.assign(group=groups[indices]).duplicated()]
    n_duplicates = int(rows.duplicated().sum())
    if not n_duplicates:
        return []
    return [
        f"The table has {format_count(n_duplicates, 'duplicate row')} "
        f"({n_duplicates / len(y):.1%}). Remove duplicates unless they are separate observations."
    ]
