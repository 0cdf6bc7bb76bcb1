"""Every input of a fit is part of its checkpoint key."""

import re
from pathlib import PurePosixPath, PureWindowsPath
from types import ModuleType

import numpy as np
import pytest
from joblib import parallel_config
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import foldwise as fw
from foldwise._engine.checkpoint.fingerprint import compute_fingerprint, fingerprint_candidate
from foldwise._engine.checkpoint.store import format_sqlite_uri

X = np.arange(1.0, 13.0)[:, None]

# Each program defines `step`, whose behavior depends on VALUE.
PROGRAMS = {
    "assigned to an item": "LIMIT = VALUE\ndef step(X, mask): X[mask] = LIMIT",
    "reassigned global": "count = VALUE\ndef step():\n global count\n count += 1\n return count",
    "appended list": "items = [VALUE]\ndef step():\n items.append(0)\n return items[0]",
    "dictionary entry": "state = {'k': VALUE}\ndef step(): state['k'] += 1",
    "helper's default": "def helper(k=VALUE): return k\ndef step(): return helper()",
    "closure": "def make(k):\n def f():\n  nonlocal k\n  k += 1\n return f\nstep = make(VALUE)",
    "function attribute": "def step(): return step.k\nstep.k = VALUE",
    "class attribute": "class step:\n k = VALUE\n def fit(self): step.k += 1",
    "dunder class attribute": "class step: __k__ = VALUE",
    "dynamic class": "import abc\nstep = abc.ABCMeta('C', (), {'fit': lambda self: VALUE})",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass step: k: int = VALUE",
    "enumeration": "import enum\nclass step(enum.Enum): k = VALUE",
    "module attribute": "config.k = VALUE\ndef step(name): return getattr(config, name)",
    "bound builtin": "step = {'k': VALUE}.get",
    "read-only mapping": "import types\nstep = types.MappingProxyType({'k': VALUE})",
    "wraps": "import functools, math\n@functools.wraps(math.log)\ndef step(): return VALUE",
    "wrapped partial": "import functools as f\nstep = f.update_wrapper(f.partial(pow, VALUE), pow)",
    "cached helper": "import functools\n@functools.cache\ndef step(): return VALUE",
    "environment": "import os\nos.environ['SCALE'] = str(VALUE)\nstep = lambda: os.getenv('SCALE')",
}


def run_program(source, value):
    namespace = {"__name__": "__main__", "VALUE": value, "config": ModuleType("user_config")}
    exec(source, namespace)
    return namespace["step"]


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_fingerprint_tracks_referenced_value(source, monkeypatch):
    monkeypatch.setenv("SCALE", "")
    first, repeated, changed = (
        compute_fingerprint(run_program(source, value)) for value in (1, 1, 2)
    )
    assert first == repeated != changed


@pytest.mark.parametrize(
    "source",
    [
        "def step(name): return globals()[name]",
        "def step(): return eval('VALUE')",
        "import sys\ndef step(): return sys.modules[__name__].VALUE",
        "rows = (row for row in [VALUE])\ndef step(): return next(rows)",
    ],
)
def test_uninspectable_input_never_matches(source):
    step = run_program(source, 1)
    assert compute_fingerprint(step) != compute_fingerprint(step)


@pytest.mark.parametrize(
    "make_value",
    [
        lambda k: [np.log1p, np.sqrt][k],
        lambda k: re.compile("ab"[k]),
        lambda k: np.ma.array([1, 2], mask=[k, 0]),
        lambda k: FrozenEstimator(StandardScaler().fit(X + k)),
        lambda k: StandardScaler().fit(X + k).transform,
    ],
    ids=["ufunc", "pattern", "mask", "frozen estimator", "method of a fitted estimator"],
)
def test_parameter_values_are_distinguished(make_value):
    first, repeated, changed = (
        fingerprint_candidate("", FunctionTransformer(make_value(k))) for k in (0, 0, 1)
    )
    assert first == repeated != changed


def test_fitted_state_that_clone_discards_is_ignored():
    pipeline = make_pipeline(StandardScaler(), LinearRegression(n_jobs=2)).fit(X, X)
    unfitted = clone(pipeline).set_params(linearregression__n_jobs=None)
    assert fingerprint_candidate("", pipeline) == fingerprint_candidate("", unfitted)


class ParameterSum(BaseEstimator):
    limit_params = ("progress",)

    def __init__(self, n_jobs=0, progress=0, checkpoint=0, scheduler=0):
        self.n_jobs, self.progress = n_jobs, progress
        self.checkpoint, self.scheduler = checkpoint, scheduler

    def fit(self, X, y=None):
        return self

    def score(self, X, y=None):
        return sum(self.get_params().values())


@pytest.mark.parametrize("name", ["n_jobs", "progress", "checkpoint", "scheduler"])
def test_key_includes_reserved_user_parameter(name, tmp_path):
    search = fw.GridSearchCV(ParameterSum(), {name: [2, 3]}, cv=2, checkpoint=tmp_path / "run.db")
    for resumed_count in (0, 4):
        assert search.fit(X).cv_results_["mean_test_score"].tolist() == [2, 3]
        assert search.plan_.served.get("checkpoint", 0) == resumed_count


def test_parallel_search_keeps_user_n_jobs():
    with parallel_config(backend="threading"):
        search = fw.GridSearchCV(ParameterSum(), {"n_jobs": [2, 3]}, cv=2, n_jobs=2).fit(X)
    assert search.cv_results_["mean_test_score"].tolist() == [2, 3]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\server\share\a b.db"), "file:////server/share/a%20b.db?mode=ro"),
        (PureWindowsPath(r"C:\runs\a.db"), "file:///C:/runs/a.db?mode=ro"),
        (PurePosixPath("/runs/#1?%.db"), "file:///runs/%231%3F%25.db?mode=ro"),
    ],
)
def test_sqlite_uri_has_an_empty_authority(path, expected):
    assert format_sqlite_uri(path, "mode=ro") == expected
