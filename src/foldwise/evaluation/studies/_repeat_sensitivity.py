"""Convergence of a cross-validation score with the number of repeats."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._estimate import estimate_fold_mean
from foldwise.evaluation._formatting import render_study_card
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature
from foldwise.evaluation._splitters import make_repeated_kfold

# Shuffle noise of a quarter of the sampling error widens the interval by only 3%.
_MAX_NOISE_RATIO = 0.25


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class RepeatSensitivity:
    """The result of `repeat_sensitivity`.

    Attributes
    ----------
    table : DataFrame
        By number of repeats: `mean`; `standard_error`, computed from all those folds' scores;
        and `shuffle_noise`, the standard deviation of that mean under other shuffles.
    sampling_error : float
        The standard error due to the finite sample, which repeats do not reduce.
    metric : str
    """

    table: pd.DataFrame
    sampling_error: float
    metric: str

    @property
    def enough(self) -> int | None:
        """The smallest repeat count with shuffle noise <= `sampling_error` / 4."""
        is_converged = self.table["shuffle_noise"] <= _MAX_NOISE_RATIO * self.sampling_error
        return int(is_converged.idxmax()) if is_converged.any() else None

    def plot(self, ax: Any = None) -> Any:
        """Plot the mean and standard error for each number of repeats."""
        from foldwise import plot

        return plot.repeats(self.table, self.metric, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Number of repeats", self, self.table)

    def __repr__(self) -> str:
        n_repeats = self.enough or len(self.table)
        mean, noise = self.table.loc[n_repeats, ["mean", "shuffle_noise"]]
        if np.isnan(noise):
            return f"One repeat gives {self.metric} {mean:.4g}; its variance requires two."
        subject = "One repeat is" if n_repeats == 1 else f"{n_repeats} repeats are"
        return (
            f"{subject} {'' if self.enough else 'not yet '}enough: reshuffling changes "
            f"{self.metric} ({mean:.4g}) by about {noise:.2g}, and the sampling error is "
            f"about {self.sampling_error:.2g}."
        )


@expand_extras_signature
def repeat_sensitivity(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    repeats: int = 15,
    k: int = 10,
    stratify: bool = False,
    random_state: Any = 1,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = None,
    **extras: Unpack[ExtraKwargs],
) -> RepeatSensitivity:
    """Score an estimator on 1 to `repeats` repeats of k shuffled folds, fitting each repeat once.

    Row r of the table matches `RepeatedKFold(n_splits=k, n_repeats=r)` with the same seed. Rows
    in time order cannot be shuffled, and are not supported.

    Parameters
    ----------
    estimator : estimator
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    repeats : int, default=15
    k : int, default=10
    stratify : bool, default=False
        Preserve the class proportions in each fold.
    random_state : int, default=1
        Seeds the shuffles.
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
    RepeatSensitivity
        A `table` by number of repeats, and the smallest sufficient number, `enough`.
    """
    for name, value, minimum in (("repeats", repeats, 1), ("k", k, 2)):
        if not isinstance(value, int | np.integer) or value < minimum:
            raise InputError(
                f"{name} must be an integer >= {minimum}, got {value!r}.", parameter=name
            )
    metric = ScorerSpec.from_scoring(scoring, estimator)
    context = EvaluationContext.from_data(X, y, groups, metric).with_options(n_jobs, **extras)
    cv = make_repeated_kfold(k, stratify, random_state, repeats)
    [run] = context.evaluate_models([estimator], [cv], keep_predictions=True)
    oof, k = run.oof, len(run.oof.splits) // repeats
    spans = [slice(start, start + k) for start in range(0, len(oof.splits), k)]
    repeat_results = [oof.slice_splits(span) for span in spans]
    run._replace(oof=repeat_results[0]).check_failures([type(estimator).__name__])
    means = pd.Series([repeat.mean_scores[0] for repeat in repeat_results])
    counts = np.arange(1, repeats + 1)
    scores = pd.Series(oof.fold_scores[0])
    columns = {
        "mean": np.cumsum(means.to_numpy()) / counts,
        "standard_error": [scores[: n * k].sem(skipna=False) for n in counts],
        "shuffle_noise": means.std() / np.sqrt(counts),
    }
    table = pd.DataFrame(columns, pd.Index(counts, name="repeats"))
    complete = oof if means.notna().all() else repeat_results[0]
    estimate = estimate_fold_mean(complete, "repeated folds")
    return RepeatSensitivity(table, (estimate.high - estimate.low) / 4, oof.metric.name)
