"""One search over several families, so that score estimates account for the choice of family."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import Wording
from foldwise._utils.sklearn_private import check_params
from foldwise.catalogue._search_spec import SearchSpec, build_recipe
from foldwise.catalogue._spaces import build_space, combine_spaces
from foldwise.errors import InputError
from foldwise.search._spaces import Categorical, Dimension, Integer
from foldwise.tables import Problem

MODEL_STEP = "model"

_MAX_GRID_RANGE = 10_000  # the maximum size of an integer range in a grid
_AXES, _FAMILIES = Wording("axes", "--param"), Wording("families", "--model")


class ParamOverride(NamedTuple):
    """The values or range of a parameter, for one family or, with None, all that have it."""

    family: str | None
    name: str
    values: list[Any] | Dimension

    @property
    def is_enumerable(self) -> bool:
        """Whether a grid can enumerate its values."""
        if isinstance(self.values, Integer):
            return not self.values.log and self.values.size <= _MAX_GRID_RANGE
        return isinstance(self.values, list)


@dataclass(frozen=True)
class MultiFamilySpec:
    """The families to search, each with the axes that override its defaults."""

    problem: Problem
    specs: tuple[SearchSpec, ...]
    axes: tuple[Mapping[str, Any], ...]
    seed: int
    preparation: Sequence[str]

    @classmethod
    def from_families(
        cls,
        families: Sequence[str],
        problem: Problem,
        *,
        seed: int,
        preparation: Sequence[str] = (),
        axes: Sequence[ParamOverride] = (),
    ) -> MultiFamilySpec:
        """Assign `axes` to `families`. An axis that no family accepts raises `InputError`."""
        specs = [
            build_recipe(family, problem, seed=seed, preparation=preparation) for family in families
        ]
        family_axes: dict[str, dict[str, Any]] = {family: {} for family in families}
        for (_, name), count in Counter(axis[:2] for axis in axes).items():
            if count > 1:
                message = t"{_AXES} sets {quote_value(name)} twice."
                raise InputError(message, parameter="axes", hint="List all its values at once.")
        # An axis for one family overrides an axis for all.
        for axis in sorted(axes, key=lambda axis: axis.family is not None):
            for spec in _find_matching_specs(axis, specs):
                family_axes[spec.family][axis.name] = axis.values
        combined = cls(problem, tuple(specs), tuple(family_axes.values()), seed, preparation)
        for spec, overrides in zip(specs, combined.axes, strict=True):
            for name, values in overrides.items():
                combined._check_axis(spec.family, name, values)
        return combined

    @property
    def estimator(self) -> Pipeline:
        return Pipeline([(MODEL_STEP, self.specs[0].estimator)])

    def build_grids(self) -> list[dict[str, list[Any]]]:
        grids = []
        for spec, overrides in zip(self.specs, self.axes, strict=True):
            axes = {name: _enumerate_values(name, values) for name, values in overrides.items()}
            grid = self._rebuild_spec(spec.family, axes).grid
            prefixed = {f"{MODEL_STEP}__{name}": values for name, values in grid.items()}
            grids.append({MODEL_STEP: [spec.estimator], **prefixed})
        return grids

    def build_space(self) -> list[dict[str, Dimension]]:
        spaces = []
        for spec, overrides in zip(self.specs, self.axes, strict=True):
            axes = {
                name: Categorical(values) if isinstance(values, list) else values
                for name, values in overrides.items()
            }
            spaces.append((spec.estimator, build_space(spec, self.problem, axes)))
        return combine_spaces(spaces, MODEL_STEP)

    @cached_property
    def families(self) -> dict[str, tuple[str, str]]:
        """Each family's name and parameter prefix, by the `repr` of its estimator."""
        return {
            repr(spec.estimator): (spec.family, f"{MODEL_STEP}__{spec.prefix}")
            for spec in self.specs
        }

    def build_estimator(self, params: Mapping[str, Any]) -> Any:
        """Return the unfitted estimator of a candidate, without the enclosing pipeline."""
        return self.estimator.set_params(**clone(dict(params), safe=False))[MODEL_STEP]

    def _rebuild_spec(self, family: str, axes: Mapping[str, Sequence[Any]]) -> SearchSpec:
        return build_recipe(
            family, self.problem, seed=self.seed, preparation=self.preparation, axes=axes
        )

    def _check_axis(self, family: str, name: str, values: list[Any] | Dimension) -> None:
        """Raise `InputError` if none of `values` is valid. Otherwise only candidates fail."""
        samples = values if isinstance(values, list) else map(values.decode, (0.5, 0.0, 1.0))
        causes = []
        for value in samples:
            spec = self._rebuild_spec(family, {name: [value]})
            estimator = spec.with_params({path: axis[0] for path, axis in spec.grid.items()})
            components = [estimator, *estimator.get_params().values()]
            try:
                for component in components:
                    if hasattr(component, "get_params"):
                        check_params(component)
                return
            except ValueError as error:
                causes.append(str(error))
        hint = t"Use FAMILY.{name}=... to set it for one model." if self.specs[1:] else None
        message = f"Invalid {name} for model {family}: {causes[0].rstrip('.')}."
        raise InputError(message, parameter="axes", hint=hint or t"Change {_AXES}.")


def _find_matching_specs(axis: ParamOverride, specs: Sequence[SearchSpec]) -> list[SearchSpec]:
    names = ", ".join(spec.family for spec in specs)
    targeted = [spec for spec in specs if axis.family in (None, spec.family)]
    if not targeted:
        raise InputError(
            t"{_AXES} is for {quote_value(axis.family)}, which is not among the models ({names}).",
            parameter="axes",
            hint=t"Add it to {_FAMILIES}.",
        )
    matching = [spec for spec in targeted if spec.has_param(axis.name)]
    if not matching and len(targeted) > 1:
        raise InputError(
            f"None of {names} has a parameter {quote_value(axis.name)}.",
            parameter="axes",
            hint=t"Check its spelling, or add its model to {_FAMILIES}.",
        )
    # For a single family, `build_recipe` raises a more specific error.
    return matching or targeted


def _enumerate_values(name: str, values: list[Any] | Dimension) -> list[Any]:
    if isinstance(values, list):
        return values
    if isinstance(values, Integer) and ParamOverride(None, name, values).is_enumerable:
        return list(range(int(values.low), int(values.high) + 1))
    raise InputError(
        f"A grid cannot enumerate {name}={values!r}.",
        parameter="axes",
        hint=t"List its values, or use {Wording('BayesSearchCV', '--search bayes')}.",
    )
