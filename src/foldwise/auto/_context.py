"""The state that is fixed before the first fit of an AutoML run: data, splits and scorer."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from time import monotonic
from typing import Any

import numpy as np
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline

from foldwise._engine.evaluator import Evaluator
from foldwise._engine.indexing import Split
from foldwise._engine.job import Controls
from foldwise._metrics.scorer import ScorerSpec
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise.auto._candidate_spec import CandidateSpec
from foldwise.auto._encoding import EncodedTable, encode_table
from foldwise.auto._losses import EnsembleLoss, make_clipping_scorer, resolve_scorer
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto._results import BASELINE
from foldwise.auto._settings import AutoMLSettings
from foldwise.auto._splits import (
    MAX_TRAIN_CELLS,
    choose_default_splits,
    drop_single_class_splits,
    resolve_split_time_limit,
)
from foldwise.auto._standalone.early_stopping import EarlyStoppingEstimator
from foldwise.evaluation._context import EvaluationContext
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._splitters import (
    ConstrainedSplitter,
    count_folds,
    is_predefined,
    materialize_cv,
)
from foldwise.tables import Problem

SOFT_OUTPUTS = ("predict_proba", "decision_function", "predict")

_OPTIONAL_FIT_PARAMS = frozenset({"groups"})
_MAX_CANDIDATE_FRACTION = 0.2  # of time_limit
# With this many rows per class, no shuffled split is single-class.
_MIN_SAFE_CLASS_COUNT = 20


def uses_early_stopping(model: Any) -> bool:
    return isinstance(model, EarlyStoppingEstimator)


def _keep_all(_: Any) -> bool:
    return True


class _NoShortcuts(SklearnAdapter):
    """Disables shortcuts for in-process fits, where compilation cannot be interrupted."""

    def get_shortcuts(self, kind: str) -> tuple[()]:
        return ()


@dataclass(frozen=True, kw_only=True)
class AutoMLContext(EvaluationContext):
    """A context whose `X` is the encoded matrix, and whose `metric` is adapted to `cv`."""

    settings: AutoMLSettings
    encoded: EncodedTable
    cv: Any
    loss: EnsembleLoss
    builder: PipelineBuilder

    @classmethod
    def from_problem(
        cls, problem: Problem, weights: np.ndarray | None, settings: AutoMLSettings
    ) -> AutoMLContext:
        for family in settings.custom_families.values():
            family.check_task(problem.task)
        encoded, classify = encode_table(problem, settings.seed), problem.task == "classification"
        X, y = encoded.matrix, problem.y.astype(str) if problem.y.dtype == object else problem.y
        cv = settings.make_seeded_cv(materialize_cv(settings.cv), classify)
        if cv is None:
            seconds = resolve_split_time_limit(
                problem, settings.time_limit, settings.limits.checkpoint
            )
            cv = choose_default_splits(problem, seconds, settings.seed).cv
        scorer = resolve_scorer(problem, settings.scoring)
        loss, scorer = EnsembleLoss.from_scorer(scorer, y, weights), make_clipping_scorer(scorer)
        data = EvaluationContext.from_data(X, y, problem.groups, scorer, cv)
        cv, groups, gap = data.adapt_cv(cv), data.constraints.groups, data.constraints.gap
        split_constraint = "time" if gap is not None else None if groups is None else "groups"
        if data.constraints.has_recurring_groups:  # The last rows would include every group.
            split_constraint = "groups"
        has_rare_class = classify and encoded.layout.min_class_count < _MIN_SAFE_CLASS_COUNT
        if has_rare_class or (classify and split_constraint):
            valid_cv = drop_single_class_splits(cv, X, y)
            cv = cv if valid_cv is cv else data.adapt_cv(valid_cv)
        # The weights go to fits and the scorer, and the groups to fits with an inner split.
        params = {"model__sample_weight": weights, "model__groups": groups}
        fit_params = {name: value for name, value in params.items() if value is not None}
        score_params = {} if weights is None else {"sample_weight": weights}
        scorer = replace(data.adapt_metric(cv), params=score_params)
        data = replace(data, metric=scorer, fit_params=fit_params)
        n_rounds = max(cv.get_n_splits(X, y) / settings.n_cores, 0.6)
        builder = PipelineBuilder(
            encoded.layout,
            settings.allowed,
            settings.seed,
            needs_probabilities=scorer.methods in ((), ("predict_proba",)),
            absolute=loss.kind == "absolute",
            weighted=weights is not None,
            split_constraint=split_constraint,
            max_fit_seconds=settings.time_limit
            and round(_MAX_CANDIDATE_FRACTION * settings.time_limit / n_rounds, 2),
            required_steps=settings.required_steps + ("log-target",) * (loss.kind == "relative"),
            custom_families=settings.custom_families,
        )
        return cls(
            **vars(data), settings=settings, encoded=encoded, cv=cv, loss=loss, builder=builder
        )

    def build_pipeline(self, spec: CandidateSpec, max_seconds: float = np.inf) -> Pipeline:
        """Build the pipeline of `spec`. An early-stopped fit is limited to `max_seconds`."""
        if spec.family == BASELINE:
            return Pipeline([("model", self.metric.make_baseline())])
        time_limit = self.builder.max_fit_seconds
        return replace(
            self.builder, max_fit_seconds=time_limit and min(time_limit, max_seconds)
        ).build_pipeline(spec)

    @contextmanager
    def open_search(self, deadline: float) -> Iterator[Evaluator]:
        """Open the evaluator that scores candidates and keeps out-of-fold predictions."""
        keep_fitted = _keep_all if self.has_single_split else uses_early_stopping
        options = {"keep_outputs": self._outputs, "keep_fitted": keep_fitted}
        in_process = self.settings.run_in_process
        with self._open_evaluator(self.cv, self.metric, deadline, in_process, options) as evaluator:
            evaluator.monitor.runs_until_deadline = self.settings.max_evals is None
            yield evaluator

    def score_without_deadline(self, spec: CandidateSpec, splits: Sequence[Split]) -> OOFResults:
        """Score `spec` in this process, or in workers if the user's limits require them."""
        cv = check_cv([(split.train, split.test) for split in splits])
        limits = self.settings.limits if self.settings.needs_workers else Controls()
        controls = replace(limits, time_limit=None, checkpoint=None, progress=False)
        data = replace(self, controls=controls)
        options: Any = {"keep_outputs": self._outputs, "optional_params": _OPTIONAL_FIT_PARAMS}
        with data.open_evaluator(cv, self.metric, _NoShortcuts(), **options) as evaluator:
            evaluator.add_candidates(self.build_pipeline(spec))
            evaluator.run()
        return OOFResults.from_evaluator(evaluator, data.constraints, self.metric)

    def open_refit(self, deadline: float, in_process: bool) -> AbstractContextManager[Evaluator]:
        """Open an evaluator with one split that trains on all rows and is not scored.

        With `in_process`, the deadline cannot interrupt a fit.
        """
        cv = check_cv([(np.arange(self.n_samples), np.arange(2))])
        return self._open_evaluator(cv, None, deadline, in_process, {"keep_fitted": _keep_all})

    @cached_property
    def has_single_split(self) -> bool:
        """With a single split, no shortcut saves as much time as a refit costs."""
        return bool(self.cv.get_n_splits(self.X, self.y) == 1)

    def keeps_fold_models(self, spec: CandidateSpec) -> bool:
        return spec.learner.early_stopping or (self.has_single_split and spec.family != BASELINE)

    def needs_refit(self, spec: CandidateSpec) -> bool:
        """Whether the candidate must be fitted on all rows to join the ensemble."""
        return not (self.keeps_fold_models(spec) and self.averages_folds)

    @property
    def fits_in_memory(self) -> bool:
        """Whether the data is small enough for an optional refit on all rows."""
        return self.n_samples * self.encoded.layout.width <= 1.1 * MAX_TRAIN_CELLS

    @cached_property
    def target_range(self) -> list[float]:
        return [float(self.y.min()), float(self.y.max())]

    @property
    def averages_folds(self) -> bool:
        """Whether the ensemble uses fold models, which requires exportable splits."""
        return self.exportable_cv is not None

    @cached_property
    def exportable_cv(self) -> Any:
        """A scikit-learn splitter that reproduces the splits or their first repeat, or None."""
        cv = self.cv.cv if isinstance(self.cv, ConstrainedSplitter) else self.cv
        if self.constraints.gap is not None or is_predefined(cv):
            return None
        if getattr(cv, "splitter_class", None) in (GroupKFold, StratifiedGroupKFold):  # repeated
            cv = cv.splitter_class(count_folds(cv), shuffle=True, random_state=cv.random_state)
        is_seeded = isinstance(getattr(cv, "random_state", None), int | None)
        return cv if is_seeded and type(cv).__module__.startswith("sklearn.") else None

    @property
    def _outputs(self) -> tuple[tuple[str, ...], ...]:
        return self.metric.add_outputs(SOFT_OUTPUTS) if self.metric.pooled else (SOFT_OUTPUTS,)

    def _open_evaluator(
        self, cv: Any, scorer: ScorerSpec | None, deadline: float, in_process: bool, options: Any
    ) -> AbstractContextManager[Evaluator]:
        controls = self.settings.make_controls(deadline - monotonic(), in_process)
        if scorer is None:
            controls = replace(controls, checkpoint=None, progress=False, fit_timeout=None)
        data = replace(self, controls=controls, start_time=monotonic())
        adapter = _NoShortcuts() if in_process else SklearnAdapter()
        return data.open_evaluator(
            cv, scorer, adapter, optional_params=_OPTIONAL_FIT_PARAMS, **options
        )
