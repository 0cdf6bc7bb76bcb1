"""The optimized loss computations equal their direct definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from foldwise.auto._losses import EnsembleLoss, LossKind


@pytest.mark.parametrize("row_count", [0, 5, 64, 20_011])
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("kind", ["log", "squared"])
def test_mixture_losses_equal_mean_losses(kind: LossKind, is_weighted: bool, row_count: int):
    rng = np.random.default_rng(0)
    weights = rng.random(row_count) if is_weighted else np.ones(row_count)
    loss = EnsembleLoss(kind, np.zeros(row_count, dtype=int), weights)
    loss_inputs = rng.random((5, row_count))
    loss_inputs[0] = 0  # the smallest product of probabilities
    for count, total in [(1, np.zeros(row_count)), (24, 23 * loss_inputs[1])]:
        expected = loss.compute_mean((total + loss_inputs) / count)
        assert_allclose(loss.compute_mixture_losses(total, loss_inputs, count), expected)
