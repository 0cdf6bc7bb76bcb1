"""Runs a job under hard limits, with one killable process per core."""

from threading import Event, Lock

from joblib import cpu_count

from foldwise._engine.execution import EventCallback
from foldwise._engine.fold import RunCancelled
from foldwise._engine.job import FitLimits, Job
from foldwise._engine.runners import EventSink
from foldwise._engine.runners.dispatcher import ThreadDispatcher
from foldwise._engine.runners.process import WorkerProcess
from foldwise._engine.runners.serialization import SerializedJob
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import Task


class SubprocessExecutor:
    """Runs tasks in a worker process, and replaces the process when it dies."""

    def __init__(self, serialized_job: SerializedJob, limits: FitLimits, n_threads: int) -> None:
        self._serialized_job, self._limits, self._n_threads = serialized_job, limits, n_threads
        self._process = WorkerProcess.acquire(n_threads)
        self._closed, self._lock = Event(), Lock()
        self._is_busy = False

    def __call__(self, task: Task, emit: EventCallback) -> None:
        with self._lock:
            if self._closed.is_set():
                raise RunCancelled
            if not self._process.is_alive:
                self._process = WorkerProcess.acquire(self._n_threads)
            self._is_busy = True
        try:
            self._process.run(self._serialized_job, task, emit, self._limits, self._closed.is_set)
        finally:
            self._is_busy = False

    def close(self) -> None:
        """Kill the process if it is busy, or else release it for the next job."""
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
            if self._is_busy:
                self._process.kill()
            elif self._process.is_alive:
                self._process.release()


class SubprocessRunner:
    def __init__(self, job: Job, limits: FitLimits, n_cores: int) -> None:
        self.n_cores = n_cores
        self._serialized_job = SerializedJob.for_local_worker(job)
        self._executors = [
            SubprocessExecutor(self._serialized_job, limits, get_threads_per_worker(n_cores))
            for _ in range(n_cores)
        ]

    def run(self, queue: TaskQueue, sink: EventSink) -> None:
        try:
            ThreadDispatcher(self._executors).run(queue, sink)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        for executor in self._executors:
            executor.close()
        self._serialized_job.remove_file()


def prestart_workers(n_cores: int) -> None:
    """Start worker processes while the caller is still preparing the job."""
    for process in [WorkerProcess.acquire(get_threads_per_worker(n_cores)) for _ in range(n_cores)]:
        process.release()


def get_threads_per_worker(n_cores: int) -> int:
    """Return 1 for a parallel search, or else the number of CPUs."""
    return 1 if n_cores > 1 else int(cpu_count())
