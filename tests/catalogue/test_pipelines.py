from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import ParameterGrid, cross_val_score
from sklearn.preprocessing import FunctionTransformer

from foldwise._utils.logistic import convert_penalty
from foldwise._utils.messages import get_cli_text
from foldwise.catalogue import (
    FAMILIES,
    PREPROCESSING,
    build_pipeline,
    build_recipe,
    get_default_families,
    to_python,
)
from foldwise.errors import InputError
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.tables import make_problem

pytestmark = pytest.mark.filterwarnings("error")

TASKS = ["classification", "regression"]
MODELS = [
    (name, task)
    for name, family in FAMILIES.items()
    for task in TASKS[: 1 + bool(family.regressor)]
]


def export_and_execute(estimator):
    code = to_python(estimator)
    assert "foldwise" not in str(code)
    assert "\n" not in code.expression
    namespace = {}
    exec(str(code), namespace)
    return namespace["model"]


def assert_learns_and_exports(estimator, problem):
    train, test = problem.take(np.arange(66)), problem.take(np.arange(66, 90))
    fitted = clone(estimator).fit(train.X, train.y)
    baseline = resolve_metric(problem, None).make_baseline().fit(train.X, train.y)
    assert fitted.score(test.X, test.y) > baseline.score(test.X, test.y)
    exported = export_and_execute(estimator).fit(train.X, train.y)
    np.testing.assert_array_equal(exported.predict(test.X), fitted.predict(test.X))


@pytest.mark.parametrize("kind", ["numbers", "mixed", "text"])
@pytest.mark.parametrize(("family", "task"), MODELS)
def test_family_learns_and_exports(family, task, kind, problems):
    problem = problems[kind, task]
    spec = build_recipe(family, problem)
    overrides = {"n_estimators": 30, "learning_rate": 0.1, "kernel": "rbf", "shrinkage": 0.5}
    candidate = {
        name: overrides.get(name.removeprefix(spec.prefix), values[0])
        for name, values in spec.grid.items()
    }
    assert_learns_and_exports(spec.with_params(candidate), problem)


@pytest.mark.parametrize("step", PREPROCESSING)
@pytest.mark.parametrize(("family", "task"), [("ridge", "regression"), ("lda", "classification")])
def test_step_learns_and_exports(step, family, task, problems):
    problem = problems["mixed", task]
    if PREPROCESSING[step].stage == "target" and task == "classification":
        with pytest.raises(InputError, match="is for regression"):
            build_recipe(family, problem, preparation=[step])
        return
    spec = build_recipe(family, problem, preparation=[step])
    median_params = {name: values[len(values) // 2] for name, values in spec.grid.items()}
    assert_learns_and_exports(spec.with_params(median_params), problem)


@pytest.mark.parametrize("family", ["logistic", "knn", "svc", "linear-svc", "qda", "naive-bayes"])
def test_grid_fits_small_wide_multiclass_data(family):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(15, 20))).assign(y=list("abc") * 5)
    problem = make_problem(table)
    spec = build_recipe(family, problem)
    for params in ParameterGrid(spec.grid):
        model = spec.with_params(params).fit(problem.X[:9], problem.y[:9])
        assert set(model.predict(problem.X[9:])) <= set("abc")


def test_default_grids_and_minimal_pipelines():
    problem = make_problem(np.column_stack(make_classification(100, random_state=0)))
    sizes = {"logistic": 15, "ridge": 10, "knn": 60, "svc": 15, "bagging": 3, "forest": 6}
    for family, size in (sizes | {"boosting": 81, "lda": 100}).items():
        assert len(ParameterGrid(build_recipe(family, problem).grid)) == size
    forest = build_pipeline("forest", problem.task, problem.schema, seed=7)
    assert to_python(forest).expression == "RandomForestClassifier(random_state=7)"
    assert list(build_pipeline("svc", problem.task, problem.schema).named_steps) == [
        "scale",
        "model",
    ]


