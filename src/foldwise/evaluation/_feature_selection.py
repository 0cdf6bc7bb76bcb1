"""Drop-in replacements for `RFECV` and `SequentialFeatureSelector`."""

import copy
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
from joblib import parallel_config
from sklearn import feature_selection, get_config
from sklearn.base import clone

from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._shortcuts.ensemble.fitted_forest import ForestView, is_forest
from foldwise._shortcuts.registry import COMPILED_FIT_MODULES
from foldwise._utils.autologging import suspend_autologging
from foldwise._utils.keys import get_type_name
from foldwise._utils.public import set_module
from foldwise._utils.sklearn_private import get_scorer_parts
from foldwise.evaluation._validation import cross_val_score


@set_module("foldwise")
class SequentialFeatureSelector(feature_selection.SequentialFeatureSelector):
    """Forward or backward selection of features by their cross-validated score.

    It has the parameters and attributes of `sklearn.feature_selection.SequentialFeatureSelector`,
    and selects the same features.
    """

    def _get_best_new_feature_score(
        self, estimator: Any, X: Any, y: Any, cv: Any, current_mask: np.ndarray, **params: Any
    ) -> tuple[int, float]:
        """scikit-learn's `fit` calls this for each feature that it adds or removes."""
        options = {"cv": cv, "scoring": self.scoring, "n_jobs": self.n_jobs, "params": params}
        scores = {}
        for feature in np.flatnonzero(~current_mask).tolist():
            is_chosen = current_mask | (np.arange(len(current_mask)) == feature)
            columns = X[:, is_chosen if self.direction == "forward" else ~is_chosen]
            scores[feature] = cross_val_score(
                estimator, columns, y, progress=False, **options
            ).mean()
        return max(scores.items(), key=lambda item: item[1])


@set_module("foldwise")
class RFECV(feature_selection.RFECV):
    """Recursive feature elimination, with the number of features chosen by cross-validation.

    It has the parameters and attributes of `sklearn.feature_selection.RFECV`, and selects the
    same features.
    """

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Eliminate features on each split, and then on all rows. Returns `self`."""
        final_estimator = (
            SklearnAdapter().decompose_estimator(self.estimator, False).final_estimator
        )
        has_compiled_fit = get_type_name(final_estimator) in COMPILED_FIT_MODULES
        if not has_compiled_fit or get_config()["enable_metadata_routing"]:
            return super().fit(X, y, **params)
        # Each split eliminates other features, so only the fits themselves can be made faster.
        selector = copy.copy(self)
        selector.estimator = _CompiledFitProxy(self.estimator)
        if callable(self.scoring) and not get_scorer_parts(self.scoring):
            selector.scoring = partial(_call_with_estimator, self.scoring)
        if callable(self.importance_getter):
            selector.importance_getter = partial(_call_with_estimator, self.importance_getter)
        backend = parallel_config(prefer="threads") if is_forest(final_estimator) else nullcontext()
        with backend, suspend_autologging():
            super(RFECV, selector).fit(X, y, **params)
        selector.estimator_ = selector.estimator_.wrapped_estimator
        self.__dict__ = vars(selector) | self.get_params(deep=False)
        return self


class _CompiledFitProxy:
    """Fits an estimator with compiled code, and forwards everything else to it."""

    def __init__(self, estimator: Any) -> None:
        self.wrapped_estimator = self._target = estimator

    def __sklearn_clone__(self) -> _CompiledFitProxy:
        return _CompiledFitProxy(clone(self.wrapped_estimator))

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledFitProxy, (self.wrapped_estimator,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, name)

    def fit(self, X: Any, y: Any) -> Self:
        estimator = self.wrapped_estimator
        with SklearnAdapter().accelerate_fit(estimator):
            estimator.fit(X, y)
        self._target = ForestView(estimator) if is_forest(estimator) else estimator
        return self


def _call_with_estimator(function: Callable[..., Any], proxy: Any, *args: Any) -> Any:
    return function(proxy.wrapped_estimator, *args)
