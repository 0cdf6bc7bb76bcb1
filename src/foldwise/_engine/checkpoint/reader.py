"""Reads results and status from a checkpoint, even while it is being written."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from foldwise._engine.checkpoint.store import CheckpointStore
from foldwise._engine.summary import rank_scores, summarize_traceback

if TYPE_CHECKING:
    import pandas as pd

#: The checkpoint's name inside a run directory.
CHECKPOINT_FILENAME = "checkpoint.sqlite"


@dataclass(frozen=True)
class RunStatus:
    """The status of the calls that share data, splits and scorers."""

    state: str  # "running", "finished" or "stopped"
    done: int  # candidate-folds
    total: int
    updated: float  # when the state last changed, as a Unix time
    candidates: list[dict[str, Any]]  # the rows of `read_results`
    metric: str | None = None  # the selection metric, if there are several


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read the results in a checkpoint or a run directory, even while its search is running.

    Parameters
    ----------
    path : str or path
        The `checkpoint` argument of a call, or the `--out` option of a command.

    Returns
    -------
    DataFrame
        One row per candidate, in order of first submission. `run` numbers the sets of data,
        splits and scorers that share the file. `n_done` of `n_splits` folds have a result, and
        `mean_test_*` and `std_test_*` cover those. `rank` is within the run, and is missing for
        a failed or unfinished candidate. `error` is the cause of a failure.
    """
    import pandas as pd

    rows = [
        {"run": index, **candidate}
        for index, run in enumerate(read_status(path))
        for candidate in run.candidates
    ]
    fixed_columns = ["run", "estimator", "params", "rank", "n_done", "n_splits", "error"]
    other_columns = sorted(
        dict.fromkeys(name for row in rows for name in row), key=_get_column_sort_key
    )
    table = pd.DataFrame(rows, columns=list(dict.fromkeys(fixed_columns + other_columns)))
    return table.astype({"rank": "Int64"})


def read_status(path: str | os.PathLike[str]) -> list[RunStatus]:
    """Return each run in a checkpoint or a run directory, oldest first."""
    path = Path(path, CHECKPOINT_FILENAME) if Path(path).is_dir() else path
    with closing(CheckpointStore(path, write=False)) as store:
        runs = store.read("SELECT key, about FROM runs ORDER BY rowid")
        return [_read_run_status(store, key, json.loads(metadata)) for key, metadata in runs]


def _read_run_status(store: CheckpointStore, run: str, metadata: Mapping[str, Any]) -> RunStatus:
    query = "SELECT result, estimator, params FROM candidates WHERE run = ? ORDER BY rowid"
    rows = [
        {
            "estimator": name,
            **_expand_params(json.loads(params)),
            **_read_candidate_results(store, key, metadata["splits"]),
        }
        for key, name, params in store.read(query, run)
    ]
    _assign_ranks(rows, metadata["metric"])
    done = sum(row["n_done"] for row in rows)
    total = max(len(rows), metadata["n_planned"]) * len(metadata["splits"])
    total = max(total - metadata.get("n_skipped", 0), done)
    state = (
        "stopped"
        if metadata["state"] == "running" and is_process_dead(metadata)
        else metadata["state"]
    )
    return RunStatus(state, done, total, metadata["updated"], rows, metadata["metric"])


def _expand_params(params: dict[str, Any]) -> dict[str, Any]:
    return {"params": params, **{f"param_{name}": value for name, value in params.items()}}


def _read_candidate_results(store: CheckpointStore, key: str, splits: list[str]) -> dict[str, Any]:
    stored = dict(store.read("SELECT split, value FROM results WHERE result = ?", key))
    records = {
        index: store.unpack_record(stored[s])[0] for index, s in enumerate(splits) if s in stored
    }
    errors = [
        error
        for record in records.values()
        if (error := record.get("error", record.get("unscored")))
    ]
    row: dict[str, Any] = {"rank": None, "n_done": len(records), "n_splits": len(splits)}
    row["error"] = summarize_traceback(errors[0]) if errors else None
    series: dict[str, list[float]] = {}
    for index, record in records.items():
        series.setdefault("fit_time", []).append(record["times"][0])
        for subset, name, score in record["scores"]:
            row[f"split{index}_{subset}_{name or 'score'}"] = score
            series.setdefault(f"{subset}_{name or 'score'}", []).append(score)
    for name, values in series.items():
        row[f"mean_{name}"], row[f"std_{name}"] = float(np.mean(values)), float(np.std(values))
    return row


def _assign_ranks(rows: list[dict[str, Any]], metric: str | None) -> None:
    names = [name for row in rows for name in row if name.startswith("mean_test_")]
    column = f"mean_test_{metric}" if f"mean_test_{metric}" in names else next(iter(names), "")
    complete = [row for row in rows if row["n_done"] == row["n_splits"] and not row["error"]]
    ranked = [row for row in complete if np.isfinite(row.get(column, np.nan))]
    ranks = rank_scores(np.array([row[column] for row in ranked]))
    for row, rank in zip(ranked, ranks.tolist(), strict=True):
        row["rank"] = rank


def describe_process() -> dict[str, Any]:
    """Return the metadata that `is_process_dead` takes, for this process."""
    return {"host": platform.node(), "pid": os.getpid(), "born": psutil.Process().create_time()}


def is_process_dead(metadata: Mapping[str, Any]) -> bool:
    """Return whether the process described by `metadata` is known to have exited."""
    if metadata["host"] != platform.node():
        return False
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(metadata["pid"])
        return abs(process.create_time() - metadata["born"]) > 2 or process.status() == "zombie"
    return True


def _get_column_sort_key(name: str) -> tuple[bool, bool]:
    return name.startswith("split"), not name.startswith("param_")
