"""Validates the arguments of `fit` and `predict`, and converts them to tables."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from foldwise._utils.formatting import quote_values
from foldwise._utils.messages import Wording
from foldwise.auto._records import convert_new_records, convert_records
from foldwise.auto._sparse_input import (
    MAX_DENSE_CELLS,
    attach_sparse_matrix,
    is_large_sparse,
    make_placeholder_table,
    reject_complex,
)
from foldwise.errors import InputError
from foldwise.tables import Problem, Schema, Table, Task, make_problem
from foldwise.tables._problem import MIN_ROWS
from foldwise.tables._random_split import is_random_split
from foldwise.tables._recurring_groups import measure_recurrence
from foldwise.tables._table import as_table

_MAX_CLASSES = 1000
_SERIES_NOTE = (
    "The groups recur over time, so they are series: the score is for later rows of known series, "
    "which X should identify in a column. To score unseen groups instead, omit cv, or pass a list "
    "of splits that separate them."
)
_ROLE_KEYWORDS = {"number": "numeric", "category": "categorical", "text": "text", "dropped": "drop"}


@dataclass(frozen=True)
class TrainingData:
    """A `Problem` and the other arguments of `fit`.

    classes : the original labels, in the order of the sorted values of `problem.y`.
    n_input_rows : the row count before rows with a missing target were dropped.
    """

    problem: Problem
    weights: np.ndarray | None = None
    classes: np.ndarray | None = None
    has_feature_names: bool = True
    n_input_rows: int | None = None

    @classmethod
    def from_problem(cls, problem: Problem) -> TrainingData:
        weights = None if problem.weights is None else problem.weights / problem.weights.mean()
        if problem.task == "regression":
            return cls(problem, weights)
        n_rows, classes = len(problem.y), np.sort(pd.unique(problem.y))
        if len(classes) > min(_MAX_CLASSES, max(20, n_rows / 2)):
            regression = Wording("AutoRegressor", "--task regression")
            raise InputError(
                f"The target has {len(classes):,} classes in {n_rows:,} rows; expected at most "
                f"{_MAX_CLASSES:,}, with two rows per class on average.",
                parameter="y",
                hint=t"Merge rare classes, or use {regression} for a continuous target.",
            )
        return cls(problem, weights, classes)


def make_training_data(
    X: Any,
    y: Any,
    task: Task,
    sample_weight: Any,
    groups: Any,
    roles: Mapping[Any, str] | None = None,
    *,
    infer_structure: bool = False,
    allow_series: bool = False,
) -> TrainingData:
    """With `infer_structure`, the time order and the groups are inferred from the table.

    With `allow_series`, the rows are in time order, and `groups` may be series to forecast.
    """
    if y is None:
        raise InputError("AutoML requires y to be passed, but the target y is None.", parameter="y")
    if is_large_sparse(X):
        placeholder = make_placeholder_table(X)
        options: Any = {"infer_structure": infer_structure, "allow_series": allow_series}
        training = make_training_data(placeholder, y, task, sample_weight, groups, **options)
        problem = attach_sparse_matrix(training.problem, X, roles or {})
        return replace(training, problem=problem, has_feature_names=False)
    X = convert_records(X)
    table, name = _to_table(X), getattr(y, "name", None)
    n_rows = len(table.frame)
    _check_size(table.frame)
    target = y.reset_index(drop=True) if isinstance(y, pd.Series) else pd.Series(_to_1d_array(y))
    _check_length("y", target, n_rows)
    name = "target" if name in (None, "") else str(name)
    if name in table.frame and table.frame[name].equals(target):
        raise InputError(f"X holds the target, {name!r}.", parameter="X", hint="Drop it from X.")
    while name in table.frame:
        name += "_"
    labels = _convert_labels(target) if task == "classification" else None
    problem = make_problem(
        replace(table, frame=table.frame.assign(**{name: target})),
        -1,
        task=task,
        **_get_role_overrides(roles or {}),
    )
    problem = replace(problem, notes=(*problem.notes, *_describe_identifiers(problem)))
    weights = _check_sample_weight(sample_weight, n_rows)
    if weights is not None and not weights.all():
        problem = _drop_zero_weight_rows(problem, weights)
    if groups is not None:
        _check_length("groups", groups, n_rows)
        codes = pd.factorize(np.asarray(groups), sort=True)[0][problem.rows]
        if n_missing := np.count_nonzero(codes < 0):
            message = f"groups has {n_missing:,} missing values; expected a group for every row."
            raise InputError(message, parameter="groups")
        if allow_series and measure_recurrence(codes, problem.rows, problem.y).are_series:
            problem = replace(problem, series=codes, notes=(*problem.notes, _SERIES_NOTE))
        else:
            problem = replace(problem, groups=codes)
    if infer_structure:
        # Imported lazily: prediction does not need the splitters.
        from foldwise.evaluation._split_selection import infer_splits

        problem = infer_splits(
            problem, is_overridden=groups is not None, is_random_split=is_random_split(X)
        )
    if weights is not None:
        # Normalize to mean 1, so that penalties keep their scale. Scores are unaffected.
        weights = weights[problem.rows] / weights[problem.rows].mean()
    classes = None
    if labels is not None:
        classes, codes = np.unique(labels[problem.rows], return_inverse=True)
        # Scorers match labels by value, but reject non-integer floats, so encode those.
        is_fraction = classes.dtype.kind == "f" and (classes % 1).any()
        problem = replace(problem, y=codes if is_fraction else np.array(classes.tolist())[codes])
    return replace(
        TrainingData.from_problem(problem),
        weights=weights,
        classes=classes,
        has_feature_names=hasattr(X, "columns"),
        n_input_rows=n_rows,
    )


def to_feature_table(X: Any, schema: Schema, model_name: str) -> Table:
    """Return `X` with the column names of `schema`. Array columns are matched by position."""
    X = convert_new_records(X, schema)
    table = _to_table(X)
    if isinstance(X, Table) or hasattr(X, "columns"):
        return table
    if (width := table.frame.shape[1]) != len(schema.columns):
        raise InputError(
            f"X has {width} features, but {model_name} is expecting {len(schema.columns)} features "
            "as input.",
            parameter="X",
        )
    return Table(table.frame.set_axis([column.name for column in schema.columns], axis=1))


def _to_table(X: Any) -> Table:
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > MAX_DENSE_CELLS:
            raise InputError(
                f"X has shape {X.shape}, but this model accepts at most {MAX_DENSE_CELLS:,} cells.",
                parameter="X",
                hint="Pass the rows in batches.",
            )
        X = X.toarray()
    if not (isinstance(X, Table) or hasattr(X, "columns")):
        X = X if isinstance(X, np.ndarray) else np.asarray(X, dtype=object)
        if X.ndim == 1 and pd.api.types.infer_dtype(X) == "string":
            X = X[:, None]
        if X.ndim != 2:
            raise InputError(
                f"X must be a table, or a list of dicts or strings, got shape {X.shape}.",
                parameter="X",
                hint="Reshape your data with X.reshape(-1, 1) if it has a single feature.",
            )
        reject_complex(X)
    return as_table(X)


def _to_1d_array(y: Any) -> np.ndarray:
    values = np.asarray(y, dtype=object if isinstance(y, list) else None)
    # Warn about a column vector as scikit-learn does, but accept a one-column table.
    return np.asarray(column_or_1d(values, warn=not hasattr(y, "columns")))


def _convert_labels(target: pd.Series) -> np.ndarray:
    """Convert to the closest NumPy dtype, filling missing labels with an arbitrary class."""
    if target.isna().all():
        raise InputError("Every value of y is missing.", parameter="y")
    filled = target.fillna(target.dropna().iloc[0]).to_numpy()
    if filled.dtype == object and pd.api.types.infer_dtype(filled).startswith("mixed"):
        raise InputError(
            "y mixes labels of several types.", parameter="y", hint="Use y.astype(str)."
        )
    return np.asarray(pd.Series(filled).infer_objects() if filled.dtype == object else filled)


def _get_role_overrides(roles: Mapping[Any, str]) -> dict[str, Any]:
    if unknown := set(roles.values()) - _ROLE_KEYWORDS.keys():
        message = f"roles has the unknown role {min(unknown)!r}; use {', '.join(_ROLE_KEYWORDS)}."
        raise InputError(message, parameter="roles")
    return {
        keyword: [key for key in roles if roles[key] == role]
        for role, keyword in _ROLE_KEYWORDS.items()
    }


def _describe_identifiers(problem: Problem) -> list[str]:
    if not (names := [column.name for column in problem.roles if column.role == "identifier"]):
        return []
    return [f"Dropped as identifiers: {quote_values(names)}. Pass roles to use one."]


def _drop_zero_weight_rows(problem: Problem, weights: np.ndarray) -> Problem:
    """A fold that has only zero-weight rows could not be scored."""
    subset = problem.take(np.flatnonzero(weights[problem.rows]))
    if len(subset.y) < MIN_ROWS or len(pd.unique(subset.y)) < 2:
        raise InputError(
            f"sample_weight is nonzero in {len(subset.y):,} rows; expected at least {MIN_ROWS} "
            "such rows, with more than one class or target value.",
            parameter="sample_weight",
        )
    return subset


def _check_sample_weight(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (n_rows,):
        message = f"sample_weight must have shape ({n_rows},), got {weights.shape}."
        raise InputError(message, parameter="sample_weight")
    if len(invalid := weights[~np.isfinite(weights) | (weights < 0)]):
        message = f"sample_weight must be finite and non-negative, got {invalid[0]}."
        raise InputError(message, parameter="sample_weight")
    return weights


def _check_size(frame: pd.DataFrame) -> None:
    """The message matches the pattern that scikit-learn's estimator checks expect."""
    for axis, min_count, noun in (1, 1, "feature"), (0, MIN_ROWS, "sample"):
        if frame.shape[axis] < min_count:
            raise InputError(
                f"X has {frame.shape[axis]} {noun}(s) (shape={frame.shape}) while a minimum of "
                f"{min_count} is required.",
                parameter="X",
            )


def _check_length(name: str, values: Any, n_rows: int) -> None:
    if len(values) != n_rows:
        message = f"X has {n_rows:,} rows and {name} has {len(values):,}; expected equal lengths."
        raise InputError(message, parameter=name)
