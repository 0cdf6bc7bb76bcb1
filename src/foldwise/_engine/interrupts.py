"""Keeps Ctrl-C responsive while a fit is in native code.

Python handles signals only in the main thread, between bytecode instructions. A solver that may
block for minutes therefore runs on another thread, while the main thread waits for it.
"""

import atexit
import ctypes
import multiprocessing
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any

from sklearn import config_context, get_config

from foldwise._engine.fold import RunCancelled
from foldwise._engine.fold_cache import FoldCache
from foldwise._engine.indexing import count_rows

# These fit in a single native call, which is long on large data.
_SINGLE_CALL_MODULES = ("sklearn.linear_model.", "sklearn.tree.", "sklearn.gaussian_process.")
# With other kernels, libsvm may not terminate even on 100 rows.
_BOUNDED_KERNELS, _SMALL_N_SAMPLES = ("rbf", "sigmoid"), 2000
_POLL_INTERVAL = 0.2  # seconds; on some systems a signal does not interrupt a wait
_JOIN_TIMEOUT = 0.2  # seconds for an interrupted thread to unwind


def needs_interruptible_call(model: Any, fold_cache: FoldCache) -> bool:
    """Return whether a fit may block in native code and can be abandoned on a thread.

    User code cannot, since it may depend on its thread. Nor can liblinear, whose global random
    generator would be shared with later fits.
    """
    module = type(model).__module__
    if not module.startswith("sklearn.") or getattr(model, "n_jobs", None) not in (None, 1):
        return False
    if steps := [step for _, step in getattr(model, "steps", ())]:
        all_sklearn = all(type(s).__module__.startswith(("sklearn.", "builtins")) for s in steps)
        return all_sklearn and needs_interruptible_call(steps[-1], fold_cache)
    if module.startswith("sklearn.svm."):
        kernel = getattr(model, "kernel", None)
        is_fast = kernel in _BOUNDED_KERNELS and count_rows(fold_cache.job.X) < _SMALL_N_SAMPLES
        return isinstance(kernel, str) and not is_fast
    if module.startswith(_SINGLE_CALL_MODULES):
        return not fold_cache.is_small and getattr(model, "solver", None) != "liblinear"
    return needs_interruptible_call(
        vars(model).get("estimator", vars(model).get("regressor")), fold_cache
    )


def call_interruptibly[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function` on a thread. After Ctrl-C, the thread exits once it returns to Python."""
    if (
        threading.current_thread() is not threading.main_thread()
        or multiprocessing.parent_process()
    ):
        return function(*args)
    future: Future[T] = Future()
    config = get_config()

    def run_function() -> None:
        try:
            with config_context(**config):
                future.set_result(function(*args))
        except BaseException as error:
            if not future.done():
                future.set_exception(error)

    thread = threading.Thread(target=copy_context().run, args=(run_function,), daemon=True)
    thread.start()
    try:
        while not future.done():
            wait([future], _POLL_INTERVAL)
        return future.result()
    finally:
        if not future.done():
            _cancel_thread(thread)


def _cancel_thread(thread: threading.Thread) -> None:
    thread_id = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread_id, ctypes.py_object(RunCancelled))
    thread.join(_JOIN_TIMEOUT)
    if thread.is_alive() and sys.platform == "linux":
        atexit.register(_skip_library_destructors, thread)


def _skip_library_destructors(thread: threading.Thread) -> None:
    """End the process after Python's finalization if `thread` still runs.

    OpenBLAS's destructor clears its function table, which would crash a solver that calls it.
    """
    libc = ctypes.CDLL(None)
    if thread.is_alive() and hasattr(libc, "on_exit"):
        libc.on_exit(libc._exit, None)  # It receives the exit status.
