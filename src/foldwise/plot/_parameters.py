"""Plots of search scores against parameter values."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle

from foldwise.errors import InputError
from foldwise.plot import _artists, _style
from foldwise.plot._columns import is_numeric, join_notes, sample_rows
from foldwise.plot._groups import DEFAULT_MAX_GROUPS
from foldwise.plot._layout import add_colorbar, finalize_axes, prepare_axes, use_integer_ticks
from foldwise.plot._search_results import CandidateTable, group_param_values, read_candidate_table
from foldwise.plot._ticks import (
    fits_horizontally,
    get_row_limit,
    set_column_labels,
    set_matrix_labels,
    set_row_labels,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CELLS_PER_AXIS = 20
_MAX_LINE_POINTS = 200


def score_by_param(
    results: Any,
    param: str,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the test score, and any train score, against one parameter.

    Where other parameters vary too, the lines follow the best candidate at each value, or in each
    of 12 bins, and the others are dots. The band is one standard deviation over the folds.

    Parameters
    ----------
    results : search, result, dict or DataFrame
        A fitted search or AutoML model, what `honest_search` returns, `cv_results_`, or a table
        from `read_results` or a run directory's results.csv.
    param : str
        The pipeline step prefix is optional.
    higher_is_better : bool, default=True
        False for a loss with its natural sign, as in a run directory.
    metric : str, optional
        The label of the scores. In a search with several metrics it also selects one.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    trials = read_candidate_table(results, metric, higher_is_better)
    values = trials.get_param_values(param)
    ax = prepare_axes(ax)
    if is_numeric(values) and np.isfinite(values).all() and values.nunique() > 1:
        is_only_param = (
            len(trials.get_varying_params()) == 1 and trials.models[values.index].nunique() == 1
        )
        max_groups, n_bins = (
            (_MAX_LINE_POINTS, _MAX_LINE_POINTS) if is_only_param else (DEFAULT_MAX_GROUPS, 12)
        )
        best_indices = _find_best_per_group(
            trials, values, group_param_values(values, max_groups, n_bins).codes
        )
        other_indices, note = _select_other_candidates(trials, values.index, best_indices)
        _draw_numeric_param(ax, trials, values, best_indices)
        _artists.draw_background_points(
            ax, values[other_indices], trials.scores[other_indices], "other candidates"
        )
        return finalize_axes(ax, param, trials.label, note=note)
    groups = group_param_values(values, get_row_limit(ax, DEFAULT_MAX_GROUPS), 8)
    is_horizontal = fits_horizontally(ax, groups.names)
    best_indices = _find_best_per_group(trials, values, groups.codes)
    other_indices, note = _select_other_candidates(trials, values.index, best_indices)
    _draw_categorical_param(
        ax,
        trials,
        pd.Series(groups.codes, values.index),
        best_indices,
        other_indices,
        is_horizontal,
    )
    (set_column_labels if is_horizontal else set_row_labels)(ax, groups.names)
    x, y = (param, trials.label) if is_horizontal else (trials.label, param)
    return finalize_axes(ax, x, y, note=note)


def heat_map(
    results: Any,
    x: str,
    y: str,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the best test score for each pair of values, or of bins if there are over 20 values.

    Brighter cells are better, and the best is outlined.

    Parameters
    ----------
    results, higher_is_better, metric, ax
        As for `score_by_param`.
    x, y : str
        Two parameters.

    Returns
    -------
    Axes
    """
    trials = read_candidate_table(results, metric, higher_is_better)
    param_values = pd.concat(
        {"x": trials.get_param_values(x), "y": trials.get_param_values(y)},
        axis="columns",
        join="inner",
    )
    if param_values.empty or x == y:
        raise InputError("x and y must be two parameters that some candidate sets together.")
    n_bins = int(np.clip(np.sqrt(len(param_values) / 2), 3, 8))
    columns, rows = (
        group_param_values(param_values[axis], _MAX_CELLS_PER_AXIS, n_bins) for axis in "xy"
    )
    best = (
        trials.signed_scores[param_values.index]
        .groupby([rows.codes, columns.codes])
        .max()
        .unstack()
    )
    cells = trials.sign * best.to_numpy()
    ax = prepare_axes(ax)
    colormap = _style.COLORMAP + "_r" * (trials.sign < 0)
    # Exclude outliers from the color range, which they would otherwise dominate.
    inliers = cells[trials.sign * cells >= trials.outlier_threshold]
    style_kwargs: dict[str, Any] = {"cmap": colormap, "edgecolors": "white", "linewidths": 0.5}
    mesh = ax.pcolormesh(
        np.ma.masked_invalid(cells), vmin=inliers.min(), vmax=inliers.max(), **style_kwargs
    )
    ax.set_ylim(len(cells), 0)
    best_index = trials.signed_scores[param_values.index].argmax()
    corner = columns.codes[best_index], rows.codes[best_index]
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, edgecolor="black", lw=2, clip_on=False))
    width = set_matrix_labels(ax, columns.names, rows.names, offset=0.5)
    _artists.annotate_cells(
        ax, mesh, np.isfinite(cells), _choose_format_spec(cells), width, offset=0.5
    )
    extend = (
        "neither" if inliers.size == best.count().sum() else "min" if trials.sign > 0 else "max"
    )
    add_colorbar(ax, mesh, trials.label, extend=extend)
    note = "the best candidate of each cell" * bool(best.count().sum() < len(param_values))
    return finalize_axes(ax, x, y, [], join_notes(note, trials.describe_omitted()))


