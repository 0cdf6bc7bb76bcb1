"""Measure what racing saves on grids of 40 or more candidates with 10x3 folds, and what it costs.

    python -m benchmarks.racing DATA --cache DIRECTORY

DATA is a directory of the tables below, from github.com/jbrownlee/Datasets. Each grid is scored in
full once for each table and seed, and cached in DIRECTORY. The racing rule is replayed on those
scores. For the first seed, --confirm also runs the real race and checks that the two agree.
"""

import argparse
import itertools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw
from benchmarks.bayes import OTHER_TABLES, TABLES, load_dataset
from foldwise._engine.indexing import make_splits
from foldwise.search._racing import make_rungs, run_race

GRIDS = {
    "svc": (SVC(), {"C": np.logspace(-2, 3, 6), "gamma": np.logspace(-4, 1, 8)}),
    "knn": (
        KNeighborsClassifier(),
        {"n_neighbors": range(1, 20, 2), "weights": ["uniform", "distance"], "p": [1, 2]},
    ),
    "ridge": (RidgeClassifier(), {"alpha": np.logspace(-3, 4, 40)}),
    "forest": (
        RandomForestClassifier(random_state=1),
        {
            "n_estimators": [10, 30, 100],
            "max_features": [0.2, 0.6],
            "min_samples_leaf": [1, 3, 10, 30],
            "max_depth": [3, None],
        },
    ),
    "boosting": (
        GradientBoostingClassifier(random_state=1),
        {
            "n_estimators": [10, 25, 50, 100],
            "learning_rate": [0.01, 0.03, 0.1, 0.3],
            "max_depth": [1, 2, 3],
        },
    ),
}


def make_cv(seed):
    return RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=seed)


def compute_scores(model, X, y, seed, race):
    """Return the scores by candidate and split."""
    estimator, grid = GRIDS[model]
    pipeline = Pipeline([("scale", StandardScaler()), ("model", estimator)])
    grid = {f"model__{name}": list(values) for name, values in grid.items()}
    search = fw.GridSearchCV(pipeline, grid, cv=make_cv(seed), refit=False, race=race).fit(X, y)
    return np.array([search.cv_results_[f"split{index}_test_score"] for index in range(30)]).T


def replay_race(full_scores, X, y, seed):
    """Return the scores that a race would have computed."""
    rungs = make_rungs(make_splits(make_cv(seed).split(X, y), len(y)))
    dropped = run_race(
        range(len(full_scores)), None, rungs, lambda *cells: full_scores[np.ix_(*cells)]
    )
    raced_scores = full_scores.copy()
    for candidate, rung in dropped.items():
        raced_scores[candidate, rungs[-1].splits[len(rung.splits) :]] = np.nan
    return raced_scores


def summarize_race(full_scores, raced_scores):
    means = full_scores.mean(axis=1)
    standard_error = full_scores[means.argmax()].std(ddof=1) / np.sqrt(full_scores.shape[1])
    loss = means.max() - np.nanmax(raced_scores.mean(axis=1))
    fraction = np.isfinite(raced_scores).mean()
    return {
        "fraction": fraction,
        "under_a_third": fraction <= 1 / 3,
        "within_one_error": loss <= standard_error,
        "same_score": loss < 1e-12,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--other", action="store_true", help="use the tables the rule was tuned on")
    parser.add_argument("--confirm", action="store_true")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    args.cache.mkdir(exist_ok=True)
    rows, tables = [], OTHER_TABLES if args.other else TABLES
    for seed, table, model in itertools.product(range(args.seeds), tables, GRIDS):
        (X, y), path = load_dataset(args.data, table), args.cache / f"{model}-{table}-{seed}.npy"
        if not path.exists():
            np.save(path, compute_scores(model, X, y, seed, race=False))
        full_scores = np.load(path)
        raced_scores = replay_race(full_scores, X, y, seed)
        if args.confirm and seed == 0:
            np.testing.assert_array_equal(
                compute_scores(model, X, y, seed, race=True), raced_scores
            )
        rows.append({"model": model} | summarize_race(full_scores, raced_scores))
    frame = pd.DataFrame(rows)
    groups = pd.concat([frame, frame.assign(model="all")]).groupby("model")
    print(groups.mean().assign(runs=groups.size()).round(3).to_string())


if __name__ == "__main__":
    main()
