"""Compares the compiled histogram booster with the libraries that it reproduces.

python -m benchmarks.boosters equality [--count 2000] [--seed 0] [LIBRARY ...]
python -m benchmarks.boosters scaling [--rows 1000 10000 ...] [LIBRARY ...]
"""

import argparse
import json
import resource
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import foldwise
from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._utils.keys import get_type_name

type Distribution = Sequence[Any] | Callable[[np.random.Generator], Any]


class Library(NamedTuple):
    class_prefix: str  # "Classifier" or "Regressor" completes the import path
    size_parameter: str
    fixed_params: Mapping[str, Any]
    space: Mapping[str, Distribution]  # A configuration sets about a third of these.
    accepts_sparse: bool = True


def _make_log_uniform(low: float, high: float) -> Distribution:
    return lambda rng: float(np.exp(rng.uniform(np.log(low), np.log(high))))


_FRACTIONS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9)
LIBRARIES = {
    "xgboost": Library(
        "xgboost:XGB",
        "n_estimators",
        {"n_jobs": 1},
        {
            "learning_rate": _make_log_uniform(0.01, 1.2),
            "max_depth": (0, 1, 2, 3, 4, 8, 12, 20),
            "max_leaves": (1, 2, 5, 12, 31, 300),
            "grow_policy": ("lossguide",),
            "min_child_weight": (0, 0, 0.001, 0.3, 2, 5),
            "gamma": _make_log_uniform(1e-6, 3),
            "reg_alpha": _make_log_uniform(1e-6, 5),
            "reg_lambda": (0, 0, 1e-5, 0.1, 1.7, 30),
            "max_delta_step": (0.1, 0.7, 2),
            "subsample": _FRACTIONS,
            "colsample_bytree": _FRACTIONS,
            "colsample_bylevel": _FRACTIONS,
            "colsample_bynode": _FRACTIONS,
            "scale_pos_weight": _make_log_uniform(0.2, 20),
            "max_bin": (2, 5, 32, 1000),
            "random_state": lambda rng: int(rng.integers(2**34)),
        },
    ),
    "lightgbm": Library(
        "lightgbm:LGBM",
        "n_estimators",
        {"n_jobs": 1, "verbosity": -1},
        {
            "learning_rate": _make_log_uniform(0.01, 1.2),
            "num_leaves": (2, 5, 12, 63, 300),
            "max_depth": (1, 2, 3, 4, 8, 12),
            "min_child_samples": (0, 1, 2, 5, 10, 50),
            "min_child_weight": (0, 1e-5, 0.01, 0.3, 5),
            "min_split_gain": _make_log_uniform(1e-6, 3),
            "reg_alpha": _make_log_uniform(1e-6, 5),
            "reg_lambda": _make_log_uniform(1e-6, 30),
            "subsample": _FRACTIONS,
            "subsample_freq": (1, 1, 3),
            "bagging_freq": (1, 5),
            "colsample_bytree": _FRACTIONS,
            "scale_pos_weight": _make_log_uniform(0.2, 20),
            "class_weight": ("balanced",),
            "max_bin": (2, 5, 32, 1000),
            "subsample_for_bin": (100, 200_000, 200_000),
            "random_state": lambda rng: int(rng.integers(2**31)),
        },
    ),
    "scikit-learn": Library(
        "sklearn.ensemble:HistGradientBoosting",
        "max_iter",
        {"random_state": 0},
        {
            "learning_rate": _make_log_uniform(0.01, 1.2),
            "max_leaf_nodes": (None, 2, 5, 12, 63),
            "max_depth": (1, 2, 3, 4, 8, 12),
            "min_samples_leaf": (1, 2, 5, 10, 50),
            "l2_regularization": _make_log_uniform(1e-6, 30),
            "max_features": _FRACTIONS,
            "max_bins": (2, 5, 32, 200),
            "early_stopping": (True,),
            "validation_fraction": (None, 0.2, 12),
            "n_iter_no_change": (1, 3, 20),
            "tol": (0, 1e-3),
            "random_state": lambda rng: int(rng.integers(2**32)),
        },
        accepts_sparse=False,
    ),
}


