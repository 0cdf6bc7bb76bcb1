"""liblinear's solver for L1-penalized logistic regression, with its random feature order.

This is the Newton method with coordinate descent of Yuan, Ho and Lin (2012). With sequential sums
it is bitwise exact. Otherwise its iterates are equal up to rounding: sums are vectorized, and once
the sweeps of a step have cost as much as the Hessian, updates read its rows instead of X.
"""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.elementary import compute_exp
from foldwise._solvers.matrices import (
    RowMatrix,
    SlicedMatrix,
    add_row_product,
    add_scaled_row,
    compute_unordered_dot,
    multiply_sliced,
)
from foldwise._solvers.routines import Routines, copy_vector, multiply_dense
from foldwise._solvers.runs import make_run_dtype, update_status
from foldwise._solvers.shuffling import shuffle_prefix, swap_entries

#: The first `active_count` features of `order` enter a Newton step, and the first `swept_count`
#: its next sweep. `unspent_cost` is the cost of the Hessian minus that of the sweeps so far.
COORDINATE_NEWTON_RUN = make_run_dtype(
    "minority_count active_count swept_count sweep_count unchanged_count has_hessian",
    "violation initial_violation max_violation inner_tol shrink_margin l1_norm unspent_cost",
)
_AT_START, _AT_ITERATE, _IN_SWEEPS = range(3)
_JITTER = 1e-12  # keeps the Hessian's diagonal positive
_MAX_SWEEPS, _MAX_HALVINGS, _MAX_UNCHANGED_STEPS = 1000, 20, 10


class FeatureState(NamedTuple):
    runs: np.ndarray  # one COORDINATE_NEWTON_RUN
    order: np.ndarray
    mt_state: np.ndarray
    scaled_values: np.ndarray  # the values of the active columns, times their rows' curvatures
    coef: np.ndarray
    trial_coef: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray
    negative_sums: np.ndarray  # of each column over the negative class, weighted by the costs
    is_sequential: bool


class RowState(NamedTuple):
    costs: np.ndarray
    negative_costs: np.ndarray  # 0 for the positive class
    odds: np.ndarray
    curvatures: np.ndarray
    score_changes: np.ndarray  # from `coef` to `trial_coef`
    weighted_proba: np.ndarray  # of the negative class, times the costs
    buffer: np.ndarray
    vectorizes_exp: bool


class ActiveHessian(NamedTuple):
    """The Hessian of the active features, if they number at most `len(product)`."""

    routines: Routines
    indices: np.ndarray  # of each feature in the matrix
    columns: np.ndarray  # (capacity, n_rows), times the square roots of the curvatures
    values: np.ndarray
    product: np.ndarray  # with `trial_coef - coef`


@jit_kernel
def advance_coordinate_newton(
    columns: RowMatrix,
    sliced: SlicedMatrix,
    features: FeatureState,
    rows: RowState,
    hessian: ActiveHessian,
    sweep_count: int,
) -> None:
    """Continue the run for at most `sweep_count` sweeps."""
    run = features.runs[0]
    if run.phase == _AT_START:
        multiply_sliced(sliced, rows.negative_costs, features.negative_sums, 1)
        rows.odds[:] = 1.0
        _update_derivatives(rows)
        run.max_violation, run.inner_tol = np.inf, 1.0
        _select_active_features(sliced, features, rows)
        run.initial_violation = run.violation
    for _ in range(sweep_count):
        if run.phase == _AT_ITERATE:
            tol = run.tol * run.minority_count / len(rows.costs)
            is_stalled = run.unchanged_count >= _MAX_UNCHANGED_STEPS
            if not update_status(run, run.violation <= tol * run.initial_violation, is_stalled):
                return
            _start_sweeps(columns, features, rows)
        if (
            run.unspent_cost < 0
            and not run.has_hessian
            and run.active_count <= len(hessian.product)
        ):
            _form_hessian(columns, features, rows, hessian)
        if _sweep_features(columns, features, rows, hessian):
            _take_step(columns, features, rows)
            _select_active_features(sliced, features, rows)


@jit_function
def _update_derivatives(rows: RowState) -> None:
    for i in range(len(rows.odds)):
        proba = 1 / (1 + rows.odds[i])
        rows.weighted_proba[i] = rows.costs[i] * proba
        rows.curvatures[i] = rows.costs[i] * rows.odds[i] * proba * proba


