"""Records which redirected calls were accelerated, for `--profile`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any


@dataclass
class CallRecord:
    name: str
    reason: str | None = None  # why scikit-learn ran the call
    seconds: float = 0.0
    plans: list[Any] = field(default_factory=list)


#: The calls of this process, once `start_profile` is called.
_records: list[CallRecord] | None = None


def start_profile() -> None:
    global _records
    _records = []


@contextmanager
def record_call(name: str) -> Iterator[CallRecord]:
    record = CallRecord(name)
    if _records is None:
        yield record
        return
    from foldwise._engine.plan import collect_plans

    start_time = perf_counter()
    _records.append(record)
    try:
        with collect_plans() as record.plans:
            yield record
    finally:
        record.seconds = perf_counter() - start_time


def format_profile() -> str:
    """Return a paragraph for each function or method, with its shortcuts and decline reasons."""
    records_by_name = defaultdict(list)
    for record in _records or ():
        records_by_name[record.name].append(record)
    lines = ["foldwise.accel profile (times include nested calls; workers' calls are omitted)"]
    for name, records in records_by_name.items():
        seconds = sum(record.seconds for record in records)
        lines.append(f"{name}: {len(records):,} call{'s' * (len(records) > 1)}, {seconds:.2f} s")
        lines += [f"  {line}" for line in _describe_calls(records)]
    return "\n".join(lines if records_by_name else [*lines, "No call could be accelerated."])


def _describe_calls(records: list[CallRecord]) -> Iterator[str]:
    served: Counter[str] = Counter()
    declines: dict[str, None] = {}
    for plan in (plan for record in records for plan in record.plans):
        served.update(plan.served)
        declines |= {
            f"{shortcut} declined: {reason}": None for shortcut, reason, _ in plan.declined
        }
    for reason, count in Counter(r.reason for r in records if not r.plans).items():
        yield f"{count:,} not accelerated: {reason}" if reason else f"{count:,} accelerated"
    yield from (f"{count:,} scores from {source}" for source, count in served.items())
    yield from declines
