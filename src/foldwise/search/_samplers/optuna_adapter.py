"""Adapts Optuna samplers to the `Strategy` interface."""

import pickle
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from foldwise.search._samplers.base import Strategy, TrialHistory
from foldwise.search._samplers.serialization import serialize_sampler
from foldwise.search._spaces import (
    Categorical,
    Dimension,
    Integer,
    Real,
    SearchSpace,
    get_point_key,
)


class OptunaStrategy(Strategy):
    """Runs a copy of an Optuna sampler on a private study."""

    needs_initial_design = False

    def __init__(self, space: SearchSpace, rng: np.random.Generator, sampler: Any) -> None:
        super().__init__(space, rng)
        with _silence_optuna():
            self._study = optuna.create_study(sampler=pickle.loads(serialize_sampler(sampler)))
        # An exhausted sampler calls `stop`, which raises outside of `Study.optimize`.
        self._study.stop = lambda: None  # type: ignore[method-assign]
        self._parameters = [_OptunaParameter(space, index) for index in range(len(space))]
        self._pending_trials: dict[bytes, list[optuna.Trial]] = defaultdict(list)
        self._losses: dict[bytes, float] = {}
        self._n_recorded = 0

    def propose_points(self, history: TrialHistory) -> Iterator[np.ndarray]:
        with _silence_optuna():
            for index in range(self._n_recorded, len(history)):
                self._record_loss(history.points[index], history.losses[index])
        self._n_recorded = len(history)
        while True:
            with _silence_optuna():
                point = self._suggest_point()
            yield point

    def _suggest_point(self) -> np.ndarray:
        trial, point = self._study.ask(), np.full(len(self.space), np.nan)
        for index, variable in enumerate(self.space.variables):
            if variable.is_active(point):
                point[index] = self._parameters[index].suggest_position(trial)
        if (key := get_point_key(point)) in self._losses:
            self._study.tell(trial, self._losses[key])
        else:
            self._pending_trials[key].append(trial)
        return point

    def _record_loss(self, point: np.ndarray, loss: float) -> None:
        self._losses[get_point_key(point)] = loss
        trials = self._pending_trials.pop(get_point_key(point), [])
        for trial in trials:
            self._study.tell(trial, loss)
        if not trials:
            pairs = zip(self._parameters, point, strict=True)
            active = [
                (param, position)
                for param, position in pairs
                if param.has_multiple_values and not np.isnan(position)
            ]
            self._study.add_trial(
                optuna.trial.create_trial(
                    params={param.name: param.to_value(position) for param, position in active},
                    distributions={param.name: param.distribution for param, _ in active},
                    value=loss,
                )
            )


class TPEStrategy(OptunaStrategy):
    """Optuna's tree-structured Parzen estimator."""

    needs_initial_design = True

    def __init__(self, space: SearchSpace, rng: np.random.Generator) -> None:
        seed = int(rng.integers(2**31))
        with _silence_optuna():
            sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=1, constant_liar=True)
        super().__init__(space, rng, sampler)


class _OptunaParameter:
    """A variable as an Optuna parameter, with its own name and values if Optuna can store them."""

    def __init__(self, space: SearchSpace, index: int) -> None:
        name, self._dimension, _ = space.variables[index]
        self.name = name if name and space.n_branches == 1 else f"{index}:{name or 'alternative'}"
        self.has_multiple_values = self._dimension.size > 1
        self.distribution: Any = _make_distribution(self._dimension)

    def suggest_position(self, trial: optuna.Trial) -> float:
        dimension, distribution = self._dimension, self.distribution
        if not self.has_multiple_values:
            return dimension.get_position(0)
        if isinstance(dimension, Categorical):
            choice = trial.suggest_categorical(self.name, distribution.choices)
            return dimension.get_position(distribution.choices.index(choice))
        suggest = trial.suggest_int if isinstance(dimension, Integer) else trial.suggest_float
        value = suggest(self.name, distribution.low, distribution.high, log=distribution.log)
        if isinstance(dimension, Real | Integer):
            return dimension.encode(value)
        return float(dimension.quantize(np.array([value]))[0])

    def to_value(self, position: float) -> Any:
        if isinstance(self._dimension, Categorical):
            return self.distribution.choices[self._dimension.get_indices(position)]
        is_range = isinstance(self._dimension, Real | Integer)
        return self._dimension.decode(position) if is_range else float(position)


def _make_distribution(dimension: Dimension) -> Any:
    if isinstance(dimension, Integer):
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    if isinstance(dimension, Real):
        return FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    if not isinstance(dimension, Categorical):
        return FloatDistribution(0, 1)
    values = dimension.categories
    is_primitive = all(isinstance(value, str | int | float | None) for value in values)
    # Optuna looks up choices by equality, which conflates 1, 1.0 and True.
    is_distinct = is_primitive and len({value for value in values if value == value}) == len(values)
    return CategoricalDistribution(values if is_distinct else range(len(values)))


@contextmanager
def _silence_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(level)
