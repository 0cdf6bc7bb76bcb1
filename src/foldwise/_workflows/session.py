"""Setup, time allocation and output shared by the commands that fit models."""

import shlex
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import pandas as pd
from joblib import effective_n_jobs

from foldwise._engine.runners.subprocess_runner import prestart_workers
from foldwise._report import figures, terminal
from foldwise._report.charts import make_report_charts
from foldwise._report.file_names import PREDICTIONS_FILE, ROC_SCORES, SUMMARY_FILE, OutputFiles
from foldwise._report.pages import render_report
from foldwise._report.profiles import ColumnProfile
from foldwise._report.provenance import format_command_line, get_versions
from foldwise._report.summary import CommandSummary, RunSetup
from foldwise._utils.formatting import escape_unprintable
from foldwise._workflows.common import EngineOptionsGetter, add_identifiers, summarize_setup
from foldwise._workflows.exploration import ColumnProfiler
from foldwise._workflows.inputs import load_context
from foldwise._workflows.options import CommandRequest, RunOptions
from foldwise._workflows.page_writer import serialize_summary, write_page
from foldwise._workflows.parsing import make_option_error, parse_duration, parse_size
from foldwise._workflows.run_directory import RunDirectory
from foldwise._workflows.status import RunRecord
from foldwise._workflows.timing import compute_timeouts, limit_reading_time
from foldwise.catalogue._families import always_terminates
from foldwise.errors import InputError
from foldwise.evaluation._table_context import TableContext, estimate_fit_timeout

Workflow = Callable[[EngineOptionsGetter], tuple[Any, OutputFiles]]

# Reserved from --time for the holdout fit, which may have to start a new worker.
_HOLDOUT_SECONDS, _HOLDOUT_FRACTION = 3.0, 0.1
_SMALL_TABLE_CELLS = 100_000
_MAX_INITIAL_WORKERS = 4  # The engine starts more on demand.
_MAX_PROFILE_CELLS = 500_000


