"""Features from pairs of columns, which trees can only approximate."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_selection import f_classif, f_regression


class ArithmeticFeatures(TransformerMixin, BaseEstimator):
    """Appends a ratio, a product, and a standardized sum and difference for pairs of columns.

    The pairs are those of the `max_columns` columns most associated with the target, among the
    columns with more than two values. Missing values stay missing.
    """

    def __init__(self, is_classifier: bool = True, max_columns: int = 12) -> None:
        self.is_classifier = is_classifier
        self.max_columns = max_columns

    def fit(self, X: Any, y: Any) -> ArithmeticFeatures:
        step = len(X) // 20_000 + 1
        X, y = np.asarray(X[::step], dtype=float), np.asarray(y)[::step]
        low, high = np.fmin.reduce(X), np.fmax.reduce(X)
        columns = np.flatnonzero(((low < X) & (high > X)).any(axis=0))
        filled = np.where(np.isnan(X[:, columns]), np.nanmean(X[:, columns], axis=0), X[:, columns])
        order = np.arange(len(columns))
        if len(columns) > self.max_columns:
            scores = (f_classif if self.is_classifier else f_regression)(filled, y)[0]
            order = np.sort(np.argsort(-scores, kind="stable")[: self.max_columns])
        pairs = order[np.array(np.triu_indices(len(order), 1))]
        self.pairs_, self.scales_ = columns[pairs], filled.std(axis=0)[pairs]
        self.n_features_in_ = X.shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        X = np.asarray(X, dtype=float)
        first, second = (X[:, columns] for columns in self.pairs_)
        ratios = first / (np.abs(first) + np.abs(second) + 1e-300)  # ranks as a / b, and is finite
        first, second = first / self.scales_[0], second / self.scales_[1]
        return np.hstack([X, ratios, first * second, first + second, first - second])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        names = list(default_names if input_features is None else input_features)
        pairs = [f"{names[a]} {sign} {names[b]}" for sign in "/*+-" for a, b in self.pairs_.T]
        return np.array(names + pairs, dtype=object)
