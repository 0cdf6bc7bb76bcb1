"""The report's table of scores by decision threshold."""

import math

from foldwise._report.summary import FitSummary
from foldwise._report.summary_text import ReportTable
from foldwise._utils.decision_text import format_threshold
from foldwise._utils.formatting import format_number, format_percent

_SHOWN_THRESHOLDS = (0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)
_MAX_RECALL = 0.95  # Of the thresholds with a higher recall, only the highest is shown.


def tabulate_thresholds(result: FitSummary) -> tuple[ReportTable, int]:
    """Return the table, and the index of the row that has the model's threshold."""
    rows = [row for row in result.thresholds if row["threshold"] in _SHOWN_THRESHOLDS]
    lowest = max((row["threshold"] for row in rows if row["recall"] > _MAX_RECALL), default=0)
    shown = {row["threshold"] for row in rows if row["threshold"] >= lowest and row["flagged"]}
    rows = [row for row in result.thresholds if row["threshold"] in {*shown, result.threshold}]
    cells = [
        (
            format_threshold(row["threshold"]),
            *(_format_fraction(row[name]) for name in ("flagged", "precision", "recall")),
            format_number(row["f1"], ".2f"),
        )
        for row in rows
    ]
    headings = dict.fromkeys(("threshold", "rows flagged", "precision", "recall", "F1"), ">")
    return ReportTable(headings, cells), [row["threshold"] for row in rows].index(result.threshold)


def _format_fraction(fraction: float) -> str:
    return "-" if math.isnan(fraction) else format_percent(fraction)
