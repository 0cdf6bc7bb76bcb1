"""Conformal prediction intervals from out-of-fold residuals, divided by a predicted scale."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from foldwise.auto._error_scale import ErrorScale, fit_error_scale

DEFAULT_COVERAGE = 0.9

_COVERAGES = np.r_[np.arange(99) / 100, np.arange(981, 1000) / 1000, 0.9995, 0.9998]
_MAX_COLUMNS = 100
# These bound the calibration to under 1% of the time limit.
_TREE_ROWS_PER_SECOND, _MIN_TREE_ROWS, _MAX_TREE_ROWS, _ROWS_PER_TREE_ROW = 30, 200, 2500, 5
_PERIOD_COUNT = 4
_BAGGING_GAIN = 0.06  # the relative decrease in error from averaging fold models, without noise


@dataclass(frozen=True)
class HeldOutRows:
    """The calibration data of `IntervalModel`.

    predictions : `row`, `actual`, `predicted` and optionally `sample_weight`.
    matrix, groups : the encoded features and the group codes, indexed by `row`.
    columns : the numeric columns of `matrix`.
    is_time_ordered : whether `predictions` is sorted by time.
    bagged_weight : the ensemble weight of the members that average their fold models.
    """

    predictions: pd.DataFrame
    matrix: Any = None
    columns: tuple[int, ...] = ()
    groups: np.ndarray | None = None
    is_time_ordered: bool = False
    bagged_weight: float = 0.0


@dataclass(frozen=True)
class IntervalModel:
    """An interval is the prediction plus the row's scale times two quantiles.

    coverages : ascending from 0 to the highest that `row_count` supports.
    quantiles : of shape (n_coverages, 2).
    row_count : the effective number of calibration rows, given their weights.
    lower_bound : 0 for a nonnegative target, and otherwise -inf.
    widths : percentiles of the calibration rows' widths at `DEFAULT_COVERAGE`, if it is supported.
    """

    scale: ErrorScale
    coverages: np.ndarray
    quantiles: np.ndarray
    row_count: int
    lower_bound: float
    widths: dict[str, float] | None = None

    def compute_bounds(
        self, predictions: np.ndarray, scales: np.ndarray, coverage: float
    ) -> np.ndarray:
        quantiles = [np.interp(coverage, self.coverages, column) for column in self.quantiles.T]
        return np.maximum(predictions[:, None] + np.outer(scales, quantiles), self.lower_bound)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as numbers, lists and dicts."""
        return _convert_arrays(vars(self)) | {"scale": _convert_arrays(vars(self.scale))}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> IntervalModel:
        def read_fields(owner: Any, values: dict[str, Any]) -> dict[str, Any]:
            items = ((field.name, values[field.name]) for field in fields(owner))
            return {
                name: np.array(item) if isinstance(item, list) else item for name, item in items
            }

        scale: Any = ErrorScale(**read_fields(ErrorScale, saved["scale"]))
        return cls(**read_fields(cls, saved) | {"scale": scale})


def _convert_arrays(values: dict[str, Any]) -> dict[str, Any]:
    return {name: v.tolist() if isinstance(v, np.ndarray) else v for name, v in values.items()}


