"""NIST's nonlinear regression sets, with default settings."""

import json

import numpy as np
import pytest

import leastwise as lw


@pytest.mark.parametrize("start", ["start1", "start2"])
@pytest.mark.parametrize("bounds", [None, {"b1": (-1e9, None)}])
def test_every_set_from_both_starts(reference, start, bounds):
    folder = reference / "nist" / "nonlinear"
    sets = json.loads((folder / "certified.json").read_text())
    assert len(sets) == 27
    for name, truth in sets.items():
        first = dict(zip(truth["parameters"], map(float, truth[start]), strict=True))
        fit = lw.curve_fit(folder / f"{name}.csv", f"{truth['response']} = {truth['model']}", first, bounds=bounds)
        np.testing.assert_allclose(fit.coef, np.array(truth["coefficients"], float), rtol=1e-8, err_msg=name)
        if name != "Lanczos1":  # its residuals are at rounding level
            np.testing.assert_allclose(fit.std_error, np.array(truth["standard_errors"], float), 1e-7, err_msg=name)
            assert fit.rss == pytest.approx(float(truth["rss"]), rel=1e-8)
