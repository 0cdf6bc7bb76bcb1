"""Hashable keys for parameter values, equal only if the values behave identically."""

from collections.abc import Hashable, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary

import joblib
import numpy as np
from sklearn.base import BaseEstimator

ATOMIC_TYPES = (type(None), bool, int, float, str, bytes, np.generic, type, FunctionType)
CLONED_ATTRIBUTES = ("_sklearn_output_config", "_metadata_request")

_SELF_KEYED_TYPES = (*ATOMIC_TYPES, BuiltinFunctionType, np.ufunc)
_COMPOSITE_KINDS = ("sklearn.ColumnTransformer", "sklearn.FeatureUnion", "sklearn.Pipeline")
_XGBOOST_KINDS = ("xgboost.XGBClassifier", "xgboost.XGBRegressor")

_param_names: WeakKeyDictionary[type, tuple[str, ...]] = WeakKeyDictionary()


def get_type_name(estimator: Any) -> str:
    """Return the package and class name of the exact type, such as "sklearn.SVC"."""
    cls = type(estimator)
    return f"{cls.__module__.partition('.')[0]}.{cls.__qualname__}"


def get_own_params(estimator: Any) -> dict[str, Any]:
    """Return `get_params(deep=False)`, inspecting the constructor only once per known type."""
    cls = type(estimator)
    has_fixed_names = (
        getattr(cls, "get_params", None) is BaseEstimator.get_params
        or get_type_name(estimator) in _COMPOSITE_KINDS
        or is_plain_xgboost(estimator)
    )
    if has_fixed_names and (names := _param_names.get(cls)):
        return {name: getattr(estimator, name) for name in names}
    params: dict[str, Any] = estimator.get_params(deep=False)
    if has_fixed_names:
        _param_names[cls] = tuple(params)
    return params


def is_plain_xgboost(estimator: Any) -> bool:
    """Return whether `estimator` is an XGBoost model whose parameters are just its attributes."""
    return (
        get_type_name(estimator) in _XGBOOST_KINDS
        and not vars(estimator).get("kwargs")
        and isinstance(estimator.random_state, ATOMIC_TYPES)  # `get_params` draws from a generator.
    )


def is_described_by_params(value: Any) -> bool:
    """Return whether `value` is an estimator whose clone depends only on its parameters."""
    cls = type(value)
    clone_method = getattr(cls, "__sklearn_clone__", BaseEstimator.__sklearn_clone__)
    is_default = clone_method is BaseEstimator.__sklearn_clone__
    # The overrides in foldwise change only how a parameter is copied.
    return hasattr(cls, "get_params") and (is_default or _is_foldwise_method(clone_method))


def _is_foldwise_method(method: Any) -> bool:
    return str(getattr(method, "__module__", "")).startswith("foldwise.")


def freeze_value(value: Any) -> Any:
    """Return a key for a parameter value or an unfitted estimator. `1`, `1.0` and `True` differ."""
    if isinstance(value, _SELF_KEYED_TYPES):
        return (type(value), value) if value == value else (type(value), "nan")
    if type(value) in (list, tuple):
        return type(value), *map(freeze_value, value)
    if type(value) is dict:
        return dict, *((freeze_value(name), freeze_value(item)) for name, item in value.items())
    if is_described_by_params(value):
        settings = [
            freeze_value(vars(value)[name]) for name in CLONED_ATTRIBUTES if name in vars(value)
        ]
        return type(value), freeze_params(get_own_params(value)), *settings
    try:
        return type(value), joblib.hash(value)
    except Exception:  # An unpicklable value gets a unique key.
        return object()


def freeze_params(params: Mapping[str, Any], *ignored: str) -> Hashable:
    """Return a key for all `params` except `ignored`."""
    return tuple(
        [(name, freeze_value(value)) for name, value in params.items() if name not in ignored]
    )
