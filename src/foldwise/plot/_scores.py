"""Plots of scores by time, training set size and fold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from foldwise.errors import InputError
from foldwise.plot import _artists, _style
from foldwise.plot._columns import join_notes, sample_rows
from foldwise.plot._labels import format_candidate_labels
from foldwise.plot._layout import finalize_axes, prepare_axes, use_integer_ticks
from foldwise.plot._predictions import resolve_splitter
from foldwise.plot._search_results import (
    CandidateTable,
    format_candidate_params,
    format_metric_label,
    read_candidate_table,
)
from foldwise.plot._ticks import get_row_limit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_N_PERMUTATIONS = 201


def best_so_far(
    results: Any,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the best test score against time, and each candidate as a dot.

    Time is the column `seconds`, when each candidate finished, or else the running sum of fit and
    score times. A table that is sorted by `rank`, with no `candidate` column to give the order,
    gets the median over random orders.

    Parameters
    ----------
    results, higher_is_better, metric, ax
        As for `score_by_param`.

    Returns
    -------
    Axes
    """
    trials = read_candidate_table(results, metric, higher_is_better)
    times, label = _get_elapsed_times(trials)
    signed_scores = trials.signed_scores[times.notna()]
    inliers = signed_scores[signed_scores >= trials.outlier_threshold]
    ax = prepare_axes(ax)
    if _is_order_unknown(trials):
        x, best = _simulate_random_order(times.max(), signed_scores.to_numpy())
        ax.plot(
            x, trials.sign * best, color=_style.BLUE, label="best so far, median over permutations"
        )
        inliers = signed_scores
    else:
        improvements = signed_scores.cummax().drop_duplicates()
        x = np.append(times[improvements.index], times.max())
        best = np.append(improvements, improvements.max())
        style_kwargs: dict[str, Any] = {
            "marker": "o",
            "ms": 4,
            "markevery": slice(-1),
            "color": _style.BLUE,
        }
        ax.step(x, trials.sign * best, where="post", label="best so far", zorder=3, **style_kwargs)
        sampled = sample_rows(inliers.index.to_numpy(), _artists.MAX_POINTS)
        _artists.draw_background_points(ax, times[sampled], trials.scores[sampled], "candidates")
        if len(inliers) < len(signed_scores):
            margin = 0.05 * np.ptp(inliers)
            ax.set_ylim(
                *sorted(trials.sign * np.array([inliers.min() - margin, inliers.max() + margin]))
            )
    ax.set_xlim(left=0)
    return finalize_axes(
        ax, label, trials.label, note=trials.describe_omitted(len(signed_scores) - len(inliers))
    )


