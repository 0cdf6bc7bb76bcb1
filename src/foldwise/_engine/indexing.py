"""Splits, and row indexing of features, targets and per-sample parameters."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.utils import _safe_indexing, indexable  # The first is public, despite its name.

from foldwise._engine.arrays import to_target_array

#: The index of the split that trains on all rows and has no test rows.
REFIT_SPLIT = -1

_NEVER_SLICED = ("X_val", "y_val", "sample_weight_val")
# These read only the number of rows of X.
_ROW_COUNT_SPLITTERS = (
    *(model_selection.KFold, model_selection.StratifiedKFold),
    *(model_selection.RepeatedKFold, model_selection.RepeatedStratifiedKFold),
    *(model_selection.ShuffleSplit, model_selection.StratifiedShuffleSplit),
    *(model_selection.GroupKFold, model_selection.TimeSeriesSplit),
)


class Split(NamedTuple):
    """Training and test row indices."""

    split_index: int
    n_rows: int
    test: np.ndarray
    explicit_train: np.ndarray | None  # None for all other rows: leave-one-out needs O(n) memory
    seed: int = 0
    is_time_ordered: bool = False  # whether all splits of the job test on later rows

    @property
    def train(self) -> np.ndarray:
        return (
            _get_complement(self.test, self.n_rows)
            if self.explicit_train is None
            else self.explicit_train
        )

    @property
    def n_train(self) -> int:
        return (
            self.n_rows - len(self.test)
            if self.explicit_train is None
            else len(self.explicit_train)
        )


def are_time_ordered(splits: Sequence[Split]) -> bool:
    """Return whether there are several splits, and each tests only after its training rows."""
    return len(splits) > 1 and all(
        split.train.max(initial=-1) < split.test.min(initial=split.n_rows) for split in splits
    )


def make_splits(pairs: Iterable[tuple[Any, Any]], n_rows: int) -> list[Split]:
    """Convert a splitter's (train, test) pairs to indexed splits."""
    splits = []
    for index, pair in enumerate(pairs):
        train, test = map(_to_indices, pair)
        is_complement = len(train) + len(test) == n_rows and np.array_equal(
            train, _get_complement(test, n_rows)
        )
        splits.append(Split(index, n_rows, test, None if is_complement else train))
    return splits


def simplify_split_inputs(cv: Any, X: Any, y: Any) -> tuple[Any, Any]:
    """Return arguments for `cv.split` that are fast to validate and give the same splits."""
    if type(cv) not in _ROW_COUNT_SPLITTERS or not hasattr(X, "iloc"):
        return X, y
    return np.empty((len(X), 0)), to_target_array(y)


def count_rows(data: Any) -> int:
    shape = getattr(data, "shape", None)
    if shape is not None and len(shape):
        return int(shape[0])
    return len(data) if hasattr(data, "__len__") else len(np.asarray(data))


def count_columns(data: Any) -> int:
    """Count a table's columns. A list of texts has one."""
    shape: Any = getattr(data, "shape", ())
    if len(shape) > 1:
        return int(shape[1])
    return len(data[0]) if isinstance(data, list) and data and isinstance(data[0], list) else 1


def make_indexable(X: Any, y: Any) -> tuple[Any, Any]:
    """Call scikit-learn's `indexable`, unless `X` and `y` are pandas objects of equal length."""
    if hasattr(X, "iloc") and hasattr(y, "iloc") and len(X) == len(y):
        return X, y  # Inspecting them would import a large part of Narwhals.
    X, y = indexable(X, y)
    return X, y


def take_rows(data: Any, rows: np.ndarray) -> Any:
    if data is None:
        return None
    return data[rows] if type(data) is np.ndarray else _safe_indexing(data, rows)


def take_pairwise(X: Any, rows: np.ndarray, train: np.ndarray) -> Any:
    """Index a precomputed kernel or distance matrix by `rows` and the `train` columns."""
    if not hasattr(X, "shape"):
        raise ValueError(
            "Precomputed kernels or affinity matrices have to be passed as arrays or sparse "
            "matrices."
        )
    if X.shape[0] != X.shape[1]:
        raise ValueError("X should be a square kernel matrix")
    return X[np.ix_(rows, train)]


def take_params(params: Mapping[str, Any], rows: np.ndarray, n_rows: int) -> dict[str, Any]:
    """Index the per-sample `params` by `rows`, and leave the others unchanged."""
    return {
        name: take_rows(_make_indexable(value), rows) if _is_per_row(name, value, n_rows) else value
        for name, value in params.items()
    }


def _is_per_row(name: str, value: Any, n_rows: int) -> bool:
    if name in _NEVER_SLICED or isinstance(value, str | Mapping | np.generic):
        return False
    is_sized = hasattr(value, "__len__") or hasattr(value, "shape") or hasattr(value, "__array__")
    return is_sized and getattr(value, "shape", None) != () and count_rows(value) == n_rows


def _make_indexable(value: Any) -> Any:
    if sparse.issparse(value):
        return value.tocsr()
    return value if hasattr(value, "__getitem__") else np.asarray(value)


def _to_indices(rows: Any) -> np.ndarray:
    array = np.asarray(rows)
    return np.flatnonzero(array) if array.dtype == bool else array.astype(np.intp, copy=False)


def _get_complement(test: np.ndarray, n_rows: int) -> np.ndarray:
    mask = np.ones(n_rows, dtype=bool)
    mask[test] = False
    return np.flatnonzero(mask)
