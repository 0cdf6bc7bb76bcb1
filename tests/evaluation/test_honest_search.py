import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.datasets import make_classification, make_regression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

import foldwise as fw
from benchmarks import estimates
from foldwise.errors import InputError
from foldwise.evaluation import _bootstrap, _oof
from foldwise.evaluation._formatting import describe_params
from foldwise.evaluation.studies import over_all_classes

X, Y = make_classification(120, 6, n_informative=4, class_sep=1.3, random_state=0)
X_REG, Y_REG = make_regression(60, 8, noise=40, random_state=0)
SHUFFLED_CV = ms.StratifiedKFold(5, shuffle=True, random_state=0)


def make_knn_search(search_class=fw.GridSearchCV, **options):
    grid = {"n_neighbors": [1, 3, 7, 15], "weights": ["uniform", "distance"]}
    return search_class(KNeighborsClassifier(), grid, **{"cv": SHUFFLED_CV, **options})


def assert_consistent_result(result):
    assert result.baseline < result.estimate.low <= result.estimate.score <= result.estimate.high
    assert result.table.index[0] == result.best_index
    assert result.table["score"].iloc[0] == result.best_score


def test_describe_params_escapes_control_characters():
    assert describe_params({"token_pattern": "\x1b[2J"}) == r"token_pattern=\x1b[2J"


def test_matches_grid_search():
    labels, search = np.array(["no", "yes"], dtype=object)[Y], make_knn_search()
    result = fw.honest_search(search, X, labels)
    reference = make_knn_search(ms.GridSearchCV).fit(X, labels)
    assert_consistent_result(result)
    assert result.best_params == reference.best_params_
    assert result.best_score == reference.best_score_
    assert result.estimate.method == "bootstrap of rows"
    assert result.estimate.score <= result.best_score
    assert (result.metric, result.baseline) == ("accuracy", pytest.approx(0.5, abs=0.01))
    expected = ms.cross_val_predict(reference.best_estimator_, X, labels, cv=SHUFFLED_CV)
    assert result.predictions["predicted"].tolist() == expected.tolist()
    assert result.predictions["actual"].tolist() == labels.tolist()
    assert result.search.predict(X).tolist() == reference.predict(X).tolist()
    assert not hasattr(search, "cv_results_")
    assert "beats the baseline" in repr(pickle.loads(pickle.dumps(result)))


@pytest.mark.parametrize(
    ("cv", "n_predictions", "method"),
    [
        (ms.RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=0), 360, "rows"),
        (ms.ShuffleSplit(1, test_size=0.5, random_state=0), 60, "rows"),
        (ms.ShuffleSplit(3, test_size=0.5, random_state=0), 180, "rows"),
        (ms.TimeSeriesSplit(5), 100, "blocks of time"),
    ],
)
@pytest.mark.parametrize("scoring", ["accuracy", "roc_auc", "f1_macro", "matthews_corrcoef"])
def test_estimate_for_each_splitter(cv, n_predictions, method, scoring):
    result = fw.honest_search(make_knn_search(cv=cv, scoring=scoring), X, Y, refit=False)
    assert_consistent_result(result)
    assert len(result.predictions) == n_predictions
    assert not hasattr(result.search, "best_estimator_")
    assert result.estimate.method == f"bootstrap of {method}"


