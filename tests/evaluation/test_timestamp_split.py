import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.neighbors import KNeighborsRegressor

import foldwise as fw
from foldwise.errors import InputError
from foldwise.evaluation._cv_schemes import resolve_cv
from foldwise.evaluation._splitters import SplitConstraints
from foldwise.tables import make_problem


def make_dated_problem(row_counts, gap=0):
    """Return a problem whose target depends only on the date, and its default folds."""
    rng, days = np.random.default_rng(0), np.repeat(np.arange(len(row_counts)), row_counts)
    table = pd.DataFrame({"day": days, "x": days + rng.normal(0, 0.01, len(days)), "y": days + 0.5})
    problem = make_problem(table, "y", task="regression", order="day")
    return problem, resolve_cv(problem, None, 0, gap).cv


def derive_splits(problem, folds, cv):
    constraints = SplitConstraints.from_data(problem.X, problem.y, None, False, folds)
    return list(constraints.adapt_cv(cv, problem.X, problem.y).split(problem.X, problem.y))


@pytest.mark.parametrize("gap", [0, 1])
@pytest.mark.parametrize("cv", [LeaveOneOut(), KFold(2), KFold(10)])
def test_derived_splits_keep_timestamps_whole(cv, gap):
    problem, folds = make_dated_problem([7, 3, 11, 5, 2, 9], gap)
    splits = derive_splits(problem, folds, cv)
    assert (
        len(splits) == {LeaveOneOut: 3, KFold: min(getattr(cv, "n_splits", 0), 5 - gap)}[type(cv)]
    )
    for train, test in splits:
        assert problem.order[train].max() + gap + 1 == problem.order[test].min()


def test_unique_timestamps_match_time_series_split():
    problem, folds = make_dated_problem([1] * 40, gap=2)
    expected = list(TimeSeriesSplit(7, gap=2).split(problem.X))
    np.testing.assert_equal(derive_splits(problem, folds, KFold(7)), expected)


def test_nested_search_skips_outer_fold_with_one_timestamp():
    problem, folds = make_dated_problem([10] * 4)
    search = fw.GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1, 2]}, cv=folds)
    result = fw.nested_cross_validate(
        search, problem.X, problem.y, cv=folds, scoring="neg_mean_absolute_error"
    )
    assert result.table[["score", "inner_score"]].to_numpy().tolist() == [[-1, -1]] * 2


def test_nested_search_rejects_three_timestamps():
    problem, folds = make_dated_problem([10] * 3)
    search = fw.GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=folds)
    with pytest.raises(InputError, match=r"requires 2 outer folds with 2 or more .* got 1"):
        fw.honest_search(search, problem.X, problem.y, nested=True)
