"""The search for rows on hard cases, against refits."""

import numpy as np
import pytest
from scipy import stats

import leastwise as lw
from leastwise.errors import OptionError


def greedy(design, y, power):
    """How many rows end the significance of column 1, if every row is tried by a refit at each step."""

    def margin(rows):
        inverse = np.linalg.pinv(design[rows])
        coef, left = inverse @ y[rows], 1 - (design[rows] * inverse.T).sum(axis=1)
        variance = np.sum((inverse[1] * (y[rows] - design[rows] @ coef)) ** 2 / left**power)
        return coef[1] - stats.t.isf(0.025, len(rows) - 3) * variance**0.5

    rows = np.arange(len(y))
    while margin(rows) >= 0:
        rows = min((np.delete(rows, i) for i in range(len(rows))), key=margin)
    return len(y) - len(rows)


@pytest.mark.parametrize(("errors", "power"), [("HC0", 0), ("HC3", 2)])
@pytest.mark.parametrize(("case", "seed"), [("heavy", 0), ("heavy", 3), ("dummy", 1), ("dummy", 3)])
def test_robust_errors_need_no_more_rows_than_greedy_refits(case, seed, errors, power):
    rng = np.random.default_rng(seed)
    x, z, noise = rng.standard_t(2, (3, 120))
    x, y = (x, 0.7 * x + z + noise) if case == "heavy" else (few := np.arange(120) < 10, 3 * few + z + noise)
    data = np.c_[x, z]
    found = lw.overturn(lw.fit(data, y, errors=errors), data, "x0", "significance", budget=60, target=y)
    assert found.found
    assert 0 < found.count <= greedy(np.c_[np.ones(120), data], y, power)


def test_a_hopeless_search_leaves_the_trail_of_its_best_rows():
    x, noise = np.random.default_rng(0).normal(size=(2, 20_000))
    data = {"x": x, "y": 5 * x + noise}
    found = lw.overturn(fit := lw.fit(data, "y ~ x"), data, "x")
    assert (found.found, found.count, found.trail[-1, 0]) == (False, 0, found.budget)
    kept = np.argsort(lw.influence(fit, data)["dfbetas_x"].to_numpy())[: -found.budget]
    assert found.trail[-1, 1] == pytest.approx(np.polyfit(x[kept], data["y"][kept], 1)[0], rel=1e-4)


def test_full_summaries_leave_nothing_out():
    x = np.random.default_rng(0).normal(size=(1000, 41))
    x, y = x[:, 1:], x[:, 0] + 0.25 * x[:, 1]
    fit = lw.fit(x, y)
    for result in (lw.worst_perturbation(fit, x, 1, target=y), lw.simulate(fit, x, replicates=10, target=y)):
        assert not set(fit.terms) <= set(str(result).split())
        assert set(fit.terms) <= set(str(result.summary(full=True)).split())
    found, audit = lw.overturn(fit, x, "x0", target=y), lw.examine(fit, x, "x0", target=y)
    for result, rows in ((found, found.rows), (audit, audit.terms[0].searches["significance"].rows)):
        assert "..." in str(result)
        assert ", ".join(map(str, rows)) in " ".join(str(result.summary(full=True)).split())
    with pytest.raises(OptionError, match="one coefficient"):
        lw.overturn(fit, x, ["x0"], target=y)
