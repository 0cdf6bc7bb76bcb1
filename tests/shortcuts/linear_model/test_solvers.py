"""The coefficients and iteration counts of each compiled solver, against scikit-learn's."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ParameterGrid
from sklearn.svm import LinearSVC

from foldwise._engine.fold import Fold, RunCancelled
from foldwise._shortcuts.linear_model.fitter import get_stopping_rule
from foldwise._shortcuts.registry import get_shortcuts
from foldwise._solvers import smooth
from foldwise._solvers.elementary import LibmMatches, check_against_libm, get_libm_matches
from foldwise._utils.keys import get_type_name
from tests.shortcuts.linear_model.helpers import draw_problem, make_sparse_dataset

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)
GRID = [{"C": [1e-3, 0.1, 1, 300]}, {"C": [20], "tol": [1e-2, 1e-5], "max_iter": [3, 25]}]
OPTIONS = st.fixed_dictionaries(
    {"fit_intercept": st.booleans(), "class_weight": st.sampled_from([None, "balanced", {1: 1.7}])}
)


def make_fitter(model, fold):
    shortcut = next(s for s in get_shortcuts(get_type_name(model)) if hasattr(s, "make_fitter"))
    return shortcut.make_fitter(model.get_params(), fold, True)


def assert_same_solutions(model, grid, X, y, weight=None, *, is_approximate=False):
    """Solve all of `grid` at once. Without `is_approximate`, the results must be bitwise equal."""
    models = [clone(model).set_params(random_state=3, **params) for params in ParameterGrid(grid)]
    fitter = make_fitter(models[0], Fold(X, y, (X,), weight))
    fitter.is_approximate = is_approximate
    keys = [(fitter.get_task(vars(model)), get_stopping_rule(vars(model))) for model in models]
    rules_by_task = {task: [rule for other, rule in keys if other == task] for task, _ in keys}
    solutions = fitter.iter_solutions(rules_by_task)
    results = {(task, rule): result for task, rules, result in solutions for rule in rules}
    for model, key in zip(models, keys, strict=True):
        model.fit(X.copy(), y, sample_weight=weight)
        actual = np.column_stack(fitter.split_coefs(results[key].coef))
        intercepts = np.broadcast_to(model.intercept_, len(model.coef_))
        expected = np.column_stack([model.coef_, intercepts])
        tolerance = 1e-10 * np.abs(expected).max() * is_approximate
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=repr(model))
        assert results[key].n_iter == np.max(model.n_iter_)


@pytest.mark.parametrize("solver", ["lbfgs", "newton-cg"])
@settings(max_examples=6)
@given(draw_problem(), OPTIONS)
def test_smooth_solvers(solver, problem, options):
    assert_same_solutions(LogisticRegression(solver=solver, max_iter=30, **options), GRID, *problem)


@settings(max_examples=8)
@given(st.integers(80, 83), st.integers(3, 11), st.booleans(), OPTIONS)
def test_lbfgs_with_shared_products(row_count, feature_count, is_sparse, options):
    X, y = make_sparse_dataset(row_count, 2, row_count, feature_count)
    X = X if is_sparse else (X.toarray() + 0.1) * np.geomspace(1, 300, feature_count)
    with mock.patch.object(smooth, "_MIN_LANE_CELLS", 0):
        assert_same_solutions(LogisticRegression(max_iter=20, **options), GRID, X, y)


def test_shared_products_require_numpy_rounding(monkeypatch):
    def multiply_sequentially(X, last_rows, source, scores, out):
        X = X.reshape(300, 20)
        scores[:] = (sparse.csr_array(X) @ source.reshape(20, -1)).ravel()
        out[:] = (sparse.csr_array(X.T) @ scores.reshape(300, -1)).ravel()

    monkeypatch.setattr(smooth, "multiply_both_ways", multiply_sequentially)
    assert not smooth.SmoothData(np.random.default_rng(0).normal(size=(300, 20))).supports_lanes


@pytest.mark.parametrize("scale", [1e-17, 1e-3, 1, 30, 800])
def test_vectorized_functions_match_libm(scale):
    """A function that passes the check at startup must match on other arguments too."""
    values = np.random.default_rng(0).uniform(-scale, scale, 200_000)
    matches_exp, matches_log1p = check_against_libm(values, *np.empty((2, len(values))))
    assert matches_exp or not get_libm_matches().exp
    assert matches_log1p or not get_libm_matches().log1p


def test_scalar_functions(monkeypatch):
    monkeypatch.setattr(smooth, "get_libm_matches", lambda: LibmMatches(False, False))
    assert_same_solutions(LogisticRegression(), {"C": [10]}, *make_sparse_dataset(0, 2, 50, 9))


def test_lbfgs_stalls_with_zero_tol():
    X, y = load_breast_cancer(return_X_y=True)
    model = LogisticRegression(tol=0, max_iter=1000)
    assert_same_solutions(model, {"C": [1e-6, 1, np.inf]}, X[::4, 2:5], y[::4])


@pytest.mark.parametrize("l1_ratio", [0, 1])
@settings(max_examples=8)
@given(draw_problem([2]), OPTIONS, st.sampled_from([1, 7.5]))
def test_liblinear_logistic(l1_ratio, problem, options, scaling):
    model = LogisticRegression(solver="liblinear", l1_ratio=l1_ratio, intercept_scaling=scaling)
    assert_same_solutions(model.set_params(**options), GRID, *problem)


@pytest.mark.parametrize("density", [0.15, 1])
def test_l1_liblinear_with_hessian(density):
    X, y = make_classification(200, 12, n_informative=8, n_redundant=0, shift=1, random_state=0)
    X *= np.random.default_rng(0).random((len(X), 1)) < density
    model = LogisticRegression(solver="liblinear", l1_ratio=1)
    assert_same_solutions(model, GRID, X, y, is_approximate=True)


@pytest.mark.parametrize(
    ("loss", "dual"), [("squared_hinge", False), ("squared_hinge", True), ("hinge", True)]
)
@settings(max_examples=6)
@given(draw_problem((2, 3, 5)), OPTIONS)
def test_linear_svc(loss, dual, problem, options):
    assert_same_solutions(LinearSVC(loss=loss, dual=dual, max_iter=200, **options), GRID, *problem)


@pytest.mark.parametrize(("solver", "l1_ratio"), [("sag", 0), ("saga", 0), ("saga", 0.6)])
@settings(max_examples=6)
@given(draw_problem((2, 3)), OPTIONS)
def test_sag(solver, l1_ratio, problem, options):
    model = LogisticRegression(solver=solver, l1_ratio=l1_ratio, max_iter=8, **options)
    assert_same_solutions(model, GRID, *problem)


@settings(max_examples=10)
@given(draw_problem((2, 3)), st.sampled_from([0.02, 0.5, 1]))
def test_saga_with_fast_kernels(problem, l1_ratio):
    model = LogisticRegression(solver="saga", l1_ratio=l1_ratio, max_iter=8)
    assert_same_solutions(model, GRID, *problem[:2], is_approximate=True)


def test_cancellation():
    X, y = make_sparse_dataset(0, 2, 40, 10)
    fold, model = Fold(X, y, (X,)), LogisticRegression()
    fold.stop_event.set()
    with pytest.raises(RunCancelled):
        make_fitter(model, fold).fit_model(model.get_params())
