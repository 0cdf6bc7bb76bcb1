"""Benchmark compiled trees against scikit-learn on synthetic data, and compare the scores.

python -m benchmarks.trees [scaling | awkward | leave-one-out ...]

Each line is one `cross_val_score` on all cores, so nothing is shared between candidates. Memory is
the peak allocation of foldwise for one fold.
"""

import argparse
import sys
import tracemalloc
from time import perf_counter

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    GradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.model_selection import KFold, LeaveOneOut
from sklearn.preprocessing import OneHotEncoder

import foldwise

SEED = 2027
FOLDS = KFold(4, shuffle=True, random_state=SEED)


def make_regression_target(X):
    rng = np.random.default_rng(SEED)
    latent = X @ (rng.normal(size=(X.shape[1], 3)) / np.arange(1, X.shape[1] + 1)[:, None] ** 0.5)
    latent = (latent - latent.mean(axis=0)) / latent.std(axis=0)
    return (
        latent[:, 0] + np.sin(2 * latent[:, 1]) * latent[:, 2] + 0.3 * rng.normal(size=len(latent))
    )


def make_class_labels(X, n_classes=2):
    return make_regression_target(X).argsort().argsort() * n_classes // X.shape[0]


def iter_scaling_cases():
    for n_rows, n_trees in ((1_000, 200), (10_000, 40), (100_000, 10)):
        X = np.random.default_rng(SEED).normal(size=(n_rows, 16))
        for cls, y in (
            (RandomForestClassifier, make_class_labels(X)),
            (RandomForestRegressor, make_regression_target(X)),
            (GradientBoostingClassifier, make_class_labels(X)),
            (GradientBoostingRegressor, make_regression_target(X)),
        ):
            yield f"{n_rows:,} x 16", cls(n_estimators=n_trees), X, y, FOLDS


def iter_irregular_cases():
    rng = np.random.default_rng(SEED)
    X = rng.integers(16, size=(10_000, 16)).astype(float)
    yield (
        "26 classes, 16 values per column",
        RandomForestClassifier(),
        X,
        make_class_labels(X, 26),
        FOLDS,
    )
    X = rng.normal(size=(300, 5_000))
    yield "wide, 300 x 5,000", RandomForestClassifier(300), X, make_class_labels(X), FOLDS
    X = OneHotEncoder().fit_transform(np.minimum(rng.zipf(1.5, size=(8_000, 12)), 30))
    yield "one-hot, sparse", RandomForestClassifier(50), X, make_class_labels(X), FOLDS
    yield "one-hot, dense", RandomForestClassifier(50), X.toarray(), make_class_labels(X), FOLDS
    yield (
        "one-hot, dense",
        GradientBoostingRegressor(),
        X.toarray(),
        make_regression_target(X),
        FOLDS,
    )
    words = np.minimum(rng.zipf(1.2, size=(3_000, 120)), 20_000).ravel() - 1
    X = sparse.csr_matrix((np.ones(len(words)), (np.arange(3_000).repeat(120), words)))
    yield "word counts, 3,000 x 20,000", RandomForestClassifier(), X, make_class_labels(X), FOLDS
    X = rng.normal(size=(10_000, 16))
    yield "random thresholds", ExtraTreesClassifier(), X, make_class_labels(X), FOLDS
    yield (
        "rounded columns",
        GradientBoostingRegressor(),
        X.round(1),
        make_regression_target(X),
        FOLDS,
    )
    X_missing = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    yield "10% missing", RandomForestClassifier(40), X_missing, make_class_labels(X), FOLDS


def iter_leave_one_out_cases():
    X = np.random.default_rng(SEED).normal(size=(500, 13)).round(2)
    splits = list(LeaveOneOut().split(X))[:100]
    yield "500 x 13, first 100 folds", RandomForestRegressor(), X, make_regression_target(X), splits
    yield "500 x 13, first 100 folds", RandomForestClassifier(), X, make_class_labels(X), splits


def time_cross_validation(library, model, X, y, cv, **options):
    scoring = "neg_log_loss" if is_classifier(model) and cv is FOLDS else None
    scoring = scoring if is_classifier(model) else "neg_mean_absolute_error"
    start_time = perf_counter()
    scores = library.cross_val_score(model, X, y, cv=cv, scoring=scoring, n_jobs=-1, **options)
    return perf_counter() - start_time, scores


def warm_up(model, y):
    """Start the workers, and load compiled code with a sufficiently long job on other data."""
    X = np.random.default_rng(0).normal(size=(30, 2))
    y = np.arange(30) % min(3, len(set(y))) if is_classifier(model) else X[:, 0]
    model_selection.cross_val_score(model, X, y, cv=4, n_jobs=-1)
    for exact in (True, False):
        large_model = clone(model).set_params(n_estimators=10_000)
        foldwise.cross_val_score(large_model, X, y, cv=2, exact=exact, n_jobs=-1)


def measure_peak_megabytes(model, X, y):
    tracemalloc.start()
    fold = [next(FOLDS.split(X))]
    foldwise.cross_val_score(clone(model).set_params(n_estimators=2), X, y, cv=fold, exact=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run_case(title, model, X, y, cv):
    """Print one table row, and return whether the default scores equal scikit-learn's."""
    model.set_params(random_state=SEED)
    warm_up(model, y)
    sklearn_time, expected = time_cross_validation(model_selection, model, X, y, cv)
    exact_time, scores = time_cross_validation(foldwise, model, X, y, cv)
    inexact_time, inexact_scores = time_cross_validation(foldwise, model, X, y, cv, exact=False)
    is_equal = np.allclose(scores, expected, rtol=1e-9, atol=0)
    cells = [title, f"{type(model).__name__}({model.n_estimators})", f"{sklearn_time:.2f}"]
    cells += [
        f"{exact_time:.3f}",
        f"{sklearn_time / exact_time:.1f}x",
        "same" if is_equal else "DIFFER",
    ]
    cells += [f"{inexact_time:.3f}", f"{sklearn_time / inexact_time:.1f}x"]
    cells += [
        f"{inexact_scores.mean():.3f} for {expected.mean():.3f}",
        f"{measure_peak_megabytes(model, X, y):.0f}",
    ]
    print("|", " | ".join(cells), "|", flush=True)
    return is_equal


def main():
    suites = {
        "scaling": iter_scaling_cases,
        "awkward": iter_irregular_cases,
        "leave-one-out": iter_leave_one_out_cases,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(suites), help=", ".join(suites))
    selected = [suites[name] for name in parser.parse_args().parts]
    print("| table | model | scikit-learn s | s | ratio | scores ", end="")
    print("| exact=False s | ratio | mean score | MB |\n" + "|---" * 10 + "|")
    matches = [run_case(*case) for suite in selected for case in suite()]
    sys.exit(not all(matches))


if __name__ == "__main__":
    main()
