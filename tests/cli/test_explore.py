from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from foldwise._report.associations import AssociationTarget, group_by_category
from foldwise._workflows import exploration
from tests.cli.pages import ParsedPage


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def get_columns_by_name(result):
    return {column["name"]: column for column in result["columns"]}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_explore_detects_associations(run_json, rng, task):
    y = rng.normal(size=600)

    def make_noisy_target():
        return y + rng.normal(size=600) / 2

    table = pd.DataFrame(
        {
            "id": np.arange(600),
            "noise": rng.normal(size=600),
            "many labels": [f"k{n}" for n in rng.integers(200, size=600)],
            "nonlinear": rng.choice([-1, 1], 600) * (make_noisy_target() + 5),
            "missing": np.where(make_noisy_target() > 0, np.nan, rng.normal(size=600)),
            "label": np.where(make_noisy_target() > 0, "up", "down"),
            "day": pd.Timestamp("2024-06-01")
            + pd.to_timedelta((30 * make_noisy_target()).round(), "D"),
            "note": [
                f"case {n} went {'well' if v > 0 else 'badly'}"
                for n, v in enumerate(make_noisy_target())
            ],
            "y": y if task == "regression" else np.where(y > 0, "high", "low"),
        }
    )
    table.to_csv("t.csv", index=False)
    result = run_json("explore t.csv")
    columns, names = get_columns_by_name(result), [column["name"] for column in result["columns"]]
    assert set(names[:5]) == {"nonlinear", "missing", "label", "day", "note"}
    assert [column["beyond_chance"] for column in columns.values()] == [True] * 5 + [False] * 3
    assert (names[-1], columns["id"]["role"], columns["id"]["strength"]) == (
        "id",
        "identifier",
        None,
    )
    n_missing = table["missing"].isna().sum()
    assert (
        columns["missing"]["n_missing"] == sum(columns["missing"]["spread"]["missing"]) == n_missing
    )
    for histogram in (column["spread"] for column in result["columns"][:-1]):
        assert np.sum(histogram["counts"]) + sum(histogram["missing"]) == 600


def test_strength_matches_anova(rng):
    groups = rng.integers(4, size=90)
    y = groups / 2 + rng.normal(size=90)
    for target, values in (
        (AssociationTarget.from_values(y, is_classification=False), stats.rankdata(y)),
        (AssociationTarget.from_values(y > 0.5, is_classification=True), (y > 0.5) * 1.0),
    ):
        f, p_value = stats.f_oneway(*(values[groups == group] for group in range(4)))
        adjusted = 3 * (f - 1) / (3 * f + 86)
        result = target.measure_association(groups)
        assert result.strength == pytest.approx(adjusted)
        assert p_value * (1 - 1e-9) <= result.p_value < 3 * p_value


@pytest.mark.parametrize("fractions", [[0.5, 0.5], [0.99, 0.01], [0.9, 0.05, 0.05], [1 / 26] * 26])
def test_association_false_positive_rate(rng, fractions):
    target = AssociationTarget.from_values(
        rng.choice(len(fractions), 500, p=fractions), is_classification=True
    )
    columns = (pd.Series(rng.zipf(1.5, 500)) for _ in range(300))
    p_values = np.array(
        [target.measure_association(group_by_category(column)).p_value for column in columns]
    )
    assert (p_values < 0.01).mean() < 0.025


def test_explore_page_and_terminal(run_cli, run_json, visits):
    code, out, err = run_cli("explore visits.csv --drop cost --out r", plots=True)
    page = ParsedPage("r/explore.html")
    assert (code, err) == (0, "")
    for output in (page.text, " ".join(out.split())):
        assert "has the strongest association" in output.partition("dose (")[2][:40]
        assert all(name in output for name in visits)
    assert {str(n) for n in visits["outcome"].value_counts()} <= set(
        page.get_plot_labels("number of rows")
    )
    assert {"ill", "well"} <= set(page.get_plot_labels("Box plots of dose"))
    result = run_json("explore visits.csv")
    histogram = get_columns_by_name(result)["ward"]["spread"]
    counts = pd.crosstab(visits["ward"], visits["outcome"]).loc[histogram["bins"], result["bands"]]
    assert histogram["counts"] == counts.to_numpy().tolist()


def test_explore_plot_per_column_type(run_cli, visits):
    ward = np.where(visits["dose"] > 0.3, "east", "west")
    visits.assign(ward=ward).to_csv("visits.csv", index=False)
    run_cli("explore visits.csv --out r", plots=True)
    sizes = {f"{name} ({size})" for name, size in pd.Series(ward).value_counts().items()}
    assert sizes | {"ill", "well"} <= set(
        ParsedPage("r/explore.html").get_plot_labels("outcome for each ward")
    )
    run_cli("explore visits.csv --target cost --out r", plots=True)
    page = ParsedPage("r/explore.html")
    assert {"east", "west", "cost"} <= set(page.get_plot_labels("cost by ward"))
    assert {"cost", "dose"} <= set(page.get_plot_labels("cost against dose"))


def test_explore_samples_large_table(run_json, rng, monkeypatch):
    monkeypatch.setattr(exploration, "_MAX_CELLS", 1)
    table = pd.DataFrame(rng.normal(size=(1500, 250))).add_prefix("x")
    table["y"] = table["x249"] + rng.normal(size=1500)
    table.loc[:299, "x249"] = np.nan
    table.to_parquet("t.parquet")
    result = run_json("explore t.parquet")
    first, page = result["columns"][0], ParsedPage(result["report"])
    assert (result["n_rows"], result["n_sampled"], len(result["columns"])) == (1500, 1000, 250)
    assert (first["name"], first["n_missing"]) == ("x249", 300)
    assert first["strength"] > 5 * result["columns"][1]["strength"]
    assert page.text.count("Strength ") == 200
    assert "the other 50 columns" in page.text


def test_explore_shares_run_directory(run_cli, run_json, visits):
    tune_command = "tune visits.csv --drop day --model ridge --cv 2 --out r"
    assert [
        run_cli(command).code for command in ["explore visits.csv --out r", tune_command] * 2
    ] == [0] * 4
    run_json("explore visits.csv --out r")
    assert {"explore.html", "report.html"} <= {file.name for file in Path("r").iterdir()}
    assert run_json("status r")["command"] == "tune"
    Path("foreign").mkdir()
    Path("foreign/explore.html").write_text("mine")
    assert run_cli("explore visits.csv --out foreign").code == 2
