"""The workflow of `foldwise compare`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from foldwise._report.file_names import CODE_FILE, RESULTS_FILE, OutputFiles
from foldwise._report.summary import ComparedModel, CompareSummary, RankedCandidate
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.common import EngineOptionsGetter, group_failures, summarize_selection
from foldwise._workflows.options import CommandRequest, CompareOptions
from foldwise._workflows.parsing import parse_names
from foldwise._workflows.run_key import make_compare_key
from foldwise._workflows.session import CommandSession
from foldwise.evaluation._table_context import TableContext
from foldwise.evaluation._table_models import build_untuned_models
from foldwise.evaluation.studies._comparison import compare


def run_compare(request: CommandRequest, options: CompareOptions) -> None:
    names, run_key = parse_names(options.model), make_compare_key(request, options)
    session = CommandSession.from_request("compare", request, run_key, names)
    context = session.table_context
    models = build_untuned_models(context, names, parse_names(request.features.prepare))
    session.run_workflow("Comparing models", partial(_compare_models, models, context))


def _compare_models(
    models: Mapping[str, Any], table_context: TableContext, get_options: EngineOptionsGetter
) -> tuple[CompareSummary, OutputFiles]:
    problem, sign = table_context.problem, table_context.metric.sign
    result = compare(
        models,
        problem.X,
        problem.y,
        groups=problem.groups,
        random_state=table_context.seed,
        **table_context.cv_kwargs,
        **get_options(),
    )
    table = result.table.copy()
    low, high = (sign * table["low"], sign * table["high"])[::sign]
    table = table.assign(score=sign * table["score"], low=low, high=high)
    ranking = [
        ComparedModel(model=str(name), **row)
        for name, row in table.dropna(subset="score").to_dict("index").items()
    ]
    best_row = next(entry for entry in ranking if entry.model == result.best)
    best = RankedCandidate(best_row.rank, best_row.model, {}, best_row.score, best_row.std)
    selection = summarize_selection(
        best, result.best_model, result.estimate, result.baseline, table_context, get_options
    )
    causes = {name: get_cli_text(cause) for name, cause in result.failures.items()}
    failures = group_failures(causes.items())
    splits = (sign * result.scores).add_prefix("split").dropna(axis="columns", how="all")
    results = table.assign(error=table.index.map(causes.get)).join(splits).reset_index()
    outputs: OutputFiles = {RESULTS_FILE: results, CODE_FILE: f"{selection.code}\n"}
    summary = CompareSummary(
        **vars(selection), ranking=ranking, tied=result.tied, failures=failures
    )
    return summary, outputs
