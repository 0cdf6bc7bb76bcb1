import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

import foldwise as fw
from foldwise._workflows.status import read_progress
from foldwise.evaluation._cv_schemes import split_holdout
from foldwise.evaluation._named_metrics import parse_class_label
from foldwise.tables import make_problem

FAST_OPTIONS = "--trials 2 --cv 3 --model logistic,ridge"
MODEL_FILES = ("model.foldwise", "pipeline.py", "ensemble.py", "leaderboard.csv", "importance.csv")


@pytest.fixture
def result(fitted_directory):
    return json.loads((fitted_directory / "run/summary.json").read_text())


def compute_cost(actual, predicted):
    return np.mean(np.where(actual == "=left", 4, 1) * (actual != predicted))


def test_fit_outputs_are_consistent(fitted_directory, result):
    leaderboard = pd.read_csv(fitted_directory / "run/leaderboard.csv")
    best, splits = leaderboard.iloc[0], leaderboard[["split0", "split1", "split2"]]
    assert (best["model"], best["score"]) == (
        result["best"]["model"],
        pytest.approx(result["best"]["score"]),
    )
    np.testing.assert_allclose(splits.mean(axis="columns"), leaderboard["score"])
    assert best["score"] == leaderboard["score"].min() > 0
    weights = sorted(leaderboard["weight"][leaderboard["weight"] > 0], reverse=True)
    assert [member["weight"] for member in result["ensemble"]] == pytest.approx(weights)
    assert result["work"]["n_candidates"] == (leaderboard["model"] != "baseline").sum() == 3
    assert result["estimate"]["low"] < result["estimate"]["score"] < result["estimate"]["high"]
    assert "from a probability of 0.2," in (fitted_directory / "run/report.html").read_text()
    exec(result["code"], names := {})
    assert names["model"].estimate_.score == -result["estimate"]["score"]


def test_fit_importance_outputs_agree(fitted_directory, result):
    table = pd.read_csv(fitted_directory / "run/importance.csv")
    pd.testing.assert_frame_equal(pd.DataFrame(result["importance"]), table)
    pd.testing.assert_frame_equal(fw.load(fitted_directory / "run").importance_table_, table)
    assert (table["feature"].tolist(), result["importance_rows"]) == (["age", "plan"], 160)
    report = (fitted_directory / "run/report.html").read_text()
    assert "The increase in mean_cost when a column is shuffled" in report


def test_fit_costs(fitted_directory, result):
    predictions = pd.read_csv(fitted_directory / "run/predictions.csv").replace("'=left", "=left")
    assert (result["metric"], result["positive"], result["threshold"]) == (
        "mean_cost",
        "=left",
        0.2,
    )
    assert (predictions["predicted"] == "=left").equals(predictions["probability_=left"] > 0.2)
    folds = [fold for _, fold in predictions.groupby("split")]
    mean = np.mean([compute_cost(fold["actual"], fold["predicted"]) for fold in folds])
    assert result["estimate"]["score"] == pytest.approx(mean, abs=0.01)
    # The baseline's score is pooled over the folds.
    constants = [compute_cost(predictions["actual"], label) for label in ("=left", "stayed")]
    assert result["baseline"] == pytest.approx(min(constants))


def test_fit_holdout_scores_saved_model(fitted_directory, result):
    people = fw.read_table(fitted_directory / "people.csv", not_missing="NA")
    holdout = people.drop(index=pd.read_csv(fitted_directory / "run/predictions.csv")["row"])
    predicted = fw.load(fitted_directory / "run").predict(holdout)
    assert len(holdout) == result["n_held_out"] == 40
    assert result["holdout"]["score"] == pytest.approx(compute_cost(holdout["churn"], predicted))
    assert result["holdout"]["baseline"] == pytest.approx(compute_cost(holdout["churn"], "=left"))


def test_fit_time_ordered_regression(run_json, visits):
    result = run_json(
        f"fit visits.csv --target cost --order 1 --gap 1 --holdout 0.2 {FAST_OPTIONS} --out r"
    )
    problem = make_problem(visits, "cost", order="day")
    train, holdout = (
        visits.iloc[problem.rows[indices]] for indices in split_holdout(problem, 0.2, 1, 1)
    )
    model = fw.load("r")
    error = mean_absolute_error(holdout["cost"], model.predict(holdout))
    assert result["holdout"]["score"] == pytest.approx(error)
    assert 0 < result["best"]["score"] < result["baseline"]
    assert result["threshold"] is None
    script = runpy.run_path("r/ensemble.py")
    predictions = script["predict"](script["fit"](train.sort_index()), holdout)
    np.testing.assert_allclose(predictions, model.predict(holdout), rtol=1e-6)


