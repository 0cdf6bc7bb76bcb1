"""Drop-in replacements for `cross_validate` and `cross_val_score`."""

from typing import Any, Unpack

import numpy as np
from sklearn.model_selection import cross_val_score as sklearn_cross_val_score
from sklearn.model_selection import cross_validate as sklearn_cross_validate

from foldwise.evaluation._sklearn_call import (
    ExtraKwargs,
    SklearnCall,
    expand_extras_signature,
    run_evaluator,
)
from foldwise.search._routing import resolve_scorers


@expand_extras_signature
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
    **extras: Unpack[ExtraKwargs],
) -> dict[str, Any]:
    """Score an estimator on each split, by one or more metrics, with fit and score times.

    It takes the arguments of `sklearn.model_selection.cross_validate`, and these.
    A split skipped by `time_limit` scores NaN. `return_estimator=True` needs ordinary fits, and so
    disables most shortcuts.

    Parameters
    ----------
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    dict of arrays of shape (splits,)
        With scikit-learn's keys.
    """
    call = SklearnCall(sklearn_cross_validate, locals())
    if call.needs_sklearn:
        return dict(call.run_sklearn())
    options: Any = {"train_scores": return_train_score, "keep_estimators": return_estimator}
    with call.open_evaluator(resolve_scorers(estimator, scoring), **options) as evaluator:
        evaluator.add_candidates(estimator)
        results = run_evaluator(evaluator)
    results.report_failures()
    splits = evaluator.splits
    cv_results: dict[str, Any] = {
        name: results.get_times(name)[0] for name in ("fit_time", "score_time")
    }
    if return_estimator:
        cv_results["estimator"] = [results.get_estimator(0, split.split_index) for split in splits]
    if return_indices:
        train, test = zip(*((split.train, split.test) for split in splits), strict=True)
        cv_results["indices"] = {"train": train, "test": test}
    train_scores = results.get_scores("train")
    for name, scores in results.get_scores("test").items():
        cv_results[f"test_{name}"] = scores[0]
        if return_train_score:
            cv_results[f"train_{name}"] = train_scores[name][0]
    return cv_results


@expand_extras_signature
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: dict[str, Any] | None = None,
    pre_dispatch: int | str | None = "2*n_jobs",
    error_score: float | str = np.nan,
    **extras: Unpack[ExtraKwargs],
) -> np.ndarray:
    """Return an estimator's score on each split.

    It takes the arguments of `sklearn.model_selection.cross_val_score`, and these.
    A split skipped by `time_limit` scores NaN.

    Parameters
    ----------
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    ndarray of shape (splits,)
        The test scores.
    """
    call = SklearnCall(sklearn_cross_val_score, locals())
    if call.needs_sklearn:
        return np.asarray(call.run_sklearn())
    with call.open_evaluator({"score": resolve_scorers(estimator, scoring)[None]}) as evaluator:
        evaluator.add_candidates(estimator)
        results = run_evaluator(evaluator)
    results.report_failures()
    return np.asarray(results.get_test_scores()[0])
