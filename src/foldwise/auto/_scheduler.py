"""Races batches of candidates within the time budget."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import numpy as np

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.indexing import Split
from foldwise._engine.tasks import FitOutcome
from foldwise.auto._budget import TimeBudget
from foldwise.auto._candidate_pool import CandidatePool
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import SOFT_OUTPUTS, AutoMLContext
from foldwise.auto._results import BASELINE
from foldwise.evaluation._oof import OOFResults
from foldwise.search._racing import is_significantly_worse, make_rungs

SMALL_BATCH_SIZE = 8  # In a larger batch (a sweep), only competitive trials are promoted.
_MIN_FOLDS_FOR_TEST = 3
_LARGE_FOLD_ROWS = 1500  # One fold of this size suffices for the first rung.
_LIMIT_ERRORS = ("TimeoutError", "MemoryError")
_CLOSING_SECONDS = 0.3
FIT_TIME_FRACTION = 0.85  # of the remaining time; the rest is for preprocessing and prediction
_MIN_FIT_SECONDS = 0.02
MIN_USEFUL_FRACTION = 0.5  # of its fit time, after which an early-stopped model is usable
_CLOSING_SELECTIONS = 14  # cost of the final estimate, in ensemble selections


@dataclass
class Trial:
    """A candidate and its state.

    adaptive : whether it was proposed from other candidates' scores.
    raced : whether it may be dropped. The first trials have no incumbent to be compared with.
    status : "incomplete", "dropped", "limit", "failed" or "ok".
    seconds : the elapsed time of the run when it reached `status`.
    """

    position: int
    spec: CandidateSpec
    adaptive: bool = False
    raced: bool = False
    status: str = "incomplete"
    seconds: float = 0.0


class TrialScheduler:
    def __init__(
        self, context: AutoMLContext, evaluator: Evaluator, budget: TimeBudget, start_time: float
    ) -> None:
        self.context, self.evaluator, self.budget = context, evaluator, budget
        self.trials: list[Trial] = []
        self.pool = CandidatePool(context, self.get_oof_results())
        self._start_time, self._seen_specs = start_time, set[CandidateSpec]()
        self._rungs = _make_rungs(evaluator.splits)
        self._retained: set[int] = set()  # candidates whose fold models are kept

    @property
    def n_remaining(self) -> float:
        max_evals = self.context.settings.max_evals
        return np.inf if max_evals is None else max_evals - len(self.trials)

    @property
    def has_idle_cores(self) -> bool:
        """Whether to size batches by core count, which runs with `max_evals` must not do."""
        settings = self.context.settings
        is_timed = settings.max_evals is None and settings.time_limit is not None
        return is_timed and settings.n_cores > len(self.evaluator.splits)

    @property
    def is_finished(self) -> bool:
        return self.n_remaining <= 0 or self.evaluator.timed_out or self.budget.time_left <= 0

    def run_batch(
        self, specs: Iterable[CandidateSpec | None], adaptive: bool = False
    ) -> list[Trial]:
        """Race the `specs` that are new and fit in the budget, and return their trials."""
        accepted = self._accept_specs(specs)
        # Start the slowest first, to balance the load. A first result must not wait for it.
        if self.has_idle_cores or (
            self.pool.candidates and self.context.settings.max_evals is None
        ):
            accepted.sort(key=self.budget.estimate_fold_time, reverse=True)
        raced = len(accepted) > SMALL_BATCH_SIZE or self.pool.incumbent is not None
        batch = [self._add_trial(spec, adaptive, raced) for spec in accepted]
        active = [trial for trial in batch if trial.status == "incomplete"]
        for splits in self._rungs:
            if not active or not self.evaluator.run([trial.position for trial in active], splits):
                break
            active = self._promote_trials(active, splits, len(batch) <= SMALL_BATCH_SIZE)
        for trial in batch:
            self._finalize_trial(trial)
        if any(trial.status == "ok" for trial in batch):
            self._update_ensemble()
        self._release_results(batch)
        self.evaluator.monitor.n_skipped = int((~self.evaluator.results.done).sum())
        return batch

    def run_baseline(self) -> int:
        """Score the baseline in this process, and make it available to the ensemble."""
        trial = self._add_trial(CandidateSpec(BASELINE))
        self.baseline = self.context.evaluate_baseline(
            self.get_oof_results(), outputs=(SOFT_OUTPUTS,)
        )
        self._import_results(trial, self.baseline)
        return trial.position

    def score_without_deadline(self, spec: CandidateSpec) -> None:
        """Score `spec` on all splits, regardless of the time limit and of its current status."""
        existing = next((trial for trial in self.trials if trial.spec == spec), None)
        trial = existing or self._add_trial(spec)
        oof = self.context.score_without_deadline(spec, self.evaluator.splits)
        if np.isfinite(oof.scores).all():
            self._import_results(trial, oof)

    def get_crash_causes(self) -> list[str]:
        """Return the error messages if every trial failed, and otherwise an empty list."""
        failures = self.evaluator.results.get_failures()
        if any(trial.status != "failed" for trial in self.trials):
            return []
        return [failures.get(trial.position, "no score") for trial in self.trials]

    def compute_losses(self, trials: Sequence[Trial]) -> list[float]:
        """Return negated scores. Partial trials are compared with the incumbent on their folds."""
        scores, incumbent = self.evaluator.results.get_test_scores(), self.pool.incumbent
        best_scores = np.zeros(scores.shape[1]) if incumbent is None else scores[incumbent]
        positions = [trial.position for trial in trials]
        differences = np.ma.masked_invalid(scores[positions] - best_scores)
        losses = (-best_scores.mean() - differences.mean(axis=1)).filled(np.inf).tolist()
        return [
            np.inf if trial.status in ("failed", "limit") else loss
            for trial, loss in zip(trials, losses, strict=True)
        ]

    def get_fold_seconds(self, trial: Trial) -> float:
        """Return the median time, since the first fit in a process includes imports."""
        results, i = self.evaluator.results, trial.position
        times = results.get_times("fit_time")[i] + results.get_times("score_time")[i]
        times = np.sort(times[np.isfinite(times)])
        return float(times[(len(times) - 1) // 2] * 1.1) if len(times) else 0.0

    def estimate_refit_time(self, trial: Trial) -> float:
        return self.budget.estimate_refit_time(trial.spec, self.get_fold_seconds(trial))

    def get_oof_results(self) -> OOFResults:
        return OOFResults.from_evaluator(
            self.evaluator, self.context.constraints, self.context.metric
        )

    def _import_results(self, trial: Trial, oof: OOFResults) -> None:
        """Copy a trial's results from another evaluator with the same splits."""
        results = self.evaluator.results
        for split in self.evaluator.splits:
            scores: Any = {("test", None): oof.scores[:, split.split_index]}
            outputs: Any = [oof.get_prediction(0, split)]
            rows = [results.candidate_rows[trial.position]]
            results.record_outcome(FitOutcome(rows, split.split_index, scores, predictions=outputs))
        trial.status = "ok"
        self._finalize_trial(trial)

    def _compute_fit_limit(self) -> float:
        """Return the maximum seconds per fit at which a new trial can finish all rungs."""
        stages = np.diff([0, *map(len, self._rungs)])
        n_rounds = np.ceil(stages / self.context.settings.n_cores).sum()
        return max(float(FIT_TIME_FRACTION * self.budget.time_left / n_rounds), _MIN_FIT_SECONDS)

    def _accept_specs(self, specs: Iterable[CandidateSpec | None]) -> list[CandidateSpec]:
        budget, settings, accepted = self.budget, self.context.settings, list[CandidateSpec]()
        new_specs = [spec for spec in dict.fromkeys(specs) if spec and spec not in self._seen_specs]
        spent = 0.0
        for spec in () if self.is_finished else new_specs:
            seconds, stops_early = budget.estimate_fold_time(spec), spec.learner.early_stopping
            if stops_early and seconds * MIN_USEFUL_FRACTION <= self._compute_fit_limit():
                seconds = min(seconds, self._compute_fit_limit())
            # Shortcuts can be far faster than estimated, so budget only their first rung.
            cost = seconds * len(self._rungs[-1 if stops_early else 0]) / settings.n_cores
            in_budget = self._is_in_budget(spec, seconds, max(spent + cost, seconds))
            is_first = not self.trials and not accepted
            is_safe = stops_early or not settings.run_in_process
            is_accepted = in_budget or (is_first and is_safe) or spec.is_requested
            if len(accepted) < self.n_remaining and is_accepted:
                accepted.append(spec)
                spent += cost
        return accepted

    def _is_in_budget(self, spec: CandidateSpec, fold_seconds: float, wall_seconds: float) -> bool:
        """Whether `wall_seconds`, and a refit if `spec` needs one, are within the time left."""
        if self.context.needs_refit(spec):
            wall_seconds += self.budget.estimate_refit_time(spec, fold_seconds)
        return wall_seconds <= self.budget.time_left

    def _add_trial(self, spec: CandidateSpec, adaptive: bool = False, raced: bool = False) -> Trial:
        pipeline = self.context.build_pipeline(spec, self._compute_fit_limit())
        label = spec.family, spec.display_params
        [position] = self.evaluator.add_candidates(pipeline, label=label)
        self._seen_specs.add(spec)
        self.trials.append(
            trial := Trial(position, spec, adaptive, raced and not spec.is_requested)
        )
        trial.status = "dropped" if self._is_duplicate(position) else trial.status
        return trial

    def _promote_trials(
        self, active: list[Trial], splits: list[int], is_small_batch: bool
    ) -> list[Trial]:
        """Set the status of the trials that end at this rung, and return the others."""
        scores = self.evaluator.results.get_test_scores()[:, splits]
        for trial in active:
            if not np.isfinite(scores[trial.position]).all():
                trial.status = "failed"
            elif splits == self._rungs[-1]:
                trial.status = "ok"
        if not (active := [trial for trial in active if trial.status == "incomplete"]):
            return []
        positions = [trial.position for trial in active]
        positions += [] if self.pool.incumbent is None else [self.pool.incumbent]
        means = scores[positions].mean(axis=1)
        is_competitive = means == means.max()
        if len(splits) >= _MIN_FOLDS_FOR_TEST:
            counts = len(splits), len(self._rungs[-1])
            is_competitive = ~is_significantly_worse(
                scores[positions], int(means.argmax()), *counts
            )
        for trial, is_close in zip(active, is_competitive, strict=False):
            if is_close or not trial.raced:
                continue
            if not (is_small_batch and self._improves_ensemble(trial, splits)):
                trial.status = "dropped"
        active = [trial for trial in active if trial.status == "incomplete"]
        active.sort(key=lambda trial: -scores[trial.position].mean())
        return self._filter_by_budget(active)

    def _improves_ensemble(self, trial: Trial, splits: list[int]) -> bool:
        settings, time_fraction = self.context.settings, 0.0
        if settings.max_evals is None:
            seconds = self.get_fold_seconds(trial) * (len(self._rungs[-1]) - len(splits))
            time_fraction = seconds / settings.n_cores / settings.time_budget
        return self.pool.improves_ensemble(trial.position, splits, time_fraction)

    def _filter_by_budget(self, active: list[Trial]) -> list[Trial]:
        pending_folds = (~self.evaluator.results.done).sum(axis=1)
        spent, accepted = 0.0, list[Trial]()
        for trial in active:
            seconds = self.get_fold_seconds(trial)
            cost = seconds * pending_folds[trial.position] / self.context.settings.n_cores
            in_budget = self._is_in_budget(trial.spec, seconds, spent + cost)
            if in_budget or not (self.pool.candidates or accepted):
                accepted.append(trial)
                spent += cost
        return accepted

    def _finalize_trial(self, trial: Trial) -> None:
        trial.seconds = monotonic() - self._start_time
        results, position = self.evaluator.results, trial.position
        if trial.status == "incomplete" and results.complete[position]:  # finished at the deadline
            is_finite = np.isfinite(results.get_test_scores()[position]).all()
            trial.status = "ok" if is_finite else "failed"
        failure = results.get_failures().get(position, "") if trial.status == "failed" else ""
        if failure.startswith(_LIMIT_ERRORS):
            trial.status = "limit"
        if trial.status != "failed" and (seconds := self.get_fold_seconds(trial)):
            self.budget.record_fold_seconds(trial.spec, seconds)
        attributes = trial.spec, trial.adaptive, trial.raced
        if trial.status == "ok" and not self.pool.add_candidate(position, *attributes):
            trial.status = "failed"

    def _is_duplicate(self, position: int) -> bool:
        """Whether the candidate is equivalent to an earlier one."""
        results = self.evaluator.results
        return results.row_candidates[results.candidate_rows[position]][0] != position

    def _release_results(self, batch: list[Trial]) -> None:
        """Free unneeded results. `EnsembleBuilder.restore_fold_models` can recompute them."""
        results, shortlist = self.evaluator.results, self.pool.shortlist
        for trial in (trial for trial in batch if not self._is_duplicate(trial.position)):
            self._retained.add(trial.position)
            if trial.status != "ok" or not self.context.metric.pooled:
                results.release_predictions(trial.position)
        for position in self._retained - shortlist:
            results.release_estimators(position)
        self._retained &= shortlist

    def _update_ensemble(self) -> None:
        """Update the current ensemble, and reserve the time to finish it."""
        start_time, results = monotonic(), self.evaluator.results
        self.pool.update_selection(results.get_test_scores().mean(axis=1))
        closing_seconds = _CLOSING_SECONDS + _CLOSING_SELECTIONS * (monotonic() - start_time)
        required, optional = list[float](), list[float]()
        for trial in (self.trials[position] for position in self.pool.selected_positions):
            seconds, refit_seconds = self.get_fold_seconds(trial), self.estimate_refit_time(trial)
            if self.context.needs_refit(trial.spec):
                required.append(refit_seconds)
                continue
            optional += [refit_seconds] * self.context.fits_in_memory
            if results.get_estimator(trial.position, 0) is None:  # scored from a checkpoint
                required += [seconds] * results.n_splits
        self.budget.reserve_time(required, optional, closing_seconds)


def _make_rungs(splits: Sequence[Split]) -> list[list[int]]:
    """Return the cumulative split indices of each rung: at most three, in the searches' order."""
    order, n_splits = make_rungs(splits)[-1].splits, len(splits)
    stops = [2] if n_splits < 8 else [max(4, n_splits // 10), max(10, n_splits // 3)]
    if len(splits[order[0]].test) >= _LARGE_FOLD_ROWS:
        stops[0] = 1
    return [order[:stop] for stop in stops if stop < n_splits - 1] + [order]
