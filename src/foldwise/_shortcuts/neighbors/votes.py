"""Votes and means over the first `k` sorted neighbors, vectorized over `k`."""

from typing import NamedTuple

import numpy as np

from foldwise._shortcuts.outputs import TOLERANCE

_TIE_RTOL = 1e-12  # within it, the summation order can change the result


class SortedNeighbors(NamedTuple):
    """For each query row, its nearest training rows in order."""

    distances: np.ndarray
    rows: np.ndarray
    error_bound: float = 0.0  # on a squared distance, relative to the estimator's


def aggregate_neighbors(
    neighbors: SortedNeighbors,
    y: np.ndarray,
    n_classes: int,
    ks: np.ndarray,
    is_weighted: np.ndarray,
    methods: frozenset[str],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each model's outputs, and a mask of the rows where the estimator might differ.

    `n_classes=0` means regression.
    """
    distances, targets = neighbors.distances.T, y[neighbors.rows.T]  # (neighbors, rows)
    totals = np.empty((len(ks), distances.shape[1], n_classes or 2))
    tied_weight = _count_tied_neighbors(distances, targets, neighbors.error_bound)[ks - 1]
    uncertain = tied_weight > 0
    for weighted in set(is_weighted.tolist()):
        weights = _compute_distance_weights(distances) if weighted else np.ones(distances.shape)
        selected = np.flatnonzero(is_weighted == weighted)
        if n_classes:
            totals[selected] = _sum_class_weights(targets, weights, n_classes, ks[selected])
        else:
            totals[selected] = _sum_weighted_targets(targets, weights, ks[selected])
        tied_weight[selected] *= weights[ks[selected] - 1]

    # Bound on the relative error of the largest weight.
    with np.errstate(divide="ignore"):
        weight_error = (
            neighbors.error_bound / distances[0] ** 2
            if neighbors.error_bound
            else np.zeros(distances.shape[1])
        )
    weight_error = np.where(is_weighted[:, None], weight_error + _TIE_RTOL, 0)
    outputs: dict[str, np.ndarray] = {}
    if not n_classes:
        return {"predict": totals[..., 0] / totals[..., 1]}, uncertain | (weight_error > TOLERANCE)
    if "predict" in methods:
        outputs["predict"] = totals.argmax(axis=2)
        largest, second = _find_two_largest(totals)
        max_change = 2 * (tied_weight + np.minimum(weight_error, 1) * (largest + tied_weight))
        is_close = (max_change > 0) & (largest - second <= max_change)
        uncertain = is_close if methods == {"predict"} else uncertain | is_close
    if "predict_proba" in methods:
        outputs["predict_proba"] = totals / totals.sum(axis=2, keepdims=True)
        uncertain |= weight_error > _TIE_RTOL  # the last bit can change AUC
    return outputs, uncertain


def _compute_distance_weights(distances: np.ndarray) -> np.ndarray:
    """Return inverse distances. Neighbors at distance zero share all the weight."""
    with np.errstate(divide="ignore", over="ignore"):
        weights = 1.0 / distances
    is_infinite = np.isinf(weights)
    return np.where(is_infinite[0], is_infinite, weights)


def _sum_class_weights(
    targets: np.ndarray, weights: np.ndarray, n_classes: int, ks: np.ndarray
) -> np.ndarray:
    """Return the weight of each class at each `k`."""
    n_samples = targets.shape[1]
    cumulative = np.zeros((n_samples, n_classes))
    totals = np.empty((len(ks), *cumulative.shape))
    flat_indices = targets + np.arange(n_samples) * n_classes
    n_summed = 0
    for i in np.argsort(ks):
        added = slice(n_summed, n_summed := ks[i])
        np.add.at(cumulative.reshape(-1), flat_indices[added].ravel(), weights[added].ravel())
        totals[i] = cumulative
    return totals


def _sum_weighted_targets(targets: np.ndarray, weights: np.ndarray, ks: np.ndarray) -> np.ndarray:
    """Return the weighted target and the weight at each `k`, summed in the estimator's order."""
    terms = np.ascontiguousarray(np.stack([(targets * weights).T, weights.T], axis=1))
    return np.stack([terms[..., :k].sum(axis=2) for k in ks])


def _count_tied_neighbors(
    distances: np.ndarray, targets: np.ndarray, error_bound: float
) -> np.ndarray:
    """Count, per `k`, the first `k` neighbors that a tie could replace with another target."""
    sq_distances = distances**2
    tied = np.zeros(distances.shape, dtype=bool)
    tied[:-1] = np.diff(sq_distances, axis=0) <= 2 * error_bound + (
        _TIE_RTOL * sq_distances[1:] if error_bound else 0
    )
    if not tied.any():
        return np.zeros(tied.shape)
    mixed = tied.copy()
    mixed[:-2] &= targets[:-2] != targets[1:-1]  # a final tie may continue past the query
    counts = tied.astype(np.float64)
    for i in range(1, len(tied)):
        counts[i] *= counts[i - 1] + 1
        mixed[i] |= tied[i] & mixed[i - 1]
    for i in reversed(range(len(tied) - 1)):
        mixed[i] |= tied[i] & mixed[i + 1]
    return counts * mixed


def _find_two_largest(totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    largest, second = totals[..., 0], np.zeros(totals.shape[:2])
    for column in range(1, totals.shape[2]):
        second = np.maximum(second, np.minimum(largest, totals[..., column]))
        largest = np.maximum(largest, totals[..., column])
    return largest, second
