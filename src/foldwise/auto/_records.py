"""Converts records to a DataFrame: a list of dicts, or one row as a dict or a Series."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import quote_value, quote_values
from foldwise.errors import InputError
from foldwise.tables import Schema, TableWarning
from foldwise.tables._names import make_unique_names

_INTERNAL_FRAMES = (os.path.dirname(__file__),)


def convert_records(X: Any) -> Any:
    """Return a DataFrame for records or for a dict of columns, and any other `X` unchanged.

    A key that a record lacks is a missing value.
    """
    if _is_column_mapping(X):
        if len(lengths := {len(values) for values in X.values()}) > 1:
            message = f"The columns of X must have equal lengths, got {sorted(lengths)}."
            raise InputError(message, parameter="X")
        return pd.DataFrame({key: list(values) for key, values in X.items()})
    return X if (records := _get_records(X)) is None else _build_frame(records)


def convert_new_records(X: Any, schema: Schema) -> Any:
    """Like `convert_records`, and add features that no record has as missing, with a warning."""
    if isinstance(X, pd.Series) and is_series_record(X, schema):
        X = [X]
    if _is_column_mapping(X) or (records := _get_records(X)) is None:
        return convert_records(X)
    frame = _build_frame(records)
    absent = _find_absent_features(frame.columns, schema)
    if absent == schema.feature_names:
        raise InputError(
            f"X has none of the keys {quote_values(absent)}, which the model requires.",
            parameter="X",
        )
    if not absent:
        return frame
    message = f"No record has a key for {quote_values(absent)}; treated as missing."
    warnings.warn(message, TableWarning, skip_file_prefixes=_INTERNAL_FRAMES)
    return frame.reindex(columns=[*frame.columns, *absent])


def is_series_record(X: pd.Series, schema: Schema) -> bool:
    """A Series is one record if its index names a feature, and otherwise a column."""
    return _find_absent_features(X.index, schema) != schema.feature_names


def _is_column_mapping(X: Any) -> bool:
    values = X.values() if _is_record(X) and isinstance(X, Mapping) else ()
    return bool(values) and all(types.is_list_like(v) and not _is_record(v) for v in values)


def _is_record(value: Any) -> bool:
    # A sparse matrix in DOK format is a dict too.
    return isinstance(value, Mapping) and not hasattr(value, "tocsr")


def _get_records(X: Any) -> Sequence[Any] | None:
    if _is_record(X):
        return [X]
    if not (isinstance(X, list | tuple) and X):
        return None
    has_labels = isinstance(X[0], pd.Series) and X[0].index.inferred_type == "string"
    return X if has_labels or _is_record(X[0]) else None


def _build_frame(records: Sequence[Any]) -> pd.DataFrame:
    for index, record in enumerate(records):
        if not isinstance(record, Mapping | pd.Series):
            message = f"X[{index}] must be a dict, as X[0] is; got {type(record).__name__}."
            raise InputError(message, parameter="X")
    frame = pd.DataFrame([dict(record.items()) for record in records])
    for key in frame.columns[frame.dtypes == np.dtype(object)]:
        if len(rows := np.flatnonzero(frame[key].map(types.is_list_like))):
            raise InputError(
                f"The value of {quote_value(key)} in record {rows[0]} must be a scalar, got "
                f"{type(frame[key].iloc[rows[0]]).__name__}.",
                parameter="X",
                hint="Flatten the records, as pandas.json_normalize does, or remove that key.",
            )
    return frame


def _find_absent_features(keys: pd.Index, schema: Schema) -> list[str]:
    present = set(schema.match_names(make_unique_names(keys, [])))
    return [name for name in schema.feature_names if name not in present]
