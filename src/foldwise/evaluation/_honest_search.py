"""Runs a search, and estimates its best candidate's score without selection bias."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from sklearn.base import clone

from foldwise._engine.plan import Plan
from foldwise._engine.summary import rank_scores
from foldwise._utils.messages import Wording
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._estimate import Estimate, estimate_baseline_score, estimate_best_candidate
from foldwise.evaluation._formatting import describe_estimate, describe_params, render_study_card
from foldwise.evaluation._near_chance import nest_if_near_chance
from foldwise.evaluation._nested import estimate_nested_score, make_outer_cv
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._search import (
    build_search_context,
    fit_search,
    prepare_search,
    runs_on_engine,
)
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation._splitters import materialize_cv


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class HonestSearch:
    """The result of `honest_search`. Greater scores are better, so a loss is negative.

    Attributes
    ----------
    table : DataFrame
        The candidates, best first, indexed by their position in `cv_results_`: `rank`, `score`,
        `std`, `status` ("complete", "failed" or "incomplete"), `fit_time`, `params`.
    best_index, best_params, best_score
        The best candidate, and its score in the search, which is optimistically biased.
    estimate : Estimate
        `score`, `low`, `high` and `method`.
    baseline : float
        The score, on the same folds, of predicting the class priors (and so the majority class) or
        the median; the mean for squared errors. It is pooled over folds if `estimate` is.
    metric : str
    pooled : bool
        Whether scores are computed on all out-of-fold predictions together, because the metric is
        undefined on some fold. Then `std` is NaN.
    predictions : DataFrame
        Of the best candidate, for each test row of each split: `row` (an index into X), `split`,
        `actual`, `predicted`, and any stored `probability_<class>` or `decision`.
    search
        A fitted copy of the search, with `best_estimator_` unless `refit=False`.
    failures : dict
        The cause for each failed candidate, by index.
    plan : Plan
    """

    table: pd.DataFrame
    best_index: int
    best_params: Mapping[str, Any]
    best_score: float
    estimate: Estimate
    baseline: float
    metric: str
    pooled: bool
    predictions: pd.DataFrame
    search: Any
    failures: Mapping[int, str]
    plan: Plan

    def plot(self, ax: Any = None) -> Any:
        """Plot the top candidates against the estimate and the baseline."""
        from foldwise import plot

        top = self.table.dropna(subset="score").head(20)
        top = top.set_index(top["params"].map(describe_params))
        return plot.ranking(top, self.metric, self.estimate, self.baseline, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Search", self, self.table)

    def __repr__(self) -> str:
        return (
            f"The best of {len(self.table):,} candidates ({describe_params(self.best_params)}) "
            f"scored {self.best_score:.4g} in the search; "
            f"{describe_estimate(self.metric, self.estimate, self.baseline)}."
        )


@expand_extras_signature
def honest_search(
    search: Any,
    X: Any,
    y: Any,
    *,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    nested: Any = "auto",
    refit: bool = True,
    probabilities: bool = False,
    params: Mapping[str, Any] | None = None,
    random_state: Any = 1,
    **extras: Unpack[ExtraKwargs],
) -> HonestSearch:
    """Run a search once, and estimate the score of its best candidate on new rows.

    The estimate repeats the selection on resampled out-of-fold predictions, so it needs no further
    fits. On a small dataset that overestimates a candidate that scores near chance, so nested
    cross-validation is used there.

    Parameters
    ----------
    search
        A foldwise search, or scikit-learn's grid or randomized search. It is cloned. Its `cv`,
        `scoring`, `n_jobs`, limits and checkpoint all apply. If every test set of `cv` follows its
        training set, the rows are assumed to be in time order.
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    scoring, n_jobs, **extras
        If given, they override those of `search`. The extras are `exact`, the limits, `checkpoint`,
        `scheduler` and `progress`.
    groups : array of shape (rows,), optional
        No split or resample divides a group. If necessary, `cv` is replaced by its group variant.
    nested : "auto", bool, int or splitter, default="auto"
        True, or outer folds, selects nested cross-validation. So does "auto", time permitting, on
        at most 1,500 rows or groups if racing eliminated candidates or the score is near chance.
        Nesting is always used with a callable `refit`, and on a single holdout split with a scorer
        that needs the fitted model. All the searches share one `time_limit`.
    refit : bool, default=True
        Fit the best candidate on all rows.
    probabilities : bool, default=False
        Store class probabilities, of models that have them, even if the metric does not use them.
    params : dict, optional
        Passed to the search's `fit`, such as `sample_weight`.
    random_state : int, default=1
        Seeds the resampling and the default outer folds.

    Returns
    -------
    HonestSearch
        The best candidate, its `estimate`, the `baseline`, and a `table` of all candidates.
    """
    search, params = prepare_search(search, scoring, n_jobs, extras), params or {}
    if not runs_on_engine(search):
        raise InputError(
            f"search must store predictions, and this {type(search).__name__} does not.",
            parameter="search",
            hint="Use nested_cross_validate.",
        )
    is_auto = isinstance(nested, str)
    if is_auto and nested != "auto":
        raise InputError(
            f"nested must be 'auto', a bool, an int or a splitter, got {nested!r}.",
            parameter="nested",
        )
    outer_cv = None if is_auto or isinstance(nested, bool | None) else materialize_cv(nested)
    context = build_search_context(search, X, y, groups, params, outer_cv)
    must_nest = nested is True or outer_cv is not None or callable(search.refit)
    if outer_cv is None:
        outer_cv = make_outer_cv(context, search.cv, random_state)
    n_time_parts = context.count_splits(outer_cv) + 2 if must_nest else 1
    keep_outputs = (("predict",), ("predict_proba", "predict"))[: 1 + probabilities]
    fitted = clone(search).set_params(time_limit=context.get_time_budget(n_time_parts))
    X, y, constraints = context.X, context.y, context.constraints
    oof = fit_search(fitted, X, y, constraints, params, refit=refit, keep_outputs=keep_outputs)
    assert oof
    if np.isnan(oof.mean_scores).all():
        debug_hint = Wording(", or error_score='raise' to see the cause", "")
        raise InputError(
            f"No candidate has a score: {oof.metric.name} failed on some fold for each.",
            parameter="scoring",
            hint=t"Use a metric that supports these models and this target{debug_hint}.",
        )
    fitted.time_limit, best_index = search.time_limit, int(fitted.best_index_)
    baseline = estimate_baseline_score(context.evaluate_baseline(oof))
    estimate = None if must_nest else estimate_best_candidate(oof, random_state)
    if estimate is None:
        estimate = estimate_nested_score(search, context, outer_cv)
    elif is_auto:
        estimate = nest_if_near_chance(estimate, search, context, oof, baseline, random_state)
    return HonestSearch(
        _build_candidate_table(fitted, oof),
        best_index,
        fitted.best_params_,
        float(oof.mean_scores[best_index]),
        estimate,
        baseline,
        oof.metric.name,
        oof.metric.pooled,
        oof.to_frame(best_index),
        fitted,
        fitted.failures_,
        fitted.plan_,
    )


def _build_candidate_table(search: Any, oof: OOFResults) -> pd.DataFrame:
    status = np.where(np.isnan(oof.mean_scores), "incomplete", "complete")
    status[list(search.failures_)] = "failed"
    columns = {
        "rank": rank_scores(oof.mean_scores),
        "score": oof.mean_scores,
        "std": oof.std_scores,
        "status": status,
        "fit_time": search.cv_results_["mean_fit_time"],
        "params": search.cv_results_["params"],
    }
    table = pd.DataFrame(columns).rename_axis("candidate")
    return table.iloc[np.lexsort((table["rank"], table.index != search.best_index_))]
