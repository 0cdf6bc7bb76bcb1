"""The pipeline steps that surround a user's estimator."""

import inspect
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import has_fit_parameter

from foldwise._utils.keys import get_type_name
from foldwise.auto._encoding import MatrixLayout
from foldwise.auto._standalone.adapters import ClassifierAdapter, decode_table
from foldwise.catalogue._pipelines import NamedSteps
from foldwise.tables import Column

_RARE_CATEGORY = "(rare)"
_DATE_PARTS_AFTER_HOUR = 3  # in the output of `extract_date_parts`


def split_pipeline(estimator: Any) -> tuple[NamedSteps, Any]:
    """Return the preprocessing and the model, so that weights and shortcuts reach the model."""
    steps: NamedSteps = []
    while type(estimator) is Pipeline:
        if len(estimator.steps) > 1:
            steps.append((f"custom{len(steps)}", Pipeline(estimator.steps[:-1])))
        estimator = estimator.steps[-1][1]
    return steps, estimator


def adapt_classifier(model: Any) -> Any:
    """Wrap a classifier that accepts only class indices, or that predicts only labels."""
    if not is_classifier(model):
        return model
    if any(base.__module__.startswith("xgboost.") for base in type(model).__mro__):
        return ClassifierAdapter(model, encode_labels=True)
    has_scores = hasattr(model, "predict_proba") or hasattr(model, "decision_function")
    return model if has_scores else ClassifierAdapter(model)


def accepts_sample_weight(model: Any) -> bool:
    """scikit-learn's meta-estimators pass `**fit_params` on, but another class may ignore them."""
    if has_fit_parameter(model, "sample_weight"):
        return True
    parameters = inspect.signature(model.fit).parameters.values()
    has_keywords = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    is_known = get_type_name(model).startswith(("sklearn.", "foldwise."))
    return has_keywords and is_known and not isinstance(model, Pipeline)


def make_table_decoder(layout: MatrixLayout, as_series: bool) -> FunctionTransformer:
    """Return the step that converts the encoded matrix back to the table's columns."""
    number_indices, date_numbers = count(), count()
    category_columns = zip(layout.ordinal, layout.categories, strict=True)
    text_indices, columns = iter(layout.texts), []
    for column in layout.step_context.schema.columns:
        role, indices, categories = column.role if column.used else "dropped", [], []
        if role == "number":
            indices = [next(number_indices)]
        elif role == "date":
            indices = list(layout.column_ranges[f"date{next(date_numbers)}"])
            del indices[-_DATE_PARTS_AFTER_HOUR:]
        elif role == "category":
            index, labels = next(category_columns)
            indices, categories = [index], _decode_categories(column, labels)
        elif role == "text":
            indices = [next(text_indices)]
        columns.append((column.name, role, indices, categories))
    return FunctionTransformer(decode_table, kw_args={"columns": columns, "as_series": as_series})


def _decode_categories(column: Column, labels: list[str]) -> list[Any]:
    """Return the original value of each ordinal code, and last that of the code -1.

    That code is shared by missing, rare and unseen values. It is NaN only if the column had any,
    since the user's pipeline may have no imputer.
    """
    values = list[Any](labels)
    if column.numeric:
        values = pd.to_numeric(pd.Series(labels), errors="coerce").tolist()
    return [*values, np.nan if column.n_missing else -1 if column.numeric else _RARE_CATEGORY]
