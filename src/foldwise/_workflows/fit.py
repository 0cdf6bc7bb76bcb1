"""The workflow of `foldwise fit`: builds the evaluation context and runs AutoML."""

from dataclasses import dataclass, replace
from functools import partial
from time import monotonic
from typing import Any

import pandas as pd

from foldwise._metrics.costs import MEAN_COST, ErrorCosts
from foldwise._metrics.scorer import ScorerSpec
from foldwise._report.file_names import OutputFiles
from foldwise._report.summary import FitSummary
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.common import EngineOptionsGetter
from foldwise._workflows.fit_summary import summarize_fit
from foldwise._workflows.inputs import load_problem
from foldwise._workflows.model_files import save_model_files
from foldwise._workflows.options import CommandRequest, FitOptions, FitScoringOptions
from foldwise._workflows.parsing import parse_costs, parse_duration, parse_names
from foldwise._workflows.run_directory import RunDirectory
from foldwise._workflows.run_key import make_fit_key
from foldwise._workflows.session import CommandSession
from foldwise.auto._estimators import AutoClassifier, AutoRegressor
from foldwise.auto._inputs import TrainingData
from foldwise.auto._settings import AutoMLSettings
from foldwise.auto._splits import choose_default_splits, resolve_split_time_limit
from foldwise.catalogue._preprocessing import PREPROCESSING
from foldwise.errors import InputError
from foldwise.evaluation._cv_schemes import ResolvedCV, parse_cv_scheme
from foldwise.evaluation._named_metrics import parse_class_label, resolve_metric
from foldwise.evaluation._table_context import TableContext
from foldwise.tables import Problem

# Time to predict a holdout row with a large ensemble, and to write a cell of predictions.csv.
_SECONDS_PER_HOLDOUT_ROW, _SECONDS_PER_CELL = 5e-5, 1e-6
_MAX_OUTPUT_FRACTION = 0.25  # of --time
_IMPORTANCE_FRACTION, _MAX_IMPORTANCE_SECONDS = 0.07, 15.0


def run_fit(request: CommandRequest, options: FitOptions) -> None:
    scoring = request.scoring
    assert isinstance(scoring, FitScoringOptions)
    # Date features are always extracted, so those steps are not passed to `include`.
    date_steps = [name for name, step in PREPROCESSING.items() if step.stage == "dates"]
    steps = [name for name in parse_names(request.features.prepare) if name not in date_steps]
    automl_params: dict[str, Any] = {
        "time_limit": parse_duration(str(request.run.time), "--time"),
        "max_evals": options.trials,
        "include": [*parse_names(options.model), *steps] or None,
        "exclude": parse_names(options.exclude) or None,
        "strategy": options.strategy,
        "meta_learning": not options.no_meta_learning,
        "ensemble_size": options.ensemble_size,
    }
    notes = AutoMLSettings(scoring.seed, **automl_params).notes  # Also validates them.
    costs = ErrorCosts(**parse_costs(scoring.cost)) if scoring.cost else None
    workflow = _FitWorkflow(request, automl_params, costs)
    run_key = make_fit_key(request, automl_params)
    session = CommandSession.from_request(
        "fit", request, run_key, notes=notes, load_data=workflow.load_context
    )
    description = f"Fitting for {automl_params['time_limit']:g} s"
    session.run_workflow(description, partial(workflow.fit_and_save, session))


