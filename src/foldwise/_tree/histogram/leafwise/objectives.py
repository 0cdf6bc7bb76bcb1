"""Gradients, hessians and losses, with each library's rounding."""

import math

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._tree.histogram.leafwise.state import (
    ABSOLUTE_LOSS,
    BINARY_LOSS,
    MULTICLASS_LOSS,
    SQUARED_LOSS,
    Objective,
)
from foldwise._tree.histogram.state import Record


@jit_inline
def fill_exponentials(objective: Objective, row: int) -> tuple[float, float]:
    """Write the softmax numerators of `row`, and return their sum and the largest margin."""
    max_margin, total = objective.margins[0, row], 0.0
    for label in range(len(objective.margins)):
        max_margin = max(max_margin, objective.margins[label, row])
    for label in range(len(objective.margins)):
        objective.probabilities[label] = math.exp(objective.margins[label, row] - max_margin)
        total += objective.probabilities[label]
    return total, max_margin


@jit_inline
def _fill_multiclass_gradients(settings: Record, objective: Objective, row: int) -> None:
    class_count, weight = len(objective.margins), objective.weights[row]
    factor = class_count / (class_count - 1) if settings.is_lightgbm else 1.0
    total, _ = fill_exponentials(objective, row)
    for label in range(class_count):
        probability = objective.probabilities[label] / total
        cell = objective.gradients[label, row]
        cell.grad = np.float32((probability - (objective.targets[row] == label)) * weight)
        cell.hess = np.float32(factor * probability * (1.0 - probability) * weight)


@jit_inline
def _compute_binary_gradient(settings: Record, target: float, margin: float) -> tuple[float, float]:
    if settings.is_lightgbm:
        sign = 2.0 * target - 1.0
        class_weight = target * settings.positive_weight + (1 - target) * settings.negative_weight
        error = 1.0 / (1.0 + math.exp(sign * margin))
        return -sign * error * class_weight, error * (1.0 - error) * class_weight
    if margin <= -37:
        return math.exp(margin) - target, math.exp(margin)
    odds = math.exp(-margin)
    return ((1 - target) - target * odds) / (1 + odds), odds / ((1 + odds) * (1 + odds))


@jit_function
def fill_gradients(settings: Record, objective: Objective, rows: np.ndarray) -> None:
    """Compute the weighted gradients and hessians of `rows`, rounded to float32."""
    for row in rows:
        if settings.loss == MULTICLASS_LOSS:
            _fill_multiclass_gradients(settings, objective, row)
            continue
        target, margin = objective.targets[row], objective.margins[0, row]
        gradient, hessian = margin - target, 1.0
        if settings.loss == BINARY_LOSS:
            gradient, hessian = _compute_binary_gradient(settings, target, margin)
        elif settings.loss == ABSOLUTE_LOSS:
            gradient = np.sign(gradient)
        elif settings.is_lightgbm:
            gradient = np.float64(np.float32(gradient))
        cell = objective.gradients[0, row]
        cell.grad = np.float32(gradient * objective.weights[row])
        cell.hess = np.float32(hessian * objective.weights[row])


@jit_inline
def _compute_softplus(margin: float) -> float:
    if margin <= -37:
        return math.exp(margin)
    if margin <= -2:
        return math.log1p(math.exp(margin))
    if margin <= 18:
        return math.log(1.0 + math.exp(margin))
    return margin + math.exp(-margin) if margin <= 33.3 else margin


@jit_inline
def compute_sklearn_loss(settings: Record, objective: Objective, row: int) -> float:
    target, margin = objective.targets[row], objective.margins[0, row]
    if settings.loss == SQUARED_LOSS:
        return 0.5 * (margin - target) * (margin - target)
    if settings.loss == BINARY_LOSS:
        return _compute_softplus(margin) - target * margin
    total, max_margin = fill_exponentials(objective, row)
    return math.log(total) + max_margin - objective.margins[int(target), row]
