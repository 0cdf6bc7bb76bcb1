"""A command line per command. Its baseline computes the same scores without a report."""

from collections.abc import Callable
from typing import NamedTuple

import pandas as pd
import sklearn as sk

from benchmarks.corners.functions import add_scaler, make_cv


class CommandCase(NamedTuple):
    line: str
    baseline: Callable | None = None
    baseline_name: str = "scikit-learn"
    setup: str | None = None  # a line to run first, untimed


def read_dataset(dataset):
    X = pd.read_csv(dataset.csv)
    y = X.pop("left")
    return X, y


def add_preprocessing(model):
    numeric_selector = sk.compose.make_column_selector(dtype_include="number")
    preprocessor = sk.compose.make_column_transformer(
        (sk.impute.SimpleImputer(), numeric_selector), remainder=sk.preprocessing.OneHotEncoder()
    )
    return sk.pipeline.Pipeline([("columns", preprocessor), ("model", model)])


def cross_validate_models(dataset, models, splitters):
    X, y = read_dataset(dataset)
    for model in models:
        for cv in splitters:
            sk.model_selection.cross_val_score(add_preprocessing(model), X, y, cv=cv, n_jobs=-1)


def run_tune_baseline(dataset):
    model = add_preprocessing(sk.ensemble.RandomForestClassifier(random_state=1))
    grid = {"model__n_estimators": [10, 50], "model__max_features": ["sqrt", "log2"]}
    sk.model_selection.GridSearchCV(model, grid, cv=make_cv(5), n_jobs=-1).fit(
        *read_dataset(dataset)
    )


def run_compare_baseline(dataset):
    logistic = add_scaler(sk.linear_model.LogisticRegression())
    lda = sk.discriminant_analysis.LinearDiscriminantAnalysis()
    cross_validate_models(dataset, [logistic, lda, sk.naive_bayes.GaussianNB()], [make_cv(10, 3)])


def run_diagnose_baseline(dataset):
    cross_validate_models(
        dataset, [add_scaler(sk.linear_model.LogisticRegression())], [make_cv(10, 15)]
    )


def run_explore_baseline(dataset):
    from skrub import TableReport

    TableReport(pd.read_csv(dataset.csv), verbose=0).write_html(dataset.directory / "report.html")


TUNE = "tune {csv} --model forest --param n_estimators=10,50 --cv 5 --out {out}"
FIT = "fit {csv} --trials 3 --cv 3 --out {out}"
COMMANDS = {
    "foldwise tune": CommandCase(TUNE, run_tune_baseline),
    "foldwise compare": CommandCase(
        "compare {csv} --model logistic,lda,naive-bayes --out {out}", run_compare_baseline
    ),
    "foldwise diagnose": CommandCase(
        "diagnose {csv} --study repeats --out {out}", run_diagnose_baseline
    ),
    "foldwise explore": CommandCase("explore {csv} --out {out}", run_explore_baseline, "skrub"),
    "foldwise fit": CommandCase(FIT),
    "foldwise predict": CommandCase("predict {out} {csv} --proba", setup=FIT),
    "foldwise status": CommandCase("status {out}", setup=TUNE),
}
