"""The sentences and the table on feature importance, shared by the console and HTML output."""

from foldwise._report.summary import FitSummary, RunSetup
from foldwise._report.summary_text import ReportField, ReportTable
from foldwise._utils.formatting import (
    format_count,
    format_number,
    get_score_format,
    truncate_middle,
)

_MAX_CONSOLE_ROWS = 5


def describe_importance(result: FitSummary, setup: RunSetup) -> str:
    metric, is_substitute = result.importance_metric, result.importance_metric != setup.metric
    direction = "decrease" if setup.higher_is_better and not is_substitute else "increase"
    rows = format_count(result.importance_rows, "held-out row")
    reason = f" With a rare class, {setup.metric} is too coarse to measure it." * is_substitute
    return f"The {direction} in {metric} when a column is shuffled, on {rows}.{reason}"


def describe_top_features(result: FitSummary, setup: RunSetup) -> list[ReportField]:
    """Return the console's fields: the top features whose intervals are above zero."""
    notes = [ReportField("Note", note) for note in result.importance_notes]
    if not result.importance:
        return notes
    spec = _get_importance_format(result)
    top_features = [
        f"{truncate_middle(row['feature'])} {format_number(row['importance'], spec)}"
        for row in result.importance
        if row["low"] > 0
    ][:_MAX_CONSOLE_ROWS]
    text = f"{', '.join(top_features)}. {describe_importance(result, setup)}"
    text = text if top_features else "No column has an importance significantly above zero."
    return [ReportField("Columns", text), *notes]


def tabulate_importance(result: FitSummary) -> ReportTable:
    spec = _get_importance_format(result)
    rows = [
        (
            truncate_middle(row["feature"]),
            format_number(row["importance"], spec),
            f"{format_number(row['low'], spec)} to {format_number(row['high'], spec)}",
        )
        for row in result.importance
    ]
    return ReportTable({"column": "<", "importance": ">", "95% interval": ">"}, rows)


def _get_importance_format(result: FitSummary) -> str:
    return get_score_format(result.importance[0]["importance"])
