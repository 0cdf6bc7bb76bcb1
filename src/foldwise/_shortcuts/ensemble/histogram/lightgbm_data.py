"""A fold's data as LightGBM bins and weights it."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import CandidateModel, UnsupportedError
from foldwise._shortcuts.ensemble.histogram.leafwise_run import check_numeric_columns
from foldwise._shortcuts.ensemble.histogram.lightgbm_bins import FeatureBins, read_feature_bins
from foldwise._shortcuts.ensemble.histogram.lightgbm_params import NativeParams
from foldwise._shortcuts.ensemble.lightgbm import compute_row_weights
from foldwise._shortcuts.inputs import FLOAT_DTYPES, encode_labels, get_features, get_targets
from foldwise._tree.histogram.leafwise.factory import TrainingData
from foldwise._tree.histogram.leafwise.state import LIGHTGBM_EPSILON
from foldwise._tree.histogram.lightgbm.factory import make_slot_layout
from foldwise._tree.histogram.lightgbm.state import FEATURE, FeatureSlots
from foldwise._tree.histogram.state import MISSING, BinnedTable, Layout
from foldwise._tree.histogram.table import bin_features, compute_offsets
from foldwise._utils.keys import freeze_value

_BINNING_PARAMS = ("max_bin", "min_data_in_bin", "bin_construct_sample_cnt", "min_data_in_leaf")
_MAX_FLOAT32 = 1e38  # LightGBM clips larger labels and weights.
_MAX_FEATURE_VALUE = 1e300
_MAX_COLUMNS_TO_SHARE = 1000  # Wider data is mostly columns that `min_data_in_leaf` removes.


class BinnedFeatures(NamedTuple):
    table: BinnedTable
    layout: Layout
    slots: FeatureSlots
    features: Sequence[FeatureBins]
    column_count: int  # including the columns that are not features


class Labels(NamedTuple):
    """The last fields of `TrainingData`. Targets and weights are rounded to float32."""

    targets: np.ndarray
    weights: np.ndarray
    initial_margins: np.ndarray
    classes: np.ndarray | None
    is_absolute: bool


class LightGBMData(NamedTuple):
    training: TrainingData[FeatureSlots]
    features: Sequence[FeatureBins]
    column_count: int


def call_in_new_thread[T](function: Callable[[], T]) -> T:
    """LightGBM keeps its log level per thread, and a later fit would inherit `verbosity=-1`."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def get_training_data(
    model: CandidateModel, params: NativeParams, fold: Fold, is_absolute: bool
) -> LightGBMData:
    """Return the data of `model`, whose parts are cached for the other models on `fold`."""
    classes = encode_labels(fold)[0] if model.kind.endswith("Classifier") else None
    class_weight = model.params["class_weight"]

    def compute_fold_labels() -> Labels:
        y = get_targets(fold) if classes is None else encode_labels(fold)[1]
        weights = compute_row_weights(fold, y, classes, class_weight)
        return compute_labels(y, weights, classes, is_absolute)

    key = "lightgbm labels", model.kind, freeze_value(class_weight), is_absolute
    labels = fold.get_cached(key, compute_fold_labels)
    return make_training_data(_get_binned_features(params, fold), labels)


def make_training_data(binned: BinnedFeatures, labels: Labels) -> LightGBMData:
    training = TrainingData(binned.table, binned.layout, binned.slots, *labels)
    return LightGBMData(training, binned.features, binned.column_count)


