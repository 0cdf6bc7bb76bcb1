"""Encodes a table as one matrix from which every candidate selects its columns.

This runs once for all folds, so it must not learn from the target or the numeric values: it only
lists categories and extracts date parts.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder

from foldwise.auto._sparse_input import estimate_dense_width
from foldwise.auto._standalone.features import (
    convert_to_csr,
    convert_to_float32,
    extract_date_parts,
)
from foldwise.auto._standalone.texts import TextPassthroughEncoder
from foldwise.catalogue._preprocessing import MAX_ENCODED_WIDTH, StepContext
from foldwise.tables import Problem

_MAX_ORDINAL_CATEGORIES = 1000  # per column; rarer categories are encoded as unknown
_MAX_ONE_HOT_CATEGORIES = 100
_MAX_ONE_HOT_CELLS = 16_000_000
_MAX_FLOAT64_CELLS = 5_000_000
_MAX_OBJECT_CELLS = 500_000  # An object array slices faster, but uses 32 bytes per number.

TransformerSpec = tuple[str, Any, Any]


@dataclass(frozen=True)
class MatrixLayout:
    """The column ranges of the encoded matrix, and summary statistics of the data.

    ordinal, one_hot : the two encodings of the categorical columns.
    n_classes, min_class_count : 0 for regression.
    n_words : the smallest vocabulary size in a sample of each text column.
    sparse_width : for a sparse matrix, the width of a dense one of equal cost. Otherwise 0.
    column_ranges : the column range of each of the encoder's transformers, by name.
    categories : the categories of each ordinal column, in the order of their codes.
    """

    step_context: StepContext
    numeric: range
    ordinal: range
    one_hot: range
    texts: range
    n_rows: int
    n_classes: int
    min_class_count: int
    n_words: int
    n_characters: int
    has_missing: bool
    is_positive: bool  # whether the target is non-negative
    sparse_width: int = 0
    column_ranges: Mapping[str, range] = field(default_factory=dict)
    categories: Sequence[list[str]] = ()

    @property
    def is_sparse(self) -> bool:
        return self.sparse_width > 0

    @property
    def classify(self) -> bool:
        return self.n_classes > 0

    @property
    def width(self) -> int:
        """The approximate number of input columns of a tree model."""
        return self.sparse_width or len(self.numeric) + len(self.ordinal) + 100 * len(self.texts)


@dataclass(frozen=True)
class EncodedTable:
    """`matrix` is a float array. With text it is an object array or, if large, a DataFrame."""

    encoder: Any
    matrix: np.ndarray | pd.DataFrame
    layout: MatrixLayout


def encode_table(problem: Problem, seed: int) -> EncodedTable:
    step_context, X = StepContext(problem.task, problem.schema, seed), problem.X
    encoder, matrix, ranges = _fit_encoder(X, step_context)
    texts = [_get_column(matrix, i) for i in ranges.get("texts", ())]
    n_numbers = sum(len(ranges[name]) for name in ranges if name.startswith(("numbers", "date")))
    classify = problem.task == "classification"
    counts = pd.Series(problem.y).value_counts().tolist() if classify else []
    layout = MatrixLayout(
        step_context,
        numeric=range(n_numbers),
        ordinal=ranges.get("codes", range(0)),
        one_hot=ranges.get("flags", range(0)),
        texts=ranges.get("texts", range(0)),
        n_rows=matrix.shape[0],
        n_classes=len(counts),
        min_class_count=min(counts, default=0),
        n_words=min(map(_count_words, texts), default=0),
        n_characters=sum(sum(map(len, column)) for column in texts),
        has_missing=any(
            column.n_missing for column in problem.schema.get_features("number", "date")
        ),
        is_positive=not classify and bool(problem.y.min() >= 0),
        sparse_width=estimate_dense_width(matrix) if sparse.issparse(matrix) else 0,
        column_ranges=ranges,
        categories=_get_ordinal_categories(encoder) if "codes" in ranges else (),
    )
    return EncodedTable(encoder, matrix, layout)


def _get_ordinal_categories(encoder: Any) -> list[list[str]]:
    steps = (step for step in encoder.get_params().values() if isinstance(step, OrdinalEncoder))
    return list(next(steps).categories)


def _fit_encoder(X: Any, step_context: StepContext) -> tuple[Any, Any, dict[str, range]]:
    """Return the fitted encoder, its output and the column range of each transformer."""
    if sparse.issparse(X):
        encoder = FunctionTransformer(convert_to_csr)
        return encoder, encoder.fit_transform(X), {"numbers": range(X.shape[1])}
    if isinstance(X, np.ndarray):
        encoder, ranges = FunctionTransformer(), {"numbers": range(X.shape[1])}
        return *_downcast_if_large(encoder, encoder.fit_transform(X)), ranges
    transformers = _make_transformers(X, step_context)
    texts = [column.name for column in step_context.schema.get_features("text")]
    if texts and len(X) * _count_columns(transformers) > _MAX_OBJECT_CELLS:
        text_encoder = TextPassthroughEncoder(
            ColumnTransformer(transformers, sparse_threshold=0.0), texts
        )
        frame = text_encoder.fit_transform(X)
        ranges = _get_column_ranges(text_encoder.encoder_)
        return text_encoder, frame, ranges | {"texts": range(frame.shape[1])[-len(texts) :]}
    transformers += [("texts", "passthrough", texts)] if texts else []
    encoder = ColumnTransformer(transformers, sparse_threshold=0.0)
    return *_downcast_if_large(encoder, encoder.fit_transform(X)), _get_column_ranges(encoder)


def _get_column_ranges(encoder: ColumnTransformer) -> dict[str, range]:
    return {name: range(part.start, part.stop) for name, part in encoder.output_indices_.items()}


def _downcast_if_large(encoder: Any, matrix: np.ndarray) -> tuple[Any, np.ndarray]:
    if matrix.size <= _MAX_FLOAT64_CELLS or matrix.dtype == object:
        return encoder, matrix
    downcast = FunctionTransformer(convert_to_float32)
    return make_pipeline(encoder, downcast), downcast.fit_transform(matrix)


def _count_columns(transformers: list[TransformerSpec]) -> int:
    """Return the approximate number of output columns."""
    return sum(
        sum(map(len, step.categories)) if name == "flags" else np.size(columns)
        for name, step, columns in transformers
    )


def _get_column(matrix: Any, index: int) -> np.ndarray:
    return np.asarray(matrix[index] if isinstance(matrix, pd.DataFrame) else matrix[:, index])


def _make_transformers(X: pd.DataFrame, step_context: StepContext) -> list[TransformerSpec]:
    """Return the transformers of all columns except text."""

    def get_names(role: Any) -> list[str]:
        return [column.name for column in step_context.schema.get_features(role)]

    transformers: list[TransformerSpec] = [("numbers", "passthrough", get_names("number"))]
    for index, name in enumerate(get_names("date")):
        # skrub's encoder is equivalent, but its import is slower than loading a model.
        hours = bool((X[name] > X[name].dt.normalize()).any())
        date_encoder = FunctionTransformer(extract_date_parts, kw_args={"hours": hours})
        transformers.append((f"date{index}", date_encoder, name))
    if category_lists := [_get_frequent_categories(X[name]) for name in get_names("category")]:
        categories = [sorted(values[:_MAX_ORDINAL_CATEGORIES]) for values in category_lists]
        ordinal = OrdinalEncoder(
            categories=categories, handle_unknown="use_encoded_value", unknown_value=-1
        )
        transformers.append(("codes", ordinal, get_names("category")))
        if limit := _choose_one_hot_limit(category_lists, len(X)):
            categories = [sorted(values[:limit]) for values in category_lists]
            one_hot = OneHotEncoder(
                categories=categories, handle_unknown="ignore", sparse_output=False
            )
            transformers.append(("flags", one_hot, get_names("category")))
    return [transformer for transformer in transformers if transformer[2] != []]


def _get_frequent_categories(values: pd.Series) -> list[str]:
    """Return the categories that occur more than once, by descending frequency."""
    counts = values.value_counts()
    return list(counts.index[: max(1, int((counts > 1).sum()))]) or [""]


def _count_words(texts: np.ndarray) -> int:
    sample = " ".join(texts[:: len(texts) // 500 + 1]).lower()
    return max(len(set(re.findall(r"\w+", sample))), len(set(sample)))


def _choose_one_hot_limit(category_lists: list[list[str]], n_rows: int) -> int:
    max_width = min(MAX_ENCODED_WIDTH, _MAX_ONE_HOT_CELLS // n_rows)
    for limit in range(_MAX_ONE_HOT_CATEGORIES, 1, -1):
        if sum(min(len(categories), limit) for categories in category_lists) <= max_width:
            return limit
    return 0
