"""Models that foldwise 0.1.0 saved in format 1. The files in format_1/ must not be regenerated.

The fitted objects load only under the saved minor release of scikit-learn. Under any other, `load`
must raise, and the migration is still tested through the recipe and the stored attribute names.
"""

import json
import runpy
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import foldwise as fw
from foldwise.auto._persistence.migration import RENAMED_OBJECTS, migrate_attributes
from foldwise.auto._persistence.versions import find_version_mismatches
from foldwise.auto._standalone.network import MLPEstimator
from foldwise.auto.saving import read_recipe
from foldwise.errors import InputError
from tests.auto.helpers import make_numeric_table, predict_outputs, requires_catboost

DIRECTORY = Path(__file__).with_name("format_1")
TABLE = pd.read_csv(DIRECTORY / "table.csv")
PREDICTIONS = json.loads((DIRECTORY / "predictions.json").read_text())  # of the first 8 rows
NAMES = ["lightgbm_text", "network_dates", "stack"]
NAMES += [pytest.param("catboost", marks=requires_catboost)]


def load_if_compatible(path):
    """Return the fitted model, or None after checking the error for incompatible libraries."""
    if not find_version_mismatches(read_recipe(path)["versions"]):
        return fw.load(path)
    with pytest.raises(InputError, match=r"pip install \S+=="):
        fw.load(path)
    return None


@pytest.mark.parametrize("name", NAMES)
def test_decisions_from_stored_predictions(name):
    if (model := load_if_compatible(DIRECTORY / f"{name}.foldwise")) is None:
        return
    X = TABLE[model.feature_names_in_][:8]
    if not hasattr(model, "classes_"):
        lower, upper = model.predict_interval(X).T
        assert ((lower < model.predict(X)) & (model.predict(X) < upper)).all()
    elif len(model.classes_) == 2:
        assert (model.predict(X, threshold=model.threshold_) == model.predict(X)).all()
        assert model.evaluate_thresholds(0)["recall"].item() == 1
    else:
        assert not hasattr(model, "threshold_")


def assert_saved_predictions(model, name, atol):
    X = TABLE[model.feature_names_in_][:8]
    for method, expected in PREDICTIONS[name].items():
        if method == "best_pipeline":
            actual = model.best_pipeline_.predict(model.schema_.inputs(X))
        else:
            actual = getattr(model, method)(X)
        if actual.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, atol=atol)
        else:
            assert actual.tolist() == expected


def test_fixtures_contain_all_renamed_objects():
    recipes = json.dumps([read_recipe(DIRECTORY / f"{name}.foldwise") for name in PREDICTIONS])
    assert [name for name in RENAMED_OBJECTS if f'"{name}"' not in recipes] == []


@pytest.mark.parametrize("name", NAMES)
def test_load_and_save_as_format_2(name, tmp_path):
    if (model := load_if_compatible(DIRECTORY / f"{name}.foldwise")) is None:
        pytest.skip("The installed libraries cannot load the fitted objects.")
    assert_saved_predictions(model, name, atol=1e-5)
    model.save(tmp_path)
    recipe = read_recipe(tmp_path)
    assert recipe["format_version"] == 2
    assert [name for name in RENAMED_OBJECTS if f'"{name}"' in json.dumps(recipe)] == []
    assert_saved_predictions(fw.load(tmp_path), name, atol=1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_refit_and_export(name, tmp_path):
    path = DIRECTORY / f"{name}.foldwise"
    recipe = read_recipe(path)
    assert recipe["format_version"] == 1
    X = TABLE[[column["name"] for column in recipe["schema"]["columns"]]]
    model = fw.load(path, refit=(X, TABLE[recipe["target"]]))
    assert_saved_predictions(model, name, atol=1e-3)
    model.export(tmp_path / "pipeline.py", ensemble=True)
    script = runpy.run_path(str(tmp_path / "pipeline.py"))
    assert script["predict"](script["fit"](TABLE), X).tolist() == pytest.approx(
        model.predict(X).tolist()
    )


def test_stored_attributes_migrate_to_current_names():
    """This reads only names, so it does not depend on the library versions."""
    with ZipFile(DIRECTORY / "network_dates.foldwise") as archive:
        buffer = pa.py_buffer(archive.read("fitted.skops.zst"))
    with ZipFile(BytesIO(pa.input_stream(buffer, compression="zstd").read())) as archive:
        content = b"".join(map(archive.read, archive.namelist())).replace(b"\\", b"")
    old_names = ["classify", "seconds", "centre_", "spread_", "ran_rounds_", "ramps_"]
    old_names += ["ramp_columns_"]
    assert [name for name in old_names if f'"{name}"'.encode() not in content] == []
    model = MLPEstimator(is_classifier=False, rounds=1).fit(TABLE[["a", "b"]], TABLE["amount"])
    assert migrate_attributes(dict.fromkeys(old_names)).keys() <= vars(model).keys()
    assert migrate_attributes(vars(model)).keys() == vars(model).keys()


@requires_catboost
def test_load_model_saved_under_sklearn_1_9():
    X, signal = make_numeric_table()
    path = DIRECTORY / "sklearn_1_9.foldwise"
    expected = json.loads(path.with_suffix(".json").read_text())
    if (model := load_if_compatible(path)) is not None:
        np.testing.assert_allclose(predict_outputs(model, X[:5])[:, 1], expected)
    restored = fw.load(path, refit=(X, signal > 0))
    np.testing.assert_allclose(predict_outputs(restored, X[:5])[:, 1], expected, atol=1e-3)
    assert restored.summary().startswith("Estimate")
