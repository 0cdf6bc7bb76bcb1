import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.model_selection import train_test_split

from foldwise._utils.messages import get_cli_text
from foldwise.auto._inputs import make_training_data
from foldwise.auto._splits import choose_default_splits
from foldwise.evaluation._cv_schemes import resolve_cv, split_holdout
from foldwise.evaluation._split_probe import SplitProbe, _predict_with_trees
from foldwise.evaluation._split_selection import infer_splits
from foldwise.tables import load_table, make_problem


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def infer_table_splits(table, **options):
    return infer_splits(make_problem(table, "y", **options))


def make_series(rng, series_count=8, date_count=40):
    """Return one random walk per sensor, sorted by sensor and then by date."""
    return pd.DataFrame(
        {
            "sensor": np.repeat([f"s{index}" for index in range(series_count)], date_count),
            "day": np.tile(pd.date_range("2021", periods=date_count, freq="MS"), series_count),
            "y": rng.normal(size=(series_count, date_count)).cumsum(axis=1).ravel(),
        }
    )


def make_entities(rng, noise, entity_count=70, row_count=280):
    """Return shuffled rows whose label is a random attribute of the entity, and the entities."""
    entities = rng.integers(entity_count, size=row_count)
    X = rng.normal(size=(entity_count, 6))[entities] + rng.normal(0, noise, (row_count, 6))
    table = pd.DataFrame(X).add_prefix("x")
    return table.assign(y=rng.integers(2, size=entity_count)[entities]), entities


def assert_time_ordered(problem, timestamps):
    timestamps = np.asarray(timestamps)[problem.rows]
    pairs = [*resolve_cv(problem, None, 0).cv, *choose_default_splits(problem, 60, 0).cv]
    for train, test in [*pairs, split_holdout(problem, 0.2, 0)]:
        assert timestamps[train].max() < timestamps[test].min()


def assert_grouped(problem, entities, max_leaked_fraction=0.0):
    entities = entities[problem.rows]
    for train, test in [*choose_default_splits(problem, 60, 0).cv, split_holdout(problem, 0.2, 0)]:
        assert np.isin(entities[test], entities[train]).mean() <= max_leaked_fraction


def assert_shuffled(problem):
    assert problem.order is None, problem.split_reason
    assert problem.groups is None, problem.split_reason


@pytest.mark.parametrize("layout", ["ascending", "descending", "shuffled", "unbalanced"])
def test_time_order_panel(rng, layout):
    table = make_series(rng)
    table = {
        "ascending": table,
        "descending": table[::-1],
        "shuffled": table.sample(frac=1, random_state=0),
        "unbalanced": table.sample(frac=0.4, random_state=0).sort_index(),
    }[layout]
    assert_time_ordered(infer_table_splits(table), table["day"])


def test_time_order_shuffled_with_missing_dates(rng):
    table = make_series(rng, 1, 300).sample(frac=1, random_state=0).reset_index(drop=True)
    table.loc[:4, "day"] = pd.NaT
    problem = infer_table_splits(table)
    assert_time_ordered(problem, table["day"].fillna(pd.Timestamp("2000")))
    assert "loss on later rows" in problem.split_reason


@pytest.mark.parametrize("case", ["split", "sorted", "shuffled", "range", "sample", "panel"])
def test_time_order_after_train_test_split(rng, case):
    table = make_series(rng) if case == "panel" else make_series(rng, 1, 400)
    train = train_test_split(table, random_state=0)[0]
    table = {
        "sorted": train.sort_index(),
        "shuffled": table.sample(frac=1, random_state=0),
        "range": table.drop(range(100, 200)).sample(frac=1, random_state=0),
        "sample": table.sample(frac=0.3, random_state=0),
    }.get(case, train)
    X, y = table.drop(columns="y"), table["y"]
    problem = make_training_data(X, y, "regression", None, None, infer_structure=True).problem
    is_split = case in ("split", "panel")
    assert (problem.order is None) == is_split
    assert any("random split" in note for note in problem.notes) == is_split


@pytest.mark.parametrize("encoding", ["year and month", "yyyymm", "counter", "array"])
def test_time_order_integer_columns(rng, encoding):
    table = make_series(rng, 6, 60)
    dates = table.pop("day")
    columns = {
        "year and month": {"saleYear": dates.dt.year, "saleMonth": dates.dt.month},
        "yyyymm": {"period": 100 * dates.dt.year + dates.dt.month},
        "counter": {"week": np.arange(360) % 60},
        "array": {"column_1": np.arange(360) % 60},
    }[encoding]
    assert_time_ordered(infer_table_splits(table.assign(**columns)), dates)


def test_time_order_few_dates(rng):
    quarter, x = rng.integers(4, size=300), rng.normal(size=300)
    dates = pd.Timestamp("2023") + pd.to_timedelta(91 * quarter, "D")
    problem = infer_table_splits(pd.DataFrame({"day": dates, "x": x, "y": x + 2 * quarter}))
    assert resolve_cv(problem, None, 0).n_splits == 3
    assert_time_ordered(problem, dates)


@pytest.mark.parametrize("name", ["signup", "birth_date", "year"])
def test_time_order_ignores_irrelevant_dates(rng, name):
    x, years = rng.normal(size=300), rng.integers(1980, 2020, 300)
    values = years if name == "year" else pd.to_datetime(years.astype(str))
    y = x + rng.normal(0, 0.3, 300) + (name != "signup") * (years - 2000)
    assert_shuffled(infer_table_splits(pd.DataFrame({name: values, "x": x, "y": y})))


