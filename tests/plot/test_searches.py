import io
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

import foldwise as fw
from foldwise import plot
from foldwise.errors import InputError

X, Y = make_classification(90, 5, flip_y=0.2, random_state=0)
KNN = Pipeline([("knn", KNeighborsClassifier())])
GRID = {"knn__n_neighbors": [9, 1, 3], "knn__p": [1, 2]}
SEARCH = ms.GridSearchCV(KNN, GRID, cv=3, return_train_score=True).fit(X, Y)
RESULTS = pd.DataFrame(SEARCH.cv_results_)
RUN_RESULTS = pd.read_csv(
    io.StringIO(
        "rank,model,score,std,fit_time,param_depth,param_alpha,split0,split1,split2\n"
        "1,tree,2,1,1,10,,1,2,3\n"
        "2,ridge,3,1,1,,0.1,2,3,4\n"
        "3,tree,4,1,1,None,,4,4,4\n"
        "4,tree,5,1,1,2,,4,5,6\n"
        "5,ridge,6,1,1,,1,6,6,6\n"
        ",ridge,,,1,,-1,,,\n"
    )
)
LOSS_OPTIONS = {"higher_is_better": False, "metric": "mae"}


@pytest.fixture(params=["search", "cv_results_", "checkpoint", "honest"])
def results(request, tmp_path):
    if request.param in ("search", "cv_results_"):
        return getattr(SEARCH, request.param, SEARCH)
    search = fw.GridSearchCV(KNN, GRID, cv=3, return_train_score=True)
    if request.param == "honest":
        return fw.honest_search(search, X, Y, nested=False)
    search.set_params(checkpoint=tmp_path / "run.sqlite").fit(X, Y)
    return fw.read_results(search.checkpoint)


def test_score_by_param_best_per_value(results, ax, reader):
    lines = reader.get_lines(plot.score_by_param(results, "n_neighbors", ax=ax))
    best = RESULTS.loc[RESULTS.groupby("param_knn__n_neighbors")["mean_test_score"].idxmax()]
    for subset in ("test", "train"):
        expected = best[["param_knn__n_neighbors", f"mean_{subset}_score"]]
        np.testing.assert_allclose(lines[subset], expected)
    assert len(reader.get_points(ax)["other candidates"]) == 3


def test_score_by_param_none_vs_unset(ax, reader):
    grid = [{"max_depth": [None, 10, 2]}, {"min_samples_leaf": [5]}]
    search = ms.GridSearchCV(DecisionTreeClassifier(random_state=0), grid, cv=2).fit(X, Y)
    scores = reader.get_lines(plot.score_by_param(search, "max_depth", ax=ax))["test"][:, 1]
    assert reader.get_column_labels(ax) == ["2", "10", "None"]
    np.testing.assert_array_equal(scores, search.cv_results_["mean_test_score"][2::-1])


def test_score_by_param_multiple_models(ax, reader):
    plot.score_by_param(RUN_RESULTS, "depth", **LOSS_OPTIONS, ax=ax)
    assert reader.get_column_labels(ax) == ["2", "10", "None or unset"]
    assert reader.get_lines(ax)["test"][:, 1].tolist() == [5, 2, 4]
    assert ax.get_ylabel() == "mae (lower is better)"
    assert reader.get_note(ax) == "1 of 6 candidates have no score"


@pytest.mark.parametrize(
    ("values", "scale"),
    [([0.01, 0.1, 1, 10], "log"), ([0, 0.01, 0.1, 1], "symlog"), (range(100), "linear")],
)
def test_score_by_param_axis_scale(values, scale, ax):
    plot.score_by_param({"param_a": values, "score": np.sqrt(values)}, "a", ax=ax)
    assert ax.get_xscale() == scale
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), values)


def test_score_by_param_multimetric(ax, reader):
    search = ms.GridSearchCV(KNN, {"knn__p": [1, 2]}, scoring=["f1", "recall"], refit="f1", cv=2)
    results = search.fit(X, Y).cv_results_
    for metric, key in ((None, "f1"), ("recall", "recall")):
        points = reader.get_lines(plot.score_by_param(search, "p", metric=metric, ax=ax))["test"]
        np.testing.assert_array_equal(points[:, 1], results[f"mean_test_{key}"])
        assert ax.get_ylabel() == key
    with pytest.raises(InputError, match="several metrics"):
        plot.score_by_param(results, "p", ax=ax)


