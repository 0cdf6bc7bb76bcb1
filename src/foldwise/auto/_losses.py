"""The scorer of a run, and the smooth surrogate loss for ensemble selection.

Accuracy and AUC are step functions, so selecting an ensemble by them overfits.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
from sklearn import metrics

from foldwise._metrics.scorer import ScorerSpec
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.tables import Problem

LossKind = Literal["log", "squared", "absolute", "relative"]

_DEFAULT_SCORING = {"classification": "neg_log_loss", "regression": "neg_root_mean_squared_error"}
_LOSS_KINDS: dict[Any, LossKind] = {
    metrics.mean_squared_error: "squared",
    metrics.root_mean_squared_error: "squared",
    metrics.r2_score: "squared",
    metrics.explained_variance_score: "squared",
    metrics.mean_absolute_error: "absolute",
    metrics.median_absolute_error: "absolute",
    metrics.mean_absolute_percentage_error: "absolute",
    metrics.d2_absolute_error_score: "absolute",
    metrics.mean_squared_log_error: "relative",
    metrics.root_mean_squared_log_error: "relative",
}
_NONNEGATIVE_METRICS = (
    metrics.mean_squared_log_error,
    metrics.root_mean_squared_log_error,
    metrics.mean_poisson_deviance,
    metrics.mean_gamma_deviance,
)
_PROBA_EPSILON = 1e-5  # bounds the log loss of one row
_MIN_PREDICTION = 1e-9
_PRODUCT_LENGTH = 32  # _PROBA_EPSILON to this power must not underflow.
_BLOCK_VALUES = 40_000  # Temporary arrays of this size stay in the CPU cache.


def resolve_scorer(problem: Problem, scoring: Any) -> ScorerSpec:
    """Validate a metric name against the target, and resolve it as the commands do."""
    default = ScorerSpec(_DEFAULT_SCORING[problem.task], is_classifier=problem.task != "regression")
    if isinstance(scoring := scoring or default.scoring, str):
        sample = problem.take(np.arange(0, len(problem.y), len(problem.y) // 50_000 + 1))
        has_all_classes = not default.is_classifier or len(set(sample.y)) == len(set(problem.y))
        scoring = resolve_metric(sample if has_all_classes else problem, scoring).scoring
    return ScorerSpec.from_scoring(scoring, default.make_baseline())


def make_clipping_scorer(scorer: ScorerSpec) -> ScorerSpec:
    """If the metric requires positive predictions, clip them as the ensemble does."""
    if not (parts := scorer.parts) or parts.function not in _NONNEGATIVE_METRICS:
        return scorer
    function = partial(_score_clipped, parts.function)
    return replace(scorer, scoring=metrics.make_scorer(function, greater_is_better=False))


def _score_clipped(
    function: Callable[..., Any], y: Any, output: Any, sample_weight: Any = None
) -> Any:
    return function(y, np.maximum(output, _MIN_PREDICTION), sample_weight=sample_weight)


@dataclass(frozen=True)
class EnsembleLoss:
    """A loss on a set of rows.

    y_true : target values or class indices.
    matches_metric : whether minimizing the loss also optimizes the run's metric.
    huber_delta : the error above which a squared loss grows linearly.
    """

    kind: LossKind
    y_true: np.ndarray
    weights: np.ndarray
    matches_metric: bool = True
    huber_delta: float = np.inf

    @classmethod
    def from_scorer(
        cls, scorer: ScorerSpec, y: np.ndarray, sample_weight: np.ndarray | None
    ) -> EnsembleLoss:
        weights = np.ones(len(y)) if sample_weight is None else sample_weight
        if scorer.is_classifier:
            return cls("log", np.unique(y, return_inverse=True)[1], weights)
        function = scorer.parts.function if scorer.parts else None
        if function is metrics.mean_absolute_percentage_error:
            weights = weights / np.maximum(np.abs(y), 1e-3 * np.abs(y).mean())
        return cls(_LOSS_KINDS.get(function, "squared"), y, weights, function in _LOSS_KINDS)

    def take_rows(self, rows: np.ndarray) -> EnsembleLoss:
        return replace(self, y_true=self.y_true[rows], weights=self.weights[rows])

    def compute_input(self, output: np.ndarray) -> np.ndarray:
        """Reduce `output` to the true class's probability, or the residual.

        The result is linear in `output` (approximately, for relative errors), so it can be
        averaged.
        """
        if self.kind == "log":
            return np.asarray(output[np.arange(len(output)), self.y_true])
        if self.kind == "relative":
            return np.asarray(np.log1p(np.maximum(output, 0)) - np.log1p(self.y_true))
        return np.asarray(output - self.y_true)

    def compute_row_losses(self, loss_inputs: np.ndarray) -> np.ndarray:
        if self.kind == "log":
            return np.asarray(-np.log(loss_inputs + _PROBA_EPSILON))
        if self.kind == "absolute":
            return np.asarray(np.abs(loss_inputs))
        squares = np.square(loss_inputs)
        if self.huber_delta == np.inf:
            return np.asarray(squares)
        return np.asarray(2 * squares / (1 + np.sqrt(1 + squares / self.huber_delta**2)))

    def compute_mean(self, loss_inputs: np.ndarray) -> np.ndarray:
        """Return the weighted mean loss along the last axis of `loss_inputs`."""
        total = self.compute_row_losses(loss_inputs) @ self.weights
        return np.asarray(total / (self.weights.sum() or 1.0))

    def compute_mixture_losses(
        self, total: np.ndarray, loss_inputs: np.ndarray, count: int
    ) -> np.ndarray:
        """Return the mean loss of `(total + row) / count` for each row of `loss_inputs`."""
        size = _BLOCK_VALUES // (len(total) + 1) + 1
        blocks = (loss_inputs[start : start + size] for start in range(0, len(loss_inputs), size))
        if not self._is_unweighted_log_loss:
            return np.concatenate([self.compute_mean((total + block) / count) for block in blocks])
        offsets = total + count * _PROBA_EPSILON
        log_sums = np.concatenate([_sum_logs(offsets + block) for block in blocks])
        return np.asarray(np.log(count) - log_sums / len(total))

    @cached_property
    def _is_unweighted_log_loss(self) -> bool:
        return self.kind == "log" and self.weights.size > 0 and bool((self.weights == 1).all())


def _sum_logs(values: np.ndarray) -> np.ndarray:
    """Return `np.log(values).sum(axis=1)`, with one logarithm per `_PRODUCT_LENGTH` values."""
    stop = values.shape[1] - values.shape[1] % _PRODUCT_LENGTH
    products = values[:, :stop].reshape(len(values), _PRODUCT_LENGTH, -1).prod(axis=1)
    return np.asarray(np.log(products).sum(axis=1) + np.log(values[:, stop:].prod(axis=1)))
