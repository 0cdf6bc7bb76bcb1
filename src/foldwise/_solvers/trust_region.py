"""liblinear's primal solver for the L2-penalized logistic and squared hinge losses, bitwise exact.

This is the trust-region Newton method of Lin, Weng and Keerthi (2008). Both an evaluation of the
objective and a Hessian product multiply by X and then by its transpose. Runs in different phases
therefore share each pass over X, one run per SIMD lane.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.elementary import compute_exp
from foldwise._solvers.matrices import SlicedMatrix, multiply_sliced, read_lane, write_lane
from foldwise._solvers.routines import (
    Routines,
    add_scaled,
    compute_scipy_dot,
    compute_scipy_norm,
    copy_vector,
)
from foldwise._solvers.runs import FAILED, RUNNING, Record, make_run_dtype, update_status

TRUST_REGION_RUN = make_run_dtype(
    "is_stalled minority_count",
    "value trial_value radius gradient_norm initial_norm residual_sq",
)
_AT_START, _AT_TRIAL, _AT_ITERATE, _IN_CG = range(4)
# The vectors of a run. `_OPERAND` is the conjugate direction or the trial coefficients.
COEF, _GRADIENT, _STEP, _RESIDUAL, _OPERAND, _PRODUCT, VECTOR_COUNT = range(7)


class TrustRegionState(NamedTuple):
    runs: np.ndarray  # one TRUST_REGION_RUN per lane
    vectors: np.ndarray  # (n_lanes, VECTOR_COUNT, n_coefs)
    signs: np.ndarray  # (n_lanes, n_rows)
    costs: np.ndarray
    trial_curvatures: np.ndarray
    curvatures: np.ndarray  # flat (n_rows, n_lanes)
    row_lanes: np.ndarray
    coef_lanes: np.ndarray  # flat (n_coefs, n_lanes)
    row_buffers: np.ndarray  # (n_lanes + 1, n_rows)
    routines: Routines
    is_logistic: bool
    vectorizes_exp: bool


@jit_kernel
def advance_trust_region(
    rows: SlicedMatrix, columns: SlicedMatrix, state: TrustRegionState, pass_count: int
) -> None:
    """Continue the runs until one stops, for at most `pass_count` passes over X."""
    lane_count = len(state.runs)
    for _ in range(pass_count):
        for lane in range(lane_count):
            run = state.runs[lane]
            if run.status == RUNNING and run.phase == _AT_ITERATE:
                tol = run.tol * run.minority_count / state.signs.shape[1]
                is_within_tol = run.gradient_norm <= tol * run.initial_norm
                if not update_status(run, is_within_tol, run.is_stalled != 0):
                    return
                _start_cg(state.routines, run, state.vectors[lane])
            elif run.status == FAILED:
                return
            if run.status == RUNNING:
                write_lane(state.vectors[lane][_OPERAND], state.coef_lanes, lane)
        multiply_sliced(rows, state.coef_lanes, state.row_lanes, lane_count)
        _transform_scores(state)
        multiply_sliced(columns, state.row_lanes, state.coef_lanes, lane_count)
        for lane in range(lane_count):
            if state.runs[lane].status == RUNNING:
                _receive_product(state, lane)
            else:  # Repeated products could underflow, which is slow.
                state.vectors[lane][_OPERAND][:] = 0.0
                write_lane(state.vectors[lane][_OPERAND], state.coef_lanes, lane)


@jit_function
def _transform_scores(state: TrustRegionState) -> None:
    """Replace scores by the loss's derivatives or, within CG, multiply them by the curvatures."""
    for lane in range(len(state.runs)):
        if state.runs[lane].status == RUNNING and state.runs[lane].phase != _IN_CG:
            read_lane(state.row_lanes, lane, state.row_buffers[lane])
    for i in range(len(state.row_lanes)):
        state.row_lanes[i] *= state.curvatures[i]
    for lane in range(len(state.runs)):
        run, scores, total = state.runs[lane], state.row_buffers[lane], 0.0
        if run.status != RUNNING or run.phase == _IN_CG:
            continue
        for value in state.vectors[lane][_OPERAND]:
            total += value * value
        signs, costs, curvatures = (
            state.signs[lane],
            state.costs[lane],
            state.trial_curvatures[lane],
        )
        if state.is_logistic:
            odds = state.row_buffers[-1]
            for i in range(len(scores)):
                scores[i] *= -signs[i]
            compute_exp(scores, odds, state.vectorizes_exp)
            total = _add_logistic_losses(total / 2, scores, signs, costs, curvatures, odds)
        else:
            total = _add_squared_hinge_losses(total / 2, scores, signs, costs, curvatures)
        run.trial_value = total
        write_lane(scores, state.row_lanes, lane)


@jit_function
def _add_logistic_losses(
    total: float,
    scores: np.ndarray,
    signs: np.ndarray,
    costs: np.ndarray,
    curvatures: np.ndarray,
    odds: np.ndarray,
) -> float:
    """Replace the negated margins in `scores` by the first derivatives, and write the second."""
    for i in range(len(scores)):
        margin = -scores[i]
        if margin >= 0:
            total += costs[i] * math.log(1 + odds[i])
        else:
            total += costs[i] * (math.log(1 + math.exp(margin)) - margin)
    for i in range(len(scores)):
        proba = 1 / (1 + odds[i])
        scores[i], curvatures[i] = (
            costs[i] * (proba - 1) * signs[i],
            costs[i] * (proba * (1 - proba)),
        )
    return total


