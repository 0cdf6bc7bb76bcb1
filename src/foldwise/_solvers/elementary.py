"""Vectorized `exp` and `log1p` that return exactly what libm does, or call it.

`get_libm_matches` tells whether each applies to this platform's libm.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.simd import compute_fma

_TABLE_BITS = 7
_TABLE_SIZE = 2**_TABLE_BITS
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_ROUNDING_SHIFT = 1.5 * 2**52  # Adding it rounds to an integer, which is left in the low bits.
# The errors before rounding are below 0.02 ULP here and 0.011 ULP in glibc and musl. Both therefore
# round alike unless the value is within 0.035 ULP of a tie.
_TIE_MARGIN = 0.5 / (0.5 - 0.035)
# The coefficients of fdlibm's `log1p`, from which most libms derive.
_LOG_SERIES = (
    6.666666666666735130e-01,
    3.999999999940941908e-01,
    2.857142874366239149e-01,
    2.222219843214978396e-01,
    1.818357216161805012e-01,
    1.531383769920937332e-01,
    1.479819860511658591e-01,
)
_UNRESOLVED = -1.0


class LibmMatches(NamedTuple):
    """Whether each vectorized function returns the results of this platform's libm."""

    exp: bool
    log1p: bool


@cache
def get_libm_matches() -> LibmMatches:
    # The first range gives the arguments at which the series of `log1p` matters most.
    samples = np.linspace([-1.1, -4, -40], [-0.7, 3, 20], 10_000).flatten()
    return LibmMatches(*check_against_libm(samples, *np.empty((2, len(samples)))))


def _tabulate_powers() -> tuple[np.ndarray, np.ndarray]:
    """Return `2 ** (i / _TABLE_SIZE)`, rounded, and the rounding errors."""
    one, root = 2**128, 2**129
    for _ in range(_TABLE_BITS):
        root = math.isqrt(root * one)
    powers = [one]
    while len(powers) < _TABLE_SIZE:
        powers.append(powers[-1] * root // one)
    errors = [(power - int(float(power))) / one for power in powers]
    return np.array([float(power) / one for power in powers]), np.array(errors)


_POWERS, _POWER_ERRORS = _tabulate_powers()


@jit_inline
def _to_bits(value: float) -> np.int64:
    return np.float64(value).view(np.int64)


@jit_inline
def _from_bits(bits: np.int64) -> np.float64:
    return np.int64(bits).view(np.float64)


@jit_function
def compute_exp(values: np.ndarray, out: np.ndarray, is_vectorized: bool) -> None:
    """Write `exp(values)` to a different array."""
    if not is_vectorized:
        for i in range(len(values)):
            out[i] = math.exp(values[i])
        return
    for i in range(len(values)):
        out[i] = _estimate_exp(values[i])
    for i in range(len(values)):
        if out[i] == _UNRESOLVED:
            out[i] = math.exp(values[i])


@jit_inline
def _estimate_exp(value: float) -> float:
    shifted = value * (_TABLE_SIZE / math.log(2)) + _ROUNDING_SHIFT
    count, bits = (shifted - _ROUNDING_SHIFT) / _TABLE_SIZE, _to_bits(shifted)
    rest = value - count * _LN2_HIGH - count * _LN2_LOW
    series = rest + rest * rest * (1 / 2 + rest * (1 / 6 + rest * (1 / 24 + rest * (1 / 120))))
    power = _POWERS[bits & (_TABLE_SIZE - 1)]
    correction = _POWER_ERRORS[bits & (_TABLE_SIZE - 1)] + power * series
    rounded = power + correction
    error = (power - rounded) + correction
    is_certain = (rounded + error * _TIE_MARGIN == rounded) & (abs(value) < 700)
    result = _from_bits(_to_bits(rounded) + (bits >> _TABLE_BITS << 52))
    return result if is_certain else _UNRESOLVED


@jit_function
def compute_log1p(values: np.ndarray, out: np.ndarray, is_vectorized: bool) -> None:
    """Write `log1p(values)` to a different array. No value is negative."""
    if not is_vectorized:
        for i in range(len(values)):
            out[i] = math.log1p(values[i])
        return
    for i in range(len(values)):
        out[i] = _estimate_log1p(values[i])
    for i in range(len(values)):
        if out[i] == _UNRESOLVED:
            out[i] = math.log1p(values[i])


@jit_inline
def _estimate_log1p(value: float) -> float:
    """Round each step as glibc does with fused multiply-add.

    The argument is reduced to `1 + value == 2**exponent * (1 + fraction)`.
    """
    total, is_reduced = 1 + value, _to_bits(value) >> 32 >= 0x3FDA827A
    # Adding this carries into the exponent if the mantissa exceeds the square root of 2.
    exponent = ((_to_bits(total) + (0x100000 - 0x6A09E << 32)) >> 52) - 1023
    mantissa = _from_bits(_to_bits(total) - (exponent << 52))
    fraction = mantissa - 1 if is_reduced else value
    half_square, ratio = 0.5 * fraction * fraction, fraction / (2 + fraction)
    tail = ratio * (half_square + _sum_log_series(ratio * ratio))
    lost = (1 - (total - value) if total >= 2 else value - (total - 1)) / total
    count = _from_bits(_to_bits(_ROUNDING_SHIFT) + exponent) - _ROUNDING_SHIFT
    low_terms = tail + compute_fma(count, _LN2_LOW, lost)
    reduced = count * _LN2_HIGH - ((half_square - low_terms) - fraction)
    result = reduced if is_reduced else fraction - (half_square - tail)
    result = value - value * value * 0.5 if value < 2.0**-29 else result
    has_own_branch = is_reduced & (abs(fraction) < 2.0**-18)
    return _UNRESOLVED if has_own_branch | (not value < 2.0**52) else result


@jit_inline
def _sum_log_series(z: float) -> float:
    c1, c2, c3, c4, c5, c6, c7 = _LOG_SERIES
    z2 = z * z
    z4 = z2 * z2
    total = compute_fma(z, c1, z2 * compute_fma(z, c3, c2))
    total = compute_fma(z4, compute_fma(z, c5, c4), total)
    return compute_fma(z4 * z2, compute_fma(z, c7, c6), total)


@jit_kernel
def check_against_libm(
    values: np.ndarray, powers: np.ndarray, out: np.ndarray
) -> tuple[bool, bool]:
    """Return whether `exp(values)` matches libm, and whether `log1p` of those powers does."""
    compute_exp(values, powers, True)
    compute_log1p(powers, out, True)
    matches_exp = matches_log1p = True
    for i in range(len(values)):
        matches_exp &= powers[i] == math.exp(values[i])
        matches_log1p &= out[i] == math.log1p(powers[i])
    return matches_exp, matches_log1p
