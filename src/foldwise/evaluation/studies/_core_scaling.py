"""Run time by number of cores, with parallelism in the model or across folds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from time import perf_counter
from typing import Any, Unpack

import numpy as np
import pandas as pd
from joblib import cpu_count
from sklearn.base import clone
from sklearn.model_selection import ParameterGrid
from threadpoolctl import threadpool_limits

from foldwise._metrics.scorer import ScorerSpec
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._formatting import render_study_card
from foldwise.evaluation._sklearn_call import ExtraKwargs, expand_extras_signature, run_evaluator
from foldwise.evaluation._splitters import materialize_cv

_MIN_SPEEDUP = 1.15  # A smaller speedup is within timing noise.


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class CoreScaling:
    """The result of `core_scaling`.

    Attributes
    ----------
    table : DataFrame
        `task` ("fit", "cross-validation" or "search"), `given_to` (the level of parallelism:
        "model" or "folds"), `cores`, `seconds`, and `speedup` relative to the fewest cores.
    """

    table: pd.DataFrame

    def plot(self, ax: Any = None) -> Any:
        """Plot run time against the number of cores."""
        from foldwise import plot

        return plot.cores(self.table, ax)

    def _repr_html_(self) -> str:
        return render_study_card("Run time by number of cores", self, self.table)

    def __repr__(self) -> str:
        tasks = self.table.groupby("task", sort=False)
        text = "; ".join(_describe_scaling(task, times) for task, times in tasks)
        return f"{text[0].upper()}{text[1:]}."


@expand_extras_signature
def core_scaling(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_grid: Any = None,
    cores: Iterable[int] | None = None,
    repeats: int = 3,
    cv: Any = 5,
    scoring: Any = None,
    groups: Any = None,
    n_jobs: int | None = -1,
    **extras: Unpack[ExtraKwargs],
) -> CoreScaling:
    """Time a fit, a cross-validation and a search on increasing numbers of cores.

    Cores given to the model go to its `n_jobs` and its numerical libraries, and it is fitted by its
    own `fit`, one fold after another. Cores given to the folds are foldwise's `n_jobs`, with every
    shortcut and with one core for each model.

    Parameters
    ----------
    estimator : estimator
    X : array, DataFrame, sparse matrix or list of shape (rows, ...)
    y : array of shape (rows,)
    param_grid : dict or list of dicts, optional
        The search to time. Without one, no search is timed.
    cores : iterable of int, optional
        By default 1, 2, 4, ... up to `n_jobs`.
    repeats : int, default=3
        The minimum of this many timings is used, to exclude worker startup and compilation.
    cv : int, splitter or list of splits, default=5
    scoring : str or scorer, optional
        By default the estimator's own `score`.
    groups : array of shape (rows,), optional
        No split divides a group.
    n_jobs : int, default=-1
        The maximum number of cores.
    **extras
        As for `GridSearchCV`, except `checkpoint` and `scheduler`, which invalidate the timings.

    Returns
    -------
    CoreScaling
        A `table` of seconds by task and cores.
    """
    if unsupported := [name for name in ("checkpoint", "scheduler") if extras.get(name)]:
        raise InputError(
            f"{unsupported[0]} must be None, because it would invalidate the timings.",
            parameter=unsupported[0],
        )
    counts = sorted(set(_get_core_counts(n_jobs) if cores is None else cores))
    cv = materialize_cv(cv)
    if not counts or not all(
        isinstance(value, int | np.integer) and value > 0 for value in [*counts, repeats]
    ):
        raise InputError(f"cores and repeats must be integers >= 1, got {counts} and {repeats!r}.")
    metric = ScorerSpec.from_scoring(scoring, estimator)
    context = EvaluationContext.from_data(X, y, groups, metric, cv).with_options(None, **extras)
    tasks: dict[str, Any] = {"fit": None, "cross-validation": [{}]}
    if param_grid is not None:
        tasks["search"] = list(ParameterGrid(param_grid))
    records = []
    for task, grid in tasks.items():
        for level, n_cores in product(["model", "folds"] if grid else ["model"], counts):
            measure = partial(_measure_seconds, context, estimator, grid, cv, level, n_cores)
            records.append((task, level, n_cores, min(measure() for _ in range(repeats))))
    table = pd.DataFrame(records, columns=["task", "given_to", "cores", "seconds"])
    reference_seconds = table.groupby(["task", "given_to"])["seconds"].transform("first")
    return CoreScaling(table.assign(speedup=reference_seconds / table["seconds"]))


def _get_core_counts(n_jobs: int | None) -> list[int]:
    max_cores = max(1, cpu_count() + 1 + n_jobs) if n_jobs and n_jobs < 0 else n_jobs or 1
    return [*(2**power for power in range(max_cores.bit_length())), max_cores]


def _measure_seconds(
    context: EvaluationContext,
    estimator: Any,
    grid: list[Mapping[str, Any]] | None,
    cv: Any,
    level: str,
    n_cores: int,
) -> float:
    """Time one run. If `grid` is None, time one fit on all rows."""
    is_model_parallel = level == "model"
    n_threads = n_cores if is_model_parallel else 1
    names = [name for name in estimator.get_params() if name.rpartition("__")[2] == "n_jobs"]
    model = clone(estimator).set_params(**dict.fromkeys(names, n_threads))
    controls = replace(context.controls, n_jobs=1 if is_model_parallel else n_cores)
    context = replace(context, controls=controls)
    folds = context.adapt_cv(cv)
    metric = context.adapt_metric(folds)
    with (
        threadpool_limits(n_threads),
        context.open_evaluator(
            folds, metric, keep_estimators=is_model_parallel, error_score="raise"
        ) as evaluator,
    ):
        start_time = perf_counter()
        evaluator.add_candidates(model, grid or [{}])
        if grid is None:
            return evaluator.refit_candidate(0).seconds
        run_evaluator(evaluator, allow_partial=False)
        return perf_counter() - start_time


def _describe_scaling(task: str, times: pd.DataFrame) -> str:
    """Describe the smallest core count whose time is close to the minimum."""
    fastest = times[times["seconds"] <= _MIN_SPEEDUP * times["seconds"].min()]
    best = fastest.sort_values(["cores", "seconds"]).iloc[0]
    if best["cores"] == times["cores"].min():
        return f"{task} has no speedup from more cores ({best['seconds']:.2g} s)"
    return (
        f"{task} is fastest with {best['cores']} cores for the {best['given_to']} "
        f"({best['seconds']:.2g} s, {best['speedup']:.1f}x)"
    )
