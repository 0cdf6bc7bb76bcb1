"""Refits a recipe's pipelines without a search."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise._utils.formatting import quote_values
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._inputs import TrainingData, make_training_data, to_feature_table
from foldwise.auto._interpretation.background import sample_background
from foldwise.auto._sparse_input import select_sparse_inputs
from foldwise.errors import InputError
from foldwise.tables import Schema, Task
from foldwise.tables._coercion import to_strings
from foldwise.tables._roles import describe_column
from foldwise.tables._time_order import rank_timestamps, split_order_name

_REFIT_NOTE = "Refitted from a saved recipe; the scores are those of the first fit."


def refit_model(model: FittedModel, X: Any, y: Any, sample_weight: Any, groups: Any) -> None:
    """Fit the ensemble and the best pipeline in place, with the saved column roles."""
    inputs = select_sparse_inputs(X, model.schema_, model.ensemble_.encoder)
    if inputs is None:
        inputs = model.schema_.inputs(to_feature_table(X, model.schema_, type(model).__name__))
    task: Task = "classification" if model.ensemble_.is_classifier else "regression"
    training = make_training_data(inputs, y, task, sample_weight, groups)
    if model.ordered_by_ is not None:
        features = pd.DataFrame(inputs, columns=[column.name for column in model.schema_.features])
        names = split_order_name(model.ordered_by_, model.schema_.file_columns)
        training = _sort_by_time(training, features, names)
    problem, weights = training.problem, training.weights
    inputs = inputs.iloc[problem.rows] if isinstance(inputs, pd.DataFrame) else inputs[problem.rows]
    target = problem.y if training.classes is None else _map_to_saved_labels(model, training)
    params = {} if weights is None else {"model__sample_weight": weights}
    try:
        with warnings.catch_warnings(action="ignore"):  # as in the search
            model.ensemble_.fit(inputs, target, weights, problem.groups)
            model.best_pipeline_.fit(inputs, target, **params)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The recipe cannot be fitted to the data in refit: {' '.join(str(error).split())}",
            parameter="refit",
            hint="Pass the original X and y, with their groups and sample_weight if any.",
        ) from error
    encoder = model.ensemble_.encoder_
    model._background = sample_background(inputs, target, weights, encoder, model.schema_)
    model.schema_ = _update_training_ranges(model.schema_, inputs)
    model.notes_ = tuple(dict.fromkeys([*model.notes_, _REFIT_NOTE]))


def _update_training_ranges(schema: Schema, inputs: Any) -> Schema:
    """Return `schema` with the statistics that `DriftMonitor` reads, measured on `inputs`."""
    if sparse.issparse(inputs):
        return schema
    frame, updated = pd.DataFrame(inputs, columns=schema.feature_names), {}
    for column in schema.get_features("number", "category"):
        new = describe_column(column.name, frame[column.name], column.role)
        fields = {name: getattr(new, name) for name in ("bounds", "n_rows", "n_missing")}
        if column.categories:
            fields["categories"] = new.categories or new.vocabulary
        updated[column.name] = replace(column, **fields)
    return replace(schema, columns=tuple(updated.get(c.name, c) for c in schema.columns))


def _sort_by_time(training: TrainingData, features: pd.DataFrame, names: list[str]) -> TrainingData:
    """Sort the rows by the columns `names`, provided that they are all features."""
    if not set(names) <= set(features.columns):
        return training
    order = np.argsort(rank_timestamps(features, names)[training.problem.rows], kind="stable")
    weights = None if training.weights is None else training.weights[order]
    return replace(training, problem=training.problem.take(order), weights=weights)


def _map_to_saved_labels(model: FittedModel, training: TrainingData) -> np.ndarray:
    """Return `y` as the ensemble's labels. Its calibration requires the same classes."""
    saved, actual = pd.Series(model.classes_), pd.Series(training.classes)
    if saved.tolist() != actual.tolist():  # They may differ only in format, as 1.0 and "1".
        saved, actual = to_strings(saved), to_strings(actual)
    if sorted(saved) != sorted(actual) or not saved.is_unique:
        raise InputError(
            f"y must have the same classes as the saved model, {quote_values(saved)}; got "
            f"{quote_values(actual)}.",
            parameter="y",
        )
    _, codes = np.unique(training.problem.y, return_inverse=True)
    return np.asarray(model.ensemble_.classes_)[pd.Index(saved).get_indexer(actual)[codes]]
