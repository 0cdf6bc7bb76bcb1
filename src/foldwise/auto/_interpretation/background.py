"""The training rows against which predictions are explained."""

from typing import Any

import numpy as np
from scipy import sparse

from foldwise._engine.indexing import take_rows
from foldwise.auto._interpretation.feature_matrix import FeatureMatrix
from foldwise.tables import Schema

#: The `numbers` and `texts` of a `FeatureMatrix`.
Background = tuple[Any, np.ndarray]

_MIN_ROWS, _MAX_ROWS, _MAX_SORTED_ROWS = 10, 40, 20_000
_MAX_VALUES = 1600  # An explanation costs two predictions per value.


def sample_background(
    X: Any, y: np.ndarray, weights: np.ndarray | None, encoder: Any, schema: Schema
) -> Background:
    """Encode the rows of the features `X` at evenly spaced, weighted quantiles of `y`."""
    width = 2 * X.nnz / len(y) if sparse.issparse(X) else X.shape[1]
    count = int(np.clip(_MAX_VALUES / width, _MIN_ROWS, _MAX_ROWS))
    order = np.random.default_rng(0).choice(len(y), min(len(y), _MAX_SORTED_ROWS), replace=False)
    order = order[np.argsort(y[order], kind="stable")]
    totals = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    rows = order[totals.searchsorted((np.arange(count) + 0.5) / count * totals[-1])]
    matrix = FeatureMatrix.from_encoded(encoder.transform(take_rows(X, rows)), encoder, schema)
    return matrix.numbers, matrix.texts
