import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import pairwise_distances
from sklearn.pipeline import Pipeline

import foldwise as fw
from foldwise.catalogue import FAMILIES, build_recipe, to_python
from foldwise.catalogue._family import EstimatorSpec, ModelFamily
from foldwise.catalogue._multi_family import MultiFamilySpec
from foldwise.catalogue._spaces import build_space, combine_spaces
from foldwise.errors import InputError
from foldwise.search._spaces import SearchSpace
from foldwise.tables import make_problem

CASES = [
    (name, kind, task)
    for name, family in FAMILIES.items()
    for kind, task in (("numbers", "classification"), ("numbers", "regression"))
    + (("text", "classification"),)
    * (family.text_input == "sparse" or bool(family.text_classifier))
    if task == "classification" or family.regressor
]


def sample_params(spaces, n_points=200):
    space = SearchSpace(spaces)
    return [
        space.to_params(point) for point in space.sample_points(n_points, np.random.default_rng(0))
    ]


@pytest.fixture(scope="module")
def mixed_problem():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"a": rng.normal(size=60), "town": rng.choice(["Oslo", "Lima", "Rome"], 60)}
    )
    return make_problem(table.assign(y=np.where(table["a"] > 0, "up", "down")))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("family", "kind", "task"), CASES)
def test_family_space_samples_fit(problems, family, kind, task):
    problem = problems[kind, task]
    spec = build_recipe(family, problem)
    axes = {"n_estimators": (2, 5)} if spec.has_param("n_estimators") else {}
    for params in sample_params(build_space(spec, problem, axes), 4):
        model = spec.with_params(params).fit(problem.X, problem.y)
        assert len(model.predict(problem.X)) == len(problem.y)


def test_knn_metrics_and_gower_distance(mixed_problem):
    spec = build_recipe("knn", mixed_problem)
    drawn = sample_params(build_space(spec, mixed_problem))
    metrics = {params["model__metric"] for params in drawn}
    assert metrics == {"euclidean", "manhattan", "minkowski", "hamming"}
    assert all(("model__p" in p) == (p["model__metric"] == "minkowski") for p in drawn)

    gower = next(params for params in drawn if "columns__transformer_weights" in params)
    code, namespace = str(to_python(spec.with_params(gower))), {}
    assert "foldwise" not in code
    exec(code, namespace)
    transformed = namespace["model"][:-1].fit_transform(mixed_problem.X)
    a, town = mixed_problem.X["a"].to_numpy(), mixed_problem.X["town"].to_numpy()
    expected = abs(a - a[:, None]) / np.ptp(a) + (town != town[:, None])
    actual = pairwise_distances(transformed, metric=namespace["model"][-1].metric)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_axes_override_dimensions_and_dependents(mixed_problem):
    spec = build_recipe("svc", mixed_problem)
    [space] = build_space(spec, mixed_problem, {"kernel": ["rbf"], "C": (1.0, 2.0)})
    assert set(space) == {"model__kernel", "model__C", "model__gamma"}
    assert all(1 <= params["model__C"] <= 2 for params in sample_params(space))
    with pytest.raises(InputError, match="no parameter"):
        build_space(spec, mixed_problem, {"depth": (1, 2)})


def test_combine_spaces(mixed_problem):
    specs = [build_recipe(name, mixed_problem) for name in ("knn", "ridge", "logistic")]
    space = combine_spaces((spec.estimator, build_space(spec, mixed_problem)) for spec in specs)
    pipeline = Pipeline([("model", specs[0].estimator)])
    search = fw.BayesSearchCV(pipeline, space, 12, cv=2, random_state=0).fit(
        mixed_problem.X, mixed_problem.y
    )
    assert len({type(params["model"][-1]) for params in search.cv_results_["params"]}) == 3
    assert not search.failures_
    assert search.plan_.n_fits <= 12 * 2


def test_register_family(monkeypatch):
    tree = EstimatorSpec("sklearn.tree.DecisionTreeClassifier", {"max_depth": [1, 3]})
    monkeypatch.setitem(FAMILIES, "tree", ModelFamily("tree", tree, needs_scaling=False))
    problem = make_problem(fw.datasets.load("sklearn-iris"))
    spec = MultiFamilySpec.from_families(["tree"], problem, seed=1)
    for search in (
        fw.GridSearchCV(spec.estimator, spec.build_grids(), cv=3),
        fw.BayesSearchCV(spec.estimator, spec.build_space(), 2, cv=3, random_state=0),
    ):
        assert search.fit(problem.X, problem.y).best_params_["model__max_depth"] == 3