def _make_estimator(library: Library, is_classifier: bool, **params: Any) -> Any:
    suffix = "Classifier" if is_classifier else "Regressor"
    return resolve_name(library.class_prefix + suffix)(**{**library.fixed_params, **params})


def _draw_columns(rng: np.random.Generator, n_rows: int) -> np.ndarray:
    """Draw a continuous, a rounded, a mostly zero, or a one-hot encoded variable."""
    values = rng.normal(size=(n_rows, 1))
    match rng.integers(4):
        case 0:
            return values
        case 1:
            return np.round(values * rng.choice([0.1, 1, 5]))
        case 2:
            return values * (rng.random((n_rows, 1)) < rng.choice([0.03, 0.3]))
    n_categories = rng.integers(2, 9)
    return np.eye(n_categories)[rng.integers(n_categories, size=n_rows)]


def _draw_fold(rng: np.random.Generator, n_classes: int, accepts_sparse: bool) -> Fold:
    n_train = int(np.exp(rng.uniform(np.log(30), np.log(1500))))
    X: Any = np.hstack([_draw_columns(rng, n_train + 100) for _ in range(rng.integers(1, 9))])
    y = X @ rng.normal(size=X.shape[1]) + rng.choice([0.01, 1]) * rng.normal(size=len(X))
    y = y[:n_train].argsort().argsort() * n_classes // n_train if n_classes else y[:n_train]
    if rng.random() < 0.3:
        X[rng.random(X.shape) < rng.choice([0, 0.02, 0.3], X.shape[1])] = np.nan
    if accepts_sparse and rng.random() < 0.2:
        X = sparse.csr_matrix(X)
    weights = [None, None, None, rng.integers(4, size=n_train), rng.lognormal(size=n_train)]
    return Fold(X[:n_train], y, (X[n_train:],), weights[rng.integers(len(weights))])


def _draw_params(rng: np.random.Generator, library: Library) -> dict[str, Any]:
    params = {
        name: values(rng) if callable(values) else values[rng.integers(len(values))]
        for name, values in library.space.items()
        if rng.random() < 1 / 3
    }
    size = rng.choice([3, 20, 100, 400], p=[0.2, 0.5, 0.25, 0.05])
    return params | {library.size_parameter: int(size)}


def compare_configuration(library: Library, seed: int) -> str:
    """Return "equal", "different", or the reason why the kernel declined the configuration."""
    rng = np.random.default_rng(seed)
    n_classes = int(rng.choice([0, 0, 2, 2, 3, 4]))
    fold = _draw_fold(rng, n_classes, library.accepts_sparse)
    estimator = _make_estimator(library, n_classes > 0, **_draw_params(rng, library))
    methods = frozenset({"predict", "predict_proba"} if n_classes else {"predict"})
    n_train, n_features = fold.X.shape
    is_weighted = fold.sample_weight is not None
    context = ShortcutContext(True, methods, is_weighted, n_train, 100, n_features, 1)
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params(deep=False))
    shortcut = get_shortcuts(model.kind)[0]
    try:
        shortcut.get_group_key(model, context)
        (batch,) = shortcut.run([model], fold, context)
    except (UnsupportedError, ValueError) as error:  # The library may reject a configuration.
        return str(error)[:60]
    if not isinstance(batch, BatchPredictions):
        return batch.reason
    fitted = clone(estimator).fit(fold.X, fold.y, sample_weight=fold.sample_weight)
    is_equal = all(
        np.array_equal(batch.outputs[method][0], getattr(fitted, method)(fold.query))
        for method in methods
    )
    return "equal" if is_equal else "different"


def check_equality(name: str, seeds: range) -> bool:
    """Print how many random configurations ran in the kernel, and return whether all are equal."""
    outcomes = {seed: compare_configuration(LIBRARIES[name], seed) for seed in seeds}
    counts = Counter(outcomes.values())
    n_compiled = counts.pop("equal", 0) + counts.pop("different", 0)
    different_seeds = [seed for seed, outcome in outcomes.items() if outcome == "different"]
    result = {"library": name, "configurations": len(seeds), "ran_in_kernel": n_compiled}
    result |= {"different": len(different_seeds), "different_seeds": different_seeds[:20]}
    print(json.dumps(result | {"declined": counts}), flush=True)
    return not different_seeds


