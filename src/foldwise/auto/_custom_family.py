"""A user's estimator and search space, as a model family of one run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils import InputTags, get_tags

from foldwise._utils.formatting import quote_value
from foldwise._utils.keys import get_type_name
from foldwise.catalogue._family import AutoMLSpec, ModelFamily
from foldwise.errors import InputError
from foldwise.search._spaces import Categorical, SearchSpace

_TIME_EXPONENT = 1.5  # between a linear model's and a kernel method's
_SAMPLES_PER_BRANCH = 16  # to validate the parameter names of a space
_DRAW_COUNT = 200  # from a distribution that has no quantile function
_ESTIMATOR_TYPES = {"classification": ("classifier",), "regression": ("regressor", None)}


@dataclass(frozen=True, kw_only=True)
class CustomFamily(ModelFamily):
    """A family that is not in the registry.

    estimator : an unfitted clone of the user's estimator.
    branches : the alternatives of its search space. Empty if it has none.
    input_format : "matrix" for preprocessed features, "table" for a DataFrame with the original
        columns, or "text" for a Series of strings.
    """

    estimator: Any
    branches: Sequence[Mapping[str, Any]]
    input_format: str

    @classmethod
    def from_estimator(cls, name: str, estimator: Any, space: Any = None) -> CustomFamily:
        """Validate the arguments, and infer the preprocessing from the estimator's tags."""
        estimator = _clone_checked(name, estimator)
        steps = _list_steps(estimator)
        tags = [_get_input_tags(step) for step in steps]
        has_imputer = any(type(step).__name__.endswith("Imputer") for step in steps)
        allows_missing = has_imputer or all(step_tags.allow_nan for step_tags in tags)
        # A pipeline scales for itself, and the models that accept NaN are trees.
        needs_scaling = len(steps) == 1 and not allows_missing
        scaler = "min-max" if tags[0].positive_only else "standard"
        family = cls(
            name,
            needs_scaling=needs_scaling,
            allows_missing=allows_missing,
            suite=None,
            automl=AutoMLSpec(
                {},
                {"scale": (scaler if needs_scaling else None,)},
                accepts_sparse=tags[0].sparse,
                time_exponent=_TIME_EXPONENT,
            ),
            estimator=estimator,
            branches=_parse_space(name, space),
            input_format=_infer_input_format(estimator, tags[0]),
        )
        for params in family.sample_params(_SAMPLES_PER_BRANCH * len(family.branches), seed=0):
            family.build_estimator(params, seed=0)
        return family

    def check_task(self, task: str) -> None:
        estimator_type = get_tags(self.estimator).estimator_type
        if estimator_type not in (expected := _ESTIMATOR_TYPES[task]):
            raise InputError(
                f"The task is {task}, but {quote_value(self.name)} in include has "
                f"estimator_type={estimator_type!r}.",
                parameter="include",
                hint=f"Pass a {expected[0]}; a class declares that by inheriting from "
                f"{str(expected[0]).title()}Mixin before BaseEstimator.",
            )

    def sample_params(self, count: int, seed: int) -> list[dict[str, Any]]:
        if not self.branches:
            return []
        space = SearchSpace(self.branches)
        points = space.sample_latin_hypercube(count, np.random.default_rng(seed))
        return list(map(space.to_params, points))

    def build_estimator(self, params: Mapping[str, Any], seed: int) -> Any:
        """Return a clone with `params`, and with `seed` for each `random_state` that is None."""
        try:
            estimator = clone(self.estimator).set_params(**clone(dict(params), safe=False))
        except (ValueError, AttributeError) as error:
            cause = " ".join(str(error).split())
            message = f"The search space of {quote_value(self.name)} is invalid: {cause}"
            raise InputError(message, parameter="include") from None
        unseeded = [
            name
            for name, value in estimator.get_params().items()
            if value is None and name.rpartition("__")[2] == "random_state"
        ]
        return estimator.set_params(**dict.fromkeys(unseeded, seed)) if unseeded else estimator


def get_final_estimator(estimator: Any) -> Any:
    return _list_steps(estimator)[-1]


def _list_steps(estimator: Any) -> list[Any]:
    """Return the estimators of a possibly nested pipeline in order, or else `[estimator]`."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step is not None and not isinstance(step, str)]
    return [inner for step in steps for inner in _list_steps(step)] or [estimator]


def _iter_components(estimator: Any) -> Iterator[Any]:
    yield estimator
    yield from estimator.get_params().values()


def _clone_checked(name: str, estimator: Any) -> Any:
    """Return a clone of `estimator`, or raise if it does not follow scikit-learn's API."""
    label = f"{quote_value(name)} in include"
    try:
        cloned = clone(estimator)
        get_tags(cloned)
    except (TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"{label} is not a valid scikit-learn estimator: {' '.join(str(error).split())}",
            parameter="include",
        ) from None
    if not (hasattr(cloned, "fit") and hasattr(cloned, "predict")):
        hint = "To use a transformer, pass a Pipeline that ends in a model."
        raise InputError(f"{label} has no fit or no predict.", parameter="include", hint=hint)
    if "sklearn.FrozenEstimator" in map(get_type_name, _iter_components(cloned)):
        message = f"{label} contains a FrozenEstimator, which may have been fitted on test rows."
        raise InputError(message, parameter="include", hint="Pass the estimator that it wraps.")
    return cloned


def _get_input_tags(step: Any) -> InputTags:
    try:
        return get_tags(step).input_tags
    except AttributeError:  # A transformer need not inherit from BaseEstimator.
        return InputTags()


def _infer_input_format(estimator: Any, first_step_tags: InputTags) -> str:
    if first_step_tags.string and not first_step_tags.two_d_array:
        return "text"
    selects_columns = any(
        isinstance(part, ColumnTransformer) or get_type_name(part).startswith("skrub.")
        for part in _iter_components(estimator)
    )
    return "table" if selects_columns else "matrix"


def _parse_space(name: str, space: Any) -> list[Mapping[str, Any]]:
    if space is None or (isinstance(space, Mapping) and not space):
        return []
    branches = [space] if isinstance(space, Mapping) else space
    try:
        if isinstance(branches, list | tuple) and all(isinstance(b, Mapping) for b in branches):
            branches = [{k: _draw_if_needed(v) for k, v in branch.items()} for branch in branches]
        SearchSpace(branches)
    except InputError as error:
        message = f"The search space of {quote_value(name)} is invalid: {error}"
        raise InputError(message, parameter="include") from None
    return list(branches)


def _draw_if_needed(values: Any) -> Any:
    """Replace a distribution that has only `rvs` by a sample. A search needs its quantiles."""
    is_dimension = any(hasattr(values, name) for name in ("ppf", "decode", "prior"))
    if is_dimension or not hasattr(values, "rvs"):
        return values
    rng = np.random.RandomState(0)
    return Categorical([values.rvs(random_state=rng) for _ in range(_DRAW_COUNT)])
