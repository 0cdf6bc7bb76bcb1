"""Drop-in replacements for the successive halving searches.

scikit-learn's own code schedules the rounds and draws their rows. Each round is one job.
"""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import is_classifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.utils import indexable

from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.job import Controls, Job
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.public import set_module
from foldwise._utils.sklearn_private import get_callbacks, run_halving_rounds, supports_halving
from foldwise.search._base import print_fit_count, require_fits
from foldwise.search._cv_results import (
    build_cv_results,
    concatenate_cv_results,
    warn_non_finite_scores,
)
from foldwise.search._routing import resolve_scorers, route_search_params


class _RoundRunner:
    """Evaluates the rounds of `search`, and keeps the evaluator of the last for the refit."""

    evaluator: Evaluator
    cv_results: dict[str, Any]

    def __init__(self, search: Any, X: Any, y: Any, params: Mapping[str, Any]) -> None:
        self.resources = ExitStack()
        self._search, self._data = search, (X, y)
        self.routed = route_search_params(
            search, resolve_scorers(search.estimator, search.scoring), params
        )
        self._tables: list[dict[str, Any]] = []

    def evaluate_round(
        self, candidates: Iterable[Mapping[str, Any]], cv: Any, more_results: Any, **_: Any
    ) -> dict[str, Any]:
        """Return the `cv_results_` of all rounds so far."""
        search, routed, grid = self._search, self.routed, list(candidates)
        job = Job(
            *(*self._data, SklearnAdapter(), routed.metrics, routed.fit),
            train_scores=search.return_train_score,
            error_score=search.error_score,
        )
        controls = Controls(n_jobs=search.n_jobs, verbose=search.verbose, progress=False)
        self.resources.close()
        evaluator = Evaluator(job, Splitter(cv, routed.split), controls)
        self.evaluator = self.resources.enter_context(evaluator)
        require_fits(len(grid), len(evaluator.splits))
        if search.verbose > 0:
            print_fit_count(len(grid), len(evaluator.splits))
        evaluator.run(evaluator.add_candidates(search.estimator, grid))
        evaluator.results.report_failures()
        columns = {name: np.asarray(values) for name, values in more_results.items()}
        self._tables.append(columns | build_cv_results(evaluator.results, job.train_scores))
        self.cv_results = concatenate_cv_results(self._tables)
        warn_non_finite_scores(self.cv_results, slice(None))
        return self.cv_results


def fit_halving_search(
    search: Any, sklearn_fit: Callable[..., Any], /, X: Any, y: Any = None, **params: Any
) -> Any:
    """Replace `sklearn_fit`, the `fit` that the halving searches inherit and call."""
    if get_callbacks(search) or get_config()["array_api_dispatch"] or not supports_halving(search):
        return sklearn_fit(search, X, y, **params)
    X, y = indexable(X, y)
    runner = _RoundRunner(search, X, y, params)
    cv = model_selection.check_cv(search.cv, y, classifier=is_classifier(search.estimator))
    with runner.resources:
        best_index = run_halving_rounds(
            search, X, y, cv, runner.routed.split, runner.evaluate_round
        )
        table = search.cv_results_ = runner.cv_results
        search.scorer_, search.multimetric_ = runner.routed.metrics[0].scorer, False
        search.best_index_, search.best_params_ = best_index, table["params"][best_index]
        if search.refit:
            round_start = len(table["params"]) - len(runner.evaluator.results)
            refit = runner.evaluator.refit_candidate(best_index - round_start)
            search.best_estimator_, search.refit_time_ = refit.estimator, refit.seconds
            if hasattr(refit.estimator, "feature_names_in_"):
                search.feature_names_in_ = refit.estimator.feature_names_in_
    return search


class _HalvingFit(model_selection.GridSearchCV.__base__):
    """Follows scikit-learn's halving classes in the MRO, so that their `fit` calls this one."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
        return fit_halving_search(self, model_selection.GridSearchCV.__base__.fit, X, y, **params)


@set_module("foldwise")
class HalvingGridSearchCV(model_selection.HalvingGridSearchCV, _HalvingFit):
    """Successive halving over a parameter grid, with scikit-learn's rounds and scores.

    It has the parameters and attributes of `sklearn.model_selection.HalvingGridSearchCV`.
    """


@set_module("foldwise")
class HalvingRandomSearchCV(model_selection.HalvingRandomSearchCV, _HalvingFit):
    """Successive halving over random candidates, with scikit-learn's draws, rounds and scores.

    It has the parameters and attributes of `sklearn.model_selection.HalvingRandomSearchCV`.
    """
