"""libsvm's solver for C-SVC and epsilon-SVR, with identical iterates.

This is sequential minimal optimization with second-order working set selection (Fan, Chen and
Lin, 2005). The tolerance is loose, so only identical iterates give the same model: ties select
the last variable, and shrinking reorders the variables as in libsvm.
"""

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.kernel_cache import KernelCache
from foldwise._solvers.smo_iteration import run_iterations
from foldwise._solvers.smo_state import (
    ACTIVE,
    ALPHA,
    BOUND,
    COUNTDOWN,
    DIAGONAL,
    DOWN_BLOCKED,
    GRADIENT,
    PROBLEM,
    REORDERED,
    SCORE,
    SIGN,
    SIZE,
    UNSHRUNK,
    UP_BLOCKED,
    DualSolution,
    SmoParams,
    SmoProblems,
    SmoWorkspace,
    get_coef_row,
    is_free,
    set_active_count,
    subtract_kernel_row,
    update_blocked,
)
from foldwise._solvers.svm_kernel import RBF, SVMKernel, compute_libsvm_value

_SHRINKING_INTERVAL = 1000  # iterations
_ITERATION_OVERHEAD = 50  # the fixed cost of an iteration, in variables visited


@jit_kernel
def run_smo(
    cache: KernelCache,
    kernel: SVMKernel,
    params: SmoParams,
    problems: SmoProblems,
    solution: DualSolution,
    workspace: SmoWorkspace,
    max_visits: int,
    max_computed: int,
) -> bool:
    """Solve all problems, or return False after `max_visits` visits or `max_computed` values.

    Problems without `reached_bound` keep their solution, which is valid for any larger bounds.
    """
    progress = workspace.progress
    while progress[PROBLEM] < len(problems.classes):
        if max_visits < 0 or cache.n_computed[0] > max_computed:
            return False
        problem = progress[PROBLEM]
        if not progress[SIZE]:
            if not solution.reached_bound[problem]:
                progress[PROBLEM] += 1
                continue
            _init_problem(cache, kernel, params, problems, workspace)
            solution.reached_bound[problem], solution.iteration_counts[problem] = False, 0
        classes, n_done = problems.classes[problem], solution.iteration_counts[problem]
        if n_done == params.max_iter:
            _store_solution(problems, solution, workspace)
            continue
        if not progress[COUNTDOWN]:
            progress[COUNTDOWN] = min(progress[SIZE], _SHRINKING_INTERVAL)
            if params.shrinking:
                _shrink_active_set(cache, kernel, params, classes, workspace)
        max_count = progress[COUNTDOWN]
        if params.max_iter >= 0:
            max_count = min(max_count, params.max_iter - n_done)
        count, is_optimal, reached_bound = run_iterations(
            cache, kernel, classes, workspace, params.tol, max_count, max_computed
        )
        solution.iteration_counts[problem] += count
        solution.reached_bound[problem] |= reached_bound
        progress[COUNTDOWN] -= count
        max_visits -= count * (progress[ACTIVE] + _ITERATION_OVERHEAD)
        if is_optimal and progress[ACTIVE] == progress[SIZE]:
            _store_solution(problems, solution, workspace)
        elif is_optimal:
            _restore_active_set(cache, kernel, params, classes, workspace)
            progress[COUNTDOWN] = 1
    return True


@jit_inline
def _get_initial_gradient(params: SmoParams, side: int, row: int) -> float:
    return params.targets[row] - (1.0 - 2 * side) * params.epsilon


@jit_function
def _init_problem(
    cache: KernelCache,
    kernel: SVMKernel,
    params: SmoParams,
    problems: SmoProblems,
    workspace: SmoWorkspace,
) -> None:
    variables, progress, k = workspace.variables, workspace.progress, 0
    problem = progress[PROBLEM]
    for side in range(2):
        class_index = problems.classes[problem, side]
        for row in range(cache.class_starts[class_index], cache.class_starts[class_index + 1]):
            workspace.bound_gradient[side, row] = 0.0
        for index in range(problems.ranges[problem, side, 0], problems.ranges[problem, side, 1]):
            row = workspace.rows[k] = problems.rows[index]
            variables[GRADIENT, k] = _get_initial_gradient(params, side, row)
            variables[SIGN, k], variables[BOUND, k] = 1.0 - 2 * side, params.bounds[row]
            variables[ALPHA, k] = 0.0
            variables[DIAGONAL, k] = _compute_diagonal(cache, kernel, row)
            update_blocked(variables, k)
            k += 1
    progress[SIZE], progress[COUNTDOWN] = k, min(k, _SHRINKING_INTERVAL)
    progress[UNSHRUNK], progress[REORDERED] = 0, problems.is_shuffled
    set_active_count(workspace, k)