def test_score_by_param_pooled_scores(ax, reader):
    search = fw.GridSearchCV(KNN, {"knn__p": [1, 2]}, scoring="roc_auc", cv=ms.LeaveOneOut())
    result = fw.honest_search(search, X[:20], Y[:20], nested=False)
    points = reader.get_lines(plot.score_by_param(result, "p", ax=ax))["test"]
    assert points[:, 1].tolist() == result.table["score"].sort_index().tolist()


def test_heat_map(results, ax, reader):
    plot.heat_map(results, "knn__n_neighbors", "param_knn__p", ax=ax)
    pivot_axes = {"index": "param_knn__p", "columns": "param_knn__n_neighbors"}
    cells = RESULTS.pivot(**pivot_axes, values="mean_test_score")
    np.testing.assert_allclose(ax.collections[0].get_array(), cells)
    assert (reader.get_column_labels(ax), reader.get_row_labels(ax)) == (
        ["1", "3", "9"],
        ["1", "2"],
    )
    assert [text.get_text() for text in ax.texts] == [f"{v:.3f}" for v in cells.to_numpy().ravel()]
    column, row = ax.patches[0].get_xy()
    assert [cells.columns[column], cells.index[row]] == list(SEARCH.best_params_.values())


def test_heat_map_min_loss_per_bin(ax):
    table = pd.DataFrame(np.random.default_rng(0).random((320, 3)), columns=["a", "b", "score"])
    bins = [pd.qcut(table[name], 8, labels=False) for name in "ba"]
    plot.heat_map(
        table.rename(columns={"a": "param_a", "b": "param_b"}), "a", "b", **LOSS_OPTIONS, ax=ax
    )
    expected = table["score"].groupby(bins).min().unstack()
    np.testing.assert_array_equal(ax.collections[0].get_array().filled(np.nan), expected)


def test_best_so_far_cumulative_time(ax, reader):
    times = (3 * (RESULTS["mean_fit_time"] + RESULTS["mean_score_time"])).cumsum()
    line = reader.get_lines(plot.best_so_far(SEARCH, ax=ax))["best so far"]
    best = RESULTS["mean_test_score"].cummax()
    steps = [*best.drop_duplicates().index, 5]
    np.testing.assert_allclose(line.T, [times[steps], best[steps]])


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        ({"seconds": [7, 9, 2, 1, 3, 10]}, [[1, 5], [2, 4], [7, 2], [10, 2]]),
        ({"candidate": [3, 4, 1, 0, 2, 5]}, [[3, 5], [6, 4], [12, 2], [18, 2]]),
    ],
)
def test_best_so_far_evaluation_order(order, expected, ax, reader):
    plot.best_so_far(RUN_RESULTS.assign(**order), **LOSS_OPTIONS, ax=ax)
    assert reader.get_lines(ax)["best so far"].tolist() == expected


def test_fold_boxes_automl_model(ax, reader):
    model = SimpleNamespace(
        fit=None, results_=SimpleNamespace(leaderboard=RUN_RESULTS, metric="mae")
    )
    assert list(reader.get_boxes(plot.fold_boxes(model, **LOSS_OPTIONS, ax=ax))) == [
        "tree",
        "ridge",
    ]


def test_best_so_far_unknown_order(ax):
    [line] = plot.best_so_far(RUN_RESULTS, **LOSS_OPTIONS, ax=ax).lines
    assert line.get_ydata()[[0, -1]].tolist() == [4, 2]


def test_best_so_far_hides_outliers(ax, reader):
    plot.best_so_far({"score": [-1e9, 0.7, 0.8, 0.75, 0.9], "seconds": range(5)}, ax=ax)
    assert 0.6 < ax.get_ylim()[0] < 0.7
    assert reader.get_note(ax) == "1 outlier(s) not shown"


