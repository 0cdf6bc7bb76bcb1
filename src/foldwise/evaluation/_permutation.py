"""A drop-in replacement for `permutation_test_score`."""

import warnings
from collections.abc import Iterator
from inspect import unwrap
from typing import Any

import numpy as np
from sklearn import get_config
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.model_selection import permutation_test_score as sklearn_permutation_test_score
from sklearn.utils import check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed

from foldwise._engine.indexing import take_rows
from foldwise._engine.plan import collect_plans
from foldwise._shortcuts.adapter import SklearnAdapter
from foldwise._utils.keys import get_type_name
from foldwise._utils.sklearn_private import check_arguments
from foldwise.evaluation._validation import cross_val_score


def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: dict[str, Any] | None = None,
    exact: bool = True,
) -> tuple[float, np.ndarray, float]:
    """Compare a cross-validated score with the scores for permuted targets.

    It takes the arguments of `sklearn.model_selection.permutation_test_score`, and this.

    Parameters
    ----------
    exact : bool, default=True
        As for `GridSearchCV`.

    Returns
    -------
    score : float
        The mean score for the true target.
    permutation_scores : ndarray of shape (n_permutations,)
        The mean score for each permutation.
    pvalue : float
        The fraction of all these scores that are at least `score`.
    """
    arguments = {name: value for name, value in locals().items() if name != "exact"}
    check_arguments(sklearn_permutation_test_score, arguments)
    config, adapter = get_config(), SklearnAdapter()
    final_estimator = adapter.decompose_estimator(estimator, False).final_estimator
    shortcuts = adapter.get_shortcuts(get_type_name(final_estimator))
    needs_sklearn = config["array_api_dispatch"] or config["enable_metadata_routing"]
    if needs_sklearn or not shortcuts or _has_state(estimator):
        return unwrap(sklearn_permutation_test_score)(**arguments)
    X, y, groups = indexable(X, y, groups)
    options: dict[str, Any] = {"groups": groups, "scoring": scoring, "params": params}
    options |= {"cv": check_cv(cv, y, classifier=is_classifier(estimator)), "exact": exact}
    options |= {"error_score": "raise", "progress": False}
    targets = _iter_permutations(y, groups, check_random_state(random_state), n_permutations)
    with collect_plans() as plans:
        score = cross_val_score(estimator, X, y, n_jobs=n_jobs, **options).mean()
    # Threads share the folds of one permutation. Workers are faster with whole permutations.
    threaded_names = {shortcut.name for shortcut in shortcuts if shortcut.supports_threads}
    uses_threads = all(plan.served.keys() <= threaded_names for plan in plans)
    outer_jobs, inner_jobs = (1, n_jobs) if uses_threads else (n_jobs, 1)
    split_scores = Parallel(outer_jobs, verbose=verbose)(
        delayed(cross_val_score)(estimator, X, target, n_jobs=inner_jobs, **options)
        for target in targets
    )
    scores = np.array([values.mean() for values in split_scores])
    return score, scores, (np.sum(scores >= score) + 1.0) / (n_permutations + 1)


def _has_state(estimator: Any) -> bool:
    """Return whether a fit depends on earlier ones. scikit-learn reuses one clone for all folds."""
    return any(
        isinstance(value, np.random.RandomState) or (name.endswith("warm_start") and value)
        for name, value in estimator.get_params().items()
    )


def _iter_permutations(
    y: Any, groups: Any, rng: np.random.RandomState, n_permutations: int
) -> Iterator[Any]:
    """Yield copies of `y` that are shuffled within each group."""
    codes = np.zeros(len(y), int) if groups is None else np.unique(groups, return_inverse=True)[1]
    order = np.argsort(codes, kind="stable")
    rows_by_group = np.split(order, np.cumsum(np.bincount(codes))[:-1])
    values = np.asarray(y)
    if groups is not None and all(
        (values[rows] == values[rows[0]]).all() for rows in rows_by_group
    ):
        warnings.warn(
            "Each group in `groups` has a single value of `y`, so no permutation within groups "
            "changes `y`, and the p-value is not meaningful.",
            stacklevel=2,
        )
    for _ in range(n_permutations):
        indices = np.empty_like(order)
        indices[order] = np.concatenate([rng.permutation(rows) for rows in rows_by_group])
        yield take_rows(y, indices)
