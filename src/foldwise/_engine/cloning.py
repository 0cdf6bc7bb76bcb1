"""Builds candidates from an estimator and parameters, without `inspect` where the type is known."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sklearn.base import BaseEstimator, clone

from foldwise._utils.keys import (
    ATOMIC_TYPES,
    get_own_params,
    get_type_name,
    is_described_by_params,
    is_plain_xgboost,
)


def clone_estimator(estimator: Any) -> Any:
    """Return `sklearn.base.clone(estimator)`."""
    return _clone_value(estimator) if _is_plain_estimator(estimator) else clone(estimator)


def clone_with_params(estimator: Any, params: Mapping[str, Any]) -> Any:
    """Return a clone of `estimator` with `params` set, sharing no object with either."""
    cloned = clone_estimator(estimator)
    if not params:
        return cloned
    candidate = _copy_known_type(cloned, params)
    return cloned.set_params(**clone(dict(params), safe=False)) if candidate is None else candidate


def copy_with_params(template: Any, params: Mapping[str, Any]) -> Any:
    """Like `clone_with_params`, but the result may share unchanged objects with `template`.

    `template` must be a clone, and the result must be cloned before it is fitted.
    """
    candidate = _copy_known_type(template, params) if params else template
    return clone_with_params(template, params) if candidate is None else candidate


def copy_shallow(estimator: Any) -> Any:
    """Return a new instance with the same attributes, without calling `__getstate__`."""
    copy = object.__new__(type(estimator))
    vars(copy).update(vars(estimator))
    return copy


def _copy_known_type(template: Any, params: Mapping[str, Any]) -> Any:
    """Return a copy with `params` set, or None if only `set_params` can set or reject them."""
    with suppress(Exception):
        if get_type_name(template) == "sklearn.Pipeline":
            return _copy_pipeline(template, params)
        if _has_plain_setter(template) and params.keys() <= get_own_params(template).keys():
            candidate = copy_shallow(template)
            for name, value in params.items():
                setattr(candidate, name, _clone_value(value))
            return candidate
    return None


def _has_plain_setter(estimator: Any) -> bool:
    """Return whether `set_params` only assigns attributes of an unfitted `estimator`."""
    return is_plain_xgboost(estimator) or (
        get_type_name(estimator).startswith("sklearn.")
        and type(estimator).set_params is BaseEstimator.set_params
        and is_described_by_params(estimator)
    )


def _copy_pipeline(template: Any, params: Mapping[str, Any]) -> Any:
    steps = dict(template.steps)
    is_well_formed = template.steps == list(steps.items())
    if not is_well_formed or not steps.keys().isdisjoint(get_own_params(template)):
        return None
    nested_params: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in params.items():
        name, separator, nested_key = key.partition("__")
        if name not in steps:
            return None
        if separator:
            nested_params[name][nested_key] = value
        else:
            steps[name] = _clone_value(value)
    for name, step_params in nested_params.items():
        steps[name] = copy_with_params(steps[name], step_params)
    pipeline = copy_shallow(template)
    pipeline.steps = list(steps.items())
    return pipeline


def _clone_value(value: Any) -> Any:
    """Return `clone(value, safe=False)`."""
    if isinstance(value, ATOMIC_TYPES):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_clone_value, value))
    if not _is_plain_estimator(value):
        return clone(value, safe=False)
    return type(value)(**{name: _clone_value(item) for name, item in vars(value).items()})


def _is_plain_estimator(value: Any) -> bool:
    """Return whether `value` is one of scikit-learn's estimators, with only its parameters."""
    return (
        get_type_name(value).startswith("sklearn.")
        and isinstance(value, BaseEstimator)
        and is_described_by_params(value)
        and vars(value).keys() == get_own_params(value).keys()
    )
