"""The state of joblib's reusable worker processes, and the code that runs on them."""

import multiprocessing
import threading
from contextlib import suppress
from typing import Any

import psutil

from foldwise._engine.execution import execute_task, set_warning_filters
from foldwise._engine.fold_cache import FoldCache
from foldwise._engine.job import Job
from foldwise._engine.runners import reaper
from foldwise._engine.tasks import Event, Task
from foldwise._engine.user_code import is_user_code_modified

#: Approximate seconds until workers are productive: new ones, idle ones that have not imported
#: foldwise, and those that have.
COLD_START, IMPORT_START, WARM_START = 3.0, 0.4, 0.1
_CACHE_TTL = 3.0  # seconds that a worker keeps a job's cache after its last task

_used_worker_ids: set[int] = set()
_fold_caches: dict[int, tuple[FoldCache, threading.Timer]] = {}  # by thread


def estimate_startup_seconds() -> float:
    worker_ids = {worker.pid for worker in _get_workers()}
    if not worker_ids:
        return COLD_START
    return WARM_START if worker_ids <= _used_worker_ids else IMPORT_START


def register_workers() -> None:
    """Record that the current workers have received tasks."""
    _used_worker_ids.clear()
    for worker in _get_workers():
        _used_worker_ids.add(worker.pid)
        reaper.register_cleanup(worker.pid)


def has_stale_code() -> bool:
    """Return whether a user module was edited after the oldest worker started."""
    with suppress(psutil.Error, ValueError):
        # Process start times are only accurate to about a second.
        return is_user_code_modified(
            min(psutil.Process(worker.pid).create_time() for worker in _get_workers()) - 1
        )
    return False


def run_on_worker(job: Job, task: Task, filters: list[Any]) -> list[Event]:
    set_warning_filters(filters)  # scikit-learn's wrapper restores the worker's filters.
    thread_id = threading.get_ident()
    fold_cache, timer = _fold_caches.pop(thread_id, (None, None))
    if timer:
        timer.cancel()
    if fold_cache is None or fold_cache.job.token != job.token:
        fold_cache = FoldCache(job)
    events: list[Event] = []
    execute_task(fold_cache, task, events.append)
    timer = threading.Timer(_CACHE_TTL, _fold_caches.pop, (thread_id, None))
    timer.daemon = True
    _fold_caches[thread_id] = fold_cache, timer
    timer.start()
    return events


def _get_workers() -> list[Any]:
    return [child for child in multiprocessing.active_children() if "Loky" in child.name]
