"""Trains `SymmetricBoostingEstimator` with compiled trees."""

from functools import cached_property

import numpy as np

from foldwise._tree import symmetric
from foldwise.auto._standalone.early_stopping import LossMonitor, SampleBatch
from foldwise.auto._standalone.symmetric_boosting import SymmetricBoostingEstimator
from foldwise.auto._standalone.symmetric_trees import MAX_STEP, SplitSearch, TreeGrower


class CompiledTreeGrower(TreeGrower):
    @cached_property
    def _buffers(self) -> symmetric.SymmetricBuffers:
        sizes = self.n_columns, self.n_bins, self.params["depth"], self.n_directions
        return symmetric.allocate_buffers(self.codes, *sizes)

    def find_splits(self, search: SplitSearch, splits: np.ndarray) -> np.ndarray:
        symmetric.find_splits(self._buffers, self.codes, *search, splits)
        return self._buffers.leaves

    def add_leaf_values(
        self,
        leaves: np.ndarray,
        derivatives: np.ndarray,
        rate: float,
        values: np.ndarray,
        margins: np.ndarray,
    ) -> None:
        options = float(self.params["l2"]), float(rate), MAX_STEP
        sums = self._buffers.sums
        symmetric.add_leaf_values(leaves, sums, derivatives, *options, values, margins)


def fit_rounds(
    estimator: SymmetricBoostingEstimator,
    train: SampleBatch,
    valid: SampleBatch | None,
    monitor: LossMonitor,
) -> None:
    estimator._fit_rounds(train, valid, monitor, CompiledTreeGrower)
