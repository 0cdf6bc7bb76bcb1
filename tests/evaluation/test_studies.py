import subprocess
import sys
from inspect import signature

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn import metrics
from sklearn import model_selection as ms
from sklearn.datasets import load_iris, make_classification, make_regression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.svm import SVC

import foldwise as fw
from foldwise.errors import InputError
from foldwise.evaluation.studies import default_suite

X, Y = make_classification(80, 6, n_informative=4, class_sep=1.3, random_state=0)
X_REG, Y_REG = make_regression(50, 5, noise=30, random_state=0)
FOLDS = ms.KFold(4, shuffle=True, random_state=1)
INVALID_MATHTEXT = r"$\frac{$ cost"
MODELS = {
    "lda": LinearDiscriminantAnalysis(),
    INVALID_MATHTEXT: GaussianNB(),
    "knn": KNeighborsClassifier(),
    "random": DummyClassifier(strategy="uniform", random_state=0),
}


def render_plot(result):
    """Render a result's plot, and return its axes and the points of its lines, by label."""
    figure = Figure()
    ax = figure.subplots()
    assert result.plot(ax) is ax
    figure.draw_without_rendering()
    assert ax.get_xlabel()
    return ax, {line.get_label(): line.get_xydata() for line in ax.lines}


@pytest.mark.parametrize("search_class", [fw.GridSearchCV, ms.GridSearchCV])
@pytest.mark.parametrize("refit", [True, lambda results: 2])
def test_nested_matches_sklearn(search_class, refit):
    args = KNeighborsClassifier(), {"n_neighbors": [1, 3, 9, 21]}
    result = fw.nested_cross_validate(search_class(*args, cv=3, refit=refit), X, Y, cv=FOLDS)
    search = ms.GridSearchCV(*args, cv=3, refit=refit)
    expected = ms.cross_validate(search, X, Y, cv=FOLDS, return_estimator=True)
    assert result.table["score"].tolist() == expected["test_score"].tolist()
    assert result.table["params"].tolist() == [
        fitted.best_params_ for fitted in expected["estimator"]
    ]
    assert result.best_estimator_.get_params() == search.fit(X, Y).best_estimator_.get_params()
    assert result.interval[0] < result.score == expected["test_score"].mean() < result.interval[1]
    assert "beats the baseline" in repr(result)
    assert render_plot(result)[1]["outer score"][:, 1].tolist() == expected["test_score"].tolist()


def test_nested_outer_folds_use_shortcut(monkeypatch):
    def fail_predict(*_):
        raise AssertionError

    search = ms.GridSearchCV(Ridge(), {"alpha": [0.1, 1, 10]}, cv=3)
    expected = ms.cross_val_predict(search, X_REG, Y_REG, cv=ms.LeaveOneOut())
    monkeypatch.setattr(Ridge, "predict", fail_predict)
    result = fw.nested_cross_validate(search, X_REG, Y_REG, ms.LeaveOneOut(), refit=False)
    assert result.score == pytest.approx(metrics.r2_score(Y_REG, expected))
    assert not hasattr(result, "best_estimator_")


def test_nested_precomputed_kernel_and_scoring():
    search = ms.GridSearchCV(SVC(kernel="precomputed"), {"C": [0.01, 1]}, cv=3)
    result = fw.nested_cross_validate(search, X @ X.T, Y, cv=FOLDS, scoring="roc_auc")
    search.set_params(scoring="roc_auc")
    expected = ms.cross_val_score(search, X @ X.T, Y, cv=FOLDS, scoring="roc_auc")
    np.testing.assert_allclose(result.table["score"], expected)


