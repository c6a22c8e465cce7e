import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(5), 500
    frame = pd.DataFrame({"a": rng.normal(size=n), "b": rng.uniform(1, 9, n), "g": rng.choice(["p", "q", "r"], n)})
    frame["flag"], frame["firm"], frame["k"] = rng.random(n) < 0.4, rng.integers(0, 25, n), rng.integers(1, 4, n)
    score = 0.6 * frame.a - 0.5 * np.log(frame.b) + 0.5 * (frame.g == "q") + 0.2 * frame.a * frame.flag
    frame["y"], frame["z"] = 3 + score + rng.normal(size=n), frame.a + rng.normal(size=n)
    frame["yes"], frame["visits"] = 1 * (score + rng.logistic(size=n) > 0), rng.poisson(np.exp(score + 1))
    frame["kind"] = np.array(["u", "v", "w"])[np.digitize(score + rng.logistic(size=n), [-1, 0.3])]
    return frame
