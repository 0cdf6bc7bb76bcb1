"""Cooperation with MLflow's autologging, which patches scikit-learn's classes and functions."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from threading import Lock
from typing import Any

from foldwise._utils.interception import copy_wrapper, iter_wrappers

# MLflow's switch is global and not reentrant, so the first user sets it and the last resets it.
_suspension, _lock, _n_suspensions = ExitStack(), Lock(), 0


@contextmanager
def suspend_autologging() -> Iterator[None]:
    """Keep MLflow from logging a run for each internal fit, in any thread."""
    global _n_suspensions
    if (module := sys.modules.get("mlflow.utils.autologging_utils")) is None:
        yield
        return
    with _lock:
        if not _n_suspensions and not getattr(module, "_AUTOLOGGING_GLOBALLY_DISABLED", False):
            _suspension.enter_context(module.disable_autologging())
        _n_suspensions += 1
    try:
        yield
    finally:
        with _lock:
            _n_suspensions -= 1
            if not _n_suspensions:
                _suspension.close()


def add_autologging(fit: Callable[..., Any], sklearn_fit: Any) -> Callable[..., Any]:
    """Return `fit` inside the wrapper that MLflow has put around `sklearn_fit`, if any."""
    for wrapper in iter_wrappers(sklearn_fit):
        if getattr(wrapper, "__globals__", {}).get("__name__", "").startswith("mlflow."):
            return wraps(fit)(copy_wrapper(wrapper, fit))
    return fit
