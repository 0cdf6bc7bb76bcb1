"""The specification of a job, and its execution options."""

import numbers
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import uuid4

from sklearn.utils.validation import has_fit_parameter

from foldwise._engine.protocol import EstimatorAdapter
from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.messages import Wording
from foldwise.errors import InputError

#: The maximum of candidates x folds in one call.
MAX_FITS = 10_000_000

_UNIT_EXPONENTS = {"": 0, "K": 1, "M": 2, "G": 3, "T": 4}


@dataclass(frozen=True)
class Job:
    """The data and the required outputs per candidate and split. Sent to every worker."""

    X: Any
    y: Any
    adapter: EstimatorAdapter
    metrics: tuple[ScorerSpec, ...] = ()
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    train_scores: bool = False
    error_score: Any = float("nan")
    exact: bool = True
    #: Test outputs to keep. From each tuple of methods, the first that a model has is used.
    keep_outputs: tuple[tuple[str, ...], ...] = ()
    keep_estimators: bool = False
    #: Selects, by final estimator, the fitted models to keep. Unlike with `keep_estimators`,
    #: they may share fitted steps, and their results may be loaded from a checkpoint.
    keep_fitted: Callable[[Any], bool] | None = None
    #: Names of `fit_params` that are passed only if the final estimator's `fit` accepts them.
    optional_params: frozenset[str] = frozenset()
    #: The group of each row, for `RowStructure`. By default those that the splitter receives.
    groups: Any = None
    token: str = field(default_factory=lambda: uuid4().hex, init=False)

    def __post_init__(self) -> None:
        check_flag("exact", self.exact)

    def should_keep(self, final_estimator: Any) -> bool:
        return self.keep_estimators or bool(self.keep_fitted and self.keep_fitted(final_estimator))

    def filter_fit_params(self, final_estimator: Any, params: Mapping[str, Any]) -> dict[str, Any]:
        """Drop the optional `params` that `final_estimator.fit` does not accept."""
        unsupported = [
            name for name in self.optional_params if not has_fit_parameter(final_estimator, name)
        ]
        return {k: v for k, v in params.items() if k.rpartition("__")[2] not in unsupported}


class FitLimits(NamedTuple):
    """The time and memory limits of one fit."""

    timeout: float | None = None
    max_bytes: int | None = None


@dataclass(frozen=True)
class Controls:
    """Execution options of a job. Only the limits can affect its results."""

    n_jobs: int | None = None
    pre_dispatch: int | str | None = "2*n_jobs"
    verbose: int = 0
    time_limit: float | None = None
    fit_timeout: float | None = None
    memory_limit: int | str | None = None
    checkpoint: str | os.PathLike[str] | None = None
    scheduler: str | None = None
    progress: bool | str = "auto"
    #: Fit in killable subprocesses even without a limit, so that the run can be cancelled.
    isolated: bool = False

    def __post_init__(self) -> None:
        for name in ("time_limit", "fit_timeout"):
            if (seconds := getattr(self, name)) is not None and not _is_positive(seconds):
                raise InputError(f"{name} must be a positive number of seconds, not {seconds!r}.")
        if self.memory_limit is not None:
            parse_bytes(self.memory_limit)
        if not isinstance(self.checkpoint, str | os.PathLike | None) or self.checkpoint == "":
            raise InputError(f"checkpoint must be the path of a file, not {self.checkpoint!r}.")
        if not isinstance(self.scheduler, str | None):
            raise InputError(
                f"scheduler must be an address, not a {type(self.scheduler).__name__}. "
                "For a Dask client, pass client.scheduler.address."
            )
        if self.progress not in (True, False, "auto"):
            raise InputError(f"progress must be True, False or 'auto', not {self.progress!r}.")

    @property
    def needs_subprocess(self) -> bool:
        return self.isolated or bool(self.time_limit or self.fit_timeout or self.memory_limit)

    def reject_engine_options(self, feature: str) -> None:
        """Raise if engine-only options are set, since scikit-learn must run `feature` itself."""
        if self.needs_subprocess or self.checkpoint is not None or self.scheduler is not None:
            raise InputError(
                f"Limits, checkpoint and scheduler do not work with {feature}. "
                "Remove one or the other."
            )

    @property
    def limits(self) -> FitLimits:
        n_bytes = None if self.memory_limit is None else parse_bytes(self.memory_limit)
        return FitLimits(self.fit_timeout and float(self.fit_timeout), n_bytes)


def parse_bytes(size: Any) -> int:
    """Parse a number of bytes, or a size such as "2GB" or "500 MiB"."""
    if _is_positive(size):
        return int(size)
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) *([KMGT]?)(I?)B?", str(size).strip().upper())
    if not match or not float(match[1]):
        raise InputError(f"memory_limit must be bytes or a size such as '2GB', not {size!r}.")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNIT_EXPONENTS[match[2]])


def check_size(n_candidates: int, n_splits: int) -> None:
    """Reject a job larger than `MAX_FITS`, before listing candidates or splits."""
    if n_candidates * n_splits > MAX_FITS:
        sampling = Wording("RandomizedSearchCV", "--search random --trials 100")
        raise InputError(
            f"{n_candidates:,} candidates x {n_splits:,} folds is {n_candidates * n_splits:,} "
            f"fits, and the limit is {MAX_FITS:,}.",
            hint=t"Use a smaller grid or fewer folds, or sample the grid with {sampling}.",
        )


def check_flag(name: str, value: Any) -> None:
    if value not in (True, False):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def _is_positive(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    return is_number and 0 < float(value) < float("inf")
