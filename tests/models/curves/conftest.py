import numpy as np
import pytest


@pytest.fixture
def rows():
    rng = np.random.default_rng(3)
    x = np.linspace(0, 5, 120)
    return {"x": x, "y": 3 * np.exp(-0.7 * x) + rng.normal(0, 0.05, 120), "w": rng.uniform(0.5, 4, 120)}
