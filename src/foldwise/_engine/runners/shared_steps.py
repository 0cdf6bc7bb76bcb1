"""Shares the outputs of preprocessing steps between the threads of one process."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Lock

from scipy import sparse

from foldwise._engine.fold import Fold, RunCancelled, copy_data
from foldwise._engine.fold_cache import FoldCache, PreprocessedFold, StepsBusyError
from foldwise._engine.indexing import Split
from foldwise._engine.job import Job
from foldwise._engine.tasks import PlannedCandidate

LOCK_POLL_INTERVAL = 0.02  # seconds


class SharedSteps:
    """Runs steps one at a time, since they hold the GIL and use NumPy's global generator."""

    def __init__(self, job: Job, stop_event: Event, n_threads: int) -> None:
        self.fold_cache = FoldCache(job, stop_event, n_retained_splits=2 * n_threads)
        self.rejects_waiting = False  # whether waiting threads give up their units
        self._lock = Lock()
        self._requests: list[Hashable] = []  # the running and waiting (split, prefix) pairs

    def count_blocked_requests(self) -> int:
        """Count the distinct waiting requests, which processes would compute concurrently."""
        return max(0, len(set(self._requests.copy())) - 1)

    def preprocess_fold(
        self, candidate: PlannedCandidate, split: Split, by_fold: bool
    ) -> tuple[PreprocessedFold, int]:
        """Return the input of the final estimator, and the number of steps that had to run."""
        request, fold_cache = (split.split_index, candidate.prefix), self.fold_cache
        with self._acquire_lock(request):
            if by_fold:
                fold_cache.set_current_split(split)
            n_steps = fold_cache.n_steps
            preprocessed = fold_cache.get_preprocessed_fold(candidate, split)
            return preprocessed, fold_cache.n_steps - n_steps

    @contextmanager
    def _acquire_lock(self, request: Hashable) -> Iterator[None]:
        self._requests.append(request)
        try:
            while not self._lock.acquire(timeout=LOCK_POLL_INTERVAL):
                if self.rejects_waiting:
                    raise StepsBusyError
            try:
                if self.fold_cache.stop_event.is_set():
                    raise RunCancelled
                yield
            finally:
                self._lock.release()
        finally:
            self._requests.remove(request)


class ThreadFoldCache(FoldCache):
    """Takes the outputs of steps from `SharedSteps`. What shortcuts cache stays per thread."""

    def __init__(self, shared_steps: SharedSteps) -> None:
        shared_cache = shared_steps.fold_cache
        super().__init__(shared_cache.job, shared_cache.stop_event)
        self.data, self._shared_steps = shared_cache.data, shared_steps

    def get_preprocessed_fold(self, candidate: PlannedCandidate, split: Split) -> PreprocessedFold:
        if not candidate.prefix:
            return super().get_preprocessed_fold(candidate, split)
        by_fold = bool(self._recent_splits)
        preprocessed, n_steps = self._shared_steps.preprocess_fold(candidate, split, by_fold)
        self.n_steps += n_steps
        return preprocessed._replace(fold=self._detach_fold(preprocessed.fold))

    def _detach_fold(self, shared: Fold) -> Fold:
        fold = replace(shared, cache=self._cache)
        if not sparse.issparse(fold.X):
            return fold
        # Even reading a sparse matrix may sort its indices.
        X, *queries = fold.get_cached(
            "thread copy", lambda: [copy_data(data) for data in (shared.X, *shared.queries)]
        )
        return replace(fold, X=X, queries=tuple(queries))
