"""Computes permutation importance from fold models and their held-out rows, within a deadline."""

import warnings
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.autologging import suspend_autologging
from foldwise.auto._interpretation.feature_matrix import FeatureMatrix, predict_output
from foldwise.auto._interpretation.importance import Importance
from foldwise.auto._interpretation.importance_scores import JackknifeScorer
from foldwise.auto._standalone.ensemble import Ensemble

MIN_TRAIN_ROWS, MIN_FEATURES = 1000, 30
_BATCH_PREDICTIONS = 2500  # per call of the ensemble, between checks of the deadline
_MAX_BATCH_CELLS = 4_000_000
_FIT_FRACTION, _PREDICT_FRACTION = 0.4, 0.85  # of the available time
_FULL_WIDTH_SECONDS = 2.5  # With less time, proportionally fewer features are measured.


class HeldOutFold(NamedTuple):
    """Row indices of one split, and each member's model for it, or None if it must be fitted.

    test, donors : each test row, once per repeat, and the row that replaces its features.
    train_count : the size of the split's training set, of which `train` may be a sample.
    """

    train: np.ndarray
    test: np.ndarray
    donors: np.ndarray
    models: Sequence[Any]
    train_count: int


class _BatchOutput(NamedTuple):
    """The outputs for `rows`: unchanged, and then with each feature permuted."""

    fold_index: int
    rows: np.ndarray
    outputs: np.ndarray


