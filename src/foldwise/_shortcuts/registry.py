"""Maps exact estimator types to shortcut modules, which are imported on first use."""

from collections.abc import Callable
from functools import cache
from importlib import import_module

from foldwise._engine.protocol import Shortcut


def _add_task_suffixes(*families: str) -> tuple[str, ...]:
    return tuple(family + task for family in families for task in ("Classifier", "Regressor"))


_TREES = _add_task_suffixes(
    "sklearn.DecisionTree", "sklearn.ExtraTree", "sklearn.RandomForest", "sklearn.ExtraTrees"
)

# Each module defines a `SHORTCUTS` tuple. Earlier modules have priority.
_TYPES_BY_MODULE = {
    "ensemble.compiled.forest": _TREES + _add_task_suffixes("sklearn.Bagging"),
    "ensemble.compiled.gradient_boosting": _add_task_suffixes("sklearn.GradientBoosting"),
    "ensemble.compiled.adaboost": ("sklearn.AdaBoostClassifier",),
    "ensemble.histogram.xgboost": _add_task_suffixes("xgboost.XGB"),
    "ensemble.compiled.adaboost_regressor": ("sklearn.AdaBoostRegressor",),
    "ensemble.histogram.lightgbm": _add_task_suffixes("lightgbm.LGBM"),
    "ensemble.histogram.scikit_learn": _add_task_suffixes("sklearn.HistGradientBoosting"),
    "ensemble.forest": _TREES,
    "ensemble.bagging": _add_task_suffixes("sklearn.Bagging"),
    "ensemble.boosting": _add_task_suffixes(
        "sklearn.AdaBoost", "sklearn.GradientBoosting", "sklearn.HistGradientBoosting"
    ),
    "ensemble.boosters": _add_task_suffixes("lightgbm.LGBM", "xgboost.XGB"),
    "svm.shortcuts": ("sklearn.SVC", "sklearn.SVR"),
    "svm.shared_kernel": ("sklearn.SVC", "sklearn.SVR", "sklearn.NuSVC", "sklearn.NuSVR"),
    "neighbors.queries": _add_task_suffixes("sklearn.KNeighbors"),
    "linear_model.least_squares": ("sklearn.LinearRegression",),
    "linear_model.ridge": ("sklearn.Ridge", "sklearn.RidgeClassifier"),
    "discriminant_analysis": (
        "sklearn.LinearDiscriminantAnalysis",
        "sklearn.QuadraticDiscriminantAnalysis",
    ),
    "naive_bayes": (
        "sklearn.GaussianNB",
        "sklearn.MultinomialNB",
        "sklearn.ComplementNB",
        "sklearn.BernoulliNB",
    ),
    "linear_model.logistic": ("sklearn.LogisticRegression",),
    "linear_model.linear_svc": ("sklearn.LinearSVC",),
    "linear_model.coordinate_descent": ("sklearn.Lasso", "sklearn.ElasticNet"),
    "neural_network.mlp": _add_task_suffixes("sklearn.MLP"),
    "iterations": (
        *_add_task_suffixes("sklearn.MLP", "sklearn.SGD"),
        "sklearn.LinearSVC",
        "sklearn.LinearSVR",
    ),
}

# Each module defines `fit_compiled`, as `compiled_fit.py` describes.
_TYPES_BY_FIT_MODULE = {
    "linear_model.logistic_fit": ("sklearn.LogisticRegression",),
    "ensemble.compiled.forest_fit": _TREES + _add_task_suffixes("sklearn.Bagging"),
    "ensemble.compiled.boosting_fit": _add_task_suffixes("sklearn.GradientBoosting"),
    "neural_network.fit": _add_task_suffixes("sklearn.MLP"),
    "svm.fit": ("sklearn.SVC", "sklearn.SVR"),
}
COMPILED_FIT_MODULES = {
    kind: module for module, kinds in _TYPES_BY_FIT_MODULE.items() for kind in kinds
}


def get_compiled_fit(kind: str) -> Callable[..., None]:
    """Return the compiled fit for `kind`, a key of `COMPILED_FIT_MODULES`."""
    module = import_module(f"foldwise._shortcuts.{COMPILED_FIT_MODULES[kind]}")
    fit_compiled: Callable[..., None] = module.fit_compiled
    return fit_compiled


@cache
def get_shortcuts(kind: str) -> tuple[Shortcut, ...]:
    """Return the shortcuts for the type name `kind`, in order of priority."""
    modules = [module for module, kinds in _TYPES_BY_MODULE.items() if kind in kinds]
    return tuple(
        shortcut
        for module in modules
        for shortcut in import_module(f"foldwise._shortcuts.{module}").SHORTCUTS
    )
