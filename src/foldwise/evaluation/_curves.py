"""Drop-in replacements for `validation_curve` and `learning_curve`."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from sklearn.model_selection import learning_curve as sklearn_learning_curve
from sklearn.model_selection import validation_curve as sklearn_validation_curve
from sklearn.utils import check_random_state

from foldwise.evaluation._sklearn_call import (
    ExtraKwargs,
    SklearnCall,
    expand_extras_signature,
    run_evaluator,
)
from foldwise.search._routing import resolve_scorers

_DEFAULT_TRAIN_SIZES = np.linspace(0.1, 1.0, 5)


@expand_extras_signature
def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: dict[str, Any] | None = None,
    **extras: Unpack[ExtraKwargs],
) -> tuple[np.ndarray, ...]:
    """Return train and test scores along one parameter.

    It takes the arguments of `sklearn.model_selection.validation_curve`, and these.
    A split skipped by `time_limit` scores NaN.

    Parameters
    ----------
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    train_scores, test_scores : ndarray of shape (values, splits)
        A row for each value in `param_range`.
    """
    call = SklearnCall(sklearn_validation_curve, locals())
    if call.needs_sklearn:
        return tuple(call.run_sklearn())
    with call.open_evaluator(resolve_scorers(estimator, scoring), train_scores=True) as evaluator:
        evaluator.add_candidates(estimator, [{param_name: value} for value in param_range])
        results = run_evaluator(evaluator)
    return results.get_scores("train")["score"], results.get_scores("test")["score"]


@expand_extras_signature
def learning_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    train_sizes: Any = _DEFAULT_TRAIN_SIZES,
    cv: Any = None,
    scoring: Any = None,
    exploit_incremental_learning: bool = False,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    shuffle: bool = False,
    random_state: Any = None,
    error_score: float | str = np.nan,
    return_times: bool = False,
    params: dict[str, Any] | None = None,
    **extras: Unpack[ExtraKwargs],
) -> tuple[np.ndarray, ...]:
    """Return train and test scores for increasing training set sizes.

    It takes the arguments of `sklearn.model_selection.learning_curve`, and these.
    A split skipped by `time_limit` scores NaN.

    Parameters
    ----------
    **extras
        `exact`, `time_limit`, `fit_timeout`, `memory_limit`, `checkpoint`, `scheduler` and
        `progress`, as for `GridSearchCV`.

    Returns
    -------
    sizes, train_scores, test_scores : ndarray
        Of shape (sizes,), then (sizes, splits). `return_times` adds fit and score times.
    """
    call = SklearnCall(sklearn_learning_curve, locals())
    if exploit_incremental_learning:  # `partial_fit` already shares the work across sizes.
        return tuple(call.run_sklearn("exploit_incremental_learning"))
    if call.needs_sklearn:
        return tuple(call.run_sklearn())
    splitter = _TrainSizeSplitter(train_sizes, shuffle, random_state)
    scorers = resolve_scorers(estimator, scoring)
    with call.open_evaluator(scorers, wrap_cv=splitter.wrap_cv, train_scores=True) as evaluator:
        evaluator.add_candidates(estimator)
        if verbose > 0:
            print(f"[learning_curve] Training set sizes: {splitter.sizes}")
        results = run_evaluator(evaluator)
    results.report_failures()
    arrays = [results.get_scores("train")["score"], results.get_scores("test")["score"]]
    if return_times:
        arrays += [results.get_times("fit_time"), results.get_times("score_time")]
    return splitter.sizes, *(array.reshape(-1, len(splitter.sizes)).T for array in arrays)


@dataclass
class _TrainSizeSplitter:
    """A splitter that repeats each split of `cv` with increasing training set sizes."""

    train_sizes: Any
    shuffle: bool
    random_state: Any
    cv: Any = None
    sizes: Any = None  # set by `split`

    def wrap_cv(self, cv: Any) -> _TrainSizeSplitter:
        self.cv = cv
        return self

    def split(self, X: Any, y: Any, **params: Any) -> Iterator[tuple[Any, Any]]:
        pairs = list(self.cv.split(X, y, **params))
        self.sizes = _resolve_train_sizes(np.asarray(self.train_sizes), len(pairs[0][0]))
        rng = check_random_state(self.random_state)
        for train, test in pairs:
            order = rng.permutation(train) if self.shuffle else train
            yield from ((order[:size], test) for size in self.sizes)


def _resolve_train_sizes(sizes: np.ndarray, n_samples: int) -> np.ndarray:
    """Convert fractions or numbers of training rows to distinct row counts."""
    is_fraction = sizes.dtype.kind == "f"
    upper = 1 if is_fraction else n_samples
    if sizes.min() <= 0 or sizes.max() > upper:
        raise ValueError(
            f"train_sizes was read as {'fractions' if is_fraction else 'numbers'} of the training "
            f"rows and must be within (0, {upper}], but is within [{sizes.min()}, {sizes.max()}]."
        )
    counts = np.unique(np.maximum((sizes * n_samples).astype(int), 1) if is_fraction else sizes)
    if len(counts) < len(sizes):
        warnings.warn(
            "Removed duplicate entries from 'train_sizes'. Number of ticks will be less than the "
            f"size of 'train_sizes': {len(counts)} instead of {len(sizes)}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return counts
