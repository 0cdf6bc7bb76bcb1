"""Early stopping for estimators that train in rounds."""

import math
from importlib import import_module
from pkgutil import resolve_name
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix
from sklearn.base import BaseEstimator, clone
from sklearn.preprocessing import StandardScaler
from sklearn.utils import ClassifierTags, RegressorTags
from sklearn.utils.metaestimators import available_if


class SampleBatch(NamedTuple):
    """Features, class indices or a standardized target, and weights with mean 1."""

    X: Any
    y: np.ndarray
    weights: np.ndarray | None

    def take(self, indices: np.ndarray) -> SampleBatch:
        weights = None if self.weights is None else self.weights[indices]
        return SampleBatch(self.X[indices], self.y[indices], weights)


def make_validation_mask(
    y: np.ndarray, groups: Any, fraction: float, is_ordered: bool, is_classifier: bool, seed: int
) -> np.ndarray:
    """Select `fraction` of the rows: the last, entire groups, or a stratified sample."""
    n_rows, rng = len(y), np.random.default_rng(seed)
    if is_ordered:
        mask = np.arange(n_rows) >= n_rows * (1 - fraction)
        mask = mask if groups is None else np.isin(groups, np.asarray(groups)[mask])
    elif groups is not None:
        group_ids = rng.permutation(np.unique(groups))
        mask = np.isin(groups, group_ids[: math.ceil(fraction * len(group_ids))])
    else:  # Systematic sampling in the order of y, which stratifies.
        counts = np.floor(np.arange(n_rows + 1) * fraction + rng.random())
        mask = np.empty(n_rows, dtype=bool)
        mask[np.lexsort((rng.random(n_rows), y))] = np.diff(counts) > 0
    in_train = np.isin(y, y[~mask]) if is_classifier else np.full(n_rows, not mask.all())
    must_train = mask & ~in_train  # classes with no other rows
    if groups is not None:
        must_train = np.isin(groups, np.asarray(groups)[must_train])
    return mask & ~must_train


class LossMonitor:
    """Tracks the validation loss and the deadline, and decides when to stop."""

    def __init__(self, max_seconds: float | None, max_rounds: float = math.inf) -> None:
        self.deadline, self.max_rounds = monotonic() + (max_seconds or math.inf), max_rounds
        self.best_loss, self.best_round, self.last_round = math.inf, 0, 0
        self.anchor_loss, self.anchor_round = math.inf, 0  # last significant improvement

    def should_continue(self, n_rounds: int, loss: float | None, n_extra_rounds: float) -> bool:
        self.last_round = n_rounds
        if loss is None:
            self.best_round = self.anchor_round = n_rounds
        elif loss < self.best_loss or not self.best_round:
            self.best_loss, self.best_round = loss, n_rounds
            if loss < 0.996 * self.anchor_loss:
                self.anchor_loss, self.anchor_round = loss, n_rounds
        max_rounds = min(1.2 * self.anchor_round + n_extra_rounds, self.max_rounds)
        return n_rounds < max_rounds and monotonic() < self.deadline


class EarlyStoppingEstimator(BaseEstimator):
    """Trains for up to `rounds`, and keeps the round with the lowest validation loss.

    validation : the validation rows: "random", "last", or None for no early stopping. The last
        rows say the most about later ones, so the model is then trained again with them.
    absolute : whether a regressor is validated by its absolute error.
    target : a transformer for a regressor's target.
    max_seconds : the time limit of `fit`.
    """

    library = "numpy"
    #: The import path of a function with the signature and the result of `_fit_rounds`. It is
    #: faster, and unavailable in an exported script.
    compiled_trainer: str | None = None
    limit_params = ("max_seconds",)  # excluded from the checkpoint fingerprint

    def __init__(
        self,
        is_classifier: bool = True,
        params: dict[str, Any] | None = None,
        rounds: int = 5000,
        validation: str | None = "random",
        absolute: bool = False,
        target: Any = None,
        n_categories: int = 0,
        max_seconds: float | None = None,
        random_state: int = 0,
    ) -> None:
        self.is_classifier = is_classifier
        self.params = params
        self.rounds = rounds
        self.validation = validation
        self.absolute = absolute
        self.target = target
        self.n_categories = n_categories  # number of leading categorical columns
        self.max_seconds = max_seconds
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> EarlyStoppingEstimator:
        import_module(self.library)  # Keep the import time out of the time limit.
        fit_rounds = type(self)._fit_rounds
        if self.compiled_trainer and __name__.startswith("foldwise."):
            fit_rounds = resolve_name(self.compiled_trainer)
        is_ordered = self.validation == "last"
        max_seconds = self.max_seconds and self.max_seconds / (1 + is_ordered)
        monitor = LossMonitor(max_seconds)
        weights = None if sample_weight is None else sample_weight / np.mean(sample_weight)
        rows = SampleBatch(self._to_floats(X), self._encode_target(np.asarray(y)), weights)
        fraction = min(0.125, 3000 / len(rows.y)) if self.validation else 0.0
        options = fraction, is_ordered, self.is_classifier, self.random_state
        if not (mask := make_validation_mask(rows.y, groups, *options)).any():
            fit_rounds(self, rows, None, monitor)
        else:
            fit_rounds(self, rows.take(~mask), rows.take(mask), monitor)
            if is_ordered:
                remaining = max_seconds and max_seconds + max(monitor.deadline - monotonic(), 0)
                fit_rounds(self, rows, None, LossMonitor(remaining, monitor.best_round))
        self.best_rounds_, self.n_rounds_ = monitor.best_round, monitor.last_round
        return self

    def predict(self, X: Any) -> np.ndarray:
        if self.is_classifier:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        values = self._predict_raw(self._to_floats(X)).astype(float).reshape(-1, 1)
        values = values * self.target_std_ + self.target_mean_
        # The inverse may be undefined outside the training range.
        if self.target is not None:
            values = self.target_.inverse_transform(np.clip(values, *self.range_))
        return np.ravel(values)

    @available_if(lambda self: self.is_classifier)
    def predict_proba(self, X: Any) -> np.ndarray:
        output = self._predict_raw(self._to_floats(X)).astype(float)
        output = np.column_stack([1 - output, output]) if output.ndim == 1 else output
        return output / output.sum(axis=1, keepdims=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if self.is_classifier:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags()
        else:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags

    def _fit_rounds(
        self, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
    ) -> None:
        raise NotImplementedError

    def _predict_raw(self, X: Any) -> np.ndarray:
        """Return probabilities (only the second class's, if binary) or the scaled target."""
        raise NotImplementedError

    def _to_floats(self, X: Any) -> Any:
        if hasattr(X, "tocsr"):
            return csr_matrix(X)  # LightGBM warns about a `csr_array`.
        return X if getattr(X, "dtype", None) == np.float32 else np.asarray(X, dtype=float)

    def _encode_target(self, y: np.ndarray) -> np.ndarray:
        if self.is_classifier:
            self.classes_, indices = np.unique(y, return_inverse=True)
            if len(self.classes_) < 2:
                raise ValueError(f"y must have at least 2 classes, got one class: {y[0]}.")
            return indices
        column = y.astype(float).reshape(-1, 1)
        if self.target is not None:
            self.target_ = clone(self.target)
            column = self.target_.fit_transform(column)
        scaler = StandardScaler().fit(column)
        self.target_mean_, self.target_std_ = float(scaler.mean_[0]), float(scaler.scale_[0])
        self.range_ = (float(column.min()), float(column.max()))
        return scaler.transform(column).ravel()
