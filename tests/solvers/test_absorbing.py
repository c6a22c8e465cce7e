"""Each way of solving for the effects recovers planted ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from leastwise.solvers import absorbing, preconditioners
from leastwise.solvers.absorbing import Absorber


def jobs(kind, rng, workers, firms):
    if kind == "mixed":
        return rng.integers(0, firms, (workers, 6))
    moves = (rng.random((workers, 6)) < 0.1) * rng.integers(-3, 4, (workers, 6))
    return (rng.integers(0, firms, (workers, 1)) + moves.cumsum(axis=1)) % firms


@pytest.mark.parametrize(
    ("kind", "workers", "limit"),
    [
        ("mixed", 3_000, None),
        ("mixed", 20_000, None),  # through the kernel
        ("sticky", 3_000, None),
        ("sticky", 3_000, (preconditioners, "_MOST_FILL", 0)),
        ("sticky", 3_000, (absorbing, "_MOST_ENTRIES", 0)),
    ],
)
def test_planted_effects(kind, workers, limit, monkeypatch):
    if limit:
        monkeypatch.setattr(*limit)
    rng, sizes = np.random.default_rng(0), [6, workers, 700]
    worker, year = np.divmod(np.arange(6 * workers), 6)
    codes, weights = [year, worker, jobs(kind, rng, workers, 700).ravel()], rng.lognormal(size=6 * workers)
    values = sum(rng.normal(size=(size, 14))[own] for size, own in zip(sizes, codes, strict=True))
    sums = [
        np.array([np.bincount(own, weights * v, size) for v in values.T]).T
        for size, own in zip(sizes, codes, strict=True)
    ]
    effects = Absorber.of_rows(codes, sizes, weights).solve(sums)
    assert_allclose(sum(own[rows] for own, rows in zip(effects, codes, strict=True)), values, atol=1e-8)
