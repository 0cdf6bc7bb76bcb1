"""Switches to nested cross-validation where resampling predictions leaves a bias.

Each fold's model is trained on the other folds' rows, so a spurious pattern in the full dataset
raises the score on both the selection rows and the evaluation rows. With real signal the effect is
negligible. On noise it adds about 0.25 / sqrt(n_samples) to accuracy, and only refitting removes
it. Racing adds about as much, because it eliminates candidates on the rows that are resampled.
"""

import warnings
from contextlib import suppress
from time import monotonic
from typing import Any

import numpy as np
from sklearn.base import clone

from foldwise._engine.indexing import count_rows
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._estimate import Estimate, compute_chance_score
from foldwise.evaluation._nested import estimate_nested_score, make_outer_cv
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._splitters import make_repeated_kfold

_MAX_UNITS = 1500  # Above this, the bias is under 0.7 percentage points.
_N_INNER_FOLDS = 5


def nest_if_near_chance(
    estimate: Estimate,
    search: Any,
    context: EvaluationContext,
    oof: OOFResults,
    baseline: float,
    random_state: Any,
) -> Estimate:
    """Return a nested estimate if `estimate` may be biased and time remains."""
    # In time order, or with one holdout, no two models were trained on each other's test rows.
    if oof.constraints.gap is not None or min(oof.scores.shape) < 2:
        return estimate
    has_eliminated = search.race and np.isnan(oof.mean_scores).any() and is_small_sample(oof)
    min_score = -np.inf if oof.metric.parts else baseline
    if not (has_eliminated or is_near_chance(estimate, oof, min_score, random_state)):
        return estimate
    outer_cv = make_outer_cv(context, search.cv, random_state)
    n_inner = min(_N_INNER_FOLDS, len(oof.splits))
    cost_ratio = context.count_splits(outer_cv) * n_inner / len(oof.splits)
    remaining = context.get_time_budget()
    if remaining is not None and remaining < cost_ratio * (monotonic() - context.start_time):
        return estimate
    inner_cv = make_repeated_kfold(n_inner, context.class_counts.max() > 2 * n_inner, random_state)
    # The search has already warned about failures. The data may be too small for nested splits.
    with warnings.catch_warnings(action="ignore"), suppress(TimeoutError, ValueError):
        nested = estimate_nested_score(clone(search).set_params(cv=inner_cv), context, outer_cv)
        return nested if np.isfinite(nested.score) else estimate
    return estimate


def is_small_sample(oof: OOFResults) -> bool:
    """Return whether there are few enough rows or groups for the bias to matter."""
    return oof.constraints.count_units(count_rows(oof.y)) <= _MAX_UNITS


def is_near_chance(estimate: Estimate, oof: OOFResults, baseline: float, random_state: Any) -> bool:
    """Return whether the sample is small and `estimate` may be only selection bias.

    That is so unless `estimate.low` exceeds both `baseline` and the score against a permuted
    target. The latter is not available for a scorer that needs the fitted model.
    """
    if not is_small_sample(oof):
        return False
    if oof.metric.parts and estimate.low > baseline:
        with warnings.catch_warnings(action="ignore"):
            baseline = compute_chance_score(oof, int(np.nanargmax(oof.mean_scores)), random_state)
    return not estimate.low > baseline
