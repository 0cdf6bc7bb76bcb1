"""Times the sampled searches, each library and case in a fresh process, and compares all scores.

python -m benchmarks.sampled [NAME_PREFIX ...] [--intelex PYTHON]
"""

import argparse
import json
import subprocess
import sys
from statistics import geometric_mean, median
from typing import NamedTuple

import numpy as np

from benchmarks.sampled.cases import CASES, SAMPLED
from benchmarks.searches import compare_scores
from benchmarks.workloads import DATA

_INTELEX_FAMILIES = ("elastic", "forest", "knn", "logistic", "ridge", "svc")
_BOOSTERS = ("histogram", "lightgbm", "xgboost")
_GROUPS = {
    "all": ("",),
    "all but boosting": tuple(name for name in SAMPLED if not name.startswith(_BOOSTERS)),
    "random forests": ("forest",),
    "SVM": ("svc",),
    "logistic regression": ("logistic",),
    "XGBoost": ("xgboost",),
}


class Timing(NamedTuple):
    first_seconds: float  # foldwise's first search, or a peer's start of its workers
    seconds: float
    scores: list


class Comparison(NamedTuple):
    sklearn: Timing
    foldwise: Timing
    intelex: Timing | None
    score_check: str


def time_in_process(library_name, case_name, python=sys.executable):
    command = [python, "-m", "benchmarks.sampled.process", library_name, case_name]
    return Timing(**json.loads(subprocess.check_output(command).splitlines()[-1]))


def compare_libraries(name, intelex_python):
    sklearn, foldwise = time_in_process("sklearn", name), time_in_process("foldwise", name)
    has_intelex = intelex_python and name.startswith(_INTELEX_FAMILIES)
    intelex = time_in_process("intelex", name, intelex_python) if has_intelex else None
    score_check = compare_scores(np.array(foldwise.scores), sklearn.scores, CASES[name].seeded)
    return Comparison(sklearn, foldwise, intelex, score_check)


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_comparison(name, comparison):
    sklearn, foldwise, _, score_check = comparison
    seconds = (sklearn.seconds, foldwise.first_seconds, foldwise.seconds)
    ratios = [f"{sklearn.seconds / side.seconds:.1f}x" if side else "" for side in comparison[1:3]]
    print_row(name, *(f"{value:.3g}" for value in seconds), ratios[0], score_check, ratios[1])


def print_summary(comparisons):
    print("\n| searches | count | first call | second call | in total time |\n" + "|---" * 5 + "|")
    for title, prefixes in _GROUPS.items():
        if group := [value for name, value in comparisons.items() if name.startswith(prefixes)]:
            sklearn, first, second = np.transpose(
                [(c.sklearn.seconds, c.foldwise.first_seconds, c.foldwise.seconds) for c in group]
            )
            means = [geometric_mean(sklearn / seconds) for seconds in (first, second)]
            ratios = [f"{ratio:.1f}x" for ratio in (*means, sklearn.sum() / second.sum())]
            print_row(title, str(len(group)), *ratios)
    excess = median(c.foldwise.first_seconds - c.foldwise.seconds for c in comparisons.values())
    startup = median(c.sklearn.first_seconds for c in comparisons.values())
    print(f"\nMedians: foldwise's first call takes {excess:.2f} s longer than its second.")
    print(f"scikit-learn's workers take {startup:.2f} s to start, which no ratio includes.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", default=[""])
    parser.add_argument("--intelex", metavar="PYTHON", help="a Python with scikit-learn-intelex")
    arguments = parser.parse_args()
    if not DATA.is_dir():
        sys.exit(f"The tables are not in {DATA}. Set BENCH_DATA to their directory.")
    print("| search | scikit-learn s | first call s | second call s | ratio | scores | intelex |")
    print("|---" * 7 + "|")
    comparisons = {}
    for name in CASES:
        if name.startswith(tuple(arguments.prefixes)):
            comparisons[name] = compare_libraries(name, arguments.intelex)
            print_comparison(name, comparisons[name])
    if sampled := {name: value for name, value in comparisons.items() if name in SAMPLED}:
        print_summary(sampled)
    sys.exit(any("DIFFER" in comparison.score_check for comparison in comparisons.values()))


if __name__ == "__main__":
    main()
