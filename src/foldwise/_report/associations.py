"""Association between a column and the target, on one scale for all column types.

Rows are grouped by the column. The strength is the adjusted R2 of the groups on the target's
ranks (regression) or class indicators (classification).
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats

_MAX_QUANTILES, _MAX_CATEGORIES, _ROWS_PER_GROUP = 10, 100, 15
_MAX_TEXTS, _MAX_TEXT_LENGTH, _N_HASH_FEATURES = 4500, 2000, 20_000


class Association(NamedTuple):
    strength: float
    p_value: float


@dataclass(frozen=True)
class AssociationTarget:
    """`values` holds the ranks of a numeric target, or class indices."""

    values: np.ndarray
    is_classification: bool

    @classmethod
    def from_values(cls, y: np.ndarray, is_classification: bool) -> AssociationTarget:
        return cls(
            pd.factorize(y)[0] if is_classification else stats.rankdata(y), is_classification
        )

    def measure_association(self, groups: np.ndarray) -> Association:
        sizes = np.bincount(groups)
        n, k = len(groups), np.count_nonzero(sizes)
        total_ss = n * (self._gini if self.is_classification else self.values.var())
        if not 1 < k < n or total_ss <= 0:
            return Association(0.0, 1.0)
        r2 = min(self._compute_between_ss(groups) / total_ss, 1.0)
        half_dimension = self._effective_dimension / 2
        # The F test.
        p_value = special.betainc(half_dimension * (n - k), half_dimension * (k - 1), 1 - r2)
        if self.is_classification:  # The F test is unreliable for rare classes in small groups.
            p_value = max(p_value, self._compute_g_test_p_value(groups))
        return Association(max(1 - (1 - r2) * (n - 1) / (n - k), 0.0), float(p_value))

    def _compute_between_ss(self, groups: np.ndarray) -> float:
        """Return the between-group sum of squares."""
        sizes = np.bincount(groups)
        if self.is_classification:
            observed, expected = self._cross_tabulate(groups)
            deviations = observed - expected
        else:
            deviations = np.bincount(groups, self.values - self.values.mean())[:, None]
        return float((np.square(deviations).sum(axis=1) / sizes.clip(1)).sum())

    def _compute_g_test_p_value(self, groups: np.ndarray) -> float:
        observed, expected = self._cross_tabulate(groups)
        dof = (observed.any(axis=1).sum() - 1) * (len(self._class_fractions) - 1)
        return float(special.chdtrc(dof, 2 * special.rel_entr(observed, expected).sum()))

    def _cross_tabulate(self, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed and expected (under independence) counts by group and class."""
        sizes, n_classes = np.bincount(groups), len(self._class_fractions)
        observed = np.bincount(groups * n_classes + self.values, minlength=len(sizes) * n_classes)
        return observed.reshape(-1, n_classes), np.outer(sizes, self._class_fractions)

    @cached_property
    def _class_fractions(self) -> np.ndarray:
        return np.bincount(self.values) / len(self.values)

    @cached_property
    def _gini(self) -> float:
        return float(1 - np.square(self._class_fractions).sum())

    @cached_property
    def _effective_dimension(self) -> float:
        """The effective number of independent class indicators (Box's approximation)."""
        if not self.is_classification:
            return 1.0
        squares, cubes = (float((self._class_fractions**power).sum()) for power in (2, 3))
        return self._gini**2 / (squares - 2 * cubes + squares**2)


def group_by_quantile(values: np.ndarray) -> np.ndarray:
    """Group `values` by quantile. Frequent values and NaN get separate groups."""
    is_valid = ~np.isnan(values)
    if not is_valid.any():
        return np.zeros(len(values), dtype=int)
    n_groups = np.clip(is_valid.sum() // _ROWS_PER_GROUP, 2, _MAX_QUANTILES)
    edges = np.unique(np.quantile(values[is_valid], np.arange(1, n_groups) / n_groups))
    return np.where(
        is_valid, 1 + edges.searchsorted(values) + edges.searchsorted(values, "right"), 0
    )


def group_by_category(values: pd.Series) -> np.ndarray:
    """Form one group per frequent category, one for rare ones and one for missing values."""
    common = values.value_counts().index[: min(_MAX_CATEGORIES, len(values) // 3)]
    return np.where(values.isna(), 0, 2 + common.get_indexer(values))


def measure_text_association(
    texts: pd.Series, target: AssociationTarget, unspaced: bool
) -> Association:
    """Group a third of `texts` by the predictions of naive Bayes fitted on the rest.

    `texts` must be shuffled.
    """
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.naive_bayes import ComplementNB

    analyzer_kwargs = {"analyzer": "char", "ngram_range": (2, 3)} if unspaced else {}
    hasher = HashingVectorizer(
        n_features=_N_HASH_FEATURES, alternate_sign=False, binary=True, **analyzer_kwargs
    )
    features = hasher.transform(texts[:_MAX_TEXTS].str.slice(0, _MAX_TEXT_LENGTH))
    y_train, y_test = np.split(target.values[:_MAX_TEXTS], [2 * features.shape[0] // 3])
    train_groups = (
        group_by_category(pd.Series(y_train))
        if target.is_classification
        else group_by_quantile(y_train)
    )
    model = ComplementNB().fit(features[: len(y_train)], train_groups)
    test_target = AssociationTarget.from_values(y_test, target.is_classification)
    return test_target.measure_association(model.predict(features[len(y_train) :]))
