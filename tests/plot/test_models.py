from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn import inspection, metrics
from sklearn import model_selection as ms
from sklearn.calibration import calibration_curve
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris, make_blobs, make_classification, make_regression
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import foldwise as fw
from foldwise import plot
from foldwise.errors import InputError

X, CODES = make_classification(120, 4, flip_y=0.2, random_state=0)
Y = np.array(["no", "yes"])[CODES]
IRIS = load_iris(as_frame=True)
X_IRIS, Y_IRIS = IRIS.data, IRIS.target_names[IRIS.target]
BAYES, FOLDS = GaussianNB(), ms.KFold(3, shuffle=True, random_state=0)
PROBA = ms.cross_val_predict(BAYES, X, Y, cv=FOLDS, method="predict_proba")
PREDICTIONS = pd.DataFrame(
    {"actual": Y, "probability_no": PROBA[:, 0], "probability_yes": PROBA[:, 1]}
)


def get_curve(ax, reader, name):
    [(label, points)] = [item for item in reader.get_lines(ax).items() if f"{name} (" in item[0]]
    return label, points


@pytest.mark.parametrize(
    "source",
    [
        lambda: ((PREDICTIONS,), {}),
        lambda: ((SimpleNamespace(predictions_=PREDICTIONS),), {}),
        lambda: ((PREDICTIONS.drop(columns="probability_yes"),), {}),
        lambda: ((BAYES, X, Y), {"cv": FOLDS}),
        lambda: ((fw.honest_search(make_search(), X, Y, probabilities=True, nested=False),), {}),
    ],
)
def test_roc_matches_sklearn(source, ax, reader):
    arguments, options = source()
    label, points = get_curve(plot.roc(*arguments, **options, ax=ax), reader, "yes")
    np.testing.assert_allclose(points.T, metrics.roc_curve(CODES, PROBA[:, 1])[:2])
    assert f"AUC {metrics.roc_auc_score(CODES, PROBA[:, 1]):.3f}" in label


def make_search():
    return fw.GridSearchCV(BAYES, {"var_smoothing": [1e-9]}, cv=FOLDS)


def test_precision_recall_first_class_positive(ax, reader):
    scores = -ms.cross_val_predict(RidgeClassifier(), X, Y, method="decision_function")
    plot.precision_recall(RidgeClassifier(), X, Y, positive="no", ax=ax)
    label, points = get_curve(ax, reader, "no")
    np.testing.assert_allclose(points.T, metrics.precision_recall_curve(1 - CODES, scores)[1::-1])
    assert f"AP {metrics.average_precision_score(1 - CODES, scores):.3f}" in label
    assert reader.get_lines(ax)["chance"][0, 1] == (Y == "no").mean()


def test_calibration_matches_sklearn(ax, reader):
    _, points = get_curve(plot.calibration(PREDICTIONS, bins=7, ax=ax), reader, "yes")
    expected = calibration_curve(CODES, PROBA[:, 1], n_bins=7, strategy="uniform")
    np.testing.assert_allclose(points.T, expected[::-1])


def test_roc_labels_worst_classes(ax, reader):
    features, classes = make_blobs(520, centers=26, cluster_std=2, random_state=0)
    proba = ms.cross_val_predict(BAYES, features, classes, method="predict_proba")
    areas = metrics.roc_auc_score(classes, proba, multi_class="ovr", average=None)
    legend = reader.get_legend_labels(plot.roc(BAYES, features, classes, ax=ax))
    assert legend[:4] == [f"{index} (AUC {areas[index]:.3f})" for index in np.argsort(areas)[:4]]
    assert legend[4] == f"22 others ({np.sort(areas)[4]:.3f} to {areas.max():.3f})"
    assert len(ax.lines) == 26 + 1


def test_roc_downsampling_preserves_auc(ax, reader):
    rng = np.random.default_rng(0)
    y_true = rng.random(50_000) < 0.3
    scores = y_true + rng.normal(size=50_000)
    label, points = get_curve(
        plot.roc({"actual": y_true, "decision": scores}, ax=ax), reader, "True"
    )
    area = metrics.roc_auc_score(y_true, scores)
    assert len(points) <= 1000
    assert f"{area:.3f}" in label
    assert metrics.auc(*points.T) == pytest.approx(area, abs=1e-3)


@pytest.mark.parametrize("normalize", [False, True])
def test_confusion_matrix_matches_sklearn(normalize, ax, reader):
    plot.confusion_matrix(BAYES, X_IRIS, Y_IRIS, cv=FOLDS, normalize=normalize, ax=ax)
    predicted = ms.cross_val_predict(BAYES, X_IRIS, Y_IRIS, cv=FOLDS)
    cells = metrics.confusion_matrix(Y_IRIS, predicted, normalize="true" if normalize else None)
    np.testing.assert_allclose(ax.images[0].get_array(), cells)
    format_spec = ".0%" if normalize else "d"
    assert [text.get_text() for text in ax.texts] == [format(n, format_spec) for n in cells.ravel()]
    assert reader.get_row_labels(ax) == reader.get_column_labels(ax) == list(IRIS.target_names)


