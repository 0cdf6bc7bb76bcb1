"""Scores the predictions for permuted features, with a jackknife over resampling units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit
from sklearn.metrics import average_precision_score

from foldwise._engine.scoring import PrecomputedEstimator
from foldwise._metrics.scorer import ScorerSpec, over_all_classes
from foldwise._metrics.sums import MetricSums, OOFSamples, get_metric_sums
from foldwise.auto._standalone.ensemble import Ensemble

_MAX_SCORER_UNITS = 10  # Without sums, each unit costs a call of the scorer per feature.


def find_metric_sums(metric: ScorerSpec, classes: np.ndarray | None) -> MetricSums | None:
    labels = [] if classes is None else classes.tolist()
    return metric.parts and get_metric_sums(metric.parts, labels)


@dataclass(frozen=True)
class JackknifeScorer:
    """Scores an ensemble's outputs for fixed rows, and again without each of their `units`.

    get_inputs : returns the rows' encoded matrix, for a scorer that reads it.
    """

    metric: ScorerSpec
    ensemble: Ensemble
    y: np.ndarray
    weights: np.ndarray | None
    units: np.ndarray
    get_inputs: Callable[[np.ndarray], Any]

    def compute_decreases(
        self, reference: np.ndarray, outputs: Sequence[np.ndarray], variance_factor: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each output's decrease in score, its standard error, and its 95% margin."""
        compute_scores = self._score_by_sums if self._sums else self._score_by_calls
        with np.errstate(all="ignore"):
            decreases = compute_scores(reference) - np.array([*map(compute_scores, outputs)])
        # Without some unit, the metric may be undefined.
        replicates = np.ma.masked_invalid(decreases[:, 1:])
        degrees = np.ma.masked_less(replicates.count(axis=1) - 1, 1)
        errors = np.ma.sqrt(variance_factor * degrees * replicates.var(axis=1)).filled(np.nan)
        return decreases[:, 0], errors, errors * stdtrit(degrees.filled(1), 0.975)

    @cached_property
    def _sums(self) -> MetricSums | None:
        return find_metric_sums(self.metric, self.ensemble.classes_)

    @cached_property
    def _unit_codes(self) -> np.ndarray:
        units, codes = np.unique(self.units, return_inverse=True)
        is_merged = not self._sums and len(units) > _MAX_SCORER_UNITS
        return codes * _MAX_SCORER_UNITS // len(units) if is_merged else codes

    @cached_property
    def _samples(self) -> OOFSamples:
        classes, codes = self.ensemble.classes_, self._unit_codes
        y_true = self.y.astype(float) if classes is None else classes.searchsorted(self.y)
        if self._positive_index is not None:
            y_true = (y_true == self._positive_index).astype(int)
        weights = np.ones(len(codes)) if self.weights is None else self.weights
        class_count = 0 if classes is None else len(classes)
        return OOFSamples(y_true, weights, codes, int(codes.max()) + 1, class_count)

    @cached_property
    def _positive_index(self) -> int | None:
        """The class that average precision ranks, or None for any other metric."""
        if (parts := self.metric.parts) and parts.function is average_precision_score:
            return int(self.ensemble.classes_.tolist().index(parts.options.get("pos_label", 1)))
        return None

    def _score_by_sums(self, output: np.ndarray) -> np.ndarray:
        assert self._sums is not None
        if self._positive_index is not None:
            output = output[:, self._positive_index]
        elif self.ensemble.is_classifier and self.metric.methods == ("predict",):
            output = self.ensemble.classes_.searchsorted(self.ensemble.choose_labels(output))
        terms = np.array(self._sums.compute_terms(self._samples, output))
        totals = terms.sum(axis=1, keepdims=True)
        return self.metric.sign * self._sums.compute_score(np.hstack([totals, totals - terms]))

    def _score_by_calls(self, output: np.ndarray) -> np.ndarray:
        scores = [self._call_scorer(output, np.arange(len(output)))]
        for unit in range(self._unit_codes.max() + 1):
            try:
                scores.append(self._call_scorer(output, np.flatnonzero(self._unit_codes != unit)))
            except ValueError:
                scores.append(np.nan)
        return np.array(scores, dtype=float)

    def _call_scorer(self, output: np.ndarray, rows: np.ndarray) -> Any:
        outputs, classes = {"predict": output[rows]}, self.ensemble.classes_
        if classes is not None:
            labels = self.ensemble.choose_labels(output[rows])
            outputs = {"predict": labels, "predict_proba": output[rows]}
        model = PrecomputedEstimator(self.metric.make_baseline(), outputs, classes)
        params = {} if self.weights is None else {"sample_weight": self.weights[rows]}
        scorer, X = self.metric.scorer, None
        if self.metric.parts is None:
            X = self.get_inputs(rows)
        elif classes is not None:
            scorer = over_all_classes(scorer, classes)
        return scorer(model, X, self.y[rows], **params)
