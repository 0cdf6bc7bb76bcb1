import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection
from sklearn.datasets import load_breast_cancer, load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

import foldwise as fw
from foldwise._shortcuts.linear_model.logistic import LogisticPathShortcut, LogisticShortcut
from tests.shortcuts.linear_model.helpers import make_sparse_dataset
from tests.support import assert_same_search, draw_dataset

NAME = LogisticShortcut.name
SCORING = ["accuracy", "neg_log_loss"]
CLASS_WEIGHTS = st.sampled_from([None, "balanced", {0: 2.5}])
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(autouse=True, scope="module")
def compile_solvers():
    LogisticShortcut().warm_up()


def make_fit_params(y, weighted):
    return {"sample_weight": np.arange(len(y)) % 3 + 0.3} if weighted else None


@settings(max_examples=10)
@given(draw_dataset(float32=False), CLASS_WEIGHTS, st.booleans(), st.booleans(), st.booleans())
def test_lbfgs(dataset, class_weight, weighted, fit_intercept, is_sparse):
    X, y = dataset
    X = sparse.csr_matrix(X) if is_sparse else X
    model = LogisticRegression(class_weight=class_weight, fit_intercept=fit_intercept)
    options = {
        "cv": 2,
        "shortcut": NAME,
        "scoring": SCORING,
        "fit_params": make_fit_params(y, weighted),
    }
    assert_same_search(model, {"C": [0.01, 10, np.inf, -1]}, X, y, **options)


@settings(max_examples=10)
@given(
    draw_dataset(float32=False),
    CLASS_WEIGHTS,
    st.booleans(),
    st.booleans(),
    st.booleans(),
)
def test_newton_cg(dataset, class_weight, weighted, fit_intercept, is_sparse):
    X, y = dataset
    X = sparse.csr_matrix(X) if is_sparse else X
    model = LogisticRegression(
        solver="newton-cg", class_weight=class_weight, fit_intercept=fit_intercept
    )
    options = {
        "cv": 2,
        "shortcut": NAME,
        "scoring": SCORING,
        "fit_params": make_fit_params(y, weighted),
    }
    assert_same_search(model, {"C": [0.01, 10, np.inf]}, X, y, **options)


@settings(max_examples=10)
@given(
    draw_dataset("binary"), st.sampled_from([1, 7.5]), st.booleans(), st.booleans(), st.booleans()
)
def test_liblinear(dataset, scaling, weighted, fit_intercept, is_sparse):
    X, y = dataset
    X = sparse.csr_matrix(X) if is_sparse else X
    weighted &= X.dtype == np.float64
    model = LogisticRegression(
        solver="liblinear",
        intercept_scaling=scaling,
        fit_intercept=fit_intercept,
        class_weight="balanced" if weighted else None,
        random_state=5,
    )
    grid = {"C": [0.01, 1, 300], "l1_ratio": [0, 1]}
    options = {
        "cv": 2,
        "scoring": [*SCORING, "roc_auc"],
        "fit_params": make_fit_params(y, weighted),
    }
    assert_same_search(model, grid, X, y, shortcut=NAME, **options)


@settings(max_examples=10)
@given(draw_dataset(float32=False), st.booleans())
def test_stochastic_solvers(dataset, fit_intercept):
    X, y = dataset
    grid = [{"solver": ["sag"]}, {"solver": ["saga"], "l1_ratio": [0, 0.4, 1]}]
    grid = [{**subgrid, "C": [1e-3, 5]} for subgrid in grid]
    model = LogisticRegression(fit_intercept=fit_intercept, random_state=2, max_iter=40)
    assert_same_search(model, grid, X, y.astype(str), cv=2, shortcut=NAME, scoring=SCORING)


def test_unconverged_fits_and_invalid_pairs():
    X, y = load_breast_cancer(return_X_y=True)
    grid = {
        "solver": ["lbfgs", "newton-cg", "liblinear", "saga"],
        "l1_ratio": [0, 0.5, 1],
        "C": [0.1, 100, np.inf],
    }
    model = LogisticRegression(random_state=0, max_iter=30)
    assert_same_search(model, grid, X, y, shortcut=NAME, scoring=SCORING, return_train_score=True)
    with pytest.warns(ConvergenceWarning):
        fw.cross_val_score(model, X, y)


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg", "liblinear", "saga"])
def test_wide_sparse_input(solver):
    X, y = make_sparse_dataset(0, 2, 90, 300)
    grid = {"C": [3, 300], "l1_ratio": [0, 1] if solver in ("liblinear", "saga") else [0]}
    model = LogisticRegression(solver=solver, class_weight="balanced", random_state=0, max_iter=20)
    search = assert_same_search(model, grid, X, y, cv=2, scoring=[*SCORING, "roc_auc"])
    assert search.plan_.served[NAME] >= 4


