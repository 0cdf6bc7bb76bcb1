"""Recognizes the training part of a shuffled split from a DataFrame's index."""

from typing import Any

import numpy as np
import pandas as pd

_MIN_HELD_OUT, _MAX_HELD_OUT = 0.08, 0.55  # fractions of the rows
_MIN_ROWS = 40
_BLOCK_COUNT = 4


def is_random_split(X: Any) -> bool:
    """Whether the index of `X` is that of `train_test_split`: shuffled, with scattered gaps.

    Sorting, filtering by a range of rows, or shuffling alone gives another index.
    """
    if not (isinstance(X, pd.DataFrame) and X.index.dtype.kind in "iu" and X.index.is_unique):
        return False
    labels = X.index.to_numpy(dtype=float)
    if len(labels) < _MIN_ROWS or not 0.35 < np.mean(np.diff(labels) < 0) < 0.65:
        return False
    span = np.ptp(labels) + 1
    held_out = 1 - len(labels) / span
    if not _MIN_HELD_OUT <= held_out <= _MAX_HELD_OUT:
        return False
    # Random gaps follow a row as often as they occur, and are spread over the whole range.
    gap_rate = np.mean(np.diff(np.sort(labels)) > 1)
    block_rates = 1 - np.histogram(labels, _BLOCK_COUNT)[0] * _BLOCK_COUNT / span
    return bool(gap_rate > 0.7 * held_out and block_rates.min() > 0.25 * held_out)