@jit_inline
def _is_inactive(derivative: float, coef: float, margin: float) -> bool:
    return (coef == 0) & (derivative + 1 > margin) & (derivative - 1 < -margin)


@jit_inline
def _compute_violation(derivative: float, coef: float) -> float:
    if coef:
        return abs(derivative + math.copysign(1.0, coef))
    return max(abs(derivative) - 1, 0.0)


@jit_function
def _select_active_features(sliced: SlicedMatrix, features: FeatureState, rows: RowState) -> None:
    """Compute the gradient and the violation of optimality, and move inactive features last."""
    run, order, gradient = features.runs[0], features.order, features.gradient
    multiply_sliced(sliced, rows.weighted_proba, gradient, 1)
    for j in range(len(gradient)):
        gradient[j] = features.negative_sums[j] - gradient[j]
    index, count, margin = 0, len(order), run.max_violation / len(rows.costs)
    run.violation = run.max_violation = 0.0
    while index < count:
        j = order[index]
        if _is_inactive(gradient[j], features.coef[j], margin):
            count -= 1
            swap_entries(order, index, count)
        else:
            violation, index = _compute_violation(gradient[j], features.coef[j]), index + 1
            run.max_violation = max(run.max_violation, violation)
            run.violation += violation
    run.active_count, run.phase = count, _AT_ITERATE


@jit_function
def _start_sweeps(columns: RowMatrix, features: FeatureState, rows: RowState) -> None:
    run, is_dense = features.runs[0], len(columns.indices) == 0
    for j in features.order[: run.active_count]:
        start, stop = columns.starts[j], columns.starts[j + 1]
        values, scaled = columns.values[start:stop], features.scaled_values[start:stop]
        indices, total = columns.indices[start:stop], _JITTER
        if is_dense and not features.is_sequential:
            for i in range(len(values)):
                scaled[i] = values[i] * rows.curvatures[i]
            total += compute_unordered_dot(values, scaled)
        else:
            for i in range(len(values)):
                curvature = rows.curvatures[i] if is_dense else rows.curvatures[indices[i]]
                scaled[i] = values[i] * curvature
                total += values[i] * values[i] * curvature
        features.diagonal[j] = total
    rows.score_changes[:] = 0.0
    run.swept_count, run.sweep_count, run.shrink_margin = run.active_count, 0, np.inf
    run.unchanged_count += 1
    # The unit of cost is one stored value of a dense column in a sweep.
    run.unspent_cost = len(rows.costs) * run.active_count * (2 + run.active_count / 10)
    run.has_hessian, run.phase = 0, _IN_SWEEPS


@jit_function
def _form_hessian(
    columns: RowMatrix, features: FeatureState, rows: RowState, hessian: ActiveHessian
) -> None:
    run, roots = features.runs[0], rows.buffer
    count = run.active_count
    for i in range(len(roots)):
        roots[i] = math.sqrt(rows.curvatures[i])
    scaled = RowMatrix(columns.starts, columns.indices, features.scaled_values)
    for index in range(count):
        j, column = features.order[index], hessian.columns[index]
        hessian.indices[j] = index
        hessian.product[index] = add_row_product(0.0, scaled, j, rows.score_changes, False)
        column[:] = 0.0
        add_scaled_row(1.0, columns, j, column)
        for i in range(len(roots)):
            column[i] *= roots[i]
    first, sizes = hessian.columns[0], (count, len(roots), count)
    multiply_dense(hessian.routines, first, first, hessian.values, sizes, (False, True))
    run.has_hessian = 1


