"""Commands preserve earlier results and user files."""

import io
import json
import os
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest

import foldwise as fw
from foldwise._utils.files import configure_library_directories
from foldwise._workflows import inputs, options, session, timing
from foldwise._workflows.run_directory import RunDirectory
from foldwise.evaluation._cv_schemes import parse_cv_scheme, resolve_cv

FORMAT_1_RUN = Path(__file__).with_name("format-1-run")
# Written by foldwise 0.1.0: doses.csv, the run directory of its fit, and the predictions.
FORMAT_1_FIT = Path(__file__).with_name("format-1-fit")
TUNE_COMMAND = "tune sklearn-iris --model ridge,knn --cv 3 --param alpha=1 --param metric=euclidean"


def assert_rerun_preserves_results(run_json, command):
    """Check the status of the 0.1.0 directory `run`, rerun it, and return the status."""
    before = json.loads(Path("run/summary.json").read_text())
    status, old_results = run_json("status run"), fw.read_results("run")
    assert (status["state"], status["best"]) == ("finished", before["best"])
    after = run_json(f"{command} --out run")
    assert after["work"]["n_resumed"] == 0  # Checkpoint keys include foldwise's version.
    assert after["ranking"] == before["ranking"]
    assert after["estimate"] == pytest.approx(before["estimate"])
    old_rows = fw.read_results("run").query("run in @old_results.run")
    pd.testing.assert_frame_equal(old_rows.reset_index(drop=True), old_results)
    assert before in [json.loads(p.read_text()) for p in Path("run/earlier").glob("*/summary.json")]
    assert run_json(f"{command} --out run")["work"]["n_fits"] == 0
    return status


def test_format_1_tune_directory(run_json):
    shutil.copytree(FORMAT_1_RUN, "run")
    assert len(fw.read_results("run")) == 5
    status = assert_rerun_preserves_results(run_json, f"{TUNE_COMMAND} --param n_neighbors=3,5")
    assert status["done"] == 15


def test_format_1_fit_directory(run_cli, run_json):
    def read_predictions(model_path):
        return pd.read_csv(io.StringIO(run_cli(f"predict {model_path} doses.csv --proba").out))

    shutil.copytree(FORMAT_1_FIT, ".", dirs_exist_ok=True)
    old_model, expected = Path("run/model.foldwise").read_bytes(), pd.read_csv("expected.csv")
    pd.testing.assert_frame_equal(read_predictions("run"), expected)
    assert_rerun_preserves_results(run_json, "fit doses.csv --model logistic --trials 2 --cv 3")
    [old_path] = (
        p for p in Path("run/earlier").glob("*/*.foldwise") if p.read_bytes() == old_model
    )
    pd.testing.assert_frame_equal(read_predictions(old_path), expected)
    # The new fit has today's calibration.
    probabilities = read_predictions("run")["probability_ill"]
    assert probabilities.tolist() == pytest.approx(expected["probability_ill"].tolist(), abs=0.02)


def test_status_of_unfinished_compare_after_tune(run_json):
    run_json("tune sklearn-iris --model lda --cv 3 --out run")
    result = run_json("compare sklearn-iris --model ridge,knn --cv 3 --out run")
    Path("run/summary.json").unlink()
    scores = [row["score"] for row in run_json("status run")["ranking"]]
    assert scores[:2] == pytest.approx([row["score"] for row in result["ranking"][:2]])


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("tune visits.csv --model ridge --cv 3", "visits-tune-a01fd7"),
        ("fit visits.csv --model logistic --trials 2 --cv 3", "visits-fit-84daae"),
        ("tune visits.csv", "visits-tune-01c063"),
        (
            "tune données.csv --target é --task regression --drop a,b --drop c --categorical d "
            "--numeric e --text f --sample 9 --prepare pca --param C=1,2 --search random "
            "--trials 4 --race --nested --jobs 2",
            "données-tune-d3f217",
        ),
        ("compare visits.csv", "visits-compare-9ad3c0"),
        (
            "compare visits.csv --model knn --metric f1 --positive ill --cv 5 --group g "
            "--order day --gap 2 --holdout 0.2 --seed 3",
            "visits-compare-db25ae",
        ),
        ("diagnose visits.csv --study folds --model ridge", "visits-diagnose-208187"),
        ("explore visits.csv", "visits-explore-dd741a"),
        (
            "explore visits.csv --target 0 --seed 4 --sheet s --encoding cp1251 --sep ';' "
            "--quote '' --no-header --skip 1 --decimal , --dayfirst --missing x --not-missing NA "
            "--as-text a --as-number b --max-size 1GB",
            "visits-explore-8f5c3b",
        ),
        ("fit visits.csv", "visits-fit-485316"),
        (
            "fit visits.csv --time 5m --model mlp --exclude pca --prepare power --strategy tpe "
            "--ensemble-size 3 --no-meta-learning --cost miss=2 --positive ill --trials 7",
            "visits-fit-6b88d9",
        ),
    ],
)
def test_default_directory_name_is_stable(run_cli, command, name):
    """The expected names are those of foldwise 0.1.0."""
    Path("foldwise-runs").mkdir()
    Path("foldwise-runs", name).touch()
    assert f"{name}' is a file" in run_cli(command).err


