"""An in-memory table, converted from pandas, Polars, Arrow or NumPy."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from foldwise._utils.public import set_module
from foldwise.errors import InputError
from foldwise.tables._datasets import Dataset
from foldwise.tables._names import make_unique_names
from foldwise.tables._options import ReadOptions


@set_module("foldwise.tables")
@dataclass(frozen=True)
class Table:
    """A DataFrame with the metadata from reading it.

    frame : the data, with unique string column names and a default index.
    notes : messages for the user on everything skipped, renamed or treated as missing.
    options : the detected conventions, which resolve ambiguous values in new files.
    dataset : the named dataset, if it is one.
    parsed : whether type inference has already run on its string columns.
    """

    frame: pd.DataFrame
    notes: tuple[str, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)
    dataset: Dataset | None = None
    parsed: bool = False


def as_table(data: Any) -> Table:
    """Convert a pandas, Polars or Arrow table, or a two-dimensional array, to a `Table`."""
    if isinstance(data, Table):
        return data
    if isinstance(data, np.ndarray) and data.ndim == 2:
        data = pd.DataFrame(data).infer_objects().add_prefix("column_")
    elif not isinstance(data, pd.DataFrame):
        if not hasattr(data, "__arrow_c_stream__") or isinstance(data, pd.Series):
            raise InputError(
                f"Expected a pandas, Polars or Arrow table, got {type(data).__name__}."
            )
        data = pa.table(data).to_pandas(date_as_object=False)
    notes: list[str] = []
    frame = data.set_axis(make_unique_names(data.columns, notes), axis=1).reset_index(drop=True)
    return Table(frame, tuple(notes))