def _make_table(kind: str, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return 20 numeric columns, or 3 numeric and 44 one-hot ones, and a binary target."""
    rng = np.random.default_rng(0)
    parts = [rng.standard_normal((n_rows, 20 if kind == "numeric" else 3), np.float32)]
    for size in () if kind == "numeric" else (2, 2, 3, 3, 4, 4, 6, 8, 12):
        categories = rng.choice(size, n_rows, p=rng.dirichlet(np.full(size, 2)))
        parts.append(np.eye(size, dtype=np.float32)[categories])
    X = np.hstack(parts)
    signal = X @ rng.standard_normal(X.shape[1], np.float32) / 2 + X[:, 0] * X[:, 1]
    return X, (signal + rng.logistic(size=n_rows) > np.median(signal)).astype(int)


def _measure_search(name: str, kind: str, n_rows: int, uses_foldwise: bool) -> dict[str, Any]:
    """Run one search, without a refit. The peak memory is that of this process."""
    library = LIBRARIES[name]
    n_trees = int(np.clip(3 * 10**6 // n_rows, 6, 100))
    grid = {library.size_parameter: [n_trees // 2, n_trees], "max_depth": [3, 6]}
    search = (foldwise if uses_foldwise else model_selection).GridSearchCV(
        _make_estimator(library, True, learning_rate=0.1),
        grid,
        scoring="neg_log_loss",
        cv=model_selection.ShuffleSplit(3 if n_rows <= 10**4 else 1, test_size=0.2, random_state=0),
        refit=False,
    )
    with threadpool_limits(1):
        clone(search).fit(*_make_table(kind, 200))  # loads modules and compiled code
        X, y = _make_table(kind, n_rows)
        start = time.process_time()
        search.fit(X, y)
    return {
        "seconds": time.process_time() - start,
        "peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        "scores": search.cv_results_["mean_test_score"],
    }


def measure_scaling(name: str, row_counts: Sequence[int]) -> bool:
    """Print CPU time on one thread, and peak memory. Return whether all scores are equal."""
    all_equal = True
    peak_units_per_megabyte = 2**20 if sys.platform == "darwin" else 2**10
    for kind in ("numeric", "one-hot"):
        # Peak memory never decreases, so each side has its own process, and sizes ascend.
        sides = []
        for uses_foldwise in (False, True):
            with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                arguments = [(name, kind, n_rows, uses_foldwise) for n_rows in row_counts]
                sides.append(list(executor.map(_measure_search, *zip(*arguments, strict=True))))
        for n_rows, expected, actual in zip(row_counts, *sides, strict=True):
            is_equal = np.allclose(actual["scores"], expected["scores"], rtol=1e-9, atol=0)
            result = {"library": name, "table": kind, "rows": n_rows, "equal": is_equal}
            for label, side in (("library", expected), ("foldwise", actual)):
                result[f"{label}_seconds"] = round(side["seconds"], 3)
                result[f"{label}_peak_mb"] = side["peak"] // peak_units_per_megabyte
            result["speedup"] = round(expected["seconds"] / actual["seconds"], 1)
            print(json.dumps(result), flush=True)
            all_equal &= is_equal
    return all_equal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(dest="command", required=True)
    equality, scaling = subparsers.add_parser("equality"), subparsers.add_parser("scaling")
    for subparser in (equality, scaling):
        subparser.add_argument("libraries", nargs="*", choices=list(LIBRARIES))
    equality.add_argument("--count", type=int, default=2000)
    equality.add_argument("--seed", type=int, default=0, help="the first configuration's seed")
    scaling.add_argument("--rows", type=int, nargs="+", default=[10**3, 10**4, 10**5, 10**6])
    options = parser.parse_args()
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        results = [
            check_equality(name, range(options.seed, options.seed + options.count))
            if options.command == "equality"
            else measure_scaling(name, sorted(options.rows))
            for name in options.libraries or LIBRARIES
        ]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
