"""Checks common to all plots: legible text inside the figure, and no side effects."""

import subprocess
import sys
from io import StringIO
from itertools import combinations
from string import ascii_uppercase
from types import SimpleNamespace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text
from sklearn.naive_bayes import GaussianNB

from foldwise import plot
from foldwise.plot import _labels, _style

pytestmark = pytest.mark.filterwarnings("error", "ignore:Glyph")

RNG = np.random.default_rng(0)
SPECIAL_NAMES = [r"$\frac{$", "_hidden", "<b>&amp;</b>", "日本語の名前", r"a\$b$", "two\nlines"]
NAMES = SPECIAL_NAMES + [
    f"A long name that {char} alone tells from the rest" for char in ascii_uppercase
]
NAMES, LONG_NAME = NAMES[:26], "_$x^$ " + "a very long column name " * 6
CLASSES = np.repeat(NAMES, 5)
DATA = pd.DataFrame({LONG_NAME: RNG.normal(size=130) * 1e5, "$": RNG.random(130), "$_$": CLASSES})
PREDICTIONS = pd.DataFrame(RNG.dirichlet([1] * 26, 130), columns=NAMES).add_prefix("probability_")
PREDICTIONS = PREDICTIONS.assign(actual=CLASSES, predicted=RNG.permutation(CLASSES))
FOLD_SCORES = pd.DataFrame(RNG.normal(2e4, 1e3, (300, 3))).add_prefix("split")
SEARCH_RESULTS = FOLD_SCORES.assign(
    score=FOLD_SCORES.mean(axis=1), fit_time=1, param_C=10 ** RNG.uniform(-4, 3, 300)
)
SEARCH_RESULTS[f"param_{LONG_NAME}"] = RNG.choice(NAMES, 300)
IMPORTANCES = pd.DataFrame(
    {"feature": [f"{LONG_NAME}{index}" for index in range(80)], "importance": range(80)}
)
MODELS = pd.DataFrame({"score": RNG.random(26), "ideal": RNG.random(26)}, NAMES)
ESTIMATE, METRIC_OPTIONS = SimpleNamespace(score=0.5, low=0.4, high=0.6), {"metric": LONG_NAME}
PLOTS = {
    "line": ([DATA, "$_$", [LONG_NAME, "$"]], {}),
    "counts": ([DATA, "$_$"], {}),
    "histogram": ([DATA, LONG_NAME], {}),
    "box": ([DATA, LONG_NAME, "$_$"], {}),
    "scatter": ([DATA, LONG_NAME, LONG_NAME, "$_$"], {}),
    "decision_surface": ([GaussianNB(), DATA.iloc[:, :2], CLASSES], {"resolution": 20}),
    "confusion_matrix": ([PREDICTIONS], {}),
    "roc": ([PREDICTIONS], {}),
    "precision_recall": ([PREDICTIONS], {"positive": SPECIAL_NAMES[0]}),
    "thresholds": ([PREDICTIONS], {"positive": SPECIAL_NAMES[0], "threshold": 0.2}),
    "calibration": ([PREDICTIONS], {}),
    "predicted_vs_actual": ([{"actual": DATA[LONG_NAME], "predicted": DATA["$"]}], {}),
    "importances": ([IMPORTANCES], METRIC_OPTIONS),
    "score_by_param": ([SEARCH_RESULTS, LONG_NAME], METRIC_OPTIONS),
    "heat_map": ([SEARCH_RESULTS, "C", LONG_NAME], METRIC_OPTIONS),
    "best_so_far": ([SEARCH_RESULTS], METRIC_OPTIONS),
    "param_importance": ([SEARCH_RESULTS], METRIC_OPTIONS),
    "fold_boxes": ([SEARCH_RESULTS], METRIC_OPTIONS),
    "learning_curve": ([(np.arange(300), FOLD_SCORES, FOLD_SCORES + 1)], METRIC_OPTIONS),
    "ranking": ([MODELS, LONG_NAME, ESTIMATE, 0.1], {}),
    "agreement": ([MODELS, LONG_NAME, "_ideal"], {}),
}


