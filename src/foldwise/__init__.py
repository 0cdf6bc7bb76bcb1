"""Model selection for scikit-learn: the same scores, many times faster."""

from importlib import import_module
from typing import TYPE_CHECKING

from foldwise._utils.public import set_module

__version__ = "0.2.0"

# Imports are lazy, so that `foldwise --help` does not import scikit-learn.
_EXPORTS = {
    "auto._early_stopping.estimator": ["EarlyStopping"],
    "auto._estimators": ["AutoClassifier", "AutoRegressor"],
    "auto.saving": ["load"],
    "_engine.checkpoint.reader": ["read_results"],
    "evaluation._curves": ["learning_curve", "validation_curve"],
    "evaluation._feature_selection": ["RFECV", "SequentialFeatureSelector"],
    "evaluation._permutation": ["permutation_test_score"],
    "evaluation._prediction": ["cross_val_predict"],
    "evaluation.studies": [
        "bias_variance",
        "compare",
        "core_scaling",
        "harness_correlation",
        "honest_search",
        "k_sensitivity",
        "nested_cross_validate",
        "repeat_sensitivity",
    ],
    "evaluation._threshold": ["TunedThresholdClassifierCV"],
    "evaluation._validation": ["cross_val_score", "cross_validate"],
    "search._bayes": ["BayesSearchCV"],
    "search._grid": ["GridSearchCV", "RandomizedSearchCV"],
    "search._halving": ["HalvingGridSearchCV", "HalvingRandomSearchCV"],
    "search._minimize": ["minimize"],
    "search._refit_rules": ["one_standard_error"],
    "search._spaces": ["Categorical", "Integer", "Real"],
    "tables": ["read_table"],
}
# Pickles refer to result classes as `foldwise.NAME`. Users do not construct them.
_RESULT_CLASSES = {
    "_engine.plan": ["DeclineRecord", "Plan"],
    "_engine.progress": ["Progress"],
    "evaluation._estimate": ["Estimate"],
    "evaluation._honest_search": ["HonestSearch"],
    "evaluation.studies._bias_variance": ["BiasVariance"],
    "evaluation.studies._comparison": ["Comparison"],
    "evaluation.studies._core_scaling": ["CoreScaling"],
    "evaluation.studies._correlation": ["HarnessCorrelation"],
    "evaluation.studies._k_sensitivity": ["KSensitivity"],
    "evaluation.studies._nested_cv": ["NestedScore"],
    "evaluation.studies._repeat_sensitivity": ["RepeatSensitivity"],
    "search._handle": ["Handle"],
    "search._minimize": ["Minimum"],
}
_MODULE_BY_NAME = {
    name: module
    for module, names in [*_EXPORTS.items(), *_RESULT_CLASSES.items()]
    for name in names
}
_SUBMODULES = ["accel", "datasets", "errors", "plot"]

if TYPE_CHECKING:
    from foldwise import accel as accel
    from foldwise import datasets as datasets
    from foldwise import errors as errors
    from foldwise import plot as plot
    from foldwise._engine.checkpoint.reader import read_results as read_results
    from foldwise.auto._early_stopping.estimator import EarlyStopping as EarlyStopping
    from foldwise.auto._estimators import AutoClassifier as AutoClassifier
    from foldwise.auto._estimators import AutoRegressor as AutoRegressor
    from foldwise.auto.saving import load as load
    from foldwise.evaluation._curves import learning_curve as learning_curve
    from foldwise.evaluation._curves import validation_curve as validation_curve
    from foldwise.evaluation._feature_selection import RFECV as RFECV
    from foldwise.evaluation._feature_selection import (
        SequentialFeatureSelector as SequentialFeatureSelector,
    )
    from foldwise.evaluation._permutation import permutation_test_score as permutation_test_score
    from foldwise.evaluation._prediction import cross_val_predict as cross_val_predict
    from foldwise.evaluation._threshold import (
        TunedThresholdClassifierCV as TunedThresholdClassifierCV,
    )
    from foldwise.evaluation._validation import cross_val_score as cross_val_score
    from foldwise.evaluation._validation import cross_validate as cross_validate
    from foldwise.evaluation.studies import bias_variance as bias_variance
    from foldwise.evaluation.studies import compare as compare
    from foldwise.evaluation.studies import core_scaling as core_scaling
    from foldwise.evaluation.studies import harness_correlation as harness_correlation
    from foldwise.evaluation.studies import honest_search as honest_search
    from foldwise.evaluation.studies import k_sensitivity as k_sensitivity
    from foldwise.evaluation.studies import nested_cross_validate as nested_cross_validate
    from foldwise.evaluation.studies import repeat_sensitivity as repeat_sensitivity
    from foldwise.search._bayes import BayesSearchCV as BayesSearchCV
    from foldwise.search._grid import GridSearchCV as GridSearchCV
    from foldwise.search._grid import RandomizedSearchCV as RandomizedSearchCV
    from foldwise.search._halving import HalvingGridSearchCV as HalvingGridSearchCV
    from foldwise.search._halving import HalvingRandomSearchCV as HalvingRandomSearchCV
    from foldwise.search._minimize import minimize as minimize
    from foldwise.search._refit_rules import one_standard_error as one_standard_error
    from foldwise.search._spaces import Categorical as Categorical
    from foldwise.search._spaces import Integer as Integer
    from foldwise.search._spaces import Real as Real
    from foldwise.tables import read_table as read_table
else:
    __all__ = sorted(name for names in [*_EXPORTS.values(), _SUBMODULES] for name in names)

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return import_module(f"foldwise.{name}")
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'foldwise' has no attribute {name!r}")
        obj = getattr(import_module(f"foldwise.{_MODULE_BY_NAME[name]}"), name)
        return obj if isinstance(obj, type) else set_module(__name__)(obj)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
