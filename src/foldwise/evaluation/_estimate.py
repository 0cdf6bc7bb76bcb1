"""Estimates the best candidate's score without selection bias, with a confidence interval."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state

from foldwise._engine.indexing import count_rows, take_rows
from foldwise._utils.public import set_module
from foldwise.evaluation._bootstrap import N_JACKKNIFE_BLOCKS, assign_units, bootstrap_selection
from foldwise.evaluation._oof import OOFResults

_TAIL_PROBABILITY = 0.025
_N_PERMUTATIONS = 10


@set_module("foldwise")
@dataclass(frozen=True)
class Estimate:
    """The expected score on new rows, its 95% interval, and the estimation method.

    As in scikit-learn, greater is better, so a loss is negative. The interval is NaN if the
    variance cannot be estimated.

    Attributes
    ----------
    score, low, high : float
    method : str
        Such as "bootstrap of rows" or "nested".
    """

    score: float
    low: float
    high: float
    method: str

    def __str__(self) -> str:
        return f"{self.score:.4g} (95% interval {self.low:.4g} to {self.high:.4g})"


class ResampledScores(NamedTuple):
    """Scores of shape (n_candidates, n_blocks), on each block of rows and on its complement.

    variance_factor : converts the variance between blocks to the variance of their mean.
    """

    block_scores: np.ndarray
    complement_scores: np.ndarray
    variance_factor: float
    kind: str

    def compute_margin(self, values: np.ndarray) -> Any:
        """Return the half-width of the 95% interval for the mean over blocks."""
        t_quantile = stats.t.isf(_TAIL_PROBABILITY, values.shape[-1] - 1)
        return t_quantile * self.compute_standard_error(values)

    def compute_standard_error(self, values: np.ndarray) -> Any:
        if values.shape[-1] < 2:
            return np.full(values.shape[:-1], np.nan)
        return np.sqrt(self.variance_factor * values.var(axis=-1, ddof=1))


def estimate_best_candidate(oof: OOFResults, random_state: Any = 1) -> Estimate | None:
    """Estimate the score of the best candidate with no further fits, if the results allow it."""
    rng = _make_rng(random_state)
    candidates = np.flatnonzero(np.isfinite(oof.mean_scores))
    units = assign_units(oof, rng)
    if not len(candidates) or units.n_units < 2:
        return None
    if (result := bootstrap_selection(oof, candidates, units, rng)) is not None:
        score = np.fmin(result.jackknife_scores.mean(), result.best_score)
        center = np.median(result.bootstrap_scores)
        # Use Student's t, because with few units the bootstrap variance is itself uncertain.
        t_quantile = stats.t.isf(_TAIL_PROBABILITY, units.n_units - 1)
        limits = np.quantile(result.bootstrap_scores, [_TAIL_PROBABILITY, 1 - _TAIL_PROBABILITY])
        below, above = t_quantile / stats.norm.isf(_TAIL_PROBABILITY) * (limits - center)
        low = min(score, center) - np.hypot(min(below, 0), min(result.tail_shift, 0))
        high = max(score, center) + np.hypot(max(above, 0), max(result.tail_shift, 0))
        method = f"bootstrap of {units.kind}"
        return _build_estimate(oof, score, low, high, method, result.trial_fraction)
    resampled = resample_scores(oof, random_state)
    complement_scores = np.nan_to_num(resampled.complement_scores[candidates], nan=-np.inf)
    if not np.isfinite(complement_scores).any(axis=0).all():
        return None
    selected = candidates[complement_scores.argmax(axis=0)]
    selected_scores = resampled.block_scores[selected, np.arange(len(selected))]
    mean = selected_scores.mean() + _compute_pooling_shift(oof)
    margin, method = resampled.compute_margin(selected_scores), f"choice on other {resampled.kind}"
    return _build_estimate(oof, mean, mean - margin, mean + margin, method)


def estimate_single_candidate(oof: OOFResults, method: str) -> Estimate:
    """Estimate the score on new rows of a candidate that was not selected on these rows.

    The bootstrap's interval allows for rare classes and heavy tails. Where the score is the mean
    over folds, or the folds are periods of time, the interval also spans that of the fold scores.
    """
    fold_estimate, parts = estimate_fold_mean(oof, method), oof.metric.parts
    if parts is None or parts.function is accuracy_score:
        return fold_estimate
    if (estimate := estimate_best_candidate(oof)) is None:
        return fold_estimate
    is_fold_mean = np.isclose(estimate.score, fold_estimate.score, rtol=1e-12, atol=0)
    score = fold_estimate.score if is_fold_mean else estimate.score
    low, high = min(estimate.low, score), max(estimate.high, score)
    if is_fold_mean or oof.constraints.gap is not None:
        shift = score - fold_estimate.score
        low = np.fmin(low, fold_estimate.low + shift)
        high = np.fmax(high, fold_estimate.high + shift)
    low, high = np.clip([low, high], *oof.metric.bounds).tolist()
    return Estimate(score, low, high, method)


def estimate_baseline_score(oof: OOFResults) -> float:
    """Return the baseline's score, with the same corrections as the estimate it is compared to."""
    if oof.metric.is_row_mean or oof.metric.is_ranking:
        return float(oof.mean_scores[0])
    with warnings.catch_warnings(action="ignore"):
        return estimate_single_candidate(oof, "baseline").score


