import tracemalloc
from threading import Event

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.svm import SVC, SVR, NuSVC, NuSVR

from foldwise._engine.fold import Fold, RunCancelled
from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.svm import decisions
from foldwise._shortcuts.svm import trainer as svm_trainer
from foldwise._shortcuts.svm.shared_kernel import SharedKernelShortcut
from foldwise._shortcuts.svm.shortcuts import CompiledSVMShortcut
from foldwise._solvers.problem import EPS
from foldwise._solvers.svm_kernel import (
    EXP_FLOOR,
    POLY,
    RBF,
    SIGMOID,
    SVMKernel,
    apply_kernel,
    compute_libsvm_value,
)
from tests.support import assert_same_search, draw_dataset

NAME = CompiledSVMShortcut.name
KERNELS = st.sampled_from(
    [
        {"kernel": "rbf"},
        {"kernel": "rbf", "gamma": 30.0},
        {"kernel": "linear"},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": "poly", "gamma": "auto"},
        {"kernel": "sigmoid", "coef0": -0.5},
    ]
)
C_GRID = {"C": [20, 0.01, 1, 5, -1]}


@pytest.fixture(autouse=True, scope="module")
def compile_solver():
    CompiledSVMShortcut().warm_up()


def convert_input(X, is_sparse):
    return sparse.csr_matrix(np.where(X > -0.3, X, 0)) if is_sparse else X


@settings(max_examples=10)
@given(draw_dataset(), KERNELS, st.booleans(), st.sampled_from([None, "balanced"]), st.booleans())
def test_classification(dataset, kernel, is_sparse, class_weight, break_ties):
    X, y = convert_input(dataset[0], is_sparse), dataset[1].astype(str)
    model = SVC(class_weight=class_weight, break_ties=break_ties, **kernel)
    assert_same_search(model, C_GRID, X, y, shortcut=NAME, return_train_score=True)


@settings(max_examples=10)
@given(draw_dataset("binary"), KERNELS, st.booleans(), st.booleans())
def test_decision_values(dataset, kernel, is_sparse, weighted):
    X, y = convert_input(dataset[0], is_sparse), dataset[1]
    weights = {"sample_weight": np.arange(len(y)) % 3 + 0.1} if weighted else None
    model = SVC(**kernel)
    assert_same_search(model, C_GRID, X, y, shortcut=NAME, fit_params=weights, scoring="roc_auc")


@settings(max_examples=10)
@given(draw_dataset("regression"), KERNELS, st.booleans())
def test_regression(dataset, kernel, is_sparse):
    grid = {"C": [0.1, 10], "epsilon": [0, 0.5, 100]}
    assert_same_search(
        SVR(**kernel), grid, convert_input(dataset[0], is_sparse), dataset[1], shortcut=NAME
    )


@settings(max_examples=10)
@given(draw_dataset("binary"), KERNELS, st.booleans(), st.sampled_from([2, 3]))
def test_probabilities(dataset, kernel, is_sparse, n_classes):
    X, y = convert_input(dataset[0], is_sparse), dataset[1].copy()
    y[::4] = n_classes - 1
    model = SVC(probability=True, class_weight="balanced", **kernel)
    grid = {"C": [20, 0.01, 50], "random_state": [0, 1]}
    scoring = ["accuracy", "neg_log_loss"]
    search = assert_same_search(model, grid, X, y, shortcut=NAME, scoring=scoring, cv=2)
    assert search.plan_.served == {NAME: 12}


@pytest.mark.parametrize("is_sparse", [False, True])
def test_products_shared_between_kernels(is_sparse):
    X, y = make_classification(90, 300, n_informative=6, n_classes=3, random_state=0)
    grid = {"kernel": ["linear", "rbf", "sigmoid"], "decision_function_shape": ["ovo", "ovr"]}
    assert_same_search(SVC(), grid, convert_input(X, is_sparse), y, shortcut=NAME)


@pytest.mark.parametrize("shrinking", [True, False])
def test_unscaled_data_many_iterations(shrinking):
    X, y = load_breast_cancer(return_X_y=True)
    grid = {"kernel": ["linear", "rbf", "poly"], "C": [1, 1e4], "max_iter": [7, 5000]}
    assert_same_search(SVC(shrinking=shrinking), grid, X, y, shortcut=NAME, scoring="roc_auc")


