import resource
import shutil
import signal
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

import foldwise as fw
from foldwise._engine.checkpoint import session
from foldwise._engine.checkpoint.fingerprint import compute_fingerprint
from foldwise._engine.checkpoint.reader import read_status
from foldwise._engine.checkpoint.store import CheckpointStore
from foldwise.errors import CheckpointError
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
    wait_until,
)

X, y = make_binary_data()
GRID = {"threshold": [0.0, 0.5]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd #name?.db"


def count_resumed(search):
    return search.plan_.served.get("checkpoint", 0)


def test_resume_extended_grid(path):
    fw.GridSearchCV(SVC(), {"C": [1], "degree": [3]}, checkpoint=path).fit(X, y)
    grid = {"C": [1, 2], "degree": [2, 3]}
    wider = fw.GridSearchCV(SVC(), grid, checkpoint=path, n_jobs=2).fit(X, y)
    assert (count_resumed(wider), wider.plan_.n_fits) == (5, 5)
    reference = fw.GridSearchCV(SVC(), grid).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(wider), get_split_scores(reference))
    assert fw.read_results(path)["n_done"].tolist() == [5] * 4


def test_resume_unseeded_search(path):
    def run_search(**options):
        model, distributions = FaultInjectingClassifier(noise=1.0), {"threshold": stats.norm()}
        return fw.RandomizedSearchCV(
            model, distributions, cv=KFold(3, shuffle=True), **options
        ).fit(X, y)

    np.random.seed(0)
    reference = run_search()
    np.random.seed(0)
    run_search(checkpoint=path)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM results WHERE result < '8'")
    resumed = run_search(checkpoint=path)
    assert 0 < count_resumed(resumed) < 30
    assert resumed.cv_results_["params"] == reference.cv_results_["params"]
    np.testing.assert_array_equal(get_split_scores(resumed), get_split_scores(reference))
    assert resumed.best_estimator_.threshold_ == reference.best_estimator_.threshold_


def test_resume_warm_started_path(path):
    grid, options = {"C": np.logspace(-2, 2, 9)}, {"exact": False, "scoring": "neg_log_loss"}
    first = fw.GridSearchCV(LogisticRegression(), grid, checkpoint=path, **options).fit(X, y)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM results WHERE result < '8'")
    resumed = fw.GridSearchCV(LogisticRegression(), grid, checkpoint=path, **options).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(resumed), get_split_scores(first))


