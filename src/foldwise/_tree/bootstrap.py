"""Bootstrap samples that match those of `RandomState`."""

import numpy as np

from foldwise._tree.rng import draw_bootstrap_counts


class RowBootstrap:
    """Draws rows with replacement like `randint` or, given `proba`, like `choice`."""

    def __init__(self, n_rows: int, n_draws: int, proba: np.ndarray | None = None) -> None:
        self.n_rows, self.n_draws = n_rows, n_draws
        self._cdf, self._guide_table = np.empty(0), np.empty(0, np.int64)
        if proba is not None:
            self._cdf = proba.cumsum()
            self._cdf /= self._cdf[-1]
            # Start indices for the CDF search. A power of two makes the steps exact.
            n_steps = 2 << n_rows.bit_length()
            self._guide_table = self._cdf.searchsorted(np.arange(n_steps) / n_steps, side="right")

    def draw_counts(self, seeds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, per seed, the draw count of each row and the first seed that it generates."""
        return draw_bootstrap_counts(seeds, self.n_rows, self.n_draws, self._cdf, self._guide_table)


def draw_first_seeds(seeds: np.ndarray) -> np.ndarray:
    """Return `RandomState(seed).randint(SEED_LIMIT)` for each seed."""
    return RowBootstrap(0, 0).draw_counts(seeds)[1]
