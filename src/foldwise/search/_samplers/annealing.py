"""Simulated annealing."""

from collections.abc import Iterator

import numpy as np

from foldwise.search._samplers.base import Strategy, TrialHistory

_COOLING_TRIALS = 15  # The step size halves after this many trials.
_BATCH_SIZE = 16


class AnnealingStrategy(Strategy):
    """Perturbs points sampled by rank. A lower temperature favors top ranks and small steps."""

    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        ranked = history.get_ranked_points()
        temperature = _COOLING_TRIALS / (_COOLING_TRIALS + len(history))
        radius = 0.25 * temperature
        while True:
            ranks = self.rng.geometric(1 - 0.8 * temperature, _BATCH_SIZE).clip(max=len(ranked)) - 1
            yield from self.space.perturb_points(ranked[ranks], radius, self.rng)
            radius = min(2 * radius, 1.0)  # All nearby points may be duplicates.
