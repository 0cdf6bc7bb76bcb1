"""Decision surface of a classifier over two features."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, to_rgb
from sklearn.base import clone, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from foldwise.errors import InputError
from foldwise.plot import _artists, _style
from foldwise.plot._columns import (
    describe_omitted_rows,
    find_complete_rows,
    is_numeric,
    join_notes,
    make_unknown_name_error,
    normalize_dtype,
    sample_rows,
    to_dataframe,
    to_float_array,
)
from foldwise.plot._groups import factorize_sorted, format_distinct
from foldwise.plot._layout import add_colorbar, check_count, finalize_axes, prepare_axes
from foldwise.plot._predictions import (
    check_classes,
    check_model,
    check_single_target,
    find_class_index,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_CLASSES = 56
_BATCH_CELLS, _MAX_CELLS = 2_000_000, 20_000_000  # points times columns


def decision_surface(
    model: Any,
    X: Any,
    y: Any,
    features: Sequence[Any] | None = None,
    probability: bool = False,
    *,
    positive: Any = None,
    resolution: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """Draw the class that a model predicts over two features, with the rows on top.

    A fitted model is used as is; otherwise a clone is fitted on all of X. The model's other
    features are fixed at their median or most frequent value.

    Parameters
    ----------
    model : classifier
    X : DataFrame or 2-d array
    y : array-like
    features : two names or positions, optional
        By default the two numeric columns whose means differ most between the classes.
    probability : bool, default=False
        Shade by the probability of the `positive` class. With more than two classes and no
        `positive`, the most probable class is drawn, with opacity increasing with its probability.
    positive : label, optional
        Defaults to the second of two classes.
    resolution : int, default=200
        Grid points per axis; reduced if there are hundreds of columns.
    ax : Axes, optional
        Defaults to the axes of a new pyplot figure.

    Returns
    -------
    Axes
    """
    check_model(model, X, y)
    check_count("resolution", resolution, 2)
    table = to_dataframe(X, "X")
    title = getattr(y, "name", None) or "class"
    y = check_single_target(y)
    codes, classes = _check_classification_target(model, y, probability)
    feature_indices = None if features is None else _resolve_features(table, features)
    if not _is_fitted(model):
        model = clone(model).fit(X, y)
    model_columns = _find_model_columns(model, table, feature_indices)
    feature_indices = feature_indices or _select_features(table, model_columns, codes)
    x_values, y_values = (to_float_array(table.iloc[:, index]) for index in feature_indices)
    rows = find_complete_rows(x_values, y_values)
    resolution = min(resolution, max(40, int(np.sqrt(_MAX_CELLS / len(model_columns)))))
    coordinates = [_make_coordinates(values, resolution) for values in (x_values, y_values)]
    prediction_grid = _PredictionGrid(
        model, table, model_columns, feature_indices, coordinates, _should_use_dataframe(model, X)
    )
    model_classes = list(getattr(model, "classes_", classes))
    classes += [label for label in model_classes if label not in classes]
    ax = prepare_axes(ax, 0.8)
    if not probability:
        _draw_classes(
            ax, prediction_grid, _encode_labels(prediction_grid.predict("predict"), classes), 0.3
        )
    else:
        _draw_probabilities(
            ax,
            prediction_grid,
            prediction_grid.predict("predict_proba"),
            model_classes,
            classes,
            positive,
        )
    sampled_rows = sample_rows(rows, _artists.MAX_POINTS, codes)
    style_kwargs = {"edgecolors": "white", "linewidths": 0.4, "alpha": 1}
    legend = _artists.scatter_by_class(
        ax,
        x_values[sampled_rows],
        y_values[sampled_rows],
        codes[sampled_rows],
        format_distinct(classes),
        **style_kwargs,
    )
    ax.grid(False)
    fixed_note = "other columns fixed at median or mode" * (len(model_columns) > 2)
    names = [
        table.columns[index] if hasattr(X, "columns") else f"x{index}" for index in feature_indices
    ]
    note = join_notes(fixed_note, describe_omitted_rows(len(sampled_rows), len(rows), len(table)))
    return finalize_axes(ax, names[0], names[1], legend, note, title)


@dataclass(frozen=True)
class _PredictionGrid:
    """A grid over two features, and a fitted model that may also use other columns."""

    model: Any
    table: pd.DataFrame
    model_columns: list[int]
    feature_indices: list[int]
    coordinates: list[np.ndarray]
    use_dataframe: bool

    def predict(self, method: str) -> np.ndarray:
        """Return the output of the model's `method` at each grid point, in row-major order."""
        points = np.stack([mesh.ravel() for mesh in np.meshgrid(*self.coordinates)], axis=1)
        template_row = self.table.iloc[[0]].copy()
        for index in set(self.model_columns) - set(self.feature_indices):
            template_row.isetitem(index, _get_median_or_mode(self.table.iloc[:, index]))
        outputs = []
        for batch in np.array_split(
            points, 1 + len(points) * len(self.model_columns) // _BATCH_CELLS
        ):
            rows = template_row.iloc[np.zeros(len(batch), dtype=int)].reset_index(drop=True)
            for index, values in zip(self.feature_indices, batch.T, strict=True):
                rows.isetitem(index, values)
            rows = rows.iloc[:, self.model_columns]
            outputs.append(
                getattr(self.model, method)(rows if self.use_dataframe else rows.to_numpy())
            )
        return np.concatenate(outputs)

    def draw_image(self, ax: Axes, values: np.ndarray, **style_kwargs: Any) -> Any:
        """Draw `values` as an image, whose file size, unlike that of contours, is bounded."""
        bounds = [
            (coordinates[0], coordinates[-1], (coordinates[1] - coordinates[0]) / 2)
            for coordinates in self.coordinates
        ]
        extent = [
            limit
            for low, high, half_step in bounds
            for limit in (low - half_step, high + half_step)
        ]
        image_kwargs: dict[str, Any] = {"extent": extent, "origin": "lower", "aspect": "auto"}
        return ax.imshow(
            self.reshape_to_grid(values), interpolation="nearest", **image_kwargs, **style_kwargs
        )

    def reshape_to_grid(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.coordinates[1]), -1)


