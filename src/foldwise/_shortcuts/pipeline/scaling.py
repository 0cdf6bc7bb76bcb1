"""`StandardScaler` on dense numeric data, without its validation, which dominates the run time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import get_config

from foldwise._engine.fold import Fold
from foldwise._shortcuts.pipeline.steps import StepResult, TransformerStep, convert_frames
from foldwise._solvers.problem import EPS


class StandardScalerStep(TransformerStep):
    """A bitwise exact default `StandardScaler` that does not return the fitted scaler."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        if fit_params or get_config()["transform_output"] != "default":
            return super().apply(fold, fit_params)
        if (arrays := _to_float_arrays(fold)) is None:
            return super().apply(fold, fit_params)
        mean, scale = _compute_mean_and_scale(arrays[0])
        X, *queries = (np.divide(centered := array - mean, scale, out=centered) for array in arrays)
        return fold.with_step(self.key, X=X, queries=tuple(queries)), None


def _to_float_arrays(fold: Fold) -> list[np.ndarray] | None:
    """Return the training and query rows as float64, or None unless dense, numeric and finite."""
    converted = convert_frames(fold)
    arrays = []
    for X in (converted.X, *converted.queries):
        if type(X) is not np.ndarray or X.ndim != 2:
            return None
        if not X.size or not (X.dtype == np.float64 or X.dtype.kind in "iu"):
            return None
        arrays.append(X.astype(np.float64, copy=False))
    if len({X.shape[1] for X in arrays}) > 1:
        return None
    return arrays if all(np.isfinite(X.sum()) for X in arrays) else None


def _compute_mean_and_scale(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Use the corrected two-pass method of Chan, Golub and LeVeque (1983), and its error bound."""
    n_samples = len(X)
    mean = X.sum(axis=0) / n_samples
    centered = X - mean
    correction = centered.sum(axis=0)
    variance = (
        np.square(centered, out=centered).sum(axis=0) - correction**2 / n_samples
    ) / n_samples
    is_constant = variance <= n_samples * EPS * variance + (n_samples * mean * EPS) ** 2
    return mean, np.sqrt(np.where(is_constant, 1.0, variance))
