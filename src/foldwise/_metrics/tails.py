"""Extrapolates a loss beyond the largest one observed.

Most samples of a heavy-tailed loss lack the rare rows that dominate its mean. Resampling cannot
produce those rows, so a bootstrap interval alone is too optimistic.
"""

import numpy as np

_RETURN_PERIOD = 20  # in samples of the observed size
#: Limits on the extrapolated loss, as multiples of the largest observed loss.
_MAX_BOUNDED_RATIO, _MAX_UNBOUNDED_RATIO = 2, 40


def extrapolate_extreme_loss(losses: np.ndarray, *, is_bounded: bool) -> float:
    """Return the loss that one row exceeds in 20 samples of this size.

    A Pareto tail is fitted to the largest sqrt(n) of the n positive `losses` by Hill's estimator.
    `is_bounded` marks a classification loss, whose large values are a cluster of errors and not a
    power law.
    """
    descending = np.sort(losses[losses > 0])[::-1]
    if len(descending) < 2:
        return float(descending.sum())
    tail_count = int(np.sqrt(len(descending)))
    log_losses = np.log(descending[: tail_count + 1])
    tail_index = log_losses[:-1].mean() - log_losses[-1]
    log_quantile = log_losses[-1] + tail_index * np.log(_RETURN_PERIOD * tail_count)
    max_ratio = _MAX_BOUNDED_RATIO if is_bounded else _MAX_UNBOUNDED_RATIO
    return float(np.exp(min(log_quantile, log_losses[0] + np.log(max_ratio))))
