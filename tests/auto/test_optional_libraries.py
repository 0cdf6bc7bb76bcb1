"""AutoML where CatBoost is not installed."""

import sys

import pytest

import foldwise as fw
from foldwise.auto._settings import AutoMLSettings
from foldwise.errors import InputError
from tests.auto.helpers import make_numeric_data, make_regressor, requires_catboost


def hide_catboost(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", None)


def test_note_only_for_requested_family(monkeypatch):
    hide_catboost(monkeypatch)
    assert {"catboost", "lightgbm"} & AutoMLSettings(0).allowed == {"lightgbm"}
    assert "without catboost" in AutoMLSettings(0).notes[0]
    assert (
        AutoMLSettings(0, exclude=["catboost"]).notes
        == AutoMLSettings(0, include=["ridge"]).notes
        == []
    )


def test_include_missing_library(monkeypatch):
    hide_catboost(monkeypatch)
    with pytest.raises(InputError, match="catboost package is not installed"):
        make_regressor(include=["ridge", "catboost"]).fit(*make_numeric_data())


@requires_catboost
def test_load_missing_library(monkeypatch, tmp_path):
    X, y = make_numeric_data()
    make_regressor(include=["catboost"], max_evals=1, cv=2).fit(X, y).save(tmp_path / "model")
    hide_catboost(monkeypatch)
    with pytest.raises(InputError, match="saved model needs catboost"):
        fw.load(tmp_path / "model")


def test_summary_missing_library(monkeypatch):
    hide_catboost(monkeypatch)
    model = make_regressor(include=None, max_evals=1).fit(*make_numeric_data())
    assert "The search ran without catboost" in model.summary()
