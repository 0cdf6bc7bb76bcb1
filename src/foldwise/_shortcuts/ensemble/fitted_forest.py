"""Reads a fitted forest's trees directly. On small data, its methods are mostly overhead."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.utils.validation import validate_data

from foldwise._utils.keys import get_type_name


def is_forest(estimator: Any) -> bool:
    return get_type_name(estimator).startswith(("sklearn.RandomForest", "sklearn.ExtraTrees"))


class ForestView:
    """A fitted forest with the same predictions and importances, and faster methods."""

    def __init__(self, forest: Any) -> None:
        self._forest, self._trees = forest, [member.tree_ for member in forest.estimators_]
        if forest.n_outputs_ == 1 and is_classifier(forest):
            self.predict_proba = self._make_method("predict_proba", lambda means: means)
            self.predict = self._make_method("predict", lambda p: forest.classes_[p.argmax(axis=1)])
        elif forest.n_outputs_ == 1:
            self.predict = self._make_method("predict", np.ravel)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._forest, name)

    @cached_property
    def feature_importances_(self) -> np.ndarray:
        values = [tree.compute_feature_importances() for tree in self._trees if tree.node_count > 1]
        if not values:
            return np.zeros(self._forest.n_features_in_)
        means = np.mean(values, axis=0)
        return np.asarray(means / means.sum())

    def _make_method(self, name: str, convert: Any) -> Any:
        """Return the method `name`, which applies `convert` to the mean of the trees' values."""
        forest, trees = self._forest, self._trees

        def predict(X: Any) -> Any:
            if sparse.issparse(X):
                return getattr(forest, name)(X)
            rows = validate_data(
                forest, X, dtype=np.float32, reset=False, ensure_all_finite="allow-nan"
            )
            return convert(sum(tree.predict(rows) for tree in trees) / len(trees))

        predict.__name__ = name  # A scorer reads it.
        return predict
