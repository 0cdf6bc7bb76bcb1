"""Cells have the same values in a training file, a large file and a single new row."""

import numpy as np
import pandas as pd
import pytest

from foldwise.auto._standalone import columns
from foldwise.errors import InputError
from foldwise.tables import Schema, _durations, _fast_reader, make_problem

GROUPED = [f"{thousands},500" for thousands in range(1, 61)]


def format_csv(sep=",", **cells_by_name):
    frame = pd.DataFrame(cells_by_name)
    return frame.assign(y=np.arange(len(frame)) % 2).to_csv(index=False, sep=sep)


@pytest.fixture(params=["small", "large"])
def load_any_size(request, load_content, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(_fast_reader, "MIN_FILE_SIZE", 0)
    return load_content


@pytest.fixture
def check_values(load_content, tmp_path, monkeypatch):
    """Check the values of `cells` in a training file, and of each as the only new row."""

    def check_values(cells, expected):
        for threshold in (_fast_reader.MIN_FILE_SIZE, 0):
            monkeypatch.setattr(_fast_reader, "MIN_FILE_SIZE", threshold)
            table = load_content(format_csv(x=cells * 12))
            assert table.frame["x"].tolist() == expected * 12
        is_duration = table.options.get_unit("x") == _durations.UNIT
        parse_exported = columns.parse_seconds if is_duration else columns.parse_numbers
        if isinstance(expected[0], pd.Timestamp):
            parse_exported = columns.parse_dates
        assert parse_exported(pd.Series(cells)).tolist() == expected
        schema = Schema.from_dict(make_problem(table).schema.to_dict())
        for cell, value in dict(zip(cells, expected, strict=True)).items():
            (tmp_path / "new.csv").write_text(format_csv(x=[cell]))
            assert schema.read(tmp_path / "new.csv").frame["x"].tolist() == [value]
            assert pd.DataFrame(schema.inputs(pd.DataFrame({"x": [cell]}))).iloc[0, 0] == value

    return check_values


@pytest.mark.parametrize("typo", ["0,500", "7,50", "1234,500", "7.50"])
def test_one_typo_does_not_choose_the_decimal_separator(load_any_size, typo):
    with pytest.raises(InputError, match="decimal=','"):
        load_any_size(format_csv(x=[*GROUPED, typo]))
    frame = load_any_size(format_csv(x=[*GROUPED, typo], rate=np.arange(61) + 0.25)).frame
    assert frame["x"][:60].tolist() == list(range(1500, 61_000, 1000))


@pytest.mark.parametrize(("sep", "separator", "typo"), [(",", ",", "2,5"), (";", ".", "2.5")])
def test_one_typo_does_not_decide_for_other_columns(load_any_size, sep, separator, typo):
    prices = [cell.replace(",", separator) for cell in GROUPED]
    with pytest.raises(InputError, match=r"'price'.*decimal=','"):
        load_any_size(format_csv(sep, price=prices, count=[typo, *range(59)]))


def test_one_typo_preserves_three_decimals(load_any_size):
    table = load_any_size(format_csv(x=[*(f"{units}.125" for units in range(1, 61)), "4,5"]))
    np.testing.assert_array_equal(table.frame["x"], [*np.arange(1, 61) + 0.125, np.nan])
    assert "'4,5' in row 61" in table.notes[0]


def test_one_typo_in_new_data_does_not_override_the_training_separator(load_content, tmp_path):
    schema = make_problem(load_content(format_csv(x=[*GROUPED, "1,200,000"]))).schema
    (tmp_path / "new.csv").write_text(format_csv(x=[*GROUPED, "7,50"]))
    features = schema.read(tmp_path / "new.csv").frame["x"]
    np.testing.assert_array_equal(features, [*range(1500, 61_000, 1000), np.nan])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Rs. 1,05,000", "Rs. 2,10,00,000.50", "Rs. 900"], [105_000, 21_000_000.5, 900]),
        (["0", "0", "0", "$4.99", "($1.50)"], [0, 0, 0, 4.99, -1.5]),
        (["0", "0", "0", "2.5 kg"], [0, 0, 0, 2.5]),
        (["1 year", "3 years"], [1, 3]),
        ([f"{size}GB" for size in range(2, 14)], list(range(2, 14))),
        (["00:05", "23:59", "7:30:15"], [300, 86_340, 27_015]),
        (["12:15 AM", "12:15 PM", "1pm"], [900, 44_100, 46_800]),
        (["2h 5m", "45m", "3h", "1d 30s"], [7500, 2700, 10_800, 86_430]),
        (["1 h 30 min", "45 min", "2 h"], [5400, 2700, 7200]),
        (["PT1H30M", "1:23.5", "1 days 02:00:00"], [5400, 83.5, 93_600]),
    ],
    ids=str,
)
def test_number_formats(check_values, cells, expected):
    check_values(cells, expected)


