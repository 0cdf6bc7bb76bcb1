"""Operations that Numba cannot express. The compiler replaces each with its form in `lowering`."""

from collections.abc import Callable
from typing import Any

import numpy as np

#: The number of 32-bit values in a SIMD vector.
LANES = 16
#: Widens an integer in a kernel. The type checker treats the result as an `int`.
to_int64: Callable[[Any], int] = np.int64  # type: ignore[assignment]


def count_bits(word: Any) -> Any:
    """Count the set bits of a 64-bit integer."""
    return (int(word) % 2**64).bit_count()


def select_branchless(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select one of two integers without a branch."""
    return if_true if condition else if_false


def count_below(keys: Any, start: Any, key: Any) -> Any:
    """Count how many of the `LANES` int32 `keys` from `start` are less than `key`."""
    return int((load_vector(keys, start) < key).sum())


def load_vector(array: Any, start: Any) -> Any:
    return array.ravel()[start : start + LANES].copy()


def store_vector(array: Any, start: Any, vector: Any) -> None:
    array.ravel()[start : start + LANES] = vector


def broadcast_scalar(value: Any) -> Any:
    return np.full(LANES, value, np.float32)


def select_le(a: Any, b: Any, if_true: Any, if_false: Any) -> Any:
    """In each lane, `if_true if a <= b else if_false`."""
    return np.where(a <= b, if_true, if_false)


def compute_blas_dot(a: Any, b: Any) -> Any:
    """Compute the dot product of contiguous float64 vectors with SciPy's `ddot`."""
    return a @ b


vadd, vsub, vmul, vdiv = np.add, np.subtract, np.multiply, np.divide
