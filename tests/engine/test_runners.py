"""Contract tests for every runner."""

import os
import signal
import socket
import warnings
from contextlib import nullcontext

import joblib
import numpy as np
import psutil
import pytest
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning, NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

import foldwise as fw
from foldwise.errors import InputError
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
    wait_until,
)

X, y = make_binary_data()
KILLABLE_RUNNERS = ["subprocess", "dask"]
RUNNERS = ["inline", "joblib", "threading", *KILLABLE_RUNNERS]


@pytest.fixture(params=RUNNERS)
def runner(request):
    """The keyword arguments that select a runner."""
    name = request.param
    options = {"n_jobs": None if name == "inline" else 2}
    if name == "subprocess":
        options["fit_timeout"] = 300
    if name == "dask":
        options["scheduler"] = request.getfixturevalue("cluster").scheduler_address
    with joblib.parallel_config(backend=name) if name == "threading" else nullcontext():
        yield options


def parametrize_runners(*names):
    return pytest.mark.parametrize("runner", names, indirect=True)


def test_scores_equal_sklearn(runner):
    pipeline = make_pipeline(StandardScaler(), RidgeClassifier())
    grid = [
        {"ridgeclassifier__alpha": [0.1, 10, 1000]},
        {"ridgeclassifier": [FaultInjectingClassifier(0.1), FaultInjectingClassifier(0.5)]},
    ]
    actual = fw.GridSearchCV(pipeline, grid, **runner).fit(X, y)
    expected = model_selection.GridSearchCV(pipeline, grid).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(actual), get_split_scores(expected))
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X))
    assert actual.plan_.n_fits < actual.plan_.n_requested == 25


@parametrize_runners("joblib", *KILLABLE_RUNNERS)
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (FaultInjectingClassifier(noise=0.5), {"threshold": [0, 0.1, 0.2]}),
        (RandomForestClassifier(5), {"max_depth": [1, 3, None]}),
    ],
)
def test_unseeded_results_match_across_runners(runner, model, grid):
    searches = []
    for seed, options in [(0, {}), (0, runner), (1, runner)]:
        np.random.seed(seed)
        searches.append(fw.GridSearchCV(model, grid, **options).fit(X, y))
    np.testing.assert_array_equal(get_split_scores(searches[0]), get_split_scores(searches[1]))
    np.testing.assert_array_equal(searches[0].predict(X), searches[1].predict(X))
    assert (get_split_scores(searches[0]) != get_split_scores(searches[2])).any()


def test_fit_failure_recorded(runner):
    with pytest.warns(FitFailedWarning, match="asked to fail"), pytest.warns(match="non-finite"):
        search = fw.GridSearchCV(
            FaultInjectingClassifier(), {"act": ["raise", None]}, **runner
        ).fit(X, y)
    assert search.failures_ == {0: "ValueError: asked to fail"}
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]


def test_error_score_raise(runner):
    search = fw.GridSearchCV(
        FaultInjectingClassifier(), {"act": ["raise", None]}, error_score="raise", **runner
    )
    with pytest.raises(ValueError, match="asked to fail"):
        search.fit(X, y)


