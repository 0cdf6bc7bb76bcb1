"""The prediction intervals of a fitted regressor."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from foldwise._utils.decision_text import describe_interval_widths
from foldwise._utils.messages import Wording
from foldwise.auto._direct_prediction import select_predictor
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._intervals import (
    DEFAULT_COVERAGE,
    HeldOutRows,
    IntervalModel,
    calibrate_intervals,
)
from foldwise.errors import InputError

_COVERAGE = Wording("coverage", "--interval")


class IntervalMixin(FittedModel):
    def predict_interval(self, X: Any, coverage: float = DEFAULT_COVERAGE) -> np.ndarray:
        """Predict conformal intervals, which are wider where the held-out errors were larger.

        Parameters
        ----------
        X : table, array, list of dict or str, or one row as a dict or Series
            As for `predict`.
        coverage : float, default=0.9
            The fraction of new rows whose target should be within its interval.

        Returns
        -------
        ndarray of shape (n_rows, 2)
            The lower and the upper bounds. They contain the prediction, and are nonnegative if
            the target was.
        """
        return self._predict_with_bounds(X, coverage)[1]

    def _predict_with_bounds(self, X: Any, coverage: float) -> tuple[np.ndarray, np.ndarray]:
        self._check_coverage(coverage)
        intervals, inputs = self._get_interval_model(), self._convert_inputs(X)
        predictor = select_predictor(self.ensemble_, inputs.shape[0])
        matrix = predictor.encode_inputs(inputs)
        predictions = predictor.predict_encoded(matrix)
        scales = intervals.scale.predict_scales(predictions, matrix)
        return predictions, intervals.compute_bounds(predictions, scales, coverage)

    def _check_coverage(self, coverage: Any) -> None:
        value: Any = coverage
        is_number = isinstance(coverage, Real)
        if not (is_number and 0 < value < 1):
            is_percentage = is_number and 1 < value < 100
            raise InputError(
                t"{_COVERAGE} must be between 0 and 1, exclusive, "
                t"got {value if is_number else repr(value)}.",
                parameter="coverage",
                hint=f"For {value:g}%, pass {value / 100:g}." if is_percentage else None,
            )
        intervals = self._get_interval_model()
        if value > (max_coverage := intervals.coverages[-1]):
            required_count = math.ceil(round((1 + value) / (1 - value), 6))
            raise InputError(
                t"{_COVERAGE} {value} requires at least {required_count:,} held-out rows, but the "
                t"intervals were calibrated on an effective {intervals.row_count:,}.",
                parameter="coverage",
                hint=f"Pass at most {max_coverage:g}.",
            )

    def _get_interval_model(self) -> IntervalModel:
        check_is_fitted(self)
        if (intervals := self.results_.intervals) is None:
            intervals = calibrate_intervals(self._read_held_out_rows(), self.ensemble_.range_[0])
            self.results_ = replace(self.results_, intervals=intervals)
        return intervals

    def _read_held_out_rows(self) -> HeldOutRows:
        """Return what a model that was saved without intervals has: no features and no groups."""
        if self.ordered_by_ is not None:
            return HeldOutRows(
                self.predictions_.sort_values(["split", "row"]), is_time_ordered=True
            )
        if (cv := self.ensemble_.cv) is None or "Group" in type(cv).__name__:
            raise InputError(
                "This model was saved without prediction intervals, and without the groups or the "
                "row order that they depend on.",
                hint="Fit it again.",
            )
        return HeldOutRows(self.predictions_)

    def _get_summary_items(self) -> list[tuple[str, str]]:
        items, intervals = super()._get_summary_items(), self.results_.intervals
        if intervals and intervals.widths:
            items.insert(1, ("Interval", describe_interval_widths(intervals.widths)))
        return items
