from pathlib import Path

import pytest

ERROR_CASES = {
    "tune": "Missing argument",
    "tunes visits.csv": "Did you mean 'tune'",
    "tune visits.csv --modle knn": "--model",
    "tune visits.csv --seed x": "--seed",
    "tune visits.csv --seed -1": "from 0",
    "tune visits.csv --jobs 0": "--jobs",
    "tune absent.csv": "no such file",
    "tune visits.csv --target outcom": "Did you mean 'outcome'",
    "tune visits.csv --model tree": "Use one of logistic",
    "tune visits.csv --model ridge --param alpah=1": "Did you mean alpha",
    "tune visits.csv --model ridge,knn --param depth=1": "None of ridge, knn",
    "tune visits.csv --model ridge --param knn.p=1": "Add it to --model",
    "tune visits.csv --model ridge --param alpha=1 --param alpha=2": "twice",
    "tune visits.csv --model svc --param kernel=round": "Got 'round'",
    "tune visits.csv --param C": "C=0.1,1,10",
    "tune visits.csv --param C=5..1": "lower bound first",
    "tune visits.csv --param C=log:0..1": "a positive range",
    "tune visits.csv --model svc --param C=0.1..1 --search grid": "--search bayes",
    "tune visits.csv --model knn --param p=1..9000 --param leaf_size=1..9000": "--search random",
    "tune visits.csv --search grid --trials 5": "Omit --trials",
    "tune visits.csv --cv 1": "two or more folds",
    "tune visits.csv --cv 40 --group patient": "30 groups",
    "tune visits.csv --cv 5x2 --order day": "Pass --cv 5",
    "tune visits.csv --order day --gap 39": "smaller --gap",
    "tune visits.csv --gap 1": "--order",
    "tune visits.csv --group outcome": "names the target",
    "tune visits.csv --holdout 20": "such as 0.2",
    "tune visits.csv --sample 5": "larger sample",
    "tune visits.csv --metric acuracy": "Did you mean accuracy",
    "tune visits.csv --metric rmse": "is not a classification metric",
    "tune visits.csv --metric f1 --positive dead": "'ill', 'well'",
    "tune visits.csv --metric log_loss --model ridge": "needs probabilities",
    "tune visits.csv --target dose --metric mean_gamma_deviance": "cannot score this target",
    "tune sklearn-iris --metric f1": "f1_macro",
    "tune visits.csv --time soon": "5m",
    "tune visits.csv --memory-limit lots": "2GB",
    "tune visits.csv --skip first": "line numbers",
    "tune visits.csv --out visits.csv": "is a file",
    "tune visits.csv --out .": "did not create",
    "compare visits.csv --model lasso": "for classification",
    "diagnose visits.csv --study bias": "folds, repeats, ranking",
    "status": "no run in",
    "status absent": "no run at",
    "status .": "not a run directory",
    "status visits.csv": "not a foldwise checkpoint",
}


@pytest.mark.parametrize(("command", "message"), ERROR_CASES.items())
def test_invalid_options(run_cli, visits, command, message):
    code, out, err = run_cli(command)
    assert (code, out) == (2, "")
    assert err.count("\n") == 1
    assert message in err
    assert [path.name for path in Path().iterdir()] == ["visits.csv"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--param solver=lbfgs", "positive=True"), ("--time 0.01", "Repeat the command")],
)
def test_run_without_result(run_cli, run_json, flags, message):
    code, out, err = run_cli(f"tune sklearn-iris --model ridge --cv 2 --json {flags}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert run_json("status")["state"] == "stopped"


def test_foreign_directory_is_unchanged(run_cli):
    Path("foreign").mkdir()
    Path("foreign/run.json").write_text('{"state": "foreign"}')
    assert run_cli("tune sklearn-iris --out foreign").code == 2
    assert [path.read_text() for path in Path("foreign").iterdir()] == ['{"state": "foreign"}']