def test_kernel_cache_eviction(monkeypatch):
    monkeypatch.setattr(svm_trainer, "CACHE_BYTES", 5000)
    monkeypatch.setattr(svm_trainer, "OPERATIONS_PER_CALL", 2000)
    monkeypatch.setattr(svm_trainer, "_ACTIVE_CELLS", 0)
    X, y = make_classification(200, 70, n_informative=6, n_classes=3, random_state=0)
    for data in (X, convert_input(X, True)):
        assert_same_search(SVC(), C_GRID, data, y, shortcut=NAME, scoring="top_k_accuracy")


def test_fit_cancellation():
    rng = np.random.default_rng(0)
    X, y = rng.normal(100, 1, size=(200, 2)), rng.integers(2, size=200)
    estimator, stop = SVC(kernel="poly", gamma=1.0, C=1e6), Event()
    stop.set()
    model = CandidateModel(estimator, "sklearn.SVC", estimator.get_params())
    context = ShortcutContext(True, frozenset({"predict"}), False, 200, 200, 2, 1)
    with pytest.raises(RunCancelled):
        next(CompiledSVMShortcut().run([model], Fold(X, y, (X,), stop_event=stop), context))


@settings(max_examples=10)
@given(draw_dataset("binary"), KERNELS, st.booleans())
def test_shared_kernel(dataset, kernel, is_sparse):
    X, y = convert_input(dataset[0], is_sparse), dataset[1]
    options = {"shortcut": SharedKernelShortcut.name, "cv": 2}
    model = NuSVC(probability=True, random_state=0, class_weight="balanced", **kernel)
    assert_same_search(model, {"nu": [0.5, 0.6, 0.7]}, X, y, scoring="neg_log_loss", **options)
    assert_same_search(NuSVC(**kernel), {"nu": [0.5, 0.6, 0.7, 1.0]}, X, y, **options)
    assert_same_search(NuSVR(**kernel), {"nu": [0.5, 0.6, 0.7]}, X, y, **options)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_query_blocks(n_classes, monkeypatch):
    monkeypatch.setattr(decisions, "_MAX_DECISION_CELLS", 50)
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(150, 3)).astype(float), np.arange(150) % n_classes
    scoring = ["accuracy", "roc_auc" if n_classes == 2 else "top_k_accuracy"]
    options = {"scoring": scoring, "return_train_score": True, "shortcut": NAME}
    assert_same_search(SVC(), {"C": [0.5, 5], "break_ties": [False, True]}, X, y, **options)


def test_peak_memory_many_classes():
    rng = np.random.default_rng(0)
    y = np.arange(480) % 120
    X, query = rng.normal(size=(480, 4)), rng.normal(size=(1500, 4))
    context = ShortcutContext(True, frozenset({"predict"}), False, len(X), len(query), 4, 1)
    model = CandidateModel(SVC(), "sklearn.SVC", SVC().get_params())
    tracemalloc.start()
    try:
        [predictions] = CompiledSVMShortcut().run([model], Fold(X, y, (query,)), context)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8 * len(query) * (120 * 119 // 2) / 2  # half of all pairwise decisions
    np.testing.assert_array_equal(predictions.outputs["predict"][0], SVC().fit(X, y).predict(query))


@pytest.mark.parametrize(("kind", "degree"), [(RBF, 1), (SIGMOID, 1), (POLY, 1), (POLY, 23)])
@pytest.mark.parametrize("gamma", [1e-6, 0.3, 400.0])
def test_kernel_values_within_error_bound(kind, degree, gamma):
    kernel = SVMKernel(kind, gamma, 0.0, degree)
    X = np.random.default_rng(0).normal(size=(30, 2))
    values, sq_norms = X @ X.T, (X * X).sum(axis=1)
    arguments = ((X[:, None] - X) ** 2).sum(axis=2) if kind == RBF else values
    expected = np.vectorize(lambda argument: compute_libsvm_value(kernel, argument))(arguments)
    apply_kernel(kernel, values, sq_norms, sq_norms)
    bound = 4 * EPS * kernel.compute_error_bound(sq_norms, sq_norms.max())[:, None]
    assert (abs(values - expected) <= bound * (expected if kind == RBF else 1) + EXP_FLOOR).all()
