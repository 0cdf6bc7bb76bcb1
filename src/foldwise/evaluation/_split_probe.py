"""Scores one fast model under shuffled folds and under stricter ones, on a bounded sample."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.evaluation._splitters import IndexPair
from foldwise.tables._entities import Grouping, encode_columns

_MIN_ROWS, _MAX_ROWS, _MAX_COLUMNS, _MAX_CLASSES = 30, 2400, 100, 10
_FOLD_COUNT, _TREE_COUNT, _MAX_SPLIT_FEATURES = 3, 12, 12
_MIN_SERIES_COUNT = 10
# The stricter loss is clearly worse if the increase exceeds all three of these.
_MIN_RELATIVE_INCREASE = 0.15  # of the shuffled loss
_MIN_BASELINE_FRACTION = 0.02  # of the loss of a constant prediction
_MIN_STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class SplitProbe:
    """Each comparison returns the ratio of the stricter loss to the shuffled loss.

    It returns None unless the stricter loss is clearly worse. The loss is the Brier score or the
    absolute error of extremely randomized trees. All seeds are fixed.
    """

    features: pd.DataFrame
    y: np.ndarray
    is_classification: bool

    def compare_groups(self, grouping: Grouping, is_category: bool) -> float | None:
        """Compare with folds of whole groups. With `is_category`, the group is a feature."""
        groups = _shuffle_codes(grouping.groups)
        rows = np.argsort(groups, kind="stable")
        if grouping.mean_size * 10 * _FOLD_COUNT > _MAX_ROWS:  # Keep enough groups in the sample.
            rows = np.random.default_rng(0).permutation(rows[groups[rows] < 10 * _FOLD_COUNT])
        rows = rows[:_MAX_ROWS]
        groups = groups[rows]
        return self._compare_losses(rows, _get_pairs(groups % _FOLD_COUNT), groups, is_category)

    def compare_time(self, ranks: np.ndarray) -> float | None:
        """Compare with tests on later periods, whose mean training size equals the shuffled one."""
        rows = self._sample_series()
        if (periods := _assign_periods(ranks[rows])) is None:
            return None
        pairs = [
            (np.flatnonzero(periods < period), np.flatnonzero(periods == period))
            for period in range(1, periods.max() + 1)
        ]
        return self._compare_losses(rows, pairs, np.arange(len(rows)), False)

    def compare_time_in_groups(self, ranks: np.ndarray, grouping: Grouping) -> float | None:
        """Compare later rows of unseen groups with all their rows, at equal mean training size."""
        rows = np.random.default_rng(0).permutation(len(self.y))[:_MAX_ROWS]
        if (periods := _assign_periods(ranks[rows])) is None:
            return None
        groups = _shuffle_codes(grouping.groups)[rows]
        group_pairs = _get_pairs(groups % _FOLD_COUNT)
        pairs = [
            (train[periods[train] < period], test[periods[test] == period])
            for train, test in group_pairs
            for period in np.setdiff1d(periods[test], 0)
        ]
        fraction = np.mean([np.mean(periods < period) for period in range(1, periods.max() + 1)])
        reference = [(train[: int(fraction * len(train)) + 1], test) for train, test in group_pairs]
        return self._compare_losses(rows, pairs, groups, False, reference)

    def _sample_series(self) -> np.ndarray:
        """Sample whole categories, because random rows of many series have no close neighbors."""
        keys = [np.random.default_rng(0).permutation(len(self.y))]
        if len(self.y) > _MAX_ROWS:
            labels = self.features.select_dtypes(exclude=["number", "datetime", "datetimetz"])
            for _, values in labels.iloc[:, :5].items():
                codes, levels = pd.factorize(values, use_na_sentinel=False)
                if _MIN_SERIES_COUNT <= len(levels) <= len(codes) / _MIN_SERIES_COUNT:
                    keys.append(_shuffle_codes(codes))
        return np.asarray(np.lexsort(keys)[:_MAX_ROWS])

    def _compare_losses(
        self,
        rows: np.ndarray,
        strict_pairs: list[IndexPair],
        groups: np.ndarray,
        is_category: bool,
        reference_pairs: list[IndexPair] | None = None,
    ) -> float | None:
        if len(rows) < _MIN_ROWS or not all(len(train) for train, _ in strict_pairs):
            return None
        column_step = -(-self.features.shape[1] // _MAX_COLUMNS)
        matrix = encode_columns(self.features.iloc[rows, ::column_step])
        targets = self._encode_targets(self.y[rows])
        folds = np.random.default_rng(1).permutation(len(rows)) % _FOLD_COUNT
        strict, shuffled = (
            self._compute_losses(matrix, targets, pairs, groups if is_category else None)
            for pairs in (strict_pairs, reference_pairs or _get_pairs(folds))
        )
        is_tested = ~np.isnan(strict)
        increases, shuffled_loss = (strict - shuffled)[is_tested], shuffled[is_tested].mean()
        group_sums = np.bincount(groups[is_tested], increases - increases.mean())
        standard_error = np.linalg.norm(group_sums) / len(increases)
        baseline_loss = self._compute_loss(targets, targets.mean(axis=0)).mean()
        threshold = max(
            _MIN_RELATIVE_INCREASE * shuffled_loss,
            _MIN_BASELINE_FRACTION * baseline_loss,
            _MIN_STANDARD_ERRORS * standard_error,
        )
        if not baseline_loss or increases.mean() <= threshold:
            return None
        return float(1 + increases.mean() / max(shuffled_loss, 1e-3 * baseline_loss))

    def _encode_targets(self, y: np.ndarray) -> np.ndarray:
        if not self.is_classification:
            return y.astype(float)[:, None]
        codes = pd.factorize(y)[0] % _MAX_CLASSES
        return np.asarray(np.eye(codes.max() + 1)[codes])

    def _compute_losses(
        self,
        matrix: np.ndarray,
        targets: np.ndarray,
        pairs: list[IndexPair],
        codes: np.ndarray | None,
    ) -> np.ndarray:
        """Return each row's out-of-fold loss, or NaN if it is in no test fold.

        `codes` is a category with many levels, which the trees get as its mean target.
        """
        losses = np.full(len(matrix), np.nan)
        for train, test in pairs:
            X = matrix
            if codes is not None:
                means = pd.DataFrame(targets[train]).groupby(codes[train]).mean()
                X = np.hstack([matrix, means.reindex(codes).fillna(means.mean())])
            X = X.astype(np.float32)
            predictions = _predict_with_trees(X[train], targets[train], X[test])
            losses[test] = self._compute_loss(targets[test], predictions)
        return losses

    def _compute_loss(self, targets: np.ndarray, predictions: np.ndarray) -> np.ndarray:
        errors = np.abs(targets - predictions)
        return np.asarray((errors**2 if self.is_classification else errors).sum(axis=1))


def _predict_with_trees(X: np.ndarray, targets: np.ndarray, X_test: np.ndarray) -> np.ndarray:
    """Predict as `ExtraTreesRegressor(random_state=0)` does, without its overhead per tree."""
    from sklearn import config_context
    from sklearn.tree import ExtraTreeRegressor

    total, X = np.zeros((len(X_test), targets.shape[1])), np.asfortranarray(X)
    rng, max_features = np.random.RandomState(), min(_MAX_SPLIT_FEATURES, X.shape[1])
    tree = ExtraTreeRegressor(max_features=max_features, random_state=rng)
    with config_context(skip_parameter_validation=True):
        for seed in np.random.RandomState(0).randint(np.iinfo(np.int32).max, size=_TREE_COUNT):
            rng.seed(seed)
            tree.fit(X, targets, check_input=False)
            total += tree.predict(X_test, check_input=False).reshape(total.shape)
    return total / _TREE_COUNT


def _assign_periods(ranks: np.ndarray) -> np.ndarray | None:
    """Return 0 for the earlier half of the rows, and 1 to 3 for the test periods after it."""
    if (timestamps := np.unique(ranks)).size < 2:
        return None
    starts = np.quantile(ranks, [1 / 2, 2 / 3, 5 / 6], method="lower")
    return np.searchsorted(np.unique(np.maximum(starts, timestamps[1])), ranks, "right")


def _shuffle_codes(codes: np.ndarray) -> np.ndarray:
    return np.asarray(np.random.default_rng(0).permutation(int(codes.max()) + 1)[codes])


def _get_pairs(folds: np.ndarray) -> list[IndexPair]:
    return [
        (np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in np.unique(folds)
    ]
