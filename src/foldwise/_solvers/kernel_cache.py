"""Rows of an SVM kernel matrix, computed on demand and bitwise equal to libsvm's.

libsvm rounds kernel values to float32 for training, so a fast approximation gives the same value
unless it is near a rounding boundary. Those few values are recomputed as in libsvm.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_fastmath, jit_function, jit_inline
from foldwise._jit.intrinsics import compute_blas_dot
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.svm_kernel import (
    POLY,
    RBF,
    SVMKernel,
    approximate_exp,
    approximate_tanh,
    compute_libsvm_value,
)

_EXP_ERROR = 4e-14  # relative error of `approximate_exp`, with a margin


class SampleMatrix(NamedTuple):
    """Dense rows or, if `dense` is empty, a CSR matrix with sorted indices."""

    dense: np.ndarray
    data: np.ndarray
    columns: np.ndarray
    offsets: np.ndarray


class KernelCache(NamedTuple):
    """Training rows sorted by class, and the cached values of one kernel on them."""

    rows: SampleMatrix
    columns: SampleMatrix  # the transpose of sparse rows, or of narrow dense rows with padding
    class_starts: np.ndarray  # start of each class, then the number of rows
    sq_norms: np.ndarray
    product_error: float  # of a fast dot product, relative to the two squared norms
    products: np.ndarray  # of all pairs of rows, or empty
    has_products: np.ndarray  # per row of `products`; sparse rows are multiplied on demand
    values: np.ndarray  # float32 kernel rows; slots are reused FIFO to touch few pages
    slots: np.ndarray  # last slot of each row
    slot_rows: np.ndarray  # last row of each slot, then the allocation count
    block_rows: np.ndarray  # per slot and class: the row whose values are stored
    scratch: np.ndarray  # (2, n_rows)
    n_computed: np.ndarray  # (1,): number of kernel values computed


@jit_inline
def compute_exact_dot(
    a: SampleMatrix, i: int, b: SampleMatrix, j: int, difference: np.ndarray
) -> float:
    """Return the dot product of `a[i]` and `b[j]`, in libsvm's summation order.

    If the buffer `difference` is not empty, return their squared distance instead.
    """
    if a.dense.size:
        left_row, right_row = a.dense[i], b.dense[j]
        for column in range(len(difference)):
            difference[column] = left_row[column] - right_row[column]
        if len(difference):
            left_row = right_row = difference
        return compute_blas_dot(left_row, right_row)
    total, p, q = 0.0, a.offsets[i], b.offsets[j]
    while p < a.offsets[i + 1] or q < b.offsets[j + 1]:
        column_a = a.columns[p] if p < a.offsets[i + 1] else 2**31
        column_b = b.columns[q] if q < b.offsets[j + 1] else 2**31
        left = a.data[p] if column_a <= column_b else 0.0
        right = b.data[q] if column_b <= column_a else 0.0
        total += (left - right) * (left - right) if len(difference) else left * right
        p += column_a <= column_b
        q += column_b <= column_a
    return total


@jit_kernel
def compute_sq_norms(rows: SampleMatrix, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = compute_exact_dot(rows, i, rows, i, out[:0])


@jit_function
def load_kernel_row(cache: KernelCache, kernel: SVMKernel, i: int, classes: np.ndarray) -> int:
    """Return the slot of the kernel row of `i`, which is valid for the rows of `classes`."""
    if cache.slot_rows[cache.slots[i]] != i:
        cache.slots[i] = cache.slot_rows[-1] % len(cache.values)
        cache.slot_rows[cache.slots[i]] = i
        cache.slot_rows[-1] += 1
    slot = cache.slots[i]
    for class_index in classes:
        if cache.block_rows[slot, class_index] != i:
            _fill_kernel_block(cache, kernel, i, class_index)
    return slot


@jit_inline
def _compute_products(
    cache: KernelCache, i: int, start: int, end: int, products: np.ndarray
) -> None:
    """Write the dot products of row `i` to `products`, at least from `start` to `end`."""
    if not cache.rows.dense.size:
        multiply_sparse_row(cache.rows, i, cache.columns, products)
        cache.has_products[i] = cache.products.size > 0
    elif cache.columns.dense.size:
        _multiply_dense(cache.columns.dense, i, start, products[start:end])
    else:
        for j in range(start, end):
            products[j] = compute_blas_dot(cache.rows.dense[i], cache.rows.dense[j])


@jit_function
def _fill_kernel_block(cache: KernelCache, kernel: SVMKernel, i: int, class_index: int) -> None:
    """Compute the kernel values between row `i` and the rows of class `class_index`."""
    first_class, end_class = class_index, class_index + 1
    if not cache.rows.dense.size:  # A sparse row is multiplied with all classes at once.
        first_class, end_class = 0, len(cache.class_starts) - 1
    start, end = cache.class_starts[first_class], cache.class_starts[end_class]
    slot = cache.slots[i]
    out = cache.values[slot, start:end]
    sq_norms = cache.sq_norms[start:end]
    sq_norm = cache.sq_norms[i]
    products = cache.products[i] if cache.products.size else cache.scratch[0]
    if not cache.has_products[i]:
        _compute_products(cache, i, start, end, products)
    products = products[start:end]
    if _approximate_kernel(
        kernel, products, sq_norms, sq_norm, cache.product_error, out, cache.scratch[1]
    ):
        for j in range(end - start):
            if np.isnan(out[j]):
                product = products[j]
                if cache.product_error:
                    product = compute_exact_dot(cache.rows, i, cache.rows, start + j, sq_norms[:0])
                argument = sq_norm + sq_norms[j] - 2 * product if kernel.kind == RBF else product
                out[j] = compute_libsvm_value(kernel, argument)
    for filled_class in range(first_class, end_class):
        cache.block_rows[slot, filled_class] = i
    cache.n_computed[0] += end - start


@jit_fastmath
def _multiply_dense(columns: np.ndarray, i: int, start: int, out: np.ndarray) -> None:
    """Write the dot products of row `i` with the rows from `start`, four columns per pass."""
    for j in range(len(out)):
        out[j] = 0.0
    for column in range(0, len(columns), 4):
        a, b, c, d = columns[column], columns[column + 1], columns[column + 2], columns[column + 3]
        a_i, b_i, c_i, d_i = a[i], b[i], c[i], d[i]
        a, b, c, d = a[start:], b[start:], c[start:], d[start:]
        for j in range(len(out)):
            out[j] += a_i * a[j] + b_i * b[j] + c_i * c[j] + d_i * d[j]


@jit_function
def multiply_sparse_row(rows: SampleMatrix, i: int, columns: SampleMatrix, out: np.ndarray) -> None:
    """Write the product of `rows[i]` and the matrix `columns`, in libsvm's summation order."""
    for j in range(len(out)):
        out[j] = 0.0
    for p in range(rows.offsets[i], rows.offsets[i + 1]):
        value, column = rows.data[p], rows.columns[p]
        start, end = columns.offsets[column], columns.offsets[column + 1]
        indices, data = columns.columns[start:end], columns.data[start:end]
        for q in range(len(data)):
            out[np.uint32(indices[q])] += value * data[q]


