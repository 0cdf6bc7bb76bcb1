"""Expected improvement with a Gaussian process surrogate."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel

from foldwise.search._samplers.base import Strategy, TrialHistory
from foldwise.search._samplers.surrogate import (
    PointSelector,
    build_training_set,
    compute_expected_improvement,
    sample_pool,
)

_RETUNE_FACTOR = 1.5  # The kernel is tuned again when the number of results grows by this factor.
_MAX_TUNING_EVALUATIONS = 8
# Log-normal priors: a few dozen noisy results do not determine the hyperparameters.
_LENGTH_SCALE, _LENGTH_SCALE_STD = 0.5, 0.8
_NOISE, _NOISE_STD = 0.02, 2.0


class GaussianProcessStrategy(Strategy):
    """Uses a Matérn kernel with one length scale per feature, plus white noise."""

    _kernel: Any = None
    _n_results_at_tuning = 0

    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        X, y = build_training_set(self.space, history)
        model = self._fit_surrogate(X, y, len(history))
        points = sample_pool(self.space, history, self.rng)
        if not len(points):
            return
        features = self.space.to_features(points)
        signal, noise = model.kernel_.k1, model.kernel_.k2.noise_level
        cross_covariance = signal(X, features)
        mean, best_loss = model.alpha_ @ cross_covariance, (y - noise * model.alpha_).min()
        whitened = solve_triangular(model.L_, cross_covariance, lower=True, check_finite=False)
        variance = 1 - (whitened**2).sum(axis=0)
        selector = PointSelector(self.space, history, points)
        for _ in points:
            index = selector.select_point(compute_expected_improvement(mean, variance, best_loss))
            yield points[index]
            # Condition on the predicted loss (kriging believer) to diversify the batch.
            best_loss = min(best_loss, mean[index])
            covariance = signal(features[[index]], features)[0] - whitened[:, index] @ whitened
            covariance /= np.sqrt(max(variance[index], 0) + noise)
            whitened, variance = np.vstack([whitened, covariance]), variance - covariance**2

    def _fit_surrogate(
        self, X: np.ndarray, y: np.ndarray, n_results: int
    ) -> GaussianProcessRegressor:
        if self._kernel is None:
            length_scales = np.full(X.shape[1], _LENGTH_SCALE)
            signal = Matern(length_scales, (0.02, 20), nu=2.5)
            self._kernel = signal + WhiteKernel(_NOISE, (1e-6, 1))
        retune = n_results >= _RETUNE_FACTOR * self._n_results_at_tuning
        optimizer = _optimize_kernel if retune else None
        model = GaussianProcessRegressor(self._kernel, optimizer=optimizer)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(X, y)
        if retune:
            self._kernel, self._n_results_at_tuning = model.kernel_, n_results
        return model


def _optimize_kernel(
    objective: Callable[..., Any], initial_theta: np.ndarray, bounds: np.ndarray
) -> Any:
    """Take a few L-BFGS-B steps from `initial_theta` toward the maximum a posteriori kernel."""
    n_lengths = len(initial_theta) - 1
    prior_mean = np.log([_LENGTH_SCALE] * n_lengths + [_NOISE])
    prior_std = np.array([_LENGTH_SCALE_STD] * n_lengths + [_NOISE_STD])

    def compute_loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(theta)
        z = (theta - prior_mean) / prior_std
        return value + z @ z / 2, gradient + z / prior_std

    options = {"maxfun": _MAX_TUNING_EVALUATIONS, "ftol": 1e-3}
    result = minimize(
        compute_loss, initial_theta, jac=True, bounds=bounds, method="L-BFGS-B", options=options
    )
    return result.x, result.fun
