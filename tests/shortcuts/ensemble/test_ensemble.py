"""Ensemble prefixes, and trees that did not reach a limit, match separate fits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification, make_regression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import ParameterGrid
from sklearn.neighbors import KNeighborsClassifier

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import CandidateModel, ShortcutContext
from foldwise._shortcuts.ensemble import bagging, boosting
from foldwise._shortcuts.ensemble import boosters as boosting_libraries
from foldwise._shortcuts.ensemble import forest as forests
from foldwise._utils.keys import get_type_name
from tests.support import assert_same_search, draw_dataset

pytestmark = pytest.mark.filterwarnings("ignore")

METHODS = ("predict", "predict_proba", "decision_function")
CONVERTERS = {
    "array": lambda X: X,
    "frame": lambda X: pd.DataFrame(X).add_prefix("x"),
    "sparse": lambda X: sparse.csr_array(np.maximum(X, 0)),
    "missing": lambda X: np.where(np.arange(X.size).reshape(X.shape) % 11, X, np.nan),
}
X, y = make_classification(90, 6, n_informative=4, random_state=0)


def run_shortcut(module, estimator, grid, fold):
    """Run the shortcut of `module` on one group; return each model's outputs and the fit count."""
    [shortcut] = module.SHORTCUTS
    candidates = [clone(estimator).set_params(**params) for params in ParameterGrid(grid)]
    models = [
        CandidateModel(candidate, get_type_name(candidate), candidate.get_params(deep=False))
        for candidate in candidates
    ]
    methods = frozenset(method for method in METHODS if hasattr(estimator, method))
    context = ShortcutContext(True, methods, fold.sample_weight is not None, 0, 0, 0, 1)
    assert len({shortcut.get_group_key(model, context) for model in models}) == 1
    outputs, n_fits = {}, 0
    for predictions in shortcut.run(models, fold, context):
        n_fits += predictions.n_fits
        for position, index in enumerate(predictions.members):
            outputs[index] = {method: predictions.outputs[method][position] for method in methods}
            if predictions.classes is not None:
                outputs[index]["predict"] = predictions.classes[outputs[index]["predict"]]
    return [(candidate, outputs[index]) for index, candidate in enumerate(candidates)], n_fits


def assert_bitwise_equal(module, estimator, grid, X, y, weights=None):
    """Assert that every output is that of a separate fit, and return the number of fits."""
    fold = Fold(X[15:], y[15:], (X,), None if weights is None else weights[15:])
    results, n_fits = run_shortcut(module, estimator, grid, fold)
    for candidate, outputs in results:
        reference = clone(candidate).fit(
            copy_data(fold.X), fold.y, sample_weight=fold.sample_weight
        )
        for method, actual in outputs.items():
            np.testing.assert_array_equal(
                actual, getattr(reference, method)(X), f"{method} of {reference}"
            )
    return n_fits


@st.composite
def draw_problem(draw, estimator, formats=tuple(CONVERTERS), string_labels=True):
    X, y = draw(draw_dataset("classification" if is_classifier(estimator) else "regression"))
    if is_classifier(estimator):
        X, y = X[::-1], y[::-1]  # The rare class is among the training rows.
        y = np.array(list("edcba"))[y] if string_labels and draw(st.booleans()) else y
    weights = np.arange(len(y)) % 5 + 0.25 if draw(st.booleans()) else None
    return CONVERTERS[draw(st.sampled_from(formats))](X), y, weights


def sample_params(**choices):
    optional = {name: st.sampled_from(values) for name, values in choices.items()}
    return st.fixed_dictionaries({}, optional=optional)


def set_supported_params(estimator, params):
    supported = estimator.get_params()
    return clone(estimator).set_params(**{k: v for k, v in params.items() if k in supported})


TREE_PARAMS = sample_params(
    min_samples_leaf=[2, 0.05],
    max_features=[1, 0.6, None],
    max_leaf_nodes=[6],
    min_impurity_decrease=[0.01],
    min_weight_fraction_leaf=[0.05],
    ccp_alpha=[0.02],
    class_weight=["balanced"],
    bootstrap=[True, False],
    n_jobs=[2],
    random_state=[7, np.random.RandomState(3)],
)
LIMITS_GRID = {"max_depth": [3, 6, None], "min_samples_split": [2, 4, 0.1]}


