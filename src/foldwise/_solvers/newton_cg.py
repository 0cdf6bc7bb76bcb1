"""scikit-learn's Newton-CG solver for logistic regression, bitwise exact.

A run fails where scikit-learn would handle vanishing curvature or a failed line search.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.line_search import (
    ACCEPTED,
    CONTINUE,
    continue_line_search,
    start_line_search,
)
from foldwise._solvers.matrices import SlicedMatrix, multiply_sliced, scale_slices
from foldwise._solvers.objective import (
    Design,
    Targets,
    apply_weights,
    compute_max_magnitude,
    compute_scores,
    evaluate_objective,
    multiply_transposed,
)
from foldwise._solvers.routines import (
    compute_numpy_dot,
    compute_numpy_sum,
    copy_vector,
    multiply_dense,
)
from foldwise._solvers.runs import EPSILON, FAILED, RUNNING, make_run_dtype, update_status

NEWTON_RUN = make_run_dtype("cg_step_count", "l2 value cg_tol residual_sq conjugate_sq")
_AT_START, _AT_TRIAL, _AT_ITERATE, _IN_CG = range(4)
_MAX_CG_STEPS, _MAX_LINE_SEARCH_STEPS = 201, 99


class NewtonState(NamedTuple):
    runs: np.ndarray  # one NEWTON_RUN
    searches: np.ndarray  # one LINE_SEARCH
    coef: np.ndarray
    gradient: np.ndarray
    previous_coef: np.ndarray
    direction: np.ndarray
    residual: np.ndarray
    conjugate: np.ndarray
    product: np.ndarray  # of the Hessian and `conjugate`; otherwise a buffer


class Hessian(NamedTuple):
    """For one output, X with each row times its curvature."""

    reversed_rows: SlicedMatrix  # SciPy's sparse product reverses each row
    scaled: np.ndarray  # the values of the dense or the reversed rows
    intercept_row: np.ndarray
    class_buffer: np.ndarray


@jit_kernel
def advance_newton_cg(
    design: Design, targets: Targets, state: NewtonState, hessian: Hessian, step_count: int
) -> None:
    """Continue the run for at most `step_count` evaluations or Hessian products."""
    run = state.runs[0]
    for _ in range(step_count):
        if run.phase == _AT_ITERATE:
            if not update_status(run, compute_max_magnitude(state.gradient) <= run.tol, False):
                return
            if design.output_count == 1:
                _prepare_binary_hessian(design, targets, hessian)
            _start_cg(design, state)
        elif run.phase != _IN_CG:
            run.value = evaluate_objective(
                design, targets, state.coef, run.l2, state.gradient, True
            )
            _receive_evaluation(design, state)
        elif (
            run.cg_step_count == _MAX_CG_STEPS
            or _sum_magnitudes(design, state.residual, state.product) <= run.cg_tol
        ):
            _start_line_search(design, state)
        else:
            vector, product = state.conjugate, state.product
            if design.output_count == 1:
                _multiply_binary_hessian(design, targets, hessian, run.l2, vector, product)
            else:
                _multiply_multinomial_hessian(design, targets, hessian, run.l2, vector, product)
            _take_cg_step(design, state)
        if run.status != RUNNING:
            return


@jit_function
def _sum_magnitudes(design: Design, vector: np.ndarray, buffer: np.ndarray) -> float:
    for i in range(len(vector)):
        buffer[i] = abs(vector[i])
    return compute_numpy_sum(design.routines, buffer, design.scalar)


@jit_function
def _compute_dot(design: Design, a: np.ndarray, b: np.ndarray) -> float:
    return compute_numpy_dot(design.routines, a, b, design.scalar)


@jit_function
def _prepare_binary_hessian(design: Design, targets: Targets, hessian: Hessian) -> None:
    curvatures, sums = targets.curvatures, hessian.intercept_row[: design.feature_count]
    apply_weights(curvatures, targets.weight, targets.total_weight)
    hessian.intercept_row[-1] = compute_numpy_sum(design.routines, curvatures, design.scalar)
    if not len(design.dense):
        scale_slices(hessian.reversed_rows, curvatures, hessian.scaled)
        multiply_sliced(design.columns, curvatures, sums, 1)
        return
    sums[:] = 0.0
    for i in range(design.row_count):
        row, scaled = design.dense[i * len(sums) :], hessian.scaled[i * len(sums) :]
        curvature = curvatures[i]
        for j in range(len(sums)):
            scaled[j] = curvature * row[j]
            sums[j] += scaled[j]


@jit_function
def _multiply_binary_hessian(
    design: Design,
    targets: Targets,
    hessian: Hessian,
    l2: float,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    count, scores, intercept_row = design.feature_count, targets.scores, hessian.intercept_row
    if len(design.dense):
        sizes = design.row_count, count, 1
        multiply_dense(design.routines, hessian.scaled, vector, scores, sizes, (False, False))
    else:
        rows, starts, indices, _ = hessian.reversed_rows
        multiply_sliced(SlicedMatrix(rows, starts, indices, hessian.scaled), vector, scores, 1)
    multiply_transposed(design, scores, out[:count])
    for j in range(count):
        out[j] += l2 * vector[j]
    if len(vector) > count:
        intercept = vector[count]
        for j in range(count):
            out[j] += intercept * intercept_row[j]
        cross_term = _compute_dot(design, intercept_row[:count], vector)
        out[count] = cross_term + intercept_row[count] * intercept


@jit_function
def _multiply_multinomial_hessian(
    design: Design,
    targets: Targets,
    hessian: Hessian,
    l2: float,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    terms = hessian.class_buffer
    compute_scores(design, vector, targets.scores)
    for i in range(design.row_count):
        scores, proba = targets.scores[i * len(terms) :], targets.curvatures[i * len(terms) :]
        for k in range(len(terms)):
            terms[k] = proba[k] * scores[k]
        mean_score = compute_numpy_sum(design.routines, terms, design.scalar)
        for k in range(len(terms)):
            scores[k] = (scores[k] - mean_score) * proba[k]
    apply_weights(targets.scores, targets.weight, 1.0)
    multiply_transposed(design, targets.scores, out)
    for j in range(len(out)):
        out[j] /= targets.total_weight
    for j in range(len(design.by_output)):
        out[j] += l2 * vector[j]


@jit_function
def _start_cg(design: Design, state: NewtonState) -> None:
    run = state.runs[0]
    gradient_norm = _sum_magnitudes(design, state.gradient, state.product)
    run.cg_tol = min(0.5, math.sqrt(gradient_norm)) * gradient_norm
    for i in range(len(state.coef)):
        state.direction[i], state.residual[i] = 0.0, state.gradient[i]
        state.conjugate[i] = -state.gradient[i]
    run.residual_sq = run.conjugate_sq = _compute_dot(design, state.residual, state.residual)
    run.cg_step_count, run.phase = 0, _IN_CG


@jit_function
def _take_cg_step(design: Design, state: NewtonState) -> None:
    run, residual, conjugate = state.runs[0], state.residual, state.conjugate
    curvature = _compute_dot(design, conjugate, state.product)
    if not curvature > 16 * EPSILON * run.conjugate_sq:
        run.status = FAILED
    step = run.residual_sq / curvature
    for i in range(len(residual)):
        state.direction[i] += step * conjugate[i]
        residual[i] += step * state.product[i]
    residual_sq = _compute_dot(design, residual, residual)
    ratio = residual_sq / run.residual_sq
    for i in range(len(residual)):
        conjugate[i] = ratio * conjugate[i] - residual[i]
    run.residual_sq, run.conjugate_sq = residual_sq, residual_sq + ratio * ratio * run.conjugate_sq
    run.cg_step_count += 1


@jit_function
def _start_line_search(design: Design, state: NewtonState) -> None:
    run, search = state.runs[0], state.searches[0]
    slope, step = _compute_dot(design, state.gradient, state.direction), 1.0
    if run.n_iter:
        step = min(1.0, 1.01 * 2 * (run.value - search.initial_value) / slope)
    if not (slope < 0 and step >= search.min_step):
        run.status = FAILED
    copy_vector(state.coef, state.previous_coef)
    start_line_search(search, step, run.value, slope)
    _move_to_trial(state)


@jit_function
def _move_to_trial(state: NewtonState) -> None:
    step = state.searches[0].step
    for i in range(len(state.coef)):
        state.coef[i] = state.previous_coef[i] + step * state.direction[i]
    state.runs[0].phase = _AT_TRIAL


@jit_function
def _receive_evaluation(design: Design, state: NewtonState) -> None:
    run, search = state.runs[0], state.searches[0]
    if run.phase == _AT_START:
        run.phase = _AT_ITERATE
        if not math.isfinite(_compute_dot(design, state.gradient, state.gradient)):
            run.status = FAILED
        return
    slope = _compute_dot(design, state.gradient, state.direction)
    outcome = continue_line_search(search, run.value, slope)
    if outcome == ACCEPTED:
        run.n_iter, run.phase = run.n_iter + 1, _AT_ITERATE
    elif outcome == CONTINUE and search.step_count <= _MAX_LINE_SEARCH_STEPS:
        _move_to_trial(state)
    else:
        run.status = FAILED
