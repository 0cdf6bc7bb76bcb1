"""The decision threshold of a binary classifier. `ensemble_.decision_weights` stores it."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from foldwise._metrics.thresholds import (
    find_rare_class,
    make_decision_weights,
    score_labels,
    score_thresholds,
    tune_rare_threshold,
)
from foldwise._utils.decision_text import (
    describe_label_scores,
    describe_threshold,
    format_threshold,
)
from foldwise._utils.formatting import format_percent, quote_value, quote_values
from foldwise._utils.messages import Message, Wording, format_parameter
from foldwise.auto._fitted_model import FittedModel
from foldwise.errors import InputError

_DEFAULT_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, *np.arange(1, 20) / 20, 0.98, 0.99)
_MIN_RARE_RECALL = 0.5
_CHANGE_NOTE = "threshold_ was set after fit, so an estimate that scores labels is outdated."


class NotBinaryError(InputError, AttributeError):
    """Also an AttributeError, so that `hasattr(model, "threshold_")` is False."""


class ThresholdMixin(FittedModel):
    @property
    def positive_class_(self) -> Any:
        """Of two classes, the one that `threshold_` applies to. It can be assigned.

        It is the scorer's `pos_label`, or else 1 or True, or else the rarer class.
        """
        index = self._get_positive_index()
        return self.classes_[index]

    @positive_class_.setter
    def positive_class_(self, label: Any) -> None:
        self._check_binary()
        if not len(indices := np.flatnonzero(self.classes_ == label)):
            message = (
                f"positive_class_ must be one of {quote_values(self.classes_)}, got {label!r}."
            )
            raise InputError(message, parameter="positive_class_")
        self.results_ = replace(self.results_, positive_index=int(indices[0]))

    @property
    def threshold_(self) -> float:
        """The probability from which `positive_class_` is predicted.

        Assigning it changes `predict`, `save`, and `export(ensemble=True)`.
        """
        index = self._get_positive_index()
        weights = np.broadcast_to(self.ensemble_.decision_weights, 2)
        return float(weights[1 - index] / weights.sum())

    @threshold_.setter
    def threshold_(self, threshold: float) -> None:
        self._check_threshold(threshold)
        weights = make_decision_weights(threshold, self._get_positive_index())
        self.ensemble_.decision_weights = weights.tolist()
        probabilities = np.column_stack([self._get_oof_probabilities(index) for index in (0, 1)])
        labels = self.ensemble_.choose_labels(probabilities)
        self.results_ = replace(
            self.results_, predictions=self.predictions_.assign(predicted=labels)
        )
        self.notes_ = tuple(dict.fromkeys([*self.notes_, _CHANGE_NOTE]))

    def evaluate_thresholds(self, thresholds: Any = None) -> pd.DataFrame:
        """Score the held-out predictions of `positive_class_` at each threshold.

        Parameters
        ----------
        thresholds : float or array-like, optional
            By default `threshold_` and 27 values from 0.001 to 0.99.

        Returns
        -------
        DataFrame
            `threshold` in ascending order, `precision`, `recall`, `f1`, and the fraction of rows
            that is `flagged` as positive, under the sample weights of `fit`.
        """
        index = self._get_positive_index()
        if thresholds is None:
            thresholds = [*_DEFAULT_THRESHOLDS, self.threshold_]
        for threshold in np.ravel(thresholds).tolist():
            self._check_threshold(threshold)
        return score_thresholds(
            self._is_oof_class("actual", index),
            self._get_oof_probabilities(index),
            np.unique(np.asarray(thresholds, dtype=float)),
            self._get_oof_weights(),
        )

    def _choose_labels(self, probabilities: np.ndarray, threshold: float | None) -> np.ndarray:
        if threshold is None:
            labels = self.ensemble_.choose_labels(probabilities)
            return np.asarray(self.classes_[pd.Index(self.ensemble_.classes_).get_indexer(labels)])
        index = self._get_positive_index()
        return self.classes_[np.where(probabilities[:, index] >= threshold, index, 1 - index)]

    def _check_threshold(self, threshold: Any) -> None:
        self._check_binary()
        value: Any = threshold
        is_number = isinstance(threshold, Real) and not isinstance(threshold, bool)
        if not (is_number and 0 <= value <= 1):
            is_percentage = is_number and 1 < value <= 100
            raise InputError(
                t"{format_parameter('threshold')} must be a probability from 0 to 1, "
                t"got {value if is_number else repr(value)}.",
                parameter="threshold",
                hint=f"For {value:g}%, pass {value / 100:g}." if is_percentage else None,
            )

    def _check_binary(self) -> None:
        check_is_fitted(self)
        if len(self.classes_) != 2:
            raise NotBinaryError(
                f"A threshold requires two classes, but the model has {len(self.classes_):,}.",
                parameter="threshold",
                hint=t"Use the probabilities from {Wording('predict_proba', '--proba')}.",
            )

    def _get_positive_index(self) -> int:
        self._check_binary()
        if self.results_.positive_index is not None:
            return self.results_.positive_index
        # The model was saved without it. Imported lazily: prediction does not need the metrics.
        from foldwise.evaluation._named_metrics import choose_positive_class

        labels = np.concatenate([self.ensemble_.classes_, self.predictions_["actual"]])
        return int(self.ensemble_.classes_[1] == choose_positive_class(labels))

    def _score_oof_labels(self, class_index: int | None = None) -> dict[str, float]:
        """Score the held-out labels. Their threshold was tuned on other rows, if at all."""
        index = self._get_positive_index() if class_index is None else class_index
        actual, predicted = (self._is_oof_class(name, index) for name in ("actual", "predicted"))
        return score_labels(actual, predicted, self._get_oof_weights())

    def _is_oof_class(self, column: str, class_index: int) -> np.ndarray:
        return np.asarray(self.predictions_[column] == self.ensemble_.classes_[class_index])

    def _get_oof_probabilities(self, class_index: int) -> np.ndarray:
        return self.predictions_.filter(regex="^probability_").iloc[:, class_index].to_numpy()

    def _get_oof_weights(self) -> np.ndarray:
        return np.asarray(self.predictions_.get("sample_weight", np.ones(len(self.predictions_))))

    def _get_summary_items(self) -> list[tuple[str, str]]:
        items = super()._get_summary_items()
        if len(self.classes_) == 2:
            label, scores = quote_value(self.positive_class_), self._score_oof_labels()
            text = describe_threshold(label, self.threshold_, scores, "positive_class_")
            items.insert(1, ("Threshold", text))
        return items

    def _get_warnings(self) -> list[str]:
        return [*super()._get_warnings(), *self._describe_low_recall()]

    def _describe_low_recall(self) -> list[str]:
        """Return a warning if the most probable class is seldom the rare one when it should be."""
        if len(self.classes_) != 2 or self.threshold_ != 0.5 or self.results_.prediction_warnings:
            return []
        weights = self._get_oof_weights()
        rare = find_rare_class(self._is_oof_class("actual", 1).astype(int), weights)
        if rare is None or (recall := self._score_oof_labels(rare)["recall"]) >= _MIN_RARE_RECALL:
            return []
        actual, probabilities = (
            self._is_oof_class("actual", rare),
            self._get_oof_probabilities(rare),
        )
        problem = (
            f"At the threshold of 0.5, the predicted labels find {format_percent(recall)} of the "
            f"class {quote_value(self.classes_[rare])}, which is "
            f"{format_percent(np.average(actual, weights=weights))} of the rows."
        )
        threshold = tune_rare_threshold(actual, probabilities, weights)
        scores = score_labels(actual, probabilities >= threshold, weights)
        if scores["recall"] <= recall:
            return [problem]
        text = format_threshold(threshold if rare == self._get_positive_index() else 1 - threshold)
        call = Wording(f"predict(X, threshold={text})", f"foldwise predict --threshold {text}")
        advice = (
            t" Using {call} {describe_label_scores(scores)}. To tune and save a threshold, "
            t"fit with {format_parameter('scoring', 'average_precision')}."
        )
        return [Message(problem, advice)]
