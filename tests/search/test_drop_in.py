"""Compares the searches with scikit-learn's on every input type."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse, stats
from sklearn import config_context, model_selection
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GroupKFold
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import foldwise as fw
from tests.estimators import get_split_scores, make_binary_data
from tests.support import assert_same_search

X, y = make_binary_data()
ALPHAS = {"alpha": [0.1, 10, 1000]}
WEIGHTS = np.geomspace(1e-3, 1e3, len(y))
GROUPS = np.arange(len(y)) % 7


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        fw.GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2, error_score="raise"),
        fw.RandomizedSearchCV(Ridge(), ALPHAS, n_iter=2, cv=2, error_score="raise", random_state=0),
    ],
    expected_failed_checks=lambda _: {
        "check_supervised_y_2d": "scikit-learn exempts its own searches too",
        "check_requires_y_none": "scikit-learn exempts its own searches too",
    },
)
def test_check_estimator(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame, sparse.coo_array]
)
def test_containers(convert):
    assert_same_search(RidgeClassifier(), ALPHAS, convert(X), pd.Series(y), return_train_score=True)


def test_lists_of_strings():
    texts = [" ".join(f"w{int(value * 2)}x" for value in row) for row in X]
    pipeline = make_pipeline(TfidfVectorizer(), MultinomialNB())
    assert_same_search(pipeline, {"multinomialnb__alpha": [0.1, 1]}, texts, list(y))


def test_precomputed_kernels_and_distances():
    assert_same_search(SVC(kernel="precomputed"), {"C": [0.1, 1]}, X @ X.T, y)
    distances = np.abs(X[:, None] - X).sum(axis=2)
    model = KNeighborsClassifier(metric="precomputed")
    assert_same_search(model, {"n_neighbors": [1, 5]}, distances, y, return_train_score=True)


def test_unsupervised_and_multioutput():
    assert_same_search(KMeans(random_state=0), {"n_clusters": [2, 3]}, X, None)
    assert_same_search(Ridge(), ALPHAS, X, X[:, :2] ** 2)


def test_methods_available_only_after_fit():
    model = StackingClassifier([("bayes", GaussianNB())], cv=2)
    assert_same_search(model, {}, X, y, scoring="roc_auc")


def test_input_mutation_is_isolated():
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False, solver="lsqr"))
    before = X.copy()
    assert_same_search(model, {"ridge__alpha": [0.1, 1]}, X, X[:, 0] + 5)
    assert_same_search(model[-1], ALPHAS, X + 3, X[:, 0])
    np.testing.assert_array_equal(X, before)


def test_frozen_estimators_not_deduplicated():
    models = [FrozenEstimator(GaussianNB().fit(X, labels)) for labels in (y, 1 - y)]
    assert_same_search(make_pipeline(GaussianNB()), {"gaussiannb": models}, X, y, scoring="f1")


def test_weights_and_groups():
    params = {"sample_weight": WEIGHTS, "groups": GROUPS}
    assert_same_search(RidgeClassifier(), ALPHAS, X, y, cv=GroupKFold(3), fit_params=params)


def test_metadata_routing_with_aliases():
    with config_context(enable_metadata_routing=True):
        model = RidgeClassifier().set_fit_request(sample_weight="to_fit")
        scoring = {
            "weighted": make_scorer(accuracy_score).set_score_request(sample_weight="to_score"),
            "plain": make_scorer(accuracy_score).set_score_request(sample_weight=False),
        }
        params = {"to_fit": WEIGHTS, "to_score": WEIGHTS[::-1], "groups": GROUPS}
        assert_same_search(
            model, ALPHAS, X, y, cv=GroupKFold(3), scoring=scoring, fit_params=params
        )


def test_random_draws_match_sklearn():
    searches = []
    for module in (fw, model_selection):
        np.random.seed(3)
        cv = model_selection.KFold(3, shuffle=True)
        search = module.RandomizedSearchCV(RidgeClassifier(), {"alpha": stats.expon()}, cv=cv)
        searches.append(search.fit(X, y))
    assert searches[0].cv_results_["params"] == searches[1].cv_results_["params"]
    np.testing.assert_array_equal(*map(get_split_scores, searches))


def test_param_grid_not_mutated():
    seed, step = np.random.RandomState(0), RandomForestClassifier(3, n_jobs=2)
    grid = {"ridge": [step], "ridge__random_state": [seed], "ridge__max_depth": [1, 2]}
    before = pickle.dumps(grid)
    search = assert_same_search(make_pipeline(Ridge()), grid, X, y, n_jobs=2, refit=True)
    assert pickle.dumps(grid) == before
    assert search.best_estimator_[-1].n_jobs == 2


@pytest.mark.parametrize("cls", [RandomForestClassifier, BaggingClassifier])
def test_parallel_refit_matches_serial(cls):
    X_wide, model = np.tile(X, (1, 50)), cls(n_estimators=6, random_state=0)
    best = fw.GridSearchCV(model, {}, cv=2, n_jobs=2).fit(X_wide, y).best_estimator_
    assert best.get_params() == model.get_params()
    np.testing.assert_array_equal(
        best.predict_proba(-X_wide), model.fit(X_wide, y).predict_proba(-X_wide)
    )


def test_clone_and_pickle():
    search = fw.GridSearchCV(RidgeClassifier(), ALPHAS, exact=False, memory_limit=None).fit(X, y)
    assert clone(search).get_params()["exact"] is False
    restored = pickle.loads(pickle.dumps(search))
    assert restored.plan_ == search.plan_
    np.testing.assert_array_equal(restored.predict(X), search.predict(X))


@pytest.mark.parametrize("module", [fw, model_selection])
@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", None])
@pytest.mark.parametrize("params", [{}, {"sample_weight": WEIGHTS}])
def test_nested_search_uses_shortcuts(module, scoring, params):
    labels = np.array(["no", "yes"])[y]
    inner, reference = (
        package.GridSearchCV(RidgeClassifier(), ALPHAS) for package in (module, model_selection)
    )
    expected = model_selection.cross_val_score(reference, X, labels, scoring=scoring, params=params)
    scores = fw.cross_val_score(inner, X, labels, scoring=scoring, params=params)
    np.testing.assert_allclose(scores, expected, rtol=1e-9)
    if scoring:
        outer = fw.GridSearchCV(inner, {}, scoring=scoring).fit(X, labels, **params)
        assert outer.plan_.served == {"nested search": 5}


def test_start_matches_fit():
    search = fw.GridSearchCV(RidgeClassifier(), ALPHAS)
    handle = search.start(X, y)
    assert handle.wait(120) is search
    assert (handle.progress.done, handle.progress.total) == (15, 15)
    assert handle.best(1).index.tolist() == [search.best_index_]
    expected = clone(search).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(search), get_split_scores(expected))
    np.testing.assert_array_equal(search.best_estimator_.coef_, expected.best_estimator_.coef_)
