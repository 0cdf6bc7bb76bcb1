"""Black-box minimization with the search strategies."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.search._samplers import DEFAULT_STRATEGY, Optimizer
from foldwise.search._spaces import SearchSpace, as_dimension

Callback = Callable[["Minimum"], Any]


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class Minimum:
    """The best point found, and the history.

    Attributes
    ----------
    x, fun
        The best point and its value.
    x_iters, func_vals
        Every point in the order tried, and its value: NaN where the objective failed.
    """

    x: Any
    fun: float
    x_iters: list[Any]
    func_vals: np.ndarray

    @classmethod
    def from_history(cls, points: Sequence[Any], values: Sequence[float]) -> Minimum:
        func_vals = np.array(values, dtype=float)
        best = int(np.where(np.isfinite(func_vals), func_vals, np.inf).argmin())
        return cls(points[best], float(func_vals[best]), list(points), func_vals)

    def __repr__(self) -> str:
        return f"Minimum(x={self.x!r}, fun={self.fun:.6g}) after {len(self.x_iters)} calls"


def minimize(
    objective: Callable[[Any], float],
    space: Any,
    n_calls: int = 50,
    *,
    strategy: Any = DEFAULT_STRATEGY,
    n_initial_points: int | None = None,
    random_state: Any = None,
    callback: Callback | Sequence[Callback] | None = None,
) -> Minimum:
    """Minimize a function over a search space, evaluating each point at most once.

    Parameters
    ----------
    objective : callable
        Takes a point and returns a number. If it raises, or returns NaN or infinity, the point
        has failed: the search continues, avoids that region, and warns at the end.
    space : list of dimensions, dict, or list of dicts
        With a list of dimensions, such as `[(-5.0, 10.0), (0.0, 15.0)]`, a point is a list of
        values. Otherwise it is a space as for `BayesSearchCV`, and a point is a dict.
    n_calls : int, default=50
        The maximum number of evaluations. A finite space may be exhausted earlier.
    strategy : {"gp", "tpe", "forest", "anneal", "random"} or an Optuna sampler, default="gp"
    n_initial_points : int, optional
        The number of Latin hypercube points evaluated first. By default 8.
    random_state : int or RandomState, optional
        Without it the seed comes from NumPy's global generator.
    callback : callable or list of callables, optional
        Gets the result so far after each call. If it returns True, the search stops.

    Returns
    -------
    Minimum
        The best point `x` and its value `fun`, and the history in `x_iters` and `func_vals`.
    """
    check_positive_int("n_calls", n_calls)
    if n_initial_points is not None:
        check_positive_int("n_initial_points", n_initial_points)
    if not callable(objective):
        raise InputError(f"objective must be callable, not {objective!r}.", parameter="objective")
    search_space, names = _parse_space(space)
    optimizer = Optimizer(search_space, strategy, draw_seed(random_state), n_initial_points)

    def to_argument(point: np.ndarray) -> Any:
        params = search_space.to_params(point)
        return params if names is None else [params.get(name) for name in names]

    points: list[Any] = []
    values: list[float] = []
    errors: list[Exception] = []
    while len(points) < n_calls and (proposals := optimizer.ask(1)):
        points.append(to_argument(proposals[0]))
        # It may mutate its argument.
        values.append(_call_objective(objective, to_argument(proposals[0]), errors))
        optimizer.tell(proposals[0], values[-1])
        if callback and run_callbacks(callback, Minimum.from_history(points, values)):
            break
    _report_failures(values, errors)
    return Minimum.from_history(points, values)


def run_callbacks(callback: Callback | Sequence[Callback], result: Minimum) -> bool:
    """Call every callback, and return whether any requested a stop by returning True."""
    stop_flags = [function(result) for function in ([callback] if callable(callback) else callback)]
    return any(stop_flags)


def draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


def check_positive_int(name: str, count: Any) -> None:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < 1:
        raise InputError(f"{name} must be a positive integer, not {count!r}.", parameter=name)


def _parse_space(space: Any) -> tuple[SearchSpace, list[str] | None]:
    """Return the space and, if its points are lists, the names of their values in order."""
    if not isinstance(space, list | tuple) or all(isinstance(spec, Mapping) for spec in space):
        return SearchSpace(space), None
    dimensions = [as_dimension(spec) for spec in space]
    names = [dimension.name or f"x{index}" for index, dimension in enumerate(dimensions)]
    if len(set(names)) < len(names):
        raise InputError(f"Dimension names must be unique, got {names}.")
    return SearchSpace(dict(zip(names, dimensions, strict=True))), names


def _call_objective(objective: Callable[[Any], Any], point: Any, errors: list[Exception]) -> float:
    try:
        value = objective(point)
    except Exception as error:
        if not errors:  # Tracebacks reference the objective's data, so keep only the first.
            errors.append(error)
        return math.nan
    try:
        return float(np.asarray(value).item())
    except TypeError, ValueError:
        raise InputError(f"The objective must return one number, not {value!r}.") from None


def _report_failures(values: Sequence[float], errors: Sequence[Exception]) -> None:
    n_failed = len(values) - int(np.isfinite(values).sum())
    first_error = errors[0] if errors else None
    cause = f"the first error was {first_error!r}" if errors else "their values were not finite"
    if n_failed == len(values):
        raise InputError(f"All {n_failed} calls of the objective failed; {cause}.") from first_error
    if n_failed:
        warnings.warn(f"{n_failed} of {len(values)} calls failed; {cause}.", stacklevel=3)
