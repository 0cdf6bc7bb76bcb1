"""Refits the best candidate on all rows, with an early refit as fallback under a time limit."""

import threading
import warnings
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from foldwise._engine.deadline import Deadline
from foldwise._engine.execution import execute_task
from foldwise._engine.fold import RunCancelled
from foldwise._engine.fold_cache import FoldCache, preserve_random_state
from foldwise._engine.indexing import count_columns, count_rows
from foldwise._engine.job import FitLimits, Job
from foldwise._engine.runners.dispatcher import ThreadDispatcher
from foldwise._engine.runners.serialization import SerializedJob
from foldwise._engine.runners.subprocess_runner import SubprocessExecutor, get_threads_per_worker
from foldwise._engine.tasks import Event, FitOutcome, Task, WorkerKilled, WorkerWarning
from foldwise._utils.messages import Message

_EARLY_REFIT_FRACTION = 0.25  # of the elapsed time, for refits during the search
_WORKER_START_SECONDS = 1.5  # approximate


class RefitResult(NamedTuple):
    """A candidate fitted on all rows."""

    candidate: int
    estimator: Any
    seconds: float


def refit_in_process(job: Job, candidate: int, task: Task, n_cores: int) -> RefitResult:
    events: list[Any] = []
    estimator = task.units[0].group.candidates[0].estimator
    n_cells = count_rows(job.X) * count_columns(job.X)
    with preserve_random_state(), job.adapter.enable_parallelism(estimator, n_cores, n_cells):
        execute_task(FoldCache(job), task, events.append)
    return RefitResult(candidate, events[0].estimator, events[0].fit_time)


class Refitter:
    """Runs refits in a dedicated worker process, concurrently with the search.

    A shortcut's duration does not predict that of an ordinary fit. Refitting the incumbent early
    measures the time to reserve, and provides a fallback if the final refit times out.
    """

    def __init__(self, job: Job, make_task: Callable[[int], Task], n_cores: int) -> None:
        self._last_result: RefitResult | None = None
        self._make_task, self._n_threads = make_task, get_threads_per_worker(n_cores)
        self._serialized_job = SerializedJob.for_local_worker(job)
        self._durations: list[float] = []
        self._running: int | None = None
        self._failed: set[int] = set()
        self._start_time = 0.0
        self._reset_executor()

    def refit_early(self, incumbent: int, elapsed: float) -> None:
        """Start refitting `incumbent`, unless it is fitted or the early refit budget is spent."""
        try:
            self._dispatcher.relay_events(self._handle_event, timeout=0)
        except Exception:  # Raised again if this candidate is selected.
            self._failed.add(incumbent if self._running is None else self._running)
            self._running = None
        is_within_budget = sum(self._durations) <= _EARLY_REFIT_FRACTION * elapsed
        if is_within_budget and not (
            self._dispatcher.n_busy or self._has_result(incumbent) or incumbent in self._failed
        ):
            self._start_refit(incumbent)

    def estimate_reserve(self, incumbent: int, estimated_seconds: float) -> float:
        """Return the seconds to reserve for the final refit."""
        max_seconds = max([estimated_seconds, *self._durations])
        if self._running in (None, incumbent):
            return 1.5 * max_seconds + 0.1
        return 1.5 * max(max_seconds, monotonic() - self._start_time) + _WORKER_START_SECONDS

    def finish_refit(
        self, candidate: int, deadline: Deadline, stop_event: threading.Event
    ) -> RefitResult:
        """Fit `candidate`. If `deadline` expires, return the last completed refit."""
        if self._running not in (None, candidate) and not self._has_result(candidate):
            self._executor.close()
            self._reset_executor()
        while not self._has_result(candidate) and deadline.remaining > 0:
            if stop_event.is_set():
                raise RunCancelled
            if not self._dispatcher.n_busy:
                self._start_refit(candidate)
            self._dispatcher.relay_events(self._handle_event)
        if self._last_result is None:
            raise TimeoutError(
                "time_limit ran out before the best candidate was fitted on all rows. Its scores "
                "are kept. Allow more time, or set refit=False."
            )
        if not self._has_result(candidate):
            warnings.warn(
                "time_limit ran out while the best candidate was being fitted on all rows, so the "
                "previous best candidate is used instead.",
                stacklevel=4,
            )
        return self._last_result

    def close(self) -> None:
        self._executor.close()
        self._serialized_job.remove_file()

    def _reset_executor(self) -> None:
        # Per-fit limits only eliminate candidates, and this candidate has passed them.
        self._executor = SubprocessExecutor(self._serialized_job, FitLimits(), self._n_threads)
        self._dispatcher = ThreadDispatcher([self._executor])
        self._running = None

    def _has_result(self, candidate: int) -> bool:
        return self._last_result is not None and self._last_result.candidate == candidate

    def _start_refit(self, candidate: int) -> None:
        self._running, self._start_time = candidate, monotonic()
        self._dispatcher.start_task(self._make_task(candidate))

    def _handle_event(self, event: Event | None) -> None:
        if isinstance(event, WorkerWarning):
            event.emit_warning()
        if isinstance(event, WorkerKilled):
            raise RuntimeError(
                Message(t"The best candidate could not be refitted: {event.message}.")
            )
        if isinstance(event, FitOutcome) and self._running is not None:
            self._last_result = RefitResult(self._running, event.estimator, event.fit_time)
            self._running = None
            self._durations.append(event.fit_time)
