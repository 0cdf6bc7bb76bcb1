"""Compare AutoML with AutoGluon and FLAML by log loss or RMSE on a 25% test set of 26 tables.

    python -m benchmarks.automl --time-limit 15
    python -m benchmarks.automl --systems autogluon-best autogluon-medium flaml --time-limit 60

The peers' losses after 60 s are recorded in `automl_peers.csv` and in the pool's `results.jsonl`.
The second command measures them again; it needs its own environment, as the peers pin old
dependencies. Each run is appended to the results file, and the printed tables cover all of it.
"""

import argparse
import json
import logging
import os
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split

DATA = Path(os.environ.get("BENCH_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
REGRESSION_TABLES = {"concrete", "kin8nm", "ames_housing", "california_housing", "bike_sharing"}
REGRESSION_TABLES |= {"cpu_act", "pol", "elevators", "house8l", "diamond", "traffic"}
TABLE_PATHS = {
    path.name.removesuffix(".csv.gz"): path
    for directory in ("tables", "pool")
    for path in sorted((DATA / directory).glob("*.csv.gz"))
}
PEERS = ["autogluon-best", "autogluon-medium", "flaml"]


def fit_foldwise(exclude, X, y, is_classification, time_limit):
    from foldwise import AutoClassifier, AutoRegressor

    if not is_classification:
        return AutoRegressor(time_limit, exclude=exclude).fit(X, y).predict
    return AutoClassifier(time_limit, exclude=exclude).fit(X, y).predict_proba


def fit_autogluon(preset, X, y, is_classification, time_limit):
    from autogluon.tabular import TabularPredictor

    problem_type = (
        "regression" if not is_classification else "binary" if y.nunique() == 2 else "multiclass"
    )
    metric = "log_loss" if is_classification else "root_mean_squared_error"
    predictor = TabularPredictor(y.name, problem_type, metric, path=tempfile.mkdtemp(), verbosity=0)
    predictor.fit(X.join(y), presets=preset, time_limit=time_limit)
    if not is_classification:
        return predictor.predict
    return lambda rows: predictor.predict_proba(rows)[np.unique(y)]


def fit_flaml(X, y, is_classification, time_limit):
    from flaml import AutoML

    task, metric = ("classification", "log_loss") if is_classification else ("regression", "rmse")
    # FLAML rejects "[" in column names.
    model, names = AutoML(), [f"x{index}" for index in range(X.shape[1])]
    X = X.set_axis(names, axis=1)
    model.fit(X, y, task=task, metric=metric, time_budget=time_limit, n_jobs=-1, seed=1, verbose=0)
    predict = model.predict_proba if is_classification else model.predict
    return lambda rows: predict(rows.set_axis(names, axis=1))


SYSTEMS = {
    "foldwise": partial(fit_foldwise, None),
    "foldwise-without-catboost": partial(fit_foldwise, ["catboost"]),
    "autogluon-best": partial(fit_autogluon, "best_quality"),
    "autogluon-medium": partial(fit_autogluon, "medium_quality"),
    "flaml": fit_flaml,
}


def warm_up(system):
    """Fit `system` on synthetic data, so that timed runs exclude its imports."""
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    SYSTEMS[system](X, (X.a > X.b).astype(int).rename("y"), True, 8)


def split_table(table, split):
    """Return the training and test features and targets. Labels are numbered in sorted order."""
    frame, is_classification = pd.read_csv(TABLE_PATHS[table]), table not in REGRESSION_TABLES
    X, y = frame.iloc[:, :-1], frame.iloc[:, -1]
    if is_classification:
        y = pd.Series(np.unique(y, return_inverse=True)[1], name=y.name)
    stratify = y if is_classification else None
    return train_test_split(X, y, test_size=0.25, random_state=split, stratify=stratify)


def run_system(system, table, split, time_limit):
    X, X_test, y, y_test = split_table(table, split)
    is_classification, start_time = table not in REGRESSION_TABLES, time.perf_counter()
    predict = SYSTEMS[system](X, y, is_classification, time_limit)
    elapsed_seconds = time.perf_counter() - start_time
    if is_classification:
        loss = log_loss(y_test, predict(X_test), labels=np.unique(y))
    else:
        loss = root_mean_squared_error(y_test, predict(X_test))
    record = {"system": system, "table": table, "split": split, "time_limit": time_limit}
    return record | {"loss": loss, "seconds": elapsed_seconds}


def load_peer_losses(runs):
    """Return each peer's loss by table and split. Those in `runs` replace the recorded ones."""
    recorded = pd.read_csv(Path(__file__).with_name("automl_peers.csv"))
    pool = pd.read_json(DATA / "pool" / "results.jsonl", lines=True).assign(split=0)
    names = dict(zip(["autogluon", "autogluon_medium", "flaml"], PEERS, strict=True))
    parts = [
        recorded.melt(["table", "split"], var_name="system", value_name="loss"),
        pool.assign(system=pool["who"].map(names)),
        runs,
    ]
    return pd.concat(parts).pivot_table("loss", ["table", "split"], "system", "last")[PEERS]


def print_results(results_path):
    runs = pd.read_json(results_path, lines=True)
    peers, own_runs = load_peer_losses(runs), runs[~runs["system"].isin(PEERS)]
    for key, group in own_runs.groupby(["system", "time_limit", "split"]):
        losses = group.groupby(["table", "split"], sort=False)["loss"].last()
        gaps = 100 * (peers.reindex(losses.index).rdiv(losses, axis=0) - 1)
        gaps["best peer"] = gaps.max(axis=1)
        print("\n{}, {} s, split {}: loss, and its excess over each peer's in %".format(*key))
        print(gaps.round(1).assign(loss=losses).to_string(float_format="{:.5g}".format))
        print("wins:", gaps.lt(0).sum().to_dict(), "of", gaps.count().to_dict())
        print(f"median excess over the best peer: {gaps['best peer'].median():.2f}%")
        print(f"longest fit: {group['seconds'].max():.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=["foldwise"])
    parser.add_argument("--tables", nargs="*", default=list(TABLE_PATHS))
    parser.add_argument("--splits", nargs="*", type=int, default=[0])
    parser.add_argument("--time-limit", type=float, default=15)
    parser.add_argument("--results", type=Path, default=Path("automl-results.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for system in args.systems:
        warm_up(system)
        for split in args.splits:
            for table in args.tables:
                record = run_system(system, table, split, args.time_limit)
                with args.results.open("a") as results:
                    print(json.dumps(record), file=results)
    print_results(args.results)


if __name__ == "__main__":
    main()
