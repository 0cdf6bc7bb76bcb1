"""Reports on a run: the progress bar, verbose output and the `exact=False` hint."""

import warnings
from collections.abc import Collection
from time import monotonic
from typing import ClassVar

from foldwise._engine.execution import inside_task
from foldwise._engine.job import Controls, Job
from foldwise._engine.progress import Progress, ProgressBar, format_verbose_line
from foldwise._engine.results import ResultStore
from foldwise._engine.tasks import FitOutcome
from foldwise._utils.sklearn_private import get_scorer_parts
from foldwise.errors import InexactHint

_DISPLAY_DELAY = 0.5  # seconds; a shorter run shows nothing
_REDRAW_INTERVAL = 0.2
_ETA_WARMUP_SECONDS = 2  # The ETA is unreliable before this.
_MIN_HINT_SECONDS = 20  # the minimum expected duration for the hint


class ProgressMonitor:
    _has_hinted: ClassVar[bool] = False

    def __init__(self, job: Job, controls: Controls, metric: str | None, n_planned: int) -> None:
        self.metric, self.n_planned = metric, n_planned
        self.n_skipped = 0  # candidate-folds eliminated by racing
        self.runs_until_deadline = False  # Candidates are added until the time limit.
        self._controls = controls
        primary = [
            named_scorer for named_scorer in job.metrics if named_scorer.key == metric
        ] or job.metrics
        parts = get_scorer_parts(primary[0].scorer) if primary else None
        self._is_loss = parts is not None and parts.sign < 0
        self._bar = ProgressBar.from_option(controls.progress)
        self._is_nested = inside_task.get()
        self._start_time = monotonic()
        self._next_redraw = self._start_time + _DISPLAY_DELAY
        self._n_computed = 0  # excludes resumed results, which would bias the ETA

    def get_progress(self, results: ResultStore) -> Progress:
        elapsed, done = monotonic() - self._start_time, int(results.done.sum())
        total = max(max(len(results), self.n_planned) * results.n_splits - self.n_skipped, done)
        eta = None
        if self.runs_until_deadline and (limit := self._controls.time_limit):
            total, eta = max(done, round(done * limit / elapsed)), max(0.0, limit - elapsed)
        elif self._n_computed:
            eta = elapsed * (total - done) / max(done, 1) * results.n_done / self._n_computed
            eta = max(0.0, min(eta, (self._controls.time_limit or float("inf")) - elapsed))
        return Progress(
            done, total, elapsed, eta, results.get_best_partial_mean(self.metric), self._is_loss
        )

    def on_outcome(self, outcome: FitOutcome, results: ResultStore) -> None:
        self._n_computed += len(outcome.rows)
        if (verbose := self._controls.verbose) > 1:
            for member, row in enumerate(outcome.rows):
                for candidate in results.row_candidates[row]:
                    params = results.params[candidate]
                    print(format_verbose_line(outcome, member, params, results.n_splits, verbose))

    def refresh_display(self, results: ResultStore, inexact_rows: Collection[int]) -> None:
        may_hint = inexact_rows and not ProgressMonitor._has_hinted and not self._is_nested
        if (now := monotonic()) < self._next_redraw or not (self._bar or may_hint):
            return
        progress = self.get_progress(results)
        self._next_redraw = now + max(_REDRAW_INTERVAL, 50 * (monotonic() - now))
        if self._bar:
            self._bar.show_progress(progress)
        if (
            may_hint
            and progress.elapsed > _ETA_WARMUP_SECONDS
            and progress.elapsed + (progress.eta or 0) > _MIN_HINT_SECONDS
        ):
            self._warn_inexact_hint(results, inexact_rows)

    def close(self) -> None:
        if self._bar:
            self._bar.close()

    def _warn_inexact_hint(self, results: ResultStore, rows: Collection[int]) -> None:
        if 2 * results.sum_fit_time(list(rows)) > results.sum_fit_time(slice(None)):
            ProgressMonitor._has_hinted = True
            self.close()
            warnings.warn(
                "This search would be much faster with exact=False. Its scores would then be "
                "those of another seed, or within the solver's tolerance, and still repeatable.",
                InexactHint,
                stacklevel=2,
            )
