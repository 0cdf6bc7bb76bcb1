import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import make_classification, make_regression
from sklearn.ensemble import (
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import ExtraTreeClassifier

import foldwise as fw
from foldwise._shortcuts import meta_estimators
from tests.support import assert_same_search, draw_dataset

NAME = meta_estimators.SharedMembersShortcut.name
SCALED_LOGISTIC = make_pipeline(StandardScaler(), LogisticRegression())
ESTIMATORS = [("linear", SCALED_LOGISTIC), ("near", KNeighborsClassifier())]
ESTIMATORS_GRID = {"linear__logisticregression__C": [0.1, 10], "near__n_neighbors": [2, -1]}
SEARCHES = {
    "soft voting": (
        VotingClassifier(ESTIMATORS, voting="soft"),
        {**ESTIMATORS_GRID, "weights": [[1, 3]]},
    ),
    "hard voting": (VotingClassifier(ESTIMATORS), {"near": ["drop", GaussianNB(), SVC()]}),
    "stacking": (
        StackingClassifier(ESTIMATORS, SCALED_LOGISTIC, cv=2, passthrough=True),
        ESTIMATORS_GRID,
    ),
    "one versus rest": (OneVsRestClassifier(SVC()), {"estimator__C": [0.1, 10, -1]}),
    "calibration": (
        CalibratedClassifierCV(SVC(), cv=2),
        {"method": ["sigmoid", "temperature"], "ensemble": [True, False]},
    ),
}


@pytest.fixture(autouse=True)
def disable_size_threshold(monkeypatch):
    monkeypatch.setattr(meta_estimators, "_LARGE_N_SAMPLES", 0)


@pytest.mark.parametrize("name", SEARCHES)
@settings(max_examples=3)
@given(draw_dataset("binary"), st.booleans())
def test_classification(name, dataset, as_frame):
    (model, grid), (X, y) = SEARCHES[name], dataset
    y = np.where((y == 1) & (np.arange(len(y)) % 2 == 0), 2, y).astype(str)
    scoring = ["accuracy", *["neg_log_loss"] * hasattr(model, "predict_proba")]
    X = pd.DataFrame(X.astype(float)).add_prefix("x") if as_frame else X
    options = {"scoring": scoring, "return_train_score": as_frame, "cv": 2}
    assert_same_search(model, grid, X, y, shortcut=NAME, **options)


@settings(max_examples=5)
@given(draw_dataset("regression"))
def test_regression(dataset):
    regressor = VotingRegressor([("ridge", Ridge()), ("near", KNeighborsRegressor())])
    model = TransformedTargetRegressor(regressor, func=np.arcsinh, inverse_func=np.sinh)
    assert_same_search(
        model, {"regressor__ridge__alpha": [0.1, 1, 9]}, *dataset, shortcut=NAME, cv=2
    )


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_step_changes_memory_layout(output, dtype):
    X, y = make_regression(200, 7, noise=50, random_state=0)
    # Scaling converts a frame to a column-major array, and an array to a row-major frame.
    X = pd.DataFrame(X.astype(dtype)) if output == "default" else X.astype(dtype)
    model = make_pipeline(
        StandardScaler().set_output(transform=output), VotingRegressor([("ridge", Ridge())])
    )
    grid = {"votingregressor__ridge__alpha": [0.1, 1, 9]}
    assert_same_search(model, grid, X, y, shortcut=NAME if dtype is np.float64 else None)


def test_train_scores_float32():
    X, y = make_regression(329, 21, noise=200, random_state=0)
    model, grid = VotingRegressor([("ridge", Ridge())]), {"ridge__alpha": [0.1, 1, 9]}
    for X_float32 in X.astype(np.float32), pd.DataFrame(X).astype(np.float32):
        assert_same_search(model, grid, X_float32, y, return_train_score=True)


def test_shared_estimator_fitted_once_per_fold(monkeypatch):
    fits, fit = [], GaussianNB.fit
    monkeypatch.setattr(GaussianNB, "fit", lambda *args: fits.append(1) or fit(*args))
    model = VotingClassifier([("bayes", GaussianNB()), ESTIMATORS[1]])
    search = fw.GridSearchCV(model, {"near__n_neighbors": [1, 3, 5]}, cv=2, refit=False)
    search.fit(*make_classification(random_state=0))
    assert len(fits) == 2


def test_unseeded_duplicate_estimators_differ():
    def score_disagreement(y, proba):
        return np.mean(proba == 0.5)

    model = VotingClassifier([(name, ExtraTreeClassifier()) for name in "ab"], voting="soft")
    scorer = make_scorer(score_disagreement, response_method="predict_proba")
    search = fw.GridSearchCV(model, {"weights": [None, [1, 1], [2, 2]]}, scoring=scorer, cv=2)
    search.fit(*make_classification(flip_y=0.5, random_state=0))
    assert search.plan_.served[NAME] == 6
    assert search.best_score_ > 0.1


def shift_inplace(X):
    X += 1
    return X


def test_inplace_estimators_declined():
    X, y = make_classification(random_state=0)
    steps = {
        "linear__standardscaler": [StandardScaler(copy=False), FunctionTransformer(shift_inplace)]
    }
    steps |= {"near__n_neighbors": [1, 3, 5]}
    assert NAME not in assert_same_search(VotingClassifier(ESTIMATORS), steps, X, y).plan_.served


def test_unseeded_splitter_declined():
    model = StackingClassifier(ESTIMATORS, SCALED_LOGISTIC, cv=KFold(2, shuffle=True))
    plan = fw.GridSearchCV(model, ESTIMATORS_GRID).plan(*make_classification(random_state=0))
    assert NAME not in plan.served


def test_plan_counts_shared_member_fits():
    X, y = make_classification(60, 4, random_state=0)
    members = [("forest", RandomForestClassifier(random_state=0)), ("bayes", GaussianNB())]
    grid = {"weights": [[1, 1], [1, 2], [1, 3], [2, 1]], "forest__n_estimators": [3, 5]}
    search = assert_same_search(VotingClassifier(members, voting="soft"), grid, X, y)
    assert search.plan(X, y).n_fits == search.plan_.n_fits == search.n_splits_
