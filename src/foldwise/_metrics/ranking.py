"""Pools ranking scores across folds, whose models need not share an offset or a scale."""

from functools import partial
from typing import Any

import numpy as np

_MIN_NEGATIVES_PER_FOLD = 10
_LOGIT_SMOOTHING = 0.01  # keeps probabilities of 0 and 1 from dominating a standard deviation


def compute_average_precision(labels: np.ndarray, scores: np.ndarray, weights: Any = 1.0) -> float:
    """Return `average_precision_score` of 0/1 `labels`, without its input validation."""
    ranks = np.unique(-scores, return_inverse=True)[1]
    positives = np.bincount(ranks, labels * weights)
    row_counts = np.bincount(ranks, np.broadcast_to(weights, ranks.shape)).cumsum()
    precision = positives.cumsum() / np.maximum(row_counts, np.finfo(float).tiny)
    return float(positives @ precision / positives.sum())


def can_standardize_folds(fold_labels: list[np.ndarray]) -> bool:
    """Return whether every fold has enough negative rows to estimate their mean and variance."""
    return all((~labels).sum() >= _MIN_NEGATIVES_PER_FOLD for labels in fold_labels)


def pool_ranking_scores(fold_scores: list[np.ndarray], fold_labels: list[np.ndarray]) -> np.ndarray:
    """Concatenate `fold_scores`. `fold_labels` are True for the positive rows.

    Each fold is standardized by its negative rows. A mismatch between folds lowers the pooled
    average precision, so the raw scores are returned if they rank better.
    """
    raw_scores = np.concatenate(fold_scores)
    if not can_standardize_folds(fold_labels):
        return raw_scores
    pairs = zip(fold_scores, fold_labels, strict=True)
    standardized = [_standardize_scores(scores, scores[~labels]) for scores, labels in pairs]
    key = partial(compute_average_precision, np.concatenate(fold_labels))
    return max(raw_scores, np.concatenate(standardized), key=key)


def convert_to_decision_scores(method: str, output: np.ndarray, positive_index: int) -> np.ndarray:
    output = output.astype(float)
    if output.ndim == 1:
        return output if positive_index else -output
    scores = output[:, positive_index]
    if method != "predict_proba":
        return scores
    return np.log(scores + _LOGIT_SMOOTHING) - np.log(1 - scores + _LOGIT_SMOOTHING)


def _standardize_scores(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    if not np.ptp(reference):
        return np.asarray(scores - reference[0])
    return np.asarray((scores - reference.mean()) / reference.std())
