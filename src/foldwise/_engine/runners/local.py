"""Runs a job without limits: in the calling thread, on threads, or on joblib's workers."""

import threading
import warnings
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext
from functools import cache, cached_property, partial
from time import perf_counter, thread_time
from typing import ClassVar

from joblib import cpu_count
from joblib.parallel import LokyBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from foldwise._engine.cache import estimate_nbytes
from foldwise._engine.execution import EventCallback, execute_task
from foldwise._engine.fold_cache import FoldCache, preserve_random_state
from foldwise._engine.job import Controls, Job
from foldwise._engine.planner import count_fits, count_steps
from foldwise._engine.runners import EventSink, loky
from foldwise._engine.runners.dispatcher import ThreadDispatcher
from foldwise._engine.runners.shared_steps import LOCK_POLL_INTERVAL, SharedSteps, ThreadFoldCache
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import CandidateGroup, Event, FitOutcome, Task
from foldwise._utils.threadpools import limit_to_one_thread

_MIN_PROBE_SECONDS = 0.3  # The first task includes imports, so earlier estimates are unreliable.
_MAX_INLINE_UNIT_SECONDS = 0.01
_MAX_OVERSUBSCRIBED_BYTES = 2**26
_MAX_FORGONE_SECONDS = 0.5  # per call, relative to scikit-learn with idle workers
_MIN_BLAS_THREAD_BYTES = 2**22  # On smaller data, BLAS threads give no speedup.