@pytest.mark.parametrize(
    "kind",
    [
        ensemble.RandomForestClassifier,
        ensemble.RandomForestRegressor,
        ensemble.ExtraTreesClassifier,
        ensemble.ExtraTreesRegressor,
    ],
)
@settings(max_examples=8)
@given(data=st.data(), params=TREE_PARAMS)
def test_forests(kind, data, params):
    forest = set_supported_params(kind(random_state=0), params)
    grid = {**LIMITS_GRID, "n_estimators": [1, 2] if forest.n_jobs else [1, 9]}  # Threads reorder.
    assert assert_bitwise_equal(forests, forest, grid, *data.draw(draw_problem(forest))) <= 9


@pytest.mark.parametrize(
    "params",
    [
        {"class_weight": "balanced_subsample"},
        {"class_weight": "balanced_subsample", "bootstrap": False},
        {"class_weight": {0: 3, 1: 1}, "max_samples": 0.6},
        {"max_samples": 20, "oob_score": True, "criterion": "entropy"},
        {"monotonic_cst": [1, 0, -1, 0, 0, 0]},
    ],
)
def test_forest_sampling(params):
    forest = ensemble.RandomForestClassifier(random_state=0, **params)
    grid = {"n_estimators": [2, 10], "max_depth": [50, None]}
    for weights in (None, np.arange(90) % 3):
        assert assert_bitwise_equal(forests, forest, grid, X, y, weights) == 1


def test_forest_threads_preserve_order():
    fold, grid = Fold(X, X[:, 0], (X,)), {"n_estimators": [40]}
    forest = ensemble.RandomForestRegressor(random_state=0)
    [(_, outputs)], _ = run_shortcut(forests, clone(forest).set_params(n_jobs=2), grid, fold)
    expected = forest.set_params(n_estimators=40).fit(X, X[:, 0]).predict(X)
    np.testing.assert_array_equal(outputs["predict"], expected)


@pytest.mark.parametrize(
    "kind", [tree.DecisionTreeClassifier, tree.DecisionTreeRegressor, tree.ExtraTreeRegressor]
)
@given(data=st.data(), params=TREE_PARAMS)
def test_single_trees(kind, data, params):
    estimator = set_supported_params(kind(random_state=0), params)
    grid = {**LIMITS_GRID, "max_depth": [2, 4, 5, 100, None]}
    n_fits = assert_bitwise_equal(forests, estimator, grid, *data.draw(draw_problem(estimator)))
    assert n_fits <= (15 if estimator.ccp_alpha else 12)


@pytest.mark.parametrize(
    ("module", "estimator", "single_grid", "full_grid"),
    [
        (forests, ensemble.RandomForestRegressor(3), {"max_depth": [4]}, {"max_depth": [2, 9, 4]}),
        (forests, tree.ExtraTreeRegressor(), {"max_depth": [4]}, {"max_depth": [2, 9, 4]}),
        (bagging, ensemble.BaggingRegressor(), {"n_estimators": [3]}, {"n_estimators": [9, 3]}),
    ],
)
def test_unseeded_predictions_independent_of_group(module, estimator, single_grid, full_grid):
    def predict_last(grid, seed):
        return run_shortcut(module, estimator, grid, Fold(X, X[:, 0], (X,), seed=seed))[0][-1][1]

    np.testing.assert_array_equal(
        predict_last(single_grid, 1)["predict"], predict_last(full_grid, 1)["predict"]
    )
    assert not np.array_equal(
        predict_last(single_grid, 1)["predict"], predict_last(single_grid, 2)["predict"]
    )


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.BaggingClassifier(),
        ensemble.BaggingClassifier(KNeighborsClassifier(2)),
        ensemble.BaggingClassifier(RidgeClassifier()),
        ensemble.BaggingRegressor(Ridge()),
    ],
    ids=str,
)
@settings(max_examples=6)
@given(
    data=st.data(),
    params=sample_params(max_samples=[0.8], max_features=[1], bootstrap_features=[True]),
)
def test_bagging(estimator, data, params):
    bagger = clone(estimator).set_params(random_state=0, **params)
    problem = data.draw(draw_problem(bagger, ("array", "frame", "sparse")))
    assert assert_bitwise_equal(bagging, bagger, {"n_estimators": [1, 3, 6]}, *problem) == 1


