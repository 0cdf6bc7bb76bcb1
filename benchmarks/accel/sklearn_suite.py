"""Runs scikit-learn's own tests under `foldwise.accel`. This module is also the pytest plugin.

python -m benchmarks.accel.sklearn_suite [PYTEST_ARGUMENT ...]
"""

import sys

import numpy as np
import pytest

from foldwise import accel

MODULES = (
    "sklearn.model_selection",
    "sklearn.feature_selection",
    "sklearn.tree",
    "sklearn.ensemble.tests.test_forest",
    "sklearn.ensemble.tests.test_gradient_boosting",
)
#: The tests that cannot apply, by name, with the reasons.
INAPPLICABLE = {
    "test_backend_respected": "it counts calls of a joblib backend; a compiled fit has its threads",
    "test_base_estimator_inputs": "it expects set_params for each split, not once per candidate",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := INAPPLICABLE.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_runtest_setup():
    accel.install()
    # An earlier test's `numpy.random.seed` would leave unseeded searches to scikit-learn.
    np.random.set_bit_generator(np.random.MT19937())


if __name__ == "__main__":
    options = ["-q", "-p", __spec__.name, "-p", "no:cacheprovider", "--import-mode=prepend"]
    sys.exit(pytest.main([*options, *sys.argv[1:], "--pyargs", *MODULES]))