def test_fit_folds_independent_of_time(run_json, visits, monkeypatch):
    limits = []

    def make_splits(problem, seconds, seed, gap):
        limits.append(seconds)
        return resolve_cv(problem, parse_cv_scheme("3"), seed)

    monkeypatch.setattr("foldwise._workflows.fit.choose_default_splits", make_splits)
    command = "fit visits.csv --drop day --model logistic --trials 1"
    first, second = run_json(command), run_json(f"{command} --time 90")
    assert Path(first["run"]).name == Path(second["run"]).name
    assert limits == [60, 60]
    assert second["work"]["n_resumed"] > 0
    [backup] = Path(first["run"], "earlier").iterdir()
    assert fw.load(backup).predict(visits).shape == (120,)


def test_previous_results_backed_up_once(run_json, visits):
    first = run_json("tune visits.csv --model ridge --cv 3 --out run")
    Path("run/model.py").write_text("# my edits")
    for _ in range(2):
        run_json("tune visits.csv --model lda --param shrinkage=0.1 --cv 3 --out run")
    [backup] = Path("run/earlier").iterdir()
    assert RunDirectory(backup).read_json("summary.json") == first
    assert (backup / "model.py").read_text() == "# my edits"


def test_predict_preserves_data_file(run_cli, fitted_directory):
    shutil.copytree(fitted_directory, ".", dirs_exist_ok=True)
    shutil.copy("people.csv", "new.csv")
    assert "was not replaced" in run_cli("predict run new.csv --out people.csv").err
    assert Path("people.csv").read_bytes() == Path("new.csv").read_bytes()
    for _ in range(2):
        assert run_cli("predict run new.csv --keep age,plan --out out.csv").code == 0


def test_predict_rejects_tune_run(run_cli):
    shutil.copytree(FORMAT_1_RUN, "run")
    assert "a run of tune, which saves no model" in run_cli("predict run sklearn-iris").err


def test_time_limit_interrupts_reading(run_cli, monkeypatch):
    monkeypatch.setattr(timing, "_MIN_READ_TIMEOUT", 0.05)
    monkeypatch.setattr(inputs, "load_table", lambda *_: time.sleep(60))
    code, _, err = run_cli("tune slow.csv --time 0.1")
    assert (code, "while the table was being read" in err) == (2, True)


@pytest.mark.parametrize("is_writable", [True, False])
def test_library_directories_unwritable_home(monkeypatch, tmp_path, is_writable):
    Path("file").touch()
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / ("new" if is_writable else "file"))})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    configure_library_directories()
    added_variables = set(os.environ) - {"HOME"}
    assert added_variables == (set() if is_writable else {"MPLCONFIGDIR", "SKB_DATA_DIRECTORY"})


@pytest.mark.parametrize(
    ("models", "is_limited"), [([], True), (["ridge", "svc"], True), (["ridge", "forest"], False)]
)
def test_default_fit_timeout(models, is_limited):
    groups = options.FeatureOptions, options.ScoringOptions, options.RunOptions, options.FileOptions
    request = options.CommandRequest(None, "sklearn-iris", *(group() for group in groups))
    table_context, _ = inputs.load_context(request)
    assert bool(session._get_default_fit_timeout(table_context, models)) == is_limited
