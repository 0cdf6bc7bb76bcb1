"""The data, metric and time limit shared by the evaluations of a study, command or AutoML run."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from time import monotonic
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.model_selection import check_cv
from sklearn.utils import indexable

from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.indexing import count_rows
from foldwise._engine.job import Controls, Job, check_size
from foldwise._metrics.scorer import ScorerSpec
from foldwise._metrics.target import TargetEncoding
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.messages import Message, format_parameter
from foldwise.errors import InputError
from foldwise.evaluation._oof import OOFResults, configure_spilling
from foldwise.evaluation._sklearn_call import check_extras, run_evaluator
from foldwise.evaluation._splitters import SplitConstraints, peek_splits


class EvaluationRun(NamedTuple):
    """The results of several models on one splitter, and the evaluator that produced them."""

    oof: OOFResults
    evaluator: Evaluator

    def check_failures(self, names: Sequence[Any]) -> dict[Any, str]:
        """Return the cause for each model without a score. Raise if no model has one."""
        causes = self.evaluator.results.get_failures()
        timed_out = self.evaluator.timed_out
        default_cause = f"{self.oof.metric.name} is undefined on some fold"
        if timed_out:
            default_cause = Message(t"{format_parameter('time_limit')} ran out")
        unscored = np.flatnonzero(np.isnan(self.oof.mean_scores)).tolist()
        failures = {names[index]: causes.get(index, default_cause) for index in unscored}
        if len(failures) == len(names):
            error_class = TimeoutError if timed_out else InputError
            raise error_class(Message(t"No model was scored on all folds: {failures[names[0]]}"))
        return failures


@dataclass(frozen=True)
class EvaluationContext:
    """Data, a metric and engine options. All evaluations share the time limit."""

    X: Any
    y: Any
    constraints: SplitConstraints
    metric: ScorerSpec
    controls: Controls = field(default_factory=Controls)
    exact: bool = True
    # as passed to a search, before routing
    params: Mapping[str, Any] = field(default_factory=dict)
    fit_params: Mapping[str, Any] = field(default_factory=dict)
    start_time: float = field(default_factory=monotonic)

    @classmethod
    def from_data(
        cls, X: Any, y: Any, groups: Any, metric: ScorerSpec, *cvs: Any
    ) -> EvaluationContext:
        """Validate the data. Any of `cvs` can imply that the rows are in time order."""
        if y is None:
            raise InputError(
                "Scoring requires a target, got y=None.", parameter="y", hint="Pass y."
            )
        X, y = indexable(X, y)
        constraints = SplitConstraints.from_data(X, y, groups, metric.is_classifier, *cvs)
        return cls(X, y, constraints, metric)

    def with_options(self, n_jobs: int | None = None, **extras: Any) -> Self:
        """Return a copy with these `ExtraKwargs`, whose time limit starts now."""
        check_extras(extras)
        exact = extras.pop("exact", True)
        controls = Controls(n_jobs, **extras)
        return replace(self, controls=controls, exact=exact, start_time=monotonic())

    @property
    def n_samples(self) -> int:
        return count_rows(self.X)

    @property
    def class_counts(self) -> np.ndarray:
        """The number of rows per class, or `[0]` if there are no classes."""
        encoded = TargetEncoding(self.y).classes if self.constraints.is_classifier else None
        return np.bincount(encoded.values) if encoded else np.zeros(1, dtype=int)

    def adapt_cv(self, cv: Any) -> Any:
        return self.constraints.adapt_cv(cv, self.X, self.y)

    def adapt_metric(self, folds: Any) -> ScorerSpec:
        """Return the metric in a form that is defined on `folds`, a result of `adapt_cv`."""
        return self.metric.adapt_to_splits(peek_splits(folds, self.X, self.y), self.y)

    def count_splits(self, cv: Any) -> int:
        return int(self.adapt_cv(cv).get_n_splits(self.X, self.y))

    def get_time_budget(self, n_parts: int = 1) -> float | None:
        """Return the remaining seconds divided by `n_parts`, or None without a time limit."""
        if (limit := self.controls.time_limit) is None:
            return None
        return max(round((limit - (monotonic() - self.start_time)) / n_parts, 1), 0.01)

    @contextmanager
    def open_evaluator(
        self,
        cv: Any,
        metric: ScorerSpec | None,
        adapter: SklearnAdapter | None = None,
        **job_kwargs: Any,
    ) -> Iterator[Evaluator]:
        """Open an evaluator on the data. `job_kwargs` are fields of the job."""
        metrics = (replace(metric.per_split, params=self.metric.params),) if metric else ()
        adapter = adapter or SklearnAdapter()
        job_kwargs |= {"exact": self.exact, "groups": self.constraints.groups}
        job = Job(self.X, self.y, adapter, metrics, self.fit_params, **job_kwargs)
        controls = replace(self.controls, time_limit=self.get_time_budget())
        with Evaluator(job, Splitter(cv), controls) as evaluator:
            yield evaluator

    def evaluate_models(
        self,
        models: Sequence[Any],
        cvs: Sequence[Any],
        *,
        keep_predictions: bool = False,
        **job_kwargs: Any,
    ) -> list[EvaluationRun]:
        """Evaluate `models` on each of `cvs`. A pooled metric implies `keep_predictions`.

        Splitters with equivalent scorer specs share one evaluator.
        """
        folds = [self.adapt_cv(cv) for cv in cvs]
        counts = [cv.get_n_splits(self.X, self.y) for cv in folds]
        check_size(len(models), sum(counts))
        specs = [self.adapt_metric(cv) for cv in folds]
        indices_by_spec: dict[Any, list[int]] = {}
        for index, spec in enumerate(specs):
            indices_by_spec.setdefault((spec.pooled, type(spec.scorer)), []).append(index)
        runs = {}
        for indices in indices_by_spec.values():
            spec, cv = specs[indices[0]], _ChainedSplitter([folds[index] for index in indices])
            outputs = spec.add_outputs() if keep_predictions or spec.pooled else ()
            with self.open_evaluator(cv, spec, keep_outputs=outputs, **job_kwargs) as evaluator:
                configure_spilling(evaluator, len(models))
                for model in models:
                    evaluator.add_candidates(model)
                run_evaluator(evaluator)
            oof, end = OOFResults.from_evaluator(evaluator, self.constraints, spec), 0
            for index in indices:
                start, end = end, end + counts[index]
                runs[index] = EvaluationRun(oof.slice_splits(slice(start, end)), evaluator)
        return [runs[index] for index in range(len(folds))]

    def evaluate_baseline(
        self, reference: OOFResults, outputs: tuple[tuple[str, ...], ...] = ()
    ) -> OOFResults:
        """Evaluate the baseline model in this process, on the splits of `reference`.

        The outputs that the metric uses are stored, as are any further `outputs`.
        """
        spec, splits = reference.metric, reference.splits
        # Removing test rows biases the training prior against them: with balanced classes, the
        # leave-one-out majority is always wrong. Any model would beat that, so fit on all rows.
        is_biased = spec.pooled or all(len(split.test) == 1 for split in splits)
        fit_all_rows = spec.is_ranking or (is_biased and self.constraints.gap is None)
        cv = _FixedSplitter(splits, np.arange(self.n_samples) if fit_all_rows else None)
        weights = {k: v for k, v in self.metric.params.items() if k == "sample_weight"}
        X = np.zeros((self.n_samples, 1)) if spec.parts else self.X
        context = replace(self, X=X, controls=Controls(progress=False), fit_params=weights)
        outputs = spec.add_outputs(*outputs)
        with warnings.catch_warnings(action="ignore"):  # such as undefined precision
            with context.open_evaluator(cv, spec, keep_outputs=outputs) as evaluator:
                evaluator.add_candidates(spec.make_baseline())
                evaluator.run()
            oof = OOFResults.from_evaluator(evaluator, self.constraints, spec)
            oof.mean_scores  # noqa: B018 (caches the pooled score while warnings are ignored)
        return oof


@dataclass(frozen=True)
class _ChainedSplitter:
    cvs: Sequence[Any]

    def split(self, X: Any, y: Any) -> Iterator[Any]:
        return chain.from_iterable(check_cv(cv).split(X, y) for cv in self.cvs)


@dataclass(frozen=True)
class _FixedSplitter:
    splits: Sequence[Any]
    train: np.ndarray | None

    def split(self, X: Any, y: Any) -> Iterator[Any]:
        for split in self.splits:
            yield split.train if self.train is None else self.train, split.test
