"""Splits a table for a command: cross-validation folds, a subsample and a final holdout set."""

import math
import re
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from sklearn import model_selection as splitters

from foldwise._utils.formatting import format_count, quote_value
from foldwise._utils.messages import Wording, format_parameter
from foldwise.errors import InputError
from foldwise.evaluation._splitters import IndexPair, SplitConstraints, make_repeated_kfold
from foldwise.evaluation._timestamp_split import TimestampFolds, TimestampSplit
from foldwise.tables import Problem
from foldwise.tables._problem import MIN_ROWS

_DEFAULT_FOLDS, _DEFAULT_REPEATS, _DEFAULT_PERIODS = 10, 3, 5
_CV, _GAP, _GROUPS, _ORDER = map(format_parameter, ("cv", "gap", "groups", "order"))


class CVScheme(NamedTuple):
    """A parsed value of the `cv` option of a command."""

    kind: Literal["folds", "loo", "holdout"]
    n_folds: int = 1
    n_repeats: int = 1
    test_size: float = 0.0


class ResolvedCV(NamedTuple):
    """A scheme applied to one table: the `cv` to pass with its groups, and a description."""

    cv: Any
    scheme: CVScheme
    n_splits: int
    description: str


def parse_cv_scheme(text: str) -> CVScheme:
    """Parse `10x3`, `5`, `loo` or `holdout:0.33`."""
    normalized = text.strip().lower()
    if normalized == "loo":
        return CVScheme("loo")
    if match := re.fullmatch(r"([0-9]{1,9})(?:x([0-9]{1,4}))?", normalized):
        n_folds, n_repeats = int(match[1]), int(match[2] or 1)
        if n_folds >= 2 and n_repeats >= 1:
            return CVScheme("folds", n_folds, n_repeats)
    if match := re.fullmatch(r"holdout(?::(0?\.0*[1-9][0-9]*))?", normalized):
        return CVScheme("holdout", test_size=float(match[1] or 0.33))
    raise InputError(
        t"{_CV} must be two or more folds (5), folds and repeats (10x3), loo, or a test fraction "
        t"between 0 and 1 (holdout:0.33), got {quote_value(text)}.",
        parameter="cv",
    )


def resolve_cv(problem: Problem, scheme: CVScheme | None, seed: int, gap: int = 0) -> ResolvedCV:
    """Apply `scheme`. The default is 10x3, or 5 time periods; fewer on small tables."""
    if problem.order is not None:
        scheme = scheme or get_time_scheme(problem, _DEFAULT_PERIODS, gap)
        return _resolve_time_cv(problem, scheme, gap)
    n_units, unit = _count_units(problem)
    if n_units < 2:
        raise InputError(
            t"{_GROUPS} has only one group; at least 2 are required.", parameter="groups"
        )
    max_folds, reason = get_max_folds(problem)
    scheme = scheme or CVScheme("folds", min(_DEFAULT_FOLDS, max(max_folds, 2)), _DEFAULT_REPEATS)
    if scheme.kind == "holdout":
        cv = _make_holdout_cv(problem, scheme.test_size, seed, "cv")
        description = f"one split that tests on {scheme.test_size:.0%} of the {unit}s"
        return ResolvedCV(cv, scheme, 1, description)
    if scheme.kind == "loo":
        return ResolvedCV(splitters.LeaveOneOut(), scheme, n_units, f"each {unit} left out in turn")
    if scheme.n_folds > max_folds:
        hint = t"Pass {format_parameter('cv', max_folds)} or fewer."
        if max_folds < 2:
            hint = t"Check {Wording('y', '--target and --task')}."
        raise InputError(
            t"{_CV} cannot have {scheme.n_folds:,} folds: {reason}.", parameter="cv", hint=hint
        )
    stratify = problem.task == "classification"
    description = f"{scheme.n_folds} {'stratified ' * stratify}folds"
    description += " of whole groups" * (unit == "group")
    description += f", repeated {scheme.n_repeats} times" * (scheme.n_repeats > 1)
    cv = make_repeated_kfold(scheme.n_folds, stratify, seed, scheme.n_repeats)
    return ResolvedCV(cv, scheme, scheme.n_folds * scheme.n_repeats, description)


def get_time_scheme(problem: Problem, max_periods: int, gap: int) -> CVScheme:
    """Return a scheme of `max_periods` test periods, or fewer if there are few timestamps."""
    timestamp_count = len(pd.unique(problem.order))
    return CVScheme("folds", max(1, min(max_periods, timestamp_count - 1 - gap)))


def get_max_folds(problem: Problem) -> tuple[int, str]:
    stratify = problem.task == "classification"
    max_class_count = int(pd.Series(problem.y).value_counts().max()) if stratify else 0
    return SplitConstraints(stratify, problem.groups).get_max_folds(len(problem.y), max_class_count)


def split_holdout(problem: Problem, test_size: float, seed: int, gap: int = 0) -> IndexPair:
    """Return the search and holdout indices, respecting time order and groups."""
    if problem.order is None:
        cv = _make_holdout_cv(problem, test_size, seed, "holdout")
        train, test = next(cv.split(problem.X, problem.y, problem.groups))
    else:
        [(train, test)] = _split_periods(problem, CVScheme("holdout", test_size=test_size), gap)
    _check_remaining_rows(problem.y[train], "holdout", test_size, "Use a smaller fraction.")
    return np.sort(train), np.sort(test)


