"""Measure the engine's overhead, memory, scaling, time limits and checkpoint recovery.

python -m benchmarks.engine [overhead plain memory checkpoint scaling deadline kills]
"""

import os
import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from scipy.stats import uniform
from sklearn import model_selection
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import RidgeClassifier, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

import foldwise as fw
from benchmarks.workloads import CV_10X3, WORKLOADS, add_scaler, load_blobs, make_model_grid
from foldwise._engine.checkpoint.reader import read_status
from foldwise.errors import CheckpointError


class ConstantClassifier(ClassifierMixin, BaseEstimator):
    def __init__(self, a=0):
        self.a = a

    def fit(self, X, y):
        return self

    def predict(self, X):
        return np.zeros(len(X), dtype=int)


def time_fit(search, X, y):
    start_time = time.perf_counter()
    search.fit(X, y)
    return time.perf_counter() - start_time


def time_interleaved(searches, X, y, rounds=3):
    """Return each search's median seconds, after a warm-up."""
    times = [[time_fit(search, X, y) for search in searches] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def start_subprocess(function, *arguments):
    program = f"from benchmarks.engine import {function} as f; f(*{arguments!r})"
    return subprocess.Popen([sys.executable, "-W", "ignore", "-c", program])


def measure_peak_megabytes(process):
    """Poll the proportional memory of a process and its workers until it ends."""
    peak, parent = 0, psutil.Process(process.pid)
    while process.poll() is None:
        try:
            processes = [parent, *parent.children(recursive=True)]
            peak = max(peak, sum(process_info.memory_full_info().pss for process_info in processes))
        except psutil.Error:
            pass
        time.sleep(0.1)
    return peak / 1e6


def run_trivial_search(n_jobs, n_candidates):
    X, y = make_classification(100, 4, random_state=0)
    search = fw.GridSearchCV(ConstantClassifier(), {"a": range(n_candidates)}, cv=10, n_jobs=n_jobs)
    elapsed_seconds = time_fit(search, X, y)
    print(f"{10 * n_candidates:,} trivial fits, n_jobs={n_jobs}: {elapsed_seconds:.2f} s", end="")


def measure_overhead():
    """The small search measures the fixed cost of Python, the imports and worker startup."""
    for n_jobs in (1, 2):
        for n_candidates in (10, 10_000):
            process = start_subprocess("run_trivial_search", n_jobs, n_candidates)
            print(f", {measure_peak_megabytes(process):.0f} MB")


def measure_without_shortcuts():
    X, y = make_classification(2000, 30, random_state=0)
    models = [
        SGDClassifier(random_state=0),
        MLPClassifier(solver="lbfgs", max_iter=30, random_state=0),
    ]
    for model in models:
        for n_jobs in (1, 2):
            options = {"param_grid": {"alpha": np.logspace(-5, -1, 6)}, "n_jobs": n_jobs}
            searches = [library.GridSearchCV(model, **options) for library in (fw, model_selection)]
            foldwise_seconds, sklearn_seconds = time_interleaved(searches, X, y)
            ratio = foldwise_seconds / sklearn_seconds
            print(f"{model}, n_jobs={n_jobs}: {ratio:.2f} of scikit-learn's time")


LARGE_SEARCHES = {
    "ridge": (200_000, add_scaler(RidgeClassifier()), make_model_grid(alpha=[0.1, 1, 10])),
    "forest": (30_000, RandomForestClassifier(10, random_state=0), {"max_depth": [8, None]}),
    "svc": (8_000, SVC(), {"C": [1, 10]}),
    "neighbors": (30_000, KNeighborsClassifier(), {"n_neighbors": [5, 25]}),
}


def run_large_search(name, use_foldwise):
    n_rows, model, grid = LARGE_SEARCHES[name]
    X, y = make_classification(n_rows, 50, random_state=0)
    (fw if use_foldwise else model_selection).GridSearchCV(model, grid, cv=3, n_jobs=2).fit(X, y)


def measure_memory():
    for name in LARGE_SEARCHES:
        foldwise_mb, sklearn_mb = (
            measure_peak_megabytes(start_subprocess("run_large_search", name, flag))
            for flag in (1, 0)
        )
        print(f"peak memory, {name}: {foldwise_mb:.0f} MB, scikit-learn {sklearn_mb:.0f} MB")


class EmptyCheckpointSearch(fw.GridSearchCV):
    """Starts every fit from an empty checkpoint."""

    def fit(self, X, y):
        with tempfile.TemporaryDirectory() as directory:
            self.checkpoint = Path(directory, "checkpoint")
            return super().fit(X, y)


def measure_checkpoint():
    cases = {name: (WORKLOADS[name].estimator, WORKLOADS[name].grid) for name in ("T6", "T4", "T8")}
    cases["SGD"] = SGDClassifier(random_state=0), {"alpha": np.logspace(-5, -1, 10)}
    for name, case in cases.items():
        searches = [
            cls(*case, cv=CV_10X3, n_jobs=-1) for cls in (EmptyCheckpointSearch, fw.GridSearchCV)
        ]
        checkpoint_seconds, baseline_seconds = time_interleaved(
            searches, *WORKLOADS.get(name, WORKLOADS["T6"]).data()
        )
        print(
            f"checkpoint, {name}: {checkpoint_seconds:.3f} s against {baseline_seconds:.3f} s, "
            f"{checkpoint_seconds / baseline_seconds - 1:+.1%}"
        )


def measure_scaling():
    from distributed import LocalCluster

    def make_search(**options):
        forest = WORKLOADS["T6"]
        return fw.GridSearchCV(forest.estimator, forest.grid, cv=CV_10X3, refit=False, **options)

    serial_seconds, parallel_seconds = time_interleaved(
        [make_search(n_jobs=1), make_search(n_jobs=2)], *load_blobs(), rounds=1
    )
    print(f"T6 without its refit, two cores against one: {serial_seconds / parallel_seconds:.2f}x")
    times = []
    for n_workers in (1, 2):
        options = {"host": "127.0.0.1", "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=n_workers, silence_logs=50, **options) as cluster:
            times += time_interleaved(
                [make_search(scheduler=cluster.scheduler_address)], *load_blobs(), rounds=1
            )
    print(f"T6 without its refit, two Dask workers against one: {times[0] / times[1]:.2f}x")


def measure_deadline():
    X, y = make_classification(3000, 30, random_state=0)
    cases = [
        (
            RandomForestClassifier(100, random_state=0),
            {"max_features": range(1, 31), "max_depth": range(3, 30)},
        ),
        (MLPClassifier(max_iter=50, random_state=0), {"alpha": np.logspace(-5, 1, 500)}),
    ]
    for model, grid in cases:
        for limit in (5, 15):
            search = fw.GridSearchCV(model, grid, n_jobs=2, time_limit=limit)
            elapsed = time_fit(search, X, y)
            rank = search.cv_results_["rank_test_score"][search.best_index_]
            print(
                f"time_limit={limit}, {type(model).__name__}: {elapsed:.2f} s, refitted rank {rank}"
            )


def run_unseeded_search(path, use_subprocess):
    X, y = make_classification(600, 20, random_state=0)
    return fw.RandomizedSearchCV(
        SGDClassifier(),
        {"alpha": uniform(1e-5, 1e-2)},
        n_iter=100,
        cv=model_selection.KFold(10, shuffle=True),
        n_jobs=2,
        checkpoint=path,
        fit_timeout=60 if use_subprocess else None,
    ).fit(X, y)


def run_seeded_search(path, use_subprocess):
    np.random.seed(0)
    return run_unseeded_search(path, use_subprocess)


def count_saved_results(path):
    try:
        return sum(run.done for run in read_status(path))
    except CheckpointError:  # not created yet
        return 0


def measure_recovery(n_runs=20):
    """Kill searches at random moments, and resume them."""
    expected = run_seeded_search(None, False).cv_results_
    n_equal, n_orphans, resumed = 0, 0, []
    for attempt in range(n_runs):
        with tempfile.TemporaryDirectory() as directory:
            path = os.path.join(directory, "checkpoint")
            os.environ["KILLED_SEARCH"] = path  # marks all its descendants
            process = start_subprocess("run_seeded_search", path, attempt % 2)
            del os.environ["KILLED_SEARCH"]
            # A result count rather than a delay, so that few kills occur during startup.
            kill_threshold = random.randrange(900)
            while process.poll() is None and count_saved_results(path) < kill_threshold:
                time.sleep(0.02)
            time.sleep(random.uniform(0, 0.05))
            process.kill()
            process.wait()
            processes = [
                descendant
                for descendant in psutil.process_iter(["environ"])
                if (descendant.info["environ"] or {}).get("KILLED_SEARCH") == path
            ]
            time.sleep(1)
            n_orphans += sum(
                descendant.is_running() and descendant.status() != "zombie"
                for descendant in processes
            )
            search = run_seeded_search(path, False)
        resumed.append(search.plan_.served.get("checkpoint", 0))
        splits = [key for key in expected if key.startswith("split")]
        n_equal += all(np.array_equal(search.cv_results_[key], expected[key]) for key in splits)
    print(f"{n_equal} of {n_runs} killed searches resumed to the expected result; ", end="")
    print(f"{n_orphans} orphan processes; results restored, of 1000: {sorted(resumed)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    benchmarks = {
        "overhead": measure_overhead,
        "plain": measure_without_shortcuts,
        "memory": measure_memory,
        "checkpoint": measure_checkpoint,
        "scaling": measure_scaling,
        "deadline": measure_deadline,
        "kills": measure_recovery,
    }
    for benchmark_name, run_benchmark in benchmarks.items():
        if benchmark_name in sys.argv[1:] or len(sys.argv) == 1:
            run_benchmark()
