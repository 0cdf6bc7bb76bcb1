"""Generates Python source code that reconstructs an estimator."""

import inspect
import math
import sys
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from foldwise._utils.keys import get_type_name
from foldwise._utils.public import set_module


class EstimatorSource(NamedTuple):
    """Import statements, and a one-line expression that needs only them.

    `str(code)` is a script that assigns the unfitted estimator to `model`.
    """

    imports: tuple[str, ...]
    expression: str

    def __str__(self) -> str:
        return "\n".join([*self.imports, "", f"model = {self.expression}"])


@set_module("foldwise.catalogue")
def to_python(estimator: Any) -> EstimatorSource:
    """Return source code for `estimator`, with only its non-default parameters.

    Strings are written as literals, so column names are never executed. A value that has no source
    representation, such as a lambda, raises `TypeError`.
    """
    modules: dict[str, str] = {}
    expression = _format_value(estimator, modules)
    by_module = groupby(sorted(modules, key=lambda name: (modules[name], name)), key=modules.get)
    imports = (f"from {module} import {', '.join(names)}" for module, names in by_module)
    return EstimatorSource(tuple(imports), expression)


def _format_value(value: Any, modules: dict[str, str]) -> str:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str, slice):
        return repr(value)
    if isinstance(value, np.ndarray):
        return f"{_register_import(np.array, modules)}({_format_value(value.tolist(), modules)})"
    if isinstance(value, list | tuple):
        items = ", ".join(_format_value(item, modules) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        pairs = (
            f"{_format_value(key, modules)}: {_format_value(item, modules)}"
            for key, item in value.items()
        )
        return f"{{{', '.join(pairs)}}}"
    if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        return _register_import(value, modules)
    is_selector = get_type_name(value) == "sklearn.make_column_selector"
    if is_selector or hasattr(value, "get_params") or hasattr(value, "get_n_splits"):
        return _format_constructor(value, modules)
    raise TypeError(f"Cannot generate source code for a value of type {type(value).__name__}.")


def get_non_default_params(instance: Any) -> dict[str, Any]:
    """Return the parameters of an estimator or splitter that differ from their defaults."""
    declared = inspect.signature(type(instance)).parameters
    if hasattr(instance, "get_params"):
        params = instance.get_params(deep=False)
    else:  # A repeated splitter stores the arguments of its inner splitter in `cvargs`.
        cv_args = getattr(instance, "cvargs", {})
        params = {
            name: cv_args[name] if name in cv_args else getattr(instance, name) for name in declared
        }
    return {
        name: value
        for name, value in params.items()
        if name not in declared or not _is_default(value, declared[name].default)
    }


def _format_constructor(instance: Any, modules: dict[str, str]) -> str:
    first_param = next(iter(inspect.signature(type(instance)).parameters.values()), None)
    arguments: list[str] = []
    for name, value in get_non_default_params(instance).items():
        code = _format_value(value, modules)
        if first_param and name == first_param.name and first_param.default is first_param.empty:
            arguments.insert(0, code)
        else:
            arguments.append(f"{name}={code}" if name.isidentifier() else f"**{{{name!r}: {code}}}")
    return f"{_register_import(type(instance), modules)}({', '.join(arguments)})"


def _is_default(value: Any, default: Any) -> bool:
    # Compare types too: max_features=1 is one feature, and 1.0 is all of them.
    return value is default or (type(value) is type(default) and repr(value) == repr(default))


def _register_import(symbol: Any, modules: dict[str, str]) -> str:
    """Record the shortest module path that exports `symbol` in `modules`, and return its name."""
    name = symbol.__name__
    parts = (getattr(symbol, "__module__", None) or "numpy").split(".")
    for end in range(1, len(parts) + 1):
        module = ".".join(parts[:end])
        if getattr(sys.modules.get(module), name, None) is symbol:
            if modules.setdefault(name, module) != module:
                break
            return name
    raise TypeError(f"Cannot generate source code for {name}, which is not importable by name.")
