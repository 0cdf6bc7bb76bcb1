"""Time `BayesSearchCV` to the score that Optuna and scikit-optimize have after 50 trials.

    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
    python -m benchmarks.bayes compare DATA --run optuna skopt foldwise strategy
    python -m benchmarks.bayes choose DATA
    python -m benchmarks.bayes ionosphere DATA

DATA is a directory of the tables below, from github.com/jbrownlee/Datasets. `compare` appends each
finished run to --results, so it resumes; without --run it only reports. Every optimizer gets one
core, the same folds and the same seeded models, and is measured in process time.
"""

import argparse
import importlib
import itertools
import json
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import foldwise as fw
from foldwise.search._samplers import STRATEGIES

TABLES = (
    "ionosphere",
    "sonar",
    "pima-indians-diabetes",
    "haberman",
    "breast-cancer-wisconsin",
    "wheat-seeds",
)
MODELS = {
    "svc": (
        make_pipeline(StandardScaler(), SVC()),
        {
            "svc__C": (1e-2, 1e3, "log-uniform"),
            "svc__gamma": (1e-4, 10.0, "log-uniform"),
            "svc__kernel": ["rbf", "sigmoid"],
        },
    ),
    "forest": (
        RandomForestClassifier(random_state=1),
        {
            "n_estimators": (10, 100),
            "max_features": (0.05, 0.8),
            "min_samples_leaf": (1, 20, "log-uniform"),
            "max_depth": (2, 16),
        },
    ),
    "boosting": (
        GradientBoostingClassifier(random_state=1),
        {
            "n_estimators": (10, 100),
            "learning_rate": (0.01, 0.5, "log-uniform"),
            "max_depth": (1, 4),
            "subsample": (0.5, 1.0),
            "min_samples_leaf": (1, 20, "log-uniform"),
        },
    ),
}
OTHER_TABLES = ("glass", "ecoli", "new-thyroid", "wine")
BASELINES = ("optuna", "skopt")
BASELINE_TRIALS, MAX_TRIALS = 50, 200
TOLERANCE = 1e-9


def run_skopt(estimator, space, X, y, cv, seed, target_score):
    from skopt import BayesSearchCV

    search = BayesSearchCV(
        estimator, space, n_iter=BASELINE_TRIALS, cv=cv, refit=False, random_state=seed
    )
    return {"scores": list(search.fit(X, y).cv_results_["mean_test_score"])}


def run_optuna(estimator, space, X, y, cv, seed, target_score):
    import optuna

    def suggest_value(trial, name, values):
        if isinstance(values, list):
            return trial.suggest_categorical(name, values)
        suggest_number = trial.suggest_int if isinstance(values[0], int) else trial.suggest_float
        return suggest_number(name, *values[:2], log=len(values) == 3)

    def evaluate_trial(trial):
        params = {name: suggest_value(trial, name, values) for name, values in space.items()}
        return cross_val_score(clone(estimator).set_params(**params), X, y, cv=cv).mean()

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(evaluate_trial, n_trials=BASELINE_TRIALS)
    return {"scores": [trial.value for trial in study.trials]}


def run_foldwise(estimator, space, X, y, cv, seed, target_score, **options):
    """Record (trials, seconds, best score) per batch, until `target_score` or `MAX_TRIALS`."""
    curve, start_time = [], time.process_time()

    def record_progress(result):
        curve.append(
            (search.n_points * (len(curve) + 1), time.process_time() - start_time, -result.fun)
        )
        return curve[-1][0] >= BASELINE_TRIALS and -result.fun >= target_score - TOLERANCE

    search = fw.BayesSearchCV(
        estimator, space, MAX_TRIALS, cv=cv, refit=False, random_state=seed, **options
    )
    search.fit(X, y, callback=record_progress)
    return {"curve": curve}


OPTIMIZERS = {
    "optuna": run_optuna,
    "skopt": run_skopt,
    "foldwise": run_foldwise,
    "strategy": partial(run_foldwise, neighbours=False),  # only its trials are counted
}


def load_dataset(directory, table):
    frame = pd.read_csv(directory / f"{table}.csv", header=None, na_values="?").dropna()
    return frame.iloc[:, :-1].to_numpy(float), pd.factorize(frame.iloc[:, -1])[0]


def make_cv(seed):
    return StratifiedKFold(3, shuffle=True, random_state=seed)


def read_runs(path):
    lines = path.read_text().splitlines() if path.exists() else []
    return {tuple(run["key"]): run for run in map(json.loads, lines)}


def warm_up(names):
    """Import libraries and load compiled code before timing."""
    for name in set(names) & set(BASELINES):
        importlib.import_module(name)
    if set(names) - set(BASELINES):
        for (estimator, space), n_classes in itertools.product(MODELS.values(), (2, 3)):
            X = np.random.default_rng(0).normal(size=(300, 5))
            fw.BayesSearchCV(estimator, space, 60, cv=3).fit(X, np.arange(300) % n_classes)


