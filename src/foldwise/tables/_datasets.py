"""The registry of named datasets, and their download."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from foldwise._utils.files import get_fallback_directory, is_writable_directory
from foldwise._utils.public import set_module
from foldwise.errors import InputError

Task = Literal["classification", "regression"]

_BASE_URL = (
    "https://raw.githubusercontent.com/jbrownlee/Datasets/d20fcb6402ae34e653d4513b00f39257bb37ed7f/"
)


@set_module("foldwise.datasets")
@dataclass(frozen=True)
class Dataset:
    """A named table whose last column is the target.

    Scores are accuracy or mean absolute error over ten folds repeated three times.

    Attributes
    ----------
    name, description, credit : str
    task : {"classification", "regression"}
    baseline : float or None
        The score of the majority class or the median.
    good : float or None
        The score of the best published recipe, run under scikit-learn 1.9.
    published : float or None
        That recipe's score as Jason Brownlee published it.
    sha256 : str or None
        The file's checksum, or None for a table that is bundled with scikit-learn.
    padded_numbers : tuple of int
        Indices of columns with leading zeros that the recipes read as numbers.
    """

    name: str
    task: Task
    description: str
    credit: str
    baseline: float | None = None
    good: float | None = None
    published: float | None = None
    sha256: str | None = None
    padded_numbers: tuple[int, ...] = ()


_DATASET_RECORDS = (
    Dataset(
        "ionosphere",
        "classification",
        "Radar returns from the ionosphere, good or bad; 351 rows, 34 numbers.",
        "Sigillito, Wing, Hutton and Baker (UCI)",
        baseline=0.641,
        good=0.948,
        published=0.948,
        sha256="fd6dd7864b55d56dac0a1e6e24af9ccc35bf2555ac79af8ab9f3d1daa065ab83",
    ),
    Dataset(
        "pima-indians-diabetes",
        "classification",
        "Onset of diabetes among Pima women; 768 rows, 8 numbers.",
        "US National Institute of Diabetes and Digestive and Kidney Diseases",
        baseline=0.651,
        good=0.773,
        published=0.774,
        sha256="6bfe5d0f379d17a0e0819b996407e3c09bf80febd4287f2ed212190dfff154af",
    ),
    Dataset(
        "sonar",
        "classification",
        "Sonar echoes from rocks and metal cylinders; 208 rows, 60 numbers.",
        "Gorman and Sejnowski (UCI)",
        baseline=0.534,
        good=0.885,
        published=0.882,
        sha256="3079c09b5d2789a0f96aff82c28e5164fafe2495c5f8da96c6c256c1bd25763f",
    ),
    Dataset(
        "breast-cancer-wisconsin",
        "classification",
        "Benign or malignant cell samples; 699 rows, 9 ratings, some missing.",
        "Wolberg (UCI)",
        baseline=0.655,
        good=0.972,
        published=0.973,
        sha256="9c9dc50e62dbcece16e5707bdec7514f87230d0aa35798b9aaffbc77cf736f1f",
    ),
    Dataset(
        "horse-colic",
        "classification",
        "Whether a horse with colic has pathology data; 300 rows, many missing values.",
        "McLeish and Cecile (UCI)",
        baseline=0.67,
        good=0.874,
        published=0.878,
        sha256="6ea4b4e9819f56dd021bea06d4a56c711825d0e6e33bc0cfc183f054fc4256d6",
        padded_numbers=(24, 25, 26),
    ),
    Dataset(
        "iris",
        "classification",
        "Three species of iris; 150 rows, 4 measurements.",
        "Fisher and Anderson (UCI)",
        baseline=0.333,
        good=0.98,
        published=0.98,
        sha256="f5d0c11e5c78a69a20dbb80baf2b24703f59a6687595752abb397d23732647c5",
    ),
    Dataset(
        "glass",
        "classification",
        "Six kinds of glass by their oxides; 214 rows. Scored on five folds.",
        "German (UCI)",
        baseline=0.355,
        good=0.797,
        published=0.815,
        sha256="1b7039aa2d617c1827e790b55d45ac138dce06b5f2a3fb6c25f2f135b59ad2d0",
    ),
    Dataset(
        "wine",
        "classification",
        "Three cultivars by the chemistry of their wine; 178 rows, 13 numbers.",
        "Forina and others (UCI)",
        baseline=0.399,
        good=0.993,
        published=0.992,
        sha256="e9c16b779f9194945067f65118da6afb317ef60c6515879c50124dc4f6cdd756",
    ),
    Dataset(
        "wheat-seeds",
        "classification",
        "Three varieties of wheat by the shape of the kernel; 210 rows.",
        "Charytanowicz and others (UCI)",
        baseline=0.333,
        good=0.968,
        published=0.973,
        sha256="8dbd1853a4439afc113cfe07f290422c7ce3fe48745d71f3f7eaa027cd38fd6e",
    ),
    Dataset(
        "housing",
        "regression",
        "House values in 506 Boston tracts. One column is built on race.",
        "Harrison and Rubinfeld",
        baseline=6.544,
        good=2.036,
        published=1.955,
        sha256="2682ca02e83b89467d7d0cdcbde7c0cc4d2566119be8ce8d84dad4f0fa20859a",
    ),
    Dataset(
        "auto-insurance",
        "regression",
        "Payments by number of motor claims in 63 Swedish zones.",
        "Swedish Committee on Analysis of Risk Premium in Motor Insurance",
        baseline=63.616,
        good=28.392,
        published=28.358,
        sha256="d9e3760422d50a8b68176cc233c8b8889badc017f38a1551f2f4ec3efcd9ebe4",
    ),
    Dataset(
        "abalone",
        "regression",
        "Rings, and so age, of abalone; 4,177 rows, 7 numbers and the sex.",
        "Nash, Sellers, Talbot, Cawthorn and Ford (UCI)",
        baseline=2.372,
        good=1.46,
        published=1.46,
        sha256="eb2de13be807e9bb9ec4128b9c89b98ab23d7739121cfd17b7dde69b46ba7bf6",
    ),
    Dataset(
        "auto_imports",
        "regression",
        "Prices of cars imported in 1985; 201 rows, 25 mixed columns.",
        "Schlimmer (UCI)",
        baseline=5509.486,
        good=1438.588,
        published=1405.42,
        sha256="bf76211fc32da0a927334e690e8f59e42c6b11ee281f9bed8a6ecdfe4bd70f31",
    ),
    Dataset(
        "sklearn-iris", "classification", "Three species of iris; 150 rows.", "Fisher and Anderson"
    ),
    Dataset(
        "sklearn-wine", "classification", "Three cultivars of wine; 178 rows.", "Forina and others"
    ),
    Dataset(
        "sklearn-breast-cancer",
        "classification",
        "Benign or malignant tumours; 569 rows, 30 numbers.",
        "Wolberg, Street and Mangasarian",
    ),
    Dataset(
        "sklearn-digits",
        "classification",
        "Handwritten digits of 8 by 8 pixels; 1,797 rows.",
        "Alpaydin and Kaynak",
    ),
    Dataset(
        "sklearn-diabetes",
        "regression",
        "Progress of diabetes after a year; 442 rows.",
        "Efron, Hastie, Johnstone and Tibshirani",
    ),
)
DATASETS = {dataset.name: dataset for dataset in _DATASET_RECORDS}


def suggest_dataset_name(name: str) -> str:
    """Return the error hint for a `name` that is neither a file nor a dataset."""
    matches = difflib.get_close_matches(name, DATASETS, n=1, cutoff=0.7)
    return f"Did you mean {matches[0]}?" if matches else "Check the path."


def fetch_dataset(dataset: Dataset) -> Path:
    """Return the checksum-verified file from the FOLDWISE_DATA directory or the download cache."""
    import pooch

    file_name = f"{dataset.name}.csv"
    if directory := os.environ.get("FOLDWISE_DATA"):
        path = Path(directory, file_name).absolute()
        if not path.is_file():
            raise InputError(
                f"FOLDWISE_DATA has no file {str(path)!r}.",
                hint="Add the file, or unset the variable.",
            )
        if pooch.file_hash(str(path)) != dataset.sha256:
            raise InputError(
                f"The checksum of {str(path)!r} differs from that of the dataset {dataset.name}.",
                hint="Replace the file, or pass its path instead of the dataset name.",
            )
        return path
    url = _BASE_URL + file_name
    try:
        cache = pooch.os_cache("foldwise")
        if not os.path.exists(cache / file_name) and not is_writable_directory(cache):
            cache = get_fallback_directory()
        return Path(pooch.retrieve(url, f"sha256:{dataset.sha256}", file_name, cache))
    except OSError as error:
        cause = f"there is no network, or the host or the cache failed ({type(error).__name__})"
    except ValueError:
        cause = "the downloaded file has the wrong checksum"
    raise InputError(
        f"Cannot download {dataset.name}: {cause}.",
        hint=f"Save {url} in a directory, and set FOLDWISE_DATA to that directory.",
    )


def load_bundled(dataset: Dataset) -> pd.DataFrame:
    import sklearn.datasets

    loader = "load_" + dataset.name.removeprefix("sklearn-").replace("-", "_")
    return getattr(sklearn.datasets, loader)(as_frame=True).frame