def round_to_float32(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not (np.abs(y).max() < _MAX_FLOAT32 and 0 <= weights.min() <= weights.max() < _MAX_FLOAT32):
        raise UnsupportedError("y or the weights are outside the supported range")
    return y.astype(np.float32).astype(np.float64), weights.astype(np.float32).astype(np.float64)


def compute_labels(
    y: np.ndarray, weights: np.ndarray | None, classes: np.ndarray | None, is_absolute: bool
) -> Labels:
    """`y` has indices into `classes`, if there are any. `is_absolute` selects the l1 objective."""
    if is_absolute and weights is not None:
        raise UnsupportedError("the l1 objective is supported only without weights")
    y, row_weights = round_to_float32(y, np.ones(len(y)) if weights is None else weights)

    def compute_mean(values: np.ndarray) -> float:  # `cumsum` adds in order, unlike `sum`.
        return float((values * row_weights).cumsum()[-1]) / float(row_weights.cumsum()[-1])

    if classes is None:
        margins = [_compute_median(y) if is_absolute else compute_mean(y)]
    else:
        priors = [compute_mean(y == label) for label in range(len(classes))]
        if not all(LIGHTGBM_EPSILON < prior < 1 - LIGHTGBM_EPSILON for prior in priors):
            raise UnsupportedError("a class has a total weight of zero")
        margins = list(map(math.log, [priors[1] / (1 - priors[1])] if len(priors) == 2 else priors))
    initial_margins = np.where(np.abs(margins) > LIGHTGBM_EPSILON, margins, 0.0)
    return Labels(y, row_weights, initial_margins, classes, is_absolute)


def _compute_median(y: np.ndarray) -> float:
    """Return the median with LightGBM's float32 rounding."""
    lower, upper = np.sort(y)[[(len(y) - 1) // 2, len(y) // 2]]
    return float(np.float32(upper - float(np.float32(upper - lower)) * 0.5))


def _get_binned_features(params: NativeParams, fold: Fold) -> BinnedFeatures:
    """Return the features that `min_data_in_leaf` allows to be split.

    The others affect column sampling and bundling, so LightGBM bins each such subset itself.
    """
    row_count, column_count = _get_feature_arrays(fold)[0].shape
    options = tuple(_get_binning_params(params._replace(min_data_in_leaf=0), row_count).values())

    def get_subset(subset_key: Any, min_data_in_leaf: int) -> BinnedFeatures:
        subset_params = params._replace(min_data_in_leaf=min_data_in_leaf)
        key = "lightgbm bins", options, subset_key
        return fold.get_cached(key, lambda: bin_columns(fold, subset_params))

    if row_count > params.bin_construct_sample_cnt or column_count > _MAX_COLUMNS_TO_SHARE:
        return get_subset(params.min_data_in_leaf, params.min_data_in_leaf)
    binned = get_subset("all", 0)
    is_kept = _compute_max_leaf_sizes(binned.table) >= params.min_data_in_leaf
    return binned if is_kept.all() else get_subset(is_kept.tobytes(), params.min_data_in_leaf)


def _get_binning_params(params: NativeParams, row_count: int) -> dict[str, Any]:
    options = {name: getattr(params, name) for name in _BINNING_PARAMS}
    if row_count > params.bin_construct_sample_cnt:
        options["data_random_seed"] = params.data_random_seed
    return options


def _get_feature_arrays(fold: Fold) -> tuple[Any, Any]:
    """Return the training and query rows with the precision in which LightGBM reads them."""

    def convert_features() -> tuple[Any, Any]:
        dtype = _select_float_dtype(fold.X)
        if _select_float_dtype(fold.query) is not dtype:
            raise UnsupportedError("the training and test sets have different dtypes")
        arrays = get_features(fold, dtype, sparse=True, missing=True)
        for part in arrays:
            values = part.data if sparse.issparse(part) else part
            if values.dtype == np.float64 and (values >= _MAX_FEATURE_VALUE).any():
                raise UnsupportedError(f"X has values of at least {_MAX_FEATURE_VALUE}")
        return arrays

    return fold.get_cached("lightgbm features", convert_features)


def _select_float_dtype(X: Any) -> type:
    """Return the type to which LightGBM converts `X`."""
    check_numeric_columns(X)
    if hasattr(X, "columns"):
        return np.result_type(*{dtype.type for dtype in X.dtypes}, np.float32).type
    if sparse.issparse(X):
        canonical = X.tocsr(copy=True)
        canonical.sum_duplicates()
        if X.dtype not in FLOAT_DTYPES or canonical.nnz != X.nnz:
            raise UnsupportedError("sparse X must be of floats, and have no duplicate entries")
        return X.dtype.type
    dtype = np.asarray(X).dtype
    if dtype.kind not in "biuf":
        raise UnsupportedError(f"X has dtype {dtype}, which is not numeric")
    return np.float64 if dtype == np.float64 else np.float32


def bin_columns(fold: Fold, params: NativeParams, categorical_count: int = 0) -> BinnedFeatures:
    """Bin `fold` with LightGBM. Its first `categorical_count` columns are categorical."""
    import lightgbm

    X, query = _get_feature_arrays(fold)
    if X.shape[0] < 2:
        raise UnsupportedError("the training set has fewer than 2 rows")
    # LightGBM validates the column names of a frame, and bundles a sparse row in its stored order.
    dataset = lightgbm.Dataset(
        fold.X if hasattr(fold.X, "columns") or sparse.issparse(fold.X) else X,
        np.zeros(X.shape[0], np.float32),
        categorical_feature=list(range(categorical_count)) or "auto",
        params=_get_binning_params(params, X.shape[0]) | {"num_threads": 1, "verbosity": -1},
    )
    return apply_bins(X, query, call_in_new_thread(lambda: read_feature_bins(dataset)))


def apply_bins(X: Any, query: Any, features: Sequence[FeatureBins]) -> BinnedFeatures:
    if not features:
        raise UnsupportedError("no feature can be split")
    if len(features) < (column_count := X.shape[1]):
        columns = [feature.column for feature in features]
        X, query = X[:, columns], query[:, columns]
    edges = [feature.edges for feature in features]
    table = bin_features(X, query, np.concatenate(edges), compute_offsets([*map(len, edges)]), 0.0)
    code_bins = np.concatenate([feature.code_bins for feature in features])
    starts = table.code_offsets[:-1]
    records = _make_feature_records(features, code_bins[starts + MISSING])
    is_stored = code_bins[starts + table.default_codes] != records["omitted_bin"]
    if is_stored[table.column_indices < 0].any():
        raise UnsupportedError("a column is sparse in the test set only")
    _drop_overwritten_values(table, features)
    features = [feature._replace(bundle=None) for feature in features]
    return BinnedFeatures(
        table, *make_slot_layout(table, records, code_bins), features, column_count
    )


def _make_feature_records(features: Sequence[FeatureBins], missing_bins: np.ndarray) -> np.ndarray:
    records = np.zeros(len(features), FEATURE)
    for name in ("omitted_bin", "has_missing", "is_categorical"):
        records[name] = [getattr(feature, name) for feature in features]
    records["bin_count"] = [len(feature.upper_bounds) for feature in features]
    records["has_missing"] &= records["bin_count"] > 2  # Otherwise NaN is an ordinary bin.
    records["missing_code"] = missing_bins + 1
    return records


def _compute_max_leaf_sizes(table: BinnedTable) -> np.ndarray:
    """Return each feature's largest smaller side of a split, with missing values on the right."""
    starts, counts = table.code_offsets[:-1], table.code_counts.copy()
    counts[starts] = 0
    totals = counts.cumsum()
    left_sizes = totals - np.repeat(totals[starts], np.diff(table.code_offsets))
    return np.maximum.reduceat(np.minimum(left_sizes, table.n_train - left_sizes), starts)


def _drop_overwritten_values(table: BinnedTable, features: Sequence[FeatureBins]) -> None:
    """From 10,000 rows, LightGBM bundles features that share a few rows, and keeps one value."""
    for index, feature in enumerate(features):
        if feature.bundle is None:
            continue
        first, last = feature.bundle_range[0], feature.bundle_range[-1]
        if table.column_indices[index] >= 0:
            codes, values = table.columns[table.column_indices[index]], feature.bundle
        else:
            entries = slice(*table.entry_offsets[index : index + 2])
            rows, codes = table.entry_rows[entries], table.entry_codes[entries]
            values = feature.bundle[rows[rows < table.n_train]]
        omitted_code = np.flatnonzero(feature.code_bins == feature.omitted_bin)[-1]
        np.putmask(codes[: len(values)], (values < first) | (values > last), int(omitted_code))
