"""The kernel and the inputs of an SVM, and one-versus-one voting."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import get_features
from foldwise._solvers.kernel_cache import SampleMatrix, compute_sq_norms
from foldwise._solvers.svm_kernel import POLY, RBF, SIGMOID, SVMKernel

SUPPORTED_PARAMS = frozenset(
    {"C", "break_ties", "cache_size", "class_weight", "coef0", "decision_function_shape", "degree"}
    | {"epsilon", "gamma", "kernel", "max_iter", "nu", "probability", "random_state", "shrinking"}
    | {"tol"}
)
_KERNEL_TYPES = {"linear": POLY, "poly": POLY, "rbf": RBF, "sigmoid": SIGMOID}
_MIN_TOL = 1e-100  # The gain of a step with a smaller gap may underflow.


def require_named_kernel(params: Mapping[str, Any]) -> None:
    if not isinstance(params["kernel"], str) or params["kernel"] not in _KERNEL_TYPES:
        raise UnsupportedError("kernel is a callable or 'precomputed'")
    if params["kernel"] == "poly" and not 1 <= params["degree"] <= 30:
        raise UnsupportedError(f"degree must be between 1 and 30, got {params['degree']}")


def require_solver_params(params: Mapping[str, Any]) -> None:
    """Decline the parameters that the compiled solver does not support."""
    require_named_kernel(params)
    if params["tol"] < _MIN_TOL:
        raise UnsupportedError(f"tol must be at least {_MIN_TOL}, got {params['tol']}")


def make_kernel(params: Mapping[str, Any], fold: Fold) -> SVMKernel:
    name, gamma = params["kernel"], params["gamma"]
    if name == "linear":
        return SVMKernel(POLY)
    if isinstance(gamma, str):
        X = get_libsvm_inputs(fold)[0]
        variance = (
            fold.get_cached("variance", lambda: _compute_variance(X)) if gamma == "scale" else 1
        )
        gamma = 1.0 / (X.shape[1] * variance) if variance else 1.0
    coef0 = 0.0 if name == "rbf" else float(params["coef0"])
    return SVMKernel(
        _KERNEL_TYPES[name], float(gamma), coef0, int(params["degree"]) if name == "poly" else 1
    )


def get_libsvm_inputs(fold: Fold) -> tuple[Any, Any]:
    """Return the training and query rows in the format that libsvm receives."""

    def convert_inputs() -> tuple[Any, Any]:
        X, query = get_features(fold, np.float64, sparse=True)
        if not sparse.issparse(X) and not sparse.issparse(query):
            return np.ascontiguousarray(X), np.ascontiguousarray(query)
        if not all(
            sparse.issparse(matrix) and matrix.indices.dtype == np.int32 for matrix in (X, query)
        ):
            raise UnsupportedError(
                "libsvm requires sparse training and test sets with int32 indices"
            )
        return X, query

    return fold.get_cached("svm rows", convert_inputs)


def to_canonical_format(X: Any) -> Any:
    """Return `X` as a writable C-contiguous array, or as CSR with sorted, unique indices."""
    if not sparse.issparse(X):
        return np.require(X, requirements=["C", "W"])
    X = X.sorted_indices()
    if not X.has_canonical_format:
        raise UnsupportedError("sparse X has duplicate entries")
    return X


def to_sample_matrix(X: Any) -> SampleMatrix:
    if sparse.issparse(X):
        indices = (array.astype(np.int32, copy=False) for array in (X.indices, X.indptr))
        return SampleMatrix(np.empty((0, 0)), X.data, *indices)
    return SampleMatrix(X, np.empty(0), np.empty(0, dtype=np.int32), np.empty(0, dtype=np.int32))


def get_sq_norms(rows: SampleMatrix, n_samples: int) -> np.ndarray:
    sq_norms = np.empty(n_samples)
    compute_sq_norms(rows, sq_norms)
    return sq_norms


def is_in_float32_range(kernel: SVMKernel, max_sq_norm: float) -> bool:
    """Return whether all values of `kernel` are far below the float32 maximum."""
    with np.errstate(over="ignore"):
        return bool(kernel.compute_error_bound(np.array(max_sq_norm), max_sq_norm) < 1e30)


def count_votes(decisions: np.ndarray, signs: Any) -> np.ndarray:
    """Count each class's votes in (rows, pairs) `decisions`, positive for a pair's first class."""
    return (signs @ (decisions > 0).T).T + np.arange(signs.shape[0])


def compute_ovr_scores(decisions: np.ndarray, signs: Any) -> np.ndarray:
    """Return scikit-learn's class scores: the votes plus a margin term in (-1/3, 1/3)."""
    margins = (signs @ decisions.T).T
    votes = (signs @ (decisions >= 0).T).T + np.arange(signs.shape[0])
    return votes + margins / (3 * (np.abs(margins) + 1))


def build_sign_matrix(pairs: np.ndarray) -> Any:
    """Return a sparse (classes, pairs) matrix: 1 for a pair's first class, -1 for its second."""
    values, column_starts = np.tile([1.0, -1.0], len(pairs)), np.arange(0, pairs.size + 1, 2)
    return sparse.csc_array((values, pairs.ravel(), column_starts))


def _compute_variance(X: Any) -> float:
    if not sparse.issparse(X):
        return X.var()
    X = X.copy()  # SciPy may sort it in place
    return X.multiply(X).mean() - X.mean() ** 2
