"""Names the columns that the steps of an AutoML pipeline produce."""

from collections.abc import Sequence
from copy import copy
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing  # public, despite its name
from sklearn.utils.validation import check_is_fitted

from foldwise.auto._standalone.adapters import decode_table
from foldwise.auto._standalone.features import append_ratios, extract_date_parts
from foldwise.auto._standalone.texts import TextPassthroughEncoder
from foldwise.errors import InputError
from foldwise.tables._names import make_unique_names

_DATE_PARTS = ("year", "month", "day", "hour", "timestamp", "weekday", "day_of_year")


class TablePipeline(Pipeline):
    """A `Pipeline` that names its features after the table's columns, though it passes arrays.

    `input_names` are the names of the first step's inputs. Clones and leading slices keep them.
    """

    input_names: Sequence[str] | None = None

    @classmethod
    def from_steps(cls, steps: list[Any], input_names: Sequence[str] | None) -> TablePipeline:
        pipeline = cls(steps)
        pipeline.input_names = input_names
        return pipeline

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the last transformer's outputs, which are the model's inputs."""
        steps = [step for name, step in self.steps if name != "model"]
        check_is_fitted(self)
        input_count = getattr(self, "n_features_in_", None)
        names = self.input_names if input_features is None else input_features
        if names is None:
            names = [f"x{index}" for index in range(input_count or 0)]
        if len(names) != (expected_count := input_count or len(self.input_names or names)):
            message = f"input_features has {len(names)} names, expected {expected_count}."
            raise InputError(message, parameter="input_features")
        return np.array(make_unique_names(_name_chain_outputs(steps, [*names]), []), dtype=object)

    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        if isinstance(index, slice) and item.steps[:1] == self.steps[:1]:
            item.input_names = self.input_names
        return item

    def __sklearn_clone__(self) -> TablePipeline:
        pipeline: TablePipeline = super().__sklearn_clone__()
        pipeline.input_names = self.input_names
        return pipeline


def _name_chain_outputs(steps: Sequence[Any], names: list[str]) -> list[str]:
    for step in steps:
        names = _name_outputs(step, names)
    return names


def _name_outputs(step: Any, names: list[str]) -> list[str]:
    """Return the output names of the fitted `step`, given its input `names`."""
    match step:
        case "drop":
            return []
        case "passthrough" | None:
            return names
        case Pipeline():
            return _name_chain_outputs([part for _, part in step.steps], names)
        case FeatureUnion():
            parts = (_name_outputs(part, names) for _, part in step.transformer_list)
            return [name for part in parts for name in part]
        case ColumnTransformer():
            return _name_branch_outputs(step, names)
        case TextPassthroughEncoder():
            texts = _select_names(step.encoder_, names, list(step.texts))
            return _name_branch_outputs(step.encoder_, names) + texts
        case FunctionTransformer(func=function) if function is append_ratios:
            return names + [f"{first}/{second}" for first, second in combinations(names, 2)]
        case FunctionTransformer(func=function) if function is extract_date_parts:
            return [part for part in _DATE_PARTS if part != "hour" or step.kw_args["hours"]]
        case FunctionTransformer(func=function) if function is decode_table:
            return [name for name, *_ in step.kw_args["columns"]]
        case FunctionTransformer(feature_names_out=None):
            return names
    vars(step := copy(step)).pop("feature_names_in_", None)  # It would reject other names.
    return list(step.get_feature_names_out(names))


def _name_branch_outputs(transformer: ColumnTransformer, names: list[str]) -> list[str]:
    outputs = []
    for branch, step, columns in transformer.transformers_:
        span = transformer.output_indices_[branch]
        if span.start == span.stop:
            continue
        if isinstance(columns, str | int):  # The parts of a date, or the terms of a text.
            [name] = _select_names(transformer, names, [columns])
            outputs += [f"{name}_{part}" for part in _name_outputs(step, [name])]
        else:
            outputs += _name_outputs(step, _select_names(transformer, names, columns))
    return outputs


def _select_names(transformer: ColumnTransformer, names: list[str], columns: Any) -> list[str]:
    """Return the `names` of `columns`, which index the input of `transformer`."""
    table = pd.DataFrame([names], columns=getattr(transformer, "feature_names_in_", None))
    return list(_safe_indexing(table, columns, axis=1).iloc[0])
