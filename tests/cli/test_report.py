import json
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import sklearn

from foldwise._report.file_names import ROC_SCORES
from foldwise._report.provenance import format_command_line
from foldwise._report.summary import FitSummary, MemberSummary
from foldwise._utils.urls import redact_url
from foldwise._workflows import session
from foldwise._workflows.common import summarize_selection
from foldwise._workflows.run_directory import RunDirectory
from foldwise._workflows.tuning import run_tuning
from tests.cli.pages import ParsedPage

FAST_COMMAND = "tune visits.csv --drop day --model ridge --cv 3 --out r"


def read_summary():
    return json.loads(Path("r/summary.json").read_text())


def test_page_matches_json_and_predictions(run_cli, visits):
    command = "tune visits.csv --drop day --model knn,lda --metric auc --cv 3 --holdout .2 --out r"
    code, out, err = run_cli(command, plots=True)
    result, page = read_summary(), ParsedPage("r/report.html")
    assert (code, err, result["report"]) == (0, "", str(Path("r/report.html")))
    assert result["report"] in out
    header, estimate = page.text.partition("Leaderboard")[0], result["estimate"]
    scores = [result["baseline"], result["holdout"]["score"], estimate["low"], estimate["high"]]
    assert all(f"{score:.3f}" in header for score in scores)
    assert f"{result['best']['model']} is the best of {result['work']['n_candidates']}" in header
    assert f"Expect ROC AUC {estimate['score']:.3f}" in header
    assert all(f"{c['rank']} {c['model']} {c['score']:.3f}" in page.text for c in result["ranking"])
    assert result["code"].split("\n")[-1] in page.text
    assert result["command_line"] in page.text
    assert f"scikit-learn {sklearn.__version__}" in page.text
    counts = pd.read_csv("r/predictions.csv").value_counts(["actual", "predicted"])
    assert {str(count) for count in counts} <= set(page.get_plot_labels("actual and predicted"))
    assert {"knn", "lda"} <= set(page.get_plot_labels("on each fold"))
    assert any("AUC" in label for label in page.get_plot_labels("false positive"))


def test_page_command_reproduces_run(run_cli, run_json, visits):
    first = run_json(f"{FAST_COMMAND} --seed 7 --param 'alpha=1, 2'")
    _, *arguments = shlex.split(first["command_line"])
    second = run_json(shlex.join([*arguments, "--out", "elsewhere"]))
    assert (second["seed"], second["ranking"]) == (7, first["ranking"])


def test_page_header_warnings(run_cli, visits):
    visits.assign(outcome=["a", "b", "b", "a"] * 30).to_csv("visits.csv", index=False)
    run_cli("tune visits.csv --drop day --model logistic --param l1_ratio=0.0,1.0 --cv 3 --out r "
        "--param solver=lbfgs")  # fmt: skip
    [failure], text = read_summary()["failures"], ParsedPage("r/report.html").text
    header, _, rest = text.partition("Leaderboard")
    assert f"{failure['count']} candidates failed" in header
    assert "better than the baseline" not in header
    assert rest.count(failure["cause"]) == 1


def test_compare_and_diagnose_pages(run_cli, visits):
    run_cli("compare visits.csv --target cost --model ridge,knn --cv 3 --out r", plots=True)
    page = ParsedPage("r/report.html")
    assert "ridge is the best of 2 models" in page.text
    assert {"ridge", "knn", "baseline"} <= set(page.get_plot_labels("with its interval"))
    command = "diagnose sklearn-iris --sample 30 --model lda,knn,ridge --cv 3 --out r"
    _, out, _ = run_cli(command, plots=True)
    page = ParsedPage("r/report.html")
    assert read_summary()["ranking"]["conclusion"] in page.text
    assert read_summary()["ranking"]["conclusion"] in " ".join(out.split())
    assert len(page.images) == 3


def test_page_shows_ensemble(run_cli, visits, monkeypatch):
    def run_fitting(*arguments):
        tuning, outputs = run_tuning(*arguments)
        members = [
            MemberSummary("lightgbm", {"num_leaves": 8}, 0.75, 0.8),
            MemberSummary("mlp", {}, 0.25, 0.7),
        ]
        fit_fields = {
            "ensemble_kind": "blend",
            "threshold": 0.31,
            "warnings": ["Few rows are ill."],
        }
        result = FitSummary(**vars(replace(tuning, search="auto")), ensemble=members, **fit_fields)
        leaderboard = outputs.pop("results.csv").assign(weight=0.0, seconds=lambda t: t.index + 1)
        return result, {**outputs, "leaderboard.csv": leaderboard}

    monkeypatch.setattr("foldwise._workflows.tuning.run_tuning", run_fitting)
    _, out, _ = run_cli(FAST_COMMAND, plots=True)
    page = ParsedPage("r/report.html")
    for output in (page.text, " ".join(out.split())):
        assert "from a blend of 2 models on new rows" in output
        assert "0.75 lightgbm 0.800 num_leaves=8" in output
        assert "probability of 0.31" in output
        assert "Few rows are ill." in output
        assert "foldwise predict r DATA --proba --out predictions.csv" in output
    assert "seconds" in page.get_plot_labels("against time")


