"""What a file format declares is honored, and both readers find the same rows."""

import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from foldwise.errors import InputError
from foldwise.tables import _text, load_table, make_problem


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2022-05-01", periods=12, name="week", freq="7D", unit="us"),
        pd.RangeIndex(1990, 2014, 2, name="year"),
        pd.MultiIndex.from_product([["n", "s"], range(6)], names=["site", "slot"]),
    ],
)
def test_named_parquet_index_precedes_the_columns(tmp_path, index):
    frame = pd.DataFrame({"x": [0.5, 2.5, 4.0] * 4, "y": [0, 1] * 6}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    table = load_table(tmp_path / "t.parquet")
    pd.testing.assert_frame_equal(table.frame, frame.reset_index())
    problem = make_problem(table)
    features = problem.schema.inputs(problem.schema.read(tmp_path / "t.parquet"))
    pd.testing.assert_frame_equal(pd.DataFrame(features), pd.DataFrame(problem.X))


def test_arff_declarations_override_inference(load_content):
    header = "@relation r\n@attribute size {NA,None,Total}\n@attribute zip INTEGER\n@data\n"
    content = header + "NA,007\nNone,?\n?,010\nTotal,3\n"
    expected = {"size": ["NA", "None", -1, "Total"], "zip": [7, -1, 10, 3]}
    assert load_content(content).frame.astype(object).fillna(-1).to_dict("list") == expected
    assert load_content(content, as_text="zip").frame["zip"][0] == "007"


def test_json_types_override_inference(load_content):
    row = {"nanoseconds": 1_650_000_000_123_456_789, "date": 45_000, "zip": "007"}
    assert load_content(json.dumps(row) + "\n").frame.to_dict("records") == [row]


@pytest.mark.parametrize(
    ("last_line", "max_size", "cause"),
    [
        ('{"a": ', 9000, "Line 41"),
        ('{"a": "\\ud800"}', 9000, "codec as encoding"),
        ('{"a": 1}', 1000, "max_size"),
    ],
)
def test_json_errors_close_every_file(load_content, monkeypatch, last_line, max_size, cause):
    files = []

    def open_text(path: Path):
        files.append(path.open(encoding="utf-8"))
        return files[-1]

    monkeypatch.setattr(_text, "open_text", open_text)
    first_lines = "".join(f'{{"key{index}": 1}}\n' for index in range(40))
    with pytest.raises(InputError, match=cause) as raised:
        load_content(first_lines + last_line + "\n", max_size=max_size)
    assert raised.tb  # The traceback keeps suspended generators alive.
    assert {file.closed for file in files} == {True}


def test_workbook_ignores_hidden_sheets_and_styled_empty_cells(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    lookup, sales = workbook.active, workbook.create_sheet("sales")
    for sheet, header in [(lookup, ["code", "name"]), (sales, ["units", "price"])]:
        sheet.append(header)
        sheet.append([3, 8])
    lookup.sheet_state, workbook.active = "hidden", 1
    sales["XAA900000"].number_format = "0.00"
    workbook.save(path)
    assert load_table(path).frame.to_dict("list") == {"units": [3], "price": [8]}
    sales["XAA900000"] = 1
    workbook.save(path)
    with pytest.raises(InputError, match="max_size"):
        load_table(path)


def test_tabs_beside_aligned_spaces(load_content):
    rows = "".join(f'{row}.5   ?    {row}\t"model  {row}"\n' for row in range(9))
    assert load_content(rows).frame.fillna(0).iloc[2].tolist() == [2.5, 0, 2, "model  2"]
    assert load_content("point\tlabel\n" + "1  2\ta\n3  4\tb\n" * 3).frame.shape == (6, 2)


@pytest.mark.parametrize("last_lines", [";;;;,,\n" * 3, ";Total;9;;\n"])
def test_both_readers_skip_the_same_rows(load_content, tmp_path, last_lines):
    rows = "".join(f";{row},5;{row % 2};;\n" for row in range(12))
    table = load_content(";x;y;;\n" + rows + last_lines)
    features = make_problem(table).schema.read(tmp_path / "table.csv")
    assert len(table.frame) == len(features.frame) == 12
