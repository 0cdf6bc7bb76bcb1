"""`RFE`: the elimination rounds are shared by all values of `n_features_to_select`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import joblib
from sklearn.base import clone

from foldwise._engine.fold import Fold
from foldwise._shortcuts.pipeline.steps import HashedKey, TransformerStep
from foldwise._utils.keys import freeze_value

_IMPORTANCE_ATTRIBUTES = ("coef_", "feature_importances_")


class _ImportanceProxy:
    """Replaces the inner estimator. Its only fitted attributes are the importances."""

    def __init__(
        self, estimator: Any, get_importances: Callable[[Any, Any], dict[str, Any]]
    ) -> None:
        self._estimator, self._get_importances = estimator, get_importances

    def __sklearn_clone__(self) -> _ImportanceProxy:
        return _ImportanceProxy(self._estimator, self._get_importances)

    def __sklearn_tags__(self) -> Any:
        return self._estimator.__sklearn_tags__()

    def fit(self, X: Any, y: Any) -> _ImportanceProxy:
        vars(self).update(self._get_importances(X, y))
        return self


class RFEStep(TransformerStep):
    """Runs `RFE`, fitting its estimator once per feature subset."""

    def fit_transform(
        self, transformer: Any, X: Any, y: Any, fold: Fold, fit_params: Mapping[str, Any]
    ) -> Any:
        if not fit_params and transformer.importance_getter == "auto":
            get_importances = partial(
                self._get_importances,
                fold,
                HashedKey(self.path, freeze_value(transformer.estimator)),
            )
            transformer.estimator = _ImportanceProxy(transformer.estimator, get_importances)
        return super().fit_transform(transformer, X, y, fold, fit_params)

    def _get_importances(self, fold: Fold, key: HashedKey, X: Any, y: Any) -> dict[str, Any]:
        def fit_importances() -> dict[str, Any]:
            self.set_seed(fold)
            fitted = clone(self.estimator.estimator).fit(X, y)
            return {
                name: getattr(fitted, name)
                for name in _IMPORTANCE_ATTRIBUTES
                if hasattr(fitted, name)
            }

        return fold.get_cached(("importances", key, joblib.hash(X)), fit_importances)
