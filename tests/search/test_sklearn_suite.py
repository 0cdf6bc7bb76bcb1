"""Runs scikit-learn's search tests on foldwise's classes."""

from tests.sklearn_suite import load_sklearn_tests

INAPPLICABLE = {
    "test_custom_run_search": "it expects every fitted attribute of GridSearchCV on a subclass of "
    "scikit-learn's base class too, and foldwise adds plan_ and failures_",
}

globals().update(load_sklearn_tests("test_search", INAPPLICABLE))
