"""Validated arrays of a fold's data, cached for all groups."""

from typing import Any, Literal

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.multiclass import type_of_target

from foldwise._engine.arrays import are_valid_names, to_feature_array
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import UnsupportedError

FLOAT_DTYPES = (np.float64, np.float32)


def get_features(
    fold: Fold, dtype: Any = FLOAT_DTYPES, *, sparse: bool = False, missing: bool = False
) -> tuple[Any, Any]:
    """Return the training and query rows as arrays or, if `sparse` allows it, CSR matrices."""
    ensure_all_finite: bool | Literal["allow-nan"] = "allow-nan" if missing else True

    def validate_array(X: Any) -> Any:
        if (values := to_feature_array(X)) is not None:
            X = values
        if (converted := _convert_finite_matrix(X, dtype)) is not None:
            return converted
        return check_array(
            X,
            dtype=dtype,
            accept_sparse="csr" if sparse else False,
            ensure_all_finite=ensure_all_finite,
        )

    def validate_features() -> tuple[Any, Any]:
        if not has_valid_feature_names(fold):
            raise UnsupportedError(
                "column names are duplicated, of mixed types, or differ in the test set"
            )
        try:
            X, query = validate_array(fold.X), validate_array(fold.query)
        except (TypeError, ValueError) as error:
            raise UnsupportedError(f"X is not supported: {str(error).splitlines()[0]}") from error
        if X.shape[1] != query.shape[1]:
            raise UnsupportedError("the training and test sets have different numbers of features")
        return X, query

    return fold.get_cached(("features", dtype, sparse, missing), validate_features)


def _convert_finite_matrix(X: Any, dtype: Any) -> np.ndarray | None:
    """Return what `check_array` would for a finite float64 matrix, or None for other input."""
    if not (type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype == np.float64):
        return None
    with np.errstate(all="ignore"):
        if dtype is np.float32:
            X = X.astype(dtype)
        elif dtype not in (FLOAT_DTYPES, np.float64, "numeric"):
            return None
        return X if np.isfinite(X.sum()) else None


def has_valid_feature_names(fold: Fold) -> bool:
    """Return whether an estimator would accept the column names, if any."""
    names, *other_names = (list(getattr(X, "columns", ())) for X in (fold.X, *fold.queries))
    return are_valid_names(names) and all(query_names == names for query_names in other_names)


def encode_labels(fold: Fold) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes of the training rows, and each row's class index."""

    def encode_target() -> tuple[np.ndarray, np.ndarray]:
        y = _get_1d_target(fold)
        if y.dtype.kind not in "biuU" and type_of_target(y) not in ("binary", "multiclass"):
            raise UnsupportedError("y is neither binary nor multiclass")
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise UnsupportedError("the training set has only one class")
        return classes, codes

    return fold.get_cached("labels", encode_target)


def get_targets(fold: Fold) -> np.ndarray:
    """Return a regression target as float64."""
    y = _get_1d_target(fold)
    if y.dtype.kind not in "biuf" or not np.isfinite(y).all():
        raise UnsupportedError("y contains non-numeric or non-finite values")
    return y.astype(np.float64, copy=False)


def get_sample_weight(fold: Fold) -> np.ndarray | None:
    """Return the sample weights as float64, or None."""
    if fold.sample_weight is None:
        return None
    sample_weight = np.asarray(fold.sample_weight, dtype=np.float64)
    is_valid = (
        sample_weight.shape == (len(fold.y),)
        and np.isfinite(sample_weight).all()
        and sample_weight.min() >= 0
    )
    if not is_valid or not sample_weight.any():
        raise UnsupportedError("sample_weight needs one finite value >= 0 per sample, not all zero")
    return sample_weight


def _get_1d_target(fold: Fold) -> np.ndarray:
    y = np.asarray(fold.y)
    if y.ndim != 1:
        raise UnsupportedError("y is not one-dimensional")
    if len(y) != fold.X.shape[0] if hasattr(fold.X, "shape") else len(y) != len(fold.X):
        raise UnsupportedError("X and y have different numbers of samples")
    return y
