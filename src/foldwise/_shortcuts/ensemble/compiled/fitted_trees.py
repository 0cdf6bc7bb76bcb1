"""Fitted scikit-learn trees from exported nodes, for the compiled fits of all tree models.

A model's own `fit` validates the input and sets its attributes, with `ROOT_ONLY` so that it does
not search for splits. Its tree is the template for the trees of the compiled builder.
"""

import copy
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from foldwise._engine.cache import LRUCache
from foldwise._engine.fold import Fold
from foldwise._engine.planner import check_supported_params
from foldwise._engine.protocol import CandidateModel, Shortcut, ShortcutContext, UnsupportedError
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.arithmetic import require_equal_impurities
from foldwise._shortcuts.ensemble.compiled.parameters import (
    get_tree_params,
    has_random_splits,
)
from foldwise._tree.export import EXPORTED_NODE, ExportBuffers, make_export_buffers
from foldwise._utils.keys import get_type_name

ROOT_ONLY = {"min_samples_split": common.NO_LIMIT}

_CONTEXT = ShortcutContext(True, frozenset({"predict"}), False, 0, 0, 0, 1)
_MAX_EXPORTED_VALUES = 2**16  # per batch, to stay in the CPU cache
# Approximate savings and costs in nanoseconds. A cell is one value of X, at one level of a tree.
_TREE_SAVING, _BEST_SPLIT_CELL_SAVING, _RANDOM_SPLIT_CELL_SAVING = 500_000, 20, 2
_COMPILED_FIT_COST, _RANKING_CELL_COST = 2_000_000, 80


def make_fit_inputs(
    shortcut: Shortcut, estimator: Any, X: Any, y: Any, sample_weight: Any
) -> tuple[CandidateModel, Fold]:
    """Return the arguments of a fit as the inputs of `shortcut`, or decline."""
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params(deep=False))
    if not _is_faster_if_compiled(model, X):
        raise UnsupportedError("ranking X takes longer than the ordinary fit")
    check_supported_params(shortcut, model)
    shortcut.get_group_key(model, _CONTEXT)
    require_equal_impurities()
    return model, Fold(X, np.asarray(y), (X[:1],), sample_weight, cache=LRUCache(sys.maxsize))


def _is_faster_if_compiled(model: CandidateModel, X: Any) -> bool:
    n_rows, n_columns = np.shape(X)
    n_cells = X.nnz if hasattr(type(X), "nnz") else n_rows * n_columns
    sizes = common.resolve_size_params(get_tree_params(model), n_rows, n_columns)
    n_levels = min(sizes.max_depth, n_rows.bit_length())
    cell_saving = _RANDOM_SPLIT_CELL_SAVING if has_random_splits(model) else _BEST_SPLIT_CELL_SAVING
    tree_saving = _TREE_SAVING + cell_saving * n_levels * n_cells * sizes.max_features / n_columns
    compiled_cost = _COMPILED_FIT_COST + _RANKING_CELL_COST * n_cells
    return bool(model.params.get("n_estimators", 1) * tree_saving > compiled_cost)


class TreeFactory:
    """Copies `template`, a tree that was fitted with `ROOT_ONLY`, and gives each copy its nodes."""

    def __init__(self, template: Any, model: CandidateModel, shape: tuple[int, int]) -> None:
        params = get_tree_params(model)
        self._estimator_class = type(template)
        self._attributes = vars(template) | {name: params[name] for name in ROOT_ONLY}
        self._mutable_names = [
            name
            for name, value in self._attributes.items()
            if isinstance(value, np.ndarray | list | dict)
        ]
        self._tree_class, self._tree_arguments, state = template.tree_.__reduce__()
        self._root, self._value_shape = state["nodes"][0], state["values"].shape[1:]
        max_depth = min(common.resolve_size_params(params, *shape).max_depth, 32)
        self._max_nodes = 2 * min(shape[0], 2**max_depth, params["max_leaf_nodes"] or shape[0])

    def make_buffers(self, n_trees: int, trees_per_stage: int = 1) -> ExportBuffers:
        """Return buffers for a batch of at most `n_trees`, a multiple of `trees_per_stage`."""
        n_values = int(np.prod(self._value_shape))
        n_stages = _MAX_EXPORTED_VALUES // (self._max_nodes * n_values * trees_per_stage)
        n_trees = min(n_trees, max(1, n_stages) * trees_per_stage)
        return make_export_buffers(n_trees, self._max_nodes, n_values)

    def iter_trees(self, export: ExportBuffers, n_trees: int) -> Iterator[Any]:
        """Yield a fitted estimator for each of the first `n_trees` trees in `export`."""
        n_nodes = export.trees["end"][n_trees - 1]
        nodes = _convert_nodes(export.nodes[:n_nodes], self._root.dtype)
        values = export.values[:n_nodes].reshape(-1, *self._value_shape)
        for start, end, max_depth in export.trees[:n_trees].tolist():
            estimator = object.__new__(self._estimator_class)
            attributes = vars(estimator)
            attributes.update(self._attributes)
            for name in self._mutable_names:
                attributes[name] = copy.deepcopy(attributes[name])
            estimator.tree_ = self._tree_class(*self._tree_arguments)
            state = {"nodes": nodes[start:end], "values": values[start:end]}
            estimator.tree_.__setstate__(
                state | {"max_depth": max_depth, "node_count": end - start}
            )
            yield estimator

    def check_root(self, estimator: Any) -> None:
        """Decline unless the root of `estimator` has the template's samples and targets."""
        names = ("impurity", "n_node_samples", "weighted_n_node_samples")
        if any(getattr(estimator.tree_, name)[0] != self._root[name] for name in names):
            raise UnsupportedError("the root of the first tree differs from scikit-learn's")


def _convert_nodes(nodes: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    converted = np.zeros(len(nodes), dtype)
    names = [name for name in EXPORTED_NODE.names or () if name in (dtype.names or ())]
    converted[names] = nodes[names]
    return converted


def have_equal_nodes(actual: Any, expected: Any) -> bool:
    actual_state, expected_state = actual.tree_.__getstate__(), expected.tree_.__getstate__()
    return all(np.array_equal(value, actual_state[name]) for name, value in expected_state.items())
