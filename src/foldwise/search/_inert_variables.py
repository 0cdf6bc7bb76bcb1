"""Detects parameters that have no effect under a category, such as `degree` with kernel="rbf"."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from foldwise._engine.cloning import clone_with_params
from foldwise._engine.evaluator import Evaluator
from foldwise._engine.planner import Planner
from foldwise.search._spaces import (
    Categorical,
    InertVariable,
    SearchSpace,
    list_positions,
    replace_positions,
)

_MAX_CATEGORIES = 12  # Larger categorical variables are not examined.


def find_inert_variables(
    evaluator: Evaluator, estimator: Any, space: SearchSpace
) -> list[InertVariable]:
    """Vary each variable around the center of `space`, and compare the planned candidates."""
    planner, rows = Planner(evaluator.job, evaluator.splits), {}

    def get_row(point: np.ndarray) -> int:
        if (key := point.tobytes()) not in rows:
            rows[key] = planner.add_candidate(clone_with_params(estimator, space.to_params(point)))
        return rows[key]

    inert_variables: list[InertVariable] = []
    for branch in list_positions(space.variables[0]):
        center = replace_positions(np.full(len(space), 0.5), 0, branch)
        for parent in np.flatnonzero(~np.isnan(_quantize_point(space, center))).tolist():
            if _is_string_categorical(space, parent):
                inert_variables += _find_inert_for_parent(space, center, parent, get_row)
    return inert_variables


def _find_inert_for_parent(
    space: SearchSpace, center: np.ndarray, parent: int, get_row: Callable[[np.ndarray], int]
) -> Iterator[InertVariable]:
    for index in set(range(1, len(space))) - {parent}:
        is_inert = {}
        for category in list_positions(space.variables[parent]):
            bounds = [replace_positions(center, [parent, index], [category, end]) for end in (0, 1)]
            low, high = (_quantize_point(space, point) for point in bounds)
            if low[index] < high[index]:
                is_inert[category] = get_row(low) == get_row(high)
        if not all(is_inert.values()):  # Otherwise `parent` is not the cause.
            for category in filter(is_inert.get, is_inert):
                yield InertVariable(index, parent, category)


def _is_string_categorical(space: SearchSpace, index: int) -> bool:
    dimension = space.variables[index].dimension
    if not isinstance(dimension, Categorical) or not 1 < dimension.size <= _MAX_CATEGORIES:
        return False
    return all(isinstance(value, str) for value in dimension.categories)


def _quantize_point(space: SearchSpace, point: np.ndarray) -> np.ndarray:
    return np.asarray(space.quantize(point[None])[0])
