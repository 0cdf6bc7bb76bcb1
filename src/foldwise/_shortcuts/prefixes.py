"""Base classes for sequential ensembles, in which smaller ones are prefixes of the largest."""

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._utils.keys import freeze_params, freeze_value

MethodOutputs = dict[str, np.ndarray]  # one model's output per method


@dataclass(frozen=True)
class BinnedData:
    """A library's training data structure, with an upper bound on its size for the cache."""

    data: Any
    nbytes: int


class SizeShortcut(Shortcut):
    """Groups models that differ only in `size_parameter` and `limit_parameters`."""

    size_parameter = "n_estimators"
    #: Parameters that only stop a tree's growth.
    limit_parameters: tuple[str, ...] = ()

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        size = self.get_size(model)
        if not is_integer(size) or size < 1:
            raise UnsupportedError(
                f"{self.size_parameter} must be a positive integer, got {size!r}"
            )
        return model.kind, freeze_params(model.params, self.size_parameter, *self.limit_parameters)

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(set(map(self.get_limits_key, models)))

    def get_size(self, model: CandidateModel) -> int:
        """Return the number of estimators or iterations of `model`."""
        return model.params[self.size_parameter]

    def group_by_size(
        self, models: Sequence[CandidateModel], indices: Sequence[int]
    ) -> dict[int, list[int]]:
        """Group `indices` by model size, in ascending order."""
        groups = defaultdict(list)
        for index in indices:
            groups[self.get_size(models[index])].append(index)
        return dict(sorted(groups.items()))

    def get_limits_key(self, model: CandidateModel) -> Hashable:
        """Return a key that is equal for models with the same limits."""
        return freeze_value([model.params[name] for name in self.limit_parameters])


class PrefixShortcut(SizeShortcut):
    """Predicts all ensemble sizes, and all limits that were not reached, from one fit."""

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        if np.ndim(fold.y) != 1:
            raise UnsupportedError("y is not one-dimensional")
        pending = sorted(range(len(models)), key=lambda index: -self.get_size(models[index]))
        limits = [self.get_limits_key(model) for model in models]
        while pending:
            fold.check_cancelled()
            largest = models[pending[0]]
            fitted = self.fit(largest, fold)
            served = {
                index
                for index in pending
                if limits[index] == limits[pending[0]]
                or self.can_reuse_fit(fitted, largest, models[index], fold)
            }
            by_size = self.group_by_size(models, sorted(served))
            classes = getattr(fitted, "classes_", None)
            stages = self.iter_staged_outputs(fitted, list(by_size), fold, context.methods)
            for position, (indices, outputs) in enumerate(
                zip(by_size.values(), stages, strict=True)
            ):
                yield repeat_outputs(indices, outputs, classes, n_fits=int(position == 0))
            pending = [index for index in pending if index not in served]
            del fitted, stages  # Keep only one ensemble in memory.

    def fit(self, model: CandidateModel, fold: Fold) -> Any:
        np.random.seed(fold.seed)  # Makes unseeded fits independent of earlier fits.
        fit_params = (
            {} if fold.sample_weight is None else {"sample_weight": copy_data(fold.sample_weight)}
        )
        return self.make_estimator(model, fold).fit(
            copy_data(fold.X), copy_data(fold.y), **fit_params
        )

    def make_estimator(self, model: CandidateModel, fold: Fold) -> Any:
        """Return the unfitted estimator for `fit`."""
        return clone(model.estimator)

    def can_reuse_fit(
        self, fitted: Any, model: CandidateModel, other: CandidateModel, fold: Fold
    ) -> bool:
        """Return whether `fitted`, the fit of `model`, is identical under the limits of `other`."""
        return False

    @abstractmethod
    def iter_staged_outputs(
        self, fitted: Any, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        """Yield the outputs for each of the ascending `sizes`, which may exceed the fitted size."""


class DispatchingShortcut(Shortcut):
    """Dispatches to one shortcut per model family, under a common name."""

    def __init__(self, name: str, by_family: Mapping[str, SizeShortcut]) -> None:
        self.name, self._by_family = name, by_family
        self.supported_params = frozenset().union(
            *(shortcut.supported_params or () for shortcut in by_family.values())
        )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        return self._get_shortcut(model).get_group_key(model, context)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        return self._get_shortcut(models[0]).run(models, fold, context)

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return self._get_shortcut(models[0]).count_fits(models, context)

    def _get_shortcut(self, model: CandidateModel) -> SizeShortcut:
        return self._by_family[model.kind.removesuffix("Classifier").removesuffix("Regressor")]


def compute_outputs(estimator: Any, fold: Fold, methods: frozenset[str]) -> MethodOutputs:
    """Call the `methods` of a fitted `estimator` on the queries of `fold`."""
    return compute_query_outputs([estimator] * len(fold.queries), fold, methods)


def compute_query_outputs(
    estimators: Sequence[Any], fold: Fold, methods: frozenset[str]
) -> MethodOutputs:
    """Predict each query separately, since BLAS rounding depends on a row's position."""
    pairs = list(zip(estimators, fold.queries, strict=True))
    return {
        method: np.concatenate([getattr(model, method)(copy_data(rows)) for model, rows in pairs])
        for method in methods
    }


def repeat_outputs(
    indices: Sequence[int], outputs: Mapping[str, np.ndarray], classes: Any, n_fits: int
) -> BatchPredictions:
    """Repeat `outputs` for each of `indices`, converting predicted labels to class indices."""
    if classes is not None and "predict" in outputs:
        outputs = {**outputs, "predict": np.searchsorted(classes, outputs["predict"])}
    repeated = {
        name: np.repeat(output[None], len(indices), axis=0) for name, output in outputs.items()
    }
    return BatchPredictions(indices, repeated, classes, n_fits)


def is_integer(value: Any) -> bool:
    """Return whether `value` is an integer, which excludes `True` and `1.0`."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def parse_names(text: str) -> frozenset[str]:
    return frozenset(text.split())
