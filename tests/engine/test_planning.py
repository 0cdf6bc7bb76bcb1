import numpy as np
import pytest
from sklearn.datasets import make_multilabel_classification
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import foldwise as fw
from foldwise._engine import monitor
from foldwise._engine.cache import LRUCache
from foldwise._engine.indexing import make_splits
from foldwise._engine.protocol import Fallback, InexactRequiredError, Shortcut
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.keys import freeze_value
from foldwise.errors import InexactHint
from tests.estimators import (
    FaultInjectingClassifier,
    get_split_scores,
    make_binary_data,
    read_fit_log,
)
from tests.support import assert_same_search

X, y = make_binary_data()


def test_plan_matches_run_without_fitting(tmp_path):
    log = str(tmp_path / "log")
    pipeline = make_pipeline(StandardScaler(), RidgeClassifier())
    grid = [
        {"ridgeclassifier__alpha": [1, 2, 3, 1]},
        {"ridgeclassifier": [FaultInjectingClassifier(log=log)]},
    ]
    search = fw.GridSearchCV(pipeline, grid)
    plan = search.plan(X, y)
    assert not read_fit_log(log)
    assert (plan.n_requested, plan.n_fits, plan.n_steps) == (25, 10, 5)
    assert plan.candidates["ordinary fits"] == (4,)
    assert plan.candidates["equal candidates"] == (3,)
    assert plan == search.fit(X, y).plan_
    assert repr(plan).startswith("10 fits in place of scikit-learn's 25")


def test_subclass_uses_ordinary_fits():
    class RidgeSubclass(RidgeClassifier):
        pass

    assert fw.GridSearchCV(RidgeSubclass(), {"alpha": [1, 2]}).plan(X, y).served == {
        "ordinary fits": 10
    }


class FailingShortcut(Shortcut):
    name, supported_params = "unreliable", frozenset({"threshold", "pause"})

    def __init__(self, mode):
        self.mode = mode

    def get_group_key(self, model, context):
        if self.mode == "inexact":
            raise InexactRequiredError("it needs exact=False")

    def run(self, models, fold, context):
        if self.mode == "fallback":
            yield Fallback(range(len(models)), "unsupported data")
        if self.mode == "raise":
            raise ZeroDivisionError("oops")


@pytest.mark.parametrize(
    ("mode", "noise", "reason"),
    [
        ("fallback", 0.0, "unsupported data"),
        ("raise", 0.0, "it raised ZeroDivisionError: oops"),
        ("no output", 0.0, "it returned no result"),
        ("fallback", 1e-12, "it does not cover noise=1e-12"),
    ],
)
def test_shortcut_fallback(monkeypatch, mode, noise, reason):
    search = fw.GridSearchCV(FaultInjectingClassifier(noise=noise), {"threshold": [0, 1]})
    expected = get_split_scores(search.fit(X, y))
    monkeypatch.setattr(SklearnAdapter, "get_shortcuts", lambda *_: [FailingShortcut(mode)])
    np.testing.assert_array_equal(get_split_scores(search.fit(X, y)), expected)
    assert search.plan_.declined == (("unreliable", reason, (0, 1)),)


def test_inexact_hint_warns_once(monkeypatch):
    monkeypatch.setattr(SklearnAdapter, "get_shortcuts", lambda *_: [FailingShortcut("inexact")])
    monkeypatch.setattr(monitor.ProgressMonitor, "_has_hinted", False)
    for name in ("_DISPLAY_DELAY", "_ETA_WARMUP_SECONDS", "_MIN_HINT_SECONDS"):
        monkeypatch.setattr(monitor, name, 0)
    with pytest.warns(InexactHint) as records:
        [fw.cross_val_score(FaultInjectingClassifier(pause=0.001), X, y) for _ in range(2)]
    assert len(records) == 1


