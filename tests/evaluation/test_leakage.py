"""Every inner and outer split of every study respects groups and time order."""

from typing import ClassVar

import numpy as np
import pytest
import sklearn
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw
from foldwise.errors import InputError
from foldwise.evaluation import _nested

N_SAMPLES = 96
ROWS = np.arange(N_SAMPLES)
X = ROWS[:, None].astype(float)
Y = np.random.default_rng(0).permutation(N_SAMPLES) % 2
SITES = np.array([f"site {n}" for n in np.random.default_rng(1).permutation(N_SAMPLES) // 6])
DAYS = ROWS // 5
GRID = {"shift": [0, 1]}


class SpyClassifier(ClassifierMixin, BaseEstimator):
    """Records its training and test rows. Its only feature is the row index."""

    splits: ClassVar[list] = []

    def __init__(self, shift=0):
        self.shift = shift

    def fit(self, X, y):
        self.classes_, self.rows_ = np.unique(y), X[:, 0].astype(int)
        return self

    def predict(self, X):
        self.splits.append((self.rows_, X[:, 0].astype(int)))
        return (X[:, 0].astype(int) // 3 + self.shift) % 2


@pytest.fixture
def recorded_splits():
    SpyClassifier.splits.clear()
    return SpyClassifier.splits


def assert_disjoint_groups(recorded_splits, groups, min_count):
    assert len(recorded_splits) >= min_count
    for train, test in recorded_splits:
        assert not set(groups[train]) & set(groups[test])


def assert_time_ordered(recorded_splits, gap, min_count):
    assert len(recorded_splits) >= min_count
    for train, test in recorded_splits:
        assert train.max() + gap < test.min()


SEARCHES = {
    "grid": lambda cv: fw.GridSearchCV(SpyClassifier(), GRID, cv=cv),
    "raced": lambda cv: fw.GridSearchCV(SpyClassifier(), GRID, cv=cv, race=True),
    "bayes": lambda cv: fw.BayesSearchCV(SpyClassifier(), GRID, 2, cv=cv, random_state=0),
    "sklearn": lambda cv: ms.RandomizedSearchCV(SpyClassifier(), GRID, n_iter=2, cv=cv),
    "halving": lambda cv: ms.HalvingGridSearchCV(
        SpyClassifier(), GRID, cv=cv, return_train_score=False
    ),
}
SPLITTERS = [
    5,
    ms.KFold(3, shuffle=True),
    ms.RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0),
    ms.ShuffleSplit(2, test_size=0.3),
    ms.LeaveOneOut(),
    ms.GroupKFold(4),
]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("kind", SEARCHES)
def test_groups_each_search(recorded_splits, kind, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        fw.nested_cross_validate(SEARCHES[kind](5), X, Y, cv=5, groups=SITES)
    assert_disjoint_groups(recorded_splits, SITES, 5 * 5 * 2)


@pytest.mark.parametrize("cv", SPLITTERS, ids=lambda cv: type(cv).__name__)
def test_groups_each_splitter(recorded_splits, cv):
    fw.nested_cross_validate(SEARCHES["grid"](cv), X, Y, cv=cv, groups=SITES)
    fw.honest_search(SEARCHES["grid"](cv), X, Y, groups=SITES)
    assert_disjoint_groups(recorded_splits, SITES, 12)


@pytest.mark.parametrize("kind", SEARCHES)
@pytest.mark.parametrize("declared_by", ["outer", "inner", "list"])
def test_time_order_inner_and_outer(recorded_splits, kind, declared_by):
    time_cv = ms.TimeSeriesSplit(3, gap=2)
    inner, outer = {
        "outer": (3, time_cv),
        "inner": (time_cv, 3),
        "list": (ms.KFold(3, shuffle=True), time_cv.split(X)),
    }[declared_by]
    fw.nested_cross_validate(SEARCHES[kind](inner), X, Y, cv=outer)
    assert_time_ordered(recorded_splits, 2, 3 * 3 * 2)


def test_time_order_predefined_splits(recorded_splits):
    splits = list(ms.TimeSeriesSplit(3, gap=1).split(X))
    result = fw.honest_search(SEARCHES["grid"](splits), X, Y, nested=3)
    assert result.estimate.method == "nested"
    assert_time_ordered(recorded_splits, 1, 3 * 3 * 2)


def test_groups_with_time_order(recorded_splits):
    fw.nested_cross_validate(SEARCHES["grid"](3), X, Y, cv=ms.TimeSeriesSplit(3), groups=DAYS)
    assert_disjoint_groups(recorded_splits, DAYS, 18)
    assert_time_ordered(recorded_splits, 0, 18)


def test_inner_splits_exclude_outer_test_rows(recorded_splits):
    outer = ms.KFold(4, shuffle=True, random_state=0)
    fw.nested_cross_validate(SEARCHES["grid"](3), X, Y, cv=outer, refit=False)
    used = {frozenset([*train, *test]) for train, test in recorded_splits}
    assert used == {frozenset(ROWS), *(frozenset(train) for train, _ in outer.split(X))}


MODELS = [SpyClassifier(0), SpyClassifier(1), SpyClassifier(2)]
STUDIES = {
    "compare": lambda **kwargs: fw.compare(MODELS, X, Y, **kwargs),
    "k": lambda **kwargs: fw.k_sensitivity(SpyClassifier(), X, Y, ks=[2, 5, 30], **kwargs),
    "correlation": lambda **kwargs: fw.harness_correlation(MODELS, X, Y, **kwargs),
    "cores": lambda **kwargs: fw.core_scaling(
        SpyClassifier(), X, Y, cores=[1], repeats=1, **kwargs
    ),
    "repeats": lambda **kwargs: fw.repeat_sensitivity(SpyClassifier(), X, Y, repeats=2, **kwargs),
}


@pytest.mark.parametrize("study", STUDIES)
def test_studies_groups(recorded_splits, study):
    STUDIES[study](groups=SITES)
    assert_disjoint_groups(recorded_splits, SITES, 10)


@pytest.mark.parametrize("study", [name for name in STUDIES if name != "repeats"])
def test_studies_time_order(recorded_splits, study):
    STUDIES[study](cv=ms.TimeSeriesSplit(4, gap=3))
    assert_time_ordered(recorded_splits, 3, 8)


def test_bias_variance_resamples_groups(recorded_splits):
    fw.bias_variance(SpyClassifier(), X, Y, X[:5], Y[:5], rounds=5, groups=SITES)
    assert len(recorded_splits) == 5
    for train, _ in recorded_splits:
        counts = np.bincount(train, minlength=N_SAMPLES)
        assert all(len(set(counts[group == SITES])) == 1 for group in set(SITES))
        assert counts.min() == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": list(ms.KFold(3).split(X)), "groups": SITES}, "both sides"),
        ({"groups": np.zeros(N_SAMPLES)}, "one group"),
        ({"groups": SITES[:-1]}, "groups must have shape"),
        ({"groups": np.where(ROWS < 2, np.nan, DAYS)}, "groups has 2 missing values"),
        ({"cv": ms.TimeSeriesSplit(3), "groups": ROWS % 2}, "either groups or time order"),
    ],
)
def test_invalid_groups(options, message):
    with pytest.raises(InputError, match=message):
        fw.nested_cross_validate(SEARCHES["grid"](3), X, Y, **options)


@pytest.mark.parametrize("kind", ["listed", "predefined", "unshuffled"])
@pytest.mark.parametrize("nested", ["auto", True, "compare"])
def test_outer_cv_respects_implicit_groups(kind, nested):
    rng, site = np.random.default_rng(0), np.arange(200) // 5
    features = rng.normal(size=(40, 3))[site] + rng.normal(scale=0.01, size=(200, 3))
    labels = rng.integers(2, size=40)[site]
    cv = {
        "listed": list(ms.GroupKFold(4).split(features, labels, site)),
        "predefined": ms.PredefinedSplit(site % 4),
        "unshuffled": ms.KFold(4),
    }[kind]
    if nested == "compare":
        result = fw.compare([KNeighborsClassifier(k) for k in (1, 3)], features, labels, cv=cv)
    else:
        search = fw.GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=cv)
        result = fw.honest_search(search, features, labels, nested=nested)
    if nested is True and kind != "unshuffled":
        assert fw.nested_cross_validate(search, features, labels).score < 0.7
    assert result.estimate.method == "nested"
    assert result.estimate.score < 0.7, "rows of one site on both sides would score 1"


def test_outer_cv_contiguous_and_unstratified(monkeypatch):
    rng, outer_cvs = np.random.default_rng(0), []
    features, labels = rng.normal(size=(100, 3)), np.arange(100) % 2
    original = _nested.run_outer_folds
    monkeypatch.setattr(
        _nested, "run_outer_folds", lambda *args: outer_cvs.append(args[2]) or original(*args)
    )
    search = fw.GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=5)
    assert fw.honest_search(search, features, labels, nested=True).estimate.method == "nested"
    tests = [test for _, test in outer_cvs[0].split()]
    assert [len(test) for test in tests] == [20] * 5
    assert len({labels[test].sum() for test in tests}) > 1
    for label in (0, 1):
        indices = np.concatenate([test[labels[test] == label] for test in tests])
        assert np.array_equal(indices, np.flatnonzero(labels == label))
