"""The workflow of `foldwise diagnose`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit

from foldwise._report.file_names import STUDY_FILES, OutputFiles
from foldwise._report.summary import (
    DiagnoseSummary,
    FoldsStudySummary,
    RankingStudySummary,
    RepeatsStudySummary,
)
from foldwise._utils.messages import get_cli_text
from foldwise._workflows.common import EngineOptionsGetter, group_failures
from foldwise._workflows.options import CommandRequest, DiagnoseOptions
from foldwise._workflows.parsing import make_option_error, parse_names
from foldwise._workflows.run_key import make_diagnose_key
from foldwise._workflows.session import CommandSession
from foldwise.errors import InputError
from foldwise.evaluation._cv_schemes import get_max_folds
from foldwise.evaluation._table_context import TableContext
from foldwise.evaluation._table_models import build_untuned_models
from foldwise.evaluation._timestamp_split import TimestampFolds
from foldwise.evaluation.studies import harness_correlation, k_sensitivity, repeat_sensitivity

# Approximate relative costs, used to divide the time limit.
_STUDY_COSTS = {"folds": 2, "repeats": 1, "ranking": 4}
_LINEAR_MODELS = {"classification": "logistic", "regression": "ridge"}
_DEFAULT_N_FOLDS = 10
# Fit time is cubic in the row count, and leave-one-out fits once per row.
_MAX_GAUSSIAN_PROCESS_ROWS = 300


def run_diagnose(request: CommandRequest, options: DiagnoseOptions) -> None:
    studies, names = parse_names(options.study), parse_names(options.model)
    # The ranking study may add the default suite. The others fit one model, linear by default.
    fitted_names = [] if "ranking" in studies or not studies else names or ["ridge"]
    run_key, steps = make_diagnose_key(request, options), parse_names(request.features.prepare)
    session = CommandSession.from_request("diagnose", request, run_key, fitted_names)
    runner = StudyRunner.from_names(session.table_context, studies, names, steps)
    session.run_workflow(f"Running studies: {', '.join(runner.studies)}", runner.run_studies)


@dataclass(frozen=True)
class StudyRunner:
    """The studies to run, the model for single-model studies, and the models to rank."""

    table_context: TableContext
    studies: Sequence[str]
    model_name: str
    model: Any
    ranked_models: Mapping[str, Any]

    @classmethod
    def from_names(
        cls,
        table_context: TableContext,
        studies: Sequence[str],
        models: Sequence[str],
        preprocessing: Sequence[str],
    ) -> StudyRunner:
        if unknown := [study for study in studies if study not in _STUDY_COSTS]:
            raise make_option_error("--study", unknown[0], f"one of {', '.join(_STUDY_COSTS)}")
        is_time_ordered = table_context.problem.order is not None
        if is_time_ordered and "repeats" in studies:
            raise InputError("--study repeats cannot shuffle time-ordered rows. Omit that study.")
        studies = studies or [
            study for study in _STUDY_COSTS if not (is_time_ordered and study == "repeats")
        ]
        ranked_models = build_untuned_models(
            table_context, models or [_LINEAR_MODELS[table_context.problem.task]], preprocessing
        )
        name, model = next(iter(ranked_models.items()))
        if len(ranked_models) < 3:
            ranked_models = build_untuned_models(table_context, [], preprocessing)
            if len(table_context.problem.y) > _MAX_GAUSSIAN_PROCESS_ROWS:
                ranked_models.pop("gaussian-process", None)
        return cls(table_context, studies, name, model, ranked_models)

    def run_studies(self, get_options: EngineOptionsGetter) -> tuple[DiagnoseSummary, OutputFiles]:
        """Run each study. One that fails or times out is skipped, unless all do."""
        runners = {
            "folds": self._run_folds_study,
            "repeats": self._run_repeats_study,
            "ranking": self._run_ranking_study,
        }
        problem, scoring = self.table_context.problem, self.table_context.metric.scoring
        kwargs = {"X": problem.X, "y": problem.y, "groups": problem.groups, "scoring": scoring}
        results: dict[str, Any] = {}
        errors: dict[str, Exception] = {}
        for index, study in enumerate(self.studies):
            remaining_cost = sum(_STUDY_COSTS[name] for name in self.studies[index:])
            fraction = _STUDY_COSTS[study] / remaining_cost
            try:
                results[study] = runners[study](kwargs | get_options(fraction))
            except (TimeoutError, InputError) as error:
                errors[study] = error
        if not results:
            raise next(iter(errors.values()))
        skipped = {
            study: "--time expired" if isinstance(error, TimeoutError) else get_cli_text(error)
            for study, error in errors.items()
        }
        outputs = {
            STUDY_FILES[study]: pd.DataFrame(result.table) for study, result in results.items()
        }
        return DiagnoseSummary(self.model_name, skipped, *map(results.get, _STUDY_COSTS)), outputs

    def _run_folds_study(self, kwargs: dict[str, Any]) -> FoldsStudySummary:
        table_context, sign = self.table_context, self.table_context.metric.sign
        cv: Any
        if isinstance(folds := table_context.splits.cv, TimestampFolds):
            cv = replace(folds.splitter, test_size=None)
            timestamp_count = table_context.constraints.count_timestamps(table_context.n_samples)
            if timestamp_count < (min_count := 3 * (cv.gap + 1)):
                raise InputError(
                    f"--study folds requires {min_count:,} distinct timestamps with a gap of "
                    f"{cv.gap:,}, got {timestamp_count:,}."
                )
        elif table_context.problem.order is not None:
            cv = TimeSeriesSplit(gap=table_context.constraints.gap)
        else:
            splitter_class = (
                StratifiedKFold if table_context.problem.task == "classification" else KFold
            )
            cv = splitter_class(shuffle=True, random_state=table_context.seed)
        result = k_sensitivity(self.model, cv=cv, **kwargs)
        table = sign * result.table
        table[["min", "max"]] = table[["min", "max"][::sign]].to_numpy()
        rows = table.reset_index().to_dict("records")
        return FoldsStudySummary(
            result.enough, sign * result.ideal, result.ideal_name, result.tolerance, rows
        )

    def _run_repeats_study(self, kwargs: dict[str, Any]) -> RepeatsStudySummary:
        table_context, scheme = self.table_context, self.table_context.splits.scheme
        default_k = min(_DEFAULT_N_FOLDS, get_max_folds(table_context.problem)[0])
        k = scheme.n_folds if scheme.kind == "folds" else default_k
        stratify = table_context.problem.task == "classification"
        result = repeat_sensitivity(
            self.model, k=k, stratify=stratify, random_state=table_context.seed, **kwargs
        )
        table = result.table.assign(mean=table_context.metric.sign * result.table["mean"])
        return RepeatsStudySummary(
            result.enough, k, result.sampling_error, table.reset_index().to_dict("records")
        )

    def _run_ranking_study(self, kwargs: dict[str, Any]) -> RankingStudySummary:
        table_context = self.table_context
        result = harness_correlation(self.ranked_models, cv=table_context.splits.cv, **kwargs)
        table = table_context.metric.sign * result.table.dropna().sort_values(
            "ideal", ascending=False
        )
        return RankingStudySummary(
            result.pearson,
            result.spearman,
            result.ideal_name,
            repr(replace(result, metric=table_context.metric.name)),
            table.reset_index().to_dict("records"),
            group_failures(result.failures.items()),
        )
