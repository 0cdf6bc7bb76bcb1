"""Stateless feature transforms."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, safely_cast_index_arrays


def append_ratios(X: Any) -> np.ndarray:
    """Append a / (|a| + |b|) for every pair of columns. It ranks as a / b does, and is finite."""
    X = np.asarray(X, dtype=float)
    first, second = (X[:, indices] for indices in np.triu_indices(X.shape[1], 1))
    return np.hstack([X, first / (np.abs(first) + np.abs(second) + 1e-300)])


def extract_date_parts(dates: Any, hours: bool) -> np.ndarray:
    """Return year, month, day, hour (if `hours`), Unix time, weekday and day of the year."""
    dt = dates.dt
    seconds = (dates - np.datetime64(0, "s")).dt.total_seconds()
    parts = [dt.year, dt.month, dt.day, *[dt.hour] * hours, seconds]
    parts += [dt.day_of_week + 1, dt.day_of_year]
    return np.column_stack(parts).astype(np.float32)


def convert_to_float32(X: Any) -> np.ndarray:
    return np.clip(X, -1e30, 1e30, out=np.empty(X.shape, np.float32))


def convert_to_csr(X: Any) -> Any:
    """Return a copy of `X` as a CSR array of floats, with non-finite values replaced by zero."""
    matrix = csr_array(X, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.data[~np.isfinite(matrix.data)] = 0
    matrix.eliminate_zeros()
    # liblinear, libsvm and scikit-learn's trees accept only 32-bit indices.
    matrix.indices, matrix.indptr = safely_cast_index_arrays(matrix)
    return matrix


def clip_z_scores(X: Any) -> np.ndarray:
    """Clip standardized values, so that one outlier cannot dominate a linear model."""
    return np.clip(X, -4, 4)
