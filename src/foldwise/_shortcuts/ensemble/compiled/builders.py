"""Selects the main or the general tree builder, and prepares its table and targets."""

import math
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import type_of_target

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts import inputs
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.parameters import get_tree_params, is_classifier_model
from foldwise._tree import forest
from foldwise._tree.export import NO_EXPORT, ExportBuffers
from foldwise._tree.factory import make_tree_builder
from foldwise._tree.general.builder import add_general_trees
from foldwise._tree.general.factory import make_general_builder
from foldwise._tree.general.state import GeneralBuilder
from foldwise._tree.ranked_table import RankedTable, rank_dense
from foldwise._tree.state import TreeBatch, TreeConfig

_MAX_DENSE_CELLS = 2**23  # of a sparse X, or of the one-hot encoded targets


def get_tree_targets(model: CandidateModel, fold: Fold) -> tuple[np.ndarray | None, np.ndarray]:
    """Return the classes and class indices, or None and the regression targets."""
    tree_params, y = get_tree_params(model), np.asarray(fold.y)
    if y.ndim == 2 and y.shape[1] > 1:
        if "estimator" in model.params or tree_params.get("class_weight") is not None:
            raise UnsupportedError("several outputs are not supported with bagging or class_weight")
        classes, y = _encode_outputs(fold, y, is_classifier_model(model))
    elif is_classifier_model(model):
        classes, y = inputs.encode_labels(fold)
    else:
        classes, y = None, common.get_regression_targets(fold)
    if tree_params["criterion"] == "poisson" and (y.min() < 0 or y.max() == 0):
        raise UnsupportedError("criterion='poisson' requires y >= 0 with a positive sum")
    return classes, y


def _encode_outputs(
    fold: Fold, y: np.ndarray, is_classifier: bool
) -> tuple[np.ndarray | None, np.ndarray]:
    outputs = [fold.with_step(("output", index), y=column) for index, column in enumerate(y.T)]
    if not is_classifier:
        return None, np.column_stack([common.get_regression_targets(output) for output in outputs])
    if type_of_target(y) not in ("multilabel-indicator", "multiclass-multioutput"):
        raise UnsupportedError("y is neither multilabel nor multiclass")
    classes, codes = zip(*map(inputs.encode_labels, outputs), strict=True)
    if not all(np.array_equal(labels, classes[0]) for labels in classes):
        raise UnsupportedError("the outputs have different classes in the training set")
    if y.size * len(classes[0]) > _MAX_DENSE_CELLS:
        raise UnsupportedError(f"one-hot encoded, y has over {_MAX_DENSE_CELLS:,} values")
    return classes[0], np.column_stack(codes)


def get_dense_table(fold: Fold) -> RankedTable:
    """Return a table whose columns are all dense and complete, as the general builder requires."""

    def densify_table() -> RankedTable:
        if (X.shape[0] + query.shape[0]) * X.shape[1] > _MAX_DENSE_CELLS:
            raise UnsupportedError(f"densified, the sparse X has over {_MAX_DENSE_CELLS:,} values")
        return rank_dense(X.toarray(), query.toarray())

    table = common.get_ranked_table(fold)  # Validates a sparse X.
    common.check_no_missing(fold, table)
    X, query = inputs.get_features(fold, np.float32, sparse=True, missing=True)
    return fold.get_cached("dense tree table", densify_table) if sparse.issparse(X) else table


def get_table(fold: Fold, config: TreeConfig) -> RankedTable:
    return get_dense_table(fold) if config.needs_general_builder else common.get_ranked_table(fold)


def make_builder(fold: Fold, y: np.ndarray, config: TreeConfig) -> Any:
    """Return a `BoundBuilder` or, if `config` needs it, a `GeneralBuilder`."""
    if config.regression_criterion == "absolute_error" and config.min_weight < math.inf:
        raise UnsupportedError("criterion='absolute_error' requires integer sample weights")
    factory = make_general_builder if config.needs_general_builder else make_tree_builder
    return factory(get_table(fold, config), y, config)


def add_trees(
    builder: Any,
    batch: TreeBatch,
    limits: np.ndarray,
    votes: np.ndarray,
    export: ExportBuffers = NO_EXPORT,
) -> None:
    """Call `forest.add_trees`, or its counterpart for a `GeneralBuilder`."""
    function = add_general_trees if isinstance(builder, GeneralBuilder) else forest.add_trees
    function(builder, batch, limits, votes, export)
