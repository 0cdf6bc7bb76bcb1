"""The public attributes and methods that interpret a fitted AutoML model."""

import warnings
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from foldwise._utils.formatting import quote_value, quote_values
from foldwise._utils.messages import Wording
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._interpretation.importance import Importance
from foldwise.auto._records import is_series_record
from foldwise.errors import AutoWarning, InputError

_LAZY_ATTRIBUTES = ("feature_importances_", "importance_table_")
_REFIT_HINT = "It was saved by an earlier release; fit it again."


class _MissingAttributeError(InputError, AttributeError):
    """An `InputError` for which `hasattr` returns False."""


class InterpretableModel(FittedModel):
    progress: bool | str

    @property
    def feature_importances_(self) -> np.ndarray:
        importance = self._resolve_importance()
        if len(importance.features) < len(self.schema_.features):
            message = f"{importance.notes[0]} feature_importances_ is 0 for unmeasured features."
            warnings.warn(message, AutoWarning, stacklevel=2)
        return importance.to_array(self.schema_)

    @property
    def importance_table_(self) -> pd.DataFrame:
        return self._resolve_importance().to_frame(self.schema_)

    def explain(self, X: Any, *, label: Any = None, as_shap: bool = False) -> Any:
        """Split each row's prediction into a base value and a contribution from each column.

        The contributions are Shapley values, estimated by the shap package against a sample of the
        training rows. Install it with `pip install "foldwise[explain]"`.

        Parameters
        ----------
        X : table, array, list of dict or str, or one row as a dict or Series
            As for `predict`, with at most 5,000 rows.
        label : optional
            The class whose probability is explained. With two classes it is by default
            `positive_class_`; with more, each row's predicted class, in the index level `class`.
        as_shap : bool, default=False
            Return a `shap.Explanation` of the features, for `shap.plots`.

        Returns
        -------
        DataFrame or shap.Explanation
            A column for each training column, and `base_value`. Each row sums to its prediction.
        """
        from foldwise.auto._interpretation import explanation

        self._check_explainable()
        class_index, inputs = self._find_class_index(label), self._convert_inputs(X)
        explanation.check_row_count(row_count := inputs.shape[0], self.schema_)
        if class_index is None:
            class_indices = self.ensemble_.classes_.searchsorted(self.ensemble_.predict(inputs))
        else:
            class_indices = np.full(row_count, class_index)
        explainer = explanation.RowExplainer.from_inputs(
            self.ensemble_, self.schema_, self._background, inputs
        )
        values, base_values = explainer.explain_rows(class_indices, self.progress)
        names = [column.name for column in self.schema_.features]
        if as_shap:
            data = inputs.toarray() if sparse.issparse(inputs) else np.asarray(inputs)
            explanation_class = explanation.import_shap().Explanation
            return explanation_class(values, base_values, data, feature_names=names)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(row_count)
        if isinstance(X, pd.Series) and is_series_record(X, self.schema_):
            index = pd.Index([0 if X.name is None else X.name], tupleize_cols=False)
        table = pd.DataFrame(values, index, names)
        table = table.reindex(columns=[c.name for c in self.schema_.columns], fill_value=0.0)
        base_name = "base_value"
        while base_name in table:
            base_name += "_"
        table[base_name] = base_values
        if class_index is None:
            return table.set_index(
                pd.Index(self.classes_[class_indices], name="class"), append=True
            )
        return table

    def __dir__(self) -> list[str]:
        """Omit uncomputed importances, since `dir` and HTML reprs evaluate every listed name."""
        omitted = () if isinstance(self._importance, Importance) else _LAZY_ATTRIBUTES
        with warnings.catch_warnings(action="ignore"):
            names = (name for name in object.__dir__(self) if name not in omitted)
            return [name for name in names if hasattr(self, name)]

    def _resolve_importance(self, timeout: float | None = None) -> Importance:
        """Return the importances. The first call computes them, and releases their inputs."""
        check_is_fitted(self)
        if self._importance is None:
            raise _MissingAttributeError("This model has no importances.", hint=_REFIT_HINT)
        if not isinstance(self._importance, Importance):
            self._importance = self._importance.compute_importance(timeout)
        return self._importance

    def _check_explainable(self) -> None:
        from foldwise.auto._interpretation.explanation import import_shap

        check_is_fitted(self)
        if self._background is None:
            raise InputError("This model has no background rows to explain with.", hint=_REFIT_HINT)
        import_shap()

    def _find_class_index(self, label: Any) -> int | None:
        """Return the output column to explain, or None for each row's predicted class."""
        parameter = Wording("label", "--explain-class")
        if not self.ensemble_.is_classifier:
            if label is not None:
                message = t"{parameter} requires a classifier, but the model is a regressor."
                raise InputError(message, parameter="label", hint="Omit it.")
            return 0
        if label is None:
            return cast(Any, self)._get_positive_index() if len(self.classes_) == 2 else None
        for index, candidate in enumerate(self.classes_):
            if candidate == label or str(candidate) == str(label):
                return index
        raise InputError(
            t"{parameter} must be one of {quote_values(self.classes_)}, got {quote_value(label)}.",
            parameter="label",
        )