@jit_kernel
def multiply_sparse_rows(
    rows: SampleMatrix, start: int, columns: SampleMatrix, out: np.ndarray
) -> None:
    """Write the product of `len(out)` rows from `start` and the matrix `columns`."""
    for i in range(len(out)):
        multiply_sparse_row(rows, start + i, columns, out[i])


@jit_fastmath
def _approximate_kernel(
    kernel: SVMKernel,
    products: np.ndarray,
    sq_norms: np.ndarray,
    sq_norm: float,
    product_error: float,
    out: np.ndarray,
    powers: np.ndarray,
) -> int:
    """Write float32 kernel values, with NaN where rounding is ambiguous. Return the NaN count."""
    gamma, coef0, n_ambiguous = kernel.gamma, kernel.coef0, 0
    relative_error, offset_error = gamma * (product_error + 5e-16), 5e-16 * abs(coef0)
    if kernel.kind == RBF:
        for j in range(len(out)):
            norm_sum = sq_norm + sq_norms[j]
            value = approximate_exp(-gamma * (norm_sum - 2 * products[j]))
            n_ambiguous += _store_rounded(
                out, j, value, value * (2 * relative_error * norm_sum + _EXP_ERROR)
            )
    elif kernel.kind == POLY:
        for j in range(len(out)):
            powers[j] = 1.0  # accumulates base ** (degree - 1)
        for _ in range(kernel.degree - 1):
            for j in range(len(out)):
                powers[j] *= gamma * products[j] + coef0
        for j in range(len(out)):
            error = (
                2
                * kernel.degree
                * abs(powers[j])
                * (relative_error * (sq_norm + sq_norms[j]) + offset_error)
            )
            n_ambiguous += _store_rounded(out, j, powers[j] * (gamma * products[j] + coef0), error)
    else:
        for j in range(len(out)):
            value = approximate_tanh(gamma * products[j] + coef0)
            n_ambiguous += _store_rounded(
                out, j, value, relative_error * (sq_norm + sq_norms[j]) + offset_error + _EXP_ERROR
            )
    return n_ambiguous


@jit_inline
def _store_rounded(out: np.ndarray, j: int, value: float, error: float) -> bool:
    low, high = np.float32(value - error), np.float32(value + error)
    out[j] = low if low == high else np.float32(np.nan)
    return low != high