def param_importance(
    results: Any,
    *,
    higher_is_better: bool = True,
    metric: str | None = None,
    most: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Draw the fraction of the variance in test scores that each parameter explains by itself.

    This is the main effect of an analysis of variance, corrected for chance unless the
    candidates are a full grid. Among several models, the choice of model is one bar, and
    parameters count only within their model.

    Parameters
    ----------
    results, higher_is_better, metric, ax
        As for `score_by_param`.
    most : int, default=20
        The maximum number of parameters to show.

    Returns
    -------
    Axes
    """
    trials = read_candidate_table(results, metric, higher_is_better)
    scores, models = trials.signed_scores, trials.models[trials.signed_scores.index]
    is_grid, effects = trials.is_grid, []
    if models.nunique() > 1:
        effects.append(
            ("(model)", _compute_main_effect(scores, models, pd.Series(0, scores.index), is_grid))
        )
    is_exact = is_grid or len(trials.get_varying_params()) == 1 == models.nunique()
    for name, short_name in trials.get_varying_params().items():
        if len(values := trials.params[name].reindex(scores.index).dropna()):
            n_bins = int(np.clip(np.sqrt(len(values)), 2, 10))
            is_discrete = is_exact or values.nunique() <= len(values) / 2
            codes = group_param_values(
                values, 2 * len(values) if is_discrete else n_bins, n_bins
            ).codes
            effect = _compute_main_effect(
                scores[values.index], codes, models[values.index], is_exact
            )
            effects.append((short_name, effect))
    if not effects:
        raise InputError("No parameter varies among these candidates; at least one must.")
    total = len(scores) * scores.var(ddof=0) if np.ptp(scores) else np.inf
    ax = prepare_axes(ax)
    top_effects = sorted(effects, key=lambda pair: -pair[1])[: get_row_limit(ax, most)]
    _artists.draw_bars(
        ax, [name for name, _ in top_effects], [effect / total for _, effect in top_effects], ".0%"
    )
    ax.set_xlim(0, 1.15)
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0%", "25%", "50%", "75%", "100%"])
    note = f"the top {len(top_effects)} of {len(effects)}" * (len(top_effects) < len(effects))
    label = f"variance in {trials.metric} explained"
    return finalize_axes(ax, label, "parameter", [], join_notes(note, trials.describe_omitted()))


def _compute_main_effect(
    scores: pd.Series, codes: Any, block_labels: pd.Series, is_exact: bool
) -> float:
    """Return the between-group sum of squares, corrected for chance unless `is_exact`."""
    groups, blocks = scores.groupby([block_labels, codes]), scores.groupby(block_labels)
    means = groups.transform("mean")
    between_ss = ((means - blocks.transform("mean")) ** 2).sum()
    if is_exact:
        return float(between_ss)
    residual_variance = ((scores - means) ** 2).sum() / max(len(scores) - groups.ngroups, 1)
    return max(float(between_ss - residual_variance * (groups.ngroups - blocks.ngroups)), 0.0)


def _find_best_per_group(trials: CandidateTable, values: pd.Series, codes: Any) -> pd.Index:
    """Return the index of the best candidate of each group, in group order."""
    return pd.Index(trials.signed_scores[values.index].groupby(codes).idxmax())


def _select_other_candidates(
    trials: CandidateTable, candidates: pd.Index, best_indices: pd.Index
) -> tuple[np.ndarray, str]:
    """Return a sample of the remaining candidates without outliers, and a note on omissions."""
    signed_scores = trials.signed_scores[candidates.difference(best_indices)]
    inliers = signed_scores.index[
        signed_scores >= min(trials.outlier_threshold, trials.signed_scores[best_indices].min())
    ].to_numpy()
    return sample_rows(inliers, _artists.MAX_POINTS), trials.describe_omitted(
        len(signed_scores) - len(inliers)
    )


def _get_score_series(
    trials: CandidateTable, best_indices: pd.Index
) -> list[tuple[pd.Series, pd.Series, dict[str, Any]]]:
    series = (
        ("test", trials.scores, trials.get_statistic("std_test")),
        ("train", trials.get_statistic("mean_train"), trials.get_statistic("std_train")),
    )
    return [
        (means[best_indices], stds[best_indices], {"label": name, **_style.get_marker_style(index)})
        for index, (name, means, stds) in enumerate(series)
        if means[best_indices].notna().any()
    ]


def _draw_numeric_param(
    ax: Axes, trials: CandidateTable, values: pd.Series, best_indices: pd.Index
) -> None:
    for index, (means, stds, style_kwargs) in enumerate(_get_score_series(trials, best_indices)):
        _artists.draw_line_with_band(
            ax, values[best_indices], means, stds, style_kwargs["label"], index
        )
    distinct = np.unique(values)
    low, median, high = distinct[0], np.median(distinct), distinct[-1]
    if low >= 0 and high >= 30 * (min_positive := distinct[distinct > 0][0]) and median < high / 5:
        ax.set_xscale("log") if low else ax.set_xscale("symlog", linthresh=min_positive)
    elif (distinct % 1 == 0).all():
        use_integer_ticks(ax.xaxis)


def _draw_categorical_param(
    ax: Axes,
    trials: CandidateTable,
    codes: pd.Series,
    best_indices: pd.Index,
    other_indices: Any,
    is_horizontal: bool,
) -> None:
    axis_order = 1 if is_horizontal else -1
    for index, (means, stds, style_kwargs) in enumerate(_get_score_series(trials, best_indices)):
        positions = codes[best_indices].to_numpy() + 0.15 * index
        ax.plot(
            *(positions, means.to_numpy())[::axis_order], linestyle="", zorder=3, **style_kwargs
        )
        draw_error_bars = ax.vlines if is_horizontal else ax.hlines
        draw_error_bars(positions, means - stds, means + stds, colors=style_kwargs["color"])
    positions = codes[other_indices] - np.random.default_rng(0).uniform(
        0.08, 0.3, len(other_indices)
    )
    x, y = (positions, trials.scores[other_indices])[::axis_order]
    _artists.draw_background_points(ax, x, y, "other candidates")


def _choose_format_spec(cells: np.ndarray) -> str:
    """Return a format spec that shows three significant digits of the median score."""
    median = np.nanmedian(np.abs(cells)) or 1
    if not 1e-3 <= median < 1e6 or np.nanmax(np.abs(cells)) > 1e3 * median:
        return ".3g"
    return f",.{max(0, 2 - int(np.floor(np.log10(median * 0.999))))}f"
