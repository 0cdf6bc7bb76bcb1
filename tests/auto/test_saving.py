import io
import json
import subprocess
import sys
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import sklearn
import skops.io
from sklearn.base import clone
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import KFold

import foldwise as fw
from foldwise.auto import _evolution
from foldwise.auto._candidate_spec import PASSTHROUGH, CandidateSpec
from foldwise.auto._encoding import encode_table
from foldwise.auto._inputs import make_training_data
from foldwise.auto._optional import find_unavailable_families
from foldwise.auto._persistence.json_codec import decode_value, encode_value
from foldwise.auto._persistence.skops_io import dump_fitted, load_fitted
from foldwise.auto._pipelines import PipelineBuilder
from foldwise.auto.saving import read_recipe
from foldwise.catalogue import to_python
from foldwise.catalogue._families import AUTOML_FAMILIES
from foldwise.catalogue._preprocessing import AUTOML_STEPS as STEPS
from foldwise.catalogue._registry import REGISTRY
from foldwise.errors import InputError
from tests.auto.helpers import (
    get_fitted_model,
    make_fast_model,
    make_mixed_table,
    make_numeric_table,
    predict_outputs,
)


@pytest.fixture
def model_path(tmp_path):
    get_fitted_model("int")[0].save(tmp_path / "model.foldwise")
    return tmp_path / "model.foldwise"


