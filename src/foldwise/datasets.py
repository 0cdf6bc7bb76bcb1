"""Standard datasets by name, with baseline and reference scores.

They are downloaded on first use, or read from the directory that the environment variable
FOLDWISE_DATA names. Those whose names begin with `sklearn-` are bundled with scikit-learn.
"""

import pandas as pd

from foldwise._utils.formatting import quote_value
from foldwise.errors import InputError
from foldwise.tables._datasets import DATASETS, Dataset
from foldwise.tables._reader import load_dataset

__all__ = ["Dataset", "describe", "load", "names"]


def names() -> list[str]:
    """List the datasets.

    Returns
    -------
    list of str
        Names for `load`, `describe`, `read_table` and the commands.
    """
    return list(DATASETS)


def describe(name: str) -> Dataset:
    """Look up a dataset, without downloading it.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    Dataset
        Its task, description, credit, and baseline and reference scores.
    """
    if name not in DATASETS:
        raise InputError(
            f"There is no dataset {quote_value(name)}.",
            parameter="name",
            hint=f"Use one of {', '.join(DATASETS)}.",
        )
    return DATASETS[name]


def load(name: str) -> pd.DataFrame:
    """Load a dataset, and download it if this is its first use.

    Parameters
    ----------
    name : str
        One of `names()`.

    Returns
    -------
    DataFrame
        The table, with the target as its last column.
    """
    return load_dataset(describe(name)).frame
