import bz2
import io
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.auto._standalone.columns import write_predictions
from foldwise.errors import InputError
from foldwise.tables import TableWarning, _new_data


@pytest.fixture(autouse=True)
def people(fitted_directory, _in_empty_directory, tmp_path_factory, monkeypatch):
    cache_directory = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr(
        "foldwise._utils.output_records.user_cache_path", lambda *_, **__: cache_directory
    )
    shutil.copytree(fitted_directory, ".", dirs_exist_ok=True)
    return parse_csv_as_text(Path("people.csv").read_text())


def parse_csv_as_text(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.mark.filterwarnings("ignore::foldwise.tables.TableWarning")
def test_predict_column_and_row_order(run_cli, people):
    new_data = people.sample(frac=1, random_state=0).assign(extra="1,234")[["plan", "extra", "age"]]
    new_data.iloc[3], new_data.iloc[4, 0] = "", "unseen"
    new_data.to_csv("new.csv", index=False)
    code, out, err = run_cli("predict run new.csv --proba")
    result, model = pd.read_csv(io.StringIO(out)), fw.load("run")
    assert code == 0
    assert err.splitlines() == [
        "Note: Kept 1 empty row, with every value missing.",
        "Note: Column 'plan' has 1 cell with a category not seen in training, such as 'unseen'.",
    ]
    assert list(result) == ["churn", "probability_=left", "probability_stayed"]
    assert set(result["churn"]) == {"'=left", "stayed"}
    assert result["churn"].str.lstrip("'").tolist() == model.predict(new_data).tolist()
    np.testing.assert_allclose(result.iloc[:, 1:], model.predict_proba(new_data))


def test_predict_explain(run_cli, people):
    pytest.importorskip("shap")
    people[:3].to_csv("new.csv", index=False)
    for flags, label in (("--explain", "=left"), ("--explain-class stayed", "stayed")):
        result = pd.read_csv(io.StringIO(run_cli(f"predict run new.csv --proba {flags}").out))
        assert list(result)[-3:] == ["base_value", "contribution_age", "contribution_plan"]
        assert set(result["explained_class"].str.lstrip("'")) == {label}
        np.testing.assert_allclose(result.iloc[:, -3:].sum(axis=1), result[f"probability_{label}"])
    code, out, err = run_cli("predict run new.csv --explain-class other")
    assert (code, out) == (2, "")
    assert "--explain-class must be one of" in err


def test_predict_chunks_and_single_row(run_cli, people, monkeypatch):
    expected = run_cli("predict run people.csv --keep id").out
    people[:1].to_csv("one.csv", index=False)
    assert (
        run_cli("predict run/model.foldwise one.csv --keep id").out.split() == expected.split()[:2]
    )
    monkeypatch.setattr(_new_data, "open_new_data", partial(_new_data.open_new_data, n_rows=64))
    assert run_cli("predict run people.csv --keep id --out out.csv") == (0, "", "")
    assert Path("out.csv").read_bytes().decode() == expected


def test_predict_keep_copies_verbatim(run_cli, people):
    keys = ["007", "12345678901234567890123", "1.50", "NA", "", " padded", "=1+1"]
    new_data = people[:7].assign(**{"a,b": keys, "age": "41.00"})
    new_data.to_csv("new.csv", index=False)
    result = parse_csv_as_text(run_cli("predict run new.csv --keep a,b --keep age,churn").out)
    assert list(result) == ["a,b", "age", "actual_churn", "churn"]
    assert result["a,b"].tolist() == [*keys[:-1], "'=1+1"]
    assert set(result["age"]) == {"41.00"}


def test_predict_headerless_file(run_cli):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)).round(2))
    table[0] = (2 * table[1] - table[2]).round(2)
    table.to_csv("train.csv", header=False, index=False)
    table[[1, 2]].to_csv("new.csv", header=False, index=False)
    assert run_cli("fit train.csv --target 0 --model ridge --trials 2 --cv 3 --out r").code == 0
    out = run_cli("predict r new.csv").out
    assert run_cli("predict r train.csv").out == out
    np.testing.assert_allclose(pd.read_csv(io.StringIO(out))["column_0"], table[0], atol=0.5)
    assert "--proba requires a classifier" in run_cli("predict r new.csv --proba").err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run ids.csv --out old.csv", "lacks 'age', 'plan', which"),
        ("run bad.csv --out old.csv", "'age' must contain numbers, got 'old' in row 1"),
        ("run people.csv --keep ID", "Did you mean 'id'?"),
        ("run people.csv --out ./people.csv", "is DATA"),
        ("run people.csv --out hard_link.csv", "is DATA"),
        ("run people.csv --out run/predictions.csv", "reserved by a run directory"),
        ("run people.csv --out run/../run/model.foldwise", "reserved by a run directory"),
        ("copy people.csv --out copy", "is the model"),
        ("run people.csv --out run", "is a directory"),
        ("run people.csv --out no/new.csv", "does not exist"),
        ("run people.csv --out new.xlsx", "written as CSV"),
        ("people.csv run", "not a saved foldwise model"),
    ],
)
def test_predict_invalid_arguments(run_cli, people, command, message):
    people[["id"]].to_csv("ids.csv", index=False)
    people.assign(age="old").to_csv("bad.csv", index=False)
    Path("old.csv").write_text("earlier")
    os.link("people.csv", "hard_link.csv")
    shutil.copy("run/model.foldwise", "copy")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    code, out, err = run_cli(f"predict {command}")
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_predict_interrupt_preserves_file(run_cli, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    Path("out.csv").write_text("earlier")
    monkeypatch.setattr(fw.AutoClassifier, "predict", raise_interrupt)
    assert run_cli("predict run people.csv --out out.csv").code == 130
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(os.listdir()) == ["out.csv", "people.csv", "run"]


def test_predict_matches_python_api(run_cli, people):
    new_data = people[:30].assign(plan=people["plan"].str.upper()).rename(columns={"age": "AGE"})
    new_data.loc[0, "plan"], new_data.loc[1, "AGE"] = "gold", "typo"
    new_data.to_csv("new.csv", index=False)
    _, out, err = run_cli("predict run new.csv --proba")
    model = fw.load("run")
    with pytest.warns(TableWarning) as caught:
        probabilities = model.predict_proba(new_data)
    assert [f"Note: {warning.message}" for warning in caught] == err.splitlines()
    assert [warning.filename for warning in caught] == [__file__] * 3
    np.testing.assert_allclose(probabilities, pd.read_csv(io.StringIO(out)).iloc[:, 2:])
    np.testing.assert_allclose(probabilities[2:], model.predict_proba(people[2:30]))


@pytest.mark.parametrize(
    "content",
    [
        b"1.5,basic,stayed\n",
        b"Export\n\nage,plan,churn\n41,plus,stayed\n",
        "age,plan,churn\n41,plus,stayed\n".encode("utf-16"),
        bz2.compress(b"age,plan,churn\n41,plus,stayed\n"),
        b"churn\r\n" + b"stayed\r\n" * 200,
    ],
    ids=["headerless", "titled", "utf-16", "bzip2", "labels"],
)
def test_user_file_is_not_replaced(run_cli, content):
    Path("out.csv").write_bytes(content)
    code, _, err = run_cli("predict run people.csv --out out.csv")
    assert (code, Path("out.csv").read_bytes()) == (2, content)
    assert "not an unmodified output" in err
    assert sorted(os.listdir()) == ["out.csv", "people.csv", "run"]


def test_own_output_is_replaced_until_it_is_edited(run_cli, people):
    output_path = Path("out.csv")
    people[:5].to_csv("new.csv", index=False)
    output_path.touch()
    assert run_cli("predict run people.csv --proba --out out.csv").code == 0
    assert run_cli("predict run new.csv --out out.csv").code == 0
    assert len(pd.read_csv(output_path)) == 5
    output_path.write_bytes(edited := output_path.read_bytes() + b"stayed\r\n")
    assert run_cli("predict run new.csv --out out.csv").code == 2
    assert output_path.read_bytes() == edited


def test_unrecorded_output_is_replaced_if_only_rounding_differs(run_cli):
    expected = run_cli("predict run people.csv --proba").out
    frame = parse_csv_as_text(expected)
    frame.iloc[0, -1] = str(np.nextafter(float(frame.iloc[0, -1]), 0))
    frame.to_csv("out.csv", index=False, lineterminator="\r\n")
    assert run_cli("predict run people.csv --proba --out out.csv").code == 0
    assert Path("out.csv").read_bytes().decode() == expected


def test_read_options_of_fit_are_saved_and_applied(run_cli):
    table = pd.DataFrame({"town": ["\u0423\u0444\u0430", "\u041e\u0448"] * 15, "size": 1.125})
    table = table.assign(size=table["size"] + table.index // 2, price=[10.0, 30.0] * 15)
    table.to_csv("train.csv", index=False, sep=";", decimal=",", encoding="cp1251")
    table.to_csv("new.csv", index=False)
    options = "--encoding cp1251 --decimal , --task regression --model ridge --trials 1 --cv 2"
    assert run_cli(f"fit train.csv {options} --out r").code == 0
    result = run_cli("predict r train.csv")
    assert run_cli("predict r new.csv") == result
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(result.out))["price"], table["price"], atol=2
    )


