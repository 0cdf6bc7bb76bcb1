"""Lets a shortcut evaluate other estimators on its fold, with their own shortcuts."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import check_cv

from foldwise._engine.evaluator import Evaluator, Splitter
from foldwise._engine.fold import Fold, stack_rows
from foldwise._engine.indexing import Split, count_rows, take_rows
from foldwise._engine.job import Controls, Job
from foldwise._engine.planner import Planner, count_fits
from foldwise._engine.protocol import EstimatorAdapter, ShortcutContext, UnsupportedError
from foldwise._engine.tasks import FoldPrediction

PREDICTION_METHODS = ("predict", "predict_proba", "decision_function")


def fit_predict_estimators(
    estimators: Sequence[Any],
    fold: Fold,
    methods: Iterable[str],
    adapter: EstimatorAdapter,
    exact: bool = True,
) -> tuple[list[FoldPrediction | None], int]:
    """Return each estimator's prediction for `fold.query`, None on failure, and the fit count.

    The estimators run as a job with one split and no metric.
    """
    if np.ndim(fold.y) != 1:
        raise UnsupportedError("y is not one-dimensional")
    n_train, n_query = count_rows(fold.X), count_rows(fold.query)
    # The query rows need a target and a weight, which are never read, so repeat row 0.
    rows = np.concatenate([np.arange(n_train), np.zeros(n_query, dtype=np.intp)])
    weighted = fold.sample_weight is not None
    job = Job(
        stack_rows((fold.X, fold.query)),
        take_rows(fold.y, rows),
        adapter,
        fit_params={"sample_weight": take_rows(fold.sample_weight, rows)} if weighted else {},
        exact=exact,
        keep_outputs=tuple((method,) for method in sorted(methods)),
    )
    cv = check_cv([(np.arange(n_train), np.arange(n_train, n_train + n_query))])
    with Evaluator(job, Splitter(cv), Controls(progress=False)) as evaluator:
        for estimator in estimators:
            evaluator.add_candidates(estimator)
        evaluator.run()
    predictions = [evaluator.results.get_prediction(index, 0) for index in range(len(estimators))]
    return predictions, evaluator.get_executed_plan().n_fits


def count_planned_fits(
    estimators: Sequence[Any], context: ShortcutContext, adapter: EstimatorAdapter
) -> int:
    """Return the fit count of `fit_predict_estimators`, if no shortcut declines the data."""
    n_rows = context.n_train + context.n_query
    X = np.broadcast_to(0.0, (n_rows, context.n_features))  # Planning reads only the shape.
    split = Split(0, n_rows, np.arange(context.n_train, n_rows), None)
    planner = Planner(Job(X, None, adapter, keep_outputs=(("predict",),)), [split])
    rows = sorted({planner.add_candidate(estimator) for estimator in estimators})
    return sum(map(count_fits, planner.make_groups(rows)))
