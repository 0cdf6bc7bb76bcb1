"""Parameters that are valid but change a library's arithmetic, or that it rejects."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from xgboost import XGBRegressor

from tests.support import assert_same_search

X, y = make_classification(120, 5, random_state=0)


@pytest.mark.parametrize(
    ("estimator", "name"),
    [(HistGradientBoostingClassifier(max_iter=5), "learning_rate"), (LogisticRegression(), "C")],
)
def test_float32_parameter(estimator, name):
    grid = {name: np.array([0.1, 0.7], np.float32)}
    assert_same_search(estimator, grid, X, y, scoring="neg_log_loss")


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (LGBMRegressor(verbose=-1), [{"verbose": [-1, False]}, {"deterministic": [True, 1]}]),
        (XGBRegressor(), [{"max_cat_to_onehot": [4, 0]}, {"max_cat_threshold": [4, 2.5]}]),
    ],
)
def test_invalid_value_of_ignored_parameter(estimator, grid):
    assert_same_search(estimator.set_params(n_estimators=3, n_jobs=1), grid, X, y)


def test_callable_kernel_receives_dataframe():
    estimator = SVC(kernel=lambda left, right: np.outer(left["x0"], right["x0"]))
    frame = pd.DataFrame(X).add_prefix("x")
    search = assert_same_search(estimator, {"C": [1]}, frame, y, error_score="raise", refit=True)
    assert not hasattr(search.best_estimator_, "feature_names_in_")
