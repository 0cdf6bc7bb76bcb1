import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise as fw

FIT_OPTIONS = "--trials 2 --model lightgbm,ridge --out run"


@pytest.fixture
def duplicates():
    """Three shuffled copies of 60 rows with unpredictable labels, saved as copies.csv."""
    rng = np.random.default_rng(5)
    table = pd.DataFrame(rng.normal(size=(60, 4)).round(3)).add_prefix("x")
    table = table.assign(y=np.arange(60) % 2).iloc[rng.permutation(180) % 60]
    table.to_csv("copies.csv", index=False)
    return table.reset_index(drop=True)


def test_duplicates_grouped_without_cv(run_json, duplicates):
    command = "tune copies.csv --model knn --param n_neighbors=1 --out run"
    result = run_json(command)
    assert result["estimate"]["score"] < 0.7
    assert "whole groups" in result["folds"]
    assert "120 of 180 rows are duplicates" in result["folds_reason"]
    assert "120 of 180 rows are duplicates" in Path("run/report.html").read_text(encoding="utf-8")
    assert run_json(f"{command} --cv 10")["best"]["score"] > 0.9


def test_automl_groups_duplicates(duplicates, tmp_path):
    X, y = duplicates.drop(columns="y").to_numpy(), duplicates["y"].to_numpy()
    model = fw.AutoClassifier(None, max_evals=2, include=["lightgbm"], n_jobs=1).fit(X, y)
    predictions = model.predictions_
    splits_by_row = predictions.groupby("row")["split"].agg(frozenset)
    assert splits_by_row.groupby([X[:, 0], X[:, 1]]).nunique().max() == 1
    assert "stays in one fold; to shuffle the rows, pass cv=8." in model.notes_[-1]
    model.save(tmp_path / "model")
    refitted = fw.load(tmp_path / "model", refit=(X, y))
    np.testing.assert_allclose(refitted.predict_proba(X), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("structure", ["entities", "months"])
def test_ensemble_script_inferred_splits(run_json, structure):
    rng = np.random.default_rng(2)
    index, x = rng.permutation(240) // 4, rng.normal(size=240).round(3)
    columns = {
        "entities": {"patient": [f"p{number}" for number in index]},
        "months": {"year": 2015 + index // 12, "month": 1 + index % 12},
    }[structure]
    table = pd.DataFrame(columns).assign(x=x, y=(rng.normal(size=60).cumsum()[index] + x).round(3))
    table.to_csv("table.csv", index=False)
    folds = run_json(f"fit table.csv {FIT_OPTIONS}")["folds"]
    assert ("whole groups" if structure == "entities" else "4 periods") in folds
    assert "ensemble.py rebuilds the saved" in Path("run/report.html").read_text(encoding="utf-8")
    script, expected = runpy.run_path("run/ensemble.py"), fw.load("run").predict(table)
    np.testing.assert_allclose(script["predict"](script["fit"](table), table), expected, atol=1e-5)
    refitted = fw.load("run", refit=(table, table["y"]))
    np.testing.assert_allclose(refitted.predict(table), expected, atol=1e-5)


@pytest.mark.parametrize("command", ["tune", "compare", "fit --trials 1"])
def test_target_leakage_warning(run_cli, visits, command):
    visits.assign(billed=visits["outcome"] + "!").to_csv("leak.csv", index=False)
    output = run_cli(f"{command} leak.csv --target outcome --model logistic --cv 3 --out run").out
    for text in (output, Path("run/report.html").read_text(encoding="utf-8")):
        assert "Do not rely on this score" in " ".join(text.split())
        assert "quote" not in text.lower()
