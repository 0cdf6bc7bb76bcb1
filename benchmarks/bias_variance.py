"""Compare `fw.bias_variance` with mlxtend's decomposition, by results and process time.

    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
    python -m benchmarks.bias_variance [--rounds 200]

With the same seed both draw the same bootstrap samples, so only the forests' random states differ.
"""

import argparse
from time import process_time

from mlxtend.evaluate import bias_variance_decomp
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelEncoder

import foldwise as fw
from benchmarks.workloads import make_standard_loader

CASES = [
    ("housing", LinearRegression(), True),
    ("sonar", RandomForestClassifier(random_state=1), True),
    ("housing", RandomForestRegressor(random_state=1), False),
]


def time_call(function, *arguments, **options):
    start_time = process_time()
    return function(*arguments, **options), process_time() - start_time


def format_values(values):
    return ", ".join(f"{value:.4f}" for value in values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    rounds = parser.parse_args().rounds
    print("| table | model | exact | mlxtend | foldwise | seconds | ratio |\n" + "|---" * 7 + "|")
    for name, model, exact in CASES:
        X, y = make_standard_loader(name)()
        y, loss = (
            (LabelEncoder().fit_transform(y), "0-1_loss") if is_classifier(model) else (y, "mse")
        )
        X, X_test, y, y_test = train_test_split(X, y, test_size=0.33, random_state=1)
        data = model, X, y, X_test, y_test
        expected, mlxtend_seconds = time_call(
            bias_variance_decomp, *data, loss, rounds, random_seed=1
        )
        fw.bias_variance(model, X[::2], y[::2], X_test, y_test, rounds, exact=exact)  # compiles
        result, foldwise_seconds = time_call(
            fw.bias_variance, *data, rounds, random_state=1, exact=exact
        )
        print(
            f"| {name} | {type(model).__name__} | {exact} | {format_values(expected)} "
            f"| {format_values([result.loss, result.bias, result.variance])} "
            f"| {mlxtend_seconds:.2f} / {foldwise_seconds:.2f} "
            f"| {mlxtend_seconds / foldwise_seconds:.1f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
