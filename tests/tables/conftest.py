import numpy as np
import pandas as pd
import pytest

from foldwise.tables import ReadOptions, load_table


@pytest.fixture
def sample_frame():
    """A table with a column of each type, one missing number and one missing category."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "day": pd.date_range("2024-01-05", periods=40, freq="3D", unit="us"),
            "town": ["Zürich", "Málaga", "Washington, DC", "Oslo"] * 10,
            "visits": rng.integers(0, 5000, 40),
            "price": rng.uniform(-50, 3000, 40).round(2),
            "churn": ["yes", "no"] * 20,
        }
    )
    frame.loc[7, "price"] = frame.loc[9, "town"] = np.nan
    return frame


@pytest.fixture
def load_content(tmp_path):
    """Write text or bytes to a file, and load it."""

    def load_content(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_table(path, ReadOptions(**options))

    return load_content
