"""Writes a job's results to a checkpoint incrementally, and loads them on resume."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy
import sklearn

from foldwise import __version__
from foldwise._engine.checkpoint.fingerprint import compute_fingerprint, fingerprint_candidate
from foldwise._engine.checkpoint.reader import describe_process
from foldwise._engine.checkpoint.store import CheckpointStore, pack_record
from foldwise._engine.fold_cache import preserve_random_state
from foldwise._engine.indexing import Split
from foldwise._engine.job import FitLimits, Job
from foldwise._engine.plan import CHECKPOINT_SOURCE
from foldwise._engine.summary import summarize_traceback
from foldwise._engine.tasks import FitOutcome, FoldPrediction
from foldwise._utils.messages import Message, Wording, get_cli_text
from foldwise._utils.sklearn_private import is_passthrough_scorer

_CLASSES_KEY = "classes_"


class CheckpointSession:
    """One job's connection to a checkpoint. Jobs with other data or scorers can share the file."""

    def __init__(self, path: str | os.PathLike[str], job: Job, limits: FitLimits) -> None:
        self._store = CheckpointStore(path, write=True)
        self._job, self._limits = job, list(limits)
        self._data_key = compute_fingerprint(job.X, job.y)
        self._keys: dict[int, str] = {}  # by row
        self._split_keys: list[str] = []
        self._context_key = self._run_key = ""

    def replay_seed(self, current: int) -> int:
        """Return the root seed of the first call on this data."""
        return int(self._get_or_store_draw("seed", current)[0])

    def replay_value(self, key: Any, current: Any) -> Any:
        """Return the value first stored under `key` for this run, storing `current` if none."""
        return self._get_or_store_draw(compute_fingerprint(self._run_key, key), current)[0]

    @contextmanager
    def replay_random_state(self, name: str) -> Iterator[None]:
        """Make NumPy's global generator repeat the draws of the first call with this `name`."""
        current = json.dumps(np.random.get_state(legacy=False), default=np.ndarray.tolist)
        if (stored := self._get_or_store_draw(name, current)[0]) == current:
            yield
            return
        with preserve_random_state():
            np.random.set_state(json.loads(stored))
            yield

    def replay_splits(self, splitter: Any, draw_splits: Callable[[], list[Split]]) -> list[Split]:
        """Draw splits, but return the first call's if `splitter` is nondeterministic."""
        name, current = ("splits", splitter), draw_splits()
        arrays = {f"test{s.split_index}": s.test for s in current}
        arrays |= {
            f"train{s.split_index}": s.explicit_train
            for s in current
            if s.explicit_train is not None
        }
        n_splits, stored = self._get_or_store_draw(compute_fingerprint(name), len(current), arrays)
        if compute_fingerprint(stored) == compute_fingerprint(arrays) or compute_fingerprint(
            draw_splits()
        ) == compute_fingerprint(current):
            return current
        n_rows = current[0].n_rows
        return [
            Split(i, n_rows, stored[f"test{i}"], stored.get(f"train{i}")) for i in range(n_splits)
        ]

    def begin_run(self, splits: Sequence[Split]) -> None:
        job, config = self._job, sklearn.get_config()
        metrics = [
            (
                metric.key,
                None if is_passthrough_scorer(metric.scorer) else metric.scorer,
                metric.params,
            )
            for metric in job.metrics
        ]
        self._context_key = compute_fingerprint(
            (self._data_key, job.fit_params, metrics, job.error_score, job.exact),
            (job.train_scores, job.keep_outputs, job.groups),
            (config["enable_metadata_routing"], config["transform_output"]),
            (__version__, sklearn.__version__, np.__version__, scipy.__version__),
        )
        self._split_keys = [
            compute_fingerprint(split.test, split.explicit_train, split.seed) for split in splits
        ]
        self._run_key = compute_fingerprint(self._context_key, self._split_keys)

    def write_status(
        self, state: str, n_planned: int = 0, metric: str | None = None, n_skipped: int = 0
    ) -> None:
        """Store the run's status for concurrent readers."""
        if self._keys:
            metadata = {"splits": self._split_keys, "state": state, "updated": time.time()}
            metadata |= {"n_planned": n_planned, "metric": metric, "n_skipped": n_skipped}
            metadata |= describe_process()
            self._store.write(
                "INSERT INTO runs VALUES (?, ?) ON CONFLICT DO UPDATE SET about = excluded.about",
                [(self._run_key, json.dumps(metadata))],
            )

    def register_candidates(
        self, name: str, candidates: Sequence[tuple[Any, Mapping[str, Any], int]]
    ) -> list[FitOutcome]:
        """Store each (estimator, params, row), and return the existing results."""
        keys = [
            fingerprint_candidate(self._context_key, estimator) for estimator, _, _ in candidates
        ]
        loaded: dict[int, list[FitOutcome]] = {}
        row_keys: dict[int, str] = {}
        for key, (_, _, row) in zip(keys, candidates, strict=True):
            # Any of a row's equal candidates may be the one that an earlier call recorded.
            if row not in self._keys and not loaded.get(row):
                loaded[row] = self._load_outcomes(key, row)
                row_keys[row] = key if loaded[row] else row_keys.get(row, key)
        self._keys |= row_keys
        self._store.write(
            "INSERT INTO candidates VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET result = excluded.result",
            [
                (self._run_key, key, self._keys[row], name, json.dumps(_serialize_params(params)))
                for key, (_, params, row) in zip(keys, candidates, strict=True)
            ],
        )
        return [outcome for outcomes in loaded.values() for outcome in outcomes]

    def record_outcome(self, outcome: FitOutcome) -> None:
        rows = []
        for member, row in enumerate(outcome.rows):
            record: dict[str, Any] = {
                "scores": [[*key, float(scores[member])] for key, scores in outcome.scores.items()],
                "times": [outcome.fit_time, outcome.score_time],
            }
            if outcome.error is not None:
                record["error"] = outcome.error
            if outcome.score_error is not None:
                record["unscored"] = outcome.score_error
            if outcome.killed:
                record |= {"limits": self._limits, "cli_error": get_cli_text(outcome.error)}
            arrays = None
            if outcome.predictions:
                arrays, record["objects"] = _serialize_prediction(outcome.predictions[member])
                record["partial"] = arrays is None
            rows.append(
                (self._keys[row], self._split_keys[outcome.split], pack_record(record, arrays))
            )
        self._store.write("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._store.close()

    def _get_or_store_draw(
        self, name: str, current: Any, arrays: Any = None
    ) -> tuple[Any, dict[str, Any]]:
        key = compute_fingerprint(self._data_key, name)
        self._store.write(
            "INSERT OR IGNORE INTO draws VALUES (?, ?)", [(key, pack_record(current, arrays))]
        )
        [(value,)] = self._store.read("SELECT value FROM draws WHERE key = ?", key)
        return self._store.unpack_record(value)

    def _is_final(self, record: Mapping[str, Any]) -> bool:
        """Return False for failures to retry: those not due to bad parameters or equal limits."""
        if "error" not in record:
            return True
        error_type = summarize_traceback(record["error"]).partition(":")[0].rpartition(".")[2]
        if "limits" in record:
            return error_type != "RuntimeError" and record["limits"] == self._limits
        return error_type in ("ValueError", "TypeError", "InvalidParameterError")

    def _load_outcomes(self, key: str, row: int) -> list[FitOutcome]:
        if self._job.keep_estimators:  # Fitted estimators are not stored.
            return []
        stored = dict(self._store.read("SELECT split, value FROM results WHERE result = ?", key))
        outcomes = []
        for split, split_key in enumerate(self._split_keys if stored else ()):
            if split_key not in stored:
                continue
            record, arrays = self._store.unpack_record(stored[split_key])
            if record.get("partial") or not self._is_final(record):
                continue
            scores = {(subset, name): [score] for subset, name, score in record["scores"]}
            outcome = FitOutcome([row], split, scores, *record["times"])._replace(
                source=CHECKPOINT_SOURCE,
                n_fits=0,
                error=_read_error(record),
                killed="limits" in record,
                score_error=record.get("unscored"),
            )
            if "objects" in record:
                arrays |= {name: arrays[name].astype(object) for name in record["objects"]}
                classes = arrays.pop(_CLASSES_KEY, None)
                outcome = outcome._replace(predictions=[FoldPrediction(arrays, classes)])
            outcomes.append(outcome)
        return outcomes


def _serialize_prediction(
    prediction: FoldPrediction,
) -> tuple[dict[str, np.ndarray] | None, list[str]]:
    """Return the arrays (None if one needs pickling) and the names of those of object dtype."""
    arrays = dict(prediction.outputs)
    if prediction.classes is not None:
        arrays[_CLASSES_KEY] = prediction.classes
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        return None, []
    object_names = [name for name, array in arrays.items() if array.dtype.hasobject]
    arrays |= {name: np.array(arrays[name].tolist()) for name in object_names}
    return (
        None if any(arrays[name].dtype.hasobject for name in object_names) else arrays
    ), object_names


def _serialize_params(params: Mapping[str, Any]) -> dict[str, Any]:
    converted = {k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()}
    return {
        k: v if isinstance(v, str | int | float | None) else repr(v) for k, v in converted.items()
    }


def _read_error(record: Mapping[str, Any]) -> str | None:
    if "cli_error" in record:
        return Message(Wording(record["error"], record["cli_error"]))
    return record.get("error")
