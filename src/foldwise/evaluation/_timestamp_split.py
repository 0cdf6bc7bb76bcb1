"""Time-ordered splits that keep the rows of each timestamp on one side."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

GROUP_FOLD_COUNT = 3


@dataclass(eq=False)
class TimestampSplit:
    """`TimeSeriesSplit` over distinct timestamps, which are the unit of `gap` and `test_size`.

    timestamps : the rank of each row's timestamp.
    recurring_groups : the group of each row, if groups span the time range. Each split then tests
        one in `GROUP_FOLD_COUNT` of its period's groups, so that the others remain for training.
    """

    timestamps: np.ndarray
    n_splits: int
    gap: int = 0
    test_size: int | None = None
    recurring_groups: np.ndarray | None = None

    def get_period_starts(self, timestamp_count: int) -> range:
        """Return the first index of each test period, or none if there are too few timestamps."""
        period_size = self.test_size or timestamp_count // (self.n_splits + 1)
        first_start = timestamp_count - self.n_splits * period_size
        if not period_size or first_start <= self.gap:
            return range(0)
        return range(first_start, timestamp_count, period_size)

    def split(self, *_: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        distinct, ranks = np.unique(self.timestamps, return_inverse=True)
        starts = self.get_period_starts(len(distinct))
        for index, start in enumerate(starts):
            test = np.flatnonzero((start <= ranks) & (ranks < start + starts.step))
            if self.recurring_groups is not None:
                groups, codes = np.unique(self.recurring_groups[test], return_inverse=True)
                fold_count = min(GROUP_FOLD_COUNT, len(groups))
                test = test[codes % fold_count == index % fold_count]
            yield np.flatnonzero(ranks < start - self.gap), test

    def get_n_splits(self, *_: Any) -> int:
        return self.n_splits


class TimestampFolds(list[tuple[np.ndarray, np.ndarray]]):
    """Index pairs with their `splitter`, from which `SplitConstraints` reads the timestamps."""

    def __init__(
        self, pairs: Iterable[tuple[np.ndarray, np.ndarray]], splitter: TimestampSplit
    ) -> None:
        super().__init__(pairs)
        self.splitter = splitter
