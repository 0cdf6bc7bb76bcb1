"""Fits a real estimator with compiled code, and falls back to its ordinary fit.

Each module in `registry._TYPES_BY_FIT_MODULE` defines `fit_compiled(estimator, X, y,
sample_weight)`. It receives the caller's unvalidated data, and sets every fitted attribute. To
decline, it raises `UnsupportedError` before it warns or draws from a shared random generator.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from joblib import effective_n_jobs

from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.registry import get_compiled_fit
from foldwise._utils.interception import needs_original_fit
from foldwise._utils.keys import get_type_name
from foldwise._utils.sklearn_private import get_callbacks, has_valid_params

_FIT_PARAMS = ("X", "y", "sample_weight")
_PATCHED_METHODS = ("fit", "__getstate__")
_idle_core_count = ContextVar("idle_core_count", default=1)


@contextmanager
def provide_cores(n_cores: int) -> Iterator[None]:
    """Let compiled fits use `n_cores`, whatever their estimator's `n_jobs`."""
    with _idle_core_count.set(n_cores):
        yield


def get_thread_count(estimator: Any) -> int:
    """Return the number of threads that a compiled fit of `estimator` may use."""
    n_jobs = getattr(estimator, "n_jobs", 1)
    return max(_idle_core_count.get(), int(effective_n_jobs(n_jobs)))


@contextmanager
def use_compiled_fit(estimator: Any) -> Iterator[None]:
    """Patch `estimator.fit` for one call, on the instance so that a pipeline calls it too."""

    def remove_patches() -> None:
        for name in _PATCHED_METHODS:
            vars(estimator).pop(name, None)

    def fit_once(*args: Any, **params: Any) -> Any:
        remove_patches()
        return fit_estimator(estimator, *args, **params)

    vars(estimator).update(fit=fit_once, __getstate__=partial(_get_unpatched_state, estimator))
    try:
        yield
    finally:
        remove_patches()


def fit_estimator(estimator: Any, *args: Any, **params: Any) -> Any:
    """Fit `estimator` as its class does, with the same result, errors and random draws."""
    if try_compiled_fit(estimator, *args, **params) is None:
        return estimator
    with needs_original_fit.set(True):
        return type(estimator).fit(estimator, *args, **params)


def try_compiled_fit(estimator: Any, /, *args: Any, **params: Any) -> str | None:
    """Fit `estimator` with compiled code and return None, or return the reason to decline."""
    arguments = dict(zip(_FIT_PARAMS, args, strict=False)) | params
    is_bound = len(arguments) == len(args) + len(params) and {"X", "y"} <= arguments.keys()
    if not is_bound or arguments.keys() - _FIT_PARAMS:
        return "fit has other arguments than X, y and sample_weight"
    if not _has_supported_options(estimator):
        return "it has an invalid parameter, callbacks, verbose or warm_start"
    try:
        with needs_original_fit.set(True):
            get_compiled_fit(get_type_name(estimator))(estimator, *map(arguments.get, _FIT_PARAMS))
    except Exception as error:  # The ordinary fit raises the library's error, if there is one.
        return str(error) if isinstance(error, UnsupportedError) else f"it raised {error!r}"
    return None


def fit_with_overrides(
    estimator: Any, X: Any, y: Any, sample_weight: Any, /, **overrides: Any
) -> Any:
    """Run the ordinary fit with the parameters `overrides`, then restore the original values.

    With one tree or iteration, it validates the input and sets the attributes that describe it.
    """
    originals = {name: getattr(estimator, name) for name in overrides}
    vars(estimator).update(overrides)
    try:
        return type(estimator).fit(estimator, X, y, sample_weight=sample_weight)
    finally:
        vars(estimator).update(originals)


def _has_supported_options(estimator: Any) -> bool:
    return (
        has_valid_params(estimator)
        and not any(getattr(estimator, name, False) for name in ("verbose", "warm_start"))
        and not get_callbacks(estimator)
    )


def _get_unpatched_state(estimator: Any) -> dict[str, Any]:
    """Return the state for `pickle` and `copy`, without the patched methods."""
    cls: Any = type(estimator)
    state = cls.__getstate__(estimator)
    return {name: value for name, value in state.items() if name not in _PATCHED_METHODS}
