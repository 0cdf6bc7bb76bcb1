"""Summary builders shared by the workflows."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import pandas as pd

from foldwise._engine.plan import CHECKPOINT_SOURCE, Plan
from foldwise._report.summary import (
    ColumnRole,
    EstimateSummary,
    FailureSummary,
    HoldoutScores,
    RankedCandidate,
    ReferenceScore,
    RunSetup,
    SelectionSummary,
    TimeBaselineScore,
    WorkSummary,
)
from foldwise._utils.messages import get_cli_text
from foldwise._utils.urls import redact_url
from foldwise.catalogue import to_python
from foldwise.evaluation import _estimate
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._formatting import describe_wide_interval
from foldwise.evaluation._named_metrics import DEFAULT_METRICS
from foldwise.evaluation._table_context import TableContext
from foldwise.evaluation._time_baselines import (
    TimeBaseline,
    format_baseline_warning,
    score_time_baselines,
)
from foldwise.tables import Problem
from foldwise.tables._coercion import to_strings

# A number, or the value that scikit-learn's parameter validation rejected.
_VALUE_PATTERN = re.compile(r"Got .* instead|\b\d[\d.e+-]*")


class EngineOptionsGetter(Protocol):
    def __call__(self, fraction: float = 1.0, *, final: bool = False) -> dict[str, Any]:
        """Return engine keyword arguments that allow `fraction` of the remaining time.

        Some time is reserved for the holdout evaluation, which passes `final=True`.
        """


def summarize_setup(
    data: str, table_context: TableContext, n_rows_read: int, notes: Iterable[str]
) -> RunSetup:
    """`notes` are appended to the table's notes."""
    problem, metric = table_context.problem, table_context.metric
    return RunSetup(
        data=redact_url(data),
        target=problem.target,
        task=problem.task,
        task_reason=get_cli_text(problem.reason),
        n_rows=len(problem.y),
        n_rows_read=n_rows_read,
        n_held_out=len(table_context.holdout_split[1]) if table_context.holdout_split else 0,
        columns=[ColumnRole(c.name, c.role, get_cli_text(c.reason), c.used) for c in problem.roles],
        metric=metric.name,
        higher_is_better=metric.sign > 0,
        positive=metric.positive,
        folds=table_context.splits.description,
        n_splits=table_context.splits.n_splits,
        pooled=table_context.is_pooled,
        seed=table_context.seed,
        notes=[get_cli_text(note) for note in (*problem.notes, *notes)],
        folds_reason=get_cli_text(problem.split_reason),
        leaking_columns=problem.leaking_columns,
        weights=problem.weighted_by,
    )


def summarize_selection(
    best: RankedCandidate,
    model: Any,
    best_estimate: _estimate.Estimate,
    baseline: float,
    table_context: TableContext,
    get_options: EngineOptionsGetter,
) -> SelectionSummary:
    """Summarize the best model. `best_estimate` and `baseline` are greater-is-better."""
    sign = table_context.metric.sign
    holdout = score_holdout(
        table_context, lambda: table_context.score_holdout(model, get_options(final=True))
    )
    folds = table_context.adapt_cv(table_context.splits.cv)
    time_baselines = score_time_baselines(table_context.problem, table_context, folds)
    return SelectionSummary(
        **assess_estimate(best_estimate, time_baselines, table_context),
        baseline=sign * baseline,
        best=best,
        estimate=summarize_estimate(best_estimate, table_context),
        holdout=holdout,
        reference=get_reference_score(best.score, sign * baseline, table_context),
        code=str(to_python(model)),
    )


def assess_estimate(
    best_estimate: _estimate.Estimate,
    time_baselines: Sequence[TimeBaseline],
    table_context: TableContext,
) -> dict[str, Any]:
    """Return the fields of `SelectionSummary` that qualify the estimate."""
    return {
        "time_baselines": _summarize_time_baselines(time_baselines, table_context),
        "baseline_warning": format_baseline_warning(time_baselines, best_estimate.score),
        "interval_warning": describe_wide_interval(best_estimate, table_context),
    }


def _summarize_time_baselines(
    baselines: Sequence[TimeBaseline], table_context: TableContext
) -> list[TimeBaselineScore]:
    sign = table_context.metric.sign
    return [TimeBaselineScore(name, sign * score, text) for name, score, text in baselines]


