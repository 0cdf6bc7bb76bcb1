"""The sample sequence, the loss derivatives and the stopping rule of both SAG kernels."""

import math
from typing import NamedTuple

import numpy as np

from foldwise._jit.decorators import jit_function, jit_inline
from foldwise._solvers.runs import FAILED, RUNNING, make_run_dtype, update_status

#: `max_change` and `max_weight` describe the last epoch. `decay` is the L2 penalty's factor per
#: step, and `threshold` the L1 penalty's soft threshold.
SAG_RUN = make_run_dtype("", "step decay threshold max_change max_weight")


class Samples(NamedTuple):
    """The targets, and the rows that all runs visit in the current epoch."""

    y: np.ndarray
    weight: np.ndarray
    rows: np.ndarray
    seen_counts: np.ndarray  # the number of distinct rows so far, at each visit
    is_seen: np.ndarray
    rng_state: np.ndarray  # one 32-bit xorshift state
    is_logistic: bool
    is_saga: bool
    fit_intercept: bool


@jit_function
def draw_rows(samples: Samples) -> None:
    seed, count = samples.rng_state[0], samples.seen_counts[-1]
    for index in range(len(samples.rows)):
        seed ^= (seed << 13) & 0xFFFFFFFF
        seed ^= seed >> 17
        seed ^= (seed << 5) & 0xFFFFFFFF
        samples.rows[index] = row = np.uint32(seed & 0x7FFFFFFF) % np.uint32(len(samples.rows))
        count += not samples.is_seen[row]
        samples.is_seen[row], samples.seen_counts[index] = True, count
    samples.rng_state[0] = seed


@jit_function
def should_run_epoch(runs: np.ndarray) -> bool:
    """Apply the stopping rule to each running lane, and return whether all continue."""
    all_continue = True
    for lane in range(len(runs)):
        run = runs[lane]
        if run.status != RUNNING or not run.n_iter:
            continue
        if not math.isfinite(run.max_weight):
            run.status = FAILED
        elif run.max_weight:
            update_status(run, run.max_change / run.max_weight <= run.tol, False)
        else:
            update_status(run, run.max_change == 0, False)
        all_continue &= run.status == RUNNING
    return all_continue


@jit_function
def finish_epoch(
    runs: np.ndarray,
    lane: int,
    weights: np.ndarray,
    previous: np.ndarray,
    intercepts: np.ndarray,
) -> None:
    """Measure the change of one run's `weights`, and copy them to `previous`."""
    run, max_change, max_weight, is_finite = runs[lane], 0.0, 0.0, True
    for i in range(len(weights)):
        is_finite &= math.isfinite(weights[i])
        max_weight = max(max_weight, abs(weights[i]))
        max_change = max(max_change, abs(weights[i] - previous[i]))
        previous[i] = weights[i]
    for intercept in intercepts:
        is_finite &= math.isfinite(intercept)
    run.max_change, run.max_weight = max_change, max_weight if is_finite else np.inf
    run.n_iter += 1


@jit_inline
def compute_derivatives(
    scores: np.ndarray, target: float, weight: float, is_logistic: bool
) -> None:
    """Replace one row's `scores` by the derivatives of its weighted loss."""
    if not is_logistic:
        scores[0] = (scores[0] - target) * weight
    elif len(scores) > 1:
        max_score, total = -np.inf, 0.0
        for k in range(len(scores)):
            max_score = max(max_score, scores[k])
        for k in range(len(scores)):
            scores[k] = math.exp(scores[k] - max_score)
            total += scores[k]
        for k in range(len(scores)):
            scores[k] = (scores[k] / total - (target == k)) * weight
    elif scores[0] > -37:
        odds = math.exp(-scores[0])
        scores[0] = ((1 - target) - target * odds) / (1 + odds) * weight
    else:
        scores[0] = (math.exp(scores[0]) - target) * weight
