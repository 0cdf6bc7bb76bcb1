"""Runs a job on Dask workers, which use subprocesses to enforce limits and cancellation."""

import pickle
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from threading import Event as Flag
from threading import Lock
from time import monotonic
from typing import Any

import cloudpickle

from foldwise._engine.execution import EventCallback
from foldwise._engine.fold import RunCancelled
from foldwise._engine.job import FitLimits, Job
from foldwise._engine.runners import EventSink
from foldwise._engine.runners.dispatcher import ThreadDispatcher
from foldwise._engine.runners.process import WorkerProcess
from foldwise._engine.runners.serialization import SerializedJob
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import Event, Task, TaskFinished, WorkerKilled
from foldwise.errors import InputError

_CONNECT_TIMEOUT = 3
_FIRST_WORKER_TIMEOUT = 10
_NO_WORKER_TIMEOUT = 120  # seconds that a running job waits after losing every worker


class ClusterRunner:
    def __init__(self, job: Job, limits: FitLimits, address: str) -> None:
        self._address, self._limits = address, limits
        self._serialized_job = SerializedJob.for_remote_worker(job)
        self._client = _connect_client(address)
        self._data: Any = None
        self._closed, self._lock = Flag(), Lock()
        self._last_seen = monotonic()
        self.n_cores = self._count_threads()

    def run(self, queue: TaskQueue, sink: EventSink) -> None:
        dispatcher, last_count_time = ThreadDispatcher([]), monotonic()
        try:
            while True:
                if monotonic() - last_count_time > 1:  # Workers may join at any time.
                    self.n_cores = max(self.n_cores, self._count_threads())
                    last_count_time = monotonic()
                while len(dispatcher) <= self.n_cores:  # One extra task hides the latency.
                    dispatcher.add_executor(self._submit_task)
                if not dispatcher.dispatch_tasks(queue):
                    return
                dispatcher.relay_events(sink)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed.set()
        self._client.close(timeout=_CONNECT_TIMEOUT)  # The scheduler then cancels what is running.

    def _count_threads(self) -> int:
        if self._client.status != "running":
            raise ConnectionError(f"The connection to the scheduler at {self._address} was lost.")
        return int(sum(self._client.nthreads().values()))

    def _submit_task(self, task: Task, emit: EventCallback) -> None:
        from distributed import KilledWorker

        data = self._scatter_job()
        function = partial(_run_on_worker, cloudpickle.dumps(task), self._limits)
        try:
            events = pickle.loads(
                self._wait_for_result(self._client.submit(function, data, pure=False), data)
            )
        except CancelledError:  # All workers that held the data died.
            events = [TaskFinished(task.id, 0, 0.0)]
        except KilledWorker:
            events = [WorkerKilled(task.id, 0, "crash", "the Dask workers that ran the fit died")]
        for event in events:
            emit(event)

    def _scatter_job(self) -> Any:
        with self._lock:
            while self._data is None or self._data.status not in ("finished", "pending"):
                if self._has_workers():
                    with suppress(OSError):  # A worker may die just as it is sent the data.
                        self._data = self._client.scatter(self._serialized_job, hash=False)
                self._closed.wait(0.05)
            return self._data

    def _wait_for_result(self, future: Any, data: Any) -> bytes:
        while True:
            try:
                return bytes(future.result(timeout=1))
            except TimeoutError:
                if future.status == "error":  # The task itself raised it.
                    raise
                self._has_workers()
                if data.status not in ("finished", "pending"):
                    future.cancel()

    def _has_workers(self) -> bool:
        """Return whether a worker is connected. Raise if closed or after `_NO_WORKER_TIMEOUT`."""
        if self._closed.is_set():
            raise RunCancelled
        if self._count_threads():
            self._last_seen = monotonic()
            return True
        if monotonic() - self._last_seen > _NO_WORKER_TIMEOUT:
            raise ConnectionError(f"The scheduler at {self._address} has lost all its workers.")
        return False


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask: install foldwise's 'dask' extra.") from None
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler responds at {address!r}. Check the address, or start one with "
            "`dask scheduler`."
        ) from error
    try:
        client.wait_for_workers(1, timeout=_FIRST_WORKER_TIMEOUT)
    except TimeoutError:
        client.close()
        raise InputError(
            f"The scheduler at {address} has no workers. Start some with `dask worker {address}`."
        ) from None
    return client


def _run_on_worker(task: bytes, limits: FitLimits, serialized_job: SerializedJob) -> bytes:
    from distributed import get_worker

    worker = get_worker()
    state = worker.state.tasks[worker.get_current_task()]
    events: list[Event] = []
    process = WorkerProcess.acquire(1)
    with suppress(RunCancelled):  # Dask only marks a running task as cancelled.
        process.run(
            serialized_job,
            pickle.loads(task),
            events.append,
            limits,
            lambda: state.state == "cancelled",
        )
    if process.is_alive:
        process.release(clear_job=False)
    if not events or not isinstance(events[-1], TaskFinished | WorkerKilled):
        events = [TaskFinished(pickle.loads(task).id, 0, 0.0)]
    return bytes(cloudpickle.dumps(events))
