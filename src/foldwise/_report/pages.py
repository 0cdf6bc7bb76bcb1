"""Renders a summary as one self-contained HTML file without scripts."""

from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from foldwise._report import importance_text, profile_text, summary_text
from foldwise._report.figures import FigureSet
from foldwise._report.profiles import MAX_HISTOGRAMS, ColumnProfile, ExploreSummary
from foldwise._report.sparklines import build_sparklines
from foldwise._report.summary import (
    CommandSummary,
    ComparedModel,
    CompareSummary,
    DiagnoseSummary,
    FitSummary,
    RankedCandidate,
    RunSetup,
    TuneSummary,
)
from foldwise._report.threshold_table import tabulate_thresholds
from foldwise._utils import formatting


def render_report(
    summary: CommandSummary, figure_set: FigureSet, profiles: Sequence[ColumnProfile] = ()
) -> str:
    result, setup = summary.result, summary.setup
    context = {"summary": summary, "setup": setup, "result": result, "figure_set": figure_set}
    if isinstance(result, DiagnoseSummary):
        return _render_template("diagnosis.html", data=setup.data, **context)
    return _render_template(
        "selection.html",
        data=setup.data,
        warnings=_collect_warnings(result, setup),
        associations=profile_text.tabulate_significant(profiles),
        importance_text=importance_text,
        best_row=_find_best_row(result),
        is_search=isinstance(result, TuneSummary),
        is_fitted=isinstance(result, FitSummary),
        tabulate_thresholds=tabulate_thresholds,
        **context,
    )


def render_exploration(summary: ExploreSummary, figure_set: FigureSet) -> str:
    return _render_template(
        "explore.html",
        summary=summary,
        data=summary.data,
        figure_set=figure_set,
        columns=summary.columns[:MAX_HISTOGRAMS],
        profile_text=profile_text,
        build_sparklines=build_sparklines,
    )


def _render_template(template: str, **context: Any) -> str:
    return _get_environment().get_template(template).render(context)


def _find_best_row(result: TuneSummary | CompareSummary) -> int | None:
    rows: Sequence[RankedCandidate | ComparedModel] = result.ranking
    return next((index for index, row in enumerate(rows) if row.model == result.best.model), None)


def _collect_warnings(result: TuneSummary | CompareSummary, setup: RunSetup) -> list[str]:
    warnings = (
        summary_text.get_other_warnings(result, setup) if isinstance(result, FitSummary) else []
    )
    if isinstance(result, TuneSummary) and (
        timeout_warning := summary_text.get_timeout_warning(result)
    ):
        warnings.append(timeout_warning)
    if n_failed := sum(failure.count for failure in result.failures):
        warnings.append(
            f"{formatting.format_count(n_failed, 'candidate')} failed; the causes are below."
        )
    return list(dict.fromkeys([*warnings, *setup.notes]))


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_escape_value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"summary_text": summary_text, "formatting": formatting}
    environment.filters["file_name"] = lambda data: PurePath(data.partition("?")[0]).name
    return environment


def _escape_value(value: object) -> object:
    """Escape characters that reorder or hide text, which HTML escaping leaves unchanged."""
    return value if isinstance(value, Markup) else formatting.escape_unprintable(str(value))
