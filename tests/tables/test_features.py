"""A file and an in-memory table with the same rows give the same features and notes."""

import datetime
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from foldwise.auto._standalone.columns import parse_categories, parse_numbers
from foldwise.errors import InputError
from foldwise.tables import ReadOptions, make_problem

DATES = pd.date_range("2024-01-01", periods=30)
APRIL_THIRD = pd.Timestamp("2024-04-03")
CATEGORY_CASES = [
    (["Oslo", "Rome"], ["OSLO", " rome. ", "\u200bOslo", "Bern"], ["Oslo", "Rome", "Oslo", "Bern"]),
    (["Zo\u00eb", "Le Mans"], ["Zoe\u0308", "Le\u00a0Mans"], ["Zo\u00eb", "Le Mans"]),
    (["ab", "AB", "m"], ["ab", "AB", "Ab", "M"], ["ab", "AB", "Ab", "M"]),
    (["1", "2", "3+"], [1.0, np.nan, 2.0], ["1", None, "2"]),
    (["1.0", "2.50", "other"], [1, 2.5], ["1.0", "2.50"]),
    (pd.Categorical([10, 20]), [10.0, np.nan], ["10", None]),
    (["True", "False", "Maybe"], [True, False], ["True", "False"]),
    (pd.Categorical([0, 1]), ["TRUE", "false"], ["1", "0"]),
    (["00501", "10001"], [10001], ["10001"]),
]


def make_schema(values, **options):
    frame = pd.DataFrame({"x": pd.Series(values).iloc[np.arange(30) % len(values)].array})
    schema = make_problem(frame.assign(y=[0, 1] * 15)).schema
    return replace(schema, options=ReadOptions(**options))


def get_values(X):
    return [None if pd.isna(value) else value for value in pd.DataFrame(X).iloc[:, 0]]


@pytest.mark.parametrize(
    ("training_values", "new_values", "expected", "options"),
    [
        *((*case, {}) for case in CATEGORY_CASES),
        (["red", "blue"], ["red", "unknown", "n/a"], ["red", None, None], {"missing": ["unknown"]}),
        ([0.5, 2.5], [-999.0, 3.0, np.inf], [None, 3, None], {"missing": ["-999"]}),
        ([0.5, 2.5], ["1,234", " 7 ", "?"], [1.234, 7, None], {"decimal": ","}),
        ([0.5, 2.5], ["$1,200.50", "$3"], [1200.5, 3], {}),
        ([0.5, 2.5], [Decimal("1.25"), None], [1.25, None], {}),
        ([0.5, 2.5], [*range(20), "typo"], [*range(20), None], {}),
        ([0.5, 2.5], ["low", "2"], [None, 2], {"known_numbers": ["x"]}),
        ([True, False], ["TRUE", "0", "false", None], [1, 0, 0, None], {}),
        (DATES, ["03/04/2024", "-"], [APRIL_THIRD, None], {"dayfirst": True}),
        (DATES, [45385], [APRIL_THIRD], {}),
        (DATES, [datetime.date(2024, 4, 3), None], [APRIL_THIRD, None], {}),
    ],
)
def test_file_and_frame_give_the_same_values(
    tmp_path, training_values, new_values, expected, options
):
    schema = make_schema(training_values, **options)
    frame = pd.DataFrame({"X": new_values, "extra": "a"})
    frame.to_csv(tmp_path / "new.csv", index=False)
    assert get_values(schema.inputs(frame)) == expected
    assert get_values(schema.read(tmp_path / "new.csv").frame) == expected


@pytest.mark.parametrize(("training_values", "new_values", "expected"), CATEGORY_CASES)
def test_exported_reader_matches_categories(training_values, new_values, expected):
    [column] = make_schema(training_values).features
    assert get_values(parse_categories(pd.Series(new_values), column.vocabulary)) == expected


def test_exported_reader_keeps_the_decimal_separator_despite_one_typo():
    assert get_values(parse_numbers(pd.Series(["1,250"] * 30 + ["1,25"]))) == [1250] * 30 + [None]


def test_float_among_strings_ignores_the_decimal_separator():
    schema = make_schema([0.5, 2.5], decimal=",")
    assert get_values(schema.inputs(pd.DataFrame({"x": [1.234, "?"]}))) == [1.234, None]


def test_ambiguous_or_invalid_values_raise():
    with pytest.raises(InputError, match="leading zeros"):
        make_schema(["00501", "10001"]).inputs(pd.DataFrame({"x": [501]}))
    with pytest.raises(InputError, match="day or the month first"):
        make_schema(DATES).inputs(pd.DataFrame({"x": ["03/04/2024"]}))


@pytest.mark.parametrize("prefix", ["", "column_"])
def test_unnamed_columns_match_by_position_without_the_target(prefix):
    values = np.random.default_rng(0).normal(size=(20, 3))
    schema = make_problem(values, 0).schema
    X = schema.inputs(pd.DataFrame(values[:, 1:]).add_prefix(prefix))
    np.testing.assert_array_equal(X, values[:, 1:])
