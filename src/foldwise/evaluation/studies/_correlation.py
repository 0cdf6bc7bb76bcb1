"""Correlation between model scores under a cheap splitter and under leave-one-out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Unpack

import pandas as pd
from sklearn.model_selection import KFold

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._formatting import render_study_card
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation._splitters import materialize_cv
from foldwise.evaluation.studies._reference_cv import make_reference_cv
from foldwise.evaluation.studies._suite import resolve_models

_CONCLUSIONS = (
    (0.9, "almost as {} does, so they can replace it"),
    (0.5, "roughly as {} does, so rely only on large differences or repeat the folds"),
    (-1.1, "unlike {}, so use more folds or repeat them"),
)


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class HarnessCorrelation:
    """The result of `harness_correlation`.

    Attributes
    ----------
    table : DataFrame
        By model: its `score` on the chosen folds, and the `ideal` one.
    pearson, spearman : float
        The correlation of those scores, and of their ranks.
    ideal_name, metric : str
    failures : dict
        The cause for each model that lacks a score, by name.
    """

    table: pd.DataFrame
    pearson: float
    spearman: float
    ideal_name: str
    metric: str
    failures: Mapping[Any, str]

    def plot(self, ax: Any = None) -> Any:
        """Plot each model's score under `cv` against its `ideal` score."""
        from foldwise import plot

        return plot.agreement(self.table.dropna(), self.metric, self.ideal_name, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Correlation with the reference splitter", self, self.table)

    def __repr__(self) -> str:
        n = len(self.table.dropna())
        template = next((text for limit, text in _CONCLUSIONS if self.spearman >= limit), None)
        if template is None:
            return f"The {n} scored models have equal {self.metric}, so they cannot be ranked."
        return (
            f"These folds rank {n} models by {self.metric} {template.format(self.ideal_name)} "
            f"(Pearson {self.pearson:.3f}, Spearman {self.spearman:.3f})."
        )


@expand_extras_signature
def harness_correlation(
    models: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    ideal: Any = None,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    task: str | None = None,
    random_state: Any = 1,
    **extras: Unpack[ExtraKwargs],
) -> HarnessCorrelation:
    """Score many models with `cv` and by leave-one-out, and correlate the two.

    Parameters
    ----------
    models : dict, list or None
        At least three estimators. None is the default suite of `compare`.
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    cv : int, splitter or list of splits, optional
        The folds to check. By default `KFold(10, shuffle=True)`.
    ideal : splitter, optional
        As for `k_sensitivity`.
    scoring, groups, n_jobs, task, random_state
        As for `compare`.
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    HarnessCorrelation
        `pearson`, `spearman`, and a `table` of each model's two scores.
    """
    estimators, cv = resolve_models(models, X, y, task, random_state), materialize_cv(cv)
    if len(estimators) < 3:
        raise InputError(
            f"models must have at least 3 estimators, got {len(estimators)}.", parameter="models"
        )
    metric = ScorerSpec.from_models(scoring, estimators.values())
    context = EvaluationContext.from_data(X, y, groups, metric, cv).with_options(n_jobs, **extras)
    cv = KFold(10, shuffle=True, random_state=random_state) if cv is None else cv
    reference, name = make_reference_cv(context, ideal)
    cv_run, reference_run = context.evaluate_models(list(estimators.values()), [cv, reference])
    names = list(estimators)
    failures = reference_run.check_failures(names) | cv_run.check_failures(names)
    columns = {"score": cv_run.oof.mean_scores, "ideal": reference_run.oof.mean_scores}
    table = pd.DataFrame(columns, pd.Index(names, name="model"))
    pearson, spearman = (float(table.corr(method).iloc[0, 1]) for method in ("pearson", "spearman"))
    return HarnessCorrelation(table, pearson, spearman, name, context.metric.name, failures)
