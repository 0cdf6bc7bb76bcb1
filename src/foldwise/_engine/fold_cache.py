"""A worker's cache of folds, preprocessed folds and fold scorers."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from threading import Event
from typing import Any, Literal, NamedTuple

import numpy as np

from foldwise._engine.arrays import take_frame_rows, to_feature_array, to_target_array
from foldwise._engine.cache import LRUCache, estimate_nbytes
from foldwise._engine.fold import Fold, FoldOrigin, copy_data
from foldwise._engine.indexing import Split, take_pairwise, take_params, take_rows
from foldwise._engine.job import Job
from foldwise._engine.planner import route_fit_params
from foldwise._engine.protocol import ArrayOrder, SharedStep, UnsupportedError
from foldwise._engine.scoring import FoldScorer
from foldwise._engine.tasks import PlannedCandidate
from foldwise._metrics.target import TargetEncoding

_SMALL_BYTES = 2**20  # Folds of data up to this size are cached: slicing is mostly overhead.


type _Layout = Literal["original", "pairwise"] | ArrayOrder


class RawFold(NamedTuple):
    """A split's rows before preprocessing."""

    fold: Fold
    fit_params: dict[str, Any]
    scorers: dict[str, FoldScorer]  # by subset, in the order of `fold.queries`


class PreprocessedFold(NamedTuple):
    """A fold as passed to the final estimator."""

    fold: Fold
    fit_params: dict[str, Any]
    fitted: dict[str, Any]
    scorers: dict[str, FoldScorer]


class JobData:
    """Conversions of a job's full data, computed on first use."""

    def __init__(self, job: Job) -> None:
        self.target, self._job = TargetEncoding(job.y), job

    @cached_property
    def feature_array(self) -> np.ndarray | None:
        # The column names of a fit parameter such as `X_val` are checked against those of X.
        has_named_param = any(hasattr(value, "columns") for value in self._job.fit_params.values())
        return None if has_named_param else to_feature_array(self._job.X)

    @cached_property
    def row_major_array(self) -> np.ndarray | None:
        return None if self.feature_array is None else np.ascontiguousarray(self.feature_array)

    @cached_property
    def target_array(self) -> Any:
        return to_target_array(self.target.y)


class StepFailedError(UnsupportedError):
    """A shared step raised, so the full candidate needs an ordinary fit."""


class StepsBusyError(Exception):
    """Another thread is running the shared steps, so the unit must return to the queue."""


class FoldCache:
    """Belongs to one job in one thread."""

    def __init__(
        self, job: Job, stop_event: Event | None = None, n_retained_splits: int = 2
    ) -> None:
        self.job, self.data = job, JobData(job)
        self.stop_event = stop_event or Event()
        self.n_steps = 0
        self._cache = LRUCache()
        self.is_small = estimate_nbytes(job.X) <= _SMALL_BYTES
        self._slices = LRUCache(32 * _SMALL_BYTES) if self.is_small else self._cache
        self._recent_splits: deque[int] = deque(maxlen=n_retained_splits)

    def set_current_split(self, split: Split) -> None:
        """Evict all folds but those of the most recent splits, which a fallback may still need."""
        if split.split_index not in (recent := self._recent_splits):
            recent.append(split.split_index)
            self._cache.retain_keys(lambda key: key[0] is None or key[0][0] in recent)

    def get_shared_fold(self, split: Split, candidate: PlannedCandidate) -> RawFold:
        layout = self._get_layout(candidate)
        key = (split.split_index, layout), "rows"
        return self._slices.get(key, lambda: self._make_fold(split, layout))

    def get_writable_fold(
        self, split: Split, candidate: PlannedCandidate
    ) -> tuple[Any, Any, Any, RawFold]:
        """Return `X_train`, `y_train` and `X_test` that a fit may modify, and the raw fold."""
        if not self.is_small or self.job.fit_params:
            raw = self._make_fold(split, self._get_layout(candidate))
            return raw.fold.X, raw.fold.y, raw.fold.queries[0], raw
        raw = self.get_shared_fold(split, candidate)
        fold = raw.fold
        return copy_data(fold.X), copy_data(fold.y), copy_data(fold.queries[0]), raw

    def get_preprocessed_fold(self, candidate: PlannedCandidate, split: Split) -> PreprocessedFold:
        """Apply the steps of `candidate`, reusing cached results from other candidates."""
        fold, fit_params, scorers = self.get_shared_fold(split, candidate)
        params = route_fit_params(candidate.stages, fit_params) or {}
        fitted = {}
        for key, (name, step) in zip(candidate.prefix, candidate.stages.steps.items(), strict=True):
            result = self._apply_step(fold, key, step, params.get(name, {}), candidate.needs_fitted)
            if isinstance(result, str):
                raise StepFailedError(f"step {name!r} raised {result}")
            fold, fitted[name] = result
        final_params = params.get(None, {})
        if (weights := final_params.get("sample_weight")) is not None:
            fold = replace(fold, sample_weight=weights)
        return PreprocessedFold(fold, final_params, fitted, scorers)

    def _apply_step(
        self, fold: Fold, key: Any, step: SharedStep, params: dict[str, Any], needs_fitted: bool
    ) -> tuple[Fold, Any] | str:
        def compute_step() -> tuple[Fold, Any] | str:
            self.n_steps += 1
            # Seed each step, so that its output does not depend on earlier cache hits.
            np.random.seed((fold.seed + len(fold.key)) % 2**32)
            try:
                output, fitted = step.apply(fold, params)
            except Exception as error:
                return repr(error)
            return replace(output, key=(*fold.key, key)), fitted

        return fold.get_cached(("step", key, needs_fitted), compute_step)

    def _get_layout(self, candidate: PlannedCandidate) -> _Layout:
        if candidate.pairwise:
            return "pairwise"
        if candidate.array_order is None or self.data.feature_array is None:
            return "original"
        return candidate.array_order

    def _make_fold(self, split: Split, layout: _Layout) -> RawFold:
        job, train = self.job, split.train
        subsets = {"test": split.test, "train": train} if job.train_scores else {"test": split.test}
        full_X, full_y = job.X, job.y
        take_features: Callable[[Any, np.ndarray], Any] = take_rows
        if layout == "pairwise":
            take_features = partial(take_pairwise, train=train)
        elif layout != "original":
            full_X = self.data.row_major_array if layout == "C" else self.data.feature_array
            full_y, take_features = self.data.target_array, take_frame_rows
        X, X_test = take_features(full_X, train), take_features(full_X, split.test)
        origin = FoldOrigin(full_X, train, tuple(subsets.values()))
        fold = Fold(
            X,
            take_rows(full_y, train),
            (X_test, X)[: len(subsets)],
            seed=split.seed,
            origin=None if layout == "pairwise" else origin,
            key=(split.split_index, layout),
            cache=self._cache,
            stop_event=self.stop_event,
        )
        scorers = {
            subset: FoldScorer(self.data.target, rows, split.n_rows, job.error_score)
            for subset, rows in subsets.items()
        }
        return RawFold(fold, take_params(job.fit_params, train, split.n_rows), scorers)


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore NumPy's global generator on exit, since fits reseed it."""
    state = np.random.get_state(legacy=False)
    try:
        yield
    finally:
        np.random.set_state(state)
