"""Adapts the encoded matrix and the class labels to a user's estimator."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.utils.metaestimators import available_if


def decode_table(X: Any, columns: list[Any], as_series: bool = False) -> Any:
    """Convert the encoded matrix back to a DataFrame, or with `as_series` to its text column.

    columns : (name, role, matrix indices, categories) for each column of the original table. The
        last category is that of the code -1.
    """
    matrix, table = pd.DataFrame(X).reset_index(drop=True), {}
    for name, role, indices, categories in columns:
        values = matrix.iloc[:, indices]
        if role == "text":
            table[name] = values.iloc[:, 0].astype(object)
        elif role == "category":
            table[name] = pd.Series(categories).to_numpy()[values.iloc[:, 0].to_numpy(dtype=int)]
        elif role == "date":
            units = ["year", "month", "day", "hour"][: len(indices)]
            table[name] = pd.to_datetime(values.astype(float).set_axis(units, axis=1))
        else:  # A dropped column is constant, so that the others keep their indices.
            table[name] = values.iloc[:, 0].astype(float) if indices else np.zeros(len(matrix))
    if as_series:
        return next(table[name] for name, role, _, _ in columns if role == "text")
    return pd.DataFrame(table)


class ClassifierAdapter(ClassifierMixin, BaseEstimator):
    """Fits `estimator` to class indices if `encode_labels`, and always has a continuous output."""

    def __init__(self, estimator: Any, encode_labels: bool = False) -> None:
        self.estimator = estimator
        self.encode_labels = encode_labels

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> ClassifierAdapter:
        self.classes_, indices = np.unique(y, return_inverse=True)
        params = {} if sample_weight is None else {"sample_weight": sample_weight}
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, indices if self.encode_labels else y, **params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        labels = np.asarray(self.estimator_.predict(X))
        return self.classes_[labels] if self.encode_labels else labels

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        return np.asarray(self.estimator_.predict_proba(X))

    @available_if(lambda self: not hasattr(self.estimator, "predict_proba"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return 1 for the predicted class and -1 for the others."""
        decisions = np.where(self.predict(X)[:, None] == self.classes_, 1.0, -1.0)
        return decisions[:, 1] if len(self.classes_) == 2 else decisions