@jit_inline
def _compute_diagonal(cache: KernelCache, kernel: SVMKernel, row: int) -> float:
    return 1.0 if kernel.kind == RBF else compute_libsvm_value(kernel, cache.sq_norms[row])


@jit_function
def _shrink_active_set(
    cache: KernelCache,
    kernel: SVMKernel,
    params: SmoParams,
    classes: np.ndarray,
    workspace: SmoWorkspace,
) -> None:
    """Move the variables that are likely to stay at a bound to the end, out of the active set."""
    variables, progress, rows = workspace.variables, workspace.progress, workspace.rows
    max_gradient, min_gradient = _find_gradient_range(variables, progress[ACTIVE])
    if not progress[UNSHRUNK] and max_gradient - min_gradient <= params.tol * 10:
        progress[UNSHRUNK] = 1
        _restore_active_set(cache, kernel, params, classes, workspace)
    k, n_active = 0, progress[ACTIVE]
    while k < n_active:
        if _can_shrink(variables, k, max_gradient, min_gradient):
            last = n_active - 1
            while last > k and _can_shrink(variables, last, max_gradient, min_gradient):
                last -= 1
            for field in range(SCORE):
                values = variables[field]
                values[k], values[last] = values[last], values[k]
            rows[k], rows[last], n_active = rows[last], rows[k], last
        k += 1
    if n_active < progress[ACTIVE]:
        progress[REORDERED] = 1
        set_active_count(workspace, n_active)


@jit_inline
def _can_shrink(variables: np.ndarray, k: int, max_gradient: float, min_gradient: float) -> bool:
    if variables[UP_BLOCKED, k]:
        return variables[GRADIENT, k] > max_gradient
    return variables[DOWN_BLOCKED, k] > 0 and variables[GRADIENT, k] < min_gradient


@jit_function
def _restore_active_set(
    cache: KernelCache,
    kernel: SVMKernel,
    params: SmoParams,
    classes: np.ndarray,
    workspace: SmoWorkspace,
) -> None:
    """Reactivate all variables and reconstruct their gradients."""
    variables, gradient = workspace.variables, workspace.full_gradient
    n_active, size = workspace.progress[ACTIVE], workspace.progress[SIZE]
    if n_active == size:
        return
    for side in range(2):
        for row in range(cache.class_starts[classes[side]], cache.class_starts[classes[side] + 1]):
            initial = _get_initial_gradient(params, side, row)
            gradient[side, row] = workspace.bound_gradient[side, row] + initial
    for k in range(n_active):
        if is_free(variables, k):
            factor = variables[SIGN, k] * variables[ALPHA, k]
            row = to_int64(workspace.rows[k])
            subtract_kernel_row(cache, kernel, classes, row, factor, gradient)
    for k in range(n_active, size):
        variables[GRADIENT, k] = gradient[int(variables[SIGN, k] < 0), workspace.rows[k]]
        update_blocked(variables, k)
    set_active_count(workspace, size)


@jit_function
def _store_solution(problems: SmoProblems, solution: DualSolution, workspace: SmoWorkspace) -> None:
    """Store the solution of the current problem, and advance to the next."""
    variables, progress = workspace.variables, workspace.progress
    problem, n_free, total = progress[PROBLEM], 0, 0.0
    for k in range(progress[ACTIVE]):
        if is_free(variables, k):
            n_free, total = n_free + 1, total + variables[GRADIENT, k]
    max_gradient, min_gradient = _find_gradient_range(variables, progress[ACTIVE])
    solution.rhos[problem] = -total / n_free if n_free else -(max_gradient + min_gradient) / 2
    coef_rows = get_coef_row(problems, problem, 0), get_coef_row(problems, problem, 1)
    for k in range(progress[SIZE]):  # In regression, two variables add to each coefficient.
        solution.coefs[coef_rows[int(variables[SIGN, k] < 0)], workspace.rows[k]] = -0.0
    for k in range(progress[SIZE]):
        coef = variables[SIGN, k] * variables[ALPHA, k]
        solution.coefs[coef_rows[int(variables[SIGN, k] < 0)], workspace.rows[k]] += coef
    progress[PROBLEM], progress[SIZE] = problem + 1, 0


@jit_function
def _find_gradient_range(variables: np.ndarray, n_active: int) -> tuple[float, float]:
    """Return the maximum gradient over I_up and the minimum over I_low, in libsvm's notation."""
    max_gradient, min_gradient = -np.inf, np.inf
    for k in range(n_active):
        max_gradient = max(max_gradient, variables[GRADIENT, k] - variables[UP_BLOCKED, k])
        min_gradient = min(min_gradient, variables[GRADIENT, k] + variables[DOWN_BLOCKED, k])
    return max_gradient, min_gradient
