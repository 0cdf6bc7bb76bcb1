"""Collects the fold models and full-data refits of the selected ensemble members."""

from collections.abc import Mapping
from copy import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from foldwise._utils.keys import freeze_value
from foldwise.auto._blending import EnsembleCandidate
from foldwise.auto._context import uses_early_stopping
from foldwise.auto._ensemble_evaluator import EnsembleResult
from foldwise.auto._scheduler import TrialScheduler
from foldwise.auto._standalone.ensemble import Ensemble, EnsembleMember
from foldwise.evaluation._splitters import count_folds

_MAX_FOLD_MODELS = 36  # per ensemble, to bound the prediction latency
_MIN_FOLD_MODELS = 3
_MAX_LATE_SECONDS = 3.0  # of a refit that is worth exceeding the time limit
_ROUND_FACTOR = 1.15  # A refit also trains on the folds' validation rows.
_SEPARABLE_LOSS = 0.13  # relative to the baseline's log loss

#: A candidate's fitted pipelines by fold. Fold None is all rows.
ModelsByFold = dict[int | None, Any]


@dataclass
class EnsembleBuilder:
    scheduler: TrialScheduler
    refitted: dict[int, Any] = field(default_factory=dict)  # full-data fits, by position
    repeats: dict[int, list[Any]] = field(default_factory=dict)  # the same, with further seeds

    def restore_fold_models(self, weights: Mapping[int, float]) -> None:
        """Refit the members' fold models whose scores came from a checkpoint."""
        evaluator = self.scheduler.evaluator
        for position, weight in weights.items():
            folds, results = self._get_kept_folds(position, weight), evaluator.results
            if missing := [k for k in folds if results.get_estimator(position, k) is None]:
                evaluator.rerun_candidate(position, missing)

    def add_baseline(self, position: int) -> None:
        data = self.scheduler.context
        params = {k: v for k, v in data.fit_params.items() if k.endswith("sample_weight")}
        self.refitted[position] = self.make_member(position).pipeline.fit(data.X, data.y, **params)

    def get_fitted_positions(self) -> set[int]:
        """Return the positions of the candidates that have a fitted model."""
        positions = (candidate.position for candidate in self.scheduler.pool.candidates)
        return set(filter(self.is_fitted, positions))

    def is_fitted(self, position: int) -> bool:
        """In time order, a fold model lacks the latest rows, so it only replaces a slow refit."""
        scheduler = self.scheduler
        if position in self.refitted or not self.get_models(position, 0):
            return position in self.refitted
        seconds = scheduler.estimate_refit_time(scheduler.trials[position])
        return scheduler.context.builder.split_constraint != "time" or seconds > _MAX_LATE_SECONDS

    def build_best_pipeline(self, position: int, weight: float) -> Pipeline:
        """Return the encoder and one candidate, with the parameters of a refit."""
        encoder = self.scheduler.context.encoded.encoder
        unfitted = self.make_refit(position, weight)
        if not (models := self.get_models(position, weight)):
            return Pipeline([("table", clone(encoder)), *unfitted.steps])
        fitted = models[None if None in models else next(iter(models))]
        model = copy(fitted[-1])
        if not self.scheduler.trials[position].spec.custom:  # It may reject or undo its fit.
            model.set_params(**unfitted[-1].get_params(deep=False))
        return Pipeline([("table", encoder), *fitted.steps[:-1], ("model", model)])

    def build_ensemble(self, result: EnsembleResult) -> Ensemble:
        context, blend = self.scheduler.context, result.blend
        members, fitted = [], []
        shared_steps: dict[Any, Any] = {}
        for candidate, weight in zip(blend.members, blend.weights.tolist(), strict=True):
            entries = self._weight_models(candidate, weight)
            # A fold that cannot be reproduced is recorded as a fit on all rows.
            fold_specs = [
                (fold if context.averages_folds else None, fraction, get_round_count(model))
                for fold, fraction, model in entries
            ]
            member = self.make_member(candidate.position)
            member.set_params(weight=weight, fold_specs=fold_specs, scale=candidate.scale)
            members.append(member)
            fitted.append([_share_preprocessing(m, member, k, shared_steps) for k, _, m in entries])
        encoder, classes = context.encoded.encoder, self.scheduler.baseline.classes
        arrays = [
            array.tolist() for array in (blend.slopes, blend.offsets, result.decision_weights)
        ]
        cv, is_classifier = context.exportable_cv, classes is not None
        ensemble = Ensemble(clone(encoder), members, is_classifier, cv, *arrays)
        target_range = [] if is_classifier else context.target_range
        return ensemble.set_fitted(encoder, fitted, classes, target_range)

    def make_member(self, position: int) -> EnsembleMember:
        spec = self.scheduler.trials[position].spec
        return EnsembleMember(self.scheduler.context.build_pipeline(spec), 1.0, [])

    def _get_kept_folds(self, position: int, weight: float) -> list[int]:
        """Return the folds whose models a member keeps, in proportion to `weight`."""
        context, folds = self.scheduler.context, list(range(len(self.scheduler.evaluator.splits)))
        if not context.keeps_fold_models(self.scheduler.trials[position].spec):
            return []
        if not context.averages_folds:  # They only determine the round count.
            folds.reverse()
        elif context.builder.split_constraint:
            folds = folds[: count_folds(context.exportable_cv)]
        return folds[: max(_MIN_FOLD_MODELS, round(weight * _MAX_FOLD_MODELS))]

    def get_models(self, position: int, weight: float) -> ModelsByFold:
        results = self.scheduler.evaluator.results
        models: ModelsByFold = {
            k: results.get_estimator(position, k) for k in self._get_kept_folds(position, weight)
        }
        models[None] = self.refitted.get(position)
        return {fold: model for fold, model in models.items() if model is not None}

    def _weight_models(
        self, candidate: EnsembleCandidate, weight: float
    ) -> list[tuple[int | None, float, Any]]:
        """Return the fold, the fraction and the pipeline of each model that a member averages."""
        models = self.get_models(candidate.position, weight)
        refits = (
            [models.pop(None), *self.repeats.get(candidate.position, ())] if None in models else []
        )
        if not self.scheduler.context.averages_folds:
            models = {} if refits else dict([next(iter(models.items()))])
        odds = self._compute_refit_odds(candidate, len(models)) * len(refits) ** 0.5
        fraction = odds / (1 + odds) if models else 1.0
        entries = [(fold, (1 - fraction) / len(models), model) for fold, model in models.items()]
        return entries + [(None, fraction / len(refits), model) for model in refits]

    def _compute_refit_odds(self, candidate: EnsembleCandidate, n_models: int) -> float:
        """Weight a refit about as much as all fold models, and more where rows matter more.

        If classes are nearly separable, the errors come from missing rows rather than from noise.
        """
        context, loss = self.scheduler.context, self.scheduler.pool.loss
        test_fraction = 1 - self.scheduler.evaluator.splits[0].n_train / context.n_samples
        odds = 0.7 + 2.5 * test_fraction + (n_models == 1)
        if loss.kind != "log":
            return 1.25 * odds
        frequencies = np.bincount(loss.y_true)[loss.y_true] / len(loss.y_true)
        losses = loss.compute_mean(np.array([candidate.loss_input, frequencies]))
        ratio = losses[0] / max(losses[1], 1e-9)
        return float(odds * (1 + 7 * np.exp(-((ratio / _SEPARABLE_LOSS) ** 2))))

    def make_refit(self, position: int, weight: float) -> Pipeline:
        """Set the round count to the folds' mean best round, scaled for the additional rows."""
        models, splits = self.get_models(position, weight), self.scheduler.evaluator.splits
        if None in models:  # The time limit may have stopped it early.
            return self.make_member(position).clone_pipeline(None, get_round_count(models[None]))
        n_rows = self.scheduler.context.n_samples
        rounds = [
            model[-1].best_rounds_ * min(n_rows / splits[fold].n_train, 1.5)
            for fold, model in models.items()
            if fold is not None and get_round_count(model)
        ]
        mean_rounds = round(_ROUND_FACTOR * np.mean(rounds)) if rounds else None
        return self.make_member(position).clone_pipeline(None, mean_rounds)


def get_round_count(pipeline: Any) -> int | None:
    return pipeline[-1].n_rounds_ if uses_early_stopping(pipeline[-1]) else None


def _share_preprocessing(
    fitted: Any, member: EnsembleMember, fold: int | None, shared_steps: dict[Any, Any]
) -> Any:
    """Reuse the fitted steps of members with equal preprocessing, so that they run once."""
    key = fold, freeze_value(member.pipeline.steps[:-1])
    return Pipeline([*shared_steps.setdefault(key, fitted.steps[:-1]), fitted.steps[-1]])