def test_axes_override_grid(problems):
    problem = problems["numbers", "classification"]
    axes = {"C": [2], "select__percentile": [50, 100]}
    spec = build_recipe("svc", problem, preparation=["select"], axes=axes)
    assert spec.strip_prefix(spec.grid) == {"kernel": ["poly", "rbf", "sigmoid"], **axes}
    assert spec.has_param("gamma")
    assert not spec.has_param("n_neighbors")
    logistic = build_recipe("logistic", problem, axes={"C": [4]})
    assert logistic.grid.get("model__C") == [4] or logistic.grid["model__alpha"] == [0.25]


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("svm", {}, "Unknown model 'svm'. Use one of logistic"),
        ("lda", {}, "lda supports only classification.*task='classification' or use one of ridge"),
        ("svc", {"axes": {"gama": [1]}}, "no parameter 'gama'. Did you mean gamma"),
        ("svc", {"preparation": ["scale"]}, "Unknown preprocessing step 'scale'"),
        (
            "svc",
            {"preparation": ["robust", "power"]},
            "robust and power both belong to the scale stage",
        ),
    ],
)
def test_build_recipe_invalid_arguments(family, options, message, problems):
    with pytest.raises(InputError, match=message):
        build_recipe(family, problems["numbers", "regression"], **options)


def test_error_names_keyword_in_python_and_flag_in_commands(problems):
    with pytest.raises(InputError) as caught:
        build_recipe("lda", problems["numbers", "regression"])
    assert caught.value.parameter == "family"
    assert "--" not in str(caught.value)
    assert "Pass --task classification" in get_cli_text(caught.value)


@pytest.mark.parametrize(
    ("params", "accepted_name", "expected"),
    [
        ({"C": 4}, "alpha", {"alpha": 0.25}),
        ({"C": 4, "alpha": 2}, "alpha", {"alpha": 2}),
        ({"alpha": 4}, "C", {"C": 0.25}),
        ({"C": 4}, "C", {"C": 4}),
    ],
)
def test_convert_penalty(params, accepted_name, expected):
    assert convert_penalty(params, [accepted_name]) == expected


def test_default_families_by_table_size(problems):
    for problem in problems.values():
        assert len([build_recipe(family, problem) for family in get_default_families(problem)]) >= 2
    small = problems["numbers", "classification"]
    large = small.take(np.arange(50_000) % 90)
    assert {"knn", "svc", "forest"} <= set(get_default_families(small))
    assert get_default_families(large) == ["logistic", "ridge", "lda", "naive-bayes", "lightgbm"]


def test_max_encoded_width():
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(rng.integers(80, size=(400, 60))).map("label{}".format)
    problem = make_problem(labels.assign(y=rng.random(400)))
    encoder = build_pipeline("ridge", problem.task, problem.schema)["columns"]
    assert 900 < encoder.fit_transform(problem.X).shape[1] <= 1000


def test_shuffled_labels_score_at_chance():
    rng, n_samples = np.random.default_rng(0), 400
    table = pd.DataFrame(rng.normal(size=(n_samples, 300))).assign(
        **{
            f"code{k}": [f"c{code}" for code in rng.integers(200, size=n_samples)] for k in range(5)
        },
        y=rng.permutation(n_samples) % 2,
    )
    problem = make_problem(table)
    model = build_pipeline("ridge", problem.task, problem.schema, 1, ["target-encode", "select"])
    assert cross_val_score(model, problem.X, problem.y).mean() == pytest.approx(0.5, abs=0.07)
    # Control: fitting the same steps outside the folds does leak the target.
    leaked = model[:-1].fit(problem.X, problem.y).transform(problem.X)
    assert cross_val_score(model[-1], leaked, problem.y).mean() > 0.65


def test_to_python_preserves_types_and_rejects_lambda():
    forest = RandomForestClassifier(
        np.int64(5), min_samples_leaf=1.0, ccp_alpha=np.inf, class_weight={"a": 2}
    )
    expected = {**forest.get_params(), "n_estimators": 5}
    assert repr(export_and_execute(forest).get_params()) == repr(expected)
    with pytest.raises(TypeError, match="lambda"):
        to_python(FunctionTransformer(lambda x: x))


def test_documentation_example(capsys):
    page = (Path(__file__).parents[2] / "docs" / "tables.md").read_text(encoding="utf-8")
    exec(page.split("```python")[1].split("```")[0], {})
    assert "model = Pipeline([('scale', PowerTransformer())" in capsys.readouterr().out
