"""Infer the task from the target column, and convert the target to `y`."""

import numpy as np
import pandas as pd
from pandas.api import types

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import Wording, format_parameter
from foldwise.errors import InputError
from foldwise.tables._coercion import to_numbers, to_strings
from foldwise.tables._datasets import Task
from foldwise.tables._options import ReadOptions

_MAX_INTEGER_CLASSES = 20
_MIN_ROWS_PER_CLASS = 5
TARGET_HINT = Wording("Check the target.", "Check --target.")


def infer_task(target: pd.Series) -> tuple[Task, str]:
    """Return the task for a `target` without missing values, and the reason for it."""
    name, n_distinct = quote_value(target.name), target.nunique()
    if types.is_datetime64_any_dtype(target):
        raise InputError(
            f"The target {name} contains dates, expected numbers or class labels.",
            parameter="target",
            hint=TARGET_HINT,
        )
    if types.is_bool_dtype(target):
        return "classification", f"{name} is boolean"
    if not types.is_numeric_dtype(target):
        if n_distinct > max(_MAX_INTEGER_CLASSES, len(target) / 2):
            raise InputError(
                f"The target {name} has {n_distinct:,} distinct labels in {len(target):,} rows, "
                f"such as {quote_value(target.iloc[0])}.",
                parameter="target",
                hint=t"{TARGET_HINT} If it is correct, pass {format_parameter('task')}.",
            )
        return "classification", f"{name} has {format_count(n_distinct, 'label')}"
    if n_distinct <= 2:
        return "classification", f"{name} has only {format_count(n_distinct, 'value')}"
    if not _is_integer_valued(target):
        return "regression", f"{name} has {n_distinct:,} distinct values, not all integers"
    if n_distinct <= min(_MAX_INTEGER_CLASSES, len(target) / _MIN_ROWS_PER_CLASS):
        return "classification", f"{name} has only {n_distinct} distinct integers"
    return "regression", f"{name} has {n_distinct:,} distinct integers in {len(target):,} rows"


def convert_target(target: pd.Series, task: Task, options: ReadOptions) -> np.ndarray:
    """Return floats for regression, or class labels with the column's values and type."""
    if target.nunique() < 2:
        noun = "class" if task == "classification" else "value"
        raise InputError(
            f"The target {quote_value(target.name)} has one {noun}, {quote_value(target.iloc[0])}, "
            "and at least 2 are required.",
            parameter="target",
            hint=TARGET_HINT,
        )
    if task == "regression":
        return to_numbers(target, options)
    if isinstance(target.dtype, pd.CategoricalDtype):
        target = target.astype(target.cat.categories.dtype)
    if types.is_bool_dtype(target):
        return target.to_numpy(dtype=bool)
    if types.is_numeric_dtype(target) and _is_integer_valued(target):
        return target.to_numpy(dtype=np.int64)
    # scikit-learn rejects non-integer floats as class labels, so they become strings too.
    return to_strings(target).to_numpy()


def _is_integer_valued(target: pd.Series) -> bool:
    return bool((target.to_numpy(dtype=float) % 1 == 0).all())
