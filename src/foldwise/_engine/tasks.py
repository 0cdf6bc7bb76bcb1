"""The tasks sent to a runner, and the events that it returns."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from foldwise._engine.indexing import Split
from foldwise._engine.protocol import (
    ArrayOrder,
    CandidateModel,
    DecomposedEstimator,
    Shortcut,
    ShortcutContext,
)


class PlannedCandidate(NamedTuple):
    """A distinct, decomposed candidate. Equal candidates share one instance and result row."""

    row: int
    estimator: Any
    stages: DecomposedEstimator
    model: CandidateModel
    prefix: tuple[Hashable, ...]  # a key for each step
    pairwise: bool  # it takes a precomputed kernel or distances
    needs_fitted: bool  # a scorer or the caller needs the fitted estimator itself
    is_shallow: bool  # a shallow copy of the final estimator is equivalent to a clone
    array_order: ArrayOrder | None = None  # None unless pandas data can be passed as arrays


class CandidateGroup(NamedTuple):
    """Candidates that one shortcut evaluates together, or one candidate for an ordinary fit."""

    candidates: tuple[PlannedCandidate, ...]
    shortcut: Shortcut | None = None
    context: ShortcutContext | None = None
    unshared: bool = False  # fit the full candidate, without shared steps

    @property
    def source(self) -> str | None:
        return self.shortcut.name if self.shortcut else None


class WorkUnit(NamedTuple):
    """A group on a split."""

    group: CandidateGroup
    split: Split
    retried: bool = False


class Task(NamedTuple):
    """Units for one worker. Short units are batched to amortize messaging."""

    id: int
    units: tuple[WorkUnit, ...]
    by_fold: bool = True  # the run finishes a fold before it starts the next


class FoldPrediction(NamedTuple):
    """A candidate's outputs on the test rows of a split, by method."""

    outputs: Mapping[str, Any]
    classes: Any = None


#: The subset, "test" or "train", and the metric name.
ScoreKey = tuple[str, str | None]


class FitOutcome(NamedTuple):
    """The results of some rows on one split. Times are per row."""

    rows: Sequence[int]
    split: int
    scores: Mapping[ScoreKey, Sequence[float]]
    fit_time: float = 0.0
    score_time: float = 0.0
    source: str | None = None  # the shortcut; None for an ordinary fit
    n_fits: int = 1
    error: str | None = None
    killed: bool = False
    score_error: str | None = None  # why a fitted model could not be scored
    predictions: Sequence[FoldPrediction] | None = None
    estimator: Any = None


class UnitDeclined(NamedTuple):
    """Rows that a unit's shortcut, or with `unshared` its preprocessing, did not evaluate."""

    task_id: int
    unit_index: int
    rows: Sequence[int]
    reason: str
    inexact: bool = False
    unshared: bool = False


class WorkerKilled(NamedTuple):
    """The worker died or was killed during a unit, which ends the task."""

    task_id: int
    unit_index: int
    cause: Literal["timeout", "memory", "crash"]
    message: str


class TaskFinished(NamedTuple):
    """The end of a task. Units after the first `n_units` were not started."""

    task_id: int
    n_units: int
    elapsed_seconds: float
    n_steps: int = 0


class WorkerWarning(NamedTuple):
    """A warning from a fit in another process."""

    text: str
    category: type[Warning]
    filename: str
    lineno: int

    def emit_warning(self) -> None:
        warnings.warn_explicit(*self, registry=_warning_registry)


_warning_registry: dict[Any, Any] = {}  # lets the "default" filter show each warning once

Event = FitOutcome | UnitDeclined | WorkerKilled | TaskFinished | WorkerWarning