def render_text_boxes(figure, monkeypatch):
    """Render `figure` and return the bounding box of each drawn text."""
    renderer, boxes, draw = FigureCanvasAgg(figure).get_renderer(), {}, Text.draw

    def record_and_draw(text, renderer):
        if text.get_visible() and text.get_text():
            boxes[text] = text.get_window_extent(renderer)
        draw(text, renderer)

    monkeypatch.setattr(Text, "draw", record_and_draw)
    figure.draw(renderer)
    return boxes


@pytest.mark.parametrize("size", [None, (5, 4)], ids=["resizable", "fixed"])
@pytest.mark.parametrize("name", PLOTS)
def test_text_not_clipped_or_overlapping(name, size, monkeypatch):
    matplotlib.get_backend()  # The first call sets the backend in rcParams.
    original_rc_params = dict(dict.items(matplotlib.rcParams))
    ax, (arguments, options) = Figure(size).subplots() if size else plot.detached(), PLOTS[name]
    assert getattr(plot, name)(*arguments, **options, ax=ax) is ax
    assert all([ax.get_xlabel(), ax.get_ylabel()])
    boxes, figure_box = render_text_boxes(ax.figure, monkeypatch), ax.figure.bbox.padded(1)
    assert [t for t, box in boxes.items() if figure_box.count_contains(box.corners()) < 4] == []
    inner_boxes = {text: box.padded(-1.5) for text, box in boxes.items()}
    assert [
        (a, b) for a, b in combinations(inner_boxes, 2) if inner_boxes[a].overlaps(inner_boxes[b])
    ] == []
    assert min(text.get_size() for text in boxes) >= _style.MIN_FONT_SIZE
    assert min(ax.get_position().size) > 0.28
    assert dict(dict.items(matplotlib.rcParams)) == original_rc_params


def test_special_characters_drawn_literally(ax):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot.scatter(DATA[:30], "$", "$", "$_$", ax=ax).figure.savefig(
            svg := StringIO(), format="svg"
        )
    texts = {element.text for element in ElementTree.fromstring(svg.getvalue()).iter()}
    assert {*SPECIAL_NAMES[:-1], "two lines", "$", "$_$"} <= texts


def test_many_classes_unique_labels_and_markers(reader):
    assert (
        len(set(reader.get_row_labels(plot.confusion_matrix(PREDICTIONS, ax=plot.detached()))))
        == 26
    )
    assert len({tuple(_style.get_marker_style(index).values()) for index in range(56)}) == 56


@given(st.lists(st.text("ab $_\\\n日", max_size=6), min_size=1, max_size=12), st.integers(0, 30))
def test_truncate_labels_unique_and_bounded(parts, max_width):
    names = [f"{'x' * 40}{part}{'y' * 40}" for part in parts] + parts
    truncated = _labels.truncate_labels(names, max_width)
    assert len(set(truncated)) == len(names)
    assert max(map(_labels.estimate_width, truncated)) <= max(max_width, 4) + 3


def test_truncate_labels_preserves_difference():
    truncated = _labels.truncate_labels([f"{'x' * 40}={n}={'y' * 40}" for n in (17, 23)], 12)
    assert ["=17=" in truncated[0], "=23=" in truncated[1]] == [True, True]


def test_lazy_imports_and_pyplot_state():
    code = """
import sys
from foldwise import plot
data = {"actual": [0, 1, 1], "predicted": [0, 1, 0], "decision": [0, 1, 2]}
plot.best_so_far({"score": [1, 2], "seconds": [1, 2]}, ax=plot.detached())
assert not {"sklearn", "matplotlib.pyplot"} & set(sys.modules)
for draw in (plot.roc, plot.confusion_matrix, plot.predicted_vs_actual):
    draw(data, ax=plot.detached())
plot.histogram(data, "decision", ax=plot.detached())
plot.heat_map({"score": [1], "param_a": 1, "param_b": 1}, "a", "b", ax=plot.detached())
import matplotlib, matplotlib.pyplot as plt
assert not plt.get_fignums()
matplotlib.use("agg")
assert plot.counts(data, "actual").figure is plt.gcf()
"""
    subprocess.run([sys.executable, "-c", code], check=True)