@jit_function
def _sweep_features(
    columns: RowMatrix, features: FeatureState, rows: RowState, hessian: ActiveHessian
) -> bool:
    """Update each coordinate of the quadratic model once, and return whether it is minimized."""
    run, order, trial = features.runs[0], features.order, features.trial_coef
    scaled = RowMatrix(columns.starts, columns.indices, features.scaled_values)
    product = hessian.product[: run.active_count]
    index, count, max_violation, total, value_count = 0, run.swept_count, 0.0, 0.0, 0
    shuffle_prefix(order, count, features.mt_state)
    while index < count:
        j = order[index]
        derivative = features.gradient[j] + (trial[j] - features.coef[j]) * _JITTER
        if run.has_hessian:
            derivative += product[hessian.indices[j]]
        else:
            changes = rows.score_changes
            derivative = add_row_product(derivative, scaled, j, changes, features.is_sequential)
            value_count += to_int64(columns.starts[j + 1]) - to_int64(columns.starts[j])
        if _is_inactive(derivative, trial[j], run.shrink_margin):
            count -= 1
            swap_entries(order, index, count)
            continue
        index += 1
        step = _minimize_coordinate(derivative, features.diagonal[j], trial[j])
        if abs(step) < 1e-12:
            continue
        violation, run.unchanged_count = _compute_violation(derivative, trial[j]), 0
        max_violation, total = max(max_violation, violation), total + violation
        trial[j] += step
        if run.has_hessian:
            hessian_row = hessian.values[hessian.indices[j] * len(product) :]
            for k in range(len(product)):
                product[k] += step * hessian_row[k]
        else:
            add_scaled_row(step, columns, j, rows.score_changes)
    run.sweep_count += 1
    run.unspent_cost -= value_count * (4 if len(columns.indices) else 1)
    run.swept_count, run.shrink_margin = count, max_violation / len(rows.costs)
    if total <= run.inner_tol * run.initial_violation:
        if count == run.active_count:
            return True
        run.swept_count, run.shrink_margin = run.active_count, np.inf
    return run.sweep_count == _MAX_SWEEPS


@jit_inline
def _minimize_coordinate(derivative: float, curvature: float, coef: float) -> float:
    if derivative + 1 < curvature * coef:
        step = -(derivative + 1) / curvature
    elif derivative - 1 > curvature * coef:
        step = -(derivative - 1) / curvature
    else:
        step = -coef
    return min(max(step, -10.0), 10.0)


@jit_function
def _take_step(columns: RowMatrix, features: FeatureState, rows: RowState) -> None:
    """Move toward `trial_coef`, halving the step until the objective decreases enough."""
    run, coef, trial = features.runs[0], features.coef, features.trial_coef
    run.n_iter += 1
    run.inner_tol *= 0.25 if run.sweep_count == 1 else 1.0
    if run.has_hessian:
        rows.score_changes[:] = 0.0
        for j in features.order[: run.active_count]:
            add_scaled_row(trial[j] - coef[j], columns, j, rows.score_changes)
    predicted, norm, negative_change = 0.0, 0.0, 0.0
    for j in range(len(coef)):
        predicted += features.gradient[j] * (trial[j] - coef[j])
        norm += abs(trial[j])
    predicted += norm - run.l1_norm
    for i in range(len(rows.costs)):
        negative_change += rows.negative_costs[i] * rows.score_changes[i]
    for _ in range(_MAX_HALVINGS):
        if _add_loss_changes(norm - run.l1_norm + negative_change - 0.01 * predicted, rows) <= 0:
            run.l1_norm = norm
            copy_vector(trial, coef)
            for i in range(len(rows.odds)):
                rows.odds[i] *= rows.buffer[i]
            _update_derivatives(rows)
            return
        predicted, norm, negative_change = 0.5 * predicted, 0.0, 0.5 * negative_change
        for j in range(len(coef)):
            trial[j] = (coef[j] + trial[j]) * 0.5
            norm += abs(trial[j])
        for i in range(len(rows.odds)):
            rows.score_changes[i] *= 0.5
    _recompute_odds(columns, coef, rows.odds)


@jit_function
def _add_loss_changes(total: float, rows: RowState) -> float:
    """Also write the factor by which each row's odds change to `rows.buffer`."""
    compute_exp(rows.score_changes, rows.buffer, rows.vectorizes_exp)
    for i in range(len(rows.odds)):
        odds = rows.odds[i] * rows.buffer[i]
        total += rows.costs[i] * math.log((1 + odds) / (rows.buffer[i] + odds))
    return total


@jit_function
def _recompute_odds(columns: RowMatrix, coef: np.ndarray, odds: np.ndarray) -> None:
    odds[:] = 0.0
    for j in range(len(coef)):
        add_scaled_row(coef[j], columns, j, odds)
    for i in range(len(odds)):
        odds[i] = math.exp(odds[i])
