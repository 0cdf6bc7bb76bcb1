"""Budgets, hard limits, cores and checkpoints."""

import time

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import ShuffleSplit

import foldwise as fw
from foldwise._engine.evaluator import Evaluator
from foldwise._engine.job import Controls
from foldwise._utils.messages import get_cli_text
from foldwise.auto._budget import TimeBudget
from foldwise.auto._context import AutoMLContext, _NoShortcuts
from foldwise.auto._inputs import make_training_data
from foldwise.auto._settings import AutoMLSettings
from foldwise.errors import AutoWarning, InputError
from tests.auto.helpers import make_classifier, make_mixed_data, make_numeric_data, make_regressor


def get_results(model, X):
    return model.leaderboard_.drop(columns=["fit_time", "seconds"]), model.predict(X)


def assert_results_equal(first, second):
    assert first[0].equals(second[0])
    assert (first[1] == second[1]).all()


def test_short_time_limit_returns_baseline():
    X, signal = make_numeric_data()
    with pytest.warns(AutoWarning, match="too short for any model"):
        model = make_classifier(time_limit=0.001, max_evals=None).fit(X, signal > 1)
    assert not model.predict(X).any()
    assert "too short" in model.summary()
    assert not model.best_pipeline_.predict(X).any()


def test_worker_timeout_linear_fallback(monkeypatch):
    run = Evaluator.run

    def run_timed_out(self, *arguments):
        self.timed_out = self.controls.time_limit is not None and bool(self.job.metrics)
        return run(self, *arguments)

    monkeypatch.setattr(Evaluator, "run", run_timed_out)
    X, y = make_numeric_data()
    model = make_regressor(time_limit=60, max_evals=None).fit(X, y)
    assert model.score(X, y) > 0.9
    assert "ridge alone" in model.summary()


def test_incomplete_candidate_not_selected(monkeypatch):
    run, calls = Evaluator.run, []

    def run_until_timeout(self, candidates=None, splits=None):
        if self.job.metrics and self.job.keep_fitted:
            calls.append(candidates)
            if len(calls) == 3:  # one fold of the second batch
                run(self, candidates, splits[:1])
                self.timed_out = True
        return run(self, candidates, splits)

    monkeypatch.setattr(Evaluator, "run", run_until_timeout)
    leaderboard = make_regressor(max_evals=12, cv=4).fit(*make_numeric_data()).leaderboard_
    incomplete = leaderboard[leaderboard["status"] == "incomplete"]
    assert len(incomplete) == len(calls[2])
    assert incomplete["score"].isna().all()
    assert incomplete["weight"].sum() == 0


def test_failed_refit_removes_member(monkeypatch):
    X, y = make_numeric_data()
    model = make_regressor(meta_learning=False)
    assert model.fit(X, y).leaderboard_.query("model == 'ridge'")["weight"].sum() > 0.5
    fit = Ridge.fit

    def fail_on_all_rows(self, X, y, **params):
        if len(y) == 200:
            raise MemoryError
        return fit(self, X, y, **params)

    monkeypatch.setattr(Ridge, "fit", fail_on_all_rows)
    monkeypatch.setattr("foldwise.auto._context.SklearnAdapter", _NoShortcuts)
    with pytest.warns(AutoWarning, match="failed .* predicts the baseline"):
        make_regressor(include=["ridge"]).fit(X, y)
    with pytest.warns(AutoWarning, match="ensemble omits it"):
        model.fit(X, y)
    assert model.leaderboard_.query("model == 'ridge'")["weight"].sum() == 0
    assert model.score(X, y) > 0.8


def test_results_independent_of_runner():
    X, signal = make_mixed_data()
    expected = get_results(make_regressor(max_evals=7).fit(X, signal), X)
    assert_results_equal(
        expected,
        get_results(make_regressor(max_evals=7, n_jobs=2, fit_timeout=60).fit(X, signal), X),
    )


def test_resume_matches_uninterrupted_run(tmp_path, monkeypatch):
    X, y = make_numeric_data()
    y = y + 3 * (X[:, 2] > 0)
    expected = get_results(make_regressor(max_evals=9).fit(X, y), X)
    model, record, calls = (
        make_regressor(max_evals=9, checkpoint=tmp_path / "run"),
        TimeBudget.record_fold_seconds,
        [],
    )

    def record_then_interrupt(*arguments):
        calls.append(record(*arguments))
        if len(calls) == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(TimeBudget, "record_fold_seconds", record_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y)
    assert_results_equal(expected, get_results(model.fit(X, y), X))
    assert model.results_.plan.served["checkpoint"] >= 21


