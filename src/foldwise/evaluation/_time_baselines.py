"""Naive forecasts for rows in time order: each series' last value, and its recent mean.

They use the training rows of each split, as the model does, and never earlier test rows.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from foldwise._engine.indexing import Split, make_splits, take_rows
from foldwise._engine.scoring import FoldScorer, PrecomputedEstimator
from foldwise._engine.tasks import FoldPrediction
from foldwise._metrics.scorer import ScorerSpec
from foldwise._metrics.target import TargetEncoding
from foldwise._utils.formatting import quote_value
from foldwise.evaluation._estimate import estimate_baseline_score
from foldwise.evaluation._oof import OOFResults
from foldwise.evaluation._splitters import peek_splits
from foldwise.tables import Problem
from foldwise.tables._series import SeriesIndex, find_series

if TYPE_CHECKING:  # Prediction imports this module, and does not need the shortcuts.
    from foldwise.evaluation._context import EvaluationContext

# The recent mean covers a tenth of the timestamps, within these bounds. 28 days are whole weeks.
_MIN_WINDOW, _MAX_WINDOW, _WINDOW_DIVISOR = 3, 28, 10


class TimeBaseline(NamedTuple):
    """A naive forecast: "last_value" or "recent_mean", its score, and a noun phrase for it."""

    name: str
    score: float
    description: str


def score_time_baselines(
    problem: Problem, context: EvaluationContext, folds: Any, *, is_holdout: bool = False
) -> tuple[TimeBaseline, ...]:
    """Score the naive forecasts on `folds`, a result of `context.adapt_cv`.

    The result is empty unless the rows are in time order, and omits a forecast for which the
    metric is undefined. Unless `is_holdout`, scores have the same corrections as the estimate.
    """
    if context.constraints.gap is None:
        return ()
    series, metric = find_series(problem), context.adapt_metric(folds)
    splits = make_splits(peek_splits(folds, context.X, context.y), context.n_samples)
    window = int(np.clip((series.timestamps[-1] + 1) // _WINDOW_DIVISOR, _MIN_WINDOW, _MAX_WINDOW))
    windows = {"last_value": 1, "recent_mean": window}
    forecaster = _NaiveForecaster.from_target(context.y, metric, series)
    forecasts = [forecaster.predict_split(split, list(windows.values())) for split in splits]
    baselines = []
    for name, predictions in zip(windows, zip(*forecasts, strict=True), strict=True):
        with warnings.catch_warnings(action="ignore"):  # such as undefined precision
            oof = _score_predictions(context, metric, splits, predictions)
            score = float(oof.mean_scores[0])
            if np.isfinite(score):
                score = score if is_holdout else estimate_baseline_score(oof)
                description = _describe_forecast(windows[name], series.names, metric.is_classifier)
                baselines.append(TimeBaseline(name, score, description))
    return tuple(baselines)


def format_baseline_warning(baselines: Sequence[TimeBaseline], score: float) -> str | None:
    """Return a warning if `score`, for which greater is better, is at most a baseline's."""
    best = max(baselines, key=lambda baseline: baseline.score, default=None)
    if best is None or not score <= best.score:
        return None
    return (
        f"The model does not beat a naive forecast: {best.description}. Use that forecast, or add "
        "past values of the target as features."
    )


@dataclass(frozen=True)
class _NaiveForecaster:
    """`target` holds numbers, or indices into `classes`."""

    target: np.ndarray
    classes: np.ndarray | None
    weights: np.ndarray
    series: SeriesIndex

    @classmethod
    def from_target(cls, y: Any, metric: ScorerSpec, series: SeriesIndex) -> _NaiveForecaster:
        classes, target = np.unique(y, return_inverse=True) if metric.is_classifier else (None, y)
        return cls(target, classes, metric.params.get("sample_weight", np.ones(len(y))), series)

    def predict_split(self, split: Split, windows: Sequence[int]) -> list[FoldPrediction]:
        """Return a forecast per window. A series without training rows gets that of all rows."""
        codes = self.series.codes
        outputs = self._average_windows(codes, split, windows)
        if (is_unseen := ~np.isin(codes[split.test], codes[split.train])).any():
            pooled_outputs = self._average_windows(np.zeros_like(codes), split, windows)
            outputs[:, is_unseen] = pooled_outputs[:, is_unseen]
        if (classes := self.classes) is None:
            return [FoldPrediction({"predict": output}) for output in outputs]
        return [
            FoldPrediction({"predict": classes[output.argmax(1)], "predict_proba": output}, classes)
            for output in outputs
        ]

    def _average_windows(
        self, codes: np.ndarray, split: Split, windows: Sequence[int]
    ) -> np.ndarray:
        """For each window and test row, average the last training timestamps of its series."""
        train = split.train
        lags = _compute_lags(codes[train], self.series.timestamps[train])
        averages = (self._average_rows(codes, train[lags < window], train) for window in windows)
        return np.array([average[codes[split.test]] for average in averages])

    def _average_rows(self, codes: np.ndarray, rows: np.ndarray, train: np.ndarray) -> np.ndarray:
        """Return each series' weighted mean or class probabilities over `rows`."""
        series_count, codes, weights = codes.max() + 1, codes[rows], self.weights[rows]
        weights = weights / np.bincount(codes, weights)[codes]
        if self.classes is None:
            return np.bincount(codes, weights * self.target[rows], series_count)
        frequencies = np.zeros((series_count, len(self.classes)))
        np.add.at(frequencies, (codes, self.target[rows]), weights)
        # One pseudo-row with the class priors keeps the log loss finite.
        priors = np.bincount(self.target[train], self.weights[train], len(self.classes))
        row_counts = np.bincount(codes, minlength=series_count)[:, None]
        return np.asarray((row_counts * frequencies + priors / priors.sum()) / (row_counts + 1))


def _compute_lags(codes: np.ndarray, timestamps: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of later timestamps in its series."""
    stride = timestamps.max() + 1
    cells, cell_indices = np.unique(codes * stride + timestamps, return_inverse=True)
    series_ends = np.cumsum(np.bincount(cells // stride))
    return np.asarray(series_ends[codes] - 1 - cell_indices)


def _score_predictions(
    context: EvaluationContext,
    metric: ScorerSpec,
    splits: Sequence[Split],
    predictions: Sequence[FoldPrediction],
) -> OOFResults:
    target, scores = TargetEncoding(context.y), []
    for split, prediction in zip(splits, predictions, strict=True):
        model = PrecomputedEstimator(metric.make_baseline(), *prediction)
        X = None if metric.parts else take_rows(context.X, split.test)
        scorer = FoldScorer(target, split.test, context.n_samples, np.nan)
        scores.append(scorer.call_scorer(metric.per_split, model, X))

    def get_prediction(_: int, split: Split) -> FoldPrediction:
        return predictions[split.split_index]

    return OOFResults(
        context.y, context.constraints, metric, splits, np.array([scores]), get_prediction
    )


def _describe_forecast(window: int, key_names: Sequence[str], is_classifier: bool) -> str:
    suffix = f" of each {' and '.join(map(quote_value, key_names))}" * bool(key_names)
    if window == 1:
        return f"the last known {'class' if is_classifier else 'value'}{suffix}"
    statistic = "class frequencies" if is_classifier else "mean"
    return f"the {statistic} over the last {window} known time steps{suffix}"
