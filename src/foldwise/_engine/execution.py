"""Executes a task for any runner: shortcuts or ordinary fits, then scoring."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from functools import partial
from operator import call
from time import perf_counter
from traceback import format_exc
from typing import Any

import numpy as np
from joblib import parallel_config
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from foldwise._engine.batching import merge_batches
from foldwise._engine.cloning import copy_shallow
from foldwise._engine.fold import RowStructure, RunCancelled, copy_data, current_row_structure
from foldwise._engine.fold_cache import FoldCache, StepFailedError, StepsBusyError
from foldwise._engine.indexing import REFIT_SPLIT, Split, count_rows
from foldwise._engine.interrupts import call_interruptibly, needs_interruptible_call
from foldwise._engine.job import Job
from foldwise._engine.protocol import (
    BatchPredictions,
    Fallback,
    InexactRequiredError,
    UnsupportedError,
)
from foldwise._engine.scoring import FoldScorer, OutputCache, require_response_methods
from foldwise._engine.tasks import (
    Event,
    FitOutcome,
    FoldPrediction,
    PlannedCandidate,
    ScoreKey,
    Task,
    TaskFinished,
    UnitDeclined,
    WorkUnit,
)
from foldwise._metrics.scorer import find_response_method

#: True while a task runs, so that a nested search shows no progress.
inside_task: ContextVar[bool] = ContextVar("inside_task", default=False)

_MAX_TASK_SECONDS = 0.5  # Units that were batched as short may be long.

EventCallback = Callable[[Event], None]


def execute_task(
    fold_cache: FoldCache,
    task: Task,
    emit: EventCallback,
    on_start: Callable[[int], None] | None = None,
) -> None:
    """Run `task` and emit its events as they occur. `on_start` receives each unit's index.

    Fits reseed NumPy's global generator, so a caller in the user's process must restore it.
    """
    start_time, n_steps, n_units = perf_counter(), fold_cache.n_steps, 0
    token = inside_task.set(True)
    try:
        for unit_index, unit in enumerate(task.units):
            if fold_cache.stop_event.is_set():
                raise RunCancelled
            if task.by_fold:
                fold_cache.set_current_split(unit.split)
            if on_start:
                on_start(unit_index)
            with _provide_row_structure(fold_cache.job, unit):
                _run_unit(fold_cache, task, unit_index, emit)
            n_units += 1
            if perf_counter() - start_time > _MAX_TASK_SECONDS:
                break
    except StepsBusyError:
        pass  # The unstarted units are requeued.
    finally:
        inside_task.reset(token)
    emit(TaskFinished(task.id, n_units, perf_counter() - start_time, fold_cache.n_steps - n_steps))


def set_warning_filters(filters: list[Any]) -> None:
    """Install the caller's warning filters in a worker."""
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]


@contextmanager
def _provide_row_structure(job: Job, unit: WorkUnit) -> Iterator[None]:
    split, structure = unit.split, RowStructure()
    has_structure = job.groups is not None or split.is_time_ordered
    if has_structure and job.adapter.uses_row_structure(unit.group.candidates[0].estimator):
        rows = np.arange(count_rows(job.X)) if split.split_index == REFIT_SPLIT else split.train
        groups = None if job.groups is None else job.groups[rows]
        structure = RowStructure(groups, rows if split.is_time_ordered else None)
    # An ensemble's workers would not see the context variable.
    is_needed = any(value is not None for value in structure)
    backend = parallel_config(backend="sequential") if is_needed else nullcontext()
    with backend, current_row_structure.set(structure):
        yield


def _run_unit(fold_cache: FoldCache, task: Task, unit_index: int, emit: EventCallback) -> None:
    unit = task.units[unit_index]
    group, shortcut = unit.group, unit.group.shortcut
    pending = dict.fromkeys(candidate.row for candidate in group.candidates)
    try:
        if shortcut is None:
            emit(_fit_and_score(fold_cache, group.candidates[0], unit.split, group.unshared))
            return
        _call_shortcut(shortcut.warm_up)
        for event in _run_shortcut(fold_cache, unit):
            if isinstance(event, Fallback):
                rows = [group.candidates[member].row for member in event.members]
                emit(UnitDeclined(task.id, unit_index, rows, event.reason))
            else:
                rows = list(event.rows)
                emit(event)
            for row in rows:
                del pending[row]
        if pending:
            raise UnsupportedError("it returned no result")
    except UnsupportedError as error:
        inexact = isinstance(error, InexactRequiredError)
        unshared = isinstance(error, StepFailedError)
        emit(UnitDeclined(task.id, unit_index, list(pending), str(error), inexact, unshared))


