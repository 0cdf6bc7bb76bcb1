"""Builds a model family's search space for a data set, with overridden dimensions."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder

from foldwise._utils.logistic import convert_penalty
from foldwise.catalogue._families import get_family
from foldwise.catalogue._family import SpaceBranch, SpaceContext
from foldwise.catalogue._search_spec import SearchSpec, invert_c_values
from foldwise.search._dimensions import Categorical, Dimension, Real, as_dimension
from foldwise.search._spaces import add_prefix, as_list
from foldwise.tables import Problem


def build_space(
    spec: SearchSpec, problem: Problem, axes: Mapping[str, Any] | None = None
) -> list[SpaceBranch]:
    """Return the search space for `spec.estimator`, as a list of alternative branches.

    `axes` replace or add dimensions, with names as for `build_recipe` and values as for
    `BayesSearchCV`: `{"C": Real(1e-3, 100, log=True), "kernel": ["rbf"]}`. Dimensions whose
    conditions become unsatisfiable are dropped.
    """
    context = SpaceContext(
        params=spec.model.get_params(),
        is_classifier=is_classifier(spec.model),
        n_rows=len(problem.y),
        has_text=bool(problem.schema.get_features("text")),
        target_scale=10 * spec.grid.get(f"{spec.prefix}epsilon", [0.1])[0],
    )
    overrides = {name: as_dimension(values) for name, values in (axes or {}).items()}
    if spec.family == "logistic":
        overrides = convert_penalty(overrides, context.params, _invert_dimension)
    overrides = {spec.resolve_path(name): dimension for name, dimension in overrides.items()}
    if make_space := get_family(spec.family).space:
        space = add_prefix(make_space(context), spec.prefix)
    else:  # Fall back to the family's grid.
        space = {path: Categorical(values) for path, values in spec.grid.items()}
    branches = [_override_dimensions(space, overrides)]
    is_tabular_knn = spec.family == "knn" and not context.has_text
    if is_tabular_knn and (gower_params := _make_gower_params(spec.estimator.get_params())):
        fixed = gower_params | {f"{spec.prefix}metric": Categorical(["manhattan"])}
        if not overrides.keys() & fixed.keys():
            branches.append(_override_dimensions(space, fixed | overrides))
    return branches


def combine_spaces(
    spaces: Iterable[tuple[Any, Sequence[Mapping[str, Any]]]], step: str = "model"
) -> list[SpaceBranch]:
    """Combine (estimator, branches) pairs into one space whose `step` selects the estimator.

    The space is for a pipeline of the form `Pipeline([(step, estimator)])`.
    """
    return [
        {step: Categorical([estimator]), **add_prefix(branch, f"{step}__")}
        for estimator, branches in spaces
        for branch in branches
    ]


def _override_dimensions(space: SpaceBranch, overrides: SpaceBranch) -> SpaceBranch:
    """Replace dimensions, and restrict or drop those that are conditional on the replaced ones."""
    merged = dict(overrides)
    for name, dimension in space.items():
        when = {parent: as_list(values) for parent, values in dimension.when.items()}
        for parent in when.keys() & overrides.keys():
            categories = getattr(overrides[parent], "categories", ())
            when[parent] = [value for value in when[parent] if value in categories]
        if name not in overrides and all(when.values()):
            merged[name] = dimension.with_conditions(when)
    return merged


def _make_gower_params(params: Mapping[str, Any]) -> SpaceBranch:
    """Return preprocessing parameters under which Manhattan distance equals Gower distance.

    Numeric features are scaled by their range. Different categories differ in two one-hot columns,
    so a weight of 0.5 gives them a distance of 1.
    """
    numbers = params.get("columns__numbers")
    if numbers is None or not isinstance(params.get("columns__categories"), OneHotEncoder):
        return {}
    scaler = "columns__numbers__scale" if isinstance(numbers, Pipeline) else "columns__numbers"
    return {
        scaler: Categorical([MinMaxScaler()]),
        "columns__transformer_weights": Categorical([{"categories": 0.5}]),
    }


def _invert_dimension(dimension: Dimension) -> Dimension:
    values = getattr(dimension, "categories", None) or (dimension.decode(1), dimension.decode(0))
    inverses = invert_c_values(values)
    if isinstance(dimension, Categorical):
        return Categorical(inverses)
    return Real(inverses[0], inverses[1], log=True)
