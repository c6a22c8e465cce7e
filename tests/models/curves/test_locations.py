import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("rows", [30, 3000, 41_000])
def test_a_step_is_found_from_afar(rows):
    x = np.arange(rows) * 30 / rows
    y = np.where(x < 12.4999, 1.0, 4.0) + 0.1 * np.random.default_rng(0).normal(size=rows)
    with pytest.warns(lw.LeastwiseWarning, match="cannot determine 't'"):
        fit = lw.curve_fit({"x": x, "y": y}, "y = ifelse(x < t, a, b)", {"t": 20.5, "a": 1, "b": 1})
    assert_allclose(fit.coef[1:], [y[x < 12.4999].mean(), y[x > 12.4999].mean()])


@pytest.mark.parametrize("span", [(0, 1000), (400, 600), (490, 900)])
@pytest.mark.parametrize("width", [2, 15])
@pytest.mark.parametrize("base", ["", " + c"])
def test_a_peak_is_found_from_ones(span, width, base):
    x = np.linspace(*span, 800)
    y = 5 * np.exp(-(((x - 503) / width) ** 2) / 2) + 2 * bool(base) + 0.1 * np.random.default_rng(0).normal(size=800)
    fit = lw.curve_fit({"x": x, "y": y}, "y = a*exp(-(x - m)^2/(2*s^2))" + base, dict.fromkeys("ams" + base[-1:], 1))
    assert_allclose(np.abs(fit.coef[:3]), [5, 503, width], atol=0.3)
