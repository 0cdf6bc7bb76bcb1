"""The linear algebra routines of SciPy and NumPy, called from kernels.

Their summation order depends on the build and the processor, so a solver that must round as
scikit-learn does calls the same routine. Matrices are flat arrays in row-major order.
"""

import ctypes
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._solvers.simd import call_function, call_subroutine, get_address

UPPER, TRANSPOSE, NORMAL = map(ord, "UTN")  # LAPACK's options
_ITEM_SIZE = 8

#: The address of a float64 matrix, and the strides of its rows and columns in bytes.
type Operand = tuple[int, int, int]


class Routines(NamedTuple):
    """The addresses of SciPy's BLAS and LAPACK routines, and of NumPy's float64 inner loops."""

    ddot: int
    dnrm2: int
    daxpy: int
    dpotrf: int
    dtrtrs: int
    matmul: int
    add: int
    exp: int
    tanh: int


class _UfuncFields(ctypes.Structure):
    """The first public fields of `PyUFuncObject`, which are part of NumPy's stable ABI."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        ("functions", ctypes.POINTER(ctypes.c_void_p)),
        ("data", ctypes.POINTER(ctypes.c_void_p)),
    )


@cache
def get_routines() -> Routines:
    from scipy.linalg import cython_blas, cython_lapack

    return Routines(
        *(_get_cython_address(cython_blas, name) for name in Routines._fields[:3]),
        *(_get_cython_address(cython_lapack, name) for name in Routines._fields[3:5]),
        *map(_get_loop_address, (np.matmul, np.add, np.exp, np.tanh)),
    )


def _get_cython_address(module: Any, name: str) -> int:
    from scipy import LowLevelCallable

    function = LowLevelCallable.from_cython(module, name)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(get_pointer(function.function, function.signature.encode()))


def _get_loop_address(ufunc: np.ufunc) -> int:
    fields = _UfuncFields.from_address(id(ufunc) + object.__basicsize__)
    if (fields.nin, fields.nout, fields.nargs) != (ufunc.nin, ufunc.nout, ufunc.nargs):
        raise RuntimeError(f"numpy.{ufunc.__name__} has an unknown memory layout.")
    index = ufunc.types.index("d" * ufunc.nin + "->d")
    if fields.data and fields.data[index]:
        raise RuntimeError(f"The float64 loop of numpy.{ufunc.__name__} requires auxiliary data.")
    return int(fields.functions[index])


@jit_function
def copy_vector(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@jit_function
def compute_scipy_dot(routines: Routines, a: np.ndarray, b: np.ndarray) -> float:
    return call_function(routines.ddot, len(a), a, 1, b, 1)


@jit_function
def compute_scipy_norm(routines: Routines, vector: np.ndarray) -> float:
    return call_function(routines.dnrm2, len(vector), vector, 1)


@jit_function
def add_scaled(routines: Routines, factor: float, vector: np.ndarray, out: np.ndarray) -> None:
    """Add `factor * vector` to `out` with `daxpy`, which may use fused multiply-add."""
    call_subroutine(routines.daxpy, len(out), factor, vector, 1, out, 1)


@jit_function
def multiply_dense(
    routines: Routines,
    a: np.ndarray,
    b: np.ndarray,
    out: np.ndarray,
    sizes: tuple[int, int, int],
    transposed: tuple[bool, bool],
) -> None:
    """Write `a @ b` for `sizes` (rows, inner, columns). `transposed` marks column-major inputs."""
    row_count, inner_count, column_count = sizes
    left, right = to_operand(a, inner_count), to_operand(b, column_count)
    if transposed[0]:
        left = transpose_operand(to_operand(a, row_count))
    if transposed[1]:
        right = transpose_operand(to_operand(b, inner_count))
    multiply_operands(routines, left, right, out, sizes)


@jit_inline
def to_operand(values: np.ndarray, column_count: int) -> Operand:
    """Return the row-major matrix that starts at the flat array `values`."""
    return get_address(values), column_count * _ITEM_SIZE, _ITEM_SIZE


@jit_inline
def transpose_operand(operand: Operand) -> Operand:
    return operand[0], operand[2], operand[1]


@jit_function
def multiply_operands(
    routines: Routines, a: Operand, b: Operand, out: np.ndarray, sizes: tuple[int, int, int]
) -> None:
    """Write `a @ b` for `sizes` (rows, inner, columns)."""
    strides = 0, 0, 0, a[1], a[2], b[1], b[2], _ITEM_SIZE * sizes[2], _ITEM_SIZE
    dimensions = 1, sizes[0], sizes[1], sizes[2]
    call_subroutine(routines.matmul, (a[0], b[0], get_address(out)), dimensions, strides, 0)


@jit_function
def apply_in_place(loop: int, values: np.ndarray) -> None:
    """Apply NumPy's unary inner `loop` to the contiguous `values`."""
    operands = get_address(values), get_address(values)
    call_subroutine(loop, operands, (len(values),), (_ITEM_SIZE, _ITEM_SIZE), 0)


@jit_function
def compute_numpy_dot(routines: Routines, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> float:
    """Return `a @ b`. `out` is a buffer of one value."""
    multiply_dense(routines, a, b, out, (1, len(a), 1), (False, False))
    return out[0]


@jit_function
def compute_numpy_sum(routines: Routines, values: np.ndarray, out: np.ndarray) -> float:
    """Return `values.sum()`, a pairwise sum. `out` is a buffer of one value."""
    out[0] = 0.0
    operands = get_address(out), get_address(values), get_address(out)
    call_subroutine(routines.add, operands, (len(values),), (0, _ITEM_SIZE, 0), 0)
    return out[0]
