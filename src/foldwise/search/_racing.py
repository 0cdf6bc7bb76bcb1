"""Racing: eliminates candidates that a paired test shows to be worse than the incumbent.

Folds run in a fixed order, with rungs at geometrically increasing fold counts. An elimination
depends only on the folds up to its rung, and not on `n_jobs` or the contents of a checkpoint.
"""

import math
from collections.abc import Callable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.indexing import Split
from foldwise._engine.results import ResultStore

_MIN_FOLDS, _MIN_TEST_SAMPLES = 3, 30  # required before the first elimination
_RUNG_GROWTH = 1.25
_CONFIDENCE = 0.9
_MARGIN = 0.5  # in standard errors of the incumbent's final mean
_VARIANCE_PRIOR = 0.5  # Differences on a few small folds can be constant by chance.


class Rung(NamedTuple):
    """The splits evaluated up to a rung, and their equivalent number of independent folds."""

    splits: list[int]
    n_effective_folds: float


#: Maps (candidates, splits) to scores with NaN for failures, or to None after a timeout.
ScoreFunction = Callable[[list[int], list[int]], "np.ndarray | None"]


def race_candidates(evaluator: Evaluator, candidates: Sequence[int]) -> None:
    """Evaluate `candidates` with elimination, comparing also with the best earlier candidate."""
    results, metric = evaluator.results, evaluator.monitor.metric
    # Race only the first of equal candidates, including those from earlier batches.
    distinct = [i for i in candidates if results.row_candidates[results.candidate_rows[i]][0] == i]
    previous_means = results.get_mean_scores(metric)[: min(candidates, default=0)]
    previous_best = _find_best_row(previous_means[:, None])
    rungs = make_rungs(evaluator.splits)

    def compute_scores(active: list[int], splits: list[int]) -> np.ndarray | None:
        _update_skipped_count(evaluator, active)
        if not evaluator.run(active, splits):
            return None
        scores = _get_valid_scores(results, metric, active, splits)
        if evaluator.controls.time_limit is not None:  # Ensure one complete candidate.
            evaluator.run([active[_find_best_row(scores) or 0]])
        return scores

    if evaluator.controls.time_limit is not None and previous_best is None:
        evaluator.run(distinct[:1])
    eliminated = run_race(distinct, previous_best, rungs, compute_scores)
    if evaluator.timed_out:
        return
    for index, rung in eliminated.items():  # Discard later scores loaded from a checkpoint.
        results.clear_results(index, rungs[-1].splits[len(rung.splits) :])
    _update_skipped_count(evaluator, [])


def run_race(
    candidates: Sequence[int],
    previous_best: int | None,
    rungs: Sequence[Rung],
    compute_scores: ScoreFunction,
) -> dict[int, Rung]:
    """Return the rung at which each eliminated candidate was eliminated."""
    eliminated: dict[int, Rung] = {}
    eliminated_by: dict[int, int] = {}
    active, rung_index = list(candidates), 0
    while active and rung_index < len(rungs):
        rung = rungs[rung_index]
        compared = active if previous_best is None else [previous_best, *active]
        if (scores := compute_scores(compared, rung.splits)) is None:
            break
        failed = set(compress(compared, ~np.isfinite(scores).all(axis=1)))
        # Reinstate candidates eliminated by one that has since failed, and repeat this rung.
        if reinstated := [index for index in eliminated_by if eliminated_by[index] in failed]:
            for index in reinstated:
                del eliminated[index], eliminated_by[index]
            active = sorted(active + reinstated)
            continue
        rung_index += 1
        if rung_index == len(rungs) or (incumbent := _find_best_row(scores)) is None:
            continue
        n_splits = len(rungs[-1].splits)
        worse_mask = is_significantly_worse(scores, incumbent, rung.n_effective_folds, n_splits)
        for index, is_worse in zip(compared, worse_mask, strict=True):
            if index != previous_best and index in failed:
                eliminated[index] = rung
            elif index != previous_best and is_worse:
                eliminated[index], eliminated_by[index] = rung, compared[incumbent]
        active = [index for index in active if index not in eliminated]
    return eliminated


def is_significantly_worse(
    scores: np.ndarray, incumbent: int, n_effective_folds: float, n_splits: int
) -> np.ndarray:
    """Return a mask of the rows of `scores` that can be eliminated by row `incumbent`.

    It is a one-sided paired t-test against an improvement of half a standard error. Without that
    margin, nearly equal candidates would never be eliminated.
    """
    with np.errstate(invalid="ignore"):
        differences, n_folds = scores[incumbent] - scores, scores.shape[1]
        incumbent_variance = scores[incumbent].var(ddof=1)
        prior_variance = _VARIANCE_PRIOR * incumbent_variance / (n_folds - 1)
        variance = differences.var(axis=1, ddof=1) + prior_variance
        bound = stdtrit(n_folds - 1, _CONFIDENCE) * np.sqrt(variance / n_effective_folds)
        mean_difference = differences.mean(axis=1)
        margin = _MARGIN * np.sqrt(incumbent_variance / n_splits)
        # The test is undefined at zero variance, which single-sample folds can produce.
        return (mean_difference > 0) & (variance > 0) & (mean_difference + margin > bound)


def make_rungs(splits: Sequence[Split]) -> list[Rung]:
    """Return the rungs of a race. The last one includes all splits."""
    order = list(range(len(splits)))
    if all(len(split.test) and np.ptp(split.test) == len(split.test) - 1 for split in splits):
        # Shuffle contiguous folds: in a sorted table, the first few are not representative.
        order = np.random.default_rng(0).permutation(order).tolist()
    is_tested = np.zeros(splits[0].n_rows, dtype=bool)
    rungs, n_tested, next_rung_folds = [], 0, _MIN_FOLDS
    for n_folds, split_index in enumerate(order, 1):
        is_tested[splits[split_index].test] = True
        n_tested += len(splits[split_index].test)
        if n_folds == len(order) or (n_folds >= next_rung_folds and n_tested >= _MIN_TEST_SAMPLES):
            # Repeats test the same samples, so they add no effective folds.
            rungs.append(Rung(order[:n_folds], n_folds * int(is_tested.sum()) / max(n_tested, 1)))
            next_rung_folds = math.ceil(n_folds * _RUNG_GROWTH)
    return rungs


def _find_best_row(scores: np.ndarray) -> int | None:
    finite = np.isfinite(scores).all(axis=1)
    if not finite.any():
        return None
    return int(np.flatnonzero(finite)[scores[finite].mean(axis=1).argmax()])


def _update_skipped_count(evaluator: Evaluator, active: list[int]) -> None:
    """Exclude the folds of inactive candidates from the progress total."""
    results = evaluator.results
    active_rows = [results.candidate_rows[index] for index in active]
    is_inactive = ~np.isin(results.candidate_rows, active_rows)
    evaluator.monitor.n_skipped = int((~results.done[is_inactive]).sum())


def _get_valid_scores(
    results: ResultStore, metric: str | None, candidates: list[int], splits: list[int]
) -> np.ndarray:
    """Return scores with NaN for killed fits, regardless of `error_score`."""
    scores = results.get_test_scores(metric)[np.ix_(candidates, splits)]
    for index in np.flatnonzero(np.isin(candidates, list(results.get_failures()))):
        row = results.candidate_rows[candidates[index]]
        scores[index, [results.was_killed(row, split) for split in splits]] = np.nan
    return scores
