"""Test rows do not leak into fits, and the estimate is unbiased on random labels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

import foldwise as fw
from foldwise.auto._standalone.early_stopping import make_validation_mask
from tests.auto.helpers import make_classifier, make_numeric_data, make_regressor

pytestmark = pytest.mark.filterwarnings("ignore::foldwise.errors.AutoWarning")


@pytest.fixture
def inner_splits(monkeypatch):
    """Record column 0 of the training and validation rows of each early-stopped fit."""
    from foldwise.auto._trainers import lightgbm

    calls, train = [], lightgbm.fit_rounds

    def record_call(self, rows, valid, monitor):
        calls.append((rows.X[:, 0], valid.X[:, 0] if valid else np.array([]), rows.weights))
        train(self, rows, valid, monitor)

    monkeypatch.setattr(lightgbm, "fit_rounds", record_call)
    return calls


def test_estimate_unbiased_on_shuffled_labels():
    estimates, best_scores = [], []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(150, 30))).assign(c=rng.choice(list("abcdefghijk"), 150))
        include = ["knn", "logistic", "lda", "select", "target-encode"]
        model = make_classifier(
            include=include, max_evals=16, scoring="accuracy", random_state=seed
        )
        model.fit(X, rng.permutation(np.arange(150) % 2))
        estimates.append(model.estimate_.score)
        best_scores.append(model.leaderboard_["score"][0])
    assert abs(np.mean(estimates) - 0.5) < 0.03
    assert np.mean(best_scores) > np.mean(estimates) + 0.02


def test_groups_disjoint_in_all_splits(inner_splits):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 6)
    X = np.column_stack([groups + 0.5, rng.normal(size=(40, 3))[groups]])
    y = rng.normal(size=40)[groups]  # Only a leak could predict it.
    model = make_regressor(
        include=["lightgbm", "knn"], exclude=["ratios"], scoring="r2", max_evals=6
    )
    model.fit(X, y, groups=groups)
    assert model.estimate_.score < 0.2
    assert model.predictions_.assign(group=groups).groupby("group")["split"].nunique().max() == 1
    assert any(len(valid) for _, valid, _ in inner_splits)
    assert not any(set(train) & set(valid) for train, valid, _ in inner_splits)


def test_time_order_early_stopping_and_refit(inner_splits):
    X, y = make_numeric_data()
    X[:, 0] = np.arange(200) + 0.5
    model = make_regressor(include=["lightgbm"], cv=TimeSeriesSplit(3), max_evals=2).fit(
        X, y + X[:, 0]
    )
    assert all(train.max() < valid.min() for train, valid, _ in inner_splits if len(valid))
    assert model.predictions_["row"].min() == 50
    assert all(
        fits == [None]
        for fits in [[fit[0] for fit in member.fold_specs] for member in model.ensemble_.members]
    )


def test_extreme_sample_weights():
    X, y = make_numeric_data(400)
    is_weighted = np.arange(400) % 2 == 0
    model = make_regressor(include=["ridge", "lightgbm", "knn", "mlp"], scoring="r2", max_evals=6)
    model.fit(X, np.where(is_weighted, y, -y), sample_weight=np.where(is_weighted, 1e6, 1e-3))
    assert model.score(X, y) > 0.85
    assert model.estimate_.score > 0.8
    assert "knn" not in set(model.leaderboard_["model"])  # It would have ignored them.


@given(
    st.lists(st.integers(0, 4), min_size=4, max_size=120),
    st.sampled_from(["random", "last"]),
    st.booleans(),
    st.integers(0, 9),
)
def test_validation_mask_preserves_classes_and_groups(y, validation, grouped, seed):
    y = np.array(y)
    groups = np.random.default_rng(seed).integers(8, size=len(y)) if grouped else None
    is_valid = make_validation_mask(y, groups, 0.125, validation == "last", True, seed)
    assert set(y[~is_valid]) == set(y)
    if grouped:
        assert not set(groups[is_valid]) & set(groups[~is_valid])
    else:
        assert is_valid.sum() <= len(y) / 8 + 1


def test_single_class_periods_skipped():
    X, signal = make_numeric_data()
    y = (signal > 0) & (np.arange(200) > 60)
    model = make_classifier(cv=TimeSeriesSplit(3)).fit(X, y)
    assert model.predictions_["row"].min() == 100
    assert "0 crashed" in model.summary()


def test_extrapolation_clipped():
    X, y = make_numeric_data()
    model = make_regressor(include=["ridge", "standard"]).fit(X, y)
    assert y.max() < model.predict(X * 1e6).max() < y.max() + np.ptp(y)


def test_time_order_estimate_ignores_future_rows():
    rng = np.random.default_rng(0)
    random_walk = np.cumsum(rng.normal(size=400)) + np.linspace(0, 40, 400)
    model = make_regressor(cv=TimeSeriesSplit(4), include=["ridge"], max_evals=1)
    first = model.fit(X := rng.normal(size=(400, 3)), random_walk).predictions_
    random_walk[-60:] += 1000
    is_early = model.fit(X, random_walk).predictions_["row"] < 330
    np.testing.assert_allclose(
        model.predictions_[is_early]["predicted"], first[is_early]["predicted"]
    )


@pytest.mark.parametrize("step", [1, -1])
def test_time_order_inferred_from_dates(step, tmp_path):
    X, y = make_numeric_data()
    X = pd.DataFrame(X).add_prefix("x").assign(day=pd.date_range("2020", periods=200)[::step])
    model = make_regressor(cv=None, max_evals=2).fit(X, y, sample_weight=np.arange(200) % 3)
    assert X["day"][model.predictions_["row"]].min() > pd.Timestamp("2020-02-01")
    assert "pass cv=8" in model.summary()
    model.save(tmp_path / "model")
    refitted = fw.load(tmp_path / "model", refit=(X, y), sample_weight=np.arange(200) % 3)
    np.testing.assert_allclose(refitted.predict(X), model.predict(X), atol=1e-6)
    assert 'ORDER = ["day"]' in refitted.export()
    assert len(make_regressor(max_evals=2).fit(X, y).predictions_) == 200


def test_time_order_offset_ignores_transient_shift():
    X, y = make_numeric_data(500)
    y[100:200] += 5
    model = make_regressor(cv=TimeSeriesSplit(4), include=["ridge"], max_evals=1).fit(X, y)
    assert (model.ensemble_.slopes, model.ensemble_.offsets) == ([1.0], [0.0])
    trend_ensemble = model.fit(X, make_numeric_data(500)[1] + np.arange(500) / 50).ensemble_
    assert trend_ensemble.offsets[0] > 1


def test_estimate_includes_large_adaptive_gain():
    X = make_numeric_data(300)[0]
    model = make_regressor(include=["ridge"], meta_learning=False, max_evals=13, scoring="r2")
    assert model.fit(X, X[:, 0] * X[:, 1]).estimate_.score > 0.8


def test_baseline_auc_two_positives():
    y = np.arange(200) < 2
    model = make_classifier(time_limit=0.001, scoring="roc_auc").fit(make_numeric_data()[0], y)
    assert model.estimate_.score == pytest.approx(0.5)
