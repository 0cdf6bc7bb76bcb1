import datetime
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.dates import date2num

from foldwise import plot
from foldwise.errors import InputError

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "size": RNG.normal(size=90),
        "weight": RNG.normal(size=90),
        "floor": RNG.integers(1, 6, 90),
        "kind": ["b"] * 40 + ["c"] * 30 + ["a"] * 15 + [None] * 5,
    },
    index=[7] * 90,
)


def test_line_averages_duplicate_x(ax, reader):
    lines = reader.get_lines(plot.line(TABLE, "floor", ["size", "weight"], ax=ax))
    for name in ("size", "weight"):
        np.testing.assert_allclose(lines[name], TABLE.groupby("floor")[name].mean().reset_index())
    assert reader.get_legend_labels(ax) == ["size", "weight"]


DAYS = pd.date_range("2024-03-01", periods=3, name="day")


@pytest.mark.parametrize(
    "days", [DAYS, DAYS.tz_localize("Asia/Tokyo"), DAYS.to_period(), DAYS.date]
)
def test_line_datetime_index(days, ax):
    sales = pd.Series([3, 1, 2], pd.Index(days, name="day"), name="sales")
    [line] = plot.line(sales, "day", "sales", ax=ax).lines
    assert line.get_xdata()[0] == date2num(datetime.date(2024, 3, 1))
    assert line.get_ydata().tolist() == [3, 1, 2]


def test_line_categorical_order(ax, reader):
    plot.line({"month": ["Jan", "Feb", "Mar"], "n": [5, 7, 6]}, "month", "n", ax=ax)
    assert reader.get_column_labels(ax) == ["Jan", "Feb", "Mar"]
    assert reader.get_lines(ax)["n"][:, 1].tolist() == [5, 7, 6]


def test_line_binning_preserves_maximum(ax):
    values = np.zeros(50_000)
    values[12_345] = 9
    plot.line({"t": np.arange(50_000), "v": values}, "t", "v", ax=ax)
    assert len(ax.lines[0].get_xdata()) == 1000
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == 9


@pytest.mark.parametrize(
    ("column", "max_bars", "expected"),
    [
        ("kind", 30, {"b": 40, "c": 30, "a": 15, "(missing)": 5}),
        ("kind", 3, {"b": 40, "(2 others)": 45, "(missing)": 5}),
        ("floor", 30, {str(k): n for k, n in sorted(TABLE["floor"].value_counts().items())}),
    ],
)
def test_counts(column, max_bars, expected, ax, reader):
    bars = reader.get_bars(plot.counts(TABLE, column, most=max_bars, ax=ax))
    assert list(bars.items()) == list(expected.items())


@pytest.mark.parametrize(
    "values",
    [
        [1, "1", 2.5, None],
        [[1], [1], [2], [3]],
        pd.array([True, False, None, True]),
        pd.Categorical(list("abba"), list("zba"), ordered=True),
        [None] * 4,
        [np.inf, 1e-9, 1.0001e-9, 1e300],
        DAYS.repeat([2, 1, 1]),
    ],
)
def test_counts_total_for_all_dtypes(values, ax, reader):
    assert sum(reader.get_bars(plot.counts({"x": values}, "x", ax=ax)).values()) == 4


def test_histogram_matches_numpy(ax, reader):
    data = pl.DataFrame({"size": [*TABLE["size"], np.inf, None]})
    heights, edges = np.histogram(TABLE["size"], 7)
    plot.histogram(data, "size", bins=7, ax=ax)
    assert [bar.get_height() for bar in ax.patches] == heights.tolist()
    np.testing.assert_allclose([bar.get_x() for bar in ax.patches], edges[:-1])
    assert reader.get_note(ax) == "2 missing, omitted"


@pytest.mark.parametrize(
    ("values", "heights"),
    [([1, 1, 3], [2, 0, 1]), (range(100), [10] * 10), ([1e18] * 3, [3]), ([True, False], [1, 1])],
)
def test_histogram_integer_bins(values, heights, ax):
    plot.histogram({"x": values}, "x", ax=ax)
    assert [bar.get_height() for bar in ax.patches] == heights


def test_box_quartiles(ax, reader):
    boxes = reader.get_boxes(plot.box(TABLE, "size", "kind", ax=ax))
    sizes = TABLE.groupby("kind")["size"]
    assert list(boxes) == [*sizes.median().sort_values(ascending=False).index, "(missing)"]
    for kind, values in sizes:
        assert boxes[kind] == pytest.approx(values.quantile([0.25, 0.75]).tolist())


def test_box_bins_numeric_groups(ax, reader):
    boxes = reader.get_boxes(plot.box({"x": range(80), "y": range(80)}, "y", "x", ax=ax))
    assert list(boxes) == [f"{low} to {low + 9}" for low in range(0, 80, 10)]
    assert boxes["10 to 19"] == [12.25, 16.75]


def test_scatter_categorical_color(ax, reader):
    points = reader.get_points(plot.scatter(TABLE, "size", "weight", "kind", ax=ax))
    for kind, rows in TABLE.fillna("(missing)").groupby("kind"):
        np.testing.assert_array_equal(points[kind], rows[["size", "weight"]])


def test_scatter_numeric_color(ax):
    [points] = plot.scatter(TABLE, "size", "floor", "weight", ax=ax).collections
    np.testing.assert_array_equal(points.get_array(), TABLE["weight"])


def test_scatter_sample_includes_rare_class(ax, reader):
    data = pd.DataFrame(RNG.normal(size=(200_000, 2))).assign(rare=np.arange(200_000) < 3)
    points = reader.get_points(plot.scatter(data, 0, 1, "rare", ax=ax))
    np.testing.assert_array_equal(points["True"], data.iloc[:3, :2])
    assert "of 200,000 rows" in reader.get_note(ax)
    ax.figure.savefig(svg := io.BytesIO(), format="svg")
    assert svg.tell() < 400_000


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plot.counts(TABLE, "sort", ax=ax), "no column 'sort'. Use one of 'size'"),
        (lambda ax: plot.counts(TABLE[["kind", "kind"]], "kind", ax=ax), "2 columns are named"),
        (lambda ax: plot.counts(TABLE[:0], "kind", ax=ax), "empty"),
        (lambda ax: plot.counts("file.csv", "kind", ax=ax), "must be a DataFrame"),
        (lambda ax: plot.counts(TABLE, "kind", most=0, ax=ax), "most must be"),
        (lambda ax: plot.counts(TABLE, "kind", ax=ax.figure), "one Matplotlib Axes"),
        (lambda ax: plot.histogram(TABLE, "kind", ax=ax), "non-numeric dtype .*; use counts"),
        (lambda ax: plot.histogram({"x": [np.nan]}, "x", ax=ax), "no finite value"),
        (lambda ax: plot.histogram({"x": [-1e308, 1e308]}, "x", ax=ax), "overflow"),
        (lambda ax: plot.histogram(TABLE, "size", bins=10**9, ax=ax), "at most 500"),
        (lambda ax: plot.scatter({"x": [1, None], "y": [None, 1]}, "x", "y", ax=ax), "No row"),
    ],
)
def test_invalid_input(draw, message, ax):
    with pytest.raises(InputError, match=message):
        draw(ax)
