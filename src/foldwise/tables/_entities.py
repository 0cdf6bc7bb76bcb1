"""Find the columns that may identify an entity, such as a patient, that has several rows.

New rows share an ordinary category, such as a city, with the training rows, but belong to new
entities. Grouped folds lower the score for both, so they are distinguished: by the column's
name, the size of its groups, and the similarity of the rows within a group.
"""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise.tables._roles import Column

_MIN_NAMED_GROUPS, _MIN_GROUPS = 5, 20
_MIN_CONTIGUOUS_GROUPS = 50  # With fewer, the table may be sorted by a category.
_MAX_SMALL_GROUP_SIZE = 20
_MAX_KEY_GROUP_SIZE = 50
_MIN_NAMED_GROUP_SIZE, _MIN_GROUP_SIZE = 1.02, 1.5  # mean rows per group
_MAX_DIFFERENCE_RATIO = 0.25  # within groups, relative to between random rows
_PAIR_COUNT = 500
_MAX_COMPARED_COLUMNS = 30
_KEY_WORDS = frozenset({"id", "uuid", "guid", "key", "identifier"})
_SUFFIX_WORDS = _KEY_WORDS | {"no", "nr", "num", "number", "code", "name", "ref"}
_ENTITY_NOUN = re.compile(
    "(patient|subject|participant|person|individual|respondent|volunteer|donor|user|customer"
    "|client|member|account|student|employee|player|driver|speaker|author|writer|household"
    "|family|animal|specimen|device|machine|engine|session|recording|mrn)(id)?"
)
_CATEGORY_NOUN = re.compile(
    "(city|town|country|county|state|region|district|neighbou?rhood|zip|zipcode|postcode|postal"
    "|area|zone|location|store|shop|branch|product|item|sku|brand|make|model|category|type|class"
    "|department|channel|airport|carrier|occupation|job|language|currency|colou?r"
    "|year|month|week|day|hour|age)(id)?"
)


@dataclass(frozen=True)
class Grouping:
    """A candidate partition of the rows into groups that no split should divide.

    groups : each row's group, numbered from 0.
    evidence : a clause that states what the table shows.
    has_constant_target : whether the rows of a group nearly always have the same target.
    column : the column that identifies the groups, if there is one.
    is_named_key : whether the name of `column` marks it as a key.
    """

    groups: np.ndarray
    evidence: str
    has_constant_target: bool
    column: str | None = None
    is_named_key: bool = False

    @property
    def mean_size(self) -> float:
        return len(self.groups) / (int(self.groups.max()) + 1)


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a column name in snake case, camel case or plain text."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


def find_entities(frame: pd.DataFrame, columns: Sequence[Column], y: np.ndarray) -> list[Grouping]:
    """Return a grouping for each column that may identify entities, those named so first."""
    row_order = np.random.default_rng(0).permutation(len(frame))
    features = [column for column in columns if column.used and column.n_distinct > 1]
    named, unnamed = [], []

    @lru_cache(maxsize=1)  # Most columns of a wide table are compared on the same sample.
    def encode_sample(names: tuple[str, ...], rows: tuple[int, ...]) -> np.ndarray:
        return encode_columns(frame[list(names)].take(list(rows)))

    for column in columns:
        if column.dated or column.n_distinct < _MIN_NAMED_GROUPS:
            continue
        mean_size = (len(frame) - column.n_missing) / column.n_distinct
        words = split_words(column.name)
        noun = next((word for word in reversed(words) if word not in _SUFFIX_WORDS), "")
        if mean_size < _MIN_NAMED_GROUP_SIZE or _CATEGORY_NOUN.fullmatch(noun):
            continue
        is_key = bool(words) and words[-1] in _KEY_WORDS
        has_many_groups = column.n_distinct >= _MIN_GROUPS
        if _ENTITY_NOUN.fullmatch(noun) or (
            is_key and has_many_groups and mean_size <= _MAX_KEY_GROUP_SIZE
        ):
            named.append(column)
        elif has_many_groups and mean_size >= _MIN_GROUP_SIZE:
            # A random sample of this size contains about _PAIR_COUNT pairs within groups.
            sample_size = max(2000, math.isqrt(int(2 * _PAIR_COUNT * len(frame) / (mean_size - 1))))
            sample_rows = row_order[:sample_size]
            if _has_entity_values(frame, column, features, y, sample_rows, encode_sample):
                unnamed.append(column)
    return [_group_by_column(frame[c.name], y, c in named) for c in (*named, *unnamed)]


