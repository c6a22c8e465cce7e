"""The audit recommends the robust fits where they help, and only there."""

import numpy as np
import pandas as pd
import pytest

import leastwise as lw


def table(n=300):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=n), "firm": np.arange(n) % 10})
    return frame.assign(y=frame.x + rng.normal(size=n)), rng


def verdict(frame, formula="y ~ x"):
    return " ".join(str(lw.examine(lw.fit(frame, formula), frame)).split())


@pytest.mark.parametrize(("x", "helps"), [(2.5, True), (100, False)])
def test_for_a_wild_target_and_not_for_a_wild_predictor(x, helps):
    frame, _ = table()
    frame.loc[7, ["x", "y"]] = x, -83.2
    check = lw.examine(lw.fit(frame, "y ~ x"), frame).checks["outliers"]
    assert check.status == "problem"
    assert ("lw.huber" in check.advice) == helps
    assert (abs(lw.huber(frame, "y ~ x").coef[1] - 1) < 0.2) == helps
    assert "lw.huber" not in verdict(frame, "y ~ x | firm")


def test_for_long_tails():
    frame, rng = table(3000)
    assert "lw.huber" not in verdict(frame)
    assert "lw.huber" not in verdict(frame.assign(y=(rng.random(3000) < 0.05).astype(float)))
    frame["y"] = frame.x + rng.normal(size=3000) * np.where(rng.random(3000) < 0.15, 5, 1)
    assert "lw.huber or lw.quantile_regression would be more precise" in verdict(frame)
    assert lw.huber(frame, "y ~ x").std_error[1] < 0.75 * lw.fit(frame, "y ~ x").std_error[1]
