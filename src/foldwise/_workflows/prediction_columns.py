"""The output columns of `foldwise predict`. Each option that adds columns is one builder."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from foldwise._engine.indexing import take_rows
from foldwise._workflows.options import PredictOptions
from foldwise.errors import InputError
from foldwise.tables import Table
from foldwise.tables._features import FeatureTable

#: Maps one chunk's features to output columns by name.
ColumnBuilder = Callable[[FeatureTable], dict[str, Any]]


def make_column_builders(model: Any, options: PredictOptions) -> list[ColumnBuilder]:
    """Return the builders in output order. Raise InputError if `model` cannot serve `options`."""
    _check_task_options(model, options)
    builders: list[ColumnBuilder] = [partial(_predict_target, model, options)]
    if options.explain or options.explain_flagged or options.explain_class is not None:
        model._check_explainable()
        class_index = model._find_class_index(options.explain_class)
        explain = (
            partial(_explain_flagged_rows, options.threshold)
            if options.explain_flagged
            else _explain_rows
        )
        builders.append(partial(explain, model, class_index))
    return builders


def build_output_chunk(
    builders: Sequence[ColumnBuilder], features: FeatureTable, passthrough: pd.DataFrame
) -> pd.DataFrame:
    """Return the `passthrough` columns, renamed on a collision, and then those of `builders`."""
    computed = {name: values for build in builders for name, values in build(features).items()}
    for name in [name for name in passthrough if name in computed]:
        new_name = f"actual_{name}"
        while new_name in passthrough or new_name in computed:
            new_name += "_"
        passthrough = passthrough.rename(columns={name: new_name})
    return pd.DataFrame(dict(passthrough.items()) | computed)


def _check_task_options(model: Any, options: PredictOptions) -> None:
    if options.explain_flagged and not hasattr(model, "positive_class_"):
        raise InputError("--explain-flagged requires a model with two classes. Use --explain.")
    if not hasattr(model, "predict_proba"):
        if options.proba or options.threshold is not None:
            flag = "--proba" if options.proba else "--threshold"
            raise InputError(
                f"{flag} requires a classifier, but the model is a regressor. Omit it."
            )
        if options.interval is not None:
            model._check_coverage(options.interval)
    elif options.interval is not None:
        raise InputError(
            "--interval requires a regressor, but the model is a classifier. Use --proba."
        )
    elif options.threshold is not None:
        model._check_threshold(options.threshold)


def _predict_target(model: Any, options: PredictOptions, features: Table) -> dict[str, Any]:
    """Return the predicted target and any interval bounds or class probabilities."""
    target = model.target_
    if options.interval is not None:
        values, bounds = model._predict_with_bounds(features, options.interval)
        return {target: values, f"{target}_lower": bounds[:, 0], f"{target}_upper": bounds[:, 1]}
    if not options.proba and options.threshold is None:
        return {target: model.predict(features)}
    probabilities = model.predict_proba(features)
    columns = {target: model._choose_labels(probabilities, options.threshold)}
    if options.proba:
        names = (f"probability_{label}" for label in model.classes_)
        columns |= dict(zip(names, probabilities.T, strict=True))
    return columns


def _explain_flagged_rows(
    threshold: float | None, model: Any, class_index: int, features: FeatureTable
) -> dict[str, Any]:
    """Like `_explain_rows`, with missing values for the rows that are predicted as negative."""
    is_flagged = model.predict(features, threshold=threshold) == model.positive_class_
    # Without a flagged row, the first one supplies the column names.
    rows = np.flatnonzero(is_flagged) if is_flagged.any() else np.zeros(1, int)
    subset = replace(features, frame=features.frame.iloc[rows], X=take_rows(features.X, rows))
    table = pd.DataFrame(_explain_rows(model, class_index, subset), rows, dtype=object)
    table = table[is_flagged[rows]].reindex(range(len(is_flagged)))
    return {str(name): values.to_numpy() for name, values in table.items()}


def _explain_rows(model: Any, class_index: int | None, features: Table) -> dict[str, Any]:
    """Return the explained class of a classifier, the base value and the contributions."""
    label = None
    if model.ensemble_.is_classifier and class_index is not None:
        label = model.classes_[class_index]
    table = model.explain(features, label=label)
    columns = {"base_value": table.iloc[:, -1].to_numpy()}
    for feature in model.schema_.features:
        columns[f"contribution_{feature.name}"] = table[feature.name].to_numpy()
    if model.ensemble_.is_classifier:
        labels = table.index.get_level_values("class") if label is None else [label] * len(table)
        columns = {"explained_class": list(labels)} | columns
    return {name + "_" * (name == model.target_): values for name, values in columns.items()}
