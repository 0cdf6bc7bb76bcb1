"""Helpers that compare a compiled fit with scikit-learn's."""

import warnings

import numpy as np
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.tree import BaseDecisionTree

from foldwise._shortcuts.compiled_fit import fit_estimator
from foldwise._shortcuts.ensemble.compiled import fitted_trees


def assert_same_state(actual, expected):
    assert type(actual) is type(expected)
    module = type(expected).__module__
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_same_state([actual[name] for name in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_same_state(*pair)
    elif isinstance(expected, np.ndarray) and expected.dtype == object:
        assert_same_state(actual.tolist(), expected.tolist())
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, np.random.RandomState) or type(expected).__name__ == "Tree":
        assert_same_state(actual.__getstate__(), expected.__getstate__())
    elif type(expected).__name__.startswith("Cy"):  # a compiled loss function
        assert getattr(actual, "delta", None) == getattr(expected, "delta", None)
    elif isinstance(expected, BaseEstimator) or module.startswith("sklearn._loss"):
        assert_same_state(vars(actual), vars(expected))
    else:
        np.testing.assert_equal(actual, expected)


def count_ordinary_trees(function):
    """Return the result of `function`, and the number of trees that scikit-learn grew for it.

    A first call runs the equivalence checks. Trees that may not split are not counted.
    """
    function()
    min_sizes, original_fit = [], BaseDecisionTree._fit

    def fit_tree(self, *args, **kwargs):
        min_sizes.append(self.min_samples_split)
        return original_fit(self, *args, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BaseDecisionTree, "_fit", fit_tree)
        result = function()
    return result, len(min_sizes) - min_sizes.count(fitted_trees.ROOT_ONLY["min_samples_split"])


def assert_same_fit(model, X, y, sample_weight=None):
    """Assert that compiled code fits `model`, with scikit-learn's attributes and warnings."""
    with warnings.catch_warnings(record=True, action="always") as expected_warnings:
        expected = clone(model).fit(X, y, sample_weight=sample_weight)
    with (
        pytest.MonkeyPatch.context() as patch,
        warnings.catch_warnings(record=True, action="always") as actual_warnings,
    ):
        patch.setattr(fitted_trees, "_COMPILED_FIT_COST", -np.inf)
        actual, n_trees = count_ordinary_trees(
            lambda: fit_estimator(clone(model), X, y, sample_weight=sample_weight)
        )
    assert n_trees == 0
    assert_same_state(actual, expected)
    assert {str(record.message) for record in actual_warnings} == {
        str(record.message) for record in expected_warnings
    }
