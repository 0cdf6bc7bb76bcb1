"""Iterative solvers: a converged fit is identical under every higher `max_iter`."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.base import clone

from foldwise._engine.fold import Fold, copy_data
from foldwise._engine.protocol import (
    BatchPredictions,
    CandidateModel,
    ShortcutContext,
    UnsupportedError,
)
from foldwise._shortcuts.prefixes import SizeShortcut, compute_outputs, repeat_outputs
from foldwise._utils.keys import freeze_params


class MaxIterShortcut(SizeShortcut):
    """Fits the estimator with ascending `max_iter` until it converges."""

    name = "iteration limits"
    supported_params = None  # The estimator handles all parameters.
    size_parameter = "max_iter"

    def accept_candidates(self, models: Sequence[CandidateModel], context: ShortcutContext) -> None:
        if len({freeze_params(model.params, "max_iter") for model in models}) == len(models):
            raise UnsupportedError("no two candidates differ only in max_iter")

    def run(
        self, models: Sequence[CandidateModel], fold: Fold, context: ShortcutContext
    ) -> Iterator[BatchPredictions]:
        if np.ndim(fold.y) != 1:
            raise UnsupportedError("y is not one-dimensional")
        pending = sorted(range(len(models)), key=lambda index: self.get_size(models[index]))
        while pending:
            np.random.seed(fold.seed)
            fitted = clone(models[pending[0]].estimator)
            fitted.fit(
                copy_data(fold.X), copy_data(fold.y), sample_weight=copy_data(fold.sample_weight)
            )
            n_served = len(pending) if fitted.n_iter_ < fitted.max_iter else 1
            outputs = compute_outputs(fitted, fold, context.methods)
            yield repeat_outputs(pending[:n_served], outputs, getattr(fitted, "classes_", None), 1)
            del pending[:n_served]


SHORTCUTS = (MaxIterShortcut(),)
