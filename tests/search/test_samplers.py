"""Contract tests for every strategy."""

import pickle

import numpy as np
import optuna
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge

import foldwise as fw
from foldwise.search._samplers import STRATEGIES
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
)

X, y = make_binary_data()
SAMPLER = optuna.samplers.TPESampler(seed=0, n_startup_trials=6)
MIXED_SPACE = {
    "rate": (1e-3, 10.0, "log-uniform"),
    "count": (2, 9),
    "discrete": stats.randint(1, 4),
    "shape": [(1, 1), (1, 2), None],
    "kind": ["plain", "deep"],
    "depth": fw.Integer(1, 100, log=True, when={"kind": "deep"}),
}


@pytest.fixture(params=[*STRATEGIES, SAMPLER], ids=[*STRATEGIES, "sampler"])
def strategy(request):
    return request.param


def compute_quadratic_loss(point):
    return np.log10(point["rate"]) ** 2 + (point["count"] - 4) ** 2 / 9 + ("depth" not in point)


def test_bounds_types_and_conditions(strategy):
    points = fw.minimize(
        compute_quadratic_loss, MIXED_SPACE, 30, strategy=strategy, random_state=0
    ).x_iters
    assert len({repr(point) for point in points}) == 30
    for point in points:
        assert [type(point[name]) for name in ("rate", "count", "discrete")] == [float, int, int]
        assert 1e-3 <= point["rate"] <= 10
        assert 2 <= point["count"] <= 9
        assert point["discrete"] in (1, 2, 3)
        assert point["shape"] in MIXED_SPACE["shape"]
        assert ("depth" in point) == (point["kind"] == "deep")
        assert 1 <= point.get("depth", 1) <= 100


def test_random_state(strategy):
    first, repeated, other = (
        fw.minimize(
            compute_quadratic_loss, MIXED_SPACE, 14, strategy=strategy, random_state=seed
        ).x_iters
        for seed in (1, 1, 2)
    )
    assert first == repeated
    assert (first == other) == (strategy is SAMPLER)  # A sampler has its own seed.


def test_finite_space_exhausted_without_duplicates(strategy):
    space = [{"a": (1, 4), "b": ["x", "y", "z"]}, {"c": [0.5]}]
    result = fw.minimize(
        lambda point: point.get("a", 0), space, 40, strategy=strategy, random_state=0
    )
    assert len(result.x_iters) == len({repr(point) for point in result.x_iters}) == 13
    assert result.x == {"c": 0.5}


def test_negated_loss_scorer(strategy):
    search = fw.BayesSearchCV(
        Ridge(),
        {"alpha": (1.0, 1e4, "log-uniform")},
        20,
        strategy=strategy,
        neighbours=False,
        scoring="neg_mean_squared_error",
        cv=2,
        random_state=0,
    ).fit(X, X[:, 0])
    assert search.best_params_["alpha"] < 3
    if strategy != "random":
        # 100 for random draws
        assert np.median(search.cv_results_["param_alpha"].data[8:16]) < 20


def test_failing_region_avoided(strategy):
    def partial_objective(x):
        if x[0] > 0.4:
            raise ArithmeticError("out of domain")
        return (x[0] - 0.2) ** 2 + (x[1] - 0.5) ** 2

    with pytest.warns(UserWarning, match="calls failed.*out of domain"):
        result = fw.minimize(
            partial_objective, [(0.0, 1.0)] * 2, 36, strategy=strategy, random_state=0
        )
    assert result.fun < 0.05
    if strategy != "random":
        assert np.isnan(result.func_vals[-20:]).mean() < 0.4


@pytest.mark.parametrize("seed", [None, 3])
def test_resume(strategy, seed, tmp_path):
    log = str(tmp_path / "log")

    def make_search(checkpoint):
        options = {"cv": 2, "refit": False, "random_state": seed, "checkpoint": checkpoint}
        space = {"threshold": (-2.0, 2.0), "noise": [0.0, 0.3]}
        return fw.BayesSearchCV(
            FaultInjectingClassifier(log=log), space, 16, strategy=strategy, **options
        )

    def raise_interrupt(result):
        if len(result.x_iters) == 12 or strategy == "random":
            raise KeyboardInterrupt

    np.random.seed(0)
    uninterrupted = make_search(None).fit(X, y)
    np.random.seed(0)
    with pytest.raises(KeyboardInterrupt):
        make_search(tmp_path / "run").fit(X, y, callback=raise_interrupt)
    resumed = make_search(tmp_path / "run").fit(X, y)
    assert resumed.cv_results_["params"] == uninterrupted.cv_results_["params"]
    np.testing.assert_array_equal(get_split_scores(resumed), get_split_scores(uninterrupted))
    assert len(read_fit_log(log)) == 2 * 16 * 2


def test_exhausted_sampler_is_silent(capfd):
    sampler = optuna.samplers.GridSampler({"a": [1, 5], "b": ["x", "y"]}, seed=0)
    result = fw.minimize(
        lambda point: point["a"], {"a": (1, 9), "b": ["x", "y"]}, 6, strategy=sampler
    )
    assert {(point["a"], point["b"]) for point in result.x_iters[:4]} == {
        (a, b) for a in (1, 5) for b in "xy"
    }
    assert len(result.x_iters) == 6
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["NSGAIISampler", "NSGAIIISampler"])
def test_sampler_with_lock_clone_pickle_resume(name, tmp_path):
    sampler = getattr(optuna.samplers, name)(seed=0, population_size=3)
    space, options = {"threshold": (-1.0, 1.0)}, {"cv": 2, "checkpoint": tmp_path / "run.db"}
    search = fw.BayesSearchCV(
        FaultInjectingClassifier(), space, 9, strategy=sampler, **options
    ).fit(X, y)
    assert len(search.trials_) == 9
    for duplicate in (clone(search), pickle.loads(pickle.dumps(search))):
        assert type(duplicate.strategy) is type(sampler)
        assert duplicate.fit(X, y).cv_results_["params"] == search.cv_results_["params"]
        assert duplicate.plan_.served["checkpoint"] == 18
