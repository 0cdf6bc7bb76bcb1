"""A new file inherits the training file's read options only where they apply."""

from dataclasses import replace

import pandas as pd
import pytest

from foldwise.errors import InputError
from foldwise.tables import ReadOptions, make_problem

TRAINING = pd.DataFrame({"city": ["Тверь", "Уфа"] * 10, "size": [0.5, 1.5] * 10, "y": range(20)})
EXPECTED = [["Тверь", 1.234], ["Уфа", 2.0]]
SEMICOLONS, COMMAS = "city;size\nТверь;1,234\nУфа;2\n", "city,size\nТверь,1.234\nУфа,2\n"  # noqa: RUF001


@pytest.fixture
def read_rows(tmp_path):
    def read_rows(content, training_options, **explicit):
        schema = replace(make_problem(TRAINING).schema, options=ReadOptions(**training_options))
        path = tmp_path / "new"
        if callable(content):
            content(path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return schema.read(path, ReadOptions(**explicit)).frame.to_numpy().tolist()

    return read_rows


@pytest.mark.parametrize("text", [SEMICOLONS, COMMAS], ids=["semicolons", "commas"])
@pytest.mark.parametrize("encoding", ["cp1251", "utf-8", "utf-8-sig", "utf-16"])
def test_encoding_and_delimiter_apply_only_to_the_same_format(read_rows, text, encoding):
    training_options = {"encoding": "cp1251", "sep": ";", "decimal": ","}
    assert read_rows(text.encode(encoding), training_options) == EXPECTED


def test_seven_bit_encoding_is_not_taken_for_utf8(read_rows):
    for encoding in ("iso2022_jp", "utf-8"):
        assert read_rows(COMMAS.encode(encoding), {"encoding": "iso2022_jp"}) == EXPECTED


def test_explicit_options_override_inherited_options(read_rows):
    assert read_rows(COMMAS.encode("koi8-r"), {"encoding": "cp1251"}, encoding="koi8-r") == EXPECTED
    assert read_rows(COMMAS, {"missing": ["2"]}, not_missing=["2"]) == EXPECTED


def test_custom_delimiter_and_quote_are_inherited(read_rows):
    text = "city^size\n~Тверь~^1.234\nУфа^2\n"  # noqa: RUF001
    for content in (text, COMMAS):
        assert read_rows(content, {"sep": "^", "quote": "~"}) == EXPECTED


@pytest.mark.parametrize(("line", "text"), [(1, "a,b,c"), (2, "name,m2"), (3, "1,2,3")])
def test_skipped_line_is_kept_if_it_is_the_header_or_data(read_rows, line, text):
    lines = COMMAS.splitlines()
    lines.insert(line - 1, text)
    for content in ("\n".join(lines), COMMAS):
        assert read_rows(content, {"skip": [line]}) == EXPECTED


@pytest.mark.parametrize("sheets", [["other", "data"], ["renamed"]])
def test_sheet_is_inherited_if_it_exists(read_rows, sheets):
    def write_workbook(path):
        frame = pd.DataFrame(EXPECTED, columns=["city", "size"])
        with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as writer:
            for name in sheets:
                sheet = frame.assign(size=9) if name == "other" else frame
                sheet.to_excel(writer, sheet_name=name, index=False)

    for content in (write_workbook, COMMAS):
        assert read_rows(content, {"sheet": "data"}) == EXPECTED


def test_absent_column_is_reported_under_the_inherited_encoding(read_rows):
    with pytest.raises(InputError, match="lacks 'size'"):
        read_rows("city;id\nОмск;1\n".encode("cp1251"), {"encoding": "cp1251"})  # noqa: RUF001