def compare_optimizers(args):
    warm_up(args.run)
    finished_runs = read_runs(args.results)
    for seed, table, model, name in itertools.product(range(args.seeds), TABLES, MODELS, args.run):
        if (key := (name, model, table, seed)) in finished_runs:
            continue
        baselines = [
            finished_runs[baseline, *key[1:]]
            for baseline in BASELINES
            if (baseline, *key[1:]) in finished_runs
        ]
        target_score = max((max(baseline["scores"]) for baseline in baselines), default=np.inf)
        X, y = load_dataset(args.data, table)
        start_time = time.process_time()
        run = OPTIMIZERS[name](*MODELS[model], X, y, make_cv(seed), seed, target_score)
        finished_runs[key] = run | {"key": key, "seconds": time.process_time() - start_time}
        with args.results.open("a") as file:
            print(json.dumps(finished_runs[key]), file=file)
    print_report(finished_runs)


def compare_run(baseline, foldwise_run, strategy_run):
    """Compare a run with `baseline`. Missing its score counts as a speedup of at most 1."""
    target_score, seconds = max(baseline["scores"]) - TOLERANCE, baseline["seconds"]
    curve, strategy_curve = np.array(foldwise_run["curve"]), np.array(strategy_run["curve"])
    hits = curve[curve[:, 2] >= target_score]
    strategy_hits = strategy_curve[strategy_curve[:, 2] >= target_score]
    elapsed_seconds = hits[0, 1] if len(hits) else max(curve[-1, 1], seconds)
    equal_trials_point = curve[curve[:, 0] <= BASELINE_TRIALS][-1]
    return {
        "gain": seconds / elapsed_seconds,
        "strategy": BASELINE_TRIALS / (strategy_hits[0, 0] if len(strategy_hits) else MAX_TRIALS),
        "baseline_ratio": BASELINE_TRIALS
        / (1 + np.argmax(np.array(baseline["scores"]) >= target_score)),
        "per_trial": (seconds / BASELINE_TRIALS) / (equal_trials_point[1] / equal_trials_point[0]),
        "missed": not len(hits),
        "in_quarter": bool(len(hits)) and elapsed_seconds <= seconds / 4,
        "score_lead": equal_trials_point[2] - target_score,
        "baseline_seconds": seconds,
    }


def print_report(finished_runs):
    rows = [
        {"baseline": name, "model": rest[0]}
        | compare_run(run, finished_runs["foldwise", *rest], finished_runs["strategy", *rest])
        for (name, *rest), run in finished_runs.items()
        if name in BASELINES
        and ("foldwise", *rest) in finished_runs
        and ("strategy", *rest) in finished_runs
    ]
    if not rows:
        return
    frame = pd.DataFrame(rows)
    groups = pd.concat([frame, frame.assign(model="all")]).groupby(["baseline", "model"])
    ratios = dict.fromkeys(["gain", "strategy", "baseline_ratio", "per_trial"], gmean)
    counts = {
        "missed": "sum",
        "in_quarter": "sum",
        "score_lead": "mean",
        "baseline_seconds": "mean",
    }
    table = groups.agg(ratios | counts).assign(runs=groups.size(), median=groups["gain"].median())
    print(table.assign(engine=table["gain"] / table["strategy"]).round(4).to_string())


def rank_strategies(args):
    """Rank the strategies on tables that `compare_optimizers` does not use."""
    warm_up(STRATEGIES)
    rows = []
    for seed, table, model in itertools.product(range(args.seeds), OTHER_TABLES, MODELS):
        X, y = load_dataset(args.data, table)
        for name in STRATEGIES:
            options = {"cv": make_cv(seed), "refit": False, "random_state": seed, "strategy": name}
            start_time = time.process_time()
            search = fw.BayesSearchCV(*MODELS[model], 48, **options).fit(X, y)
            seconds, means = time.process_time() - start_time, search.cv_results_["mean_test_score"]
            early = means[: search.trials_[24]]
            rows.append((name, (seed, table, model), early.max(), means.max(), seconds))
    frame = pd.DataFrame(rows, columns=["strategy", "search", "at_24", "at_48", "seconds"])
    scores = frame.groupby("search")[["at_24", "at_48"]]
    frame[["rank_24", "rank_48"]] = scores.transform(
        lambda best: best.round(9).rank(ascending=False)
    )
    print(frame.drop(columns="search").groupby("strategy").mean().round(4).to_string())


def run_ionosphere(args):
    """Run the published SVC search over four kernels."""
    X, y = load_dataset(args.data, "ionosphere")
    space = {
        "C": (1e-6, 100.0, "log-uniform"),
        "gamma": (1e-6, 100.0, "log-uniform"),
        "degree": (1, 5),
        "kernel": ["linear", "poly", "rbf", "sigmoid"],
    }
    cv = RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=1)
    scores = []
    for seed in range(args.seeds):
        search = fw.BayesSearchCV(SVC(), space, cv=cv, refit=False, random_state=seed).fit(X, y)
        scores.append(search.best_score_)
        print(f"seed {seed}: {search.best_score_:.4f} {search.best_params_}", flush=True)
    print(f"median {np.median(scores):.4f}")


def main():
    studies = {
        "compare": compare_optimizers,
        "choose": rank_strategies,
        "ionosphere": run_ionosphere,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("data", type=Path)
    parser.add_argument("--results", type=Path, default=Path("bayes.jsonl"))
    parser.add_argument("--run", nargs="*", default=[], choices=OPTIMIZERS)
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    studies[args.study](args)


if __name__ == "__main__":
    main()
