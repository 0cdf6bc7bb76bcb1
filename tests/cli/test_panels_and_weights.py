import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.evaluation._time_baselines import TimeBaseline
from tests.support import make_sales_panel

FIT = "fit sales.csv --target sales --model ridge --trials 1"


@pytest.fixture(autouse=True)
def sales(_in_empty_directory):
    table = make_sales_panel()
    table["weight"] = np.random.default_rng(0).integers(0, 9, len(table))
    table["row"] = [f"{index:05}" for index in range(len(table))]
    table["decision_id"] = [str(10**19 + index) for index in range(len(table))]
    table.loc[359, ["row", "weight"]] = "=1+1", 1
    table.to_csv("sales.csv", index=False)
    return table


def test_weighted_fit_of_series(run_cli, sales):
    options = "--order date --group store --weights weight --holdout 0.1 --out run"
    code, out, _ = run_cli(f"{FIT} {options}")
    summary, model = json.loads(Path("run/summary.json").read_text()), fw.load("run")
    assert code == 0
    assert model.schema_.feature_names == ["store", "date", "promotion"]
    for text in " ".join(out.split()), Path("run/report.html").read_text():
        assert text.count("does not beat a naive forecast") == 1
        assert "--new-groups" in text
    assert summary["baseline_warning"] in summary["warnings"]
    assert {b["name"]: -b["score"] for b in summary["time_baselines"]} == model.time_baselines_

    predictions = pd.read_csv("run/predictions.csv", dtype={"input_row": str, "decision_id": str})
    rows = sales.iloc[predictions["row"]].reset_index()
    assert predictions["input_row"].equals(rows["row"])
    assert predictions["decision_id"].equals(rows["decision_id"])
    assert predictions["store"].tolist() == rows["store"].tolist()
    assert pd.to_datetime(predictions["date"]).tolist() == pd.to_datetime(rows["date"]).tolist()
    weighted_errors = (predictions["actual"] - predictions["predicted"]).abs() * rows["weight"]
    errors, weights = (
        x.groupby(predictions["split"]).sum() for x in (weighted_errors, rows["weight"])
    )
    assert rows["weight"].min() == 1
    assert summary["estimate"]["score"] == pytest.approx((errors / weights).mean())

    holdout = sales[sales["date"] > "2024-02-23"]
    training = sales.drop(holdout.index).query("weight > 0")
    last_values = holdout["store"].map(training.groupby("store")["sales"].last())
    forecasts = model.predict(holdout.drop(columns="weight")), last_values
    actual = summary["holdout"]["score"], summary["holdout"]["time_baselines"][0]["score"]
    expected = [np.average(abs(x - holdout["sales"]), weights=holdout["weight"]) for x in forecasts]
    np.testing.assert_allclose(actual, expected)
    script = runpy.run_path("run/pipeline.py")
    np.testing.assert_allclose(
        script["predict"](script["fit"](training), holdout),
        model.best_pipeline_.predict(model.schema_.inputs(holdout)),
    )

    sales.drop(columns="weight").to_csv("new.csv", index=False)
    lines = run_cli("predict run new.csv").out.splitlines()
    assert lines[0] == "store,date,row,decision_id,sales"
    assert ",'=1+1,10000000000000000359," in lines[-1]


@pytest.mark.parametrize("command", ["tune", "compare"])
def test_new_groups_are_unseen_and_baselines_are_reported(run_json, command):
    command += " sales.csv --target sales --model ridge --order date --group store --cv 2"
    series, unseen = run_json(command), run_json(f"{command} --new-groups")
    assert "in other groups" in unseen["folds"]
    assert "in other groups" not in series["folds"]
    assert series["run"] != unseen["run"]
    assert series["time_baselines"][0]["score"] < unseen["time_baselines"][0]["score"]


def test_weights_change_the_run_directory(run_json):
    assert run_json(f"{FIT} --cv 2")["run"] != run_json(f"{FIT} --cv 2 --weights weight")["run"]


@pytest.mark.parametrize(
    ("value", "options", "message"),
    [
        (-1, "weight", "'-1' in row 8"),
        ("", "weight", "no finite number in row 8"),
        ("heavy", "weight", "'heavy' in row 8"),
        (1, "date", "in row 1,"),
        (1, "sales", "cannot also be the target"),
        (1, "weight --numeric weight", "cannot also be a feature"),
    ],
)
def test_invalid_weights(run_cli, sales, value, options, message):
    sales = sales.astype({"weight": object})
    sales.loc[7, "weight"] = value
    sales.to_csv("sales.csv", index=False)
    code, _, err = run_cli(f"{FIT} --weights {options}")
    assert code == 2
    assert "--weights column" in err
    assert message in err


def test_conclusion_qualifies_small_gain_over_naive_forecast(run_cli, monkeypatch):
    def score_baselines(*_):
        return (TimeBaseline("last_value", -1.001 * estimate, "the last known value"),)

    command = f"{FIT} --order date --group store --no-plots --json --out run"
    estimate = json.loads(run_cli(command).out)["estimate"]["score"]
    monkeypatch.setattr("foldwise.auto._run.score_time_baselines", score_baselines)
    run_cli(command)
    assert "the naive forecast is within the interval" in Path("run/report.html").read_text()
