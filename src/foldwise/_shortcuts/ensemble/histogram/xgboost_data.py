"""What all XGBoost candidates share on a fold: bins, which XGBoost computes, and base margins."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts import inputs
from foldwise._tree.histogram.state import BinnedTable, Layout
from foldwise._tree.histogram.table import bin_features, count_missing
from foldwise._tree.histogram.xgboost.scan_order import arrange_slots
from foldwise._tree.histogram.xgboost.state import ScanOrder
from foldwise._utils.keys import freeze_value

_RESERVED_CHARACTERS = frozenset("[]<")


class XGBoostData:
    """The binned `fold` for `params`. It is cached in the fold, as are its layouts."""

    def __init__(self, params: Mapping[str, Any], fold: Fold) -> None:
        options = {name: params[name] for name in ("max_bin", "missing", "enable_categorical")}
        self._fold, self._key = fold, ("xgboost bins", freeze_value(options))
        self.table = fold.get_cached(self._key, lambda: _make_table(fold, options))

    def get_layout(self, requires_exact_sums: bool) -> tuple[Layout, ScanOrder]:
        return self._fold.get_cached(
            (self._key, requires_exact_sums), lambda: arrange_slots(self.table, requires_exact_sums)
        )


def get_base_margins(objective_params: Mapping[str, Any], fold: Fold) -> np.ndarray:
    """Return the initial margin of each output. XGBoost also validates `objective_params`."""

    def compute_base_margins() -> np.ndarray:
        import xgboost

        X = np.zeros((len(fold.y), 1), np.float32)
        dmatrix = xgboost.DMatrix(X, label=fold.y, weight=fold.sample_weight, nthread=1)
        booster = xgboost.Booster({"learning_rate": 0, "n_jobs": 1, **objective_params}, [dmatrix])
        booster.update(dmatrix, 0)
        return np.ravel(booster.inplace_predict(X[:1], predict_type="margin")).copy()

    key = "xgboost base margins", freeze_value(objective_params)
    return fold.get_cached(key, compute_base_margins)


def _make_table(fold: Fold, options: Mapping[str, Any]) -> BinnedTable:
    X, query = _get_values(fold, options["missing"])
    source = X if _is_plain_table(fold.X) else copy_data(fold.X)
    offsets, cuts, n_present = _compute_cuts(source, fold.sample_weight, options)
    if fold.sample_weight is not None:  # The cuts ignore rows of zero weight.
        X = _clip_values(X, np.nextafter(cuts[offsets[1:] - 1], np.float32(-np.inf)))
    # The first cut of each feature is a lower bound.
    edges, edge_offsets = np.delete(cuts, offsets[:-1]), offsets - np.arange(len(offsets))
    table = bin_features(X, query, edges, edge_offsets)
    has_outliers = table.code_counts[table.code_offsets[1:] - 1].any()
    if has_outliers or n_present + count_missing(table) != X.shape[0] * X.shape[1]:
        raise UnsupportedError("XGBoost converts the values of X differently")
    return table


def _compute_cuts(
    X: Any, sample_weight: Any, options: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray, int]:
    """Return each feature's offset, the cuts, and the number of values that are not missing."""
    import xgboost

    dmatrix = xgboost.QuantileDMatrix(X, weight=sample_weight, nthread=1, **options)
    if "c" in (dmatrix.feature_types or ()):
        raise UnsupportedError("X has categorical columns")
    offsets, cuts = dmatrix.get_quantile_cut()
    return offsets.astype(np.int64), cuts.copy(), dmatrix.num_nonmissing()


def _is_pandas_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and hasattr(X, "columns")


def _is_plain_table(X: Any) -> bool:
    """Return whether XGBoost treats `X` like its float32 array, which it reads much faster."""
    if _is_pandas_frame(X):
        return X.columns.nlevels == 1 and _RESERVED_CHARACTERS.isdisjoint("".join(map(str, X)))
    return type(X) is np.ndarray and X.dtype.kind in "biuf"


def _get_values(fold: Fold, missing: Any) -> tuple[Any, Any]:
    """Return the float32 training and query rows, with NaN for `missing`."""
    if not isinstance(missing, Real):
        raise UnsupportedError(f"missing={missing!r} is not a number")
    for data in (fold.X, *fold.queries):
        _check_dtypes(data)
    X, query = inputs.get_features(fold, np.float32, sparse=True, missing=True)
    if sparse.issparse(X) != sparse.issparse(query):
        raise UnsupportedError("only one of the training and test sets is sparse")
    return _mark_missing(X, np.float32(missing)), _mark_missing(query, np.float32(missing))


def _check_dtypes(data: Any) -> None:
    if _is_pandas_frame(data):
        for dtype in set(data.dtypes):
            if dtype.kind not in "biuf" or hasattr(dtype, "fill_value"):
                raise UnsupportedError(f"X has a column of dtype {dtype}")


def _mark_missing(X: Any, missing: np.float32) -> Any:
    if not sparse.issparse(X):
        return X if np.isnan(missing) else np.where(missing == X, np.float32(np.nan), X)
    is_full = X.nnz == X.shape[0] * X.shape[1]
    if is_full and not X.has_sorted_indices:
        raise UnsupportedError("the sparse matrix is full and has unsorted indices")
    X = X.sorted_indices()
    if not X.has_canonical_format:
        raise UnsupportedError("the sparse matrix has duplicate entries")
    X.data = _mark_missing(X.data, missing)
    return X


def _clip_values(X: Any, maxima: np.ndarray) -> Any:
    if not sparse.issparse(X):
        return np.minimum(X, maxima)
    return sparse.csr_array((np.minimum(X.data, maxima[X.indices]), X.indices, X.indptr), X.shape)
