"""Selection rules for `refit=`."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.stats import rankdata

from foldwise.errors import InputError

# Parameters with which model complexity increases or decreases. None means "no limit".
_INCREASING = """n_estimators max_iter iterations max_depth depth max_leaf_nodes num_leaves
    C gamma degree k percentile n_components n_features_to_select hidden_layer_sizes n_knots
    max_features n_bins max_bins learning_rate"""
_DECREASING = """alpha ccp_alpha n_neighbors min_samples_leaf min_samples_split
    min_child_weight min_impurity_decrease min_weight_fraction_leaf shrinkage reg_param reg_alpha
    min_child_samples reg_lambda l2_regularization l2_leaf_reg var_smoothing epsilon min_df"""
_COMPLEXITY_SIGN = dict.fromkeys(_INCREASING.split(), 1) | dict.fromkeys(_DECREASING.split(), -1)


def one_standard_error(
    cv_results: Mapping[str, Any],
    *,
    metric: str | None = None,
    complexity: Callable[[Mapping[str, Any]], Any] | None = None,
) -> int:
    """Choose the simplest candidate whose score is within one standard error of the best.

    Pass it as `refit=one_standard_error`, or with options through `functools.partial`. The
    standard error is that of the best candidate's mean over its splits.

    Parameters
    ----------
    cv_results : dict
        A search's `cv_results_`.
    metric : str, optional
        With several metrics, the one that decides. By default the first.
    complexity : callable, optional
        Takes a candidate's parameters and returns a sort key, lowest for the simplest. By
        default, candidates are ranked on each parameter of a known direction (fewer and smaller
        trees, stronger penalties, more neighbors, fewer features), and the ranks are averaged.
        Ties are broken by the mean score.

    Returns
    -------
    int
        The index of the selected candidate.
    """
    names = [key.removeprefix("rank_test_") for key in cv_results if key.startswith("rank_test_")]
    if (metric := metric or names[0]) not in names:
        raise InputError(
            f"Unknown metric {metric!r}; use one of {', '.join(names)}.", parameter="metric"
        )
    means = np.asarray(cv_results[f"mean_test_{metric}"], dtype=float)
    if np.isnan(means).all():
        return 0
    best_index = int(np.nanargmax(means))
    n_splits = sum(f"split{index}_test_{metric}" in cv_results for index in range(len(cv_results)))
    std = np.nan_to_num(cv_results[f"std_test_{metric}"][best_index])
    standard_error = std / np.sqrt(max(n_splits - 1, 1))
    eligible = np.flatnonzero(means >= means[best_index] - standard_error)
    params = [cv_results["params"][index] for index in eligible]
    keys = list(map(complexity, params)) if complexity else _rank_complexity(params).tolist()
    return int(min(zip(keys, -means[eligible], eligible, strict=True))[2])


def _rank_complexity(candidates: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Sum the ranks, scaled to [0, 1], on each known parameter. A missing one counts as 0.5."""
    total = np.zeros(len(candidates))
    for name in dict.fromkeys(name for params in candidates for name in params):
        param_name = name.rpartition("__")[2]
        if param_name not in _COMPLEXITY_SIGN:
            continue
        values = (params.get(name, np.nan) for params in candidates)
        magnitudes = np.array([_to_magnitude(param_name, value) for value in values])
        ranks = rankdata(_COMPLEXITY_SIGN[param_name] * magnitudes, nan_policy="omit") - 0.5
        total += np.nan_to_num(ranks / max(np.sum(~np.isnan(magnitudes)), 1), nan=0.5)
    return total.round(12)


def _to_magnitude(name: str, value: Any) -> float:
    if isinstance(value, Real):
        return np.inf if name == "max_depth" and value <= 0 else float(value)  # LightGBM's -1
    if name == "hidden_layer_sizes":
        return float(np.sum(value))
    if value is None or (isinstance(value, str) and value == "all"):
        return np.inf if _COMPLEXITY_SIGN[name] > 0 else 0.0
    return np.nan
