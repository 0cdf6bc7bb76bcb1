import json
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from foldwise.cli import main


class CliResult(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(autouse=True)
def _in_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("FOLDWISE_DEBUG", "1")


@pytest.fixture
def run_cli(capsys):
    """Run a command in this process, including its fits unless it sets a limit."""

    def run_command(command_line, plots=False):
        command, *arguments = shlex.split(command_line)
        is_fitting = command not in ("status", "explore", "predict")
        default_flags = ["--jobs", "1", "--fit-timeout", "off"] * is_fitting
        # Drawing would take longer than most of these commands.
        default_flags += ["--no-plots"] * (command not in ("status", "predict") and not plots)
        code = main([command, *default_flags, *arguments])
        return CliResult(code, *capsys.readouterr())

    return run_command


@pytest.fixture
def run_json(run_cli):
    def run_command(command_line):
        code, out, err = run_cli(f"{command_line} --json")
        assert (code, err) == (0, "")
        return json.loads(
            out, parse_constant=lambda constant: pytest.fail(f"{constant} is not JSON")
        )

    return run_command


@pytest.fixture
def visits():
    """visits.csv: 30 patients with four visits each, three visits a day."""
    rng = np.random.default_rng(0)
    dose, ward = rng.normal(size=120).round(3), rng.choice(["east", "west"], 120)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(120) // 3, "D")
    table = pd.DataFrame(
        {
            "patient": np.arange(120) % 30,
            "day": days,
            "ward": ward,
            "dose": dose,
            "cost": (50 + 10 * dose + rng.normal(size=120)).round(2),
            "outcome": np.where(dose + rng.normal(size=120) / 2 > 0.5, "ill", "well"),
        }
    )
    table.to_csv("visits.csv", index=False)
    return table


@pytest.fixture(scope="session")
def fitted_directory(tmp_path_factory):
    """A directory with people.csv and `run`, the output of a short fit with costs."""
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("fitted")
    age, plan = rng.uniform(18, 80, 200).round(1), rng.choice(["basic", "plus", "NA"], 200)
    has_churned = (age - 50) / 15 + (plan == "plus") + rng.normal(size=200) > 1.3
    people = {"id": [f"{index:05}" for index in range(200)], "age": age}
    people |= {"churn": np.where(has_churned, "=left", "stayed"), "plan": plan}
    pd.DataFrame(people).to_csv(directory / "people.csv", index=False)
    options = "--target churn --not-missing NA --cost miss=4,false-alarm=1 --holdout 0.2"
    options += " --trials 3 --cv 3 --jobs 1 --model logistic,lightgbm --no-plots --json"
    command = [
        "fit",
        str(directory / "people.csv"),
        "--out",
        str(directory / "run"),
        *options.split(),
    ]
    assert main(command) == 0
    return directory