def test_exported_script_matches_categories_and_names(people):
    exec(fw.load("run").export(), script := {"__name__": "script"})
    new_data = people.assign(plan=people["plan"].str.upper()).rename(columns=str.title)
    assert script["prepare"](new_data)["plan"].tolist() == people["plan"].tolist()


def test_save_and_export_replace_only_their_own_files():
    model, expected = fw.load("run"), Path("people.csv").read_bytes()
    for write_file, path in ((model.save, "model.bin"), (model.export, "script.py")):
        write_file(path)
        write_file(path)
        with pytest.raises(InputError, match="was not replaced"):
            write_file("people.csv")
    with pytest.raises(SystemExit, match="holds other data"):
        write_predictions("people.csv", "churn", ["stayed"])
    assert Path("people.csv").read_bytes() == expected
    Path("script.py").write_text(model.export() + "# edited\n")
    with pytest.raises(InputError, match="unmodified exported script"):
        model.export("script.py")


def test_user_files_survive_a_repeated_command(run_cli):
    command = "tune people.csv --target churn --model lda --cv 2 --out tuned"
    assert run_cli(command).code == 0
    expected = {"model.py": "edited", "ranking.csv": "added"}
    for name, text in expected.items():
        Path("tuned", name).write_text(text)
    assert run_cli(command).code == 0
    assert {path.name: path.read_text() for path in Path("tuned/earlier").glob("*/*")} == expected


def test_identifiers_are_copied_unless_disabled(run_cli, people):
    assert parse_csv_as_text(run_cli("predict run people.csv").out)["id"].equals(people["id"])
    labels = run_cli("predict run people.csv --no-identifiers").out
    assert list(parse_csv_as_text(labels)) == ["churn"]
    Path("out.csv").write_bytes(labels.encode())  # an unrecorded output without identifiers
    assert run_cli("predict run people.csv --out out.csv").code == 0
    assert list(pd.read_csv("out.csv")) == ["id", "churn"]


def test_drift_is_noted_once_across_chunks(run_cli, people, monkeypatch):
    open_chunks = partial(_new_data.open_new_data, n_rows=64)
    monkeypatch.setattr("foldwise._workflows.prediction.open_new_data", open_chunks)
    people.assign(age=999).to_csv("new.csv", index=False)
    [note] = run_cli("predict run new.csv").err.splitlines()
    assert note.startswith("Note: Column 'age' is far outside its training range of 18")
    assert "200 of 200 values" in note
