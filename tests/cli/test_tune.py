from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.dummy import DummyRegressor
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score
from sklearn.model_selection import KFold, RepeatedStratifiedKFold, cross_val_score


def execute_model_code(code):
    names = {}
    exec(code, names)
    return names["model"]


def read_output(result, name):
    return pd.read_csv(Path(result["run"], name))


def test_tune_code_matches_sklearn(run_json):
    result = run_json("tune sklearn-wine --model knn,ridge")
    cv = RepeatedStratifiedKFold(n_splits=10, n_repeats=3, random_state=1)
    scores = cross_val_score(execute_model_code(result["code"]), *load_wine(return_X_y=True), cv=cv)
    assert (result["task"], result["metric"], result["n_rows"]) == (
        "classification",
        "accuracy",
        178,
    )
    assert result["best"]["score"] == pytest.approx(scores.mean())
    assert result["best"]["std"] == pytest.approx(scores.std())
    assert result["estimate"]["low"] < result["estimate"]["score"] < result["best"]["score"]
    assert result["work"]["n_fits"] < result["work"]["n_requested"] == 70 * 30


def test_tune_loss_is_minimized(run_json):
    result = run_json("tune sklearn-diabetes --model ridge --param alpha=1e5,1,1e3 --cv 5")
    X, y = load_diabetes(return_X_y=True)
    cv = KFold(5, shuffle=True, random_state=1)
    median = DummyRegressor(strategy="median")
    baseline_scores = cross_val_score(median, X, y, cv=cv, scoring="neg_mean_absolute_error")
    assert result["baseline"] == pytest.approx(-baseline_scores.mean())
    assert result["best"]["params"] == {"alpha": 1}
    assert 0 < result["estimate"]["low"] < result["estimate"]["score"] < result["estimate"]["high"]
    results = read_output(result, "results.csv")
    assert results["param_alpha"].tolist() == [1, 1e3, 1e5]
    np.testing.assert_allclose(results.filter(like="split").mean(axis=1), results["score"])
    assert run_json("status")["best"] == result["best"]


def test_tune_reference_score(run_json, shared_data, monkeypatch):
    monkeypatch.setenv("FOLDWISE_DATA", str(shared_data / "standard"))
    result = run_json("tune sonar --model knn")
    assert round(result["baseline"], 3) == 0.534
    fraction = (result["best"]["score"] - result["baseline"]) / (0.885 - result["baseline"])
    assert result["reference"] == {
        "dataset": "sonar",
        "good": 0.885,
        "share": pytest.approx(fraction),
    }


def test_tune_param_routing(run_json):
    result = run_json(
        "tune sklearn-iris --cv 3 --model knn,ridge,lda --param n_neighbors=2..4 "
        "--param ridge.alpha=5 --param shrinkage=auto --param metric=euclidean"
    )
    results = read_output(result, "results.csv")
    assert results["model"].value_counts().to_dict() == {"knn": 6, "ridge": 1, "lda": 1}
    assert set(results["param_n_neighbors"].dropna()) == {2, 3, 4}


@pytest.mark.parametrize("kind", ["random", "bayes"])
def test_tune_range_is_deterministic(run_json, kind):
    command = f"tune sklearn-iris --model lda --param shrinkage=0.2..0.4 --search {kind} --trials 6"
    first, second = (run_json(f"{command} --cv 4 --race --out {out}") for out in "ab")
    assert first["ranking"] == second["ranking"]
    assert first["estimate"] == second["estimate"]
    assert read_output(first, "results.csv")["param_shrinkage"].between(0.2, 0.4).all()


def test_tune_resumes_same_command(run_json):
    command = "tune sklearn-iris --model ridge --cv 3"
    first, second, other = run_json(command), run_json(command), run_json(f"{command} --seed 2")
    assert first["run"] == second["run"] != other["run"]
    assert (second["work"]["n_fits"], second["work"]["n_resumed"]) == (0, 30)
    assert (second["best"], second["estimate"]) == (first["best"], first["estimate"])


