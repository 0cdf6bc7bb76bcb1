"""Checks that compiled code matches the installed scikit-learn on a small dataset."""

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from threading import RLock
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse

from foldwise._engine.fold import Fold
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    Shortcut,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts import check_store
from foldwise._utils.interception import needs_original_fit
from foldwise._utils.keys import freeze_value, get_type_name

_lock = RLock()
_check_results: dict[Hashable, bool] = {}


class EquivalenceCase(NamedTuple):
    classifier: Any
    n_classes: int = 2


def require_equivalence(
    variant: Hashable,
    run_check: Callable[[], bool],
    library: str = f"scikit-learn {sklearn.__version__}",
) -> None:
    """Decline unless `run_check` returns True. It runs at most once per process and `variant`.

    Another release may change the algorithm, and another compiler may fuse operations. A pass is
    stored for other processes, so `variant` must identify the check and all of its inputs.
    """
    if variant not in _check_results:
        with _lock, needs_original_fit.set(True):
            if variant not in _check_results:
                try:
                    _check_results[variant] = _run_unless_recorded(variant, run_check)
                except Exception:
                    _check_results[variant] = False  # or every fold would recompile
                    raise
    if not _check_results[variant]:
        raise UnsupportedError(f"the result does not match {library} on this machine")


def _run_unless_recorded(variant: Hashable, run_check: Callable[[], bool]) -> bool:
    if check_store.has_record(variant):
        return True
    if has_passed := run_check():
        check_store.add_record(variant)
    return has_passed


def check_equivalence(solver: Shortcut, cases: Iterable[EquivalenceCase]) -> None:
    """Decline unless `solver` matches scikit-learn on `cases`."""

    def check_cases() -> bool:
        with warnings.catch_warnings(action="ignore"):
            return all(_is_equivalent(solver, *case) for case in cases)

    require_equivalence(solver.name, check_cases)


def require_equal_coefficients(
    estimator: Any,
    compare: Callable[[CandidateModel, Fold, ShortcutContext], bool],
    n_classes: int = 2,
) -> None:
    """Decline unless `compare` finds the coefficients bitwise equal to those of `estimator`.

    Predictions within a tolerance can hide fused multiply-add, which longer runs amplify.
    """

    def fit_and_compare() -> bool:
        model, fold, context = make_check_inputs(estimator, n_classes)
        with warnings.catch_warnings(action="ignore"):
            estimator.fit(fold.X, fold.y)
            return compare(model, fold, context)

    require_equivalence((compare, freeze_value(estimator), n_classes), fit_and_compare)


def has_equal_attributes(actual: Any, expected: Any, ignored: Collection[str] = ()) -> bool:
    """Return whether two fitted estimators have attributes of equal types and values."""
    return vars(actual).keys() == vars(expected).keys() and all(
        name in ignored or _is_equal(vars(actual)[name], value)
        for name, value in vars(expected).items()
    )


def _is_equal(actual: Any, expected: Any) -> bool:
    if type(actual) is not type(expected):
        return False
    if isinstance(expected, list | tuple):
        return len(actual) == len(expected) and all(map(_is_equal, actual, expected, strict=True))
    if isinstance(expected, np.random.RandomState):
        return _is_equal(actual.get_state(), expected.get_state())
    if sparse.issparse(expected):
        return np.array_equal(actual.toarray(), expected.toarray())
    if hasattr(expected, "__dict__"):
        return has_equal_attributes(actual, expected)
    return np.array_equal(actual, expected)


def make_check_inputs(
    estimator: Any, n_classes: int
) -> tuple[CandidateModel, Fold, ShortcutContext]:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 9)) * np.geomspace(0.1, 10, 9)
    y = (X[:, 4:7] + rng.normal(size=(len(X), 3)))[:, :n_classes].argmax(axis=1)
    query = X[[0, *range(10)]]  # a duplicate row covers the tie handling
    context = ShortcutContext(
        True, frozenset({"decision_function"}), False, len(X), len(query), 9, 1
    )
    model = CandidateModel(estimator, get_type_name(estimator), estimator.get_params(deep=False))
    return model, Fold(X, y, (query,)), context


def _is_equivalent(shortcut: Shortcut, estimator: Any, n_classes: int) -> bool:
    model, fold, context = make_check_inputs(estimator, n_classes)
    predictions = next(shortcut.run([model], fold, replace(context, exact=False)))
    if not isinstance(predictions, BatchPredictions):
        return False
    expected = estimator.fit(fold.X, fold.y).decision_function(fold.query)
    error = np.abs(predictions.outputs["decision_function"][0] - expected).max()
    return bool(error <= 1e-11 * np.abs(expected).max())