@pytest.mark.parametrize("progress", [True, "auto", False])
def test_progress_bar_output(monkeypatch, capsys, progress):
    monkeypatch.setattr(monitor, "_DISPLAY_DELAY", 0)
    fw.GridSearchCV(FaultInjectingClassifier(), {"threshold": [0, 1]}, progress=progress).fit(X, y)
    out, err = capsys.readouterr()
    assert out == ""
    assert all(part in err for part in ("1/10", "ETA", "best 0.")) == (progress is True)


def test_freeze_value_distinct_keys():
    values = [
        1,
        1.0,
        True,
        "1",
        [1],
        (1,),
        np.array([1]),
        {1: 1},
        FaultInjectingClassifier(1),
        FaultInjectingClassifier(1.0),
    ]
    assert len(set(map(freeze_value, values))) == len(values)
    assert freeze_value([np.nan, FaultInjectingClassifier(np.ones(2))]) == freeze_value(
        [float("nan"), FaultInjectingClassifier(np.ones(2))]
    )


def test_cache_capacity():
    cache, computed = LRUCache(capacity=2000), []
    for key in "abacad":
        cache.get(key, lambda key=key: computed.append(key) or np.zeros(100))
        assert cache.n_bytes <= 2000
    cache.get("large", lambda: np.zeros(1000))
    assert (computed, cache.n_bytes) == (list("abcd"), 1600)


def test_leave_one_out_implicit_train_indices():
    pairs = list(LeaveOneOut().split(X))
    splits = make_splits([*pairs, ([2, 1], [0])], len(X))
    assert [split.explicit_train is None for split in splits] == [True] * len(X) + [False]
    np.testing.assert_array_equal(splits[7].train, pairs[7][0])


def test_plan_preserves_cv_generator():
    search = fw.GridSearchCV(FaultInjectingClassifier(), {}, cv=LeaveOneOut().split(X))
    assert search.plan(X, y).n_requested == search.fit(X, y).n_splits_ == len(X)


@pytest.mark.filterwarnings("ignore")
def test_predict_failure_recorded(tmp_path):
    grid = {"n_neighbors": [3, 500]}
    search = fw.GridSearchCV(KNeighborsClassifier(), grid, checkpoint=tmp_path / "db")
    for _ in ("fitted", "resumed"):
        [(candidate, cause)] = search.fit(X, y).failures_.items()
        assert (candidate, "n_neighbors = 500" in cause) == (1, True)
    assert fw.read_results(tmp_path / "db")["error"][1] == cause


class StopImmediately:
    """A scikit-learn callback that stops a fit after its first iteration."""

    def setup(self, estimator, context):
        pass

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        pass

    def on_fit_task_end(self, estimator, context):
        return True


def test_nested_callbacks_prevent_merging(tmp_path):
    class Callback(StopImmediately, pytest.importorskip("sklearn.callback").FitCallback):
        pass

    inner = [LogisticRegression(solver="lbfgs") for _ in range(2)]
    inner[1].set_callbacks(Callback())
    model, grid = BaggingClassifier(n_estimators=2, random_state=0), {"estimator": inner}
    options = {"cv": 3, "scoring": "neg_log_loss"}
    expected = get_split_scores(assert_same_search(model, grid, X, y, **options))
    assert (expected[0] != expected[1]).all()
    search = fw.GridSearchCV(model, grid, checkpoint=tmp_path / "run.db", **options)
    np.testing.assert_array_equal(get_split_scores(search.fit(X, y).fit(X, y)), expected)


@pytest.mark.parametrize("n_labels", [1, 3])
@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (KNeighborsClassifier(), {"n_neighbors": [1, 3]}),
        (RandomForestClassifier(), {"n_estimators": [2, 4]}),
    ],
)
@pytest.mark.filterwarnings("ignore:A column-vector y")
def test_plan_for_several_labels_equals_executed_plan(estimator, grid, n_labels):
    X, Y = make_multilabel_classification(40, 4, n_classes=n_labels, random_state=0)
    search = fw.GridSearchCV(estimator, grid, cv=2, refit=False)
    plan, executed = search.plan(X, Y), search.fit(X, Y).plan_
    assert (plan.n_fits, plan.served) == (executed.n_fits, executed.served)
