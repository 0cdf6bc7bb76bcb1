"""The ask-and-tell loop around a strategy, with an initial design and deduplication."""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from pkgutil import resolve_name
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from foldwise.errors import InputError
from foldwise.search._samplers.base import Strategy, TrialHistory
from foldwise.search._spaces import SearchSpace, get_point_key

STRATEGIES = {
    "gp": "gaussian_process:GaussianProcessStrategy",
    "tpe": "optuna_adapter:TPEStrategy",
    "forest": "forest:ForestStrategy",
    "anneal": "annealing:AnnealingStrategy",
    "random": "random_search:RandomStrategy",
}
DEFAULT_STRATEGY = "gp"

_N_INITIAL = 8
_MAX_DUPLICATES = 24  # consecutive duplicates after which a source counts as exhausted


class Optimizer:
    """Minimizes over a space. The points are determined by `seed` and the sequence of calls.

    Parameters
    ----------
    strategy : str or optuna.samplers.BaseSampler
    n_initial : int, optional
        The number of Latin hypercube points that precede the strategy's proposals.
    """

    def __init__(
        self, space: SearchSpace, strategy: Any, seed: int, n_initial: int | None = None
    ) -> None:
        self.space, self.history = space, TrialHistory()
        self._rng = np.random.default_rng(seed)
        self.strategy = make_strategy(strategy, space, self._rng)
        n_initial = n_initial or max(_N_INITIAL, 2 * space.n_branches)
        self._initial_points: Iterator[np.ndarray] = iter(())
        if self.strategy.needs_initial_design:
            self._initial_points = iter(space.sample_latin_hypercube(n_initial, self._rng))
        self._reserved_keys: set[bytes] = set()

    def ask(self, n_points: int) -> list[np.ndarray]:
        """Return `n_points` new points, or fewer if the space is exhausted."""
        sources = (self._initial_points, self._iter_proposals(), self._iter_random_points())
        points = chain(*map(self._skip_duplicates, sources), self._iter_remaining_points())
        # One thread: the matrices are small, and their rounding must not depend on the machine.
        with _get_blas_controller().limit(limits=1):
            return list(islice(points, n_points))

    def tell(self, point: np.ndarray, loss: float) -> None:
        """Record the loss of `point`. A non-finite loss counts as a failure."""
        self.reserve_point(point)
        self.history.points.append(point)
        self.history.losses.append(loss if math.isfinite(loss) else math.inf)

    def reserve_point(self, point: np.ndarray) -> bool:
        """Exclude `point` from future proposals, and return whether it was new."""
        n_before = len(self._reserved_keys)
        self._reserved_keys.add(get_point_key(point))
        return len(self._reserved_keys) > n_before

    def _iter_proposals(self) -> Iterator[np.ndarray]:
        has_results = any(map(math.isfinite, self.history.losses)) and self.space.size > 1
        if has_results or not self.strategy.needs_initial_design:
            yield from self.strategy.propose_points(self.history)

    def _iter_random_points(self) -> Iterator[np.ndarray]:
        while True:
            yield from self.space.sample_points(_MAX_DUPLICATES, self._rng)

    def _iter_remaining_points(self) -> Iterator[np.ndarray]:
        """Enumerate a finite space, since random sampling is slow to find its last points."""
        while n_reserved := len(self._reserved_keys):
            yield from filter(self.reserve_point, self.space.iter_points(n_reserved + 1))
            if len(self._reserved_keys) == n_reserved:
                return

    def _skip_duplicates(self, points: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        n_duplicates = 0
        for point in points:
            if self.reserve_point(point):
                n_duplicates = 0
                yield point
            elif (n_duplicates := n_duplicates + 1) >= _MAX_DUPLICATES:
                return


def make_strategy(strategy: Any, space: SearchSpace, rng: np.random.Generator) -> Strategy:
    check_strategy(strategy)
    if isinstance(strategy, str):
        return resolve_name(f"{__package__}.{STRATEGIES[strategy]}")(space, rng)
    from foldwise.search._samplers.optuna_adapter import OptunaStrategy

    return OptunaStrategy(space, rng, strategy)


def is_optuna_sampler(strategy: Any) -> bool:
    """Return whether `strategy` is an Optuna sampler instance, without importing Optuna."""
    return hasattr(strategy, "sample_independent") and not isinstance(strategy, type)


def check_strategy(strategy: Any) -> None:
    is_name = isinstance(strategy, str) and strategy in STRATEGIES
    if not (is_name or is_optuna_sampler(strategy)):
        raise InputError(
            f"Unknown strategy {strategy!r}; use one of {', '.join(STRATEGIES)}, "
            "or an instance of an Optuna sampler.",
            parameter="strategy",
        )


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")