@pytest.mark.parametrize(
    "progress_columns", [{"n_done": [3, 1], "n_splits": 3}, {"n_resources": [90, 30]}]
)
def test_best_so_far_ignores_unfinished(progress_columns, ax, reader):
    table = {"mean_test_score": [0.5, 0.9], "seconds": [1, 2], **progress_columns}
    assert reader.get_lines(plot.best_so_far(table, ax=ax))["best so far"][:, 1].max() == 0.5


def test_param_importance_grid_anova(ax, reader):
    names = ["param_a", "param_b", "param_c"]
    table = pd.DataFrame(product([0, 1], [0, 1], ["x", "y"]), columns=names)
    table["score"] = 2 * table["param_a"] + table["param_b"]
    assert reader.get_bars(plot.param_importance(table, ax=ax)) == pytest.approx(
        {"a": 0.8, "b": 0.2, "c": 0}
    )


def test_param_importance_irrelevant_param(ax, reader):
    rng = np.random.default_rng(0)
    a, b, is_tree = rng.random(300), rng.random(300), np.arange(300) < 150
    table = {"param_a": a, "param_idle": np.where(is_tree, b, np.nan), "model": is_tree}
    bars = reader.get_bars(plot.param_importance(table | {"score": a + 0.5 * is_tree}, ax=ax))
    assert bars == pytest.approx({"a": 4 / 7, "(model)": 3 / 7, "idle": 0}, abs=0.08)
    assert bars["idle"] < 0.01


def test_learning_curve_matches_sklearn(ax, reader):
    expected = ms.learning_curve(GaussianNB(), X, Y, cv=3, shuffle=True, random_state=1)
    for arguments, options in (([expected], {}), ([GaussianNB(), X, Y], {"cv": 3})):
        lines = reader.get_lines(plot.learning_curve(*arguments, **options, ax=plot.detached()))
        for subset, scores in zip(("train", "test"), expected[1:], strict=True):
            np.testing.assert_allclose(lines[subset].T, [expected[0], scores.mean(axis=1)])


def test_fold_boxes_multiple_models(ax, reader):
    boxes = reader.get_boxes(plot.fold_boxes(RUN_RESULTS, **LOSS_OPTIONS, ax=ax))
    assert list(boxes.items()) == [("tree", [1.5, 2.5]), ("ridge", [2.5, 3.5])]


def test_fold_boxes_single_model(results, ax, reader):
    boxes = reader.get_boxes(plot.fold_boxes(results, most=4, ax=ax))
    top_rows = RESULTS.sort_values("rank_test_score", kind="stable")[:4]
    names = ["n_neighbors={}, p={}".format(*params.values()) for params in top_rows["params"]]
    assert list(boxes) == names
    quartiles = top_rows.filter(regex="split._test").quantile([0.25, 0.75], axis="columns")
    np.testing.assert_allclose(list(boxes.values()), quartiles.T)


def test_fold_boxes_comparison(ax, reader):
    result = fw.compare({"bayes": GaussianNB(), "knn": KNN}, X, Y, cv=4)
    boxes = reader.get_boxes(plot.fold_boxes(result, ax=ax))
    assert list(boxes) == list(result.table.index)
    np.testing.assert_allclose(list(boxes.values()), result.scores.T.quantile([0.25, 0.75]).T)
    assert ax.get_xlabel() == "accuracy"


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("score_by_param", [SEARCH, "C"], "no parameter 'C'. Use one of 'knn__n_neighbors'"),
        ("score_by_param", [ms.GridSearchCV(KNN, GRID), "p"], "fitted search"),
        ("score_by_param", [RESULTS.assign(run=range(6)), "p"], "several runs"),
        ("score_by_param", [RESULTS.assign(mean_test_score=np.nan), "p"], "no finite value"),
        ("heat_map", [RUN_RESULTS, "depth", "alpha"], "sets together"),
        ("best_so_far", [{"score": [1, 2]}], "no times"),
        ("best_so_far", [{"x": [1, 2]}], "no score"),
        ("param_importance", [RESULTS[:1]], "No parameter varies"),
        ("fold_boxes", [{"score": [1, 2]}], "no score for each fold"),
        ("learning_curve", [([1, 2], [1, 2])], "learning_curve returns"),
    ],
)
def test_invalid_input(name, arguments, message, ax):
    with pytest.raises(InputError, match=message):
        getattr(plot, name)(*arguments, ax=ax)
