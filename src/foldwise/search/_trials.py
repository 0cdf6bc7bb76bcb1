"""Runs batches of trials, and their neighbors, for one search space."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from foldwise._engine.cloning import clone_with_params
from foldwise._engine.evaluator import Evaluator
from foldwise._engine.results import ResultStore
from foldwise.errors import InputError
from foldwise.search._neighbors import NeighborFinder
from foldwise.search._samplers import Optimizer
from foldwise.search._spaces import Categorical, SearchSpace, list_positions, replace_positions


class TrialRunner:
    """Adds an optimizer's points to the evaluator, and reports their losses in proposal order."""

    def __init__(
        self, evaluator: Evaluator, estimator: Any, optimizer: Optimizer, use_neighbors: bool
    ) -> None:
        self._evaluator, self._estimator, self._optimizer = evaluator, estimator, optimizer
        space = optimizer.space
        self._finder = NeighborFinder(evaluator, estimator, space) if use_neighbors else None
        self._batch: list[tuple[list[np.ndarray], range]] = []

    def add_batch(self, n_trials: int) -> list[int]:
        """Add up to `n_trials` trials, each followed by its neighbors, and return their indices."""
        evaluator, optimizer = self._evaluator, self._optimizer
        groups = [[point, *self._reserve_neighbors(point)] for point in optimizer.ask(n_trials)]
        grid = [optimizer.space.to_params(point) for group in groups for point in group]
        remaining = evaluator.add_candidates(self._estimator, grid)
        self._batch = []
        for group in groups:
            if remaining:  # A time limit can truncate the batch.
                self._batch.append((group, remaining[: len(group)]))
                remaining = remaining[len(group) :]
        return [candidates[0] for _, candidates in self._batch]

    def report_losses(self) -> None:
        """Report each trial's loss to the optimizer, and its best neighbor's if that is lower."""
        losses = compute_losses(self._evaluator.results, self._evaluator.monitor.metric)
        for group, candidates in self._batch:
            best = int(np.nan_to_num(losses[candidates], nan=np.inf).argmin())
            for index in dict.fromkeys([0, best]):
                self._optimizer.tell(group[index], losses[candidates[index]])
        if self._finder:
            self._finder.record_sharing([(group[0], indices) for group, indices in self._batch])

    def _reserve_neighbors(self, point: np.ndarray) -> list[np.ndarray]:
        neighbors = self._finder.find_neighbors(point) if self._finder else []
        return list(filter(self._optimizer.reserve_point, neighbors))


def compute_losses(results: ResultStore, metric: str | None) -> np.ndarray:
    """Return the negated mean scores, with NaN for failures regardless of `error_score`.

    The mean of an eliminated candidate is corrected by the incumbent's deviation on the same folds.
    """
    means, incumbent = results.get_partial_means(metric), results.get_best_candidate(metric)
    if incumbent is not None:
        done, best_scores = results.done, results.get_test_scores(metric)[incumbent]
        with np.errstate(invalid="ignore", divide="ignore"):
            partial_means = np.where(done, best_scores, 0).sum(axis=1) / done.sum(axis=1)
            fold_bias = partial_means - best_scores.mean()
        means = np.where(done.all(axis=1), means, means - fold_bias)
    return -means


def check_param_names(estimator: Any, space: SearchSpace) -> None:
    """Raise `InputError` if a point of `space` sets a parameter that its estimator lacks."""
    for subspace, free_indices in space.list_subspaces():
        point = replace_positions(subspace, free_indices, 0.5)
        points = [point] + [
            replace_positions(point, index, position)
            for index in free_indices
            if _selects_estimator(space, index)
            for position in list_positions(space.variables[index])
        ]
        for variant in points:
            _check_candidate(estimator, space.to_params(variant))


def _selects_estimator(space: SearchSpace, index: int) -> bool:
    name, dimension, _ = space.variables[index]
    has_nested_params = any((other.name or "").startswith(f"{name}__") for other in space.variables)
    return has_nested_params and isinstance(dimension, Categorical)


def _check_candidate(estimator: Any, params: Mapping[str, Any]) -> None:
    try:
        clone_with_params(estimator, params)
    except (ValueError, AttributeError) as error:  # The latter for a parameter of "passthrough".
        raise InputError(
            f"Invalid parameter in the search space: {' '.join(str(error).split()).rstrip('.')}.",
            parameter="search_spaces",
            hint="Correct the name, or make it conditional with when=.",
        ) from None
