"""Writes a command's HTML page after its results are saved."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from time import monotonic

from foldwise._report.figures import ChartSpec, FigureSet, render_charts, report_errors
from foldwise._report.file_names import EXPLORE_HTML, EXPLORE_JSON, REPORT_FILE, SUMMARY_FILE
from foldwise._report.profiles import ExploreSummary
from foldwise._report.summary import CommandSummary, to_json
from foldwise._workflows.run_directory import RunDirectory

type ChartFactory = Callable[[], Sequence[ChartSpec]]


def write_page[SummaryT: (CommandSummary, ExploreSummary)](
    summary: SummaryT,
    render_page: Callable[[SummaryT, FigureSet], str],
    make_charts: ChartFactory | None,
    run_directory: RunDirectory,
    start_time: float,
) -> SummaryT:
    """Return `summary` with the page's path and the elapsed time, or unchanged on failure."""
    is_exploration = isinstance(summary, ExploreSummary)
    name, json_name = (
        (EXPLORE_HTML, EXPLORE_JSON) if is_exploration else (REPORT_FILE, SUMMARY_FILE)
    )
    with report_errors(f"The results are saved, but {name} is not", _print_warning):
        figure_set = _render_figures(make_charts)
        elapsed_seconds = round(monotonic() - start_time, 2)
        updated = replace(summary, seconds=elapsed_seconds, report=str(run_directory.path / name))
        page = render_page(updated, figure_set)
        run_directory.write_files({name: page, json_name: serialize_summary(updated)})
        return updated
    return summary


def serialize_summary(summary: CommandSummary | ExploreSummary) -> str:
    return to_json(summary.to_dict()) + "\n"


def _render_figures(make_charts: ChartFactory | None) -> FigureSet:
    if make_charts is None:
        return FigureSet(notes=["Plots are disabled by --no-plots."])
    notes: list[str] = []
    with report_errors("No plot could be drawn", notes.append):
        return render_charts(make_charts())
    return FigureSet(notes=notes)


def _print_warning(message: str) -> None:
    print(f"Warning: {message}", file=sys.stderr)
