"""Predicts a few rows without scikit-learn's per-call overhead, which exceeds the computation.

The transform functions assume the parameters that AutoML sets, so they apply only to the encoder
and to the first step of each pipeline, which never contain a user's step.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils.sparsefuncs_fast import inplace_csr_row_normalize_l2
from sklearn.utils.validation import validate_data

from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.auto._standalone.texts import TextPassthroughEncoder

MAX_DIRECT_ROWS = 64
_FORESTS = (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)


class DirectEnsemble(Ensemble):
    """Computes the outputs of known estimator types from their fitted attributes."""

    def encode_inputs(self, X: Any) -> Any:
        return apply_transformer(self.encoder_, X)

    def _apply_step(self, index: int, step: Any, X: Any) -> Any:
        return step.transform(X) if index else apply_transformer(step, X)

    def _call_model(self, model: Any, method: str, X: Any) -> Any:
        if type(model) is TransformedTargetRegressor:
            values = self._call_model(model.regressor_, method, X)
            return np.ravel(model.transformer_.inverse_transform(values.reshape(-1, 1)))
        if type(model) not in _FORESTS:
            return super()._call_model(model, method, X)
        options = {"dtype": np.float32, "accept_sparse": "csr", "ensure_all_finite": "allow-nan"}
        X = validate_data(model, X, reset=False, **options)
        total: Any = sum(tree.tree_.predict(X) for tree in model.estimators_)
        mean = total / len(model.estimators_)
        return mean if self.is_classifier else mean[:, 0]


def select_predictor(ensemble: Ensemble, row_count: int) -> Ensemble:
    """Return `ensemble` or, for a small `row_count`, a `DirectEnsemble` that shares its state."""
    if row_count > MAX_DIRECT_ROWS or get_config()["transform_output"] != "default":
        return ensemble
    predictor = object.__new__(DirectEnsemble)
    predictor.__dict__.update(vars(ensemble))
    return predictor


def apply_transformer(step: Any, X: Any) -> Any:
    """Return `step.transform(X)`. Subclasses and unknown types use their own method."""
    if isinstance(step, str):  # "passthrough"
        return X
    if type(step) is Pipeline:
        for _, inner_step in step.steps:
            X = apply_transformer(inner_step, X)
        return X
    if type(step) is FunctionTransformer:
        return step.func(X, **step.kw_args or {}) if step.func else X
    if type(step) is ColumnTransformer:
        return _transform_columns(step, X)
    if type(step) is FeatureUnion:
        parts = [apply_transformer(inner_step, X) for _, inner_step in step.transformer_list]
        return _stack_parts(parts, any(map(sparse.issparse, parts)))
    if type(step) is TextPassthroughEncoder:
        return step.append_texts(apply_transformer(step.encoder_, X), X)
    if type(step) in _DENSE_TRANSFORMS and not sparse.issparse(X):
        return _DENSE_TRANSFORMS[type(step)](step, np.asarray(X))
    return step.transform(X)


def _transform_columns(transformer: ColumnTransformer, X: Any) -> Any:
    parts = []
    for name, step, columns in transformer.transformers_:
        if (output := transformer.output_indices_[name]).stop > output.start:
            if isinstance(columns, int | slice):
                inputs = getattr(X, "iloc", X)[:, columns]
            else:
                inputs = X[columns]
            parts.append(apply_transformer(step, inputs))
    return _stack_parts(parts, transformer.sparse_output_)


def _stack_parts(parts: list[Any], is_sparse: bool) -> Any:
    if is_sparse:
        return sparse.hstack([p if sparse.issparse(p) else _to_floats(p) for p in parts]).tocsr()
    return np.hstack([part.toarray() if sparse.issparse(part) else part for part in parts])


def _to_floats(X: Any) -> np.ndarray:
    values = np.asarray(X)
    return values if values.dtype == np.float32 else values.astype(float, copy=False)


def _standardize_columns(scaler: StandardScaler, X: np.ndarray) -> Any:
    X = _to_floats(X)
    return (X - scaler.mean_.astype(X.dtype)) / scaler.scale_.astype(X.dtype)


def _impute_missing(imputer: SimpleImputer, X: np.ndarray) -> np.ndarray:
    X = _to_floats(X)
    is_missing = np.isnan(X)
    X = np.where(is_missing, imputer.statistics_.astype(X.dtype), X)
    return np.hstack([X, is_missing[:, imputer.indicator_.features_]]) if imputer.indicator_ else X


def _find_codes(encoder: Any, X: np.ndarray) -> np.ndarray:
    """Return the index of each cell in its column's `categories_`, or -1."""
    codes = np.empty(X.shape, int)
    for index, categories in enumerate(encoder.categories_):
        lookup = {category: code for code, category in enumerate(categories.tolist())}
        codes[:, index] = [lookup.get(value, -1) for value in X[:, index].tolist()]
    return codes


def _encode_one_hot(encoder: OneHotEncoder, X: np.ndarray) -> np.ndarray:
    columns = zip(_find_codes(encoder, X).T, encoder.categories_, strict=True)
    flags = [codes[:, None] == np.arange(len(categories)) for codes, categories in columns]
    return np.hstack(flags, dtype=float)


def _encode_target(encoder: TargetEncoder, X: np.ndarray) -> np.ndarray:
    means = np.tile(encoder.target_mean_, X.shape[1])  # one for each column and class
    codes = _find_codes(encoder, X).repeat(np.size(encoder.target_mean_), axis=1)
    offsets = np.cumsum([0, *map(len, encoder.encodings_[:-1])])
    return np.where(codes < 0, means, np.concatenate(encoder.encodings_)[offsets + codes])


def _vectorize_texts(vectorizer: TfidfVectorizer, texts: np.ndarray) -> Any:
    matrix = CountVectorizer.transform(vectorizer, texts)
    matrix.data = (np.log(matrix.data) + 1) * vectorizer.idf_[matrix.indices]  # sublinear_tf
    inplace_csr_row_normalize_l2(matrix)
    return matrix


_DENSE_TRANSFORMS: dict[type, Callable[[Any, np.ndarray], Any]] = {
    StandardScaler: _standardize_columns,
    SimpleImputer: _impute_missing,
    OrdinalEncoder: lambda encoder, X: _find_codes(encoder, X).astype(float),
    OneHotEncoder: _encode_one_hot,
    TargetEncoder: _encode_target,
    TfidfVectorizer: _vectorize_texts,
}
