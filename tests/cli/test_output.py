import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import foldwise as fw
from foldwise._report.summary import to_json
from foldwise._workflows.parsing import ParamRange, parse_param
from foldwise._workflows.run_directory import RunDirectory, format_csv


def test_terminal_summary_width(run_cli, visits):
    code, out, err = run_cli(
        "tune visits.csv --drop day --model knn,ridge --cv 3 --holdout .2 --out r"
    )
    result = json.loads(Path("r/summary.json").read_text())
    assert (code, err) == (0, "")
    scores = [
        result["baseline"],
        *(result[key]["score"] for key in ("best", "estimate", "holdout")),
    ]
    assert all(f"{score:.3f}" in out for score in scores)
    assert result["task_reason"] in out
    assert [command for command in out.splitlines() if len(command) > 80] == result["code"].split(
        "\n"
    )[-1:]


def test_user_text_is_escaped(run_cli, visits):
    table = visits[["dose", "ward", "outcome"]].replace({"ill": "=1+1", "well": "[/b]"})
    table.columns = ["[red]dose :smile:", "ward\x1b[2J", "[/bold]"]
    table.to_csv("odd.csv", index=False)
    code, out, _ = run_cli("tune odd.csv --model ridge --cv 2 --out r")
    assert code == 0
    assert "\x1b" not in out
    assert all(name in out for name in ("[red]dose :smile:", r"ward\x1b[2J", "[/bold]"))
    assert set(pd.read_csv("r/predictions.csv")["predicted"]) == {"'=1+1", "[/b]"}


def test_csv_escapes_only_formulas():
    formulas = ["=A1", "+A1", "-1+2", "@A1", " =A1", "\t1"]
    safe_cells = ["-1", "-1e-05", "+", "a\r=1"]
    text = format_csv(pd.DataFrame({"=name": formulas + safe_cells, "number": -1.5}))
    header, *lines = csv.reader(io.StringIO(text, newline=""))
    assert header == ["'=name", "number"]
    assert lines == [
        [cell, "-1.5"] for cell in [f"'{formula}" for formula in formulas] + safe_cells
    ]


def test_json_non_finite_values():
    text = to_json({"std": np.float64("nan"), "C": np.inf, "sizes": (np.int64(1), 2)})
    assert json.loads(text) == {"std": None, "C": "inf", "sizes": [1, 2]}


def test_failed_write_preserves_file(monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    directory = RunDirectory(Path())
    directory.replace_outputs({"model.py": "old"})
    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(fw.errors.InputError, match="No space left"):
        directory.replace_outputs({"model.py": "new"})
    assert [path.read_text() for path in Path().iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("C=0.1, 1,inf", (None, "C", [0.1, 1, np.inf])),
        ("forest.max_depth=None,3", ("forest", "max_depth", [None, 3])),
        ("x=true,sqrt,newton-cg,'1'", (None, "x", [True, "sqrt", "newton-cg", "1"])),
        ("x=(1,1),(1,2),{0:1,1:5}", (None, "x", [(1, 1), (1, 2), {0: 1, 1: 5}])),
        ("C=log:1e-3..1e2", (None, "C", ParamRange(0.001, 100.0, log=True))),
        ("k=-2..8", (None, "k", ParamRange(-2, 8, log=False))),
    ],
)
def test_parse_param(text, expected):
    assert repr(tuple(parse_param(text))) == repr(expected)
