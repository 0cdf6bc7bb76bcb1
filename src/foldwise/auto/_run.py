"""One AutoML run, from a table to a fitted ensemble and its results."""

import warnings
from dataclasses import dataclass
from time import monotonic

import numpy as np
from sklearn.pipeline import Pipeline

from foldwise._utils.messages import format_parameter
from foldwise.auto._budget import TimeBudget
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._custom_trials import (
    add_custom_configs,
    describe_skipped_families,
    get_input_hint,
)
from foldwise.auto._ensemble_builder import EnsembleBuilder
from foldwise.auto._ensemble_evaluator import EnsembleEvaluator, EnsembleResult
from foldwise.auto._ensemble_selector import EnsembleSelector
from foldwise.auto._evolution import run_evolution
from foldwise.auto._interpretation.importance_job import ImportanceJob
from foldwise.auto._interpretation.importance_sample import make_importance_job
from foldwise.auto._portfolio import Portfolio, load_meta_dataset
from foldwise.auto._proposals import (
    add_absolute_loss_variants,
    run_adaptive_search,
    run_in_batches,
    run_initial_configs,
)
from foldwise.auto._refit_runner import RefitRunner
from foldwise.auto._results import BASELINE, AutoMLResults
from foldwise.auto._scheduler import TrialScheduler
from foldwise.auto._settings import EVOLUTION, AutoMLSettings
from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.auto._summary import summarize_run
from foldwise.errors import InputError
from foldwise.evaluation._formatting import describe_wide_interval
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._time_baselines import score_time_baselines
from foldwise.tables import Problem

_CLOSING_SECONDS, _CLOSING_FRACTION = 0.15, 0.02
_LINEAR_FAMILIES = ("ridge", "logistic", "lda")
_NO_MODEL_MESSAGE = "No allowed model supports this table with these weights, groups and metric."
_MAX_FALLBACK_FRACTION = 0.5  # of time_limit, for the expected duration of an unscored fallback
_SEARCH_FRACTION = 0.92  # of time_limit, after which running fits are killed


@dataclass(frozen=True)
class AutoMLOutput:
    ensemble: Ensemble
    best_pipeline: Pipeline
    results: AutoMLResults
    notes: list[str]
    importance_job: ImportanceJob


def run_auto(
    problem: Problem, weights: np.ndarray | None, settings: AutoMLSettings, start_time: float
) -> AutoMLOutput:
    """The time limit counts from `start_time`, a value of `time.monotonic`."""
    time_limit = settings.time_budget
    deadline = start_time + time_limit * (1 - _CLOSING_FRACTION) - _CLOSING_SECONDS
    # Suppress the candidates' convergence warnings; their scores reflect any problem.
    with warnings.catch_warnings(action="ignore"):
        context = AutoMLContext.from_problem(problem, weights, settings)
        if not context.builder.families:
            raise InputError(
                " ".join([_NO_MODEL_MESSAGE, *describe_skipped_families(context.builder)]),
                parameter="include",
                hint=t"Change {format_parameter('include')} or {format_parameter('exclude')}.",
            )
        time_baselines = score_time_baselines(problem, context, context.cv)
        portfolio = Portfolio(context.builder, load_meta_dataset())
        with context.open_search(start_time + _SEARCH_FRACTION * time_limit) as evaluator:
            n_train = max(split.n_train for split in evaluator.splits)
            budget = TimeBudget(context, portfolio, deadline, n_train)
            scheduler = TrialScheduler(context, evaluator, budget, start_time)
            _run_search(scheduler, portfolio)
            baseline = scheduler.run_baseline()
            oof = scheduler.get_oof_results()
            result, best = _select_ensemble(scheduler, oof, set(range(len(scheduler.trials))))
            builder, member_weights = EnsembleBuilder(scheduler), result.blend.weights_by_position
            required = {best: 0.0} | member_weights
            builder.restore_fold_models(required)
        builder.add_baseline(baseline)
        refit_runner = RefitRunner(scheduler, builder)
        refit_runner.refit_members({i: required[i] for i in required if i != baseline}, deadline)
        refit_runner.ensure_fitted_model(best)
        # A refit failed or timed out.
        if not (fitted := builder.get_fitted_positions()) >= member_weights.keys():
            result, _ = _select_ensemble(scheduler, oof, fitted)
        elapsed_seconds = monotonic() - start_time
        results = summarize_run(scheduler, oof, result, best, best in fitted, elapsed_seconds)
    best_pipeline = builder.build_best_pipeline(best, required[best])
    results = results.add_time_baselines(time_baselines)
    notes = [*settings.notes, *filter(None, [describe_wide_interval(results.estimate, context)])]
    ensemble = builder.build_ensemble(result)
    importance_job = make_importance_job(scheduler, ensemble, result.blend.weights_by_position)
    return AutoMLOutput(ensemble, best_pipeline, results, notes, importance_job)


