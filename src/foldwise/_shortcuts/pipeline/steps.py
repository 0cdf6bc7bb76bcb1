"""Preprocessing steps that run a transformer, sampler or nested pipeline once per fold."""

import pickle
import zlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from foldwise._engine.arrays import to_feature_array
from foldwise._engine.cloning import clone_estimator
from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import UnsupportedError
from foldwise._shortcuts.inputs import has_valid_feature_names
from foldwise._utils.keys import freeze_value, get_type_name

StepResult = tuple[Fold, Any]  # the transformed fold, and the fitted transformer or None

_SIMPLE_TYPES = (type(None), int, float, str, np.generic, type, list, tuple)


class HashedKey:
    """A deeply nested key that is hashed once in each process."""

    __slots__ = ("_hash", "_parts")

    def __init__(self, *parts: Hashable) -> None:
        self._parts = parts
        self._hash = hash(parts)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HashedKey) and self._parts == other._parts

    def __reduce__(self) -> tuple[Any, ...]:
        return HashedKey, self._parts  # String and type hashes differ between processes.


class InputModifiedError(UnsupportedError):
    """A step modified its input in place, and scikit-learn would reuse the modified data."""


@dataclass(frozen=True)
class TransformerStep:
    """Fits and applies any transformer through its public methods."""

    path: str  # as in a parameter's name: "columns__numbers__scale"
    estimator: Any
    needs_fitted: bool = False  # whether to return the fitted transformer
    in_branch: bool = False  # whether later branches receive the same input

    @cached_property
    def key(self) -> Hashable:
        # Equal steps at different paths can have different fit parameters and seeds.
        return HashedKey(
            type(self).__name__,
            self.path,
            freeze_value(self.estimator),
            self.needs_fitted,
            self.in_branch,
        )

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        """Fit on the training rows and transform all rows."""
        self.set_seed(fold)
        transformer = clone_estimator(self.estimator)
        if _is_read_only(transformer, fold.X):
            X, y, queries = fold.X, fold.y, fold.queries
            check_input = False
        else:
            X = copy_data(fold.X)
            y = copy_data(fold.y)
            queries = tuple(map(copy_data, fold.queries))
            # Train scores also use the array that the first step was fitted on.
            check_input = self.in_branch or (len(queries) > 1 and fold.origin is not None)
        fingerprint = _compute_fingerprint(X) if check_input else None
        transformed = self.fit_transform(transformer, X, y, fold, fit_params)
        if check_input and _compute_fingerprint(X) != fingerprint:
            raise InputModifiedError(f"step {self.path!r} modifies its input in place")
        queries = tuple(map(transformer.transform, queries))
        return fold.with_step(self.key, X=transformed, y=y, queries=queries), transformer

    def fit_transform(
        self, transformer: Any, X: Any, y: Any, fold: Fold, fit_params: Mapping[str, Any]
    ) -> Any:
        """Prefer `fit_transform`, as a pipeline does: a target encoder cross-fits only there."""
        if hasattr(transformer, "fit_transform"):
            return transformer.fit_transform(X, y, **fit_params)
        return transformer.fit(X, y, **fit_params).transform(X)

    def set_seed(self, fold: Fold) -> None:
        """Seed NumPy's global generator from `path`, independently of which steps were cached."""
        np.random.seed(zlib.crc32(ascii(self.path).encode(), fold.seed))

    def apply_cached(self, fold: Fold) -> StepResult:
        """Apply a nested step with caching, which the engine provides only for top-level steps."""
        return fold.get_cached(("inner step", self.key), lambda: self.apply(fold, {}))


class ArrayStep(TransformerStep):
    """Passes numeric DataFrames as arrays, which are much faster to validate."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        if fit_params or (converted := convert_frames(fold)) is fold:
            return super().apply(fold, fit_params)
        return super().apply(converted, fit_params)[0], None  # The fit lacks the feature names.


class SamplerStep(TransformerStep):
    """An imbalanced-learn sampler, which changes only the training rows."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        self.set_seed(fold)
        sampler = clone(self.estimator)
        X, y = sampler.fit_resample(copy_data(fold.X), copy_data(fold.y), **fit_params)
        return fold.with_step(self.key, X=X, y=y), sampler


class SelectorStep(TransformerStep):
    """A univariate selector whose feature scores are computed once for all selection sizes."""

    def fit_transform(
        self, transformer: Any, X: Any, y: Any, fold: Fold, fit_params: Mapping[str, Any]
    ) -> Any:
        score_func = transformer.score_func
        key = ("column scores", self.path, freeze_value(self.estimator.score_func))
        transformer.score_func = lambda X, y: fold.get_cached(
            key, lambda: score_func(copy_data(X), copy_data(y))
        )
        selected = transformer.fit_transform(X, y, **fit_params)
        transformer.score_func = score_func
        return selected


@dataclass(frozen=True)
class CompositeStep(TransformerStep):
    """A transformer whose substeps are shared individually."""

    substeps: Mapping[str, TransformerStep] = field(default_factory=dict)


class PipelineStep(CompositeStep):
    """A pipeline of transformers inside another estimator."""

    def apply(self, fold: Fold, fit_params: Mapping[str, Any]) -> StepResult:
        if fit_params:
            return super().apply(fold, fit_params)
        current, fitted = fold, {}
        for name, step in self.substeps.items():
            current, fitted[name] = step.apply_cached(current)
        pipeline = replace_steps(self.estimator, fitted)
        if list(fitted.values())[-1] is not None:
            check_is_fitted(pipeline)  # As `Pipeline.transform` would.
        is_complete = all(transformer is not None for transformer in fitted.values())
        return replace(current, key=(*fold.key, self.key)), pipeline if is_complete else None


def convert_frames(fold: Fold) -> Fold:
    """Return `fold` with numeric DataFrames as arrays, or `fold` itself if that is not possible."""
    if get_config()["transform_output"] != "default" or not has_valid_feature_names(fold):
        return fold
    arrays = [to_feature_array(X) for X in (fold.X, *fold.queries)]
    if any(array is None for array in arrays):
        return fold
    return replace(fold, X=arrays[0], queries=tuple(arrays[1:]))


def replace_steps(pipeline: Any, fitted: Mapping[str, Any]) -> Any:
    """Return a copy of `pipeline` with the steps named in `fitted` replaced."""
    steps = [(name, fitted.get(name, step)) for name, step in pipeline.steps]
    return type(pipeline)(**{**pipeline.get_params(deep=False), "steps": steps})


def _is_read_only(transformer: Any, X: Any) -> bool:
    """Return whether `transformer` is known not to modify `X`."""
    if not get_type_name(transformer).startswith("sklearn.") or sparse.issparse(X):
        return False  # Even reading a sparse matrix may sort its indices.
    # A callable or nested estimator may modify X.
    params = transformer.get_params(deep=True)
    return all(
        isinstance(value, _SIMPLE_TYPES) and (value or "copy" not in name)
        for name, value in params.items()
    )


def _compute_fingerprint(data: Any) -> int:
    if hasattr(data, "iloc"):
        data = data.copy()  # Reading a datetime column fills a cache that would be pickled too.
    return hash(pickle.dumps((data.data, data.shape) if sparse.issparse(data) else data))
