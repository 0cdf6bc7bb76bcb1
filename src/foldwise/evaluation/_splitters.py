"""Adapts any splitter so that it respects groups and time order."""

import warnings
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import model_selection as splitters

from foldwise._engine.fold_cache import preserve_random_state
from foldwise._engine.indexing import count_rows
from foldwise._utils.formatting import format_count
from foldwise._utils.messages import format_parameter
from foldwise.errors import InputError
from foldwise.evaluation._timestamp_split import TimestampFolds, TimestampSplit

IndexPair = tuple[np.ndarray, np.ndarray]

_SHUFFLE_SPLITS = (
    splitters.ShuffleSplit,
    splitters.StratifiedShuffleSplit,
    splitters.GroupShuffleSplit,
)
_GROUP_KFOLDS = (splitters.GroupKFold, splitters.StratifiedGroupKFold)


@dataclass(frozen=True)
class SplitConstraints:
    """The dependencies between rows that splits must respect.

    groups : the group code of each row, or None.
    gap : the number of rows between training and test rows; None unless rows are in time order.
    timestamps : the rank of each row's timestamp, or None. If given, `gap` counts timestamps.
    has_recurring_groups : whether groups span the time range, so that a period tests only some.
    """

    is_classifier: bool
    groups: np.ndarray | None = None
    gap: int | None = None
    timestamps: np.ndarray | None = None
    has_recurring_groups: bool = False

    @classmethod
    def from_data(
        cls, X: Any, y: Any, groups: Any, classifier: bool, *cvs: Any
    ) -> SplitConstraints:
        """Infer the constraints. Rows are in time order if any of `cvs` splits them by time."""
        constraints = cls(classifier, _encode_groups(groups, count_rows(X)))
        for cv in cvs:
            splitter = cv.splitter if isinstance(cv, TimestampFolds) else cv
            if isinstance(splitter, TimestampSplit):
                is_recurring = splitter.recurring_groups is not None
                return cls(
                    classifier, constraints.groups, splitter.gap, splitter.timestamps, is_recurring
                )
        gap_sizes = [constraints._infer_gap(cv, X, y) for cv in cvs if cv is not None]
        max_gap = max((gap for gap in gap_sizes if gap is not None), default=None)
        return replace(constraints, gap=max_gap)

    @property
    def has_dependent_rows(self) -> bool:
        return self.groups is not None or self.gap is not None

    def select_rows(self, rows: np.ndarray) -> SplitConstraints:
        groups = None if self.groups is None else self.groups[rows]
        timestamps = None if self.timestamps is None else self.timestamps[rows]
        return replace(self, groups=groups, timestamps=timestamps)

    def count_timestamps(self, n_samples: int) -> int:
        """Return the number of distinct timestamps, or `n_samples` if each row has its own."""
        return n_samples if self.timestamps is None else len(pd.unique(self.timestamps))

    def count_units(self, n_samples: int) -> int:
        """Return the number of groups, or `n_samples` if there are no groups."""
        return n_samples if self.groups is None else len(pd.unique(self.groups))

    def get_max_folds(self, n_samples: int, max_class_count: int = 0) -> tuple[int, str]:
        """Return the maximum number of shuffled folds, and the reason for that limit.

        `max_class_count` is the size of the largest class, or 0 for unstratified folds.
        """
        n_units = self.count_units(n_samples)
        if 0 < max_class_count <= n_units:
            return max_class_count, f"the largest class has {format_count(max_class_count, 'row')}"
        unit = "row" if self.groups is None else "group"
        return n_units, f"there are {format_count(n_units, unit)}"

    def adapt_cv(self, cv: Any, X: Any, y: Any) -> Any:
        """Return `cv`, or the closest splitter that meets the constraints without `groups`."""
        cv = splitters.check_cv(cv, y, classifier=self.is_classifier)
        if not self.has_dependent_rows:
            return cv
        if self.gap is not None:
            if self._infer_gap(cv, X, y) is None:
                cv = self._make_time_cv(cv, count_rows(X))
        elif not self._respects_groups(cv, X, y):
            cv = self._make_group_cv(cv, count_rows(X))
        return ConstrainedSplitter(cv, self)

    def allows_shuffling(self, cv: Any) -> bool:
        """Return whether `cv` encodes no structure beyond these constraints."""
        cv = splitters.check_cv(cv)
        if not _is_sklearn_cv(cv) or is_predefined(cv):
            return False
        is_unshuffled = getattr(cv, "shuffle", True) is False
        return not is_unshuffled or self.has_dependent_rows

    def make_inner_cv(self, cv: Any) -> Any:
        """Return `cv` for a subset of rows: predefined splits become 3 to 10 shuffled folds."""
        if not is_predefined(cv):
            return cv
        n_splits = splitters.check_cv(cv).get_n_splits()
        return make_repeated_kfold(int(np.clip(n_splits, 3, 10)), self.is_classifier, 1)

    def purge_train(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Drop the training rows that violate the time order or share a group with `test`."""
        if self.timestamps is not None:
            train = train[self.timestamps[train] < self.timestamps[test].min() - self.gap]
        elif self.gap is not None:
            train = train[train < test.min() - self.gap]
        if self.groups is not None:
            train = train[~np.isin(self.groups[train], self.groups[test])]
        return train

    def _infer_gap(self, cv: Any, X: Any, y: Any) -> int | None:
        cv = splitters.check_cv(cv, y, classifier=self.is_classifier)
        if isinstance(cv, splitters.TimeSeriesSplit):
            return int(cv.gap)
        if _is_sklearn_cv(cv) and not is_predefined(cv):
            return None
        pairs = peek_splits(cv, X, y, self.groups)
        gap_sizes = [test.min() - train.max() - 1 for train, test in pairs]
        return int(min(gap_sizes)) if gap_sizes and min(gap_sizes) >= 0 else None

    def _respects_groups(self, cv: Any, X: Any, y: Any) -> bool:
        if _is_sklearn_cv(cv) and not is_predefined(cv):
            has_too_few_groups = isinstance(cv, _GROUP_KFOLDS) and cv.n_splits > self.count_units(0)
            return "Group" in type(cv).__name__ and not has_too_few_groups
        pairs = peek_splits(cv, X, y, self.groups)
        if all(len(self.purge_train(train, test)) == len(train) for train, test in pairs):
            return True
        raise InputError(
            "cv puts rows of one group on both sides of a split.",
            parameter="cv",
            hint="Pass a number of folds or a splitter such as GroupKFold, or omit groups.",
        )

    def _make_time_cv(self, cv: Any, n_samples: int) -> Any:
        timestamp_count, gap = self.count_timestamps(n_samples), self.gap or 0
        n_splits, test_size = max(2, count_folds(cv)), None
        if isinstance(cv, splitters.LeaveOneOut):
            n_splits, test_size = timestamp_count // 2, 1
        if self.timestamps is None:
            return splitters.TimeSeriesSplit(n_splits, test_size=test_size, gap=gap)
        groups = self.groups if self.has_recurring_groups else None
        for split_count in range(n_splits, 0, -1):
            splitter = TimestampSplit(self.timestamps, split_count, gap, test_size, groups)
            if splitter.get_period_starts(timestamp_count):
                return splitter
        raise InputError(
            f"A time-ordered split with a gap of {gap:,} requires {gap + 2:,} distinct timestamps, "
            f"got {timestamp_count:,}.",
            parameter="cv",
        )

    def _make_group_cv(self, cv: Any, n_samples: int) -> Any:
        if (n_groups := self.count_units(n_samples)) < 2:
            raise InputError(
                t"{format_parameter('groups')} has only one group in the rows to split; at least 2 "
                t"are required.",
                parameter="groups",
            )
        seed = getattr(cv, "random_state", None)
        if isinstance(cv, splitters.LeaveOneOut):
            return splitters.LeaveOneGroupOut()
        if isinstance(cv, _SHUFFLE_SPLITS):
            test_size = _to_fraction(cv.test_size, n_samples)
            train_size = _to_fraction(cv.train_size, n_samples)
            test_size = 0.1 if test_size is None and train_size is None else test_size
            return splitters.GroupShuffleSplit(
                cv.n_splits, test_size=test_size, train_size=train_size, random_state=seed
            )
        splitter_class = _GROUP_KFOLDS["Stratified" in type(cv).__name__]
        n_splits = min(count_folds(cv), n_groups)
        if hasattr(cv, "n_repeats"):
            return _RepeatedGroupKFold(splitter_class, n_splits, cv.n_repeats, seed)
        return splitter_class(n_splits, shuffle=getattr(cv, "shuffle", False), random_state=seed)


@dataclass(frozen=True)
class ConstrainedSplitter:
    """A splitter that stores its groups, so that they need no metadata routing."""

    cv: Any
    constraints: SplitConstraints

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[IndexPair]:
        for train, test in _iter_splits(self.cv, X, y, self.constraints.groups):
            if not len(purged := self.constraints.purge_train(train, test)):
                raise InputError(
                    "No training row is both earlier than a test fold and outside its groups.",
                    parameter="groups",
                    hint="Use either groups or time order, or a smaller gap.",
                )
            yield purged, test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return int(self.cv.get_n_splits(X, y, self.constraints.groups))


@dataclass(frozen=True)
class _RepeatedGroupKFold:
    """Group k-fold, reshuffled for each repeat."""

    splitter_class: type
    n_splits: int
    n_repeats: int
    random_state: Any

    def split(self, X: Any, y: Any, groups: Any) -> Iterator[IndexPair]:
        seed = self.random_state
        rng = np.random.RandomState(seed) if isinstance(seed, int | np.integer) else seed
        for _ in range(self.n_repeats):
            folds = self.splitter_class(self.n_splits, shuffle=True, random_state=rng)
            yield from folds.split(X, y, groups)

    def get_n_splits(self, *_: Any) -> int:
        return self.n_splits * self.n_repeats


def make_repeated_kfold(
    n_splits: int, stratify: bool, random_state: Any, n_repeats: int = 1
) -> Any:
    splitter_class = splitters.RepeatedStratifiedKFold if stratify else splitters.RepeatedKFold
    return splitter_class(n_splits=n_splits, n_repeats=n_repeats, random_state=random_state)


def count_folds(cv: Any) -> int:
    """Return the number of folds per repeat, or 5 if `cv` has no `n_splits`."""
    return int(cv.cvargs["n_splits"] if hasattr(cv, "cvargs") else getattr(cv, "n_splits", 5))


def is_predefined(cv: Any) -> bool:
    """Return whether `cv` is given as row indices, which are valid for one dataset only."""
    if cv is None or isinstance(cv, int | np.integer):
        return False
    is_wrapped = type(cv).__name__ == "_CVIterableWrapper"
    return is_wrapped or isinstance(cv, splitters.PredefinedSplit) or not hasattr(cv, "split")


def materialize_cv(cv: Any) -> Any:
    """Convert an iterator of splits to a list, so that it can be read more than once."""
    return list(cv) if isinstance(cv, Iterator) else cv


def peek_splits(cv: Any, X: Any, y: Any, groups: Any = None) -> Iterator[IndexPair]:
    """Yield the splits without changing the state of `cv` or of NumPy's global generator."""
    with preserve_random_state(), warnings.catch_warnings(action="ignore"):
        yield from _iter_splits(deepcopy(cv), X, y, groups)


def _iter_splits(cv: Any, X: Any, y: Any, groups: Any) -> Iterator[IndexPair]:
    ignores_groups = groups is None or (_is_sklearn_cv(cv) and "Group" not in type(cv).__name__)
    indices = np.arange(count_rows(X))
    for train, test in cv.split(X, y) if ignores_groups else cv.split(X, y, groups):
        yield indices[train], indices[test]


def _to_fraction(size: float | None, n_samples: int) -> float | None:
    return size / n_samples if isinstance(size, int | np.integer) else size


def _is_sklearn_cv(cv: Any) -> bool:
    return type(cv).__module__.startswith("sklearn.")


def _encode_groups(groups: Any, n_samples: int) -> np.ndarray | None:
    if groups is None:
        return None
    values = np.asarray(groups)
    if values.shape != (n_samples,):
        raise InputError(
            f"groups must have shape ({n_samples},), got {values.shape}.", parameter="groups"
        )
    codes = pd.factorize(values, sort=True)[0]
    if n_missing := int((codes < 0).sum()):
        raise InputError(
            f"groups has {n_missing:,} missing values.",
            parameter="groups",
            hint="Assign a group to each row, or drop those rows.",
        )
    return np.asarray(codes)
