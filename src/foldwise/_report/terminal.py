"""Prints summaries to standard output, at a width of at least 80 columns."""

import shlex

from foldwise._report import importance_text, profile_text, summary_text
from foldwise._report.console import ConsoleWriter
from foldwise._report.profiles import ExploreSummary
from foldwise._report.summary import (
    CommandSummary,
    CompareSummary,
    DiagnoseSummary,
    FitSummary,
    RunProgress,
    RunSetup,
    TuneSummary,
)
from foldwise._report.summary_text import ReportField
from foldwise._utils.formatting import (
    format_count,
    format_duration,
    format_number,
    get_score_format,
)


def show_setup(setup: RunSetup) -> None:
    writer = ConsoleWriter()
    writer.print_fields(*summary_text.describe_setup(setup))
    writer.print_table(*summary_text.tabulate_roles(setup.columns))
    writer.print_fields(*(ReportField("Note", note) for note in setup.notes))


def show_summary(summary: CommandSummary) -> None:
    writer, result = ConsoleWriter(), summary.result
    if isinstance(result, DiagnoseSummary):
        _show_diagnosis(writer, result)
    else:
        _show_selection(writer, result, summary)
    fields = _describe_output_paths(summary)
    if isinstance(result, TuneSummary):
        fields.insert(0, ReportField("Work", summary_text.describe_work(result)))
    writer.print_fields(*fields, is_last=True)


def show_exploration(summary: ExploreSummary) -> None:
    writer = ConsoleWriter()
    writer.print_fields(*profile_text.describe_dataset(summary))
    writer.print_table(*profile_text.tabulate_strongest(summary))
    writer.print_text(profile_text.format_conclusion(summary))
    writer.print_fields(*(ReportField("Note", note) for note in summary.notes))
    writer.print_fields(*_describe_output_paths(summary), is_last=True)


def show_status(status: RunProgress) -> None:
    writer, state = ConsoleWriter(), status.state
    if status.total:
        state += f": {status.done:,} of {status.total:,} scores ({status.done / status.total:.0%})"
    if status.n_failed:
        state += f", {format_count(status.n_failed, 'candidate')} failed"
    if status.state == "stopped" or (status.state == "finished" and status.done < status.total):
        state += f"; repeat the {'command' if status.command else 'call'} to resume"
    source = f" ({status.command} on {status.data})" if status.command else ""
    writer.print_fields(
        ReportField("Run", status.run + source),
        ReportField("State", state),
        is_last=status.best is None,
    )
    if status.best is None:
        return
    spec = get_score_format(status.best.score)
    writer.print_table(*summary_text.tabulate_candidates(status.ranking, spec))
    best = (
        f"{status.metric} of {status.best.model} on {format_count(status.n_splits_done, 'split')}"
    )
    fields = [ReportField("Best", best, format_number(status.best.score, spec))]
    if status.estimate:
        fields.insert(0, summary_text.describe_baseline(status.baseline, spec))
        fields.append(summary_text.describe_estimate(status.estimate, spec))
    writer.print_fields(*fields, is_last=True)


def _describe_output_paths(summary: CommandSummary | ExploreSummary) -> list[ReportField]:
    duration = format_duration(summary.seconds)
    fields = [ReportField("Saved", f"{shlex.quote(summary.run)} ({duration})")]
    if summary.report:
        fields.append(ReportField("Report", shlex.quote(summary.report)))
    return fields


def _show_selection(
    writer: ConsoleWriter, result: TuneSummary | CompareSummary, summary: CommandSummary
) -> None:
    writer.print_table(*summary_text.tabulate_leaderboard(result))
    writer.print_fields(*summary_text.describe_failures(result.failures))
    if isinstance(result, FitSummary) and result.ensemble_kind != "single":
        writer.print_table(*summary_text.tabulate_members(result))
    writer.print_fields(*summary_text.describe_selection(result, summary.setup))
    if isinstance(result, FitSummary):
        warnings = summary_text.get_other_warnings(result, summary.setup)
        writer.print_fields(*importance_text.describe_top_features(result, summary.setup))
        writer.print_fields(*(ReportField("Warning", warning) for warning in warnings))
        writer.print_heading("To predict new rows:")
        writer.print_code(summary_text.format_predict_command(summary.run, summary.setup))
    else:
        writer.print_code(result.code)


def _show_diagnosis(writer: ConsoleWriter, result: DiagnoseSummary) -> None:
    for section in summary_text.describe_studies(result):
        writer.print_heading(section.question)
        writer.print_table(*section.table)
        writer.print_fields(*summary_text.describe_failures(section.failures))
        writer.print_text(section.conclusion)
    writer.print_fields(*summary_text.describe_skipped(result))
