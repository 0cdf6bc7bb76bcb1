import numpy as np
import pandas as pd
import pytest

from foldwise.tables import make_problem

UNSAFE_COLUMN_NAME = "size\"'); raise SystemExit #{a:[1]}\n\\"


@pytest.fixture(scope="session")
def problems():
    """Small problems by (kind, task). The target depends on the first column and the text."""
    rng, n_samples = np.random.default_rng(0), 90
    class_indices = np.arange(n_samples) % 3
    numbers = pd.DataFrame(
        {
            UNSAFE_COLUMN_NAME: class_indices + rng.normal(0, 0.4, n_samples),
            "b": rng.normal(size=n_samples),
        }
    )
    words = np.array([["red", "rose"], ["blue", "sky"], ["green", "leaf"]])[class_indices]
    text = pd.DataFrame({"note": [f"{a} is like {b} w{rng.integers(60)}" for a, b in words]})
    other_columns = pd.DataFrame(
        {
            "town": rng.choice(["Oslo", "Lima", "Rome"], n_samples),
            "day": pd.Timestamp("2024-01-01")
            + pd.to_timedelta(rng.integers(400, size=n_samples), "D"),
        }
    )
    mixed = pd.concat([numbers, other_columns, text], axis=1)
    mixed = mixed.mask(rng.random(mixed.shape) < 0.05)
    targets = {
        "classification": np.array(["low", "mid", "high"])[class_indices],
        "regression": np.round(1e4 * (5 + class_indices + rng.normal(0, 0.2, n_samples))),
    }
    tables = {"numbers": numbers, "mixed": mixed, "text": text}
    return {
        (kind, task): make_problem(table.assign(y=y))
        for kind, table in tables.items()
        for task, y in targets.items()
    }
