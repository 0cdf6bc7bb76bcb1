from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, log_loss, mean_absolute_error
from sklearn.model_selection import TimeSeriesSplit

import foldwise as fw
from foldwise.errors import AutoWarning
from foldwise.evaluation._cv_schemes import resolve_cv
from foldwise.evaluation._estimate import Estimate
from foldwise.evaluation._formatting import describe_wide_interval
from foldwise.evaluation._named_metrics import resolve_metric
from foldwise.evaluation._table_context import TableContext
from foldwise.evaluation._time_baselines import score_time_baselines
from foldwise.tables import make_problem
from foldwise.tables._series import find_series
from tests.support import make_sales_panel


def make_context(table, metric_name, **options):
    problem = make_problem(table, "sales", order="date", allow_series=True, **options)
    params = {} if problem.weights is None else {"sample_weight": problem.weights}
    metric = replace(resolve_metric(problem, metric_name), params=params)
    return TableContext.from_problem(problem, metric, None, seed=1, gap=2)


def compute_scores(context):
    baselines = score_time_baselines(context.problem, context, context.adapt_cv(context.splits.cv))
    return {baseline.name: baseline.score for baseline in baselines}


def average_last_dates(rows, window):
    recent = rows[rows["date"].isin(rows["date"].unique()[-window:])]
    return np.average(recent["sales"], weights=recent["weight"])


def test_scores_match_pandas_with_weights_gap_and_unseen_series():
    table = make_sales_panel().sample(frac=0.9, random_state=0)
    table = table[(table["store"] != 3) | (table["date"] > "2024-02-15")]
    table["weight"] = np.random.default_rng(0).uniform(0.1, 5, len(table))
    context = make_context(table, "mae", group="store", weights="weight")
    table, actual = table.iloc[context.problem.rows], compute_scores(context)
    for name, window in ("last_value", 1), ("recent_mean", 6):
        errors = []
        for train, test in ((table.iloc[a], table.iloc[b]) for a, b in context.splits.cv):
            means = train.groupby("store").apply(average_last_dates, window)
            forecast = test["store"].map(means).fillna(average_last_dates(train, window))
            errors.append(
                mean_absolute_error(test["sales"], forecast, sample_weight=test["weight"])
            )
        assert actual[name] == pytest.approx(-np.mean(errors))


def test_classification_uses_last_class_and_smoothed_frequencies():
    table = make_sales_panel()
    table["sales"] = np.where(table["sales"] > table["sales"].median(), "high", "low")
    context = make_context(table, "accuracy")
    table, accuracies, losses = table.iloc[context.problem.rows], [], []
    for train, test in ((table.iloc[a], table.iloc[b]) for a, b in context.splits.cv):
        labels = test["store"].map(train.groupby("store")["sales"].last())
        accuracies.append(accuracy_score(test["sales"], labels))
        probabilities = ((labels == "low") + (train["sales"] == "low").mean()) / 2
        losses.append(log_loss(test["sales"], probabilities))
    assert compute_scores(context)["last_value"] == pytest.approx(np.mean(accuracies))
    assert compute_scores(make_context(table, "log_loss"))["last_value"] == pytest.approx(
        -np.mean(losses)
    )
    assert compute_scores(make_context(table, "auc"))["recent_mean"] > 0.5


@pytest.mark.parametrize(
    ("columns", "group", "expected"),
    [
        (["visits", "store", "item"], None, {"store", "item"}),
        (["visits", "store", "item"], "store", {"store", "item"}),
        (["visits"], None, set()),
    ],
)
def test_series_key_excludes_measurements(columns, group, expected):
    table = make_sales_panel().merge(pd.DataFrame({"item": list("abc")}), how="cross")
    table["visits"] = np.random.default_rng(0).integers(300, size=len(table))
    table = table[["date", "promotion", *columns, "sales"]]
    series = find_series(make_problem(table, order="date", group=group, allow_series=True))
    assert set(series.names) == expected
    assert len(set(series.codes)) == (18 if expected else 1)


def test_unique_timestamps_are_one_series():
    table = make_sales_panel().query("store == 1").drop(columns="store")
    assert find_series(make_problem(table, order="date")).names == ()


def test_groups_with_constant_target_stay_out_of_training():
    table = make_sales_panel().assign(sales=lambda frame: frame["store"] % 2)
    problem = make_problem(table, order="date", group="store", allow_series=True)
    assert "unseen values of 'store'" in problem.notes[0]
    for train, test in resolve_cv(problem, None, 1).cv:
        assert not set(problem.groups[train]) & set(problem.groups[test])
        assert train.max() < test.min()


def test_groups_with_persistent_class_are_series():
    table = make_sales_panel()
    table["sales"] = table["date"].dt.day_of_year > 8 * table["store"]
    assert make_problem(table, order="date", group="store", allow_series=True).groups is None


def test_only_uninformative_interval_is_explained():
    context = make_context(make_sales_panel(), "mae")
    assert "between the test periods" in describe_wide_interval(Estimate(-4, -9, 0, ""), context)
    assert describe_wide_interval(Estimate(-4, -5, -3, ""), context) is None


def test_automl_forecasts_recurring_groups_and_warns(tmp_path):
    table = make_sales_panel().sort_values("date", ignore_index=True)
    model = fw.AutoRegressor(None, max_evals=1, include=["ridge"], cv=TimeSeriesSplit(3), n_jobs=1)
    with pytest.warns(AutoWarning, match="does not beat a naive forecast.*of each 'group'"):
        model.fit(table[["date", "promotion"]], table["sales"], groups=table["store"])
    assert model.estimate_.score < model.time_baselines_["recent_mean"] < 0
    assert model.estimate_.high < 0
    assert "Last value:" in model.summary()
    assert "they are series" in model.summary()
    model.save(tmp_path)
    assert fw.load(tmp_path).time_baselines_ == model.time_baselines_
