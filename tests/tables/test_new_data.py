"""New data gives the same features as the training file, for any chunk size."""

import gzip
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from foldwise.errors import InputError
from foldwise.tables import ReadOptions, _text, load_table, make_problem
from foldwise.tables._new_data import open_new_data


@pytest.fixture
def read_new_data(tmp_path):
    """Read `content` as new data, and return its X, passthrough columns and notes."""

    def read_new_data(schema, content, n_rows=3, keep=(), **options):
        path = tmp_path / "new.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_new_data(schema, path, ReadOptions(**options), keep, n_rows) as file:
            tables, passthrough = zip(*file, strict=True)
            X = pd.concat(
                [pd.DataFrame(schema.inputs(table)) for table in tables], ignore_index=True
            )
            return X, pd.concat(passthrough, ignore_index=True), file.notes

    return read_new_data


@pytest.fixture
def problem(sample_frame, load_content):
    return make_problem(load_content(sample_frame.to_csv(index=False)))


def make_schema(values, **options):
    """Return the schema for the single feature `x`, or for each column of a dict."""
    columns = values if isinstance(values, dict) else {"x": values}
    frame = pd.DataFrame({name: np.resize(column, 30) for name, column in columns.items()})
    return make_problem(frame.assign(y=[0, 1] * 15), **options).schema


NUMBER_SCHEMA = make_schema({"x": [0.5, 1.5, 4.0], "z": [0.5, 2.5]})
DATE_SCHEMA = make_schema(pd.date_range("2024-01-01", periods=30))


@pytest.mark.parametrize("n_rows", [3, 1000])
@pytest.mark.parametrize(
    "serialize",
    [
        lambda frame: frame.to_csv(index=False),
        lambda frame: frame.iloc[:, ::-1].drop(columns="churn").assign(more="1,234").to_csv(),
        lambda frame: frame.rename(columns=str.upper).to_csv(index=False),
        lambda frame: frame.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y"),
        lambda frame: frame.to_csv(index=False, date_format="%m/%d/%Y").encode("utf-16"),
        lambda frame: gzip.compress(frame.to_csv(index=False, na_rep="NA").encode()),
        lambda frame: frame.to_json(orient="records", lines=True, date_format="iso"),
        lambda frame: frame.astype({"town": "category", "visits": str}).to_parquet(),
    ],
    ids=["same", "reordered", "uppercase", "european", "american", "gzip", "json", "parquet"],
)
def test_formats_and_chunk_sizes_match_training_x(
    sample_frame, problem, read_new_data, serialize, n_rows
):
    X, _, _ = read_new_data(problem.schema, serialize(sample_frame), n_rows)
    pd.testing.assert_frame_equal(X, problem.X)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["1,234", "2,5", "7", "1.234", "1.234,5", "?", "x"]), min_size=1),
    st.integers(1, 4),
)
def test_chunk_size_invariance(read_new_data, cells, n_rows):
    def get_result(size):
        try:
            X, _, notes = read_new_data(
                NUMBER_SCHEMA, "x;z\n" + "".join(f"{c};1\n" for c in cells), size
            )
        except InputError as error:
            return str(error).partition(", got ")[0]
        return X.fillna(-1).to_numpy().tolist(), notes

    assert get_result(n_rows) == get_result(1000)


def test_last_chunk_resolves_ambiguous_format(read_new_data):
    X, _, _ = read_new_data(NUMBER_SCHEMA, "x;z\n" + "1,234;1\n" * 9 + "2,5;1\n" * 2)
    assert X[0].tolist() == [1.234] * 9 + [2.5] * 2
    X, _, _ = read_new_data(DATE_SCHEMA, "x,z\n" + "03/04/2024,1\n" * 9 + "13/04/2024,1\n")
    assert set(X["x"].dt.month) == {4}


def test_other_columns_override_training_convention(problem, read_new_data):
    text = "day;town;visits;price\n2024-01-05;Oslo;1,234;2,5\n"
    assert read_new_data(problem.schema, text)[0]["visits"].tolist() == [1.234]
    with pytest.raises(InputError, match="'1,234' could have a decimal or a thousands"):
        read_new_data(problem.schema, text.replace("2,5", "2"))
    text = 'day,town,visits,price\n2024-01-05,Oslo,"1,234",2\n'
    assert read_new_data(problem.schema, text)[0]["visits"].tolist() == [1234]


def test_ambiguous_date_uses_training_or_option(sample_frame, load_content, read_new_data):
    training = make_problem(
        load_content(sample_frame[["day", "churn"]].to_csv(index=False, date_format="%d/%m/%Y"))
    )
    assert read_new_data(training.schema, "day\n03/04/2024\n")[0]["day"][0].month == 4
    assert (
        read_new_data(training.schema, "day\n03/04/2024\n", dayfirst=False)[0]["day"][0].month == 3
    )
    with pytest.raises(InputError, match="dayfirst=True"):
        read_new_data(DATE_SCHEMA, "x\n03/04/2024\n")


def test_invalid_cell_limit(read_new_data):
    rows = [f"{index},1\n" for index in range(20)]
    X, _, [note] = read_new_data(NUMBER_SCHEMA, "".join(["x,z\n", *rows, "oops,1\n"]))
    assert X[0].isna().tolist() == [False] * 20 + [True]
    assert "'oops' in row 21" in note
    for text in ("x,z\noops,1\n", "".join(["x,z\n", "oops,1\n" * 3, *rows])):
        with pytest.raises(InputError, match="'x' must contain numbers, got 'oops' in row 1"):
            read_new_data(NUMBER_SCHEMA, text)


