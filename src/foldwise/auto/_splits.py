"""The default cross-validation splits of AutoML."""

import os
from contextlib import closing
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import ShuffleSplit

from foldwise._engine.job import FitLimits, Job
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.messages import format_parameter
from foldwise.auto._sparse_input import estimate_dense_width
from foldwise.errors import InputError
from foldwise.evaluation._cv_schemes import (
    CVScheme,
    ResolvedCV,
    get_max_folds,
    get_time_scheme,
    resolve_cv,
)
from foldwise.evaluation._splitters import IndexPair
from foldwise.tables import Problem

_SCHEMES_BY_MAX_ROWS = ((300, CVScheme("folds", 10, 3)), (2500, CVScheme("folds", 8)))
_SMALL_TABLE_ROWS = 10_000  # Up to this size, use k-fold regardless of the time limit.
_LARGE_TEXT_CHARACTERS = 500_000
_CV_CELLS_PER_SECOND = 60_000
_TRAIN_CELLS_PER_SECOND = 400_000
MAX_TRAIN_CELLS = 12_000_000
_MAX_TEST_ROWS = 30_000
_MAX_DECREASE, _MAX_INCREASE = 2, 5  # factors of time_limit within which a rerun keeps its splits


def choose_default_splits(
    problem: Problem, seconds: float | None, seed: int, gap: int = 0
) -> ResolvedCV:
    """Use fewer folds for more rows or less time, and a holdout if four are too slow."""
    splits = _choose_by_size(problem, seconds, seed, gap)
    if not problem.has_inferred_groups or problem.order is not None:
        return splits
    # With explicit index pairs, every member is refitted on all rows. An exported script or a
    # refit then rebuilds the ensemble without the groups, which the user does not have.
    return splits._replace(cv=_split_groups(problem, splits, seed))


def _split_groups(problem: Problem, splits: ResolvedCV, seed: int) -> list[IndexPair]:
    """Assign shuffled groups to folds in turn, stratified by the class of their first row.

    `StratifiedGroupKFold` loops over the groups in Python, too slowly for a time limit.
    """
    scheme, groups = splits.scheme, pd.factorize(problem.groups)[0]
    first_rows = np.flatnonzero(~pd.Series(groups).duplicated())
    if scheme.kind == "holdout":
        sampler = ShuffleSplit(
            1, test_size=scheme.test_size, train_size=splits.cv.train_size, random_state=seed
        )
        train, test = (np.isin(groups, group_ids) for group_ids in next(sampler.split(first_rows)))
        return [(np.flatnonzero(train), np.flatnonzero(test))]
    is_classification = problem.task == "classification"
    classes = pd.factorize(problem.y[first_rows])[0] * is_classification
    rng, pairs = np.random.default_rng(seed), []
    for _ in range(scheme.n_repeats):
        ranks = np.argsort(np.lexsort((rng.random(len(classes)), classes)))
        folds = ranks[groups] % scheme.n_folds
        for fold in range(scheme.n_folds):
            pairs.append((np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)))
    return pairs


def _choose_by_size(problem: Problem, seconds: float | None, seed: int, gap: int) -> ResolvedCV:
    n_rows, schema = len(problem.y), problem.schema
    if problem.order is not None:
        return resolve_cv(problem, get_time_scheme(problem, 4, gap), seed, gap)
    width = len(schema.features) + 100 * len(schema.get_features("text"))
    if sparse.issparse(problem.X):
        width = estimate_dense_width(problem.X)
    n_classes = len(set(problem.y[:10_000])) if problem.task == "classification" else 0
    row_cost, seconds = width * max(1, n_classes / 2), seconds or np.inf
    if n_rows <= _SMALL_TABLE_ROWS or n_rows * row_cost <= _CV_CELLS_PER_SECOND * seconds:
        n_fits = 4 * _CV_CELLS_PER_SECOND * seconds / (n_rows * row_cost)
        eligible = (option for max_rows, option in _SCHEMES_BY_MAX_ROWS if n_rows <= max_rows)
        affordable = (option for option in eligible if option.n_folds * option.n_repeats <= n_fits)
        scheme = next(affordable, CVScheme("folds", 4))
        if _count_characters(problem) > _LARGE_TEXT_CHARACTERS:
            scheme = CVScheme("folds", 4)
        n_folds = min(scheme.n_folds, max(2, get_max_folds(problem)[0]))
        return resolve_cv(problem, scheme._replace(n_folds=n_folds), seed)
    test_size = round(min(0.2, max(0.01, _MAX_TEST_ROWS / n_rows)), 2)
    splits = resolve_cv(problem, CVScheme("holdout", test_size=test_size), seed)
    max_train_rows = min(_TRAIN_CELLS_PER_SECOND * seconds / row_cost, MAX_TRAIN_CELLS / width)
    train_size = max(0.01, round(max(max_train_rows, _SMALL_TABLE_ROWS / 2) / n_rows, 2))
    if train_size < 1 - test_size:
        splits.cv.train_size = train_size
        return splits._replace(description=f"{splits.description}, and trains on {train_size:.0%}")
    return splits


def resolve_split_time_limit(
    problem: Problem, seconds: float | None, checkpoint: str | os.PathLike[str] | None
) -> float | None:
    """Return the time limit that determines the splits: a checkpointed one, if it is similar.

    Checkpointed results are valid only for their own splits. Under a much longer limit, more rows
    outweigh those results; a much shorter one could not refit their models.
    """
    if checkpoint is None:
        return seconds
    from foldwise._engine.checkpoint.session import CheckpointSession

    names, requested = [column.name for column in problem.schema.features], seconds or np.inf
    job = Job(names, problem.y, SklearnAdapter())
    with closing(CheckpointSession(checkpoint, job, FitLimits())) as session:
        for index in count():
            limit = session.replay_value(("time limit", index), float(requested))
            if limit / _MAX_DECREASE <= requested <= limit * _MAX_INCREASE:
                break
    return float(limit)


def _count_characters(problem: Problem) -> int:
    table: Any = problem.X
    return sum(sum(map(len, table[column.name])) for column in problem.schema.get_features("text"))


def drop_single_class_splits(cv: Any, X: Any, y: np.ndarray) -> Any:
    pairs = list(cv.split(X, y))
    if not (valid_pairs := [pair for pair in pairs if (y[pair[0]] != y[pair[0][0]]).any()]):
        raise InputError(
            "The training rows of every split are all of one class; expected at least two.",
            parameter="cv",
            hint=t"Pass more folds as {format_parameter('cv')}.",
        )
    return cv if len(valid_pairs) == len(pairs) else valid_pairs
