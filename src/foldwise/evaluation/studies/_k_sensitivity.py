"""Sensitivity of a cross-validation score to the number of folds."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._estimate import estimate_fold_mean
from foldwise.evaluation._formatting import render_study_card
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation.studies._reference_cv import make_reference_cv


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class KSensitivity:
    """The result of `k_sensitivity`.

    Attributes
    ----------
    table : DataFrame
        By k: `mean`, `min` and `max` over the folds, and the mean's `difference` from `ideal`.
        Where single folds cannot be scored, the mean is pooled and has no range.
    ideal : float
        The score under the reference splitter `ideal_name`: leave-one-out on a small dataset.
    tolerance : float
        The largest negligible difference: half the margin of the 95% interval of `ideal`.
    metric : str
    """

    table: pd.DataFrame
    ideal: float
    ideal_name: str
    tolerance: float
    metric: str

    @property
    def enough(self) -> int | None:
        """The smallest k from which every mean is within `tolerance` of `ideal`."""
        is_close = self.table["difference"].dropna().abs() <= self.tolerance
        is_converged = is_close[::-1].cummin()[::-1]
        return int(is_converged.idxmax()) if is_converged.any() else None

    def plot(self, ax: Any = None) -> Any:
        """Plot the mean and range for each k, against the `ideal` score."""
        from foldwise import plot

        return plot.fold_counts(self.table, self.metric, self.ideal, self.ideal_name, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Number of folds", self, self.table)

    def __repr__(self) -> str:
        ideal = f"{self.tolerance:.2g} of the {self.ideal:.4g} by {self.ideal_name}"
        if self.enough is not None:
            return f"{self.enough} folds are enough: from there {self.metric} stays within {ideal}."
        return (
            f"Up to {self.table.index[-1]} folds, {self.metric} does not stay within {ideal}; "
            "use more folds, or repeat them."
        )


@expand_extras_signature
def k_sensitivity(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    ks: Iterable[int] = range(2, 31),
    cv: Any = None,
    ideal: Any = None,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    **extras: Unpack[ExtraKwargs],
) -> KSensitivity:
    """Score an estimator with each number of folds, and by leave-one-out.

    Parameters
    ----------
    estimator : estimator
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    ks : iterable of int, default=2 to 30
        Values that exceed the number of rows, groups or rows per class are skipped.
    cv : splitter, optional
        The splitter whose `n_splits` is varied, such as `StratifiedKFold` or `TimeSeriesSplit`.
        By default `KFold(shuffle=True, random_state=1)`.
    ideal : splitter, optional
        By default leave-one-out; leave-one-group-out with groups; in time order, a step at a time
        through the later half. Where that is over 1,000 fits, 100 folds.
    scoring : str or scorer, optional
        By default the estimator's own `score`.
    groups : array of shape (rows,), optional
        No split divides a group.
    n_jobs : int, optional
        Cores to use; -1 is all.
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    KSensitivity
        A `table` by k, the `ideal` score, and the smallest sufficient k, `enough`.
    """
    cv = KFold(shuffle=True, random_state=1) if cv is None else cv
    if not hasattr(cv, "n_splits") or (hasattr(cv, "test_size") and not hasattr(cv, "gap")):
        raise InputError(
            f"cv must be a k-fold splitter, such as KFold, got {cv!r}.", parameter="cv"
        )
    metric = ScorerSpec.from_scoring(scoring, estimator)
    context = EvaluationContext.from_data(X, y, groups, metric, cv).with_options(n_jobs, **extras)
    requested = sorted(set(ks))
    if not requested or not all(isinstance(k, int | np.integer) and k >= 2 for k in requested):
        raise InputError(f"ks must be integers >= 2, got {requested}.", parameter="ks")
    max_folds = _get_max_folds(context, cv)
    if not (counts := [k for k in requested if k <= max_folds]):
        raise InputError(
            f"ks must include a value <= {max_folds} for this data, got {requested}.",
            parameter="ks",
        )
    reference, name = make_reference_cv(context, ideal)
    splitters = [reference, *(_copy_with_n_splits(cv, k) for k in counts)]
    reference_run, *runs = context.evaluate_models(
        [estimator], splitters, keep_predictions=True, error_score=np.nan
    )
    reference_run.check_failures([type(estimator).__name__])
    estimate = estimate_fold_mean(reference_run.oof, name)
    records = [
        (run.oof.mean_scores[0], run.oof.fold_scores.min(), run.oof.fold_scores.max())
        for run in runs
    ]
    table = pd.DataFrame(records, pd.Index(counts, name="k"), ["mean", "min", "max"])
    table["difference"] = table["mean"] - estimate.score
    tolerance = (estimate.high - estimate.low) / 4
    return KSensitivity(table, estimate.score, name, tolerance, reference_run.oof.metric.name)


def _copy_with_n_splits(cv: Any, n_splits: int) -> Any:
    cv = deepcopy(cv)
    cv.n_splits = n_splits
    return cv


def _get_max_folds(context: EvaluationContext, cv: Any) -> int:
    if (gap := context.constraints.gap) is not None:
        size = getattr(cv, "test_size", None)
        timestamp_count = context.constraints.count_timestamps(context.n_samples)
        return (timestamp_count - gap - 1) // size if size else timestamp_count // (gap + 1) - 1
    max_class_count = int(context.class_counts.max()) if "Stratified" in type(cv).__name__ else 0
    return context.constraints.get_max_folds(context.n_samples, max_class_count)[0]
