"""Designs on which the normal equations lose their digits, against exact arithmetic."""

import warnings
from dataclasses import dataclass, replace
from fractions import Fraction

import exact
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import leastwise as lw
from leastwise.errors import PrecisionWarning

LONG = 300_007  # several blocks and a ragged last one, and too many rows to start in extended precision


@dataclass(frozen=True)
class Design:
    """A recipe for data. The defaults are harmless, so a test names only what makes its case hard."""

    rows: int = 60
    columns: int = 5
    intercept: bool = True
    condition: float = 1  # of the centred columns
    offset: float = 0  # of the columns, in standard deviations
    target_offset: float = 0
    drift: float = 0  # of the first column, from the first row to the last
    jump: float = 0  # of the last column, half way down
    outlier: float = 0  # in the last row of the first column; the target follows it
    target_outlier: float = 0
    noise: float = 1
    step: float = 0  # columns and noise take multiples of this, so their rounding errors repeat rather than cancel
    sort: bool = False
    units: int = 0  # each column, and the target, is scaled by a power of ten up to this far from one
    dtype: str = "float64"
    order: str = "C"
    seed: int = 0

    def build(self):
        rng, n, p = np.random.default_rng(self.seed), self.rows, self.columns
        rotation = np.linalg.qr(rng.normal(size=(p, p))).Q
        X = rng.normal(size=(n, p)) * np.geomspace(1, 1 / self.condition, p) @ rotation
        noise = rng.normal(size=n)
        if self.step:
            X, noise = (np.round(values / self.step) * self.step for values in (X, noise))
        if self.sort:
            X = X[np.argsort(X[:, 0])]
        X[:, 0] += np.linspace(0, self.drift, n)
        X[n // 2 :, -1] += self.jump
        X[-1, 0] += self.outlier
        X += self.offset * rng.uniform(0.5, 1, p)
        y = X @ rng.normal(size=p) + self.intercept + self.target_offset + self.noise * noise
        y[-1] += self.target_outlier
        units = 10.0 ** rng.choice([-self.units, self.units, *rng.integers(-self.units, self.units + 1, 2)], p + 1)
        return (X * units[:p]).astype(self.dtype, order=self.order), (y * units[p]).astype(self.dtype)


def within_rounding(X, y, solution, intercept, multiple):
    """Whether the residual is within a multiple of what rounding the inputs can leave."""
    columns = np.column_stack([np.ones(len(y))] * intercept + [X, y])
    norms = [exact.sqrt(exact.gram(column[:, None])[0][0]) for column in columns.T]
    reach = sum(abs(c) * norm for c, norm in zip([*solution.coef, 1], norms, strict=True))
    return exact.sqrt(solution.rss) <= multiple * Fraction(2) ** -53 * reach


def check(design, *, promised=True):
    """Ten digits and no warning where they are promised; elsewhere ten digits or a warning."""
    X, y = design.build()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", lw.LeastwiseWarning)
        fit = lw.fit(X, y, intercept=design.intercept)
    warned = any(issubclass(warning.category, PrecisionWarning) for warning in caught)
    assert warned == (fit.digits < 10)
    assert not promised or (not warned and not fit.aliased), f"digits {fit.digits}, aliased {fit.aliased}"

    used = np.array([f"x{j}" not in fit.aliased for j in range(design.columns)])
    for j in np.flatnonzero(~used):
        before = X[:, :j][:, used[:j]]
        leftover = exact.least_squares(before, X[:, j], intercept=design.intercept)
        assert within_rounding(before, X[:, j], leftover, design.intercept, 100), f"x{j} is real, but was aliased"
    X, kept = X[:, used], np.r_[[True], used][not design.intercept :]

    truth = exact.least_squares(X, y, intercept=design.intercept)
    reached = exact.correct_digits(fit.coef[kept], truth.coef, truth.std_error)
    assert fit.digits <= reached
    if fit.sigma == 0:
        assert warned or within_rounding(X, y, truth, design.intercept, 4), "a real residual was called zero"
    else:
        assert warned or exact.correct_digits(fit.std_error[kept], truth.std_error) >= 10


def powers(low, high):
    return st.integers(2 * low, 2 * high).map(lambda k: 10 ** (k / 2))


def designs(**hard):
    return st.builds(
        Design,
        **{
            "rows": st.sampled_from([20, 63, 257, 2_000]),
            "columns": st.integers(1, 6),
            "intercept": st.booleans(),
            "sort": st.booleans(),
            "order": st.sampled_from("CF"),
            "seed": st.integers(0, 2**32),
            **hard,
        },
    )


PROMISED = {
    "condition": designs(condition=powers(0, 8)),
    "offset": designs(offset=powers(0, 12), intercept=st.just(True)),
    "offset without an intercept": designs(offset=powers(0, 8), intercept=st.just(False)),
    "target offset": designs(target_offset=powers(0, 12)),
    "condition and offset": designs(condition=powers(0, 4), offset=powers(0, 4)),
    "drift": designs(drift=powers(0, 10), jump=powers(0, 10), columns=st.integers(2, 6)),
    "outlier": designs(outlier=powers(0, 10)),
    "target outlier": designs(target_outlier=powers(0, 12)),
    "near-perfect": designs(noise=powers(-17, -2)),
    "repeated values": designs(step=st.sampled_from([0.1, 1 / 3, 0.7]), offset=powers(0, 6)),
    "float32": designs(dtype=st.just("float32"), condition=powers(0, 2), offset=powers(0, 2), noise=powers(-4, 0)),
    "units": designs(units=st.sampled_from([8, 30, 100]), condition=powers(0, 8)),
}


@pytest.mark.parametrize("kind", PROMISED)
@settings(max_examples=25)
@given(data=st.data())
def test_ten_digits(kind, data):
    check(data.draw(PROMISED[kind]))


@settings(max_examples=120)
@given(
    designs(
        condition=powers(0, 17),
        offset=st.just(0) | powers(0, 16),
        outlier=st.just(0) | powers(0, 16),
        noise=powers(-18, 2),
        units=st.sampled_from([0, 100]),
    )
)
def test_beyond_the_promise_ten_digits_or_a_warning(design):
    check(design, promised=False)


def describe(hard):
    return ",".join(f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}" for k, v in hard.items()) or "ordinary"


@pytest.mark.parametrize(
    "hard",
    [
        {},
        # Conditions and noise levels close together, on both sides of where a plain float64 pass stops being enough.
        {"condition": 3e1, "intercept": False},
        {"condition": 3e2, "order": "F"},
        {"condition": 3e3},
        {"condition": 1e8},
        {"condition": 1e8, "intercept": False, "order": "F"},
        {"noise": 1e-2},
        {"noise": 1e-3, "intercept": False},
        {"noise": 1e-8},
        {"noise": 1e-15},
        {"offset": 1e12},
        {"offset": 1e3, "intercept": False},
        {"offset": 1e8, "intercept": False},
        {"target_offset": 1e12},
        {"sort": True, "offset": 1e9},
        {"drift": 1e2, "offset": 1e6},
        {"drift": 1e9, "jump": 1e7, "order": "F"},
        {"outlier": 1e10},
        {"target_outlier": 1e12},
        {"step": 0.7, "offset": 0.1, "sort": True, "noise": 0.03},
        {"step": 3.3, "offset": 1e3, "order": "F"},
        {"dtype": "float32", "offset": 1e3},
        {"units": 100},
        {"units": 100, "condition": 1e6, "intercept": False},
    ],
    ids=describe,
)
def test_ten_digits_on_long_data(hard):
    check(replace(Design(rows=LONG, columns=4), **hard))


@pytest.mark.parametrize("hard", [{"condition": 1e13}, {"condition": 1e7, "offset": 1e6, "noise": 1e-9}], ids=describe)
def test_beyond_the_promise_on_long_data(hard):
    check(Design(rows=LONG, columns=4, **hard), promised=False)
