"""Converts numeric pandas data to the arrays that scikit-learn's validation would produce."""

from typing import Any

import numpy as np

from foldwise._utils.keys import get_type_name


def to_feature_array(X: Any) -> np.ndarray | None:
    """Return the values of a numeric DataFrame with valid column names, or else None."""
    if not _is_pandas(X, "DataFrame") or not X.size:
        return None
    dtypes = set(X.dtypes.to_numpy().tolist())
    if not all(map(_is_numeric_dtype, dtypes)) or not are_valid_names(X.columns.tolist()):
        return None
    values: np.ndarray = X.to_numpy(np.result_type(*dtypes))
    return values


def to_target_array(y: Any) -> Any:
    """Return the values of a numeric Series, and any other `y` unchanged."""
    return y.to_numpy() if _is_pandas(y, "Series") and _is_numeric_dtype(y.dtype) else y


def take_frame_rows(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Index a DataFrame's `values` with pandas' memory layout, which affects rounding in sums."""
    if values.flags.c_contiguous:
        return values.take(rows, axis=0)
    return values.T.take(rows, axis=1).T


def are_valid_names(names: list[Any]) -> bool:
    """Return whether the column `names` are unique, and either all or none are strings."""
    return len({type(name) is str for name in names}) <= 1 and len(set(names)) == len(names)


def _is_pandas(data: Any, class_name: str) -> bool:
    return get_type_name(data) == f"pandas.{class_name}"


def _is_numeric_dtype(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isnative
