"""Precision, recall and the flagged fraction of a binary classifier, by decision threshold."""

from typing import Any

import numpy as np
import pandas as pd

#: The largest fraction of the rows that a rare class has.
MAX_RARE_FRACTION = 0.2

# The values from 1e-5 to 0.5 that have two significant digits.
_RARE_THRESHOLDS = (np.arange(10, 100) / 10 ** np.arange(6, 1, -1)[:, None]).ravel()[:-49]
_PRIOR_ROW_COUNT = 100  # of the rare class, at which its labels count as much as probabilities
_MIN_LIFT = 1.1  # over the prevalence, so that a constant prediction flags no row


def score_labels(y_true: np.ndarray, is_flagged: np.ndarray, weights: Any) -> dict[str, float]:
    """Return the columns of `score_thresholds`, except the threshold, for boolean predictions."""
    scores = score_thresholds(y_true, is_flagged, np.ones(1), weights).drop(columns="threshold")
    return {str(name): float(value) for name, value in scores.iloc[0].items()}


def score_thresholds(
    y_true: np.ndarray, probabilities: np.ndarray, thresholds: np.ndarray, weights: Any = 1.0
) -> pd.DataFrame:
    """Score `probabilities >= threshold` for each of the sorted `thresholds`.

    `y_true` is boolean, or a probability. Precision is NaN where no row is flagged.
    """
    bins = np.searchsorted(thresholds, probabilities, side="right")
    flagged, true_positives = (
        np.bincount(bins, values * weights, len(thresholds) + 1)[::-1].cumsum()[::-1]
        for values in (np.ones(len(bins)), y_true)
    )
    with np.errstate(invalid="ignore"):
        scores = {
            "precision": true_positives[1:] / flagged[1:],
            "recall": true_positives[1:] / true_positives[0],
            "f1": 2 * true_positives[1:] / (flagged[1:] + true_positives[0]),
            "flagged": flagged[1:] / flagged[0],
        }
    return pd.DataFrame({"threshold": thresholds, **scores})


def find_rare_class(class_indices: np.ndarray, weights: np.ndarray) -> int | None:
    """Return the index of the rare one of two classes, or None if they are roughly balanced."""
    fractions = np.bincount(class_indices, weights, 2) / weights.sum()
    return int(fractions.argmin()) if 0 < fractions.min() <= MAX_RARE_FRACTION else None


def tune_rare_threshold(
    y_true: np.ndarray, probabilities: np.ndarray, weights: np.ndarray
) -> float:
    """Return the threshold, at most 0.5, that maximizes the F1 score of a rare class.

    With few positive rows the maximum is noisy, so the labels are shrunk to their probabilities.
    """
    shrinkage = _PRIOR_ROW_COUNT / (_PRIOR_ROW_COUNT + y_true.sum())
    labels = shrinkage * probabilities + (1 - shrinkage) * y_true
    prevalence = max(np.average(values, weights=weights) for values in (y_true, probabilities))
    thresholds = _RARE_THRESHOLDS[_RARE_THRESHOLDS.searchsorted(min(_MIN_LIFT * prevalence, 0.5)) :]
    scores = score_thresholds(labels, probabilities, thresholds, weights)["f1"].fillna(0).to_numpy()
    tied = thresholds[scores == scores.max()]
    # For calibrated probabilities, the optimum is half of the best F1 score.
    return float(tied[np.abs(tied - scores.max() / 2).argmin()])


def make_decision_weights(threshold: float, class_index: int) -> np.ndarray:
    """Return two class weights under which `class_index` is the argmax from `threshold` on."""
    return np.where(np.arange(2) == class_index, 1 - threshold, threshold)
