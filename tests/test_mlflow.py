"""Compares the runs that MLflow's autologging records with those for scikit-learn."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

# Autologging patches scikit-learn permanently, so this runs in its own process.
SCRIPT = """
import json, pathlib
import mlflow
from sklearn import model_selection
from sklearn.datasets import load_iris
from sklearn.tree import DecisionTreeClassifier
import foldwise as fw

def list_runs(name, function):
    experiment = mlflow.set_experiment(name)
    function()
    runs = mlflow.search_runs([experiment.experiment_id], output_format="list")
    return sorted(
        [
            "mlflow.parentRunId" in run.data.tags,
            run.data.params.get("best_max_depth") or run.data.params["max_depth"],
            run.data.metrics.get("best_cv_score") or run.data.metrics["mean_test_score"],
        ]
        for run in runs
    )

def fit_search(library):
    library.GridSearchCV(tree, {"max_depth": [1, 2]}, scoring=score_tree).fit(X, y)

def score_tree(tree, X, y):
    return tree.score(X, y)

mlflow.set_tracking_uri(pathlib.Path("runs").resolve().as_uri())
mlflow.sklearn.autolog(log_models=False, log_datasets=False)
(X, y), tree = load_iris(return_X_y=True), DecisionTreeClassifier(random_state=0)
runs = {
    "sklearn": list_runs("sklearn", lambda: fit_search(model_selection)),
    "foldwise": list_runs("foldwise", lambda: fit_search(fw)),
    "function": list_runs("function", lambda: fw.cross_val_score(tree, X, y, scoring=score_tree)),
}
fw.accel.install()
runs["accel"] = list_runs("accel", lambda: fit_search(model_selection))
print(json.dumps(runs))
"""


@pytest.mark.skipif(not find_spec("mlflow"), reason="requires MLflow")
def test_search_logs_same_runs_as_sklearn(tmp_path):
    settings = {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
    output = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=os.environ | settings
    )
    runs = json.loads(output.splitlines()[-1])
    assert [is_child for is_child, *_ in runs["sklearn"]] == [False, True, True]
    assert runs["foldwise"] == runs["accel"] == runs["sklearn"]
    assert runs["function"] == []
