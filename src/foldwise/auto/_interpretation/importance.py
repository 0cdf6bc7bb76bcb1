"""The permutation importances of a model, as they are saved and reported."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.tables import Schema


@dataclass(frozen=True)
class Importance:
    """The decrease in the score when each measured feature is permuted.

    features : indices into `Schema.features`.
    margins : the half-width of the 95% interval of each of `values`.
    row_count : the number of distinct held-out rows.
    notes : sentences on the features and rows that were omitted.
    metric : the name of the scorer.
    """

    features: Sequence[int] = ()
    values: Sequence[float] = ()
    standard_errors: Sequence[float] = ()
    margins: Sequence[float] = ()
    row_count: int = 0
    notes: Sequence[str] = ()
    metric: str = "score"

    def to_array(self, schema: Schema) -> np.ndarray:
        """Return a non-negative value for each of `schema.columns`."""
        feature_columns = np.flatnonzero([column.used for column in schema.columns])
        values = np.zeros(len(schema.columns))
        values[feature_columns[list(self.features)]] = np.fmax(self.values, 0)
        return values

    def to_frame(self, schema: Schema) -> pd.DataFrame:
        """Return every feature by descending importance. Those not measured are NaN, and last."""
        values = np.array(self.values, dtype=float)
        columns = {"importance": values, "standard_error": np.array(self.standard_errors, float)}
        columns |= {"low": values - self.margins, "high": values + self.margins}
        names = [column.name for column in schema.features]
        table = pd.DataFrame(columns, index=list(self.features)).reindex(range(len(names)))
        table.insert(0, "feature", names)
        table = table.sort_values("importance", ascending=False, kind="stable", ignore_index=True)
        table.attrs = {
            "metric": self.metric,
            "row_count": self.row_count,
            "notes": list(self.notes),
        }
        return table
