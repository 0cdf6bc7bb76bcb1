"""Ensemble selection, stacking and calibration on out-of-fold predictions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from foldwise.auto._losses import EnsembleLoss
from foldwise.auto._standalone.ensemble import (
    apply_blend,
    compute_lower_bound,
    decisions_to_proba,
    make_blend_inputs,
)

_TOP_OVERALL, _TOP_PER_FAMILY = 20, 2  # A longer shortlist would overfit.
_GREEDY_ROUNDS = 24
_MIN_WEIGHT = 0.035
_SHRINKAGE_ROWS, _MAX_SHRINKAGE = 1500, 0.5
_LARGE_SAMPLE_ROWS = 6 * _SHRINKAGE_ROWS
_HUBER_ROWS = 500  # Above this, the Huber delta grows from one RMSE with sqrt(n_rows).
_MAX_ANCHORS = 3  # fold-averaged families toward which the weights are shrunk
_NEAR_BEST_RATIO = 1.15  # relative to the minimum loss
_MAX_CALIBRATION_VALUES = 60_000  # per member
_PRIOR_ROWS = 100  # strength of the prior for the uncalibrated average, in rows
_SCALES = 2.0 ** np.arange(-3, 4.1, 0.5)


class EnsembleCandidate(NamedTuple):
    """A candidate's out-of-fold output for each scored row.

    is_adaptive : whether it was proposed from other candidates' scores.
    is_averaged : whether an ensemble averages its fold models.
    was_raced : whether racing could have dropped it.
    """

    position: int
    family: str
    output: np.ndarray
    loss_input: np.ndarray
    scale: float = 1.0
    is_adaptive: bool = False
    is_averaged: bool = False
    was_raced: bool = False


class MemberWeights(NamedTuple):
    members: tuple[EnsembleCandidate, ...]  # by descending weight
    weights: np.ndarray

    @classmethod
    def from_single(cls, candidate: EnsembleCandidate) -> MemberWeights:
        return cls((candidate,), np.ones(1))


@dataclass(frozen=True)
class Blend:
    members: tuple[EnsembleCandidate, ...]
    weights: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    lower_bound: float = -np.inf

    @property
    def is_stacked(self) -> bool:
        return len(self.slopes) > 1

    @property
    def weights_by_position(self) -> dict[int, float]:
        positions = (member.position for member in self.members)
        return dict(zip(positions, self.weights.tolist(), strict=True))

    def predict_rows(self, rows: np.ndarray) -> np.ndarray:
        outputs = _take_outputs(self.members, rows)
        inputs = make_blend_inputs(outputs, self.weights, self.is_stacked)
        return np.maximum(apply_blend(inputs, self.slopes, self.offsets), self.lower_bound)


def _take_outputs(members: Sequence[EnsembleCandidate], rows: np.ndarray) -> np.ndarray:
    return np.array([member.output.take(rows, axis=0) for member in members], dtype=float)


def fit_decision_scale(decisions: np.ndarray, loss: EnsembleLoss) -> float:
    """Return the factor from decision values to log-odds that minimizes `loss`."""
    inputs = [loss.compute_input(decisions_to_proba(decisions, scale)) for scale in _SCALES]
    return float(_SCALES[loss.compute_mean(np.array(inputs)).argmin()])


def select_members(
    candidates: Sequence[EnsembleCandidate], loss: EnsembleLoss, rows: np.ndarray, max_members: int
) -> MemberWeights:
    """Select at most `max_members` members and their weights.

    Greedy selection overfits on few rows, so the weights are shrunk toward two targets: the greedy
    selection among nonadaptive candidates, and the best candidate of each fold-averaged family,
    which generalizes better than its out-of-fold scores indicate.
    """
    loss = _make_robust_loss(loss.take_rows(rows), candidates, rows)
    losses = np.array([loss.compute_mean(candidate.loss_input[rows]) for candidate in candidates])
    ranked = np.argsort(losses, kind="stable").tolist()
    weights = _select_greedily(candidates, ranked, loss, rows, max_members)
    if max_members > 2 and len(rows) < _LARGE_SAMPLE_ROWS:
        shrinkage = _MAX_SHRINKAGE * _SHRINKAGE_ROWS / (_SHRINKAGE_ROWS + len(rows))
        nonadaptive = [i for i in ranked if not candidates[i].is_adaptive]
        if 0 < len(nonadaptive) < len(ranked):
            target = _select_greedily(candidates, nonadaptive, loss, rows, max_members)
            weights += shrinkage * (target - weights)
        max_loss = losses.min() * _NEAR_BEST_RATIO ** (1 if loss.kind in ("log", "absolute") else 2)
        averaged = [i for i in ranked if candidates[i].is_averaged and losses[i] <= max_loss]
        best_by_family = {candidates[i].family: i for i in reversed(averaged)}
        anchors = sorted(best_by_family.values(), key=ranked.index)[:_MAX_ANCHORS]
        weights *= 1 - shrinkage * len(anchors) / _MAX_ANCHORS
        weights[anchors] += shrinkage / _MAX_ANCHORS
    top_indices = np.argsort(-weights, kind="stable")[:max_members]
    selected = top_indices[weights[top_indices] >= min(_MIN_WEIGHT, weights.max())]
    members = tuple(candidates[i] for i in selected)
    return MemberWeights(members, weights[selected] / weights[selected].sum())


def _make_robust_loss(
    loss: EnsembleLoss, candidates: Sequence[EnsembleCandidate], rows: np.ndarray
) -> EnsembleLoss:
    """Use a pseudo-Huber loss on small tables, where outliers dominate the squared error."""
    if loss.kind != "squared" or len(rows) >= _LARGE_SAMPLE_ROWS:
        return loss
    min_loss = min(float(loss.compute_mean(candidate.loss_input[rows])) for candidate in candidates)
    return replace(loss, huber_delta=np.sqrt(min_loss * max(1, len(rows) / _HUBER_ROWS)) or np.inf)


def _select_greedily(
    candidates: Sequence[EnsembleCandidate],
    ranked: list[int],
    loss: EnsembleLoss,
    rows: np.ndarray,
    max_members: int,
) -> np.ndarray:
    """Return each candidate's weight under selection with replacement (Caruana et al., 2004)."""
    family_counts: Counter[str] = Counter()
    shortlist = []
    for rank, i in enumerate(ranked):
        family_counts[candidates[i].family] += 1
        if rank < _TOP_OVERALL or family_counts[candidates[i].family] <= _TOP_PER_FAMILY:
            shortlist.append(i)
    loss_inputs = np.array([candidates[i].loss_input[rows] for i in shortlist])
    weights, total = np.zeros(len(candidates)), np.zeros(len(rows))
    for n_selected in range(1, _GREEDY_ROUNDS + 1):
        is_eligible = (weights[shortlist] > 0) | (np.count_nonzero(weights) < max_members)
        losses = loss.compute_mixture_losses(total, loss_inputs, n_selected)
        best = np.where(is_eligible, losses, np.inf).argmin()
        weights[shortlist[best]] += 1 / _GREEDY_ROUNDS
        total += loss_inputs[best]
    return weights


