"""Convert a table to X, y and the task, with notes on its data quality."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import format_count, quote_value, quote_values
from foldwise._utils.messages import Wording, format_parameter
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.tables._checks import (
    describe_category_variants,
    describe_duplicates,
    describe_leaks,
    find_leaking_columns,
)
from foldwise.tables._coercion import infer_column_type, to_numbers
from foldwise.tables._datasets import Dataset, Task
from foldwise.tables._names import find_column
from foldwise.tables._options import as_tuple
from foldwise.tables._recurring_groups import interpret_groups
from foldwise.tables._roles import Column, Role, describe_column
from foldwise.tables._schema import Schema
from foldwise.tables._table import Table, as_table
from foldwise.tables._target import TARGET_HINT, convert_target, infer_task
from foldwise.tables._weights import check_weights_column, drop_zero_weights, parse_weights

MIN_ROWS = 10
_RARE_CLASS_THRESHOLD = 5

ColumnKey = str | int


@set_module("foldwise.tables")
@dataclass(frozen=True)
class Problem:
    """The features, target and task of a table.

    Attributes
    ----------
    X : ndarray or DataFrame
        An array of floats if all features are numbers. See `Schema.inputs`.
    y : ndarray
        Floats, or the original class labels.
    task, reason : str
        "classification" or "regression", and the reason for it.
    target : str
        The target's name.
    schema : Schema
        The column roles, which also convert new data to X.
    notes : tuple of str
        Messages for the user, starting with those of the reader.
    rows : ndarray
        The index in the table of each row of X.
    groups : ndarray or None
        Each row's group as a number, if groups were specified or inferred.
    order : ndarray or None
        Each row's value or rank in the order column, if there is one. Rows are sorted by it.
    dataset : Dataset or None
        The named dataset, if its default target and task are used.
    ordered_by : str or None
        The order column's name. Year, month and day columns are joined by " + ".
    leaking_columns : tuple of str
        The features that each determine the target almost exactly.
    split_reason : str
        Why the rows are shuffled, grouped or ordered.
    has_inferred_groups : bool
        Whether `groups` was inferred from the table.
    source_frame : DataFrame or None
        All columns, indexed by `rows`, until the splits have been inferred from them.
    has_recurring_groups : bool
        Whether groups span the time range, so that each period tests only some of them.
    series, series_name : ndarray or None, and str
        Each row's series as a number, and its name, if the groups are series to forecast.
    weights, weighted_by : ndarray and str, or None
        The positive sample weights, and the name of their column.
    identifiers : DataFrame or None
        The identifier columns of the whole table, which `rows` indexes, if a command read it.
    """

    X: np.ndarray | pd.DataFrame
    y: np.ndarray
    task: Task
    reason: str
    target: str
    schema: Schema
    notes: tuple[str, ...]
    rows: np.ndarray
    groups: np.ndarray | None = None
    order: np.ndarray | None = None
    dataset: Dataset | None = None
    ordered_by: str | None = None
    leaking_columns: tuple[str, ...] = ()
    split_reason: str = "as specified"
    has_inferred_groups: bool = False
    source_frame: pd.DataFrame | None = field(default=None, repr=False)
    has_recurring_groups: bool = False
    series: np.ndarray | None = None
    series_name: str = "group"
    weights: np.ndarray | None = None
    weighted_by: str | None = None
    identifiers: pd.DataFrame | None = field(default=None, repr=False)

    @property
    def roles(self) -> tuple[Column, ...]:
        """Every column but the target, each with `name`, `role`, `reason` and `used`."""
        return self.schema.columns

    def take(self, indices: np.ndarray) -> Problem:
        """Return the rows at `indices` with the same roles, for a sample or a holdout split."""
        X = self.X
        return replace(
            self,
            X=X.iloc[indices].reset_index(drop=True) if isinstance(X, pd.DataFrame) else X[indices],
            y=self.y[indices],
            schema=replace(self.schema, n_rows=len(self.y[indices])),
            rows=self.rows[indices],
            groups=None if self.groups is None else self.groups[indices],
            order=None if self.order is None else self.order[indices],
            series=None if self.series is None else self.series[indices],
            weights=None if self.weights is None else self.weights[indices],
        )


@set_module("foldwise.tables")
def make_problem(
    data: Any,
    target: ColumnKey = -1,
    *,
    task: str | None = None,
    drop: Sequence[ColumnKey] = (),
    categorical: Sequence[ColumnKey] = (),
    text: Sequence[ColumnKey] = (),
    numeric: Sequence[ColumnKey] = (),
    group: ColumnKey | None = None,
    order: ColumnKey | None = None,
    weights: ColumnKey | None = None,
    allow_series: bool = False,
) -> Problem:
    """Infer the column roles of a table, and split it into X and y.

    Rows whose target is missing or infinite are dropped, and an infinite feature counts as
    missing. The notes count both. Columns are specified by name or zero-based index.

    Parameters
    ----------
    data : Table, or a pandas, Polars or Arrow table
    target : str or int, default=-1
    task : {"classification", "regression"}, optional
        By default it is inferred from the target.
    drop, categorical, text, numeric : sequence of str or int, default=()
        Columns whose inferred roles to override.
    group : str or int, optional
        Rows with the same value stay in one fold. Not a feature unless its role is overridden.
    order : str or int, optional
        Rows are sorted by it. A date is also a feature; a number only if its role is overridden.
    weights : str or int, optional
        The sample weights, which are never a feature. Rows whose weight is zero are dropped.
    allow_series : bool, default=False
        If the groups are long series over `order`, make `group` a feature and leave `groups` None.

    Returns
    -------
    Problem

    Raises
    ------
    InputError
        For an unknown column, one class, fewer than ten rows or no usable feature.
    """
    table = as_table(data)
    names, notes = list(table.frame.columns), list(table.notes)
    target = find_column(target, names)
    overrides = _resolve_role_overrides(
        names, target, dropped=drop, category=categorical, text=text, number=numeric
    )
    group, order, weights = (
        None if key is None else find_column(key, names) for key in (group, order, weights)
    )
    frame = _convert_column_types(table, overrides, notes)
    frame = _drop_missing_targets(frame, target, notes)
    if weights is not None:
        check_weights_column(weights, target, group, overrides)
        frame = drop_zero_weights(frame, weights, MIN_ROWS, notes)
    if order is not None:
        frame = _sort_rows(frame, order)
    rows, frame = frame.index.to_numpy(), frame.reset_index(drop=True)

    dataset = table.dataset if target == names[-1] else None
    resolved_task, reason = _choose_task(frame[target], task, dataset)
    y = convert_target(frame[target], resolved_task, table.options)
    drop_reasons = {group: "defines the groups", order: "defines the row order"}
    if order is not None and types.is_datetime64_any_dtype(frame[order]):
        del drop_reasons[order]  # The weekday and the season are known at prediction time.
    groups = None if group is None else pd.factorize(_check_no_missing(frame[group], "group"))[0]
    order_values = None if order is None else frame[order].to_numpy()
    structure: dict[str, Any] = {"groups": groups}
    if group is not None and groups is not None and order_values is not None:
        structure = interpret_groups(group, groups, order_values, y, allow_series, notes)
        if "series" in structure:
            overrides.setdefault(group, "category")
    if weights is not None:
        drop_reasons[weights] = "holds the sample weights"
        structure |= {"weights": parse_weights(frame[weights]), "weighted_by": weights}
    roles = _infer_roles(frame.drop(columns=target), overrides, drop_reasons)
    if "series" in structure:
        roles = tuple(_mark_series_key(column, group, order) for column in roles)
    schema = Schema(roles, len(y), table.options, target, names.index(target))
    X = schema.inputs(Table(frame))

    features = pd.DataFrame(X, columns=[column.name for column in schema.features], copy=False)
    categorical_columns = {c.name: features[c.name] for c in schema.get_features("category")}
    if resolved_task == "classification":
        categorical_columns[target] = pd.Series(y)
        notes += _describe_rare_classes(y)
    notes += describe_category_variants(categorical_columns)
    leaks = find_leaking_columns(features, y, resolved_task)
    notes += describe_leaks(leaks) + describe_duplicates(features, y, groups)
    dataset = dataset if dataset and dataset.task == resolved_task else None
    required_fields = (X, y, resolved_task, reason, target, schema, tuple(notes), rows)
    return Problem(
        *required_fields,
        **structure,
        order=order_values,
        dataset=dataset,
        ordered_by=order,
        leaking_columns=leaks,
        source_frame=frame.set_axis(rows),
    )


def _resolve_role_overrides(
    names: list[str], target: str, **overrides: Sequence[ColumnKey]
) -> dict[str, Role]:
    roles: dict[str, Any] = {}
    for role, keys in overrides.items():
        for name in (find_column(key, names) for key in as_tuple(keys)):
            if name == target:
                raise InputError(
                    f"Column {quote_value(name)} is the target, so it cannot have a role.",
                    hint=t"Check {format_parameter('target')}, or pass {format_parameter('task')}.",
                )
            if roles.setdefault(name, role) != role:
                raise InputError(
                    f"Column {quote_value(name)} cannot be both {roles[name]} and {role}.",
                    hint="Specify one role per column.",
                )
    return roles


def _convert_column_types(
    table: Table, overrides: dict[str, Role], notes: list[str]
) -> pd.DataFrame:
    """Return the frame with numbers and dates converted, and infinities replaced by NaN."""
    frame = table.frame.copy(deep=False)
    infinite_counts = {}
    for name, values in table.frame.items():
        if not table.parsed and overrides.get(name) not in ("category", "text"):
            values = infer_column_type(values, table.options, notes)
        if types.is_float_dtype(values) and (is_infinite := np.isinf(values).fillna(False)).any():
            infinite_counts[name] = int(is_infinite.sum())
            values = values.mask(is_infinite)
        if overrides.get(name) == "number":
            values = pd.Series(to_numbers(values, table.options))
        is_changed = name in infinite_counts or values.dtype != frame[name].dtype
        if is_changed or not types.is_numeric_dtype(values):
            frame[name] = values
    if infinite_counts:
        count = format_count(sum(infinite_counts.values()), "infinite value")
        notes.append(f"Treated {count} as missing in {quote_values(infinite_counts)}.")
    return frame


def _drop_missing_targets(frame: pd.DataFrame, target: str, notes: list[str]) -> pd.DataFrame:
    has_target = frame[target].notna()
    if not has_target.all():
        count = format_count(int((~has_target).sum()), "row")
        notes.append(
            f"Dropped {count} whose target, {quote_value(target)}, is missing or infinite."
        )
        frame = frame[has_target]
    if len(frame) < MIN_ROWS:
        raise InputError(
            f"The table has {format_count(len(frame), 'row')} with a value for "
            f"{quote_value(target)}, and at least {MIN_ROWS} are required.",
            hint=t"{TARGET_HINT} If it is correct, add rows.",
        )
    return frame


def _check_no_missing(values: pd.Series, parameter: str) -> pd.Series:
    if n_missing := int(values.isna().sum()):
        count = format_count(n_missing, "missing value")
        raise InputError(
            t"The {format_parameter(parameter)} column {quote_value(values.name)} has {count}.",
            parameter=parameter,
            hint="Fill in the values, or remove those rows.",
        )
    return values


def _sort_rows(frame: pd.DataFrame, order: str) -> pd.DataFrame:
    values = _check_no_missing(frame[order], "order")
    if not (types.is_numeric_dtype(values) or types.is_datetime64_any_dtype(values)):
        raise InputError(
            t"The {format_parameter('order')} column {quote_value(order)} must contain dates "
            t"or numbers, got {quote_value(values.iloc[0])}.",
            parameter="order",
        )
    return frame.sort_values(order, kind="stable")


def _choose_task(
    target: pd.Series, requested_task: Any, dataset: Dataset | None
) -> tuple[Task, str]:
    if requested_task is None:
        return (dataset.task, f"the default for {dataset.name}") if dataset else infer_task(target)
    if requested_task not in get_args(Task):
        raise InputError(
            t"{format_parameter('task')} must be 'classification' or 'regression', "
            t"got {quote_value(requested_task)}.",
            parameter="task",
        )
    return requested_task, "as specified"


def _infer_roles(
    frame: pd.DataFrame, overrides: dict[str, Role], drop_reasons: dict[Any, str]
) -> tuple[Column, ...]:
    columns = [
        replace(describe_column(name, values, "dropped"), reason=drop_reasons[name])
        if name in drop_reasons and name not in overrides
        else describe_column(name, values, overrides.get(name))
        for name, values in frame.items()
    ]
    if not any(column.used for column in columns):
        summary = "; ".join(f"{quote_value(column.name)}: {column.role}" for column in columns[:4])
        raise InputError(
            f"No column is left as a feature ({summary or 'the table has only the target'}).",
            hint=Wording(
                "Override a role, as in AutoML's roles={'age': 'number'} or "
                "make_problem's numeric=['age'].",
                "Check --sep, or override a role with --numeric, --categorical or --text.",
            ),
        )
    if all(
        c.role == "number" or (c.role == "constant" and c.numeric and not c.n_missing)
        for c in columns
    ):
        # Forests and kernels depend on n_features, so dropping a constant column would make the
        # scores differ from those of the best estimator on the original array.
        return tuple(replace(column, used=True) for column in columns)
    return tuple(columns)


def _mark_series_key(column: Column, group: str | None, order: str | None) -> Column:
    if column.name == group and column.used:
        column = replace(column, reason="defines the series")
    return replace(column, is_series_key=column.name in (group, order))


def _describe_rare_classes(y: np.ndarray) -> list[str]:
    counts = pd.Series(y).value_counts()
    rare_classes = counts.index[counts < _RARE_CLASS_THRESHOLD]
    if rare_classes.empty:
        return []
    return [
        f"Classes with fewer than {_RARE_CLASS_THRESHOLD} rows, absent from most test folds: "
        f"{quote_values(rare_classes)}."
    ]
