"""Runs scikit-learn's tests of its cross-validation functions against foldwise's."""

from tests.sklearn_suite import load_sklearn_tests

globals().update(load_sklearn_tests("test_validation", skip_reasons={}))
