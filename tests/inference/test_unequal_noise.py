import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("ratio", [1e5, 1e7, 1e8])
@pytest.mark.parametrize(
    "options",
    [{"errors": "HC0"}, {"errors": "Newey-West", "lags": 0}, {"cluster": "row"}, {"cluster": "row", "errors": "CR2"}],
)
@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g, baseline='b')"])
def test_a_quiet_group_keeps_its_error(ratio, options, formula, tmp_path):
    quiet, noisy = np.random.default_rng(0).normal(size=(2, 100))
    rows = {"g": ["a"] * 100 + ["b"] * 100, "y": np.r_[quiet, ratio * noisy], "row": np.arange(200)}
    lw.fit(rows, formula, **options).save(tmp_path / "fit.lw")
    fit = lw.load(tmp_path / "fit.lw")
    scale = {"CR1": 200 / 198, "CR2": 100 / 99}.get(fit.errors[:3], 1.0)
    error = np.sqrt(quiet.var() / 100 * scale)
    if formula == "y ~ g":
        assert_allclose([fit.std_error[0], fit.covariance()[0, 0] ** 0.5], error, rtol=1e-6)
    assert_allclose(fit.test([[1, formula != "y ~ g"]]).f_statistic, (quiet.mean() / error) ** 2, rtol=1e-5)
    limits = fit.predict({"g": ["a"]}, "confidence")
    assert_allclose((limits["upper"] - limits["prediction"]) / 1.972, error, rtol=1e-3)
