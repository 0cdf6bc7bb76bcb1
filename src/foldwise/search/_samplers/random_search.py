"""Random search."""

from collections.abc import Iterator

import numpy as np

from foldwise.search._samplers.base import Strategy, TrialHistory


class RandomStrategy(Strategy):
    """Samples from the priors, ignoring the history."""

    needs_initial_design = False

    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        while True:
            yield from self.space.sample_points(64, self.rng)