def test_fit_f1_threshold(run_cli, visits):
    visits.assign(outcome=visits["outcome"] == "well").to_csv("visits.csv", index=False)
    command = f"fit visits.csv --metric f1 --positive false --group patient {FAST_OPTIONS} --out r"
    code, out, _ = run_cli(command)
    threshold, model = json.loads(Path("r/summary.json").read_text())["threshold"], fw.load("r")
    assert code == 0
    assert "with False as the positive class" in out
    assert "folds of whole groups" in out
    is_positive = model.predict_proba(visits)[:, 0] > (threshold or 0.5)
    np.testing.assert_array_equal(model.predict(visits), ~is_positive)


def test_fit_resume_and_status(run_json, visits, monkeypatch):
    command = "fit visits.csv --trials 2 --model logistic --prepare min-max --positive well"
    snapshots = []
    first, save = run_json(command), fw.AutoClassifier.save

    def record_and_save(model, path):
        snapshots.append(read_progress(Path(first["run"])))
        save(model, path)

    monkeypatch.setattr(fw.AutoClassifier, "save", record_and_save)
    second, status = run_json(command), run_json("status")
    assert (first["metric"], first["positive"], first["n_splits"]) == ("accuracy", "well", 30)
    assert "min-max" in first["best"]["params"]["preparation"]
    assert (first["work"]["n_resumed"], second["work"]["n_fits"]) == (0, 0)
    assert (second["ranking"], second["estimate"]) == (first["ranking"], first["estimate"])
    assert (snapshots[0].state, snapshots[0].best.score) == (
        "running",
        pytest.approx(first["best"]["score"]),
    )
    assert (status["state"], status["done"]) == ("finished", status["total"])
    assert (status["best"], status["estimate"]) == (first["best"], first["estimate"])


def test_fit_short_time_saves_baseline(run_cli, visits):
    for _ in range(2):
        code, out, _ = run_cli("fit visits.csv --time 0.001 --out r")
        assert code == 0
        assert "too short for any model" in out
    code, out, err = run_cli("predict r visits.csv")
    assert (code, out.split()) == (0, ["outcome", *["well"] * 120])
    assert "ignores the features" in err


def test_saved_model_survives_other_runs(run_cli, fitted_directory, visits, monkeypatch):
    shutil.copytree(fitted_directory / "run", "r")
    saved = [Path("r", name).read_bytes() for name in MODEL_FILES]

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    assert "so the model in 'r' was kept" in run_cli("fit visits.csv --time 0.001 --out r").err
    assert run_cli("fit visits.csv --model huber --out r").code == 2
    assert run_cli("tune visits.csv --model lda --cv 2 --out r").code == 0
    assert run_cli("fit visits.csv --time 0.001 --out r").code == 2
    monkeypatch.setattr("zipfile.ZipFile.writestr", raise_interrupt)
    assert run_cli(f"fit visits.csv {FAST_OPTIONS} --out r").code == 130
    assert [Path("r", name).read_bytes() for name in MODEL_FILES] == saved
    assert not list(Path("r").glob("*unfinished"))


def test_export_failure_preserves_model(run_json, fitted_directory, visits, monkeypatch):
    shutil.copytree(fitted_directory / "run", "r")
    monkeypatch.delenv("FOLDWISE_DEBUG")
    monkeypatch.setattr("foldwise._workflows.model_files.export_script", None)
    assert (
        "but pipeline.py is not"
        in run_json(f"fit visits.csv {FAST_OPTIONS} --out r")["warnings"][0]
    )
    assert fw.load("r").target_ == "outcome"
    assert not Path("r/pipeline.py").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--cost 5,1", "miss=5,false-alarm=1"),
        ("--cost miss=0", "positive cost"),
        ("--cost miss=1 --cost miss=2", "one positive cost per error"),
        ("--cost miss=5 --target cost", "got a regression target"),
        ("--cost miss=5 --target patient --task classification", "got 30 classes"),
        ("--metric cost", "requires costs, such as --cost"),
        ("--positive sick", "--positive must be one of 'ill', 'well'"),
        ("--positive 1 --target cost", "requires classification"),
        ("--model lightgmb", "Did you mean lightgbm?"),
        ("--exclude nothing", "Unknown model or step 'nothing' in --exclude"),
        ("--prepare nothing", "'nothing' in --model or --prepare"),
        ("--strategy best", "Unknown strategy 'best'"),
        ("--trials 0", "--trials"),
        ("--time soon", "2h, got 'soon'"),
    ],
)
def test_fit_invalid_options(run_cli, visits, options, message):
    code, out, err = run_cli(f"fit visits.csv {options} --out r")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not Path("r").exists()


@pytest.mark.parametrize(
    ("labels", "text", "expected"),
    [
        ([False, True], "TRUE", True),
        ([False, True], "0", False),
        ([-1, 1], "-1.0", -1),
        (["01", "1"], "01", "01"),
        (["0.5", "1.5"], "1.50", "1.5"),
    ],
)
def test_find_class_aliases(labels, text, expected):
    label = parse_class_label(np.array(labels), text)
    assert (label, type(label)) == (expected, type(expected))
