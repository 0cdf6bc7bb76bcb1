import pickle
from unittest.mock import patch

import numpy as np
import pytest
from scipy import sparse
from sklearn import model_selection
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import foldwise as fw
from foldwise._engine.checkpoint.reader import read_status
from foldwise.errors import InputError
from foldwise.search._spaces import SearchSpace
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
)

X, y = make_binary_data()
ALPHA_SPACE = {"alpha": (1e-2, 1e3, "log-uniform")}
SVC_SPACE = {"C": (0.1, 100.0, "log-uniform"), "gamma": (1e-3, 1.0, "log-uniform")}


def make_search(estimator, space, n_iter=12, **options):
    return fw.BayesSearchCV(estimator, space, n_iter, **{"cv": 3, "random_state": 0, **options})


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [make_search(Ridge(), ALPHA_SPACE, 2, cv=2, error_score="raise")],
    expected_failed_checks=lambda _: dict.fromkeys(
        ["check_supervised_y_2d", "check_requires_y_none"], "scikit-learn exempts its own searches"
    ),
)
def test_check_estimator(estimator, check):
    check(estimator)


def test_accepts_grid_search_params():
    grid = fw.GridSearchCV(SVC(), {}).get_params()
    assert grid.keys() - make_search(SVC(), {}).get_params().keys() == {"param_grid"}


def test_clone_and_pickle():
    search = make_search(SVC(), {**SVC_SPACE, "degree": fw.Integer(1, 3)}, strategy="tpe")
    restored = pickle.loads(pickle.dumps(clone(search).fit(X, y, callback=lambda _: False)))
    assert restored.cv_results_["params"] == search.fit(X, y).cv_results_["params"]
    assert restored.score(X, y) == search.score(X, y)


@pytest.mark.parametrize(
    ("estimator", "name", "values", "other_params"),
    [
        (
            RandomForestClassifier(random_state=0),
            "n_estimators",
            (3, 40),
            {"max_samples": (0.5, 1)},
        ),
        (KNeighborsClassifier(), "n_neighbors", (2, 9), {"p": (1.0, 2.0)}),
        (RidgeClassifier(), "alpha", ALPHA_SPACE["alpha"], {"fit_intercept": [True, False]}),
    ],
)
def test_neighbors_add_no_fits_and_match_sklearn(estimator, name, values, other_params):
    search = make_search(estimator, {name: values, **other_params}, 8).fit(X, y)
    params = search.cv_results_["params"]
    assert len(search.trials_) == 8
    assert len({repr(candidate) for candidate in params}) == len(params) > 20
    assert search.plan_.n_fits <= 8 * 3
    assert all(values[0] <= candidate[name] <= values[1] for candidate in params)
    grid = [{key: [value] for key, value in candidate.items()} for candidate in params[-6:]]
    expected = model_selection.GridSearchCV(estimator, grid, cv=3).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(search)[-6:], get_split_scores(expected))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("estimator", "space", "options"),
    [
        (MLPClassifier(2, max_iter=2), ALPHA_SPACE, {}),
        (RidgeClassifier(), ALPHA_SPACE, {"scoring": lambda model, X, y: model.score(X, y)}),
        (RidgeClassifier(), ALPHA_SPACE, {"neighbours": False}),
    ],
)
def test_no_neighbors_without_shared_fit(estimator, space, options):
    assert len(make_search(estimator, space, **options).fit(X, y).cv_results_["params"]) == 12


def test_declined_neighbors_after_resume(tmp_path):
    search = make_search(RidgeClassifier(solver="lsqr"), ALPHA_SPACE, checkpoint=tmp_path / "run")
    first, resumed = (clone(search).fit(sparse.csr_array(X), y) for _ in range(2))
    assert first.plan_.n_fits <= 12 * 3
    assert resumed.plan_.n_fits == 0
    assert resumed.cv_results_["params"] == first.cv_results_["params"]


@pytest.mark.parametrize("race", [False, True])
def test_results_independent_of_n_jobs_and_start(race):
    search = make_search(SVC(), SVC_SPACE, 16, cv=6, race=race)
    serial, parallel = search.fit(X, y), clone(search).set_params(n_jobs=2).fit(X, y)
    for other in (parallel, *([clone(search).start(X, y).wait()] if race else [])):
        assert other.cv_results_["params"] == serial.cv_results_["params"]
        np.testing.assert_array_equal(get_split_scores(other), get_split_scores(serial))


