"""Measure HTML report time and size: `python -m benchmarks.pages [reports] [explore]`.

`BENCH_DATA` is the directory of public tables. Each command runs in a new process.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

# Log loss stores probabilities, which enables the largest number of plots.
REPORTS = {
    "tables/bank_marketing.csv.gz": "--model naive-bayes --param var_smoothing=1e-9,1e-3",
    "text/news3000.csv.gz": "--model naive-bayes",
}
SHAPES = [(1_000_000, 80), (2000, 5000)]


def time_command(command_line: str) -> tuple[float, float]:
    """Run `command_line`. Return the elapsed seconds and the size of its HTML report in kB."""
    start_time = perf_counter()
    process = subprocess.run(
        [sys.executable, "-m", "foldwise", *command_line.split(), "--json"],
        capture_output=True,
        check=True,
    )
    return perf_counter() - start_time, Path(
        json.loads(process.stdout)["report"]
    ).stat().st_size / 1000


def measure_reports(temporary_directory: Path) -> None:
    """Time rendering as the interval between writing model.py and report.html."""
    for table, options in REPORTS.items():
        data, run = Path(os.environ["BENCH_DATA"], table), temporary_directory / Path(table).name
        _, size = time_command(f"tune {data} {options} --metric log_loss --out {run}")
        start, end = ((run / name).stat().st_mtime for name in ("model.py", "report.html"))
        print(f"{table}: {end - start:.2f} s, {size:.0f} kB")


def measure_explore(temporary_directory: Path) -> None:
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        table = pd.DataFrame(rng.standard_normal(shape, np.float32)).add_prefix("x")
        table["y"] = table.iloc[:, :8].sum(axis="columns")
        table.to_parquet(data := temporary_directory / "table.parquet")
        seconds, size = time_command(f"explore {data} --out {temporary_directory / 'explored'}")
        print(f"{shape[0]:,} x {shape[1]:,}: {seconds:.1f} s, {size:.0f} kB")


if __name__ == "__main__":
    for name, run_benchmark in {"reports": measure_reports, "explore": measure_explore}.items():
        if name in (sys.argv[1:] or [name]):
            with TemporaryDirectory() as directory:
                run_benchmark(Path(directory))
