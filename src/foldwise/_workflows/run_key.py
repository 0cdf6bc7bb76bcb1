"""The run key, whose hash names the default run directory of a command line.

The literal text below is a stored format: any change renames the directories, so that existing
runs no longer resume. Execution options, --year-first and --earliest-year are not in the key.
"""

from collections.abc import Mapping
from typing import Any

from foldwise._workflows.options import (
    CommandRequest,
    CompareOptions,
    DiagnoseOptions,
    FileOptions,
    FitScoringOptions,
    TableOptions,
    TuneOptions,
)


def make_tune_key(request: CommandRequest, options: TuneOptions) -> str:
    return _make_key(
        request,
        f"Searching(model={options.model!a}, param={options.param!a}, search={options.search!a}, "
        f"trials={options.trials}, race={options.race}, nested={options.nested})",
    )


def make_fit_key(request: CommandRequest, automl_params: Mapping[str, Any]) -> str:
    """The time limit in the key is constant, so that another --time reuses the checkpoint."""
    names = ("max_evals", "include", "exclude", "strategy", "meta_learning", "ensemble_size")
    return _make_key(request, ascii({"time_limit": 60.0} | {n: automl_params[n] for n in names}))


def make_compare_key(request: CommandRequest, options: CompareOptions) -> str:
    return _make_key(request, ascii(options.model))


def make_diagnose_key(request: CommandRequest, options: DiagnoseOptions) -> str:
    return _make_key(request, ascii((options.study, options.model)))


def make_explore_key(table: TableOptions, seed: int, file: FileOptions) -> str:
    return f"(Roles({_format_table_options(table)}), {seed}, {_format_file_options(file)})"


def _make_key(request: CommandRequest, command_key: str) -> str:
    features, scoring = request.features, request.scoring
    features_key = f"Columns({_format_table_options(features)}, prepare={features.prepare!a})"
    values = (
        f"metric={scoring.metric!a}, positive={scoring.positive!a}, cv={scoring.cv!a}, "
        f"group={scoring.group!a}, order={scoring.order!a}, gap={scoring.gap}, "
        f"holdout={scoring.holdout}, seed={scoring.seed}"
    )
    # Later options appear only if they are set, so that earlier keys remain valid.
    values += ", new_groups=True" * scoring.new_groups
    scoring_key = f"Scoring({values})"
    if isinstance(scoring, FitScoringOptions):
        values += f", weights={scoring.weights!a}" * (scoring.weights is not None)
        scoring_key = f"Deciding({values}, cost={scoring.cost!a})"
    return f"(({features_key}, {scoring_key}, {_format_file_options(request.file)}), {command_key})"


def _format_table_options(table: TableOptions) -> str:
    return (
        f"target={table.target!a}, task={table.task!a}, drop={table.drop!a}, "
        f"categorical={table.categorical!a}, numeric={table.numeric!a}, text={table.text!a}, "
        f"sample={table.sample}"
    )


def _format_file_options(file: FileOptions) -> str:
    return (
        f"Reading(sheet={file.sheet!a}, encoding={file.encoding!a}, sep={file.sep!a}, "
        f"quote={file.quote!a}, header={file.header}, skip={file.skip!a}, "
        f"decimal={file.decimal!a}, dayfirst={file.dayfirst}, missing={file.missing!a}, "
        f"not_missing={file.not_missing!a}, as_text={file.as_text!a}, "
        f"as_number={file.as_number!a}, max_size={file.max_size!a})"
    )
