"""Boosters under the mean absolute error."""

import numpy as np
import pytest
from lightgbm import LGBMRegressor
from sklearn.metrics import mean_absolute_error

from tests.auto.helpers import make_regressor, requires_catboost


def compute_error_ratio(family, X, y):
    """Return the holdout MAE of AutoML, relative to that of LightGBM with its defaults."""
    models = (
        make_regressor(include=[family], scoring="mae", max_evals=3, meta_learning=False),
        LGBMRegressor(n_jobs=1, verbose=-1),
    )
    error, default_error = (
        mean_absolute_error(y[1000:], model.fit(X[:1000], y[:1000]).predict(X[1000:]))
        for model in models
    )
    return error / default_error


def test_mae_large_targets():
    rng = np.random.default_rng(0)
    X = rng.integers(30, size=(2000, 2)).astype(float)
    y = np.where(X[:, 0] == 7, 500, 1 + X[:, 1]) * rng.lognormal(0, 0.1, 2000)
    assert compute_error_ratio("lightgbm", X, y) < 1.05


@pytest.mark.parametrize("family", ["lightgbm", pytest.param("catboost", marks=requires_catboost)])
def test_mae_outliers(family):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 2))
    y = 3 * X[:, 0] + 100 * (rng.random(2000) < 0.05)
    assert compute_error_ratio(family, X, y) < 0.6