def test_date_formats(check_values):
    timestamps = {
        "20210304T050607": "2021-03-04 05:06:07",
        "20210304T050607+0130": "2021-03-04 03:36:07",
        "2021-03-04-05:06:07": "2021-03-04 05:06:07",
        "2021-03-04 05:06:07.123456 UTC": "2021-03-04 05:06:07.123456",
        "September-2020": "2020-09-01",
        "2020-Feb": "2020-02-01",
        "11/2020": "2020-11-01",
        "Q3 2020": "2020-07-01",
        "2020Q4": "2020-10-01",
        "August 1st, 2021": "2021-08-01",
        "04MAR2021:17:00:00": "2021-03-04 17:00",
        "Thu, 04 Mar 2021 05:06:07 -0500": "2021-03-04 10:06:07",
        "Thu Mar  4 05:06:07 2021": "2021-03-04 05:06:07",
    }
    check_values(list(timestamps), list(map(pd.Timestamp, timestamps.values())))


def test_rare_second_unit_is_missing(load_content):
    table = load_content(format_csv(x=["3 lb", *(f"{weight} kg" for weight in range(0, 198, 2))]))
    np.testing.assert_array_equal(table.frame["x"], [np.nan, *range(0, 198, 2)])
    assert "'3 lb' in row 1" in table.notes[1]
    with pytest.raises(InputError, match="'3 lb'"):
        make_problem(table).schema.inputs(pd.DataFrame({"x": ["3 lb"]}))


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3+"],
        ["00501", "10001"],
        ["4GB", "8GB", "16GB"],
        ["3 kg", "4 lb"],
        ["Jan-19", "Feb-19"],
        ["2021-W05", "2021-W06"],
        ["59:30", "1:02:10"],
        ["2021-02-30", "2021-02-31"],
    ],
    ids=str,
)
def test_unparsed_numbers_and_dates_have_a_note(load_content, cells):
    table = load_content(format_csv(x=cells * 10))
    assert table.frame["x"].tolist() == cells * 10
    assert "'x' resembles numbers or dates" in table.notes[0]
    assert "'x' resembles" in make_problem(table.frame).notes[0]
    assert load_content(format_csv(x=cells * 10), as_text="x").notes == ()


@pytest.mark.parametrize("cells", [["May", "June"], ["4WD", "FWD"], ["12-ABC", "77-XYZ", "9-QRS"]])
def test_ordinary_categories_have_no_note(load_content, cells):
    assert load_content(format_csv(x=cells * 10)).notes == ()


def test_month_names_in_the_header_are_column_names(load_content):
    assert list(load_content("Jan 2024,Feb 2024\n5,9\n7,3\n").frame) == ["Jan 2024", "Feb 2024"]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("visit", np.arange(1, 101), "identifier"),
        ("", np.random.default_rng(0).permutation(100), "identifier"),
        ("dose", np.arange(0, 200, 2), "number"),
        ("year", np.arange(1900, 2000), "number"),
    ],
)
def test_row_counter_after_rows_without_a_target_are_removed(name, values, role):
    target = np.where(np.arange(100) % 5, np.sin(np.arange(100)), np.nan)
    frame = pd.DataFrame({name: values, "x": np.cos(np.arange(100)), "y": target})
    assert make_problem(frame).roles[0].role == role
