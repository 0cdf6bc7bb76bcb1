"""The SMO iterations between two changes of the active set, in two SIMD passes each."""

from typing import Any

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._solvers.kernel_cache import KernelCache
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.simd import (
    broadcast_lanes,
    compare_less,
    compute_maximum,
    load_lanes,
    reduce_maximum,
    select_less,
    store_lanes,
)
from foldwise._solvers.smo_state import (
    ACTIVE,
    ALPHA,
    BOUND,
    DIAGONAL,
    DOWN_BLOCKED,
    GRADIENT,
    SCORE,
    SIGN,
    UP_BLOCKED,
    SmoWorkspace,
    load_active_row,
    pad_size,
    subtract_kernel_row,
    update_blocked,
)
from foldwise._solvers.svm_kernel import SVMKernel

_MIN_CURVATURE = 1e-12  # replaces a non-positive curvature
_MAX_SCALAR_SCAN = 32  # active variables
_ALL_LANES = 2**LANE_COUNT - 1


@jit_function
def run_iterations(
    cache: KernelCache,
    kernel: SVMKernel,
    classes: np.ndarray,
    workspace: SmoWorkspace,
    tol: float,
    max_count: int,
    max_computed: int,
) -> tuple[int, bool, bool]:
    """Run up to `max_count` iterations, and stop early once `cache.n_computed > max_computed`.

    Return their number, whether the active set is optimal, and whether an upper bound was reached.
    """
    variables, values, offsets = workspace.variables, workspace.active_values, workspace.offsets
    n_active, reached_bound = workspace.progress[ACTIVE], False
    stride = pad_size(n_active)
    max_gradient = _score_first_variables(variables, stride)
    for count in range(max_count):
        if max_gradient == -np.inf:
            return count, True, reached_bound
        i = _find_last_index(variables[SCORE], n_active, max_gradient)
        offset_i = offsets[i]
        if offset_i < 0:
            offset_i = load_active_row(cache, kernel, classes, workspace, to_int64(i), offset_i)
        max_gain = _score_second_variables(
            variables, stride, i, max_gradient, values, offset_i, tol
        )
        if not max_gain > 0:
            return count, True, reached_bound
        j = _find_last_index(variables[SCORE], n_active, max_gain)
        offset_j = offsets[j]
        if offset_j < 0:
            offset_j = load_active_row(cache, kernel, classes, workspace, to_int64(j), offset_i)

        old_i, old_j = variables[ALPHA, i], variables[ALPHA, j]
        new_i, new_j = _solve_subproblem(variables, i, j, values[np.uint64(offset_i) + j])
        variables[ALPHA, i], variables[ALPHA, j] = new_i, new_j
        if _touches_bound(variables, i, old_i, new_i) | _touches_bound(variables, j, old_j, new_j):
            for k, old in ((i, old_i), (j, old_j)):
                reached_bound |= _update_status(cache, kernel, classes, workspace, to_int64(k), old)
        step_i, step_j = variables[SIGN, i] * (new_i - old_i), variables[SIGN, j] * (new_j - old_j)
        max_gradient = _update_gradient(
            variables, stride, values, (offset_i, offset_j), (step_i, step_j)
        )
        if cache.n_computed[0] > max_computed:
            return count + 1, False, reached_bound
    return max_count, False, reached_bound


@jit_inline
def _find_last_index(scores: np.ndarray, n_active: int, maximum: float) -> np.uint64:
    """Return the last index of `maximum` in `scores[:n_active]`, or of a later NaN."""
    k = n_active - 1
    if n_active > _MAX_SCALAR_SCAN:
        start, maxima = pad_size(n_active) - LANE_COUNT, broadcast_lanes(maximum)
        while compare_less(load_lanes(scores, start), maxima) == _ALL_LANES:
            start -= LANE_COUNT
        k = min(k, start + LANE_COUNT - 1)
    # A few variables are selected in a repeating order. With a branch for each, the processor
    # predicts the result and starts the next pass before this one is finished.
    while scores[np.uint64(k)] < maximum:
        k -= 1
    return np.uint64(k)


@jit_inline
def _store_scores(variables: np.ndarray, start: int, scores: Any, maxima: Any) -> Any:
    """Store `scores`, and return the running `maxima`, which ignore NaN."""
    store_lanes(variables[SCORE], start, scores)
    return compute_maximum(scores, maxima)


@jit_inline
def _score_first_variables(variables: np.ndarray, stride: int) -> float:
    """Score the variables that can move up by their gradient, and return the maximum."""
    gradient, up_blocked, maxima = (
        variables[GRADIENT],
        variables[UP_BLOCKED],
        broadcast_lanes(-np.inf),
    )
    for k in range(0, stride, LANE_COUNT):
        scores = load_lanes(gradient, k) - load_lanes(up_blocked, k)
        maxima = _store_scores(variables, k, scores, maxima)
    return reduce_maximum(maxima)