@pytest.mark.parametrize(
    "estimator",
    [
        ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=2)),
        ensemble.AdaBoostClassifier(LogisticRegression(C=100)),
        ensemble.AdaBoostRegressor(),
        ensemble.GradientBoostingClassifier(),
        ensemble.GradientBoostingRegressor(loss="huber"),
        ensemble.HistGradientBoostingClassifier(min_samples_leaf=3),
        ensemble.HistGradientBoostingRegressor(min_samples_leaf=3),
    ],
    ids=str,
)
@settings(max_examples=5)
@given(
    data=st.data(), params=sample_params(learning_rate=[0.9], subsample=[0.7], max_features=[0.5])
)
def test_boosting(estimator, data, params):
    booster = set_supported_params(estimator, {"random_state": 0, **params})
    grid = {"max_iter" if hasattr(booster, "max_iter") else "n_estimators": [1, 4, 10]}
    problem = data.draw(draw_problem(booster, ("array", "frame")))
    assert assert_bitwise_equal(boosting, booster, grid, *problem) == 1


@pytest.mark.parametrize(
    "booster",
    [
        ensemble.AdaBoostClassifier(tree.DecisionTreeClassifier(max_depth=4)),
        ensemble.GradientBoostingClassifier(n_iter_no_change=2, learning_rate=0.6),
        ensemble.HistGradientBoostingClassifier(early_stopping=True, n_iter_no_change=2, tol=0.02),
    ],
    ids=str,
)
def test_boosting_early_stopping(booster):
    size_parameter = "max_iter" if hasattr(booster, "max_iter") else "n_estimators"
    booster = clone(booster).set_params(random_state=0, **{size_parameter: 30})
    stopped = clone(booster).fit(X[15:], y[15:])
    assert len(list(stopped.staged_predict(X))) < 30
    assert (
        assert_bitwise_equal(boosting, booster, {size_parameter: [1, 2, 3, 5, 8, 30, 40]}, X, y)
        == 1
    )


def test_hist_boosting_caches_bins(monkeypatch):
    cls, calls = ensemble.HistGradientBoostingClassifier, []
    booster = cls(max_iter=3, min_samples_leaf=3, random_state=0)
    grid = {
        "learning_rate": [0.1, 0.5],
        "max_bins": [4, 8],
        "early_stopping": [False, True],
        "class_weight": [None, {0: 3}],
    }
    assert_same_search(booster, grid, X, y, scoring="neg_log_loss", cv=2)
    bin_data = cls._bin_data
    monkeypatch.setattr(cls, "_bin_data", lambda *a, **k: calls.append(1) or bin_data(*a, **k))
    fold = Fold(X[15:], y[15:], (X,))
    for rate in (0.1, 0.2):
        run_shortcut(boosting, booster, {"learning_rate": [rate]}, fold)
    assert len(calls) == 1


def make_booster(name):
    package, _, class_name = name.partition(".")
    options = {"verbose": -1, "min_child_samples": 3} if package == "lightgbm" else {}
    return getattr(pytest.importorskip(package), class_name)(n_jobs=1, **options)


@pytest.mark.parametrize("name", ["xgboost.XGBClassifier", "xgboost.XGBRegressor"])
@settings(max_examples=12)
@given(
    data=st.data(),
    params=sample_params(
        subsample=[0.7],
        colsample_bynode=[0.6],
        colsample_bylevel=[0.6],
        gamma=[0.5],
        max_bin=[8],
        missing=[0.0],
        num_parallel_tree=[2],
        grow_policy=["lossguide"],
        random_state=[3],
    ),
)
def test_xgboost(name, data, params):
    booster = make_booster(name).set_params(**params)
    grid = {"n_estimators": [1, 6], "max_depth": [2, 3, 4, None, 40, 50]}
    problem = data.draw(draw_problem(booster, string_labels=False))
    assert assert_bitwise_equal(boosting_libraries, booster, grid, *problem) <= 5


@pytest.mark.parametrize("name", ["lightgbm.LGBMClassifier", "lightgbm.LGBMRegressor"])
@settings(max_examples=12)
@given(
    data=st.data(),
    params=sample_params(
        subsample=[0.6],
        subsample_freq=[1],
        colsample_bytree=[0.4],
        min_child_samples=[12],
        min_split_gain=[2.0],
        extra_trees=[True],
        max_bin=[8],
        random_state=[3],
    ),
)
def test_lightgbm(name, data, params):
    booster = make_booster(name).set_params(**params)
    grid = {"n_estimators": [2, 7], "max_depth": [2, 4, 90, -1], "num_leaves": [4, 99, 100]}
    assert (
        assert_bitwise_equal(boosting_libraries, booster, grid, *data.draw(draw_problem(booster)))
        <= 6
    )


def test_lightgbm_rounds_without_split():
    booster = make_booster("lightgbm.LGBMRegressor").set_params(
        colsample_bytree=0.2, min_split_gain=8.0
    )
    sizes = [clone(booster).set_params(n_estimators=n).fit(X, X[:, 0]).n_iter_ for n in (8, 30)]
    assert sizes[0] < min(8, sizes[1])
    assert_bitwise_equal(boosting_libraries, booster, {"n_estimators": [4, 8, 30]}, X, X[:, 0])


