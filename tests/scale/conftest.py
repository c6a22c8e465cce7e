import numpy as np
import pandas as pd
import pytest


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
