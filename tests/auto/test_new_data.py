import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise.errors import InputError
from foldwise.tables import TableWarning
from foldwise.tables._drift import DriftMonitor


def make_table(seed, row_count=300):
    rng = np.random.default_rng(seed)
    columns = {
        "price": rng.uniform(1e5, 5e5, row_count),
        "claims": rng.lognormal(0, 3, row_count),
        "rare": np.where(rng.random(row_count) < 0.7, np.nan, rng.random(row_count)),
        "town": rng.choice(["Oslo", "Bergen"], row_count),
        "shop_id": rng.integers(10, size=row_count),
        "year": rng.integers(2019, 2021, row_count) + 5 * seed,
        "sold": pd.Timestamp(2019 + 5 * seed, 1, 1) + pd.to_timedelta(np.arange(row_count), "D"),
    }
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    table, directory = make_table(0), tmp_path_factory.mktemp("model")
    fitted = fw.AutoClassifier(None, max_evals=1, include=["logistic"], cv=2, n_jobs=1)
    fitted.fit(table.to_dict("records"), table["price"] > 3e5).save(directory)
    return fw.load(directory)


def collect_notes(model, X):
    with warnings.catch_warnings(record=True, action="always", category=TableWarning) as caught:
        model.predict(X)
    return [str(warning.message) for warning in caught]


def test_refit_updates_training_ranges(model, tmp_path):
    table = make_table(0).eval("price = price * 100").eval("shop_id = shop_id + 10")
    model.save(tmp_path)
    assert len(collect_notes(model, table)) == 2
    assert collect_notes(fw.load(tmp_path, refit=(table, table["price"] > 3e7)), table) == []


def test_records_predict_as_a_table(model):
    table = make_table(1, 20)
    records = [row.dropna().to_dict() for _, row in table.iterrows()]
    expected = model.predict_proba(table)
    assert model.feature_names_in_.tolist() == list(table)
    for X in records, table.to_dict("list"), [row for _, row in table.iterrows()]:
        np.testing.assert_allclose(model.predict_proba(X), expected)
    for X in table.iloc[0], table.iloc[0].to_dict():
        np.testing.assert_allclose(model.predict_proba(X), expected[:1])


def test_absent_key_is_missing_with_a_warning(model):
    row = make_table(1, 1)
    with pytest.warns(TableWarning, match="No record has a key for 'price', 'town'") as caught:
        actual = model.predict_proba(row.iloc[0].drop(["price", "town"]).to_dict())
    assert caught[0].filename == __file__
    np.testing.assert_allclose(actual, model.predict_proba(row.assign(price=None, town=None)))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ({"other": 1}, "none of the keys"),
        ({}, "none of the keys"),
        ([{"price": 1}, 2], r"X\[1\] must be a dict"),
        ({"price": 1, "town": ["Oslo"]}, "'town' in record 0 must be a scalar"),
        ({"price": [1], "town": ["a", "b"]}, "equal lengths"),
    ],
)
def test_invalid_records(model, X, message):
    with pytest.raises(InputError, match=message):
        model.predict(X)


def test_later_rows_and_one_missing_cell_have_no_note(model):
    for seed in range(1, 9):
        assert collect_notes(model, make_table(seed, 4 * seed**3)) == []
    assert collect_notes(model, make_table(1, 1).assign(price=np.nan)) == []


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("price", np.nan, "is missing in 40 of 50 rows (80%), against 0% in training"),
        ("sold", pd.NaT, "is missing in 40 of 50 rows"),
        ("price", 250, "is far outside its training range of 100,"),
        ("price", 1e7, "in 40 of 50 values (80%)"),
        ("shop_id", 77, "not seen in training in 40 of 50 values (80%)"),
        ("town", "Paris", "40 cells of 50 (80%) with a category not seen"),
    ],
)
def test_note_names_column_and_figures(model, name, value, message):
    table = make_table(1, 50)
    table.loc[10:, name] = value
    [note] = collect_notes(model, table)
    assert note.startswith(f"Column {name!r}")
    assert message in note


def test_one_row_far_outside_range(model):
    assert "it is 9,000,000" in collect_notes(model, make_table(1, 1).assign(price=9e6))[0]


def test_chunks_are_summed_and_absent_bounds_omit_the_note(model):
    table = make_table(1, 50).assign(price=1e7, claims=np.nan)
    frame = model.schema_.convert_features(table).frame
    columns = tuple(replace(column, bounds=(), n_rows=0) for column in model.schema_.columns)
    expected = collect_notes(model, table)
    assert len(expected) == 2
    for schema, notes in (
        (model.schema_, expected),
        (replace(model.schema_, columns=columns), expected[1:]),
    ):
        monitor = DriftMonitor(schema)
        for start in range(0, 50, 7):
            monitor.scan_chunk(frame[start : start + 7])
        assert monitor.get_notes() == notes
