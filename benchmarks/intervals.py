"""Measure the coverage and the sharpness of 90% prediction intervals on a 25% test set.

    python -m benchmarks.intervals --time-limit 60
    python -m benchmarks.intervals --max-evals 4 --tables concrete bike_sharing:later

NAME:later tests on the last rows instead of random ones. `score` is the mean interval score, the
width plus 20 times any miss, relative to intervals of constant width; lower is better.
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.automl import REGRESSION_TABLES, TABLE_PATHS
from foldwise import AutoRegressor

COVERAGE = 0.9
TABLES = [*sorted(REGRESSION_TABLES), "bike_sharing:later"]


def compute_interval_score(y, bounds):
    lower, upper = bounds.T
    misses = np.maximum(lower - y, 0) + np.maximum(y - upper, 0)
    return np.mean(upper - lower + 2 / (1 - COVERAGE) * misses)


def evaluate_intervals(X, y, is_later=False, **params):
    """Fit on 75% of the rows, and score the intervals of the others."""
    X_train, X_test, y_train, y_test = train_test_split(
        X, np.asarray(y, dtype=float), test_size=0.25, shuffle=not is_later, random_state=0
    )
    model, start_time = AutoRegressor(progress=False, **params), time.perf_counter()
    model.fit(X_train, y_train)
    fit_seconds, bounds = time.perf_counter() - start_time, model.predict_interval(X_test, COVERAGE)
    start_time = time.perf_counter()
    model.predict_interval(X_test[:1], COVERAGE)
    row_seconds = time.perf_counter() - start_time
    errors = (model.predictions_["actual"] - model.predictions_["predicted"]).abs()
    constant = model.predict(X_test)[:, None] + np.array([-1, 1]) * errors.quantile(COVERAGE)
    constant = constant.clip(0) if y_train.min() >= 0 else constant
    return {
        "coverage": np.mean((bounds[:, 0] <= y_test) & (y_test <= bounds[:, 1])),
        "constant_coverage": np.mean((constant[:, 0] <= y_test) & (y_test <= constant[:, 1])),
        "score": compute_interval_score(y_test, bounds) / compute_interval_score(y_test, constant),
        "fit_seconds": fit_seconds,
        "row_ms": 1000 * row_seconds,
    }


def evaluate_table(table, **params):
    name, _, suffix = table.partition(":")
    frame = pd.read_csv(TABLE_PATHS[name])
    return evaluate_intervals(frame.iloc[:, :-1], frame.iloc[:, -1], bool(suffix), **params)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tables", nargs="+", default=TABLES, choices=TABLES)
    parser.add_argument("--time-limit", type=float, help="default: 60, or none with --max-evals")
    parser.add_argument("--max-evals", type=int)
    parser.add_argument("--include", nargs="+")
    parser.add_argument("--n-jobs", type=int, default=-1)
    params = vars(parser.parse_args())
    if params["time_limit"] is None and params["max_evals"] is None:
        params["time_limit"] = 60
    warnings.simplefilter("ignore")
    scores = {}
    for table in params.pop("tables"):
        scores[table] = evaluate_table(table, **params)
        print(f"{table}: {scores[table]['coverage']:.1%}", flush=True)
    results = pd.DataFrame(scores).T
    results.loc["mean of random splits"] = results[~results.index.str.contains(":")].mean()
    print(results.round(3).to_string())


if __name__ == "__main__":
    main()
