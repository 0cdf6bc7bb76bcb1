"""The interfaces between the engine and shortcuts."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from foldwise._engine.fold import Fold

#: A memory layout: row-major, or that of the DataFrame.
type ArrayOrder = Literal["C", "K"]


class UnsupportedError(Exception):
    """A shortcut does not support this input. The plan shows the message as the reason."""


class InexactRequiredError(UnsupportedError):
    """A shortcut supports this seeded model, and is much faster, only with `exact=False`."""


@dataclass(frozen=True, slots=True)
class ShortcutContext:
    """The properties of a job that a shortcut can use for planning, without the data."""

    exact: bool
    methods: frozenset[str]  # required outputs: "predict", "predict_proba", "decision_function"
    weighted: bool  # whether the model is fitted with `sample_weight`
    n_train: int  # rows of the largest training set
    n_query: int  # rows to predict per fold
    n_features: int  # columns before preprocessing; 1 for a list of texts
    n_splits: int
    n_target_columns: int = 0  # 0 if `y` is a vector


@dataclass(frozen=True, slots=True)
class CandidateModel:
    """The final estimator of a candidate, with parameters that passed its own validation."""

    estimator: Any  # unfitted and shared between folds: clone it before fitting
    kind: str  # the exact type, as package and class: "sklearn.SVC"
    params: Mapping[str, Any]  # `get_params(deep=False)`


class BatchPredictions(NamedTuple):
    """The predictions of some models of a group for `Fold.query`.

    `outputs` maps each required method to an array of shape (n_members, n_query, ...), with the
    trailing shape and dtype of the estimator's method. For a classifier, `classes` is set and the
    "predict" output holds indices into it, not labels.
    """

    members: Sequence[int]  # indices into the `models` passed to `Shortcut.run`
    outputs: Mapping[str, np.ndarray]
    classes: np.ndarray | None = None
    n_fits: int = 1  # new solver runs or ensembles for this batch; 0 if all were reused


class Fallback(NamedTuple):
    """Models that need the next shortcut or an ordinary fit on this fold's data."""

    members: Sequence[int]
    reason: str


class Shortcut(ABC):
    """Evaluates a group of models on one fold faster than fitting each separately.

    Instances are stateless and are pickled to workers.
    """

    #: Shown in the plan.
    name: str
    #: A non-default value for any other parameter is unsupported.
    supported_params: frozenset[str] | None
    #: Whether it releases the GIL and does not use NumPy's global generator. Threads then avoid
    #: the cost of starting processes. Unless it `may_block`, it must call `Fold.check_cancelled`
    #: several times a second.
    supports_threads: bool = False
    #: Whether it supports threads, but may spend a long time in one call to a library.
    may_block: bool = False
    #: Whether a model's result depends on the rest of its group, as on a warm-started path. Such
    #: a group is never split. Otherwise any subset of a group must give the same results.
    is_joint: bool = False

    @abstractmethod
    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        """Return a key that is equal for models that run together, or raise `UnsupportedError`."""

    @abstractmethod
    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        """Evaluate one group on one fold, yielding results early and in batches of bounded size.

        After any exception, the remaining models fall back to the next shortcut, and finally to
        ordinary fits, which fail as in scikit-learn.
        """

    def accept_candidates(  # noqa: B027
        self, models: Sequence[CandidateModel], context: ShortcutContext
    ) -> None:
        """Inspect all supported `models`, and raise `UnsupportedError` if there is no speedup."""

    def warm_up(self) -> None:  # noqa: B027
        """Do one-time setup, such as an equivalence check, or raise `UnsupportedError`.

        Called before `run` in every process, outside the per-fit limits, and never by `plan`.
        Repeated calls must be cheap.
        """

    def supports_target_matrix(self, model: CandidateModel, context: ShortcutContext) -> bool:
        """Return whether `y` may be two-dimensional."""
        return False

    def is_faster_if_inexact(self, model: CandidateModel, context: ShortcutContext) -> bool:
        """Return whether a supported `model` would run much faster with `exact=False`."""
        return False

    def is_overhead_bound(self, models: Sequence[CandidateModel], context: ShortcutContext) -> bool:
        """Return whether a fold is so small that threads would mostly compete for the GIL."""
        return False

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        """Return the expected number of solver runs or ensembles for `models` on one fold."""
        return 1


class SharedStep(Protocol):
    """A preprocessing step, run once per fold for all candidates with the same pipeline prefix."""

    @property
    def estimator(self) -> Any:
        """The unfitted transformer or sampler."""

    @property
    def key(self) -> Hashable:
        """Equal for steps that produce the same output from the same input."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> tuple[Fold, Any]:
        """Return the transformed fold, and the fitted transformer if there is one.

        Must not modify `fold`. After an exception, the full candidate gets an ordinary fit.
        """


@dataclass(frozen=True, slots=True)
class DecomposedEstimator:
    """A candidate split into named preprocessing steps and a final estimator.

    The names are the prefixes of fit parameters: "scale" receives `scale__sample_weight`.
    """

    final_estimator: Any
    final_name: str | None = None  # None if the candidate is not a pipeline
    steps: Mapping[str, SharedStep] = field(default_factory=dict)


class EstimatorAdapter(Protocol):
    """The engine's only access to estimator-specific behavior."""

    def decompose_estimator(self, estimator: Any, needs_fitted: bool) -> DecomposedEstimator:
        """Split a candidate. With `needs_fitted`, every step must return its fitted transformer."""

    def assemble_estimator(self, estimator: Any, fitted: Mapping[str, Any]) -> Any:
        """Build the fitted candidate from `fitted`, which maps step names to fitted steps."""

    def get_array_consumer(self, estimator: Any) -> Any:
        """Return the first step if only its feature names depend on pandas input, or else None."""

    def get_array_order(self, estimator: Any) -> ArrayOrder | None:
        """Return the layout of an array that can replace a numeric DataFrame, or None."""

    def canonicalize_params(
        self, model: CandidateModel, context: ShortcutContext
    ) -> Mapping[str, Any]:
        """Return the parameters in a form that is equal for models with equal predictions."""

    def get_shortcuts(self, kind: str) -> Sequence[Shortcut]:
        """Return the shortcuts for an exact type, in order of preference."""

    def get_n_jobs(self, estimator: Any) -> int | None:
        """Return the `n_jobs` of an estimator that a shortcut may replace."""

    def disable_parallelism(self, estimator: Any) -> None:
        """Prevent `estimator` and its nested estimators from starting threads or processes."""

    def enable_parallelism(
        self, estimator: Any, n_cores: int, n_cells: int
    ) -> AbstractContextManager[None]:
        """Let a single fit on `n_cells` values use `n_cores`, if that cannot change the model."""

    def accelerate_fit(self, estimator: Any) -> AbstractContextManager[None]:
        """Let `estimator.fit` use compiled code where that gives the same fitted estimator."""

    def uses_row_structure(self, estimator: Any) -> bool:
        """Return whether `estimator`, or any part of it, reads `current_row_structure`."""

    def is_safe_in_process(self, estimator: Any) -> bool:
        """Return whether a fit is known to terminate without crashing its process."""