@jit_inline
def _update_gradient(
    variables: np.ndarray,
    stride: int,
    values: np.ndarray,
    offsets: tuple[int, int],
    steps: tuple[float, float],
) -> float:
    """Subtract `steps` times the kernel rows at `offsets`, fused with `_score_first_variables`."""
    gradient, up_blocked, maxima = (
        variables[GRADIENT],
        variables[UP_BLOCKED],
        broadcast_lanes(-np.inf),
    )
    (step_i, step_j), k = steps, 0
    while k < stride:
        row_i, row_j = load_lanes(values, offsets[0] + k), load_lanes(values, offsets[1] + k)
        updated = load_lanes(gradient, k) - (row_i * step_i + row_j * step_j)
        store_lanes(gradient, k, updated)
        maxima = _store_scores(variables, k, updated - load_lanes(up_blocked, k), maxima)
        k += LANE_COUNT
    return reduce_maximum(maxima)


@jit_inline
def _score_second_variables(
    variables: np.ndarray,
    stride: int,
    i: np.uint64,
    max_gradient: float,
    values: np.ndarray,
    offset: int,
    tol: float,
) -> float:
    """Score the variables that can move down by the gain of a step with `i`.

    Return the maximum, or 0 if the optimality gap is below `tol`.
    """
    gradient, diagonal = variables[GRADIENT], variables[DIAGONAL]
    down_blocked, diagonal_i = variables[DOWN_BLOCKED], diagonal[i]
    max_gap, maxima, k = broadcast_lanes(0.0), broadcast_lanes(0.0), 0
    while k < stride:
        gap = max_gradient - (load_lanes(gradient, k) + load_lanes(down_blocked, k))
        gap = compute_maximum(gap, 0.0)
        max_gap = compute_maximum(gap, max_gap)
        row = load_lanes(values, offset + k)
        curvature = diagonal_i + load_lanes(diagonal, k) - (row + row)
        gain = gap * gap / select_less(0.0, curvature, curvature, _MIN_CURVATURE)
        maxima = _store_scores(variables, k, gain, maxima)
        k += LANE_COUNT
    return (
        0.0 if compare_less(max_gap, broadcast_lanes(tol)) == _ALL_LANES else reduce_maximum(maxima)
    )


@jit_inline
def _solve_subproblem(
    variables: np.ndarray, i: np.uint64, j: np.uint64, kernel_ij: float
) -> tuple[float, float]:
    """Return the optimal alphas of `i` and `j`, clipped to their bounds in libsvm's order."""
    a, b = variables[ALPHA, i], variables[ALPHA, j]
    bound_a, bound_b = variables[BOUND, i], variables[BOUND, j]
    curvature = variables[DIAGONAL, i] + variables[DIAGONAL, j] - 2.0 * kernel_ij
    step = (variables[GRADIENT, i] - variables[GRADIENT, j]) / (
        curvature if curvature > 0 else _MIN_CURVATURE
    )
    difference, total = a - b, a + b
    a, b = a + variables[SIGN, i] * step, b - variables[SIGN, j] * step
    if (a >= 0) & (a <= bound_a) & (b >= 0) & (b <= bound_b):
        return a, b
    if variables[SIGN, i] != variables[SIGN, j]:
        if (b if difference > 0 else a) < 0:
            a, b = (difference, 0.0) if difference > 0 else (0.0, -difference)
        if difference > bound_a - bound_b:
            return (bound_a, bound_a - difference) if a > bound_a else (a, b)
        return (bound_b + difference, bound_b) if b > bound_b else (a, b)
    if a > bound_a if total > bound_a else b < 0:
        a, b = (bound_a, total - bound_a) if total > bound_a else (total, 0.0)
    if b > bound_b if total > bound_b else a < 0:
        a, b = (total - bound_b, bound_b) if total > bound_b else (0.0, total)
    return a, b


@jit_inline
def _touches_bound(variables: np.ndarray, k: np.uint64, old: float, new: float) -> bool:
    bound = variables[BOUND, k]
    return (old <= 0) | (old >= bound) | (new <= 0) | (new >= bound)


@jit_function
def _update_status(
    cache: KernelCache,
    kernel: SVMKernel,
    classes: np.ndarray,
    workspace: SmoWorkspace,
    k: int,
    old_alpha: float,
) -> bool:
    """Record the new alpha of variable `k`. Return whether it reached or left its upper bound."""
    variables = workspace.variables
    update_blocked(variables, k)
    bound = variables[BOUND, k]
    if (old_alpha >= bound) == (variables[ALPHA, k] >= bound):
        return False
    factor = variables[SIGN, k] * (-bound if old_alpha >= bound else bound)
    row = to_int64(workspace.rows[k])
    subtract_kernel_row(cache, kernel, classes, row, factor, workspace.bound_gradient)
    return True