def modify_archive(path, members=(), **changes):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["recipe.json"] = json.dumps(json.loads(files["recipe.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (files | dict(members)).items():
            archive.writestr(name, content)


def count_distinct_steps(model):
    pipelines = [pipeline for models in model.ensemble_.models_ for pipeline in models]
    return len({id(step) for pipeline in pipelines for _, step in pipeline.steps[:-1]})


@pytest.mark.parametrize("name", ["mixed", "binary", "grouped", "int", "float"])
def test_save_load_round_trip(name, tmp_path):
    model, X, _, _ = get_fitted_model(name)
    model.save(tmp_path / "first")
    fw.load(tmp_path / "first").save(tmp_path / "second")
    loaded = fw.load(tmp_path / "second")
    np.testing.assert_array_equal(predict_outputs(loaded, X), predict_outputs(model, X))
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    inputs = model.schema_.inputs(X)
    best = model.best_pipeline_.predict(inputs)
    np.testing.assert_array_equal(loaded.best_pipeline_.predict(inputs), best, strict=True)
    pd.testing.assert_frame_equal(loaded.results_.leaderboard, model.results_.leaderboard)
    pd.testing.assert_frame_equal(loaded.predictions_, model.predictions_)
    assert vars(loaded).keys() == vars(model).keys()
    assert (loaded.summary(), loaded.get_params()) == (model.summary(), model.get_params())
    assert (loaded.estimate_, loaded.schema_) == (model.estimate_, model.schema_)
    assert loaded.results_.plan == model.results_.plan
    assert count_distinct_steps(loaded) == count_distinct_steps(model)
    assert loaded.export(ensemble=True) == model.export(ensemble=True)


def test_load_directory_in_new_process(tmp_path):
    model, X, _, _ = get_fitted_model("mixed")
    model.save(tmp_path / "model.foldwise")
    X.to_parquet(tmp_path / "X")
    code = "import foldwise, pandas; model = foldwise.load('.'); X = pandas.read_parquet('X');"
    code += "print([model.predict(X).tolist(), model.predict_proba(X).tolist()]);"
    code += "import sys; assert not {'foldwise.search', 'foldwise._shortcuts'} & set(sys.modules)"
    stdout = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert stdout.strip() == str([model.predict(X).tolist(), model.predict_proba(X).tolist()])


def test_encode_integer_keys():
    roles = {0: "category", "b": "text"}
    assert decode_value(json.loads(json.dumps(encode_value(roles)))) == roles


def test_shared_steps_preserved():
    scaler = STEPS["standard"].factory(None).fit([[0.0], [1.0]])
    loaded = load_fitted(dump_fitted({"one": [("a", scaler)], "other": (scaler, clone(scaler))}))
    assert loaded["one"][0][1] is loaded["other"][0] is not loaded["other"][1]


def generate_all_specs(builder, text_builder):
    """Yield (builder, spec) pairs that cover every family, step and layer."""
    few_trees = {"n_estimators": 3}
    small_params = {
        "forest": few_trees,
        "extra-trees": few_trees,
        "bagging": few_trees,
        "boosting": few_trees,
    }
    classify = builder.layout.classify
    task = builder.layout.step_context.task
    for family in (name for name in AUTOML_FAMILIES if REGISTRY[name].supports_task(task)):
        yield (
            builder,
            builder.adapt_spec(CandidateSpec.from_params(family, small_params.get(family, {}))),
        )
    yield builder, builder.adapt_spec(CandidateSpec.from_params("knn", {"p": 1}, ["select"]))
    yield builder, builder.adapt_spec(CandidateSpec.from_params("knn", {"p": 2}, ["select"]))
    yield (
        builder,
        builder.adapt_spec(CandidateSpec.from_params("catboost", {}, ["native", "log-target"])),
    )
    for family in ("knn", "svc", "naive-bayes") if classify else ("svc",):
        yield text_builder, text_builder.adapt_spec(CandidateSpec(family))
    if builder.layout.n_classes == 3:
        return
    for name, step in STEPS.items():
        step_builder = text_builder if step.stage == "text" else builder
        if classify != (step.stage == "target") or name in ("select", "target-encode"):
            yield (
                step_builder,
                step_builder.adapt_spec(CandidateSpec.from_params("ridge", {}, [name])),
            )
    stacked = [name for name in _evolution._STACKED_FAMILIES if (name == "ridge") != classify]
    layers = [(PASSTHROUGH, *stacked), _evolution._LAYER_STEPS]
    yield builder, replace(builder.adapt_spec(CandidateSpec("ridge")), layers=tuple(layers))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_round_trip_all_families_and_steps(n_classes):
    X, signal = make_mixed_table(90)
    y = pd.qcut(signal, n_classes, labels=False) if n_classes else np.exp(signal)
    task, matrices = "classification" if n_classes else "regression", {}
    for table in (X.drop(columns="review"), X[["review"]]):
        encoded = encode_table(make_training_data(table, y, task, None, None).problem, 0)
        builder = PipelineBuilder(encoded.layout, frozenset([*AUTOML_FAMILIES, *STEPS]), 0)
        matrices[len(matrices)] = builder, encoded.matrix
    cases = []
    for builder, spec in generate_all_specs(matrices[0][0], matrices[1][0]):
        if find_unavailable_families([spec.family]):
            continue
        pipeline, matrix = builder.build_pipeline(spec), matrices[builder is matrices[1][0]][1]
        if spec.learner.early_stopping:
            pipeline.set_params(model__rounds=4)
        cases.append((pipeline.fit(matrix, y), matrix))
    loaded = load_fitted(dump_fitted({"all": [pipeline for pipeline, _ in cases]}))["all"]
    for (pipeline, matrix), restored in zip(cases, loaded, strict=True):
        method = "predict_proba" if n_classes else "predict"
        expected = getattr(pipeline, method)(matrix)
        np.testing.assert_array_equal(getattr(restored, method)(matrix), expected)
        assert to_python(decode_value(json.loads(json.dumps(encode_value(pipeline))))) == to_python(
            pipeline
        )


@pytest.mark.parametrize(
    ("untrusted", "name"), [(Counter(), "collections.Counter"), (SGDClassifier(), "SGDClassifier")]
)
def test_load_rejects_untrusted_type(model_path, untrusted, name, monkeypatch):
    data = pa.compress(skops.io.dumps({"encoder": untrusted}), "zstd", asbytes=True)
    modify_archive(model_path, {"fitted.skops.zst": data}, trusted=[name])
    monkeypatch.setattr(skops.io, "loads", lambda *_, **__: pytest.fail("It was loaded."))
    with pytest.raises(InputError, match=f"refused.*{name}"):
        fw.load(model_path)


@pytest.mark.parametrize("value", [{"class": "tabnanny.check", "params": {}}, {"function": "id"}])
def test_untrusted_recipe_name_not_imported(model_path, value):
    modify_archive(model_path, best_pipeline=value)
    _, X, y, _ = get_fitted_model("int")
    for refit in (None, (X, y)):
        with pytest.raises(InputError, match=r"refused.*'(tabnanny.check|id)'"):
            fw.load(model_path, refit=refit)
    assert "tabnanny" not in sys.modules


def test_save_untrusted_type_keeps_file(model_path):
    model, original = fw.load(model_path), model_path.read_bytes()
    model.best_pipeline_[-1].extra_ = Counter()
    with pytest.raises(InputError, match=r"collections\.Counter"):
        model.save(model_path)
    assert model_path.read_bytes() == original


def test_save_is_atomic(model_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    original = model_path.read_bytes()
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        get_fitted_model("float")[0].save(model_path)
    assert (model_path.read_bytes(), list(model_path.parent.iterdir())) == (original, [model_path])


def test_save_skips_unserializable_params(tmp_path):
    class CustomKFold(KFold):
        pass

    X, y = make_numeric_table()
    params = {
        "cv": CustomKFold(3),
        "scoring": lambda model, X, y: -abs(model.predict(X) - y).mean(),
    }
    model = make_fast_model(
        fw.AutoRegressor, {"ridge"}, random_state=np.random.RandomState(0), **params
    )
    model.fit(X.to_numpy(), y).save(tmp_path / "model")
    loaded = fw.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X.to_numpy()), model.predict(X.to_numpy()))
    assert (loaded.scoring, loaded.cv, loaded.include) == (None, None, ["ridge"])
    assert "scoring could not be saved" in loaded.summary()


def test_load_incompatible_versions(model_path):
    versions = read_recipe(model_path)["versions"]
    other = versions | {"scikit-learn": "1.2.3", "lightgbm": "99.0.0"}
    modify_archive(model_path, {"fitted.skops.zst": b"unread"}, versions=other)
    with pytest.raises(InputError, match=r"install scikit-learn==1.2.3 lightgbm==99.0.0.*refit="):
        fw.load(model_path)
    model, X, y, _ = get_fitted_model("int")
    np.testing.assert_allclose(
        predict_outputs(fw.load(model_path, refit=(X, y)), X), predict_outputs(model, X)
    )


def test_load_compatible_versions(model_path):
    patch = ".".join([*sklearn.__version__.split(".")[:2], "77"])
    compatible = {"scikit-learn": patch, "lightgbm": "4.0.0", "numpy": "2.0.0", "foldwise": "0.0.1"}
    modify_archive(model_path, versions=read_recipe(model_path)["versions"] | compatible)
    model, X, _, _ = get_fitted_model("int")
    np.testing.assert_array_equal(fw.load(model_path).predict(X), model.predict(X))


@pytest.mark.parametrize("name", ["mixed", "binary", "grouped", "float"])
def test_refit_reproduces_predictions(name, tmp_path):
    model, X, y, fit_params = get_fitted_model(name)
    model.save(tmp_path)
    restored = fw.load(tmp_path, refit=(X, y), **fit_params)
    np.testing.assert_allclose(predict_outputs(restored, X), predict_outputs(model, X), atol=1e-6)
    assert restored.predict(X).dtype == model.predict(X).dtype
    assert count_distinct_steps(restored) <= count_distinct_steps(model)
    assert "Refitted" in restored.summary()


def test_refit_invalid_arguments(model_path):
    _, X, y, _ = get_fitted_model("int")
    with pytest.raises(InputError, match="same classes"):
        fw.load(model_path, refit=(X, y + 1))
    with pytest.raises(InputError, match=r"refit=\(X, y\)"):
        fw.load(model_path, refit=X)


def test_load_invalid_files(model_path):
    original, other = model_path.read_bytes(), io.BytesIO()
    skops.io.dump([1], other)
    flipped = bytearray(original)
    flipped[-600] ^= 1
    for content in (b"", b"a,b\n1,2\n", original[:-30], original[:900], flipped, other.getvalue()):
        model_path.write_bytes(content)
        with pytest.raises(InputError, match=r"^[^\n]*damaged, or is not a saved[^\n]*$"):
            fw.load(model_path)
    for change in ({"ensemble": 3}, {"findings": {}}, {"versions": {"skrub": "1.0; echo"}}):
        model_path.write_bytes(original)
        modify_archive(model_path, **change)
        with pytest.raises(InputError, match="damaged"):
            fw.load(model_path)
    modify_archive(model_path, format_version=3)
    with pytest.raises(InputError, match=r"format 3.*upgrade"):
        fw.load(model_path)
    model_path.unlink()
    with pytest.raises(InputError, match=r"Cannot read.*model\.foldwise"):
        fw.load(model_path.parent)
