from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, LeaveOneOut, RepeatedKFold
from sklearn.pipeline import Pipeline

import foldwise as fw
from foldwise._engine.checkpoint.reader import read_status
from foldwise._engine.indexing import make_splits
from foldwise.errors import InputError
from foldwise.search._racing import Rung, make_rungs, run_race
from tests.estimators import FaultInjectingClassifier, get_split_scores, make_binary_data

X, y = make_binary_data(200)
CV = RepeatedKFold(n_splits=10, n_repeats=3, random_state=0)
GRID = {"threshold": np.linspace(-2, 2, 41)}
RUNGS = [Rung(list(range(n)), n) for n in (3, 5, 8)]


def make_racing_search(grid=GRID, **options):
    return fw.GridSearchCV(FaultInjectingClassifier(), grid, **{"cv": CV, "race": True, **options})


def simulate_race(scores, candidates, rungs=RUNGS):
    return run_race(candidates, None, rungs, lambda *indices: np.array(scores)[np.ix_(*indices)])


def test_eliminated_splits_are_nan():
    search, full = make_racing_search().fit(X, y), make_racing_search(race=False).fit(X, y)
    scores, expected = get_split_scores(search), get_split_scores(full)
    is_done = ~np.isnan(scores)
    assert is_done.mean() < 1 / 3
    assert search.plan_.n_fits == is_done.sum()
    np.testing.assert_array_equal(scores[is_done], expected[is_done])
    assert is_done[search.best_index_].all()
    ranks, is_complete = search.cv_results_["rank_test_score"], is_done.all(axis=1)
    assert ranks[is_complete].max() < ranks[~is_complete].min()


def test_best_survivor_within_one_standard_error():
    splits, n_close = make_splits(CV.split(X), len(X)), 0
    for seed in range(100):
        x, noise = np.random.default_rng(seed).normal(size=(2, len(X)))
        is_correct = (x > GRID["threshold"][:, None]) == (x + noise / 2 > 0)
        scores = np.array([is_correct[:, split.test].mean(axis=1) for split in splits]).T
        means, eliminated = (
            scores.mean(axis=1),
            simulate_race(scores, range(41), make_rungs(splits)),
        )
        error = scores[means.argmax()].std(ddof=1) / 30**0.5
        n_close += np.delete(means, list(eliminated)).max() >= means.max() - error
    assert n_close >= 95


def test_result_independent_of_checkpoint(tmp_path):
    make_racing_search(race=False, checkpoint=tmp_path / "run").fit(X, y)
    resumed, fresh = (
        make_racing_search(checkpoint=tmp_path / "run").fit(X, y),
        make_racing_search().fit(X, y),
    )
    assert resumed.plan_.n_fits == 0
    assert resumed.best_index_ == fresh.best_index_
    np.testing.assert_array_equal(get_split_scores(resumed), get_split_scores(fresh))


def test_finished_race_status(tmp_path):
    search = make_racing_search(checkpoint=tmp_path / "run").fit(X, y)
    [status] = read_status(tmp_path / "run")
    assert status.done == status.total == search.plan_.n_fits


@pytest.mark.parametrize("options", [{"n_jobs": 2}, {"time_limit": 600}])
def test_result_independent_of_runner(options):
    search = make_racing_search({"threshold": np.linspace(-2, 2, 9)}, refit=False)
    other = clone(search).set_params(**options)
    np.testing.assert_array_equal(
        get_split_scores(other.fit(X, y)), get_split_scores(search.fit(X, y))
    )


def test_earlier_batch_eliminates_candidates():
    search = fw.BayesSearchCV(
        FaultInjectingClassifier(),
        {"threshold": (-3.0, 3.0)},
        8,
        n_points=1,
        cv=CV,
        race=True,
        random_state=0,
    ).fit(X, y)
    is_complete = ~np.isnan(get_split_scores(search)).any(axis=1)
    assert is_complete[0]
    assert not is_complete.all()


def test_reinstatement_after_incumbent_fails():
    noise = np.arange(8) % 2 / 100
    scores = [[*(0.9 + noise[:7]), np.nan], 0.6 + noise, 0.2 + noise]
    assert simulate_race(scores, [0, 1, 2]).keys().isdisjoint([1])
    scores[0][4] = np.nan
    assert set(simulate_race(scores, [0, 1, 2])) == {0, 2}


def test_ties_and_noisy_differences_not_eliminated():
    baseline = 0.8 + np.arange(8) % 2 / 100
    noisy = baseline + np.array([-0.2, 0.15, 0.02, -0.1, 0.1, 0, 0, 0])
    assert simulate_race([baseline, baseline, noisy], [0, 1, 2]) == {}


def test_repeats_add_no_effective_folds():
    rungs = make_rungs(make_splits(CV.split(X), len(X)))
    assert [rung.n_effective_folds for rung in rungs] == [
        min(len(rung.splits), 10) for rung in rungs
    ]
    assert rungs[-1].splits == list(range(30))


def test_leave_one_out_on_sorted_data():
    order = np.argsort(y[:100], kind="stable")
    grid = {"model": [DummyClassifier(strategy="constant", constant=0), FaultInjectingClassifier()]}
    search = fw.GridSearchCV(Pipeline([("model", None)]), grid, cv=LeaveOneOut(), race=True)
    assert search.set_params(scoring="accuracy").fit(X[order], y[order]).best_index_ == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_failing_candidate_eliminated_at_first_rung():
    search = make_racing_search({"act": ["raise", None]}).fit(X, y)
    assert (search.best_index_, list(search.failures_), search.plan_.n_fits) == (1, [0], 33)


def test_no_elimination_with_three_folds():
    assert not np.isnan(get_split_scores(make_racing_search(cv=KFold(3)).fit(X, y))).any()


def make_cv_results(params, means, std=0.04):
    """Return results for five splits, so that the standard error is half of `std`."""
    columns = {f"split{index}_test_score": means for index in range(5)}
    summary = {"mean_test_score": means, "std_test_score": [std] * len(means)}
    return {"params": params, "rank_test_score": None, **columns, **summary}


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("max_depth", [1, 3, None, 9], 1),
        ("model__alpha", [100, 1, 0.1, 10], 3),
        ("hidden_layer_sizes", [(2,), (50, 50), (80,), (9, 9)], 3),
        ("solver", list("abcd"), 2),
    ],
)
def test_one_standard_error(name, values, expected):
    params = [{name: value} for value in values]
    assert fw.one_standard_error(make_cv_results(params, [0.87, 0.885, 0.9, 0.89])) == expected


def test_one_standard_error_as_refit():
    grid, options = {"alpha": [0.01, 1, 10]}, {"scoring": ["accuracy", "f1"], "cv": 5}
    rule = partial(fw.one_standard_error, metric="f1")
    assert (
        fw.GridSearchCV(RidgeClassifier(), grid, refit=rule, **options).fit(X, y).best_index_ == 2
    )
    rule = partial(fw.one_standard_error, complexity=lambda params: params["alpha"])
    search = fw.GridSearchCV(RidgeClassifier(), grid, refit=rule, **options).fit(X, y)
    assert search.best_estimator_.alpha == 0.01
    with pytest.raises(InputError, match="accuracy, f1"):
        fw.one_standard_error(search.cv_results_, metric="recall")
