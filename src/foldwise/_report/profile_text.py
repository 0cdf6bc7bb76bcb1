"""The sentences and tables of `foldwise explore`, shared by the console and HTML output."""

from collections import Counter
from collections.abc import Sequence

from foldwise._report.profiles import ColumnProfile, ExploreSummary
from foldwise._report.summary_text import ReportField, ReportTable, format_role
from foldwise._utils.formatting import format_count, format_percent, truncate_middle

_MAX_NAMED_COLUMNS, _MAX_TABLE_ROWS = 3, 10


def format_conclusion(summary: ExploreSummary) -> str:
    if not (significant := summary.significant_columns):
        return "No single feature is significantly associated with the target."
    first, *others = (
        f"{truncate_middle(column.name)} ({format_strength(column)})"
        for column in significant[:_MAX_NAMED_COLUMNS]
    )
    suffix = f", then {' and '.join(others)}" if others else ""
    n_used = sum(column.used for column in summary.columns)
    return (
        f"{first} has the strongest association{suffix}. "
        f"Statistically significant: {len(significant):,} of {format_count(n_used, 'feature')}."
    )


def describe_dataset(summary: ExploreSummary) -> list[ReportField]:
    size = (
        f"{format_count(summary.n_rows, 'row')}, {format_count(len(summary.columns) + 1, 'column')}"
    )
    if summary.n_sampled < summary.n_rows:
        size += f"; distributions and associations use {summary.n_sampled:,} random rows"
    roles = Counter(map(format_role, summary.columns))
    return [
        ReportField("Data", f"{summary.data}: {size}"),
        ReportField("Task", f"{summary.task}: {summary.task_reason}"),
        ReportField("Target", summary.target_description),
        ReportField("Roles", "; ".join(f"{count:,} {role}" for role, count in roles.most_common())),
        ReportField("Missing", _describe_missing(summary)),
    ]


def tabulate_significant(columns: Sequence[ColumnProfile]) -> ReportTable:
    """Tabulate the columns that are significantly associated with the target."""
    rows = [
        (column.name, format_role(column), format_strength(column))
        for column in columns[:_MAX_TABLE_ROWS]
        if column.beyond_chance
    ]
    return ReportTable({"column": "<", "role": "<", "strength": "<"}, rows)


def tabulate_strongest(summary: ExploreSummary) -> ReportTable:
    rows = [
        (
            column.name,
            format_role(column),
            format_missing_rate(column, summary),
            format_strength(column),
        )
        for column in summary.columns[:_MAX_TABLE_ROWS]
    ]
    return ReportTable({"column": "<", "role": "<", "missing": ">", "strength": "<"}, rows)


def format_strength(column: ColumnProfile) -> str:
    if column.strength is None:
        return "-"
    return format_percent(column.strength) + ", not significant" * (not column.beyond_chance)


def format_missing_rate(column: ColumnProfile, summary: ExploreSummary) -> str:
    return format_percent(column.n_missing / summary.n_rows)


def _describe_missing(summary: ExploreSummary) -> str:
    if not (incomplete := [column for column in summary.columns if column.n_missing]):
        return "none"
    worst = max(incomplete, key=lambda column: column.n_missing)
    rate = format_missing_rate(worst, summary)
    return f"in {format_count(len(incomplete), 'column')}; most in {worst.name} ({rate})"