class LocalRunner:
    """Selects the fastest way to use `n_cores`. The choice does not affect results."""

    #: Seconds that workers would have saved in earlier jobs, credited against their startup.
    _missed_savings: ClassVar[float] = 0.0

    def __init__(self, job: Job, controls: Controls, n_cores: int) -> None:
        self.n_cores = n_cores
        self._job, self._controls = job, controls
        self._stop_event = threading.Event()
        # Copied now, since the probe thread may later be inside `catch_warnings`.
        self._filters = list(warnings.filters)
        self._has_used_workers = False
        self._is_safe_by_key: dict[object, bool] = {}
        self._shared_steps = SharedSteps(job, self._stop_event, n_cores)
        self._fold_caches: list[FoldCache] = (
            [ThreadFoldCache(self._shared_steps) for _ in range(n_cores)]
            if n_cores > 1
            else [self._shared_steps.fold_cache]
        )

    def run(self, queue: TaskQueue, sink: EventSink) -> None:
        try:
            with preserve_random_state():
                self._run_tasks(queue, sink)
        except BaseException:
            self._stop_event.set()
            raise

    def close(self) -> None:
        self._fold_caches.clear()
        self._shared_steps.fold_cache = FoldCache(self._job, self._stop_event)

    def _run_tasks(self, queue: TaskQueue, sink: EventSink) -> None:
        if self.n_cores == 1 or (len(queue) == 1 and count_fits(queue.groups[0]) == 1):
            self._run_inline(queue, sink)
        elif not isinstance(get_active_backend()[0], LokyBackend):  # the user chose a backend
            self._run_on_workers(queue, sink)
        else:
            # Threads that change the warning filters at once can leave them changed.
            with limit_to_one_thread("blas"), warnings.catch_warnings():
                self._run_parallel(queue, sink)

    def _run_inline(self, queue: TaskQueue, sink: EventSink) -> None:
        """Leave the cores to the model, as scikit-learn does, unless threads would slow it."""
        is_small = estimate_nbytes(self._job.X) < _MIN_BLAS_THREAD_BYTES and any(
            g.shortcut for g in queue.groups
        )
        with limit_to_one_thread("blas") if is_small else nullcontext():
            while task := queue.pop_task():
                execute_task(self._fold_caches[0], task, sink)

    def _run_parallel(self, queue: TaskQueue, sink: EventSink) -> None:
        """Run on threads, then on one thread, and on workers from the time that they pay off."""
        if all(map(self._is_overhead_bound, queue.groups)):
            self._run_while_short(queue, sink)
        executors = [partial(_run_on_thread, fold_cache) for fold_cache in self._fold_caches]
        threads = ThreadDispatcher(executors)
        needs_workers = False
        if len(queue) and any(map(self._can_use_threads, queue.groups)):
            needs_workers = self._run_on_threads(threads, queue, sink)
        if len(queue) and not needs_workers:
            threads = ThreadDispatcher(executors[:1])
            self._run_probe(threads, queue, sink)

        def relay_with_threads(event: Event | None) -> None:
            sink(event)
            if threads.n_busy:
                threads.relay_events(sink, timeout=0)

        executor_error = None
        try:
            if len(queue):
                self._run_on_workers(queue, relay_with_threads)
        except BrokenExecutor as error:
            executor_error = error
        while threads.n_busy:
            threads.relay_events(sink)
        if executor_error:
            raise executor_error

    def _run_while_short(self, queue: TaskQueue, sink: EventSink) -> None:
        """Run tasks in the calling thread, until their units turn out to be long."""
        while task := queue.pop_task(self._is_overhead_bound):
            deadline = thread_time() + _MAX_INLINE_UNIT_SECONDS * len(task.units)
            execute_task(self._fold_caches[0], task, sink)
            if thread_time() >= deadline:
                break
        queue.restore_deferred()

    def _run_on_threads(self, threads: ThreadDispatcher, queue: TaskQueue, sink: EventSink) -> bool:
        """Run the groups that support threads. Return True early if workers would be faster."""
        shared_steps, blocked_seconds = self._shared_steps, 0.0
        shared_steps.rejects_waiting = False
        shares_steps = sum(len(group.candidates) for group in queue.groups) >= self.n_cores
        n_initial = shared_steps.fold_cache.n_steps
        n_planned = count_steps(filter(self._can_use_threads, queue.groups)) * queue.n_splits
        while threads.dispatch_tasks(queue, self._can_use_threads):
            if 0 < len(queue) < self.n_cores == len(threads) and self._can_oversubscribe:
                # The last round would leave cores idle, so it shares them with the current one.
                for _ in range(len(queue)):
                    threads.add_executor(partial(_run_on_thread, ThreadFoldCache(shared_steps)))
                continue
            poll_time, n_blocked = perf_counter(), shared_steps.count_blocked_requests()
            threads.relay_events(sink)
            blocked_seconds += (perf_counter() - poll_time) * n_blocked / (n_blocked + 1)
            n_started = max(1, shared_steps.fold_cache.n_steps - n_initial)
            savings = blocked_seconds * (n_planned - n_started) / n_started
            is_measured = blocked_seconds > _MIN_PROBE_SECONDS
            if is_measured and savings > self._get_startup_cost(shares_steps):
                self._requeue_blocked_units(threads, sink)
                return True
        return False

    def _requeue_blocked_units(self, threads: ThreadDispatcher, sink: EventSink) -> None:
        self._shared_steps.rejects_waiting = True
        deadline = perf_counter() + 5 * LOCK_POLL_INTERVAL
        while threads.n_busy and perf_counter() < deadline:
            threads.relay_events(sink)

    def _get_startup_cost(self, shares_work: bool) -> float:
        """Return the seconds that workers must save in this call."""
        seconds = loky.estimate_startup_seconds()
        if shares_work or seconds != loky.COLD_START:
            return seconds
        # Without shared work, only workers keep later calls as fast as scikit-learn's.
        remaining_seconds = max(seconds - LocalRunner._missed_savings, loky.WARM_START)
        return min(remaining_seconds, _MAX_FORGONE_SECONDS)

    @cached_property
    def _can_oversubscribe(self) -> bool:
        """Whether extra threads use neither more cores than `n_jobs` allows nor much memory."""
        is_small = estimate_nbytes(self._job.X) <= _MAX_OVERSUBSCRIBED_BYTES
        return is_small and self.n_cores >= _count_available_cores()

    def _run_probe(self, probe_thread: ThreadDispatcher, queue: TaskQueue, sink: EventSink) -> None:
        """Run tasks in this process while workers would save less time than their startup takes.

        The probe is a thread, so that a long first task does not delay starting the workers.
        """
        queue.restore_deferred()
        if self._has_used_workers and not any(group.shortcut for group in queue.groups):
            return
        shares_work = self._shares_enough_work(queue)
        startup_seconds = self._get_startup_cost(shares_work)
        start_time, n_units, saved_fraction = perf_counter(), len(queue), 1 - 1 / self.n_cores
        n_total, n_done = queue.count_missing_results(), 0

        def count_results(event: Event | None) -> None:
            nonlocal n_done
            n_done += len(event.rows) if isinstance(event, FitOutcome) else 0
            sink(event)

        while probe_thread.dispatch_tasks(queue, self._is_safe_in_process):
            probe_thread.relay_events(count_results)
            elapsed, n_measured = perf_counter() - start_time, max(1, n_done, n_total / n_units)
            remaining = elapsed * (n_total - n_measured) / n_measured
            if (
                elapsed > min(startup_seconds, _MIN_PROBE_SECONDS)
                and remaining * saved_fraction > startup_seconds
            ):
                return
        if not shares_work:
            LocalRunner._missed_savings += (perf_counter() - start_time) * saved_fraction

    def _shares_enough_work(self, queue: TaskQueue) -> bool:
        """Return whether one core runs no more fits than each of scikit-learn's would."""
        n_candidates = sum(len(group.candidates) for group in queue.groups)
        n_fits = sum(count_fits(g) for g in queue.groups if not self._can_use_threads(g))
        return n_fits * self.n_cores <= n_candidates

    def _can_use_threads(self, group: CandidateGroup) -> bool:
        if not (group.shortcut and group.shortcut.supports_threads):
            return False
        first = group.candidates[0]
        steps = [step.estimator for step in first.stages.steps.values()]
        return not steps or self._is_safe_estimator(("steps", first.row), steps)

    def _is_overhead_bound(self, group: CandidateGroup) -> bool:
        first = group.candidates[0]
        has_cheap_steps = first.array_order is not None or not first.prefix
        if not (group.shortcut and group.context and has_cheap_steps):
            return False
        models = [candidate.model for candidate in group.candidates]
        return group.shortcut.is_overhead_bound(models, group.context) and self._can_use_threads(
            group
        )

    def _is_safe_in_process(self, group: CandidateGroup) -> bool:
        first = group.candidates[0]
        return self._is_safe_estimator(first.row, first.estimator)

    def _is_safe_estimator(self, key: object, estimator: object) -> bool:
        if key not in self._is_safe_by_key:
            self._is_safe_by_key[key] = self._job.adapter.is_safe_in_process(estimator)
        return self._is_safe_by_key[key]

    def _run_on_workers(self, queue: TaskQueue, sink: EventSink) -> None:
        if not self._has_used_workers and loky.has_stale_code():
            raise BrokenExecutor("joblib's idle workers may hold code that was edited since")
        self._has_used_workers = True
        supports_generator = get_active_backend()[0].supports_return_generator
        parallel = Parallel(
            self.n_cores,
            pre_dispatch=self._controls.pre_dispatch or "2*n_jobs",
            batch_size=1,
            return_as="generator_unordered" if supports_generator else "list",
        )
        tasks = iter(queue.pop_task, None)
        batches = parallel(
            delayed(loky.run_on_worker)(self._job, task, self._filters) for task in tasks
        )
        loky.register_workers()
        try:
            for events in batches:
                for event in events:
                    sink(event)
        except BaseException as error:
            if supports_generator:
                batches.throw(error)  # makes joblib stop its workers, then raises it again
            raise


@cache
def _count_available_cores() -> int:
    return int(cpu_count())


def _run_on_thread(fold_cache: FoldCache, task: Task, emit: EventCallback) -> None:
    with limit_to_one_thread("openmp"):
        execute_task(fold_cache, task, emit)
