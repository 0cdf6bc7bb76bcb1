"""SVM kernels as functions of dot products."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_fastmath, jit_function
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_fastmath_kernel

POLY, RBF, SIGMOID = range(3)
_DEGREE_BITS = 5  # `degree` is below 32
_MAX_EXPONENT = 650.0
_TAYLOR = tuple(1 / math.factorial(power) for power in range(13, -1, -1))
#: A bound on the absolute error of `approximate_exp` for very negative arguments.
EXP_FLOOR = 1e-282


class SVMKernel(NamedTuple):
    """A kernel with a numeric `gamma`, and with unused parameters at fixed values."""

    kind: int
    gamma: float = 1.0
    coef0: float = 0.0
    degree: int = 1

    def compute_error_bound(self, left_sq_norms: np.ndarray, max_sq_norm: float) -> np.ndarray:
        """Bound the rounding error of a kernel value, in units of EPS."""
        if self.kind == RBF:
            return 1 + self.gamma * (left_sq_norms + max_sq_norm)
        base = self.gamma * np.sqrt(left_sq_norms * max_sq_norm) + abs(self.coef0)
        return 1 + base if self.kind == SIGMOID else self.degree * base**self.degree


@jit_function
def compute_libsvm_value(kernel: SVMKernel, argument: float) -> float:
    """Return the kernel of a product or, for RBF, of a squared distance, as libsvm rounds it."""
    if kernel.kind == RBF:
        return math.exp(-kernel.gamma * argument)
    base = kernel.gamma * argument + kernel.coef0
    if kernel.kind != POLY:
        return math.tanh(base)
    value, power = 1.0, kernel.degree
    while power:
        value *= base if power % 2 else 1.0
        base, power = base * base, power // 2
    return value


@jit_fastmath_kernel
def apply_kernel(
    kernel: SVMKernel, products: np.ndarray, left_sq_norms: np.ndarray, right_sq_norms: np.ndarray
) -> None:
    """Replace a matrix of dot `products` by kernel values, within `compute_error_bound`."""
    gamma, coef0 = kernel.gamma, kernel.coef0
    for i in range(len(products)):
        row, sq_norm = products[i], left_sq_norms[i]
        if kernel.kind == RBF:
            for j in range(len(row)):
                row[j] = approximate_exp(-gamma * (sq_norm + right_sq_norms[j] - 2 * row[j]))
        elif kernel.kind == SIGMOID:
            for j in range(len(row)):
                row[j] = approximate_tanh(gamma * row[j] + coef0)
        else:
            for j in range(len(row)):
                base, value = gamma * row[j] + coef0, 1.0
                for bit in range(_DEGREE_BITS):  # A fixed count lets the outer loop vectorize.
                    value *= base if kernel.degree >> bit & 1 else 1.0
                    base *= base
                row[j] = value


@jit_fastmath
def approximate_exp(x: float) -> float:
    """Return `exp(x)` with a relative error of about `(1 + abs(x)) * EPS`, vectorizably."""
    x = min(max(x, -_MAX_EXPONENT), _MAX_EXPONENT)
    exponent = np.rint(x * (1 / math.log(2)))
    remainder, series = x - exponent * math.log(2), 0.0
    for term in _TAYLOR:
        series = series * remainder + term
    return series * np.int64((to_int64(np.int32(exponent)) + 1023) << 52).view(np.float64)


@jit_fastmath
def approximate_tanh(x: float) -> float:
    """Return `tanh(x)` with an absolute error of a few EPS."""
    return 1 - 2 / (approximate_exp(2 * x) + 1)
