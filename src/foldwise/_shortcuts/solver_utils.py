"""Seeds and convergence warnings for the reimplemented solvers."""

import warnings
from collections.abc import Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from foldwise._engine.protocol import UnsupportedError

#: Whether this is scikit-learn 1.9, whose solvers weight and order some sums differently.
IS_LEGACY_SKLEARN = sklearn.__version__.startswith("1.9.")


@lru_cache(maxsize=256)
def draw_solver_seed(random_state: int | None, fold_seed: int, low: int) -> int:
    """Return the seed that scikit-learn would pass to its solver."""
    seed = fold_seed if random_state is None else random_state
    return int(np.random.RandomState(seed).randint(low, 2**31 - 1))


def require_seed(params: Mapping[str, Any]) -> None:
    if not isinstance(params["random_state"], Integral | None):
        raise UnsupportedError("random_state is neither an integer nor None")


def warn_unconverged(solver: str, max_iter: int) -> None:
    message = f"{solver} did not converge in {max_iter} iterations. Increase max_iter or scale X."
    warnings.warn(message, ConvergenceWarning, stacklevel=2)
