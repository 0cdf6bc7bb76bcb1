"""Builds the summary and output tables of `foldwise fit`."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise._metrics.costs import MEAN_COST, ErrorCosts
from foldwise._metrics.scorer import ScorerSpec, over_all_classes
from foldwise._report.file_names import (
    IMPORTANCE_FILE,
    LEADERBOARD_FILE,
    PREDICTIONS_FILE,
    OutputFiles,
)
from foldwise._report.summary import (
    FitSummary,
    MemberSummary,
    RankedCandidate,
    select_top_candidates,
)
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.common import (
    assess_estimate,
    get_reference_score,
    group_failures,
    make_param_columns,
    score_holdout,
    summarize_estimate,
    summarize_work,
)
from foldwise._workflows.run_directory import RunDirectory
from foldwise.auto._estimators import AutoModel
from foldwise.auto._results import BASELINE, AutoMLResults
from foldwise.evaluation._table_context import TableContext

_MAX_SUMMARY_FEATURES = 12
_LEADERBOARD_COLUMNS = ["rank", "model", "score", "std", "weight", "preparation", "status"]
_LEADERBOARD_COLUMNS += ["fit_time", "seconds", "error"]


def summarize_fit(
    model: AutoModel,
    table_context: TableContext,
    costs: ErrorCosts | None,
    run_directory: RunDirectory,
) -> tuple[FitSummary, OutputFiles]:
    results, metric = model.results_, table_context.metric
    leaderboard = _build_leaderboard(results, metric.sign)
    trials = leaderboard[leaderboard["model"] != BASELINE]
    scored, failed = trials[trials["status"] == "ok"], trials[trials["error"] != ""]
    candidates = [
        RankedCandidate(int(row.rank), row.model, _get_params(row), row.score, row.std)
        for row in (scored if len(scored) else leaderboard[:1]).itertuples()
    ]
    members = [
        MemberSummary(row.model, _get_params(row), row.weight, row.score)
        for row in leaderboard.loc[results.members.index].itertuples()
    ]
    baseline = metric.sign * results.baseline
    estimate = summarize_estimate(results.estimate, table_context)
    if metric.name == MEAN_COST and estimate.low < 0:
        estimate = replace(estimate, low=0.0)
    status_counts = Counter(trials["status"])
    n_incomplete = status_counts["incomplete"] + status_counts["dropped"]
    is_timed_out = not len(scored) or bool(status_counts["incomplete"])
    importance = model.importance_table_
    summary = FitSummary(
        **assess_estimate(results.estimate, results.time_baselines, table_context),
        baseline=baseline,
        best=candidates[0],
        estimate=estimate,
        holdout=score_holdout(table_context, lambda: _compute_holdout_scores(model, table_context)),
        reference=get_reference_score(candidates[0].score, baseline, table_context),
        code=f"import foldwise as fw\n\nmodel = fw.load({str(run_directory.path)!r})",
        search=model.strategy,
        ranking=select_top_candidates(candidates),
        failures=group_failures(zip(failed["model"], failed["error"], strict=True)),
        work=summarize_work(results.plan, len(trials), n_incomplete, is_timed_out),
        ensemble=members,
        ensemble_kind="single" if len(members) == 1 else "stack" if results.is_stacked else "blend",
        warnings=list(map(get_cli_text, model._get_warnings())),
        importance=importance.dropna(subset="importance")[:_MAX_SUMMARY_FEATURES].to_dict(
            "records"
        ),
        importance_metric=importance.attrs["metric"].removeprefix("neg_"),
        importance_rows=importance.attrs["row_count"],
        importance_notes=importance.attrs["notes"],
        costs=costs and costs._asdict(),
        interval=results.intervals.widths if results.intervals else None,
        **_summarize_threshold(model),
    )
    params = pd.DataFrame(make_param_columns(leaderboard["params"]), index=leaderboard.index)
    splits = leaderboard.filter(regex=r"^split\d+$").dropna(axis="columns", how="all")
    table = pd.concat([leaderboard[_LEADERBOARD_COLUMNS], params, splits], axis="columns")
    return summary, {
        LEADERBOARD_FILE: table,
        IMPORTANCE_FILE: importance,
        PREDICTIONS_FILE: results.predictions,
    }


def _build_leaderboard(results: AutoMLResults, sign: int) -> pd.DataFrame:
    leaderboard = results.leaderboard.copy()
    scores = list(leaderboard.filter(regex=r"^(score|split\d+)$"))
    leaderboard[scores] = sign * leaderboard[scores]
    return leaderboard.assign(error=leaderboard["error"].map(get_cli_text))


def _get_params(row: Any) -> dict[str, Any]:
    return row.params | ({"preparation": row.preparation} if row.preparation else {})


def _summarize_threshold(model: Any) -> dict[str, Any]:
    """Return the threshold fields of `FitSummary`."""
    if not hasattr(model, "threshold_"):
        return {"threshold": None}
    return {
        "threshold": model.threshold_,
        "threshold_scores": model._score_oof_labels(),
        "thresholds": model.evaluate_thresholds().to_dict("records"),
    }


def _compute_holdout_scores(model: AutoModel, table_context: TableContext) -> list[float]:
    """Score the saved ensemble and the baseline on the holdout rows."""
    assert table_context.holdout_split is not None
    holdout = table_context.full_problem.take(table_context.holdout_split[1])
    metric = table_context.metric
    X = pd.DataFrame(holdout.X, columns=[column.name for column in holdout.schema.features])
    scorer_spec = ScorerSpec.from_scoring(
        over_all_classes(metric.scoring, table_context.full_problem.y), model
    )
    training = table_context.problem
    baseline = scorer_spec.make_baseline()
    baseline.fit(np.zeros(len(training.y)), training.y, training.weights)
    params = {} if holdout.weights is None else {"sample_weight": holdout.weights}
    return [scorer_spec.scorer(scored, X, holdout.y, **params) for scored in (model, baseline)]
