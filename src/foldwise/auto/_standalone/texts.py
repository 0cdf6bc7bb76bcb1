"""Combines numeric and text columns without converting the numbers to Python objects."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator, clone

from foldwise.auto._standalone.features import convert_to_float32


class TextPassthroughEncoder(BaseEstimator):
    """Returns a DataFrame of the output of `encoder`, followed by the columns `texts`."""

    def __init__(self, encoder: Any, texts: Sequence[str]) -> None:
        self.encoder = encoder
        self.texts = texts

    def fit(self, X: pd.DataFrame, y: Any = None) -> TextPassthroughEncoder:
        self.fit_transform(X)
        return self

    def fit_transform(self, X: pd.DataFrame, y: Any = None) -> pd.DataFrame:
        self.encoder_ = clone(self.encoder)
        return self.append_texts(self.encoder_.fit_transform(X), X)

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return self.append_texts(self.encoder_.transform(X), X)

    def append_texts(self, numbers: Any, X: pd.DataFrame) -> pd.DataFrame:
        numbers = pd.DataFrame(convert_to_float32(numbers), copy=False)
        texts = X[list(self.texts)].reset_index(drop=True)
        return pd.concat([numbers, texts], axis=1, ignore_index=True)
