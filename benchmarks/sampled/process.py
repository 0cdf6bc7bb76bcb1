"""Times one case with one library, and prints JSON: `python -m benchmarks.sampled.process`."""

import json
import sys
import warnings
from importlib import import_module
from itertools import islice
from statistics import median
from time import perf_counter

_REPEAT_BELOW_SECONDS = 1


def run_search(library, case, X, y):
    """Return the seconds of one search with its refit, and each split's test scores."""
    from sklearn.base import clone, is_classifier
    from sklearn.model_selection import check_cv

    cv = check_cv(case.cv, y, classifier=is_classifier(case.estimator))
    if case.n_folds:
        cv = list(islice(cv.split(X, y), case.n_folds))
    options = {"cv": cv, "scoring": case.scoring, "n_jobs": -1, **case.options}
    search_class = library.GridSearchCV
    if case.n_iter:
        search_class = library.RandomizedSearchCV
        options |= {"n_iter": case.n_iter, "random_state": 0}
    search = search_class(clone(case.estimator), case.space, **options)
    start_time = perf_counter()
    results = search.fit(X, y).cv_results_
    seconds = perf_counter() - start_time
    return seconds, [results[f"split{i}_test_score"].tolist() for i in range(search.n_splits_)]


def start_workers(case, X, y):
    """Make joblib's workers import the estimator, by fitting it to a few rows."""
    from sklearn.model_selection import KFold, cross_val_score

    start_time = perf_counter()
    cross_val_score(case.estimator, X[:80], y[:80], cv=KFold(4), n_jobs=-1)
    return perf_counter() - start_time


def main(library_name, case_name):
    if library_name == "intelex":
        import_module("sklearnex").patch_sklearn(verbose=False)  # before any estimator's import
    from benchmarks.sampled.cases import CASES
    from benchmarks.sampled.tables import load_table

    warnings.simplefilter("ignore")
    is_peer = library_name != "foldwise"
    library = import_module("sklearn.model_selection" if is_peer else "foldwise")
    case = CASES[case_name]
    X, y = load_table(case.table, case.row_count, case.encoding)
    first_seconds = start_workers(case, X, y) if is_peer else run_search(library, case, X, y)[0]
    seconds, scores = run_search(library, case, X, y)
    if seconds < _REPEAT_BELOW_SECONDS:
        seconds = median([seconds, *(run_search(library, case, X, y)[0] for _ in range(2))])
    print(json.dumps({"first_seconds": first_seconds, "seconds": seconds, "scores": scores}))


if __name__ == "__main__":
    main(*sys.argv[1:])