def test_confusion_matrix_one_vs_rest(ax, reader):
    frame = {"actual": list("aabbc"), "predicted": list("abbcb")}
    plot.confusion_matrix(frame, positive="b", ax=ax)
    assert ax.images[0].get_array().tolist() == [[1, 2], [1, 1]]
    assert reader.get_row_labels(ax) == ["(others)", "b"]


def test_confusion_matrix_no_leakage(ax):
    X_duplicated = np.repeat(X, 2, axis=0)
    labels = np.random.default_rng(0).integers(2, size=120).repeat(2)
    model = KNeighborsClassifier(1).fit(X_duplicated, labels)
    cv, groups = ms.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), np.arange(240) // 2
    cells = plot.confusion_matrix(model, X_duplicated, labels, cv=cv, groups=groups, ax=ax).images[
        0
    ]
    assert cells.get_array().sum() == 2 * 240
    assert cells.get_array().trace() < 0.65 * 2 * 240


def test_predicted_vs_actual(ax):
    features, target = make_regression(40, 3, noise=20, random_state=0)
    [points] = plot.predicted_vs_actual(Ridge(), features, target, cv=4, ax=ax).collections
    expected = ms.cross_val_predict(Ridge(), features, target, cv=4), target
    np.testing.assert_allclose(points.get_offsets().T, expected)


def test_permutation_importance_matches_sklearn(ax, reader):
    rng, importances = np.random.RandomState(1), []
    for train, test in FOLDS.split(X_IRIS):
        model = GaussianNB().fit(X_IRIS.iloc[train], Y_IRIS[train])
        test_data = X_IRIS.iloc[test], Y_IRIS[test]
        result = inspection.permutation_importance(model, *test_data, n_repeats=2, random_state=rng)
        importances.append(result.importances)
    expected = dict(zip(X_IRIS.columns, np.hstack(importances).mean(axis=1), strict=True))
    plot.permutation_importance(BAYES, X_IRIS, Y_IRIS, cv=FOLDS, n_repeats=2, ax=ax)
    assert reader.get_bars(ax) == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss", lambda m, X, y: m.score(X, y)])
def test_importance_table_scorers(scoring):
    train, test = np.arange(0, len(Y), 2), np.arange(1, len(Y), 2)
    model = GaussianNB().fit(X[train], Y[train])
    options = {"scoring": scoring, "random_state": 1}
    expected = inspection.permutation_importance(model, X[test], Y[test], **options)
    table = plot.importance_table(BAYES, X, Y, cv=[(train, test)], **options)
    np.testing.assert_allclose(table["importance"], expected.importances_mean, atol=1e-12)


def test_importance_table_noise_features():
    noise = np.random.default_rng(0).normal(size=(120, 2))
    table = plot.importance_table(KNeighborsClassifier(1).fit(noise, Y), noise, Y, n_repeats=2)
    assert table["importance"].abs().max() < 0.15  # On its training rows it would be near 0.5.


def test_importances_top_features_and_std(ax, reader):
    table = pd.DataFrame({"feature": list("abc"), "importance": [1, -1, 3], "std": [0.5, 0, 1]})
    assert list(reader.get_bars(plot.importances(table, most=2, ax=ax)).items()) == [
        ("c", 3),
        ("a", 1),
    ]
    assert [segment[:, 0].tolist() for segment in ax.collections[0].get_segments()] == [
        [2, 4],
        [0.5, 1.5],
    ]
    assert reader.get_note(ax) == "the top 2 of 3 features"


def get_surface_grid(ax):
    """Return the pixel center coordinates and the values of the decision surface."""
    [image] = ax.images
    left, right, bottom, top = image.get_extent()
    steps = (np.arange(len(image.get_array())) + 0.5) / len(image.get_array())
    x_grid, y_grid = np.meshgrid(left + steps * (right - left), bottom + steps * (top - bottom))
    return np.column_stack([x_grid.ravel(), y_grid.ravel()]), image.get_array().ravel()