@dataclass(frozen=True)
class ImportanceJob:
    """A bounded sample of a run's data and models, from which importance can be computed later.

    ensemble : takes the encoded matrix, and has one model per member, which folds supply.
    fit_params : the `sample_weight` and `groups` of the rows of `matrix`.
    score_weights : the sample weights, divided by the probability of sampling each test row.
    units : the resampling unit of each test row.
    fit_seconds : each member's estimated fit time per training row.
    changes_per_row : the expected number of measured features in which two rows differ.
    timeout : the default for `compute_importance`.
    """

    ensemble: Ensemble
    metric: ScorerSpec
    matrix: FeatureMatrix
    y: np.ndarray
    fit_params: dict[str, np.ndarray]
    score_weights: np.ndarray | None
    units: np.ndarray
    folds: Sequence[HeldOutFold]
    fit_seconds: Sequence[float]
    max_features: int
    changes_per_row: float
    table_row_count: int
    timeout: float

    @suspend_autologging()
    def compute_importance(self, timeout: float | None = None) -> Importance:
        """Evaluate batches of rows for `timeout` seconds, and at least one batch."""
        try:
            with warnings.catch_warnings(action="ignore"):  # as in the search
                return self._compute_importance(self.timeout if timeout is None else timeout)
        except Exception as error:  # A failed fit or scorer must not prevent saving the model.
            cause = f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"
            return Importance(notes=[f"Importance could not be computed ({cause})."])

    def _compute_importance(self, timeout: float) -> Importance:
        deadline, notes = monotonic() + _PREDICT_FRACTION * timeout, list[str]()
        features = self._select_features(timeout, notes)
        train_limit = self._choose_train_limit(_FIT_FRACTION * timeout, notes)
        batches = list(self._predict_batches(features, train_limit, deadline))
        rows = np.concatenate([batch.rows for batch in batches])
        reference, *outputs = np.concatenate([batch.outputs for batch in batches], axis=1)
        scorer = JackknifeScorer(
            self.metric,
            self.ensemble,
            self.y[rows],
            None if self.score_weights is None else self.score_weights[rows],
            self.units[rows],
            lambda indices: self.matrix.take_rows(rows[indices]),
        )
        # A row that tests one fold's models also trains the others, which can double the variance.
        row_count, has_folds = len(np.unique(rows)), any(batch.fold_index for batch in batches)
        variance_factor = 1 + has_folds * row_count / self.table_row_count
        columns = scorer.compute_decreases(reference, outputs, variance_factor)
        if np.isnan(columns[0]).all():
            raise ValueError(f"{self.metric.name} is undefined on {row_count:,} held-out rows")
        values, errors, margins = (column.tolist() for column in columns)
        return Importance(
            features.tolist(), values, errors, margins, row_count, notes, self.metric.name
        )

    def _select_features(self, timeout: float, notes: list[str]) -> np.ndarray:
        """Return all features, or those most correlated with the target in training rows."""
        total_count = self.matrix.feature_count
        count = max(MIN_FEATURES, int(self.max_features * min(1, timeout / _FULL_WIDTH_SECONDS)))
        if count >= total_count:
            return np.arange(total_count)
        train, width = self.folds[0].train, self.matrix.numbers.shape[1]
        targets = self.y[train, None]
        targets = targets == self.ensemble.classes_ if self.ensemble.is_classifier else targets
        correlations = np.full(len(self.matrix.column_features), inf)  # Texts are always measured.
        correlations[:width] = _compute_max_correlations(self.matrix.numbers[train], targets)
        priorities = np.zeros(total_count)
        np.maximum.at(priorities, self.matrix.column_features, correlations)
        notes.append(
            f"Importance was measured for the {count:,} of {total_count:,} features that correlate "
            "most with the target. The others may matter too."
        )
        return np.sort(np.argsort(-priorities, kind="stable")[:count])

    def _choose_train_limit(self, timeout: float, notes: list[str]) -> int:
        """Return the number of rows on which one fold's missing models fit within `timeout`."""
        fold = max(self.folds, key=lambda fold: (None in fold.models, len(fold.train)))
        if None not in fold.models:
            return 0
        pairs = zip(self.fit_seconds, fold.models, strict=True)
        row_seconds = sum(seconds for seconds, model in pairs if model is None)
        limit = int(min(len(fold.train), max(MIN_TRAIN_ROWS, timeout / max(row_seconds, 1e-9))))
        if limit < fold.train_count:
            notes.append(
                f"For importance, some members were trained on {limit:,} of a fold's "
                f"{fold.train_count:,} rows."
            )
        return limit

    def _predict_batches(
        self, features: np.ndarray, train_limit: int, deadline: float
    ) -> Iterator[_BatchOutput]:
        """Skip any batch that, judging by earlier ones, would end after `deadline`."""
        ensembles: dict[int, Ensemble] = {}
        fit_seconds, batch_seconds = 0.0, 0.0
        for index, span in self._list_batches(len(features)):
            fold, start_time = self.folds[index], monotonic()
            expected_seconds = batch_seconds + fit_seconds * (index not in ensembles)
            if ensembles and start_time + expected_seconds > deadline:
                continue
            if index not in ensembles:
                ensembles[index] = self._build_fold_ensemble(fold, train_limit)
                fit_seconds, start_time = monotonic() - start_time, monotonic()
            rows, donors = fold.test[span], fold.donors[span]
            outputs = self._predict_permuted(ensembles[index], rows, donors, features)
            batch_seconds = monotonic() - start_time
            yield _BatchOutput(index, rows, outputs)

    def _list_batches(self, feature_count: int) -> list[tuple[int, slice]]:
        """Return fold indices and slices of their test rows, with new rows before repeats."""
        numbers = self.matrix.numbers
        width = 1 if sparse.issparse(numbers) else len(self.matrix.column_features)
        prediction_count = min(_BATCH_PREDICTIONS, _MAX_BATCH_CELLS / width)
        size = max(1, int(prediction_count / (1 + min(feature_count, self.changes_per_row))))
        batches = []
        for index, fold in enumerate(self.folds):
            row_count = len(np.unique(fold.test))
            starts = range(0, len(fold.test), size)
            batches += [(start // row_count, index, start) for start in starts]
        return [(index, slice(start, start + size)) for _, index, start in sorted(batches)]

    def _build_fold_ensemble(self, fold: HeldOutFold, train_limit: int) -> Ensemble:
        ensemble, fitted = copy(self.ensemble), iter(list[Any]())
        if None in fold.models:
            count = min(train_limit, len(fold.train))
            rows = fold.train[np.arange(count) * len(fold.train) // count]
            pairs = zip(ensemble.members, fold.models, strict=True)
            missing = copy(ensemble)
            missing.members = [member for member, model in pairs if model is None]
            params = {name: values[rows] for name, values in self.fit_params.items()}
            fitted = iter(missing.fit(self.matrix.take_rows(rows), self.y[rows], **params).models_)
        ensemble.models_ = [next(fitted) if model is None else [model] for model in fold.models]
        return ensemble

    def _predict_permuted(
        self, ensemble: Ensemble, rows: np.ndarray, donors: np.ndarray, features: np.ndarray
    ) -> np.ndarray:
        """Return `_BatchOutput.outputs`. A value that equals the donor's needs no prediction."""
        changed_rows, changed = self.matrix.find_differences(rows, donors)[:, features].nonzero()
        indices = np.r_[np.arange(len(rows)), changed_rows]
        permuted = np.r_[np.full(len(rows), -1), features[changed]]
        X = self.matrix.mix_rows(
            rows[indices], donors[indices], lambda row, feature: permuted[row] == feature
        )
        reference, changed_outputs = np.split(predict_output(ensemble, X), [len(rows)])
        outputs = np.repeat(reference[None], 1 + len(features), axis=0)
        outputs[1 + changed, changed_rows] = changed_outputs
        return outputs


def _compute_max_correlations(X: Any, targets: np.ndarray) -> np.ndarray:
    """Return each column's largest absolute correlation with a column of `targets`."""
    targets = (targets - targets.mean(axis=0)) / (targets.std(axis=0) + 1e-300)
    if not sparse.issparse(X):
        X = np.nan_to_num(X - np.nanmean(X, axis=0))
    norms = np.sqrt(((X * X).mean(axis=0) - X.mean(axis=0) ** 2).clip(0)) * X.shape[0]
    return np.asarray(np.nan_to_num(np.abs(X.T @ targets).max(axis=1) / norms, posinf=0))
