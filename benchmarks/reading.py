"""Time `read_table` on a large CSV against pandas and PyArrow, and on invalid files.

    python -m benchmarks.reading --megabytes 1000

Every measurement runs in a separate process, after its imports. Linux and macOS only.
"""

import argparse
import gzip
import multiprocessing
import os
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from pyarrow import csv

from foldwise.errors import InputError
from foldwise.tables import load_table
from foldwise.tables._options import MAX_CELL_LENGTH, MAX_COLUMNS, MAX_SIZE

MEGABYTE = 1_000_000
MEMORY_LIMIT = 500 * MEGABYTE
READERS = {
    "pandas": pd.read_csv,
    "pyarrow": lambda path: csv.read_csv(path).to_pandas(),
    "foldwise": load_table,
}


def write_table(path, megabytes):
    """Write 12 float columns, some with missing values, 3 integer, 1 date and 3 categorical."""
    rng, n_rows = np.random.default_rng(0), 20_000
    frame = pd.DataFrame(rng.normal(size=(n_rows, 12)).round(6)).add_prefix("x")
    frame.iloc[::17, :3] = np.nan
    for name, high in [("age", 90), ("visits", 1000), ("account", 10**8)]:
        frame[name] = rng.integers(high, size=n_rows)
    frame["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(
        rng.integers(1500, size=n_rows), "D"
    )
    frame["town"] = rng.choice(["Oslo", "Lima", "Cape Town", "Washington, DC"], n_rows)
    frame["plan"] = rng.choice(["basic", "plus", "family"], n_rows)
    frame["churn"] = rng.choice(["yes", "no"], n_rows)
    block = frame.to_csv(index=False, header=False).encode()
    with path.open("wb") as file:
        file.write((",".join(frame.columns) + "\n").encode())
        while file.tell() < megabytes * MEGABYTE:
            file.write(block)


def write_invalid_files(directory):
    rows = b"1.5,2.5,yes\n" * 1_000_000
    compressed = gzip.compress(rows)
    contents = {
        "empty": b"",
        "header only": b"a,b,c\n",
        "binary": np.random.default_rng(0).bytes(50 * MEGABYTE),
        "truncated archive": compressed[: len(compressed) // 2],
        "exceeds max_size": compressed * (MAX_SIZE // len(rows) + 1),
        "too many columns": (b"1," * MAX_COLUMNS + b"1\n") * 200,
        "cell too long": b"a,b\n1," + b"x" * (MAX_CELL_LENGTH + 1) + b"\n",
        "line too long": b"x" * (200 * MEGABYTE),
    }
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    return list(contents)


def measure_reading(reader, path, warm_up_path):
    READERS[reader](warm_up_path)
    start, start_cpu = time.perf_counter(), time.process_time()
    READERS[reader](path)
    return time.perf_counter() - start, time.process_time() - start_cpu, get_peak_memory()


def measure_rejection(path):
    threading.Thread(target=enforce_memory_limit, daemon=True).start()
    start = time.perf_counter()
    try:
        load_table(path)
    except InputError as error:
        return time.perf_counter() - start, get_peak_memory(), str(error).split(": ", 1)[1]
    raise AssertionError(f"{path.name} was not rejected")


def enforce_memory_limit():
    # A limit on address space would count what Arrow's allocator reserves and never touches.
    while psutil.Process().memory_info().rss < MEMORY_LIMIT:
        time.sleep(0.005)
    os._exit(1)


def get_peak_memory():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def report_reading(directory, megabytes, repeats):
    path, warm_up_path = directory / "large.csv", directory / "small.csv"
    write_table(path, megabytes)
    write_table(warm_up_path, 1)
    size = path.stat().st_size
    print(f"{size / MEGABYTE:,.0f} MB of CSV to a DataFrame, best of {repeats}")
    seconds = {}
    for reader in READERS:
        runs = [
            run_in_new_process(measure_reading, reader, path, warm_up_path) for _ in range(repeats)
        ]
        seconds[reader], cpu, peak = min(runs)
        print(
            f"  {reader:9}{seconds[reader]:6.2f} s {cpu:6.2f} s of CPU   "
            f"peak {peak / MEGABYTE:,.0f} MB, {peak / size:.2f}x the file"
        )
    ratio = seconds["foldwise"] / min(seconds["pandas"], seconds["pyarrow"])
    print(f"  foldwise takes {ratio:.2f}x the time of the faster")


def report_rejections(directory):
    print(f"Invalid files, with a memory limit of {MEMORY_LIMIT // MEGABYTE} MB")
    for name in run_in_new_process(write_invalid_files, directory):
        seconds, peak, message = run_in_new_process(measure_rejection, directory / name)
        print(f"  {name:19}{seconds:6.2f} s {peak / MEGABYTE:5.0f} MB  {message}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", choices=["reading", "invalid"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if arguments.only != "invalid":
            report_reading(Path(directory), arguments.megabytes, arguments.repeats)
        if arguments.only != "reading":
            report_rejections(Path(directory))


if __name__ == "__main__":
    main()
