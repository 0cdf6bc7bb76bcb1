"""Drop-in replacements for scikit-learn's grid and randomized searches."""

import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.model_selection import ParameterGrid, ParameterSampler

from foldwise._utils.public import set_module
from foldwise.search._base import SearchMixin


@set_module("foldwise")
class GridSearchCV(SearchMixin, model_selection.GridSearchCV):
    """Exhaustive search over a parameter grid, with the same scores as scikit-learn's.

    It has all the parameters and attributes of `sklearn.model_selection.GridSearchCV`, and these.

    Parameters
    ----------
    exact : bool, default=True
        With False, seeded models may take faster paths whose scores are those of another seed,
        or within the solver's tolerance.
    race : bool, default=False
        Eliminate significantly worse candidates after a few folds. Their other splits are NaN.
    time_limit : float, optional
        Seconds for the whole call, refit included.
    fit_timeout : float, optional
        Seconds after which a fit is killed. Its candidate gets `error_score`.
    memory_limit : int or str, optional
        Bytes, or a size such as "2GB", that a fit may add to its process before it is killed.
    checkpoint : path, optional
        A file that stores every completed result. The same call resumes from it.
    scheduler : str, optional
        The address of a Dask scheduler to run on.
    progress : bool or "auto", default="auto"
        Show a progress bar; with "auto", on a terminal or in a notebook.

    Attributes
    ----------
    plan_ : Plan
        The number of fits, which shortcuts served, and why others declined.
    failures_ : dict
        The cause for each failed candidate, by its index in `cv_results_`.
    """

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        exact: bool = True,
        race: bool = False,
        time_limit: float | None = None,
        fit_timeout: float | None = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        scheduler: str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self._store_init_params(locals())

    def _count_candidates(self) -> int:
        grids = ParameterGrid(self.param_grid).param_grid
        return sum(math.prod(map(len, grid.values())) for grid in grids)

    def _get_initial_candidates(self) -> Iterable[Mapping[str, Any]]:
        return ParameterGrid(self.param_grid)


@set_module("foldwise")
class RandomizedSearchCV(SearchMixin, model_selection.RandomizedSearchCV):
    """Randomized search over `n_iter` candidates, with the same draws and scores as scikit-learn's.

    It has all the parameters and attributes of `sklearn.model_selection.RandomizedSearchCV`.

    Parameters
    ----------
    param_distributions : dict or list of dicts
        As in scikit-learn. It may also hold `Real`, `Integer` and `Categorical`.
    exact, race, time_limit, fit_timeout, memory_limit, checkpoint, scheduler, progress
        As for `GridSearchCV`.

    Attributes
    ----------
    plan_, failures_
        As for `GridSearchCV`.
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Any,
        *,
        n_iter: int = 10,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        random_state: Any = None,
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        exact: bool = True,
        race: bool = False,
        time_limit: float | None = None,
        fit_timeout: float | None = None,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        scheduler: str | None = None,
        progress: bool | str = "auto",
    ) -> None:
        self._store_init_params(locals())

    def _count_candidates(self) -> int:
        return len(self._make_sampler())

    def _get_initial_candidates(self) -> Iterable[Mapping[str, Any]]:
        sampler = self._make_sampler()
        spaces = list(sampler.param_distributions)
        if not any(getattr(values, "when", None) for space in spaces for values in space.values()):
            return sampler
        from foldwise.search._spaces import drop_inactive_params

        return (drop_inactive_params(params, spaces) for params in sampler)

    def _make_sampler(self) -> ParameterSampler:
        return ParameterSampler(
            self.param_distributions, self.n_iter, random_state=self.random_state
        )


_DROP_IN_CLASSES = {
    model_selection.GridSearchCV: GridSearchCV,
    model_selection.RandomizedSearchCV: RandomizedSearchCV,
}


def get_drop_in_class(search: Any) -> Any:
    """Return foldwise's replacement for the class of `search`, or that class if there is none."""
    return _DROP_IN_CLASSES.get(type(search), type(search))
