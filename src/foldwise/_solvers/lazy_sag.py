"""SAG and SAGA with scikit-learn's lazy updates, for one penalty per SIMD lane.

A weight receives the steps that it missed when its feature next occurs. The true weights are the
stored ones times a common scale. The result is bitwise exact, unless missed L1 steps are merged.
"""

from typing import Any, NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._jit.kernel import jit_kernel
from foldwise._solvers.lowering import LANE_COUNT
from foldwise._solvers.matrices import RowMatrix
from foldwise._solvers.runs import RUNNING
from foldwise._solvers.sag_epochs import (
    Samples,
    compute_derivatives,
    draw_rows,
    finish_epoch,
    should_run_epoch,
)
from foldwise._solvers.simd import (
    broadcast_lanes,
    compare_less,
    compute_maximum,
    load_lanes,
    store_lanes,
)

#: Below this scale, the weights of all lanes are rescaled. That changes the result, so a penalty
#: that can reach it within an epoch must run alone.
MIN_SCALE = 1e-9


class LazyWeights(NamedTuple):
    """The last axis of each float array is the lane."""

    values: np.ndarray  # (n_features * n_outputs, LANE_COUNT)
    gradient_sums: np.ndarray
    step_sums: np.ndarray  # (n_rows + 1, LANE_COUNT): the scaled steps before each visit
    threshold_sums: np.ndarray
    update_times: np.ndarray  # the visit before which each feature was last updated
    output_count: int
    has_l1: bool


class LazySagState(NamedTuple):
    runs: np.ndarray  # one SAG_RUN per lane
    settings: np.ndarray  # (3, LANE_COUNT): the step, decay and threshold of the runs
    intercepts: np.ndarray  # (n_outputs, LANE_COUNT)
    intercept_gradient_sums: np.ndarray
    scores: np.ndarray  # of the current row, then their derivatives
    gradient_memory: np.ndarray  # (n_rows * n_outputs, LANE_COUNT), from the last visit
    previous_weights: np.ndarray  # (LANE_COUNT, n_features * n_outputs)
    intercept_decay: float
    merges_steps: bool


@jit_kernel
def advance_lazy_sag(
    X: RowMatrix, samples: Samples, weights: LazyWeights, state: LazySagState, epoch_count: int
) -> None:
    """Continue the runs until one stops, for at most `epoch_count` epochs."""
    runs, lane_mask = state.runs, 0
    for lane in range(LANE_COUNT):
        run = runs[lane]
        lane_mask |= (run.status == RUNNING) << lane
        state.settings[0, lane], state.settings[2, lane] = run.step, run.threshold
        state.settings[1, lane] = run.decay if run.status == RUNNING else 1.0
    for _ in range(epoch_count):
        if not should_run_epoch(runs):
            return
        draw_rows(samples)
        _run_epoch(X, samples, weights, state, lane_mask)
        for lane in range(LANE_COUNT):
            if lane_mask >> lane & 1:
                values, intercepts = weights.values[:, lane], state.intercepts[:, lane]
                finish_epoch(runs, lane, values, state.previous_weights[lane], intercepts)


@jit_function
def _run_epoch(
    X: RowMatrix, samples: Samples, weights: LazyWeights, state: LazySagState, lane_mask: int
) -> None:
    step, decay = load_lanes(state.settings, 0), load_lanes(state.settings, LANE_COUNT)
    threshold, scale = load_lanes(state.settings, 2 * LANE_COUNT), broadcast_lanes(1.0)
    visit_count, is_rescaled = len(samples.rows), False
    for time in range(visit_count):
        row, seen_count = samples.rows[time], float(samples.seen_counts[time])
        _compute_scores(X, row, weights, state, time, scale, lane_mask)
        for lane in range(LANE_COUNT):
            if lane_mask >> lane & 1:
                target, weight = samples.y[row], samples.weight[row]
                compute_derivatives(state.scores[:, lane], target, weight, samples.is_logistic)
            else:
                state.scores[:, lane] = 0.0
        scale = scale * decay
        _apply_row_gradient(X, row, samples, weights, state, scale, seen_count)
        _append_sum(weights.step_sums, time, step / (scale * seen_count))
        _append_sum(weights.threshold_sums, time, threshold / scale)
        is_rescaled = compare_less(scale, broadcast_lanes(MIN_SCALE)) != 0
        if is_rescaled:
            _rescale_weights(weights, time + 1, scale, lane_mask, state.merges_steps)
            scale = broadcast_lanes(1.0)
    # After a rescaling at the last visit, scikit-learn repeats the epoch's L1 steps from sums that
    # are no longer monotonic.
    _rescale_weights(weights, visit_count, scale, lane_mask, state.merges_steps and not is_rescaled)


