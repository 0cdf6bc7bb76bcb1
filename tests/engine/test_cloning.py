"""Candidates that are built without `set_params`, compared with those built by it."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.ensemble import BaggingRegressor
from sklearn.linear_model import Lasso, Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from foldwise._engine.cloning import clone_estimator, clone_with_params, copy_with_params
from foldwise._utils.keys import freeze_value, get_own_params
from foldwise._utils.sklearn_private import has_valid_params

INNER = Pipeline([("scale", StandardScaler().set_output(transform="pandas")), ("model", Ridge())])
PIPELINE = Pipeline([("first", "passthrough"), ("inner", INNER)])


@pytest.mark.parametrize("build_candidate", [clone_with_params, copy_with_params])
@pytest.mark.parametrize(
    ("estimator", "params"),
    [
        (Ridge(), {"alpha": np.array([1.0, 2.0]), "tol": 1}),
        (BaggingRegressor(Ridge()), {"estimator__alpha": 3, "n_estimators": 2}),
        (PIPELINE, {"inner__model__alpha": 3, "inner__scale__with_std": False}),
        (PIPELINE, {"inner__model__alpha": 3, "inner__model": Lasso(), "first": StandardScaler()}),
        (PIPELINE, {"verbose": True, "inner__model__alpha": 3}),
    ],
)
def test_candidate_equals_set_params(build_candidate, estimator, params):
    original_keys = freeze_value([estimator, params])
    expected = clone(estimator).set_params(**clone(params, safe=False))
    assert freeze_value(build_candidate(estimator, params)) == freeze_value(expected)
    assert freeze_value([estimator, params]) == original_keys


@pytest.mark.parametrize("name", ["unknown", "inner__unknown", "inner__model__C", "first__alpha"])
def test_invalid_name_raises_as_set_params(name):
    with pytest.raises((ValueError, AttributeError)) as expected:
        clone(PIPELINE).set_params(**{name: 1})
    with pytest.raises(expected.type) as actual:
        copy_with_params(PIPELINE, {name: 1})
    assert str(actual.value) == str(expected.value)


@pytest.mark.parametrize("params", [{"max_depth": 2}, {"max_depth": 2, "eta": 0.5}])
def test_xgboost_params(params):
    template = pytest.importorskip("xgboost").XGBClassifier(missing=0.0)
    get_own_params(template)
    expected = clone(template).set_params(**params).get_params(deep=False)
    assert get_own_params(copy_with_params(template, params)) == expected
    assert template.max_depth is None


def test_clone_shares_no_estimator():
    original = Pipeline([("scale", INNER[0]), ("model", Ridge(alpha=np.ones(1)))])
    cloned = clone_estimator(original)
    assert freeze_value(cloned) == freeze_value(clone(original))
    assert not {id(cloned[0]), id(cloned[1].alpha)} & {id(original[0]), id(original[1].alpha)}
    assert not hasattr(clone_estimator(Ridge().fit(np.eye(2), [0, 1])), "coef_")


def test_validation_cache_distinguishes_types():
    assert [has_valid_params(Ridge(max_iter=value)) for value in (1, 1.0, 1)] == [True, False, True]
