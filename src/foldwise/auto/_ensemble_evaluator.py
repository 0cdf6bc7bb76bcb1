"""Selects the ensemble, and estimates its score by cross-fitting the selection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Literal

import numpy as np
import pandas as pd

from foldwise._engine.indexing import Split
from foldwise._engine.tasks import FoldPrediction
from foldwise._utils.threadpools import limit_to_one_thread
from foldwise.auto._blending import (
    Blend,
    EnsembleCandidate,
    MemberWeights,
    average_members,
    calibrate_blend,
)
from foldwise.auto._ensemble_selector import EnsembleSelector
from foldwise.auto._results import BASELINE
from foldwise.evaluation._bootstrap import assign_units
from foldwise.evaluation._estimate import Estimate, estimate_best_candidate, estimate_fold_mean
from foldwise.evaluation._near_chance import is_near_chance, is_small_sample
from foldwise.evaluation._oof import OOFResults

_METHOD = "an ensemble chosen again without each fifth of the rows"
_N_FOLDS = 5
_MIN_STACKING_ROWS = 2000
_MIN_STACKING_Z, _MIN_ADAPTIVE_Z = 1, 4  # gain, in standard errors

Pooling = Literal["plain", "calibrated", "stacked"]


@dataclass(frozen=True)
class EnsembleResult:
    """`predictions` are the cross-fitted predictions on which `estimate` is computed."""

    blend: Blend
    decision_weights: np.ndarray
    estimate: Estimate
    predictions: pd.DataFrame


@dataclass(frozen=True)
class EnsembleEvaluator:
    selector: EnsembleSelector
    seed: int

    @limit_to_one_thread("blas")  # On arrays this small, more threads are slower.
    def select_ensemble(self, candidates: Sequence[EnsembleCandidate]) -> EnsembleResult:
        selector, all_indices = self.selector, np.arange(len(self.selector.rows))
        selection = selector.select_members(candidates, all_indices)
        eligible = self._filter_adaptive(candidates, selection)
        oof, estimate, pooling = self._cross_fit_selection(eligible, selection)
        baseline = next(candidate for candidate in candidates if candidate.family == BASELINE)
        unraced = [candidate for candidate in candidates if not candidate.was_raced]
        if len(unraced) < len(candidates) and self._may_be_selection_bias(oof, estimate, baseline):
            oof, estimate, pooling = self._cross_fit_selection(unraced, selection)
        blend = self._fit_blend(selection, candidates, all_indices, pooling)
        decision_weights = selector.fit_decision_weights(blend, all_indices)
        predictions = oof.to_frame(0)
        if (weights := oof.metric.params.get("sample_weight")) is not None:
            predictions["sample_weight"] = weights[predictions["row"]]
        return EnsembleResult(blend, decision_weights, estimate, predictions)

    def _fit_blend(
        self,
        selection: MemberWeights,
        candidates: Sequence[EnsembleCandidate],
        indices: np.ndarray,
        pooling: Pooling,
    ) -> Blend:
        blend = average_members(selection)
        if not len(indices):
            return blend
        if pooling != "plain":
            blend = calibrate_blend(selection, self.selector.loss, indices, pooling == "stacked")
        return self.selector.select_by_metric(blend, candidates, indices)

    def _cross_fit_selection(
        self, candidates: Sequence[EnsembleCandidate], final: MemberWeights
    ) -> tuple[OOFResults, Estimate, Pooling]:
        """Return the cross-fitted predictions, their score and the best pooling method."""
        blends, pooling = self._fit_fold_blends(candidates)
        if self.selector.oof.metric.is_ranking:
            blends = self._share_calibration(blends, final)
        weights = map(self.selector.fit_decision_weights, blends, self._train_indices, strict=False)
        oof = self._make_oof_results(
            self._merge_outputs(blends), np.array([*weights])[self._fold_ids]
        )
        estimate = estimate_best_candidate(oof, self.seed)
        estimate = estimate or Estimate(oof.mean_scores[0], np.nan, np.nan, _METHOD)
        if self._is_time_ordered:  # Resampling rows understates the variance between periods.
            fold_estimate = estimate_fold_mean(oof, _METHOD)
            low = float(np.fmin(estimate.low, fold_estimate.low))
            high = float(np.fmax(estimate.high, fold_estimate.high))
            estimate = replace(estimate, low=low, high=high)
        return oof, replace(estimate, method=_METHOD), pooling

    def _share_calibration(self, blends: list[Blend], final: MemberWeights) -> list[Blend]:
        """Calibrate binary `blends` as `final` will be, so that a threshold means the same.

        One increasing map for all rows leaves their ranking, and so the estimate, unchanged.
        """
        selector = self.selector
        if final.members[0].output.shape[1:] != (2,):
            return blends
        shared = calibrate_blend(final, selector.loss, np.arange(len(selector.rows)), False)
        return [replace(blend, slopes=shared.slopes, offsets=shared.offsets) for blend in blends]

    def _may_be_selection_bias(
        self, oof: OOFResults, estimate: Estimate, baseline: EnsembleCandidate
    ) -> bool:
        """Whether the score may be only the bias of racing on the same rows."""
        baseline_score = self.selector.oof.mean_scores[baseline.position]
        return is_near_chance(estimate, oof, baseline_score, self.seed)

    def _filter_adaptive(
        self, candidates: Sequence[EnsembleCandidate], selection: MemberWeights
    ) -> Sequence[EnsembleCandidate]:
        """Exclude adaptive candidates, unless their gain is significant."""
        nonadaptive = [candidate for candidate in candidates if not candidate.is_adaptive]
        if not is_small_sample(self.selector.oof) or len(nonadaptive) == len(candidates):
            return candidates
        all_indices = np.arange(len(self.selector.rows))
        subset = self.selector.select_members(nonadaptive, all_indices)
        outputs = (
            average_members(members).predict_rows(all_indices) for members in (selection, subset)
        )
        return candidates if self._compute_gain_z(*outputs) > _MIN_ADAPTIVE_Z else nonadaptive

    def _fit_fold_blends(
        self, candidates: Sequence[EnsembleCandidate]
    ) -> tuple[list[Blend], Pooling]:
        """Return a blend per fold, fitted on other rows, and the best pooling method."""
        selector = self.selector
        # Without earlier rows to select on, use the first early-stopped candidate.
        default = MemberWeights.from_single(max(candidates, key=attrgetter("is_averaged")))
        selections = [
            selector.select_members(candidates, indices) if len(indices) else default
            for indices in self._train_indices
        ]
        if selector.oof.metric.is_ranking:  # Per-fold offsets would distort the ranking.
            return [*map(average_members, selections)], "calibrated"
        # An offset may not transfer to the next period, or from large targets to small ones.
        may_distort = self._is_time_ordered or selector.loss.kind == "absolute"
        poolings: list[Pooling] = ["plain"] if may_distort else []
        poolings.append("calibrated")
        if len(selector.rows) >= _MIN_STACKING_ROWS and selector.max_members > 1:
            poolings.append("stacked")
        pairs = list(zip(selections, self._train_indices, strict=False))
        blends = {
            pooling: [
                self._fit_blend(members, candidates, rows, pooling) for members, rows in pairs
            ]
            for pooling in poolings
        }
        best = poolings[0]
        for pooling in poolings[1:]:
            if self._has_lower_loss(blends[pooling], blends[best]):
                best = pooling
        return blends[best], best

    def _has_lower_loss(self, blends: list[Blend], other_blends: list[Blend]) -> bool:
        """Time-ordered rows are dependent, so every period after the first must improve."""
        output, other = self._merge_outputs(blends), self._merge_outputs(other_blends)
        if self._is_time_ordered:
            period_gains = np.bincount(self._fold_ids, self._compute_gains(output, other))
            return bool((period_gains[1:] > 0).all())
        return self._compute_gain_z(output, other) > _MIN_STACKING_Z

    @property
    def _is_time_ordered(self) -> bool:
        return self.selector.oof.constraints.gap is not None

    @cached_property
    def _fold_ids(self) -> np.ndarray:
        """The fold of each row. Groups stay together, and time blocks stay in order."""
        oof, rows = self.selector.oof, self.selector.rows
        if oof.constraints.timestamps is not None:
            timestamps, ranks = np.unique(oof.constraints.timestamps[rows], return_inverse=True)
            if oof.constraints.groups is None and len(timestamps) > 1:
                return ranks * min(_N_FOLDS, len(timestamps)) // len(timestamps)
        units = assign_units(oof, np.random.default_rng(self.seed), _N_FOLDS)
        fold_ids = np.zeros(len(rows), dtype=int)
        fold_ids[np.searchsorted(rows, oof.rows)] = units.codes
        return fold_ids if units.n_units > 1 else np.arange(len(fold_ids)) * 2 // len(fold_ids)

    @cached_property
    def _train_indices(self) -> list[np.ndarray]:
        """The selection rows of each fold: all others, or only earlier ones in time order."""
        compare = np.less if self._is_time_ordered else np.not_equal
        folds = range(self._fold_ids.max() + 1)
        return [np.flatnonzero(compare(self._fold_ids, fold)) for fold in folds]

    def _merge_outputs(self, blends: Sequence[Blend]) -> np.ndarray:
        output = np.empty(blends[0].members[0].output.shape)
        for fold, blend in enumerate(blends):
            indices = np.flatnonzero(self._fold_ids == fold)
            output[indices] = blend.predict_rows(indices)
        return output

    def _compute_gains(self, output: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Return the weighted loss of `other` minus that of `output`, per row."""
        loss = self.selector.loss
        losses = [loss.compute_row_losses(loss.compute_input(values)) for values in (other, output)]
        return np.asarray(loss.weights * (losses[0] - losses[1]))

    def _compute_gain_z(self, output: np.ndarray, other: np.ndarray) -> float:
        """Return the mean gain in standard errors."""
        gains = self._compute_gains(output, other)
        return float(gains.mean() * np.sqrt(len(gains)) / (gains.std() or np.inf))

    def _make_oof_results(self, output: np.ndarray, decision_weights: np.ndarray) -> OOFResults:
        """Wrap `output` as the out-of-fold results of a single candidate."""
        selector, oof = self.selector, self.selector.oof

        def get_prediction(_: int, split: Split) -> FoldPrediction:
            indices = np.searchsorted(selector.rows, split.test)
            return selector.make_prediction(output[indices], decision_weights[indices])

        scores = [
            selector.score_prediction(oof.metric.per_split, get_prediction(0, split), split.test)
            for split in oof.splits
        ]
        return replace(oof, scores=np.array([scores]), get_prediction=get_prediction)
