"""XGBoost as an AutoML family."""

import runpy
import sys

import numpy as np
import pytest
from sklearn.base import clone

import foldwise as fw
from foldwise.auto._settings import AutoMLSettings
from foldwise.auto._standalone.xgboost_estimator import XGBoostEstimator
from foldwise.auto.saving import read_recipe
from foldwise.errors import InputError

xgboost = pytest.importorskip("xgboost")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(400, 5))
SIGNAL = X[:, 0] * X[:, 1] + X[:, 2] + RNG.normal(size=400) / 2
X[:, 3] = X[:, 3] > 1
X[(SIGNAL > 1) & (RNG.random(400) < 0.5), 4] = np.nan
WEIGHTS = RNG.uniform(0.1, 3, 400)
TARGETS = {0: SIGNAL, 2: SIGNAL > 0, 3: np.digitize(SIGNAL, [-1, 1])}


def predict_output(model, X):
    return model.predict_proba(X) if model.is_classifier else model.predict(X)


@pytest.mark.parametrize("class_count", [0, 2])
@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("validation", ["random", None])
def test_compiled_trainer_equals_xgboost(class_count, weights, validation, monkeypatch):
    params = {"subsample": 0.8, "colsample_bylevel": 0.7, "reg_lambda": 0.3, "max_depth": 5}
    model = XGBoostEstimator(bool(class_count), params, 60, validation, random_state=3)
    with monkeypatch.context() as patch:
        patch.setattr(XGBoostEstimator, "compiled_trainer", None)
        expected = clone(model).fit(X, TARGETS[class_count], weights)
    monkeypatch.setattr(XGBoostEstimator, "_fit_rounds", lambda *_: pytest.fail("It fell back."))
    model.fit(X, TARGETS[class_count], weights)
    assert (model.best_rounds_, model.n_rounds_) == (expected.best_rounds_, expected.n_rounds_)
    query = np.vstack([X, 1e39 * X[:50], np.full((1, 5), np.nan)])
    np.testing.assert_array_equal(predict_output(model, query), predict_output(expected, query))


def test_multiclass_equals_xgboost_at_the_best_round():
    model = XGBoostEstimator(rounds=12, validation=None).fit(X, TARGETS[3])
    expected = xgboost.XGBClassifier(n_estimators=12, learning_rate=0.1, n_jobs=1)
    expected.fit(X, TARGETS[3])
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-6)
    stopped = XGBoostEstimator(params={"learning_rate": 0.5}).fit(X, TARGETS[3])
    assert stopped._booster.num_boosted_rounds() == stopped.best_rounds_ < stopped.n_rounds_ < 500


def test_save_load_and_export(tmp_path, monkeypatch):
    rows, y = X[:60], SIGNAL[:60]
    options = {"include": "xgboost", "scoring": "neg_mean_absolute_error", "cv": 2, "n_jobs": 1}
    model = fw.AutoRegressor(None, max_evals=3, **options).fit(rows, y)
    assert "reg:absoluteerror" in [
        params.get("objective") for params in model.leaderboard_["params"]
    ]
    model.save(tmp_path)
    assert read_recipe(tmp_path)["versions"]["xgboost"] == xgboost.__version__
    np.testing.assert_array_equal(fw.load(tmp_path).predict(rows), model.predict(rows))
    model.export(tmp_path / "script.py", ensemble=True)
    script = runpy.run_path(str(tmp_path / "script.py"))
    np.testing.assert_allclose(script["predict"](script["fit"](rows, y), rows), model.predict(rows))
    monkeypatch.setattr(xgboost, "__version__", "1.0.0")
    with pytest.raises(InputError, match=r"cannot be loaded under xgboost 1\.0\.0"):
        fw.load(tmp_path)
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(InputError, match="saved model needs xgboost"):
        fw.load(tmp_path)


def test_missing_library_matters_only_if_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    for include in (None, "all"):
        settings = AutoMLSettings(0, include=include, exclude="catboost")
        assert "xgboost" not in settings.allowed
        assert settings.notes == []
    with pytest.raises(InputError, match="xgboost package is not installed"):
        AutoMLSettings(0, include=["ridge", "xgboost"])
