"""Passes a large sparse matrix to AutoML without converting it to a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.auto._standalone.features import convert_to_csr
from foldwise.errors import InputError
from foldwise.tables import Column, Problem, Schema
from foldwise.tables._names import find_column

MAX_DENSE_CELLS = 50_000_000
_MAX_DENSE_COLUMNS = 500
_MIN_EFFECTIVE_WIDTH = 100
_COST_PER_STORED_VALUE = 4  # relative to one cell of a dense matrix


def is_large_sparse(X: Any) -> bool:
    """Whether `X` is a sparse matrix that is too wide or too large to convert to a table."""
    if not (sparse.issparse(X) and X.ndim == 2):
        return False
    return bool(X.shape[1] > _MAX_DENSE_COLUMNS or X.shape[0] * X.shape[1] > MAX_DENSE_CELLS)


def estimate_dense_width(matrix: Any) -> int:
    """Return the column count of a dense matrix that takes about as long to fit as `matrix`."""
    row_count, column_count = matrix.shape
    row_cost = _COST_PER_STORED_VALUE * matrix.nnz // row_count
    return int(min(column_count, _MIN_EFFECTIVE_WIDTH + row_cost))


def reject_complex(X: Any) -> None:
    if np.iscomplexobj(X):
        hint = "Pass the real and imaginary parts of X as separate columns."
        raise InputError("Complex data not supported.", parameter="X", hint=hint)


def make_placeholder_table(X: Any) -> pd.DataFrame:
    """Return one column that is equal in two rows only if they are equal in `X`.

    It replaces `X` while the target, weights and groups are validated.
    """
    reject_complex(X)
    projection = np.random.default_rng(0).normal(size=X.shape[1])
    return pd.DataFrame({"X": convert_to_csr(X) @ projection})


def attach_sparse_matrix(problem: Problem, X: Any, roles: Mapping[Any, str]) -> Problem:
    """Replace the placeholder in `problem` with the nonempty columns of `X`."""
    if unsupported := set(roles.values()) - {"number", "dropped"}:
        raise InputError(
            f"The columns of a sparse matrix of shape {X.shape} cannot have the role "
            f"{min(unsupported)!r}; use 'number' or 'dropped', or pass a DataFrame.",
            parameter="roles",
        )
    matrix = convert_to_csr(X)[problem.rows]
    names = [f"column_{index}" for index in range(X.shape[1])]
    dropped = {find_column(key, names) for key, role in roles.items() if role == "dropped"}
    value_counts = np.bincount(matrix.indices, minlength=len(names)).tolist()
    columns = tuple(
        _describe_sparse_column(name, value_count, name in dropped)
        for name, value_count in zip(names, value_counts, strict=True)
    )
    schema = replace(problem.schema, columns=columns, target_position=len(columns))
    if not schema.features:
        raise InputError("X has no features: every column is dropped or all zero.", parameter="X")
    notes = problem.notes
    if nonfinite_count := np.count_nonzero(~np.isfinite(X.tocsr().data)):
        notes += (f"Replaced {nonfinite_count:,} missing or infinite values in X with zero.",)
    return replace(problem, X=_select_features(matrix, schema), schema=schema, notes=notes)


def is_sparse_encoder(encoder: Any) -> bool:
    """Whether `encoder` belongs to a model that was trained on a large sparse matrix."""
    return getattr(encoder, "func", None) is convert_to_csr


def select_sparse_inputs(X: Any, schema: Schema, encoder: Any) -> Any | None:
    """Return the features of a sparse `X` if `encoder` accepts sparse input, and otherwise None."""
    if not (is_sparse_encoder(encoder) and sparse.issparse(X)):
        return None
    if X.ndim != 2 or X.shape[1] != len(schema.columns):
        message = f"X has shape {X.shape}, but the model has {len(schema.columns)} features."
        raise InputError(message, parameter="X")
    if not X.shape[0]:
        raise InputError("X has no rows to predict.", parameter="X")
    return _select_features(convert_to_csr(X), schema)


def _select_features(matrix: Any, schema: Schema) -> Any:
    return matrix[:, np.flatnonzero([column.used for column in schema.columns])]


def _describe_sparse_column(name: str, value_count: int, is_dropped: bool) -> Column:
    """`n_distinct` is an upper bound: the `value_count` stored values, and zero."""
    if is_dropped:
        return Column(name, "dropped", "as specified", False, True, value_count + 1, 0)
    if not value_count:
        return Column(name, "constant", "all zero", False, True, 1, 0)
    return Column(name, "number", "in a sparse matrix", True, True, value_count + 1, 0)
