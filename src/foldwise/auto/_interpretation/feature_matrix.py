"""Combines rows of the encoded matrix by feature, so that a feature's columns stay together."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.auto._standalone.features import convert_to_csr
from foldwise.auto._standalone.texts import TextPassthroughEncoder
from foldwise.tables import Schema

#: Maps broadcastable output row indices and feature indices to whether the donor has the value.
DonorMask = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class FeatureMatrix:
    """Rows of the encoded matrix, whose text columns follow its numeric ones.

    numbers : a float array or a CSR array.
    column_features : for each encoded column, the index of its feature in `Schema.features`.
    is_frame : whether the pipelines take a DataFrame.
    """

    numbers: Any
    texts: np.ndarray
    column_features: np.ndarray
    is_frame: bool

    @classmethod
    def from_encoded(cls, matrix: Any, encoder: Any, schema: Schema) -> FeatureMatrix:
        """`matrix` is an output of the fitted `encoder`."""
        width = matrix.shape[1] - len(schema.get_features("text"))
        if is_frame := isinstance(matrix, pd.DataFrame):
            numbers = matrix.iloc[:, :width].to_numpy()
            texts = matrix.iloc[:, width:].to_numpy(dtype=object)
        elif matrix.dtype == object:
            numbers, texts = matrix[:, :width].astype(float), matrix[:, width:].copy()
        else:
            numbers, texts = matrix, np.empty((matrix.shape[0], 0), dtype=object)
        return cls(numbers, texts, _map_columns_to_features(encoder, schema), is_frame)

    @property
    def feature_count(self) -> int:
        return int(self.column_features.max()) + 1

    def prepend_rows(self, numbers: Any, texts: np.ndarray) -> FeatureMatrix:
        stack = sparse.vstack if sparse.issparse(numbers) else np.vstack
        numbers, texts = stack([numbers, self.numbers]), np.vstack([texts, self.texts])
        return FeatureMatrix(numbers, texts, self.column_features, self.is_frame)

    def take_rows(self, rows: np.ndarray) -> Any:
        """Return `rows` as the input of the pipelines."""
        return self._join_columns(self.numbers[rows], self.texts[rows])

    def mix_rows(self, rows: np.ndarray, donors: np.ndarray, is_from_donor: DonorMask) -> Any:
        """Like `take_rows`, but with the features that `is_from_donor` selects from `donors`."""
        if sparse.issparse(self.numbers):
            original, donated = self.numbers[rows].tocoo(), self.numbers[donors].tocoo()
            original.data[is_from_donor(original.row, original.col)] = 0
            donated.data[~is_from_donor(donated.row, donated.col)] = 0
            return convert_to_csr(original + donated)
        mask = is_from_donor(np.arange(len(rows))[:, None], self.column_features[None])
        number_mask, text_mask = np.hsplit(mask, [self.numbers.shape[1]])
        return self._join_columns(
            np.where(number_mask, self.numbers[donors], self.numbers[rows]),
            np.where(text_mask, self.texts[donors], self.texts[rows]),
        )

    def find_differences(self, rows: np.ndarray, donors: np.ndarray) -> Any:
        """Return a CSR array of shape (len(rows), feature_count), nonzero where pairs differ."""
        original, donated = self.numbers[rows], self.numbers[donors]
        if sparse.issparse(original):
            return original != donated
        is_different = (original != donated) & ~(np.isnan(original) & np.isnan(donated))
        pairs, columns = np.hstack([is_different, self.texts[rows] != self.texts[donors]]).nonzero()
        entries = np.ones(len(pairs), dtype=bool), (pairs, self.column_features[columns])
        return sparse.csr_array(entries, shape=(len(rows), self.feature_count))

    def _join_columns(self, numbers: Any, texts: np.ndarray) -> Any:
        if self.is_frame:
            parts = pd.DataFrame(numbers), pd.DataFrame(texts)
            return pd.concat(parts, axis=1, ignore_index=True)
        return np.hstack([numbers, texts]) if texts.shape[1] else numbers


def remove_encoder(ensemble: Ensemble) -> Ensemble:
    """Return a shallow copy of the fitted `ensemble` that takes the encoded matrix."""
    result = copy(ensemble)
    result.encoder = result.encoder_ = FunctionTransformer()
    return result


def predict_output(ensemble: Ensemble, X: Any) -> np.ndarray:
    """Return a classifier's probabilities, or a regressor's values."""
    return ensemble.predict_proba(X) if ensemble.is_classifier else ensemble.predict(X)


def _map_columns_to_features(encoder: Any, schema: Schema) -> np.ndarray:
    encoder = encoder[0] if isinstance(encoder, Pipeline) else encoder
    if isinstance(encoder, FunctionTransformer):
        return np.arange(len(schema.features))
    texts: list[str] = []
    if isinstance(encoder, TextPassthroughEncoder):
        encoder, texts = encoder.encoder_, list(encoder.texts)
    names: list[str] = []
    for branch, step, columns in encoder.transformers_:
        span = encoder.output_indices_[branch]
        if isinstance(step, OneHotEncoder):
            pairs = zip(columns, step.categories_, strict=True)
            names += [name for name, categories in pairs for _ in categories]
        elif span.stop > span.start:
            names += [columns] * (span.stop - span.start) if isinstance(columns, str) else columns
    indices = {column.name: index for index, column in enumerate(schema.features)}
    return np.array([indices[name] for name in names + texts])
