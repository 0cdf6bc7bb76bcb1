"""Redirects scikit-learn's functions and `fit` methods, inside their validating wrappers."""

import warnings
from collections.abc import Callable, Iterator
from functools import wraps
from types import CellType
from typing import Any

from sklearn import (
    ensemble,
    feature_selection,
    linear_model,
    model_selection,
    neural_network,
    svm,
    tree,
)

from foldwise._shortcuts.registry import COMPILED_FIT_MODULES
from foldwise._utils.interception import find_wrapped_cells, iter_wrappers
from foldwise.accel._dispatch import call_function, fit_model, fit_model_selector
from foldwise.errors import InexactHint

_FUNCTIONS = (
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "learning_curve",
    "permutation_test_score",
    "validation_curve",
)
# All searches inherit one `fit`. `SequentialFeatureSelector` calls `cross_val_score`.
_MODEL_SELECTORS = (
    model_selection.GridSearchCV,
    model_selection.TunedThresholdClassifierCV,
    feature_selection.RFECV,
)
_MODEL_MODULES = (ensemble, linear_model, neural_network, svm, tree)

_originals: list[tuple[CellType, Callable[..., Any]]] = []


def apply_patches() -> bool:
    """Apply all patches. Return False if they were already applied."""
    if _originals:
        return False
    for function, handler in _iter_targets():
        for wrapper in list(iter_wrappers(function))[-1:]:
            for cell in find_wrapped_cells(wrapper):  # none if an inherited `fit` is patched
                _originals.append((cell, cell.cell_contents))
                cell.cell_contents = _make_replacement(cell.cell_contents, handler)
    warnings.filterwarnings("ignore", category=InexactHint)  # The caller cannot pass `exact`.
    return True


def remove_patches() -> bool:
    """Remove all patches. Return False if there were none."""
    had_patches = bool(_originals)
    while _originals:
        cell, original = _originals.pop()
        cell.cell_contents = original
    return had_patches


def _iter_targets() -> Iterator[tuple[Any, Callable[..., Any]]]:
    """Yield each function or method of scikit-learn with the handler of its calls."""
    for name in _FUNCTIONS:
        yield getattr(model_selection, name), call_function
    for cls in _MODEL_SELECTORS:
        yield cls.fit, fit_model_selector
    for module in _MODEL_MODULES:
        for name, cls in vars(module).items():
            if f"sklearn.{name}" in COMPILED_FIT_MODULES:
                yield cls.fit, fit_model


def _make_replacement(original: Callable[..., Any], handler: Callable[..., Any]) -> Any:
    @wraps(original)
    def call_handler(*args: Any, **kwargs: Any) -> Any:
        return handler(original, *args, **kwargs)

    return call_handler