def test_unseeded_liblinear_converges_to_same_optimum():
    X, y = make_classification(200, 8, n_redundant=0, random_state=0)
    model = LogisticRegression(solver="liblinear", l1_ratio=1, tol=1e-8)
    options = {"cv": 2, "scoring": "neg_log_loss", "refit": False}
    actual, expected = (
        module.GridSearchCV(model, {"C": [0.1, 10]}, **options).fit(X, y)
        for module in (fw, model_selection)
    )
    assert actual.plan_.served[NAME] == 4
    scores = [search.cv_results_["mean_test_score"] for search in (actual, expected)]
    np.testing.assert_allclose(*scores, rtol=1e-5)


@pytest.mark.parametrize("solver", ["liblinear", "saga"])
def test_rejected_sparse_indices(solver):
    X, y = make_sparse_dataset(0, 2, 40, 10)
    X = sparse.csr_array((X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64)), X.shape)
    assert_same_search(LogisticRegression(), {"solver": [solver, "lbfgs"]}, X, y, shortcut=NAME)


def test_multiclass_unconverged():
    model, grid = LogisticRegression(max_iter=200), {"C": [0.001, 0.01, 0.1, 1]}
    assert_same_search(model, grid, *load_wine(return_X_y=True), shortcut=NAME, scoring=SCORING)


def test_penalty_parameters_by_version():
    X, y = make_classification(80, 5, random_state=0)
    if "alpha" in LogisticRegression().get_params():
        grid = {"alpha": [0, 0.3, 1], "C": ["deprecated", 3.0], "l1_ratio": [0, 1]}
    else:
        grid = {
            "penalty": ["l1", "l2", "elasticnet", None],
            "l1_ratio": [None, 0.5],
            "C": [3, 0.1],
        }
    grid["solver"] = ["lbfgs", "liblinear", "saga"]
    model = LogisticRegression(random_state=0)
    assert_same_search(model, grid, X, y, shortcut=NAME, scoring=SCORING)


def run_inexact_and_reference(model, grid, X, y):
    options = {"cv": 3, "scoring": "neg_log_loss", "refit": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        search = fw.GridSearchCV(model, grid, exact=False, **options).fit(X, y)
        reference = model_selection.GridSearchCV(model, grid, **options).fit(X, y)
    return search, search.cv_results_["mean_test_score"], reference.cv_results_["mean_test_score"]


@pytest.mark.parametrize(
    ("options", "n_classes"),
    [
        ({"solver": "lbfgs", "class_weight": "balanced"}, 3),
        ({"solver": "newton-cholesky", "fit_intercept": False}, 2),
        ({"solver": "liblinear", "intercept_scaling": 0.3}, 2),
        ({"solver": "liblinear", "l1_ratio": 1}, 2),
        ({"solver": "saga", "l1_ratio": 0.5}, 3),
    ],
)
def test_path_matches_solver_optimum(options, n_classes):
    class_fractions = [0.6, 0.25, 0.15][-n_classes:]
    X, y = make_classification(
        300,
        6,
        n_informative=4,
        n_redundant=0,
        n_classes=n_classes,
        weights=class_fractions[:-1],
        random_state=1,
    )
    model = LogisticRegression(tol=1e-7, max_iter=20_000, random_state=0, **options)
    search, actual, expected = run_inexact_and_reference(model, {"C": [0.1, 10, 0.3, 1]}, X, y)
    assert search.plan_.served[LogisticPathShortcut.name] == 12
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize("solver", ["lbfgs", "saga"])
def test_path_matches_unconverged_solver(solver):
    model = LogisticRegression(solver=solver, random_state=0)
    _, actual, expected = run_inexact_and_reference(
        model, {"C": [0.1, 1, 10]}, *load_wine(return_X_y=True)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