def _call_shortcut(function: Callable[..., Any], *args: Any) -> Any:
    """Convert any failure to `UnsupportedError`. The fallback fit reports any real error."""
    try:
        return function(*args)
    except UnsupportedError:
        raise
    except Exception as error:
        raise UnsupportedError(
            f"it raised {type(error).__name__}: {str(error).strip()[:200]}"
        ) from error


def _run_shortcut(fold_cache: FoldCache, unit: WorkUnit) -> Iterator[FitOutcome | Fallback]:
    (candidates, shortcut, context, _), split = unit.group, unit.split
    assert shortcut
    assert context
    start_time = perf_counter()
    fold, _, _, scorers = fold_cache.get_preprocessed_fold(candidates[0], split)
    if not shortcut.supports_threads:
        np.random.seed(split.seed)
    batches = _call_shortcut(
        shortcut.run, [candidate.model for candidate in candidates], fold, context
    )
    if len(candidates) > 1:
        batches = merge_batches(batches)
    wrapper = (
        call
        if shortcut.supports_threads and not shortcut.may_block
        else _get_call_wrapper(fold_cache, candidates[0].model.estimator)
    )
    while (batch := _call_shortcut(wrapper, next, batches, None)) is not None:
        if isinstance(batch, Fallback):
            yield batch
        elif len(batch.members):
            yield _score_batch(fold_cache.job, unit, batch, scorers, perf_counter() - start_time)
            start_time = perf_counter()


def _score_batch(
    job: Job,
    unit: WorkUnit,
    batch: BatchPredictions,
    scorers: dict[str, FoldScorer],
    fit_seconds: float,
) -> FitOutcome:
    start_time = perf_counter()
    candidates, n_test, classes = unit.group.candidates, len(unit.split.test), batch.classes
    model = candidates[batch.members[0]].model.estimator
    subsets = {"test": slice(n_test), "train": slice(n_test, None)}
    scores: dict[ScoreKey, Any] = {}
    for metric in job.metrics:
        metric = metric.resolve_default(model)
        method = next(method for method in metric.methods if method in batch.outputs)
        for subset, fold_scorer in scorers.items():
            outputs = batch.outputs[method][:, subsets[subset]]
            scores[subset, metric.key] = fold_scorer.score_batch(
                metric, model, method, outputs, classes
            )
    n_members = len(batch.members)
    return FitOutcome(
        [candidates[member].row for member in batch.members],
        unit.split.split_index,
        scores,
        fit_seconds / n_members,
        (perf_counter() - start_time) / n_members,
        unit.group.source,
        batch.n_fits,
        predictions=_extract_predictions(job, batch, n_test) if job.keep_outputs else None,
    )


def _extract_predictions(job: Job, batch: BatchPredictions, n_test: int) -> list[FoldPrediction]:
    by_method = {}
    for methods in job.keep_outputs:
        method = next(method for method in methods if method in batch.outputs)
        outputs = batch.outputs[method][:, :n_test]
        is_encoded = batch.classes is not None and method == "predict"
        by_method[method] = np.asarray(batch.classes)[outputs] if is_encoded else outputs.copy()
    return [
        FoldPrediction(
            {method: outputs[member] for method, outputs in by_method.items()}, batch.classes
        )
        for member in range(len(batch.members))
    ]


def _get_call_wrapper(fold_cache: FoldCache, model: Any) -> Callable[..., Any]:
    return call_interruptibly if needs_interruptible_call(model, fold_cache) else call


def _call_fit(fold_cache: FoldCache, estimator: Any, X: Any, y: Any, fit_params: Any) -> Any:
    """Call `estimator.fit`, omitting `y` if it is None."""
    data = (X,) if y is None else (X, y)
    with fold_cache.job.adapter.accelerate_fit(estimator):
        _get_call_wrapper(fold_cache, estimator)(partial(estimator.fit, *data, **fit_params))
    return estimator


def _fit_all_rows(fold_cache: FoldCache, estimator: Any) -> Any:
    """Fit `estimator` on the job's data, passed as arrays if that gives the same model."""
    job, data = fold_cache.job, fold_cache.data
    if job.adapter.get_array_consumer(estimator) is None or data.feature_array is None:
        return _call_fit(fold_cache, estimator, job.X, job.y, job.fit_params)
    _call_fit(fold_cache, estimator, data.feature_array, data.target_array, job.fit_params)
    if type((names := job.X.columns.tolist())[0]) is str:
        job.adapter.get_array_consumer(estimator).feature_names_in_ = np.array(names, dtype=object)
    return estimator


