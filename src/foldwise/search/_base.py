"""`fit`, `plan` and `start` for all search classes."""

import numbers
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import estimator_html_repr

from foldwise._engine.arrays import to_target_array
from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.fold import RunCancelled
from foldwise._engine.fold_cache import preserve_random_state
from foldwise._engine.indexing import make_indexable
from foldwise._engine.job import Controls, Job, check_flag, check_size
from foldwise._engine.plan import Plan
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.autologging import add_autologging
from foldwise._utils.messages import Message, format_parameter
from foldwise._utils.sklearn_private import check_params, get_callbacks
from foldwise.errors import InputError, TimeLimitWarning
from foldwise.search._cv_results import build_cv_results, warn_non_finite_scores
from foldwise.search._handle import Handle
from foldwise.search._routing import resolve_scorers, route_search_params

Candidates = Sequence[Mapping[str, Any]]

_CONTROL_PARAMS = [field.name for field in fields(Controls) if field.name != "isolated"]
_BEST_ATTRIBUTES = ("best_estimator_", "best_index_", "best_params_", "best_score_", "refit_time_")


class SearchMixin:
    """Overrides `fit` of the scikit-learn search class that follows it in the MRO."""

    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    verbose: int
    error_score: Any
    return_train_score: bool
    exact: bool
    race: bool

    @abstractmethod
    def _count_candidates(self) -> int:
        """Count the candidates without listing them."""

    @abstractmethod
    def _get_initial_candidates(self) -> Iterable[Mapping[str, Any]]:
        """Return the candidates that do not depend on any result."""

    def _run_trials(self, evaluator: Evaluator) -> None:
        """Evaluate the initial candidates, which are already added, and any later ones."""
        self._evaluate_candidates(evaluator, range(len(evaluator.results)))

    def _evaluate_candidates(self, evaluator: Evaluator, candidates: Sequence[int]) -> None:
        if self.race:
            from foldwise.search._racing import race_candidates

            race_candidates(evaluator, candidates)
        else:
            evaluator.run(candidates)

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Evaluate the candidates, and fit the best on all rows.

        After Ctrl-C, `cv_results_` contains the completed results.

        Parameters
        ----------
        X : array, DataFrame, sparse matrix or list of shape (rows, ...)
        y : array of shape (rows,) or (rows, outputs), optional
        **params
            `groups`, `sample_weight` and other fit parameters, routed as in scikit-learn.

        Returns
        -------
        self
        """
        if self._needs_sklearn():
            return super().fit(X, y, **params)  # type: ignore[misc]

        def fit_search(search: Self, X: Any, y: Any = None, **params: Any) -> Self:
            search._fit(X, y, params)
            return search

        return add_autologging(fit_search, super().fit)(self, X, y, **params)  # type: ignore[misc]

    def plan(self, X: Any, y: Any = None, **params: Any) -> Plan:
        """Return the plan that a fresh call to `fit` would follow, without fitting.

        A shortcut can still decline at run time; `plan_` records the executed plan.
        A Bayesian search is planned as if it chose its trials at random.

        Parameters
        ----------
        X, y, **params
            As for `fit`.

        Returns
        -------
        Plan
            The numbers of fits, the shortcuts that serve, and why others decline.
        """
        if isinstance(self.cv, Iterator):  # An iterator can be consumed only once.
            self.cv = list(self.cv)
        controls = Controls(progress=False)
        # Preserve all random states, so that a later `fit` draws the planned candidates.
        with preserve_random_state():
            evaluator, candidates = clone(self)._prepare_search(X, y, params, controls)
        with evaluator:
            evaluator.add_candidates(self.estimator, candidates)
            return self._estimate_plan(evaluator)

    def start(self, X: Any, y: Any = None, **params: Any) -> Handle:
        """Start `fit` in the background.

        Parameters
        ----------
        X, y, **params
            As for `fit`.

        Returns
        -------
        Handle
            With `progress`, `done`, `best(n)`, `wait()` and `cancel()`.
        """
        if self._needs_sklearn():
            raise InputError("start() does not support callbacks or array API dispatch; use fit().")
        controls = replace(self._get_controls(), isolated=True, progress=False)
        evaluator, candidates = self._prepare_search(X, y, params, controls)
        return Handle(self, evaluator, lambda: self._search_and_refit(evaluator, candidates))

    def __sklearn_is_fitted__(self) -> bool:
        """An interrupted search has `cv_results_` but no `best_estimator_`."""
        return hasattr(self, "best_estimator_" if self.refit else "cv_results_")

    def _html_repr(self) -> str:
        """Return the HTML for scikit-learn's `_repr_html_` and `_repr_mimebundle_`."""
        if not hasattr(self, "cv_results_"):
            return estimator_html_repr(self)
        from foldwise.search._html_repr import render_search_html

        return render_search_html(self)

    def _fit(
        self, X: Any, y: Any, params: Mapping[str, Any], refit: bool = True, **job_options: Any
    ) -> Evaluator:
        """Run `fit` with an optional refit, and return the evaluator."""
        evaluator, candidates = self._prepare_search(
            X, y, params, self._get_controls(), refit, **job_options
        )
        with evaluator:
            (self._search_and_refit if refit else self._execute_search)(evaluator, candidates)
        return evaluator

    def _store_init_params(self, arguments: Mapping[str, Any]) -> None:
        """Store the constructor arguments unmodified, as `clone` requires."""
        vars(self).update({name: value for name, value in arguments.items() if name != "self"})

    def _get_controls(self) -> Controls:
        return Controls(**{name: getattr(self, name) for name in _CONTROL_PARAMS})

    def _needs_sklearn(self) -> bool:
        """Return whether callbacks, array API dispatch or a custom `_run_search` is in use."""
        is_custom = not type(self)._run_search.__module__.startswith(("sklearn.", "foldwise."))  # type: ignore[attr-defined]
        if not (is_custom or get_callbacks(self) or get_config()["array_api_dispatch"]):
            return False
        self._get_controls().reject_engine_options(
            "callbacks, array API dispatch or a custom _run_search"
        )
        return True

    def _prepare_search(
        self,
        X: Any,
        y: Any,
        params: Mapping[str, Any],
        controls: Controls,
        refit: bool = True,
        **job_options: Any,
    ) -> tuple[Evaluator, Candidates]:
        """Validate the arguments, then draw candidates and splits in scikit-learn's order."""
        check_params(self)
        check_flag("race", self.race)
        scorers = resolve_scorers(self.estimator, self.scoring)
        if None not in scorers:
            self._check_refit(scorers)
        X, y = make_indexable(X, y)
        routed = route_search_params(self, scorers, params)
        cv = check_cv(self.cv, to_target_array(y), classifier=is_classifier(self.estimator))
        n_candidates, n_splits = self._count_candidates(), cv.get_n_splits(X, y, **routed.split)
        check_size(n_candidates, n_splits)
        job = Job(
            *(X, y, SklearnAdapter(), routed.metrics, routed.fit),
            train_scores=self.return_train_score,
            error_score=self.error_score,
            exact=self.exact,
            **job_options,
        )
        evaluator = Evaluator(
            job,
            Splitter(cv, routed.split),
            controls,
            will_refit=refit and bool(self.refit),
            metric=self.refit if isinstance(self.refit, str) else None,
            n_planned=n_candidates,
        )
        with evaluator.close_on_error():
            with evaluator.replay_random_state("candidates"):
                candidates = evaluator.list_candidates(self._get_initial_candidates())
            if len(evaluator.splits) != n_splits:
                raise ValueError(
                    "cv.split and cv.get_n_splits return inconsistent results. "
                    f"Expected {n_splits} splits, got {len(evaluator.splits)}"
                )
            require_fits(len(candidates), n_splits)
        return evaluator, candidates

    def _search_and_refit(self, evaluator: Evaluator, candidates: Candidates) -> None:
        self._execute_search(evaluator, candidates)
        if self.refit:
            self._refit_best(evaluator)

    def _estimate_plan(self, evaluator: Evaluator) -> Plan:
        return evaluator.estimate_plan()

    def _refit_best(self, evaluator: Evaluator) -> None:
        index, self.best_estimator_, self.refit_time_ = evaluator.refit_candidate(self.best_index_)
        self._set_best_attributes(index)
        if hasattr(self.best_estimator_, "feature_names_in_"):
            self.feature_names_in_ = self.best_estimator_.feature_names_in_

    def _execute_search(self, evaluator: Evaluator, candidates: Candidates) -> None:
        """Evaluate the candidates and select the best, without refitting."""
        results, n_candidates = evaluator.results, evaluator.monitor.n_planned
        if self.verbose > 0:
            print_fit_count(n_candidates, results.n_splits)
        try:
            while True:  # Repeats only under a time limit.
                added = evaluator.add_candidates(self.estimator, candidates, allow_partial=True)
                self._run_trials(evaluator)
                if evaluator.timed_out or not (candidates := candidates[len(added) :]):
                    break
        except (KeyboardInterrupt, RunCancelled, InputError, ConnectionError) as error:
            self._set_result_attributes(evaluator)  # Keep the completed results.
            if isinstance(error, KeyboardInterrupt):
                error.add_note(_format_interrupt_note(evaluator))
            raise
        results.report_failures()
        self._set_result_attributes(evaluator)
        warn_non_finite_scores(self.cv_results_, results.done.all(axis=1))
        if callable(self.scoring) and self.multimetric_:
            self._check_refit(results.get_scores())
        if evaluator.is_incomplete:
            _report_timeout(evaluator)
        if self.refit or not self.multimetric_:
            self._set_best_attributes(self._select_best_candidate(evaluator))

    def _set_result_attributes(self, evaluator: Evaluator) -> None:
        for name in (*_BEST_ATTRIBUTES, "feature_names_in_"):
            vars(self).pop(name, None)
        results, metrics = evaluator.results, evaluator.job.metrics
        self.cv_results_ = build_cv_results(results, self.return_train_score)
        self.n_splits_ = results.n_splits
        self.multimetric_ = results.is_multimetric
        is_single_metric = metrics[0].key is None
        self.scorer_ = metrics[0].scorer if is_single_metric else {m.key: m.scorer for m in metrics}
        self.plan_ = evaluator.get_executed_plan()
        self.failures_ = results.get_failures()

    def _select_best_candidate(self, evaluator: Evaluator) -> int:
        complete = evaluator.results.complete
        if not complete.any():
            first, *others = dict.fromkeys(self.failures_.values()) or [""]
            causes = Message(first, *(t"; {cause}" for cause in others))
            raise InputError(t"No candidate completed all folds: {causes}.")
        if not callable(self.refit):
            return int(self.cv_results_[f"rank_test_{self._get_refit_metric()}"].argmin())
        # A callable `refit` receives only the complete candidates.
        eligible = np.flatnonzero(complete)
        table = self.cv_results_ if complete.all() else _select_rows(self.cv_results_, eligible)
        index = self.refit(table)
        if not isinstance(index, numbers.Integral):
            raise TypeError("best_index_ returned is not an integer")
        if not 0 <= int(index) < len(eligible):
            raise IndexError("best_index_ index out of range")
        return int(eligible[int(index)])

    def _set_best_attributes(self, index: int) -> None:
        self.best_index_: int = np.intp(index)  # type: ignore[assignment]
        self.best_params_ = self.cv_results_["params"][index]
        if not callable(self.refit):
            self.best_score_ = self.cv_results_[f"mean_test_{self._get_refit_metric()}"][index]

    def _get_refit_metric(self) -> str:
        return self.refit if self.multimetric_ else "score"

    def _check_refit(self, metrics: Mapping[Any, Any]) -> None:
        is_metric_name = isinstance(self.refit, str) and self.refit in metrics
        if not (is_metric_name or self.refit is False or callable(self.refit)):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer key or a "
                "callable to refit an estimator with the best parameter setting on the whole data "
                "and make the best_* attributes available for that metric. If this is not needed, "
                f"refit should be set to False explicitly. {self.refit!r} was passed."
            )


