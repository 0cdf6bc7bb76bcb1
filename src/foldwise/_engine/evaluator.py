"""The single evaluation path from candidates to results."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs

from foldwise._engine.cloning import clone_estimator, clone_with_params, copy_with_params
from foldwise._engine.deadline import Deadline, DeadlineExceeded
from foldwise._engine.event_handler import EventHandler
from foldwise._engine.execution import inside_task
from foldwise._engine.fold import RunCancelled
from foldwise._engine.indexing import (
    Split,
    are_time_ordered,
    count_rows,
    make_splits,
    simplify_split_inputs,
)
from foldwise._engine.job import Controls, Job, check_size
from foldwise._engine.monitor import ProgressMonitor
from foldwise._engine.plan import Plan, PlanCounter, collected_plans
from foldwise._engine.planner import Planner, make_refit_task
from foldwise._engine.refit import RefitResult, Refitter, refit_in_process
from foldwise._engine.results import ResultStore
from foldwise._engine.runners import Runner
from foldwise._engine.runners.local import LocalRunner
from foldwise._engine.runners.subprocess_runner import SubprocessRunner
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import CandidateGroup, Event, FitOutcome, Task, TaskFinished
from foldwise._utils.autologging import suspend_autologging
from foldwise.errors import InputError

if TYPE_CHECKING:
    from foldwise._engine.checkpoint.session import CheckpointSession

_PLANNING_FRACTION = 0.1  # of the remaining time, for listing or planning candidates
_MIN_PLANNED = 100


class Splitter(NamedTuple):
    """A cross-validator and the arguments of its `split`, such as groups."""

    cv: Any
    params: Mapping[str, Any] = {}


class Evaluator:
    """Evaluates candidates on the splits of one job, in any number of rounds.

    `add_candidates` plans candidates, `run` computes missing results, and `results` stores them.
    The time limit counts from construction. Use it as a context manager.

    Parameters
    ----------
    will_refit : bool
        Whether to reserve part of the time limit for `refit_candidate`.
    metric : str, optional
        The metric that selects the best candidate. By default the first.
    n_planned : int
        The total number of candidates over all rounds, for progress reporting.
    """

    def __init__(
        self,
        job: Job,
        splitter: Splitter,
        controls: Controls,
        *,
        will_refit: bool = False,
        metric: str | None = None,
        n_planned: int = 0,
    ) -> None:
        if (groups := splitter.params.get("groups")) is not None:
            job = replace(job, groups=np.asarray(groups))
        self.job, self.controls = job, controls
        self.stop_event = threading.Event()  # Set from any thread to cancel `run`.
        self.timed_out = self._was_truncated = False
        self.monitor = ProgressMonitor(job, controls, metric, n_planned)
        self._splitter, self._will_refit = splitter, will_refit
        self._deadline = Deadline(controls.time_limit)
        self._base_estimators: list[Any] = []  # one per candidate
        self._n_cores = effective_n_jobs(controls.n_jobs)
        self._work_counter = PlanCounter()
        self._runner: Runner | None = None
        self._resources = ExitStack()
        self._checkpoint: CheckpointSession | None = None
        if controls.checkpoint is not None:
            from foldwise._engine.checkpoint.session import CheckpointSession

            self._checkpoint = self._register_resource(
                CheckpointSession(controls.checkpoint, job, controls.limits)
            )

    def __enter__(self) -> Evaluator:
        if not self.controls.isolated:  # A background job must not affect the caller's fits.
            self._resources.enter_context(suspend_autologging())
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources, closing(self.monitor), suppress(InputError):
            self._write_status("stopped" if error_type or self.timed_out else "finished")
        if (plans := collected_plans.get()) is not None and not (error_type or inside_task.get()):
            plans.append(self.get_executed_plan())

    @contextmanager
    def close_on_error(self) -> Iterator[None]:
        """Release resources if setup code fails before the `with` block."""
        try:
            yield
        except BaseException:
            self._resources.close()
            raise

    def replay_random_state(self, name: str) -> AbstractContextManager[None]:
        """Wrap draws from NumPy's global generator that a resumed run must repeat."""
        return self._checkpoint.replay_random_state(name) if self._checkpoint else nullcontext()

    def replay_value(self, key: Any, value: Any) -> Any:
        """Return the checkpointed value for `key`, or else the JSON-serializable `value`."""
        return self._checkpoint.replay_value(key, value) if self._checkpoint else value

    @cached_property
    def splits(self) -> list[Split]:
        """The splits and their seeds, drawn on first use."""
        (cv, params), X, y = self._splitter, self.job.X, self.job.y

        def draw_splits() -> list[Split]:
            return make_splits(cv.split(*simplify_split_inputs(cv, X, y), **params), count_rows(X))

        splits = (
            self._checkpoint.replay_splits(self._splitter, draw_splits)
            if self._checkpoint
            else draw_splits()
        )
        seeds = np.random.SeedSequence(self.seed).generate_state(len(splits)) >> 1
        is_ordered = are_time_ordered(splits)
        splits = [
            split._replace(seed=int(seeds[split.split_index]), is_time_ordered=is_ordered)
            for split in splits
        ]
        if self._checkpoint:
            self._checkpoint.begin_run(splits)
        return splits

    @cached_property
    def seed(self) -> int:
        """The root seed of unseeded estimators, from the checkpoint or NumPy's global generator."""
        seed = int(np.random.randint(2**31 - 1))
        return self._checkpoint.replay_seed(seed) if self._checkpoint else seed

    @cached_property
    def results(self) -> ResultStore:
        names = [metric.key for metric in self.job.metrics]
        return ResultStore(len(self.splits), self.job.error_score, names)

    def list_candidates(self, grid: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
        """List `grid`, truncated if listing takes too much of the time limit."""
        candidates: list[Mapping[str, Any]] = []
        deadline = self._deadline.take_fraction(2 * _PLANNING_FRACTION)
        for params in grid:
            if deadline.remaining < 0 and len(candidates) >= _MIN_PLANNED:
                self._was_truncated = True
                break
            candidates.append(params)
        return candidates

    @property
    def is_incomplete(self) -> bool:
        """Whether the time limit excluded any candidate."""
        return self.timed_out or self._was_truncated

    def add_candidates(
        self,
        estimator: Any,
        grid: Iterable[Mapping[str, Any]] = ({},),
        *,
        allow_partial: bool = False,
        label: tuple[str, Mapping[str, Any]] | None = None,
    ) -> range:
        """Plan a candidate for each parameter set in `grid`, and return their indices.

        With `allow_partial`, planning stops when it has taken too much of the time limit.
        `label` is the name and parameters under which the checkpoint lists a single candidate.
        """
        results, adapter, grid = self.results, self.job.adapter, list(grid)
        check_size(len(results) + len(grid), results.n_splits)
        if self.controls.n_jobs is None and self._n_cores == 1 and self._runner is None:
            self._n_cores = effective_n_jobs(adapter.get_n_jobs(estimator))
        is_saturated = 1 < self._n_cores <= len(grid) * results.n_splits or self.controls.scheduler
        candidates, deadline = [], self._deadline.take_fraction(_PLANNING_FRACTION)
        template, is_serial = (
            clone_estimator(estimator),
            is_saturated and not self.job.keep_estimators,
        )
        if is_serial:
            adapter.disable_parallelism(template)
        for params in grid:
            candidate = copy_with_params(template, params)
            if is_serial:
                adapter.disable_parallelism(candidate)
            candidates.append((candidate, params, self._planner.add_candidate(candidate)))
            if self.stop_event.is_set():
                raise RunCancelled
            if allow_partial and deadline.remaining < 0 and len(candidates) >= _MIN_PLANNED:
                grid = grid[: len(candidates)]
                break
        self._base_estimators += [estimator] * len(grid)
        results.add_candidates(grid, [row for _, _, row in candidates])
        if self._checkpoint:
            name, label_params = label or (self._get_estimator_name(estimator), {})
            entries = [(model, params or label_params, row) for model, params, row in candidates]
            for outcome in self._checkpoint.register_candidates(name, entries):
                results.record_outcome(outcome)
                self._work_counter.count_outcome(outcome)
            self._write_status("running")
        return range(len(results) - len(grid), len(results))

    def run(
        self, candidates: Iterable[int] | None = None, splits: Iterable[int] | None = None
    ) -> bool:
        """Compute missing results, by default all. Return False if the time limit expired."""
        selected_splits = (
            self.splits if splits is None else [self.splits[index] for index in splits]
        )
        groups = self._get_pending_groups(candidates, selected_splits)
        if self.timed_out or not groups:
            return not self.timed_out
        self._runner = self._runner or self._register_resource(self._make_runner())
        # Shared work is fastest fold by fold, but a time limit needs complete candidates.
        shares_work = any(group.shortcut or group.candidates[0].prefix for group in groups)
        by_fold = shares_work and self.controls.time_limit is None
        queue = TaskQueue(groups, selected_splits, self.results, self._runner.n_cores, by_fold)
        handler = EventHandler(self.job, queue, self._planner, self.results, self._record_outcome)

        def handle_event(event: Event | None) -> None:
            if isinstance(event, TaskFinished):
                self._work_counter.n_steps += event.n_steps
            if event is not None:
                handler.handle_event(event)
            self._check_progress()

        try:
            while len(queue):
                try:
                    self._runner.run(queue, handle_event)
                except BrokenExecutor:  # joblib's workers died or have stale code.
                    queue.requeue_running()
                    self._runner = self._register_resource(self._make_subprocess_runner())
        except DeadlineExceeded:
            self.timed_out = True
        return not self.timed_out

    def rerun_candidate(self, candidate: int, splits: list[int]) -> None:
        """Refit checkpointed splits to get the fitted models. A timeout keeps the old results."""
        if not self.timed_out:
            with self.results.mask_results(candidate, splits):
                self.run([candidate], splits)

    def get_executed_plan(self) -> Plan:
        return self._work_counter.to_plan(self.results, self._planner.declined)

    def estimate_plan(self) -> Plan:
        """Return the plan for evaluating all candidates from scratch, without fitting."""
        counter = PlanCounter()
        counter.count_groups(
            self._planner.make_groups(sorted(set(self.results.candidate_rows))), len(self.splits)
        )
        return counter.to_plan(self.results, self._planner.declined)

    def build_candidate(self, index: int) -> Any:
        """Return a candidate as a new, unfitted estimator."""
        return clone_with_params(self._base_estimators[index], self.results.params[index])

    def refit_candidate(self, candidate: int) -> RefitResult:
        """Fit `candidate` on all rows. On timeout, return the last completed refit."""
        if not self.controls.needs_subprocess:
            return refit_in_process(
                self.job, candidate, self._make_refit_task(candidate), self._n_cores
            )
        if self._runner:
            self._runner.close()  # The refit reuses its idle processes.
            self._runner = None
        return self._refitter.finish_refit(candidate, self._deadline, self.stop_event)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self.job, self.splits)

    @cached_property
    def _refitter(self) -> Refitter:
        return self._register_resource(Refitter(self.job, self._make_refit_task, self._n_cores))

    def _make_refit_task(self, candidate: int) -> Task:
        return make_refit_task(
            self.build_candidate(candidate), self.seed, self.splits[0].is_time_ordered
        )

    def _register_resource(self, resource: Any) -> Any:
        return self._resources.enter_context(closing(resource))

    def _get_estimator_name(self, estimator: Any) -> str:
        return type(self.job.adapter.decompose_estimator(estimator, False).final_estimator).__name__

    def _write_status(self, state: str) -> None:
        if self._checkpoint:
            monitor = self.monitor
            self._checkpoint.write_status(
                state, monitor.n_planned, monitor.metric, monitor.n_skipped
            )

    def _get_pending_groups(
        self, candidates: Iterable[int] | None, splits: Sequence[Split]
    ) -> list[CandidateGroup]:
        """Return unfinished groups. Grouping includes finished candidates, for a stable resume."""
        candidate_rows = self.results.candidate_rows
        rows = sorted(
            set(
                candidate_rows
                if candidates is None
                else (candidate_rows[index] for index in candidates)
            )
        )
        if not rows or not splits:
            return []
        missing = self.results.get_missing_mask(rows, [split.split_index for split in splits]).any(
            axis=1
        )
        pending_rows = set(np.compress(missing, rows).tolist())
        groups = self._planner.make_groups(rows) if pending_rows else []
        return [g for g in groups if any(member.row in pending_rows for member in g.candidates)]

    def _make_runner(self) -> Runner:
        controls = self.controls
        if controls.scheduler is not None:
            from foldwise._engine.runners.cluster import ClusterRunner

            return ClusterRunner(self.job, controls.limits, controls.scheduler)
        if controls.needs_subprocess:
            return self._make_subprocess_runner()
        return LocalRunner(self.job, controls, self._n_cores)

    def _make_subprocess_runner(self) -> Runner:
        return SubprocessRunner(self.job, self.controls.limits, self._n_cores)

    def _record_outcome(self, outcome: FitOutcome) -> None:
        self.results.record_outcome(outcome)
        self._work_counter.count_outcome(outcome)
        if self._checkpoint:
            self._checkpoint.record_outcome(outcome)
        self.monitor.on_outcome(outcome, self.results)

    def _check_progress(self) -> None:
        if self.stop_event.is_set():
            raise RunCancelled
        self.monitor.refresh_display(self.results, self._planner.inexact_rows)
        self._deadline.check_remaining(self._estimate_refit_reserve)

    def _estimate_refit_reserve(self) -> float:
        if (
            not self._will_refit
            or (best := self.results.get_best_candidate(self.monitor.metric)) is None
        ):
            return 0.0
        size_ratio = count_rows(self.job.X) / max(split.n_train for split in self.splits)
        estimated_seconds = float(self.results.get_times("fit_time")[best].max()) * size_ratio**2
        self._refitter.refit_early(best, self._deadline.elapsed)
        return self._refitter.estimate_reserve(best, estimated_seconds)