def test_fit_timeout_status():
    def score(model, X, y):
        if "KNeighbors" in repr(model):
            time.sleep(600)
        return -np.mean((model.predict(X) - y) ** 2)

    model = make_regressor(
        include=["ridge", "knn"], scoring=score, meta_learning=False, fit_timeout=2
    )
    leaderboard = model.set_params(max_evals=3).fit(*make_numeric_data()).leaderboard_
    assert leaderboard.query("model == 'knn'")["status"].tolist() == ["limit"]
    assert "1 hit fit_timeout" in model.summary()
    assert leaderboard["model"][0] == "ridge"


def test_partial_and_total_failure():
    def score(model, X, y):
        if "KNeighbors" in repr(model):
            raise ArithmeticError("no neighbours")
        return -np.mean((model.predict(X) - y) ** 2)

    model = make_regressor(
        include=["ridge", "knn"], scoring=score, meta_learning=False, max_evals=3
    )
    last = model.fit(*make_numeric_data()).leaderboard_.query("model == 'knn'").iloc[0]
    assert (last["status"], last["error"]) == ("failed", "ArithmeticError: no neighbours")
    with pytest.raises(InputError, match=r"Every model failed.*no neighbours"):
        model.set_params(include=["knn"]).fit(*make_numeric_data())


def test_total_failure_keeps_cli_text():
    def score(model, X, y):
        if "KNeighbors" in repr(model):
            raise np.linalg.LinAlgError("singular")
        return 0.0

    with pytest.raises(InputError) as caught:
        make_regressor(include=["knn"], scoring=score, max_evals=1).fit(*make_numeric_data())
    assert get_cli_text(caught.value).endswith("the first with LinAlgError: singular")


def test_time_limit_with_workers():
    X, signal = make_numeric_data()
    model = make_classifier(time_limit=120, max_evals=3, n_jobs=2, cv=None).fit(X, signal > 0)
    assert model.predictions_["split"].nunique() == 30
    assert model.score(X, signal > 0) > 0.85


def test_large_table_float32_without_refit(monkeypatch, tmp_path):
    monkeypatch.setattr("foldwise.auto._encoding._MAX_FLOAT64_CELLS", 100)
    monkeypatch.setattr("foldwise.auto._context.MAX_TRAIN_CELLS", 100)
    X, signal = make_mixed_data()
    X, cv = X.drop(columns="remark"), ShuffleSplit(1, test_size=0.3, random_state=0)
    model = make_regressor(cv=cv, meta_learning=False).fit(X, signal)
    assert {fold for member in model.ensemble_.members for fold, _, _ in member.fold_specs} == {0}
    assert model.ensemble_.encoder_.transform(model.schema_.inputs(X)).dtype == np.float32
    assert model.score(X, signal) > 0.9
    model.save(tmp_path / "model")
    assert (fw.load(tmp_path / "model").predict(X) == model.predict(X)).all()
    assert "def convert_to_float32" in model.export(ensemble=True)


def test_large_text_table_numeric_dtype(monkeypatch, tmp_path):
    X, signal = make_mixed_data()
    reference = make_regressor(meta_learning=False).fit(X, signal)
    monkeypatch.setattr("foldwise.auto._encoding._MAX_OBJECT_CELLS", 100)
    model = make_regressor(meta_learning=False).fit(X, signal)
    matrix = model.ensemble_.encoder_.transform(model.schema_.inputs(X))
    assert (matrix.dtypes.iloc[:-1] == np.float32).all()
    assert model.estimate_.score == pytest.approx(reference.estimate_.score, rel=0.02)
    model.save(tmp_path / "model")
    assert (fw.load(tmp_path / "model").predict(X) == model.predict(X)).all()
    exec(model.export(ensemble=True), script := {"__name__": "script"})
    np.testing.assert_allclose(script["predict"](script["fit"](X, signal), X), model.predict(X))


def test_similar_time_limit_keeps_splits(tmp_path):
    problem = make_training_data(*make_numeric_data(40_000, 20), "regression", None, None).problem

    def count_splits(seconds, checkpoint=tmp_path / "run"):
        limits = Controls(checkpoint=checkpoint)
        return AutoMLContext.from_problem(
            problem, None, AutoMLSettings(1, seconds, limits=limits)
        ).cv.get_n_splits()

    assert (count_splits(10, None), count_splits(20, None)) == (1, 4)
    assert [count_splits(seconds) for seconds in (10, 20, 600, 20)] == [1, 1, 4, 1]


def test_in_process_refit_after_timeout(monkeypatch):
    from foldwise.auto._refit_runner import RefitRunner

    refit = RefitRunner.refit_members

    def refit_after_timeout(self, weights, deadline):
        self.scheduler.evaluator.timed_out = True
        monkeypatch.setattr("foldwise._engine.evaluator.SubprocessRunner", None)
        refit(self, weights, time.monotonic())

    monkeypatch.setattr(RefitRunner, "refit_members", refit_after_timeout)
    X, y = make_numeric_data()
    assert (
        make_regressor(time_limit=120, include=["ridge"], max_evals=1).fit(X, y).score(X, y) > 0.9
    )
