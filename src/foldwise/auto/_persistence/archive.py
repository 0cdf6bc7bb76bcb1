"""Writes and opens the ZIP archive of a saved model."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from sklearn.pipeline import Pipeline

from foldwise._utils.files import open_atomic
from foldwise.auto._fitted_model import FittedModel
from foldwise.auto._persistence.allowlist import UntrustedTypeError
from foldwise.auto._persistence.recipe import (
    FORMAT,
    FORMAT_VERSION,
    Recipe,
    build_recipe,
    get_fitted_objects,
)
from foldwise.errors import InputError

FILE_NAME = "model.foldwise"  # in a run directory
RECIPE, PREDICTIONS, FITTED = "recipe.json", "predictions.parquet", "fitted.skops.zst"

_SAVE_HINT = (
    "Store it with joblib.dump or pickle, which are safe to load only from a trusted source, or "
    "remove that estimator from include and fit again."
)
_REPLACED_PIPELINE_NOTE = (
    "The best single pipeline has an untrusted type and was not saved; best_pipeline_ is the "
    "ensemble member with the largest weight."
)


def save_model(model: FittedModel, path: str | os.PathLike[str]) -> None:
    """Write `model` to `path`, or to `FILE_NAME` in it if it is a directory."""
    _check_replaceable(path := _resolve_path(path))
    try:
        recipe, fitted = _serialize_model(model)
    except UntrustedTypeError as error:
        raise InputError(f"The model cannot be saved, since {error}.", hint=_SAVE_HINT) from None
    with open_atomic(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(RECIPE, json.dumps(recipe, allow_nan=False), ZIP_DEFLATED, 1)
        archive.writestr(PREDICTIONS, model.predictions_.to_parquet())
        archive.writestr(FITTED, fitted)


def _serialize_model(model: FittedModel) -> tuple[Recipe, bytes]:
    """Return the recipe and the fitted objects. Only the ensemble's types must be trusted."""
    from foldwise.auto._persistence.skops_io import dump_fitted

    try:
        return build_recipe(model), dump_fitted(get_fitted_objects(model))
    except UntrustedTypeError:
        if model.results_.leaderboard["weight"].iloc[0] > 0:
            raise
    model, ensemble = copy(model), model.ensemble_
    index = max(range(len(ensemble.members)), key=lambda i: ensemble.members[i].weight)
    steps = ensemble.models_[index][-1].steps
    model.best_pipeline_ = Pipeline([("table", ensemble.encoder_), *steps])
    model.notes_ = (*model.notes_, _REPLACED_PIPELINE_NOTE)
    return build_recipe(model), dump_fitted(get_fitted_objects(model))


@contextmanager
def open_archive(path: str | os.PathLike[str]) -> Iterator[tuple[ZipFile, Recipe]]:
    """Yield the archive and its recipe. Convert errors in the block to a one-line `InputError`."""
    name = repr(str(path := _resolve_path(path)))
    try:
        file = path.open("rb")
    except OSError as error:
        hint = "Pass a saved model, or the run directory of foldwise fit."
        raise InputError(
            f"Cannot read {name}: {error.strerror}.", parameter="path", hint=hint
        ) from None
    try:
        with file, ZipFile(file) as archive:
            yield archive, _check_format(json.loads(archive.read(RECIPE)), name)
    except UntrustedTypeError as error:
        hint = "If a later release saved it, upgrade foldwise."
        raise InputError(
            f"{name} was refused, since {error}.", parameter="path", hint=hint
        ) from None
    except InputError, MemoryError, ImportError:
        raise
    except Exception as error:  # Each library raises different errors for invalid bytes.
        message = f"{name} is damaged, or is not a saved foldwise model."
        hint = "Copy it again, or fit and save a new model."
        raise InputError(message, parameter="path", hint=hint) from error


def _resolve_path(path: str | os.PathLike[str]) -> Path:
    file = Path(path).expanduser()
    return file / FILE_NAME if os.path.isdir(file) else file


def _check_replaceable(path: Path) -> None:
    """Raise if `path` holds data other than a saved model. A damaged *.foldwise is replaceable."""
    if not os.path.isfile(path) or not path.stat().st_size or path.suffix == Path(FILE_NAME).suffix:
        return
    try:
        with open_archive(path):
            return
    except InputError:
        raise InputError(
            f"path={str(path)!r} exists and is not a saved foldwise model, so it was not replaced.",
            parameter="path",
            hint="Pass another path, or delete the file.",
        ) from None


def _check_format(recipe: Recipe, name: str) -> Recipe:
    if recipe["format"] != FORMAT:
        raise ValueError(f"Expected the format {FORMAT!r}, got {recipe['format']!r}.")
    if (version := recipe["format_version"]) > FORMAT_VERSION:
        message = f"{name} has format {version}, but this release reads up to {FORMAT_VERSION}."
        raise InputError(message, parameter="path", hint="To load it, upgrade foldwise.")
    return recipe