def test_space_over_estimators_and_steps():
    forest = RandomForestClassifier(random_state=0)
    space = [
        {"scale": [StandardScaler(), "passthrough"], "model": [SVC()], "model__C": SVC_SPACE["C"]},
        {"model": [forest], "model__n_estimators": (2, 6)},
    ]
    pipeline = Pipeline([("scale", "passthrough"), ("model", LogisticRegression())])
    params = make_search(pipeline, space).fit(X, y).cv_results_["params"]
    assert {type(candidate["model"]) for candidate in params} == {SVC, RandomForestClassifier}
    assert all(
        ("model__C" in candidate) == isinstance(candidate["model"], SVC) for candidate in params
    )
    assert not hasattr(forest, "estimators_")


def test_scikit_optimize_arguments():
    spaces = [({"kernel": ["linear"], "C": SVC_SPACE["C"]}, 3), (SVC_SPACE, 5)]
    options = {"base_estimator": "RF", "n_initial_points": 2}
    search = make_search(SVC(), spaces, n_points=2, optimizer_kwargs=options).fit(X, y)
    assert ["gamma" in candidate for candidate in search.cv_results_["params"]] == [False] * 3 + [
        True
    ] * 5
    assert search.total_iterations == 8
    assert len(search.fit(X, y, callback=lambda result: result.fun < 0).trials_) == 2


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"threshhold": (0, 1)}, {}, "threshhold"),
        ([{"threshold": (0, 1)}, {"depth": (0, 1)}], {}, "depth"),
        ({"act": [None, "a"], "x": fw.Real(0, 1, when={"act": "a"})}, {}, "'x'"),
        ({"threshold": (1, 0)}, {}, "reversed"),
        ({"threshold": (0, 1)}, {"strategy": "best"}, "Unknown strategy"),
        ({"threshold": (0, 1)}, {"n_points": 0}, "n_points"),
        ({"threshold": (0, 1)}, {"optimizer_kwargs": {"xi": 1}}, "xi"),
    ],
)
def test_invalid_params_raise_before_fitting(space, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        make_search(FaultInjectingClassifier(log=str(tmp_path / "log")), space, **options).fit(X, y)
    assert not read_fit_log(tmp_path / "log")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_failures_avoided_with_high_error_score():
    space = {"threshold": (-1.0, 1.0), "act": [None, "raise"]}
    search = make_search(FaultInjectingClassifier(), space, 24, error_score=2, refit=False).fit(
        X, y
    )
    assert sum(index >= 8 for index in search.failures_) <= 3


def test_plan_and_status(tmp_path):
    search = make_search(SVC(), SVC_SPACE, checkpoint=tmp_path / "run")
    plan = search.plan(X, y)
    assert not hasattr(search, "cv_results_")
    assert (plan.n_requested, plan.n_fits) == (36, search.fit(X, y).plan_.n_fits)
    [status] = read_status(tmp_path / "run")
    assert (status.state, status.done, status.total) == ("finished", 36, 36)


def test_nested_in_cross_validation():
    search = make_search(RidgeClassifier(), ALPHA_SPACE, 6)
    actual, expected = (
        module.cross_val_score(search, X, y, cv=2) for module in (fw, model_selection)
    )
    np.testing.assert_array_equal(actual, expected)


def test_surrogate_ignores_inert_params():
    space = {
        "C": (0.1, 1.0),
        "gamma": (0.1, 1.0),
        "degree": (1, 3),
        "kernel": ["linear", "rbf", "poly"],
    }
    with patch.object(
        SearchSpace, "to_features", autospec=True, side_effect=SearchSpace.to_features
    ) as features:
        search = fw.BayesSearchCV(SVC(), space, n_iter=9, cv=2, random_state=0).fit(
            *make_binary_data()
        )
    search_space = features.call_args.args[0]
    inert = {
        (
            search_space.variables[index].name,
            search_space.variables[parent].dimension.decode(position),
        )
        for index, parent, position in search_space.inert_variables
    }
    assert inert == {("gamma", "linear"), ("degree", "linear"), ("degree", "rbf")}
    assert all(params.keys() == space.keys() for params in search.cv_results_["params"])
