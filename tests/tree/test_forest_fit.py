"""A tree or forest fitted by the compiled builder equals scikit-learn's in every attribute."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from sklearn import model_selection
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.compiled_fit import fit_estimator, use_compiled_fit
from foldwise._shortcuts.ensemble.compiled import common, forest_fit
from foldwise._shortcuts.ensemble.compiled.fitted_trees import TreeFactory
from tests.tree.fit_helpers import assert_same_fit, assert_same_state, count_ordinary_trees
from tests.tree.helpers import choose_one, generators, make_random_fold, make_random_model

X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=list("abc"))
Y = np.where(X["a"] * X["b"] > 0, "same", "different")


@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
@pytest.mark.parametrize("family", ["RandomForest", "ExtraTrees", "Bagging", "DecisionTree"])
@settings(max_examples=10)
@given(rng=generators)
def test_fitted_attributes(family, task, rng):
    input_format = choose_one(rng, "dense", "missing", "sparse")
    is_dense = input_format != "sparse"  # Sparse input is supported only where sums are exact.
    targets = (2, 3, 9) if task == "Classifier" else ("integer", "fractional")[: 1 + is_dense]
    weights = choose_one(rng, None, *("integer", "zeros")[: 1 + is_dense])
    fold = make_random_fold(
        rng, choose_one(rng, *targets), input_format=input_format, weights=weights
    )
    model = make_random_model(rng, family, task, balanced=is_dense)
    pruning = {"ccp_alpha": choose_one(rng, 0.0, 0.0, np.pi / 300)}
    if family == "Bagging":
        model.set_params(bootstrap_features=False).estimator.set_params(**pruning)
    else:
        model.set_params(**pruning)
    if family != "DecisionTree":
        model.set_params(n_jobs=choose_one(rng, None, 2) if family != "Bagging" else None)
        model.set_params(oob_score=model.bootstrap and choose_one(rng, False, True))
    assert_same_fit(model, fold.X, fold.y, fold.sample_weight)


def test_default_bagging_estimator():
    assert_same_fit(BaggingClassifier(random_state=0), X, Y)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(6, min_weight_fraction_leaf=0.1, random_state=0),
        BaggingClassifier(bootstrap_features=True, random_state=0),
        DecisionTreeClassifier(random_state=0),  # too small to gain
    ],
)
def test_declined_model_uses_ordinary_fit(model):
    actual, n_trees = count_ordinary_trees(lambda: fit_estimator(clone(model), X, Y))
    assert_same_state(actual, model.fit(X, Y))
    assert n_trees == getattr(model, "n_estimators", 1)


def test_global_generator():
    results = []
    for fit in (fit_estimator, RandomForestClassifier.fit):
        np.random.seed(0)
        results.append((fit(RandomForestClassifier(6), X, Y), np.random.rand()))
    assert_same_state(*results)


def test_mismatched_root_uses_ordinary_fit(monkeypatch):
    fit_estimator(RandomForestClassifier(6), X, Y)  # runs the equivalence check
    monkeypatch.setattr(TreeFactory, "check_root", Mock(side_effect=UnsupportedError))
    model = RandomForestClassifier(6, random_state=np.random.RandomState(0))
    actual, n_trees = count_ordinary_trees(lambda: fit_estimator(clone(model), X, Y))
    assert_same_state(actual, model.fit(X, Y))
    assert n_trees == 6


def test_concurrent_fits_draw_different_seeds():
    with ThreadPoolExecutor(4) as executor:
        models = [RandomForestClassifier(20) for _ in range(4)]
        forests = list(executor.map(lambda model: fit_estimator(model, X, Y), models))
    assert len({forest.estimators_[0].random_state for forest in forests}) == 4


def test_interrupted_fit_leaves_no_trees(monkeypatch):
    fit_estimator(RandomForestClassifier(6), X, Y)  # runs the equivalence check
    monkeypatch.setattr(forest_fit, "_build_in_threads", Mock(side_effect=KeyboardInterrupt))
    model = RandomForestClassifier(6)
    with pytest.raises(KeyboardInterrupt):
        fit_estimator(model, X, Y)
    assert (model.n_estimators, model.estimators_) == (6, [])


def test_invalid_input_raises_sklearn_error():
    with pytest.raises(ValueError, match="Unknown label type"):
        fit_estimator(RandomForestClassifier(), X, X["a"])


def test_best_estimator_in_pipeline():
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(20, random_state=0))
    grid = {"randomforestclassifier__max_depth": [2, None]}
    search, n_trees = count_ordinary_trees(lambda: fw.GridSearchCV(pipeline, grid).fit(X, Y))
    expected = model_selection.GridSearchCV(pipeline, grid).fit(X, Y).best_estimator_
    assert_same_state(search.best_estimator_, expected)
    assert n_trees == 0
    assert b"foldwise" not in pickle.dumps(search.best_estimator_)


def test_refit_uses_search_cores_and_ranks_once(monkeypatch):
    model = RandomForestClassifier(20, n_jobs=1, random_state=0)
    fit_estimator(clone(model), X, Y)  # runs the equivalence check
    monkeypatch.setattr(forest_fit, "_build_trees", Mock(wraps=forest_fit._build_trees))
    monkeypatch.setattr(common, "rank_dense", Mock(wraps=common.rank_dense))
    fw.GridSearchCV(model, {}, cv=2, n_jobs=2).fit(X, Y)
    assert forest_fit._build_trees.call_count == 2
    assert [len(call.args[0]) for call in common.rank_dense.mock_calls].count(len(X)) == 1


def test_patched_estimator_copies_without_patches():
    model = RandomForestClassifier(6)
    expected = set(vars(model))
    with use_compiled_fit(model):
        copies = copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    assert [set(vars(estimator)) for estimator in (model, *copies)] == [expected] * 4


def test_return_estimator():
    arguments = {"estimator": RandomForestClassifier(8, random_state=0), "X": X, "y": Y, "cv": 3}
    actual, n_trees = count_ordinary_trees(
        lambda: fw.cross_validate(**arguments, return_estimator=True)
    )
    expected = model_selection.cross_validate(**arguments, return_estimator=True)
    assert_same_state(list(actual["estimator"]), list(expected["estimator"]))
    assert n_trees == 0
