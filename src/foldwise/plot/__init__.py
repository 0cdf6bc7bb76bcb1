"""Plots of data, models and searches. Each takes `ax=None` and returns Matplotlib axes.

Functions and their dependencies are imported lazily. Matplotlib's settings are never modified.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from foldwise._utils.public import set_module

_EXPORTS = {
    "_splitter_studies": ["agreement", "fold_counts", "repeats"],
    "_model_studies": ["cores", "loss_parts", "outer_folds", "ranking"],
    "_layout": ["detached"],
    "_curves": ["calibration", "precision_recall", "roc"],
    "_data": ["box", "counts", "histogram", "line", "scatter"],
    "_importance": ["importance_table", "importances", "permutation_importance"],
    "_prediction_errors": ["confusion_matrix", "predicted_vs_actual"],
    "_parameters": ["heat_map", "param_importance", "score_by_param"],
    "_scores": ["best_so_far", "fold_boxes", "learning_curve"],
    "_surface": ["decision_surface"],
    "_thresholds": ["thresholds"],
}
_MODULE_BY_NAME = {name: module for module, names in _EXPORTS.items() for name in names}

if TYPE_CHECKING:
    from foldwise.plot._curves import calibration as calibration
    from foldwise.plot._curves import precision_recall as precision_recall
    from foldwise.plot._curves import roc as roc
    from foldwise.plot._data import box as box
    from foldwise.plot._data import counts as counts
    from foldwise.plot._data import histogram as histogram
    from foldwise.plot._data import line as line
    from foldwise.plot._data import scatter as scatter
    from foldwise.plot._importance import importance_table as importance_table
    from foldwise.plot._importance import importances as importances
    from foldwise.plot._importance import permutation_importance as permutation_importance
    from foldwise.plot._layout import detached as detached
    from foldwise.plot._model_studies import cores as cores
    from foldwise.plot._model_studies import loss_parts as loss_parts
    from foldwise.plot._model_studies import outer_folds as outer_folds
    from foldwise.plot._model_studies import ranking as ranking
    from foldwise.plot._parameters import heat_map as heat_map
    from foldwise.plot._parameters import param_importance as param_importance
    from foldwise.plot._parameters import score_by_param as score_by_param
    from foldwise.plot._prediction_errors import confusion_matrix as confusion_matrix
    from foldwise.plot._prediction_errors import predicted_vs_actual as predicted_vs_actual
    from foldwise.plot._scores import best_so_far as best_so_far
    from foldwise.plot._scores import fold_boxes as fold_boxes
    from foldwise.plot._scores import learning_curve as learning_curve
    from foldwise.plot._splitter_studies import agreement as agreement
    from foldwise.plot._splitter_studies import fold_counts as fold_counts
    from foldwise.plot._splitter_studies import repeats as repeats
    from foldwise.plot._surface import decision_surface as decision_surface
    from foldwise.plot._thresholds import thresholds as thresholds
else:
    __all__ = sorted(_MODULE_BY_NAME)

    def __getattr__(name: str) -> object:
        if name not in _MODULE_BY_NAME:
            raise AttributeError(f"module 'foldwise.plot' has no attribute {name!r}")
        module = import_module(f"{__name__}.{_MODULE_BY_NAME[name]}")
        return set_module(__name__)(getattr(module, name))

    def __dir__() -> list[str]:
        return __all__