def average_members(selection: MemberWeights) -> Blend:
    return Blend(*selection, np.ones(1), np.zeros(1))


def calibrate_blend(
    selection: MemberWeights, loss: EnsembleLoss, rows: np.ndarray, stacked: bool
) -> Blend:
    """Fit a temperature and offsets to the average; if `stacked`, with a slope for each member."""
    # An offset fitted to large targets would distort small ones.
    if loss.kind == "relative":
        return average_members(selection)
    members, weights = selection
    stacked = stacked and len(members) > 1
    rows = rows[:: len(rows) * members[0].output[0].size // _MAX_CALIBRATION_VALUES + 1]
    outputs = _take_outputs(members, rows)
    inputs, loss = make_blend_inputs(outputs, weights, stacked), loss.take_rows(rows)
    if loss.kind == "log":
        return Blend(members, weights, *_calibrate_classifier(inputs, loss))
    lower_bound = compute_lower_bound(loss.y_true.min())
    return Blend(members, weights, *_calibrate_regressor(inputs, loss), lower_bound)


def _calibrate_classifier(inputs: np.ndarray, loss: EnsembleLoss) -> tuple[np.ndarray, np.ndarray]:
    n_inputs, n_rows, n_classes = inputs.shape
    weights = loss.weights / (loss.weights.sum() or 1.0)
    # Reductions over the classes are much faster along the first axis than along the last.
    inputs = inputs.transpose(0, 2, 1).reshape(n_inputs, -1)
    true_indices = loss.y_true * n_rows + np.arange(n_rows)
    initial = np.r_[1.0, np.zeros(n_inputs - 1 + n_classes)]
    # The temperature has a weaker penalty, since every row constrains it.
    penalty = np.r_[0.05, np.full(len(initial) - 1, 0.3)] * _PRIOR_ROWS / n_rows

    def compute_objective(coef: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (coef[:n_inputs] @ inputs).reshape(n_classes, n_rows) + coef[n_inputs:, None]
        logits -= logits.max(axis=0)
        true_logits = logits.take(true_indices)
        error = np.exp(logits, out=logits)
        totals = error.sum(axis=0)
        error *= weights / totals
        error.ravel()[true_indices] -= weights
        gradient = np.concatenate([inputs @ error.ravel(), error.sum(axis=1)])
        penalty_gradient = penalty * (coef - initial)
        objective = (np.log(totals) - true_logits) @ weights + penalty_gradient @ (coef - initial)
        return objective, gradient + 2 * penalty_gradient

    bounds = [(0.0, 3.0)] + [(None, None)] * (len(initial) - 1)
    options = {"maxiter": 30, "ftol": 1e-6}
    coef = minimize(compute_objective, initial, jac=True, bounds=bounds, options=options).x
    return coef[:n_inputs], coef[n_inputs:]


def _calibrate_regressor(inputs: np.ndarray, loss: EnsembleLoss) -> tuple[np.ndarray, np.ndarray]:
    """Fit a ridge regression to the residuals, iteratively reweighted for an absolute loss."""
    errors, center = loss.y_true - inputs[0], inputs[0].mean()
    design = np.vstack([inputs[0] - center, inputs[1:] - inputs[0], np.ones(len(errors))])
    design[-1] *= (scale := errors.std() or 1.0)
    weights, coef = loss.weights, np.zeros(len(design))
    for _ in range(8 if loss.kind == "absolute" else 1):
        if loss.kind == "absolute":
            weights = loss.weights / np.maximum(np.abs(errors - coef @ design), 0.05 * scale)
        weighted = design * weights / (weights.mean() or 1.0)
        ridge = _PRIOR_ROWS * scale**2 * np.eye(len(design))
        coef = np.linalg.solve(weighted @ design.T + ridge, weighted @ errors)
    slopes = np.r_[1 + coef[0] - coef[1:-1].sum(), coef[1:-1]]
    return slopes, np.array([coef[-1] * scale - coef[0] * center])
