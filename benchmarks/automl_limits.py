"""Check that AutoML respects its time limit and that its estimate is unbiased.

    python -m benchmarks.automl_limits budget [--rows N ...] [--seconds S]
    python -m benchmarks.automl_limits chance [--runs N]

`budget` gives wall time, the peak memory of all processes, and the time to predict one row.
`chance` fits to shuffled labels of two equal classes, where the true accuracy is one half.
"""

import argparse
import threading
import time
import timeit
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import psutil
from sklearn.datasets import make_classification

import foldwise as fw


def make_mixed_data(n_rows, seed=0):
    """Return 17 numeric columns, one with missing values, 3 categorical columns, and the target."""
    X, y = make_classification(n_rows, 20, n_informative=10, flip_y=0.05, random_state=seed)
    frame = pd.DataFrame(X).add_prefix("x")
    for name, n_categories in [("x0", 4), ("x1", 12), ("x2", 50)]:
        frame[name] = pd.qcut(
            frame[name], n_categories, labels=[f"l{n}" for n in range(n_categories)]
        )
    frame.loc[::9, "x3"] = np.nan
    return frame.astype(dict.fromkeys(("x0", "x1", "x2"), str)), np.where(y, "yes", "no")


def measure_peak_memory(function):
    peak, done = [0], threading.Event()

    def poll_memory():
        process = psutil.Process()
        while not done.wait(0.25):
            with suppress(psutil.Error):
                total = sum(
                    p.memory_info().rss for p in [process, *process.children(recursive=True)]
                )
                peak[0] = max(peak[0], total)

    threading.Thread(target=poll_memory).start()
    try:
        function()
    finally:
        done.set()
    return peak[0]


def measure_budget(n_rows, time_limit):
    X, y = make_mixed_data(n_rows + 10_000)
    model, start_time = fw.AutoClassifier(time_limit), time.perf_counter()
    peak = measure_peak_memory(lambda: model.fit(X[:n_rows], y[:n_rows]))
    elapsed = time.perf_counter() - start_time
    latency = np.median(timeit.repeat(lambda: model.predict(X[:1]), number=1, repeat=5))
    print(
        f"{n_rows:,} rows: {elapsed:.1f} s of {time_limit:g}, {peak / 1e9:.2f} GB, one row in "
        f"{1000 * latency:.0f} ms, accuracy {model.score(X[n_rows:], y[n_rows:]):.3f}"
    )
    print(model.summary(), flush=True)


def measure_estimate_bias(n_rows, n_runs, time_limit):
    records = []
    for seed in range(n_runs):
        rng = np.random.default_rng(seed)
        X, y = make_mixed_data(n_rows, seed)[0], rng.permutation(np.arange(n_rows) % 2)
        model = fw.AutoClassifier(time_limit, scoring="accuracy", cv=5, random_state=seed).fit(X, y)
        estimate = model.estimate_
        covers = estimate.low <= 0.5 <= estimate.high
        records.append((model.leaderboard_["score"][0], estimate.score, covers))
    best, estimate, covers = np.mean(records, axis=0)
    error = np.std(records, axis=0, ddof=1)[1] / np.sqrt(n_runs)
    print(
        f"{n_rows:,} rows, {n_runs} runs: best score {best:.3f}, "
        f"estimate {estimate:.3f} +- {error:.3f}, covered {covers:.0%}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["budget", "chance"])
    parser.add_argument("--rows", type=int, nargs="*")
    parser.add_argument("--seconds", type=float)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    warnings.simplefilter("ignore", fw.errors.AutoWarning)
    if args.check == "budget":
        for n_rows in args.rows or [60, 5000, 100_000, 1_000_000]:
            measure_budget(n_rows, args.seconds or 30)
    else:
        for n_rows in args.rows or [200]:
            measure_estimate_bias(n_rows, args.runs, args.seconds or 6)


if __name__ == "__main__":
    main()
