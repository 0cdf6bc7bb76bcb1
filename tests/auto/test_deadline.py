"""Runs whose clock jumps past the deadline, as it does when the process is suspended."""

import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.runners.local import LocalRunner
from foldwise.auto import _run
from foldwise.auto._ensemble_builder import EnsembleBuilder
from foldwise.auto._refit_runner import RefitRunner
from foldwise.auto._scheduler import TrialScheduler
from foldwise.auto._settings import AutoMLSettings
from foldwise.errors import AutoWarning
from tests.auto.helpers import make_numeric_data, make_regressor

TIME_LIMIT = 600


@pytest.fixture
def clock(monkeypatch):
    """A fake `monotonic` for every foldwise module. It advances only when a test sets `now`."""
    clock = SimpleNamespace(now=time.monotonic())
    for name, module in list(sys.modules.items()):
        if name.startswith("foldwise.") and vars(module).get("monotonic") is time.monotonic:
            monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    # In-process runners check the same deadline, and avoid the cost of starting workers.
    monkeypatch.setattr(
        Evaluator, "_make_runner", lambda self: LocalRunner(self.job, self.controls, 1)
    )
    monkeypatch.setattr(
        "foldwise._engine.runners.subprocess_runner.prestart_workers", lambda _: None
    )
    return clock


@pytest.mark.parametrize("family", ["knn", "lightgbm"])
@pytest.mark.parametrize(
    ("owner", "method"),
    [
        (AutoMLSettings, "reindex_splits"),
        (TrialScheduler, "_promote_trials"),
        (TrialScheduler, "_update_ensemble"),
        (_run, "_select_ensemble"),
        (RefitRunner, "refit_members"),
        (EnsembleBuilder, "get_fitted_positions"),
    ],
)
def test_overrun_returns_model_and_estimate(clock, monkeypatch, owner, method, family):
    original, resume_time = getattr(owner, method), clock.now + 2 * TIME_LIMIT

    def suspend_and_call(*arguments):
        clock.now = resume_time
        return original(*arguments)

    monkeypatch.setattr(owner, method, suspend_and_call)
    X, y = make_numeric_data()
    model = make_regressor(time_limit=TIME_LIMIT, include=[family], max_evals=1, cv=4)
    with pytest.warns(AutoWarning, match=r"ran 600\.0 s late"):
        model.fit(X, y)
    assert set(model.results_.members["model"]) == {family}
    assert model.estimate_.score > 0.6 * model.baseline_
    assert model.score(*make_numeric_data(seed=1)) > 0.6
    assert model.best_pipeline_.predict(X).shape == y.shape


def test_no_warning_within_time_limit(clock):
    model = make_regressor(time_limit=TIME_LIMIT, include=["ridge"], max_evals=1).fit(
        *make_numeric_data()
    )
    assert not model.results_.warnings


def test_missed_refit_in_time_order_is_completed(monkeypatch):
    monkeypatch.setattr(RefitRunner, "refit_members", lambda *_: None)
    X = np.arange(200.0)[:, None] + 0.5
    model = make_regressor(include=["symmetric-boosting"], max_evals=2, cv=TimeSeriesSplit(3))
    assert model.fit(X, X[:, 0]).predict(X[-1:]) > 180  # The folds train on values below 150.