@jit_inline
def _append_sum(sums: np.ndarray, time: int, term: Any) -> None:
    store_lanes(sums, LANE_COUNT * (time + 1), load_lanes(sums, LANE_COUNT * time) + term)


@jit_inline
def _compute_scores(
    X: RowMatrix,
    row: int,
    weights: LazyWeights,
    state: LazySagState,
    time: int,
    scale: Any,
    lane_mask: int,
) -> None:
    """Update the weights of the row's features, and write the row's scores."""
    start, stop = X.starts[row], X.starts[row + 1]
    indices, values = X.indices[start:stop], X.values[start:stop]
    for output in range(weights.output_count):
        total, is_last_output = broadcast_lanes(0.0), output == weights.output_count - 1
        for entry in range(len(indices)):
            feature = indices[entry]
            index, since = feature * weights.output_count + output, weights.update_times[feature]
            weight = _apply_missed_steps(weights, index, since, time, lane_mask, state.merges_steps)
            total = total + weight * values[entry]
            if is_last_output:
                weights.update_times[feature] = time
        intercept = load_lanes(state.intercepts, LANE_COUNT * output)
        store_lanes(state.scores, LANE_COUNT * output, scale * total + intercept)


@jit_inline
def _apply_row_gradient(
    X: RowMatrix,
    row: int,
    samples: Samples,
    weights: LazyWeights,
    state: LazySagState,
    scale: Any,
    seen_count: float,
) -> None:
    start, stop = X.starts[row], X.starts[row + 1]
    indices, values = X.indices[start:stop], X.values[start:stop]
    step, fraction = load_lanes(state.settings, 0), 1 - 1 / seen_count
    for output in range(weights.output_count):
        offset, stored = LANE_COUNT * output, LANE_COUNT * (row * weights.output_count + output)
        derivative = load_lanes(state.scores, offset)
        change = derivative - load_lanes(state.gradient_memory, stored)
        store_lanes(state.gradient_memory, stored, derivative)
        for entry in range(len(indices)):
            index = LANE_COUNT * (indices[entry] * weights.output_count + output)
            term = values[entry] * change
            store_lanes(
                weights.gradient_sums, index, load_lanes(weights.gradient_sums, index) + term
            )
            if samples.is_saga:
                correction = term * step * fraction / scale
                store_lanes(weights.values, index, load_lanes(weights.values, index) - correction)
        if samples.fit_intercept:
            total = load_lanes(state.intercept_gradient_sums, offset) + change
            store_lanes(state.intercept_gradient_sums, offset, total)
            update = step * total / seen_count * state.intercept_decay
            if samples.is_saga:
                update = update + change * (step * fraction)
            store_lanes(state.intercepts, offset, load_lanes(state.intercepts, offset) - update)


@jit_function
def _rescale_weights(
    weights: LazyWeights, time: int, scale: Any, lane_mask: int, merges_steps: bool
) -> None:
    """Update all weights, and multiply them by `scale`."""
    next_time = time % (len(weights.step_sums) - 1)
    for feature in range(len(weights.update_times)):
        since = weights.update_times[feature]
        for output in range(weights.output_count):
            index = feature * weights.output_count + output
            weight = _apply_missed_steps(weights, index, since, time, lane_mask, merges_steps)
            store_lanes(weights.values, LANE_COUNT * index, weight * scale)
        weights.update_times[feature] = next_time
    store_lanes(weights.step_sums, LANE_COUNT * time, broadcast_lanes(0.0))
    store_lanes(weights.threshold_sums, LANE_COUNT * time, broadcast_lanes(0.0))