def has_constant_target(
    groups: np.ndarray, y: np.ndarray, max_ratio: float = _MAX_DIFFERENCE_RATIO
) -> bool:
    """Whether targets differ far less often within `groups` than between random rows."""
    first, second = _pair_rows(groups)
    codes = pd.factorize(y)[0]
    chance_rate = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    mismatch_count = np.count_nonzero(codes[first] != codes[second])
    return bool(mismatch_count < max_ratio * chance_rate * len(first))


def encode_columns(frame: pd.DataFrame) -> np.ndarray:
    """Return a matrix of quantiles, with categories in random order and missing values at 0.5."""
    rng, matrix = np.random.default_rng(0), np.empty(frame.shape)
    for index, (_, values) in enumerate(frame.items()):
        is_ordered = values.dtype.kind in "biufM"
        codes, levels = pd.factorize(values.values, sort=is_ordered)
        if not is_ordered:
            codes = np.append(rng.permutation(len(levels)), -1)[codes]
        counts = np.bincount(codes[codes >= 0], minlength=len(levels))
        quantiles = (counts.cumsum() - counts / 2) / max(int(counts.sum()), 1)
        matrix[:, index] = np.append(quantiles, 0.5)[codes]
    return matrix


def _group_by_column(values: pd.Series, y: np.ndarray, is_named_key: bool) -> Grouping:
    groups, levels = pd.factorize(values)
    is_missing = groups < 0
    groups[is_missing] = len(levels) + np.arange(is_missing.sum())
    evidence = f"{quote_value(values.name)} repeats, with {len(levels):,} values in {len(y):,} rows"
    return Grouping(
        groups, evidence, has_constant_target(groups, y), str(values.name), is_named_key
    )


def _has_entity_values(
    frame: pd.DataFrame,
    column: Column,
    features: Sequence[Column],
    y: np.ndarray,
    sample_rows: np.ndarray,
    encode_sample: Callable[[tuple[str, ...], tuple[int, ...]], np.ndarray],
) -> bool:
    """Whether a column behaves as an entity's key, although its name does not say so."""
    values = frame[column.name]
    sample = values.iloc[sample_rows]
    sample_rows, sample = sample_rows[sample.notna()], sample.dropna()
    groups = pd.factorize(sample)[0]
    # A measurement with one dominant value, usually zero, is not a key.
    if not len(groups) or np.bincount(groups).max() > 0.2 * len(groups):
        return False
    is_small = len(frame) - column.n_missing <= _MAX_SMALL_GROUP_SIZE * column.n_distinct
    is_discrete = not column.numeric or bool((sample.to_numpy(dtype=float) % 1 == 0).all())
    is_constant = has_constant_target(groups, y[sample_rows])
    if is_small and is_discrete:
        if is_constant or _has_regular_groups(values):
            return True
    elif not is_constant:
        return False
    names = [feature.name for feature in features if feature is not column]
    if len(names) < 2:
        return False
    matrix = encode_sample(tuple(names[:_MAX_COMPARED_COLUMNS]), tuple(sample_rows.tolist()))
    first, second = _pair_rows(groups)
    within = np.abs(matrix[first] - matrix[second]).sum(axis=0)
    between = np.abs(np.diff(matrix, axis=0)).mean(axis=0) * len(first)
    return bool(np.mean(within < _MAX_DIFFERENCE_RATIO * between) > 0.5)


def _has_regular_groups(values: pd.Series) -> bool:
    """Whether groups are contiguous, or more equal in size than random draws of a category."""
    codes = pd.factorize(values.dropna())[0]
    sizes = np.bincount(codes)
    is_contiguous = len(sizes) >= _MIN_CONTIGUOUS_GROUPS and bool((np.diff(codes) >= 0).all())
    return bool(is_contiguous or sizes.var() < 0.4 * (sizes.mean() - 1))


def _pair_rows(groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of each row and of the next row of its group."""
    rows = np.argsort(groups, kind="stable")
    is_pair = groups[rows[1:]] == groups[rows[:-1]]
    return rows[:-1][is_pair], rows[1:][is_pair]
