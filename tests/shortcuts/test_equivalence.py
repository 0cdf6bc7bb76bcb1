import math

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

import foldwise as fw
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts import equivalence
from foldwise._shortcuts.ensemble.compiled import arithmetic
from foldwise._shortcuts.ensemble.compiled.arithmetic import require_equal_impurities
from foldwise._shortcuts.linear_model.logistic import LogisticShortcut
from foldwise._solvers import smooth
from foldwise._tree import criteria, state
from tests.support import assert_same_search


@pytest.fixture(autouse=True)
def reset_check_results(monkeypatch):
    monkeypatch.setattr(equivalence, "_check_results", {})


def test_mismatched_solver_declined(monkeypatch):
    monkeypatch.setattr(smooth, "EPS", 1e-3)  # L-BFGS now stops early
    with pytest.raises(UnsupportedError, match="does not match"):
        LogisticShortcut().warm_up()
    search = assert_same_search(LogisticRegression(), {"C": [1, 10]}, *load_iris(return_X_y=True))
    assert not search.plan_.served.get(LogisticShortcut.name)


@pytest.mark.parametrize("fused_criterion", [state.ENTROPY, state.SQUARED])
def test_impurity_fma_detected(fused_criterion, monkeypatch):
    compute_unfused = criteria.compute_impurity

    def compute_fused(criterion, sums, weight, sq_sum):
        if criterion != fused_criterion:
            return compute_unfused(criterion, sums, weight, sq_sum)
        if criterion == state.SQUARED:
            return math.fma(-sums[0] / weight, sums[0] / weight, sq_sum / weight)
        entropy = 0.0
        for fraction in sums[sums > 0] / weight:
            entropy = math.fma(-fraction, math.log(fraction) / math.log(2), entropy)
        return entropy

    require_equal_impurities()
    monkeypatch.setattr(equivalence, "_check_results", {})
    monkeypatch.setattr(arithmetic, "compute_impurity", compute_fused)
    with pytest.raises(UnsupportedError, match="does not match"):
        require_equal_impurities()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "attribute", "shortcut"),
    [
        (SVC(), "dual_coef_", "compiled SVM"),
        (LogisticRegression(solver="liblinear", random_state=0), "coef_", LogisticShortcut.name),
    ],
)
def test_coefficient_mismatch_declined_only_if_exact(estimator, attribute, shortcut, monkeypatch):
    original_fit = type(estimator).fit

    def fit_with_rounding_error(self, *arguments):
        original_fit(self, *arguments)
        setattr(self, attribute, np.nextafter(getattr(self, attribute), np.inf))
        return self

    monkeypatch.setattr(type(estimator), "fit", fit_with_rounding_error)
    X, y = load_iris(return_X_y=True)
    for exact, expected_count in ((True, 0), (False, 4)):
        search = fw.GridSearchCV(estimator, {"C": [1, 10]}, cv=2, exact=exact).fit(X, y == 1)
        assert search.plan_.served.get(shortcut, 0) == expected_count
