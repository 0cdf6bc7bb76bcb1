"""SAG and SAGA on dense data for many penalties at once, with scikit-learn's sample sequence.

See Schmidt, Le Roux and Bach (2017) and Defazio, Bach and Lacoste-Julien (2014). The summation
order differs from scikit-learn's, but with a safe step size these solvers do not amplify rounding.
"""

from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_fastmath, jit_inline
from foldwise._jit.intrinsics import to_int64
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.runs import RUNNING
from foldwise._solvers.sag_epochs import (
    Samples,
    compute_derivatives,
    draw_rows,
    finish_epoch,
    should_run_epoch,
)


class DenseSagState(NamedTuple):
    runs: np.ndarray  # one SAG_RUN per lane
    active_lanes: np.ndarray
    weights: np.ndarray  # (n_lanes, n_outputs * n_features)
    previous_weights: np.ndarray
    gradient_sums: np.ndarray  # over the rows seen
    intercepts: np.ndarray  # (n_lanes, n_outputs)
    intercept_gradient_sums: np.ndarray
    scores: np.ndarray  # of the current row, then their derivatives
    gradient_memory: np.ndarray  # (n_rows, n_lanes, n_outputs), from the last visit


@jit_kernel
def advance_dense_sag(
    X: np.ndarray, samples: Samples, state: DenseSagState, epoch_count: int
) -> None:
    """Continue the runs until one stops, for at most `epoch_count` epochs."""
    count = 0
    for lane in range(len(state.runs)):
        state.active_lanes[count] = lane
        count += state.runs[lane].status == RUNNING
    for _ in range(epoch_count):
        if not should_run_epoch(state.runs):
            return
        draw_rows(samples)
        _run_epoch(X, samples, state, state.active_lanes[:count])
        for lane in state.active_lanes[:count]:
            weights, previous = state.weights[lane], state.previous_weights[lane]
            finish_epoch(state.runs, lane, weights, previous, state.intercepts[lane])


@jit_fastmath
def _run_epoch(X: np.ndarray, samples: Samples, state: DenseSagState, lanes: np.ndarray) -> None:
    """Visit `samples.rows`. The runs are interleaved at each row, to hide latency."""
    rows, scores, intercepts = samples.rows, state.scores, state.intercepts
    feature_count, output_count = X.shape[1], scores.shape[1]
    for lane in lanes:
        for output in range(output_count):
            score, weights = intercepts[lane, output], state.weights[lane][output * feature_count :]
            for j in range(feature_count):
                score += weights[j] * X[rows[0], j]
            scores[lane, output] = score
    for index in range(len(rows)):
        row, next_row = rows[index], rows[min(index + 1, len(rows) - 1)]
        inverse_count = 1.0 / samples.seen_counts[index]
        for lane in lanes:
            compute_derivatives(
                scores[lane], samples.y[row], samples.weight[row], samples.is_logistic
            )
        for lane in lanes:
            run = state.runs[lane]
            decay, threshold, mean_step = run.decay, run.threshold, run.step * inverse_count
            for output in range(output_count):
                change = scores[lane, output] - state.gradient_memory[row, lane, output]
                state.gradient_memory[row, lane, output] = scores[lane, output]
                correction = change * (run.step - mean_step) if samples.is_saga else 0.0
                score, start = 0.0, to_int64(np.uint32(output * feature_count))
                for j in range(feature_count):
                    total = state.gradient_sums[lane, start + j] + change * X[row, j]
                    weight = decay * state.weights[lane, start + j] - correction * X[row, j]
                    weight = _apply_soft_threshold(weight - mean_step * total, threshold)
                    state.gradient_sums[lane, start + j] = total
                    state.weights[lane, start + j] = weight
                    score += weight * X[next_row, j]
                if samples.fit_intercept:
                    state.intercept_gradient_sums[lane, output] += change
                    intercepts[lane, output] -= (
                        mean_step * state.intercept_gradient_sums[lane, output] + correction
                    )
                scores[lane, output] = score + intercepts[lane, output]


@jit_inline
def _apply_soft_threshold(value: float, threshold: float) -> float:
    clipped = value if value < threshold else threshold
    return value - (clipped if clipped > -threshold else -threshold)
