"""The public API of `AutoClassifier` and `AutoRegressor`."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import f1_score, log_loss, make_scorer, mean_absolute_error, r2_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

import foldwise as fw
from foldwise.auto._inputs import make_training_data
from foldwise.errors import AutoWarning, InputError
from tests.auto.helpers import (
    OPTIONAL_FAMILIES,
    make_classifier,
    make_mixed_data,
    make_numeric_data,
    make_regressor,
)


@pytest.fixture(scope="module")
def fitted_model():
    X, signal = make_mixed_data()
    return make_classifier(include=None, max_evals=8).fit(X, np.where(signal > 0.5, "yes", "no"))


def test_estimate_covers_test_score(fitted_model):
    X, signal = make_mixed_data(2000, seed=1)
    loss = log_loss(np.where(signal > 0.5, "yes", "no"), fitted_model.predict_proba(X))
    assert (
        fitted_model.baseline_ < fitted_model.estimate_.low <= -loss <= fitted_model.estimate_.high
    )
    assert {c.name: c.role for c in fitted_model.schema_.columns}["id"] == "identifier"


def test_fitted_attributes_consistent(fitted_model):
    leaderboard = fitted_model.leaderboard_
    assert (leaderboard["model"] != "baseline").sum() == 8
    assert leaderboard["weight"].sum() == pytest.approx(1)
    assert leaderboard["score"].dropna().is_monotonic_decreasing
    assert (leaderboard["weight"] > 0).sum() == len(fitted_model.ensemble_.members)
    assert fitted_model.predictions_["row"].tolist() == list(range(240))
    n_succeeded = (leaderboard["status"] == "ok").sum() - 1
    assert f"{n_succeeded} succeeded" in fitted_model.summary()
    assert "0 crashed" in fitted_model.summary()
    assert "Best pipeline" in fitted_model._repr_mimebundle_()["text/html"]


def test_predict_reordered_columns_and_unseen_categories(fitted_model):
    X = make_mixed_data(30, seed=2)[0]
    expected = fitted_model.predict_proba(X)
    assert (fitted_model.predict_proba(X[X.columns[::-1]].assign(extra=1)) == expected).all()
    assert (fitted_model.predict_proba(pl.from_pandas(X.drop(columns="id"))) == expected).all()
    assert (pickle.loads(pickle.dumps(fitted_model)).predict_proba(X) == expected).all()
    unseen = X.assign(shop="west", size=np.inf, day=pd.NaT, remark=None)
    assert np.isfinite(fitted_model.predict_proba(unseen)).all()
    with pytest.raises(InputError, match=r"lacks 'size', 'shop'"):
        fitted_model.predict(X.drop(columns=["size", "shop"]))


def test_cloned_ensemble_reproduces_predictions(fitted_model):
    X, signal = make_mixed_data()
    inputs, y = fitted_model.schema_.inputs(X), np.where(signal > 0.5, "yes", "no")
    refitted = clone(fitted_model.ensemble_).fit(inputs, y)
    np.testing.assert_allclose(
        refitted.predict_proba(inputs), fitted_model.predict_proba(X), atol=1e-5
    )
    best = clone(fitted_model.best_pipeline_).fit(inputs, y)
    assert (best.predict(inputs) == fitted_model.best_pipeline_.predict(inputs)).all()


def test_leaderboard_matches_cross_val_score():
    X, y = make_numeric_data()
    cv = KFold(4, shuffle=True, random_state=0)
    model = make_regressor(include=["knn", "forest", "svc"], cv=cv, scoring="r2").fit(X, y)
    scores = cross_val_score(model.best_pipeline_, X, y, cv=cv, scoring="r2")
    assert model.leaderboard_["score"][0] == pytest.approx(scores.mean(), rel=1e-9)


@pytest.mark.parametrize(
    "labels", [[False, True], [10, 9], ["b", " a"], [0.5, 1.5], [1.0, 2.0], ["1", "01"]]
)
def test_predict_preserves_label_type(labels):
    X, signal = make_numeric_data()
    y = pd.Series(np.array(labels)[(signal > 0).astype(int)])
    model = make_classifier(max_evals=1).fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert type(model.predict(X).tolist()[0]) is type(labels[0])
    assert (model.predict(X) == y).mean() > 0.8
    assert (model.classes_[model.predict_proba(X).argmax(axis=1)] == model.predict(X)).all()


def test_regressor_integer_target():
    X, signal = make_numeric_data()
    y = np.clip(np.round(signal), -2, 2).astype(int)
    assert (make_regressor().fit(X, y).predict(X) % 1 != 0).any()


def test_class_with_fewer_rows_than_folds():
    X, signal = make_numeric_data()
    y = np.where(signal > 0, "high", "low").astype(object)
    y[0] = "lone"
    model = make_classifier(
        include=["lightgbm", "mlp", *OPTIONAL_FAMILIES, "lda"], max_evals=8
    ).fit(X, y)
    assert "'lone'" in model.summary()
    assert model.predict_proba(X).shape == (200, 3)
    assert model.estimate_.score > model.baseline_ > -np.inf


def test_missing_and_infinite_values():
    X, y = make_numeric_data()
    X[1:, 4], X[5, 3], y[[7, 8]] = np.nan, np.inf, np.nan  # Column 4 is empty in one fold.
    model = make_regressor(cv=list(KFold(3).split(X))).fit(X, y)
    assert "1 infinite value" in model.summary()
    assert "Dropped 2 rows" in model.summary()
    assert set(range(200)) - set(model.predictions_["row"]) == {7, 8}
    assert "failed" not in set(model.leaderboard_["status"])


def test_special_and_duplicate_column_names():
    X, y = make_numeric_data(n_columns=4)
    frame = pd.DataFrame(X, columns=['a{"b":[1]}', "x", "x", "target"]).assign(**{"c,d": "u"})
    frame.loc[::2, "c,d"] = "v"
    model = make_regressor(include=["lightgbm", *OPTIONAL_FAMILIES]).fit(frame, y)
    assert model.feature_names_in_[0] == 'a{"b":[1]}'
    assert model.score(frame, y) > 0.8


def test_encoded_width_limit():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(300, size=(1500, 20))).astype(str).radd("v")
    model = make_classifier(include=["lda"], max_evals=1, exclude=["one-hot"])
    with pytest.warns(AutoWarning, match="ignores the features"):
        model.set_params(include=["logistic"], ensemble_size=2).fit(X, np.arange(1500) % 2)
    assert model.ensemble_.encoder_.transform(model.schema_.inputs(X)).shape[1] <= 1020


def test_text_list_input():
    X, _ = make_mixed_data()
    texts, y = X["remark"].tolist(), X["remark"].str.contains("red")
    model = make_classifier(include=None, scoring="accuracy").fit(texts, y)
    assert model.predict(["red flat old new", "blue flat old new"]).tolist() == [True, False]


@pytest.mark.parametrize("strategy", ["forest", "tpe", "random", "evolution"])
def test_strategy_minimizes_loss(strategy):
    X, y = make_numeric_data()
    options = {"strategy": strategy, "max_evals": 14, "population_size": 5, "meta_learning": False}
    model = make_regressor(include=["ridge", "knn"], scoring="neg_mean_absolute_error", **options)
    leaderboard = model.fit(X, y).leaderboard_
    assert len(leaderboard) == 15
    assert leaderboard["score"][0] == leaderboard["score"].max() > -0.5
    X, y = make_numeric_data(seed=1)
    assert mean_absolute_error(y, model.predict(X)) < 0.5


def test_evolution_layers_and_pareto_front():
    X = make_numeric_data()[0][:, :3]
    model = make_regressor(
        include=["knn", "ridge"], strategy="evolution", max_evals=None, meta_learning=False
    )
    model.set_params(generations=4, population_size=12, scoring="r2").fit(X, X[:, 0] * X[:, 1])
    leaderboard, front = model.leaderboard_, model.front_
    assert "polynomial" in leaderboard["preparation"][0]
    assert leaderboard["preparation"].str.contains("+", regex=False).any()
    assert front["size"].is_monotonic_decreasing
    for row in leaderboard.dropna(subset="score").itertuples():
        assert ((front["score"] >= row.score) & (front["size"] <= row.size)).any()


def test_include_and_exclude():
    X, signal = make_mixed_data()
    model = make_regressor(
        include=["ridge", "knn", "robust"], exclude=["knn", "one-hot"], max_evals=6
    )
    leaderboard = model.fit(X, signal).leaderboard_.query("model != 'baseline'")
    assert set(leaderboard["model"]) == {"ridge"}
    assert leaderboard["preparation"].str.contains("robust").all()
    assert not leaderboard["preparation"].str.contains("one-hot").any()


def test_ensemble_size_one():
    model = make_regressor(ensemble_size=1).fit(*make_numeric_data())
    assert model.leaderboard_["weight"].tolist()[:2] == [1, 0]


def test_decision_function_calibration():
    X, signal = make_numeric_data()
    model = make_classifier(include=["svc", "ridge"], scoring="accuracy").fit(X, signal > 0)
    X, signal = make_numeric_data(seed=1)
    assert log_loss(signal > 0, model.predict_proba(X)) < 0.3


def test_threshold_from_metric_or_costs():
    X, signal = make_numeric_data(600)
    y = np.where(signal + np.random.default_rng(1).normal(0, 2, 600) > 4, "rare", "usual")
    scorer = make_scorer(f1_score, pos_label="rare")
    model = make_classifier(scoring=scorer).fit(X, y)
    argmax_labels = model.classes_[model.predict_proba(X).argmax(axis=1)]
    assert (model.predict(X) == "rare").sum() > (argmax_labels == "rare").sum()
    model.fit_training(make_training_data(X, y, "classification", None, None), costs={"rare": 9})
    assert ((model.predict(X) == "rare") == (model.predict_proba(X)[:, 0] >= 0.1)).all()


def test_callable_scoring():
    X, y = make_numeric_data()
    model = make_regressor(scoring=lambda model, X, y: r2_score(y, model.predict(X))).fit(X, y)
    assert 0.85 < model.estimate_.score < 1


def test_fit_does_not_mutate_arguments():
    X, signal = make_numeric_data()
    state, cv = np.random.RandomState(0), StratifiedKFold(3, shuffle=True)
    X_original = X.copy()
    first, second = (
        make_classifier(random_state=state, cv=cv).fit(X, signal > 0) for _ in range(2)
    )
    assert (first.predict_proba(X) == second.predict_proba(X)).all()
    assert cv.random_state is None
    assert (X_original == X).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": ["lightgmb"]}, "Did you mean lightgbm"),
        ({"include": ["huber"]}, "No allowed model"),
        ({"strategy": "magic"}, "Unknown strategy 'magic'"),
        ({"max_evals": None}, "would never end"),
        ({"ensemble_size": 0}, "ensemble_size must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"scoring": "r2"}, "is not a classification metric"),
        ({"cv": 1}, "at least 2 folds, got 1"),
    ],
)
def test_invalid_parameter_error(options, message):
    X, signal = make_numeric_data()
    with pytest.raises(InputError, match=message):
        make_classifier(**options).fit(X, signal > 0)


def test_invalid_data_error():
    X, signal = make_mixed_data()
    with pytest.raises(InputError, match="X holds the target"):
        make_regressor().fit(X.assign(target=signal), signal)
    with pytest.raises(InputError, match="240 rows and y has 239"):
        make_regressor().fit(X, signal[1:])
    with pytest.raises(InputError, match="sample_weight must be"):
        make_regressor().fit(X, signal, sample_weight=-np.ones(240))
    with pytest.raises(InputError, match="AutoRegressor"):
        make_classifier().fit(X, signal)
    with pytest.raises(NotFittedError):
        fw.AutoClassifier().predict(X)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model", [make_classifier(include=["logistic"]), make_regressor(include=["ridge"])]
)
def test_sklearn_estimator_checks(model):
    reason = "a repeated row falls on both sides of a split, and a weighted one cannot"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    model.set_params(max_evals=1, cv=2)
    check_estimator(model, expected_failed_checks=dict.fromkeys(checks, reason))


def test_messages_omit_cli_flags():
    X, y = make_numeric_data(60)
    table = pd.DataFrame(X).add_prefix("x")
    model = make_regressor(include=["ridge"], max_evals=1).fit(table.assign(leak=y), y)
    assert "Drop any column that" in model.summary()
    for cause, invalid_call in {
        "one value": lambda: make_regressor().fit(X, np.ones(60)),
        "at least 10": lambda: make_regressor().fit(X, np.where(np.arange(60) < 5, y, np.nan)),
        "No column is left": lambda: make_regressor().fit(np.ones((60, 2)), y),
        "is not a regression metric": lambda: make_regressor(scoring="accuracy").fit(X, y),
        "60 classes": lambda: make_classifier().fit(X, y),
        "one group": lambda: make_regressor(cv=None).fit(X, y, groups=np.zeros(60)),
        "2 folds": lambda: make_classifier(cv=None).fit(X[:12], np.arange(12)),
        "must contain numbers": lambda: model.predict(table.assign(leak="it's. many")),
    }.items():
        with pytest.raises(InputError, match=cause) as exc_info:
            invalid_call()
        assert "--" not in str(exc_info.value)


def test_pca_with_categories_and_missing_values():
    X, signal = make_mixed_data()
    X = X.drop(columns="remark")
    assert (
        make_regressor(include=["lightgbm", "pca", "standard"]).fit(X, signal).score(X, signal)
        > 0.6
    )


@pytest.mark.parametrize("scoring", ["rmsle", "neg_mean_poisson_deviance"])
def test_nonnegative_metrics_zero_counts(scoring):
    X, signal = make_numeric_data()
    y = np.random.default_rng(0).poisson(np.exp(signal / 1.5))
    model = make_regressor(include=["ridge", "knn", "lightgbm"], scoring=scoring, max_evals=6).fit(
        X, y
    )
    assert "0 crashed" in model.summary()
    assert model.estimate_.low > model.baseline_
    assert model.predict(-3 * X).min() > 0


def test_custom_metric_selects_single_model():
    X, y = make_numeric_data()
    scorer = make_scorer(lambda y, y_pred: np.std(y_pred), greater_is_better=False)
    with pytest.warns(AutoWarning, match="No model beat the baseline"):
        make_regressor(scoring=scorer).fit(X, y)


def test_named_metrics_adapt_to_labels():
    X, signal = make_numeric_data()
    y_multiclass, y_binary = np.digitize(signal, [-1, 1]), np.where(signal > 1, "rare", "usual")
    assert make_classifier(scoring="roc_auc").fit(X, y_multiclass).estimate_.score > 0.9
    assert make_classifier(scoring="f1").fit(X, y_binary).estimate_.score > 0.7
    custom = make_classifier(scoring=lambda model, X, y: model.score(X, y))
    assert custom.fit(X, pd.Series(y_multiclass, dtype="int64[pyarrow]")).estimate_.score > 0.7


@pytest.mark.filterwarnings("ignore")
def test_singleton_class_and_zero_weight_fold():
    X, y = make_numeric_data()
    assert make_classifier().fit(X, np.arange(200) == 0).predict_proba(X).shape == (200, 2)
    model = make_regressor(cv=KFold(4)).fit(X, y, sample_weight=np.arange(200) >= 50)
    assert model.predictions_["row"].min() == 50
    assert model.score(X, y) > 0.9


def test_identifier_note_and_role_override():
    X, y = make_numeric_data()
    X = pd.DataFrame(X).assign(day=np.arange(200))
    assert "identifiers: 'day'" in make_regressor().fit(X, y).summary()
    assert (
        make_regressor(roles={"day": "number"}).fit(X, X["day"] * 2.0).score(X, X["day"] * 2) > 0.99
    )
