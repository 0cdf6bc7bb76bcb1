"""SciPy's L-BFGS-B without bounds, bitwise exact, with scikit-learn's options."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.lbfgs_memory import (
    Memory,
    append_slot,
    compute_direction,
    is_positive_definite,
    select_memory,
)
from foldwise._solvers.line_search import (
    CONTINUE,
    NOT_FINITE,
    continue_line_search,
    start_line_search,
)
from foldwise._solvers.objective import (
    Design,
    Targets,
    compute_max_magnitude,
    evaluate_lanes,
    evaluate_objective,
)
from foldwise._solvers.routines import Routines, compute_scipy_dot, compute_scipy_norm, copy_vector
from foldwise._solvers.runs import (
    ABORTED,
    EPSILON,
    FAILED,
    IDLE,
    MAX_ITER_REACHED,
    RUNNING,
    Record,
    make_run_dtype,
    update_status,
)

LBFGS_RUN = make_run_dtype(
    "evaluation_count pair_count first_slot", "l2 value_tol value slope direction_norm theta"
)
_AT_START, _AT_TRIAL, _AT_ITERATE, _NEEDS_DIRECTION = range(4)
_MAX_EVALUATIONS, _MAX_LINE_SEARCH_STEPS = 15_000, 50


class LbfgsState(NamedTuple):
    """Each vector has a leading axis of lanes, which `_select_lane` removes."""

    runs: np.ndarray  # one LBFGS_RUN per lane
    searches: np.ndarray  # one LINE_SEARCH per lane
    coef: np.ndarray
    gradient: np.ndarray
    previous_coef: np.ndarray
    previous_gradient: np.ndarray
    direction: np.ndarray
    full_step_coef: np.ndarray  # `previous_coef + direction` can round differently


@jit_kernel
def advance_lbfgs(
    design: Design, targets: Targets, lanes: LbfgsState, memories: Memory, step_count: int
) -> None:
    """Continue the runs until one stops, for at most `step_count` evaluations each."""
    runs, routines = lanes.runs, design.routines
    for _ in range(step_count):
        running_count = last_lane = 0
        for lane in range(len(runs)):
            if runs[lane].status == RUNNING:
                _prepare_evaluation(
                    routines, _select_lane(lanes, lane), select_memory(memories, lane)
                )
                running_count, last_lane = running_count + 1, lane
            if runs[lane].status != RUNNING and runs[lane].status != IDLE:
                return
        if running_count > 1:
            evaluate_lanes(design, targets, runs, lanes.coef, lanes.gradient)
        else:
            run, coef, gradient = runs[last_lane], lanes.coef[last_lane], lanes.gradient[last_lane]
            run.value = evaluate_objective(design, targets, coef, run.l2, gradient, False)
        for lane in range(len(runs)):
            if runs[lane].status == RUNNING:
                _receive_evaluation(routines, _select_lane(lanes, lane))


@jit_function
def _select_lane(lanes: LbfgsState, lane: int) -> LbfgsState:
    return LbfgsState(
        lanes.runs[lane:],
        lanes.searches[lane:],
        lanes.coef[lane],
        lanes.gradient[lane],
        lanes.previous_coef[lane],
        lanes.previous_gradient[lane],
        lanes.direction[lane],
        lanes.full_step_coef[lane],
    )


@jit_function
def _prepare_evaluation(routines: Routines, state: LbfgsState, memory: Memory) -> None:
    """Stop the run, or set the coefficients to evaluate next."""
    run = state.runs[0]
    if run.phase == _AT_ITERATE and _should_continue(state):
        if run.n_iter:
            _store_pair(routines, state, memory)
        run.phase = _NEEDS_DIRECTION
    while run.phase == _NEEDS_DIRECTION and run.status == RUNNING:
        _start_iteration(routines, state, memory)


@jit_function
def _should_continue(state: LbfgsState) -> bool:
    run, previous_value = state.runs[0], state.searches[0].initial_value
    min_decrease = run.value_tol * max(abs(previous_value), abs(run.value), 1.0)
    is_stalled = run.n_iter > 0 and previous_value - run.value <= min_decrease
    update_status(run, compute_max_magnitude(state.gradient) <= run.tol, is_stalled)
    if run.status != MAX_ITER_REACHED and run.evaluation_count > _MAX_EVALUATIONS:
        run.status = ABORTED
    return run.status == RUNNING


@jit_function
def _store_pair(routines: Routines, state: LbfgsState, memory: Memory) -> None:
    """Add the last step to the memory, unless its curvature is not positive."""
    run, search = state.runs[0], state.searches[0]
    step = search.step
    curvature = (run.slope - search.initial_slope) * step
    if curvature <= EPSILON * (-search.initial_slope * step):
        return
    slot = append_slot(run)
    stored_step, change = memory.steps[slot], memory.changes[slot]
    for i in range(len(change)):
        stored_step[i] = step * state.direction[i]
        change[i] = state.gradient[i] - state.previous_gradient[i]
    change_norm = compute_scipy_norm(routines, change)
    run.theta = change_norm * change_norm / curvature
    memory.ss[slot, slot] = step * step * (run.direction_norm * run.direction_norm)
    memory.sy_lower[slot, slot] = curvature
    if not is_positive_definite(routines, memory, run):
        run.pair_count = 0


@jit_function
def _start_iteration(routines: Routines, state: LbfgsState, memory: Memory) -> None:
    run, search = state.runs[0], state.searches[0]
    coef, gradient, direction = state.coef, state.gradient, state.direction
    if not (run.pair_count and compute_direction(routines, memory, run, gradient, direction)):
        run.pair_count = 0
        for i in range(len(coef)):
            direction[i] = -gradient[i]
    for i in range(len(coef)):
        state.full_step_coef[i] = coef[i] + direction[i]
        direction[i] = state.full_step_coef[i] - coef[i]
    copy_vector(coef, state.previous_coef)
    copy_vector(gradient, state.previous_gradient)
    run.direction_norm = compute_scipy_norm(routines, direction)
    slope = compute_scipy_dot(routines, gradient, direction)
    if not math.isfinite(slope):
        run.status = FAILED
    elif slope >= 0:
        _restart_iteration(run)
    else:
        step = 1.0 if run.n_iter else min(1 / run.direction_norm, search.max_step)
        start_line_search(search, step, run.value, slope)
        _move_to_trial(state)


@jit_function
def _restart_iteration(run: Record) -> None:
    """Clear the memory after a failed line search, or abort if it is already empty."""
    if not run.pair_count:
        run.status = ABORTED
    run.pair_count, run.phase = 0, _NEEDS_DIRECTION


@jit_function
def _move_to_trial(state: LbfgsState) -> None:
    run, step, has_moved = state.runs[0], state.searches[0].step, False
    for i in range(len(state.coef)):
        partial_step_coef = step * state.direction[i] + state.previous_coef[i]
        value = state.full_step_coef[i] if step == 1 else partial_step_coef
        has_moved |= value != state.coef[i]
        state.coef[i] = value
    run.evaluation_count += has_moved  # SciPy caches the last evaluation.
    run.phase = _AT_TRIAL


@jit_function
def _receive_evaluation(routines: Routines, state: LbfgsState) -> None:
    run, search = state.runs[0], state.searches[0]
    if run.phase == _AT_START:
        run.evaluation_count, run.phase = 1, _AT_ITERATE
        if not math.isfinite(compute_scipy_dot(routines, state.gradient, state.gradient)):
            run.status = FAILED
        return
    run.slope = compute_scipy_dot(routines, state.gradient, state.direction)
    outcome = continue_line_search(search, run.value, run.slope)
    if outcome == NOT_FINITE:
        run.status = FAILED
    elif outcome != CONTINUE:
        run.n_iter, run.phase = run.n_iter + 1, _AT_ITERATE
    elif search.step_count <= _MAX_LINE_SEARCH_STEPS:
        _move_to_trial(state)
    else:
        copy_vector(state.previous_coef, state.coef)
        copy_vector(state.previous_gradient, state.gradient)
        run.value = search.initial_value
        _restart_iteration(run)
