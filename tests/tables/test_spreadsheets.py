"""Serial dates, two-digit years and summary rows in spreadsheet exports."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from foldwise.errors import InputError
from foldwise.tables import ReadOptions, make_problem

DAYS = pd.date_range("2023-01-05", periods=40, freq="11D", unit="us")


def format_csv(values, name="when"):
    return pd.DataFrame({name: values, "y": [0, 1] * (len(values) // 2)}).to_csv(index=False)


def to_serials(days):
    return (days - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)


@pytest.fixture
def read_new_data(tmp_path):
    def read_new_data(schema, text, **options):
        (tmp_path / "new.csv").write_text(text)
        return schema.read(tmp_path / "new.csv", ReadOptions(**options))

    return read_new_data


@pytest.mark.parametrize("name", ["Date", "signup_date", "orderDate", "Datum"])
def test_serial_dates_with_date_column_name(load_content, name):
    days = DAYS + pd.Timedelta(hours=8)
    table = load_content(format_csv(to_serials(days), name))
    assert table.frame[name].tolist() == list(days)
    assert "as_number" in table.notes[0]
    assert (
        load_content(format_csv(to_serials(days), name), as_number=[name]).frame[name].dtype
        == float
    )


@pytest.mark.parametrize(
    ("name", "shift"), [("salary", 0), ("sales_to_date", 0), ("updates", 0), ("date", -25_569)]
)
def test_non_date_numbers_stay_numeric(load_content, name, shift):
    assert load_content(format_csv(to_serials(DAYS) + shift, name)).frame[name].dtype == float


def test_serial_dates_mixed_or_in_new_data(load_content, read_new_data):
    mixed = [*DAYS[:30].strftime("%d/%m/%Y"), *to_serials(DAYS[30:]).astype(int)]
    training = load_content(format_csv(mixed))
    assert training.frame["when"].tolist() == list(DAYS)
    new_data = read_new_data(make_problem(training).schema, format_csv(to_serials(DAYS)))
    assert new_data.frame["when"].tolist() == list(DAYS)


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m-%d-%y", "%d.%m.%y", "%d-%b-%y %H:%M"])
def test_ambiguous_century_requires_earliest_year(load_content, read_new_data, date_format):
    assert load_content(format_csv(DAYS.strftime(date_format))).frame["when"].tolist() == list(DAYS)
    births = pd.date_range("1935-01-20", periods=40, freq="611D")
    text = format_csv(births.strftime(date_format))
    with pytest.raises(InputError, match=r"either century\. Pass earliest_year"):
        load_content(text)
    training = load_content(text, earliest_year=1930)
    assert training.frame["when"].tolist() == list(births)
    assert read_new_data(make_problem(training).schema, text).frame["when"].tolist() == list(births)


def test_ambiguous_year_position_requires_year_first(load_content, read_new_data):
    text = format_csv(DAYS.strftime("%y/%m/%d"))
    with pytest.raises(InputError, match="year_first=True"):
        load_content(text)
    training = load_content(text, year_first=True)
    assert training.frame["when"].tolist() == list(DAYS)
    assert read_new_data(make_problem(training).schema, text).frame["when"].tolist() == list(DAYS)


def test_date_like_codes_stay_text(load_content):
    codes = [f"{40 + index}-{47 + index}-{30 + index}" for index in range(20)]
    assert load_content(format_csv(codes)).frame["when"].tolist() == codes


ROWS = "name,units,price\n" + "".join(f"item {index},{index},{index}.5\n" for index in range(1, 11))


@pytest.mark.parametrize(
    "footer",
    [
        "Average,5.5,6\n",
        ",,\nTOTAL:,55,60\nMean,5.5,6\nMin,1,1.5\nMax,10,10.5\n",
        "Summe,55,60\n",
        ",,60\n",
    ],
)
def test_summary_rows_are_skipped(load_content, read_new_data, footer):
    table = load_content(ROWS + footer)
    assert_frame_equal(table.frame, load_content(ROWS).frame, check_dtype=False)
    assert "Skipped" in table.notes[0]
    new_data = read_new_data(make_problem(table).schema, ROWS + footer)
    assert len(new_data.frame) == 10
    assert new_data.notes[0] == table.notes[0]


@pytest.mark.parametrize(
    ("last_row", "options"),
    [("Max,3,4\n", {}), ("Big,55,7\n", {}), ("Average,3,4\n", {"not_missing": ["Average"]})],
)
def test_last_data_row_is_not_skipped(load_content, read_new_data, last_row, options):
    table = load_content(ROWS + last_row, **options)
    new_data = read_new_data(make_problem(table).schema, ROWS + last_row, **options)
    assert len(table.frame) == len(new_data.frame) == 11


def test_new_data_category_matching(load_content, read_new_data):
    grades = ["Good", "Poor", "Average", "Good"] * 5
    schema = make_problem(load_content(format_csv(grades, "grade"))).schema
    new_data = read_new_data(schema, format_csv(["GOOD", "poor.", "Superb", "Average"], "grade"))
    assert new_data.frame["grade"].tolist() == ["Good", "Poor", "Superb", "Average"]
    assert "2 cells with a variant spelling, such as 'GOOD'; read as 'Good'" in new_data.notes[0]
    assert "not seen in training, such as 'Superb'" in new_data.notes[1]
