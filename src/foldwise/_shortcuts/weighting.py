"""Class weights and weighted centering, in scikit-learn's order of operations."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.class_weight import compute_class_weight

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import encode_labels


class CenteredData(NamedTuple):
    """Least-squares data after centering and rescaling by the sample weights."""

    X: np.ndarray
    Y: np.ndarray
    X_mean: np.ndarray
    Y_mean: np.ndarray


def get_class_weights(
    fold: Fold, class_weight: Any, sample_weight: np.ndarray | None = None
) -> np.ndarray:
    """Return the weight of each class for the parameter `class_weight`."""
    classes, codes = encode_labels(fold)
    if not class_weight:
        return np.ones(len(classes))
    weights = compute_class_weight(
        class_weight, classes=classes, y=classes[codes], sample_weight=sample_weight
    )
    if not (np.isfinite(weights).all() and weights.min() > 0):
        raise UnsupportedError("class_weight gives a class a non-positive or non-finite weight")
    return weights


def center_data(
    X: np.ndarray, Y: np.ndarray, weight: np.ndarray | None, fit_intercept: bool
) -> CenteredData:
    """Center `X` and `Y` if `fit_intercept`, and scale their rows by `sqrt(weight)`."""
    if fit_intercept:
        X_mean, Y_mean = (np.average(array, axis=0, weights=weight) for array in (X, Y))
        X, Y = X - X_mean, Y - Y_mean
    else:
        X = X if X.flags.forc else X.copy(order="K")
        X_mean, Y_mean = np.zeros(X.shape[1], X.dtype), np.zeros(Y.shape[1], X.dtype)
    if weight is not None:
        sqrt_weight = np.sqrt(weight)[:, None]
        X, Y = X * sqrt_weight, Y * sqrt_weight
    return CenteredData(X, Y, X_mean, Y_mean)
