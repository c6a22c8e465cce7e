"""The robust fits take many passes, yet read a source once, and a small one needs no compiler."""

import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import leastwise as lw


@pytest.mark.parametrize("estimator", [lw.quantile_regression, lw.huber])
def test_dask_computes_each_partition_once(estimator, tmp_path):
    def read(seed):
        with (tmp_path / f"{seed}.log").open("a") as log:
            log.write("x")
        return pd.DataFrame(np.random.default_rng(seed).standard_t(3, (12_000, 2)), columns=["x", "y"])

    whole = pd.concat(map(read, range(3)), ignore_index=True)
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None):
        fit = estimator(dd.from_map(read, range(3), meta=whole[:0]), "y ~ x", errors="HC3")
    assert [log.read_text() for log in tmp_path.iterdir()] == ["xx"] * 3
    expected = estimator(whole, "y ~ x", errors="HC3")
    assert_allclose([fit.coef, fit.std_error], [expected.coef, expected.std_error], rtol=1e-7)


def test_small_fits_do_not_load_the_compiler(penguins):
    script = f"""
import sys, leastwise as lw
for estimator in (lw.quantile_regression, lw.huber):
    str(estimator({str(penguins)!r}, "body_mass_g ~ flipper_length_mm + species + sex"))
sys.exit("numba" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
