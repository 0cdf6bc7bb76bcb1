"""Loads scikit-learn's installed test modules with foldwise's drop-in replacements patched in."""

from contextlib import ExitStack
from importlib import import_module
from unittest.mock import patch

import pytest
from sklearn import model_selection

import foldwise as fw

# Patched together, because one of scikit-learn's test modules imports the other.
DROP_INS = [name for name in fw.__all__ if name in model_selection.__all__]


def load_sklearn_tests(module, skip_reasons):
    """Return the tests and fixtures of `module` by name. `skip_reasons` is keyed by test name."""
    replacements = {name: getattr(fw, name) for name in DROP_INS}
    with ExitStack() as patches:
        for name, replacement in replacements.items():
            patches.enter_context(patch.object(model_selection, name, replacement))
        suite = import_module(f"sklearn.model_selection.tests.{module}")
    imported_names = replacements.keys() & vars(suite).keys()
    assert imported_names
    assert all(getattr(suite, name) is replacements[name] for name in imported_names)
    tests = {
        name: item
        for name, item in vars(suite).items()
        if name.startswith("test_") or "Fixture" in type(item).__name__
    }
    for name in skip_reasons.keys() & tests.keys():
        tests[name] = pytest.mark.skip(reason=skip_reasons[name])(tests[name])
    return {**tests, "global_random_seed": global_random_seed}


@pytest.fixture
def global_random_seed():
    return 42
