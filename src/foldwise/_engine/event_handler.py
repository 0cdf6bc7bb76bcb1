"""Handles runner events: records results, and replans candidates that have none."""

from collections.abc import Callable
from dataclasses import dataclass

from foldwise._engine.job import Job
from foldwise._engine.planner import Planner
from foldwise._engine.results import ResultStore
from foldwise._engine.task_queue import TaskQueue
from foldwise._engine.tasks import (
    CandidateGroup,
    Event,
    FitOutcome,
    TaskFinished,
    UnitDeclined,
    WorkerKilled,
    WorkerWarning,
    WorkUnit,
)
from foldwise._utils.messages import Message

_ERROR_TYPES = {"timeout": TimeoutError, "memory": MemoryError, "crash": RuntimeError}
_SHARED_STEPS_NAME = "shared pipeline steps"


@dataclass(frozen=True)
class EventHandler:
    job: Job
    queue: TaskQueue
    planner: Planner
    results: ResultStore
    on_outcome: Callable[[FitOutcome], None]

    def handle_event(self, event: Event) -> None:
        if isinstance(event, FitOutcome):
            self._record_new_results(event)
        elif isinstance(event, TaskFinished):
            self.queue.finish_task(event)
        elif isinstance(event, UnitDeclined):
            self._replan_unit(event)
        elif isinstance(event, WorkerWarning):
            event.emit_warning()
        else:
            self._handle_kill(event)

    def _record_new_results(self, outcome: FitOutcome) -> None:
        """Record the new results in `outcome`. An existing result is never replaced."""
        has_result, rows, split = self.results.has_result, outcome.rows, outcome.split
        new_indices = [member for member, row in enumerate(rows) if not has_result(row, split)]
        if len(new_indices) == len(rows):
            self.on_outcome(outcome)
        elif new_indices:
            scores = {
                key: [values[index] for index in new_indices]
                for key, values in outcome.scores.items()
            }
            predictions = outcome.predictions and [
                outcome.predictions[index] for index in new_indices
            ]
            rows = [rows[index] for index in new_indices]
            self.on_outcome(outcome._replace(rows=rows, scores=scores, predictions=predictions))

    def _replan_unit(self, event: UnitDeclined) -> None:
        unit = self.queue.get_unit(event.task_id, event.unit_index)
        shortcut, planner = unit.group.shortcut, self.planner
        if event.unshared or shortcut is None:
            planner.record_decline(_SHARED_STEPS_NAME, event.reason, event.rows, False)
            groups = [
                CandidateGroup((planner.candidates[row],), unshared=True) for row in event.rows
            ]
        else:
            planner.record_decline(shortcut.name, event.reason, event.rows, event.inexact)
            groups = planner.make_groups(event.rows, after=shortcut.name)
        self.queue.push_front([WorkUnit(group, unit.split) for group in groups])

    def _handle_kill(self, event: WorkerKilled) -> None:
        unit = self.queue.filter_pending(self.queue.get_unit(event.task_id, event.unit_index))
        self.queue.finish_task(TaskFinished(event.task_id, event.unit_index + 1, 0.0))
        if unit is None:
            return
        if retry_units := _get_retry_units(unit, event):
            self.queue.push_front(retry_units)
            return
        error = _ERROR_TYPES[event.cause](event.message)
        if self.job.error_score == "raise":
            raise error
        # The candidate can no longer be selected, so its other folds are skipped.
        cause = Message(t"{type(error).__name__}: {event.message}\n")
        for split in range(self.results.n_splits):
            n_fits = int(split == unit.split.split_index)
            rows = [unit.group.candidates[0].row]
            self._record_new_results(
                FitOutcome(rows, split, {}, n_fits=n_fits, error=cause, killed=True)
            )


def _get_retry_units(unit: WorkUnit, event: WorkerKilled) -> list[WorkUnit]:
    """Return the units that replace a killed one, or none if its candidate caused the kill."""
    group = unit.group
    if event.cause == "crash" and not unit.retried:  # The kill may be external.
        return [unit._replace(retried=True)]
    if len(group.candidates) > 1:
        return [
            unit._replace(group=group._replace(candidates=(member,))) for member in group.candidates
        ]
    # A shortcut may need more memory than an ordinary fit, or may have been compiling.
    may_compile = (
        group.shortcut and group.shortcut.supports_threads and not group.shortcut.may_block
    )
    if may_compile or (group.shortcut and event.cause != "timeout"):
        return [unit._replace(group=CandidateGroup(group.candidates))]
    return []
