"""The strategy interface and the trial history."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from foldwise.search._spaces import SearchSpace


@dataclass
class TrialHistory:
    """Evaluated points in order, and their losses. A failed trial has an infinite loss."""

    points: list[np.ndarray] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.losses)

    def get_ranked_points(self) -> np.ndarray:
        return np.array(self.points)[np.argsort(self.losses, kind="stable")]


class Strategy(ABC):
    """Proposes points. All randomness must come from `rng`, so that a search is reproducible."""

    #: Whether a Latin hypercube is evaluated before the first proposal.
    needs_initial_design = True

    def __init__(self, space: SearchSpace, rng: np.random.Generator) -> None:
        self.space, self.rng = space, rng

    @abstractmethod
    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        """Yield points for one batch, as many as the caller consumes.

        The caller skips duplicates, and falls back to random points if the iterator ends.
        """
