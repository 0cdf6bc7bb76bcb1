"""A cost-sensitive metric for binary classification."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import make_scorer

from foldwise._metrics.scorer import ScorerSpec

MEAN_COST = "mean_cost"


class ErrorCosts(NamedTuple):
    """The costs of a false negative (`miss`) and of a false positive (`false_alarm`)."""

    miss: float = 1.0
    false_alarm: float = 1.0

    def get_class_costs(self, y: np.ndarray, positive: Any) -> dict[Any, float]:
        """Return the cost of misclassifying one row of each class."""
        labels = pd.unique(y).tolist()
        return {label: self.miss if label == positive else self.false_alarm for label in labels}

    def build_metric(self, positive: Any) -> ScorerSpec:
        scorer = make_scorer(
            mean_cost,
            greater_is_better=False,
            response_method="predict_proba",
            pos_label=positive,
            **self._asdict(),
        )
        return ScorerSpec(scorer, MEAN_COST, is_classifier=True, positive=positive)


def mean_cost(
    y_true: Any,
    probability: np.ndarray,
    *,
    pos_label: Any,
    miss: float,
    false_alarm: float,
    sample_weight: Any = None,
) -> float:
    """Return the mean cost per row when each prediction minimizes the expected cost.

    Every candidate is thus scored at the decision threshold that will be used, and a model that
    predicts the class priors makes the cheaper of the two constant predictions.
    """
    y_pred = probability * miss > (1 - probability) * false_alarm
    costs = np.where(np.asarray(y_true) == pos_label, miss * ~y_pred, false_alarm * y_pred)
    return float(np.average(costs, weights=sample_weight))
