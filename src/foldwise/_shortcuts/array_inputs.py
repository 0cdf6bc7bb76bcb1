"""Identifies estimators that convert a numeric DataFrame to an array before any other use.

They can be given the array, which avoids scikit-learn's slow validation of DataFrames.
"""

from collections.abc import Iterator
from typing import Any

from sklearn import get_config

from foldwise._utils.keys import CLONED_ATTRIBUTES, get_type_name
from foldwise._utils.sklearn_private import get_callbacks

_FAMILIES = (
    *("DecisionTree", "ExtraTree", "ExtraTrees", "GradientBoosting", "RandomForest"),
    *("KNeighbors", "MLP", "SGD"),
)
_OTHER_MODELS = (
    *("ElasticNet", "Lasso", "LinearRegression", "LogisticRegression", "Ridge", "RidgeClassifier"),
    *("LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "SVC", "SVR"),
    *("BernoulliNB", "ComplementNB", "GaussianNB", "MultinomialNB"),
    *("LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"),
)
_TRANSFORMERS = (
    *("MaxAbsScaler", "MinMaxScaler", "Normalizer", "RobustScaler", "StandardScaler"),
    *("PCA", "PolynomialFeatures", "SelectKBest", "SelectPercentile", "VarianceThreshold"),
)
_KINDS = frozenset(
    [f"sklearn.{family}{task}" for family in _FAMILIES for task in ("Classifier", "Regressor")]
    + [f"sklearn.{name}" for name in (*_OTHER_MODELS, *_TRANSFORMERS)]
)


def get_array_consumer(estimator: Any) -> Any:
    """Return the first step of `estimator` if all steps accept arrays, or else None.

    After a fit on arrays, only the `feature_names_in_` of that step is missing.
    """
    steps = list(_iter_steps(estimator))
    if not steps or not all(map(_accepts_arrays, steps)):
        return None
    return steps[0] if get_config()["transform_output"] == "default" else None


def is_array_transformer(step: Any) -> bool:
    """Return whether `step` has the same output for an array, unless the output is configured.

    The imputer is otherwise excluded only because one of its warnings lists feature names.
    """
    kind = get_type_name(step)
    return (kind in _KINDS or kind == "sklearn.SimpleImputer") and _has_plain_settings(step)


def _iter_steps(estimator: Any) -> Iterator[Any]:
    if not _is_plain_pipeline(estimator):
        yield estimator
        return
    for _, step in estimator.steps:
        if not (step is None or (isinstance(step, str) and step == "passthrough")):
            yield from _iter_steps(step)


def _is_plain_pipeline(estimator: Any) -> bool:
    return (
        get_type_name(estimator) == "sklearn.Pipeline"
        and estimator.memory is None
        and isinstance(estimator.steps, list)
        and all(isinstance(entry, tuple) and len(entry) == 2 for entry in estimator.steps)
        and not get_callbacks(estimator)
    )


def _accepts_arrays(step: Any) -> bool:
    has_custom_kernel = callable(getattr(step, "kernel", None))  # It receives X unvalidated.
    return get_type_name(step) in _KINDS and _has_plain_settings(step) and not has_custom_kernel


def _has_plain_settings(step: Any) -> bool:
    attributes = vars(step)
    # Without a copy, a step modifies an array in place, but not the read-only view of a DataFrame.
    makes_copy = all(_is_enabled(attributes.get(name, True)) for name in ("copy", "copy_X"))
    return (
        makes_copy and attributes.keys().isdisjoint(CLONED_ATTRIBUTES) and not get_callbacks(step)
    )


def _is_enabled(flag: Any) -> bool:
    return flag is True or isinstance(flag, str)  # The default of a deprecated flag is a string.
