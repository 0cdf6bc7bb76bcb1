"""Runs an iterative solver once per task, and reads the result of every stopping rule from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from foldwise._solvers.problem import SolverResult, StoppingRule
from foldwise._solvers.runs import (
    ABORTED,
    FAILED,
    IDLE,
    MAX_ITER_REACHED,
    RUNNING,
    TOL_REACHED,
)

_CELLS_PER_CALL = 3 * 10**7  # Array elements that a kernel processes in under 0.1 seconds.
_CELLS_PER_ROW = 20  # The cost of a row's exponential and logarithm, in array elements.


class Solution(NamedTuple):
    """The result of `task` under each of `rules`."""

    task: Any
    rules: list[StoppingRule]
    result: SolverResult


class IterativeSolver[Task](ABC):
    """A compiled solver with one or more lanes, each of which holds a resumable run."""

    #: One record per lane; see `runs.py`.
    runs: np.ndarray

    @abstractmethod
    def start_run(self, lane: int, task: Task) -> None:
        """Initialize `lane`, whose record is zeroed, for `task`."""

    @abstractmethod
    def advance_runs(self) -> None:
        """Continue the running lanes until one stops, or for a fraction of a second."""

    @abstractmethod
    def get_coef(self, lane: int) -> np.ndarray:
        """Return a copy of the coefficients, with one row per output."""


def count_steps_per_call(cell_count: int, row_count: int) -> int:
    """Return how many passes over `cell_count` values a kernel makes before it returns."""
    return 1 + _CELLS_PER_CALL // (cell_count + _CELLS_PER_ROW * row_count + 1000)


def iter_solutions[Task](
    solver: IterativeSolver[Task],
    rules_by_task: Mapping[Task, Collection[StoppingRule]],
    check_cancelled: Callable[[], None],
) -> Iterator[Solution]:
    """Yield solutions as runs reach them. The remaining rules of a failed run are omitted."""
    runs, waiting = solver.runs, iter(rules_by_task.items())
    statuses = runs["status"]
    pending: dict[int, tuple[Task, list[StoppingRule]]] = {}

    def resume_lane(lane: int, task: Task, rules: list[StoppingRule]) -> None:
        pending[lane], statuses[lane] = (task, rules), RUNNING
        runs["tol"][lane] = max(rule.tol for rule in rules)
        runs["max_iter"][lane] = min(rule.max_iter for rule in rules)

    def refill_lane(lane: int) -> None:
        pending.pop(lane, None)
        statuses[lane] = IDLE
        if (entry := next(waiting, None)) is not None:
            runs[lane] = 0
            solver.start_run(lane, entry[0])
            resume_lane(lane, entry[0], list(entry[1]))

    for lane in range(len(runs)):
        refill_lane(lane)
    while pending:
        check_cancelled()
        solver.advance_runs()
        for lane in [lane for lane in pending if statuses[lane] != RUNNING]:
            (task, rules), status = pending[lane], statuses[lane]
            finished, remaining = _partition_rules(rules, runs[lane])
            if status != FAILED:
                converged = status not in (MAX_ITER_REACHED, ABORTED)
                result = SolverResult(solver.get_coef(lane), int(runs["n_iter"][lane]), converged)
                yield Solution(task, finished, result)
            if remaining:
                resume_lane(lane, task, remaining)
            else:
                refill_lane(lane)


def _partition_rules(
    rules: list[StoppingRule], run: np.void
) -> tuple[list[StoppingRule], list[StoppingRule]]:
    """Return the rules that stop where `run` stopped, and those that continue."""
    status, tol, max_iter = int(run["status"]), float(run["tol"]), int(run["max_iter"])
    finished, remaining = [], []
    for rule in rules:
        if (status == TOL_REACHED and rule.tol < tol) or (
            status == MAX_ITER_REACHED and rule.max_iter > max_iter
        ):
            remaining.append(rule)
        else:
            finished.append(rule)
    return finished, remaining
