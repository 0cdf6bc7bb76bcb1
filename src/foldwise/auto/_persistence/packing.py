"""Packs fitted objects into fewer, larger ones for skops, and unpacks them.

skops writes a record per number and key, and a file per array, which takes minutes for a
vocabulary or a forest. Here an object's JSON-compatible attributes become one string, and a
forest's trees two arrays. Objects with unstable internals are stored by their public attributes.

Each packed object is a dict whose "packed" key gives its kind.
"""

import json
from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from scipy.interpolate import BSpline
from sklearn.base import BaseEstimator
from sklearn.tree import BaseDecisionTree

from foldwise.auto._persistence.allowlist import get_trusted_name, is_standalone, resolve_trusted
from foldwise.auto._persistence.migration import migrate_attributes

_KIND_KEY = "packed"
_JSON_KEY = "packed_attributes"
_SCALARS = {type(None), bool, int, float, str}
_MAX_UNPACKED_ITEMS = 20
_MAX_STRING_LENGTH = 500  # skops duplicates shared strings, but writes a shared array once.


class _GraphMapper:
    """Copies an object graph, preserving shared references."""

    def __init__(self, convert: Callable[[Any, _GraphMapper], Any]) -> None:
        self._convert = convert
        self._memo: dict[int, tuple[Any, Any]] = {}  # The original keeps its id in use.

    def __call__(self, value: Any) -> Any:
        if type(value) in _SCALARS:
            return value
        if id(value) not in self._memo:
            self._memo[id(value)] = value, self._convert(value, self)
        return self._memo[id(value)][1]

    def map_items(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self, value))
        if isinstance(value, dict):
            result = copy(value)
            result.update({name: self(item) for name, item in value.items()})
            return result
        return value


def pack_objects(fitted: Any) -> Any:
    return _GraphMapper(_pack_value)(fitted)


def unpack_objects(packed: Any) -> Any:
    return _GraphMapper(_unpack_value)(packed)


def _pack_value(value: Any, mapper: _GraphMapper) -> Any:
    if isinstance(value, np.ndarray) and value.dtype == object:
        return {_KIND_KEY: "objects", "shape": value.shape, "items": mapper(value.ravel().tolist())}
    if type(value) is list and _are_fitted_trees(value):
        return _pack_trees(value, mapper)
    if type(value) is list and len(value) > _MAX_UNPACKED_ITEMS and _is_json_compatible(value):
        return {_KIND_KEY: "json", "text": _dump_json(value)}
    if type(value) is list and len(value) > _MAX_UNPACKED_ITEMS and _can_stack(value):
        return {_KIND_KEY: "arrays", "stack": np.stack(value)}
    if type(value) is dict and _is_vocabulary(value):
        vocabulary = {term: int(index) for term, index in value.items()}
        return {_KIND_KEY: "json", "text": _dump_json(vocabulary)}
    if isinstance(value, BSpline):
        return {_KIND_KEY: "spline", "parts": (value.t, value.c, value.k, value.extrapolate)}
    if type(value).__name__ == "CompiledBooster":  # Kernels must not index with a file's arrays.
        return {_KIND_KEY: "json", "text": _dump_json(str(value))}
    if type(value).__name__ == "CatBoost":
        return {_KIND_KEY: "catboost", "model": value.__getstate__()["__model"]}
    if is_standalone(value) and isinstance(value, BaseEstimator):
        state = _pack_state(value.__getstate__(), mapper)
        return {_KIND_KEY: "own", "name": get_trusted_name(type(value)), "state": state}
    if is_standalone(value):
        return {_KIND_KEY: "function", "name": get_trusted_name(value)}
    if _has_packable_state(value):
        return _create_instance(type(value), _pack_state(vars(value), mapper))
    return mapper.map_items(value)


def _unpack_value(value: Any, mapper: _GraphMapper) -> Any:
    if _has_packable_state(value):
        return _create_instance(type(value), _unpack_state(vars(value), mapper))
    match value.get(_KIND_KEY) if type(value) is dict else None:
        case "objects":
            return np.fromiter(mapper(value["items"]), dtype=object).reshape(value["shape"])
        case "trees":
            return _unpack_trees(value, mapper)
        case "json":
            return _load_json(value["text"])
        case "arrays":
            return list(value["stack"])
        case "spline":
            return BSpline.construct_fast(*value["parts"])
        case "catboost":
            import catboost

            return catboost.CatBoost().load_model(blob=value["model"])
        case "own":
            state = migrate_attributes(_unpack_state(value["state"], mapper))
            return _create_instance(resolve_trusted(value["name"]), state)
        case "function":
            return resolve_trusted(value["name"])
    return mapper.map_items(value)


