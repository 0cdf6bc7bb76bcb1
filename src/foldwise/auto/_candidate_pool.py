"""Completed candidates, their out-of-fold predictions and the current ensemble."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise._utils.threadpools import limit_to_one_thread
from foldwise.auto._blending import EnsembleCandidate, fit_decision_scale, select_members
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import SOFT_OUTPUTS, AutoMLContext
from foldwise.auto._standalone.ensemble import clip_predictions, decisions_to_proba
from foldwise.evaluation._oof import OOFResults

_MIXING_WEIGHTS = np.array([[0.1], [0.3], [0.6]])
# Relative to the ensemble's loss: for a free candidate, and added for one that takes all the time.
_MIN_GAIN, _MIN_GAIN_PER_BUDGET = 2e-4, 6e-3
_SHORTLIST_SIZE = 20


class _MeanOutput(NamedTuple):
    """A candidate's mean output at `indices` into the scored rows."""

    indices: np.ndarray
    output: np.ndarray
    scale: float  # from decision values to log-odds


class CandidatePool:
    """`oof` is a live view of the predictions. `rows` is the union of the test sets."""

    def __init__(self, context: AutoMLContext, oof: OOFResults) -> None:
        self.rows = np.unique(oof.rows)
        self.loss = context.loss.take_rows(self.rows)
        self.candidates: list[EnsembleCandidate] = []
        self.members: Sequence[EnsembleCandidate] = ()
        self.incumbent: int | None = None
        self._context, self._oof = context, oof
        self._ensemble_input: np.ndarray | None = None  # weighted mean of the members' loss_input

    @property
    def member_families(self) -> set[str]:
        return {member.family for member in self.members}

    @property
    def selected_positions(self) -> set[int]:
        """The positions of the members and the incumbent."""
        incumbents = set() if self.incumbent is None else {self.incumbent}
        return incumbents | {member.position for member in self.members}

    @property
    def shortlist(self) -> set[int]:
        """The positions of the candidates that a later ensemble is likely to select."""
        ranked = sorted(self.candidates, key=lambda c: float(self.loss.compute_mean(c.loss_input)))
        best_by_family = {candidate.family: candidate for candidate in reversed(ranked)}
        best = (*ranked[:_SHORTLIST_SIZE], *best_by_family.values())
        return self.selected_positions | {candidate.position for candidate in best}

    def add_candidate(
        self, position: int, spec: CandidateSpec, adaptive: bool, raced: bool
    ) -> bool:
        """Add a candidate that has run all splits, unless its predictions are unusable."""
        all_splits = list(range(len(self._oof.splits)))
        if (mean := self._compute_mean_output(position, all_splits)) is None:
            return False
        output = mean.output.astype(np.float32) if mean.output.ndim == 2 else mean.output
        loss_input = self.loss.compute_input(output).astype(float)
        flags = adaptive, spec.learner.early_stopping, raced
        candidate = EnsembleCandidate(position, spec.family, output, loss_input, mean.scale, *flags)
        self.candidates.append(candidate)
        return True

    @limit_to_one_thread("blas")
    def update_selection(self, means: np.ndarray) -> None:
        """Select the incumbent by the mean scores `means`, and the ensemble members."""
        positions = (candidate.position for candidate in self.candidates)
        self.incumbent = max(positions, key=means.__getitem__)
        all_indices, max_members = np.arange(len(self.rows)), self._context.settings.ensemble_size
        self.members, weights = select_members(self.candidates, self.loss, all_indices, max_members)
        self._ensemble_input = weights @ np.array([member.loss_input for member in self.members])

    def improves_ensemble(self, position: int, splits: list[int], time_fraction: float) -> bool:
        """Whether the gain on `splits` is worth `time_fraction` of the time limit."""
        if self._ensemble_input is None:
            return False
        if (mean := self._compute_mean_output(position, splits)) is None:
            return False
        loss, current = self.loss.take_rows(mean.indices), self._ensemble_input[mean.indices]
        mixed = (1 - _MIXING_WEIGHTS) * current + _MIXING_WEIGHTS * loss.compute_input(mean.output)
        min_gain = _MIN_GAIN + _MIN_GAIN_PER_BUDGET * time_fraction
        return bool(loss.compute_mean(mixed).min() < (1 - min_gain) * loss.compute_mean(current))

    def _compute_mean_output(self, position: int, splits: list[int]) -> _MeanOutput | None:
        oof = self._oof.select_splits(splits)
        method_output = oof.get_output(position, SOFT_OUTPUTS)
        if method_output is None or not np.isfinite(method_output[1]).all():
            return None
        (method, values), scale = method_output, 1.0
        if method == "predict":
            values = clip_predictions(values, self._context.target_range)
        if method == "decision_function":
            values = values.astype(float)
            scale = fit_decision_scale(values, self._context.loss.take_rows(oof.rows))
            values = decisions_to_proba(values, scale)
        rows, inverse, counts = np.unique(oof.rows, return_inverse=True, return_counts=True)
        total = np.zeros((len(rows), *values.shape[1:]))
        np.add.at(total, inverse, values)
        return _MeanOutput(np.searchsorted(self.rows, rows), (total.T / counts).T, scale)
