"""Fits a search on folds that respect groups and time order, with a pooled metric if needed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from foldwise._engine.summary import rank_scores
from foldwise._metrics.scorer import ScorerSpec
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._oof import OOFResults, configure_spilling
from foldwise.evaluation._sklearn_call import ExtraKwargs, check_extras
from foldwise.evaluation._splitters import SplitConstraints, materialize_cv, peek_splits
from foldwise.search._base import SearchMixin
from foldwise.search._grid import get_drop_in_class
from foldwise.search._routing import resolve_scorers, route_search_params


def prepare_search(search: Any, scoring: Any, n_jobs: int | None, extras: Mapping[str, Any]) -> Any:
    """Clone `search` with a study's keywords, as the equivalent foldwise class if there is one."""
    if not all(hasattr(search, name) for name in ("estimator", "cv", "scoring", "refit")):
        raise InputError(
            f"search must be a search such as GridSearchCV, got {type(search).__name__}.",
            parameter="search",
            hint="Put a pipeline inside the search, or score one model with cross_validate.",
        )
    check_extras(extras)
    params = {**search.get_params(deep=False), "cv": materialize_cv(search.cv)}
    if getattr(search, "error_score", "raise") != "raise":
        # A numeric value could exceed a valid negative score.
        params["error_score"] = np.nan
    if scoring is not None:
        params |= {"scoring": scoring, "refit": isinstance(search.refit, str) or search.refit}
    if n_jobs is not None:
        params["n_jobs"] = n_jobs
    prepared = clone(get_drop_in_class(search)(**params))
    if runs_on_engine(prepared):
        return prepared.set_params(**extras)
    if keys := extras.keys() - {"progress"}:
        raise InputError(
            f"{type(search).__name__} does not support {min(keys)}.",
            parameter=min(keys),
            hint="Omit it, or use a foldwise search.",
        )
    return prepared


def runs_on_engine(search: Any) -> bool:
    return isinstance(search, SearchMixin) and not search._needs_sklearn()


def build_search_context(
    search: Any, X: Any, y: Any, groups: Any, params: Mapping[str, Any], cv: Any
) -> EvaluationContext:
    """Return a context with the metric, controls and fit parameters of `search`."""
    if "groups" in params:
        raise InputError(
            "params must not contain 'groups'.",
            parameter="params",
            hint="Pass groups by its own keyword.",
        )
    name, scoring = _get_refit_metric(search)
    names = [name for name in ExtraKwargs.__annotations__ if hasattr(search, name)]
    extras = {name: getattr(search, name) for name in names}
    metric = ScorerSpec.from_scoring(scoring, search.estimator)
    context = EvaluationContext.from_data(X, y, groups, metric, cv, search.cv)
    context = context.with_options(search.n_jobs, **extras)
    routed = route_search_params(search, resolve_scorers(search.estimator, search.scoring), params)
    score_params = next(spec.params for spec in routed.metrics if spec.key == name)
    metric = replace(metric, params=score_params)
    return replace(context, metric=metric, params=params, fit_params=routed.fit)


def fit_search(
    search: Any,
    X: Any,
    y: Any,
    constraints: SplitConstraints,
    params: Mapping[str, Any],
    *,
    refit: bool,
    keep_outputs: tuple[tuple[str, ...], ...] = (),
) -> OOFResults | None:
    """Fit `search` in place. Return its out-of-fold results, or None if scikit-learn ran it.

    If `keep_outputs` is not empty, those outputs and the metric's are stored.
    """
    original_params = {"cv": search.cv, "scoring": search.scoring}
    search.cv, oof = constraints.adapt_cv(search.cv, X, y), None
    if not callable(search.refit) and _get_refit_metric(search)[0] is None:
        search.refit = refit
    if runs_on_engine(search):
        oof = _fit_on_engine(search, X, y, constraints, params, refit, keep_outputs)
    else:
        search.fit(X, y, **params)
    search.set_params(**original_params)
    return oof


def _fit_on_engine(
    search: Any,
    X: Any,
    y: Any,
    constraints: SplitConstraints,
    params: Mapping[str, Any],
    refit: bool,
    keep_outputs: tuple[tuple[str, ...], ...],
) -> OOFResults:
    name, scoring = _get_refit_metric(search)
    original_spec = ScorerSpec.from_scoring(scoring, search.estimator)
    metric = original_spec.adapt_to_splits(peek_splits(search.cv, X, y), y)
    outputs = metric.add_outputs(*keep_outputs) if keep_outputs or metric.pooled else ()
    if metric is not original_spec:
        scorers = resolve_scorers(search.estimator, search.scoring)
        scorer = metric.per_split.scorer
        search.scoring = {**scorers, name: scorer} if name else scorer
    evaluator, candidates = search._prepare_search(
        X, y, params, search._get_controls(), refit, keep_outputs=outputs
    )
    with evaluator:
        configure_spilling(evaluator, evaluator.monitor.n_planned)
        search._execute_search(evaluator, candidates)
        oof = OOFResults.from_evaluator(evaluator, constraints, metric, name)
        if metric.pooled:
            _set_pooled_scores(search, oof, name)
            search._set_best_attributes(search._select_best_candidate(evaluator))
        if refit:
            search._refit_best(evaluator)
    return oof


def _get_refit_metric(search: Any) -> tuple[str | None, Any]:
    """Return the selection metric's name (None unless multimetric) and its `scoring`."""
    if not isinstance(search.scoring, list | tuple | set | dict):
        return None, search.scoring
    scorers = resolve_scorers(search.estimator, search.scoring)
    name = next(iter(scorers)) if callable(search.refit) else search.refit
    if name not in scorers:
        raise InputError(
            f"With several metrics, refit must name one of {list(scorers)}, got {search.refit!r}.",
            parameter="refit",
        )
    return name, search.scoring[name] if isinstance(search.scoring, dict) else name


def _set_pooled_scores(search: Any, oof: OOFResults, name: str | None) -> None:
    """Replace the proxy metric's scores in `cv_results_` with the pooled scores."""
    cv_results, key = search.cv_results_, name or "score"
    for column in cv_results:
        if column.endswith((f"_test_{key}", f"_train_{key}")):
            cv_results[column] = np.full(len(oof.mean_scores), np.nan)
    cv_results[f"mean_test_{key}"] = oof.mean_scores
    cv_results[f"rank_test_{key}"] = rank_scores(oof.mean_scores)
    scorer = oof.metric.scorer
    search.scorer_ = {**search.scorer_, name: scorer} if name else scorer