def test_tune_groups_failures(run_json):
    result = run_json("tune sklearn-iris --model ridge --param alpha=-1,-2,1 --cv 3")
    [failure] = result["failures"]
    assert (failure["count"], failure["models"]) == (2, ["ridge"])
    assert failure["cause"].startswith("InvalidParameterError: The 'alpha' parameter")
    assert read_output(result, "results.csv")["status"].tolist() == ["complete", "failed", "failed"]


def test_tune_groups_failures_of_invalid_strings(run_json):
    result = run_json("tune sklearn-iris --model ridge --param solver=auto,foo,bar --param alpha=1")
    assert [failure["count"] for failure in result["failures"]] == [2]


def test_tune_prediction_failure(run_json):
    result = run_json(
        "tune sklearn-iris --model knn --param n_neighbors=3,500 --param metric=euclidean --cv 3"
    )
    assert [failure["count"] for failure in result["failures"]] == [2]
    assert result["work"]["n_incomplete"] == 0


@pytest.mark.parametrize(("flag", "label"), [("", "ill"), ("--positive well", "well")])
def test_tune_f1_positive_class(run_json, visits, flag, label):
    result = run_json(
        f"tune visits.csv --drop day --model ridge --metric f1 --cv holdout:0.4 {flag}"
    )
    predictions = read_output(result, "predictions.csv")
    assert predictions["actual"].tolist() == visits["outcome"][predictions["row"]].tolist()
    expected = f1_score(predictions["actual"], predictions["predicted"], pos_label=label)
    assert (result["positive"], result["best"]["score"]) == (label, pytest.approx(expected))


def test_tune_loo_pooled_auc(run_json, visits):
    result = run_json("tune visits.csv --drop day,ward --model ridge --metric auc --cv loo")
    predictions = read_output(result, "predictions.csv")
    assert result["pooled"]
    assert result["best"]["score"] == pytest.approx(
        roc_auc_score(predictions["actual"], predictions["decision"])
    )
    assert result["best"]["std"] is None


def test_tune_groups(run_json, visits):
    result = run_json("tune visits.csv --drop day --model ridge --group patient --cv 5 --nested")
    predictions = read_output(result, "predictions.csv")
    assert (
        predictions.groupby(visits["patient"][predictions["row"]].to_numpy())["split"]
        .nunique()
        .max()
        == 1
    )
    assert result["estimate"]["method"] == "nested"


def test_tune_time_ordered_holdout(run_json, visits):
    command = (
        "tune visits.csv --target cost --drop outcome --model ridge --order day --holdout 0.25"
    )
    result = run_json(command)
    is_late = visits["day"] >= visits["day"].sort_values().iloc[90]
    early, late = visits[~is_late], visits[is_late]
    model = execute_model_code(result["code"]).fit(early, early["cost"])
    error = mean_absolute_error(late["cost"], model.predict(late))
    assert result["holdout"]["score"] == pytest.approx(error)

    visits.loc[is_late, "cost"] += 1000
    visits.to_csv("visits.csv", index=False)
    changed = run_json(command)
    assert (changed["ranking"], changed["estimate"]) == (result["ranking"], result["estimate"])
    assert changed["holdout"]["score"] > 900


def test_tune_read_options(run_json, visits):
    visits.loc[:4, "cost"] = -999
    visits[["dose", "ward", "cost"]].to_csv("odd.txt", sep="|", index=False, header=False)
    result = run_json("tune odd.txt --sep '|' --no-header --missing=-999 --skip 120 --model ridge")
    assert (result["n_rows"], result["target"]) == (114, "column_2")


def test_tune_fit_timeout(run_json):
    command = (
        "tune sklearn-breast-cancer --model svc --param kernel=poly --param degree=1 --cv 2 "
        "--param C=1 --param tol=1e-3,1e-300 --param gamma=1e3,scale --fit-timeout 0.5"
    )
    result, resumed = run_json(command), run_json(command)
    assert "--fit-timeout" in result["failures"][0]["cause"]
    assert resumed["failures"] == result["failures"]
    assert result["best"]["score"] > 0.9
