import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from foldwise.evaluation._cv_schemes import (
    parse_cv_scheme,
    resolve_cv,
    split_holdout,
    subsample_rows,
)
from foldwise.tables import make_problem


def make_table(seed, n_rows=90):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.random(n_rows), "g": rng.integers(60, size=n_rows)}
    return pd.DataFrame(columns | {"t": rng.integers(30, size=n_rows), "y": np.arange(n_rows) % 3})


@given(st.integers(0, 1000), st.sampled_from(["3", "holdout:0.3"]), st.integers(0, 2))
def test_splits_separate_times_and_groups(seed, cv, gap):
    problem = make_problem(make_table(seed), group="g", order="t")
    time_indices = np.unique(problem.order, return_inverse=True)[1]
    pairs = resolve_cv(problem, parse_cv_scheme(cv), seed, gap).cv
    for train, test in [*pairs, split_holdout(problem, 0.2, seed, gap)]:
        assert time_indices[train].max() + gap < time_indices[test].min()
        assert not set(problem.groups[train]) & set(problem.groups[test])


@given(st.integers(0, 1000))
def test_holdout_separates_groups(seed):
    problem = make_problem(make_table(seed), group="g")
    train, test = split_holdout(problem, 0.25, seed)
    assert sorted([*train, *test]) == list(range(90))
    assert not set(problem.groups[train]) & set(problem.groups[test])


def test_time_splits_match_sklearn():
    problem = make_problem(make_table(0), order="x")
    splits = resolve_cv(problem, None, 1, gap=4).cv
    np.testing.assert_equal(splits, list(TimeSeriesSplit(5, gap=4).split(problem.X)))


def test_sample_is_ordered_and_stratified():
    table = make_table(0, 1000).assign(y=["rare"] * 100 + ["common"] * 900)
    sampled = subsample_rows(make_problem(table), 50, seed=1)
    assert (sampled.y == "rare").sum() == 5
    assert (np.diff(sampled.rows) > 0).all()


def test_default_folds_small_table():
    splits = resolve_cv(make_problem(make_table(0, 12), task="classification"), None, 1)
    assert splits.description == "4 stratified folds, repeated 3 times"


@pytest.mark.parametrize("ascending", [True, False])
def test_sorted_dates_imply_time_order(run_json, visits, ascending):
    visits.sort_values("day", ascending=ascending).to_csv("sorted.csv", index=False)
    command = "tune sorted.csv --target cost --model ridge"
    inferred, explicit = run_json(command), run_json(f"{command} --order day")
    assert (inferred["folds"], inferred["best"]) == (explicit["folds"], explicit["best"])
    assert "sorted by 'day', so every test is on later rows" in inferred["notes"][-1]
    shuffled = run_json(f"{command} --cv 3")
    assert shuffled["folds"] == "3 folds"
    assert "pass --order" in shuffled["notes"][-1]
