"""Prediction intervals. Most tests calibrate on simulated residuals, with no search."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold

import foldwise as fw
from benchmarks.intervals import evaluate_intervals
from foldwise.auto._intervals import HeldOutRows, calibrate_intervals
from foldwise.errors import InputError
from tests.auto.helpers import make_mixed_data, make_regressor


def fit_interval_model(y, predictions, X=None, weights=None, **structure):
    table = pd.DataFrame({"row": range(len(y)), "actual": y, "predicted": predictions})
    table = table if weights is None else table.assign(sample_weight=weights)
    columns = () if X is None else tuple(range(X.shape[1]))
    return calibrate_intervals(HeldOutRows(table, X, columns, **structure), y.min())


def predict_bounds(intervals, predictions, X=None, coverage=0.9):
    scales = intervals.scale.predict_scales(predictions, X)
    return intervals.compute_bounds(predictions, scales, coverage)


def compute_coverage(bounds, y, weights=None):
    return np.average((bounds[:, 0] <= y) & (y <= bounds[:, 1]), weights=weights)


@pytest.fixture(scope="module")
def fitted():
    X, signal = make_mixed_data()
    y = signal.clip(lower=0)
    return make_regressor(include=["ridge"], max_evals=2).fit(X, y), X, y


def test_benchmark_beats_constant_width():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(4000, 3))
    y = 5 * X[:, 0] + rng.normal(size=4000) * np.where(X[:, 1] > 0.5, 2, 0.3)
    scores = evaluate_intervals(X, y, time_limit=None, max_evals=1, include=["ridge"], n_jobs=1)
    assert 0.87 < scores["coverage"] < 0.93
    assert scores["score"] < 0.8


def test_noise_features_keep_coverage():
    rng = np.random.default_rng(0)
    X, y, predictions = rng.normal(size=(6000, 30)), rng.normal(size=6000), np.zeros(6000)
    intervals = fit_interval_model(y[:1000], predictions[:1000], X[:1000])
    bounds = predict_bounds(intervals, predictions[1000:], X[1000:])
    assert compute_coverage(bounds, y[1000:]) == pytest.approx(0.9, abs=0.025)


def test_small_sample_coverage():
    rng, zeros = np.random.default_rng(0), np.zeros(200)
    samples = rng.normal(size=(150, 200))
    coverages = [
        compute_coverage(predict_bounds(fit_interval_model(y[:25], zeros[:25]), zeros[25:]), y[25:])
        for y in samples
    ]
    assert np.mean(coverages) == pytest.approx(0.9, abs=0.02)


def test_skewed_errors_are_asymmetric():
    y = np.random.default_rng(0).exponential(size=3000) - 1
    [bounds] = predict_bounds(fit_interval_model(y, np.zeros(3000)), np.zeros(1))
    np.testing.assert_allclose(bounds, -np.log([0.95, 0.05]) - 1, rtol=0.1)


def test_bagging_narrows_independent_rows_only():
    rng = np.random.default_rng(0)
    predictions = rng.normal(0, 10, 50)
    y = predictions + rng.normal(size=50)
    for is_time_ordered, expected in (False, 0.945), (True, 1):
        single, bagged = (
            fit_interval_model(
                y, predictions, is_time_ordered=is_time_ordered, bagged_weight=weight
            )
            for weight in (0, 1)
        )
        np.testing.assert_allclose(bagged.quantiles, expected * single.quantiles, rtol=0.005)


def test_weighted_coverage():
    rng, zeros = np.random.default_rng(0), np.zeros(3000)
    weights = rng.choice([1.0, 20.0], 3000, p=[0.8, 0.2])
    y, y_new = rng.normal(size=(2, 3000)) * np.sqrt(weights)
    bounds = predict_bounds(fit_interval_model(y, zeros, weights=weights), zeros)
    assert compute_coverage(bounds, y_new, weights) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("group_std", "max_coverage"), [(0, 0.93), (3, 0.96)])
def test_few_groups_coverage(group_std, max_coverage):
    rng, groups, zeros = np.random.default_rng(0), np.arange(55) % 5, np.zeros(2000)
    coverages = []
    for _ in range(150):
        y = rng.normal(0, group_std, 5)[groups] + rng.normal(size=55)
        bounds = predict_bounds(fit_interval_model(y, zeros[:55], groups=groups), zeros)
        coverages.append(compute_coverage(bounds, rng.normal(0, np.hypot(group_std, 1), 2000)))
    assert 0.87 < np.mean(coverages) < max_coverage


def test_time_order_follows_growth():
    rng, level = np.random.default_rng(0), np.geomspace(10, 100, 3000)
    y = level * rng.normal(1, 0.1, 3000)
    intervals = fit_interval_model(y[:2000], level[:2000], is_time_ordered=True)
    assert 0.86 < compute_coverage(predict_bounds(intervals, level[2000:]), y[2000:]) < 0.95


def test_time_order_weights_recent_errors():
    zeros = np.zeros(2000)
    y = np.random.default_rng(0).normal(size=2000) * np.repeat([1, 1, 1, 3], 500)
    ordered, shuffled = (
        fit_interval_model(y, zeros, is_time_ordered=flag) for flag in (True, False)
    )
    assert ordered.widths["median"] > 1.4 * shuffled.widths["median"]


def test_transient_errors_do_not_widen_their_series():
    rng, zeros = np.random.default_rng(0), np.zeros(2000)
    periods, X = np.arange(2000) // 500, (np.arange(2000) % 8)[:, None]
    y = rng.normal(size=2000) + 8 * (X[:, 0] == periods)  # One series shifts in each period.
    intervals = fit_interval_model(y, zeros, X, is_time_ordered=True)
    assert np.ptp(intervals.scale.predict_scales(zeros, X)) == 0


@pytest.mark.parametrize("value", [0.0, -3.0, 1e200])
def test_exact_predictions_have_zero_width(value):
    y = np.full(100, value)
    bounds = predict_bounds(fit_interval_model(y, y, groups=np.arange(100) % 4), y)
    np.testing.assert_array_equal(bounds, value)


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.floats(0.001, 0.99), min_size=2, max_size=2).map(sorted))
def test_intervals_are_nested_and_nonnegative(fitted, coverages):
    model, X, _ = fitted
    narrow, wide = (model.predict_interval(X, coverage) for coverage in coverages)
    ascending = [np.zeros(len(X)), wide[:, 0], narrow[:, 0], model.predict(X), narrow[:, 1]]
    assert (np.diff([*ascending, wide[:, 1]], axis=0) >= 0).all()


@pytest.mark.parametrize(
    ("coverage", "message"),
    [
        (90, "For 90%, pass 0.9"),
        (1, "between 0 and 1"),
        (np.nan, "got nan"),
        ("0.9", "got '0.9'"),
        (0.999, "1,999 held-out rows.* 240. Pass at most 0.991"),
    ],
)
def test_invalid_coverage(fitted, coverage, message):
    with pytest.raises(InputError, match=message):
        fitted[0].predict_interval(fitted[1], coverage)


def test_intervals_are_saved(fitted, tmp_path):
    model, X, y = fitted
    model.save(tmp_path)
    assert "90% prediction intervals have a median width" in model.summary()
    for loaded in fw.load(tmp_path), fw.load(tmp_path, refit=(X, y)):
        np.testing.assert_allclose(loaded.predict_interval(X), model.predict_interval(X))


def test_model_saved_without_intervals(fitted):
    model, X, y = copy(fitted[0]), *fitted[1:]
    model.results_ = results = replace(model.results_, intervals=None)
    assert compute_coverage(model.predict_interval(X), y) > 0.85
    model.results_, model.ensemble_ = results, copy(model.ensemble_).set_params(cv=GroupKFold())
    with pytest.raises(InputError, match="Fit it again"):
        model.predict_interval(X)
