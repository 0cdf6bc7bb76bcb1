"""Thresholds and prediction intervals in `fit` and `predict`."""

import json
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise as fw


def test_predict_threshold(run_cli, fitted_directory):
    command = f"predict {fitted_directory}/run {fitted_directory}/people.csv --threshold 0.6"
    table = pd.read_csv(StringIO(run_cli(f"{command} --proba")[1]))
    assert (table["churn"] != "stayed").equals(table["probability_=left"] >= 0.6)
    assert pd.read_csv(StringIO(run_cli(command)[1])).equals(table[["id", "churn"]])


def test_fit_reports_threshold_scores(fitted_directory):
    result = json.loads((fitted_directory / "run/summary.json").read_text())
    [row] = [row for row in result["thresholds"] if row["threshold"] == result["threshold"]]
    assert row == pytest.approx({"threshold": 0.2, **result["threshold_scores"]})
    page = (fitted_directory / "run/report.html").read_text()
    assert '<tr class="highlighted"><td class="number">0.2</td>' in page


@pytest.mark.parametrize("threshold", [0.5, 1])
def test_explain_flagged_rows(run_cli, fitted_directory, threshold):
    pytest.importorskip("shap")
    pd.read_csv(fitted_directory / "people.csv")[:12].to_csv("new.csv", index=False)
    command = f"predict {fitted_directory}/run new.csv --threshold {threshold}"
    table, full = (
        pd.read_csv(StringIO(run_cli(f"{command} {flag}")[1]))
        for flag in ("--explain-flagged", "--explain")
    )
    is_flagged, columns = table["churn"] != "stayed", full.columns[-3:]
    assert list(table) == list(full)
    assert is_flagged.any() == (threshold < 1)
    assert table["explained_class"].notna().equals(is_flagged)
    pd.testing.assert_frame_equal(table[columns], full[columns].where(is_flagged))


def test_pipeline_script_says_that_it_omits_the_threshold(fitted_directory):
    for name, expected in ("pipeline.py", True), ("ensemble.py", False):
        script = (fitted_directory / "run" / name).read_text()
        assert ("without the saved model's decision threshold" in script) == expected


def test_accuracy_with_rare_class_zero(run_cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1500)})
    table.assign(y=(table["x"] + rng.logistic(size=1500) > -4) * 1).to_csv("a.csv", index=False)
    out = run_cli("fit a.csv --trials 1 --cv 3 --model logistic --jobs 1 --no-plots")[1]
    out = " ".join(out.split())
    assert "try --metric average_precision" in out
    assert "to detect the rare one, set --positive to it" in out
    assert "The increase in log_loss when a column is shuffled" in out


def test_predict_interval(run_cli, visits):
    options = "--target cost --group patient --trials 1 --cv 3 --model ridge --jobs 1 --out r"
    assert "90% prediction intervals" in run_cli(f"fit visits.csv {options}")[1]
    assert json.loads(Path("r/summary.json").read_text())["interval"]["median"] > 0
    table = pd.read_csv(StringIO(run_cli("predict r visits.csv --interval 0.8")[1]))
    expected = fw.load("r").predict_interval(visits, 0.8)
    np.testing.assert_allclose(table[["cost_lower", "cost_upper"]], expected)
    errors = {
        "--interval 90": "pass 0.9",
        "--threshold 0.5": "a classifier",
        "--explain-flagged": "two classes",
    }
    for option, message in errors.items():
        code, out, error = run_cli(f"predict r visits.csv {option}")
        assert (code, out) == (2, "")
        assert option.split()[0] in error
        assert message in error


@pytest.mark.parametrize(
    ("option", "message"),
    [("--interval 0.9", "requires a regressor"), ("--threshold 20", "--threshold must be")],
)
def test_invalid_classifier_options(run_cli, fitted_directory, option, message):
    code, _, error = run_cli(
        f"predict {fitted_directory}/run {fitted_directory}/people.csv {option}"
    )
    assert code == 2
    assert message in error
