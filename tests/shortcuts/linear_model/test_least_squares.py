import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression

from tests.support import assert_same_search, draw_dataset

GRID = {"fit_intercept": [True, False], "positive": [True, False], "copy_X": [True, False]}


@settings(max_examples=10)
@given(draw_dataset("regression"), st.booleans(), st.booleans())
def test_matches_sklearn(dataset, weighted, is_frame):
    X, y = dataset
    X = np.c_[X, X[:, :1] * 3 + 1]  # collinear
    weights = {"sample_weight": np.arange(len(y)) % 4} if weighted else None
    table = pd.DataFrame(X) if is_frame else X
    search = assert_same_search(
        LinearRegression(), GRID, table, y, shortcut="least squares", fit_params=weights
    )
    assert search.plan_.n_fits == 4 * search.n_splits_
