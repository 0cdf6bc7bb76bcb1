"""Compares the halving searches, feature selectors and threshold tuning with scikit-learn's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, feature_selection, model_selection
from sklearn.datasets import make_classification
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, f1_score, make_scorer
from sklearn.model_selection import FixedThresholdClassifier, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw
from foldwise._engine.plan import ORDINARY_SOURCE, collect_plans
from tests.support import assert_same_search

X, y = make_classification(120, 5, n_informative=3, flip_y=0.1, random_state=0)
LABELS, GROUPS = np.array(["no", "yes"])[y], np.arange(len(y)) // 10
FOREST = RandomForestClassifier(6, random_state=0)


def assert_same_table(table, expected):
    assert list(table) == list(expected)
    for key, values in expected.items():
        if key.startswith("param"):
            assert list(table[key]) == list(values), key
        elif not key.endswith("_time"):
            assert_allclose(table[key], values, 1e-9, 1e-12, err_msg=key)


def assert_used_shortcuts(plans):
    assert plans
    assert not any(ORDINARY_SOURCE in plan.served for plan in plans)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("HalvingGridSearchCV", {}),
        ("HalvingGridSearchCV", {"resource": "n_estimators", "max_resources": 8, "refit": False}),
        ("HalvingRandomSearchCV", {"n_candidates": 5, "min_resources": 40, "scoring": "f1"}),
    ],
)
def test_halving_search(name, options):
    grid = {"max_depth": [1, 3, None], "criterion": ["gini", "entropy"]}
    options = {"cv": 2, "factor": 2, "random_state": 0, **options}
    expected = getattr(model_selection, name)(FOREST, grid, **options).fit(X, y)
    with collect_plans() as plans:
        search = getattr(fw, name)(FOREST, grid, **options).fit(X, y)
    assert_used_shortcuts(plans)
    assert vars(search).keys() == vars(expected).keys()
    assert_same_table(search.cv_results_, expected.cv_results_)
    assert (search.best_index_, search.best_params_) == (
        expected.best_index_,
        expected.best_params_,
    )
    if search.refit:
        assert_array_equal(search.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("estimator", [FOREST, GaussianNB(), SVC(kernel="linear")])
@pytest.mark.parametrize("groups", [None, GROUPS])
def test_permutation_test_score(estimator, groups):
    options = {"groups": groups, "cv": 2 if groups is None else GroupKFold(2), "n_permutations": 3}
    expected = model_selection.permutation_test_score(estimator, X, pd.Series(y), **options)
    result = fw.permutation_test_score(estimator, X, pd.Series(y), **options)
    assert_array_equal(np.hstack(result), np.hstack(expected))


def test_permutation_test_score_with_stateful_estimator():
    def compute_scores(library):
        tree = DecisionTreeClassifier(max_features=1, random_state=np.random.RandomState(0))
        return library.permutation_test_score(tree, X, y, n_permutations=2)[1]

    assert_array_equal(compute_scores(fw), compute_scores(model_selection))


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (FOREST, {}),
        (FOREST, {"scoring": make_scorer(f1_score, pos_label="no"), "cv": 0.3, "random_state": 0}),
        (SVC(), {"scoring": make_scorer(f1_score, pos_label="no")}),
        (make_pipeline(StandardScaler(), LogisticRegression()), {"thresholds": [0.2, 0.5, 0.7]}),
        (FOREST, {"refit": False, "cv": 0.3, "random_state": 0}),
    ],
)
def test_tuned_threshold(estimator, options):
    options = {"cv": 2, "thresholds": 13, "store_cv_results": True, **options}
    expected = model_selection.TunedThresholdClassifierCV(estimator, **options).fit(X, LABELS)
    model = fw.TunedThresholdClassifierCV(estimator, **options).fit(X, LABELS)
    assert vars(model).keys() == vars(expected).keys()
    assert_same_table(model.cv_results_, expected.cv_results_)
    assert (model.best_threshold_, model.best_score_) == (
        expected.best_threshold_,
        expected.best_score_,
    )
    assert_array_equal(model.predict(X), expected.predict(X))


def test_tuned_threshold_routes_weights():
    def fit_model(library):
        forest = RandomForestClassifier(6, random_state=0).set_fit_request(sample_weight=True)
        scorer = make_scorer(balanced_accuracy_score).set_score_request(sample_weight=True)
        model = library.TunedThresholdClassifierCV(
            forest, scoring=scorer, cv=2, thresholds=5, store_cv_results=True
        )
        return model.fit(X, y, sample_weight=GROUPS + 1.0)

    with config_context(enable_metadata_routing=True):
        assert_same_table(fit_model(fw).cv_results_, fit_model(model_selection).cv_results_)


@pytest.mark.parametrize("estimator", [FOREST, SVC()])
def test_fixed_threshold_sweep_fits_once(estimator):
    grid = {"threshold": [1 / 6, 0.5, "auto"], "pos_label": ["no", None]}
    model = FixedThresholdClassifier(estimator)
    search = assert_same_search(model, grid, X, LABELS, shortcut="shared members")
    assert search.plan_.n_fits == search.plan(X, LABELS).n_fits == search.n_splits_


def score_by_depth(forest, X, y):
    assert type(forest) is RandomForestClassifier
    return forest.score(X, y) - forest.estimators_[0].get_depth() / 100


@pytest.mark.parametrize(
    ("estimator", "table", "options"),
    [
        (FOREST, X, {"scoring": "roc_auc", "n_jobs": 2}),
        (FOREST, pd.DataFrame(X).add_prefix("x"), {"step": 2}),
        (FOREST, sparse.csr_array(X), {"scoring": score_by_depth, "step": 2}),
        (ExtraTreesRegressor(6, random_state=0), X, {"step": 2}),
        (LogisticRegression(), X, {"importance_getter": lambda model: model.coef_}),
    ],
)
def test_rfecv(estimator, table, options):
    options = {"cv": 2, **options}
    expected = feature_selection.RFECV(estimator, **options | {"n_jobs": None}).fit(table, y)
    selector = fw.RFECV(estimator, **options).fit(table, y)
    assert vars(selector).keys() == vars(expected).keys()
    assert (selector.estimator, type(selector.estimator_)) == (estimator, type(estimator))
    assert_same_table(selector.cv_results_, expected.cv_results_)
    assert_array_equal(selector.ranking_, expected.ranking_)
    assert_array_equal(selector.predict(table), expected.predict(table))


@pytest.mark.parametrize(("direction", "n_features"), [("forward", 2), ("backward", 3)])
def test_sequential_feature_selector(direction, n_features):
    options = {"direction": direction, "n_features_to_select": n_features, "cv": 2}
    expected = feature_selection.SequentialFeatureSelector(FOREST, **options).fit(X, y)
    with collect_plans() as plans:
        selector = fw.SequentialFeatureSelector(FOREST, **options).fit(X, y)
    assert_used_shortcuts(plans)
    assert_array_equal(selector.support_, expected.support_)


def test_permutation_test_score_inside_scorer():
    def compute_pvalues(library):
        def compute_pvalue(model, X, y):
            return library.permutation_test_score(model, X, y, cv=2, n_permutations=3)[2]

        return library.cross_val_score(GaussianNB(), X, y, cv=2, scoring=compute_pvalue)

    assert_array_equal(compute_pvalues(fw), compute_pvalues(model_selection))
