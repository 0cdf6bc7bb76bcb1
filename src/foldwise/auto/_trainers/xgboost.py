"""Trains `XGBoostEstimator` with the compiled booster, and writes XGBoost's JSON model."""

import json
from typing import Any

import numpy as np
import xgboost

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.ensemble.histogram.xgboost import SHORTCUTS
from foldwise._shortcuts.prefixes import parse_names
from foldwise.auto._standalone.early_stopping import LossMonitor, SampleBatch
from foldwise.auto._standalone.xgboost_estimator import XGBoostEstimator

_DEFAULTS = {"max_bin": 256, "missing": np.nan, "enable_categorical": False, "grow_policy": None}
# The kernel keeps only the last tree of a round, and a multiclass round has several.
_OBJECTIVES = ("reg:squarederror", "binary:logistic")
_SUPPORTED_PARAMS = parse_names(
    """objective seed nthread learning_rate max_depth min_child_weight gamma subsample
    colsample_bytree colsample_bylevel colsample_bynode reg_lambda"""
)
_NO_PARENT = 2**31 - 1


def fit_rounds(
    model: XGBoostEstimator, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
) -> None:
    initial_state = dict(vars(monitor))
    try:
        _fit_compiled(model, train, valid, monitor)
    except UnsupportedError:
        vars(monitor).update(initial_state)
        model._fit_rounds(train, valid, monitor)


def _fit_compiled(
    model: XGBoostEstimator, train: SampleBatch, valid: SampleBatch | None, monitor: LossMonitor
) -> None:
    params = model._get_booster_params()
    if params["objective"] not in _OBJECTIVES or not params.keys() <= _SUPPORTED_PARAMS:
        raise UnsupportedError("the objective or a parameter is not supported")
    kind = "xgboost.XGBClassifier" if model.is_classifier else "xgboost.XGBRegressor"
    fold = Fold(train.X, train.y, (valid.X if valid else train.X[:1],), train.weights)
    run, trees = SHORTCUTS[0].start_run(CandidateModel(None, kind, _DEFAULTS | params), fold), []

    def add_round(_: int) -> None:
        trees.append(run.add_tree())

    model._run_rounds(add_round, lambda: run.get_query_margins()[0], valid, monitor)
    model._store_booster(_make_booster(params, train, trees[: monitor.best_round], run.params))


def _make_booster(
    params: dict[str, Any], train: SampleBatch, trees: list[np.ndarray], resolved: dict[str, Any]
) -> xgboost.Booster:
    """Put `trees` in a model of one stump, which has XGBoost's own header and base score."""
    data = xgboost.QuantileDMatrix(train.X, train.y, weight=train.weights, nthread=1)
    template = xgboost.Booster(params | {"max_depth": 1}, [data])
    template.update(data, 0)
    document = json.loads(template.save_raw("json"))
    forest, (offsets, cuts) = (
        document["learner"]["gradient_booster"]["model"],
        data.get_quantile_cut(),
    )
    stump, offsets, cuts = forest["trees"][0], offsets.astype(np.int64), np.nan_to_num(cuts)
    forest["gbtree_model_param"]["num_trees"] = str(len(trees))
    forest["tree_info"], forest["iteration_indptr"] = [0] * len(trees), [*range(len(trees) + 1)]
    forest["trees"] = [
        stump
        | {"id": index, "tree_param": stump["tree_param"] | {"num_nodes": str(len(nodes))}}
        | _convert_nodes(nodes, offsets, cuts, resolved)
        for index, nodes in enumerate(trees)
    ]
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(json.dumps(document), "ascii"))


def _convert_nodes(
    nodes: np.ndarray, offsets: np.ndarray, cuts: np.ndarray, params: dict[str, Any]
) -> dict[str, list[Any]]:
    """Return XGBoost's arrays for one tree. Siblings are adjacent in `nodes`."""
    left_children = np.full(len(nodes), -1)
    left_children[nodes["parent"][1::2]] = np.arange(1, len(nodes), 2)
    is_split, hessians = left_children > 0, nodes["hess"]
    features = nodes["feature"] * is_split
    weights = -nodes["grad"] / np.where(hessians > 0, hessians + params["reg_lambda"], np.inf)
    values = weights.astype(np.float32) * np.float32(params["learning_rate"])
    thresholds = cuts[offsets[features] + nodes["threshold"] * is_split]
    arrays = {
        "parents": np.r_[_NO_PARENT, nodes["parent"][1:]],
        "left_children": left_children,
        "right_children": left_children + is_split,
        "split_indices": features,
        "split_conditions": np.where(is_split, thresholds, values),
        "split_type": np.zeros(len(nodes), int),
        "default_left": nodes["missing_left"] * is_split,
        "base_weights": values,
        "loss_changes": np.where(is_split, nodes["gain"], 0.0),
        "sum_hessian": hessians,
    }
    return {name: array.tolist() for name, array in arrays.items()}
