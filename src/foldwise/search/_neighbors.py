"""Finds the neighbors of a trial: points that its fit can score without an additional fit."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from foldwise._engine.cloning import clone_with_params
from foldwise._engine.evaluator import Evaluator
from foldwise._engine.plan import ORDINARY_SOURCE
from foldwise._engine.planner import Planner, count_fits
from foldwise.search._spaces import (
    Categorical,
    SearchSpace,
    SpaceVariable,
    list_positions,
    replace_positions,
)

# An ensemble contains all smaller sizes. One decomposition or query serves a whole path.
_SIZE_PARAMS = ("n_estimators", "max_iter")
_PATH_PARAMS = ("n_neighbors", "alpha", "shrinkage", "reg_param", "var_smoothing")

# Each neighbor is still planned and scored, so a large range is reduced to a coarse grid.
_MAX_ENUMERATED, _N_GRID_STEPS = 32, 8


class _SliceKey(NamedTuple):
    """A variable index and the categorical positions under which its values may share a fit."""

    variable_index: int
    categories: Hashable


class NeighborFinder:
    """Finds neighbors with the planner, and disables a variable once its shortcut declines."""

    def __init__(self, evaluator: Evaluator, estimator: Any, space: SearchSpace) -> None:
        self._evaluator, self._estimator, self._space = evaluator, estimator, space
        names = [(variable.name or "").rpartition("__")[2] for variable in space.variables]
        self._size_indices = {index for index, name in enumerate(names) if name in _SIZE_PARAMS}
        # From n_neighbors >= n_train / 2, another algorithm is used, with a separate query.
        max_neighbors = min(split.n_train for split in evaluator.splits) // 2 - 1
        self._max_values = {
            index: max_neighbors for index, name in enumerate(names) if name == "n_neighbors"
        }
        self._variable_indices = [
            index
            for index, name in enumerate(names)
            if name in _SIZE_PARAMS + _PATH_PARAMS and _is_numeric(space.variables[index])
        ]
        if np.ndim(evaluator.job.y) != 1:
            self._variable_indices = []
        self._is_planned_shared: dict[_SliceKey, bool] = {}
        self._was_shared: dict[int, bool] = {}  # by variable, set after its first trial

    def find_neighbors(self, point: np.ndarray) -> list[np.ndarray]:
        """Return the points that can be scored from the fit of `point`."""
        for index in self._get_active_indices(point):
            if index in self._max_values and self._uses_hamming_metric(point):
                continue
            # Sharing a path depends on the preprocessed data, which may be sparse or singular, so
            # the first trials run without neighbors.
            if self._was_shared.get(index, index in self._size_indices):
                neighbors = [
                    replace_positions(point, index, position)
                    for position in self._list_neighbor_positions(index, point[index])
                ]
                if neighbors and self._shares_fit(point, index, neighbors[0]):
                    return neighbors
        return []

    def record_sharing(self, trials: Sequence[tuple[np.ndarray, Sequence[int]]]) -> None:
        """Record which `trials`, as (point, candidate indices), were served by a shortcut."""
        if not self._variable_indices:
            return
        evaluator = self._evaluator
        ordinary = set(evaluator.get_executed_plan().candidates.get(ORDINARY_SOURCE, ()))
        # Every failure ends in an ordinary fit.
        ordinary -= evaluator.results.get_failures().keys()
        shared = [ordinary.isdisjoint(candidates) for _, candidates in trials]
        # A resumed search skips these fits, so their outcome is stored in the checkpoint.
        trial_params = [evaluator.results.params[candidates[0]] for _, candidates in trials]
        shared = evaluator.replay_value((self._estimator, trial_params), shared)
        for (point, candidates), was_shared in zip(trials, shared, strict=True):
            for index in self._get_active_indices(point):
                if len(candidates) > 1 and not was_shared:
                    self._was_shared[index] = False
                elif was_shared:
                    self._was_shared.setdefault(index, True)

    def _uses_hamming_metric(self, point: np.ndarray) -> bool:
        """Hamming distances tie at every `k`, and each tie requires another query."""
        params = self._space.to_params(point)
        return any(name.endswith("metric") and params[name] == "hamming" for name in params)

    def _get_active_indices(self, point: np.ndarray) -> list[int]:
        return [index for index in self._variable_indices if not np.isnan(point[index])]

    def _list_neighbor_positions(self, index: int, trial_position: float) -> list[float]:
        variable = self._space.variables[index]
        dimension, is_size = variable.dimension, index in self._size_indices
        if dimension.size <= _MAX_ENUMERATED or isinstance(dimension, Categorical):
            positions = list_positions(variable)
        else:
            steps = np.arange(_N_GRID_STEPS) / _N_GRID_STEPS
            grid = trial_position * steps if is_size else (trial_position + steps[1:]) % 1
            positions = np.unique(dimension.quantize(grid)).tolist()
        value = dimension.decode(trial_position)
        max_value = value if is_size else self._max_values.get(index, np.inf)
        others = (
            (position, dimension.decode(position)) for position in positions if value <= max_value
        )
        return [position for position, other in others if other != value and other <= max_value]

    def _shares_fit(self, point: np.ndarray, index: int, neighbor: np.ndarray) -> bool:
        categories = replace_positions(point, index, 0)[self._space.is_categorical]
        key = _SliceKey(index, np.nan_to_num(categories, nan=-1).tobytes())
        if key not in self._is_planned_shared:
            pair = [self._space.to_params(point), self._space.to_params(neighbor)]
            n_fits = count_batch_fits(self._evaluator, self._estimator, pair)
            self._is_planned_shared[key] = n_fits == 1
        return self._is_planned_shared[key]


def count_batch_fits(
    evaluator: Evaluator, estimator: Any, grid: Iterable[Mapping[str, Any]]
) -> int:
    """Return the number of fits per fold if the candidates in `grid` run in one batch."""
    planner = Planner(evaluator.job, evaluator.splits)
    rows = {planner.add_candidate(clone_with_params(estimator, params)) for params in grid}
    return sum(map(count_fits, planner.make_groups(sorted(rows))))


def _is_numeric(variable: SpaceVariable) -> bool:
    dimension = variable.dimension
    if not isinstance(dimension, Categorical):
        return True
    return all(isinstance(value, int | float | np.number) for value in dimension.categories)