def learning_curve(
    results: Any,
    X: Any = None,
    y: Any = None,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw train and test scores, with a standard deviation, against the number of training rows.

    Parameters
    ----------
    results : tuple or estimator
        What `foldwise.learning_curve` returns, or a model, with `X` and `y`.
    X, y : array-like, optional
    higher_is_better, metric, ax
        As for `score_by_param`.
    **options
        With a model, for `foldwise.learning_curve`. Here the training rows are shuffled by default,
        since a table may be sorted.

    Returns
    -------
    Axes
    """
    if X is not None or y is not None or hasattr(results, "fit"):
        from foldwise.evaluation import _curves

        folds = resolve_splitter(
            results, X, y, options.pop("cv", None), options.pop("groups", None)
        )
        options = {"shuffle": True, "random_state": 1, **options, "cv": folds}
        results = _curves.learning_curve(results, X, y, **options)
        if isinstance(options.get("scoring"), str):
            metric = metric or options["scoring"]
    elif options:
        raise InputError(f"{min(options)} applies only to a model with X and y; omit it.")
    sizes, train, test = _check_learning_curve(results)
    ax = prepare_axes(ax)
    for index, (name, scores) in enumerate((("test", test), ("train", train))):
        _artists.draw_line_with_band(
            ax, sizes, scores.mean(axis=1), scores.std(axis=1), name, index
        )
    use_integer_ticks(ax.xaxis)
    return finalize_axes(
        ax, "training rows", format_metric_label(metric or "score", higher_is_better)
    )


def fold_boxes(
    results: Any,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    most: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw a box plot of the folds' scores for each model, the best mean first.

    Each model is represented by its best candidate. With one model, its top candidates are shown.

    Parameters
    ----------
    results, higher_is_better, metric, ax
        As for `score_by_param`. `results` may also be what `compare` returns.
    most : int, default=20
        The maximum number of boxes.

    Returns
    -------
    Axes
    """
    if not isinstance(results, pd.DataFrame) and hasattr(results, "scores"):
        metric = metric or results.metric
        results = results.table[["score"]].join(results.scores.add_prefix("split"))
    trials = read_candidate_table(results, metric, higher_is_better)
    folds = trials.fold_scores.dropna(how="all")
    ranked = trials.signed_scores.sort_values(ascending=False, kind="stable").index
    if (ranked := ranked[ranked.isin(folds.index)]).empty:
        raise InputError(
            "The results have no score for each fold; use folds large enough to score."
        )
    by_model = trials.models.nunique() > 1
    if by_model:
        ranked = trials.models[ranked].drop_duplicates().index
    ax = prepare_axes(ax)
    top_indices, kind = ranked[: get_row_limit(ax, most)], "model" if by_model else "candidate"
    names, params_note = list(trials.models[top_indices]), ""
    if not by_model:
        names, params_note = format_candidate_labels(format_candidate_params(trials, top_indices))
    _artists.draw_boxes(ax, names, [folds.loc[index].dropna().to_numpy() for index in top_indices])
    style_kwargs: dict[str, Any] = {"color": _style.ORANGE, "mec": "black", "mew": 0.5, "zorder": 3}
    ax.plot(
        trials.scores[top_indices],
        range(len(top_indices)),
        "D",
        markersize=4.5,
        label="mean",
        **style_kwargs,
    )
    note = f"the best {len(top_indices)} of {len(ranked):,} {kind}s" * (
        len(top_indices) < len(ranked)
    )
    return finalize_axes(
        ax, trials.label, kind, note=join_notes(params_note, note, trials.describe_omitted())
    )


def _get_elapsed_times(trials: CandidateTable) -> tuple[pd.Series, str]:
    if (seconds := trials.get_numeric_column("seconds"))[trials.signed_scores.index].notna().any():
        return seconds, "seconds"
    names = ("mean_fit_time", "mean_score_time", "fit_time", "score_time")
    fold_seconds = pd.concat(
        [trials.get_numeric_column(name) for name in names], axis="columns"
    ).sum(axis="columns")
    if not fold_seconds.any():
        raise InputError("The results have no times; add a column seconds or fit_time.")
    n_folds = trials.get_numeric_column("n_done").fillna(max(trials.fold_scores.shape[1], 1))
    return (fold_seconds * n_folds).cumsum(), "fit and score time (seconds)"


def _is_order_unknown(trials: CandidateTable) -> bool:
    if trials.key is not None or {"seconds", "candidate"} & set(trials.table.columns):
        return False
    ranks = trials.get_numeric_column("rank").dropna()
    return len(ranks) > 1 and bool(ranks.is_monotonic_increasing)


def _simulate_random_order(
    total_seconds: float, signed_scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the expected time and the median best score by number of evaluated candidates."""
    rng = np.random.default_rng(0)
    counts = np.unique(np.geomspace(1, len(signed_scores), 500).round().astype(int))
    best_scores = [
        np.maximum.accumulate(rng.permutation(signed_scores))[counts - 1]
        for _ in range(_N_PERMUTATIONS)
    ]
    return total_seconds * counts / len(signed_scores), np.median(best_scores, axis=0)


def _check_learning_curve(results: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    try:
        sizes, train, test = (np.asarray(array, dtype=float) for array in results[:3])
        is_curve = train.shape == test.shape and train.ndim == 2 and sizes.shape == (len(train),)
    except TypeError, ValueError, KeyError:
        is_curve = False
    if not is_curve:
        raise InputError(
            "Pass the sizes and scores that learning_curve returns, or model, X and y."
        )
    return sizes, train, test
