"""The workflow of `foldwise tune`."""

import math
import warnings
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Literal

import pandas as pd

from foldwise._engine.job import check_size
from foldwise._metrics.scorer import ScorerSpec
from foldwise._report.file_names import (
    CODE_FILE,
    PREDICTIONS_FILE,
    RESULTS_FILE,
    ROC_SCORES,
    OutputFiles,
)
from foldwise._report.summary import RankedCandidate, TuneSummary, select_top_candidates
from foldwise._utils.formatting import simplify_param_names
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.common import (
    EngineOptionsGetter,
    group_failures,
    make_param_columns,
    summarize_selection,
    summarize_work,
)
from foldwise._workflows.options import DEFAULT_N_TRIALS, CommandRequest, TuneOptions
from foldwise._workflows.parsing import ParamRange, make_option_error, parse_names, parse_param
from foldwise._workflows.run_key import make_tune_key
from foldwise._workflows.session import CommandSession
from foldwise.catalogue._multi_family import MultiFamilySpec, ParamOverride
from foldwise.errors import AllFitsFailedError, InputError, TimeLimitWarning
from foldwise.evaluation._honest_search import HonestSearch, honest_search
from foldwise.evaluation._table_context import TableContext
from foldwise.evaluation._table_models import select_families
from foldwise.search._grid import GridSearchCV
from foldwise.search._spaces import Integer, Real


def run_tune(request: CommandRequest, options: TuneOptions) -> None:
    axes = [_parse_axis(text) for text in options.param or ()]
    resolved = replace(options, search=_resolve_search_kind(options, axes))
    names, run_key = parse_names(options.model), make_tune_key(request, options)
    session = CommandSession.from_request("tune", request, run_key, names)
    table_context = session.table_context
    spec = MultiFamilySpec.from_families(
        select_families(table_context, names),
        table_context.problem,
        seed=table_context.seed,
        preparation=parse_names(request.features.prepare),
        axes=axes,
    )
    search = _build_search(resolved, spec, table_context)
    workflow = partial(run_tuning, search, resolved, spec, table_context, not request.run.no_plots)
    families = ", ".join(family_spec.family for family_spec in spec.specs)
    session.run_workflow(f"Tuning {families}", workflow, spec.families)


def _parse_axis(text: str) -> ParamOverride:
    family, name, values = parse_param(text)
    if not isinstance(values, ParamRange):
        return ParamOverride(family, name, values)
    dimension_class: Any = Integer if isinstance(values.low + values.high, int) else Real
    return ParamOverride(family, name, dimension_class(values.low, values.high, log=values.log))


def _resolve_search_kind(
    options: TuneOptions, axes: list[ParamOverride]
) -> Literal["grid", "random", "bayes"]:
    if options.trials is not None and options.trials < 1:
        raise make_option_error("--trials", options.trials, "at least 1")
    if options.search == "grid" and options.trials is not None:
        raise InputError("--search grid is exhaustive. Omit --trials, or use --search random.")
    is_grid = options.trials is None and all(axis.is_enumerable for axis in axes)
    return options.search or ("grid" if is_grid else "bayes")


def _build_search(options: TuneOptions, spec: MultiFamilySpec, table_context: TableContext) -> Any:
    """Return the unfitted search. Raise InputError if it has too many candidates."""
    kwargs = {**table_context.cv_kwargs, "race": options.race}
    if options.search == "grid":
        search = GridSearchCV(spec.estimator, grids := spec.build_grids(), **kwargs)
        n_candidates = sum(math.prod(map(len, grid.values())) for grid in grids)
    else:
        from foldwise.search._bayes import BayesSearchCV

        kwargs |= {"strategy": "random"} if options.search == "random" else {}
        n_trials, seed = options.trials or DEFAULT_N_TRIALS, table_context.seed
        search = BayesSearchCV(
            spec.estimator, spec.build_space(), n_trials, random_state=seed, **kwargs
        )
        n_candidates = search.total_iterations
    check_size(n_candidates, table_context.splits.n_splits)
    return search


def run_tuning(
    search: Any,
    options: TuneOptions,
    spec: MultiFamilySpec,
    table_context: TableContext,
    with_plots: bool,
    get_options: EngineOptionsGetter,
) -> tuple[TuneSummary, OutputFiles]:
    search.set_params(**get_options())
    with warnings.catch_warnings(record=True, action="always", category=TimeLimitWarning) as caught:
        result = _run_search(search, options.nested, table_context)
    out_of_time = any(warning.category is TimeLimitWarning for warning in caught)
    table = _build_results_table(
        result, spec, table_context, is_complete=not (out_of_time or options.race)
    )
    scored = table[table["score"].notna()]
    candidates = [
        RankedCandidate(int(row.rank), row.model, row.params, row.score, row.std)
        for row in scored[["rank", "model", "params", "score", "std"]].itertuples()
    ]
    model = spec.build_estimator(result.best_params)
    selection = summarize_selection(
        candidates[0], model, result.estimate, result.baseline, table_context, get_options
    )
    failed = table[table["status"] == "failed"]
    summary = TuneSummary(
        **vars(selection),
        search=str(options.search),
        ranking=select_top_candidates(candidates),
        failures=group_failures(zip(failed["model"], failed["error"], strict=True)),
        work=summarize_work(
            result.plan, len(table), Counter(table["status"])["incomplete"], out_of_time
        ),
    )
    outputs = {
        RESULTS_FILE: _add_detail_columns(table, result, table_context),
        PREDICTIONS_FILE: _build_predictions_table(result, table_context),
        CODE_FILE: f"{selection.code}\n",
    }
    if with_plots and _needs_roc_scores(result.predictions, table_context):
        with suppress(TimeoutError, ValueError):  # The ROC curve is optional.
            outputs[ROC_SCORES] = _compute_roc_scores(model, table_context, get_options)
    return summary, outputs


