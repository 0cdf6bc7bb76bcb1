"""Digests of data, estimators and code that are equal across processes and change with an edit.

Installed packages are identified by name and version. The user's functions, classes and modules
are identified by their bytecode and by the current value of everything that they reference. A value
that cannot be inspected gets a random digest, so results that depend on it are never reused.
"""

import copyreg
import dis
import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    ModuleType,
)
from typing import Any
from uuid import uuid4

import numpy as np
from scipy import sparse

from foldwise._engine.user_code import get_installed_version
from foldwise._utils.keys import CLONED_ATTRIBUTES, get_type_name, is_described_by_params
from foldwise._utils.sklearn_private import get_callbacks

_SCALAR_TYPES = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...))
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))
#: By the package that defines an estimator's class: parameters that change no result.
_EXECUTION_PARAMS = {
    "foldwise": ("n_jobs", "progress", "checkpoint", "scheduler"),
    **dict.fromkeys(("sklearn", "imblearn", "lightgbm", "skrub", "xgboost"), ("n_jobs",)),
}
#: `clone` recurses into the containers. The metadata requests only refer back to their estimator.
_CLONED_CONTAINERS = frozenset(
    {"builtins.list", "builtins.tuple", "builtins.dict"}
    | {"sklearn.MetadataRequest", "sklearn.MethodMetadataRequest"}
)
#: Attributes of classes and modules that the interpreter maintains.
_INTERPRETER_ATTRIBUTES = frozenset(
    {"__annotate__", "__annotate_func__", "__annotations__", "__annotations_cache__", "_abc_impl"}
    | {"__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__"}
    | {"__dict__", "__doc__", "__firstlineno__", "__module__", "__slotnames__", "__weakref__"}
    | {"__conditional_annotations__", "__dataclass_fields__", "__warningregistry__"}
)
_NAME_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
#: With these, code can read variables whose names are not in its bytecode.
_REFLECTION_BUILTINS = frozenset({"globals", "eval", "exec", "__import__"})
_REFLECTION_NAMES = frozenset({"import_module", "__globals__", "f_globals"})


def compute_fingerprint(*values: Any) -> str:
    """Return a digest of `values`, including the fitted state of any estimator in them."""
    return _compute_digest(values, is_cloned=False)


def fingerprint_candidate(context: str, estimator: Any) -> str:
    """Return a digest of `context` and of what `clone(estimator)` keeps."""
    return _compute_digest((context, estimator), is_cloned=True)


def _compute_digest(values: tuple[Any, ...], is_cloned: bool) -> str:
    try:
        return _Hasher().compute_digest(values, is_cloned)
    except RecursionError:
        return uuid4().hex


class _Hasher:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()
        self._active_ids: list[int] = []  # objects being hashed, to detect cycles
        self._memo: dict[Any, int] = {}  # hashed functions, classes and user modules

    def compute_digest(self, values: tuple[Any, ...], is_cloned: bool = False) -> str:
        self.hash_value(values, is_cloned)
        return self.hash.hexdigest()[:32]

    def hash_value(self, value: Any, is_cloned: bool = False) -> None:
        """Hash `value`. `is_cloned` means that `clone` resets it before each fit."""
        if type(value) in _SCALAR_TYPES:
            self.hash.update(f"{type(value).__name__}:{value!r};".encode(errors="backslashreplace"))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self.hash_value(f"{value.dtype}{value.shape}")
            self.hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
            if isinstance(value, np.ma.MaskedArray):
                self.hash_value(np.ma.getmaskarray(value))
        elif (is_code := _is_memoized(value)) and value in self._memo:
            self.hash_value(self._memo[value])
        elif id(value) in self._active_ids:
            self.hash_value(self._active_ids.index(id(value)))
        else:
            if is_code:
                self._memo[value] = len(self._memo)
            self._active_ids.append(id(value))
            self.hash.update(type(value).__name__.encode() + b"(")
            if is_described_by_params(value):
                parts = _get_estimator_parts(value, is_cloned)
            else:
                parts = _get_parts(value)
                is_cloned = is_cloned and get_type_name(value) in _CLONED_CONTAINERS
            for part in parts:
                self.hash_value(part, is_cloned)
            self.hash.update(b")")
            self._active_ids.pop()


def _is_memoized(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return not get_installed_version(value.__name__)
    return isinstance(value, type | FunctionType)


def _get_estimator_parts(estimator: Any, is_cloned: bool) -> list[Any]:
    package = get_type_name(estimator).partition(".")[0]
    ignored = _EXECUTION_PARAMS.get(package, ())
    if package == "foldwise":
        ignored += getattr(estimator, "limit_params", ())
    params, attributes = estimator.get_params(deep=False), getattr(estimator, "__dict__", {})
    parts = [
        type(estimator),
        {name: value for name, value in params.items() if name not in ignored},
        [attributes.get(name) for name in CLONED_ATTRIBUTES],
    ]
    if not is_cloned:
        parts.append(_get_pickled_parts(estimator))
    elif callbacks := get_callbacks(estimator):
        parts.append(callbacks)
    return parts


def _get_parts(value: Any) -> Any:
    """Return the components that identify `value`."""
    if type(value) in (list, tuple):
        return (
            [repr(value)]
            if len(value) > 8 and set(map(type, value)) <= set(_SCALAR_TYPES)
            else value
        )
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, set | frozenset):
        return sorted(_Hasher().compute_digest((item,)) for item in value)
    if isinstance(value, CodeType):
        return value.co_code, value.co_consts, value.co_names
    if isinstance(value, ModuleType):
        return _get_module_parts(value)
    if isinstance(value, type):
        return _get_class_parts(value)
    if isinstance(value, FunctionType):
        return _get_function_parts(value)
    if isinstance(value, BuiltinFunctionType):
        return _get_builtin_parts(value)
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, (*_LOCK_TYPES, MemberDescriptorType)):  # These hold no data.
        return [type(value)]
    return _get_table_parts(value) or _get_pickled_parts(value)


