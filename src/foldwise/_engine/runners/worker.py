"""The worker process's main loop: reads jobs and tasks from stdin, and writes events."""

import os
import pickle
import sys
import warnings
from contextlib import suppress
from functools import partial
from traceback import format_exception
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil

from foldwise._engine.execution import execute_task
from foldwise._engine.fold_cache import FoldCache
from foldwise._engine.runners.serialization import SerializedJob
from foldwise._engine.tasks import Task, WorkerWarning


class UnitStarted(NamedTuple):
    """The start of a unit, from which the limits apply."""

    unit_index: int
    n_bytes: int  # the memory in use before it


def send_message(pipe: IO[bytes], message: Any) -> None:
    """Write one frame. Double pickling keeps the stream valid if `message` cannot be loaded."""
    pipe.write(pickle.dumps(cloudpickle.dumps(message)))  # one write, as a fit's threads may warn
    pipe.flush()


def main() -> None:
    # Duplicate the pipes, so that a fit that uses stdin or stdout cannot corrupt them.
    input_pipe, output_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def forward_warning(message: Any, category: Any, filename: str, lineno: int, *_: Any) -> None:
        send_message(output_pipe, WorkerWarning(str(message), category, filename, lineno))

    warnings.showwarning = forward_warning  # type: ignore[assignment]
    fold_cache = None
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            frame = pickle.load(input_pipe)
            try:
                if isinstance(message := pickle.loads(frame), Task):
                    assert fold_cache
                    _run_task(fold_cache, message, output_pipe)
                else:
                    fold_cache = (
                        FoldCache(message.load_job())
                        if isinstance(message, SerializedJob)
                        else None
                    )
            except Exception as error:
                send_message(output_pipe, _make_picklable(error))
            sys.stdout.flush()


def _run_task(fold_cache: FoldCache, task: Task, output_pipe: IO[bytes]) -> None:
    for shortcut in {unit.group.shortcut for unit in task.units}:
        with suppress(Exception):  # Setup is not timed. `execute_task` reports failures.
            if shortcut:
                shortcut.warm_up()
    process = psutil.Process()

    def report_start(unit_index: int) -> None:
        send_message(output_pipe, UnitStarted(unit_index, process.memory_info().rss))

    execute_task(fold_cache, task, partial(send_message, output_pipe), report_start)


def _make_picklable(error: Exception) -> Exception:
    """Return `error`, or a substitute if it is unpicklable, with its traceback as a note."""
    trace = "".join(format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"\nIn the worker:\n{trace}")
    return error
