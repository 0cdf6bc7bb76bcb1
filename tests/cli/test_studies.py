from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def compute_ridge_errors(n_folds):
    X, y = load_diabetes(return_X_y=True)
    cv = KFold(n_folds, shuffle=True, random_state=1)
    model = make_pipeline(StandardScaler(), Ridge())
    return -cross_val_score(model, X, y, cv=cv, scoring="neg_mean_absolute_error")


def test_compare_ranks_loss_ascending(run_json):
    result = run_json("compare sklearn-diabetes --model knn,ridge,huber --cv 5")
    by_name = {row["model"]: row for row in result["ranking"]}
    assert by_name["ridge"]["score"] == pytest.approx(compute_ridge_errors(5).mean())
    assert list(by_name)[2:] == ["knn", "baseline"]
    assert all(0 < row["low"] < row["score"] < row["high"] for row in by_name.values())
    assert not by_name["baseline"]["tied"]
    assert len(pd.read_csv(Path(result["run"], "results.csv"))) == 4


def test_compare_text_features(run_json):
    rng = np.random.default_rng(0)
    topics = {"sea": "wave boat sail tide fish", "farm": "cow barn plough hay hen"}
    rows = [
        (" ".join(rng.choice(f"{words} the a of in".split(), 12)), topic)
        for topic, words in [*topics.items()] * 20
    ]
    pd.DataFrame(rows, columns=["text", "topic"]).to_csv("texts.csv", index=False)
    result = run_json("compare texts.csv --model naive-bayes,sgd,lda --cv 2")
    assert not result["failures"]
    assert all(row["score"] > 0.9 for row in result["ranking"][:3])


def test_diagnose_folds_match_sklearn(run_json):
    result = run_json("diagnose sklearn-diabetes --study folds")
    errors = compute_ridge_errors(7)
    row = next(row for row in result["fold_counts"]["table"] if row["k"] == 7)
    expected = [errors.mean(), errors.min(), errors.max()]
    assert [row["mean"], row["min"], row["max"]] == pytest.approx(expected)
    assert (result["repeats"], result["ranking"]) == (None, None)


def test_diagnose_applicable_studies(run_cli, visits):
    command = (
        "diagnose visits.csv --sample 30 --drop ward,day --model ridge,knn,lda --cv 3 --out run"
    )
    shuffled = run_cli(command)
    assert shuffled.code == 0
    assert all(text in shuffled.out for text in ("How many folds", "repeats of 3", "Spearman"))
    assert Path("run/repeats.csv").exists()
    time_ordered = run_cli(f"{command} --order day")
    assert time_ordered.code == 0
    assert "one step ahead" in time_ordered.out
    assert not Path("run/repeats.csv").exists()


def test_diagnose_folds_keeps_timestamps_whole(run_cli):
    days = np.repeat([0, 1, 2], 10)
    table = pd.DataFrame({"day": days, "x": days + np.arange(30) / 1000, "y": days + 0.5})
    command = "diagnose days.csv --order day --task regression --study folds --model knn --out run"
    table.to_csv("days.csv", index=False)
    assert run_cli(f"{command} --metric mae").code == 0
    folds = pd.read_csv("run/folds.csv")
    assert folds[["k", "mean", "difference"]].to_numpy().tolist() == [[2, 1, 0]]
    table[:20].to_csv("days.csv", index=False)
    assert "requires 3 distinct timestamps with a gap of 0, got 2" in run_cli(command).err
