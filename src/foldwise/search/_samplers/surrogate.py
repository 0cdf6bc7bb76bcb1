"""Training data, candidate pools and acquisition for the surrogate-based strategies."""

import numpy as np
from scipy.special import ndtr

from foldwise.search._samplers.base import TrialHistory
from foldwise.search._spaces import SearchSpace, get_point_key, list_positions

_MAX_TRAINING_POINTS = 200  # Bounds the cost of a proposal.
_MIN_CATEGORY_TRIALS = 10
_N_RANDOM, _N_LOCAL, _N_PARENTS = 256, 384, 6


def build_training_set(space: SearchSpace, history: TrialHistory) -> tuple[np.ndarray, np.ndarray]:
    """Return features and transformed losses, subsampled by rank if there are many points."""
    indices = np.argsort(history.losses, kind="stable")
    if len(indices) > _MAX_TRAINING_POINTS:
        half = _MAX_TRAINING_POINTS // 2
        indices = indices[np.r_[:half, np.linspace(half, len(indices) - 1, half, dtype=int)]]
    points, losses = np.array(history.points)[indices], np.array(history.losses)[indices]
    return space.to_features(points), _transform_losses(losses)


def sample_pool(space: SearchSpace, history: TrialHistory, rng: np.random.Generator) -> np.ndarray:
    """Draw untried points: uniformly, and at log-uniform radii around the best points."""
    best = history.get_ranked_points()[:_N_PARENTS]
    parents = best[(rng.geometric(0.4, _N_LOCAL) - 1) % len(best)]
    radii = np.exp(rng.uniform(np.log(0.01), np.log(0.3), _N_LOCAL))
    points = np.vstack(
        [space.sample_points(_N_RANDOM, rng), space.perturb_points(parents, radii, rng)]
    )
    if np.isinf(space.size):
        return points
    tried = set(map(get_point_key, history.points))
    untried = {key: point for point in points if (key := get_point_key(point)) not in tried}
    return np.array(list(untried.values())).reshape(-1, len(space))


class PointSelector:
    """Selects by acquisition value, with every second point from the least sampled category.

    This stops once each category has `_MIN_CATEGORY_TRIALS`. A category, such as an SVM kernel, can
    be optimal in only a small region, which a surrogate would not explore after two poor results.
    """

    def __init__(self, space: SearchSpace, history: TrialHistory, points: np.ndarray) -> None:
        tried = np.array(history.points)
        categories = [
            (index, position)
            for index in np.flatnonzero(space.is_categorical)
            for position in list_positions(space.variables[index])
        ]
        # Failures have more weight: a category that fails repeatedly is probably invalid.
        weights = np.where(np.isfinite(history.losses), 1, _MIN_CATEGORY_TRIALS // 3)
        self._counts = np.array([weights @ (tried[:, i] == position) for i, position in categories])
        self._has_category = np.array([points[:, i] == position for i, position in categories])
        self._n_trials, self._is_available = len(history), np.ones(len(points), dtype=bool)

    def select_point(self, acquisition: np.ndarray) -> int:
        """Return the index of the unselected point with the highest `acquisition`."""
        allowed = self._is_available
        is_possible = (self._has_category & allowed).any(axis=1)
        is_underexplored = is_possible & (self._counts < _MIN_CATEGORY_TRIALS)
        if self._n_trials % 2 and is_underexplored.any():
            category = np.where(is_underexplored, self._counts, np.inf).argmin()
            allowed = allowed & self._has_category[category]
        index = int(np.where(allowed, acquisition, -np.inf).argmax())
        self._counts += self._has_category[:, index]
        self._n_trials, self._is_available[index] = self._n_trials + 1, False
        return index


def compute_expected_improvement(
    mean: np.ndarray, variance: np.ndarray, best_loss: float
) -> np.ndarray:
    std = np.sqrt(np.maximum(variance, 1e-12))
    z = (best_loss - mean) / std
    return std * (z * ndtr(z) + np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi))


def _transform_losses(losses: np.ndarray) -> np.ndarray:
    """Standardize losses on a log scale, so that outliers do not compress the low losses."""
    finite = np.isfinite(losses)
    regrets = losses[finite] - losses[finite].min()
    scale = np.median(regrets[regrets > 0]) if regrets.any() else 1.0
    logs = np.log1p(regrets / scale)
    transformed = np.full(len(losses), logs.max() + 0.5)  # A failure is worse than any result.
    transformed[finite] = logs
    return (transformed - transformed.mean()) / (transformed.std() or 1.0)
