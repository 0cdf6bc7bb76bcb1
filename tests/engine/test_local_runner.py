"""The choice between threads and worker processes."""

import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.metrics import make_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler
from sklearn.random_projection import GaussianRandomProjection

import foldwise as fw
from foldwise._engine.execution import execute_task
from foldwise._engine.fold_cache import FoldCache
from foldwise._engine.indexing import Split
from foldwise._engine.results import ResultStore
from foldwise._engine.runners import local, loky
from foldwise._engine.runners.local import LocalRunner
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import CandidateGroup, FitOutcome
from tests.estimators import get_split_scores, make_binary_data
from tests.support import assert_same_search

X, y = make_binary_data()


@pytest.fixture(autouse=True)
def forbid_workers(monkeypatch):
    """Raise when a search would start workers."""
    mock = Mock(side_effect=LookupError("workers started"))
    monkeypatch.setattr(LocalRunner, "_run_on_workers", mock)
    monkeypatch.setattr(loky, "estimate_startup_seconds", lambda: np.inf)
    monkeypatch.setattr(local, "_MAX_INLINE_UNIT_SECONDS", 0)


def test_unseeded_steps_shared_between_threads():
    columns = make_column_transformer((SimpleImputer(), [0]), remainder="passthrough")
    model = make_pipeline(columns, GaussianRandomProjection(), Ridge())
    grid = {"gaussianrandomprojection__n_components": [1, 2], "ridge__solver": ["svd", "lsqr"]}
    searches = []
    for n_jobs in (1, 3):
        np.random.seed(0)
        searches.append(fw.GridSearchCV(model, grid, n_jobs=n_jobs, refit=False).fit(X, y))
    np.testing.assert_array_equal(*map(get_split_scores, searches))
    assert [search.plan_.n_steps for search in searches] == [15, 15]


def test_sparse_step_output_on_threads():
    model = make_pipeline(MaxAbsScaler(), KNeighborsRegressor())
    grid = {"kneighborsregressor__p": [1, 2], "kneighborsregressor__n_neighbors": [1, 4]}
    expected = assert_same_search(model, grid, sparse.csr_array(X), y, shortcut="shared neighbours")
    actual = fw.GridSearchCV(model, grid, cv=3, n_jobs=2).fit(sparse.csr_array(X), y)
    np.testing.assert_array_equal(get_split_scores(actual), get_split_scores(expected))


@pytest.mark.parametrize(("max_unit_seconds", "expected_inline_count"), [(0, 1), (np.inf, 5)])
def test_short_units_run_inline(max_unit_seconds, expected_inline_count, monkeypatch):
    threads = []

    def record_thread(y_true, y_pred):
        threads.append(threading.current_thread())
        return 0.0

    monkeypatch.setattr(local, "_MAX_INLINE_UNIT_SECONDS", max_unit_seconds)
    fw.GridSearchCV(Ridge(), {}, scoring=make_scorer(record_thread), n_jobs=2).fit(X, y)
    assert len(threads) == 5
    assert threads.count(threading.current_thread()) == expected_inline_count


def test_last_round_runs_concurrently(monkeypatch):
    barrier = threading.Barrier(3, timeout=30)
    monkeypatch.setattr(local, "_count_available_cores", lambda: 2)
    scorer = make_scorer(lambda y_true, y_pred: barrier.wait())
    scores = fw.cross_val_score(KNeighborsRegressor(), X, y, cv=3, scoring=scorer, n_jobs=2)
    assert sorted(scores) == [0, 1, 2]


def test_last_fold_starts_with_slowest_group():
    groups = [CandidateGroup((Mock(row=row, prefix=()),)) for row in range(4)]
    splits = [Split(index, 2, np.array([index]), None) for index in range(2)]
    results = ResultStore(2, np.nan, [None])
    results.add_candidates([{}] * 4, [0, 1, 2, 3])
    queue = TaskQueue(groups, splits, results, n_cores=2, by_fold=True)
    for row, seconds in enumerate([1, 3, 2, None]):
        queue.pop_task()
        if seconds:
            results.record_outcome(FitOutcome([row], 0, {}, seconds))
    tasks = iter(queue.pop_task, None)
    assert [task.units[0].group.candidates[0].row for task in tasks] == [3, 1, 2, 0]


def test_units_blocked_by_slow_step_move_to_workers(monkeypatch):
    release, fit, queue_lengths = threading.Event(), SimpleImputer.fit, []

    def run_inline(runner, queue, sink):
        queue_lengths.append(len(queue))
        release.set()
        while task := queue.pop_task():
            execute_task(FoldCache(runner._job), task, sink)

    monkeypatch.setattr(SimpleImputer, "fit", lambda *args: release.wait(30) and fit(*args))
    monkeypatch.setattr(loky, "estimate_startup_seconds", lambda: loky.WARM_START)
    monkeypatch.setattr(LocalRunner, "_run_on_workers", run_inline)
    model = make_pipeline(SimpleImputer(), Ridge())
    scores = fw.cross_val_score(model, X, y, n_jobs=8)
    assert queue_lengths
    np.testing.assert_array_equal(scores, fw.cross_val_score(model, X, y))


def test_short_fallback_needs_no_workers():
    search = fw.GridSearchCV(Ridge(), {"alpha": [1, 2]}, n_jobs=2).fit(sparse.csr_array(X), y)
    assert search.plan_.served == {"ordinary fits": 10}


@pytest.mark.parametrize(
    ("slow_class", "model", "grid"),
    [
        (DummyRegressor, DummyRegressor(), {"constant": range(40)}),
        (
            SimpleImputer,
            make_pipeline(SimpleImputer(), Ridge()),
            {"simpleimputer__fill_value": range(40)},
        ),
    ],
)
def test_long_serial_work_starts_workers(slow_class, model, grid, monkeypatch):
    fit = slow_class.fit
    monkeypatch.setattr(slow_class, "fit", lambda *args: time.sleep(0.1) or fit(*args))
    monkeypatch.setattr(loky, "estimate_startup_seconds", lambda: loky.COLD_START)
    monkeypatch.setattr(local, "_MIN_PROBE_SECONDS", 0.05)
    with pytest.raises(LookupError, match="workers started"):
        fw.GridSearchCV(model, grid, n_jobs=2).fit(X, y)
