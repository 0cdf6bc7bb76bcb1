"""The results of a job, by candidate and split."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from foldwise._engine.summary import summarize_traceback
from foldwise._engine.tasks import FitOutcome, FoldPrediction, ScoreKey
from foldwise.errors import AllFitsFailedError

_MISSING, _SCORED, _FAILED, _KILLED = range(4)


class ResultStore:
    """Equal candidates share a row internally. Methods that take candidates hide this.

    Arrays have shape (n_candidates, n_splits), with NaN for missing results.
    """

    def __init__(self, n_splits: int, error_score: Any, names: list[str | None]) -> None:
        self.n_splits = n_splits
        self.params: list[Mapping[str, Any]] = []
        self.candidate_rows: list[int] = []
        self.row_candidates: dict[int, list[int]] = {}
        self.n_done = 0
        self._error_score = np.nan if isinstance(error_score, str) else error_score
        self._names = names
        self._state = np.zeros((0, n_splits), dtype=np.int8)
        self._values: dict[Any, np.ndarray] = {}
        self._errors: dict[tuple[int, int], str] = {}
        self._score_errors: dict[tuple[int, int], str] = {}
        self._predictions: dict[tuple[int, int], FoldPrediction] = {}
        self._estimators: dict[tuple[int, int], Any] = {}

    def __len__(self) -> int:
        return len(self.candidate_rows)

    def add_candidates(self, params: list[Mapping[str, Any]], rows: list[int]) -> None:
        if (n_rows := max(rows, default=-1) + 1) > len(self._state):
            padding = ((0, max(n_rows - len(self._state), len(self._state))), (0, 0))
            self._values = {
                key: np.pad(values, padding, constant_values=np.nan)
                for key, values in self._values.items()
            }
            self._state = np.pad(self._state, padding)
        for candidate, row in enumerate(rows, len(self)):
            self.row_candidates.setdefault(row, []).append(candidate)
        self.params += params
        self.candidate_rows += rows

    def record_outcome(self, outcome: FitOutcome) -> None:
        rows, split = outcome.rows, outcome.split
        is_single = len(rows) == 1
        index = (rows[0] if is_single else np.asarray(rows)), split
        for key, scores in outcome.scores.items():
            self._ensure_column(key)[index] = scores[0] if is_single else scores
        self._ensure_column("fit_time")[index] = outcome.fit_time
        self._ensure_column("score_time")[index] = outcome.score_time
        if outcome.error is not None:
            # Equal tracebacks share one string. A `Message` cannot be interned.
            error = sys.intern(outcome.error) if type(outcome.error) is str else outcome.error
            self._errors.update({(row, split): error for row in rows})
        if outcome.score_error is not None:
            self._score_errors[rows[0], split] = sys.intern(outcome.score_error)
        for row, prediction in zip(rows, outcome.predictions or (), strict=False):
            self._predictions[row, split] = prediction
        if outcome.estimator is not None:
            self._estimators[rows[0], split] = outcome.estimator
        failure_state = _KILLED if outcome.killed else _FAILED
        self._state[index] = _SCORED if outcome.error is None else failure_state
        self.n_done += len(rows)

    def clear_results(self, candidate: int, splits: list[int]) -> None:
        """Remove the results of `candidate` on `splits`."""
        row = self.candidate_rows[candidate]
        self._state[row, splits] = _MISSING
        for values in self._values.values():
            values[row, splits] = np.nan
        for mapping in (self._errors, self._score_errors, self._predictions, self._estimators):
            for split in splits:
                mapping.pop((row, split), None)

    def release_predictions(self, candidate: int) -> None:
        for split in range(self.n_splits):
            self._predictions.pop((self.candidate_rows[candidate], split), None)

    def release_estimators(self, candidate: int) -> None:
        for split in range(self.n_splits):
            self._estimators.pop((self.candidate_rows[candidate], split), None)

    @contextmanager
    def mask_results(self, candidate: int, splits: list[int]) -> Iterator[None]:
        """Temporarily mark the results of `candidate` on `splits` as missing."""
        row = self.candidate_rows[candidate]
        previous_state, self._state[row, splits] = self._state[row, splits], _MISSING
        try:
            yield
        finally:
            self._state[row, splits] = previous_state

    def has_result(self, row: int, split: int) -> bool:
        return bool(self._state[row, split])

    def was_killed(self, row: int, split: int) -> bool:
        return bool(self._state[row, split] == _KILLED)

    def get_missing_mask(self, rows: Any, splits: Any) -> np.ndarray:
        return self._state[np.ix_(rows, splits)] == _MISSING

    def sum_fit_time(self, rows: Any) -> float:
        return float(np.nansum(self._read_column("fit_time")[rows]))

    @property
    def done(self) -> np.ndarray:
        return self._state[self.candidate_rows] != _MISSING

    @property
    def complete(self) -> np.ndarray:
        """For each candidate, whether every split ran to completion, as selection requires."""
        state = self._state[self.candidate_rows]
        return np.asarray(((state == _SCORED) | (state == _FAILED)).all(axis=1))

    @property
    def is_multimetric(self) -> bool:
        return self._get_metric_names() != [None]

    def get_times(self, name: str) -> np.ndarray:
        """Return "fit_time" or "score_time". Shared work is divided equally among candidates."""
        return self._read_column(name)[self.candidate_rows]

    def get_scores(self, subset: str = "test") -> dict[str, np.ndarray]:
        """Return scores by metric ("score" if there is one), with `error_score` for failures."""
        rows = list(self.candidate_rows)
        failed = self._state[rows] >= _FAILED
        names = self._get_metric_names()
        # A failed callable has no names.
        if names != [None] and (subset, None) in self._values:
            failed |= ~np.isnan(self._values[subset, None][rows])
        return {
            "score" if name is None else name: np.where(
                failed, self._error_score, self._read_column((subset, name))[rows]
            )
            for name in names
        }

    def get_mean_scores(self, metric: str | None = None) -> np.ndarray:
        """Return each complete candidate's mean test score, by default on the first metric."""
        scores = self.get_test_scores(metric)
        return np.where(self.complete[: len(scores)], scores.mean(axis=1), np.nan)

    def get_test_scores(self, metric: str | None = None) -> np.ndarray:
        """Return the test scores on one metric, by default the first."""
        scores = self.get_scores() or {"": np.full((len(self), self.n_splits), np.nan)}
        return scores[metric] if metric in scores else next(iter(scores.values()))

    def get_partial_means(self, metric: str | None = None) -> np.ndarray:
        """Return the mean over the completed splits, or NaN after any failure."""
        scores = self.get_test_scores(metric)
        state = self._state[self.candidate_rows[: len(scores)]]
        total = np.where(state == _SCORED, scores, np.where(state == _MISSING, 0, np.nan)).sum(1)
        counts = (state != _MISSING).sum(axis=1)
        return np.asarray(total / np.where(counts, counts, np.nan))

    def get_best_partial_mean(self, metric: str | None = None) -> float | None:
        """Return the best mean among the candidates with the most completed splits."""
        means = self.get_partial_means(metric)
        counts = np.where(np.isnan(means), 0, self.done[: len(means)].sum(axis=1))
        return float(means[counts == counts.max()].max()) if counts.any() else None

    def get_best_candidate(self, metric: str | None = None) -> int | None:
        means = self.get_mean_scores(metric)
        return None if np.isnan(means).all() else int(np.nanargmax(means))

    def get_prediction(self, candidate: int, split: int) -> FoldPrediction | None:
        return self._predictions.get((self.candidate_rows[candidate], split))

    def get_estimator(self, candidate: int, split: int) -> Any:
        return self._estimators.get((self.candidate_rows[candidate], split))

    def get_failures(self) -> dict[int, str]:
        """Return the cause of each failed candidate's first failure, in one line."""
        errors = sorted((self._score_errors | self._errors).items(), reverse=True)
        first_errors = {row: error for (row, _), error in errors}
        causes = {error: summarize_traceback(error) for error in set(first_errors.values())}
        return {
            index: causes[first_errors[row]]
            for index, row in enumerate(self.candidate_rows)
            if row in first_errors
        }

    def report_failures(self) -> None:
        """Warn of failed fits as scikit-learn does, or raise if no fit succeeded."""
        counts: Counter[str] = Counter()
        for (row, _), error in sorted(self._errors.items()):
            counts[error] += len(self.row_candidates[row])
        if not counts:
            return
        n_failed, n_fits = counts.total(), int(self.done.sum())
        details = "\n".join(
            f"{'-' * 80}\n{n} fits failed with the following error:\n{error}"
            for error, n in counts.items()
        )
        details = f"\n\nBelow are more details about the failures:\n{details}"
        if n_failed == n_fits:
            raise AllFitsFailedError(
                f"\nAll the {n_fits} fits failed.\nIt is very likely that your model is "
                "misconfigured.\nYou can try to debug the error by setting error_score='raise'."
                + details,
                summarize_traceback(next(reversed(counts))),
            )
        warnings.warn(
            f"\n{n_failed} fits failed out of a total of {n_fits}.\nThe score on these train-test "
            f"partitions for these parameters will be set to {self._error_score}.\nIf these "
            "failures are not expected, you can try to debug them by setting error_score='raise'."
            + details,
            FitFailedWarning,
            stacklevel=3,
        )

    def _get_metric_names(self) -> list[str | None]:
        if self._names != [None]:
            return self._names
        keys: list[ScoreKey] = [key for key in list(self._values) if isinstance(key, tuple)]
        return [name for subset, name in keys if subset == "test" and name is not None] or [None]

    def _read_column(self, key: Any) -> np.ndarray:
        """Return a column without creating it, since another thread may be recording."""
        return self._values.get(key, np.broadcast_to(np.nan, self._state.shape))

    def _ensure_column(self, key: Any) -> np.ndarray:
        if key not in self._values:
            self._values[key] = np.full(self._state.shape, np.nan)
        return self._values[key]
