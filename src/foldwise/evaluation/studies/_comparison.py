"""Compares models on the same folds, with a significance test against the best."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.pipeline import Pipeline

from foldwise._engine.summary import rank_scores
from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._estimate import (
    Estimate,
    ResampledScores,
    estimate_baseline_score,
    estimate_best_candidate,
    estimate_single_candidate,
    resample_scores,
)
from foldwise.evaluation._formatting import describe_estimate, format_names, render_study_card
from foldwise.evaluation._near_chance import nest_if_near_chance
from foldwise.evaluation._nested import estimate_nested_score, make_outer_cv
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation._splitters import make_repeated_kfold, materialize_cv
from foldwise.evaluation.studies._suite import resolve_models
from foldwise.search._grid import GridSearchCV

BASELINE = "baseline"


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes
    ----------
    table : DataFrame
        By model, the best first, with "baseline" among them: `rank`, `score`, `std`, the interval
        `low` to `high`, `p_value` against the best, `tied` with it, and `fit_time` for one fold.
    scores : DataFrame
        Models by splits.
    best
        The name of the best model. `best_model` is that model, unfitted.
    estimate : Estimate
        For the best model, corrected for selection bias.
    baseline : float
    metric : str
    failures : dict
        The cause for each model that has no score, by name.
    """

    table: pd.DataFrame
    scores: pd.DataFrame
    best: Any
    best_model: Any
    estimate: Estimate
    baseline: float
    metric: str
    failures: Mapping[Any, str]

    @property
    def tied(self) -> list[Any]:
        """The other models that do not differ significantly from the best."""
        return [name for name in self.table.index[self.table["tied"]] if name != self.best]

    def plot(self, ax: Any = None) -> Any:
        """Plot each model's score and interval, marking those that tie with the best."""
        from foldwise import plot

        table = self.table.drop(BASELINE).dropna(subset="score")
        return plot.ranking(table, self.metric, self.estimate, self.baseline, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Comparison of models", self, self.table)

    def __repr__(self) -> str:
        ties = "and significantly better than the others"
        if self.tied:
            ties = f"but not significantly better than {format_names(self.tied)}"
        if self.table["p_value"].count() < 2:
            ties = "though these folds allow no significance test"
        failed = f" ({format_names(self.failures)} could not be scored)" if self.failures else ""
        return (
            f"{format_names([self.best])} is best at {self.table['score'][self.best]:.4g}, {ties}"
            f"{failed}; {describe_estimate(self.metric, self.estimate, self.baseline)}."
        )


@expand_extras_signature
def compare(
    models: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    alpha: float = 0.05,
    task: str | None = None,
    random_state: Any = 1,
    **extras: Unpack[ExtraKwargs],
) -> Comparison:
    """Score models and the naive baseline on the same folds, and test each against the best.

    The test is the paired t-test with Nadeau and Bengio's correction for overlapping training sets.

    Parameters
    ----------
    models : dict, list or None
        Estimators, optionally named. None is `default_suite` with imputation, scaling and encoding.
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    cv : int, splitter or list of splits, optional
        By default ten shuffled folds, stratified for classification, repeated three times.
    scoring : str or scorer, optional
        By default accuracy or R2.
    groups : array of shape (rows,), optional
        No split divides a group.
    n_jobs : int, optional
        Cores to use; -1 is all.
    alpha : float, default=0.05
        A model ties with the best unless its two-sided p-value is below this.
    task : {"classification", "regression"}, optional
        For the default models. By default inferred from `y`.
    random_state : int, default=1
        Seeds the default folds and models.
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    Comparison
        The `best` model, those `tied` with it, its `estimate`, and a `table` of all.
    """
    if not 0 < alpha < 1:
        raise InputError(f"alpha must be in (0, 1), got {alpha!r}.", parameter="alpha")
    estimators, cv = resolve_models(models, X, y, task, random_state), materialize_cv(cv)
    metric = ScorerSpec.from_models(scoring, estimators.values())
    context = EvaluationContext.from_data(X, y, groups, metric, cv).with_options(n_jobs, **extras)
    if cv is None:
        cv = make_repeated_kfold(10, context.constraints.is_classifier, random_state, n_repeats=3)
    models = list(estimators.values())
    [run] = context.evaluate_models(models, [cv], keep_predictions=True)
    oof, failures = run.oof, run.check_failures(list(estimators))
    baseline_oof, best_index = context.evaluate_baseline(oof), int(np.nanargmax(oof.mean_scores))
    resampled = resample_scores(oof)
    resampled = resampled._replace(
        block_scores=np.vstack([resampled.block_scores, resample_scores(baseline_oof).block_scores])
    )
    means = np.append(oof.mean_scores, baseline_oof.mean_scores)
    index = pd.Index([*estimators, BASELINE], name="model")
    margins = resampled.compute_margin(resampled.block_scores)
    p_values = _compute_p_values(resampled, best_index)
    scores = np.vstack([oof.fold_scores, baseline_oof.fold_scores])
    columns = {
        "rank": rank_scores(means),
        "score": means,
        "std": scores.std(axis=1),
        "low": np.clip(means - margins, *oof.metric.bounds),
        "high": np.clip(means + margins, *oof.metric.bounds),
        "p_value": p_values,
        "tied": p_values >= alpha,
        "fit_time": np.append(run.evaluator.results.get_times("fit_time").mean(axis=1), np.nan),
    }
    table = pd.DataFrame(columns, index).sort_values("rank", kind="stable")
    baseline = estimate_baseline_score(baseline_oof)
    estimate = _estimate_best_model(models, context, cv, oof, baseline, random_state)
    split_scores = pd.DataFrame(scores, index).rename_axis(columns="split").loc[table.index]
    best, best_model = index[best_index], models[best_index]
    return Comparison(
        table, split_scores, best, best_model, estimate, baseline, metric.name, failures
    )


def _estimate_best_model(
    models: list[Any],
    context: EvaluationContext,
    cv: Any,
    oof: OOFResults,
    baseline: float,
    random_state: Any,
) -> Estimate:
    """Estimate the best model's score, treating its selection as a grid search."""
    if len(models) == 1:
        return estimate_single_candidate(oof, "cross-validation")
    scored = [models[index] for index in np.flatnonzero(np.isfinite(oof.mean_scores))]
    search = GridSearchCV(
        Pipeline([("model", scored[0])]),
        {"model": scored},
        scoring=context.metric.scorer,
        cv=cv,
        exact=context.exact,
        **{name: value for name, value in vars(context.controls).items() if name != "isolated"},
    )
    if (estimate := estimate_best_candidate(oof, random_state)) is None:
        return estimate_nested_score(search, context, make_outer_cv(context, cv, random_state))
    return nest_if_near_chance(estimate, search, context, oof, baseline, random_state)


def _compute_p_values(resampled: ResampledScores, best_index: int) -> np.ndarray:
    differences = resampled.block_scores - resampled.block_scores[best_index]
    means, errors = np.abs(differences.mean(axis=1)), resampled.compute_standard_error(differences)
    with np.errstate(divide="ignore", invalid="ignore"):
        t = np.where((means == 0) & (errors == 0), 0, means / errors)
    return np.asarray(2 * stats.t.sf(t, differences.shape[1] - 1))
