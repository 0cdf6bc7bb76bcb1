"""Saves a fitted model and its exported scripts in a run directory."""

from dataclasses import replace

from foldwise._report.figures import report_errors
from foldwise._report.file_names import MODEL_FILE, SCRIPT_FILES, SUMMARY_FILE
from foldwise._report.summary import FitSummary
from foldwise._workflows.run_directory import RunDirectory
from foldwise.auto._estimators import AutoModel
from foldwise.auto._export.script import export_script
from foldwise.auto._results import BASELINE
from foldwise.errors import InputError
from foldwise.tables import Problem
from foldwise.tables._names import find_column


def save_model_files(
    model: AutoModel,
    result: FitSummary,
    run_directory: RunDirectory,
    problem: Problem,
    group: str | None,
) -> FitSummary:
    """Return `result` with a warning for each script that could not be written."""
    is_baseline = all(member.model == BASELINE for member in result.ensemble)
    if is_baseline and _has_non_baseline_model(run_directory):
        raise InputError(
            "This run fitted only the baseline, so the model in "
            f"{str(run_directory.path)!r} was kept. Increase --time, or change --out."
        )
    model.save(run_directory.path / MODEL_FILE)
    warnings, names = list(result.warnings), model.schema_.file_columns
    group = None if group is None or problem.groups is None else find_column(group, names)
    columns = {"order": problem.ordered_by, "group": group, "weights": problem.weighted_by}
    run_directory.remove_files(SCRIPT_FILES)  # They belong to the previous model.
    for name, ensemble in zip(SCRIPT_FILES, (False, True), strict=True):
        with report_errors(f"The model is saved, but {name} is not", warnings.append):
            script = export_script(model, ensemble=ensemble, **columns)
            run_directory.write_files({name: script})
    return replace(result, warnings=warnings)


def _has_non_baseline_model(run_directory: RunDirectory) -> bool:
    """A model file without a summary is assumed not to be the baseline."""
    members = (run_directory.read_json(SUMMARY_FILE) or {}).get("ensemble", ())
    is_baseline = {member["model"] for member in members} == {BASELINE}
    return (run_directory.path / MODEL_FILE).exists() and not is_baseline