def _draw_classes(
    ax: Axes, prediction_grid: _PredictionGrid, codes: np.ndarray, opacity: Any
) -> None:
    """Color each grid point by its class code."""
    n_colors = max(codes.max() + 1, 2)
    alpha = prediction_grid.reshape_to_grid(np.broadcast_to(opacity, codes.shape)).copy()
    # Adjacent classes may share a color, so draw their boundaries.
    if n_colors > len(_style.PALETTE):
        grid = prediction_grid.reshape_to_grid(codes)
        alpha[1:][grid[1:] != grid[:-1]] = 0
        alpha[:, 1:][grid[:, 1:] != grid[:, :-1]] = 0
    colormap = ListedColormap([_style.get_color(index) for index in range(n_colors)])
    prediction_grid.draw_image(
        ax, codes, cmap=colormap, vmin=-0.5, vmax=n_colors - 0.5, alpha=alpha
    )


def _draw_probabilities(
    ax: Axes,
    prediction_grid: _PredictionGrid,
    proba: np.ndarray,
    model_classes: list[Any],
    classes: list[Any],
    positive: Any,
) -> None:
    codes = _encode_labels(model_classes, classes)
    if positive is None and len(model_classes) > 2:
        confidence = (proba.max(axis=1) - 1 / len(model_classes)) / (1 - 1 / len(model_classes))
        _draw_classes(ax, prediction_grid, codes[proba.argmax(axis=1)], 0.5 * confidence.clip(0, 1))
        return
    index = (
        len(model_classes) - 1 if positive is None else find_class_index(positive, model_classes)
    )
    negative_colors = [_style.get_color(codes[1 - index])] if len(model_classes) == 2 else []
    stops = [
        (1 + np.array(to_rgb(color))) / 2
        for color in (*negative_colors, "white", _style.get_color(codes[index]))
    ]
    colormap = LinearSegmentedColormap.from_list("probability", stops)
    image = prediction_grid.draw_image(ax, proba[:, index], cmap=colormap, vmin=0, vmax=1)
    add_colorbar(ax, image, f"probability of {model_classes[index]}")


def _encode_labels(labels: Any, classes: list[Any]) -> np.ndarray:
    codes, unique_labels = pd.factorize(np.ravel(labels))
    return np.array([find_class_index(label, classes) for label in unique_labels])[codes]