def _compute_pooling_shift(oof: OOFResults) -> float:
    """Return the best candidate's pooled score minus its mean over folds, or 0 if not comparable.

    Folds need not share a scale of decision scores, and a total such as a cost grows with the
    number of rows. Scoring every row twice detects the latter.
    """
    spec, parts = oof.metric, oof.metric.parts
    if parts is None or spec.pooled or spec.is_ranking or spec.is_row_mean:
        return 0.0
    if "decision_function" in parts.methods or not oof.allows_pooling:
        return 0.0
    candidate, indices = int(np.nanargmax(oof.mean_scores)), np.arange(len(oof.rows))
    with warnings.catch_warnings(action="ignore"):
        pooled, doubled = oof.score_subsets(candidate, [indices, np.tile(indices, 2)])
    is_size_invariant = np.isfinite(pooled) and np.isclose(pooled, doubled, rtol=1e-6, atol=0)
    return float(pooled - oof.mean_scores[candidate]) if is_size_invariant else 0.0


def compute_chance_score(oof: OOFResults, candidate: int, random_state: Any = 1) -> float:
    """Return the mean score of the predictions of `candidate` against permuted targets."""
    rng, n_samples = _make_rng(random_state), count_rows(oof.y)
    targets = (take_rows(oof.y, rng.permutation(n_samples)) for _ in range(_N_PERMUTATIONS))
    scores = [replace(oof, y=y).score_subsets(candidate, [slice(None)]) for y in targets]
    return float(np.mean(scores))


def estimate_fold_mean(oof: OOFResults, method: str) -> Estimate:
    """Return a single candidate's mean over folds and its interval, with no correction."""
    resampled = resample_scores(oof)
    mean, margin = oof.mean_scores[0], resampled.compute_margin(resampled.block_scores[0])
    high = mean + margin
    if oof.constraints.gap is not None and mean < oof.metric.bounds[1] == 0:
        # The losses of a few periods are skewed, so the lowest plausible one is on a log scale.
        high = mean * np.exp(margin / mean)
    return _build_estimate(oof, mean, mean - margin, high, method)


def resample_scores(oof: OOFResults, random_state: Any = 1) -> ResampledScores:
    """Return the fold scores, or jackknife pseudo-values if the folds are unsuitable."""
    if oof.metric.parts is None or not (oof.metric.pooled or _lacks_disjoint_folds(oof)):
        return _get_fold_scores(oof)
    units = assign_units(oof, _make_rng(random_state), N_JACKKNIFE_BLOCKS)
    if (n_blocks := units.n_units) < 2:
        return _get_fold_scores(oof)
    subsets = [units.codes != block for block in range(n_blocks)]
    scores = np.full((len(oof.scores), n_blocks), np.nan)
    with warnings.catch_warnings(action="ignore"):
        for candidate in np.flatnonzero(np.isfinite(oof.mean_scores)).tolist():
            scores[candidate] = oof.score_subsets(candidate, subsets)
        jackknife_mean = np.nanmean(scores, axis=1, keepdims=True)
    # Impute the mean where omitting a block (such as one with all of a class) gives no score.
    complement_scores = np.where(np.isnan(scores), jackknife_mean, scores)
    block_scores = oof.mean_scores[:, None] + (n_blocks - 1) * (jackknife_mean - complement_scores)
    # Training on each other's test rows about doubles the variance due to sampling rows.
    variance_factor = (1 if len(oof.splits) == 1 else 2) / n_blocks
    return ResampledScores(block_scores, complement_scores, variance_factor, units.kind)


def _lacks_disjoint_folds(oof: OOFResults) -> bool:
    """Return whether some repeat has only one split, as with `ShuffleSplit`."""
    return min(map(len, _group_repeats(oof))) < 2


def _group_repeats(oof: OOFResults) -> list[list[int]]:
    """Group consecutive splits into repeats whose test sets are disjoint."""
    repeats: list[list[int]] = [[]]
    is_tested = np.zeros(oof.splits[0].n_rows, dtype=bool)
    for index, split in enumerate(oof.splits):
        if is_tested[split.test].any():
            repeats.append([])
            is_tested[:] = False
        repeats[-1].append(index)
        is_tested[split.test] = True
    return repeats


def _get_fold_scores(oof: OOFResults) -> ResampledScores:
    scores, complement_scores = oof.scores, np.full(oof.scores.shape, np.nan)
    for repeat in _group_repeats(oof):
        if len(repeat) > 1:
            other_sums = scores[:, repeat].sum(axis=1, keepdims=True) - scores[:, repeat]
            complement_scores[:, repeat] = other_sums / (len(repeat) - 1)
    # Training sets overlap, so more splits never take the variance to zero (Nadeau and Bengio).
    overlap = len(oof.rows) / sum(split.n_train for split in oof.splits)
    return ResampledScores(scores, complement_scores, 1 / len(oof.splits) + overlap, "folds")


def _build_estimate(
    oof: OOFResults,
    score: float,
    low: float,
    high: float,
    method: str,
    trial_fraction: float | None = None,
) -> Estimate:
    min_score, max_score = oof.metric.bounds
    score = np.clip(score, min_score, max_score)
    if (min_score, max_score) == (0, 1) or (trial_fraction is not None and max_score == 1):
        # A small sample without errors has zero variance, so span at least the Wilson interval.
        fraction = 1 if trial_fraction is None else np.nan_to_num(trial_fraction)
        n_trials = max(1, round(len(np.unique(oof.rows)) * fraction))
        test = stats.binomtest(round(max(score, 0) * n_trials), n_trials)
        wilson = test.proportion_ci(1 - 2 * _TAIL_PROBABILITY, "wilson")
        low, high = np.minimum(low, wilson.low), np.maximum(high, wilson.high)
    low, high = np.clip([low, high], min_score, max_score).tolist()
    return Estimate(float(score), low, high, method)


def _make_rng(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