@pytest.mark.parametrize("fitted_on", [None, "frame", "array"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_decision_surface_feature_order(fitted_on, ax, reader):
    X_pair, names = X_IRIS.iloc[:, :2], list(X_IRIS.columns[1::-1])
    model = GaussianNB()
    if fitted_on:
        model.fit(X_pair if fitted_on == "frame" else X_pair.to_numpy(), Y_IRIS)
    data = X_IRIS.iloc[:, ::-1] if fitted_on == "frame" else X_pair
    points, codes = get_surface_grid(
        plot.decision_surface(model, data, Y_IRIS, names, resolution=30, ax=ax)
    )
    expected = GaussianNB().fit(X_pair.to_numpy(), Y_IRIS).predict(points[:, ::-1])
    np.testing.assert_array_equal(IRIS.target_names[codes], expected)
    np.testing.assert_array_equal(reader.get_points(ax)["setosa"], X_pair.iloc[:50, ::-1])
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    assert hasattr(model, "classes_") == bool(fitted_on)


def test_decision_surface_fixes_other_columns(ax, reader):
    table = X_IRIS.assign(soil=pd.Categorical(["clay", "sand", "sand"] * 50))
    encoder = make_column_transformer((OneHotEncoder(), ["soil"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression(max_iter=500)).fit(table, Y_IRIS)
    plot.decision_surface(model, table, Y_IRIS, probability=True, positive="versicolor", ax=ax)
    points, proba = get_surface_grid(ax)
    rows = pd.DataFrame(points, columns=X_IRIS.columns[2:])
    rows = rows.assign(**X_IRIS.iloc[:, :2].median(), soil="sand")[table.columns]
    np.testing.assert_allclose(proba, model.predict_proba(rows)[:, 1], atol=1e-9)
    assert "fixed at median or mode" in reader.get_note(ax)


def test_decision_surface_non_negative_grid(ax):
    counts = np.random.default_rng(0).poisson(2, (120, 2))
    points, proba = get_surface_grid(
        plot.decision_surface(MultinomialNB(), counts, Y, None, True, ax=ax)
    )
    assert points.min() == pytest.approx(0, abs=1e-12)
    expected = MultinomialNB().fit(counts, Y).predict_proba(points.clip(0))[:, 1]
    np.testing.assert_allclose(proba, expected)


OVERLAPPING_SPLITS = [(np.arange(120), np.arange(120))]


@pytest.mark.parametrize(
    ("name", "arguments", "options", "message"),
    [
        ("roc", [BAYES], {}, "stores no predictions"),
        ("roc", [BAYES, X], {}, "both X and y"),
        ("roc", [BAYES, X, Y[:5]], {}, "120 rows and y has 5"),
        ("roc", [PREDICTIONS, X, Y], {}, "first argument must be a model"),
        ("roc", [PREDICTIONS], {"cv": 3}, "cv applies only to a model"),
        ("roc", [PREDICTIONS], {"positive": "maybe"}, "no class 'maybe'. Use one of 'no', 'yes'"),
        ("roc", [PREDICTIONS[PREDICTIONS["actual"] == "no"]], {}, "requires 2 classes"),
        ("roc", [PREDICTIONS[["actual"]]], {}, "probabilities=True"),
        ("roc", [PREDICTIONS.assign(probability_yes=np.nan)], {}, "missing or not numbers"),
        ("roc", [PREDICTIONS.drop(columns="actual")], {}, "no column 'actual'"),
        ("roc", [BAYES, X, Y], {"cv": ms.TimeSeriesSplit()}, "every row once"),
        ("roc", [BAYES, X, Y], {"cv": OVERLAPPING_SPLITS}, "overlapping train and test"),
        ("roc", [FrozenEstimator(GaussianNB().fit(X, Y)), X, Y], {}, "frozen"),
        ("calibration", [RidgeClassifier(), X, Y], {}, "has no predict_proba"),
        ("calibration", [PREDICTIONS.assign(probability_yes=2)], {}, "between 0 and 1"),
        ("confusion_matrix", [Ridge(), X, X[:, 0]], {}, "use predicted_vs_actual"),
        ("predicted_vs_actual", [BAYES, X, Y], {}, "use confusion_matrix"),
        ("predicted_vs_actual", [Ridge(), X, X], {}, "one target"),
        ("permutation_importance", [BAYES, X, Y], {"cv": ms.LeaveOneOut()}, "fold of one row"),
        ("permutation_importance", [BAYES, list(Y), Y], {}, "no columns"),
        ("decision_surface", [Ridge(), X, CODES], {}, "is a regressor"),
        ("decision_surface", [RidgeClassifier(), X, Y, None, True], {}, "no predict_proba"),
        ("decision_surface", [BAYES, X, Y, (0, 0)], {}, "two different columns"),
        ("decision_surface", [BAYES, X, Y, (0, 9)], {}, "no column '9'"),
        ("decision_surface", [BAYES, X[:, :1], Y], {}, "two numeric columns"),
        ("decision_surface", [GaussianNB().fit(X[:, :2], Y), X, Y], {}, "fitted on 2 columns"),
    ],
)
def test_invalid_input(name, arguments, options, message, ax):
    with pytest.raises(InputError, match=message):
        getattr(plot, name)(*arguments, **options, ax=ax)
