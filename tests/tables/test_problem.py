import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal

from foldwise.errors import InputError
from foldwise.tables import Schema, make_problem


@pytest.fixture
def customers():
    rng = np.random.default_rng(0)
    n = 100
    return pd.DataFrame(
        {
            "row": np.arange(n),
            "customerID": rng.permutation(10**4)[:n],
            "key": [f"K-{k}" for k in range(n)],
            "age": rng.integers(18, 80, n),
            "plan": rng.choice(["1", "2", "x"], n),
            "joined": pd.date_range("2024-01-01", periods=n, unit="us")[rng.permutation(n)],
            "remark": [f"the {k} words of this remark" for k in rng.permutation(n)],
            "planet": "Earth",
            "churn": rng.choice(["yes", "no"], n),
        }
    )


def get_roles(problem):
    return {column.name: column.role for column in problem.roles}


def has_note(problem, text):
    return any(text in note for note in problem.notes)


def test_roles_and_overrides(customers):
    problem = make_problem(customers)
    assert list(get_roles(problem).values()) == [
        *["identifier"] * 3,
        *["number", "category", "date", "text", "constant"],
    ]
    assert list(problem.X) == ["age", "plan", "joined", "remark"]
    assert problem.notes == ()
    overridden = make_problem(
        customers, drop="joined", categorical=[3], text=["key"], numeric=["row"]
    )
    changed = dict(get_roles(overridden).items() - get_roles(problem).items())
    assert changed == {"joined": "dropped", "age": "category", "key": "text", "row": "number"}


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.table,
        lambda frame: frame.astype(str),
        lambda frame: frame.convert_dtypes(),
    ],
)
def test_table_types_give_same_x(customers, convert):
    problem = make_problem(customers)
    assert_frame_equal(make_problem(convert(customers)).X, problem.X)
    assert_frame_equal(problem.schema.inputs(convert(customers.iloc[:, ::-1])), problem.X)


def test_numeric_array_is_unchanged():
    data = np.random.default_rng(0).normal(size=(30, 5))
    data[:, 1] = 0
    problem = make_problem(data)
    np.testing.assert_array_equal(problem.X, data[:, :-1], strict=True)
    np.testing.assert_array_equal(problem.y, data[:, -1], strict=True)


def test_restored_schema_reads_new_data(load_content, tmp_path):
    rows = [
        f"{day}/01/2024;{day},5;{['007', 'NA', '1.50'][day % 3]};{day % 2}" for day in range(1, 29)
    ]
    training = load_content("\n".join(["day;size;code;y", *rows]), not_missing="NA", as_text="code")
    schema = make_problem(training).schema
    restored = Schema.from_dict(json.loads(json.dumps(schema.to_dict())))
    assert restored == schema
    new_path = tmp_path / "new.csv"
    for code, label in [("1.50", "1.50"), ("NA", "NA"), ("?", None)]:
        new_path.write_text(f"code;extra;size;day\n{code};a;1,234;03/04/2024\n")
        X = restored.inputs(restored.read(new_path))
        assert X.iloc[0].dropna().tolist() == [
            pd.Timestamp("2024-04-03"),
            1.234,
            *[label] * bool(label),
        ]
    with pytest.raises(InputError, match="leading zeros"):
        restored.inputs(training.frame.assign(code=7))


def test_schema_enforces_column_types(customers):
    schema = make_problem(customers, categorical="customerID").schema
    X = schema.inputs(
        customers[:1].assign(plan=1.0, age="41", customerID="12.0", joined=None, remark=None)
    )
    assert X.drop(columns="joined").iloc[0].tolist() == ["12", 41, "1", ""]
    assert X["joined"].dtype == "datetime64[us]"
    with pytest.raises(InputError, match="'age' must contain numbers, got 'old'"):
        schema.inputs(customers.assign(age="old"))
    with pytest.raises(InputError, match="'joined' must contain dates"):
        schema.inputs(customers.assign(joined=5))
    with pytest.raises(InputError, match="lacks 'age', 'plan'"):
        schema.inputs(customers.drop(columns=["age", "plan"]))


