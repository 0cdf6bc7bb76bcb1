"""Times each public function and command on a small, a large and a ten times larger table.

python -m benchmarks.corners [imports | functions | commands | a part of a name] ...

Two baselines require `pip install mlxtend seaborn`.
Cold is a fresh process up to the end of its first call, imports included, with compiled code on
disk. Warm is a later call on other rows, or for a command a repeat, which reuses its checkpoint.
"""

import json
import os
import shlex
import subprocess
import sys
import warnings
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, time
from typing import NamedTuple

from benchmarks.corners.commands import COMMANDS
from benchmarks.corners.datasets import make_dataset
from benchmarks.corners.functions import FUNCTIONS

CASES = FUNCTIONS | COMMANDS
SMALL, LARGE, EXTRA_LARGE = 300, 5_000, 50_000
IMPORTS = {
    "from sklearn.model_selection import GridSearchCV": "-c",
    "from foldwise import GridSearchCV": "-c",
    "foldwise --help": "-m",
}


class Timing(NamedTuple):
    cold: float
    warm: float
    megabytes: float  # the peak of the largest process


def run_child(name, field, n_rows, directory):
    """Print the end time of the first call, excluding data generation, and the median warm time."""
    warnings.simplefilter("ignore")
    job, end_times, seconds = getattr(CASES[name], field), [], []
    for seed in range(1 if field == "setup" else 8):
        setup_start_time = perf_counter()
        dataset = make_dataset(int(n_rows), seed, directory)
        start_time = perf_counter()
        job(dataset)
        seconds.append(perf_counter() - start_time)
        end_times.append(time() - (start_time - setup_start_time))
        if sum(seconds[1:]) > 0.5:
            break
    print(json.dumps([end_times[0], median(seconds[1:] or seconds)]))


def run_python(*arguments):
    """Run Python with `arguments`. Return its stdout, elapsed seconds and peak memory in MB."""
    start_time = perf_counter()
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{shlex.join(arguments)} failed.")
    return output, perf_counter() - start_time, usage.ru_maxrss / 1000


def time_job(name, field, dataset):
    start_time, data_arguments = time(), (str(len(dataset.y)), str(dataset.directory))
    output, _, megabytes = run_python("-m", __package__, "--child", name, field, *data_arguments)
    end_time, warm = json.loads(output)
    return Timing(end_time - start_time, warm, megabytes)


def time_command(name, field, dataset):
    arguments = getattr(COMMANDS[name], field).split()
    arguments = [
        argument.format(csv=dataset.csv, out=dataset.directory / "run") for argument in arguments
    ]
    _, cold, megabytes = run_python("-m", "foldwise", *arguments)
    return Timing(
        cold, cold if field == "setup" else run_python("-m", "foldwise", *arguments)[1], megabytes
    )


def measure_case(name, n_rows):
    """Return the timings of foldwise and the baseline (None if absent or at `EXTRA_LARGE`)."""
    case = CASES[name]
    timer, field = (time_command, "line") if name in COMMANDS else (time_job, "function")
    with TemporaryDirectory() as directory:
        dataset = make_dataset(n_rows, 0, directory)
        dataset.frame.to_csv(dataset.csv, index=False)
        if case.setup:
            timer(name, "setup", dataset)
        timing = timer(name, field, dataset)
        if not case.baseline or n_rows == EXTRA_LARGE:
            return timing, None
        baseline = time_job(name, "baseline", dataset)
        return timing, baseline._replace(warm=baseline.cold) if name in COMMANDS else baseline


def report_case(name):
    (small, small_baseline), (large, baseline), (extra_large, _) = (
        measure_case(name, n_rows) for n_rows in (SMALL, LARGE, EXTRA_LARGE)
    )
    cells = [name, CASES[name].baseline_name if baseline else ""]
    for timing, baseline_timing in (small, small_baseline), (large, baseline):
        for column in range(2):
            ratio = f" ({baseline_timing[column] / timing[column]:.1f}x)" if baseline_timing else ""
            cells.append(f"{timing[column]:.{2 if timing[column] > 0.1 else 3}f}{ratio}")
    growth = extra_large.cold / large.cold if name in COMMANDS else extra_large.warm / large.warm
    cells += [f"{growth:.1f}", f"{large.megabytes:.0f}, {extra_large.megabytes:.0f}"]
    print("|", " | ".join(cells), "|", flush=True)


def report_imports():
    lines = [[flag, *(line.split() if flag == "-m" else [line])] for line, flag in IMPORTS.items()]
    rounds = [[run_python(*line)[1] for line in lines] for _ in range(7)]
    seconds = [median(column) for column in zip(*rounds, strict=True)]
    for line, elapsed_seconds in zip(IMPORTS, seconds, strict=True):
        print(f"| `{line}` | {elapsed_seconds:.2f} s | {elapsed_seconds / seconds[0]:.2f} |")


def main(patterns):
    if "imports" in patterns:
        report_imports()
    print("| | baseline | small, cold | warm | large, cold | warm | time at 10x | MB at 1x, 10x |")
    print("|---" * 8 + "|")
    for name in CASES:
        kind = "commands" if name in COMMANDS else "functions"
        if any(pattern == kind or pattern in name for pattern in patterns):
            report_case(name)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        run_child(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ["imports", "functions", "commands"])