def add_identifiers(predictions: pd.DataFrame, problem: Problem) -> pd.DataFrame:
    """Append the identifier columns to `predictions`, whose `row` indexes the input table."""
    result = predictions.reset_index(drop=True)
    for name, values in () if problem.identifiers is None else problem.identifiers.items():
        while name in result:
            name = f"input_{name}"
        # Integers with missing values are stored as floats.
        values = to_strings(values) if values.dtype.kind == "f" else values
        result[name] = values.iloc[result["row"]].reset_index(drop=True)
    return result


def summarize_estimate(
    best_estimate: _estimate.Estimate, table_context: TableContext
) -> EstimateSummary:
    sign = table_context.metric.sign
    low, high = (sign * best_estimate.low, sign * best_estimate.high)[::sign]
    return EstimateSummary(sign * best_estimate.score, low, high, best_estimate.method)


def make_param_columns(params: Collection[Mapping[str, Any]]) -> dict[str, list[str | None]]:
    """Return one `param_*` column for each parameter of any candidate."""
    names = dict.fromkeys(name for candidate in params for name in candidate)
    return {
        f"param_{name}": [
            str(candidate[name]) if name in candidate else None for candidate in params
        ]
        for name in names
    }


def summarize_work(
    plan: Plan, n_candidates: int, n_incomplete: int, out_of_time: bool
) -> WorkSummary:
    return WorkSummary(
        n_candidates=n_candidates,
        n_incomplete=n_incomplete,
        out_of_time=out_of_time,
        n_requested=plan.n_requested,
        n_fits=plan.n_fits,
        n_resumed=plan.served.get(CHECKPOINT_SOURCE, 0),
        served=dict(sorted(plan.served.items())),
        declined=sorted(f"{shortcut}: {reason}" for shortcut, reason, _ in plan.declined),
    )


def group_failures(failed: Iterable[tuple[str, str]]) -> list[FailureSummary]:
    """Group (model, cause) pairs whose causes differ only in values, under the first cause."""
    groups = defaultdict(list)
    for model, cause in failed:
        groups[_VALUE_PATTERN.sub("", cause)].append((model, get_cli_text(cause)))
    failures = [
        FailureSummary(pairs[0][1], len(pairs), list(dict(pairs))) for pairs in groups.values()
    ]
    return sorted(failures, key=lambda failure: -failure.count)


def score_holdout(
    table_context: TableContext, compute_scores: Callable[[], Iterable[float]]
) -> HoldoutScores | None:
    """`compute_scores` returns the model's and the baseline's greater-is-better scores."""
    if not table_context.holdout_split:
        return None
    try:
        score, baseline = (table_context.metric.sign * score for score in compute_scores())
    except TimeoutError:
        return HoldoutScores(None, None, "--time expired; repeat the command to resume")
    except ValueError as error:
        cause = get_cli_text(error).strip().partition("\n")[0].rstrip(".")
        return HoldoutScores(None, None, f"{table_context.metric.name} is unavailable ({cause})")
    return HoldoutScores(score, baseline, time_baselines=_score_holdout_baselines(table_context))


def _score_holdout_baselines(table_context: TableContext) -> list[TimeBaselineScore]:
    problem, cv = table_context.full_problem, [table_context.holdout_split]
    if problem.order is None:
        return []
    params = {} if problem.weights is None else {"sample_weight": problem.weights}
    metric = replace(table_context.metric, params=params)
    context = EvaluationContext.from_data(problem.X, problem.y, problem.groups, metric, cv)
    baselines = score_time_baselines(problem, context, context.adapt_cv(cv), is_holdout=True)
    return _summarize_time_baselines(baselines, table_context)


def get_reference_score(
    score: float, baseline: float, table_context: TableContext
) -> ReferenceScore | None:
    dataset, problem = table_context.problem.dataset, table_context.problem
    if dataset is None or dataset.good is None or dataset.good == baseline:
        return None
    if table_context.metric.name != DEFAULT_METRICS[problem.task]:
        return None
    return ReferenceScore(
        dataset.name, dataset.good, (score - baseline) / (dataset.good - baseline)
    )
