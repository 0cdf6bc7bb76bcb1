"""Nested cross-validation: the score of a complete search on held-out rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd
from sklearn.base import clone

from foldwise._utils.public import set_module
from foldwise.evaluation._estimate import (
    Estimate,
    estimate_baseline_score,
    estimate_single_candidate,
)
from foldwise.evaluation._formatting import describe_estimate, describe_params, render_study_card
from foldwise.evaluation._nested import run_outer_folds
from foldwise.evaluation._search import (
    build_search_context,
    fit_search,
    prepare_search,
    runs_on_engine,
)
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation._splitters import is_predefined, materialize_cv


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class NestedScore:
    """The result of `nested_cross_validate`.

    Attributes
    ----------
    table : DataFrame
        For each outer fold: `score` (NaN if pooled), `inner_score`, and the best `params`.
    estimate : Estimate
        Also as `score` and `interval`.
    baseline : float
    metric : str
    predictions : DataFrame
        Of each outer fold's best candidate, in the format of `honest_search`.
    search
        The same search, fitted on all rows; None with `refit=False`. Its `best_estimator_` and
        `best_params_` are attributes here too.
    """

    table: pd.DataFrame
    estimate: Estimate
    baseline: float
    metric: str
    predictions: pd.DataFrame
    search: Any

    @property
    def score(self) -> float:
        return self.estimate.score

    @property
    def interval(self) -> tuple[float, float]:
        return self.estimate.low, self.estimate.high

    @property
    def best_estimator_(self) -> Any:
        return self._fitted_search.best_estimator_

    @property
    def best_params_(self) -> Mapping[str, Any]:
        return self._fitted_search.best_params_

    @property
    def _fitted_search(self) -> Any:
        if self.search is None:
            raise AttributeError("best_estimator_ and best_params_ require refit=True, got False.")
        return self.search

    def plot(self, ax: Any = None) -> Any:
        """Plot each outer fold's score beside the inner score of its best candidate."""
        from foldwise import plot

        return plot.outer_folds(self.table, self.metric, self.estimate, self.baseline, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Nested cross-validation", self, self.table)

    def __repr__(self) -> str:
        counts = self.table["params"].map(describe_params).value_counts()
        return (
            f"From this search, {describe_estimate(self.metric, self.estimate, self.baseline)}; "
            f"the most frequent best candidate ({counts.index[0]}) was selected in "
            f"{counts.iloc[0]} of {len(self.table)} outer folds."
        )


@expand_extras_signature
def nested_cross_validate(
    search: Any,
    X: Any,
    y: Any,
    cv: Any = 10,
    *,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    refit: bool = True,
    params: Mapping[str, Any] | None = None,
    **extras: Unpack[ExtraKwargs],
) -> NestedScore:
    """Run a search on each outer training set, and score it on the test set.

    Parameters
    ----------
    search
        A foldwise or scikit-learn search. It is cloned.
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    cv : int, splitter or list of splits, default=10
        The outer folds, interpreted as in scikit-learn. If either they or the search's folds are in
        time order, both become so. If the search's folds are predefined and there are no groups,
        they replace an integer `cv`.
    scoring, n_jobs, **extras
        If given, they override those of `search`. The extras are `exact`, the limits, `checkpoint`,
        `scheduler` and `progress`. `time_limit` is for all the searches together.
    groups : array of shape (rows,), optional
        No inner or outer split divides a group. A splitter is replaced by its group variant.
    refit : bool, default=True
        Also run the search on all rows, for `best_estimator_`.
    params : dict, optional
        Passed to the search's `fit`, such as `sample_weight`.

    Returns
    -------
    NestedScore
        `score`, `interval`, a `table` of each outer fold's best candidate, and `best_estimator_`.
    """
    search = prepare_search(search, scoring, n_jobs, extras)
    cv, params = materialize_cv(cv), params or {}
    context, fitted = build_search_context(search, X, y, groups, params, cv), None
    has_dependent_rows = context.constraints.has_dependent_rows
    if isinstance(cv, int) and is_predefined(search.cv) and not has_dependent_rows:
        cv = search.cv  # Only these splits encode the dependencies between rows.
    if refit:
        fitted = clone(search)
        if runs_on_engine(fitted):
            fitted.time_limit = context.get_time_budget(context.count_splits(cv) + 2)
        fit_search(fitted, context.X, context.y, context.constraints, params, refit=True)
    oof, best_candidates = run_outer_folds(search, context, cv)
    table = pd.DataFrame(best_candidates).assign(score=oof.fold_scores[0]).rename_axis("fold")
    table = table[["score", "inner_score", "params"]]
    estimate = estimate_single_candidate(oof, "nested")
    baseline = estimate_baseline_score(context.evaluate_baseline(oof))
    return NestedScore(table, estimate, baseline, oof.metric.name, oof.to_frame(0), fitted)
