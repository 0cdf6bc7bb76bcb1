"""liblinear's dual coordinate descent for the hinge and squared hinge losses.

See Hsieh, Chang, Lin, Keerthi and Sundararajan (2008). It is bitwise exact with sequential sums.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.matrices import RowMatrix, add_row_product, add_scaled_row
from foldwise._solvers.runs import make_run_dtype, update_status
from foldwise._solvers.shuffling import shuffle_prefix, swap_entries

#: A variable at a bound leaves the active set if its gradient is outside `shrink_*`.
DUAL_RUN = make_run_dtype("active_count is_within_tol", "shrink_above shrink_below")


class DualState(NamedTuple):
    runs: np.ndarray  # one DUAL_RUN
    coef: np.ndarray
    order: np.ndarray  # of the rows, active ones first
    signs: np.ndarray
    dual_coef: np.ndarray
    upper_bounds: np.ndarray
    ridge: np.ndarray  # the loss's term on the diagonal of the Hessian
    diagonal: np.ndarray
    mt_state: np.ndarray
    is_sequential: bool


@jit_kernel
def advance_dual_descent(rows: RowMatrix, state: DualState, sweep_count: int) -> None:
    """Continue the run for at most `sweep_count` sweeps. Its iterates depend on `tol`."""
    run, row_count = state.runs[0], len(state.order)
    if not run.n_iter:
        for row in range(row_count):
            total = state.ridge[row]
            for value in rows.values[rows.starts[row] : rows.starts[row + 1]]:
                total += value * value
            state.diagonal[row], state.order[row] = total, row
        run.active_count, run.shrink_below, run.shrink_above = row_count, -np.inf, np.inf
    for _ in range(sweep_count):
        if not update_status(run, run.is_within_tol != 0, False):
            return
        lowest, highest = _sweep_rows(rows, state)
        run.n_iter += 1
        run.shrink_below = lowest if lowest < 0 else -np.inf
        run.shrink_above = highest if highest > 0 else np.inf
        if highest - lowest <= run.tol:
            run.is_within_tol = run.active_count == row_count
            run.active_count, run.shrink_below, run.shrink_above = row_count, -np.inf, np.inf


@jit_function
def _sweep_rows(rows: RowMatrix, state: DualState) -> tuple[float, float]:
    """Update each active variable once, and return the range of the projected gradient."""
    run, order, coef = state.runs[0], state.order, state.coef
    index, count, lowest, highest = 0, run.active_count, np.inf, -np.inf
    shuffle_prefix(order, count, state.mt_state)
    while index < count:
        row = order[index]
        sign, value, bound = state.signs[row], state.dual_coef[row], state.upper_bounds[row]
        score = add_row_product(0.0, rows, row, coef, state.is_sequential)
        gradient = score * sign - 1 + value * state.ridge[row]
        if ((value == 0) & (gradient > run.shrink_above)) | (
            (value == bound) & (gradient < run.shrink_below)
        ):
            count -= 1
            swap_entries(order, index, count)
            continue
        index += 1
        is_blocked = ((value == 0) & (gradient > 0)) | ((value == bound) & (gradient < 0))
        projected = 0.0 if is_blocked else gradient
        lowest, highest = min(lowest, projected), max(highest, projected)
        if abs(projected) > 1e-12:
            state.dual_coef[row] = min(max(value - gradient / state.diagonal[row], 0.0), bound)
            add_scaled_row((state.dual_coef[row] - value) * sign, rows, row, coef)
    run.active_count = count
    return lowest, highest
