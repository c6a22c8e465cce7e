"""Quantiles over passes are NumPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.dataset.prepare import prepare
from leastwise.solvers import order_statistics


@pytest.mark.parametrize("most", [3, 10_000])
@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("decimals", [0, 12])
def test_quantiles_are_exact(most, counted, decimals, monkeypatch):
    monkeypatch.setattr(order_statistics, "MOST_SORTED", most)
    rng, shares = np.random.default_rng(0), [0, 0.1, 0.25, 0.5, 0.999, 1]
    values, counts = rng.standard_cauchy(500).round(decimals), rng.integers(1, 4, 500) if counted else None
    rows = prepare(np.ones(500), values, counts=counts)
    found = order_statistics.quantiles(rows, lambda block: block.dense.last(1)[:, 0], shares)
    assert_allclose(found, np.quantile(values.repeat(counts if counted else 1), shares), rtol=1e-14)
