"""The queue of pending work units, batched into tasks."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import count, pairwise
from math import inf
from threading import RLock

from foldwise._engine.indexing import Split
from foldwise._engine.planner import count_fits
from foldwise._engine.results import ResultStore
from foldwise._engine.tasks import CandidateGroup, Task, TaskFinished, WorkUnit

GroupFilter = Callable[[CandidateGroup], bool]

_TARGET_TASK_SECONDS = 0.1
_MAX_UNITS_PER_TASK = 1000
_MAX_REORDERED_GROUPS_PER_CORE = 32


class TaskQueue:
    """Enumerates groups x splits lazily, skipping candidates that already have a result."""

    def __init__(
        self,
        groups: Sequence[CandidateGroup],
        splits: Sequence[Split],
        results: ResultStore,
        n_cores: int,
        by_fold: bool,
    ) -> None:
        self.groups, self.n_splits, self.n_cores = groups, len(splits), n_cores
        self._split_indices = [split.split_index for split in splits]
        self._results, self._by_fold = results, by_fold
        self._n_remaining = len(groups) * len(splits)
        self._n_last_round = self._n_remaining % n_cores
        self._remaining: Iterator[WorkUnit] = (
            self._iter_units_by_fold(splits)
            if by_fold
            else (WorkUnit(group, split) for group in groups for split in splits)
        )
        self._priority: deque[WorkUnit] = deque()
        self._deferred: list[WorkUnit] = []
        self._running: dict[int, Task] = {}
        self._ids = count()
        self._batch_size = 1
        self._lock = RLock()  # joblib pops tasks from another thread

    def __len__(self) -> int:
        return self._n_remaining + len(self._priority) + len(self._deferred)

    def count_missing_results(self) -> int:
        rows = [candidate.row for group in self.groups for candidate in group.candidates]
        return int(self._results.get_missing_mask(rows, self._split_indices).sum())

    def pop_task(self, accept: GroupFilter | None = None) -> Task | None:
        """Return the next task, containing only groups that pass `accept`.

        The other groups are deferred until `restore_deferred` or a call without `accept`.
        """
        with self._lock:
            if accept is None:
                self.restore_deferred()
            size = max(1, min(self._batch_size, len(self) // (2 * self.n_cores)))
            units: list[WorkUnit] = []
            while len(units) < size and (unit := self._pop_unit()):
                if accept is None or accept(unit.group):
                    units.append(unit)
                    continue
                self._deferred.append(unit)
                if len(self._deferred) > _MAX_UNITS_PER_TASK:
                    break
            if not units:
                return None
            task = Task(next(self._ids), tuple(units), self._by_fold)
            self._running[task.id] = task
            return task

    def restore_deferred(self) -> None:
        with self._lock:
            self._priority += self._deferred
            self._deferred.clear()

    def push_front(self, units: Sequence[WorkUnit]) -> None:
        with self._lock:
            self._priority.extendleft(reversed(units))

    def get_unit(self, task_id: int, unit_index: int) -> WorkUnit:
        return self._running[task_id].units[unit_index]

    def finish_task(self, event: TaskFinished) -> None:
        """Requeue the task's unstarted units, and adapt the batch size to its duration."""
        with self._lock:
            self.push_front(self._running.pop(event.task_id).units[event.n_units :])
            if event.elapsed_seconds:
                target_size = int(_TARGET_TASK_SECONDS * event.n_units / event.elapsed_seconds)
                self._batch_size = max(
                    1, min(target_size, 4 * self._batch_size, _MAX_UNITS_PER_TASK)
                )

    def requeue_running(self) -> None:
        """Requeue all running tasks, after their workers have died."""
        with self._lock:
            for task_id in sorted(self._running, reverse=True):
                self.push_front(self._running.pop(task_id).units)

    def filter_pending(self, unit: WorkUnit) -> WorkUnit | None:
        """Restrict `unit` to the candidates that have no result yet."""
        group, split, has_result = unit.group, unit.split.split_index, self._results.has_result
        pending = [
            candidate for candidate in group.candidates if not has_result(candidate.row, split)
        ]
        if not pending:
            return None
        is_joint = group.shortcut is not None and group.shortcut.is_joint
        if is_joint:  # Finished members still affect the others; killed ones are dropped.
            pending = [
                member
                for member in group.candidates
                if not self._results.was_killed(member.row, split)
            ]
        if len(pending) == len(group.candidates):
            return unit
        return unit._replace(group=group._replace(candidates=tuple(pending)))

    def _iter_units_by_fold(self, splits: Sequence[Split]) -> Iterator[WorkUnit]:
        """Start the last fold with its slowest groups, so that the cores finish together."""
        groups = self.groups
        # Groups with different prefixes stay in order, since their steps may not fit the cache.
        can_reorder = (
            min(self.n_cores, len(splits)) > 1
            and len(groups) <= _MAX_REORDERED_GROUPS_PER_CORE * self.n_cores
            and len({group.candidates[0].prefix for group in groups}) == 1
        )
        for split in splits:
            if can_reorder and split is splits[-1]:
                groups = sorted(groups, key=self._estimate_seconds, reverse=True)
                self._batch_size = 1
            yield from (WorkUnit(group, split) for group in groups)

    def _estimate_seconds(self, group: CandidateGroup) -> float:
        """Return the group's time on the first fold, or infinity if it is still running."""
        rows, split = [candidate.row for candidate in group.candidates], self._split_indices[0]
        if self._results.get_missing_mask(rows, [split]).any():
            return inf
        return self._results.sum_fit_time((rows, split))

    def _pop_unit(self) -> WorkUnit | None:
        while self._priority or self._n_remaining:
            if self._priority:
                unit = self._priority.popleft()
            else:
                unit = next(self._remaining)
                self._n_remaining -= 1
                if self._n_remaining < self._n_last_round:  # The last round leaves cores idle.
                    unit, *others = _split_unit(unit, self.n_cores // self._n_last_round)
                    self.push_front(others)
            if pending := self.filter_pending(unit):
                return pending
        return None


def _split_unit(unit: WorkUnit, n_parts: int) -> list[WorkUnit]:
    """Split `unit` into at most `n_parts`, unless that requires more fits."""
    group = unit.group
    n_parts = min(n_parts, count_fits(group), len(group.candidates))
    if group.shortcut is None or group.shortcut.is_joint or n_parts < 2:
        return [unit]
    bounds = [len(group.candidates) * part // n_parts for part in range(n_parts + 1)]
    parts = [
        group._replace(candidates=group.candidates[start:stop]) for start, stop in pairwise(bounds)
    ]
    if sum(map(count_fits, parts)) > count_fits(group):
        return [unit]
    return [unit._replace(group=part) for part in parts]
