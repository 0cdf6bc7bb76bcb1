"""Decomposes pipelines into shareable steps, and reassembles the fitted steps.

A pipeline that may be invalid is not decomposed, so that its `fit` raises scikit-learn's error.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from inspect import signature
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from foldwise._engine.protocol import DecomposedEstimator, SharedStep
from foldwise._shortcuts.array_inputs import is_array_transformer
from foldwise._shortcuts.pipeline.branches import ColumnTransformerStep, FeatureUnionStep
from foldwise._shortcuts.pipeline.one_hot import OneHotStep
from foldwise._shortcuts.pipeline.rfe import RFEStep
from foldwise._shortcuts.pipeline.scaling import StandardScalerStep
from foldwise._shortcuts.pipeline.steps import (
    ArrayStep,
    PipelineStep,
    SamplerStep,
    SelectorStep,
    TransformerStep,
    replace_steps,
)
from foldwise._utils.keys import freeze_value, get_type_name
from foldwise._utils.sklearn_private import get_callbacks

_PIPELINE, _RESAMPLING_PIPELINE = "sklearn.Pipeline", "imblearn.Pipeline"
_VECTORIZERS = ("sklearn.CountVectorizer", "sklearn.TfidfVectorizer")
_SELECTORS = (
    "sklearn.SelectKBest",
    "sklearn.SelectPercentile",
    "sklearn.SelectFpr",
    "sklearn.SelectFdr",
    "sklearn.SelectFwe",
    "sklearn.GenericUnivariateSelect",
)
# Per type: the step class, the parameter that lists the branches, and the entry length.
_BRANCHING_TYPES: dict[str, tuple[type[ColumnTransformerStep | FeatureUnionStep], str, int]] = {
    "sklearn.ColumnTransformer": (ColumnTransformerStep, "transformers", 3),
    "sklearn.FeatureUnion": (FeatureUnionStep, "transformer_list", 2),
}


def decompose_pipeline(estimator: Any, needs_fitted: bool) -> DecomposedEstimator:
    """Split `estimator` into steps. With `needs_fitted`, each returns its fitted transformer."""
    steps: dict[str, SharedStep] = {}
    final, final_name = estimator, None
    while _is_model_pipeline(final):  # Flatten nested final pipelines.
        prefix = "" if final_name is None else f"{final_name}__"
        for name, step in final.steps[:-1]:
            if not _is_skipped(step):
                path = prefix + name
                is_sampler = get_type_name(final) == _RESAMPLING_PIPELINE and hasattr(
                    step, "fit_resample"
                )
                steps[path] = (
                    SamplerStep(path, step)
                    if is_sampler
                    else _make_step(path, step, needs_fitted, False)
                )
        name, final = final.steps[-1]
        final_name = prefix + name
    return DecomposedEstimator(final, final_name, steps)


def assemble_pipeline(estimator: Any, fitted: Mapping[str, Any]) -> Any:
    """Build the fitted pipeline from `fitted`, which maps paths to steps, including the last."""
    final_name, final = estimator.steps[-1]
    if final_name not in fitted:
        prefix = f"{final_name}__"
        inner = {
            path.removeprefix(prefix): fitted[path] for path in fitted if path.startswith(prefix)
        }
        fitted = {**fitted, final_name: assemble_pipeline(final, inner)}
    return replace_steps(estimator, fitted)


def _make_step(path: str, transformer: Any, needs_fitted: bool, in_branch: bool) -> TransformerStep:
    """Return the step that shares the most work of `transformer`."""
    kind = get_type_name(transformer)
    if kind in _VECTORIZERS and not needs_fitted:
        from foldwise._shortcuts.pipeline.text import VectorizerStep

        return VectorizerStep(path, transformer, needs_fitted, in_branch)
    if kind in _SELECTORS and callable(transformer.score_func):
        return SelectorStep(path, transformer, needs_fitted, in_branch)
    if kind == "sklearn.StandardScaler" and not needs_fitted and _has_default_params(transformer):
        return StandardScalerStep(path, transformer, needs_fitted, in_branch)
    if kind == "sklearn.OneHotEncoder" and not needs_fitted:
        return OneHotStep(path, transformer, needs_fitted, in_branch)
    if not needs_fitted and is_array_transformer(transformer):
        return ArrayStep(path, transformer, needs_fitted, in_branch)
    if kind == "sklearn.RFE" and not needs_fitted:
        return RFEStep(path, transformer, needs_fitted, in_branch)
    if (
        kind == _PIPELINE
        and _is_decomposable(transformer)
        and _is_transformer(transformer.steps[-1][1])
    ):
        is_encoder = get_type_name(transformer.steps[-1][1]) == "sklearn.OneHotEncoder"
        return (OneHotStep if is_encoder and not needs_fitted else PipelineStep)(
            path,
            transformer,
            needs_fitted,
            in_branch,
            _make_substeps(path, transformer.steps, needs_fitted, in_branch),
        )
    if kind in _BRANCHING_TYPES:
        step_class, parameter, entry_length = _BRANCHING_TYPES[kind]
        branches = getattr(transformer, parameter)
        if _has_valid_branches(transformer, branches, entry_length):
            return step_class(
                path,
                transformer,
                needs_fitted,
                in_branch,
                _make_substeps(path, branches, needs_fitted, True),
            )
    return TransformerStep(path, transformer, needs_fitted, in_branch)


def _make_substeps(
    path: str, entries: Sequence[Any], needs_fitted: bool, in_branch: bool
) -> dict[str, TransformerStep]:
    return {
        name: _make_step(f"{path}__{name}", transformer, needs_fitted, in_branch)
        for name, transformer, *_ in entries
        if _is_transformer(transformer)
    }


def _is_model_pipeline(estimator: Any) -> bool:
    return (
        get_type_name(estimator) in (_PIPELINE, _RESAMPLING_PIPELINE)
        and _is_decomposable(estimator)
        and _is_estimator(estimator.steps[-1][1])
    )


def _is_decomposable(pipeline: Any) -> bool:
    """Return whether `pipeline` is valid up to its last step, and only runs its steps."""
    defaults = _get_default_params(pipeline.__class__)
    other_params = defaults.keys() - {"steps", "memory", "verbose"}
    is_valid_step = (
        _is_imblearn_step if get_type_name(pipeline) == _RESAMPLING_PIPELINE else _is_transformer
    )
    return (
        _has_valid_entries(pipeline, pipeline.steps, 2)
        and all(_is_skipped(step) or is_valid_step(step) for _, step in pipeline.steps[:-1])
        and (isinstance(pipeline.memory, str | None) or hasattr(pipeline.memory, "cache"))
        and isinstance(pipeline.verbose, bool | np.bool_)
        and all(
            freeze_value(getattr(pipeline, name)) == freeze_value(defaults[name])
            for name in other_params
        )
        and not get_callbacks(pipeline)
    )


def _has_valid_branches(transformer: Any, branches: Any, entry_length: int) -> bool:
    n_jobs = transformer.n_jobs
    return (
        _has_valid_entries(transformer, branches, entry_length)
        and isinstance(branches, list)
        and all(_is_transformer(entry[1]) or isinstance(entry[1], str) for entry in branches)
        and (n_jobs is None or (isinstance(n_jobs, int) and n_jobs != 0))
    )


def _has_valid_entries(owner: Any, entries: Any, entry_length: int) -> bool:
    """Return whether the steps or branches are well formed and have valid names."""
    if not isinstance(entries, list | tuple) or not entries:
        return False
    if not all(isinstance(entry, list | tuple) and len(entry) == entry_length for entry in entries):
        return False
    names = {name for name, *_ in entries if isinstance(name, str) and "__" not in name}
    return len(names - _get_default_params(owner.__class__).keys()) == len(entries)


def _is_imblearn_step(step: Any) -> bool:
    if isinstance(step, Pipeline):
        return False
    if hasattr(step, "fit_resample"):
        has_transform = hasattr(step, "transform") or hasattr(step, "fit_transform")
        return _is_estimator(step) and not has_transform
    return _is_transformer(step)


def _has_default_params(step: Any) -> bool:
    """Return whether `step` has default parameters, and no other attributes or callbacks."""
    defaults = _get_default_params(step.__class__)
    return vars(step).keys() == defaults.keys() and all(
        value is defaults[name] for name, value in vars(step).items()
    )


def _is_estimator(step: Any) -> bool:
    return hasattr(step, "fit") and hasattr(step, "get_params") and not isinstance(step, type)


def _is_transformer(step: Any) -> bool:
    return _is_estimator(step) and hasattr(step, "transform")


def _is_skipped(step: Any) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


@cache
def _get_default_params(cls: type) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in signature(cls).parameters.items()}
