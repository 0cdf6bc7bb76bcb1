"""The data of one fold, as passed to a preprocessing step or a model."""

import copy
from collections.abc import Callable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import reduce
from threading import Event
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._engine.cache import LRUCache, estimate_nbytes


class RunCancelled(BaseException):
    """The run was cancelled. Not an `Exception`, so it is never handled as a failed fit."""


class RowStructure(NamedTuple):
    """What an estimator that splits its training rows again must respect."""

    groups: Any = None  # of the training rows
    times: np.ndarray | None = None  # their indices, if the rows of the job are in time order


#: The structure of the fold that this thread is evaluating.
current_row_structure = ContextVar("current_row_structure", default=RowStructure())  # noqa: B039


class FoldOrigin(NamedTuple):
    """A fold's row indices in the full data. Valid until a fitted step transforms the fold."""

    X: Any
    train: np.ndarray
    queries: tuple[np.ndarray, ...]
    key: Hashable = ()  # distinguishes views of the full data, such as column subsets


@dataclass(frozen=True)
class Fold:
    """Training rows and query rows. Shared by many candidates, so it must not be modified.

    It excludes the test target, which therefore cannot leak into a fit.
    """

    X: Any
    y: Any
    queries: tuple[Any, ...]  # the test rows, then the training rows if they are scored
    sample_weight: Any = None  # for the final estimator
    seed: int = 0  # shared by all unseeded candidates on this fold
    origin: FoldOrigin | None = None
    key: tuple[Hashable, ...] = (0,)  # the split, then each applied step
    cache: LRUCache = field(default_factory=LRUCache)
    stop_event: Event = field(default_factory=Event)

    @property
    def query(self) -> Any:
        """The concatenation of `queries`."""
        if len(self.queries) == 1:
            return self.queries[0]
        return self.get_cached("query", lambda: stack_rows(self.queries))

    @property
    def nbytes(self) -> int:
        return estimate_nbytes((self.X, self.y, self.queries))

    def get_cached[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached for all groups on this fold if it fits the cache."""
        return self.cache.get((self.key, key), compute)

    def get_cached_across_folds[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, cached for all folds. It reads `origin.X` and must not fit to it."""
        assert self.origin is not None
        return self.cache.get((None, self.origin.key, key), compute)

    def with_step(self, step_key: Hashable, **changes: Any) -> Fold:
        """Return the output fold of a step, with new `X`, `queries` or `y`."""
        return replace(self, **{"origin": None, "key": (*self.key, step_key), **changes})

    def check_cancelled(self) -> None:
        """Raise `RunCancelled` if the run was cancelled."""
        if self.stop_event.is_set():
            raise RunCancelled


def copy_data(data: Any) -> Any:
    """Copy shared data for code that may modify it, such as any `fit` or `predict`."""
    if data is None:
        return None
    if isinstance(data, np.ndarray):
        return data.copy(order="K")
    if isinstance(data, list) and data and not isinstance(data[0], list | dict | np.ndarray):
        return data.copy()
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        import pandas as pd

        # Unlike `copy`, this preserves the memory layout, which affects the rounding of sums.
        return pd.concat([data, data.iloc[:0]])
    return data.copy() if sparse.issparse(data) else copy.deepcopy(data)


def stack_rows(parts: tuple[Any, ...]) -> Any:
    """Concatenate tables of the same type vertically."""
    first = parts[0]
    if isinstance(first, list):
        return [row for part in parts for row in part]
    if sparse.issparse(first):
        return sparse.vstack(parts, format="csr")
    if hasattr(first, "iloc"):
        import pandas as pd

        return pd.concat(parts)
    return reduce(type(first).vstack, parts) if hasattr(first, "vstack") else np.concatenate(parts)
