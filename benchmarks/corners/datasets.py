"""The synthetic data for all benchmark cases."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd


class SyntheticDataset(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # two classes
    y_regression: np.ndarray
    frame: pd.DataFrame  # X with missing values, two categorical columns, and y last
    directory: Path

    @property
    def csv(self):
        return self.directory / "table.csv"


def make_dataset(n_rows, seed, directory):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 12)).round(3)
    y_regression = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + rng.normal(0, 0.5, n_rows)
    y = (y_regression > 0).astype(int)
    frame = pd.DataFrame(X).add_prefix("x").mask(rng.random(X.shape) < 0.01)
    frame["region"] = rng.choice(list("ABCDEFG"), n_rows)
    frame["plan"] = np.where(X[:, 3] > 0.3, "monthly", "yearly")
    frame["left"] = np.where(y, "yes", "no")
    return SyntheticDataset(X, y, y_regression, frame, Path(directory))
