"""Bias and coverage of `honest_search`, in simulations where the true score is known.

    python -m benchmarks.estimates [--suite selection|metrics] [--scale 1] [--only TEXT]

The metrics suite has rare classes and heavy tails: see `estimates_by_metric`. In the selection
suite, the truth is the accuracy of the model that the search returns, fitted on all its rows, on
new rows from the same source (and from new groups).
"""

import argparse
import warnings
from typing import NamedTuple

import numpy as np
from scipy.stats import norm
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline

import foldwise as fw
from benchmarks.estimates_by_metric import SCENARIOS, simulate_scenario
from foldwise.evaluation.studies import honest_search

N_FEATURES = 10
N_TEST_SAMPLES = 3000
GROUP_SIZE = 5
METRIC_RUN_COUNT = 200
#: The difference between the class means for each feature. The Bayes accuracy is 88%.
SIGNAL = 1.4 * 0.8 ** np.arange(N_FEATURES)


class SimulationConfig(NamedTuple):
    n_samples: int
    n_candidates: int
    strength: float  # of the signal; 0 is pure noise
    grouped: bool
    n_runs: int
    raced: bool = False

    def __str__(self):
        kind = {0: "noise", 0.5: "weak", 1: "signal"}[self.strength] + ", grouped" * self.grouped
        return f"{kind}{', raced' * self.raced} | {self.n_samples} | {self.n_candidates}"


CONFIGS = [
    SimulationConfig(50, 10, 1, False, 300),
    SimulationConfig(50, 10, 0, False, 400),
    SimulationConfig(1000, 10, 1, False, 30),
    SimulationConfig(1000, 10, 0, False, 30),
    SimulationConfig(200, 100, 1, True, 150),
    SimulationConfig(200, 100, 0, True, 200),
    SimulationConfig(200, 100, 0.5, False, 80),
    SimulationConfig(1000, 500, 1, False, 20),
    SimulationConfig(50, 500, 1, False, 200),
    SimulationConfig(1000, 500, 0, False, 20),
    SimulationConfig(50, 500, 0, False, 300),
    SimulationConfig(1000, 100, 1, True, 40),
    SimulationConfig(50, 100, 1, False, 120, raced=True),
    SimulationConfig(200, 100, 0.5, False, 80, raced=True),
]


def generate_data(rng, n_samples, strength, grouped):
    """Draw two Gaussian classes. A group's rows share their class and half their variance."""
    groups = np.arange(n_samples) // (GROUP_SIZE if grouped else 1)
    y = rng.integers(2, size=groups[-1] + 1)[groups]
    group_noise = rng.normal(size=(groups[-1] + 1, N_FEATURES))[groups]
    noise = (group_noise + rng.normal(size=group_noise.shape)) / np.sqrt(2)
    return noise + np.outer(y - 0.5, strength * SIGNAL), y, groups if grouped else None


def build_search(n_candidates, seed):
    """Build one search over nearest neighbors, ridge and LDA."""
    metrics = ["euclidean", "manhattan", "chebyshev"]
    n_ks = min(max(1, n_candidates // 12), 25)
    n_per_family = (n_candidates - 6 * n_ks) // 2
    knn_grid = {"n_neighbors": range(1, n_ks + 1), "weights": ["uniform", "distance"]}
    families = [
        (KNeighborsClassifier(), {**knn_grid, "metric": metrics}),
        (RidgeClassifier(), {"alpha": np.logspace(-1, 3, n_per_family)}),
        (
            LinearDiscriminantAnalysis(solver="lsqr"),
            {"shrinkage": np.linspace(0.01, 1, n_per_family)},
        ),
    ]
    grids = [
        {"model": [model], **{f"model__{name}": values for name, values in grid.items()}}
        for model, grid in families
    ]
    cv = StratifiedKFold(10, shuffle=True, random_state=seed)
    return fw.GridSearchCV(Pipeline([("model", RidgeClassifier())]), grids, cv=cv, progress=False)


def simulate_run(config, seed):
    """Return the errors of the raw score and the estimate, and flags for coverage and nesting."""
    rng = np.random.default_rng([seed, config.n_samples, config.n_candidates])
    X, y, groups = generate_data(rng, config.n_samples, config.strength, config.grouped)
    search = build_search(config.n_candidates, seed).set_params(race=config.raced)
    result = honest_search(search, X, y, groups=groups, refit=config.strength > 0)
    true_score, control = 0.5, 0.0
    if config.strength:
        true_score = result.search.best_estimator_.score(
            *generate_data(rng, N_TEST_SAMPLES, config.strength, False)[:2]
        )
        # Control variate: the Bayes classifier's accuracy on this sample minus its expectation.
        # Subtracting it preserves the mean error and reduces the number of runs needed.
        bayes_accuracy = norm.cdf(config.strength * np.linalg.norm(SIGNAL) / 2)
        control = np.mean((X @ SIGNAL > 0) == y) - bayes_accuracy
    estimate = result.estimate
    errors = np.array([result.best_score, estimate.score]) - true_score - control
    return *errors, estimate.low <= true_score <= estimate.high, estimate.method == "nested"


def simulate_runs(config):
    """Return an array with one row from `simulate_run` per run."""
    with warnings.catch_warnings(action="ignore"):
        return np.array([simulate_run(config, seed) for seed in range(config.n_runs)])


def print_metric_table(options):
    print("| data | metric | raw bias | estimate's bias | covered | median width | nested |")
    print("|---" * 7 + "|")
    run_count = max(3, round(METRIC_RUN_COUNT * options.scale))
    for name, scenario in SCENARIOS.items():
        if metrics := [
            metric for metric in scenario.metrics if options.only in f"{name} | {metric}"
        ]:
            for metric, summary in simulate_scenario(scenario, metrics, run_count).items():
                print(
                    f"| {name} | {metric} | {summary.raw_bias:+.1f} "
                    f"| {summary.bias:+.1f} ± {summary.standard_error:.1f} "
                    f"| {summary.coverage:.0%} "
                    f"| {summary.median_width:.0f} | {summary.nested_fraction:.0%} |",
                    flush=True,
                )


def print_selection_table(options):
    print("| data | rows | candidates | runs | raw bias | estimate's bias | covered | nested |")
    print("|---" * 8 + "|")
    for config in CONFIGS:
        if options.only in str(config):
            runs = simulate_runs(
                config._replace(n_runs=max(2, round(config.n_runs * options.scale)))
            )
            raw, bias, covered, nested = 100 * runs.mean(axis=0)
            error = 100 * runs[:, 1].std(ddof=1) / np.sqrt(len(runs))
            print(
                f"| {config} | {len(runs)} | {raw:+.1f} | {bias:+.1f} ± {error:.1f} "
                f"| {covered:.0f}% | {nested:.0f}% |",
                flush=True,
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of runs")
    parser.add_argument("--only", default="", help="run the settings whose line has this text")
    parser.add_argument("--suite", choices=["selection", "metrics"], help="default: both")
    options = parser.parse_args()
    if options.suite != "metrics":
        print_selection_table(options)
    if options.suite != "selection":
        print_metric_table(options)


if __name__ == "__main__":
    main()
