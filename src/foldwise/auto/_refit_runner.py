"""Refits the members of an ensemble on all rows, within the remaining time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import takewhile
from math import inf
from time import monotonic
from typing import Any

import numpy as np

from foldwise._engine.evaluator import Evaluator
from foldwise.auto._ensemble_builder import EnsembleBuilder, get_round_count
from foldwise.auto._results import BASELINE
from foldwise.auto._scheduler import FIT_TIME_FRACTION, MIN_USEFUL_FRACTION, TrialScheduler

GRACE_FRACTION = 0.04  # of time_limit, by which most of an ensemble may exceed the deadline
_MAX_REFITS, _MAX_REPEATS = 5, 20  # per member, and beyond the first per ensemble
_SHORT_FIT_SECONDS = 0.3
_RESTART_SECONDS = 2.5


@dataclass(frozen=True)
class RefitRunner:
    """Adds its fits to `builder`."""

    scheduler: TrialScheduler
    builder: EnsembleBuilder

    def refit_members(self, weights: Mapping[int, float], deadline: float) -> None:
        """Refit members on all rows until `deadline`, those without fold models first."""
        context, settings = self.scheduler.context, self.scheduler.context.settings
        # The timeout killed the workers, and new ones may not start in time.
        is_late = self.scheduler.evaluator.timed_out and deadline - monotonic() < _RESTART_SECONDS
        in_process = settings.run_in_process or (is_late and not settings.needs_workers)
        selected = self._select_refits(list(weights), deadline, in_process)
        partial = None if in_process else self._select_partial_refit(weights, selected, deadline)
        selected += [] if partial is None else [partial]
        trials = self.scheduler.trials
        required_weight = sum(weights[i] for i in selected if context.needs_refit(trials[i].spec))
        grace_seconds = GRACE_FRACTION * settings.time_budget * (required_weight > 0.5)
        with context.open_refit(deadline + grace_seconds, in_process=in_process) as evaluator:
            self._add_refits(evaluator, {i: weights[i] for i in selected}, deadline)
            evaluator.run()
            for index, position in enumerate(selected):
                model = evaluator.results.get_estimator(index, 0)
                if model is not None and _is_trained(model):
                    self.builder.refitted[position] = model
            is_timed = settings.max_evals is None and settings.time_limit
            if is_timed and not (is_late or evaluator.timed_out):
                seconds = evaluator.results.get_times("fit_time")[:, 0].tolist()
                seconds_by_position = dict(zip(selected, seconds, strict=True))
                self._repeat_refits(evaluator, weights, seconds_by_position, deadline)

    def _add_refits(
        self, evaluator: Evaluator, weights: Mapping[int, float], deadline: float
    ) -> None:
        """Add the refits in order. Early-stopped ones end at `deadline` instead of being killed."""
        scheduler = self.scheduler
        start_times = [monotonic()] * scheduler.context.settings.n_cores
        for position, weight in weights.items():
            trial, start_time = scheduler.trials[position], heappop(start_times)
            heappush(start_times, start_time + scheduler.estimate_refit_time(trial))
            params = {}
            if trial.spec.learner.early_stopping and deadline < inf:
                seconds = max(FIT_TIME_FRACTION * (deadline - start_time), _SHORT_FIT_SECONDS)
                params["model__max_seconds"] = seconds
            evaluator.add_candidates(self.builder.make_refit(position, weight), [params])

    def _repeat_refits(
        self,
        evaluator: Evaluator,
        weights: Mapping[int, float],
        seconds: Mapping[int, float],
        deadline: float,
    ) -> None:
        """Use the remaining time to refit early-stopped members with further seeds."""
        # Each repeat removes part of its member's variance.
        options = sorted(
            (-weights[position] / (repeat * (repeat + 1) * seconds[position]), position, repeat)
            for position, model in self.builder.refitted.items()
            if position in seconds and weights[position] and get_round_count(model)
            for repeat in range(1, _MAX_REFITS)
        )
        selected, times = [], list[float]()
        for _, position, repeat in options:
            wall_seconds = self.scheduler.budget.estimate_wall_time([*times, seconds[position]])
            if wall_seconds < FIT_TIME_FRACTION * (deadline - monotonic()):
                selected.append((position, repeat))
                times.append(seconds[position])
        indices: dict[int, list[int]] = {}
        for position, repeat in sorted(selected[:_MAX_REPEATS], key=lambda pair: -seconds[pair[0]]):
            rounds = get_round_count(self.builder.refitted[position])
            pipeline = self.builder.make_member(position).clone_pipeline(None, rounds, repeat)
            indices.setdefault(position, []).extend(evaluator.add_candidates(pipeline))
        evaluator.run()
        for position, candidates in indices.items():
            models = (evaluator.results.get_estimator(index, 0) for index in candidates)
            self.builder.repeats[position] = list(
                takewhile(lambda model: model is not None, models)
            )

    def ensure_fitted_model(self, best: int) -> None:
        """Fit candidate `best` on all rows with no deadline, unless it has a fitted model.

        If that fit fails, fall back to the best candidate of each other family in turn.
        """
        scheduler, context = self.scheduler, self.scheduler.context
        scored = [trial for trial in scheduler.trials if trial.status == "ok"]
        ranked = [scored[i] for i in np.argsort(scheduler.compute_losses(scored), kind="stable")]
        attempted_families, in_process = {BASELINE}, not context.settings.needs_workers
        for trial in (scheduler.trials[best], *ranked):
            if self.builder.is_fitted(trial.position) and trial.spec.family != BASELINE:
                return
            if trial.spec.family in attempted_families:
                continue
            attempted_families.add(trial.spec.family)
            with context.open_refit(inf, in_process=in_process) as evaluator:
                evaluator.add_candidates(self.builder.make_refit(trial.position, 0))
                evaluator.run()
            if (model := evaluator.results.get_estimator(0, 0)) is not None:
                self.builder.refitted[trial.position] = model
                return

    def _select_refits(
        self, positions: Sequence[int], deadline: float, in_process: bool
    ) -> list[int]:
        scheduler, selected, times = self.scheduler, [], list[float]()
        has_folds = {i: bool(self.builder.get_models(i, 0)) for i in positions}
        for position in sorted(positions, key=has_folds.__getitem__):
            seconds = scheduler.estimate_refit_time(scheduler.trials[position])
            total_seconds = sum(times) + seconds
            parallel_seconds = scheduler.budget.estimate_wall_time([*times, seconds])
            in_budget = (total_seconds if in_process else parallel_seconds) < deadline - monotonic()
            if has_folds[position] and scheduler.context.averages_folds:  # The refit is optional.
                is_selected = in_budget and scheduler.context.fits_in_memory
            else:  # Attempt a refit that may overrun if it is short or can be killed.
                is_selected = in_budget or total_seconds < _SHORT_FIT_SECONDS or not in_process
            if is_selected:
                selected.append(position)
                times.append(seconds)
        return selected

    def _select_partial_refit(
        self, weights: Mapping[int, float], selected: list[int], deadline: float
    ) -> int | None:
        """For an idle core, select the top early-stopped member that can run enough rounds."""
        scheduler, context = self.scheduler, self.scheduler.context
        if len(selected) >= context.settings.n_cores or not context.fits_in_memory:
            return None
        time_left = deadline - monotonic()
        eligible = [
            i
            for i in weights.keys() - selected
            if scheduler.trials[i].spec.learner.early_stopping
            and MIN_USEFUL_FRACTION * scheduler.estimate_refit_time(scheduler.trials[i])
            < FIT_TIME_FRACTION * time_left
        ]
        return max(eligible, key=weights.__getitem__, default=None)


def _is_trained(pipeline: Any) -> bool:
    """False if `max_seconds` expired before `MIN_USEFUL_FRACTION` of its `rounds` had run."""
    model, round_count = pipeline[-1], get_round_count(pipeline)
    if round_count is None or model.validation or model.max_seconds is None:
        return True
    return bool(round_count >= MIN_USEFUL_FRACTION * model.rounds)
