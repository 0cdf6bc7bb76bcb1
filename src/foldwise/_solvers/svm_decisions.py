"""SVM decision values that are bitwise equal to those of libsvm's prediction code."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.kernel_cache import (
    KernelCache,
    SampleMatrix,
    compute_exact_dot,
    multiply_sparse_row,
)
from foldwise._solvers.smo_state import DualSolution, SmoProblems, get_coef_row
from foldwise._solvers.svm_kernel import RBF, SVMKernel, compute_libsvm_value


class QueryCache(NamedTuple):
    """A direct-mapped cache of float64 kernel values between query rows and training rows."""

    rows: SampleMatrix
    values: np.ndarray  # (slots, training rows); NaN until computed
    slot_rows: np.ndarray  # the query row in each slot, or -1
    difference: np.ndarray  # a buffer of shape (n_features,)
    is_symmetric: bool  # whether `rows` are the training rows, and each has its own slot


@jit_kernel
def compute_exact_decisions(
    cache: KernelCache,
    kernel: SVMKernel,
    problems: SmoProblems,
    solution: DualSolution,
    query: QueryCache,
    query_rows: np.ndarray,
    problem_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write the decision value of `problem_indices[k]` on `query_rows[k]` to each `out[k]`."""
    for k in range(len(out)):
        i, problem, total = query_rows[k], problem_indices[k], 0.0
        values = query.values[_acquire_slot(cache, kernel, query, i)]
        n_sides = 1 if problems.classes[problem, 0] == problems.classes[problem, 1] else 2
        for side in range(n_sides):
            coefs = solution.coefs[get_coef_row(problems, problem, side)]
            start, end = problems.ranges[problem, side, 0], problems.ranges[problem, side, 1]
            for j in problems.rows[start:end]:
                if np.isnan(values[j]) & (coefs[j] != 0):
                    values[j] = _compute_value(cache, kernel, query, i, to_int64(j))
                total += _replace_nan(coefs[j] * values[j])
        out[k] = total - solution.rhos[problem]


@jit_inline
def _compute_value(
    cache: KernelCache, kernel: SVMKernel, query: QueryCache, i: int, j: int
) -> float:
    """Return the kernel value of query row `i` and training row `j`."""
    if query.is_symmetric and query.slot_rows[j] == j and not np.isnan(query.values[j, i]):
        return query.values[j, i]
    difference = query.difference if kernel.kind == RBF else query.difference[:0]
    return compute_libsvm_value(kernel, compute_exact_dot(query.rows, i, cache.rows, j, difference))


@jit_inline
def _replace_nan(value: float) -> float:
    return 0.0 if np.isnan(value) else value


@jit_function
def _acquire_slot(cache: KernelCache, kernel: SVMKernel, query: QueryCache, i: int) -> int:
    """Return the slot of query row `i`, evicting the row that was in it."""
    slot = i % len(query.slot_rows)
    values = query.values[slot]
    if query.slot_rows[slot] != i:
        query.slot_rows[slot] = i
        if cache.rows.dense.size or kernel.kind == RBF:
            for j in range(len(values)):
                values[j] = np.nan
        else:  # All sparse products together cost less than a few separate ones.
            multiply_sparse_row(query.rows, i, cache.columns, values)
            for j in range(len(values)):
                values[j] = compute_libsvm_value(kernel, values[j])
    return slot
