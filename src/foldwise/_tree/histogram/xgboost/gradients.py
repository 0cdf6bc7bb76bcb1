"""XGBoost's objectives, in float32 arithmetic."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_fastmath, jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._tree.histogram.xgboost.state import LOGISTIC, SOFTMAX

_ONE, _MIN_HESS, _MAX_EXPONENT = np.float32(1), np.float32(1e-16), np.float32(88.7)
_MAX_EXACT_INTEGER = 2.0**53


@jit_function
def _apply_sigmoid(margins: np.ndarray, output: np.ndarray) -> None:
    for row in range(len(output)):
        output[row] = np.exp(min(-margins[row], _MAX_EXPONENT))
    for row in range(len(output)):
        output[row] = _ONE / (output[row] + _ONE)


@jit_function
def _apply_softmax(margins: np.ndarray, output: np.ndarray) -> None:
    n_classes = len(margins)
    for row in range(output.shape[1]):
        largest, total = margins[0, row], 0.0
        for index in range(1, n_classes):
            largest = max(largest, margins[index, row])
        for index in range(n_classes):
            output[index, row] = np.exp(margins[index, row] - largest)
            total += output[index, row]
        for index in range(n_classes):
            output[index, row] /= np.float32(total)


@jit_inline
def _apply_link(objective: int, margins: np.ndarray, output: np.ndarray) -> None:
    if objective == LOGISTIC:
        _apply_sigmoid(margins[0], output[0])
    elif objective == SOFTMAX:
        _apply_softmax(margins, output)


@jit_kernel
def compute_probabilities(objective: int, margins: np.ndarray, output: np.ndarray) -> None:
    """Fill `output` from the (n_outputs, n_rows) `margins` of a classifier."""
    _apply_link(objective, margins, output)


@jit_function
def compute_gradients(
    objective: int,
    margins: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    probabilities: np.ndarray,
    gradients: np.ndarray,
) -> None:
    """Fill the (n_outputs, n_train) `gradients`. `probabilities` is a buffer of that shape."""
    _apply_link(objective, margins, probabilities)
    for index in range(len(margins)):
        cells, predictions = gradients[index], probabilities[index]
        if objective == LOGISTIC:
            for row in range(len(y)):
                hess = max(predictions[row] * (_ONE - predictions[row]), _MIN_HESS)
                cells[row].grad = (predictions[row] - y[row]) * weights[row]
                cells[row].hess = hess * weights[row]
        elif objective == SOFTMAX:
            for row in range(len(y)):
                grad = (predictions[row] - np.float32(y[row] == np.float32(index))) * weights[row]
                cells[row].grad, cells[row].hess = grad, max(abs(grad), _MIN_HESS)
        else:
            for row in range(len(y)):
                cells[row].grad = (margins[0, row] - y[row]) * weights[row]
                cells[row].hess = weights[row]


@jit_fastmath
def _bound_sums(cells: np.ndarray) -> tuple[float, float]:
    """Return the largest magnitudes that a sum of gradients and a sum of Hessians can have."""
    magnitude = grad = hess = 0.0
    for row in range(len(cells)):
        magnitude += abs(cells[row].grad)
        grad += cells[row].grad
        hess += cells[row].hess
    return (magnitude + abs(grad)) / 2, hess


@jit_inline
def _get_integer_scale(bound: float) -> float:
    """Return the largest power of two that keeps `bound` within the integers of a float64."""
    return float(np.exp2(np.floor(np.log2(_MAX_EXACT_INTEGER / (bound + 1e-100)) - 1e-6)))


@jit_function
def has_exact_sums(cells: np.ndarray) -> bool:
    """Return whether no sum over a subset of `cells` is rounded, so that order is irrelevant."""
    grad_bound, hess_bound = _bound_sums(cells)
    grad_scale, hess_scale = _get_integer_scale(grad_bound), _get_integer_scale(hess_bound)
    n_fractional: Any = 0
    for row in range(len(cells)):
        grad, hess = cells[row].grad * grad_scale, cells[row].hess * hess_scale
        n_fractional += (np.floor(grad) != grad) | (np.floor(hess) != hess)
    return bool(n_fractional == 0)
