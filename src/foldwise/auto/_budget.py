"""Fit time estimates and the remaining time of an AutoML run."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from time import monotonic

import numpy as np

from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._context import AutoMLContext
from foldwise.auto._portfolio import Portfolio

# Fractions of time_limit for the optional refits, without and with their repeats.
_MAX_REFIT_FRACTION, _MAX_REPEAT_FRACTION = 0.28, 0.2


class TimeBudget:
    """Estimates fit times from the portfolio, corrected by the times observed in this run."""

    def __init__(
        self, context: AutoMLContext, portfolio: Portfolio, deadline: float, n_train: int
    ) -> None:
        self.deadline = deadline
        self.reserved_seconds = 0.0  # for the work after the search
        self._context, self._portfolio = context, portfolio
        self._train_fraction = n_train / context.n_samples
        self._time_ratios: dict[str, list[float]] = defaultdict(list)

    @property
    def time_left(self) -> float:
        return self.deadline - monotonic() - self.reserved_seconds

    def estimate_fold_time(self, spec: CandidateSpec) -> float:
        """Estimate the time per fold of a candidate that has not run."""
        ratios = self._time_ratios.get(spec.family) or [self._get_default_ratio()]
        expected = self._estimate_prior_seconds(spec) * float(np.median(ratios))
        time_limit = self._context.builder.max_fit_seconds
        return min(expected, time_limit) if time_limit and spec.learner.early_stopping else expected

    def exceeds_fit_limit(self, spec: CandidateSpec) -> bool:
        """Whether the per-fit time limit would stop the candidate long before convergence."""
        time_limit = self._context.builder.max_fit_seconds
        seconds = self._estimate_prior_seconds(spec) * self._get_default_ratio()
        return bool(time_limit and seconds > 2.5 * time_limit) and not spec.is_requested

    def estimate_refit_time(self, spec: CandidateSpec, fold_seconds: float) -> float:
        """Estimate the time of a fit on all rows, which a shortcut's time understates."""
        measured = fold_seconds / self._train_fraction**spec.learner.time_exponent
        if spec.learner.early_stopping:  # More rounds, but none after the best one.
            return measured / max(self._train_fraction, 0.7) ** 0.5
        return max(measured, self._portfolio.estimate_seconds(spec) * self._get_default_ratio())

    def record_fold_seconds(self, spec: CandidateSpec, fold_seconds: float) -> None:
        time_limit = self._context.builder.max_fit_seconds
        if not (spec.learner.early_stopping and time_limit and fold_seconds > 0.95 * time_limit):
            self._time_ratios[spec.family].append(fold_seconds / self._estimate_prior_seconds(spec))

    def estimate_wall_time(self, seconds: Iterable[float]) -> float:
        """Estimate the wall time of these fits on all cores."""
        times = list(seconds)
        return max(sum(times) / self._context.settings.n_cores, *times, 0.0) if times else 0.0

    def reserve_time(
        self, required: Sequence[float], optional: Sequence[float], closing_seconds: float
    ) -> None:
        """Set `reserved_seconds` from the refit times of the current ensemble."""
        time_limit = self._context.settings.time_limit or np.inf
        affordable = [
            seconds for seconds in optional if seconds <= _MAX_REFIT_FRACTION * time_limit
        ]
        once, repeated = (self.estimate_wall_time([*required, *affordable * n]) for n in (1, 3))
        total_seconds = max(
            min(once, _MAX_REFIT_FRACTION * time_limit),
            min(repeated, _MAX_REPEAT_FRACTION * time_limit),
        )
        refit_seconds = max(self.estimate_wall_time(required), total_seconds)
        self.reserved_seconds = closing_seconds + 1.1 * refit_seconds

    def _estimate_prior_seconds(self, spec: CandidateSpec) -> float:
        scale = self._train_fraction**spec.learner.time_exponent
        return float(self._portfolio.estimate_seconds(spec) * scale)

    def _get_default_ratio(self) -> float:
        """Return the median time ratio of the families without shortcuts, with a prior of 1."""
        ratios = [1.0]
        for name, family_ratios in self._time_ratios.items():
            if self._context.builder.make_spec(name).learner.early_stopping:
                ratios += family_ratios
        return float(np.median(ratios))