@pytest.mark.parametrize(
    ("model", "grid", "data", "scoring", "method"),
    [
        (RidgeClassifier(), [1e4, 0.1], (X[:40], Y[:40]), "roc_auc", "decision_function"),
        (Ridge(), [100, 1, 10], (X_REG, Y_REG), None, "predict"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_leave_one_out_uses_pooled_score(model, grid, data, scoring, method):
    search = fw.GridSearchCV(model, {"alpha": grid}, cv=ms.LeaveOneOut(), scoring=scoring)
    result = fw.honest_search(search, *data)
    metric = metrics.roc_auc_score if scoring else metrics.r2_score
    expected = [
        metric(
            data[1], ms.cross_val_predict(type(model)(alpha), *data, cv=search.cv, method=method)
        )
        for alpha in grid
    ]
    assert result.pooled
    np.testing.assert_allclose(result.search.cv_results_["mean_test_score"], expected)
    assert result.search.best_estimator_.alpha == grid[np.argmax(expected)] != grid[0]
    assert result.baseline == pytest.approx(0.5 if scoring else 0)
    assert result.search.score(*data) == metric(data[1], getattr(result.search, method)(data[0]))


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_log_loss_rare_class():
    y = np.array(["b", "c"])[Y]
    y[0] = "a"
    grid = {"var_smoothing": [1e-9, 0.1]}
    search = fw.GridSearchCV(GaussianNB(), grid, cv=SHUFFLED_CV, scoring="neg_log_loss")
    result = fw.honest_search(search, X, y, nested=False)
    columns = ["probability_a", "probability_b", "probability_c"]
    losses = [
        metrics.log_loss(fold["actual"], fold[columns], labels=["a", "b", "c"])
        for _, fold in result.predictions.groupby("split")
    ]
    assert result.best_score == pytest.approx(-np.mean(losses))
    assert result.predictions["probability_a"][0] == 0
    assert "ordinary fits" not in result.plan.served
    assert np.isfinite([result.baseline, result.estimate.low]).all()
    search.set_params(scoring=over_all_classes("neg_log_loss", y))
    assert search.fit(X, y).best_score_ == result.best_score


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("scoring", ["balanced_accuracy", "roc_auc_ovr"])
def test_single_candidate_singleton_class(scoring):
    y = np.append(2, Y[1:])
    result = fw.honest_search(fw.GridSearchCV(GaussianNB(), {}, scoring=scoring), X, y)
    expected = result.best_score
    if scoring == "balanced_accuracy":  # Most folds lack class 2, but new rows do not.
        expected = metrics.balanced_accuracy_score(y, result.predictions["predicted"])
    assert result.estimate.low < result.estimate.score == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_numeric_error_score_ignored():
    options = {"error_score": 0, "scoring": "neg_mean_absolute_error"}
    search = fw.GridSearchCV(Ridge(), {"alpha": [-1, 1]}, **options)
    assert fw.honest_search(search, X_REG, Y_REG).best_params == {"alpha": 1}


@pytest.mark.filterwarnings("ignore")
def test_failed_and_eliminated_candidates_not_selected():
    grids = [
        {"model": [RidgeClassifier()], "model__alpha": [-1, 1]},
        {"model": [KNeighborsClassifier()], "model__n_neighbors": [5, 105]},
    ]
    cv = ms.RepeatedStratifiedKFold(n_splits=10, n_repeats=2, random_state=0)
    search = fw.GridSearchCV(Pipeline([("model", GaussianNB())]), grids, cv=cv, race=True)
    result = fw.honest_search(search, X, Y)
    assert_consistent_result(result)
    assert result.table["status"][[0, 3]].tolist() == ["failed", "incomplete"]
    assert "alpha" in result.failures[0]
    assert result.estimate.method == "nested", "the bootstrap is biased after racing"


def test_checkpoint_and_spilled_predictions(tmp_path, monkeypatch):
    search = make_knn_search(scoring="roc_auc", checkpoint=tmp_path / "run.db")
    first = fw.honest_search(search, X, Y, groups=np.arange(120) // 3)
    monkeypatch.setattr(_oof, "MAX_VALUES_IN_MEMORY", 0)
    monkeypatch.setattr(_bootstrap, "_BATCH_SIZE", 1)
    second = fw.honest_search(search, X, Y, groups=np.arange(120) // 3)
    assert second.plan.n_fits == 0
    assert second.estimate.method == "bootstrap of groups"
    assert second.estimate.score == pytest.approx(first.estimate.score, abs=0.005)
    pd.testing.assert_frame_equal(first.predictions, second.predictions)


def test_nested_shared_time_limit():
    result = fw.honest_search(make_knn_search(time_limit=100), X, Y, nested=2, refit=False)
    assert result.estimate == fw.honest_search(make_knn_search(), X, Y, nested=2).estimate
    assert result.search.time_limit == 100


def test_fallback_estimate_methods():
    def custom_scorer(model, X, y):
        return model.score(X, y)

    holdout_cv = ms.ShuffleSplit(1, random_state=0)
    methods = [
        fw.honest_search(search, X, Y).estimate.method
        for search in (
            make_knn_search(scoring=custom_scorer),
            make_knn_search(scoring=custom_scorer, cv=holdout_cv),
            make_knn_search(refit=lambda results: 0),
        )
    ]
    assert methods == ["choice on other folds", "nested", "nested"]


def test_multimetric_uses_refit_metric():
    result = fw.honest_search(
        make_knn_search(scoring=["accuracy", "roc_auc"], refit="roc_auc"), X, Y
    )
    assert result.estimate == fw.honest_search(make_knn_search(scoring="roc_auc"), X, Y).estimate


def test_estimate_sample_weight():
    y, weights = Y_REG.copy(), np.ones(60)
    y[:6], weights[:6] = 1e5, 0
    search = fw.GridSearchCV(Ridge(), {"alpha": [1, 10]}, cv=ms.KFold(5, shuffle=True))
    result = fw.honest_search(search, X_REG, y, params={"sample_weight": weights})
    assert result.estimate.low > 0.5 > result.baseline > -2


def test_interval_width_grouped_duplicates():
    search = fw.GridSearchCV(LinearDiscriminantAnalysis(), {}, cv=SHUFFLED_CV)
    original = fw.honest_search(search, X, Y).estimate
    copies = np.repeat(np.arange(120), 10)
    duplicated = fw.honest_search(search, X[copies], Y[copies], groups=copies).estimate
    assert duplicated.high - duplicated.low == pytest.approx(original.high - original.low, rel=0.3)


def test_interval_perfect_score():
    estimate = fw.honest_search(make_knn_search(), Y[:40, None], Y[:40]).estimate
    assert (estimate.score, estimate.high) == (1, 1)
    assert estimate.low == pytest.approx(0.912, abs=0.001)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "roc_auc"])
def test_nested_auto_permuted_labels(scoring):
    y, search = np.random.default_rng(0).permutation(Y), make_knn_search(scoring=scoring)
    result = fw.honest_search(search, X, y)
    assert result.estimate.method == "nested"
    assert result.estimate.low < 0.5 < result.estimate.high
    assert fw.honest_search(search, X, y, nested=False).estimate.method == "bootstrap of rows"


@pytest.mark.parametrize(("strength", "grouped"), [(0, False), (1, False), (0, True)])
def test_estimate_bias_and_coverage(strength, grouped):
    runs = estimates.simulate_runs(
        estimates.SimulationConfig(100 if grouped else 50, 24, strength, grouped, 30)
    )
    raw, bias, covered, _ = runs.mean(axis=0)
    assert abs(bias) < 2.5 * runs[:, 1].std() / np.sqrt(len(runs))
    assert raw > bias + 0.03
    assert covered >= 0.9


@pytest.mark.parametrize(
    ("search", "options", "message"),
    [
        (GaussianNB(), {}, "search such as"),
        (fw.GridSearchCV(RidgeClassifier(), {}, scoring="neg_log_loss"), {}, "No candidate has"),
        (make_knn_search(), {"nested": "yes"}, "nested must be"),
        (make_knn_search(), {"params": {"groups": Y}}, "own keyword"),
        (make_knn_search(scoring=["f1", "accuracy"], refit=False), {}, "refit must name"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_invalid_arguments(search, options, message):
    with pytest.raises(InputError, match=message):
        fw.honest_search(search, X, Y, **options)


@pytest.mark.parametrize("model", [GaussianNB(), LinearDiscriminantAnalysis()])
def test_top_k_accuracy_missing_class(model):
    y = np.where(np.arange(len(Y)) == 0, 7, np.arange(len(Y)) % 3)
    cv = ms.KFold(4, shuffle=True, random_state=0)
    result = fw.honest_search(fw.GridSearchCV(model, {}, cv=cv), X, y, scoring="top_k_accuracy")
    with pytest.warns(RuntimeWarning):
        proba = ms.cross_val_predict(model, X, y, cv=cv, method="predict_proba")
    hits = (np.array([0, 1, 2, 7])[proba.argsort(axis=1)[:, -2:]] == y[:, None]).any(axis=1)
    assert result.best_score == pytest.approx(
        np.mean([hits[test].mean() for _, test in cv.split(X)])
    )


def test_nested_resume_unseeded_folds(tmp_path):
    search = make_knn_search(cv=ms.KFold(3, shuffle=True), checkpoint=tmp_path / "run")
    first, resumed = (fw.nested_cross_validate(search, X, Y, search.cv).table for _ in range(2))
    assert first.equals(resumed)
