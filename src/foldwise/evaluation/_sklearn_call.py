"""Creates an evaluator from the arguments of a scikit-learn cross-validation function."""

import os
import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields
from inspect import Parameter, signature, unwrap
from typing import Any, TypedDict

from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.job import Controls, Job
from foldwise._engine.results import ResultStore
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.messages import Message, format_parameter
from foldwise._utils.sklearn_private import check_arguments
from foldwise.errors import InputError
from foldwise.search._routing import Scorers, route_function_params

_CONTROL_NAMES = [field.name for field in fields(Controls)]


class ExtraKwargs(TypedDict, total=False):
    """The keywords that foldwise adds to scikit-learn's. `GridSearchCV` describes them."""

    exact: bool
    time_limit: float | None
    fit_timeout: float | None
    memory_limit: int | str | None
    checkpoint: str | os.PathLike[str] | None
    scheduler: str | None
    progress: bool | str


def expand_extras_signature[F: Callable[..., Any]](function: F) -> F:
    """List the keywords of `**extras` in a function's signature, for help and completion."""
    original = signature(function)
    defaults = {field.name: field.default for field in (*fields(Controls), *fields(Job))}
    *parameters, _ = original.parameters.values()  # The last is `**extras`.
    extra_parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=defaults[name])
        for name in ExtraKwargs.__annotations__
    ]
    function.__signature__ = original.replace(parameters=parameters + extra_parameters)  # type: ignore[attr-defined]
    return function


def check_extras(extras: Mapping[str, Any], caller: str = "The study") -> None:
    if unknown := extras.keys() - ExtraKwargs.__annotations__.keys():
        raise TypeError(f"{caller} got an unexpected keyword argument {min(unknown)!r}")


class SklearnCall:
    """The arguments of a replacement for `sklearn_function`, validated as it validates them."""

    def __init__(self, sklearn_function: Callable[..., Any], arguments: Mapping[str, Any]) -> None:
        self._sklearn_function = sklearn_function
        self._arguments = {name: value for name, value in arguments.items() if name != "extras"}
        extras = arguments["extras"]
        check_extras(extras, f"{sklearn_function.__name__}()")
        check_arguments(sklearn_function, self._arguments)
        kwargs = {**self._arguments, **extras}
        self._exact = kwargs.get("exact", True)
        controls = {name: kwargs[name] for name in _CONTROL_NAMES if name in kwargs}
        self._controls = Controls(**controls)

    @property
    def needs_sklearn(self) -> bool:
        return bool(get_config()["array_api_dispatch"])

    def run_sklearn(self, reason: str = "array API dispatch") -> Any:
        """Delegate the call to scikit-learn."""
        self._controls.reject_engine_options(reason)
        return unwrap(self._sklearn_function)(**self._arguments)  # also under `foldwise.accel`

    def open_evaluator(
        self,
        scorers: Scorers,
        *,
        transform_y: Callable[[Any], Any] = lambda y: y,
        wrap_cv: Callable[[Any], Any] = lambda cv: cv,
        **job_kwargs: Any,
    ) -> Evaluator:
        """Return an evaluator for the call's data. `job_kwargs` are fields of the job."""
        arguments = self._arguments
        estimator = arguments["estimator"]
        X, y = indexable(arguments["X"], arguments["y"])
        cv = check_cv(arguments["cv"], y, classifier=is_classifier(estimator))
        name = self._sklearn_function.__name__
        routed = route_function_params(
            name, estimator, cv, scorers, arguments["groups"], arguments["params"]
        )
        job_kwargs.setdefault("error_score", arguments.get("error_score", "raise"))
        y, adapter = transform_y(y), SklearnAdapter()
        job = Job(X, y, adapter, routed.metrics, routed.fit, exact=self._exact, **job_kwargs)
        return Evaluator(job, Splitter(wrap_cv(cv), routed.split), self._controls)


def run_evaluator(evaluator: Evaluator, allow_partial: bool = True) -> ResultStore:
    """Run all added candidates. Fits skipped by `time_limit` score NaN, with a warning."""
    if not evaluator.splits:
        raise InputError("cv must yield at least one split, got none.", parameter="cv")
    evaluator.run()
    done, limit = evaluator.results.done, evaluator.controls.time_limit
    if not done.all():
        text = (
            t"{format_parameter('time_limit')} ({limit:g} s) ran out with {done.sum():,} of "
            t"{done.size:,} fits done."
        )
        if not (allow_partial and done.any()):
            raise TimeoutError(Message(text, " Increase it, or use fewer folds or rows."))
        warnings.warn(Message(text, " The others have NaN scores."), stacklevel=3)
    return evaluator.results
