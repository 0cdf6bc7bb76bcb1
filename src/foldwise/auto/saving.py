"""Loads a saved AutoML model, or only its recipe."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import pandas as pd

from foldwise.auto._estimators import AutoClassifier, AutoModel, AutoRegressor
from foldwise.auto._persistence.archive import FITTED, PREDICTIONS, open_archive
from foldwise.auto._persistence.recipe import Recipe, restore_model
from foldwise.auto._persistence.refit import refit_model
from foldwise.auto._persistence.versions import find_version_mismatches, require_libraries
from foldwise.auto._sparse_input import is_sparse_encoder
from foldwise.errors import InputError

_CLASSES = {"classification": AutoClassifier, "regression": AutoRegressor}


def load(
    path: str | os.PathLike[str],
    *,
    refit: tuple[Any, Any] | None = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Any:
    """Load an `AutoClassifier` or an `AutoRegressor`.

    Parameters
    ----------
    path : path
        A file that `save` wrote, or the run directory of `foldwise fit`.
    refit : (X, y), optional
        Fit the saved pipelines to these rows, with no search, and leave the saved fitted objects
        unread. This works under library versions that cannot load them.
    sample_weight, groups : array, optional
        For the refit, as for `fit`.

    Returns
    -------
    AutoClassifier or AutoRegressor

    Raises
    ------
    InputError
        If the file is damaged, names a type that foldwise does not trust, or needs other versions
        of the libraries.
    """
    if refit is None and not (sample_weight is None and groups is None):
        raise InputError("sample_weight and groups require refit=(X, y).", parameter="refit")
    if refit is None:
        with _pause_gc():
            return _load_fitted_model(path)
    if not (isinstance(refit, tuple | list) and len(refit) == 2):
        message = f"Expected a pair, refit=(X, y); got an object of type {type(refit).__name__}."
        raise InputError(message, parameter="refit")
    with open_archive(path) as (archive, recipe):
        require_libraries(recipe["versions"])
        model = _read_model(archive, recipe, {})
    refit_model(model, *refit, sample_weight, groups)
    return model


def read_recipe(path: str | os.PathLike[str]) -> Recipe:
    """Return a saved model's recipe as plain data, regardless of the installed libraries."""
    with open_archive(path) as (_, recipe):
        return recipe


def _load_fitted_model(path: str | os.PathLike[str]) -> AutoModel:
    # Imported lazily: skops imports all of scikit-learn.
    from foldwise.auto._persistence.skops_io import load_fitted

    with open_archive(path) as (archive, recipe):
        _check_versions(recipe, archive)
        model = _read_model(archive, recipe, load_fitted(archive.read(FITTED)))
    if is_sparse_encoder(model.ensemble_.encoder):  # Converting such a wide table is slow.
        return model
    # Warm up, so that the first prediction does not wait for imports or parsing.
    empty_row = pd.DataFrame({column.name: [None] for column in model.schema_.features})
    with suppress(ValueError, TypeError):  # A user's pipeline may reject missing values.
        model.predict(model.schema_.convert_features(empty_row))
    return model


def _read_model(archive: ZipFile, recipe: Recipe, fitted: dict[str, Any]) -> AutoModel:
    predictions = pd.read_parquet(BytesIO(archive.read(PREDICTIONS)))
    return restore_model(_CLASSES[recipe["task"]], recipe, predictions, fitted)


@contextmanager
def _pause_gc() -> Iterator[None]:
    """Loading imports about a thousand modules, whose objects would be scanned repeatedly."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.collect(1)  # Otherwise it would run during the first predictions.
            gc.enable()


def _check_versions(recipe: Recipe, archive: ZipFile) -> None:
    if mismatches := find_version_mismatches(recipe["versions"]):
        saved = " and ".join(f"{name} {saved_version}" for name, saved_version, _ in mismatches)
        current = " and ".join(f"{name} {version}" for name, _, version in mismatches)
        pins = " ".join(f"{name}=={saved_version}" for name, saved_version, _ in mismatches)
        raise InputError(
            f"{archive.filename!r} was fitted with {saved}, and cannot be loaded under {current}.",
            hint=f"Run `pip install {pins}`, or refit its recipe without a search by "
            "foldwise.load(path, refit=(X, y)).",
        )
