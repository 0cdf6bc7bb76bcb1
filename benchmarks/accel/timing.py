"""Times the further drop-ins, and scripts under `foldwise.accel`, against scikit-learn.

python -m benchmarks.accel.timing
"""

import subprocess
import sys
import warnings
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn import feature_selection, model_selection
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import foldwise

# Each model has a grid. The last has no compiled fit, and is nearly free to fit.
MODELS = {
    "forest": (RandomForestClassifier(50, random_state=0), {"max_depth": range(2, 11)}),
    "logistic": (LogisticRegression(), {"C": np.logspace(-4, 4, 9)}),
    "naive Bayes": (GaussianNB(), {"var_smoothing": np.logspace(-8, 0, 9)}),
}
# Each drop-in has its options, and the attribute that holds its result.
DROP_INS = {
    "HalvingGridSearchCV": ({"random_state": 0}, "best_score_"),
    "HalvingRandomSearchCV": ({"random_state": 0, "min_resources": 100}, "best_score_"),
    "permutation_test_score": ({"n_permutations": 7}, None),
    "TunedThresholdClassifierCV": ({}, "best_threshold_"),
    "RFECV": ({}, "ranking_"),
    "SequentialFeatureSelector": ({"n_features_to_select": 2}, "support_"),
}


def time_drop_in(library, name, model, grid, X, y):
    """Return the seconds and the result of one call."""
    (options, attribute), drop_in, start_time = (
        DROP_INS[name],
        getattr(library, name),
        perf_counter(),
    )
    if attribute is None:
        result = np.hstack(drop_in(model, X, y, n_jobs=-1, **options))
    else:
        arguments = (model, grid) if name.startswith("Halving") else (model,)
        result = getattr(drop_in(*arguments, n_jobs=-1, **options).fit(X, y), attribute)
    return perf_counter() - start_time, result


def compare_drop_in(name, model, grid, X, y):
    if name == "RFECV" and isinstance(model, GaussianNB):
        return ""  # It has no importances.
    peer = model_selection if hasattr(model_selection, name) else feature_selection
    model_selection.cross_val_score(model, X[:100], y[:100], n_jobs=-1)  # starts the workers
    time_drop_in(foldwise, name, model, grid, X[::2], y[::2])
    peer_seconds, expected = time_drop_in(peer, name, model, grid, X, y)
    seconds, result = time_drop_in(foldwise, name, model, grid, X, y)
    return f"{peer_seconds / seconds:.1f}x" + " DIFFERS" * (not np.array_equal(result, expected))


def compare_script(path):
    """A script prints its results to stdout, and its fitting seconds to stderr."""
    baseline, accelerated = (
        subprocess.run([sys.executable, *flags, path], capture_output=True, text=True, check=True)
        for flags in ([], ["-m", "foldwise.accel"])
    )
    peer_seconds, seconds = (float(run.stderr.splitlines()[-1]) for run in (baseline, accelerated))
    score_check = "same" if baseline.stdout == accelerated.stdout else "DIFFERS"
    return f"{peer_seconds:.2f} | {seconds:.2f} | {peer_seconds / seconds:.1f}x | {score_check}"


def main():
    warnings.simplefilter("ignore")
    X, y = make_classification(1000, 8, n_informative=5, random_state=0)
    print("| drop-in |", " | ".join(MODELS), "|\n" + "|---" * (len(MODELS) + 1) + "|")
    for name in DROP_INS:
        cells = [compare_drop_in(name, model, grid, X, y) for model, grid in MODELS.values()]
        print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
    print("\n| script | scikit-learn s | s | ratio | output |\n" + "|---" * 5 + "|")
    for path in sorted(Path(__file__).with_name("scripts").glob("*.py")):
        print(f"| {path.name} | {compare_script(path)} |", flush=True)


if __name__ == "__main__":
    main()