@pytest.mark.parametrize(
    ("values", "task", "kind"),
    [
        (["a", "b"], "classification", "O"),
        ([True, False], "classification", "b"),
        ([1.0, 2.0, 5.0, 7.0], "classification", "i"),
        ([0.5, 1.5], "classification", "O"),
        ([0.5, 1.5, 2, 3], "regression", "f"),
        (list(range(25)), "regression", "f"),
    ],
)
def test_inferred_task(customers, values, task, kind):
    problem = make_problem(customers.assign(churn=values * (100 // len(values))))
    assert (problem.task, problem.y.dtype.kind) == (task, kind)
    assert problem.reason.startswith("'churn'")


def test_explicit_task_overrides_inference(customers):
    assert make_problem(customers, "age", task="classification").y.dtype.kind == "i"
    assert make_problem(customers.assign(churn=[1, 2] * 50), task="regression").y.dtype == float


def test_missing_targets_and_infinities_are_counted(customers):
    customers["age"] = customers["age"].astype(float).mask(customers.index >= 97, np.inf)
    customers["churn"] = [np.nan, -np.inf, *np.linspace(0, 1, 98)]
    problem = make_problem(customers)
    assert problem.rows.tolist() == list(range(2, 100))
    assert problem.X["age"].isna().sum() == 3
    assert has_note(problem, "4 infinite values")
    assert has_note(problem, "Dropped 2 rows")


def test_leakage_note(customers):
    assert has_note(
        make_problem(customers.assign(left=customers.churn + "!"), "churn"), "from 'left' alone"
    )
    assert has_note(
        make_problem(customers.assign(months=np.exp(customers.age)), "age"), "from 'months' alone"
    )
    assert make_problem(customers.sort_values("churn")).notes == ()


def test_duplicate_note_ignores_duplicates_within_groups(customers):
    duplicated = pd.concat([customers, customers[:3]]).drop(columns=["row", "customerID"])
    assert has_note(make_problem(duplicated), "3 duplicate rows")
    assert not has_note(make_problem(duplicated, group="key"), "duplicate")


def test_label_variant_and_rare_class_notes(customers):
    customers.loc[0, "churn"] = "Yes."
    problem = make_problem(customers)
    assert has_note(problem, "the categories 'Yes.', 'yes'")
    assert has_note(problem, "absent from most test folds: 'Yes.'")


def test_take_aligns_groups_and_order(customers):
    problem = make_problem(customers, group="plan", order="joined").take(np.arange(0, 100, 2))
    expected = customers.sort_values("joined")[::2]
    assert set(problem.X) == {"age", "joined", "remark"}
    assert problem.schema.n_rows == 50
    assert problem.rows.tolist() == expected.index.tolist()
    assert problem.X["age"].tolist() == expected["age"].tolist()
    assert problem.y.tolist() == expected["churn"].tolist()
    assert len(set(zip(problem.groups, expected["plan"], strict=True))) == 3


@pytest.mark.parametrize(
    ("transform", "options", "message"),
    [
        (None, {"target": "Churn"}, "no column 'Churn'. Did you mean 'churn'"),
        (None, {"target": 9}, "index from 0 to 8"),
        (None, {"target": "planet"}, "one class, 'Earth'"),
        (None, {"target": "key"}, "100 distinct labels"),
        (None, {"target": "joined"}, "contains dates"),
        (None, {"task": "regression"}, "'churn' must contain numbers"),
        (None, {"task": "ranking"}, "task must be .* got 'ranking'"),
        (None, {"drop": "churn"}, "is the target"),
        (None, {"drop": "age", "text": "age"}, "both dropped and text"),
        (None, {"order": "key"}, "must contain dates or numbers, got 'K-0'"),
        (lambda t: t[:9], {}, "9 rows .* at least 10"),
        (lambda t: t[["churn"]], {}, "only the target"),
        (lambda t: t[["row", "churn"]], {}, "'row': identifier"),
        (lambda t: t.assign(key=None), {"group": "key"}, "100 missing values"),
        (lambda t: "people.csv", {}, "got str"),
    ],
)
def test_invalid_arguments_raise(customers, transform, options, message):
    with pytest.raises(InputError, match=message):
        make_problem(transform(customers) if transform else customers, **options)