def _needs_roc_scores(predictions: pd.DataFrame, table_context: TableContext) -> bool:
    """Whether a binary task has only predicted labels, and refitting its folds is cheap."""
    is_binary = (
        table_context.problem.task == "classification" and predictions["actual"].nunique() == 2
    )
    has_scores = any(name.startswith(("probability", "decision")) for name in predictions)
    return is_binary and not has_scores and table_context.splits.scheme.kind != "loo"


def _compute_roc_scores(
    model: Any, table_context: TableContext, get_options: EngineOptionsGetter
) -> pd.DataFrame:
    """Return the out-of-fold scores of `model` on the first repeat of the folds."""
    splits = table_context.splits
    limits = get_options(final=True) | {"checkpoint": None, "progress": False}
    metric = ScorerSpec.from_scoring("roc_auc", model)
    context = replace(table_context, metric=metric).with_options(**limits)
    pairs = context.adapt_cv(splits.cv).split(context.X, context.y)
    first_repeat = list(islice(pairs, splits.n_splits // splits.scheme.n_repeats))
    [trial] = context.evaluate_models([model], [first_repeat], keep_predictions=True)
    trial.check_failures(["best"])
    return trial.oof.to_frame(0)


def _run_search(search: Any, nested: bool, table_context: TableContext) -> HonestSearch:
    problem = table_context.problem
    # Never splits a timestamp.
    outer_cv = True if problem.order is None else table_context.splits.cv
    try:
        result = honest_search(
            search,
            problem.X,
            problem.y,
            groups=problem.groups,
            nested=outer_cv if nested else "auto",
            refit=False,
            random_state=table_context.seed,
        )
    except AllFitsFailedError as error:
        raise _make_no_score_error(error.cause) from error
    if math.isnan(result.best_score):
        default_cause = _describe_scoring_failure(table_context)
        raise _make_no_score_error(next(iter(result.failures.values()), default_cause))
    return result


def _describe_scoring_failure(table_context: TableContext) -> str:
    return f"predicting or computing {table_context.metric.name} failed on some fold"


def _make_no_score_error(cause: str) -> InputError:
    return InputError(
        f"No candidate could be scored on every fold ({get_cli_text(cause).rstrip('.')}).",
        hint="Change --param, --model or the exceeded limit.",
    )


def _build_results_table(
    result: HonestSearch, spec: MultiFamilySpec, table_context: TableContext, is_complete: bool
) -> pd.DataFrame:
    """Return all candidates, best first, with short parameter names and unnegated scores."""
    table = result.table.copy()
    models, params = zip(*simplify_param_names(table["params"], spec.families), strict=True)
    table = table.assign(
        model=models, params=params, score=table_context.metric.sign * table["score"]
    )
    table["rank"] = table["rank"].astype("Int64").where(table["score"].notna())
    table["error"] = table.index.map(lambda index: get_cli_text(result.failures.get(index, "")))
    if is_complete:  # Remaining unscored candidates failed in prediction or scoring.
        cause = _describe_scoring_failure(table_context)
        table.loc[table["status"] == "incomplete", ["status", "error"]] = "failed", cause
    return table[["rank", "model", "score", "std", "params", "status", "fit_time", "error"]]


def _add_detail_columns(
    table: pd.DataFrame, result: HonestSearch, table_context: TableContext
) -> pd.DataFrame:
    """Add a column for each parameter and each split."""
    params = make_param_columns(table["params"])
    results, sign = result.search.cv_results_, table_context.metric.sign
    splits = {
        f"split{split}": sign * results[f"split{split}_test_score"][table.index]
        for split in range(0 if result.pooled else result.search.n_splits_)
    }
    details = pd.DataFrame(params | splits, index=table.index)
    return pd.concat([table.drop(columns="params"), details], axis="columns")


def _build_predictions_table(result: HonestSearch, table_context: TableContext) -> pd.DataFrame:
    """Return the best model's out-of-fold predictions, with input table row indices."""
    table = result.predictions.assign(row=table_context.problem.rows[result.predictions["row"]])
    return table.sort_values(["row", "split"])
