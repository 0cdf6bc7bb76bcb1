"""The commands. Each imports its workflow only when it runs, so that `--help` is fast."""

import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from foldwise._workflows.options import (
    CommandRequest,
    CompareOptions,
    DiagnoseOptions,
    ExploreOptions,
    FeatureOptions,
    FileOptions,
    FitOptions,
    FitRunOptions,
    FitScoringOptions,
    PredictOptions,
    RunOptions,
    ScoringOptions,
    TableOptions,
    TuneOptions,
)

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A file, a URL, or a dataset such as sklearn-wine.")
]
_MODEL_ARGUMENT = typer.Argument(metavar="RUN", help="A fit's run directory, or its model file.")
_RUN_ARGUMENT = typer.Argument(
    metavar="RUN",
    help="A run directory or a checkpoint file. Default: the latest in ./foldwise-runs.",
    show_default=False,
)
_JSON_OPTION = typer.Option(
    "--json", metavar="", help="Print the summary as one JSON object.", rich_help_panel="Run"
)


def _register_command(command: Callable[..., None]) -> None:
    """Add `invoke_<name>` to `app`, with an option for each field of its dataclass parameters."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        p.name: p.annotation for p in parameters if is_dataclass(p.annotation)
    }
    flat_parameters = [p for p in parameters if p.name not in groups]
    flat_parameters += [p for group in groups.values() for p in _make_parameters(group)]

    @functools.wraps(command)
    def call_with_groups(**values: Any) -> None:
        options = {
            name: group(**{field.name: values.pop(field.name) for field in fields(group)})
            for name, group in groups.items()
        }
        command(**values, **options)

    call_with_groups.__signature__ = inspect.Signature(flat_parameters)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {p.name: p.annotation for p in flat_parameters}
    app.command(command.__name__.removeprefix("invoke_"))(call_with_groups)


def _make_parameters(group: Any) -> Iterator[inspect.Parameter]:
    for field in fields(group):
        settings = dict(field.metadata)
        option = typer.Option(*settings.pop("flag").split(), show_default=False, **settings)
        annotation: Any = Annotated[field.type, option]
        yield inspect.Parameter(
            field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=annotation
        )


@_register_command
def invoke_tune(
    context: typer.Context,
    data: DataArgument,
    options: TuneOptions,
    features: FeatureOptions,
    scoring: ScoringOptions,
    run: RunOptions,
    file: FileOptions,
) -> None:
    """Search models and hyperparameters, and estimate the best one's score on new data."""
    from foldwise._workflows.tuning import run_tune

    run_tune(CommandRequest(context.obj, data, features, scoring, run, file), options)


@_register_command
def invoke_fit(
    context: typer.Context,
    data: DataArgument,
    options: FitOptions,
    features: FeatureOptions,
    scoring: FitScoringOptions,
    run: FitRunOptions,
    file: FileOptions,
) -> None:
    """Run AutoML within a time limit, save the model, and estimate its score on new data."""
    from foldwise._workflows.fit import run_fit

    run_fit(CommandRequest(context.obj, data, features, scoring, run, file), options)


@_register_command
def invoke_predict(
    run: Annotated[Path, _MODEL_ARGUMENT],
    data: DataArgument,
    options: PredictOptions,
    file: FileOptions,
) -> None:
    """Predict each row of a table with a model saved by fit."""
    from foldwise._workflows.prediction import run_predict

    run_predict(run.expanduser(), data, options, file)


@_register_command
def invoke_compare(
    context: typer.Context,
    data: DataArgument,
    options: CompareOptions,
    features: FeatureOptions,
    scoring: ScoringOptions,
    run: RunOptions,
    file: FileOptions,
) -> None:
    """Cross-validate untuned models on the same folds, and test each against the best."""
    from foldwise._workflows.comparison import run_compare

    run_compare(CommandRequest(context.obj, data, features, scoring, run, file), options)


@_register_command
def invoke_diagnose(
    context: typer.Context,
    data: DataArgument,
    options: DiagnoseOptions,
    features: FeatureOptions,
    scoring: ScoringOptions,
    run: RunOptions,
    file: FileOptions,
) -> None:
    """Check the cross-validation scheme: its fold count, repeat count and model ranking."""
    from foldwise._workflows.diagnosis import run_diagnose

    run_diagnose(CommandRequest(context.obj, data, features, scoring, run, file), options)


@_register_command
def invoke_explore(
    context: typer.Context,
    data: DataArgument,
    table: TableOptions,
    options: ExploreOptions,
    file: FileOptions,
) -> None:
    """Show each column's role, missing values, distribution and association with the target."""
    from foldwise._workflows.exploration import run_explore

    run_explore(context.obj, data, table, options, file)


@_register_command
def invoke_status(
    run: Annotated[Path | None, _RUN_ARGUMENT] = None,
    as_json: Annotated[bool, _JSON_OPTION] = False,
) -> None:
    """Show the progress and best candidate of a running or finished run."""
    from foldwise._workflows.status import run_status

    run_status(run, as_json)
