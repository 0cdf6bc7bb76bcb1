"""Selects members and decision weights on a subset of the out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import accuracy_score

from foldwise._engine.indexing import take_rows
from foldwise._engine.scoring import FoldScorer, PrecomputedEstimator
from foldwise._engine.tasks import FoldPrediction
from foldwise._metrics.scorer import ScorerSpec
from foldwise._metrics.thresholds import (
    find_rare_class,
    make_decision_weights,
    tune_rare_threshold,
)
from foldwise.auto._blending import (
    Blend,
    EnsembleCandidate,
    MemberWeights,
    average_members,
    select_members,
)
from foldwise.auto._losses import EnsembleLoss
from foldwise.evaluation._oof import OOFResults

_MAX_LOG_ODDS, _LOG_ODDS_STEP = 5, 0.2
_POWERS = np.linspace(0, 1, 11)


@dataclass(frozen=True)
class EnsembleSelector:
    """Selects among candidates with outputs for `rows`. Methods take `indices` into `rows`.

    oof : the splits, the target and the scorer.
    costs : the misclassification cost of each class.
    """

    oof: OOFResults
    X: Any
    rows: np.ndarray
    loss: EnsembleLoss
    max_members: int
    costs: Mapping[Any, float] | None

    def select_members(
        self, candidates: Sequence[EnsembleCandidate], indices: np.ndarray
    ) -> MemberWeights:
        if self.max_members > 1:
            return select_members(candidates, self.loss, indices, self.max_members)
        if len(indices) == len(self.rows):  # same ranking as the leaderboard
            scores = self.oof.mean_scores[[candidate.position for candidate in candidates]]
        else:
            outputs = (candidate.output[indices] for candidate in candidates)
            scores = np.array([self._score_output(output, indices) for output in outputs])
        return MemberWeights.from_single(candidates[np.nan_to_num(scores, nan=-np.inf).argmax()])

    def select_by_metric(
        self, blend: Blend, candidates: Sequence[EnsembleCandidate], indices: np.ndarray
    ) -> Blend:
        """Return the best of `blend` and each single regressor, if loss and metric differ."""
        if self.loss.matches_metric:
            return blend
        options = [blend, *map(average_members, map(MemberWeights.from_single, candidates))]
        scores = [self._score_output(option.predict_rows(indices), indices) for option in options]
        return options[np.nan_to_num(scores, nan=-np.inf).argmax()]

    def fit_decision_weights(self, blend: Blend, indices: np.ndarray) -> np.ndarray:
        """Return the class weights, or equivalently the threshold, that maximize the metric.

        A ranking metric does not depend on them, so a rare class gets its best F1 score.
        """
        classes, parts = self.oof.classes, self.oof.metric.parts
        if classes is None:
            return np.ones(1)
        # This minimizes the expected cost of calibrated probabilities.
        if self.costs is not None:
            return np.array([self.costs.get(label, 1.0) for label in classes.tolist()], dtype=float)
        if self.oof.metric.is_ranking and len(classes) == 2:
            return self._fit_rare_class_weights(blend, indices)
        is_tuned = parts and parts.methods == ("predict",) and parts.function is not accuracy_score
        if not (is_tuned and len(indices)):
            return np.ones(len(classes))
        counts = np.bincount(self.loss.y_true[indices], minlength=len(classes)) + 1
        if len(classes) == 2:  # The range includes the class ratio, for balanced accuracy.
            limit = max(_MAX_LOG_ODDS, np.ceil(np.log(counts.max() / counts.min()) + 1))
            odds = np.exp(np.linspace(-limit, limit, round(2 * limit / _LOG_ODDS_STEP) + 1))
            options = np.column_stack([np.ones(len(odds)), odds])
        else:
            options = counts ** -_POWERS[:, None]
        output = blend.predict_rows(indices)
        scorer = self._make_fold_scorer(self.rows[indices])
        labels = np.array([(output * option).argmax(axis=1) for option in options])
        scores = scorer.score_batch(
            self.oof.metric, self._dummy_estimator, "predict", labels, classes
        )
        # An isolated peak is noise, so average each score with its neighbors.
        smoothed = uniform_filter1d(np.nan_to_num(scores, nan=np.nanmin(scores)), 3, mode="nearest")
        return np.asarray(options[smoothed.argmax()])

    def _fit_rare_class_weights(self, blend: Blend, indices: np.ndarray) -> np.ndarray:
        if (rare := find_rare_class(self.loss.y_true, self.loss.weights)) is None:
            return np.ones(2)
        if has_labels := bool(len(indices)):
            loss = self.loss.take_rows(indices)
        else:  # The first period has no earlier labels, so probabilities replace them.
            loss, indices = self.loss, np.arange(len(self.rows))
        probabilities = blend.predict_rows(indices)[:, rare]
        labels = loss.y_true == rare if has_labels else probabilities
        return make_decision_weights(tune_rare_threshold(labels, probabilities, loss.weights), rare)

    def make_prediction(self, output: np.ndarray, decision_weights: Any = 1.0) -> FoldPrediction:
        if (classes := self.oof.classes) is None:
            return FoldPrediction({"predict": output})
        labels = classes[(output * decision_weights).argmax(axis=1)]
        return FoldPrediction({"predict": labels, "predict_proba": output}, classes)

    def score_prediction(
        self, metric: ScorerSpec, prediction: FoldPrediction, rows: np.ndarray
    ) -> float:
        """Call the scorer on `rows` of the table."""
        model = PrecomputedEstimator(self._dummy_estimator, prediction.outputs, prediction.classes)
        X = take_rows(self.X, rows)
        return float(self._make_fold_scorer(rows).call_scorer(metric, model, X))

    def _score_output(self, output: np.ndarray, indices: np.ndarray) -> float:
        return self.score_prediction(
            self.oof.metric, self.make_prediction(output), self.rows[indices]
        )

    def _make_fold_scorer(self, rows: np.ndarray) -> FoldScorer:
        return FoldScorer(self.oof.target, rows, self.X.shape[0], np.nan)

    @property
    def _dummy_estimator(self) -> Any:
        return DummyClassifier() if self.oof.metric.is_classifier else DummyRegressor()
