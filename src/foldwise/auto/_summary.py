"""Builds the results of a finished run: its leaderboard, warnings and intervals."""

import numpy as np
import pandas as pd

from foldwise.auto._context import AutoMLContext
from foldwise.auto._custom_trials import describe_skipped_families, describe_unscored_families
from foldwise.auto._ensemble_evaluator import EnsembleResult
from foldwise.auto._intervals import HeldOutRows, IntervalModel, calibrate_intervals
from foldwise.auto._refit_runner import GRACE_FRACTION
from foldwise.auto._results import BASELINE, AutoMLResults
from foldwise.auto._scheduler import Trial, TrialScheduler
from foldwise.evaluation._estimate import estimate_baseline_score
from foldwise.evaluation._named_metrics import choose_positive_class
from foldwise.evaluation._oof import OOFResults

_MIN_REPORTED_OVERRUN = 2.0  # seconds; starting workers can take this long


def summarize_run(
    scheduler: TrialScheduler,
    oof: OOFResults,
    ensemble: EnsembleResult,
    best: int,
    is_best_fitted: bool,
    elapsed_seconds: float,
) -> AutoMLResults:
    leaderboard, context = _build_leaderboard(scheduler, oof, ensemble, best), scheduler.context
    return AutoMLResults(
        metric=context.metric.name,
        leaderboard=leaderboard,
        baseline=estimate_baseline_score(scheduler.baseline),
        estimate=ensemble.estimate,
        predictions=ensemble.predictions,
        is_stacked=ensemble.blend.is_stacked,
        plan=scheduler.evaluator.get_executed_plan(),
        elapsed_seconds=elapsed_seconds,
        warnings=_collect_warnings(leaderboard, is_best_fitted)
        + describe_skipped_families(context.builder)
        + describe_unscored_families(context.builder, leaderboard)
        + _describe_overrun(scheduler, elapsed_seconds),
        positive_index=_find_positive_index(context, oof.classes),
        intervals=_fit_intervals(context, ensemble) if oof.classes is None else None,
    )


def _find_positive_index(context: AutoMLContext, classes: np.ndarray | None) -> int | None:
    if classes is None or len(classes) != 2:
        return None
    label = parts.options.get("pos_label") if (parts := context.metric.parts) else None
    if label not in classes.tolist():
        label = choose_positive_class(context.y)
    return int(classes.tolist().index(label))


def _fit_intervals(context: AutoMLContext, ensemble: EnsembleResult) -> IntervalModel:
    layout, constraints, settings = context.encoded.layout, context.constraints, context.settings
    columns = () if layout.is_sparse else (*layout.numeric, *layout.ordinal)
    blend, is_bagged = ensemble.blend, context.averages_folds and not context.has_single_split
    data = HeldOutRows(
        ensemble.predictions,
        context.X,
        columns,
        constraints.groups,
        is_time_ordered=constraints.gap is not None,
        bagged_weight=float(blend.weights @ [is_bagged and m.is_averaged for m in blend.members]),
    )
    time_limit = settings.time_limit or np.inf
    return calibrate_intervals(data, context.y.min(), settings.seed, time_limit)


def _describe_overrun(scheduler: TrialScheduler, elapsed_seconds: float) -> list[str]:
    """Return a warning if a run that scored a candidate exceeded its time limit."""
    allowed_seconds = scheduler.context.settings.time_budget
    overrun_seconds = elapsed_seconds - allowed_seconds
    has_candidate = any(candidate.family != BASELINE for candidate in scheduler.pool.candidates)
    tolerance_seconds = max(_MIN_REPORTED_OVERRUN, GRACE_FRACTION * allowed_seconds)
    if not has_candidate or overrun_seconds <= tolerance_seconds:
        return []
    return [
        f"The fit ran {overrun_seconds:.1f} s late: it exceeded the time limit to finish the best "
        "model that it had scored. The estimate applies to the result; more time may improve it."
    ]


def _collect_warnings(leaderboard: pd.DataFrame, is_best_fitted: bool) -> list[str]:
    is_baseline_only = (leaderboard.loc[leaderboard["weight"] > 0, "model"] == BASELINE).all()
    if is_baseline_only and leaderboard["model"].iloc[0] == BASELINE:
        return [
            "The time limit was too short for any model, so this one ignores the features and "
            "predicts the baseline; allow more time."
        ]
    if not is_best_fitted:
        result = "this model predicts the baseline" if is_baseline_only else "the ensemble omits it"
        return [
            f"The best single pipeline failed when fitted on all rows, so {result}, and "
            "best_pipeline_ is unfitted."
        ]
    if is_baseline_only:
        return ["No model beat the baseline, so this model ignores the features."]
    return []


def _build_leaderboard(
    scheduler: TrialScheduler, oof: OOFResults, ensemble: EnsembleResult, best: int
) -> pd.DataFrame:
    trials, results, blend = scheduler.trials, scheduler.evaluator.results, ensemble.blend
    is_ok, errors = np.array([trial.status == "ok" for trial in trials]), results.get_failures()
    weights = np.zeros(len(trials))
    weights[list(blend.weights_by_position)] = blend.weights
    fit_times = np.ma.masked_invalid(results.get_times("fit_time")).mean(axis=1).filled(np.nan)
    leaderboard = pd.DataFrame(
        {
            "model": [trial.spec.family for trial in trials],
            "score": np.where(is_ok, oof.mean_scores, np.nan),
            "std": np.where(is_ok, oof.std_scores, np.nan),
            "weight": weights,
            "params": [dict(trial.spec.params) for trial in trials],
            "preparation": [trial.spec.preprocessing for trial in trials],
            "size": [trial.spec.size for trial in trials],
            "status": [trial.status for trial in trials],
            "fit_time": fit_times,
            "seconds": [trial.seconds for trial in trials],
            # The object dtype preserves each `Message`.
            "error": pd.Series(
                [errors.get(trial.position, _get_default_error(trial)) for trial in trials],
                dtype=object,
            ),
        }
    )
    splits = pd.DataFrame(np.where(is_ok[:, None], oof.fold_scores, np.nan)).add_prefix("split")
    order = np.lexsort((-leaderboard["score"].fillna(-np.inf), leaderboard.index != best))
    leaderboard = pd.concat([leaderboard, splits], axis=1).iloc[order].reset_index(drop=True)
    ranks = (leaderboard.index + 1).to_series().where(is_ok[order]).astype("Int64")
    leaderboard.insert(0, "rank", ranks.array)
    return leaderboard


def _get_default_error(trial: Trial) -> str:
    return "its predictions or its score are not finite" if trial.status == "failed" else ""
