"""Search spaces: named dimensions, conditions among them, and alternatives.

A space is a dict from parameter names to dimensions. A list of such dicts chooses one of them:

    [
        {"model": [SVC()], "model__C": Real(1e-2, 1e3, "log-uniform")},
        {"model": [RandomForestClassifier()], "model__n_estimators": (10, 500)},
    ]

A point is an array with a position in the unit interval for each variable, and NaN for those
that are inactive because their conditions do not hold.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from foldwise.errors import InputError
from foldwise.search._dimensions import (
    Categorical,
    Dimension,
    Integer,
    Real,
    as_dimension,
    is_member,
)

__all__ = [
    "Categorical",
    "Dimension",
    "Integer",
    "Real",
    "SearchSpace",
    "add_prefix",
    "as_dimension",
]

SpaceSpec = Mapping[str, Any] | Sequence[Mapping[str, Any]]


class SpaceVariable(NamedTuple):
    """A dimension with its name and conditions. The root, which selects a branch, has no name."""

    name: str | None
    dimension: Dimension
    conditions: tuple[tuple[int, tuple[float, ...]], ...]  # (earlier variable, allowed positions)

    def is_active(self, points: np.ndarray) -> np.ndarray:
        active = np.ones(points.shape[:-1], dtype=bool)
        for parent, allowed in self.conditions:
            active &= (points[..., parent, None] == allowed).any(axis=-1)
        return active


class InertVariable(NamedTuple):
    """A variable that is active but has no effect while `parent` is at `position`."""

    variable_index: int
    parent: int
    position: float


class SearchSpace:
    """A validated search space whose points are arrays of positions in the unit interval."""

    def __init__(self, spec: SpaceSpec) -> None:
        branches = [spec] if isinstance(spec, Mapping) else spec
        if not isinstance(branches, Sequence) or not all(isinstance(b, Mapping) for b in branches):
            raise InputError(
                "A search space must be a dict of dimensions by name, or a list of such dicts, "
                f"not {spec!r}."
            )
        if not branches:
            raise InputError(
                "The search space is an empty list; pass a dict of dimensions by name."
            )
        self.n_branches = len(branches)
        self.inert_variables: list[InertVariable] = []
        root = Categorical(range(len(branches)))
        self.variables = [SpaceVariable(None, root, ())]
        for index, branch in enumerate(branches):
            self._add_branch(branch, root.get_position(index))
        dimensions = [variable.dimension for variable in self.variables]
        self.is_categorical = np.array([isinstance(d, Categorical) for d in dimensions])

    def __len__(self) -> int:
        return len(self.variables)

    @cached_property
    def size(self) -> float:
        """The number of distinct points."""
        return sum(
            math.prod(float(self.variables[index].dimension.size) for index in free_indices)
            for _, free_indices in self.list_subspaces()
        )

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        """Convert rows of arbitrary positions to valid points."""
        points = np.clip(positions, 0, 1)
        for index, variable in enumerate(self.variables):
            snapped = variable.dimension.quantize(points[:, index])
            points[:, index] = np.where(variable.is_active(points), snapped, np.nan)
        return points

    def sample_points(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Draw points independently."""
        return self.quantize(rng.random((n_points, len(self))))

    def sample_latin_hypercube(self, n_points: int, rng: np.random.Generator) -> np.ndarray:
        """Draw points that are stratified along each dimension."""
        strata = rng.random((n_points, len(self))).argsort(axis=0)
        return self.quantize((strata + rng.random(strata.shape)) / n_points)

    def perturb_points(
        self, points: np.ndarray, radius: Any, rng: np.random.Generator
    ) -> np.ndarray:
        """Add noise of scale `radius`. Categories are resampled more often as it grows."""
        radius = np.reshape(radius, (-1, 1))
        shifted = points + radius * rng.normal(size=points.shape) * ~self.is_categorical
        is_resampled = np.isnan(points) | (
            self.is_categorical & (rng.random(points.shape) < radius + 0.1)
        )
        return self.quantize(np.where(is_resampled, rng.random(points.shape), shifted))

    def to_features(self, points: np.ndarray) -> np.ndarray:
        """Encode points for a regressor: one column per numeric variable and per category."""
        columns, points = [np.zeros((len(points), 0))], points.copy()
        # Otherwise the constant scores along an inert variable would mask its effect elsewhere.
        for variable_index, parent, position in self.inert_variables:
            points[points[:, parent] == position, variable_index] = np.nan
        for variable, positions in zip(self.variables, points.T[..., None], strict=True):
            if variable.dimension.size == 1:
                continue
            if isinstance(variable.dimension, Categorical):
                columns.append((positions == list_positions(variable)) / 2)
            else:
                columns.append(np.nan_to_num(positions, nan=0.5))
        return np.hstack(columns)

    def to_params(self, point: np.ndarray) -> dict[str, Any]:
        """Return the values of a point's active parameters."""
        return {
            name: dimension.decode(position)
            for (name, dimension, _), position in zip(self.variables, point.tolist(), strict=True)
            if name is not None and not math.isnan(position)
        }

    def list_subspaces(self) -> list[tuple[np.ndarray, list[int]]]:
        """Return each assignment of the parent variables, with the other active indices."""
        parents = {parent for variable in self.variables for parent, _ in variable.conditions}
        subspaces: list[tuple[np.ndarray, list[int]]] = [(np.full(len(self), np.nan), [])]
        for index, variable in enumerate(self.variables):
            expanded = []
            for point, free_indices in subspaces:
                if not variable.is_active(point):
                    expanded.append((point, free_indices))
                elif index not in parents:
                    expanded.append((point, [*free_indices, index]))
                else:
                    expanded += [
                        (replace_positions(point, index, position), free_indices)
                        for position in list_positions(variable)
                    ]
            subspaces = expanded
        return subspaces

    def iter_points(self, max_values: int) -> Iterator[np.ndarray]:
        """Yield the points of the finite subspaces, using up to `max_values` per variable."""
        for point, free_indices in self.list_subspaces():
            variables = [self.variables[index] for index in free_indices]
            if all(math.isfinite(variable.dimension.size) for variable in variables):
                axes = [list_positions(variable, max_values) for variable in variables]
                for positions in product(*axes):
                    yield replace_positions(point, free_indices, positions)

    def _add_branch(self, branch: Mapping[str, Any], position: float) -> None:
        dimensions = {name: _parse_dimension(name, spec) for name, spec in branch.items()}
        indices: dict[str, int] = {}
        for name in _sort_topologically(dimensions):
            conditions: list[tuple[int, tuple[float, ...]]] = [(0, (position,))]
            for parent, required in dimensions[name].when.items():
                allowed = _encode_condition(name, dimensions[parent], required)
                conditions.append((indices[parent], allowed))
            indices[name] = len(self.variables)
            self.variables.append(SpaceVariable(name, dimensions[name], tuple(conditions)))