def test_compare_corrected_t_test():
    cv = ms.RepeatedKFold(n_splits=5, n_repeats=2, random_state=0)
    result = fw.compare(MODELS, X, Y, cv=cv)
    scores = {name: ms.cross_val_score(model, X, Y, cv=cv) for name, model in MODELS.items()}
    scores["baseline"] = ms.cross_val_score(DummyClassifier(), X, Y, cv=cv)
    assert result.best == max(scores, key=lambda name: scores[name].mean())
    for name in scores.keys() - {result.best}:
        differences = scores[result.best] - scores[name]
        t = differences.mean() / np.sqrt((1 / 10 + 1 / 4) * differences.var(ddof=1))
        assert result.scores.loc[name].tolist() == scores[name].tolist()
        assert result.table["p_value"][name] == pytest.approx(2 * stats.t.sf(t, 9))
    assert result.tied
    assert not {"random", "baseline"} & set(result.tied)
    assert result.baseline < result.estimate.score <= result.table["score"].iloc[0]
    ax, lines = render_plot(result)
    assert lines["significantly worse"][:, 0].tolist()[-1] == result.table["score"]["random"]
    assert r"\$\frac{\$ cost" in [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.parametrize(
    "cv", [ms.LeaveOneOut(), ms.ShuffleSplit(1, test_size=0.5, random_state=0)]
)
def test_compare_jackknife_p_values(cv):
    result = fw.compare(MODELS, X, Y, cv=cv, scoring="roc_auc")
    assert result.table["p_value"]["baseline"] < 0.01
    assert result.table["tied"][result.best]


def test_baseline_leave_one_out():
    result = fw.compare([GaussianNB()], *load_iris(return_X_y=True), cv=ms.LeaveOneOut())
    assert result.baseline == pytest.approx(1 / 3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("y", [np.array(["a", "b"])[Y], X[:, 0] * 1000 + 5e4])
def test_default_suite_mixed_types_and_missing_values(y):
    table = pd.DataFrame(X).add_prefix("x").assign(color=["red", None, "blue", "red"] * 20)
    table.iloc[::9, 1] = np.nan
    result = fw.compare(None, table, y, cv=2)
    assert len(result.table) == 19
    assert not result.failures
    assert result.estimate.low > result.baseline
    assert len(default_suite("regression", 50_000)) == 16


@pytest.mark.filterwarnings("ignore")
def test_compare_model_names_and_failures():
    result = fw.compare([GaussianNB(), GaussianNB(), RidgeClassifier(alpha=-1)], X, Y, cv=3)
    assert result.tied == ["GaussianNB 2"]
    assert "alpha" in result.failures["RidgeClassifier"]
    assert "RidgeClassifier could not be scored" in repr(result)


def test_k_sensitivity_equals_separate_runs():
    result = fw.k_sensitivity(GaussianNB(), X, Y, ks=[2, 7, 30, 500])
    assert result.ideal == ms.cross_val_score(GaussianNB(), X, Y, cv=ms.LeaveOneOut()).mean()
    assert result.table.index.tolist() == [2, 7, 30]
    for k, row in result.table.iterrows():
        cv = ms.KFold(k, shuffle=True, random_state=1)
        scores = ms.cross_val_score(GaussianNB(), X, Y, cv=cv)
        assert row[["mean", "min", "max"]].tolist() == [scores.mean(), scores.min(), scores.max()]
    assert f"{result.enough} folds are enough" in repr(result)
    lines = render_plot(result)[1]
    assert lines["mean"][:, 1].tolist() == result.table["mean"].tolist()
    assert lines["leave-one-out"][0, 1] == result.ideal


@pytest.mark.filterwarnings("error")
def test_k_sensitivity_pooled_metric():
    result = fw.k_sensitivity(GaussianNB(), X, Y, ks=[2, 30], scoring="roc_auc")
    proba = ms.cross_val_predict(GaussianNB(), X, Y, cv=ms.LeaveOneOut(), method="predict_proba")
    assert result.ideal == pytest.approx(metrics.roc_auc_score(Y, proba[:, 1]))
    assert result.table["min"].isna().tolist() == [False, True]
    assert result.table["mean"].notna().all()


def test_repeat_sensitivity_fits_each_repeat_once():
    fits = []

    class CountingNB(GaussianNB):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    result = fw.repeat_sensitivity(CountingNB(), X, Y, repeats=4, k=5)
    assert len(fits) == 20
    for n_repeats, row in result.table.iterrows():
        cv = ms.RepeatedKFold(n_splits=5, n_repeats=n_repeats, random_state=1)
        scores = ms.cross_val_score(GaussianNB(), X, Y, cv=cv)
        assert [row["mean"], row["standard_error"]] == pytest.approx(
            [scores.mean(), stats.sem(scores)]
        )
    assert "enough" in repr(result)
    assert render_plot(result)[1]["mean"][:, 1].tolist() == result.table["mean"].tolist()


def test_harness_correlation_equals_separate_runs():
    result = fw.harness_correlation(MODELS, X, Y, cv=FOLDS)
    ideal, cv_scores = (
        [ms.cross_val_score(model, X, Y, cv=cv).mean() for model in MODELS.values()]
        for cv in (ms.LeaveOneOut(), FOLDS)
    )
    assert result.pearson == pytest.approx(stats.pearsonr(ideal, cv_scores).statistic)
    assert result.spearman == pytest.approx(stats.spearmanr(ideal, cv_scores).statistic)
    assert "rank 4 models" in repr(result)
    np.testing.assert_allclose(render_plot(result)[1]["models"].T, [ideal, cv_scores])


def predict_bootstrap_rounds(model, X, y, n_train):
    rng = np.random.RandomState(3)
    samples = [rng.choice(n_train, n_train) for _ in range(20)]
    return np.array([model.fit(X[rows], y[rows]).predict(X[n_train:]) for rows in samples])


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), KNeighborsRegressor(3)])
def test_bias_variance_squared_error(model):
    X, y = pd.DataFrame(X_REG), Y_REG
    result = fw.bias_variance(model, X[:30], y[:30], X[30:], y[30:], 20, random_state=3)
    predicted = predict_bootstrap_rounds(model, X_REG, y, 30)
    errors = predicted - y[30:]
    expected = [np.mean(errors**2), np.mean(errors.mean(0) ** 2), predicted.var(0).mean()]
    assert [result.loss, result.bias, result.variance] == pytest.approx(expected)
    assert [bar.get_width() for bar in render_plot(result)[0].patches] == pytest.approx(expected)