def calibrate_intervals(
    data: HeldOutRows, target_min: float, seed: int = 0, time_limit: float = np.inf
) -> IntervalModel:
    rng = np.random.default_rng(seed)
    tree_rows = int(np.clip(_TREE_ROWS_PER_SECOND * time_limit, _MIN_TREE_ROWS, _MAX_TREE_ROWS))
    table = data.predictions.drop_duplicates("row")  # Repeats hold the same averaged prediction.
    table = table.iloc[np.sort(rng.permutation(len(table))[: _ROWS_PER_TREE_ROW * tree_rows])]
    rows, predictions = table["row"].to_numpy(), table["predicted"].to_numpy(float)
    residuals = table["actual"].to_numpy(float) - predictions
    weights = np.asarray(table.get("sample_weight", np.ones(len(rows))))
    weightings, clusterings = _find_dependence(data, rows, weights)
    columns = np.array(data.columns[:: len(data.columns) // _MAX_COLUMNS + 1], dtype=int)
    matrix = data.matrix.take(rows, axis=0) if len(columns) else None
    units = clusterings[0] if clusterings else np.arange(len(rows))
    scale, scales = fit_error_scale(
        np.abs(residuals), predictions, matrix, columns, units, tree_rows, rng
    )
    scores, row_count = residuals / scales, _count_effective(weights)
    coverages = _COVERAGES[_COVERAGES * (row_count + 1) <= row_count - 1 + 1e-9]
    quantiles = _compute_quantiles(scores, weightings, coverages)
    inflations = [_compute_inflation(scores, weights, codes, coverages) for codes in clusterings]
    if data.is_time_ordered:  # The recency weighting already covers part of the drift.
        inflations[0] **= 0.5
    if inflations:
        quantiles *= np.max(inflations, axis=0)[:, None]
    else:
        quantiles *= 1 - _BAGGING_GAIN * data.bagged_weight * _compute_skill(table)
    lower_bound = 0.0 if target_min >= 0 else -np.inf
    model = IntervalModel(scale, coverages, quantiles, round(row_count), lower_bound)
    if coverages[-1] < DEFAULT_COVERAGE:
        return model
    widths = np.diff(model.compute_bounds(predictions, scales, DEFAULT_COVERAGE))
    values = [DEFAULT_COVERAGE, *np.quantile(widths, [0.1, 0.5, 0.9]).tolist()]
    return replace(
        model, widths=dict(zip(("coverage", "p10", "median", "p90"), values, strict=True))
    )


def _find_dependence(
    data: HeldOutRows, rows: np.ndarray, weights: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the row weightings to cover, and the codes of each partition into dependent rows."""
    weightings, clusterings = [weights], []
    if data.is_time_ordered:
        periods = np.arange(len(rows)) * _PERIOD_COUNT / len(rows)
        weightings.append(weights * 2**periods)  # The half-life is one period.
        clusterings.append(pd.factorize(periods.astype(int))[0])
    if data.groups is not None:
        codes = pd.factorize(data.groups[rows])[0]
        weightings.append(weights / np.bincount(codes)[codes])  # Each group counts once.
        clusterings.append(codes)
    return weightings, clusterings


def _compute_skill(table: pd.DataFrame) -> float:
    """Return the fraction of a constant's absolute error that the predictions remove.

    The rest is mostly noise, which averaging fold models does not reduce.
    """
    actual = table["actual"]
    errors = [(actual - values).abs().mean() for values in (table["predicted"], actual.median())]
    return float(1 - errors[0] / errors[1]) if errors[0] < errors[1] else 0.0


def _count_effective(weights: np.ndarray) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum())


def _compute_quantiles(
    scores: np.ndarray, weightings: list[np.ndarray], coverages: np.ndarray
) -> np.ndarray:
    """Return the narrowest bounds that contain 0 and each weighting's equal-tailed interval."""
    order, levels = np.argsort(scores), (1 + np.outer(coverages, [-1, 1])) / 2
    bounds = [np.zeros(levels.shape)]
    for weights in weightings:
        count, fractions = _count_effective(weights), weights[order] / weights.sum()
        # With equal weights, a new score is below the kth with probability k / (count + 1).
        probabilities = (count * (fractions.cumsum() - fractions / 2) + 0.5) / (count + 1)
        bounds.append(np.interp(levels, probabilities, scores[order]))
    return np.column_stack([np.min(bounds, axis=0)[:, 0], np.max(bounds, axis=0)[:, 1]])


def _compute_inflation(
    scores: np.ndarray, weights: np.ndarray, clusters: np.ndarray, coverages: np.ndarray
) -> np.ndarray:
    """Return the factor by which to widen each interval, as few clusters understate a new one.

    The part of the scores' variance that is between clusters is estimated from the cluster count,
    not the row count. So it gets the quantile of Student's t instead of the normal one.
    """
    totals = np.bincount(clusters, weights)
    clipped = scores.clip(*np.quantile(scores, [0.01, 0.99]))
    deviations = np.abs(clipped) - np.average(np.abs(clipped), weights=weights)
    between_fraction = max(  # Clusters may differ in bias or in spread.
        np.sum(np.bincount(clusters, weights * values) ** 2 / totals) / (weights @ values**2 or 1.0)
        for values in (clipped, deviations)
    )
    count, levels = max(_count_effective(totals), 2.0), (1 + coverages.clip(0.01)) / 2
    ratios = (stdtrit(count - 1, levels) / ndtri(levels)) ** 2 * (count + 1) / (count - 1)
    return np.asarray(np.sqrt(1 + between_fraction * (ratios - 1)))
