"""Shares one run of the histogram booster between ensemble sizes and unreached limits."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.ensemble.compiled.common import broadcast_outputs, iter_chunks
from foldwise._shortcuts.prefixes import SizeShortcut
from foldwise._tree.histogram.state import Record

#: Bounds on the growth of trees, signed so that a larger value is less restrictive.
type Limits = tuple[float, ...]


class BoostingRun(ABC):
    """The incremental fit of one model on one fold."""

    classes: np.ndarray | None
    #: Rows times features times trees, to size the first chunk of rounds.
    cells_per_round: int

    @abstractmethod
    def add_rounds(self, n_rounds: int) -> None:
        """Continue the fit. A run that has stopped early does nothing."""

    @abstractmethod
    def predict(self, methods: frozenset[str]) -> Mapping[str, np.ndarray]:
        """Return the current outputs for the query rows, with class indices for "predict"."""

    @abstractmethod
    def get_required_limits(self) -> Limits:
        """Return the most restrictive limits that give the same trees as those so far."""


class HistogramShortcut(SizeShortcut):
    """Runs the least restrictive model first, which also serves those whose limits it meets."""

    supports_threads = True

    @abstractmethod
    def get_limits(self, model: CandidateModel) -> Limits:
        """Return the values of `limit_parameters`."""

    @abstractmethod
    def start_run(self, model: CandidateModel, fold: Fold) -> BoostingRun:
        """Return a run without rounds, or raise `UnsupportedError`."""

    def get_limits_key(self, model: CandidateModel) -> Hashable:
        return self.get_limits(model)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        pending = {index: self.get_limits(model) for index, model in enumerate(models)}
        while pending:
            yield from self._run_least_restrictive(models, pending, fold, context.methods)

    def _run_least_restrictive(
        self,
        models: Sequence[CandidateModel],
        pending: dict[int, Limits],
        fold: Fold,
        methods: frozenset[str],
    ) -> Iterator[BatchPredictions]:
        """Yield the predictions of one run, and remove the models that it serves from `pending`."""
        first = max(pending, key=lambda index: (pending[index], self.get_size(models[index])))
        run, n_rounds, n_fits = self.start_run(models[first], fold), 0, 1
        eligible = [index for index in pending if _is_within(pending[index], pending[first])]
        for size, indices in self.group_by_size(models, eligible).items():
            if size > self.get_size(models[first]):
                return
            if not _select_served(run, indices, pending):
                continue
            for chunk in iter_chunks(fold, n_rounds, size, run.cells_per_round // 16 + 1):
                run.add_rounds(len(chunk))
            n_rounds = size
            if served := _select_served(run, indices, pending):
                outputs = broadcast_outputs(run.predict(methods), len(served))
                yield BatchPredictions(served, outputs, run.classes, n_fits)
                n_fits = 0
                for index in served:
                    del pending[index]


def check_no_overflow(progress: Record) -> None:
    if progress["has_overflowed"]:
        raise UnsupportedError("a tree has more leaves than the histogram buffers allow")


def _is_within(limits: Limits, other: Limits) -> bool:
    return all(map(operator.le, limits, other, strict=True))


def _select_served(
    run: BoostingRun, indices: Sequence[int], limits: Mapping[int, Limits]
) -> list[int]:
    required = run.get_required_limits()
    return [index for index in indices if _is_within(required, limits[index])]
