"""The workflow of `foldwise explore`: profiles the columns on a sample of bounded size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from foldwise._report import associations, binning, terminal
from foldwise._report.associations import AssociationTarget
from foldwise._report.binning import BinnedColumn
from foldwise._report.column_charts import make_exploration_charts
from foldwise._report.file_names import EXPLORE_JSON
from foldwise._report.pages import render_exploration
from foldwise._report.profiles import MAX_HISTOGRAMS, ColumnProfile, ExploreSummary
from foldwise._report.provenance import format_command_line, get_versions
from foldwise._utils.messages import get_cli_text
from foldwise._utils.urls import redact_url
from foldwise._workflows.inputs import load_problem
from foldwise._workflows.options import (
    ExploreOptions,
    FileOptions,
    Invocation,
    ScoringOptions,
    TableOptions,
)
from foldwise._workflows.page_writer import serialize_summary, write_page
from foldwise._workflows.run_directory import RunDirectory
from foldwise._workflows.run_key import make_explore_key
from foldwise.tables import Column, Problem

_MAX_CELLS, _MAX_ROWS, _MIN_ROWS = 5_000_000, 50_000, 1000
_MAX_TEXT_COLUMNS = 10  # whose association is measured
_ALPHA = 0.05


def run_explore(
    invocation: Invocation,
    data: str,
    table: TableOptions,
    options: ExploreOptions,
    file: FileOptions,
) -> None:
    run_key = make_explore_key(table, options.seed, file)
    scoring = ScoringOptions(seed=options.seed)
    run_directory = RunDirectory.from_options(options.out, "explore", data, run_key)
    problem, n_rows = load_problem(data, table, scoring, file, splits=False)
    profiler = ColumnProfiler.from_problem(problem, options.seed)
    summary = profiler.build_summary(data, n_rows, str(run_directory.path), invocation.arguments)
    # Write the JSON first: it identifies the directory as foldwise's.
    run_directory.write_files({EXPLORE_JSON: serialize_summary(summary)})
    make_charts = partial(make_exploration_charts, summary, profiler.features, profiler.problem.y)
    charts = None if options.no_plots else make_charts
    summary = write_page(summary, render_exploration, charts, run_directory, invocation.start_time)
    if options.as_json:
        print(serialize_summary(summary), end="")
    else:
        terminal.show_exploration(summary)


@dataclass(frozen=True)
class ColumnProfiler:
    """Profiles columns on `problem`, a shuffled sample of rows."""

    problem: Problem
    seed: int

    @classmethod
    def from_problem(
        cls, problem: Problem, seed: int, max_cells: int | None = None
    ) -> ColumnProfiler:
        n_rows = np.clip(
            (max_cells or _MAX_CELLS) // len(problem.schema.features), _MIN_ROWS, _MAX_ROWS
        )
        rows = np.random.default_rng(seed).permutation(len(problem.y))[:n_rows]
        return cls(problem.take(rows), seed)

    @property
    def is_classification(self) -> bool:
        return self.problem.task == "classification"

    @cached_property
    def features(self) -> pd.DataFrame:
        names = [column.name for column in self.problem.schema.features]
        return pd.DataFrame(self.problem.X, columns=names, copy=False)

    @cached_property
    def target_bins(self) -> BinnedColumn:
        return binning.bin_target(self.problem.y, self.is_classification)

    def build_summary(
        self, data: str, n_rows: int, run: str, arguments: Sequence[str]
    ) -> ExploreSummary:
        """`n_rows` is the row count of the full table, where missing values were counted."""
        return ExploreSummary(
            command="explore",
            data=redact_url(data),
            target=self.problem.target,
            task=self.problem.task,
            task_reason=get_cli_text(self.problem.reason),
            n_rows=n_rows,
            n_sampled=len(self.problem.y),
            seed=self.seed,
            target_description=self.target_bins.description,
            bands=self.target_bins.names,
            columns=self.profile_columns(),
            notes=list(map(get_cli_text, self.problem.notes)),
            run=run,
            command_line=format_command_line(arguments),
            versions=get_versions(),
        )

    def profile_columns(self) -> list[ColumnProfile]:
        """Return a profile of every column, by descending strength."""
        profiles = sorted(
            map(self._profile_column, self.problem.roles),
            key=lambda profile: (
                not profile.beyond_chance,
                not profile.used,
                -(profile.strength or 0),
            ),
        )
        profiles[MAX_HISTOGRAMS:] = [replace(p, spread=None) for p in profiles[MAX_HISTOGRAMS:]]
        return profiles

    def _profile_column(self, column: Column) -> ColumnProfile:
        profile = ColumnProfile(
            column.name,
            column.role,
            get_cli_text(column.reason),
            column.used,
            column.n_missing,
            column.n_distinct,
        )
        if not column.used:
            return profile
        binned, association = self._analyze_column(column, self.features[column.name])
        profile = replace(profile, spread=binned.cross_tabulate(self.target_bins))
        if association is None:
            return profile
        is_significant = association.p_value * self.features.shape[1] < _ALPHA
        return replace(profile, strength=association.strength, beyond_chance=is_significant)

    def _analyze_column(
        self, column: Column, values: pd.Series
    ) -> tuple[BinnedColumn, associations.Association | None]:
        if column.role == "text":
            return _bin_lengths(values), self._measure_text_association(column, values)
        if column.role == "category":
            groups = associations.group_by_category(values)
            return binning.bin_categories(values), self._target.measure_association(groups)
        is_date = column.role == "date"
        numbers = _to_epoch_seconds(values) if is_date else values.to_numpy(float)
        binned = binning.bin_dates(numbers) if is_date else binning.bin_numbers(numbers)
        return binned, self._target.measure_association(associations.group_by_quantile(numbers))

    def _measure_text_association(
        self, column: Column, texts: pd.Series
    ) -> associations.Association | None:
        if column not in self._analyzed_text_columns:
            return None
        return associations.measure_text_association(texts, self._target, column.unspaced)

    @cached_property
    def _target(self) -> AssociationTarget:
        return AssociationTarget.from_values(self.problem.y, self.is_classification)

    @cached_property
    def _analyzed_text_columns(self) -> Sequence[Column]:
        return self.problem.schema.get_features("text")[:_MAX_TEXT_COLUMNS]


def _to_epoch_seconds(dates: pd.Series) -> np.ndarray:
    return np.asarray((dates.to_numpy("M8[ms]") - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _bin_lengths(texts: pd.Series) -> BinnedColumn:
    binned = binning.bin_numbers(texts.str.len().where(texts != "").to_numpy(float))
    return binned._replace(description=f"length in characters: {binned.description}")