def _find_model_columns(
    model: Any, table: pd.DataFrame, feature_indices: list[int] | None
) -> list[int]:
    """Return the indices in `table` of the model's features, in the model's order."""
    names, feature_names = list(table.columns), list(getattr(model, "feature_names_in_", ()))
    n_features = getattr(model, "n_features_in_", len(names))
    if feature_names and set(feature_names) <= set(names):
        model_columns = [names.index(name) for name in feature_names]
    elif n_features == len(names):
        model_columns = list(range(n_features))
    elif n_features == 2 and feature_indices:
        model_columns = feature_indices
    else:
        raise InputError(
            f"The model was fitted on {n_features} columns and X has {len(names)}; "
            "pass the columns that it was fitted on."
        )
    if not set(feature_indices or ()) <= set(model_columns):
        raise InputError("The model was not fitted on these features; choose two of its own.")
    return model_columns


def _should_use_dataframe(model: Any, X: Any) -> bool:
    """Return False for an array, or if a model fitted on an array would warn about column names."""
    is_unnamed = hasattr(model, "n_features_in_") and not hasattr(model, "feature_names_in_")
    return hasattr(X, "columns") and not (is_unnamed and isinstance(X.columns[0], str))


def _check_classification_target(
    model: Any, y: np.ndarray, probability: bool
) -> tuple[np.ndarray, list[Any]]:
    if hasattr(model, "__sklearn_tags__") and is_regressor(model):
        raise InputError(f"{type(model).__name__} is a regressor; use predicted_vs_actual.")
    if probability and not hasattr(model, "predict_proba"):
        raise InputError(
            f"This {type(model).__name__} has no predict_proba; drop probability=True."
        )
    check_classes(y)
    codes, classes = factorize_sorted(y)
    if len(classes) > _MAX_CLASSES:
        raise InputError(f"y must have at most {_MAX_CLASSES} classes, got {len(classes):,}.")
    return codes, list(classes)


def _is_fitted(model: Any) -> bool:
    if not hasattr(model, "__sklearn_tags__"):
        return hasattr(model, "classes_") or not hasattr(model, "get_params")
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def _resolve_features(table: pd.DataFrame, features: Any) -> list[int]:
    names, feature_indices = list(table.columns), []
    for feature in [features] if np.ndim(features) == 0 else features:
        if feature in names:
            feature_indices.append(names.index(feature))
        elif isinstance(feature, int | np.integer) and -len(names) <= feature < len(names):
            feature_indices.append(int(feature) % len(names))
        else:
            raise make_unknown_name_error("column", feature, names)
    if len(feature_indices) != 2 or feature_indices[0] == feature_indices[1]:
        raise InputError("features must be two different columns, by name or by position.")
    if not all(is_numeric(normalize_dtype(table.iloc[:, index])) for index in feature_indices):
        raise InputError("features must be numeric columns.")
    return feature_indices


def _select_features(table: pd.DataFrame, model_columns: list[int], codes: np.ndarray) -> list[int]:
    """Return the two columns with the largest fraction of variance explained by the class means."""
    rows = sample_rows(np.arange(len(table)), 20_000, codes)
    explained = {}
    for index in model_columns:
        if is_numeric(values := normalize_dtype(table.iloc[rows, index])):
            values = values.astype(float).replace([np.inf, -np.inf], np.nan)
            means = values.groupby(codes[rows]).transform("mean")
            explained[index] = means.var() / values.var() if values.var() > 0 else -1
    if len(explained) < 2:
        raise InputError(f"X must have at least two numeric columns, got {len(explained)}.")
    return sorted(sorted(explained, key=lambda index: -explained[index])[:2])


def _make_coordinates(values: np.ndarray, resolution: int) -> np.ndarray:
    """Return grid coordinates with a 5% margin.

    They are non-negative if `values` are, because some models reject negative input.
    """
    low, high = np.nanmin(values), np.nanmax(values)
    margin = 0.05 * (high - low) or 0.5
    start = low - margin if low < 0 else max(low - margin, low / 2)
    return np.linspace(start, high + margin, resolution)


def _get_median_or_mode(values: pd.Series) -> Any:
    """Return the lower median or the mode of `values`, as a length-1 array of the same dtype."""
    if not len(non_missing := values.dropna()):
        return values.array[:1]
    if is_numeric(normalize_dtype(non_missing)):
        return non_missing.sort_values().array[[(len(non_missing) - 1) // 2]]
    codes, _ = factorize_sorted(non_missing)
    return non_missing.array[[np.argmax(codes == np.bincount(codes).argmax())]]
