"""Compare AutoML with the best published pipelines on the standard data sets and a text table.

    python -m benchmarks.automl_standard [NAME ...]

Scores are the best single pipeline's on 10x3 folds (5x3 for glass), as the published ones are:
accuracy, or the mean absolute error. The estimate is the ensemble's, on new rows.
"""

import argparse
import os

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold, train_test_split

import foldwise as fw
from benchmarks.published import MAE, PIPELINES
from benchmarks.workloads import CV_3_FOLD, DATA

TIME_LIMIT = 60


def load_dataset(name):
    frame = fw.datasets.load(name)
    return frame.iloc[:, :-1], frame.iloc[:, -1]


def make_automl(name, **options):
    is_classification = fw.datasets.describe(name).task == "classification"
    splitter_class = RepeatedStratifiedKFold if is_classification else RepeatedKFold
    cv = splitter_class(n_splits=5 if name == "glass" else 10, n_repeats=3, random_state=1)
    if is_classification:
        return fw.AutoClassifier(TIME_LIMIT, cv=cv, scoring="accuracy", **options)
    return fw.AutoRegressor(TIME_LIMIT, cv=cv, scoring=MAE, **options)


def format_result(model, target_score):
    best, estimate = model.leaderboard_.iloc[0], model.estimate_
    low, high = sorted(np.abs([estimate.low, estimate.high]))
    reached = round(best["score"], 3) >= np.sign(best["score"]) * target_score
    return (
        f"{abs(best['score']):.3f} | {target_score:.3f} | {'yes' if reached else 'no'} | "
        f"{abs(estimate.score):.3f} ({low:.3f} to {high:.3f}) | {best['model']} | "
        f"{len(model.leaderboard_)}"
    )


def run_standard(name):
    return format_result(
        make_automl(name).fit(*load_dataset(name)), fw.datasets.describe(name).good
    )


def run_news():
    frame = pd.read_csv(DATA / "text" / "news3000.csv.gz")
    model = fw.AutoClassifier(TIME_LIMIT, cv=CV_3_FOLD, scoring="accuracy")
    return format_result(model.fit(frame[["text"]], frame["newsgroup"]), 0.789)


def run_sonar_holdout(published, **options):
    X, X_test, y, y_test = train_test_split(*load_dataset("sonar"), test_size=0.33, random_state=1)
    model = fw.AutoClassifier(TIME_LIMIT, scoring="accuracy", **options).fit(X, y)
    seconds = model.results_.elapsed_seconds
    return f"{model.score(X_test, y_test):.3f} | {published} | {seconds:.0f} s"


def run_evolution(name, published):
    model = make_automl(name, strategy="evolution", generations=5, population_size=50)
    model.fit(*load_dataset(name))
    return f"{format_result(model, published)} | {model.results_.elapsed_seconds:.0f} s"


RUNS = {name: lambda name=name: run_standard(name) for name in PIPELINES} | {
    "news3000": run_news,
    "auto-sklearn": lambda: run_sonar_holdout(0.812),
    "hyperopt-sklearn": lambda: run_sonar_holdout(0.855, strategy="tpe", max_evals=50),
    "tpot-sonar": lambda: run_evolution("sonar", 0.867),
    "tpot-auto-insurance": lambda: run_evolution("auto-insurance", 29.148),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(RUNS)}")
    os.environ.setdefault("FOLDWISE_DATA", str(DATA / "standard"))
    print("run | best | to reach | reached | estimate | model | candidates")
    for name in parser.parse_args().names or RUNS:
        print(name, "|", RUNS[name](), flush=True)


if __name__ == "__main__":
    main()
