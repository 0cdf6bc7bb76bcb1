"""Expected improvement with a forest surrogate, for categorical or discontinuous objectives."""

from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import ExtraTreesRegressor

from foldwise.search._samplers.base import Strategy, TrialHistory
from foldwise.search._samplers.surrogate import (
    PointSelector,
    build_training_set,
    compute_expected_improvement,
    sample_pool,
)

_N_TREES, _N_SAMPLED_TREES = 24, 8


class ForestStrategy(Strategy):
    """Uses extra trees, with the variance across trees as the uncertainty."""

    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        X, y = build_training_set(self.space, history)
        points = sample_pool(self.space, history, self.rng)
        if not len(points):
            return
        seed = int(self.rng.integers(2**31))
        forest = ExtraTreesRegressor(_N_TREES, max_features=0.8, random_state=seed).fit(X, y)
        features = self.space.to_features(points).astype(np.float32)
        predictions = np.array([tree.predict(features, check_input=False) for tree in forest])
        selector = PointSelector(self.space, history, points)
        for _ in points:
            # A different subset of trees for each point diversifies the batch.
            subset = predictions[self.rng.choice(_N_TREES, _N_SAMPLED_TREES, replace=False)]
            mean, variance = subset.mean(axis=0), subset.var(axis=0)
            acquisition = compute_expected_improvement(mean, variance, y.min())
            yield points[selector.select_point(acquisition)]
