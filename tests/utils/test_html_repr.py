"""HTML representation of searches and studies in notebooks."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import estimator_html_repr

import foldwise as fw
from foldwise._utils.html_repr import render_card

X, y = (part[::3] for part in load_iris(return_X_y=True))
GRID = {"alpha": [1e4, 1.0]}
MODELS = {"<b>ridge</b>": RidgeClassifier(), "flat": RidgeClassifier(1e4), "nb": GaussianNB()}


def extract_text(html):
    """Return the text nodes of `html`. The XML parser also checks that it is well formed."""
    root = ElementTree.fromstring(html)
    assert {element.tag for element in root.iter()} <= {
        "div",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    return list(root.itertext())


def extract_card_text(search):
    return extract_text(search._repr_html_().removeprefix("<div>").partition("<details>")[0])


def test_card_escapes_html():
    markup = [f'<style>{n}</style> & "$x$"' for n in range(8)]
    table = pd.DataFrame({markup[4]: [markup[5]]}, pd.Index([markup[6]], name=markup[7]))
    assert (
        sorted(extract_text(render_card(markup[0], [(markup[1], markup[2])], table, [markup[3]])))
        == markup
    )


def test_card_truncates_large_table():
    table = pd.DataFrame(np.zeros((5000, 50), dtype=object))
    table.iloc[:20] = "x" * 10_000
    html = render_card("title", [], table)
    assert len(html) < 50_000
    assert extract_text(html)[-1] == "Preview of 5,000 rows and 50 columns"


def test_card_cell_formatting():
    cells = {"a": [0.123456], "b": [np.nan], "c": [{"C": 1 / 3, "k": None}], "d": [123456.7]}
    texts = extract_text(render_card("", [], pd.DataFrame(cells)))
    assert texts[4:] == ["0.1235", "-", "C=0.3333, k=None", "123,457"]


@pytest.mark.filterwarnings("ignore")
def test_search_repr_best_and_failures():
    search = fw.GridSearchCV(RidgeClassifier(), {"alpha": [1e4, 1.0, -1]}, cv=3)
    assert "<details><summary>Diagram" not in search._repr_html_()
    assert len(search._repr_html_()) == pytest.approx(len(estimator_html_repr(search)), abs=50)
    texts = extract_card_text(search.fit(X, y))
    assert texts[0] == "GridSearchCV: 3 candidates on 3 splits"
    assert texts[1:5] == ["Best", "alpha=1", "Best score", f"{search.best_score_:.4g}"]
    assert texts[texts.index("1 failed") + 1] == search.failures_[2]
    assert "3 candidates" in search._repr_mimebundle_()["text/html"]
    with config_context(display="text"):
        assert list(search._repr_mimebundle_()) == ["text/plain"]


@pytest.mark.parametrize(("refit", "metric"), [(False, "accuracy"), ("f1_macro", "f1_macro")])
def test_search_repr_multimetric(refit, metric):
    scoring = ["accuracy", "f1_macro"]
    texts = extract_card_text(
        fw.GridSearchCV(RidgeClassifier(), GRID, scoring=scoring, refit=refit).fit(X, y)
    )
    assert f"mean {metric}" in texts
    assert ("Best" in texts) == bool(refit)


@pytest.mark.parametrize(
    "study",
    [
        lambda: fw.compare(MODELS, X, y, cv=3),
        lambda: fw.harness_correlation(MODELS, X, y),
        lambda: fw.honest_search(fw.GridSearchCV(RidgeClassifier(), GRID), X, y),
        lambda: fw.nested_cross_validate(fw.GridSearchCV(RidgeClassifier(), GRID), X, y),
        lambda: fw.k_sensitivity(GaussianNB(), X, y, ks=[2, 3]),
        lambda: fw.repeat_sensitivity(GaussianNB(), X, y, repeats=2, k=3),
        lambda: fw.bias_variance(GaussianNB(), X[::2], y[::2], X[1::2], y[1::2], rounds=5),
        lambda: fw.core_scaling(GaussianNB(), X, y, cores=[1], repeats=1),
    ],
)
def test_study_repr_contains_summary(study):
    result = study()
    assert repr(result) in extract_text(result._repr_html_())
