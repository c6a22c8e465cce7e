"""NIST's certified linear problems. Rounding the inputs to float64 sets a ceiling that no solver can pass."""

import json

import exact
import numpy as np
import pytest

import leastwise as lw

# What exact arithmetic reaches in the coefficients. Filip's depends a little on how the powers are rounded.
CEILINGS = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15,
    "Wampler2": 13.2,
    "Wampler3": 15,
    "Wampler4": 15,
    "Wampler5": 15,
}

# A fit may warn here, since it cannot know how well it did; the tests check that it did well.
pytestmark = pytest.mark.filterwarnings("ignore::leastwise.errors.PrecisionWarning")


def certified_digits(computed, certified):
    return min(exact.correct_digits(computed, certified), 15)  # NIST gives no more


class Problem:
    def __init__(self, folder, name):
        self.name, self.path = name, folder / f"{name}.csv"
        self.certified = json.loads((folder / "certified.json").read_text())[name]
        self.intercept, self.degree = self.certified["intercept"], self.certified["degree"] or 1
        rows = np.loadtxt(self.path, delimiter=",", skiprows=1)
        self.X, self.y = np.hstack([rows[:, 1:] ** k for k in range(1, self.degree + 1)]), rows[:, 0]
        self.best = exact.least_squares(self.X, self.y, intercept=self.intercept)

    def from_arrays(self):
        return lw.fit(self.X, self.y, intercept=self.intercept)

    def from_powers(self):
        terms = [f"I({term})" if "**" in term else term for term in self.certified["terms"] if term != "1"]
        return self.from_csv(" + ".join(terms))

    def from_poly(self):
        return self.from_csv(f"poly(x, {self.degree}, raw=True)" if "x" in self.certified["columns"] else ".")

    def from_csv(self, terms):
        return lw.fit(self.path, f"y ~ {terms}" + ("" if self.intercept else " - 1"))


@pytest.fixture(scope="module", params=CEILINGS)
def problem(request, reference):
    return Problem(reference / "nist" / "linear", request.param)


def test_exact_arithmetic_reaches_the_known_ceiling(problem):
    ceiling = certified_digits(problem.best.coef, problem.certified["coefficients"])
    assert ceiling == pytest.approx(CEILINGS[problem.name], abs=0.4)


@pytest.mark.parametrize("route", [Problem.from_arrays, Problem.from_powers, Problem.from_poly])
def test_within_one_digit_of_the_ceiling(problem, route):
    fit = route(problem)
    assert fit.aliased == []
    assert (fit.n, fit.df_residual) == (problem.certified["n"], problem.certified["df_residual"])
    for attribute, key in [("coef", "coefficients"), ("std_error", "standard_errors")]:
        reached = certified_digits(getattr(fit, attribute), problem.certified[key])
        ceiling = certified_digits(getattr(problem.best, attribute), problem.certified[key])
        assert reached >= ceiling - 1, key


def test_summary_statistics(problem):
    fit, certified = problem.from_arrays(), problem.certified
    wanted = min(CEILINGS[problem.name], 10)
    assert certified_digits(fit.sigma, certified["residual_sd"]) >= wanted
    assert certified_digits(fit.r2, certified["r_squared"]) >= wanted
    if float(certified["rss"]):  # a perfect fit has no finite F
        assert certified_digits(fit.f_statistic, certified["f_statistic"]) >= wanted


def test_digits_does_not_overstate(problem):
    fit = problem.from_arrays()
    assert fit.digits <= exact.correct_digits(fit.coef, problem.best.coef, problem.best.std_error)


@pytest.mark.parametrize("route", [Problem.from_powers, Problem.from_poly])
def test_filip_through_a_formula_keeps_thirteen_digits(reference, route):
    problem = Problem(reference / "nist" / "linear", "Filip")
    assert certified_digits(route(problem).coef, problem.certified["coefficients"]) >= 13
