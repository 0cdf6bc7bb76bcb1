"""An individually killable worker process, and enforcement of the per-fit limits."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Lock, Thread, Timer
from time import monotonic, time
from typing import Any

import psutil

from foldwise._engine.execution import EventCallback
from foldwise._engine.fold import RunCancelled
from foldwise._engine.job import FitLimits
from foldwise._engine.runners import reaper
from foldwise._engine.runners.serialization import SerializedJob
from foldwise._engine.runners.worker import UnitStarted, send_message
from foldwise._engine.tasks import Task, TaskFinished, WorkerKilled, WorkerWarning
from foldwise._engine.user_code import is_user_code_modified
from foldwise._utils.messages import Message, format_parameter

_POLL_INTERVAL = 0.02  # seconds between limit checks
_IDLE_TIMEOUT = 300
_PROGRAM = "from foldwise._engine.runners.worker import main; main()"
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)

_idle_processes: dict[WorkerProcess, Timer] = {}
_idle_lock = Lock()


class WorkerProcess:
    """A new interpreter, never a fork, that does not import the user's main script."""

    def __init__(self, n_threads: int) -> None:
        self._n_threads, self._parent_pid = n_threads, os.getpid()
        self._start_time = time()
        self._token: str | None = None
        self._frames: SimpleQueue[bytes | None] = SimpleQueue()
        self._children_cache: tuple[float, list[psutil.Process]] = (0.0, [])
        thread_limits = dict.fromkeys(_THREAD_VARIABLES, str(n_threads))
        python_path = os.pathsep.join(os.path.abspath(directory) for directory in sys.path)
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**thread_limits, **os.environ, "PYTHONPATH": python_path},
            # Only the parent receives Ctrl-C, and kills the worker.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # the same on Windows
        )
        self._process = psutil.Process(self._child.pid)
        reaper.register_cleanup(self._child.pid)
        Thread(target=self._read_frames, daemon=True).start()

    @classmethod
    def acquire(cls, n_threads: int) -> WorkerProcess:
        """Return an idle process from an earlier job, or start one."""
        with _idle_lock:
            for process in list(_idle_processes):
                if (process._n_threads, process._parent_pid) == (n_threads, os.getpid()):
                    _idle_processes.pop(process).cancel()
                    if process.is_alive and not is_user_code_modified(process._start_time):
                        return process
                    process.kill()
        return cls(n_threads)

    @property
    def is_alive(self) -> bool:
        return self._child.poll() is None

    def release(self, clear_job: bool = True) -> None:
        """Return the process to the idle pool. With `clear_job=False`, it keeps its job."""
        if clear_job:
            self._token = None
            self._send_message(None)
        with _idle_lock:
            _idle_processes[self] = timer = Timer(_IDLE_TIMEOUT, self._kill_if_idle)
            timer.daemon = True
            timer.start()

    def kill(self) -> None:
        reaper.kill_tree(self._process)
        self._child.wait()

    def run(
        self,
        serialized_job: SerializedJob,
        task: Task,
        emit: EventCallback,
        limits: FitLimits,
        is_cancelled: Callable[[], bool],
    ) -> None:
        """Run `task` to its final event. Unless that is `TaskFinished`, the process is killed."""
        try:
            if self._token != serialized_job.token:
                self._token = serialized_job.token
                self._send_message(serialized_job)
            self._send_message(task)
            final_event = self._monitor_task(task, emit, limits, is_cancelled)
        except BaseException:
            self.kill()
            raise
        if isinstance(final_event, WorkerKilled):
            self.kill()
        emit(final_event)

    def _monitor_task(
        self, task: Task, emit: EventCallback, limits: FitLimits, is_cancelled: Callable[[], bool]
    ) -> TaskFinished | WorkerKilled:
        unit, start_time = None, 0.0
        while not is_cancelled():
            unit_index = unit.unit_index if unit else 0
            if unit and self._frames.empty():
                if limits.timeout and monotonic() - start_time > limits.timeout:
                    reason = _describe_limit("fit_timeout", f"{limits.timeout:g} s")
                    return WorkerKilled(task.id, unit_index, "timeout", reason)
                if limits.max_bytes and self._measure_memory() - unit.n_bytes > limits.max_bytes:
                    reason = _describe_limit("memory_limit", f"{limits.max_bytes / 1e6:,.0f} MB")
                    return WorkerKilled(task.id, unit_index, "memory", reason)
            try:
                frame = self._frames.get(timeout=_POLL_INTERVAL)
            except Empty:
                continue
            if frame is None:
                reason = f"the fit's process died with exit code {self._child.wait()}"
                return WorkerKilled(task.id, unit_index, "crash", reason)
            if not isinstance(message := pickle.loads(frame), WorkerWarning):
                start_time = monotonic()  # Each result restarts the timeout.
            if isinstance(message, BaseException):
                raise message
            if isinstance(message, TaskFinished):
                return message
            if isinstance(message, UnitStarted):
                unit = message
            else:
                emit(message)
        raise RunCancelled

    def _measure_memory(self) -> int:
        total = 0
        with suppress(psutil.Error):
            if monotonic() - self._children_cache[0] > 0.5:  # Listing children reads every process.
                self._children_cache = monotonic(), self._process.children(recursive=True)
            for process in (self._process, *self._children_cache[1]):
                total += process.memory_info().rss
        return total

    def _send_message(self, message: Any) -> None:
        assert self._child.stdin
        with suppress(OSError):  # `_read_frames` reports a dead process.
            if not self._child.stdin.closed:
                send_message(self._child.stdin, message)

    def _read_frames(self) -> None:
        assert self._child.stdin
        assert self._child.stdout
        with self._child.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._frames.put(pickle.load(pipe))
        self._frames.put(None)
        with suppress(OSError):
            self._child.stdin.close()

    def _kill_if_idle(self) -> None:
        with _idle_lock:
            if _idle_processes.pop(self, None):
                self.kill()


def _describe_limit(parameter: str, value: str) -> str:
    return Message(t"the fit exceeded {format_parameter(parameter)} ({value}) and was killed")
