"""Time limits, size limits, interrupts and worker cleanup."""

import signal

import numpy as np
import psutil
import pytest
from scipy import stats
from sklearn.model_selection import LeaveOneOut

import foldwise as fw
from foldwise._engine.job import parse_bytes
from foldwise.errors import InputError
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
    wait_until,
)

X, y = make_binary_data()

SEARCH_SCRIPT = """
import sys
import numpy as np
import foldwise as fw
from tests.estimators import FaultInjectingClassifier, make_binary_data

class Mine(FaultInjectingClassifier):
    pass

search = fw.GridSearchCV(Mine(log="log"), {"act": [None, "hang"]}, n_jobs=2, **eval(sys.argv[1]))
try:
    search.fit(*make_binary_data())
except KeyboardInterrupt:
    first, second = search.cv_results_["split0_test_score"]
    print(second, np.isfinite(first))
"""


def are_both_workers_hung(directory):
    return sum("hang" in line for line in read_fit_log(directory / "log")) >= 2


def is_process_dead(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("options", ["{}", "{'fit_timeout': 300}"])
@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGINT])
def test_workers_exit_with_parent(start_script, tmp_path, options, signum):
    process = start_script(SEARCH_SCRIPT, options)
    wait_until(lambda: are_both_workers_hung(tmp_path))
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signum)
    output, _ = process.communicate(timeout=60)
    assert output == ("nan True\n" if signum == signal.SIGINT else "")
    wait_until(lambda: all(map(is_process_dead, children)), 30)


def test_time_limit_refits_complete_candidate():
    fw.GridSearchCV(FaultInjectingClassifier(), {}, n_jobs=2, time_limit=300).fit(
        X, y
    )  # starts the workers
    grid = {"act": [None, "hang"], "threshold": [1, 0]}
    search = fw.GridSearchCV(
        FaultInjectingClassifier(), grid, n_jobs=2, time_limit=8, error_score=1
    )
    with pytest.warns(match="2 of 4 candidates finished"):
        search.fit(X, y)
    assert search.best_params_ == {"act": None, "threshold": 0}
    assert search.best_estimator_.threshold_ == 0
    assert np.isnan(get_split_scores(search)[2:]).all()
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1, 3, 3]


def test_time_limit_without_complete_candidate():
    search = fw.GridSearchCV(FaultInjectingClassifier(act="hang"), {}, time_limit=0.5)
    with pytest.raises(TimeoutError, match="before any candidate"):
        search.fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).all()


def test_oversized_grid_rejected():
    grid = {name: list(range(10_000)) for name in FaultInjectingClassifier().get_params()}
    with pytest.raises(
        InputError, match=r"100,000,000,000,000,000,000 candidates x 5 folds.*Random"
    ):
        fw.GridSearchCV(FaultInjectingClassifier(), grid).fit(X, y)
    distributions = {"threshold": stats.norm()}
    with pytest.raises(InputError, match="12,000,000 fits"):
        fw.RandomizedSearchCV(
            FaultInjectingClassifier(), distributions, n_iter=200_000, cv=LeaveOneOut()
        ).fit(X, y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("time_limit", 0),
        ("fit_timeout", "10"),
        ("memory_limit", "lots"),
        ("checkpoint", 3),
        ("scheduler", object()),
        ("progress", "yes"),
        ("exact", "no"),
        ("race", "no"),
    ],
)
def test_invalid_option_error(name, value):
    with pytest.raises(InputError, match=name):
        fw.GridSearchCV(FaultInjectingClassifier(), {}, **{name: value}).fit(X, y)


def test_parse_bytes():
    sizes = [parse_bytes(size) for size in (12, "2GB", "1.5 mb", "1GiB", "300M")]
    assert sizes == [12, 2 * 10**9, 1_500_000, 2**30, 3 * 10**8]


def test_time_limit_truncates_random_search():
    search = fw.RandomizedSearchCV(
        FaultInjectingClassifier(),
        {"threshold": stats.norm()},
        n_iter=2_000_000,
        time_limit=8,
        refit=False,
    )
    with pytest.warns(match="of 2,000,000 candidates finished"):
        search.fit(X, y)
    assert search.best_score_ == np.nanmax(search.cv_results_["mean_test_score"])


NONTERMINATING_SCRIPT = """
import numpy as np
from sklearn.svm import SVC
import foldwise as fw

rng = np.random.default_rng(0)
X, y = rng.normal(100, 10, size=(120, 2)), rng.integers(2, size=120)
grid = [{"kernel": ["rbf"]}, {"kernel": ["poly"], "C": [1e6]}]
search = fw.GridSearchCV(SVC(gamma=1.0), grid, cv=2, verbose=2, scoring=lambda *_: 1)
try:
    search.fit(X, y)
except KeyboardInterrupt as stop:
    print(search.cv_results_["mean_test_score"], "after 2 of 4" in stop.__notes__[0])
"""


def test_sigint_interrupts_libsvm(start_script, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    process = start_script(NONTERMINATING_SCRIPT)
    for _ in range(3):  # the header, and both folds of the candidate that terminates
        process.stdout.readline()
    get_cpu_times = psutil.Process(process.pid).cpu_times
    start_time = get_cpu_times().user
    wait_until(lambda: get_cpu_times().user > start_time + 0.2)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("[ 1. nan] True\n", "")
    assert process.returncode == 0
