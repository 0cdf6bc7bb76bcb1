"""The validated parameters of an AutoML run."""

import math
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.model_selection import check_cv

from foldwise._engine.job import Controls
from foldwise._utils.formatting import quote_value
from foldwise._utils.messages import format_parameter
from foldwise.auto._custom_family import CustomFamily
from foldwise.auto._include import ALL_FAMILIES, IncludedModels, parse_exclude, parse_include
from foldwise.auto._inputs import TrainingData
from foldwise.auto._optional import (
    EXPECTED_FAMILIES,
    describe_missing_library,
    find_unavailable_families,
)
from foldwise.catalogue._families import AUTOML_FAMILIES
from foldwise.catalogue._preprocessing import AUTOML_STEPS as STEPS
from foldwise.errors import InputError
from foldwise.evaluation._splitters import is_predefined, make_repeated_kfold
from foldwise.search._samplers import STRATEGIES

EVOLUTION = "evolution"

_MIN_SECONDS_FOR_WORKERS = 4.0  # Below this, worker startup dominates.
_MIN_FIT_TIMEOUT, _FIT_TIMEOUT_FRACTION = 5.0, 0.5


@dataclass(frozen=True)
class AutoMLSettings:
    """The parameters of `AutoClassifier`, with `random_state` drawn as `seed`."""

    seed: int
    time_limit: float | None = 60
    max_evals: int | None = None
    scoring: Any = None
    cv: Any = None
    include: Any = None
    exclude: Iterable[str] | None = None
    strategy: Any = "forest"
    meta_learning: bool = True
    ensemble_size: int = 12
    generations: int | None = None
    population_size: int = 24
    costs: Mapping[Any, float] | None = None
    elapsed_seconds: float = 0.0  # of time_limit, used by the caller
    limits: Controls = field(default_factory=Controls)

    def __post_init__(self) -> None:
        for name in ("max_evals", "generations", "ensemble_size", "population_size"):
            value, is_optional = getattr(self, name), name in ("max_evals", "generations")
            is_count = isinstance(value, Integral) and int(value) >= 1
            if not is_count and not (value is None and is_optional):
                message: object = (
                    t"{format_parameter(name)} must be an integer >= 1, got {value!r}."
                )
                raise InputError(message, parameter=name)
        if self.strategy not in (*STRATEGIES, EVOLUTION):
            names = ", ".join([*STRATEGIES, EVOLUTION])
            message = f"Unknown strategy {quote_value(self.strategy)}; use one of {names}."
            raise InputError(message, parameter="strategy")
        has_generations = self.generations and self.strategy == EVOLUTION
        if self.time_limit is None and self.max_evals is None and not has_generations:
            message = "With time_limit=None the search would never end."
            raise InputError(message, parameter="time_limit", hint="Also set max_evals.")
        for name in find_unavailable_families(self._requested_names & self._included.names):
            message = f"Cannot use the model {name}: {describe_missing_library(name)}"
            raise InputError(message, parameter="include")
        if self.custom_families:  # A user's estimator may hang, so it needs killable workers.
            object.__setattr__(self, "limits", replace(self.limits, fit_timeout=self._fit_timeout))

    @property
    def custom_families(self) -> dict[str, CustomFamily]:
        return self._included.custom_families

    @cached_property
    def _included(self) -> IncludedModels:
        return parse_include(self.include)

    @cached_property
    def allowed(self) -> frozenset[str]:
        """The requested families and steps, except families whose library is not installed."""
        return self._requested_names.difference(find_unavailable_families(self._requested_names))

    @property
    def notes(self) -> list[str]:
        """One sentence for each requested family of `EXPECTED_FAMILIES` whose library is absent."""
        return [
            f"The search ran without {name}, because {describe_missing_library(name)}"
            for name in find_unavailable_families(self._requested_names)
            if name in EXPECTED_FAMILIES
        ]

    @cached_property
    def _requested_names(self) -> frozenset[str]:
        """Including a family excludes the other families; a step, the others in its stage."""
        included, excluded = self._included.names, parse_exclude(self.exclude)
        stages = {STEPS[name].stage for name in included & STEPS.keys()}
        steps = {
            name for name, step in STEPS.items() if name in included or step.stage not in stages
        }
        families = set(included & AUTOML_FAMILIES.keys())
        if ALL_FAMILIES in included or not (families or self.custom_families):
            families = set(AUTOML_FAMILIES)
        return frozenset((families | steps | self.custom_families.keys()) - excluded)

    @property
    def required_steps(self) -> tuple[str, ...]:
        return tuple(sorted(self._included.names & STEPS.keys() & self.allowed))

    def reindex_splits(self, training: TrainingData) -> AutoMLSettings:
        """Reindex explicit splits after rows with a missing target were dropped."""
        rows, n_input_rows = training.problem.rows, training.n_input_rows
        if n_input_rows in (None, len(rows)) or not is_predefined(self.cv):
            return self
        input_rows = np.arange(n_input_rows or 0)
        splits = [
            tuple(np.flatnonzero(np.isin(rows, input_rows[indices])) for indices in pair)
            for pair in check_cv(self.cv).split()
        ]
        return replace(self, cv=splits)

    @property
    def run_in_process(self) -> bool:
        """Whether to fit in this process, where only early-stopped fits obey the deadline."""
        return not self.needs_workers and self.time_budget < _MIN_SECONDS_FOR_WORKERS

    @property
    def needs_workers(self) -> bool:
        return bool(self.limits.fit_timeout or self.limits.memory_limit or self.limits.scheduler)

    @property
    def time_budget(self) -> float:
        return (self.time_limit or math.inf) - self.elapsed_seconds

    @property
    def n_cores(self) -> int:
        return 1 if self.run_in_process else int(effective_n_jobs(self.limits.n_jobs))

    def make_controls(self, seconds: float, in_process: bool) -> Controls:
        """Return the engine's controls for work with a time limit of `seconds`."""
        if in_process:
            return replace(self.limits, n_jobs=1, time_limit=None)
        time_limit = max(seconds, 0.01) if math.isfinite(seconds) else None
        return replace(self.limits, time_limit=time_limit, fit_timeout=self._fit_timeout)

    @property
    def _fit_timeout(self) -> float | None:
        if self.limits.fit_timeout or not self.time_limit:
            return self.limits.fit_timeout
        return max(_MIN_FIT_TIMEOUT, _FIT_TIMEOUT_FRACTION * self.time_limit)

    def make_seeded_cv(self, cv: Any, classify: bool) -> Any:
        """Convert a fold count to a shuffled splitter, and seed an unseeded splitter."""
        if isinstance(cv, Integral):
            if int(cv) < 2:
                message = t"{format_parameter('cv')} must have at least 2 folds, got {cv}."
                raise InputError(message, parameter="cv")
            return make_repeated_kfold(int(cv), classify, self.seed)
        if getattr(cv, "random_state", 0) is None and getattr(cv, "shuffle", True):
            cv = deepcopy(cv)
            cv.random_state = self.seed
        return cv
