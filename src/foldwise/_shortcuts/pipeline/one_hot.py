"""`OneHotEncoder`, optionally after `SimpleImputer`, with strings hashed once for all folds."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import get_config

from foldwise._engine.fold import Fold
from foldwise._shortcuts.inputs import has_valid_feature_names
from foldwise._shortcuts.pipeline.steps import CompositeStep, PipelineStep, StepResult
from foldwise._utils.keys import get_own_params, get_type_name
from foldwise._utils.sklearn_private import has_valid_params

_IGNORING_MODES = ("ignore", "infrequent_if_exist")
_DROPPED, _UNKNOWN = -1, -2  # output columns of the values that are encoded as zeros


class OneHotOptions(NamedTuple):
    """The supported parameters of an imputer and an encoder."""

    fill_value: str | None  # for strategy="constant"
    fills_most_frequent: bool
    drop: str | None
    ignores_unknown: bool  # without an error or a warning
    sparse_output: bool


class _CategoryCodes(NamedTuple):
    """Each value's rank in its column. Missing values rank last."""

    codes: np.ndarray  # (columns, rows)
    missing_codes: list[int]
    fill_codes: list[int | None]  # of the constant, in the columns that have missing values


@dataclass(frozen=True)
class OneHotStep(CompositeStep):
    """An encoder, or a pipeline of an imputer and an encoder. It returns no fitted transformer."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        options = None if fit_params else parse_one_hot_options(self.estimator)
        if options and (matrices := _encode_fold(fold, options)):
            return fold.with_step(self.key, X=matrices[0], queries=tuple(matrices[1:])), None
        if self.substeps:
            return PipelineStep(
                self.path, self.estimator, self.needs_fitted, self.in_branch, self.substeps
            ).apply(fold, fit_params)
        return super().apply(fold, fit_params)


def parse_one_hot_options(transformer: Any) -> OneHotOptions | None:
    """Return the options of an encoder or a valid pipeline, or None if they are unsupported."""
    *imputers, encoder = [step for _, step in getattr(transformer, "steps", [("", transformer)])]
    if len(imputers) > 1 or not _is_supported_encoder(encoder):
        return None
    if not all(map(_is_supported_imputer, imputers)):
        return None
    strategy, fill_value = imputers[0].strategy if imputers else None, None
    if strategy == "constant":
        fill_value = "missing_value" if imputers[0].fill_value is None else imputers[0].fill_value
    ignores_unknown = encoder.handle_unknown in _IGNORING_MODES and encoder.drop is None
    return OneHotOptions(
        fill_value,
        strategy == "most_frequent",
        encoder.drop,
        ignores_unknown,
        encoder.sparse_output,
    )


def _is_plain_estimator(step: Any, kind: str) -> bool:
    """Return whether `step` is a valid `kind` without output settings or callbacks."""
    return (
        get_type_name(step) == kind
        and vars(step).keys() == get_own_params(step).keys()
        and has_valid_params(step)
    )


def _is_supported_encoder(encoder: Any) -> bool:
    return (
        _is_plain_estimator(encoder, "sklearn.OneHotEncoder")
        and isinstance(encoder.categories, str)
        and isinstance(encoder.drop, str | None)
        and encoder.dtype is np.float64
        and encoder.min_frequency is None
        and encoder.max_categories is None
    )


def _is_supported_imputer(imputer: Any) -> bool:
    return (
        _is_plain_estimator(imputer, "sklearn.SimpleImputer")
        and imputer.strategy in ("constant", "most_frequent")
        and _is_nan(imputer.missing_values)
        and (imputer.fill_value is None or type(imputer.fill_value) is str)
        and imputer.copy is True
        and not imputer.add_indicator
    )


def _encode_fold(fold: Fold, options: OneHotOptions) -> list[Any] | None:
    """Return the training and query matrices, or None if scikit-learn must compute them."""
    origin = fold.origin
    if origin is None or get_type_name(origin.X) != "pandas.DataFrame":
        return None
    if get_config()["transform_output"] != "default" or not has_valid_feature_names(fold):
        return None
    table = fold.get_cached_across_folds(
        ("category codes", options.fill_value), lambda: _encode_table(origin.X, options.fill_value)
    )
    subsets = [origin.train, *origin.queries]
    if table is None or not all(map(len, subsets)):
        return None
    output_columns = [np.empty((len(rows), len(table.codes)), np.int32) for rows in subsets]
    n_outputs = 0
    for column, (codes, missing_code, fill_code) in enumerate(zip(*table, strict=True)):
        counts = np.bincount(codes[origin.train], minlength=missing_code + 1)
        if not counts[:-1].any():  # An imputer would drop the column and warn.
            return None
        if options.fills_most_frequent:  # Of equally frequent values, it takes the smallest.
            fill_code = int(counts[:-1].argmax())
        mapping = _map_codes_to_outputs(counts, fill_code, options.drop, n_outputs)
        n_outputs = max(n_outputs, int(mapping.max()) + 1)
        for outputs, rows in zip(output_columns, subsets, strict=True):
            outputs[:, column] = mapping[codes[rows]]
    has_unknown = any(outputs.min() == _UNKNOWN for outputs in output_columns)
    if not n_outputs or (has_unknown and not options.ignores_unknown):
        return None
    return [_build_matrix(outputs, n_outputs, options.sparse_output) for outputs in output_columns]


def _map_codes_to_outputs(
    counts: np.ndarray, fill_code: int | None, drop: str | None, first_output: int
) -> np.ndarray:
    """Return each code's output column, given the training `counts`, of which the last is NaN's."""
    is_category = counts > 0
    if fill_code is not None:
        is_category[fill_code] |= is_category[-1]
        is_category[-1] = False
    n_dropped = int(drop == "first" or (drop == "if_binary" and is_category.sum() == 2))
    ranks = np.cumsum(is_category) - 1 - n_dropped
    mapping = np.where(is_category, np.where(ranks < 0, _DROPPED, ranks + first_output), _UNKNOWN)
    if fill_code is not None:
        mapping[-1] = mapping[fill_code]
    return mapping


def _build_matrix(output_columns: np.ndarray, n_outputs: int, sparse_output: bool) -> Any:
    is_stored = output_columns >= 0
    indptr: np.ndarray = np.zeros(len(output_columns) + 1, np.int64)
    np.cumsum(is_stored.sum(axis=1), out=indptr[1:])
    if indptr[-1] <= np.iinfo(np.int32).max:
        indptr = indptr.astype(np.int32)
    uses_arrays = get_config().get("sparse_interface") == "sparray"
    matrix = (sparse.csr_array if uses_arrays else sparse.csr_matrix)(
        (np.ones(indptr[-1]), output_columns[is_stored], indptr),
        shape=(len(output_columns), n_outputs),
    )
    return matrix if sparse_output else matrix.toarray()


def _encode_table(frame: Any, fill_value: str | None) -> _CategoryCodes | None:
    """Encode columns of strings and NaN, or of integers. At least one must have strings."""
    extension_names = {dtype.name for dtype in frame.dtypes if not isinstance(dtype, np.dtype)}
    if not frame.size or not extension_names <= {"category", "str"}:
        return None
    # Beside a Boolean column, scikit-learn may try to convert the extension arrays to floats.
    other_types = [{int}] if extension_names else [{int}, {bool}]
    table, has_strings = _CategoryCodes(np.empty(frame.shape[::-1], np.int32), [], []), False
    for column, values in enumerate(frame.to_numpy(dtype=object).T.tolist()):
        try:
            distinct = set(values)
        except TypeError:
            return None
        missing = set(filter(_is_nan, distinct))
        types = set(map(type, distinct - missing))
        if types != {str} and (missing or types not in other_types):
            return None
        has_strings |= types == {str}
        fill_values = {fill_value} if missing and fill_value is not None else set()
        ranks = {value: rank for rank, value in enumerate(sorted(distinct - missing | fill_values))}
        table.missing_codes.append(len(ranks))
        table.fill_codes.append(ranks[fill_value] if fill_values else None)
        ranks |= dict.fromkeys(missing, len(ranks))
        table.codes[column] = np.fromiter(map(ranks.__getitem__, values), np.int32, len(values))
    return table if has_strings else None


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and value != value