def _has_packable_state(value: Any) -> bool:
    # _CalibratedClassifier is not an estimator, but contains one.
    return isinstance(value, BaseEstimator) or type(value).__name__ == "_CalibratedClassifier"


def _create_instance(cls: Any, state: dict[str, Any]) -> Any:
    instance = object.__new__(cls)
    vars(instance).update(state)
    return instance


def _pack_state(state: dict[str, Any], mapper: _GraphMapper) -> dict[str, Any]:
    json_data = {name: value for name, value in state.items() if _is_json_compatible(value)}
    others = {name: mapper(value) for name, value in state.items() if name not in json_data}
    return {_JSON_KEY: _dump_json(json_data), **others}


def _unpack_state(state: dict[str, Any], mapper: _GraphMapper) -> dict[str, Any]:
    others = {name: mapper(value) for name, value in state.items() if name != _JSON_KEY}
    return _load_json(state[_JSON_KEY]) | others


def _pack_trees(trees: list[Any], mapper: _GraphMapper) -> dict[str, Any]:
    """Store the first tree, and the nodes and differing attributes of all trees."""
    first, states = trees[0], [tree.tree_.__getstate__() for tree in trees]
    columns = {name: [vars(tree)[name] for tree in trees] for name in vars(first)}
    differing = {
        name: values
        for name, values in columns.items()
        if name != "tree_" and not _are_all_equal(values)
    }
    parts = {
        name: np.concatenate([state[name] for state in states]) for name in ("nodes", "values")
    }
    sizes = np.array([(state["node_count"], state["max_depth"]) for state in states])
    attributes = {"first": mapper(first), "each": mapper(differing)}
    return {_KIND_KEY: "trees", **attributes, "sizes": sizes, **parts}


def _unpack_trees(packed: dict[str, Any], mapper: _GraphMapper) -> list[Any]:
    first, differing = mapper(packed["first"]), mapper(packed["each"])
    cls, arguments, state = first.tree_.__reduce__()
    trees, start = [], 0
    for index, (n_nodes, depth) in enumerate(packed["sizes"].tolist()):
        parts = {name: packed[name][start : start + n_nodes] for name in ("nodes", "values")}
        tree, start = copy(first), start + n_nodes
        vars(tree).update({name: values[index] for name, values in differing.items()})
        tree.tree_ = cls(*arguments)
        tree.tree_.__setstate__(state | parts | {"node_count": n_nodes, "max_depth": depth})
        trees.append(tree)
    return trees


def _are_fitted_trees(items: list[Any]) -> bool:
    """Whether `items` are fitted decision trees of one class."""
    are_trees = all(isinstance(item, BaseDecisionTree) and hasattr(item, "tree_") for item in items)
    return are_trees and len(set(map(type, items))) == 1


def _are_all_equal(values: list[Any]) -> bool:
    return all(value is values[0] or np.array_equal(value, values[0]) for value in values)


def _is_json_compatible(value: Any) -> bool:
    """Whether `value` is unchanged by a JSON round trip."""
    if type(value) is list:
        return all(map(_is_json_compatible, value))
    if type(value) is dict:
        return all(type(name) is str and _is_json_compatible(item) for name, item in value.items())
    return type(value) in _SCALARS


def _can_stack(items: list[Any]) -> bool:
    are_arrays = all(type(item) is np.ndarray and item.dtype != object for item in items)
    return are_arrays and len({(item.shape, item.dtype) for item in items}) == 1


def _is_vocabulary(mapping: dict[Any, Any]) -> bool:
    return all(isinstance(k, str) and type(v) in (int, np.int64) for k, v in mapping.items())


def _dump_json(json_data: Any) -> str | np.ndarray:
    text = json.dumps(json_data)
    return text if len(text) < _MAX_STRING_LENGTH else np.frombuffer(text.encode(), np.uint8)


def _load_json(text: str | np.ndarray) -> Any:
    return json.loads(text if isinstance(text, str) else text.tobytes())
