"""The compact limited-memory matrix of L-BFGS-B without bounds, with SciPy's rounding.

See Byrd, Lu, Nocedal and Zhu (1995). S holds the last steps and Y the changes of the gradient, in
a ring buffer. Inner products are indexed by slot, and LAPACK's matrices are stored transposed.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._solvers.routines import NORMAL, TRANSPOSE, UPPER, Routines, compute_scipy_dot
from foldwise._solvers.runs import Record
from foldwise._solvers.simd import call_subroutine

MEMORY_SIZE = 10


class Memory(NamedTuple):
    """The run's record holds `pair_count`, `first_slot` and the scale `theta`."""

    steps: np.ndarray  # (MEMORY_SIZE, n_coefs)
    changes: np.ndarray
    ss: np.ndarray  # (MEMORY_SIZE, MEMORY_SIZE), the lower triangle of S'S
    yy: np.ndarray  # the lower triangle of Y'Y
    sy_lower: np.ndarray  # of S'Y, summed by BLAS
    sy_upper: np.ndarray  # of S'Y, summed sequentially
    factor: np.ndarray  # (2 * MEMORY_SIZE, 2 * MEMORY_SIZE)
    weights: np.ndarray  # of the columns of Y and then S, in the direction
    info: np.ndarray  # LAPACK's int32 status


@jit_function
def select_memory(memories: Memory, lane: int) -> Memory:
    """Index the leading axis of lanes. The last three fields are shared buffers and have none."""
    steps, changes, ss, yy, sy_lower, sy_upper, factor, weights, info = memories
    return Memory(
        steps[lane],
        changes[lane],
        ss[lane],
        yy[lane],
        sy_lower[lane],
        sy_upper[lane],
        factor,
        weights,
        info,
    )


@jit_inline
def get_slot(run: Record, index: int) -> int:
    return (run.first_slot + index) % MEMORY_SIZE


@jit_function
def append_slot(run: Record) -> int:
    """Return the slot for a new pair, which replaces the oldest if the memory is full."""
    if run.pair_count < MEMORY_SIZE:
        run.pair_count += 1
    else:
        run.first_slot = get_slot(run, 1)
    return get_slot(run, run.pair_count - 1)


@jit_function
def is_positive_definite(routines: Routines, memory: Memory, run: Record) -> bool:
    """Complete the newest pair's BLAS products, and test `theta S'S + L D^-1 L'`."""
    ss, sy, newest = memory.ss, memory.sy_lower, get_slot(run, run.pair_count - 1)
    for j in range(run.pair_count - 1):
        slot = get_slot(run, j)
        sy[newest, slot] = compute_scipy_dot(routines, memory.steps[newest], memory.changes[slot])
        ss[newest, slot] = compute_scipy_dot(routines, memory.steps[slot], memory.steps[newest])
    for j in range(run.pair_count):
        for i in range(j + 1):
            later, earlier, total = get_slot(run, j), get_slot(run, i), 0.0
            for k in range(i):
                slot = get_slot(run, k)
                total += sy[earlier, slot] * sy[later, slot] / sy[slot, slot]
            memory.factor[j, i] = total + run.theta * ss[later, earlier]
    return _factorize_block(routines, memory.factor[0], run.pair_count, memory.info)


@jit_function
def compute_direction(
    routines: Routines, memory: Memory, run: Record, gradient: np.ndarray, out: np.ndarray
) -> bool:
    """Write the quasi-Newton direction, and return False if a factorization fails."""
    pair_count, theta, weights = run.pair_count, run.theta, memory.weights
    _compute_sequential_products(memory, run, gradient)
    if not _factorize_system(routines, memory, run):
        return False
    _solve_triangular(routines, memory, TRANSPOSE, 2 * pair_count, weights, 1)
    for i in range(pair_count):
        weights[i] = -weights[i]
    _solve_triangular(routines, memory, NORMAL, 2 * pair_count, weights, 1)
    if memory.info[0]:
        return False
    for k in range(len(out)):
        out[k] = -gradient[k]
    for i in range(pair_count):
        step, change = memory.steps[get_slot(run, i)], memory.changes[get_slot(run, i)]
        change_weight, step_weight = weights[i], weights[pair_count + i]
        for k in range(len(out)):
            out[k] = out[k] + change[k] * change_weight / theta + step[k] * step_weight
    inverse_theta = 1 / theta
    for k in range(len(out)):
        out[k] *= inverse_theta
    return True


@jit_function
def _compute_sequential_products(memory: Memory, run: Record, gradient: np.ndarray) -> None:
    """Multiply S and Y by the newest change and by the gradient, two pairs per pass."""
    pair_count = run.pair_count
    newest = get_slot(run, pair_count - 1)
    change = memory.changes[newest]
    for first in range(0, pair_count, 2):
        second = min(first + 1, pair_count - 1)
        s1, y1 = memory.steps[get_slot(run, first)], memory.changes[get_slot(run, first)]
        s2, y2 = memory.steps[get_slot(run, second)], memory.changes[get_slot(run, second)]
        sums1 = sums2 = (0.0, 0.0, 0.0, 0.0)
        for k in range(len(gradient)):
            sums1 = _add_products(sums1, s1[k], y1[k], change[k], gradient[k])
            sums2 = _add_products(sums2, s2[k], y2[k], change[k], gradient[k])
        for index, sums in ((first, sums1), (second, sums2)):
            slot = get_slot(run, index)
            memory.sy_upper[slot, newest], memory.yy[newest, slot] = sums[0], sums[1]
            memory.weights[pair_count + index] = run.theta * -sums[2]
            memory.weights[index] = -sums[3]


@jit_inline
def _add_products(
    sums: tuple[float, float, float, float], s: float, y: float, change: float, gradient: float
) -> tuple[float, float, float, float]:
    return (
        sums[0] + s * change,
        sums[1] + y * change,
        sums[2] + s * gradient,
        sums[3] + y * gradient,
    )


@jit_function
def _factorize_system(routines: Routines, memory: Memory, run: Record) -> bool:
    """Compute the LEL' factorization of the paper's indefinite matrix K."""
    factor, count = memory.factor, run.pair_count
    for i in range(count):
        row = get_slot(run, i)
        for j in range(i + 1):
            factor[i, j] = memory.yy[row, get_slot(run, j)] / run.theta
        factor[i, i] += memory.sy_lower[row, row]
        for j in range(count):
            factor[count + i, j] = memory.sy_upper[row, get_slot(run, j)] if j >= i else 0.0
    if not _factorize_block(routines, factor[0], count, memory.info):
        return False
    _solve_triangular(routines, memory, TRANSPOSE, count, factor[count], count)
    for i in range(count, 2 * count):
        for j in range(i, 2 * count):
            factor[j, i] = compute_scipy_dot(routines, factor[i][:count], factor[j][:count])
    return _factorize_block(routines, factor[count][count:], count, memory.info)


@jit_function
def _factorize_block(routines: Routines, corner: np.ndarray, size: int, info: np.ndarray) -> bool:
    """Replace the block of `Memory.factor` that starts at `corner` by its Cholesky factor."""
    call_subroutine(routines.dpotrf, UPPER, size, corner, 2 * MEMORY_SIZE, info)
    return info[0] == 0


@jit_function
def _solve_triangular(
    routines: Routines, memory: Memory, mode: int, size: int, out: np.ndarray, column_count: int
) -> None:
    factor, stride, info = memory.factor, 2 * MEMORY_SIZE, memory.info
    call_subroutine(
        routines.dtrtrs, UPPER, mode, NORMAL, size, column_count, factor, stride, out, stride, info
    )