def _run_search(scheduler: TrialScheduler, portfolio: Portfolio) -> None:
    settings, builder = scheduler.context.settings, scheduler.context.builder
    initial_configs = portfolio.get_initial_configs() if settings.meta_learning else []
    covered = {spec.family for spec in initial_configs} | builder.custom_families.keys()
    # Families that the portfolio omits are tried with their defaults.
    defaults = (CandidateSpec(name) for name in builder.families if name not in covered)
    initial_configs += filter(None, map(builder.adapt_spec, defaults))
    if builder.absolute:
        initial_configs = add_absolute_loss_variants(initial_configs)
    initial_configs, min_count = add_custom_configs(initial_configs, scheduler.context)
    if settings.strategy == EVOLUTION:
        run_in_batches(scheduler, initial_configs[: max(min_count, settings.population_size)])
        run_evolution(scheduler)
    else:
        if settings.max_evals is None:
            run_initial_configs(scheduler, initial_configs)
        else:  # Reserve half of max_evals for the adaptive search.
            run_in_batches(
                scheduler, initial_configs[: max(min_count, -(-settings.max_evals // 2))]
            )
        run_adaptive_search(scheduler)
    if scheduler.pool.candidates:
        return
    if causes := scheduler.get_crash_causes():
        message = t"Every model failed on this table, the first with {causes[0]}"
        raise InputError(message, hint=get_input_hint(scheduler.trials[0].spec))
    if spec := _choose_fallback(scheduler, portfolio, initial_configs):
        scheduler.score_without_deadline(spec)


def _choose_fallback(
    scheduler: TrialScheduler, portfolio: Portfolio, initial_configs: list[CandidateSpec]
) -> CandidateSpec | None:
    """Choose a candidate to score after the deadline, when none has completed all splits.

    That is the best partially scored one, or else the fastest initial one, linear if possible.
    """
    time_limit = scheduler.context.settings.time_limit
    if time_limit is None:
        return None
    if np.isfinite(losses := scheduler.compute_losses(scheduler.trials)).any():
        return scheduler.trials[int(np.argmin(losses))].spec
    max_fit_seconds = _MAX_FALLBACK_FRACTION * time_limit / (len(scheduler.evaluator.splits) + 1)
    failed = {
        trial.spec
        for trial in scheduler.trials
        if trial.status == "failed" or (trial.spec.custom and trial.status == "limit")
    }
    seconds = {spec: portfolio.estimate_seconds(spec) for spec in initial_configs}
    eligible = [spec for spec in seconds if spec not in failed and seconds[spec] <= max_fit_seconds]
    eligible.sort(key=lambda spec: (spec.family not in _LINEAR_FAMILIES, seconds[spec]))
    return next(iter(eligible), None)


def _select_ensemble(
    scheduler: TrialScheduler, oof: OOFResults, eligible: set[int]
) -> tuple[EnsembleResult, int]:
    """Return the ensemble and the position of the best single candidate."""
    context, settings = scheduler.context, scheduler.context.settings
    pool = scheduler.pool
    candidates = [candidate for candidate in pool.candidates if candidate.position in eligible]
    selector = EnsembleSelector(
        oof, context.X, pool.rows, pool.loss, settings.ensemble_size, settings.costs
    )
    positions = [candidate.position for candidate in candidates if candidate.family != BASELINE]
    scores = np.nan_to_num(oof.mean_scores, nan=-np.inf)
    best = max(positions or [candidates[0].position], key=scores.__getitem__)
    return EnsembleEvaluator(selector, settings.seed).select_ensemble(candidates), best
