import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

from leastwise.numerics import jit

ROOT = Path(__file__).resolve().parents[1]

jit.always_compile()  # so that no test depends on which ran before it; tests/numerics has the array forms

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


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(4)
    n = 3000
    frame = pd.DataFrame({"a": 1e6 + rng.normal(size=n), "b": rng.integers(1, 9, n), "w": rng.uniform(0.5, 2, n)})
    frame["g"] = np.where(np.arange(n) > 2900, "first", rng.choice(["p", "q", "r"], n))  # the baseline comes last
    frame["firm"] = rng.integers(0, 40, n)
    frame["y"] = 2 * frame.a - frame.b + (frame.g == "q") + rng.normal(size=n) * frame.b
    return frame


@pytest.fixture(scope="session")
def same():
    def check(ours, expected):
        assert (ours.terms, ours.n, ours.n_dropped) == (expected.terms, expected.n, expected.n_dropped)
        size = np.fmax(abs(expected.coef), expected.std_error)
        np.testing.assert_allclose(ours.coef / size, expected.coef / size, rtol=0, atol=1e-10)
        np.testing.assert_allclose(ours.std_error, expected.std_error, rtol=1e-10)

    return check
