"""Probabilities from SVM decision values, in libsvm's order of operations.

A sigmoid is fitted per pair of classes (Platt, 2000; Lin, Lin and Weng, 2007), and the pairwise
probabilities are coupled by the second method of Wu, Lin and Weng (2004).
"""

import math

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel

_MAX_ITER = 100
_RIDGE, _GRADIENT_TOL, _MIN_STEP, _SUFFICIENT_DECREASE = 1e-12, 1e-5, 1e-10, 0.0001
_MIN_PROBABILITY = 1e-7


@jit_kernel
def fit_sigmoid(decisions: np.ndarray, n_positive: int) -> tuple[float, float]:
    """Return the slope and offset by Newton's method. The first `n_positive` rows are positive."""
    slope, offset = 0.0, math.log((len(decisions) - n_positive + 1.0) / (n_positive + 1.0))
    loss = _compute_loss(decisions, n_positive, slope, offset)
    for _ in range(_MAX_ITER):
        h_slope, h_offset, h_mixed, g_slope, g_offset = _RIDGE, _RIDGE, 0.0, 0.0, 0.0
        for i, decision in enumerate(decisions):
            positive, negative = _compute_sigmoid(decision * slope + offset)
            variance = positive * negative
            residual = _get_target(i, n_positive, len(decisions)) - positive
            h_slope += decision * decision * variance
            h_offset += variance
            h_mixed += decision * variance
            g_slope += decision * residual
            g_offset += residual
        if abs(g_slope) < _GRADIENT_TOL and abs(g_offset) < _GRADIENT_TOL:
            break
        determinant = h_slope * h_offset - h_mixed * h_mixed
        d_slope = -(h_offset * g_slope - h_mixed * g_offset) / determinant
        d_offset = -(h_slope * g_offset - h_mixed * g_slope) / determinant
        derivative, step = g_slope * d_slope + g_offset * d_offset, 1.0
        while True:
            new_slope, new_offset = slope + step * d_slope, offset + step * d_offset
            new_loss = _compute_loss(decisions, n_positive, new_slope, new_offset)
            if new_loss < loss + _SUFFICIENT_DECREASE * step * derivative:
                break
            step /= 2
            if step < _MIN_STEP:
                return slope, offset
        slope, offset, loss = new_slope, new_offset, new_loss
    return slope, offset


@jit_inline
def _get_target(i: int, n_positive: int, n_samples: int) -> float:
    if i < n_positive:
        return (n_positive + 1.0) / (n_positive + 2.0)
    return 1 / (n_samples - n_positive + 2.0)


@jit_inline
def _compute_sigmoid(logit: float) -> tuple[float, float]:
    """Return `1 / (1 + exp(logit))` and its complement."""
    odds = math.exp(-abs(logit))
    smaller, larger = odds / (1.0 + odds), 1.0 / (1.0 + odds)
    return (smaller, larger) if logit >= 0 else (larger, smaller)


@jit_function
def _compute_loss(decisions: np.ndarray, n_positive: int, slope: float, offset: float) -> float:
    loss = 0.0
    for i, decision in enumerate(decisions):
        logit, target = decision * slope + offset, _get_target(i, n_positive, len(decisions))
        weight = target if logit >= 0 else target - 1
        loss += weight * logit + math.log(1 + math.exp(-abs(logit)))
    return loss


@jit_kernel
def couple_probabilities(logits: np.ndarray, buffer: np.ndarray, out: np.ndarray) -> None:
    """Map (rows, pairs) `logits` to (rows, classes) `out`. `buffer` is (classes + 1, classes)."""
    n_classes = out.shape[1]
    for row in range(len(out)):
        for first in range(n_classes):
            buffer[first, first] = 0.0
        pair = 0
        for first in range(n_classes):
            for second in range(first + 1, n_classes):
                p_first = _compute_sigmoid(logits[row, pair])[0]
                p_first = min(max(p_first, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
                p_second = 1 - p_first
                buffer[first, first] += p_second * p_second
                buffer[second, second] += p_first * p_first
                buffer[first, second] = buffer[second, first] = -p_second * p_first
                pair += 1
        _minimize_on_simplex(buffer[:n_classes], buffer[n_classes], out[row])


@jit_inline
def _minimize_on_simplex(matrix: np.ndarray, gradient: np.ndarray, proba: np.ndarray) -> None:
    """Minimize `proba @ matrix @ proba` by coordinate descent, subject to `sum(proba) == 1`."""
    n_classes = len(proba)
    for i in range(n_classes):
        proba[i] = 1.0 / n_classes
    for _ in range(max(_MAX_ITER, n_classes)):
        value, max_error = 0.0, 0.0
        for i in range(n_classes):
            gradient[i] = 0.0
            for j in range(n_classes):
                gradient[i] += matrix[i, j] * proba[j]
            value += proba[i] * gradient[i]
        for i in range(n_classes):
            max_error = max(max_error, abs(gradient[i] - value))
        if max_error < 0.005 / n_classes:
            return
        for i in range(n_classes):
            step = (value - gradient[i]) / matrix[i, i]
            proba[i] += step
            value += step * (step * matrix[i, i] + 2 * gradient[i])
            value = value / (1 + step) / (1 + step)
            for j in range(n_classes):
                gradient[j] = (gradient[j] + step * matrix[i, j]) / (1 + step)
                proba[j] /= 1 + step
