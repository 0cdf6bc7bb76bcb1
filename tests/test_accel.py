"""Tests of `foldwise.accel`. `benchmarks/accel_suite.py` runs scikit-learn's own tests under it."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn import model_selection
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.feature_selection import (
    RFECV,
    SelectKBest,
    SequentialFeatureSelector,
    mutual_info_classif,
)
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    KFold,
    TunedThresholdClassifierCV,
    cross_val_score,
    learning_curve,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import foldwise as fw
from foldwise import accel
from foldwise.accel import _profile

X, y = make_classification(90, 4, flip_y=0.1, random_state=0)
FOREST, GRID = RandomForestClassifier(6, random_state=0), {"max_depth": [1, 3, None]}

SCRIPT = """
import sys
from joblib import Parallel, delayed
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_val_score

def fit_forest(**params):
    RandomForestClassifier(20, **params).fit(*load_iris(return_X_y=True))
    return "foldwise._tree.forest" in sys.modules

print(__name__, sys.argv[1:], Parallel(2)([delayed(fit_forest)()]))
fit_forest(), fit_forest(warm_start=True)
cross_val_score(RandomForestClassifier(5), *load_iris(return_X_y=True), cv=3)
sys.exit(3)
"""


@pytest.fixture
def run_both(monkeypatch):
    """Return a function that calls its argument twice: as it is, and accelerated."""
    monkeypatch.setattr(accel, "stop_idle_workers", lambda: None)  # Other tests reuse them.
    monkeypatch.setattr(_profile, "_records", [])

    def run(function):
        expected = function()
        np.random.set_bit_generator(np.random.MT19937())
        accel.install()
        try:
            return function(), expected, _profile.format_profile()
        finally:
            accel.uninstall()

    return run


@pytest.mark.parametrize(
    "make_model",
    [
        lambda: RandomForestClassifier(6, random_state=0),
        lambda: GridSearchCV(FOREST, GRID, cv=2),
        lambda: HalvingGridSearchCV(FOREST, GRID, cv=2, random_state=0),
        lambda: TunedThresholdClassifierCV(FOREST, cv=2, thresholds=5),
        lambda: RFECV(FOREST, cv=2, step=2),
        lambda: SequentialFeatureSelector(FOREST, cv=2, n_features_to_select=1),
    ],
)
def test_fitted_model_equals_sklearn(run_both, make_model):
    model, expected, profile = run_both(lambda: make_model().fit(X, y))
    assert " accelerated" in profile or "scores from compiled trees" in profile
    assert "not accelerated" not in profile
    assert vars(model).keys() - {"_checked_cv_orig"} == vars(expected).keys() - {"_checked_cv_orig"}
    assert b"foldwise" not in pickle.dumps(model)
    method = "predict_proba" if hasattr(model, "predict_proba") else "transform"
    assert_array_equal(getattr(model, method)(X), getattr(expected, method)(X))


@pytest.mark.parametrize(
    ("estimator", "cv", "is_accelerated"),
    [
        (FOREST, 2, True),
        (RandomForestClassifier(6), 2, False),
        (FOREST, KFold(2, shuffle=True), False),
    ],
)
def test_global_seed_gives_same_numbers(run_both, estimator, cv, is_accelerated):
    def compute_numbers():
        np.random.seed(0)
        search = GridSearchCV(estimator, GRID, cv=cv).fit(X, y)
        return search.best_score_, *cross_val_score(estimator, X, y, cv=cv), np.random.rand()

    numbers, expected, profile = run_both(compute_numbers)
    assert numbers == expected
    assert ("numpy.random.seed was called" not in profile) == is_accelerated


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("cross_val_predict", {"method": "predict_proba"}),
        ("learning_curve", {"train_sizes": [0.5, 1.0]}),
        ("permutation_test_score", {"n_permutations": 2}),
        ("validation_curve", {"param_name": "max_depth", "param_range": [1, 2]}),
    ],
)
def test_function_equals_sklearn(run_both, name, options):
    function = getattr(model_selection, name)
    result, expected, profile = run_both(lambda: function(FOREST, X, y, cv=2, **options))
    assert "scores from compiled trees" in profile
    np.testing.assert_equal(result, expected)


def test_unseeded_calls_stay_accelerated(run_both):
    forest = RandomForestClassifier(6)
    *_, profile = run_both(lambda: [cross_val_score(forest, X, y, cv=2) for _ in range(2)])
    assert "4 scores from compiled trees" in profile


def test_uninstall_restores_sklearn(run_both):
    run_both(accel.uninstall)
    accel.load_ipython_extension(None)
    accel.install()
    accel.unload_ipython_extension(None)
    cross_val_score(FOREST, X, y, cv=2)
    assert not _profile._records


def test_fallback_does_not_recurse(run_both, monkeypatch):
    options = {"exploit_incremental_learning": True, "train_sizes": [0.5, 1.0], "cv": 2}
    model = SGDClassifier(random_state=0)
    curves, expected, _ = run_both(lambda: learning_curve(model, X, y, **options))
    assert_array_equal(curves[2], expected[2])
    monkeypatch.setattr(model_selection, "learning_curve", fw.learning_curve)
    assert_array_equal(model_selection.learning_curve(model, X, y, **options)[2], expected[2])


def test_script_with_workers_and_profile(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "foldwise.accel", "--profile", script, "--profile", "-m"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (3, "__main__ ['--profile', '-m'] [True]\n")
    assert "1 accelerated\n  1 not accelerated: it has" in process.stderr
    assert "3 scores from compiled trees" in process.stderr


def test_global_seed_covers_permutations_and_functions(run_both):
    def compute_numbers():
        np.random.seed(0)
        model = make_pipeline(SelectKBest(mutual_info_classif, k=2), GaussianNB())
        options = {"cv": 2, "n_permutations": 2, "random_state": None}
        _, scores, _ = model_selection.permutation_test_score(GaussianNB(), X, y, **options)
        return *scores, *cross_val_score(model, X.round(), y, cv=2), np.random.rand()

    numbers, expected, _ = run_both(compute_numbers)
    assert numbers == expected
