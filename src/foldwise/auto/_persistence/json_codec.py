"""Encodes parameters and unfitted estimators as JSON, and decodes them.

Other types become tagged objects: {"tuple": [1, 2]}, {"float": "nan"}, {"slice": [0, 4, null]},
{"dict": {...}}, {"pairs": [[0, "text"]]} for a dict with non-string keys, {"function": "log1p"},
{"array": [1, 2]}, {"scalar_type": "float32"} or {"class": ..., "params": ...}.
"""

import inspect
import math
from typing import Any

import numpy as np

from foldwise._utils.logistic import convert_penalty
from foldwise.auto._persistence.allowlist import get_trusted_name, is_standalone, resolve_trusted
from foldwise.auto._persistence.migration import migrate_attributes

# The values of a `dtype` parameter.
_SCALAR_TYPES = {cls.__name__: cls for cls in (float, int, np.float32, np.float64, np.int64)}


def encode_value(value: Any) -> Any:
    """Raises `UntrustedTypeError` for a value that could not be decoded."""
    from foldwise.catalogue._export import get_non_default_params  # Loading needs no catalogue.

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    if isinstance(value, list):
        return [encode_value(item) for item in value]
    if isinstance(value, tuple):
        return {"tuple": encode_value(list(value))}
    if isinstance(value, slice):
        return {"slice": encode_value([value.start, value.stop, value.step])}
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return {"pairs": encode_value(list(map(list, value.items())))}
    if isinstance(value, dict):
        return {"dict": {name: encode_value(item) for name, item in value.items()}}
    if isinstance(value, np.ndarray):
        return {"array": encode_value(value.tolist())}
    if inspect.isclass(value) and value in _SCALAR_TYPES.values():
        return {"scalar_type": value.__name__}
    if inspect.isclass(value) or inspect.isroutine(value) or isinstance(value, np.ufunc):
        return {"function": get_trusted_name(value)}
    return {
        "class": get_trusted_name(type(value)),
        "params": encode_value(get_non_default_params(value))["dict"],
    }


def decode_value(saved: Any) -> Any:
    match saved:
        case list():
            return [decode_value(item) for item in saved]
        case {"float": text}:
            return float(text)
        case {"tuple": items}:
            return tuple(decode_value(items))
        case {"slice": bounds}:
            return slice(*bounds)
        case {"dict": items}:
            return {name: decode_value(item) for name, item in items.items()}
        case {"pairs": pairs}:
            return dict(decode_value(pairs))
        case {"array": items}:
            return np.array(decode_value(items))
        case {"scalar_type": name}:
            return _SCALAR_TYPES[name]
        case {"function": name}:
            return resolve_trusted(name)
        case {"class": name, "params": params}:
            return _build_instance(name, decode_value({"dict": params}))
        case dict():
            raise ValueError(f"Unknown type tag in the keys {list(saved)}.")
    return saved


def _build_instance(name: str, params: dict[str, Any]) -> Any:
    cls = resolve_trusted(name)
    if not inspect.isclass(cls):
        raise ValueError(f"Expected a class, got the function {name!r}.")
    if name == "LogisticRegression":
        params = convert_penalty(params, inspect.signature(cls).parameters)
    return cls(**(migrate_attributes(params) if is_standalone(cls) else params))
