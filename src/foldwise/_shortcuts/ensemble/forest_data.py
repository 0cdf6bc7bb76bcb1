"""A fold's data in the form that a scikit-learn forest passes to its trees."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import encode_labels, get_features, get_sample_weight, get_targets


class ForestData:
    """Validates the data once, and draws each tree's bootstrap sample as weights."""

    def __init__(self, forest: Any, fold: Fold) -> None:
        X, self.query = get_features(fold, np.float32, sparse=True, missing=True)
        self._X = X.tocsc() if sparse.issparse(X) else X
        self._has_missing = _contains_nan(X)
        if self._has_missing or _contains_nan(self.query) or sparse.issparse(X):
            forest.predict(
                fold.query.copy() if sparse.issparse(X) else fold.query
            )  # Raises if the input is unsupported.
        self._y = encode_labels(fold)[1] if is_classifier(forest) else get_targets(fold)
        self._bootstrap = forest.bootstrap
        self._balances_subsample = forest.bootstrap and forest.class_weight == "balanced_subsample"
        self._weights = get_sample_weight(fold)
        if self._weights is not None and np.asarray(fold.sample_weight).dtype == np.float32:
            raise UnsupportedError("sample_weight has dtype float32")
        if forest.class_weight is not None and not self._balances_subsample:
            by_class = self._expand_class_weight(forest, fold)
            self._weights = by_class if self._weights is None else self._weights * by_class
        self._row_proba = None if self._weights is None else self._weights / self._weights.sum()
        self._first_sample = forest.estimators_samples_[0]

    def draw_weights(self, rng: np.random.RandomState) -> np.ndarray | None:
        """Return the weight of each row in one tree."""
        if not self._bootstrap:
            return self._weights
        rows = self._draw_rows(rng)
        counts = np.bincount(rows, minlength=len(self._y)).astype(np.float64)
        if self._balances_subsample:
            counts *= compute_sample_weight("balanced", self._y, indices=rows)
        return counts

    def matches_bootstrap(self, first_tree: Any) -> bool:
        """Return whether `draw_weights` reproduces the bootstrap sample of `first_tree`."""
        rng = np.random.RandomState(first_tree.random_state)
        return not self._bootstrap or np.array_equal(self._draw_rows(rng), self._first_sample)

    def fit_tree(self, tree: Any, row_weights: np.ndarray | None) -> None:
        """Fit `tree`, which detects missing values only with `check_input=True`."""
        tree.fit(self._X, self._y, row_weights, check_input=self._has_missing)

    def _draw_rows(self, rng: np.random.RandomState) -> np.ndarray:
        if self._row_proba is None:
            return rng.randint(len(self._y), size=len(self._first_sample))
        return rng.choice(len(self._y), len(self._first_sample), p=self._row_proba)

    def _expand_class_weight(self, forest: Any, fold: Fold) -> np.ndarray:
        y = np.asarray(fold.y)
        if not isinstance(forest.class_weight, str):
            return compute_sample_weight(forest.class_weight, y)
        by_class = compute_class_weight(
            "balanced", classes=forest.classes_, y=y, sample_weight=self._weights
        )
        return by_class[self._y]


def _contains_nan(X: Any) -> bool:
    return bool(np.isnan(X.data if sparse.issparse(X) else X).any())
