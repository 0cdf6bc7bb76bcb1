"""The line search of Moré and Thuente (1994), with the rounding of SciPy's two versions of it."""

import math

from foldwise._jit.decorators import jit_function
from foldwise._solvers.runs import Record, make_record_dtype

#: A step length, and the objective and its derivative there.
type Point = tuple[float, float, float]

# The outcomes of a step. BLOCKED: a bound or rounding prevents progress.
CONTINUE, ACCEPTED, BLOCKED, NOT_FINITE = range(4)
_CURVATURE_TOL = 0.9

#: The caller sets the first five floats. `best_*` and `other_*` are the ends of the interval, and
#: `lower` and `upper` bound the next step. SciPy's Python version squares with libm's `pow`, which
#: can round differently: `pow_exponent` is then 2, and otherwise 0.
LINE_SEARCH = make_record_dtype(
    "step_count is_bracketed has_ascent",
    "decrease_tol width_tol min_step max_step pow_exponent step initial_value initial_slope "
    "best_step best_value best_slope other_step other_value other_slope "
    "lower upper width previous_width",
)


@jit_function
def start_line_search(search: Record, step: float, value: float, slope: float) -> None:
    """Start from `value` and a negative `slope`. The caller then evaluates at `search.step`."""
    search.step_count, search.is_bracketed, search.has_ascent = 1, 0, 0
    search.step, search.lower, search.upper = step, 0.0, step + 4.0 * step
    search.best_step = search.other_step = 0.0
    search.initial_value = search.best_value = search.other_value = value
    search.initial_slope = search.best_slope = search.other_slope = slope
    search.width = search.max_step - search.min_step
    search.previous_width = 2 * search.width


@jit_function
def continue_line_search(search: Record, value: float, slope: float) -> int:
    """Receive the objective at `search.step`. With CONTINUE, `search.step` is the next step."""
    if not (math.isfinite(value) and math.isfinite(slope)):
        return NOT_FINITE
    step, required_slope = search.step, search.decrease_tol * search.initial_slope
    has_decrease = value <= search.initial_value + step * required_slope
    if has_decrease and abs(slope) <= _CURVATURE_TOL * -search.initial_slope:
        return ACCEPTED
    if (
        _is_interval_exhausted(search, step)
        or (step == search.max_step and has_decrease and slope <= required_slope)
        or (step == search.min_step and (not has_decrease or slope >= required_slope))
    ):
        return BLOCKED
    if has_decrease and slope >= 0:
        search.has_ascent = 1
    # After an insufficient decrease, interpolate the objective minus the required decrease.
    is_tilted = not search.has_ascent and value <= search.best_value and not has_decrease
    step = _update_interval(search, (step, value, slope), required_slope if is_tilted else 0.0)
    if math.isnan(step):
        return NOT_FINITE
    search.step = _safeguard_step(search, step)
    search.step_count += 1
    return CONTINUE


@jit_function
def _is_interval_exhausted(search: Record, step: float) -> bool:
    is_narrow = search.upper - search.lower <= search.width_tol * search.upper
    return search.is_bracketed != 0 and (is_narrow or not search.lower < step < search.upper)


@jit_function
def _tilt_point(point: Point, tilt: float) -> Point:
    return point[0], point[1] - point[0] * tilt, point[2] - tilt


@jit_function
def _update_interval(search: Record, trial: Point, tilt: float) -> float:
    """Replace one end of the interval by `trial`, and return the interpolated step."""
    best = _tilt_point((search.best_step, search.best_value, search.best_slope), tilt)
    other = _tilt_point((search.other_step, search.other_value, search.other_slope), tilt)
    trial = _tilt_point(trial, tilt)
    if trial[1] > best[1]:
        step = _interpolate_higher_value(search, best, trial)
        other, search.is_bracketed = trial, 1
    elif trial[2] < 0 < best[2] or best[2] < 0 < trial[2]:
        cubic = _minimize_cubic(trial, best, _fit_cubic(search, best, trial))
        secant = _find_secant_step(trial, best)
        step = cubic if abs(cubic - trial[0]) > abs(secant - trial[0]) else secant
        best, other, search.is_bracketed = trial, best, 1
    else:
        if abs(trial[2]) < abs(best[2]):
            step = _extrapolate_step(search, best, other, trial)
        elif search.is_bracketed:
            step = _minimize_cubic(trial, other, _fit_cubic(search, other, trial))
        else:
            step = search.upper if trial[0] > best[0] else search.lower
        best = trial
    search.best_step, search.best_value, search.best_slope = _tilt_point(best, -tilt)
    search.other_step, search.other_value, search.other_slope = _tilt_point(other, -tilt)
    return step


