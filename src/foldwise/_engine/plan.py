"""The user-facing summary of a search's planned or executed work."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from foldwise._engine.planner import count_fits, count_steps
from foldwise._engine.results import ResultStore
from foldwise._engine.tasks import CandidateGroup, FitOutcome
from foldwise._utils.public import set_module

ORDINARY_SOURCE = "ordinary fits"
DUPLICATE_SOURCE = "equal candidates"
CHECKPOINT_SOURCE = "checkpoint"

_MAX_DISPLAYED = 8  # decline reasons, and index ranges per line


@set_module("foldwise")
class DeclineRecord(NamedTuple):
    """The reason that a shortcut declined some candidates, on at least one fold."""

    shortcut: str
    reason: str
    candidates: tuple[int, ...]


@set_module("foldwise")
@dataclass(frozen=True, repr=False)
class Plan:
    """How the candidates of a search are evaluated. The final refit is not counted.

    Attributes
    ----------
    n_requested : int
        The number of fits that scikit-learn runs: candidates x folds.
    n_fits : int
        The number of fits that foldwise runs. A fit shared by many candidates counts once.
    n_steps : int
        The number of runs of shared pipeline steps.
    served : dict
        The number of candidate-folds evaluated by each shortcut, by "equal candidates", by the
        "checkpoint" and by "ordinary fits".
    candidates : dict
        For the same keys, the indices of those candidates in `cv_results_`.
    declined : tuple of (shortcut, reason, candidates)
    """

    n_requested: int
    n_fits: int
    n_steps: int
    served: Mapping[str, int]
    candidates: Mapping[str, tuple[int, ...]]
    declined: tuple[DeclineRecord, ...]

    def __repr__(self) -> str:
        lines = [f"{self.n_fits:,} fits in place of scikit-learn's {self.n_requested:,}"]
        if self.n_steps:
            lines.append(f"  shared pipeline steps: {self.n_steps:,} runs")
        for name, members in self.candidates.items():
            prefix = f"{self.served[name]:,} scores of " if name == CHECKPOINT_SOURCE else ""
            lines.append(f"  {name}: {prefix}{_format_ranges(members)}")
        lines += [
            f"  {shortcut} declined {_format_ranges(members)}: {reason}"
            for shortcut, reason, members in self.declined[:_MAX_DISPLAYED]
        ]
        if len(self.declined) > _MAX_DISPLAYED:
            lines.append(f"  and {len(self.declined) - _MAX_DISPLAYED} more reasons, in .declined")
        return "\n".join(lines)


#: The list to which each job appends its executed plan, inside `collect_plans`.
collected_plans: ContextVar[list[Plan] | None] = ContextVar("collected_plans", default=None)


@contextmanager
def collect_plans() -> Iterator[list[Plan]]:
    """Collect the plans of the jobs that finish in this block. Enclosing blocks get them too."""
    plans: list[Plan] = []
    token = collected_plans.set(plans)
    try:
        yield plans
    finally:
        collected_plans.reset(token)
        if (outer_plans := collected_plans.get()) is not None:
            outer_plans += plans


@dataclass
class PlanCounter:
    """Counts planned or executed work by result row."""

    n_fits: int = 0
    n_steps: int = 0
    n_results: Counter[str] = field(default_factory=Counter)
    rows: dict[str, set[int]] = field(default_factory=lambda: defaultdict(set))

    def count_outcome(self, outcome: FitOutcome) -> None:
        self._add_counts(outcome.source, outcome.rows, 1, outcome.n_fits)

    def count_groups(self, groups: Sequence[CandidateGroup], n_splits: int) -> None:
        for group in groups:
            rows = [candidate.row for candidate in group.candidates]
            self._add_counts(group.source, rows, n_splits, count_fits(group))
        self.n_steps += count_steps(groups) * n_splits

    def _add_counts(
        self, source: str | None, rows: Sequence[int], n_splits: int, n_fits: int
    ) -> None:
        self.n_fits += n_fits * n_splits
        self.n_results[source or ORDINARY_SOURCE] += len(rows) * n_splits
        self.rows[source or ORDINARY_SOURCE].update(rows)

    def to_plan(self, results: ResultStore, declined: Mapping[tuple[str, str], set[int]]) -> Plan:
        """Convert the counts from result rows to candidates."""
        members, n_splits = results.row_candidates, results.n_splits

        def get_candidates(rows: Collection[int]) -> tuple[int, ...]:
            return tuple(sorted(candidate for row in rows for candidate in members[row]))

        served = dict(self.n_results)
        candidates = {name: get_candidates(rows) for name, rows in self.rows.items()}
        if duplicates := sorted(index for group in members.values() for index in group[1:]):
            served[DUPLICATE_SOURCE], candidates[DUPLICATE_SOURCE] = (
                len(duplicates) * n_splits,
                tuple(duplicates),
            )
        declines = tuple(
            DeclineRecord(*key, get_candidates(rows)) for key, rows in declined.items()
        )
        n_requested = len(results) * n_splits
        return Plan(n_requested, self.n_fits, self.n_steps, served, candidates, declines)


def _format_ranges(candidates: Sequence[int]) -> str:
    """Format sorted indices as "candidates 0-3, 7"."""
    ranges: list[list[int]] = []
    for candidate in candidates:
        if ranges and ranges[-1][1] == candidate - 1:
            ranges[-1][1] = candidate
        else:
            ranges.append([candidate, candidate])
    text = ", ".join(
        str(low) if low == high else f"{low}-{high}" for low, high in ranges[:_MAX_DISPLAYED]
    )
    suffix = f", ... ({len(candidates):,} in all)" if len(ranges) > _MAX_DISPLAYED else ""
    return f"candidate{'s' * (len(candidates) > 1)} {text}{suffix}"
