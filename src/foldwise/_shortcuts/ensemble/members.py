"""Prefixes of ensembles over any base estimator, predicted by the ensemble's methods."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._shortcuts.prefixes import MethodOutputs, PrefixShortcut, compute_query_outputs


class _MemoizedEstimator:
    """Caches the predictions of a fitted estimator, which must always receive the same rows."""

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self._outputs: MethodOutputs = {}

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._estimator, name)
        if name not in ("predict", "predict_proba", "decision_function"):
            return attribute

        def call_memoized(X: Any) -> np.ndarray:
            if name not in self._outputs:
                self._outputs[name] = attribute(X)
            return self._outputs[name]

        return call_memoized


class TruncationShortcut(PrefixShortcut):
    """Predicts with truncated copies of the fitted ensemble."""

    #: Fitted attributes, other than `estimators_`, that have an entry for each member.
    per_estimator_attributes: tuple[str, ...]

    def iter_staged_outputs(
        self, fitted: Any, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        n_values = np.shape(fold.query)[0] * len(getattr(fitted, "classes_", [0])) * len(methods)
        n_cached = fold.cache.capacity // (8 * n_values) if len(sizes) * len(methods) > 1 else 0
        cached, uncached = fitted.estimators_[:n_cached], fitted.estimators_[n_cached:]
        by_query = [[*map(_MemoizedEstimator, cached), *uncached] for _ in fold.queries]
        for size in sizes:
            prefixes = [
                self._truncate_ensemble(fitted, estimators[:size], size) for estimators in by_query
            ]
            yield compute_query_outputs(prefixes, fold, methods)

    def _truncate_ensemble(self, fitted: Any, estimators: list[Any], size: int) -> Any:
        prefix = copy.copy(fitted)
        prefix.n_estimators, prefix.estimators_ = size, estimators
        prefix.n_jobs = 1  # Several jobs would sum in another order.
        for name in self.per_estimator_attributes:
            setattr(prefix, name, getattr(fitted, name)[:size])
        return prefix
