"""Shares the branches of a `ColumnTransformer` or `FeatureUnion` between candidates."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing  # Public and documented, despite its name.

from foldwise._engine.cloning import clone_estimator
from foldwise._engine.fold import Fold
from foldwise._shortcuts.pipeline.steps import (
    CompositeStep,
    HashedKey,
    InputModifiedError,
    StepResult,
    TransformerStep,
)
from foldwise._utils.keys import freeze_value


class _BranchProxy:
    """Replaces a branch, and returns its next cached output on each call."""

    def __init__(self, apply_branch: Callable[[], StepResult], transformer: Any) -> None:
        self._apply_branch = apply_branch
        self.transformer = transformer  # A branch with no columns is never fitted.

    def __sklearn_clone__(self) -> _BranchProxy:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self.transformer, name)

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        fold, self.transformer = self._apply_branch()
        self._outputs = iter((fold.X, *fold.queries))
        return self.transform(X)

    def transform(self, X: Any) -> Any:
        output = next(self._outputs)
        # Concatenation renames a DataFrame's columns in place.
        return copy.copy(output) if hasattr(output, "iloc") else output


class _BranchingStep(CompositeStep, ABC):
    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        if not fit_params and self.can_share(fold):
            try:
                return self._apply_branches(fold)
            except InputModifiedError:
                pass  # Later branches read the modified input, so all must run together.
        return super().apply(fold, fit_params)

    def can_share(self, fold: Fold) -> bool:
        """Return whether the branches can run independently on `fold`."""
        return True

    @abstractmethod
    def insert_proxies(self, composite: Any, fold: Fold) -> None:
        """Replace the branches of `composite` with proxies."""

    @abstractmethod
    def restore_branches(self, composite: Any) -> list[Any]:
        """Replace the proxies with the fitted branches, and return those."""

    def _apply_branches(self, fold: Fold) -> StepResult:
        composite = clone_estimator(self.estimator)
        n_jobs, composite.n_jobs = composite.n_jobs, 1
        self.insert_proxies(composite, fold)
        self.set_seed(fold)
        X = composite.fit_transform(fold.X, fold.y)
        queries = tuple(map(composite.transform, fold.queries))
        composite.n_jobs = n_jobs
        if any(branch is None for branch in self.restore_branches(composite)):
            if hasattr(X, "columns"):  # Column names require fitted branches.
                return TransformerStep.apply(self, fold, {})
            composite = None
        return fold.with_step(self.key, X=X, queries=queries), composite


class FeatureUnionStep(_BranchingStep):
    def insert_proxies(self, composite: Any, fold: Fold) -> None:
        composite.transformer_list = [
            (name, _BranchProxy(partial(self.substeps[name].apply_cached, fold), branch))
            if name in self.substeps
            else (name, branch)
            for name, branch in composite.transformer_list
        ]

    def restore_branches(self, composite: Any) -> list[Any]:
        composite.transformer_list = [
            (name, _unwrap_proxy(branch)) for name, branch in composite.transformer_list
        ]
        return [branch for _, branch in composite.transformer_list]


class ColumnTransformerStep(_BranchingStep):
    def can_share(self, fold: Fold) -> bool:
        # An index or name must select the same column in the training set and all queries.
        names = list(getattr(fold.X, "columns", ()))
        return all(
            len(getattr(X, "shape", ())) == 2 and list(getattr(X, "columns", ())) == names
            for X in (fold.X, *fold.queries)
        )

    def insert_proxies(self, composite: Any, fold: Fold) -> None:
        branches = []
        for name, branch, columns in composite.transformers:
            selected = columns(fold.X) if callable(columns) else columns
            if name in self.substeps:
                branch = _BranchProxy(
                    partial(self._apply_branch, self.substeps[name], selected, fold), branch
                )
            branches.append((name, branch, selected))
        composite.transformers = branches

    def restore_branches(self, composite: Any) -> list[Any]:
        composite.transformers = clone(self.estimator.transformers, safe=False)
        composite.transformers_ = [
            (name, _unwrap_proxy(branch), columns)
            for name, branch, columns in composite.transformers_
        ]
        return [branch for _, branch, _ in composite.transformers_]

    def _apply_branch(self, step: TransformerStep, columns: Any, fold: Fold) -> StepResult:
        key = HashedKey("columns", freeze_value(columns))
        result = fold.get_cached(
            (key, step.key), lambda: step.apply(_select_columns(fold, columns, key), {})
        )
        self.set_seed(fold)  # for the remainder, which runs last
        return result


def _select_columns(fold: Fold, columns: Any, key: Hashable) -> Fold:
    """Return `fold` restricted to `columns`. A DataFrame or a (text) column keeps its `origin`."""
    select = partial(_safe_indexing, indices=columns, axis=1)
    origin = None
    if fold.origin is not None and (np.isscalar(columns) or hasattr(fold.X, "iloc")):
        full_X = fold.origin.X
        selected = fold.get_cached_across_folds(key, lambda: select(full_X))
        origin = fold.origin._replace(X=selected, key=(fold.origin.key, key))
    return fold.with_step(
        key, X=select(fold.X), queries=tuple(map(select, fold.queries)), origin=origin
    )


def _unwrap_proxy(branch: Any) -> Any:
    return branch.transformer if isinstance(branch, _BranchProxy) else branch