def _get_table_parts(value: Any) -> Any:
    """Return the content of a table, independent of its memory layout."""
    if isinstance(value, np.ndarray):
        return value.shape, value.ravel().tolist()
    if sparse.issparse(value):
        csr = value.tocsr()
        return value.format, csr.shape, csr.indptr, csr.indices, csr.data
    kind = get_type_name(value)
    if kind == "pandas.DataFrame":
        return [column for _, column in value.items()] or [value.shape]
    if kind == "pandas.Series":
        categories = value.cat.categories.to_numpy() if value.dtype == "category" else None
        return value.name, str(value.dtype), categories, _to_numpy(value), _to_numpy(value.index)
    if kind == "polars.DataFrame":
        return value.get_columns()
    if kind == "polars.Series":
        return value.name, str(value.dtype), value.to_numpy()
    return None


def _to_numpy(column: Any) -> Any:
    has_timezone = getattr(column.dtype, "tz", None) is not None  # slow as objects
    return column.to_numpy(dtype=column.dtype.base if has_timezone else None)


def _get_pickled_parts(value: Any) -> Any:
    wrapped = getattr(value, "__wrapped__", None) if callable(value) else None
    if wrapped and get_type_name(value).startswith(("numba.", "numpy.")):  # Their state is a cache.
        return type(value), wrapped
    try:
        reducer = copyreg.dispatch_table.get(type(value))  # for ufuncs and regular expressions
        reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # The state of a connection, a generator or the like cannot be compared.
        return [uuid4().hex]
    if isinstance(reduced, str):
        return type(value), wrapped or reduced
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]


def _get_module_parts(module: ModuleType) -> Any:
    if version := get_installed_version(module.__name__):
        return module.__name__, version, None
    path = getattr(module, "__file__", None)
    source = Path(path).read_bytes() if path and os.path.isfile(path) else None
    return module.__name__, source, _get_attributes(module)


def _get_class_parts(cls: type) -> Any:
    # A class that `type`, `ABCMeta` or `exec` creates reports one of these modules.
    is_dynamic = cls.__module__ in ("abc", "builtins", "types") and any(
        isinstance(attribute, FunctionType) for attribute in vars(cls).values()
    )
    if not is_dynamic and (version := get_installed_version(cls.__module__ or "builtins")):
        return cls.__module__, cls.__qualname__, version
    return cls.__qualname__, type(cls), cls.__bases__, _get_attributes(cls)


def _get_attributes(namespace: type | ModuleType) -> dict[str, Any]:
    return {
        name: value
        for name, value in sorted(vars(namespace).items())
        if name not in _INTERPRETER_ATTRIBUTES
    }


def _get_builtin_parts(function: BuiltinFunctionType) -> Any:
    owner, version = function.__self__, get_installed_version(function.__module__ or "builtins")
    if version and isinstance(owner, ModuleType | None):
        return function.__module__, function.__qualname__, version
    return function.__qualname__, owner


def _get_function_parts(function: FunctionType) -> Any:
    code, defaults = function.__code__, (function.__defaults__, function.__kwdefaults__)
    # `functools.wraps` overwrites `__module__`, but not `__globals__`.
    if get_installed_version(function.__globals__.get("__name__", "__main__")):
        version = get_installed_version(function.__module__ or "builtins")
        if version and not function.__closure__:
            return function.__module__, function.__qualname__, version
        return code, version, *defaults, _get_referenced_values(function, {})
    values = _get_referenced_values(function, function.__globals__)
    process_state = _get_process_state(code)
    return code, code.co_varnames, *defaults, vars(function), values, process_state


def _get_closure_values(function: FunctionType) -> dict[str, Any]:
    cells = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            cells[name] = cell.cell_contents
    return cells


def _get_referenced_values(function: FunctionType, scope: Mapping[str, Any]) -> dict[str, Any]:
    """Return the closure variables, globals in `scope` and imports that `function` refers to."""
    instructions = list(_iter_instructions(function.__code__))
    names = {
        instruction.argval for instruction in instructions if instruction.opname in _NAME_LOADS
    }
    values = {name: scope[name] for name in names if name in scope} | _get_closure_values(function)
    values = dict(sorted(values.items()))
    for index, instruction in enumerate(instructions):
        if instruction.opname == "IMPORT_NAME":
            level, fromlist = instructions[index - 2].argval, instructions[index - 1].argval
            with suppress(Exception):  # An import that fails here also fails in the fit.
                module = __import__(instruction.argval, dict(scope), None, fromlist, level)
                values[f"import {index}"] = module
    return values


def _get_process_state(code: CodeType) -> list[Any]:
    """Return the inputs that `code` may read other than through a named variable."""
    instructions = [
        instruction for instruction in _iter_instructions(code) if instruction.opcode in dis.hasname
    ]
    names = {instruction.argval for instruction in instructions}
    loaded = {
        instruction.argval for instruction in instructions if instruction.opname in _NAME_LOADS
    }
    if loaded & _REFLECTION_BUILTINS or names & _REFLECTION_NAMES or {"sys", "modules"} <= names:
        return [uuid4().hex]
    return [
        sorted(os.environ.items()) if names & {"environ", "getenv"} else None,
        sys.argv if "argv" in names else None,
    ]


def _iter_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        if instruction.opname != "EXTENDED_ARG":
            yield instruction
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_instructions(constant)