@pytest.mark.parametrize(
    ("name", "grid"),
    [
        (
            "xgboost.XGBClassifier",
            [
                {"learning_rate": [0.1, 0.5, -1], "max_depth": [2, -1], "max_bin": [4, None]},
                {"tree_method": ["exact", "approx"], "gamma": [2.0, 0.0], "max_depth": [0, 4, 9]},
                {"objective": ["multi:softmax", "multi:softprob"], "num_parallel_tree": [1, 2]},
                {"booster": ["dart"], "rate_drop": [0.5]},
                {"early_stopping_rounds": [2]},
            ],
        ),
        (
            "lightgbm.LGBMClassifier",
            [
                {"learning_rate": [0.1, 0.5, -1], "min_child_samples": [40, 2], "max_bin": [4, 99]},
                {"class_weight": ["balanced", {0: 3}, {7: 1}], "num_leaves": [1, 50, 10**6]},
                {"boosting_type": ["dart", "goss", "rf"]},
                {"num_iterations": [3]},
            ],
        ),
    ],
)
def test_booster_grid_search(name, grid):
    frame = pd.DataFrame(X).add_prefix("x")
    grid = [{**subgrid, "n_estimators": [0, 2, 5]} for subgrid in grid]
    labels = np.where(X[:, 0] > 1, 2, y)
    options = {"shortcut": "booster prefixes", "scoring": ["accuracy", "neg_log_loss"], "cv": 2}
    assert_same_search(make_booster(name), grid, frame, labels, **options)


@pytest.mark.parametrize("name", ["xgboost.XGBClassifier", "lightgbm.LGBMClassifier"])
def test_booster_cached_bins_and_categories(name):
    booster = set_supported_params(make_booster(name), {"enable_categorical": True})
    frame = pd.DataFrame(
        {"x": X[:, 0], "kind": pd.Categorical(np.array(list("abc"))[y + (X[:, 1] > 0)])}
    )
    assert_bitwise_equal(boosting_libraries, booster, {"n_estimators": [2, 4]}, frame, y)
    fold, sizes = Fold(frame, y, (frame,)), []
    for rate in (0.1, 0.2):
        run_shortcut(
            boosting_libraries, booster, {"learning_rate": [rate], "n_estimators": [2]}, fold
        )
        sizes.append(fold.cache.n_bytes)
    assert sizes[0] == sizes[1] >= fold.nbytes


@pytest.mark.parametrize(
    ("shortcut", "estimator"),
    [
        (
            "shared trees",
            ensemble.RandomForestRegressor(min_weight_fraction_leaf=0.02, ccp_alpha=0.01),
        ),
        ("bagging prefixes", ensemble.BaggingClassifier(LogisticRegression())),
        ("boosting prefixes", ensemble.AdaBoostClassifier(LogisticRegression())),
    ],
)
def test_grid_search(shortcut, estimator):
    scoring = ["accuracy", "roc_auc", "neg_log_loss"] if is_classifier(estimator) else ["r2"]
    search = assert_same_search(
        clone(estimator).set_params(random_state=0),
        {"n_estimators": [0, 2, 5, 7]},
        X,
        y,
        shortcut=shortcut,
        scoring=scoring,
        return_train_score=True,
        fit_params={"sample_weight": np.arange(90) % 4 + 1.0},
    )
    assert search.plan_.served[shortcut] == 3 * 3


@pytest.mark.parametrize("kind", [ensemble.BaggingRegressor, ensemble.AdaBoostRegressor])
def test_train_scores_float32(kind):
    X, y = make_regression(329, 21, noise=200, random_state=0)
    shortcut = "bagging prefixes" if kind is ensemble.BaggingRegressor else "boosting prefixes"
    model, grid = kind(Ridge(), random_state=0), {"n_estimators": [2, 4]}
    X = pd.DataFrame(X).astype("float32")
    assert_same_search(model, grid, X, y, shortcut=shortcut, return_train_score=True)


def test_xgboost_approx_independent_of_order():
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBRegressor(n_estimators=4, tree_method="approx", max_bin=8, random_state=0)
    grid = {"subsample": [0.3, 0.7, 1.0], "n_estimators": [2, 4]}
    search = assert_same_search(model, grid, *make_regression(300, 4, random_state=0))
    assert search.plan_.n_fits == 9