def require_fits(n_candidates: int, n_splits: int) -> None:
    if not (n_candidates and n_splits):
        raise ValueError(
            "No fits were performed. Was the CV iterator empty? Were there no candidates?"
        )


def print_fit_count(n_candidates: int, n_splits: int) -> None:
    print(
        f"Fitting {n_splits} folds for each of {n_candidates} candidates, "
        f"totalling {n_candidates * n_splits} fits"
    )


def _format_interrupt_note(evaluator: Evaluator) -> str:
    progress = evaluator.monitor.get_progress(evaluator.results)
    note = f"Stopped after {progress.done:,} of {progress.total:,} scores, which are in cv_results_"
    if (path := evaluator.controls.checkpoint) is None:
        return f"{note}. With checkpoint=, a search can be resumed."
    return f"{note} and in {path}. Call fit again to resume."


def _report_timeout(evaluator: Evaluator) -> None:
    """Warn that `time_limit` expired, or raise if no candidate is complete."""
    n_complete, limit = int(evaluator.results.complete.sum()), format_parameter("time_limit")
    expired = t"{limit} ({evaluator.controls.time_limit:g} s) expired"
    if not n_complete:
        hint = t"Increase {limit}, or use fewer folds or samples."
        raise TimeoutError(Message(t"{expired} before any candidate completed all folds. {hint}"))
    n_planned = max(evaluator.monitor.n_planned, len(evaluator.results))
    message = Message(
        t"{expired} with {n_complete:,} of {n_planned:,} candidates finished. "
        t"The others are excluded from selection."
    )
    warnings.warn(message, TimeLimitWarning, stacklevel=5)


def _select_rows(table: Mapping[str, Any], rows: np.ndarray) -> dict[str, Any]:
    return {
        key: [column[row] for row in rows] if isinstance(column, list) else column[rows]
        for key, column in table.items()
    }
