"""Scores `EarlyStopping` with the compiled histogram booster."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.planner import check_supported_params
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Fallback,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.ensemble.histogram.base import HistogramShortcut
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._utils.keys import freeze_params, get_type_name
from foldwise._utils.sklearn_private import has_valid_params
from foldwise.auto._early_stopping.estimator import check_early_stopping_params, split_rows
from foldwise.auto._early_stopping.libraries import Rows
from foldwise.errors import InputError

# Each library's metric parameter, and its values that select the default loss for a regression,
# for two classes and for more.
_DEFAULT_METRICS: dict[str, tuple[str, tuple[Any, ...]]] = {
    "xgboost": ("eval_metric", ((None, "rmse"), (None, "logloss"), (None, "mlogloss"))),
    "lightgbm": ("metric", ((None, "l2"), (None, "binary_logloss"), (None, "multi_logloss"))),
    "sklearn": ("scoring", (("loss",),) * 3),
}
# The libraries round their losses differently, by less than this relative error.
_LOSS_TOLERANCE = 2e-7
_ROUNDING_REASON = "the best round depends on the rounding of the validation loss"
_MIN_PROBABILITY = 1e-14  # The libraries clip smaller ones differently.


class EarlyStoppingShortcut(Shortcut):
    name = "compiled early stopping"
    supported_params = None  # `check_early_stopping_params` and `split_rows` read them all.
    supports_threads = True

    def get_group_key(self, model: CandidateModel, context: ShortcutContext) -> Hashable:
        try:
            check_early_stopping_params(model.estimator)
        except InputError as error:
            raise UnsupportedError(str(error)) from error
        shortcut, booster = _get_booster(model)
        check_supported_params(shortcut, booster)
        shortcut.get_group_key(booster, context)
        _require_default_metric(booster, (1, 2) if booster.kind.endswith("Classifier") else (0,))
        if booster.params.get("class_weight") and booster.kind.startswith("sklearn."):
            raise UnsupportedError("class_weight applies to the validation loss")
        return booster.kind, freeze_params(model.params, "estimator", "patience")

    def count_fits(self, models: Sequence[CandidateModel], context: ShortcutContext) -> int:
        return len(models)

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions | Fallback]:
        shortcut, booster = _get_booster(models[0])
        shortcut.warm_up()
        rows = Rows(fold.X, fold.y, fold.sample_weight)
        train, validation = split_rows(models[0].estimator, rows)
        if booster.kind.startswith("xgboost."):
            validation = validation._replace(X=_clip_to_training_range(validation.X, train.X))
        inner_fold = fold.with_step(
            self.get_group_key(models[0], context),
            X=train.X,
            y=train.y,
            sample_weight=train.weights,
            queries=(validation.X, *fold.queries),
        )
        for index, model in enumerate(models):
            try:
                outputs, classes = _run_to_best_round(model, inner_fold, validation, context)
            except UnsupportedError as error:
                yield Fallback([index], str(error))
            else:
                yield BatchPredictions([index], outputs, classes)


@dataclass
class _BestRound:
    """Tracks the best round, counting a loss below `factor` times the best as an improvement."""

    factor: float
    patience: int
    n_rounds: int = 0
    loss: float = np.inf

    def update_loss(self, n_rounds: int, loss: float) -> bool:
        """Return whether `loss` is the new best."""
        is_best = loss < self.factor * self.loss and loss != self.loss
        if is_best := is_best and n_rounds <= self.n_rounds + self.patience:
            self.n_rounds, self.loss = n_rounds, loss
        return is_best


def _get_booster(model: CandidateModel) -> tuple[HistogramShortcut, CandidateModel]:
    """Return the wrapped estimator without its own early stopping, and its compiled shortcut."""
    estimator = model.params["estimator"]
    kind = get_type_name(estimator)
    for shortcut in get_shortcuts(kind):
        if isinstance(shortcut, HistogramShortcut) and has_valid_params(estimator):
            params = estimator.get_params(deep=False)
            params |= {"early_stopping": False} if kind.startswith("sklearn.") else {}
            return shortcut, CandidateModel(estimator, kind, params)
    raise UnsupportedError(f"{type(estimator).__name__} has no compiled booster")


def _require_default_metric(booster: CandidateModel, task_indices: Sequence[int]) -> None:
    name, values_by_task = _DEFAULT_METRICS[booster.kind.partition(".")[0]]
    if not any(booster.params.get(name) in values_by_task[index] for index in task_indices):
        raise UnsupportedError(f"{name}={booster.params.get(name)!r} is not the default loss")


def _run_to_best_round(
    model: CandidateModel, fold: Fold, validation: Rows, context: ShortcutContext
) -> tuple[Mapping[str, np.ndarray], np.ndarray | None]:
    """Return the outputs for the queries that follow the validation rows, and the classes."""
    (shortcut, booster), patience = _get_booster(model), model.params["patience"]
    run, y = shortcut.start_run(booster, fold), np.asarray(validation.y)
    _require_default_metric(booster, [0 if run.classes is None else min(len(run.classes) - 1, 2)])
    y = y if run.classes is None else np.searchsorted(run.classes, y)
    method = "predict" if run.classes is None else "predict_proba"

    def compute_loss() -> float:
        return _compute_loss(y, run.predict(frozenset({method}))[method], validation.weights)

    # scikit-learn also stops if none of the first rounds improves on the initial prediction.
    initial_loss = compute_loss() if booster.kind.startswith("sklearn.") else np.inf
    strict, lenient = (_BestRound(1 + sign * _LOSS_TOLERANCE, patience) for sign in (-1, 1))
    for n_rounds in range(1, shortcut.get_size(booster) + 1):
        fold.check_cancelled()
        run.add_rounds(1)
        loss = compute_loss()
        lenient.update_loss(n_rounds, loss)
        if strict.update_loss(n_rounds, loss):
            outputs = run.predict(context.methods)
            best_outputs = {name: values[None, len(y) :].copy() for name, values in outputs.items()}
        if n_rounds == patience and initial_loss <= (1 + _LOSS_TOLERANCE) * strict.loss:
            if initial_loss > (1 - _LOSS_TOLERANCE) * strict.loss:
                raise UnsupportedError(_ROUNDING_REASON)
            break
        if n_rounds >= max(strict.n_rounds, lenient.n_rounds) + patience:
            break
    if strict.n_rounds != lenient.n_rounds:
        raise UnsupportedError(_ROUNDING_REASON)
    return best_outputs, run.classes


def _compute_loss(y: np.ndarray, outputs: np.ndarray, weights: Any) -> float:
    """Return the log loss or the squared error of the first `len(y)` outputs."""
    if outputs.ndim == 1:
        losses = np.square(outputs[: len(y)] - y.astype(outputs.dtype), dtype=float)
    elif (probabilities := outputs[np.arange(len(y)), y]).min() < _MIN_PROBABILITY:
        raise UnsupportedError("a validation row has a probability of zero")
    else:
        losses = -np.log(probabilities, dtype=float)
    return float(losses.sum() if weights is None else losses @ np.asarray(weights))


def _clip_to_training_range(X: Any, X_train: Any) -> Any:
    """XGBoost validates on bins, which do not distinguish values outside the training range."""
    if not sparse.issparse(X):
        values = np.asarray(X_train, float)
        clipped = np.asarray(X, float).clip(np.fmin.reduce(values), np.fmax.reduce(values))
        return type(X)(clipped, X.index, X.columns) if hasattr(X, "iloc") else clipped
    X, X_train = X.tocsr(copy=True), X_train.tocsr()
    lower, upper = np.full((2, X.shape[1]), np.nan)
    np.fmin.at(lower, X_train.indices, X_train.data)
    np.fmax.at(upper, X_train.indices, X_train.data)
    X.data = X.data.clip(lower[X.indices], upper[X.indices])
    return X


EARLY_STOPPING = EarlyStoppingShortcut()