def test_local_classes_and_configuration_reach_workers(runner):
    class Local(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.columns_ = list(X.columns)
            return self

    pipeline = make_pipeline(FunctionTransformer(lambda X: X), StandardScaler(), Local())
    with config_context(transform_output="pandas"):
        frame = StandardScaler().fit_transform(X)
        results = fw.cross_validate(
            pipeline, frame, y, scoring=lambda *_: 1, return_estimator=True, **runner
        )
    assert [fitted[-1].columns_ for fitted in results["estimator"]] == [list(frame.columns)] * 5


def test_cross_val_predict(runner):
    expected = model_selection.cross_val_predict(FaultInjectingClassifier(), X, y)
    np.testing.assert_array_equal(
        fw.cross_val_predict(FaultInjectingClassifier(), X, y, **runner), expected
    )


@parametrize_runners("joblib", "subprocess")
def test_large_arrays_memory_mapped(runner):
    def count_mapped_bytes(*_):
        maps = psutil.Process().memory_maps()
        return sum(m.size for m in maps if "joblib_mem" in m.path or "/foldwise-" in m.path)

    X_large = np.tile(X, (1, 2000))
    scores = fw.cross_val_score(
        FaultInjectingClassifier(), X_large, y, scoring=count_mapped_bytes, **runner
    )
    assert scores.min() >= X_large.nbytes


@parametrize_runners("joblib", *KILLABLE_RUNNERS)
def test_externally_killed_worker_retried(runner, tmp_path):
    grid = {"act": [None, "crash once"], "threshold": [0, 0.3]}
    search = fw.GridSearchCV(
        FaultInjectingClassifier(log=str(tmp_path / "log")), grid, **runner
    ).fit(X, y)
    assert (tmp_path / "log.crashed").exists()
    expected = fw.GridSearchCV(FaultInjectingClassifier(), {"threshold": [0, 0.3, 0, 0.3]}).fit(
        X, y
    )
    np.testing.assert_array_equal(get_split_scores(search), get_split_scores(expected))


@parametrize_runners(*KILLABLE_RUNNERS)
def test_timeout_crash_and_memory_failures_isolated(runner, tmp_path):
    log = str(tmp_path / "log")
    options = {**runner, "fit_timeout": 3, "memory_limit": "100MB", "error_score": 5.0, "cv": 10}
    grid = {"act": ["hang", "crash", "hoard", None]}
    with pytest.warns(FitFailedWarning):
        search = fw.GridSearchCV(FaultInjectingClassifier(log=log), grid, **options).fit(X, y)
    causes = [search.failures_[index].split(":")[0] for index in range(3)]
    assert causes == ["TimeoutError", "RuntimeError", "MemoryError"]
    assert search.best_index_ == 3, "a killed candidate is not selected for any error_score"
    assert get_split_scores(search)[:3].tolist() == [[5.0] * 10] * 3
    np.testing.assert_array_equal(
        get_split_scores(search)[3], fw.cross_val_score(FaultInjectingClassifier(), X, y, cv=10)
    )
    assert sum("hang" in line for line in read_fit_log(log)) < 10, "its other folds are skipped"


@parametrize_runners("subprocess")
def test_svm_timeout_isolated_within_task(runner):
    rng = np.random.default_rng(0)
    X_unscaled, y_random = rng.normal(100, 10, size=(120, 2)), rng.integers(2, size=120)
    model, grid = SVC(kernel="poly", gamma=1.0, degree=3), {"C": [1e6, 1e-16]}
    with pytest.warns(FitFailedWarning, match="fit_timeout"), pytest.warns(match="non-finite"):
        search = fw.GridSearchCV(model, grid, cv=2, **{**runner, "fit_timeout": 1}).fit(
            X_unscaled, y_random
        )
    assert list(search.failures_) == [0]
    expected = model_selection.cross_val_score(
        model.set_params(C=1e-16), X_unscaled, y_random, cv=2
    )
    np.testing.assert_array_equal(get_split_scores(search)[1], expected)


@parametrize_runners(*KILLABLE_RUNNERS)
def test_cancel_kills_running_fit(runner, tmp_path):
    log = str(tmp_path / "log")
    handle = fw.GridSearchCV(
        FaultInjectingClassifier(log=log), {"act": [None, "hang"]}, **runner
    ).start(X, y)
    wait_until(lambda: handle.progress.done == 5 and "hang" in read_fit_log(log)[-1])
    assert not handle.done
    assert handle.best(3)["params"].tolist() == [{"act": None}]
    scores = get_split_scores(handle.cancel())
    assert repr(handle).startswith("<cancelled")
    with pytest.raises(NotFittedError):
        handle.wait().predict(X)
    assert np.isfinite(scores).tolist() == [[True] * 5, [False] * 5]
    hung_pids = [int(line.split()[0]) for line in read_fit_log(log) if "hang" in line]
    wait_until(lambda: not any(map(psutil.pid_exists, hung_pids)), 30)


def test_lost_dask_worker_retried(cluster, tmp_path):
    log, grid = str(tmp_path / "log"), {"threshold": np.linspace(-1, 1, 12)}
    search = fw.GridSearchCV(
        FaultInjectingClassifier(pause=0.1, log=log), grid, scheduler=cluster.scheduler_address
    )
    handle = search.start(X, y)
    wait_until(lambda: handle.progress.done >= 10)
    os.kill(psutil.Process(int(read_fit_log(log)[-1].split()[0])).ppid(), signal.SIGKILL)
    assert not handle.done
    expected = fw.GridSearchCV(FaultInjectingClassifier(), grid).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(handle.wait(120)), get_split_scores(expected))


def test_unreachable_scheduler_error():
    pytest.importorskip("distributed")
    with socket.socket() as bound_socket:  # The port is bound but not listening.
        bound_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler responds at"):
            fw.cross_val_score(FaultInjectingClassifier(), X, y, scheduler=address)


@parametrize_runners("inline", *KILLABLE_RUNNERS)
def test_fit_warnings_propagate(runner):
    model = make_pipeline(
        FunctionTransformer(lambda X: warnings.warn("fit warning", stacklevel=1) or X),
        FaultInjectingClassifier(),
    )
    with pytest.warns(match="fit warning"):
        fw.cross_val_score(model, X, y, **runner)


@parametrize_runners("joblib")
def test_user_function_crash_isolated(runner):
    model = make_pipeline(FunctionTransformer(), RidgeClassifier())
    grid = {"functiontransformer__func": [lambda X: os._exit(9), None]}
    with pytest.warns(FitFailedWarning, match="exit code 9"), pytest.warns(match="non-finite"):
        assert fw.GridSearchCV(model, grid, cv=2, **runner).fit(X, y).best_index_ == 1