@pytest.mark.parametrize(
    ("name", "is_string", "is_dropped"),
    [
        ("subject", False, False),
        ("caseId", True, False),
        ("caseId", False, True),
        ("kennung", True, False),
        ("column_0", False, False),
    ],
)
def test_groups_entity_column(rng, name, is_string, is_dropped):
    table, entities = make_entities(rng, noise=0.5)
    table[name] = [f"k{entity}" for entity in entities] if is_string else entities
    problem = infer_table_splits(table, drop=[name] * is_dropped)
    assert_grouped(problem, entities)
    assert repr(name) in problem.notes[-1]


def test_named_key_is_preferred_to_near_duplicates(rng):
    table, entities = make_entities(rng, noise=0.03)
    assert infer_table_splits(table.assign(patient=entities)).split_reason.startswith(
        "'patient' repeats"
    )


def test_groups_constant_target_with_sorted_dates(rng):
    table, entities = make_entities(rng, noise=0.3)
    table = table.assign(patient=entities, day=pd.date_range("2022", periods=len(table)))
    assert_grouped(infer_table_splits(table), entities)


def test_groups_and_time_order_short_lived_entities(rng):
    table, entities = make_entities(rng, noise=0.3)
    table = table.assign(patient=entities).sort_values("patient")
    table["day"] = pd.date_range("2022", periods=len(table))
    problem = infer_table_splits(table)
    assert_time_ordered(problem, table["day"])
    assert_grouped(problem, table["patient"].to_numpy())


@pytest.mark.parametrize(("noise", "max_leaked_fraction"), [(0, 0), (0.03, 0), (0.12, 0.15)])
def test_groups_duplicates_without_key(rng, noise, max_leaked_fraction):
    table, entities = make_entities(rng, noise)
    assert_grouped(infer_table_splits(table), entities, max_leaked_fraction)


@pytest.mark.parametrize(("name", "level_count"), [("city", 80), ("product_id", 40), ("c", 25)])
def test_groups_ignore_predictive_category(rng, name, level_count):
    levels, x = rng.integers(level_count, size=400), rng.normal(size=400)
    y = rng.normal(0, 5, level_count)[levels] + x
    assert_shuffled(
        infer_table_splits(pd.DataFrame({name: [f"v{n}" for n in levels], "x": x, "y": y}))
    )


def test_groups_ignore_coincidental_duplicates(rng):
    table = pd.DataFrame(rng.integers(5, size=(500, 3))).add_prefix("x")
    y = rng.integers(2, size=(5, 5, 5))[tuple(table.to_numpy().T)]
    assert_shuffled(infer_table_splits(table.assign(y=y)))


def test_probe_skipped_without_structure(rng, monkeypatch):
    monkeypatch.delattr(SplitProbe, "_compare_losses")
    table = pd.DataFrame(rng.normal(size=(500, 5)).round(2)).add_prefix("x")
    assert_shuffled(infer_table_splits(table.assign(y=table["x0"] + table["x1"] > 0)))


def test_explicit_cv_adds_note(rng):
    problem = infer_splits(make_problem(make_entities(rng, noise=0)[0]), is_overridden=True)
    assert_shuffled(problem)
    assert problem.notes[-1].endswith("ignore; pass these groups, or omit groups and cv.")
    assert get_cli_text(problem.notes[-1]).endswith("folds ignore; pass --group, or omit --cv.")


@pytest.mark.parametrize("name", ["ames_housing", "concrete", "spambase", "splice", "titanic"])
def test_real_tables_stay_shuffled(shared_data, name):
    table = load_table(shared_data / "tables" / f"{name}.csv.gz")
    assert_shuffled(infer_splits(make_problem(table)))


def make_drifting_entities(rng, drift, entity_count=60, date_count=12):
    """Return a panel with constant labels, whose feature `x` shifts by `drift` at each date."""
    entities = np.tile(np.arange(entity_count), date_count)
    days = np.repeat(np.arange(date_count), entity_count)
    y = rng.permutation(entity_count)[entities] % 2
    x = y + drift * days + rng.normal(0, 0.25, len(y))
    dates = pd.Timestamp("2022") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"patient": [f"p{n}" for n in entities], "day": dates, "x": x, "y": y})


def test_constant_target_with_drift_gets_groups_and_time_order(rng):
    table = make_drifting_entities(rng, drift=0.5)
    problem = infer_table_splits(table)
    assert_time_ordered(problem, table["day"])
    assert_grouped(problem, table["patient"].to_numpy())


def test_constant_target_without_drift_gets_groups_only(rng):
    table = make_drifting_entities(rng, drift=0)
    problem = infer_table_splits(table)
    assert problem.order is None
    assert_grouped(problem, table["patient"].to_numpy())


@pytest.mark.parametrize("output_count", [1, 3])
def test_probe_predictions_equal_extra_trees(output_count):
    rng = np.random.default_rng(0)
    X, targets = rng.random((80, 15), dtype=np.float32), rng.random((60, output_count))
    forest = ExtraTreesRegressor(12, max_features=12, random_state=0).fit(X[:60], targets.squeeze())
    predictions = _predict_with_trees(X[:60], targets, X[60:])
    np.testing.assert_allclose(predictions.squeeze(), forest.predict(X[60:]))
