"""Runs tasks on background threads, which compute or wait for a process."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, NamedTuple

from sklearn import config_context, get_config

from foldwise._engine.execution import EventCallback
from foldwise._engine.runners import EventSink
from foldwise._engine.task_queue import GroupFilter, TaskQueue
from foldwise._engine.tasks import Event, Task

TaskExecutor = Callable[[Task, EventCallback], None]

_POLL_INTERVAL = 0.02  # seconds


class _ExecutorDone(NamedTuple):
    executor: TaskExecutor
    error: BaseException | None


class ThreadDispatcher:
    """Runs one task at a time on each executor, and relays the events."""

    def __init__(self, executors: Sequence[TaskExecutor]) -> None:
        self._idle = list(executors)
        self._events: SimpleQueue[Event | _ExecutorDone] = SimpleQueue()
        self.n_busy = 0

    def run(self, queue: TaskQueue, sink: EventSink, accept: GroupFilter | None = None) -> None:
        while self.dispatch_tasks(queue, accept):
            self.relay_events(sink)

    def dispatch_tasks(self, queue: TaskQueue, accept: GroupFilter | None = None) -> bool:
        """Start tasks on the idle executors, and return whether any executor is busy."""
        while self._idle and (task := queue.pop_task(accept)):
            self.start_task(task)
        return self.n_busy > 0

    def add_executor(self, executor: TaskExecutor) -> None:
        self._idle.append(executor)

    def __len__(self) -> int:
        return len(self._idle) + self.n_busy

    def start_task(self, task: Task) -> None:
        self.n_busy += 1
        args = self._run_task, self._idle.pop(), task, get_config()
        # A daemon thread, so that a running fit does not block exit after Ctrl-C.
        Thread(target=copy_context().run, args=args, daemon=True).start()

    def relay_events(self, sink: EventSink, timeout: float = _POLL_INTERVAL) -> None:
        """Pass queued events to `sink`, waiting up to `timeout` seconds for the first."""
        try:
            first = self._events.get(timeout=timeout)
        except Empty:
            sink(None)
            return
        for item in [first, *(self._events.get() for _ in range(self._events.qsize()))]:
            if not isinstance(item, _ExecutorDone):
                sink(item)
                continue
            self._idle.append(item.executor)
            self.n_busy -= 1
            if item.error:
                raise item.error

    def _run_task(self, executor: TaskExecutor, task: Task, config: dict[str, Any]) -> None:
        try:
            with config_context(**config):
                executor(task, self._events.put)
        except BaseException as error:
            self._events.put(_ExecutorDone(executor, error))
        else:
            self._events.put(_ExecutorDone(executor, None))
