import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import mean_absolute_error, root_mean_squared_error

from foldwise import AutoRegressor
from foldwise.auto import _run
from foldwise.auto._standalone.arithmetic import ArithmeticFeatures
from foldwise.auto._standalone.binning import bin_numbers
from foldwise.auto._standalone.symmetric_boosting import SymmetricBoostingEstimator

PARAMS = st.fixed_dictionaries(
    {
        "depth": st.integers(1, 7),
        "bins": st.sampled_from([8, 16, 64]),
        "l2": st.sampled_from([0.3, 20.0]),
        "row_fraction": st.sampled_from([0.15, 0.8]),
        "loss": st.sampled_from(["squared", "huber", "absolute"]),
        "power": st.sampled_from([0.0, 1.5]),
    }
)


def make_table(rng, n_rows):
    """Return a categorical column, a constant, a flag, and numbers with missing values."""
    X = rng.lognormal(size=(n_rows, 7))
    X[:, 0], X[:, 1], X[:, 2] = rng.integers(-1, 9, n_rows), 1, rng.random(n_rows) < 0.2
    y = X[:, 3] * (1 + X[:, 0] % 3) + X[:, 2]
    X[rng.random(n_rows) < 0.2, 4] = np.nan
    return X, y


@given(
    PARAMS, st.sampled_from([0, 2, 3, 6]), st.integers(8, 200), st.booleans(), st.integers(0, 99)
)
def test_compiled_trainer_equals_numpy(params, n_classes, n_rows, is_weighted, seed):
    rng = np.random.default_rng(seed)
    X, y = make_table(rng, n_rows)
    y = y.argsort().argsort() * n_classes // n_rows if n_classes else y
    weights = rng.random(n_rows) if is_weighted else None
    compiled, reference = (
        SymmetricBoostingEstimator(n_classes > 0, params, 20, n_categories=1, random_state=seed)
        for _ in range(2)
    )
    reference.compiled_trainer = None
    compiled.fit(X, y, weights), reference.fit(X, y, weights)
    np.testing.assert_array_equal(compiled.thresholds_, reference.thresholds_)
    np.testing.assert_array_equal(compiled.leaf_values_, reference.leaf_values_)


@given(st.lists(st.floats(-(2.0**99), 2.0**99, width=32) | st.just(np.nan), min_size=1))
def test_thresholds_reproduce_codes(values):
    column = np.array(values, np.float32)
    for variant in bin_numbers(0, column):
        filled = np.where(np.isnan(column), variant.lookup, column)
        expected = variant.codes[:, None] >= np.arange(1, 512)
        np.testing.assert_array_equal(filled[:, None] > variant.thresholds[1:], expected)


def test_regressor_beats_histogram_boosting():
    X, y = make_friedman1(2000, noise=0.5, random_state=0)
    errors = [
        root_mean_squared_error(y[1000:], model.fit(X[:1000], y[:1000]).predict(X[1000:]))
        for model in (SymmetricBoostingEstimator(False), HistGradientBoostingRegressor())
    ]
    assert errors[0] < errors[1]


@pytest.mark.parametrize("params", [{"power": 1.5}, {"loss": "absolute"}])
def test_categories_and_unknown_values(params):
    X, y = make_table(np.random.default_rng(0), 1500)
    model = SymmetricBoostingEstimator(False, params, n_categories=1).fit(X[:1000], y[:1000])
    assert mean_absolute_error(y[1000:], model.predict(X[1000:])) < 0.1 * y.std()
    rows = np.tile(X[0], (2, 1))
    rows[:, 0], rows[:, 3] = [-1, 500], np.nan
    first, second = model.predict(rows)
    assert first == second > 0


def test_arithmetic_features_select_associated_columns():
    X = np.random.default_rng(0).normal(size=(200, 5))
    X[:, 0], X[0, 4] = X[:, 0] > 0, np.nan
    y = 9 * X[:, 0] + 3 * X[:, 2] + 3 * np.nan_to_num(X[:, 4])
    step = ArithmeticFeatures(False, 2).fit(X, y)
    names, output = step.get_feature_names_out(list("abcde")), step.transform(X)
    assert names[5:].tolist() == ["c / e", "c * e", "c + e", "c - e"]
    assert np.isnan(output[0, 5:]).all()
    assert np.corrcoef(output[1:, 6], X[1:, 2] * X[1:, 4])[0, 1] == pytest.approx(1)


def test_ensemble_with_repeated_refits_is_reproducible(monkeypatch):
    monkeypatch.setattr(_run, "run_adaptive_search", lambda _: None)  # It would use all the time.
    X, y = make_friedman1(120, random_state=0)
    options = {"include": ["symmetric-boosting"], "meta_learning": False, "cv": 2, "n_jobs": 1}
    ensemble = AutoRegressor(600, ensemble_size=1, **options).fit(X, y).ensemble_
    refits = [model for model in ensemble.models_[0] if model[-1].validation is None]
    assert len({model[-1].random_state for model in refits}) == len(refits) == 5
    assert sum(weight for _, weight, _ in ensemble.members[0].fold_specs) == pytest.approx(1)
    np.testing.assert_array_equal(clone(ensemble).fit(X, y).predict(X), ensemble.predict(X))
