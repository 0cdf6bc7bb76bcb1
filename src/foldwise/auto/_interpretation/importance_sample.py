"""Selects the folds, rows and models of a finished run that an `ImportanceJob` retains."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from math import inf
from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import average_precision_score

from foldwise._engine.indexing import Split, take_rows
from foldwise._metrics.scorer import ScorerSpec
from foldwise._metrics.thresholds import MAX_RARE_FRACTION
from foldwise.auto._context import AutoMLContext
from foldwise.auto._interpretation.feature_matrix import FeatureMatrix, remove_encoder
from foldwise.auto._interpretation.importance_job import (
    MIN_FEATURES,
    MIN_TRAIN_ROWS,
    HeldOutFold,
    ImportanceJob,
)
from foldwise.auto._interpretation.importance_scores import find_metric_sums
from foldwise.auto._scheduler import Trial, TrialScheduler
from foldwise.auto._standalone.ensemble import Ensemble, EnsembleMember
from foldwise.evaluation._bootstrap import assign_units

_MAX_PREDICTIONS, _MAX_PREDICTED_CELLS, _MAX_OUTPUT_VALUES = 100_000, 60_000_000, 5_000_000
_CELLS_PER_CHARACTER = 5  # the cost of vectorizing text
_MIN_TEST_ROWS, _MAX_TEST_ROWS = 200, 10_000
_MAX_SCORER_FEATURES = 100  # for a metric that has no sum form
_MAX_TRAIN_CELLS, _MAX_SELECTION_ROWS = 4_000_000, 20_000
_MAX_FOLDS, _MAX_REPEATS, _MAX_UNITS = 30, 5, 100
_MIN_DONOR_UNITS = 5  # A fold with fewer rows or groups takes donors from all folds.
_FORESTS, _MAX_TREES = ("forest", "extra-trees", "bagging"), 60
_MIN_TIMEOUT, _TIMEOUT_FRACTION = 3.0, 0.1  # of time_limit


class _SampleSizes(NamedTuple):
    features: int
    changes_per_row: float
    test_rows: int
    train_rows: int


def make_importance_job(
    scheduler: TrialScheduler, ensemble: Ensemble, positions: Iterable[int]
) -> ImportanceJob:
    """`positions` are those of the members of `ensemble`. Nothing is fitted or predicted."""
    context, trials = scheduler.context, [scheduler.trials[position] for position in positions]
    rng, settings = np.random.default_rng(context.settings.seed), context.settings
    oof, schema = scheduler.get_oof_results(), context.encoded.layout.step_context.schema
    metric = _choose_metric(context)
    has_sums = find_metric_sums(metric, ensemble.classes_) is not None
    sizes, splits = _choose_sizes(context, has_sums), _select_splits(oof.splits)
    is_stratified = has_sums and ensemble.is_classifier  # Other scorers may not accept weights.
    splits, weights = _sample_test_rows(context, splits, sizes.test_rows, is_stratified, rng)
    oof = replace(oof, splits=splits)
    units = np.zeros(context.n_samples, dtype=int)
    units[oof.rows] = assign_units(oof, rng, _MAX_UNITS).codes
    rows, folds = _reindex_folds(_build_folds(scheduler, trials, splits, sizes, weights, rng))
    matrix = FeatureMatrix.from_encoded(take_rows(context.X, rows), ensemble.encoder_, schema)
    template = remove_encoder(ensemble)
    pairs = zip(ensemble.members, trials, strict=True)
    template.members = [_make_fold_member(member, trial.spec.family) for member, trial in pairs]
    template.models_ = []
    params = {name.removeprefix("model__"): value for name, value in context.fit_params.items()}
    is_timed = settings.max_evals is None and settings.time_limit is not None
    return ImportanceJob(
        template,
        metric,
        matrix,
        context.y[rows],
        {name: np.asarray(values)[rows] for name, values in params.items()},
        None if weights is None else weights[rows],
        units[rows],
        folds,
        [scheduler.estimate_refit_time(trial) / context.n_samples for trial in trials],
        sizes.features,
        sizes.changes_per_row,
        context.n_samples,
        max(_MIN_TIMEOUT, _TIMEOUT_FRACTION * (settings.time_limit or 0)) if is_timed else inf,
    )


def _choose_metric(context: AutoMLContext) -> ScorerSpec:
    """Return the run's metric, or log loss if that one is insensitive to a rare class.

    Few rows then change a metric of labels or average precision, so its decrease is zero or noise.
    """
    metric = context.metric
    is_average_precision = metric.parts and metric.parts.function is average_precision_score
    if metric.is_classifier and (metric.methods == ("predict",) or is_average_precision):
        class_weights = np.bincount(context.loss.y_true, context.loss.weights)
        if class_weights.max() >= (1 - MAX_RARE_FRACTION) * class_weights.sum():
            return ScorerSpec("neg_log_loss", "neg_log_loss", is_classifier=True)
    return replace(metric, params={})


def _choose_sizes(context: AutoMLContext, has_sums: bool) -> _SampleSizes:
    """Bound the predictions and the retained cells, independently of the clock."""
    layout, X = context.encoded.layout, context.X
    width, characters = layout.sparse_width or X.shape[1], layout.n_characters / layout.n_rows
    row_cost = width + _CELLS_PER_CHARACTER * characters
    prediction_count = min(_MAX_PREDICTIONS, _MAX_PREDICTED_CELLS / row_cost)
    prediction_count /= max(1, layout.n_classes / 10)
    max_features = max(MIN_FEATURES, int(prediction_count / _MIN_TEST_ROWS))
    max_features = max_features if has_sums else min(max_features, _MAX_SCORER_FEATURES)
    feature_count = min(max_features, len(layout.step_context.schema.features))
    changes = min(feature_count, 2 * X.nnz / layout.n_rows if sparse.issparse(X) else inf)
    output_rows = _MAX_OUTPUT_VALUES / feature_count / max(1, layout.n_classes)
    test_rows = max(_MIN_TEST_ROWS, min(prediction_count / changes, output_rows, _MAX_TEST_ROWS))
    train_rows = max(MIN_TRAIN_ROWS, _MAX_TRAIN_CELLS / (width + characters / 8))
    return _SampleSizes(max_features, changes, int(test_rows), int(train_rows))


def _select_splits(splits: Sequence[Split]) -> list[Split]:
    """Return the splits of the first repeat. In time order, the latest is first."""
    selected, is_tested = [], np.zeros(splits[0].n_rows, dtype=bool)
    for split in splits[:: -1 if splits[0].test.max() < splits[-1].test.min() else 1][:_MAX_FOLDS]:
        if not is_tested[split.test].all():
            is_tested[split.test] = True
            selected.append(split)
    return selected


def _sample_test_rows(
    context: AutoMLContext,
    splits: Sequence[Split],
    row_count: int,
    is_stratified: bool,
    rng: np.random.Generator,
) -> tuple[list[Split], np.ndarray | None]:
    """Return splits with about `row_count` test rows in all, and weights that undo the sampling.

    If `is_stratified`, half of `row_count` is divided equally among the classes.
    """
    weights = context.fit_params.get("model__sample_weight")
    rate = row_count / sum(len(split.test) for split in splits)
    if rate >= 1:
        return list(splits), weights
    rates = np.full(context.n_samples, rate)
    if is_stratified:
        counts = np.bincount(context.loss.y_true)
        factors = np.maximum(1, context.n_samples / (2 * len(counts) * counts))
        rates = np.minimum(1, rate * factors)[context.loss.y_true]
        weights = (1 if weights is None else weights) / rates
    is_sampled = rng.random(context.n_samples) < rates
    sampled = (split._replace(test=split.test[is_sampled[split.test]]) for split in splits)
    return [split for split in sampled if len(split.test)], weights


def _build_folds(
    scheduler: TrialScheduler,
    trials: Sequence[Trial],
    splits: Sequence[Split],
    sizes: _SampleSizes,
    weights: np.ndarray | None,
    rng: np.random.Generator,
) -> list[HeldOutFold]:
    """`splits` have sampled test rows, and `trials` are the members."""
    context, test_rows = scheduler.context, np.concatenate([split.test for split in splits])
    is_trainable = rng.random(context.n_samples) * context.n_samples < sizes.train_rows
    repeat_count = int(np.clip(sizes.test_rows // len(test_rows), 1, _MAX_REPEATS))
    groups, folds, evaluator = context.constraints.groups, list[HeldOutFold](), scheduler.evaluator
    donor_units = np.arange(context.n_samples) if groups is None else groups
    for split in splits:
        models = [evaluator.results.get_estimator(t.position, split.split_index) for t in trials]
        train = evaluator.splits[split.split_index].train
        train_sample = train[is_trainable[train]]
        if None not in models:  # Training rows then serve only to select among many features.
            is_needed = not folds and context.X.shape[1] > MIN_FEATURES
            train_sample = rng.permutation(train_sample)[: _MAX_SELECTION_ROWS * is_needed]
        test = np.tile(rng.permutation(split.test), repeat_count)
        has_donors = len(np.unique(donor_units[split.test])) >= _MIN_DONOR_UNITS
        donors = _draw_donors(test, split.test if has_donors else test_rows, weights, rng)
        folds.append(HeldOutFold(train_sample, test, donors, models, len(train)))
    return folds


def _draw_donors(
    rows: np.ndarray, pool: np.ndarray, weights: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Draw another row of `pool` for each of `rows`, in proportion to `weights`."""
    probabilities = None if weights is None else weights[pool] / weights[pool].sum()
    indices = rng.choice(len(pool), len(rows), p=probabilities)
    offsets = rng.integers(1, max(2, len(pool)), len(rows)) * (pool[indices] == rows)
    return np.asarray(pool[(indices + offsets) % len(pool)])


def _reindex_folds(folds: Sequence[HeldOutFold]) -> tuple[np.ndarray, list[HeldOutFold]]:
    """Return the rows that `folds` use, and the folds with indices into those rows."""
    is_used = np.bincount(np.concatenate([np.r_[fold.train, fold.test] for fold in folds])) > 0
    indices = is_used.cumsum() - 1
    return np.flatnonzero(is_used), [
        f._replace(train=indices[f.train], test=indices[f.test], donors=indices[f.donors])
        for f in folds
    ]


def _make_fold_member(member: EnsembleMember, family: str) -> EnsembleMember:
    """Return `member` with a single model. Fewer trees barely change a forest's importances."""
    member = copy(member)
    member.fold_specs = [(None, 1.0, None)]
    if family in _FORESTS:
        params = member.pipeline.get_params().items()
        counts = {name: min(n, _MAX_TREES) for name, n in params if name.endswith("__n_estimators")}
        member.pipeline = clone(member.pipeline).set_params(**counts)
    return member
