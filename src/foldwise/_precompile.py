"""Compiles every kernel into the package. The build runs `python -m foldwise._precompile`.

Each shortcut runs on a tiny fold, so the variants compiled are those that it calls.
"""

import os
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import is_regressor
from sklearn.ensemble import (
    AdaBoostRegressor,
    ExtraTreesRegressor,
    GradientBoostingRegressor,
    HistGradientBoostingClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC, LinearSVC

from foldwise._engine.protocol import UnsupportedError
from foldwise._jit import loader
from foldwise._jit.cache import get_object_code
from foldwise._jit.objects import PACKAGED_DIRECTORY, get_relative_path
from foldwise._jit.signature import Signature
from foldwise._shortcuts import check_store
from foldwise._shortcuts.ensemble.histogram.lightgbm_bins import FeatureBins
from foldwise._shortcuts.ensemble.histogram.lightgbm_data import (
    apply_bins,
    compute_labels,
    make_training_data,
)
from foldwise._shortcuts.ensemble.histogram.lightgbm_model import make_booster
from foldwise._shortcuts.ensemble.histogram.lightgbm_params import NativeParams
from foldwise._shortcuts.ensemble.histogram.lightgbm_run import NO_VALIDATION, LightGBMRun
from foldwise._shortcuts.ensemble.histogram.scikit_learn import SklearnRun
from foldwise._shortcuts.ensemble.histogram.xgboost_params import resolve_params
from foldwise._shortcuts.equivalence import make_check_inputs
from foldwise._shortcuts.pipeline.tokens import scan_texts
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._solvers import network_operations
from foldwise._solvers.coordinate_descent import minimize_l1_quadratic
from foldwise._solvers.smooth import SmoothData
from foldwise._tree import symmetric
from foldwise._tree.histogram.table import bin_features
from foldwise._tree.histogram.xgboost.booster import Booster, Problem
from foldwise._tree.histogram.xgboost.scan_order import arrange_slots
from foldwise._tree.histogram.xgboost.state import LOGISTIC
from foldwise._tree.rng import get_mt_state

_MAX_PROCESSES = 8


def _iter_examples() -> Iterator[Callable[[], object]]:
    """Yield calls that between them use every variant of every kernel, the slowest first."""
    for tree_class in (RandomForestRegressor, GradientBoostingRegressor):
        yield partial(_run_shortcut, tree_class(n_estimators=1, random_state=0), True)
    yield _run_xgboost_kernels
    yield _run_lightgbm_kernels
    yield _run_hist_gradient_boosting_kernel
    yield partial(_run_shortcut, ExtraTreesRegressor(1))
    yield _run_svm_kernels
    yield partial(_run_shortcut, RandomForestRegressor(1, criterion="absolute_error"))
    yield partial(_run_shortcut, AdaBoostRegressor(n_estimators=1, random_state=0), exact=True)
    yield partial(_run_shortcut, MLPRegressor(max_iter=1))
    for solver in ("lbfgs", "newton-cg", "liblinear", "saga"):
        yield partial(_run_shortcut, LogisticRegression(solver=solver, random_state=0))
    yield partial(_run_shortcut, LogisticRegression(solver="saga", l1_ratio=0.5, C=1e-7))
    yield partial(_run_shortcut, LinearSVC(dual=True))
    yield partial(_run_shortcut, LogisticRegression(solver="liblinear", l1_ratio=1, random_state=0))
    yield _run_symmetric_kernels
    yield _run_network_kernels
    yield _run_path_solver
    yield _run_lane_check
    yield partial(scan_texts, ["word"], 1)


def _run_xgboost_kernels() -> None:
    """XGBoost is not a build dependency, so this bypasses the shortcut."""
    X, ones = np.ones((1, 1)), np.ones(1, np.float32)
    table = bin_features(X, X, np.full(1, 2), np.arange(2))
    problem = Problem(table, partial(arrange_slots, table), LOGISTIC, ones, ones, ones)
    params = resolve_params({}) | {"max_row_draw": 0}
    booster = Booster(problem, params, get_mt_state(np.random.RandomState(0)))
    booster.add_rounds(1)
    booster.compute_probabilities(booster.margins)


def _run_hist_gradient_boosting_kernel() -> None:
    model, fold, _ = make_check_inputs(HistGradientBoostingClassifier(), 2)
    SklearnRun(model, fold).add_rounds(1)


def _run_lightgbm_kernels() -> None:
    """LightGBM is not a build dependency, so this defines the bins."""
    X, bins = np.eye(2)[:, :1], FeatureBins(0, 0, np.array([0.5, np.inf]), False, 0)
    labels = compute_labels(X[:, 0], None, None, False)
    data = make_training_data(apply_bins(X, X, [bins]), labels)
    trees, _ = LightGBMRun(data, NativeParams()).record_rounds(1, NO_VALIDATION)
    make_booster([trees], data, 1, 1).predict(X)


def _run_symmetric_kernels() -> None:
    codes, derivatives = np.zeros((1, 1), np.uint8), np.ones((2, 1, 1), np.float32)
    buffers, ones = symmetric.allocate_buffers(codes, 1, 17, 1, 1), np.ones(3, np.float32)
    search = derivatives, ones[:1], ones[:1], ones, np.zeros(1, np.uint32), 4, 0
    symmetric.find_splits(buffers, codes, *search, np.empty((1, 2), np.int32))
    outputs = np.empty((1, 2), np.float32), np.zeros((1, 1), np.float32)
    symmetric.add_leaf_values(buffers.leaves, buffers.sums, derivatives, 1.0, 1.0, 1.0, *outputs)


def _run_lane_check() -> bool:
    return SmoothData(np.eye(80)).supports_lanes


def _run_network_kernels() -> None:
    matrix, rows = np.zeros((6, 4), np.float32), np.arange(0)
    network_operations.embed_rows(matrix, matrix, rows, matrix, matrix)
    network_operations.compute_table_gradient(matrix, rows, matrix, matrix)
    network_operations.apply_activation(matrix, matrix[0], matrix)
    network_operations.apply_adamw_step(matrix, 0.0, 0.0, 0.0, 0.0)


def _run_path_solver() -> None:
    minimize_l1_quadratic(np.eye(1), np.zeros(1), np.zeros(1), np.zeros(1), 0.0)


def _run_svm_kernels() -> None:
    model, fold, context = make_check_inputs(SVC(probability=True), 2)
    sparse_fold = replace(fold, X=csr_array(fold.X), queries=(csr_array(fold.query),))
    for method in ("predict", "predict_proba"):
        context = replace(context, methods=frozenset({method}))
        with suppress(UnsupportedError):
            list(get_shortcuts(model.kind)[0].run([model], sparse_fold, context))


def _run_shortcut(estimator: Any, exact: bool = False, n_classes: int = 2) -> None:
    model, fold, context = make_check_inputs(estimator, n_classes)
    context = replace(context, exact=exact)
    if is_regressor(estimator):  # Fractional targets require scikit-learn's summation order.
        fold = replace(fold, y=fold.X[:, 0])
        context = replace(context, methods=frozenset({"predict"}))
    shortcut = next(shortcut for shortcut in get_shortcuts(model.kind) if not shortcut.is_joint)
    with suppress(UnsupportedError):  # It fails an equivalence check, so it will not be used.
        list(shortcut.run([model], fold, context))


def _list_used_kernels(example: Callable[[], object]) -> list[tuple[str, Signature]]:
    check_store.is_enabled = False  # The equivalence checks call kernels too.
    with warnings.catch_warnings(action="ignore"):
        example()
    return list(loader.engines)


def compile_kernels(output_directory: Path) -> None:
    """Replace the content of `output_directory` with the object code of every kernel."""
    with ProcessPoolExecutor(min(os.process_cpu_count() or 1, _MAX_PROCESSES)) as executor:
        kernels = set(chain.from_iterable(executor.map(_list_used_kernels, _iter_examples())))
    contents = {
        output_directory / get_relative_path(*key): get_object_code(*key).to_bytes()
        for key in kernels
    }
    for stale_path in set(output_directory.glob("*/*.bin")) - contents.keys():
        stale_path.unlink()
    for path, content in contents.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists() or path.read_bytes() != content:  # Other processes may be reading.
            path.write_bytes(content)


if __name__ == "__main__":
    compile_kernels(PACKAGED_DIRECTORY)