@jit_function
def _fit_cubic(search: Record, first: Point, second: Point) -> tuple[float, float, float]:
    """Return the paper's theta, a scale, and the scaled discriminant of the interpolant."""
    theta = 3.0 * (first[1] - second[1]) / (second[0] - first[0]) + first[2] + second[2]
    scale = max(abs(theta), abs(first[2]), abs(second[2]))
    ratio = theta / scale
    square = math.pow(ratio, search.pow_exponent) if search.pow_exponent else ratio * ratio
    return theta, scale, square - (first[2] / scale) * (second[2] / scale)


@jit_function
def _minimize_cubic(start: Point, end: Point, cubic: tuple[float, float, float]) -> float:
    theta, scale, discriminant = cubic
    gamma = math.copysign(scale * math.sqrt(discriminant), end[0] - start[0])
    ratio = ((gamma - start[2]) + theta) / (((gamma - start[2]) + gamma) + end[2])
    return start[0] + ratio * (end[0] - start[0])


@jit_function
def _find_secant_step(trial: Point, best: Point) -> float:
    return trial[0] + (trial[2] / (trial[2] - best[2])) * (best[0] - trial[0])


@jit_function
def _interpolate_higher_value(search: Record, best: Point, trial: Point) -> float:
    cubic = _minimize_cubic(best, trial, _fit_cubic(search, best, trial))
    distance = trial[0] - best[0]
    quadratic = best[0] + best[2] / ((best[1] - trial[1]) / distance + best[2]) / 2.0 * distance
    if abs(cubic - best[0]) < abs(quadratic - best[0]):
        return cubic
    return cubic + (quadratic - cubic) / 2.0


@jit_function
def _extrapolate_step(search: Record, best: Point, other: Point, trial: Point) -> float:
    """Return the step after `trial` has a lower value and a smaller slope of the same sign."""
    step, is_forward = trial[0], trial[0] > best[0]
    theta, scale, discriminant = _fit_cubic(search, best, trial)
    gamma = math.copysign(scale * math.sqrt(max(0.0, discriminant)), best[0] - step)
    ratio = ((gamma - trial[2]) + theta) / ((gamma + (best[2] - trial[2])) + gamma)
    if ratio < 0 and gamma != 0:
        cubic = step + ratio * (best[0] - step)
    else:
        cubic = search.upper if is_forward else search.lower
    secant = _find_secant_step(trial, best)
    if not search.is_bracketed:
        farther = cubic if abs(cubic - step) > abs(secant - step) else secant
        return max(search.lower, min(search.upper, farther))
    closer = cubic if abs(cubic - step) < abs(secant - step) else secant
    limit = step + 0.66 * (other[0] - step)
    return min(limit, closer) if is_forward else max(limit, closer)


@jit_function
def _safeguard_step(search: Record, step: float) -> float:
    """Update the bounds. Bisect if the interval shrinks too slowly."""
    best_step, other_step = search.best_step, search.other_step
    if search.is_bracketed:
        width = abs(other_step - best_step)
        if width >= 0.66 * search.previous_width:
            step = best_step + 0.5 * (other_step - best_step)
        search.previous_width, search.width = search.width, width
        search.lower, search.upper = min(best_step, other_step), max(best_step, other_step)
    else:
        search.lower = step + 1.1 * (step - best_step)
        search.upper = step + 4.0 * (step - best_step)
    step = min(max(step, search.min_step), search.max_step)
    return best_step if _is_interval_exhausted(search, step) else step