@dataclass(frozen=True)
class _FitWorkflow:
    """`automl_params` holds the estimator parameters that are independent of the table."""

    request: CommandRequest
    automl_params: dict[str, Any]
    costs: ErrorCosts | None

    def load_context(self, run_directory: RunDirectory) -> tuple[TableContext, int]:
        request, scoring = self.request, self.request.scoring
        scheme = None if scoring.cv is None else parse_cv_scheme(scoring.cv)
        full_problem, n_rows_read = load_problem(
            request.data, request.features, scoring, request.file
        )
        metric, seed, gap = self._resolve_metric(full_problem), scoring.seed, scoring.gap

        def choose_splits(problem: Problem) -> ResolvedCV:
            checkpoint = run_directory.checkpoint if run_directory.checkpoint.exists() else None
            time_limit = resolve_split_time_limit(
                problem, self.automl_params["time_limit"], checkpoint
            )
            return choose_default_splits(problem, time_limit, seed, gap)

        options: Any = {"seed": seed, "gap": gap, "holdout": scoring.holdout}
        context = TableContext.from_problem(
            full_problem, metric, scheme, choose_splits=choose_splits, **options
        )
        return context, n_rows_read

    def _resolve_metric(self, problem: Problem) -> ScorerSpec:
        metric_name, positive = self.request.scoring.metric, self._resolve_positive_class(problem)
        is_cost = (metric_name or "").lower().replace("-", "_") in ("cost", MEAN_COST)
        if self.costs is not None and (is_cost or metric_name is None):
            return self.costs.build_metric(positive)
        if is_cost:
            raise InputError(
                f"--metric {metric_name} requires costs, such as --cost miss=5,false-alarm=1."
            )
        metric = resolve_metric(problem, metric_name)
        if metric.positive is None:
            return replace(metric, positive=positive)
        return resolve_metric(problem, metric_name, str(positive))

    def _resolve_positive_class(self, problem: Problem) -> Any:
        label, n_classes = self.request.scoring.positive, _count_classes(problem)
        if self.costs is not None and n_classes != 2:
            description = f"{n_classes:,} classes" if n_classes else "a regression target"
            raise InputError(
                f"--cost requires two classes, got {description}. Omit it, or change --target."
            )
        if label is None:
            return resolve_metric(problem, "f1").positive if n_classes == 2 else None
        if not n_classes:
            raise InputError(
                f"--positive {label} requires classification. Omit it, or pass --task."
            )
        return parse_class_label(problem.y, label)

    def fit_and_save(
        self, session: CommandSession, _: EngineOptionsGetter
    ) -> tuple[FitSummary, OutputFiles]:
        table_context, problem = session.table_context, session.table_context.problem
        if self.request.scoring.cv is None:  # Record the time limit that determined the splits.
            resolve_split_time_limit(
                problem, self.automl_params["time_limit"], session.run_directory.checkpoint
            )
        limits = dict(session.limits)
        if self.request.run.fit_timeout is None:  # AutoML derives it from `time_limit`.
            limits["fit_timeout"] = None
        estimator_class = AutoClassifier if problem.task == "classification" else AutoRegressor
        model = estimator_class(**self.automl_params, **table_context.cv_kwargs, **limits)
        model.set_params(
            checkpoint=session.run_directory.checkpoint, random_state=table_context.seed
        )
        costs = self.costs and self.costs.get_class_costs(problem.y, table_context.metric.positive)
        # `time_limit` itself is not reduced, since the candidates, and thus resuming, depend on it.
        time_limit, seconds_left = self.automl_params["time_limit"], self._get_seconds_left(session)
        importance_seconds = min(_IMPORTANCE_FRACTION * time_limit, _MAX_IMPORTANCE_SECONDS)
        model.fit_training(
            TrainingData.from_problem(problem),
            costs,
            elapsed_seconds=time_limit - max(seconds_left - importance_seconds, 0.0),
        )
        # A late search still leaves part of the reserved time, so that several folds are used.
        model._resolve_importance(max(self._get_seconds_left(session), importance_seconds / 3))
        model.notes_ = tuple(
            map(get_cli_text, model.notes_)
        )  # They are about this command's flags.
        if _count_classes(problem) == 2:
            model.positive_class_ = table_context.metric.positive
        result, outputs = summarize_fit(model, table_context, self.costs, session.run_directory)
        group = self.request.scoring.group
        session.back_up_results()
        return save_model_files(model, result, session.run_directory, problem, group), outputs

    def _get_seconds_left(self, session: CommandSession) -> float:
        """Return the remaining seconds of --time, less those reserved for the outputs."""
        assert session.deadline is not None
        time_limit: float = self.automl_params["time_limit"]
        problem, scheme = session.table_context.problem, session.table_context.splits.scheme
        n_predictions = len(problem.y) * (scheme.test_size or scheme.n_repeats)
        write_seconds = _SECONDS_PER_CELL * n_predictions * (4 + _count_classes(problem))
        output_seconds = write_seconds + _SECONDS_PER_HOLDOUT_ROW * session.setup.n_held_out
        reserved_seconds = min(output_seconds, _MAX_OUTPUT_FRACTION * time_limit)
        return session.deadline - monotonic() - reserved_seconds


def _count_classes(problem: Problem) -> int:
    return len(pd.unique(problem.y)) if problem.task == "classification" else 0