def replace_positions(point: np.ndarray, indices: Any, positions: Any) -> np.ndarray:
    """Return a copy of `point` with `positions` at `indices`."""
    result = point.copy()
    result[indices] = positions
    return result


def get_point_key(point: np.ndarray) -> bytes:
    """Return a hashable key that is equal for equal points."""
    return np.where(np.isnan(point), -1.0, point.round(14) + 0.0).tobytes()


def list_positions(variable: SpaceVariable, max_values: float = math.inf) -> list[float]:
    """Return the positions of the first `max_values` values of a finite variable."""
    dimension = variable.dimension
    return [dimension.get_position(index) for index in range(int(min(dimension.size, max_values)))]


def add_prefix(space: Mapping[str, Any], prefix: str) -> dict[str, Dimension]:
    """Prepend `prefix`, such as "model__", to every name in `space` and in its conditions."""
    dimensions = {name: _parse_dimension(name, spec) for name, spec in space.items()}
    return {
        prefix + name: dimension.with_conditions(
            {prefix + parent: values for parent, values in dimension.when.items()}
        )
        for name, dimension in dimensions.items()
    }


def drop_inactive_params(params: Mapping[str, Any], spaces: Sequence[Mapping[str, Any]]) -> Any:
    """Return `params`, drawn from one of `spaces`, without those whose conditions fail."""
    space = next(branch for branch in spaces if branch.keys() == params.keys())

    def is_active(name: str) -> bool:
        conditions = getattr(space[name], "when", {})
        if unknown := conditions.keys() - space.keys():
            raise InputError(f"{name} depends on {min(unknown)!r}, which must be in the same dict.")
        return all(
            is_member(params[parent], as_list(required)) and is_active(parent)
            for parent, required in conditions.items()
        )

    return {name: value for name, value in params.items() if is_active(name)}


def as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | set) else [values]


def _parse_dimension(name: Any, spec: Any) -> Dimension:
    if not isinstance(name, str):
        raise InputError(f"A parameter name must be a string, not {name!r}.")
    try:
        return as_dimension(spec)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _sort_topologically(dimensions: Mapping[str, Dimension]) -> list[str]:
    for name, dimension in dimensions.items():
        for parent in dimension.when:
            if not isinstance(dimensions.get(parent), Categorical):
                raise InputError(
                    f"{name} depends on {parent!r}, which must be a Categorical or a list in the "
                    "same dict."
                )
    # Sorted, so that seeded searches do not depend on dict order.
    graph = {name: sorted(dimensions[name].when) for name in sorted(dimensions)}
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = " and ".join(dict.fromkeys(error.args[1]))
        raise InputError(f"The conditions of {cycle} form a cycle; remove one.") from None


def _encode_condition(name: str, parent: Dimension, required: Any) -> tuple[float, ...]:
    try:
        return tuple(map(parent.encode, as_list(required)))
    except InputError as error:
        raise InputError(f"The condition of {name} is unsatisfiable: {error}") from None
