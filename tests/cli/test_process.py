"""The CLI as a subprocess: imports, status, interruption and resuming."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier

import foldwise as fw
from foldwise._workflows.status import read_progress

SLOW_COMMAND = (
    "tune sklearn-diabetes --model ridge --param solver=sparse_cg --param alpha=1..8 --cv 10x8"
)


def test_help_skips_numerical_imports():
    program = (
        "import sys; from foldwise.cli import main; "
        "names = 'tune fit predict compare diagnose explore'.split(); "
        "[main([*c, '--help']) for c in ([], *zip(names))]; "
        "sys.exit(sorted({'numpy', 'pandas', 'sklearn'} & set(sys.modules)) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert "--fit-timeout" in process.stdout


def test_predict_skips_search_imports():
    program = (
        "import sys, foldwise.cli, foldwise._workflows.prediction; "
        "sys.exit(sorted({'foldwise.catalogue', 'foldwise.search'} & set(sys.modules)) or 0)"
    )
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize("signal_name", ["SIGINT", "SIGKILL"])
def test_resume_after_signal(run_json, signal_name):
    command = f"{SLOW_COMMAND} --out run"
    argv = [sys.executable, "-m", "foldwise", *command.split(), "--jobs", "1", "--json"]
    with subprocess.Popen(
        argv,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background jobs inherit an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not (Path("run/run.json").exists() and (progress := read_progress(Path("run"))).best):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(getattr(signal, signal_name))
        out, err = process.communicate()
    assert (progress.state, progress.best.model, progress.total) == ("running", "ridge", 640)
    assert progress.best.score > 0
    assert set(progress.best.params) == {"alpha", "solver"}
    if signal_name == "SIGINT":
        assert (process.returncode, out) == (130, "")
        assert err == "Stopped. Repeat the command to resume from run.\n"
    assert run_json("status run")["state"] == "stopped"
    resumed, uninterrupted = run_json(command), run_json(SLOW_COMMAND)
    assert 0 < resumed["work"]["n_resumed"] < 640
    assert (resumed["ranking"], resumed["estimate"]) == (
        uninterrupted["ranking"],
        uninterrupted["estimate"],
    )


def test_status_of_python_checkpoint(run_json):
    grid = {"alpha": [1e4, 1.0]}
    search = fw.GridSearchCV(RidgeClassifier(), grid, checkpoint="search.sqlite")
    search.fit(*load_iris(return_X_y=True))
    result = run_json("status search.sqlite")
    assert (result["state"], result["done"], result["total"]) == ("finished", 10, 10)
    assert result["best"]["params"] == search.best_params_
    assert result["best"]["score"] == pytest.approx(search.best_score_)
