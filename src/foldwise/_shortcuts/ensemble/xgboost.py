"""XGBoost: each fold is binned once, and one booster serves all rounds and unreached depths."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import softmax

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import CandidateModel, ShortcutContext, UnsupportedError
from foldwise._shortcuts.inputs import encode_labels
from foldwise._shortcuts.prefixes import (
    BinnedData,
    MethodOutputs,
    PrefixShortcut,
    is_integer,
    parse_names,
)
from foldwise._utils.keys import freeze_value

_DEFAULT_ROUNDS, _DEFAULT_DEPTH = 100, 6
_HISTOGRAM_METHODS = (None, "auto", "hist")


@dataclass(frozen=True)
class _FittedXGBoost:
    booster: Any
    params: Mapping[str, Any]
    classes_: np.ndarray | None

    @cached_property
    def first_tree_depth(self) -> int:
        return _compute_max_depth(self.booster[0])

    @cached_property
    def depth(self) -> int:
        return _compute_max_depth(self.booster)

    def predict(self, X: Any, size: int, kind: str = "value") -> np.ndarray:
        missing = self.params["missing"]
        X = sparse.csr_matrix(X) if sparse.issparse(X) else X
        return self.booster.inplace_predict(
            X, iteration_range=(0, size), predict_type=kind, missing=missing
        )


class XGBoostPrefixes(PrefixShortcut):
    """Calls `xgboost.train` with the parameters that the scikit-learn wrapper would pass."""

    supported_params = parse_names(
        """n_estimators max_depth max_leaves max_bin grow_policy learning_rate verbosity objective
        booster tree_method n_jobs gamma min_child_weight max_delta_step subsample sampling_method
        colsample_bytree colsample_bylevel colsample_bynode reg_alpha reg_lambda scale_pos_weight
        base_score random_state missing num_parallel_tree monotone_constraints
        interaction_constraints importance_type device validate_parameters enable_categorical
        max_cat_to_onehot max_cat_threshold eval_metric eta alpha lambda min_split_loss seed
        nthread num_class use_label_encoder silent tweedie_variance_power huber_slope
        quantile_alpha"""
    )
    limit_parameters = ("max_depth",)

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        check_xgboost_model(model)
        return super().get_group_key(model, context)

    def get_size(self, model: CandidateModel) -> int:
        return get_round_count(model)

    def fit(self, model: CandidateModel, fold: Fold) -> _FittedXGBoost:
        import xgboost

        native_params, classes = model.estimator.get_xgb_params(), None
        if model.kind.endswith("Classifier"):
            classes = get_classes(fold)
            native_params.update(get_objective_params(native_params, len(classes)))
        with xgboost.config_context(verbosity=native_params["verbosity"]):
            booster = xgboost.train(
                native_params, _get_dmatrix(model.params, fold), self.get_size(model)
            )
        return _FittedXGBoost(booster, {**model.params, **native_params}, classes)

    def can_reuse_fit(
        self, fitted: _FittedXGBoost, model: CandidateModel, other: CandidateModel, fold: Fold
    ) -> bool:
        requested = [candidate.params["max_depth"] for candidate in (model, other)]
        depths = [_DEFAULT_DEPTH if depth is None else depth for depth in requested]
        # The exact method prunes after building, so the depth reached is unknown.
        if model.params["tree_method"] not in _HISTOGRAM_METHODS or not all(
            map(is_integer, depths)
        ):
            return False
        # Check the first tree first: it usually reaches the limit, and is much faster to dump.
        return fitted.first_tree_depth < min(depths) and fitted.depth < min(depths)

    def iter_staged_outputs(
        self, fitted: _FittedXGBoost, sizes: Sequence[int], fold: Fold, methods: frozenset[str]
    ) -> Iterator[MethodOutputs]:
        for size in sizes:
            values = fitted.predict(fold.query, size)
            if fitted.classes_ is None:
                outputs = {"predict": values}
            elif fitted.params["objective"] == "multi:softmax":
                margins = fitted.predict(fold.query, size, "margin")
                outputs = {"predict": values, "predict_proba": softmax(margins, axis=1)}
            elif values.ndim == 1:
                proba = np.column_stack((1.0 - values, values))
                outputs = {"predict": values > 0.5, "predict_proba": proba}
            else:
                outputs = {"predict": values.argmax(axis=1), "predict_proba": values}
            yield {method: outputs[method] for method in methods}


def check_xgboost_model(model: CandidateModel) -> None:
    """Decline a model whose fit is not a function of its parameters and data alone."""
    params = model.params
    if params["booster"] not in (None, "gbtree") or params["device"] not in (None, "cpu"):
        raise UnsupportedError("only booster='gbtree' with device='cpu' is supported")
    if not isinstance(params["objective"], str):
        raise UnsupportedError("objective is not the name of a built-in objective")
    if not isinstance(params["eval_metric"], str | None):
        raise UnsupportedError("eval_metric is neither a string nor None")
    if isinstance(model.estimator.random_state, np.random.RandomState | np.random.Generator):
        raise UnsupportedError("random_state is a generator, from which XGBoost redraws its seed")


def get_round_count(model: CandidateModel) -> int:
    n_estimators: int | None = model.params["n_estimators"]
    return _DEFAULT_ROUNDS if n_estimators is None else n_estimators


def get_classes(fold: Fold) -> np.ndarray:
    labels = encode_labels(fold)[0]
    classes = np.arange(len(labels))
    if not np.array_equal(labels, classes):
        raise UnsupportedError("XGBoost requires class labels from 0 to n_classes - 1")
    return classes


def get_objective_params(native_params: Mapping[str, Any], n_classes: int) -> dict[str, Any]:
    if n_classes > 2:
        objective = (
            "multi:softmax" if native_params["objective"] == "multi:softmax" else "multi:softprob"
        )
        return {"objective": objective, "num_class": n_classes}
    if "num_class" in native_params:
        raise UnsupportedError("num_class is set for two classes")
    return {}


def _get_dmatrix(params: Mapping[str, Any], fold: Fold) -> Any:
    import xgboost

    options = {name: params[name] for name in ("missing", "enable_categorical")}
    matrix_class: Any = xgboost.DMatrix
    if params["tree_method"] in _HISTOGRAM_METHODS:
        matrix_class, options["max_bin"] = xgboost.QuantileDMatrix, params["max_bin"]
    elif params["enable_categorical"] and hasattr(fold.X, "dtypes"):
        raise UnsupportedError("enable_categorical is supported only with tree_method='hist'")

    def make_dmatrix() -> BinnedData:
        X, weight = copy_data(fold.X), fold.sample_weight
        matrix = matrix_class(X, label=fold.y, weight=weight, nthread=params["n_jobs"], **options)
        return BinnedData(matrix, fold.nbytes)

    if params["tree_method"] == "approx":
        return make_dmatrix().data  # Training caches its Hessian-weighted bins in the DMatrix.
    key = "xgboost", params["tree_method"], freeze_value([options, params["n_jobs"]])
    return fold.get_cached(key, make_dmatrix).data


def _compute_max_depth(booster: Any) -> int:
    """Return the depth of the deepest leaf. A dump indents each node by its depth."""
    return max(line.count("\t") for tree in booster.get_dump() for line in tree.splitlines())
