"""The column roles of a training table, applied to that table and to new data."""

import os
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.tables._column_schema import ColumnSchema
from foldwise.tables._features import FeatureConverter, FeatureTable
from foldwise.tables._new_data import open_new_data
from foldwise.tables._options import ReadOptions
from foldwise.tables._reader import wrap_read_errors
from foldwise.tables._roles import Column
from foldwise.tables._table import Table, as_table

_FORMAT_VERSION = 1
_TUPLE_FIELDS = ("labels", "vocabulary", "categories", "bounds")


@set_module("foldwise.tables")
@dataclass(frozen=True)
class Schema(ColumnSchema):
    """Every column but the target, with its role.

    n_rows : the number of training rows.
    options : the training file's read options and conventions, which new data inherit.
    target, target_position : the name and the column index of the target.
    """

    def read(self, source: str | os.PathLike[str], options: ReadOptions | None = None) -> Table:
        """Read the features of a new file, with their training types."""
        with open_new_data(self, source, options) as file:
            frame = pd.concat([table.frame for table, _ in file], ignore_index=True)
        return Table(frame, tuple(file.notes), parsed=True)

    def inputs(self, data: Any) -> np.ndarray | pd.DataFrame:
        """X for a `Table` or a pandas, Polars or Arrow table, whose columns are found by name.

        X is an array of floats if all features are numbers, and otherwise a DataFrame of floats,
        dates and strings. Other columns are ignored. Names and cells are read as `read` reads
        those of a file. An absent column, or invalid numbers or dates, raise `InputError`.
        """
        return self.convert_features(data).X

    def convert_features(self, data: Any) -> FeatureTable:
        """Return the result of `inputs` as `X`, with the notes on the conversion."""
        if isinstance(data, FeatureTable):
            return data
        frame = as_table(data).frame
        names = self._match_labels(list(frame.columns))
        self.check_columns(names)
        feature_names = {column.name for column in self.features}
        columns = {
            name: values
            for name, (_, values) in zip(names, frame.items(), strict=True)
            if name in feature_names
        }
        converter = FeatureConverter(self, self.options)
        with wrap_read_errors("X"):
            converter.scan_chunk(columns)
            notes = converter.resolve_formats(self.options)
        return converter.convert_chunk(columns, notes)

    def _match_labels(self, labels: list[str]) -> list[str]:
        """Match by name, or by index if neither `labels` nor the training data are names."""
        if {column.name for column in self.features} <= set(labels):
            return labels
        suffixes = [label.removeprefix("column_") for label in labels]
        if suffixes == list(map(str, range(len(labels)))) and self.has_positional_names:
            return self.get_names_for_width(len(labels)) or labels
        return self.match_names(labels)

    def to_dict(self) -> dict[str, Any]:
        """Return a JSON-serializable dict."""
        return {"version": _FORMAT_VERSION, **asdict(self)}

    @classmethod
    def from_dict(cls, state: dict[str, Any]) -> Schema:
        if state.get("version") != _FORMAT_VERSION:
            version = quote_value(state.get("version"))
            raise InputError(
                f"The schema has format {version}, expected {_FORMAT_VERSION}.",
                hint="Install the version of foldwise that saved it.",
            )
        columns = (
            Column(**c | {key: tuple(c.get(key, ())) for key in _TUPLE_FIELDS})
            for c in state["columns"]
        )
        options, target = ReadOptions(**state["options"]), state["target"]
        return cls(tuple(columns), state["n_rows"], options, target, state["target_position"])
