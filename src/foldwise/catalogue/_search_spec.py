"""A family's pipeline and its default grid, adapted to a data set."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from foldwise._utils.formatting import quote_value
from foldwise._utils.logistic import convert_penalty
from foldwise._utils.public import set_module
from foldwise.catalogue._families import get_family
from foldwise.catalogue._family import Grid
from foldwise.catalogue._pipelines import TableAssembler
from foldwise.catalogue._preprocessing import MAX_ENCODED_WIDTH, StepContext
from foldwise.errors import InputError
from foldwise.tables import Problem

# All logistic regression solvers have the same optimum, so large tables use only one.
_MAX_ROWS_FOR_ALL_SOLVERS = 2000


@dataclass(frozen=True)
class SearchSpec:
    """The estimator and parameter grid to search for one family.

    estimator, grid : the arguments for `GridSearchCV`.
    prefix : the prefix of the final estimator's parameters in `grid`, such as "model__".
    """

    family: str
    estimator: BaseEstimator
    grid: dict[str, list[Any]]
    prefix: str

    def strip_prefix(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return `params` without `prefix` in the names: C for model__C."""
        return {name.removeprefix(self.prefix): value for name, value in params.items()}

    def with_params(self, params: Mapping[str, Any]) -> BaseEstimator:
        """Return an unfitted clone of `estimator` with `params` set."""
        return clone(self.estimator).set_params(**params)

    def has_param(self, name: str) -> bool:
        """Return whether `name` is a parameter of the final estimator or of the pipeline."""
        return name in self.model.get_params() or name in self.estimator.get_params()

    @property
    def model(self) -> BaseEstimator:
        """The final estimator."""
        return self.estimator.get_params()[self.prefix[:-2]] if self.prefix else self.estimator

    def resolve_path(self, name: str) -> str:
        """Return the pipeline path of parameter `name`, or raise `InputError` if it is unknown."""
        model_params = self.model.get_params()
        if self.has_param(name):
            return self.prefix + name if name in model_params else name
        hint = f"Use one of {', '.join(model_params)}."
        for match in difflib.get_close_matches(name, model_params | self.estimator.get_params(), 1):
            hint = f"Did you mean {match}?"
        message = f"Model {self.family} has no parameter {quote_value(name)}."
        raise InputError(message, parameter="axes", hint=hint)


@set_module("foldwise.catalogue")
def build_recipe(
    family: str,
    problem: Problem,
    *,
    seed: int | None = 1,
    preparation: Sequence[str] = (),
    axes: Grid | None = None,
) -> SearchSpec:
    """Return the pipeline and default grid of `family`, without candidates invalid for `problem`.

    `axes` replace or add grid entries, by estimator parameter ("C") or by pipeline path
    ("select__percentile"). An unknown name, or a family or step that does not support `problem`,
    raises `InputError`.
    """
    context = StepContext(problem.task, problem.schema, seed)
    assembler = TableAssembler(get_family(family, problem.task), context, preparation)
    _check_compatibility(family, assembler.stages.values(), problem)
    model = assembler.estimator_spec.build_estimator(seed)
    estimator = assembler.build_estimator(model)
    prefix = "model__" * isinstance(estimator, Pipeline)
    prefix += "regressor__" * ("target" in assembler.stages)
    grid = _adapt_grid(assembler, problem)
    grid |= {name: list(values) for name, values in (axes or {}).items()}
    if family == "logistic":
        grid = convert_penalty(grid, model.get_params(), invert_c_values)
    spec = SearchSpec(family, estimator, {}, prefix)
    return replace(spec, grid={spec.resolve_path(name): values for name, values in grid.items()})


def invert_c_values(values: Sequence[Any]) -> list[float]:
    if not all(isinstance(value, int | float) and value > 0 for value in values):
        raise InputError(f"C must be a positive number, got {quote_value(values)}.", parameter="C")
    return [1 / value for value in values]


def _check_compatibility(family: str, steps: Collection[str], problem: Problem) -> None:
    if "log-target" in steps and problem.y.min() <= -1:
        message = f"Step log-target needs a target above -1, got a minimum of {problem.y.min():g}."
        raise InputError(message, parameter="preparation", hint="Use power-target.")
    if problem.task != "classification":
        return
    counts = pd.Series(problem.y).value_counts()
    if family == "qda" and counts.iloc[-1] < 3:
        label = quote_value(counts.index[-1])
        message = f"Model qda needs at least 3 rows per class, but {label} has {counts.iloc[-1]}."
        raise InputError(message, parameter="family", hint="Use lda.")
    width = len(counts) * len(problem.schema.get_features("category"))
    if "target-encode" in steps and len(counts) > 2 and width > MAX_ENCODED_WIDTH:
        message = (
            f"Step target-encode would create {width:,} columns for {len(counts):,} classes, "
            f"and the limit is {MAX_ENCODED_WIDTH:,}."
        )
        raise InputError(message, parameter="preparation", hint="Use ordinal.")


def _adapt_grid(assembler: TableAssembler, problem: Problem) -> dict[str, list[Any]]:
    grid = {name: list(values) for name, values in assembler.estimator_spec.grid.items()}
    family, n_rows = assembler.family.name, len(problem.y)
    if family == "logistic":
        if assembler.is_sparse or n_rows > _MAX_ROWS_FOR_ALL_SOLVERS:
            grid["solver"] = ["lbfgs"]
        elif len(pd.unique(problem.y)) > 2:
            grid["solver"].remove("liblinear")
    elif family == "knn":
        grid["n_neighbors"] = [k for k in grid["n_neighbors"] if k <= n_rows // 2]
    elif family == "svc" and problem.task == "regression" and "target" not in assembler.stages:
        # SVR's C and epsilon are in the target's units, and the grid assumes a std of 1.
        target_scale = 10.0 ** round(np.log10(problem.y.std() or 1.0))
        grid["C"] = [float(f"{value * target_scale:g}") for value in grid["C"]]
        grid["epsilon"] = [float(f"{0.1 * target_scale:g}")]
    return grid
