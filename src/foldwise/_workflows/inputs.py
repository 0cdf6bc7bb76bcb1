"""Validates the shared options, and loads the problem and its evaluation context."""

from dataclasses import replace

from foldwise._utils.formatting import quote_value
from foldwise._workflows.options import (
    CommandRequest,
    FileOptions,
    FitScoringOptions,
    ScoringOptions,
    TableOptions,
)
from foldwise._workflows.parsing import make_option_error, parse_names
from foldwise._workflows.read_options import make_read_options
from foldwise.errors import InputError
from foldwise.evaluation._cv_schemes import parse_cv_scheme, subsample_rows
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.evaluation._split_selection import infer_splits
from foldwise.evaluation._table_context import TableContext
from foldwise.tables import Problem, Table, load_table, make_problem
from foldwise.tables._names import find_column

_VALID_SEEDS = range(2**31)


def load_context(request: CommandRequest) -> tuple[TableContext, int]:
    """Return the context, and the usable row count before sampling and holdout."""
    scoring = request.scoring
    scheme = None if scoring.cv is None else parse_cv_scheme(scoring.cv)
    problem, n_rows_read = load_problem(request.data, request.features, scoring, request.file)
    metric = resolve_metric(problem, scoring.metric, scoring.positive)
    context = TableContext.from_problem(
        problem, metric, scheme, seed=scoring.seed, gap=scoring.gap, holdout=scoring.holdout
    )
    return context, n_rows_read


def load_problem(
    data: str,
    options: TableOptions,
    scoring: ScoringOptions,
    file: FileOptions,
    *,
    splits: bool = True,
) -> tuple[Problem, int]:
    """Return the problem, and the usable row count before sampling."""
    _check_options(options, scoring)
    problem = _build_problem(load_table(data, make_read_options(file)), options, scoring)
    if splits:
        problem = infer_splits(problem, is_overridden=(scoring.cv, scoring.group) != (None, None))
    n_rows = len(problem.y)
    if options.sample is not None:
        problem = subsample_rows(problem, options.sample, scoring.seed)
    return problem, n_rows


def _check_options(options: TableOptions, scoring: ScoringOptions) -> None:
    if options.sample is not None and options.sample < 1:
        raise make_option_error("--sample", options.sample, "a positive number of rows")
    if scoring.seed not in _VALID_SEEDS:
        raise make_option_error("--seed", scoring.seed, f"from 0 to {_VALID_SEEDS[-1]}")
    if scoring.holdout is not None and not 0 < scoring.holdout < 1:
        raise make_option_error("--holdout", scoring.holdout, "between 0 and 1, such as 0.2")
    if scoring.gap < 0:
        raise make_option_error("--gap", scoring.gap, "at least 0")
    if scoring.gap and scoring.order is None:
        raise InputError(f"--gap {scoring.gap} requires a time column. Pass it as --order.")
    if scoring.new_groups and scoring.group is None:
        raise InputError("--new-groups requires a group column. Pass it as --group.")


def _build_problem(table: Table, options: TableOptions, scoring: ScoringOptions) -> Problem:
    def parse_columns(values: list[str] | None) -> list[str]:
        # A column may have a comma in its name.
        lists = (
            [value] if value in table.frame else parse_names([value]) for value in values or ()
        )
        return [name for names in lists for name in names]

    problem = make_problem(
        table,
        -1 if options.target is None else options.target,
        task=options.task,
        drop=parse_columns(options.drop),
        categorical=parse_columns(options.categorical),
        text=parse_columns(options.text),
        numeric=parse_columns(options.numeric),
        group=scoring.group,
        order=scoring.order,
        weights=scoring.weights if isinstance(scoring, FitScoringOptions) else None,
        allow_series=not scoring.new_groups,
    )
    for flag, key in (("--group", scoring.group), ("--order", scoring.order)):
        if key is not None and find_column(key, list(table.frame)) == problem.target:
            raise InputError(
                f"{flag} names the target, {quote_value(problem.target)}.",
                hint="Pass another column, or change --target.",
            )
    return replace(problem, identifiers=table.frame[problem.schema.identifier_names])
