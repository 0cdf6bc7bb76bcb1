"""The workflow of `foldwise predict`."""

import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from foldwise._report.file_names import MODEL_FILE
from foldwise._utils.formatting import escape_unprintable
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.options import FileOptions, PredictOptions
from foldwise._workflows.prediction_columns import build_output_chunk, make_column_builders
from foldwise._workflows.prediction_file import check_destination, write_csv
from foldwise._workflows.read_options import make_read_options
from foldwise._workflows.run_directory import RunDirectory
from foldwise.auto.saving import load
from foldwise.errors import InputError
from foldwise.tables._drift import DriftMonitor
from foldwise.tables._features import FeatureTable
from foldwise.tables._new_data import open_new_data


def run_predict(run_path: Path, data: str, options: PredictOptions, file: FileOptions) -> None:
    read_options, out = make_read_options(file), options.out and options.out.expanduser()
    if out is not None:
        check_destination(out, {"DATA": Path(data).expanduser(), "the model": run_path})
    _check_has_model(run_path)
    model = load(run_path)
    builders = make_column_builders(model, options)
    monitor = DriftMonitor(model.schema_, model.ordered_by_)

    def predict_chunk(features: FeatureTable, passthrough: pd.DataFrame) -> pd.DataFrame:
        monitor.scan_chunk(features.frame)
        return build_output_chunk(builders, features, passthrough)

    keep = options.keep or (() if options.no_identifiers else None)
    with open_new_data(model.schema_, data, read_options, keep) as reader:
        _print_notes([*model.results_.prediction_warnings, *reader.notes])
        write_csv((predict_chunk(*chunk) for chunk in reader), out)
    _print_notes(monitor.get_notes())


def _print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"Note: {escape_unprintable(get_cli_text(note))}", file=sys.stderr)


def _check_has_model(run_path: Path) -> None:
    record = RunDirectory(run_path).read_record()
    if record and not (run_path / MODEL_FILE).exists():
        reason = "did not finish" if record["command"] == "fit" else "saves no model"
        raise InputError(
            f"{str(run_path)!r} is a run of {record['command']}, which {reason}. Create a model "
            "with foldwise fit DATA, which also takes --model."
        )
