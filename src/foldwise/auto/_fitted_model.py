"""The fitted state of an AutoML model, which saving, loading and exporting operate on."""

import os
import warnings
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_html_repr
from sklearn.utils.validation import check_is_fitted

from foldwise._utils.html_repr import render_card
from foldwise.auto._direct_prediction import select_predictor
from foldwise.auto._inputs import to_feature_table
from foldwise.auto._interpretation.feature_names import TablePipeline
from foldwise.auto._results import AutoMLResults
from foldwise.auto._sparse_input import select_sparse_inputs
from foldwise.auto._standalone.ensemble import Ensemble
from foldwise.errors import AutoWarning, InputError
from foldwise.evaluation._estimate import Estimate
from foldwise.tables import Schema, TableWarning
from foldwise.tables._drift import DriftMonitor
from foldwise.tables._features import FeatureTable

if TYPE_CHECKING:
    from foldwise.auto._interpretation.importance import Importance
    from foldwise.auto._interpretation.importance_job import ImportanceJob

# Attribute warnings to the caller of `predict`.
_INTERNAL_FRAMES = (os.path.dirname(__file__),)


class FittedModel(BaseEstimator):
    ensemble_: Ensemble
    best_pipeline_: Pipeline
    results_: AutoMLResults
    notes_: tuple[str, ...]
    # Each is None in a model that an earlier release saved.
    _importance: Importance | ImportanceJob | None = None
    _background: Any = None

    @property
    def leaderboard_(self) -> pd.DataFrame:
        return self.results_.leaderboard.filter(regex=r"^(?!split\d)")

    @property
    def front_(self) -> pd.DataFrame:
        return self.results_.pareto_front[self.leaderboard_.columns]

    @property
    def baseline_(self) -> float:
        return self.results_.baseline

    @property
    def time_baselines_(self) -> dict[str, float]:
        return {baseline.name: baseline.score for baseline in self.results_.time_baselines}

    @property
    def estimate_(self) -> Estimate:
        return self.results_.estimate

    @property
    def predictions_(self) -> pd.DataFrame:
        return self.results_.predictions

    def _set_data_attributes(
        self, schema: Schema, target: str, ordered_by: str | None, classes: Any, has_names: bool
    ) -> Self:
        """Set the attributes that describe the training data. A regressor's `classes` is None."""
        self.schema_, self.target_, self.ordered_by_ = schema, target, ordered_by
        names = [column.name for column in schema.features]
        self.best_pipeline_ = TablePipeline.from_steps(self.best_pipeline_.steps, names)
        self.n_features_in_ = len(schema.columns)
        self.__dict__.pop("feature_names_in_", None)
        if has_names:
            self.feature_names_in_ = np.array([column.name for column in schema.columns], object)
        if classes is not None:
            self.classes_: np.ndarray = classes
        return self

    def _call_ensemble(self, method: str, X: Any) -> np.ndarray:
        inputs = self._convert_inputs(X)
        return np.asarray(
            getattr(select_predictor(self.ensemble_, inputs.shape[0]), method)(inputs)
        )

    def _convert_inputs(self, X: Any) -> Any:
        """Return `X` as the input of `ensemble_`, and issue the warnings about it."""
        check_is_fitted(self)
        if (matrix := select_sparse_inputs(X, self.schema_, self.ensemble_.encoder)) is not None:
            return matrix
        table = self.schema_.convert_features(
            to_feature_table(X, self.schema_, type(self).__name__)
        )
        if not len(table.X):
            raise InputError("The table has no rows to predict.", parameter="X")
        if not isinstance(X, FeatureTable):  # Its creator reports the notes, once for all chunks.
            for message in self.results_.prediction_warnings:
                warnings.warn(message, AutoWarning, skip_file_prefixes=_INTERNAL_FRAMES)
            for note in (*table.notes, *self._describe_drift(table)):
                warnings.warn(note, TableWarning, skip_file_prefixes=_INTERNAL_FRAMES)
        return table.X

    def _describe_drift(self, table: FeatureTable) -> list[str]:
        monitor = DriftMonitor(self.schema_, self.ordered_by_)
        monitor.scan_chunk(table.frame)
        return monitor.get_notes()

    def _get_summary_items(self) -> list[tuple[str, str]]:
        return self.results_.get_summary_items()

    def _get_warnings(self) -> list[str]:
        return list(self.results_.warnings)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "ensemble_")

    def _html_repr(self) -> str:
        """scikit-learn's `_repr_html_` and `_repr_mimebundle_` both show what this returns."""
        if not self.__sklearn_is_fitted__():
            return str(estimator_html_repr(self))
        results, notes = self.results_, [*self._get_warnings(), *self.notes_]
        table = results.leaderboard[["rank", "model", "score", "std", "weight", "preparation"]]
        return render_card(type(self).__name__, self._get_summary_items(), table, notes)
