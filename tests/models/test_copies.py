import numpy as np
import pytest
from numpy.testing import assert_allclose

import leastwise as lw
from leastwise.solvers.copies import are_copies

RANDOM = np.random.default_rng(0)
X, NOISE = RANDOM.normal(size=(2, 600))
UNEVEN = RANDOM.integers(1, 6, 600)
FEW = RANDOM.integers(0, 6, 600) * 1.0
MANY = RANDOM.integers(0, 150, 600) / 50 - 1.5


@pytest.mark.parametrize(("method", "setting"), [(lw.knn, "k"), (lw.kernel_regression, "bandwidth")])
@pytest.mark.parametrize("times", [2, 1000])
def test_copies_change_nothing(method, setting, times):
    once, counted = method(X, X + NOISE), method(X, X + NOISE, counts=np.full(600, times))
    assert counted.held_out_error == pytest.approx(once.held_out_error)
    assert getattr(counted, setting) == getattr(once, setting) * (times if setting == "k" else 1)


@pytest.mark.parametrize("method", [lw.knn, lw.kernel_regression, lw.mlp])
def test_uneven_copies_leave_the_error_honest(method):
    y, new = X + NOISE, np.linspace(-1.5, 1.5, 50)
    for fit in (method(X, y, counts=UNEVEN), method(X.repeat(UNEVEN), y.repeat(UNEVEN))):
        assert 0.75 < fit.held_out_error < 1.35
        assert np.mean((fit.predict(new) - new) ** 2) < 0.15


@pytest.mark.parametrize(
    ("x", "y", "counts", "expected"),
    [
        (X, X + NOISE, 1, False),
        (X, X + NOISE, UNEVEN, True),
        (X, X + NOISE > 0, 2, True),
        (FEW, FEW + NOISE, 2, True),
        (FEW, FEW + NOISE > 2, 1, False),
        (FEW, FEW % 2, 1, False),
        (FEW, np.round(FEW + NOISE), UNEVEN, False),
        (MANY, 4 * MANY + NOISE > 0, 1, False),
        (MANY, np.round(10 * MANY + NOISE), 1, False),
    ],
)
def test_natural_ties_are_not_copies(x, y, counts, expected):
    assert are_copies(x[:, None], y[:, None] * 1.0, counts * np.ones(600)) is expected


@pytest.mark.parametrize("width", [30, 400])
def test_ridge_leaves_a_row_out_with_its_copies(width):
    random = np.random.default_rng(1)
    x, y, counts = random.normal(size=(40, width)), random.normal(size=40), UNEVEN[:40]
    fit, n = lw.ridge(x, y, [1.0, 0.1], False, "loo", counts=counts), counts.sum()
    misses = [
        lw.ridge(x, y, n / (n - counts[i]), False, counts=counts * (np.arange(40) != i)).predict(x[[i]])[0] - y[i]
        for i in range(40)
    ]
    assert fit.cv["mse"][0] == pytest.approx(np.average(np.square(misses), weights=counts))


def test_ridge_takes_a_table_of_frequencies_as_its_rows():
    rows = np.c_[FEW, FEW + NOISE > 2]
    cells, counts = np.unique(rows, axis=0, return_counts=True)
    assert_allclose(lw.ridge(*cells.T, folds="loo", counts=counts).cv["mse"], lw.ridge(*rows.T, folds="loo").cv["mse"])


def test_cell_means_that_are_the_rows_are_not_saved(tmp_path):
    with pytest.warns(lw.LeastwiseWarning, match="thin"):
        fit = lw.conditional_mean(X, NOISE)
    with pytest.raises(lw.DataError, match="600 of the 600 cells hold a single row"):
        fit.save(tmp_path / "means.lw")
    assert not list(tmp_path.iterdir())
    lw.conditional_mean({"x": FEW * 7, "y": NOISE}, "y ~ floor(x / 10)").save(tmp_path / "means.lw")