@pytest.mark.parametrize(
    "change",
    [
        {"X": X + np.eye(*X.shape) * 1e-9},
        {"y": 1 - y},
        {"cv": KFold(5, shuffle=True, random_state=1)},
        {"scoring": make_scorer(fbeta_score, beta=2)},
        {"estimator": RidgeClassifier(fit_intercept=False)},
        {"sample_weight": np.arange(60.0)},
        {"exact": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_changed_argument_invalidates_results(path, change):
    def run_search(X=X, y=y, estimator=None, sample_weight=None, **options):
        options = {"cv": KFold(5), "scoring": make_scorer(fbeta_score, beta=1), **options}
        model = estimator or RidgeClassifier()
        grid_search = fw.GridSearchCV(model, {"alpha": [1]}, checkpoint=path, **options)
        return grid_search.fit(X, y, sample_weight=sample_weight)

    assert [count_resumed(run_search(**overrides)) for overrides in ({}, change, {})] == [0, 0, 5]


def test_library_version_invalidates_results(path, monkeypatch):
    fw.GridSearchCV(FaultInjectingClassifier(), GRID, checkpoint=path).fit(X, y)
    monkeypatch.setattr(session.sklearn, "__version__", "0.1")
    assert (
        count_resumed(fw.GridSearchCV(FaultInjectingClassifier(), GRID, checkpoint=path).fit(X, y))
        == 0
    )


NOTEBOOK = """
from sklearn.base import BaseEstimator, TransformerMixin
SHIFT = {shift}
def helper(X):
    return X * {scale}
class UserTransformer(TransformerMixin, BaseEstimator):
    power = {power}
    def fit(self, X, y=None):
        return self
    def transform(self, X):
        return [helper(row) ** self.power + SHIFT for row in X]
"""


@pytest.mark.parametrize("edit", [{"shift": 1}, {"scale": 2}, {"power": 3}])
def test_edited_code_invalidates_results(path, edit):
    def run_search(namespace):
        pipeline = make_pipeline(namespace["UserTransformer"](), RidgeClassifier())
        return count_resumed(fw.GridSearchCV(pipeline, {}, checkpoint=path).fit(X, y))

    def run_cell(**values):
        namespace = {"__name__": "__main__"}
        exec(NOTEBOOK.format(**{"shift": 0, "scale": 1, "power": 1, **values}), namespace)
        return namespace

    first = run_cell()
    namespaces = [first, first, run_cell(), run_cell(**edit)]
    assert [run_search(namespace) for namespace in namespaces] == [0, 5, 5, 0]


def test_fingerprint_depends_on_content():
    def make_values(letter):
        frame = pd.DataFrame(
            {"a": [1.0, 2.0], "b": ["x", letter], "c": pd.Categorical(["u", letter])}
        )
        number = ord(letter)
        return [
            frame,
            sparse.csr_array(np.eye(2) * number),
            ["text"] * 20 + [letter],
            {"x", "y", letter},
            FunctionTransformer(lambda X: X + number),
            np.random.RandomState(number),
            (threading.Lock(), letter),
        ]

    for first, repeated, changed in zip(
        make_values("p"), make_values("p"), make_values("q"), strict=True
    ):
        assert (
            compute_fingerprint(first)
            == compute_fingerprint(repeated)
            != compute_fingerprint(changed)
        )
    assert (
        len(
            {
                compute_fingerprint(1),
                compute_fingerprint(1.0),
                compute_fingerprint(True),
                compute_fingerprint("1"),
            }
        )
        == 4
    )


def test_checkpoint_shared_in_nested_cv(path, tmp_path):
    log = str(tmp_path / "log")
    search = fw.GridSearchCV(FaultInjectingClassifier(log=log), GRID, cv=3, checkpoint=path)
    first = fw.cross_val_score(search, X, y, cv=4, n_jobs=2)
    n_fits = len(read_fit_log(log))
    np.testing.assert_array_equal(fw.cross_val_score(search, X, y, cv=4), first)
    assert len(read_fit_log(log)) == n_fits + 4, "only the refits are repeated"
    assert fw.read_results(path)["run"].nunique() == 4


def test_resume_object_dtype_predictions(path, tmp_path):
    model, labels = (
        FaultInjectingClassifier(log=str(tmp_path / "log")),
        np.array(["no", "yes"], dtype=object)[y],
    )
    first, resumed = (fw.cross_val_predict(model, X, labels, checkpoint=path) for _ in range(2))
    np.testing.assert_array_equal(first, resumed, strict=True)
    assert len(read_fit_log(model.log)) == 5


def test_killed_fit_retried_if_limits_change(path):
    def run_search(fit_timeout):
        model = FaultInjectingClassifier()
        options = {"cv": 2, "fit_timeout": fit_timeout, "checkpoint": path, "refit": False}
        return fw.GridSearchCV(model, {"pause": [0, 1]}, error_score=0, **options).fit(X, y)

    with pytest.warns(match="fit_timeout"):
        assert [count_resumed(run_search(0.5)) for _ in range(2)] == [0, 4]
    assert run_search(60).failures_ == {}


SEARCH_SCRIPT = """
import sys
import foldwise as fw
from tests.estimators import FaultInjectingClassifier, make_binary_data
model = FaultInjectingClassifier(log="log", pause=0.02, noise=0.3)
grid = {"threshold": list(range(-9, 9))}
import numpy as np; np.random.seed(0)
fw.GridSearchCV(model, grid, checkpoint="run.db").fit(*make_binary_data())
"""


def test_resume_after_sigkill(start_script, tmp_path, monkeypatch):
    process, path = start_script(SEARCH_SCRIPT), tmp_path / "run.db"
    wait_until(lambda: len(read_fit_log(tmp_path / "log")) > 12)
    process.send_signal(signal.SIGSTOP)
    process.kill()
    process.wait()
    [status] = read_status(path)
    assert (status.state, status.total) == ("stopped", 90)
    monkeypatch.chdir(tmp_path)
    model, grid = (
        FaultInjectingClassifier(log="log", pause=0.02, noise=0.3),
        {"threshold": list(range(-9, 9))},
    )
    resumed = fw.GridSearchCV(model, grid, checkpoint=path).fit(X, y)
    assert 12 <= count_resumed(resumed) == status.done
    np.random.seed(0)
    reference = fw.GridSearchCV(FaultInjectingClassifier(noise=0.3), grid).fit(X, y)
    np.testing.assert_array_equal(get_split_scores(resumed), get_split_scores(reference))


def test_read_results_while_running(path):
    handle = fw.GridSearchCV(
        FaultInjectingClassifier(), {"act": [None, "hang"]}, checkpoint=path
    ).start(X, y)
    wait_until(lambda: handle.progress.done == 5 and read_status(path)[0].done == 5)
    running, [status] = fw.read_results(path), read_status(path)
    search = handle.cancel()
    assert (status.state, read_status(path)[0].state) == ("running", "stopped")
    assert running["n_done"].tolist() == [5, 0]
    assert running["rank"].tolist() == [1, pd.NA]
    assert running["mean_test_score"][0] == search.cv_results_["mean_test_score"][0]


def write_other_database(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE results (mine)")


def make_corrupt_writer(corrupt):
    def write_file(path):
        fw.GridSearchCV(FaultInjectingClassifier(), GRID, checkpoint=path).fit(X, y)
        path.write_bytes(corrupt(path.read_bytes()))

    return write_file


@pytest.mark.parametrize(
    ("write_file", "message"),
    [
        (lambda path: path.write_text("a,b\n1,2\n" * 200), "not a foldwise checkpoint"),
        (lambda path: path.write_text("x"), "not a foldwise checkpoint"),
        (write_other_database, "not a foldwise checkpoint"),
        (make_corrupt_writer(lambda data: data[: len(data) // 2]), "damaged"),
        (
            make_corrupt_writer(
                lambda data: data.replace(b'"test", null, 0.', b'"test", null, 9.')
            ),
            "damaged",
        ),
        (make_corrupt_writer(lambda data: data[:63] + b"\x09" + data[64:]), "format 9"),
    ],
)
def test_invalid_file_rejected_unmodified(path, write_file, message):
    write_file(path)
    original = path.read_bytes()
    with pytest.raises(CheckpointError, match=message):
        fw.GridSearchCV(FaultInjectingClassifier(), GRID, checkpoint=path).fit(X, y)
    with pytest.raises(CheckpointError, match=message):
        fw.read_results(path)
    assert path.read_bytes() == original


def test_full_disk_keeps_results(path):
    search = fw.GridSearchCV(
        FaultInjectingClassifier(), {"threshold": np.arange(50) / 50}, checkpoint=path
    )
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, hard))
    try:
        with pytest.raises(CheckpointError, match="disk may be full"):
            search.fit(X, y)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    n_finished = np.isfinite(get_split_scores(search)).sum()
    assert 0 < n_finished - 1 == count_resumed(search.fit(X, y))


@pytest.mark.parametrize("options", [{"fit_timeout": 300}, {"n_jobs": 2}])
@pytest.mark.parametrize(
    "body",
    [
        "return mine.features.pick(X)",
        "from mine.features import pick; return pick(X)",
        "mine.features.STATE['rows'] = len(X); return X[:, [mine.features.STATE['column']]]",
    ],
)
def test_reloaded_module_uses_new_code(path, monkeypatch, options, body):
    source = "STATE = {{'column': {0}}}\ndef pick(X):\n    return X[:, [{0}]]\n"
    module = path.parent / "mine" / "features.py"
    module.parent.mkdir()
    monkeypatch.syspath_prepend(path.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for column in ("1", "0 + 0"):
        module.write_text(source.format(column))
        for name in ("mine", "mine.features"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        namespace = {"__name__": "__main__"}
        exec(f"import mine.features\ndef step(X):\n    {body}", namespace)
        model = make_pipeline(FunctionTransformer(namespace["step"]), FaultInjectingClassifier())
        scores = fw.cross_val_score(model, X, y, checkpoint=path, **options)
        np.testing.assert_array_equal(scores, fw.cross_val_score(model, X, y))
    del sys.modules["mine"], sys.modules["mine.features"]


def test_transient_failure_retried(path):
    def scale_by_file(X, file):
        return X * float(file.read_text())

    file = path.with_name("factor")
    model = make_pipeline(
        FunctionTransformer(scale_by_file, kw_args={"file": file}), FaultInjectingClassifier()
    )
    with pytest.raises(ValueError, match="FileNotFoundError"):
        fw.cross_val_score(model, X, y, checkpoint=path)
    file.write_text("2")
    assert np.isfinite(fw.cross_val_score(model, X, y, checkpoint=path)).all()


def test_fingerprint_global_series():
    def make_step(shift):
        namespace = {"__name__": "__main__", "SHIFT": pd.Series([shift])}
        exec("def step(X):\n    return SHIFT.add(X)", namespace)
        return namespace["step"]

    assert (
        compute_fingerprint(make_step(1))
        == compute_fingerprint(make_step(1))
        != compute_fingerprint(make_step(2))
    )


def test_read_format_1(path):
    """The file has a two-metric search with a failed candidate, and a run with predictions."""
    shutil.copy(Path(__file__).with_name("format-1.sqlite"), path)
    results = fw.read_results(path)
    assert results[["run", "n_done"]].to_numpy().tolist() == [[0, 3]] * 3 + [[1, 3]]
    assert results["rank"].tolist() == [1, 2, pd.NA, pd.NA]
    assert results["params"].tolist() == [{"alpha": 1}, {"alpha": 1e4}, {"alpha": -1}, {}]
    assert "InvalidParameterError" in results["error"][2]
    iris = load_iris(return_X_y=True)
    for index, alpha in enumerate([1, 1e4]):
        scores = cross_val_score(RidgeClassifier(alpha), *iris, cv=3, scoring="f1_macro")
        assert results["mean_test_f1_macro"][index] == pytest.approx(scores.mean())
    with closing(CheckpointStore(path, write=False)) as store:
        stored = store.read("SELECT value FROM results UNION ALL SELECT value FROM draws")
        arrays = [store.unpack_record(value)[1] for (value,) in stored]
    assert sum(len(record.get("predict_proba", ())) for record in arrays) == 150
    fw.GridSearchCV(FaultInjectingClassifier(), GRID, checkpoint=path).fit(X, y)
    assert fw.read_results(path)["n_done"].tolist() == [3] * 4 + [5] * 2
