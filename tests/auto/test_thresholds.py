from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.model_selection import TimeSeriesSplit

import foldwise as fw
from foldwise._metrics.thresholds import tune_rare_threshold
from foldwise.errors import AutoWarning, InputError
from tests.auto.helpers import make_classifier

PARAMS = {"include": ["logistic"], "max_evals": 2}


def make_fraud_data(n_rows=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 3))
    return X, np.where(rng.random(n_rows) < expit(1.5 * X[:, 0] - 5), "fraud", "ok")


X, Y = make_fraud_data()
WEIGHTS = np.random.default_rng(1).uniform(1, 3, len(Y))


@pytest.fixture(scope="module")
def model():
    return make_classifier(scoring="average_precision", **PARAMS).fit(X, Y, WEIGHTS)


def test_ranking_metric_tunes_threshold(model):
    X_new, y_new = make_fraud_data(30_000, seed=1)
    probabilities, is_fraud = model.predict_proba(X_new)[:, 0], y_new == "fraud"
    assert model.positive_class_ == "fraud"
    is_flagged = model.predict(X_new) == "fraud"
    np.testing.assert_array_equal(is_flagged, probabilities >= model.threshold_)
    best = max(metrics.f1_score(is_fraud, probabilities >= t) for t in (0.05, 0.1, 0.2, 0.5))
    assert metrics.f1_score(is_fraud, is_flagged) > 0.9 * best


def test_time_order_tunes_every_period():
    model = make_classifier(scoring="roc_auc", **PARAMS | {"cv": TimeSeriesSplit(3)}).fit(X, Y)
    is_flagged = model.predictions_["predicted"] == "fraud"
    assert model.threshold_ < 0.3
    assert is_flagged[: len(is_flagged) // 5].any()


def test_summary_scores_cross_fitted_labels(model):
    actual, predicted = (model.predictions_[name] == "fraud" for name in ("actual", "predicted"))
    recall = metrics.recall_score(actual, predicted, sample_weight=WEIGHTS)
    assert f"Predicts 'fraud' from a probability of {model.threshold_:g}." in model.summary()
    assert f"recall {recall:.0%}" in model.summary()


def test_threshold_table_matches_sklearn(model):
    table = model.evaluate_thresholds().set_index("threshold")
    for threshold in 0.01, model.threshold_, 0.3:
        is_flagged = model.predictions_["probability_fraud"] >= threshold
        scores = metrics.precision_recall_fscore_support(
            Y == "fraud", is_flagged, average="binary", sample_weight=WEIGHTS
        )
        flagged = np.average(is_flagged, weights=WEIGHTS)
        np.testing.assert_allclose(table.loc[threshold], [*scores[:3], flagged])
    assert model.evaluate_thresholds([1, 0])["recall"].tolist() == [1, 0]


def test_assigned_threshold_is_saved_and_exported(model, tmp_path):
    changed, expected = deepcopy(model), model.predict(X, threshold=0.03)
    changed.threshold_ = 0.03
    changed.positive_class_ = "ok"
    changed.save(tmp_path)
    refitted = fw.load(tmp_path, refit=(X, Y), sample_weight=WEIGHTS)
    assert (refitted.positive_class_, refitted.threshold_) == ("ok", 0.97)
    exec(changed.export(ensemble=True), script := {"__name__": "script"})
    for other in changed, fw.load(tmp_path), refitted, script["build"]().fit(X, Y, WEIGHTS / 2):
        np.testing.assert_array_equal(other.predict(X), expected)
    assert (expected != model.predict(X)).any()


def test_model_saved_without_positive_class(model):
    old = deepcopy(model)
    old.results_ = replace(old.results_, positive_index=None)
    assert (old.positive_class_, old.threshold_) == ("fraud", model.threshold_)


def test_default_metric_warns_of_low_recall():
    with pytest.warns(AutoWarning, match=r"class 'fraud'.* predict\(X, threshold=0\.[01]"):
        model = make_classifier(**PARAMS).fit(X, Y)
    np.testing.assert_array_equal(
        model.predict(X), model.classes_[model.predict_proba(X).argmax(1)]
    )
    model.threshold_ = 0.1
    assert "At the threshold" not in model.summary()


def test_scorer_sets_positive_class():
    scorer = metrics.make_scorer(metrics.f1_score, pos_label=False)
    model = make_classifier(scoring=scorer, **PARAMS).fit(X[:100], X[:100, 0] > 0)
    assert not model.positive_class_


def test_constant_probability_flags_no_row():
    y = np.arange(1000) < 20
    assert tune_rare_threshold(y, np.full(1000, 0.02), np.ones(1000)) > 0.02


@pytest.mark.parametrize(
    ("threshold", "message"), [(30, "pass 0.3"), (-1, "got -1"), (np.nan, "nan"), ("a", "'a'")]
)
def test_invalid_threshold(model, threshold, message):
    with pytest.raises(InputError, match=message):
        model.predict(X, threshold=threshold)
    with pytest.raises(InputError, match=message):
        model.evaluate_thresholds([threshold])


def test_multiclass_has_no_threshold():
    model = make_classifier(**PARAMS).fit(X[:90], np.arange(90) % 3)
    assert not hasattr(model, "threshold_")
    for call in model.evaluate_thresholds, lambda: model.predict(X, threshold=0.5):
        with pytest.raises(InputError, match="requires two classes, but the model has 3"):
            call()


def test_plot_marks_model_threshold(model):
    ax = fw.plot.thresholds(model, ax=fw.plot.detached())
    _, recall, _, marker = ax.get_lines()
    expected = model.evaluate_thresholds(recall.get_xdata())["recall"]
    np.testing.assert_allclose(recall.get_ydata(), expected)
    assert marker.get_xdata()[0] == model.threshold_
