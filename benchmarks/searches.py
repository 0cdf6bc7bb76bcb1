"""Times the workloads against scikit-learn, and checks every split's score in the same run.

python -m benchmarks.searches [T1 T2 ... | T | E | L] [--dask-ml] [--folds N]
"""

import argparse
import sys
import warnings
from dataclasses import replace
from itertools import islice
from statistics import geometric_mean
from time import perf_counter
from typing import NamedTuple

import numpy as np
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv

import foldwise
from benchmarks.workloads import DATA, WORKLOADS


class TimedRun(NamedTuple):
    seconds: float  # total, including the refit
    scores: np.ndarray  # by split
    refit: float = 0.0  # seconds spent in the final refit


def run_workload(library, workload, X, y, n_folds=None, **extra_options):
    cv = check_cv(workload.outer or workload.cv, y, classifier=is_classifier(workload.estimator))
    if n_folds := n_folds or workload.n_folds:
        cv = list(islice(cv.split(X, y), n_folds))
    common = {"scoring": workload.scoring, "cv": cv, "n_jobs": -1, **extra_options}
    start_time, refit = perf_counter(), 0.0
    if workload.grid is None:
        scores = library.cross_val_score(workload.estimator, X, y, **common)
    elif workload.outer:
        search = make_search(library, workload, **{**common, "cv": workload.cv, "n_jobs": None})
        scores = library.cross_val_score(search, X, y, **common)
    else:
        search = make_search(library, workload, **common).fit(X, y)
        results, refit = search.cv_results_, getattr(search, "refit_time_", 0.0)
        scores = [results[key] for key in sorted(results) if key.startswith("split")]
    return TimedRun(perf_counter() - start_time, np.array(scores), refit)


def make_search(library, workload, **options):
    options |= workload.options
    if workload.n_iter is None:
        return library.GridSearchCV(workload.estimator, workload.grid, **options)
    return library.RandomizedSearchCV(
        workload.estimator, workload.grid, n_iter=workload.n_iter, **options
    )


def warm_up(library, workload, X, y, **extra_options):
    """Start workers and load compiled code on other data: a few shuffled rows, new targets."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(y))[:120]
    X = [X[row] for row in rows] if isinstance(X, list) else X.take(rows, axis=0)
    y = rng.permutation(np.asarray(y)[rows])
    if library is foldwise:
        run_workload(library, workload, X, y, n_folds=2, **extra_options)
    model_selection.cross_val_score(
        workload.estimator, X, y, cv=model_selection.KFold(4), n_jobs=-1
    )


def time_workload(library, workload, X, y, **extra_options):
    """Return one call, or the median of three if it takes under two seconds."""
    runs = [run_workload(library, workload, X, y, **extra_options)]
    if runs[0].seconds < 2:
        runs += [run_workload(library, workload, X, y, **extra_options) for _ in range(2)]
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def compare_scores(scores, expected, must_equal):
    """Report the number of differing scores if `must_equal`, otherwise the difference in means."""
    is_close = np.isclose(scores, expected, rtol=1e-9, atol=0, equal_nan=True)
    if is_close.all():
        return "same"
    if must_equal:
        return f"{(~is_close).sum()} of {is_close.size} DIFFER"
    return f"mean {np.nanmean(scores) - np.nanmean(expected):+.4f}"


def measure_workload(name, dask_ml):
    workload = WORKLOADS[name]
    X, y = workload.data()
    warm_up(model_selection, workload, X, y)
    sklearn_seconds, expected, sklearn_refit_seconds = time_workload(
        model_selection, workload, X, y
    )
    row = {"name": name, "sklearn": sklearn_seconds}
    for column, exact in (("default", True), ("inexact", False)):
        warm_up(foldwise, workload, X, y, exact=exact)
        row[column], scores, refit = time_workload(foldwise, workload, X, y, exact=exact)
        row.setdefault(
            "no_refit", (sklearn_seconds - sklearn_refit_seconds) / (row[column] - refit)
        )
        row[f"{column}_scores"] = compare_scores(scores, expected, exact and workload.seeded)
    if dask_ml and workload.grid is not None and not workload.outer:
        row["dask_ml"] = time_dask_ml(workload, X, y)
    return row


def time_dask_ml(workload, X, y):
    try:
        from dask_ml import model_selection as library

        return f"{run_workload(library, workload, X, y)[0]:.2f}"
    except Exception as error:
        return type(error).__name__


def print_row(row):
    workload, sklearn_seconds = WORKLOADS[row["name"]], row["sklearn"]
    title = workload.title + (f" (first {workload.n_folds} folds)" if workload.n_folds else "")
    missed = " MISSED" if sklearn_seconds / row["default"] < workload.min_speedup else ""
    cells = [row["name"], title, f"{sklearn_seconds:.2f}", f"{workload.min_speedup:g}{missed}"]
    for column in ("default", "inexact"):
        cells += [
            f"{row[column]:.3f}",
            f"{sklearn_seconds / row[column]:.1f}x",
            row[f"{column}_scores"],
        ]
    print(
        "|",
        " | ".join([*cells, f"{row['no_refit']:.1f}x", row.get("dask_ml", "")]),
        "|",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["T", "E", "L"])
    parser.add_argument("--dask-ml", action="store_true", help="time dask-ml's searches too")
    parser.add_argument("--folds", type=int, help="use only the first folds, which lowers ratios")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    names = [name for name in WORKLOADS if {name, name[0]} & set(arguments.names)]
    if not DATA.is_dir():
        sys.exit(f"The tables are not in {DATA}. Set BENCH_DATA to their directory.")
    print("| | search | scikit-learn s | min ratio | s | ratio | scores ", end="")
    print("| exact=False s | ratio | scores | without refits | dask-ml s |\n" + "|---" * 12 + "|")
    rows = []
    for name in names:
        if arguments.folds:
            WORKLOADS[name] = replace(WORKLOADS[name], n_folds=arguments.folds)
        rows.append(measure_workload(name, arguments.dask_ml))
        print_row(rows[-1])
    for kind in sorted({name[0] for name in names}, reverse=True):
        default, inexact = (
            geometric_mean(row["sklearn"] / row[column] for row in rows if row["name"][0] == kind)
            for column in ("default", "inexact")
        )
        print(f"{kind}: geometric mean {default:.1f}x by default, {inexact:.1f}x with exact=False")
    sys.exit(any("DIFFER" in row["default_scores"] for row in rows))


if __name__ == "__main__":
    main()
