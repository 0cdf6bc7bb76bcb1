"""Compiled shortcut for gradient boosting. One run evaluates all values of `n_estimators`."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils.extmath import softmax

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    InexactRequiredError,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts import inputs
from foldwise._shortcuts.ensemble.compiled import common
from foldwise._shortcuts.ensemble.compiled.arithmetic import require_reproducible_order
from foldwise._shortcuts.ensemble.compiled.base import (
    CompiledTreeShortcut,
    requires_bitwise_exact,
)
from foldwise._shortcuts.ensemble.compiled.parameters import is_classifier_model, make_tree_config
from foldwise._shortcuts.equivalence import require_equivalence
from foldwise._tree import losses, state
from foldwise._tree.boosting import BoostingState, add_stages
from foldwise._tree.export import NO_EXPORT
from foldwise._tree.factory import make_tree_builder
from foldwise._tree.ranked_table import RankedTable
from foldwise._tree.rng import get_mt_state
from foldwise._utils.keys import freeze_params

# Without early stopping, these do not affect predictions.
_IGNORED_PARAMS = ("criterion", "tol", "validation_fraction", "verbose", "warm_start")
_ROBUST_LOSSES = ("absolute_error", "quantile", "huber")


class CompiledBoostingShortcut(CompiledTreeShortcut):
    name = "compiled boosting"
    supported_params = common.TREE_PARAMS.union(
        _IGNORED_PARAMS, {"alpha", "learning_rate", "loss", "n_estimators", "subsample"}
    )

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        if not is_classifier_model(model) and context.methods != {"predict"}:
            raise UnsupportedError("the scorer requires a response method other than predict")
        return model.kind, freeze_params(model.params, "n_estimators", *_IGNORED_PARAMS)

    def is_faster_if_inexact(self, model: CandidateModel, context: ShortcutContext) -> bool:
        return requires_bitwise_exact(model, context)

    def predict_group(
        self,
        models: Sequence[CandidateModel],
        fold: Fold,
        methods: frozenset[str],
        bitwise_exact: bool,
    ) -> Iterator[BatchPredictions]:
        if bitwise_exact:
            check_reproducible(models[0], fold)
        run = GradientBoostingRun(models[0], fold, bitwise_exact)
        _verify_against_sklearn(models[0], get_code_path(models[0], fold), bitwise_exact)
        yield from common.iter_staged_predictions(models, run.predict_after, methods, run.classes)


class GradientBoostingRun:
    """The incremental fit of one model on one fold."""

    classes: np.ndarray | None

    def __init__(self, model: CandidateModel, fold: Fold, bitwise_exact: bool) -> None:
        self._fold, self._loss, self._n_stages = fold, model.params["loss"], 0
        table = common.get_ranked_table(fold)
        self.classes, y = (
            inputs.encode_labels(fold)
            if is_classifier_model(model)
            else (None, common.get_regression_targets(fold))
        )
        weights = _validate_weights(fold, table)
        min_weight = common.get_min_weight(weights, weights.sum())
        shape = (len(y), len(table.columns))
        sklearn_order = bitwise_exact and _has_inexact_sums(model)
        sizes = common.resolve_size_params(model.params, *shape)
        config = make_tree_config(
            model,
            shape,
            growth_mode=state.FULL_TREE,
            sklearn_order=sklearn_order,
            min_weight=min_weight,
        )
        self.builder = make_tree_builder(table, y, config)
        self.builder.settings["max_depth"] = sizes.max_depth
        self.builder.settings["min_samples_split"] = sizes.min_samples_split
        self.booster = _make_booster(model, fold, y, weights, table.values.shape[1])
        self._cells_per_stage = self.booster.neg_gradient.size * sizes.max_features

    def predict_after(self, n_stages: int, methods: frozenset[str]) -> dict[str, np.ndarray]:
        for chunk in common.iter_chunks(
            self._fold, self._n_stages, n_stages, self._cells_per_stage
        ):
            add_stages(self.builder, self.booster, chunk.start, chunk.stop, NO_EXPORT)
        self._n_stages = n_stages
        self.check_divergence()
        raw = self.booster.raw[:, len(self.booster.y) :].T.copy()
        return {method: self._convert_raw(raw, method) for method in methods}

    def check_divergence(self) -> None:
        if not np.abs(self.booster.raw).max() < 1e50:
            raise UnsupportedError("the predictions diverge")

    def _convert_raw(self, raw: np.ndarray, method: str) -> np.ndarray:
        is_single_output = raw.shape[1] == 1
        if self.classes is None or method == "decision_function":
            return raw[:, 0] if is_single_output else raw
        if method == "predict":
            return (raw[:, 0] >= 0).astype(np.intp) if is_single_output else raw.argmax(axis=1)
        if not is_single_output:
            return softmax(raw)
        proba = expit(2 * raw if self._loss == "exponential" else raw)
        return np.hstack([1 - proba, proba])


def _has_inexact_sums(model: CandidateModel) -> bool:
    return bool(model.params["loss"] != "absolute_error")  # Its gradients are +1 or -1.


def check_reproducible(model: CandidateModel, fold: Fold) -> None:
    if _has_inexact_sums(model):
        require_reproducible_order(fold)
    weights = common.get_sample_weights(fold)
    is_robust = model.params["loss"] in _ROBUST_LOSSES
    if (
        is_robust
        and weights is not None
        and common.get_min_weight(weights, weights.sum()) < math.inf
    ):
        raise InexactRequiredError(
            "scikit-learn's quantiles are not reproduced for non-integer weights"
        )


def _validate_weights(fold: Fold, table: RankedTable) -> np.ndarray:
    common.check_no_missing(fold, table)
    weights = common.get_sample_weights(fold)
    if weights is not None and not weights.all():
        raise UnsupportedError("some sample weights are zero")
    if table.ranks.shape[1] < 2:
        raise UnsupportedError("there is only one training row")
    return np.ones(table.ranks.shape[1]) if weights is None else weights.copy()


def _make_booster(
    model: CandidateModel, fold: Fold, y: np.ndarray, weights: np.ndarray, n_total: int
) -> BoostingState:
    loss_name, alpha = model.params["loss"], float(model.params.get("alpha", 0.5))
    sample_weight = None if fold.sample_weight is None else weights
    initial_raw = fold.get_cached(
        ("boosting start", loss_name, alpha),
        lambda: _compute_initial_raw(loss_name, alpha, y, sample_weight),
    )
    kind = {
        "squared_error": losses.SQUARED,
        "log_loss": losses.BINOMIAL if len(initial_raw) == 1 else losses.MULTINOMIAL,
        "exponential": losses.EXPONENTIAL,
        "absolute_error": losses.ABSOLUTE,
        "quantile": losses.QUANTILE,
        "huber": losses.HUBER,
    }[loss_name]
    subsample = model.params["subsample"]
    return BoostingState(
        np.array([(kind, common.BEFORE_1_10, alpha, 0.0)], losses.LOSS)[0],
        float(model.params["learning_rate"]),
        max(1, int(subsample * len(y))) if subsample < 1 else 0,
        y.astype(np.float64),
        weights,
        np.repeat(initial_raw[:, None], n_total, axis=1),
        np.empty((len(initial_raw), len(y))),
        get_mt_state(common.make_random_state(model, fold)),
        losses.make_sum_buffers(len(y)),
    )


def _compute_initial_raw(
    loss: str, alpha: float, y: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Return the initial raw prediction, with one value per tree of a stage."""
    if loss in ("squared_error", *_ROBUST_LOSSES):
        strategy = "mean" if loss == "squared_error" else "quantile"
        dummy = DummyRegressor(strategy=strategy, quantile=alpha if loss == "quantile" else 0.5)
        return dummy.fit(y[:, None], y, weights).constant_.ravel()
    prior = DummyClassifier().fit(y[:, None], y, weights).class_prior_
    prior = np.clip(prior, state.EPSILON, 1 - state.EPSILON)
    if len(prior) == 2:
        return logit(prior[1:]) * (0.5 if loss == "exponential" else 1.0)
    if loss == "exponential":
        raise UnsupportedError("loss='exponential' requires two classes")
    return np.log(prior / np.exp(np.log(prior).mean()))


