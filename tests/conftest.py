from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from foldwise._shortcuts import check_store

check_store.is_enabled = False  # Tests patch the code that the equivalence checks compare.

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("minimal", settings.get_profile("quick"), max_examples=4)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the shared data directory does not exist")
    return directory
