"""LightGBM: each fold is binned once, and one booster serves all rounds and unreached limits."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import joblib
import numpy as np
from sklearn.utils import check_array
from sklearn.utils.class_weight import compute_sample_weight

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.inputs import encode_labels, get_sample_weight, get_targets
from foldwise._shortcuts.prefixes import (
    BinnedData,
    MethodOutputs,
    PrefixShortcut,
    is_integer,
    parse_names,
)
from foldwise._utils.keys import freeze_params, freeze_value

_MAX_LEAVES = 2**17
_WRAPPER_PARAMS = ("n_estimators", "class_weight", "importance_type")
# `min_child_samples` is excluded: binning drops the features that it makes unsplittable.
_POST_BINNING_PARAMS = parse_names(
    """num_leaves max_depth learning_rate min_split_gain min_child_weight subsample subsample_freq
    colsample_bytree reg_alpha reg_lambda feature_fraction bagging_fraction bagging_freq lambda_l1
    lambda_l2 min_gain_to_split scale_pos_weight is_unbalance"""
)


class _TreeShape(NamedTuple):
    """The depth and leaf count of trees, either reached or allowed."""

    depth: float
    n_leaves: float


@dataclass(frozen=True)
class _FittedLightGBM:
    booster: Any
    n_iters: list[int]  # after each round; a round without a split adds no tree
    n_threads: int
    classes_: np.ndarray | None

    @cached_property
    def first_tree_shape(self) -> _TreeShape:
        return _compute_max_shape(self.booster.dump_model(num_iteration=1))

    @cached_property
    def max_shape(self) -> _TreeShape:
        return _compute_max_shape(self.booster.dump_model())

    def predict(self, X: Any, size: int, raw: bool = False) -> np.ndarray:
        return self.booster.predict(
            X, num_iteration=self.n_iters[size - 1], raw_score=raw, num_threads=self.n_threads
        )


class LightGBMPrefixes(PrefixShortcut):
    """Calls `lightgbm.train` with the parameters that the scikit-learn wrapper would pass."""

    supported_params = parse_names(
        """boosting_type subsample_for_bin objective min_child_samples random_state n_jobs verbose
        verbosity max_bin min_data_in_leaf min_data_in_bin min_sum_hessian_in_leaf metric
        force_col_wise force_row_wise deterministic extra_trees path_smooth max_delta_step seed
        feature_fraction_bynode cat_smooth cat_l2 alpha tweedie_variance_power"""
    ).union(_WRAPPER_PARAMS, _POST_BINNING_PARAMS)
    limit_parameters = ("max_depth", "num_leaves")

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        params = model.params
        if params["boosting_type"] not in ("gbdt", "goss"):
            raise UnsupportedError(
                "boosting_type is not 'gbdt' or 'goss', so earlier trees can change"
            )
        if not isinstance(params["objective"], str | None):
            raise UnsupportedError("objective is not the name of a built-in objective")
        if params["random_state"] is not None and not is_integer(params["random_state"]):
            raise UnsupportedError("random_state is neither an integer nor None")
        return super().get_group_key(model, context)

    def fit(self, model: CandidateModel, fold: Fold) -> _FittedLightGBM:
        import lightgbm

        classes = encode_labels(fold)[0] if model.kind.endswith("Classifier") else None
        native_params = _to_native_params(model.params, classes)
        n_iters: list[int] = []
        booster = lightgbm.train(
            native_params,
            _get_dataset(native_params, model.params["class_weight"], classes, fold),
            self.get_size(model),
            keep_training_booster=True,  # Avoids a round trip through text.
            callbacks=[lambda state: n_iters.append(state.model.current_iteration())],
        )
        return _FittedLightGBM(booster, n_iters, native_params["num_threads"], classes)

    def can_reuse_fit(
        self, fitted: _FittedLightGBM, model: CandidateModel, other: CandidateModel, fold: Fold
    ) -> bool:
        limits, other_limits = _get_limits(model.params), _get_limits(other.params)
        if limits is None or other_limits is None:
            return False

        def is_within_limits(shape: _TreeShape) -> bool:
            return all(
                a == b or reached < min(a, b)
                for reached, a, b in zip(shape, limits, other_limits, strict=True)
            )

        # Check the first tree first: it usually reaches a limit, and is much faster to dump.
        return is_within_limits(fitted.first_tree_shape) and is_within_limits(fitted.max_shape)

    def iter_staged_outputs(
        self, fitted: _FittedLightGBM, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        X = _validate_input(fold.query, min_rows=1)
        for size in sizes:
            outputs = {}
            if "decision_function" in methods:
                outputs["decision_function"] = fitted.predict(X, size, raw=True)
            if methods - outputs.keys():
                outputs.update(_to_outputs(fitted.predict(X, size), fitted.classes_))
            yield {method: outputs[method] for method in methods}


def _to_native_params(params: Mapping[str, Any], classes: np.ndarray | None) -> dict[str, Any]:
    native_params = {name: value for name, value in params.items() if name not in _WRAPPER_PARAMS}
    n_jobs = native_params.pop("n_jobs")
    if n_jobs is None:
        n_jobs = joblib.cpu_count(only_physical_cores=True)
    native_params["num_threads"] = (
        n_jobs if n_jobs >= 0 else max(joblib.cpu_count() + 1 + n_jobs, 1)
    )
    objective = "regression" if classes is None else "binary"
    if classes is not None and len(classes) > 2:
        objective, native_params["num_class"] = "multiclass", len(classes)
    if native_params["objective"] is None:
        native_params["objective"] = objective
    return native_params


def _get_dataset(
    native_params: Mapping[str, Any], class_weight: Any, classes: Any, fold: Fold
) -> Any:
    import lightgbm

    def make_dataset() -> BinnedData:
        y = get_targets(fold) if classes is None else encode_labels(fold)[1]
        weight = compute_row_weights(fold, y, classes, class_weight)
        X = _validate_input(fold.X, min_rows=2)
        return BinnedData(
            lightgbm.Dataset(X, y, weight=weight, params=binning_params).construct(), fold.nbytes
        )

    binning_params = {
        name: value for name, value in native_params.items() if name not in _POST_BINNING_PARAMS
    }
    return fold.get_cached(
        ("lightgbm", freeze_params(binning_params), freeze_value(class_weight)), make_dataset
    ).data


def compute_row_weights(
    fold: Fold, y: np.ndarray, classes: np.ndarray | None, class_weight: Any
) -> np.ndarray | None:
    """Return the product of the sample and class weights, or None if there are neither."""
    weights = get_sample_weight(fold)
    if class_weight is None:
        return weights
    class_weights = compute_sample_weight(_encode_class_weight(class_weight, classes), y)
    return class_weights if weights is None else weights * class_weights


def _encode_class_weight(class_weight: Any, classes: np.ndarray | None) -> Any:
    if classes is None or not isinstance(class_weight, dict):
        return class_weight
    return {classes.tolist().index(label): weight for label, weight in class_weight.items()}


def _validate_input(X: Any, min_rows: int) -> Any:
    if hasattr(X, "columns"):
        return X
    return check_array(
        copy_data(X), accept_sparse=True, ensure_all_finite=False, ensure_min_samples=min_rows
    )


def _to_outputs(values: np.ndarray, classes: np.ndarray | None) -> MethodOutputs:
    if classes is None:
        return {"predict": values}
    proba = np.column_stack((1.0 - values, values)) if values.ndim == 1 else values
    return {"predict": classes[proba.argmax(axis=1)], "predict_proba": proba}


def _get_limits(params: Mapping[str, Any]) -> _TreeShape | None:
    """Return the limits in `params`, or None if they are invalid."""
    depth, n_leaves = params["max_depth"], params["num_leaves"]
    if not (is_integer(depth) and is_integer(n_leaves) and 1 < n_leaves <= _MAX_LEAVES):
        return None
    return _TreeShape(depth if depth > 0 else math.inf, n_leaves)


def _compute_max_shape(dump: Mapping[str, Any]) -> _TreeShape:
    trees = dump["tree_info"]
    depth, nodes = -1, [tree["tree_structure"] for tree in trees]
    while nodes:
        depth += 1
        nodes = [
            node[side] for node in nodes for side in ("left_child", "right_child") if side in node
        ]
    return _TreeShape(depth, max(tree["num_leaves"] for tree in trees))
