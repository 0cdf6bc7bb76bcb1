"""Repeats the candidate selection on resampled rows, and scores it on the out-of-bag rows.

This is the bootstrap bias correction of Tsamardinos, Greasidou and Borboudakis (2018). A
bootstrap sample has about two thirds of the rows, so it selects worse candidates than the search.
It therefore gives only the interval; the score comes from jackknife rounds that select on 90%.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.metrics import average_precision_score

from foldwise._metrics.ranking import (
    can_standardize_folds,
    convert_to_decision_scores,
    pool_ranking_scores,
)
from foldwise._metrics.sums import MetricSums, OOFSamples, get_metric_sums
from foldwise._metrics.tails import extrapolate_extreme_loss
from foldwise.evaluation._oof import OOFResults

N_JACKKNIFE_BLOCKS = 10
_N_ROUNDS = 1000
_N_PARTITIONS = 20
# Further units are merged at random, which preserves the variance of a sum.
_MAX_UNITS = 1000
_BATCH_SIZE = 2_000_000  # values per matrix product


class ResamplingUnits(NamedTuple):
    """The units that are resampled: the unit code of each test row, their number and kind."""

    codes: np.ndarray
    n_units: int
    kind: str


def assign_units(
    oof: OOFResults, rng: np.random.Generator, max_units: int = _MAX_UNITS
) -> ResamplingUnits:
    """Assign test rows to rows, groups or time blocks. Repeats of a row share a unit."""
    constraints = oof.constraints
    keys = oof.rows if constraints.groups is None else constraints.groups[oof.rows]
    _, first_indices, units = np.unique(keys, return_index=True, return_inverse=True)
    n_units = len(first_indices)
    if constraints.gap is None:
        kind = "rows" if constraints.groups is None else "groups"
        codes = rng.permutation(n_units)[units] % max_units
        return ResamplingUnits(codes, min(n_units, max_units), kind)
    n_blocks = min(max_units, n_units, max(5, round(np.sqrt(n_units))))
    time_ranks = oof.rows[first_indices].argsort().argsort()
    return ResamplingUnits(time_ranks[units] * n_blocks // n_units, n_blocks, "blocks of time")


class BootstrapResult(NamedTuple):
    """The scores of each round's selected candidate on the units excluded from its selection.

    The other fields describe the search's best candidate.

    best_score : its score, corrected for small samples but not for selection.
    tail_shift : the change in that score if one row or group had an extreme loss.
    trial_fraction : the effective sample size of a proportion, as a fraction of the rows.
    """

    bootstrap_scores: np.ndarray
    jackknife_scores: np.ndarray
    best_score: float
    tail_shift: float
    trial_fraction: float | None


class _SummedMetric(NamedTuple):
    sums: MetricSums
    samples: OOFSamples
    sign: int
    get_output: Callable[[int], np.ndarray | None]


def bootstrap_selection(
    oof: OOFResults, candidates: np.ndarray, units: ResamplingUnits, rng: np.random.Generator
) -> BootstrapResult | None:
    """Run all rounds. Return None if the metric has no sum form or is mostly undefined."""
    best_candidate = int(np.nanargmax(oof.mean_scores))
    metric = _build_summed_metric(oof, units)
    if metric is None or (best_output := metric.get_output(best_candidate)) is None:
        return None
    sums, sign = metric.sums, metric.sign
    is_pooled = sums.is_fold_mean_biased and oof.allows_pooling
    counts, n_blocks = _draw_unit_counts(units.n_units, rng), min(N_JACKKNIFE_BLOCKS, units.n_units)
    best_scores, scores = np.full(len(counts), -np.inf), np.full(len(counts), np.nan)
    debiased_scores = oof.mean_scores.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        for batch, terms in _iter_term_batches(metric, candidates):
            raw_scores = sign * sums.compute_score(_sum_by_round(terms, counts))
            selection_scores = np.nan_to_num(raw_scores, nan=-np.inf)
            jackknife_rounds = np.ma.masked_invalid(raw_scores[:, _N_ROUNDS:])
            jackknife_mean = jackknife_rounds.mean(axis=1).filled(np.nan)
            full_scores = sign * sums.compute_score(terms.sum(axis=2))
            if is_pooled:
                bias = sums.jackknife_factor * (n_blocks - 1) * (jackknife_mean - full_scores)
                debiased_scores[batch] = full_scores - bias
            best_indices = selection_scores.argmax(axis=0)
            is_better = selection_scores.max(axis=0) > best_scores
            best_scores = np.maximum(best_scores, selection_scores.max(axis=0))
            for index in np.unique(best_indices[is_better]):
                rounds = np.flatnonzero(is_better & (best_indices == index))
                oob_sums = _sum_by_round(terms[:, index], counts[rounds] == 0)
                oob_scores = sign * sums.compute_score(oob_sums)
                # A block can be too small to score, so use its jackknife pseudo-value.
                deviations = jackknife_mean[index] - selection_scores[index, rounds]
                jackknife = (n_blocks - 1) * deviations
                change = np.where(rounds < _N_ROUNDS, oob_scores - full_scores[index], jackknife)
                scores[rounds] = debiased_scores[batch[index]] + change
        bootstrap_scores, jackknife_scores = (
            values[np.isfinite(values)] for values in np.split(scores, [_N_ROUNDS])
        )
        if len(bootstrap_scores) < _N_ROUNDS / 10 or not len(jackknife_scores):
            return None
        adjustments = _compute_interval_adjustments(oof, metric, best_output)
    best_score = debiased_scores[best_candidate]
    return BootstrapResult(bootstrap_scores, jackknife_scores, best_score, *adjustments)


def _compute_interval_adjustments(
    oof: OOFResults, metric: _SummedMetric, output: np.ndarray
) -> tuple[float, float | None]:
    """Return `tail_shift` and `trial_fraction`, which allow for rows that the sample lacks."""
    sums, samples = metric.sums, metric.samples
    if sums.count_trials is not None:
        return 0.0, sums.count_trials(np.sum(sums.compute_terms(samples, output), axis=1))
    if not sums.loss_terms:
        return 0.0, None
    keys = oof.rows if oof.constraints.groups is None else oof.constraints.groups[oof.rows]
    distinct_keys, units = np.unique(keys, return_inverse=True)
    samples = samples._replace(units=units, n_units=len(distinct_keys))
    terms = np.array(sums.compute_terms(samples, output))
    totals, extended_totals = terms.sum(axis=1), terms.sum(axis=1)
    extreme_loss = extrapolate_extreme_loss(terms[0], is_bounded=oof.metric.is_classifier)
    extended_totals[list(sums.loss_terms)] += extreme_loss
    shift = metric.sign * (sums.compute_score(extended_totals) - sums.compute_score(totals))
    return float(np.nan_to_num(shift)), None


def _draw_unit_counts(n_units: int, rng: np.random.Generator) -> np.ndarray:
    """Return unit counts of shape (n_rounds, n_units): bootstrap rounds, then jackknife rounds."""
    offsets = n_units * np.arange(_N_ROUNDS)[:, None]
    draws = rng.integers(n_units, size=(_N_ROUNDS, n_units)) + offsets
    counts = [np.bincount(draws.ravel(), minlength=_N_ROUNDS * n_units).reshape(_N_ROUNDS, n_units)]
    blocks = np.arange(min(N_JACKKNIFE_BLOCKS, n_units))[:, None]
    counts += [rng.permutation(n_units) % len(blocks) != blocks for _ in range(_N_PARTITIONS)]
    return np.vstack(counts, dtype=float)


def _sum_by_round(terms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (terms.reshape(-1, terms.shape[-1]) @ counts.T).reshape(*terms.shape[:-1], -1)


def _build_summed_metric(oof: OOFResults, units: ResamplingUnits) -> _SummedMetric | None:
    parts, params = oof.metric.parts, oof.metric.params
    encoded = oof.target.classes if oof.metric.is_classifier else None
    values = encoded.values if encoded else oof.target.numbers
    if parts is None or values is None or set(params) - {"sample_weight"}:
        return None
    labels = encoded.labels if encoded else []
    if (sums := get_metric_sums(parts, labels)) is None:
        return None
    get_output = partial(_get_output, oof)
    if parts.function is average_precision_score:
        positive_index = labels.index(parts.options.get("pos_label", 1))
        is_positive = values == positive_index
        values = is_positive.astype(int)
        fold_labels = [is_positive[split.test] for split in oof.splits]
        get_output = partial(_get_ranking_output, oof, positive_index, fold_labels)
        if not can_standardize_folds(fold_labels):
            # Pooling raw scores is pessimistic by about as much as the small-sample bias.
            sums = sums._replace(jackknife_factor=0)
    weights = np.asarray(params.get("sample_weight", np.ones(len(values))), dtype=float)
    rows = oof.rows
    samples = OOFSamples(values[rows], weights[rows], units.codes, units.n_units, len(labels))
    return _SummedMetric(sums, samples, parts.sign, get_output)


def _get_output(oof: OOFResults, candidate: int) -> np.ndarray | None:
    output = oof.get_output(candidate, oof.metric.methods)
    return output[1] if output else None


def _get_ranking_output(
    oof: OOFResults, positive_index: int, fold_labels: list[np.ndarray], candidate: int
) -> np.ndarray | None:
    fold_scores = []
    for split_index in range(len(oof.splits)):
        output = oof.select_splits([split_index]).get_output(candidate, oof.metric.methods)
        if output is None or not np.isfinite(output[1]).all():
            return None
        fold_scores.append(convert_to_decision_scores(*output, positive_index))
    return pool_ranking_scores(fold_scores, fold_labels)


def _iter_term_batches(
    metric: _SummedMetric, candidates: np.ndarray
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield batches of candidates, with sums of shape (n_terms, n_candidates, n_units)."""
    batch, terms = [], []
    for candidate in candidates:
        if (output := metric.get_output(candidate)) is not None:
            batch.append(candidate)
            terms.append(metric.sums.compute_terms(metric.samples, output))
        is_full = terms and len(terms) * len(terms[0]) * _N_ROUNDS >= _BATCH_SIZE
        if is_full or (terms and candidate == candidates[-1]):
            yield batch, np.stack(terms, axis=1)
            batch, terms = [], []