def _fit_and_score(
    fold_cache: FoldCache, candidate: PlannedCandidate, split: Split, unshared: bool
) -> FitOutcome:
    """Run an ordinary fit of a candidate, or of its final estimator after the shared steps."""
    job, start_time = fold_cache.job, perf_counter()
    if split.split_index == REFIT_SPLIT:
        np.random.seed(split.seed)
        model = _fit_all_rows(fold_cache, candidate.estimator)
        return FitOutcome(
            [candidate.row], REFIT_SPLIT, {}, perf_counter() - start_time, estimator=model
        )
    is_full_fit = unshared or candidate.stages.final_estimator is candidate.estimator
    if is_full_fit:
        X, y, X_test, (_, fit_params, scorers) = fold_cache.get_writable_fold(split, candidate)
        queries: tuple[Any, ...] = (X_test, X)
    else:
        fold, fit_params, steps, scorers = fold_cache.get_preprocessed_fold(candidate, split)
        X, y = copy_data(fold.X), copy_data(fold.y)
        fit_params = {k: v.copy() if type(v) is np.ndarray else v for k, v in fit_params.items()}
        if candidate.needs_fitted:  # The assembled pipeline takes the raw rows.
            fold = fold_cache.get_shared_fold(split, candidate).fold
        queries = tuple(map(copy_data, fold.queries))
    model = clone(candidate.estimator) if unshared else _clone_final_estimator(candidate)
    np.random.seed(split.seed)
    try:
        _call_fit(
            fold_cache,
            model,
            X,
            y,
            job.filter_fit_params(candidate.stages.final_estimator, fit_params),
        )
    except Exception:
        if job.error_score == "raise":
            raise
        estimator = model if job.keep_estimators else None
        fit_time = perf_counter() - start_time
        return FitOutcome(
            [candidate.row],
            split.split_index,
            {},
            fit_time,
            error=format_exc(),
            estimator=estimator,
        )
    if not (is_full_fit or candidate.needs_fitted or _is_fitted(model)):
        raise StepFailedError("the final step has no fitted attributes, which Pipeline requires")
    if candidate.needs_fitted and not is_full_fit:
        if not job.should_keep(candidate.stages.final_estimator):
            steps = _copy_fitted_steps(steps)
        model = job.adapter.assemble_estimator(
            candidate.estimator, {**steps, candidate.stages.final_name or "": model}
        )
    require_response_methods(job.metrics, model, type(candidate.estimator).__name__)
    fit_end_time, scorers["test"].last_failure = perf_counter(), None
    scores, predictions = _score_fitted(job, model, queries, scorers)
    return FitOutcome(
        [candidate.row],
        split.split_index,
        scores,
        fit_end_time - start_time,
        perf_counter() - fit_end_time,
        score_error=scorers["test"].last_failure,
        predictions=predictions,
        estimator=model if job.should_keep(candidate.stages.final_estimator) else None,
    )


def _copy_fitted_steps(steps: dict[str, Any]) -> dict[str, Any]:
    """Copy fitted steps for a scorer, which may refit or modify them."""
    try:
        return deepcopy(steps)
    except Exception as error:
        raise StepFailedError("a fitted step cannot be copied") from error


def _is_fitted(model: Any) -> bool:
    try:
        check_is_fitted(model)
    except Exception:
        return False
    return True


def _clone_final_estimator(candidate: PlannedCandidate) -> Any:
    final_estimator = candidate.stages.final_estimator
    return copy_shallow(final_estimator) if candidate.is_shallow else clone(final_estimator)


def _score_fitted(
    job: Job, model: Any, queries: tuple[Any, ...], scorers: dict[str, FoldScorer]
) -> tuple[dict[ScoreKey, Any], list[FoldPrediction] | None]:
    scores: dict[ScoreKey, Any] = {}
    predictions = None
    # A step with `copy=False` modifies its input, which would corrupt a second prediction.
    needs_copy = len(job.metrics) + len(job.keep_outputs) > 1
    for (subset, fold_scorer), X in zip(scorers.items(), queries, strict=False):
        outputs = OutputCache(model, X, needs_copy)
        for metric in job.metrics:
            score = fold_scorer.score_fitted(metric.resolve_default(model), outputs)
            named_scores = score if isinstance(score, dict) else {metric.key: score}
            scores.update({(subset, name): (value,) for name, value in named_scores.items()})
        if subset == "test" and job.keep_outputs:
            predictions = [_collect_predictions(job, outputs)]
    return scores, predictions


def _collect_predictions(job: Job, outputs: OutputCache) -> FoldPrediction:
    by_method, model = {}, outputs.model
    for methods in job.keep_outputs:
        method = find_response_method(model, methods) or methods[0]
        try:
            by_method[method] = outputs.get_output(method)
        except Exception:
            if job.error_score == "raise":
                raise
    return FoldPrediction(by_method, getattr(model, "classes_", None))