@pytest.mark.parametrize("command", ["tune --model ridge --cv 2", "explore"])
def test_user_text_is_escaped(run_cli, visits, command):
    labels = {"ill": r"$\nosuch{$", "well": "</svg><b x=&"}
    names = ["<script>1</script>", "[red]{{7*7}}\u202e", '"><i>$y$']
    visits[["dose", "ward", "outcome"]].replace(labels).set_axis(names, axis=1).to_csv(
        "<u>.csv", index=False
    )
    code, out, _ = run_cli(f"{command} '<u>.csv' --out r", plots=True)
    [path] = Path("r").glob("*.html")
    page = ParsedPage(path)
    assert code == 0
    for output in (page.text, out):
        assert all(name.replace("\u202e", r"\u202e") in output for name in names)
    assert not page.tags & {"script", "i", "u"}
    assert set(labels.values()) <= set(page.get_plot_labels("rows by"))


def test_plot_failure_is_isolated(run_cli, visits, monkeypatch):
    monkeypatch.delenv("FOLDWISE_DEBUG")
    monkeypatch.setattr("foldwise.plot._prediction_errors.confusion_matrix", lambda *_, **__: 1 / 0)
    assert run_cli(FAST_COMMAND, plots=True).code == 0
    page = ParsedPage("r/report.html")
    assert "Confusion matrix could not be drawn (ZeroDivisionError" in page.text
    assert len(page.images) == 3


def test_page_failure_preserves_results(run_cli, visits, monkeypatch):
    run_cli(FAST_COMMAND)
    monkeypatch.delenv("FOLDWISE_DEBUG")
    monkeypatch.setattr(session, "render_report", lambda *_, **__: 1 / 0)
    code, out, err = run_cli(f"{FAST_COMMAND} --seed 2")
    assert (code, read_summary()["seed"], read_summary()["report"]) == (0, 2, None)
    assert "Expect" in out
    assert err.startswith("Warning: The results are saved, but report.html is not (ZeroDiv")
    assert not Path("r/report.html").exists()


def test_late_report_keeps_its_plots_and_holdout_score(run_cli, visits, monkeypatch):
    command = f"{FAST_COMMAND} --time 600 --holdout 0.2"
    run_cli(command, plots=True)
    expected_count = len(ParsedPage("r/report.html").images)
    expected_holdout = read_summary()["holdout"]

    def expire_deadline(*arguments):
        monkeypatch.setattr(session, "monotonic", lambda: time.monotonic() + 1000)
        return summarize_selection(*arguments)

    monkeypatch.setattr("foldwise._workflows.tuning.summarize_selection", expire_deadline)
    run_cli(command, plots=True)
    assert len(ParsedPage("r/report.html").images) == expected_count > 1
    assert read_summary()["holdout"] == expected_holdout
    assert expected_holdout["score"] is not None


def test_preload_preserves_warning_filters():
    program = """if True:
        import sys, time, warnings
        from foldwise._report import figures
        figures._PRELOAD_DELAY, entered = 0.1, []
        with figures.preload_matplotlib(True):
            enter = warnings.catch_warnings.__enter__
            warnings.catch_warnings.__enter__ = lambda self: entered.append(self) or enter(self)
            while "matplotlib.figure" not in sys.modules:
                time.sleep(0.01)
        print(len(entered), "matplotlib.backends.backend_svg" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60).split() == [
        b"0",
        b"True",
    ]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:p@ss@host/a.csv?sig=s%3D&v=2#k=s", "https://***@host/a.csv?sig=***&v=***"),
        ("HTTP://host/get?who=me@home&key=s", "HTTP://host/get?who=***&key=***"),
        ("https://host/a.csv?c2VjcmV0==", "https://host/a.csv?***"),
        ("--scheduler=tls://me:s@host:8786", "--scheduler=tls://***@host:8786"),
        ("https://host/@me/a.csv", "https://host/@me/a.csv"),
        ("what?@#.csv", "what?@#.csv"),
    ],
)
def test_url_secrets_redacted(url, expected):
    assert redact_url(url) == expected
    assert shlex.split(format_command_line(["tune", url]))[-1] == expected


@pytest.mark.parametrize("command", ["tune --model ridge --cv 2", "explore"])
def test_outputs_contain_no_secrets(run_cli, visits, monkeypatch, command):
    monkeypatch.setattr("foldwise.tables._sources.download_file", lambda *_: Path("visits.csv"))
    code, out, _ = run_cli(f"{command} https://me:hunter2@example.invalid/get?token=hunter2")
    [directory] = Path("foldwise-runs").iterdir()
    assert code == 0
    assert "hunter2" not in out + directory.name
    assert [file.name for file in directory.iterdir() if b"hunter2" in file.read_bytes()] == []


def test_summary_without_report_fields(run_cli, run_json, visits):
    result = run_json(FAST_COMMAND)
    old = {k: v for k, v in result.items() if k not in ("command_line", "versions", "report")}
    RunDirectory(Path("r")).replace_outputs({"summary.json": json.dumps(old)})
    assert run_json("status r")["best"] == result["best"]
    assert run_json(FAST_COMMAND)["work"]["n_fits"] == 0


def test_page_roc_curve_and_associations(run_cli, visits):
    assert (
        run_cli("tune visits.csv --model ridge --param alpha=1 --cv 3x2 --out r", plots=True).code
        == 0
    )
    page = Path("r/report.html").read_text()
    assert "ROC curve" in page
    assert "could not be drawn" not in page
    assert "dose" in page.partition("Feature associations")[2].partition("</section>")[0]
    assert not Path("r", ROC_SCORES).exists()
