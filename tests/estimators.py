"""Fault-injecting estimators and test helpers, in a module that workers can import."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin


class FaultInjectingClassifier(ClassifierMixin, BaseEstimator):
    """Classifier that thresholds the first feature. `act` selects a fault to inject in `fit`."""

    def __init__(self, threshold=0.0, act=None, pause=0.0, log=None, noise=0.0):
        self.threshold = threshold
        self.act = act
        self.pause = pause
        self.log = log
        self.noise = noise

    def fit(self, X, y):
        if self.log:
            with open(self.log, "a") as file:
                file.write(f"{os.getpid()} {self.threshold} {len(X)} {self.act}\n")
        time.sleep(self.pause)
        if self.act == "raise":
            raise ValueError("asked to fail")
        if self.act == "hang":
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
            time.sleep(600)
        if self.act == "crash" or (
            self.act == "crash once" and _create_marker(f"{self.log}.crashed")
        ):
            os.kill(os.getpid(), signal.SIGKILL)
        if self.act == "hoard":
            allocations = [np.ones(2**20) for _ in range(60)]
            time.sleep(30 + len(allocations))
        self.classes_ = np.unique(y)
        self.threshold_ = self.threshold + self.noise * np.random.normal()
        return self

    def predict(self, X):
        return self.classes_[(np.asarray(X)[:, 0] > self.threshold_).astype(int)]


def _create_marker(marker):
    """Create the file `marker`. Return False if it already exists."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def read_fit_log(log):
    """Return one line for each started fit that was logged to the file `log`."""
    return Path(log).read_text().splitlines() if Path(log).exists() else []


def make_binary_data(n_rows=60):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, (X[:, 0] + rng.normal(size=n_rows) / 2 > 0).astype(int)


def get_split_scores(search):
    results = search.cv_results_
    return np.array([results[f"split{index}_test_score"] for index in range(search.n_splits_)]).T


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {timeout} s"
        time.sleep(0.02)
