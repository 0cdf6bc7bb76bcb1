"""Checks permutation importance on simulated tables whose informative columns are known.

    python -m benchmarks.importance [--seeds 20] [--scenario groups]

For each scenario it prints how often the informative columns rank first, and how often the 95%
interval of a noise column contains zero or lies above it.
"""

import argparse
from collections.abc import Callable
from time import process_time
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

import foldwise as fw


class Simulation(NamedTuple):
    """The informative columns of `X` are those whose names start with "signal"."""

    X: pd.DataFrame
    y: np.ndarray
    params: dict[str, Any]
    groups: np.ndarray | None = None


def make_table(rng: np.random.Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return three informative and eight noise columns, and the signal."""
    names = ["signal_linear", "signal_curved", *(f"noise_{index}" for index in range(6))]
    X = pd.DataFrame(rng.normal(size=(row_count, len(names))), columns=names)
    X["signal_category"] = rng.choice(list("abcd"), row_count)
    X["noise_category"] = rng.choice(list("abcdefghijkl"), row_count)
    X["noise_missing"] = np.where(rng.random(row_count) < 0.3, np.nan, rng.normal(size=row_count))
    signal = X["signal_linear"] + 1.5 * X["signal_curved"].abs() + 2 * (X["signal_category"] == "a")
    return X, (signal - signal.mean()).to_numpy()


def simulate_regression(rng: np.random.Generator, row_count: int) -> Simulation:
    X, signal = make_table(rng, row_count)
    return Simulation(X, signal + rng.normal(size=row_count), {"cv": 5})


def simulate_classes(
    rng: np.random.Generator, row_count: int, positive_fraction: float, scoring: str
) -> Simulation:
    X, signal = make_table(rng, row_count)
    latent = 2 * signal + rng.logistic(size=row_count)
    y = latent > np.quantile(latent, 1 - positive_fraction)
    return Simulation(X, y, {"cv": 4, "scoring": scoring})


def simulate_groups(rng: np.random.Generator) -> Simulation:
    """Each of 60 groups has a random effect on the target, and two constant noise columns."""
    X, signal = make_table(rng, 900)
    groups = np.arange(len(X)) % 60
    X[["noise_0", "noise_1"]] = rng.normal(size=(60, 2))[groups]
    y = signal + 0.7 * rng.normal(size=60)[groups] + rng.normal(0, 0.7, len(X))
    return Simulation(X, y, {"cv": 5}, groups)


def simulate_time_order(rng: np.random.Generator) -> Simulation:
    """The errors and two noise columns are autocorrelated."""
    X, signal = make_table(rng, 1500)
    series = pd.DataFrame(rng.normal(size=(len(X), 3))).ewm(alpha=0.2).mean().to_numpy() * 3
    X[["noise_0", "noise_1"]] = series[:, :2]
    return Simulation(X, signal + series[:, 2], {"cv": TimeSeriesSplit(4)})


SCENARIOS: dict[str, Callable[[np.random.Generator], Simulation]] = {
    "200 rows": lambda rng: simulate_regression(rng, 200),
    "2,000 rows": lambda rng: simulate_regression(rng, 2000),
    "log loss": lambda rng: simulate_classes(rng, 1000, 0.5, "neg_log_loss"),
    "2% positive": lambda rng: simulate_classes(rng, 12_000, 0.02, "average_precision"),
    "groups": simulate_groups,
    "time order": simulate_time_order,
}


def evaluate_simulation(simulation: Simulation) -> dict[str, float]:
    X, y, params, groups = simulation
    is_classifier = y.dtype == bool
    estimator_class = fw.AutoClassifier if is_classifier else fw.AutoRegressor
    include = ["lightgbm", "logistic" if is_classifier else "ridge"]
    model = estimator_class(None, max_evals=3, include=include, n_jobs=1, progress=False, **params)
    model.fit(X, y, groups=groups)
    start_time = process_time()
    table = model.importance_table_
    seconds = process_time() - start_time
    is_signal = table["feature"].str.startswith("signal")
    noise = table[~is_signal]
    return {
        "signal first": is_signal[: is_signal.sum()].all(),
        "signal above 0": (table["low"][is_signal] > 0).mean(),
        "noise contains 0": ((noise["low"] <= 0) & (noise["high"] >= 0)).mean(),
        "noise above 0": (noise["low"] > 0).mean(),
        "CPU seconds": seconds,
    }


def evaluate_scenario(name: str, seed_count: int) -> pd.Series:
    simulations = (SCENARIOS[name](np.random.default_rng(seed)) for seed in range(seed_count))
    return pd.DataFrame(map(evaluate_simulation, simulations)).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scenario", action="append", choices=SCENARIOS)
    arguments = parser.parse_args()
    names = arguments.scenario or SCENARIOS
    results = {name: evaluate_scenario(name, arguments.seeds) for name in names}
    print(pd.DataFrame(results).T.to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
