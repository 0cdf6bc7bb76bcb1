"""The outer loop of nested cross-validation."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import PredefinedSplit, StratifiedKFold, check_cv
from sklearn.utils import check_random_state, get_tags

from foldwise._engine.fold_cache import preserve_random_state
from foldwise._engine.indexing import Split, take_pairwise, take_params, take_rows
from foldwise._engine.job import MAX_FITS
from foldwise._engine.summary import rank_scores
from foldwise._utils.formatting import format_count
from foldwise._utils.messages import Message, format_parameter
from foldwise.errors import InputError
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._estimate import Estimate, estimate_single_candidate
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._search import fit_search, runs_on_engine
from foldwise.evaluation._splitters import IndexPair, SplitConstraints, make_repeated_kfold
from foldwise.search._grid import GridSearchCV, RandomizedSearchCV

_N_OUTER_FOLDS = 10
#: The maximum total number of row indices in the inner splits of all outer folds.
_MAX_INNER_INDICES = 20_000_000


class BestCandidate(NamedTuple):
    params: Mapping[str, Any]
    inner_score: float


class NestedResults(NamedTuple):
    """The best candidate of each outer fold, and their results merged as one candidate."""

    oof: OOFResults
    best_candidates: list[BestCandidate]


def make_outer_cv(context: EvaluationContext, cv: Any, random_state: Any) -> Any:
    """Return the default outer splitter for a search that uses `cv`.

    Predefined, custom or unshuffled folds may separate undeclared sites, periods or adjacent rows,
    between which shuffling would leak. They are therefore also used as the outer folds.

    Otherwise there are ten shuffled folds. Both kinds are stratified only if the metric or a rare
    class requires it, because stratification leaks the test set's class proportions to the training
    set. On 50 rows of noise, that adds three percentage points of accuracy.
    """
    counts = context.class_counts
    needs_stratification = counts.min() < _N_OUTER_FOLDS or not context.metric.is_row_mean
    if not context.constraints.allows_shuffling(cv):
        splitter = check_cv(cv, context.y, classifier=context.constraints.is_classifier)
        if type(splitter) is not StratifiedKFold or needs_stratification:
            return cv
        return _make_unstratified_blocks(splitter.n_splits, np.ravel(context.y), random_state)
    stratify = bool(needs_stratification and counts.max() >= _N_OUTER_FOLDS)
    return make_repeated_kfold(min(_N_OUTER_FOLDS, context.n_samples), stratify, random_state)


def _make_unstratified_blocks(n_splits: int, y: np.ndarray, random_state: Any) -> PredefinedSplit:
    """Split each class into contiguous blocks like `StratifiedKFold`, of random sizes."""
    folds = check_random_state(random_state).permutation(len(y)) % n_splits
    for label in np.unique(y):
        folds[y == label] = np.sort(folds[y == label])
    return PredefinedSplit(folds)


def estimate_nested_score(search: Any, context: EvaluationContext, cv: Any) -> Estimate:
    return estimate_single_candidate(run_outer_folds(search, context, cv).oof, "nested")


def run_outer_folds(search: Any, context: EvaluationContext, cv: Any) -> NestedResults:
    """Search each outer training set, and evaluate its best candidate without a refit."""
    folds = _drop_unsplittable_folds(context, context.adapt_cv(cv))
    metric = context.adapt_metric(folds)
    outputs = metric.add_outputs(("predict",)) if metric.parts else ()
    search = clone(search).set_params(cv=context.constraints.make_inner_cv(search.cv))
    with context.open_evaluator(
        folds, metric, keep_outputs=outputs, error_score="raise"
    ) as evaluator:
        splits = evaluator.splits
        best_candidates = _search_all_outer_folds(search, context, splits) or [
            _search_outer_fold(search, context, split, len(splits) - split.split_index + 1)
            for split in splits
        ]
        evaluator.add_candidates(search.estimator, [best.params for best in best_candidates])
        for duplicates in list(evaluator.results.row_candidates.values()):
            if not evaluator.run(duplicates[:1], duplicates):
                message = Message(
                    t"{format_parameter('time_limit')} ({context.controls.time_limit:g} s) ran out "
                    t"before every outer fold was scored. Increase it, or use fewer outer folds."
                )
                raise TimeoutError(message)
    all_results = OOFResults.from_evaluator(evaluator, context.constraints, metric)
    oof = replace(
        all_results,
        scores=all_results.scores.diagonal()[None],
        get_prediction=lambda _, split: all_results.get_prediction(split.split_index, split),
    )
    return NestedResults(oof, best_candidates)


def _drop_unsplittable_folds(context: EvaluationContext, folds: Any) -> Any:
    """Drop the outer folds that train on too few timestamps for one inner split."""
    timestamps, min_count = context.constraints.timestamps, (context.constraints.gap or 0) + 2
    if timestamps is None:
        return folds
    pairs = list(folds.split(context.X, context.y))
    kept = [pair for pair in pairs if len(np.unique(timestamps[pair[0]])) >= min_count]
    # An interval from one remaining period would ignore the variance between periods.
    if len(kept) < (min_folds := min(2, len(pairs))):
        raise InputError(
            f"Nested cross-validation requires {format_count(min_folds, 'outer fold')} with "
            f"{min_count:,} or more distinct training timestamps, got {len(kept)}.",
            parameter="nested",
            hint=t"Omit {format_parameter('nested')}.",
        )
    return check_cv(kept)


def _search_outer_fold(
    search: Any, context: EvaluationContext, split: Split, n_parts: int
) -> BestCandidate:
    """Search one outer training set, in 1 / `n_parts` of the remaining time."""
    rows, X, y, constraints = _take_training_data(search, context, split)
    inner_search = clone(search)
    if runs_on_engine(inner_search):
        inner_search.time_limit = context.get_time_budget(n_parts)
    params = take_params(context.params, rows, split.n_rows)
    fit_search(inner_search, X, y, constraints, params, refit=False)
    inner_score = float(getattr(inner_search, "best_score_", np.nan))
    return BestCandidate(inner_search.best_params_, inner_score)


def _search_all_outer_folds(
    search: Any, context: EvaluationContext, splits: Sequence[Split]
) -> list[BestCandidate] | None:
    """Run one search on the inner splits of all outer folds, unless it is adaptive."""
    is_fixed = type(search) in (GridSearchCV, RandomizedSearchCV) and runs_on_engine(search)
    if not is_fixed or search.race or search.time_limit or callable(search.refit):
        return None
    pairs: list[IndexPair] = []
    spans = []
    for split in splits:
        rows, X, y, constraints = _take_training_data(search, context, split)
        folds, start = constraints.adapt_cv(deepcopy(search.cv), X, y), len(pairs)
        if folds.get_n_splits(X, y) * len(splits) * len(rows) > _MAX_INNER_INDICES:
            return None
        with preserve_random_state():  # A resumed call has the same seed, and so the same splits.
            np.random.seed(split.seed)
            pairs += [(rows[train], rows[test]) for train, test in folds.split(X, y)]
        spans.append(slice(start, len(pairs)))
    if search._count_candidates() * len(pairs) > MAX_FITS:
        return None
    combined = clone(search).set_params(cv=pairs)
    # The pairs already respect groups and time.
    unconstrained = SplitConstraints(context.constraints.is_classifier)
    oof = fit_search(combined, context.X, context.y, unconstrained, context.params, refit=False)
    assert oof
    means = [oof.slice_splits(span).mean_scores for span in spans]
    best_indices = [rank_scores(scores).argmin() for scores in means]
    params = combined.cv_results_["params"]
    return [
        BestCandidate(params[index], float(scores[index]))
        for index, scores in zip(best_indices, means, strict=True)
    ]


def _take_training_data(
    search: Any, context: EvaluationContext, split: Split
) -> tuple[np.ndarray, Any, Any, SplitConstraints]:
    rows = split.train if context.constraints.gap is None else np.sort(split.train)
    pairwise = get_tags(search.estimator).input_tags.pairwise
    X = take_pairwise(context.X, rows, rows) if pairwise else take_rows(context.X, rows)
    return rows, X, take_rows(context.y, rows), context.constraints.select_rows(rows)
