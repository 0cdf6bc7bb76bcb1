import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.svm import SVC

import foldwise as fw
from foldwise.errors import InputError
from foldwise.search._spaces import SearchSpace, add_prefix, as_dimension, get_point_key
from tests.estimators import make_binary_data

KERNEL_SPACE = {
    "kernel": ["rbf", "poly", "linear"],
    "degree": fw.Integer(2, 4, when={"kernel": "poly"}),
    "gamma": fw.Categorical([0.1, 1], when={"kernel": ["rbf", "poly"]}),
}


def sample_params(spec, n_points=300):
    space = SearchSpace(spec)
    return [
        space.to_params(point) for point in space.sample_points(n_points, np.random.default_rng(0))
    ]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ((1, 5), "Integer(1, 5)"),
        ((1, 5.0), "Real(1, 5.0)"),
        ((1e-6, 100.0, "log-uniform"), "Real(1e-06, 100.0, 'log-uniform')"),
        ([1, 64, "log-uniform", 2], "Integer(1, 64, 'log-uniform')"),
        (range(3, 9), "Integer(3, 8)"),
        ([1, 5], "Categorical([1, 5])"),
        ((1, 2, 3), "Categorical([1, 2, 3])"),
        ((True, False), "Categorical([True, False])"),
        ({"b", "a"}, "Categorical(['a', 'b'])"),
        ([(1, 1), (1, 2), (1, 1)], "Categorical([(1, 1), (1, 2)])"),
        ([1, 1.0, None], "Categorical([1, 1.0, None])"),
    ],
)
def test_as_dimension(spec, expected):
    assert repr(as_dimension(spec)) == expected


@pytest.mark.parametrize(
    ("make_spec", "message"),
    [
        (lambda: {"C": (5, 1)}, "C: .*reversed"),
        (lambda: {"C": (0.0, 1.0, "log-uniform")}, "requires low > 0"),
        (lambda: {"C": fw.Integer(-1, 9, log=True)}, "requires low > 0"),
        (lambda: {"C": (0.1, 1.0, "log")}, "prior must be"),
        (lambda: {"C": (0, np.inf)}, "finite"),
        (lambda: {"C": fw.Integer(0.5, 3)}, "must be integers"),
        (lambda: {"C": []}, "categories is empty"),
        (lambda: {"C": "rbf"}, "not a valid dimension"),
        (lambda: {"C": 3}, "not a valid dimension"),
        (lambda: {"C": stats.uniform(1, -1)}, "invalid"),
        (lambda: {"C": fw.Categorical([1, 2], prior=[1])}, "weight"),
        (lambda: {"a": fw.Real(0, 1, when={"b": 1})}, "depends on 'b'"),
        (lambda: {"a": fw.Real(0, 1, when={"b": 3}), "b": [1, 2]}, "unsatisfiable"),
        (lambda: {"a": fw.Categorical([1], when={"a": 1})}, "form a cycle"),
        (list, "empty"),
        (lambda: "C", "must be a dict"),
    ],
)
def test_invalid_space(make_spec, message):
    with pytest.raises(InputError, match=message):
        SearchSpace(make_spec())


@given(st.integers(1, 10**6), st.integers(0, 10**6), st.booleans(), st.floats(0, 1))
def test_range_bounds_and_types(low, width, log, position):
    for cls, value_type in ((fw.Integer, int), (fw.Real, float)):
        dimension = cls(low, low + width, log=log)
        value = dimension.decode(position)
        assert type(value) is value_type
        assert low <= value <= low + width
        assert dimension.decode(dimension.encode(value)) == pytest.approx(value, rel=1e-12)
        assert (dimension.decode(0), dimension.decode(1)) == (low, low + width)


def test_samples_follow_priors():
    spec = {
        "log": (1e-4, 1e4, "log-uniform"),
        "integer": (1, 3),
        "weighted": fw.Categorical(["a", "b"], prior=[9, 1]),
        "normal": stats.norm(5, 2),
        "count": stats.poisson(3),
    }
    points = sample_params(spec, 1500)
    column = {name: np.array([point[name] for point in points]) for name in spec}
    assert np.mean(column["log"] < 1) == pytest.approx(1 / 2, abs=0.05)
    assert np.mean(column["integer"] == 3) == pytest.approx(1 / 3, abs=0.05)
    assert np.mean(column["weighted"] == "a") == pytest.approx(0.9, abs=0.03)
    assert column["normal"].std() == pytest.approx(2, abs=0.15)
    assert column["count"].mean() == pytest.approx(3, abs=0.15)
    assert column["count"].dtype.kind == "i"


def test_conditions():
    for point in sample_params(KERNEL_SPACE):
        assert ("degree" in point) == (point["kernel"] == "poly")
        assert ("gamma" in point) == (point["kernel"] != "linear")


def test_estimator_condition_after_pickle():
    spec = {"model": [SVC(), Ridge()], "model__C": fw.Real(1, 2, when={"model": SVC()})}
    for point in sample_params(pickle.loads(pickle.dumps(spec)), 20):
        assert ("model__C" in point) == isinstance(point["model"], SVC)


def test_finite_space_size_and_points():
    space = SearchSpace([KERNEL_SPACE, {"k": stats.randint(1, 4)}, {}])
    assert space.size == (2 + 6 + 1) + 3 + 1
    sampled = space.sample_points(2000, np.random.default_rng(0))
    assert set(map(get_point_key, space.iter_points(100))) == set(map(get_point_key, sampled))


def test_add_prefix_conditions():
    for point in sample_params(add_prefix(KERNEL_SPACE, "svc__"), 30):
        assert ("svc__degree" in point) == (point["svc__kernel"] == "poly")


def test_randomized_search_dimensions():
    space = {"alpha": fw.Real(1, 100, log=True)}
    search = fw.RandomizedSearchCV(Ridge(), space, n_iter=4, cv=2, random_state=0).fit(
        *make_binary_data()
    )
    assert (
        len(
            {
                params["alpha"]
                for params in search.cv_results_["params"]
                if 1 <= params["alpha"] <= 100
            }
        )
        == 4
    )


def test_randomized_search_drops_inactive_params():
    space = {"kernel": ["rbf", "poly"], "degree": fw.Integer(2, 3, when={"kernel": "poly"})}
    search = fw.RandomizedSearchCV(SVC(), space, cv=2, random_state=np.random.RandomState(0))
    unplanned = clone(search).fit(*make_binary_data()).cv_results_["params"]
    search.plan(*make_binary_data())
    drawn = search.fit(*make_binary_data()).cv_results_["params"]
    assert drawn == unplanned, "plan must not advance random_state"
    assert {(params["kernel"], "degree" in params) for params in drawn} == {
        ("rbf", False),
        ("poly", True),
    }
