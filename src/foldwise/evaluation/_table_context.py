"""The rows, folds and metric that a command determines before its first fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from foldwise._metrics.scorer import ScorerSpec
from foldwise.catalogue._preprocessing import MAX_CATEGORIES
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._cv_schemes import CVScheme, ResolvedCV, resolve_cv, split_holdout
from foldwise.evaluation._splitters import IndexPair
from foldwise.tables import Problem

_MIN_FIT_TIMEOUT = 30
_TREE_VALUES_PER_SECOND = 500  # for a thousand deep trees
_KERNEL_VALUES_PER_SECOND = 1e8
_ENCODED_WIDTHS = {"date": 6, "text": 100}


@dataclass(frozen=True, kw_only=True)
class TableContext(EvaluationContext):
    """The data, folds and metric on which a command scores candidates.

    problem : the rows used for cross-validation.
    full_problem : all rows, including any final holdout set.
    holdout_split : the search and holdout indices into `full_problem`, or None.
    """

    problem: Problem
    splits: ResolvedCV
    seed: int
    full_problem: Problem
    holdout_split: IndexPair | None

    @classmethod
    def from_problem(
        cls,
        full_problem: Problem,
        metric: ScorerSpec,
        scheme: CVScheme | None,
        *,
        seed: int,
        gap: int = 0,
        holdout: float | None = None,
        choose_splits: Callable[[Problem], ResolvedCV] | None = None,
    ) -> TableContext:
        """Split the table. If `scheme` is None, `choose_splits` overrides the default folds."""
        holdout_split = None if holdout is None else split_holdout(full_problem, holdout, seed, gap)
        problem = full_problem if holdout_split is None else full_problem.take(holdout_split[0])
        if scheme is None and choose_splits:
            splits = choose_splits(problem)
        else:
            splits = resolve_cv(problem, scheme, seed, gap)
        data = EvaluationContext.from_data(problem.X, problem.y, problem.groups, metric, splits.cv)
        return cls(
            **vars(data),
            problem=problem,
            splits=splits,
            seed=seed,
            full_problem=full_problem,
            holdout_split=holdout_split,
        )

    @property
    def cv_kwargs(self) -> dict[str, Any]:
        """The `cv` and `scoring` arguments for a search or a study."""
        return {"cv": self.splits.cv, "scoring": self.metric.scoring}

    @property
    def is_pooled(self) -> bool:
        """Whether the metric is undefined on some fold, as AUC is on one row."""
        return self.adapt_metric(self.adapt_cv(self.splits.cv)).pooled

    def score_holdout(self, model: Any, options: Mapping[str, Any]) -> tuple[float, float]:
        """Fit `model` on `problem`; return its and the baseline's holdout scores."""
        problem, cv = self.full_problem, [self.holdout_split]
        context = EvaluationContext.from_data(problem.X, problem.y, problem.groups, self.metric, cv)
        # With exact=True, the score is that of the estimator that is returned to the user.
        context = context.with_options(**{**options, "exact": True})
        [run] = context.evaluate_models([model], [cv])
        run.check_failures(["best"])
        baseline = context.evaluate_baseline(run.oof)
        return float(run.oof.mean_scores[0]), float(baseline.mean_scores[0])


def estimate_fit_timeout(problem: Problem) -> float:
    """Return several times the fit time of the slowest default candidate."""
    n_features = sum(
        min(column.n_distinct, MAX_CATEGORIES)
        if column.role == "category"
        else _ENCODED_WIDTHS.get(column.role, 1)
        for column in problem.schema.features
    )
    n_samples = len(problem.y)
    # Boosting grows trees for each class, and a kernel compares all pairs of rows.
    n_ensembles = len(pd.unique(problem.y)) / 2 if problem.task == "classification" else 1
    tree_seconds = n_samples * n_features * n_ensembles / _TREE_VALUES_PER_SECOND
    kernel_seconds = n_samples**2 * n_features / _KERNEL_VALUES_PER_SECOND
    return float(round(_MIN_FIT_TIMEOUT + tree_seconds + kernel_seconds))
