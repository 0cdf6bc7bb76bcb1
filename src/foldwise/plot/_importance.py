"""Permutation feature importance on held-out rows."""

from __future__ import annotations

from itertools import takewhile
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.errors import InputError
from foldwise.plot import _artists
from foldwise.plot._columns import (
    find_complete_rows,
    get_column,
    sample_rows,
    to_dataframe,
    to_float_array,
)
from foldwise.plot._layout import check_count, finalize_axes, prepare_axes
from foldwise.plot._predictions import resolve_splitter
from foldwise.plot._style import GRAY
from foldwise.plot._ticks import get_row_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_TEST_ROWS = 5000  # per fold


def permutation_importance(
    model: Any, X: Any, y: Any, *, most: int = 20, ax: Axes | None = None, **options: Any
) -> Axes:
    """Draw the decrease in a model's held-out score when each column is shuffled.

    Parameters
    ----------
    model, X, y, **options
        As for `importance_table`.
    most : int, default=20
        The maximum number of features to show.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    check_count("most", most)
    scoring = options.get("scoring")
    metric = scoring.removeprefix("neg_") if isinstance(scoring, str) else None
    return importances(importance_table(model, X, y, **options), metric=metric, most=most, ax=ax)


def importance_table(
    model: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Any = None,
    n_repeats: int = 5,
    random_state: Any = 1,
    **options: Any,
) -> pd.DataFrame:
    """Compute the decrease in the held-out score when each column of X is shuffled.

    For each split, a copy of the model is fitted on the training rows. Each column is then shuffled
    among the held-out rows, or among 5,000 of them.

    Parameters
    ----------
    model : estimator
    X : DataFrame or 2-d array
    y : array-like
    cv : int or splitter, optional
        By default five folds.
    groups : array-like, optional
        Rows of one group stay on one side of each split.
    scoring : str or scorer, optional
        By default the model's `score`.
    n_repeats : int, default=5
        Shuffles of each column on each split.
    random_state : int, RandomState or None, default=1
    **options
        `n_jobs` and other arguments of `cross_validate`.

    Returns
    -------
    DataFrame
        `feature`, and the mean (`importance`) and `std` of the decrease over splits and shuffles.
    """
    from sklearn.metrics import check_scoring
    from sklearn.utils import check_random_state

    from foldwise._engine.indexing import take_rows
    from foldwise.evaluation._validation import cross_validate
    from foldwise.plot._permutation import compute_importances

    check_count("n_repeats", n_repeats)
    if isinstance(scoring, list | tuple | set | dict):
        raise InputError("scoring must be a single metric name or scorer.")
    splitter = resolve_splitter(model, X, y, cv, groups)
    table = to_dataframe(X, "X")
    if not hasattr(X, "columns") and np.ndim(X) != 2:
        raise InputError("X has no columns to shuffle; pass a DataFrame or a 2-d array.")
    splits = list(takewhile(lambda split: len(split[1]) > 1, splitter.split(X, y)))
    if len(splits) < splitter.get_n_splits(X, y):
        raise InputError("A fold of one row cannot be shuffled; use fewer folds.")
    X = table if hasattr(X, "columns") else np.asarray(X)
    options |= {"cv": splits, "scoring": scoring, "error_score": "raise", "return_estimator": True}
    rng, fold_importances = check_random_state(random_state), []
    models = cross_validate(model, X, y, **options)["estimator"]
    for fitted_model, (_, test) in zip(models, splits, strict=True):
        X_test, y_test = (take_rows(array, sample_rows(test, _MAX_TEST_ROWS)) for array in (X, y))
        fold_importances.append(
            compute_importances(
                fitted_model, X_test, y_test, check_scoring(fitted_model, scoring), n_repeats, rng
            )
        )
    names = list(X.columns) if hasattr(X, "columns") else [f"x{index}" for index in table.columns]
    all_importances = np.hstack(fold_importances)
    return pd.DataFrame(
        {"feature": names, "importance": all_importances.mean(1), "std": all_importances.std(1)}
    )


def importances(
    table: Any, *, metric: str | None = None, most: int = 20, ax: Axes | None = None
) -> Axes:
    """Draw a precomputed table of importances in descending order.

    Parameters
    ----------
    table : DataFrame
        With `feature`, `importance` and optionally `std`, as `importance_table` returns, or `low`
        and `high`, as in the `importance_table_` of an AutoML model.
    metric : str, optional
        The metric name for the axis label. Defaults to `table.attrs["metric"]`.
    most : int, default=20
        The maximum number of features to show.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    metric = metric or getattr(table, "attrs", {}).get("metric", "score").removeprefix("neg_")
    table = to_dataframe(table, "table")
    names, values = get_column(table, "feature"), to_float_array(get_column(table, "importance"))
    rows = find_complete_rows(values)
    ax = prepare_axes(ax)
    rows = rows[np.argsort(-values[rows], kind="stable")][: get_row_limit(ax, most)]
    _artists.draw_bars(ax, list(names[rows]), values[rows])
    if {"low", "high"} <= set(table.columns):
        low, high = (to_float_array(get_column(table, name))[rows] for name in ("low", "high"))
        ax.hlines(range(len(rows)), low, high, "black", linewidth=1, label="95% interval")
    elif "std" in table.columns and table["std"].notna().any():
        std = to_float_array(get_column(table, "std"))[rows]
        bounds = values[rows] - std, values[rows] + std
        ax.hlines(range(len(rows)), *bounds, "black", linewidth=1, label="± standard deviation")
    ax.axvline(0, color=GRAY, linewidth=0.8)
    note = f"the top {len(rows)} of {len(table):,} features" * (len(rows) < len(table))
    return finalize_axes(ax, f"permutation importance ({metric})", "feature", note=note)
