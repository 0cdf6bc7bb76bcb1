"""Builds scikit-learn's `cv_results_`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from foldwise._engine.results import ResultStore
from foldwise._engine.summary import rank_scores


def build_cv_results(results: ResultStore, train_scores: bool) -> dict[str, Any]:
    """Return `cv_results_`. Incomplete candidates rank last, regardless of `error_score`."""
    table: dict[str, Any] = {}
    for name in ("fit_time", "score_time"):
        table[f"mean_{name}"], table[f"std_{name}"] = _compute_mean_and_std(results.get_times(name))
    for name in dict.fromkeys(name for params in results.params for name in params):
        table[f"param_{name}"] = _build_param_column(results.params, name)
    table["params"] = list(results.params)
    train = results.get_scores("train") if train_scores else {}
    for metric, scores in results.get_scores("test").items():
        table |= _build_score_columns(f"test_{metric}", scores)
        means = table[f"mean_test_{metric}"]
        table[f"rank_test_{metric}"] = _rank_candidates(means, results.complete)
        if train_scores:
            table |= _build_score_columns(f"train_{metric}", train[metric])
    return table


def concatenate_cv_results(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return one `cv_results_` for the candidates of all `tables`, ranked together."""
    grid = [params for table in tables for params in table["params"]]
    merged: dict[str, Any] = {}
    for key in tables[0]:  # Later tables have a subset of its parameters.
        if key == "params":
            merged[key] = grid
        elif key.startswith("param_"):
            merged[key] = _build_param_column(grid, key.removeprefix("param_"))
        elif key.startswith("rank_"):
            merged[key] = rank_scores(merged[key.replace("rank_", "mean_", 1)])
        else:
            merged[key] = np.concatenate([table[key] for table in tables])
    return merged


def warn_non_finite_scores(table: Mapping[str, Any], finished: Any) -> None:
    for key, means in table.items():
        if key.startswith(("mean_test_", "mean_train_")) and not np.isfinite(means[finished]).all():
            subset = key.split("_")[1]
            warnings.warn(
                f"One or more of the {subset} scores are non-finite: {means}", stacklevel=4
            )


def _build_score_columns(name: str, scores: np.ndarray) -> dict[str, np.ndarray]:
    columns = {f"split{split}_{name}": scores[:, split] for split in range(scores.shape[1])}
    with np.errstate(invalid="ignore"):
        return columns | {f"mean_{name}": scores.mean(axis=1), f"std_{name}": scores.std(axis=1)}


def _compute_mean_and_std(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's mean and standard deviation over the splits that ran."""
    is_done = ~np.isnan(times)
    counts = np.where(is_done.any(axis=1), is_done.sum(axis=1), np.nan)
    means = times.sum(axis=1, where=is_done) / counts
    return means, np.sqrt(np.square(times - means[:, None]).sum(axis=1, where=is_done) / counts)


def _rank_candidates(means: np.ndarray, complete: np.ndarray) -> np.ndarray:
    ranked = complete & ~np.isnan(means)
    ranks = rank_scores(np.where(ranked, means, np.nan))
    if not ranked.any() and complete.any():
        ranks[~complete] = complete.sum() + 1
    return ranks


def _build_param_column(grid: Sequence[Mapping[str, Any]], name: str) -> Any:
    """Return a parameter's values, masked for the candidates that do not set it."""
    values = {index: params[name] for index, params in enumerate(grid) if name in params}
    dtype: Any = object
    if all(np.isscalar(value) or getattr(value, "shape", None) == () for value in values.values()):
        dtype = np.array(list(values.values())).dtype
    data = np.empty(len(grid), dtype=object if np.dtype(dtype).kind == "U" else dtype)
    mask = np.ones(len(grid), dtype=bool)
    for index, value in values.items():
        data[index], mask[index] = value, False
    return np.ma.MaskedArray(data, mask=mask)
