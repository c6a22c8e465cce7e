import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

ROOT = Path(__file__).resolve().parents[1]

# The first example may compile a kernel, so no check may depend on the clock.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of outside data with published answers. A relative path starts at the project's root."""
    folder = ROOT / (os.environ.get("LEASTWISE_REFERENCE") or "../shared/reference")
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}; set LEASTWISE_REFERENCE to its folder")
    return folder.resolve()


@pytest.fixture(scope="session")
def penguins():
    """The path of the Palmer penguins CSV."""
    return ROOT / "examples" / "penguins.csv"
