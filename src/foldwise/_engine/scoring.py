"""Scores a fold from a fitted model or from precomputed predictions."""

import numbers
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from traceback import format_exc
from typing import Any

import numpy as np
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import get_tags

from foldwise._engine.fold import copy_data
from foldwise._engine.indexing import take_params, take_rows
from foldwise._metrics.scorer import ScorerSpec, find_response_method
from foldwise._metrics.target import EncodedTarget, TargetEncoding
from foldwise._metrics.vectorized import VectorizedMetric
from foldwise._utils.sklearn_private import get_scorer_parts


def require_response_methods(metrics: Sequence[ScorerSpec], model: Any, class_name: str) -> None:
    """Raise if the fitted `model` has no response method for one of several `metrics`.

    As in scikit-learn, `error_score` covers a missing method only under a single metric.
    """
    for metric in metrics if len(metrics) > 1 else ():
        if get_scorer_parts(metric.scorer) and find_response_method(model, metric.methods) is None:
            raise AttributeError(
                f"{class_name} has none of the following attributes: {', '.join(metric.methods)}."
            )


class OutputCache:
    """A fitted model's outputs for some rows, each computed once for all metrics."""

    def __init__(self, model: Any, X: Any, copy: bool) -> None:
        self.model, self._X, self._copy = model, X, copy
        self._outputs: dict[str, Any] = {}

    def get_input(self) -> Any:
        return copy_data(self._X) if self._copy else self._X

    def get_output(self, method: str) -> Any:
        if method not in self._outputs:
            self._outputs[method] = getattr(self.model, method)(self.get_input())
        return self._outputs[method]


class FoldScorer:
    """Scores predictions for one set of rows."""

    def __init__(
        self, target: TargetEncoding, rows: np.ndarray, n_rows: int, error_score: Any
    ) -> None:
        self._target, self._rows, self._n_rows = target, rows, n_rows
        self._error_score = error_score
        self.nbytes = 4 * rows.nbytes
        self.last_failure: str | None = None

    def score_batch(
        self, metric: ScorerSpec, model: Any, method: str, outputs: np.ndarray, classes: Any
    ) -> np.ndarray:
        """Score a shortcut's `outputs`, with one row per candidate. `model` is unfitted."""
        is_encoded = classes is not None and method == "predict"
        scores = np.full(len(outputs), np.nan)
        scores[:] = self._score_vectorized(metric.vectorized, outputs, classes, is_encoded)
        for member in np.flatnonzero(np.isnan(scores)):
            output = classes[outputs[member]] if is_encoded else outputs[member]
            proxy = PrecomputedEstimator(model, {method: output}, classes)
            scores[member] = self.call_scorer(metric, proxy, None)
        return scores

    def score_fitted(self, metric: ScorerSpec, outputs: OutputCache) -> Any:
        """Score a fitted model, from its cached predictions if they suffice for `metric`."""
        model = outputs.model
        if (method := find_response_method(model, metric.methods)) is None:
            return self.call_scorer(metric, model, outputs.get_input())
        try:
            output = outputs.get_output(method)
        except Exception:
            return self._handle_failure()
        if (vectorized := metric.vectorized) and type(output) is np.ndarray:
            has_scores = vectorized.input_kind == "scores"
            classes = getattr(model, "classes_", None) if has_scores else None
            score = self._score_vectorized(vectorized, output[None], classes, is_encoded=False)
            if (score := float(score[0] if isinstance(score, np.ndarray) else score)) == score:
                return score
        proxy = PrecomputedEstimator(model, {method: output}, getattr(model, "classes_", None))
        return self.call_scorer(metric, proxy, None)

    def call_scorer(self, metric: ScorerSpec, model: Any, X: Any) -> Any:
        """Call `metric.scorer`. A single callable may return several named scores."""
        params = take_params(metric.params, self._rows, self._n_rows)
        y = () if self._target.y is None else (copy_data(self._y),)
        try:
            score = metric.scorer(model, X, *y, **params)
        except Exception:
            return self._handle_failure()
        if isinstance(score, dict) and metric.key is None:
            return {name: _validate_score(value, name) for name, value in score.items()}
        return _validate_score(score, metric.key or metric.scorer)

    def _handle_failure(self) -> Any:
        if self._error_score == "raise":
            raise
        self.last_failure = format_exc()
        warnings.warn(
            "Scoring failed. The score on this train-test partition for these parameters will be "
            f"set to {self._error_score}. Details: \n{self.last_failure}",
            UserWarning,
            stacklevel=2,
        )
        return self._error_score

    @cached_property
    def _y(self) -> Any:
        return take_rows(self._target.y, self._rows)

    @cached_property
    def _numbers(self) -> EncodedTarget | None:
        full = self._target.numbers
        return None if full is None else EncodedTarget(full[self._rows], [])

    @cached_property
    def _classes(self) -> EncodedTarget | None:
        full = self._target.classes
        return None if full is None else EncodedTarget(full.values[self._rows], full.labels)

    def _score_vectorized(
        self,
        vectorized: VectorizedMetric | None,
        outputs: np.ndarray,
        classes: Any,
        is_encoded: bool,
    ) -> Any:
        """Return the scores, or NaN for unsupported input, which falls back to the scorer."""
        if vectorized is None or outputs.shape[1:2] != self._rows.shape or not outputs.size:
            return np.nan
        target = self._numbers if vectorized.input_kind == "numbers" else self._classes
        if target is None or (vectorized.input_kind != "scores" and outputs.ndim != 2):
            return np.nan
        if vectorized.input_kind == "labels":
            codes = self._target.encode_labels(classes if is_encoded else outputs[0])
            if codes is None or not (is_encoded or len(outputs) == 1):
                return np.nan
            y_pred = codes[outputs] if is_encoded else codes[None]
            return vectorized.sign * vectorized.compute(target, y_pred)
        if vectorized.input_kind == "numbers":
            is_valid = outputs.dtype == np.float64
        else:
            is_valid = isinstance(classes, np.ndarray) and classes.tolist() == target.labels
        if not is_valid or outputs.dtype.kind != "f" or not np.isfinite(outputs).all():
            return np.nan
        return vectorized.sign * vectorized.compute(target, np.ascontiguousarray(outputs))


class PrecomputedEstimator:
    """A proxy for a fitted model that returns precomputed outputs to a scorer.

    `estimator` supplies the tags. `outputs` is keyed by method name, such as "predict".
    """

    def __init__(self, estimator: Any, outputs: Mapping[str, Any], classes: Any = None) -> None:
        self._estimator, self._outputs = estimator, outputs
        for method, output in outputs.items():
            setattr(self, method, _make_response_method(method, output))
        if classes is not None:
            self.classes_ = classes

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        score_func = accuracy_score if hasattr(self, "classes_") else r2_score
        return float(score_func(y, self._outputs["predict"], sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        return get_tags(self._estimator)


def _make_response_method(method: str, output: Any) -> Callable[[Any], Any]:
    def get_output(X: Any) -> Any:
        return copy_data(output) if isinstance(output, np.ndarray) else output

    get_output.__name__ = method  # A scorer reads it.
    return get_output


def _validate_score(score: Any, scorer: Any) -> Any:
    if hasattr(score, "item"):
        with suppress(ValueError):
            score = score.item()
    if not isinstance(score, numbers.Number):
        raise ValueError(
            f"scoring must return a number, got {score} ({type(score)}) instead. (scorer={scorer})"
        )
    return score