@dataclass(frozen=True)
class CommandSession:
    command: str
    table_context: TableContext
    setup: RunSetup
    run_directory: RunDirectory
    request: CommandRequest
    limits: Mapping[str, Any]
    deadline: float | None  # of the evaluation

    @classmethod
    def from_request(
        cls,
        command: str,
        request: CommandRequest,
        run_key: str,
        models: Sequence[str] = (),
        notes: Sequence[str] = (),
        load_data: Callable[[RunDirectory], tuple[TableContext, int]] | None = None,
    ) -> CommandSession:
        """Validate the options and load the table.

        `models` names all models to fit, if already known. `notes` are appended to the table's
        notes. `load_data` replaces `load_context`.
        """
        options = request.run
        limits, (read_timeout, timeout) = _parse_limits(options), compute_timeouts(options)
        run_directory = RunDirectory.from_options(options.out, command, request.data, run_key)
        if limits.get("fit_timeout", not always_terminates(models)) and options.scheduler is None:
            # Fits with a timeout run in workers, which can start while the table is loading.
            prestart_workers(min(effective_n_jobs(options.jobs), _MAX_INITIAL_WORKERS))
        with limit_reading_time(read_timeout):
            context, n_rows_read = load_data(run_directory) if load_data else load_context(request)
        limits.setdefault("fit_timeout", _get_default_fit_timeout(context, models))
        setup = summarize_setup(request.data, context, n_rows_read, notes)
        deadline = None if timeout is None else request.invocation.start_time + timeout
        return cls(command, context, setup, run_directory, request, limits, deadline)

    def get_engine_options(self, fraction: float = 1.0, *, final: bool = False) -> dict[str, Any]:
        """Return engine keyword arguments that allow `fraction` of the remaining time.

        `final` evaluations of the best model get a minimum duration, even after the deadline.
        """
        time_limit = None
        if self.deadline is not None:
            time_limit = self.deadline - monotonic()
            if final:
                total_seconds = self.deadline - self.request.invocation.start_time
                time_limit = max(time_limit, _HOLDOUT_SECONDS + _HOLDOUT_FRACTION * total_seconds)
            elif time_limit <= 0:
                raise TimeoutError
            elif self.table_context.holdout_split:
                time_limit -= min(_HOLDOUT_SECONDS + _HOLDOUT_FRACTION * time_limit, time_limit / 2)
            time_limit *= fraction
        checkpoint = self.run_directory.checkpoint
        return {**self.limits, "exact": False, "time_limit": time_limit, "checkpoint": checkpoint}

    def run_workflow(
        self, description: str, workflow: Workflow, families: Mapping[str, Any] | None = None
    ) -> None:
        """Run `workflow`, write its output files, and then print the summary."""
        options, (start_time, arguments) = self.request.run, self.request.invocation
        with self._track_run(description, families):
            render_page = partial(render_report, profiles=self._profile_columns())
            with figures.preload_matplotlib(not options.no_plots):
                result, outputs = workflow(self.get_engine_options)
            elapsed_seconds = round(monotonic() - start_time, 2)
            summary = CommandSummary(
                *(self.command, self.setup, result, str(self.run_directory.path), elapsed_seconds),
                command_line=format_command_line(arguments),
                versions=get_versions(),
            )
            self.back_up_results()
            files = {name: content for name, content in outputs.items() if name != ROC_SCORES}
            if isinstance(predictions := files.get(PREDICTIONS_FILE), pd.DataFrame):
                files[PREDICTIONS_FILE] = add_identifiers(predictions, self.table_context.problem)
            self.run_directory.replace_outputs({**files, SUMMARY_FILE: serialize_summary(summary)})
            charts = None if options.no_plots else partial(make_report_charts, summary, outputs)
            summary = write_page(summary, render_page, charts, self.run_directory, start_time)
        if options.as_json:
            print(serialize_summary(summary), end="")
        else:
            terminal.show_summary(summary)

    def back_up_results(self) -> None:
        """Back up another command's results. Call this before writing results."""
        command_line = format_command_line(self.request.invocation.arguments)
        if backup_path := self.run_directory.back_up_results(command_line):
            _print_hint(f"The previous results are in {escape_unprintable(str(backup_path))}.")

    def _profile_columns(self) -> list[ColumnProfile]:
        """Rank the columns by association with the target while the workers start."""
        if self.command != "diagnose":
            with figures.report_errors("", lambda _: None):  # Profiles are optional.
                problem, seed = self.table_context.problem, self.table_context.seed
                profiler = ColumnProfiler.from_problem(problem, seed, _MAX_PROFILE_CELLS)
                return profiler.profile_columns()
        return []

    @contextmanager
    def _track_run(self, description: str, families: Mapping[str, Any] | None) -> Iterator[None]:
        """Record the run's state, print the setup, and explain how to resume if interrupted."""
        record = RunRecord.from_setup(self.command, self.setup, self.table_context, families)
        record.save(self.run_directory)
        run_path = escape_unprintable(shlex.quote(str(self.run_directory.path)))
        try:
            if not self.request.run.as_json:
                terminal.show_setup(self.setup)
            _print_hint(f"{description}. To monitor progress: foldwise status {run_path}")
            yield
        except BaseException as error:
            with suppress(InputError):
                record.save(self.run_directory, "stopped")
            if isinstance(error, KeyboardInterrupt):
                print(f"Stopped. Repeat the command to resume from {run_path}.", file=sys.stderr)
            if isinstance(error, TimeoutError) and self.deadline is not None:
                raise InputError(
                    f"--time {self.request.run.time} expired before any result. Repeat the "
                    "command to resume, increase --time, or use fewer folds (--cv 5) or --sample."
                ) from error
            raise
        record.save(self.run_directory, "finished")


def _print_hint(message: str) -> None:
    if sys.stderr.isatty():
        print(message, file=sys.stderr)


def _get_default_fit_timeout(table_context: TableContext, models: Sequence[str]) -> float | None:
    """Return None if starting workers for a timeout could take longer than the fits."""
    problem = table_context.problem
    is_small = len(problem.y) * len(problem.schema.features) <= _SMALL_TABLE_CELLS
    return None if is_small and always_terminates(models) else estimate_fit_timeout(problem)


def _parse_limits(options: RunOptions) -> dict[str, Any]:
    if options.jobs == 0:
        raise make_option_error("--jobs", 0, "a number of cores, or -1 for all")
    limits: dict[str, Any] = {"n_jobs": options.jobs, "scheduler": options.scheduler}
    if options.memory_limit is not None:
        limits["memory_limit"] = parse_size(options.memory_limit, "--memory-limit")
    if (timeout := options.fit_timeout) is not None:
        limits["fit_timeout"] = (
            None if timeout == "off" else parse_duration(timeout, "--fit-timeout")
        )
    return limits