@jit_inline
def _get_sum_between(sums: np.ndarray, start: int, stop: int) -> Any:
    return load_lanes(sums, LANE_COUNT * stop) - load_lanes(sums, LANE_COUNT * start)


@jit_inline
def _apply_missed_steps(
    weights: LazyWeights, index: int, since: int, time: int, lane_mask: int, merges_steps: bool
) -> Any:
    """Apply the steps of the visits from `since` to `time` to one weight, and return it."""
    offset = LANE_COUNT * index
    shift = _get_sum_between(weights.step_sums, since, time) * load_lanes(
        weights.gradient_sums, offset
    )
    weight = load_lanes(weights.values, offset) - shift
    if weights.has_l1:
        threshold = _get_sum_between(weights.threshold_sums, since, time)
        weight = compute_maximum(weight - threshold, 0.0) - compute_maximum(
            0.0 - weight - threshold, 0.0
        )
        # scikit-learn takes one step if the threshold exceeds the shift, and otherwise all.
        stepwise_mask = lane_mask & ~compare_less(compute_maximum(shift, 0.0 - shift), threshold)
        if time - since > 1 and stepwise_mask:
            sums = weights.step_sums, weights.threshold_sums
            initial = weights.values[index]
            originals = initial[0], initial[1], initial[2], initial[3]
            store_lanes(weights.values, offset, weight)
            for lane in range(LANE_COUNT):
                if stepwise_mask >> lane & 1:
                    gradient = weights.gradient_sums[index, lane]
                    weights.values[index, lane] = _apply_l1_steps(
                        originals[lane], gradient, sums, lane, since, time, merges_steps
                    )
            return load_lanes(weights.values, offset)
    store_lanes(weights.values, offset, weight)
    return weight


@jit_inline
def _apply_l1_steps(
    weight: float,
    gradient: float,
    sums: tuple[np.ndarray, np.ndarray],
    lane: int,
    start: int,
    stop: int,
    merges_steps: bool,
) -> float:
    """Apply proximal steps from the latest to the earliest, in the longest blocks that merge.

    The ratio of the step to the threshold falls as more rows are seen, so it rises within a block.
    """
    size = stop - start if merges_steps else 1
    while stop > start:
        first = max(start, stop - size)
        shift, threshold = _get_l1_step(gradient, sums, lane, first, stop)
        merged = max(weight - shift - threshold, 0.0) - max(shift - weight - threshold, 0.0)
        if weight * gradient > 0:  # The weight moves toward zero, and must not reach it.
            is_valid = merged * weight > 0
        elif abs(weight) > threshold:
            is_valid = True
        else:  # It must move away from zero from the first step on.
            latest_shift, latest_threshold = _get_l1_step(gradient, sums, lane, stop - 1, stop)
            is_valid = abs(latest_shift) >= latest_threshold
        if not is_valid and stop - first > 1:
            earliest_shift, earliest_threshold = _get_l1_step(
                gradient, sums, lane, first, first + 1
            )
            if abs(earliest_shift) > earliest_threshold:  # Otherwise it stops at zero.
                size = (stop - first) >> 1
                continue
        weight, size, stop = merged, (stop - first) << merges_steps, first
    return weight


@jit_inline
def _get_l1_step(
    gradient: float, sums: tuple[np.ndarray, np.ndarray], lane: int, start: int, stop: int
) -> tuple[float, float]:
    steps, thresholds = sums
    shift = gradient * (steps[stop, lane] - steps[start, lane])
    return shift, thresholds[stop, lane] - thresholds[start, lane]
