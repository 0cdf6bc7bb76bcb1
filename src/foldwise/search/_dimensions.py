"""Numeric ranges and categorical choices for single parameters.

Each dimension is mapped to the unit interval, where a uniform draw follows its prior. `decode`
and `encode` convert between a position in that interval and a parameter value.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from numbers import Integral
from numbers import Real as Number
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from foldwise._utils.keys import freeze_value, get_type_name
from foldwise._utils.public import set_module
from foldwise.errors import InputError

Conditions = Mapping[str, Any] | None

_PRIORS = ("uniform", "log-uniform")
# Above this, adjacent integers have the same position on a log scale.
_MAX_INTEGER = 2**40
_QUANTILE_EPSILON = 1e-9  # The quantiles 0 and 1 are infinite for unbounded distributions.


class Dimension(ABC):
    """The set of values of one parameter."""

    #: The number of distinct values.
    size: float = math.inf

    def __init__(self, name: str | None = None, when: Conditions = None) -> None:
        if not isinstance(when, Mapping | None):
            raise InputError(f"when must be a dict such as {{'kernel': 'poly'}}, not {when!r}.")
        self.name, self.when = name, dict(when or {})

    @abstractmethod
    def decode(self, position: float) -> Any:
        """Return the value at a position in the unit interval."""

    @abstractmethod
    def encode(self, value: Any) -> float:
        """Return the position of a value."""

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        """Map all positions that decode to the same value to one canonical position."""
        return positions

    def get_position(self, index: int) -> float:
        """Return the position of the value at `index` in a finite dimension."""
        raise TypeError(f"{self!r} has infinitely many values")

    def rvs(self, random_state: Any = None) -> Any:
        """Draw a random value, as `RandomizedSearchCV` requires of a distribution."""
        return self.decode(check_random_state(random_state).uniform())

    def with_conditions(self, when: Conditions) -> Self:
        """Return a copy with the conditions `when`."""
        dimension = copy.copy(self)
        dimension.when = dict(when or {})
        return dimension

    def _format_repr(self, *arguments: str) -> str:
        keywords = [f"{key}={value!r}" for key in ("name", "when") if (value := getattr(self, key))]
        return f"{type(self).__name__}({', '.join([*arguments, *keywords])})"


class NumericDimension(Dimension):
    """Base class of `Real` and `Integer`: inclusive bounds on a linear or log scale."""

    _margin = 0.0  # extension of the encoded interval beyond each bound

    def __init__(
        self,
        low: float,
        high: float,
        prior: str = "uniform",
        base: int = 10,
        *,
        log: bool = False,
        transform: str | None = None,
        name: str | None = None,
        when: Conditions = None,
    ) -> None:
        super().__init__(name, when)
        if prior not in _PRIORS:
            raise InputError(f"prior must be 'uniform' or 'log-uniform', not {prior!r}.")
        self.low, self.high, self.log = low, high, log or prior == "log-uniform"
        if not (_is_number(low) and _is_number(high) and math.isfinite(high - low)):
            raise InputError(f"The bounds of {self!r} must be finite numbers.")
        if low > high:
            raise InputError(f"The bounds of {self!r} are reversed; low must be <= high.")
        if self.log and low <= 0:
            raise InputError(f"{self!r} has a log scale, which requires low > 0.")
        self._start = self._to_scale(low - self._margin)
        self._width = self._to_scale(high + self._margin) - self._start

    def __repr__(self) -> str:
        return self._format_repr(repr(self.low), repr(self.high), *["'log-uniform'"] * self.log)

    def encode(self, value: Any) -> float:
        if not (_is_number(value) and self.low <= value <= self.high):
            raise InputError(f"{value!r} is outside {self!r}.")
        return float(self._to_positions(np.array([value], dtype=float))[0])

    def _to_scale(self, values: Any) -> Any:
        return np.log(values) if self.log else values

    def _to_positions(self, values: np.ndarray) -> np.ndarray:
        return (self._to_scale(values) - self._start) / (self._width or 1.0)

    def _to_values(self, positions: Any) -> Any:
        scaled = self._start + positions * self._width
        return np.minimum(np.maximum(np.exp(scaled) if self.log else scaled, self.low), self.high)


@set_module("foldwise")
class Real(NumericDimension):
    """A real number from `low` to `high`.

    Parameters
    ----------
    low, high : float
        Inclusive bounds.
    prior : {"uniform", "log-uniform"}, default="uniform"
        With "log-uniform", the logarithm of the value is uniformly distributed.
    base, transform
        Ignored. Accepted for compatibility with scikit-optimize.
    log : bool, default=False
        Short for `prior="log-uniform"`.
    name : str, optional
        The name by which conditions refer to it in a list of dimensions for `minimize`.
    when : dict, optional
        Set this parameter only when others, which must be `Categorical`, have certain values:
        `{"kernel": "poly"}`, or `{"kernel": ["poly", "rbf"]}` for any of several.
    """

    @property
    def size(self) -> float:  # type: ignore[override]
        return math.inf if self._width else 1

    def decode(self, position: float) -> float:
        if position in (0, 1):  # exp(log(bound)) has rounding error.
            return float(self.high if position else self.low)
        return float(self._to_values(position))

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        return positions if self._width else np.zeros_like(positions)

    def get_position(self, index: int) -> float:
        return super().get_position(index) if self._width else 0.0


@set_module("foldwise")
class Integer(NumericDimension):
    """An integer from `low` to `high`.

    Parameters
    ----------
    low, high : int
        Inclusive bounds.
    prior, base, transform, log, name, when
        As for `Real`.
    """

    _margin = 0.5

    def __init__(self, low: int, high: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(low, high, *args, **kwargs)
        if low % 1 or high % 1:
            raise InputError(f"The bounds of {self!r} must be integers; otherwise use Real.")
        if max(-low, high) > _MAX_INTEGER:
            raise InputError(f"The bounds of {self!r} must be in [-2**40, 2**40]; or use Real.")
        self.low, self.high = int(low), int(high)
        self.size = self.high - self.low + 1

    def decode(self, position: float) -> int:
        return int(np.rint(self._to_values(position)))

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        return self._to_positions(np.rint(self._to_values(positions)))

    def get_position(self, index: int) -> float:
        return self.encode(self.low + index)


@set_module("foldwise")
class Categorical(Dimension):
    """An unordered choice among values of any type, including None, tuples and estimators.

    Parameters
    ----------
    categories : iterable
    prior : sequence of float, optional
        The sampling weight of each value.
    transform, name, when
        As for `Real`.
    """

    def __init__(
        self,
        categories: Iterable[Any],
        prior: Iterable[float] | None = None,
        *,
        transform: str | None = None,
        name: str | None = None,
        when: Conditions = None,
    ) -> None:
        super().__init__(name, when)
        if isinstance(categories, str | Mapping) or not _is_value_collection(categories):
            raise InputError(f"categories must be a list of values, not {categories!r}.")
        # Set order varies between processes, so sort to keep seeded searches reproducible.
        is_set = isinstance(categories, set | frozenset)
        values = sorted(categories, key=repr) if is_set else list(categories)
        if not values:
            raise InputError("categories is empty; it must contain at least one value.")
        weights = np.ones(len(values)) if prior is None else np.array(list(prior), dtype=float)
        if weights.shape != (len(values),) or not np.all((weights > 0) & np.isfinite(weights)):
            message = f"prior must have one positive weight for each of {len(values)} values"
            raise InputError(f"{message}, got {weights.tolist()}.", parameter="prior")
        first_indices: dict[Any, int] = {}
        unique_indices = [
            first_indices.setdefault(freeze_value(value), index)
            for index, value in enumerate(values)
        ]
        self.categories = tuple(values[index] for index in first_indices.values())
        self.size = len(self.categories)
        totals = np.bincount(unique_indices, weights)
        probabilities = totals[list(first_indices.values())] / weights.sum()
        self._upper_edges = probabilities.cumsum()
        self._midpoints = self._upper_edges - probabilities / 2

    def __repr__(self) -> str:
        return self._format_repr(repr(list(self.categories)))

    def get_indices(self, positions: Any) -> Any:
        """Return the index in `categories` of each position."""
        return self._upper_edges[:-1].searchsorted(positions, side="right")

    def decode(self, position: float) -> Any:
        return self.categories[self.get_indices(position)]

    def encode(self, value: Any) -> float:
        key = _get_comparison_key(value)
        for index, category in enumerate(self.categories):
            if category is value or _get_comparison_key(category) == key:
                return self.get_position(index)
        raise InputError(f"{value!r} is not among {list(self.categories)!r}.")

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        return self._midpoints[self.get_indices(positions)]

    def get_position(self, index: int) -> float:
        return float(self._midpoints[index])


class ScipyDimension(Dimension):
    """A SciPy distribution, encoded by its quantiles."""

    def __init__(self, distribution: Any) -> None:
        super().__init__()
        self.distribution, self._is_discrete = distribution, hasattr(distribution, "pmf")
        self._low, high = distribution.support()
        if not self._low <= high:
            raise InputError("The distribution has invalid parameters; are its bounds reversed?")
        if self._is_discrete:
            self.size = float(high - self._low + 1)

    def __repr__(self) -> str:
        return repr(self.distribution)

    def decode(self, position: float) -> Any:
        return (int if self._is_discrete else float)(self._to_values(position))

    def encode(self, value: Any) -> float:
        return float(self._to_positions(value))

    def quantize(self, positions: np.ndarray) -> np.ndarray:
        return self._to_positions(self._to_values(positions)) if self._is_discrete else positions

    def get_position(self, index: int) -> float:
        return self.encode(self._low + index)

    def _to_values(self, positions: Any) -> Any:
        return self.distribution.ppf(np.clip(positions, _QUANTILE_EPSILON, 1 - _QUANTILE_EPSILON))

    def _to_positions(self, values: Any) -> Any:
        offset = self.distribution.pmf(values) / 2 if self._is_discrete else 0
        return self.distribution.cdf(values) - offset


def as_dimension(spec: Any) -> Dimension:
    """Convert `(1, 5)`, `(1e-6, 100.0, "log-uniform")`, a list of values or a distribution."""
    if isinstance(spec, Dimension):
        return spec
    if (kind := get_type_name(spec)) == "skopt.Categorical":
        return Categorical(spec.categories, spec.prior, name=spec.name)
    if kind in ("skopt.Real", "skopt.Integer"):
        cls = Real if kind == "skopt.Real" else Integer
        return cls(spec.low, spec.high, spec.prior, name=spec.name)
    if hasattr(spec, "ppf") and hasattr(spec, "support"):
        return ScipyDimension(spec)
    if _is_range(spec):
        is_integer = all(isinstance(bound, Integral) for bound in spec[:2])
        return (Integer if is_integer else Real)(*spec)
    if isinstance(spec, range) and spec.step == 1 and spec:
        return Integer(spec.start, spec.stop - 1)
    if isinstance(spec, str | Mapping) or not _is_value_collection(spec):
        raise InputError(
            f"{spec!r} is not a valid dimension; pass (low, high), a list of values, "
            "a Real, Integer or Categorical, or a distribution from scipy.stats."
        )
    return Categorical(spec)


def is_member(value: Any, values: Iterable[Any]) -> bool:
    key = _get_comparison_key(value)
    return any(item is value or _get_comparison_key(item) == key for item in values)


def _is_range(spec: Any) -> bool:
    if not isinstance(spec, tuple | list) or not 2 <= len(spec) <= 4:
        return False
    if not all(map(_is_number, spec[:2])):
        return False
    if len(spec) == 2:
        return isinstance(spec, tuple)
    # In a tuple, any string after two numbers is a prior, so that a misspelled one raises.
    return isinstance(spec[2], str) and (isinstance(spec, tuple) or spec[2] in _PRIORS)


def _is_value_collection(value: Any) -> bool:
    return isinstance(value, Iterable) and not hasattr(value, "get_params")


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)


def _get_comparison_key(value: Any) -> Any:
    return freeze_value(value.item() if isinstance(value, np.generic) else value)