class _BoostingCodePath(NamedTuple):
    """The options that select a path through the compiled code."""

    loss: str
    n_classes: int  # 0, 2, or 3 for multiclass
    best_first: bool


def get_code_path(model: CandidateModel, fold: Fold) -> _BoostingCodePath:
    n_classes = len(inputs.encode_labels(fold)[0]) if is_classifier_model(model) else 0
    return _BoostingCodePath(
        model.params["loss"], min(n_classes, 3), bool(model.params["max_leaf_nodes"])
    )


def make_check_inputs(
    model: CandidateModel, code_path: _BoostingCodePath, bitwise_exact: bool
) -> tuple[CandidateModel, Fold]:
    """Return a small model of the class of `model` that takes `code_path`, and its data."""
    # Unless `bitwise_exact`, large leaves keep rounding from affecting the splits.
    size_params = {"max_depth": 5} if bitwise_exact else {"max_depth": 1, "min_samples_leaf": 20}
    estimator = type(model.estimator)(
        loss=code_path.loss,
        n_estimators=4,
        subsample=0.9,
        max_features=3,
        max_leaf_nodes=12 if code_path.best_first else None,
        random_state=0,
        **size_params,
    )
    fold = common.make_check_fold(code_path.n_classes, integer_target=False, missing=False)
    return CandidateModel(estimator, model.kind, estimator.get_params()), fold


def _verify_against_sklearn(
    model: CandidateModel, code_path: _BoostingCodePath, bitwise_exact: bool
) -> None:
    """Compare a small model that has the same loss with scikit-learn's."""

    def is_equivalent() -> bool:
        check_model, fold = make_check_inputs(model, code_path, bitwise_exact)
        method = "decision_function" if code_path.n_classes else "predict"
        run = GradientBoostingRun(check_model, fold, bitwise_exact)
        actual = run.predict_after(4, frozenset({method}))[method]
        expected = getattr(check_model.estimator.fit(fold.X, fold.y), method)(fold.query)
        return np.allclose(actual, expected, rtol=0, atol=0 if bitwise_exact else 1e-9)

    require_equivalence(("boosting", code_path, bitwise_exact), is_equivalent)


SHORTCUTS = (CompiledBoostingShortcut(),)
