"""Comparison of searches with scikit-learn's, and a Hypothesis strategy for edge-case data."""

import warnings

import numpy as np
import pandas as pd
from hypothesis import strategies as st
from sklearn import model_selection
from threadpoolctl import ThreadpoolController

import foldwise as fw

LABEL_METRICS = ("accuracy", "balanced_accuracy", "f1", "precision", "recall")


def assert_same_search(estimator, grid, X, y, *, shortcut=None, fit_params=None, **options):
    """Assert that all split scores match scikit-learn's, and that `shortcut` was used."""
    options = {"cv": 3, "refit": False, **options}
    with warnings.catch_warnings(), ThreadpoolController().limit(limits=1):
        warnings.simplefilter("ignore")
        reference = model_selection.GridSearchCV(estimator, grid, **options)
        reference.fit(X, y, **(fit_params or {}))
        search = fw.GridSearchCV(estimator, grid, **options).fit(X, y, **(fit_params or {}))
    assert list(search.cv_results_) == list(reference.cv_results_)
    for key, expected in reference.cv_results_.items():
        if key.startswith("split"):
            metric = key.split("_", 2)[2]
            metric = str(options.get("scoring")) if metric == "score" else metric
            rtol, atol = (0, 0) if metric.startswith(LABEL_METRICS) else (1e-9, 1e-12)
            np.testing.assert_allclose(search.cv_results_[key], expected, rtol, atol, err_msg=key)
    if shortcut is not None:
        assert search.plan_.served.get(shortcut, 0) > 0, search.plan_
    return search


@st.composite
def draw_dataset(draw, task="classification", *, ties=True, float32=True):
    """Draw (X, y), possibly with ties, duplicate rows, a constant column or a rare class."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_rows, n_columns = draw(st.integers(30, 90)), draw(st.integers(2, 7))
    X = rng.normal(size=(n_rows, n_columns))
    signal = X @ rng.normal(size=n_columns) + rng.normal(size=n_rows)
    if ties and draw(st.booleans()):
        X = np.round(X * draw(st.sampled_from([1, 3])))
    if ties and draw(st.booleans()):
        X[-5:] = X[:5]
    if ties and draw(st.booleans()):
        X[:, -1] = 1.5
    if float32 and draw(st.booleans()):
        X = X.astype(np.float32)
    if task == "regression":
        return X, signal
    n_classes = 2 if task == "binary" else draw(st.integers(2, 4))
    y = signal.argsort().argsort() * n_classes // n_rows
    if task != "binary" and draw(st.booleans()):
        y[0] = n_classes
    return X, y


def make_sales_panel(store_count=6, day_count=60):
    """Return daily sales, sorted by store and date, whose level shifts at random in each store."""
    rng, shape = np.random.default_rng(0), (store_count, day_count)
    shifts = rng.normal(0, 0.3, shape) * (rng.random(shape) < 3 / day_count)
    levels = rng.lognormal(5, 0.5, (store_count, 1)) * np.exp(shifts.cumsum(axis=1))
    promotion = rng.random(shape) < 0.1
    sales = levels * (1 + 0.05 * promotion) * rng.lognormal(0, 0.05, shape)
    columns = {
        "store": np.repeat(np.arange(1, store_count + 1), day_count),
        "date": np.tile(pd.date_range("2024-01-01", periods=day_count), store_count),
    }
    return pd.DataFrame(columns | {"promotion": promotion.ravel(), "sales": sales.ravel().round(1)})