def test_training_options_are_inherited(load_content, read_new_data):
    text = "x,y\n" + "".join(
        f"{x},{index % 2}\n" for index, x in enumerate(["1.5", "low", -999, 4] * 5)
    )
    training = make_problem(load_content(text, as_number=["x"], missing=["-999"]))
    np.testing.assert_array_equal(read_new_data(training.schema, text)[0], training.X)


@pytest.mark.parametrize(
    ("values", "options", "cells", "expected"),
    [
        (["NA", "EU"], {}, ["NA", "None"], ["NA", "missing"]),
        (["007", "010"], {}, ["007", "7"], ["007", "7"]),
        ([1, 2], {"categorical": ["x"]}, ["1.0", " 2"], ["1", "2"]),
        ([True, False], {}, ["TRUE", "false", "1", "?"], [1, 0, 1, "missing"]),
        (
            pd.to_datetime(["2024-01-13", "2024-01-14"]),
            {"categorical": ["x"]},
            ["13.01.2024"],
            ["2024-01-13 00:00:00"],
        ),
    ],
)
def test_single_cell_keeps_training_type(read_new_data, values, options, cells, expected):
    text = "x,other\n" + "".join(f"{cell},a\n" for cell in cells)
    X, _, _ = read_new_data(make_schema(values, **options), text, n_rows=1)
    assert X.iloc[:, 0].astype(object).fillna("missing").tolist() == expected


def test_single_text_column_is_not_split(read_new_data):
    schema = make_schema(["a fine old film", "a dull new play"], text=["x"])
    X, _, _ = read_new_data(schema, "x\ngood, very good\n\nbad, very bad\n")
    assert X["x"].tolist() == ["good, very good", "", "bad, very bad"]


def test_empty_rows_kept_and_non_data_rows_skipped(read_new_data):
    text = "Report\n\nid,x,z\n,,\na,1,2\n,,\nPage 2,,\nid,x,z\nb,3,4\nTotal,4,6\n,,\n,,\n"
    X, passthrough, notes = read_new_data(NUMBER_SCHEMA, text, n_rows=2, keep=["id"])
    assert passthrough["id"].tolist() == ["", "a", "", "b"]
    assert X.fillna(0).to_numpy().tolist() == [[0, 0], [1, 2], [0, 0], [3, 4]]
    assert len(notes) == 5


@pytest.mark.parametrize("target", [0, 1, 2])
def test_headerless_file_with_optional_target(load_content, read_new_data, target):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 3)).round(2))
    training = make_problem(load_content(frame.to_csv(header=False, index=False)), target)
    for table in (frame, frame.drop(columns=target), frame.drop(columns=target)[:1]):
        X, _, _ = read_new_data(training.schema, table.to_csv(header=False, index=False))
        np.testing.assert_array_equal(X, training.X[: len(table)])
    titled = "Report,,\n,,\n" + frame.to_csv(header=False, index=False)
    np.testing.assert_array_equal(read_new_data(training.schema, titled)[0], training.X)
    named = frame.add_prefix("column_").iloc[:, ::-1].to_csv(index=False)
    np.testing.assert_array_equal(read_new_data(training.schema, named)[0], training.X)
    for text, cause in [
        ("1,2,3,4\n", "4 columns"),
        ("1\n", "1 column"),
        ("a,b\n1,2\n", r"skip=\[1\]"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_new_data(training.schema, text)


def test_headerless_table_with_a_named_target(load_content, read_new_data):
    table = load_content("".join(f"{index}.5,{index % 5}.25\n" for index in range(12)))
    schema = make_problem(replace(table, frame=table.frame.assign(target=[0, 1] * 6))).schema
    assert schema.file_columns == ["column_0", "column_1", "target"]
    assert read_new_data(schema, "1.5,2.25\n")[0].to_numpy().tolist() == [[1.5, 2.25]]


def test_sum_row_across_blocks(read_new_data, monkeypatch):
    monkeypatch.setattr(_text, "MAX_LINE_LENGTH", 4096)  # also the block size
    rows = "name;x;z\n" + "item;1,5;2 kg\n" * 1000
    for last_row, n_rows in [("Summe;1.500,0;2000 kg\n", 1000), ("Big;1.500,0;1999 kg\n", 1001)]:
        X, _, _ = read_new_data(NUMBER_SCHEMA, rows + last_row + ";;\n" * 4000, n_rows=500)
        assert len(X) == n_rows


def test_ambiguous_trailing_separator_raises(load_content, read_new_data):
    training = make_problem(
        load_content("".join(f"{index % 2},{index}.5,{index}.25\n" for index in range(12))), 0
    )
    with pytest.raises(InputError, match="may or may not contain the target"):
        read_new_data(training.schema, "1.5,1.25,\n2.5,2.25,\n")


def test_multi_block_file(tmp_path):
    n_rows, path = 100_000, tmp_path / "long.csv"
    text = "note,x,z\n" + "".join(f'"{"a" * 40}\n{index}",{index},0.5\n' for index in range(n_rows))
    path.write_text(text)
    with open_new_data(NUMBER_SCHEMA, path) as file:
        chunks = [table.frame["x"] for table, _ in file]
    assert max(map(len, chunks)) < n_rows / 4
    np.testing.assert_array_equal(pd.concat(chunks), np.arange(n_rows))
    path.write_text(text + "ragged,1\n")
    with pytest.raises(InputError, match=f"Line {2 * n_rows + 2} has 2 fields"):
        NUMBER_SCHEMA.read(path)


def test_named_dataset_as_new_data():
    training = make_problem(load_table("sklearn-wine"))
    np.testing.assert_array_equal(
        training.schema.inputs(training.schema.read("sklearn-wine")), training.X
    )