def subsample_rows(problem: Problem, n_samples: int, seed: int) -> Problem:
    """Return a stratified sample of at most `n_samples` rows, in their original order."""
    if n_samples >= len(problem.y):
        return problem
    rows = np.random.default_rng(seed).permutation(len(problem.y))
    if problem.task == "classification":
        # Sorting by each row's quantile within its class makes every prefix a stratified sample.
        classes = pd.Series(rows).groupby(problem.y[rows])
        quantiles = (classes.cumcount() + 0.5) / classes.transform("size")
        rows = rows[np.argsort(quantiles.to_numpy(), kind="stable")]
    subset = problem.take(np.sort(rows[:n_samples]))
    _check_remaining_rows(subset.y, "sample", n_samples, "Use a larger sample.")
    return subset


def _check_remaining_rows(y: np.ndarray, parameter: str, value: float, hint: str) -> None:
    if len(y) < MIN_ROWS:
        remainder = f"{format_count(len(y), 'row')}, but scoring requires {MIN_ROWS}"
    elif len(pd.unique(y)) < 2:
        remainder = f"only rows whose target is {quote_value(y[0])}"
    else:
        return
    message = t"{format_parameter(parameter, value)} leaves {remainder}."
    raise InputError(message, parameter=parameter, hint=hint)


def _count_units(problem: Problem) -> tuple[int, str]:
    """Return the number of indivisible units, and their name: "row" or "group"."""
    if problem.groups is None:
        return len(problem.y), "row"
    return len(pd.unique(problem.groups)), "group"


def _make_holdout_cv(problem: Problem, test_size: float, seed: int, parameter: str) -> Any:
    n_units, unit = _count_units(problem)
    n_test = math.ceil(test_size * n_units)
    if n_units - n_test < (2 if unit == "row" else 1):
        raise InputError(
            t"{format_parameter(parameter)} holds out {test_size:g} of "
            t"{format_count(n_units, unit)}, which leaves too few for training.",
            parameter=parameter,
            hint="Use a smaller fraction.",
        )
    splitter_class = splitters.ShuffleSplit if unit == "row" else splitters.GroupShuffleSplit
    if problem.task == "classification" and unit == "row":
        counts = pd.Series(problem.y).value_counts()
        if counts.min() >= 2 and len(counts) <= min(n_test, n_units - n_test):
            splitter_class = splitters.StratifiedShuffleSplit
    return splitter_class(n_splits=1, test_size=test_size, random_state=seed)


def _resolve_time_cv(problem: Problem, scheme: CVScheme, gap: int) -> ResolvedCV:
    if scheme.kind == "loo" or scheme.n_repeats > 1:
        raise InputError(
            t"{_CV} supports neither repeats nor loo for rows in time order.",
            parameter="cv",
            hint=t"Pass {format_parameter('cv', 5)} or {format_parameter('cv', 'holdout:0.33')}.",
        )
    if scheme.kind == "holdout":
        description = f"one split that tests on the last {scheme.test_size:.0%}"
    else:
        periods = format_count(scheme.n_folds, "period")
        description = f"{periods}, each predicted from the rows before it"
    description += " in other groups" * (problem.groups is not None)
    description += f", with a gap of {gap:,}" * bool(gap)
    return ResolvedCV(_split_periods(problem, scheme, gap), scheme, scheme.n_folds, description)


def _split_periods(problem: Problem, scheme: CVScheme, gap: int) -> list[IndexPair]:
    """Apply `TimeSeriesSplit` to distinct timestamps, so that no timestamp is divided."""
    time_codes = pd.factorize(problem.order, sort=True)[0]
    n_timestamps = int(time_codes.max()) + 1
    test_size = math.ceil(scheme.test_size * n_timestamps) or None
    groups = problem.groups if problem.has_recurring_groups else None
    splitter = TimestampSplit(time_codes, scheme.n_folds, gap, test_size, groups)
    if not splitter.get_period_starts(n_timestamps):
        raise InputError(
            t"The {_ORDER} column has {format_count(n_timestamps, 'distinct value')}, too few for "
            t"{format_count(scheme.n_folds, 'test period')} after a gap of {gap:,}.",
            parameter="cv",
            hint=t"Use fewer folds or a smaller {_GAP}.",
        )
    constraints = SplitConstraints(problem.task == "classification", problem.groups)
    pairs = [(constraints.purge_train(train, test), test) for train, test in splitter.split()]
    if not all(len(train) for train, _ in pairs):
        raise InputError(
            "Every group before a test period also occurs in it, so no training rows remain.",
            parameter="groups",
            hint=t"Omit {_GROUPS} to score later rows, or {_ORDER} to score unseen groups.",
        )
    can_split_by_row = n_timestamps == len(time_codes) and groups is None
    return pairs if can_split_by_row else TimestampFolds(pairs, splitter)