@jit_function
def _add_squared_hinge_losses(
    total: float, scores: np.ndarray, signs: np.ndarray, costs: np.ndarray, curvatures: np.ndarray
) -> float:
    for i in range(len(scores)):
        violation = 1 - signs[i] * scores[i]
        cost = costs[i] * (violation > 0)
        total += cost * violation * violation
        scores[i], curvatures[i] = -2 * cost * signs[i] * violation, 2 * cost
    return total


@jit_function
def _receive_product(state: TrustRegionState, lane: int) -> None:
    run, vectors, routines = state.runs[lane], state.vectors[lane], state.routines
    operand, product = vectors[_OPERAND], vectors[_PRODUCT]
    read_lane(state.coef_lanes, lane, product)
    for j in range(len(product)):
        product[j] += operand[j]
    if run.phase == _IN_CG:
        _take_cg_step(routines, run, vectors)
        return
    if run.phase == _AT_START or _assess_step(routines, run, vectors):
        copy_vector(operand, vectors[COEF])
        copy_vector(product, vectors[_GRADIENT])
        write_lane(state.trial_curvatures[lane], state.curvatures, lane)
        run.value, run.gradient_norm = run.trial_value, compute_scipy_norm(routines, product)
    if run.phase == _AT_START:
        run.radius = run.initial_norm = run.gradient_norm
    if not math.isfinite(run.trial_value + run.gradient_norm + run.radius):
        run.status = FAILED
    run.phase = _AT_ITERATE


@jit_function
def _start_cg(routines: Routines, run: Record, vectors: np.ndarray) -> None:
    gradient, residual = vectors[_GRADIENT], vectors[_RESIDUAL]
    vectors[_STEP][:] = 0.0
    for j in range(len(gradient)):
        residual[j] = -gradient[j]
    copy_vector(residual, vectors[_OPERAND])
    run.residual_sq, run.phase = compute_scipy_dot(routines, residual, residual), _IN_CG


@jit_function
def _take_cg_step(routines: Routines, run: Record, vectors: np.ndarray) -> None:
    """Take a conjugate gradient step. After the last, set the trial coefficients."""
    step, residual = vectors[_STEP], vectors[_RESIDUAL]
    direction, product = vectors[_OPERAND], vectors[_PRODUCT]
    size = run.residual_sq / compute_scipy_dot(routines, direction, product)
    add_scaled(routines, size, direction, step)
    step_sq = compute_scipy_dot(routines, step, step)
    is_at_boundary = _exceeds_norm(routines, step, step_sq, run.radius)
    if is_at_boundary:
        add_scaled(routines, -size, direction, step)
        size = _find_boundary(routines, step, direction, run.radius)
        add_scaled(routines, size, direction, step)
    add_scaled(routines, -size, product, residual)
    residual_sq = compute_scipy_dot(routines, residual, residual)
    if not math.isfinite(residual_sq):
        run.status = FAILED
    if is_at_boundary or not _exceeds_norm(
        routines, residual, residual_sq, 0.1 * run.gradient_norm
    ):
        coef, run.phase = vectors[COEF], _AT_TRIAL
        for j in range(len(step)):
            direction[j] = coef[j] + step[j]
        return
    ratio, run.residual_sq = residual_sq / run.residual_sq, residual_sq
    for j in range(len(step)):
        direction[j] = ratio * direction[j] + residual[j]


@jit_function
def _exceeds_norm(routines: Routines, vector: np.ndarray, sq_norm: float, bound: float) -> bool:
    """Return `dnrm2(vector) > bound`. That slow routine runs only if rounding could decide."""
    if bound > 1e-100 and abs(math.sqrt(sq_norm) - bound) > 1e-7 * bound:
        return math.sqrt(sq_norm) > bound
    return compute_scipy_norm(routines, vector) > bound


@jit_function
def _find_boundary(
    routines: Routines, step: np.ndarray, direction: np.ndarray, radius: float
) -> float:
    projection = compute_scipy_dot(routines, step, direction)
    direction_sq = compute_scipy_dot(routines, direction, direction)
    gap = radius * radius - compute_scipy_dot(routines, step, step)
    root = math.sqrt(projection * projection + direction_sq * gap)
    return gap / (projection + root) if projection >= 0 else (root - projection) / direction_sq


@jit_function
def _assess_step(routines: Routines, run: Record, vectors: np.ndarray) -> bool:
    """Update the radius, and return whether the step is accepted."""
    step = vectors[_STEP]
    slope = compute_scipy_dot(routines, vectors[_GRADIENT], step)
    predicted = -0.5 * (slope - compute_scipy_dot(routines, step, vectors[_RESIDUAL]))
    actual, step_norm = run.value - run.trial_value, compute_scipy_norm(routines, step)
    radius = run.radius if run.n_iter else min(run.radius, step_norm)
    curvature = -actual - slope
    proposed = (4.0 if curvature <= 0 else max(0.25, -0.5 * (slope / curvature))) * step_norm
    if actual < 1e-4 * predicted:
        run.radius = min(proposed, 0.5 * radius)
    elif actual < 0.25 * predicted:
        run.radius = max(0.25 * radius, min(proposed, 0.5 * radius))
    else:
        lowest = 0.25 * radius if actual < 0.75 * predicted else radius
        run.radius = max(lowest, min(proposed, 4 * radius))
    is_accepted = actual > 1e-4 * predicted
    resolution = 1e-12 * abs(run.trial_value if is_accepted else run.value)
    is_negligible = max(abs(actual), abs(predicted)) <= resolution
    run.is_stalled = is_negligible or (actual == 0 and predicted <= 0)
    run.n_iter += is_accepted
    return is_accepted
