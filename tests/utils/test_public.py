"""Public objects have a public `__module__`, so pickles do not depend on the internal layout."""

import inspect
import pickle
import re
from importlib import import_module

import pytest
from sklearn.datasets import load_iris
from sklearn.neighbors import KNeighborsClassifier

import foldwise as fw
from foldwise._utils.keys import get_type_name
from scripts import reference

DOCUMENTED_NAMES = {
    "foldwise.auto.saving": ["read_recipe"],
    "foldwise.catalogue": ["build_recipe", "to_python"],
    "foldwise.evaluation.studies": ["default_suite", "over_all_classes"],
    "foldwise.tables": ["Problem", "Schema", "Table", "TableWarning", "load_table", "make_problem"],
}


@pytest.mark.parametrize(
    "module_name",
    ["foldwise", "foldwise.datasets", "foldwise.errors", "foldwise.plot", *DOCUMENTED_NAMES],
)
def test_public_objects_pickle_by_public_name(module_name):
    module = import_module(module_name)
    for name in DOCUMENTED_NAMES.get(module_name) or reference.get_public_objects(module):
        obj = getattr(module, name)
        assert (obj.__module__, obj.__qualname__) == (module_name, name)
        assert pickle.loads(pickle.dumps(obj)) is obj


def test_result_classes_pickle_by_public_name():
    for name, cls in reference.get_result_classes().items():
        assert (cls.__module__, cls.__qualname__) == ("foldwise", name)
        assert pickle.loads(pickle.dumps(cls)) is cls


def test_fitted_search_pickle_has_no_private_module():
    X, y = load_iris(return_X_y=True)
    grid = {"n_neighbors": [1, 5], "metric": ["euclidean", "nan_euclidean"]}
    search = fw.GridSearchCV(KNeighborsClassifier(), grid, cv=2).fit(X, y)
    assert search.plan_.declined
    payload = pickle.dumps(search, protocol=2)
    assert set(re.findall(rb"c(foldwise[\w.]*)\n", payload)) == {b"foldwise"}
    assert pickle.loads(payload).plan_ == search.plan_
    assert get_type_name(search) == "foldwise.GridSearchCV"


def test_getsource_finds_functions_and_methods():
    assert "def cross_validate(" in inspect.getsource(fw.cross_validate)
    assert "def predict_proba(" in inspect.getsource(fw.AutoClassifier.predict_proba)