def test_bias_variance_zero_one_string_labels():
    model, y = KNeighborsClassifier(1), np.array(["a", "b"])[Y]
    result = fw.bias_variance(model, X[:50], y[:50], X[50:], y[50:], 20, random_state=3)
    predicted = predict_bootstrap_rounds(model, X, Y, 50)
    main = stats.mode(predicted).mode
    expected = [np.mean(predicted != Y[50:]), np.mean(main != Y[50:]), np.mean(predicted != main)]
    assert [result.loss, result.bias, result.variance] == pytest.approx(expected)
    assert "0-1 loss" in repr(result)


def test_core_scaling_model_and_fold_parallelism():
    n_jobs_values = []

    class RecordingKNN(KNeighborsClassifier):
        def fit(self, X, y):
            n_jobs_values.append(self.n_jobs)
            return super().fit(X, y)

    grid = {"n_neighbors": [1, 3]}
    result = fw.core_scaling(RecordingKNN(), X, Y, param_grid=grid, cores=[2, 1], repeats=1, cv=2)
    assert len(result.table) == 10
    assert n_jobs_values.count(2) == 1 + 2 + 4
    assert (result.table.query("cores == 1")["speedup"] == 1).all()
    assert "search" in repr(result)
    expected = result.table.query("task == 'search' and given_to == 'folds'")[["cores", "seconds"]]
    np.testing.assert_array_equal(render_plot(result)[1]["search, parallel folds"], expected)


def test_honest_search_plot():
    result = fw.honest_search(fw.GridSearchCV(RidgeClassifier(), {"alpha": [1, 1e3]}), X, Y)
    lines = render_plot(result)[1]
    assert lines["cross-validation score"][:, 0].tolist() == result.table["score"].tolist()
    assert lines["bias-corrected estimate"][0, 0] == result.estimate.score
    assert lines["baseline"][0, 0] == result.baseline


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fw.compare([], X, Y), "dict or list"),
        (lambda: fw.compare([Ridge(), GaussianNB()], X, Y), "mixes"),
        (lambda: fw.compare(MODELS, X, None), "Pass y"),
        (lambda: fw.compare(MODELS, X, Y, scoring=["f1", "recall"]), "one metric"),
        (lambda: fw.compare([RidgeClassifier(alpha=-1)], X, Y), "No model was scored"),
        (lambda: fw.compare(None, ["some text"] * 80, Y), "dense two-dimensional X"),
        (lambda: fw.k_sensitivity(GaussianNB(), X, Y, ks=[1]), "ks must be integers >= 2"),
        (lambda: fw.k_sensitivity(GaussianNB(), X, Y, cv=5), "k-fold splitter"),
        (lambda: fw.repeat_sensitivity(GaussianNB(), X, Y, repeats=0), "repeats must"),
        (lambda: fw.harness_correlation([GaussianNB()], X, Y), "at least 3"),
        (
            lambda: fw.bias_variance(Ridge(), X, Y, X, Y, scoring="r2"),
            "scoring must be .* got 'r2'",
        ),
        (lambda: fw.bias_variance(Ridge(), X, Y, X[:, :2], Y), "must have the columns of X_train"),
        (lambda: fw.core_scaling(Ridge(), X, Y, checkpoint="run.db"), "checkpoint must be None"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_studies_import_is_lazy():
    code = (
        "import sys, foldwise.evaluation.studies, foldwise.plot;"
        "assert not {'sklearn', 'matplotlib', 'pandas'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name",
    [
        "compare",
        "k_sensitivity",
        "repeat_sensitivity",
        "harness_correlation",
        "bias_variance",
        "core_scaling",
        "honest_search",
        "nested_cross_validate",
    ],
)
def test_signature_lists_extra_keywords(name):
    limits = {"time_limit", "fit_timeout", "memory_limit"}
    options = {"exact", "checkpoint", "scheduler", "progress", "scoring", "groups", "n_jobs"}
    assert limits | options <= signature(getattr(fw, name)).parameters.keys()
