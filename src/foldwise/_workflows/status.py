"""Reads the progress of a run, which may still be active, from its directory."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foldwise._engine.checkpoint.reader import (
    RunStatus,
    describe_process,
    is_process_dead,
    read_status,
)
from foldwise._report import terminal
from foldwise._report.file_names import RECORD_FILE, SUMMARY_FILE
from foldwise._report.summary import (
    EstimateSummary,
    RankedCandidate,
    RunProgress,
    RunSetup,
    select_top_candidates,
    to_json,
)
from foldwise._utils.formatting import simplify_param_names
from foldwise._workflows.run_directory import RUNS_DIRECTORY, RunDirectory
from foldwise.errors import InputError

if TYPE_CHECKING:
    from foldwise.evaluation._table_context import TableContext


@dataclass(frozen=True)
class RunRecord:
    """The contents of run.json, needed to interpret a command's checkpoint.

    metric, sign : of the scores in the checkpoint.
    families : the model families of a multi-family search.
    """

    command: str
    data: str
    metric: str
    sign: int
    n_splits: int
    families: Mapping[str, Sequence[str]] | None
    process: Mapping[str, Any]
    began: float  # the start time, from `time.time`
    state: str = "running"

    @classmethod
    def from_setup(
        cls,
        command: str,
        setup: RunSetup,
        table_context: TableContext,
        families: Mapping[str, Any] | None,
    ) -> RunRecord:
        metric, sign = table_context.metric.name, table_context.metric.sign
        if setup.pooled:  # Individual folds are scored with a proxy metric.
            is_classification = setup.task == "classification"
            metric, sign = ("accuracy", 1) if is_classification else ("mean_squared_error", -1)
        process, now = describe_process(), time.time()
        return cls(command, setup.data, metric, sign, setup.n_splits, families, process, now)

    def save(self, run_directory: RunDirectory, state: str = "running") -> None:
        run_directory.write_record(asdict(replace(self, state=state)))


def run_status(path: Path | None, as_json: bool) -> None:
    progress = read_progress(path or _find_latest_run())
    if as_json:
        print(to_json(asdict(progress)))
    else:
        terminal.show_status(progress)


def _find_latest_run() -> Path:
    records = list(RUNS_DIRECTORY.glob(f"*/{RECORD_FILE}"))
    if not records:
        raise InputError(f"There is no run in ./{RUNS_DIRECTORY}. Pass a path as RUN.")
    return max(records, key=lambda path: path.stat().st_mtime).parent


def read_progress(path: Path) -> RunProgress:
    """Read a command's run directory, or the checkpoint of a search started from Python."""
    run_directory = RunDirectory(path)
    if not path.exists():
        raise InputError(f"There is no run at {str(path)!r}: the path does not exist.")
    if (record := run_directory.read_record()) is not None:
        return _read_command_progress(run_directory, RunRecord(**record))
    if path.is_dir() and not run_directory.checkpoint.exists():
        raise InputError(f"{str(path)!r} is not a run directory or a checkpoint file.")
    if not (runs := read_status(path)):
        raise InputError(f"The checkpoint {str(path)!r} has no search yet. Try again shortly.")
    run = max(runs, key=lambda run: run.updated)
    metric = next(
        (key for row in run.candidates for key in row if key.startswith("mean_test_")), ""
    )
    metric = run.metric or metric.removeprefix("mean_test_") or "score"
    names = [(row["estimator"], row["params"]) for row in run.candidates]
    return _make_progress(path, run.state, [run], metric, *_rank_candidates(run, names, metric, 1))


def _read_command_progress(run_directory: RunDirectory, record: RunRecord) -> RunProgress:
    is_dead = record.state == "running" and is_process_dead(record.process)
    state = "stopped" if is_dead else record.state
    has_checkpoint = run_directory.checkpoint.exists() and run_directory.checkpoint.stat().st_size
    runs = read_status(run_directory.path) if has_checkpoint else []
    runs = [run for run in runs if run.updated >= record.began]
    main_runs = [
        run for run in runs if run.candidates and run.candidates[0]["n_splits"] == record.n_splits
    ]
    ranking: tuple[list[RankedCandidate], int] = [], 0
    if main_runs and record.command != "diagnose":
        run = _filter_candidates(max(main_runs, key=lambda run: len(run.candidates)), record)
        if record.families:
            names = simplify_param_names((row["params"] for row in run.candidates), record.families)
        else:
            names = [(row["estimator"], row["params"]) for row in run.candidates]
        ranking = _rank_candidates(run, names, "score", record.sign)
    status = _make_progress(run_directory.path, state, runs, record.metric, *ranking)
    status = replace(status, command=record.command, data=record.data)
    summary = run_directory.read_json(SUMMARY_FILE) if state == "finished" else None
    return _merge_summary(status, summary) if summary and "best" in summary else status


def _filter_candidates(run: RunStatus, record: RunRecord) -> RunStatus:
    """Drop candidates of other families, left in the checkpoint by an earlier command.

    Only `tune` has families and a `model` parameter. The other commands' candidates have neither.
    """
    families = record.families or [None]
    return replace(
        run, candidates=[c for c in run.candidates if c["params"].get("model") in families]
    )


def _rank_candidates(
    run: RunStatus, names: Sequence[tuple[str, Mapping[str, Any]]], metric: str, sign: int
) -> tuple[list[RankedCandidate], int]:
    """Rank the candidates with the most completed splits. Also return that split count."""
    mean, std = f"mean_test_{metric}", f"std_test_{metric}"
    scored = [
        (row, name)
        for row, name in zip(run.candidates, names, strict=True)
        if not row["error"] and row.get(mean, float("nan")) > -float("inf")
    ]
    n_done = max((row["n_done"] for row, _ in scored), default=0)
    # Evaluation proceeds fold by fold, so some candidates are one split ahead.
    is_complete = any(row["rank"] for row, _ in scored)
    min_splits = n_done if is_complete else max(n_done - 1, 1)
    comparable = sorted(
        (entry for entry in scored if entry[0]["n_done"] >= min_splits), key=lambda e: -e[0][mean]
    )
    candidates = [
        RankedCandidate(rank, model, params, sign * row[mean], row[std])
        for rank, (row, (model, params)) in enumerate(comparable, 1)
    ]
    return select_top_candidates(candidates), min(min_splits, n_done)


def _make_progress(
    path: Path,
    state: str,
    runs: Sequence[RunStatus],
    metric: str,
    ranking: Sequence[RankedCandidate],
    n_splits_done: int,
) -> RunProgress:
    return RunProgress(
        run=str(path),
        state=state,
        done=sum(run.done for run in runs),
        total=sum(run.total for run in runs),
        n_failed=sum(bool(row["error"]) for run in runs for row in run.candidates),
        metric=metric,
        n_splits_done=n_splits_done,
        best=ranking[0] if ranking else None,
        ranking=ranking,
    )


def _merge_summary(status: RunProgress, summary: Mapping[str, Any]) -> RunProgress:
    ranking = [
        RankedCandidate(row["rank"], row["model"], row.get("params", {}), row["score"], row["std"])
        for row in summary["ranking"]
    ]
    return replace(
        status,
        total=status.done if summary["command"] == "fit" else status.total,  # Time-limited.
        metric=summary["metric"],
        best=RankedCandidate(**summary["best"]),
        ranking=ranking,
        baseline=summary["baseline"],
        estimate=EstimateSummary(**summary["estimate"]),
    )
