"""SIMD vectors of float64 values and calls by address, which `lowering` compiles.

Vectors support `+`, `-`, `*` and `/` with vectors and floats. Each lane rounds as a scalar does.
"""

import ctypes
import math
from typing import Any

import numpy as np

from foldwise._jit import decorators
from foldwise._solvers.lowering import LANE_COUNT, register_intrinsics


def load_lanes(array: np.ndarray, start: Any) -> Any:
    """Load `LANE_COUNT` values from the flat index `start` of a contiguous float array."""
    return array.ravel()[start : start + LANE_COUNT].astype(np.float64)


def store_lanes(array: np.ndarray, start: Any, vector: Any) -> None:
    array.ravel()[start : start + LANE_COUNT] = vector


def broadcast_lanes(value: float) -> Any:
    return np.full(LANE_COUNT, value)


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """Return the vector `a * b + c`, rounded once."""
    return np.vectorize(math.fma)(a, b, c)


def compute_fma(a: float, b: float, c: float) -> float:
    """Like `multiply_add`, for scalars. Numba does not compile `math.fma`."""
    return math.fma(a, b, c)


def compute_maximum(a: Any, b: Any) -> Any:
    """In each lane, `a if a > b else b`."""
    return np.where(a > b, a, b)


def reduce_maximum(vector: Any) -> float:
    """Return the largest lane of `vector`, which has no NaN."""
    return vector.max()


def select_less(a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """In each lane, `if_true if a < b else if_false`."""
    return np.where(a < b, if_true, if_false)


def compare_less(a: Any, b: Any) -> int:
    """Return a bit mask of the lanes in which `a < b`."""
    return int((a < b) @ (1 << np.arange(LANE_COUNT)))


def get_address(array: np.ndarray) -> int:
    return array.ctypes.data


def call_subroutine(address: int, *arguments: Any) -> None:
    """Call a C function whose parameters are all pointers.

    An argument is an array, or a value that is passed by reference: an int as int32, a float, or
    a tuple of ints as an int64 array.
    """
    _call_with_ctypes(None, address, arguments)


def call_function(address: int, *arguments: Any) -> float:
    """Like `call_subroutine`, for a function that returns a float64."""
    return float(_call_with_ctypes(ctypes.c_double, address, arguments))


def _call_with_ctypes(result_type: Any, address: int, arguments: tuple[Any, ...]) -> Any:
    arrays = [
        np.asarray(value, np.int32 if isinstance(value, int | np.integer) else None)
        for value in arguments
    ]
    prototype = ctypes.CFUNCTYPE(result_type, *[ctypes.c_void_p] * len(arrays))
    return prototype(address)(*map(get_address, arrays))


if decorators.is_compiling:
    register_intrinsics(globals())
