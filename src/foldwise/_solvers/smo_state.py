"""The inputs, buffers and results of the SMO solver, and its access to kernel rows."""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._solvers.kernel_cache import KernelCache, load_kernel_row
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.svm_kernel import SVMKernel

# Rows of `SmoWorkspace.variables`, which has one column per variable.
GRADIENT = 0  # multiplied by -SIGN
SIGN, ALPHA, BOUND, DIAGONAL = 1, 2, 3, 4
UP_BLOCKED, DOWN_BLOCKED = 5, 6  # infinity if SIGN * ALPHA is at that bound, otherwise 0
SCORE = 7  # a buffer for working set selection
N_FIELDS = 8
# Elements of `SmoWorkspace.progress`.
PROBLEM, SIZE, ACTIVE, COUNTDOWN, UNSHRUNK, REORDERED, NEXT_SLOT = range(7)


class SmoParams(NamedTuple):
    """The parameters of one model."""

    bounds: np.ndarray  # upper bound of each row's alpha
    targets: np.ndarray  # zeros for classification
    epsilon: float  # -1 for classification
    tol: float
    shrinking: bool
    max_iter: int


class SmoProblems(NamedTuple):
    """Quadratic programs, each with a positive side (index 0) and a negative side (index 1)."""

    classes: np.ndarray  # (problems, 2): class index of each side; zeros for regression
    ranges: np.ndarray  # (problems, 2, 2): start and end of each side in `rows`
    rows: np.ndarray  # training rows, in the order of the variables
    is_shuffled: bool  # if False, each side has all rows of its class in ascending order


class DualSolution(NamedTuple):
    """The solutions of `SmoProblems`."""

    coefs: np.ndarray  # libsvm's layout: (n_classes - 1, n_rows)
    rhos: np.ndarray
    iteration_counts: np.ndarray
    reached_bound: np.ndarray  # per problem: whether an alpha ever reached its upper bound


class SmoWorkspace(NamedTuple):
    """The state needed to resume the solver. Active variables precede the others."""

    progress: np.ndarray
    variables: np.ndarray  # padded to a multiple of LANE_COUNT
    rows: np.ndarray  # training row of each variable
    # (2, n_rows), by side and training row: the gradient term of the alphas at their upper bound
    bound_gradient: np.ndarray
    full_gradient: np.ndarray  # a buffer of the same shape
    active_values: np.ndarray  # float32 kernel rows over the active variables, in FIFO slots
    offsets: np.ndarray  # of each variable's row in `active_values`, or -1
    slot_variables: np.ndarray  # the variable in each slot, or -1


@jit_inline
def pad_size(size: int) -> int:
    return (size + LANE_COUNT - 1) & -LANE_COUNT


@jit_inline
def get_coef_row(problems: SmoProblems, problem: int, side: int) -> int:
    """Return the row of `DualSolution.coefs` that holds one `side` of `problem`."""
    own_class, other_class = problems.classes[problem, side], problems.classes[problem, 1 - side]
    return other_class - (other_class > own_class)


@jit_inline
def update_blocked(variables: np.ndarray, k: int) -> None:
    at_upper = np.inf if variables[ALPHA, k] >= variables[BOUND, k] else 0.0
    at_lower = np.inf if variables[ALPHA, k] <= 0 else 0.0
    variables[UP_BLOCKED, k] = at_upper if variables[SIGN, k] > 0 else at_lower
    variables[DOWN_BLOCKED, k] = at_lower if variables[SIGN, k] > 0 else at_upper


@jit_inline
def is_free(variables: np.ndarray, k: int) -> bool:
    return not (variables[UP_BLOCKED, k] or variables[DOWN_BLOCKED, k])


@jit_function
def set_active_count(workspace: SmoWorkspace, n_active: int) -> None:
    """Block the variables that pad the last vector, and discard the rows of the old active set."""
    workspace.progress[ACTIVE], workspace.progress[NEXT_SLOT] = n_active, 0
    for k in range(n_active, pad_size(n_active)):
        workspace.variables[GRADIENT, k] = 0.0
        workspace.variables[UP_BLOCKED, k] = workspace.variables[DOWN_BLOCKED, k] = np.inf
    for k in range(n_active):
        workspace.offsets[k] = workspace.slot_variables[k] = -1


@jit_function
def load_active_row(
    cache: KernelCache,
    kernel: SVMKernel,
    classes: np.ndarray,
    workspace: SmoWorkspace,
    k: int,
    pinned_offset: int,
) -> int:
    """Copy the kernel row of variable `k` to `active_values`, and return its offset.

    The row at `pinned_offset` is not evicted.
    """
    progress, rows, n_active = workspace.progress, workspace.rows, workspace.progress[ACTIVE]
    stride = pad_size(n_active)
    n_slots, slot = min(n_active, len(workspace.active_values) // stride), progress[NEXT_SLOT]
    if slot * stride == pinned_offset:
        slot = (slot + 1) % n_slots
    if workspace.slot_variables[slot] >= 0:
        workspace.offsets[workspace.slot_variables[slot]] = -1
    progress[NEXT_SLOT] = (slot + 1) % n_slots
    workspace.slot_variables[slot], workspace.offsets[k] = k, slot * stride

    values = cache.values[load_kernel_row(cache, kernel, to_int64(rows[k]), classes)]
    out = workspace.active_values[slot * stride :]
    for index in range(n_active, stride):
        out[index] = 0.0
    if progress[REORDERED]:
        for index in range(n_active):
            out[index] = values[rows[index]]
    else:
        for class_index in classes:
            source = values[cache.class_starts[class_index] : cache.class_starts[class_index + 1]]
            for index in range(len(source)):
                out[index] = source[index]
            out = out[len(source) :]
    return slot * stride


@jit_function
def subtract_kernel_row(
    cache: KernelCache,
    kernel: SVMKernel,
    classes: np.ndarray,
    row: int,
    factor: float,
    gradient: np.ndarray,
) -> None:
    """Subtract `factor` times a kernel row from `gradient`, which is indexed by side and row."""
    values = cache.values[load_kernel_row(cache, kernel, row, classes)]
    for side in range(2):
        start, end = cache.class_starts[classes[side]], cache.class_starts[classes[side] + 1]
        source, target = values[start:end], gradient[side, start:end]
        for index in range(len(source)):
            target[index] -= factor * source[index]
