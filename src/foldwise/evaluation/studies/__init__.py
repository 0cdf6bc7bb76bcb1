"""Studies of models and cross-validation schemes. Each is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foldwise._metrics.scorer import over_all_classes as over_all_classes
    from foldwise.evaluation._honest_search import honest_search as honest_search
    from foldwise.evaluation.studies._bias_variance import bias_variance as bias_variance
    from foldwise.evaluation.studies._comparison import compare as compare
    from foldwise.evaluation.studies._core_scaling import core_scaling as core_scaling
    from foldwise.evaluation.studies._correlation import harness_correlation as harness_correlation
    from foldwise.evaluation.studies._k_sensitivity import k_sensitivity as k_sensitivity
    from foldwise.evaluation.studies._nested_cv import (
        nested_cross_validate as nested_cross_validate,
    )
    from foldwise.evaluation.studies._repeat_sensitivity import (
        repeat_sensitivity as repeat_sensitivity,
    )
    from foldwise.evaluation.studies._suite import default_suite as default_suite

_LAZY_MODULES = {
    "bias_variance": "evaluation.studies._bias_variance",
    "compare": "evaluation.studies._comparison",
    "core_scaling": "evaluation.studies._core_scaling",
    "default_suite": "evaluation.studies._suite",
    "harness_correlation": "evaluation.studies._correlation",
    "honest_search": "evaluation._honest_search",
    "k_sensitivity": "evaluation.studies._k_sensitivity",
    "nested_cross_validate": "evaluation.studies._nested_cv",
    "over_all_classes": "_metrics.scorer",
    "repeat_sensitivity": "evaluation.studies._repeat_sensitivity",
}
__all__ = list(_LAZY_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"foldwise.{_LAZY_MODULES[name]}"), name)
