"""Runners execute queued tasks and deliver their events in the calling thread."""

from collections.abc import Callable
from typing import Protocol

from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import Event

#: Receives each event, or None periodically while idle. It raises to stop the run.
EventSink = Callable[[Event | None], None]


class Runner(Protocol):
    n_cores: int

    def run(self, queue: TaskQueue, sink: EventSink) -> None:
        """Run tasks until none is running. If the sink raises, stop them first."""

    def close(self) -> None:
        """Release the job's data and workers."""
