import ast
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import RepeatedKFold

import foldwise as fw
from foldwise.auto._export.formatting import format_statement
from foldwise.auto._export.script import export_script
from foldwise.auto._inputs import TrainingData
from foldwise.auto._standalone import columns
from foldwise.catalogue import to_python
from foldwise.tables import ReadOptions, _missing, load_table, make_problem
from foldwise.tables._coercion import to_dates
from tests.auto.helpers import (
    get_fitted_model,
    make_fast_model,
    make_mixed_table,
    make_numeric_table,
    predict_outputs,
)

# Runs each script as __main__, all in one process to save the startup time.
WITHOUT_FOLDWISE = """
import runpy, sys
sys.modules["foldwise"] = None
for name in sys.argv[1:]:
    flags = ["--groups", "g", "--weights", "w"] if name == "weighted" else []
    sys.argv = [name, f"{name}.train", f"{name}.new", "--out", f"{name}.out", *flags]
    runpy.run_path(name, run_name="__main__")
"""


def execute_script(text):
    namespace = {"__name__": "pipeline"}
    exec(compile(text, "pipeline.py", "exec"), namespace)
    return namespace


def get_imported_packages(text):
    nodes = [
        node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    return {getattr(node, "module", node.names[0].name).split(".")[0] for node in nodes}


@pytest.mark.parametrize("name", ["mixed", "binary", "grouped", "float"])
@pytest.mark.parametrize("ensemble", [False, True])
def test_script_rebuilds_model(name, ensemble):
    model, X, y, fit_params = get_fitted_model(name)
    text = model.export(ensemble=ensemble)
    assert max(map(len, text.splitlines())) < 100
    assert "foldwise" not in get_imported_packages(text)
    script, inputs = execute_script(text), model.schema_.inputs(X)
    if not ensemble:
        fit_params = {name: values for name, values in fit_params.items() if name != "groups"}
    rebuilt = script["fit"](X.assign(y=y), **fit_params)
    original = model.ensemble_ if ensemble else model.best_pipeline_
    method = "predict" if name == "grouped" else "predict_proba"
    actual = getattr(rebuilt, method)(script["prepare"](X))
    np.testing.assert_allclose(actual, getattr(original, method)(inputs), atol=1e-6)
    if ensemble and name != "grouped":
        assert script["predict"](rebuilt, X).tolist() == model.predict(X).tolist()


def test_script_runs_without_foldwise(tmp_path):
    expected = {}

    def add_case(name, text, train, new, predictions, **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        train.to_csv(tmp_path / f"{name}.train", index=False, **options)
        new.to_csv(tmp_path / f"{name}.new", index=False, **options)
        expected[name] = predictions

    for name in ("mixed", "binary"):
        model, X, y, _ = get_fitted_model(name)
        new = X.iloc[::-2, ::-1]
        add_case(name, model.export(ensemble=True), X.assign(y=y), new, model.predict(new))
    best = model.best_pipeline_.predict(model.schema_.inputs(X))
    add_case("best", model.export(), X.assign(y=y), X, best)
    model, X, y, fit_params = get_fitted_model("grouped")
    train = X.assign(y=y, g=fit_params["groups"], w=fit_params["sample_weight"])
    add_case("weighted", model.export(ensemble=True), train, X, model.predict(X))

    X, y = make_mixed_table()
    table = X.drop(columns="review").assign(shop=X["a"].rank() % 20 * 3, y=y)
    european = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y"}
    for name, csv_options, split_options in [
        ("ordered", european, {"order": "when"}),
        ("grouped", {"header": False}, {"group": "column_8"}),
    ]:
        table.to_csv(tmp_path / "table.csv", index=False, **csv_options)
        loaded = load_table(tmp_path / "table.csv", ReadOptions())
        model = make_fast_model(fw.AutoRegressor, ["lightgbm"], cv=None if name == "ordered" else 3)
        model.fit_training(TrainingData.from_problem(make_problem(loaded, **split_options)))
        text = export_script(model, ensemble=True, **split_options)
        add_case(name, text, table, table.iloc[:, :-1], model.predict(loaded), **csv_options)

    subprocess.run([sys.executable, "-c", WITHOUT_FOLDWISE, *expected], cwd=tmp_path, check=True)
    for name, predictions in expected.items():
        actual = pd.read_csv(tmp_path / f"{name}.out", keep_default_na=False).iloc[:, 0]
        assert actual.tolist() == pytest.approx(predictions.tolist(), abs=1e-6), name


def test_script_omits_unused_definitions(tmp_path):
    text = get_fitted_model("int")[0].export(tmp_path / "pipeline.py")
    assert (tmp_path / "pipeline.py").read_text(encoding="utf-8") == text
    assert get_imported_packages(text) - sys.stdlib_module_names == {"numpy", "pandas", "sklearn"}
    assert "class " not in text
    assert "parse_dates" not in text
    mixed = get_fitted_model("mixed")[0].export(ensemble=True)
    assert "class Ensemble" in mixed
    assert "CatBoost" not in mixed


def test_script_escapes_names_and_labels(tmp_path):
    X, signal = make_numeric_table()
    X.columns = ['"""\nraise SystemExit', "{{ 1 / 0 }}", "it's \\", "long " * 40 + "x", "\u202e#é"]
    y = pd.Series(np.where(signal > 0, "=1+1", " '''\nno"), name="@y\n'\"")
    model = make_fast_model(fw.AutoClassifier, ["lda"]).fit(X, y)
    text = model.export(ensemble=True)
    assert max(map(len, text.splitlines())) < 100
    script = execute_script(text)
    predictions = script["predict"](script["fit"](X.assign(**{y.name: y})), X)
    assert predictions.tolist() == model.predict(X).tolist()
    script["write_predictions"](tmp_path / "out.csv", y.name, predictions)
    assert set(pd.read_csv(tmp_path / "out.csv")[f"'{y.name}"]) == {"'=1+1", " '''\nno"}


CELLS = {
    "plain": ["1.5", "", "inf", "0.1234567890123456789", "-2e3", "?", "NA", " 7 "],
    "money": ["$1,234.50", "$5", "", "$12.25", "$1,000,000", "$3.5", "$4", "$9"],
    "weight": ["1 kg", "2.5 kg", "3 kg", "-", "4 kg", "5 kg", "6 kg", "-999"],
    "truth": ["True", "False", "", "True", "False", "True", "True", "False"],
    "label": [" a", "a ", "None", "b", "?", "", "e\u0301", "\u00e9"],
    "zip": ["00501", "10001", "00501", "", "10001", "00007", "00007", "10001"],
    "shop_id": ["1", "2.0", "3", "1", "", "2", "3", "1"],
    "iso": ["2020-01-02", "2020-03-04T05:06:07+02:00", "", "2021-12-31 23:00"] * 2,
    "day": ["03/04/2024", "25/12/2023", "", "01/02/70"] * 2,
    "named": ["3 Mar 2020", "Jan 5, 2021", "04.05.2022", ""] * 2,
    "serial": ["2020-01-02", "43900", "2020-05-06", "44000.5", "2021-01-01", "", "2021-02-03", ""],
    " twice": list("12345678"),
    "twice ": list("87654321"),
    "": list("13572468"),
}


def test_prepare_matches_load_table(tmp_path):
    table = pd.concat([pd.DataFrame(CELLS)] * 8, ignore_index=True).rename(columns=str.strip)
    table["y"] = np.random.default_rng(0).normal(size=len(table))
    table.to_csv(path := tmp_path / "table.csv", index=False)
    problem = make_problem(load_table(path, ReadOptions(missing=["-999"])))
    model = make_fast_model(fw.AutoRegressor, ["ridge"], max_evals=1).fit_training(
        TrainingData.from_problem(problem)
    )
    script = execute_script(model.export())
    assert len(problem.X.columns) == len(CELLS)
    pd.testing.assert_frame_equal(script["prepare"](script["read_cells"](path)), problem.X)
    by_pandas = script["prepare"](pd.read_csv(path, dtype={"zip": str}))
    pd.testing.assert_frame_equal(by_pandas.drop(columns="label"), problem.X.drop(columns="label"))
    with pytest.raises(ValueError, match="leading zeros"):
        script["prepare"](pd.read_csv(path))
    with pytest.raises(ValueError, match=r"lacks the columns \['plain', 'zip'"):
        script["prepare"](pd.read_csv(path).drop(columns=["plain", "zip"]))
    assert columns.MISSING_TOKENS == _missing.MARKERS


@pytest.mark.parametrize("year_first", [False, True])
def test_parse_dates_two_digit_years(year_first):
    cells = pd.Series(["24/03/25", "05/11/30", "13/01/02"])
    conventions = {"dayfirst": True, "year_first": year_first, "earliest_year": 1925}
    expected = to_dates(cells, ReadOptions(**conventions))
    assert columns.parse_dates(cells, **conventions).tolist() == expected.tolist()


def test_script_array_input():
    pytest.importorskip("catboost")
    X, y = (data.to_numpy() for data in make_numeric_table())
    model = make_fast_model(fw.AutoRegressor, ["catboost"], max_evals=1, cv=2).fit(X, y)
    script = execute_script(model.export(ensemble=True))
    np.testing.assert_allclose(script["predict"](script["fit"](X, y), X), predict_outputs(model, X))


def test_to_python_repeated_splitter():
    code = to_python(RepeatedKFold(n_splits=3, n_repeats=2, random_state=1))
    assert code.expression == "RepeatedKFold(n_splits=3, n_repeats=2, random_state=1)"


LEAVES = st.text(max_size=150) | st.floats(allow_nan=False, allow_infinity=False) | st.none()


@given(
    st.recursive(
        LEAVES,
        lambda inner: (
            st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.just("k"), inner)
        ),
        max_leaves=20,
    )
)
def test_format_statement_value_and_width(value):
    text = format_statement("value = ", repr(value))
    assert execute_script(text)["value"] == value
    assert max(map(len, text.split("\n"))) < 100
