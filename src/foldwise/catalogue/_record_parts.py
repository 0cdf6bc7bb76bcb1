"""Constructors for the fields of the model registry's records."""

from math import inf
from typing import Any

from foldwise.catalogue._family import EstimatorSpec, Grid, SpaceContext
from foldwise.search._dimensions import Conditions, Integer, Real

NO_LIMITS = inf, inf, inf


def log_uniform(low: float, high: float, when: Conditions = None) -> Real:
    return Real(low, high, log=True, when=when)


def make_leaf_size_range(context: SpaceContext, max_size: int = 20) -> Integer:
    return Integer(1, max(1, min(max_size, context.n_rows // 10)), log=True)


def make_specs(
    prefix: str, grid: Grid | None = None, **params: Any
) -> tuple[EstimatorSpec, EstimatorSpec]:
    classifier = EstimatorSpec(f"{prefix}Classifier", grid or {}, params)
    return classifier, EstimatorSpec(f"{prefix}Regressor", grid or {}, params)
