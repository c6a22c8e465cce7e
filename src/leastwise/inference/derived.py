"""Quantities that are derived from the parameters, with standard errors by the delta method."""

import re
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from leastwise.design.formula import compute, names_in, parse_expression
from leastwise.design.formula.syntax import layers
from leastwise.display.numbers import number, p_value
from leastwise.errors import FormulaError, OptionError, listing
from leastwise.inference.estimates import Estimates, ratio
from leastwise.inference.sandwich import NO_VARIANCE
from leastwise.inference.term_names import Parameters, only_column, placeholders, unreadable
from leastwise.numerics.distributions import t_reach, t_tails
from leastwise.numerics.extended import Floats
from leastwise.solvers.whitened import WhitenedRows

_CANCELLED = 1e-7  # a sum that is this small against its terms is taken for zero


@dataclass(frozen=True)
class Estimate:
    """One number from a fit. `statistic` and `p` test it against zero. What is undefined is NaN.

    Example:
        >>> import leastwise as lw
        >>> print(lw.fit({"x": [1, 2, 3, 4], "y": [3, 5, 6, 10]}, "y ~ x")["x"])
        x = 2.2 (std error 0.4243), p = 0.0352, 95% limits 0.3745 to 4.025
    """

    term: str
    estimate: float
    std_error: float
    statistic: float
    p: float
    lower: float
    upper: float
    level: float

    @classmethod
    def of(cls, term: str, value: float, error: float, freedom: float, level: float) -> Self:
        columns = estimate_columns(np.array([value]), np.array([error]), np.array([freedom]), level)
        return cls(term, level=level, **{name: float(own[0]) for name, own in columns.items()})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __float__(self) -> float:
        return self.estimate

    def __str__(self) -> str:
        if np.isnan(self.estimate):
            return f"{self.term} has no estimate"
        if np.isnan(self.std_error):
            return f"{self.term} = {number(self.estimate)}, with no standard error"
        return (
            f"{self.term} = {number(self.estimate)} (std error {number(self.std_error, 4)}), p {p_value(self.p, True)},"
            f" {100 * self.level:g}% limits {number(self.lower, 4)} to {number(self.upper, 4)}"
        )


def estimate_columns(values: Floats, errors: Floats, freedoms: Floats, level: float) -> dict[str, Floats]:
    distinct, which = np.unique(freedoms, return_inverse=True)
    reach = np.array([t_reach(level, freedom) for freedom in distinct])[which] * errors
    statistic = ratio(values, errors)
    tests = {"statistic": statistic, "p": t_tails(statistic, freedoms)}
    return {"estimate": values, "std_error": errors, **tests, "lower": values - reach, "upper": values + reach}


def delta_errors(estimates: Estimates, whitened: Floats) -> Floats:
    """From a row of gradients by the whitened parameters for each quantity, a standard error in each equation."""
    sizes = np.abs(whitened).max(axis=1, initial=0.0, keepdims=True) + 1e-300  # the squares themselves may overflow
    rows = WhitenedRows(whitened / sizes)
    variances = estimates.variances(rows)
    variances[variances <= NO_VARIANCE * rows.squares()[:, None] * estimates.variance] = 0.0
    return np.asarray(np.sqrt(variances) * sizes)


def depends_on_aliasing(gradients: Floats, probe: Floats, estimates: Estimates, n: int) -> Any:
    """For each row of gradients, whether its quantity would change if other terms were the aliased ones.

    `probe` is a blend of the directions in which the parameters can move without changing the fit.
    """
    whitener = estimates.whitener
    units = np.abs(whitener.root).max(axis=1, initial=0.0)
    units[whitener.absorbed] += whitener.scale
    involved = np.abs(probe) > units * np.sqrt(n)  # the rest of the probe is rounding
    scale = _CANCELLED * (np.abs(gradients) @ np.abs(probe))
    return (np.abs(gradients @ probe) > scale) & (np.abs(gradients) @ np.abs(probe * involved) > scale)


def value_and_gradient(text: str, parameters: Parameters, estimates: Estimates, equation: int) -> tuple[float, Floats]:
    """Of an expression of the parameters. An imaginary step in each gives its derivative without any cancelling."""
    if not isinstance(text, str):
        raise FormulaError(f"Write the expression as text, such as 'a + b', and not as {type(text).__name__}.")
    plain, wholes = placeholders(text, parameters)
    if re.search("[<>=≤≥≠]", plain):
        raise FormulaError(f"{text!r} is a comparison. Estimate a difference such as 'a - b', or use test().")
    known = {f"term_{i}": i for i in range(len(parameters.names))}
    try:
        node = parse_expression(plain)
    except FormulaError:
        raise unreadable(re.sub(r"\bterm_\d+\b", "", plain).strip(" +-*/") or text, text, parameters.names) from None
    used = list(names_in(node))
    if strange := [name for name in used if name not in known and name not in wholes]:
        raise unreadable(strange[0], text, parameters.names)
    if any(":" in part.ops for layer in layers(node) for part in layer):
        raise unreadable(":", text, parameters.names)
    places = [known[name] if name in known else only_column(wholes[name], text, parameters.names) for name in used]
    if lacking := [parameters.names[i] for i in places if estimates.unknown[i]]:
        raise OptionError(
            f"{text!r} involves {listing(lacking)}, which is aliased or has no finite, free estimate. Leave it out."
        )
    coef, gradient = estimates.coef[places, equation], np.zeros(len(known))
    steps = np.abs(coef) * 1e-30 + 1e-100
    stepped = coef[:, None] + 1j * np.diag(steps)
    value = float(compute(node, lambda name: coef[used.index(name)]))
    slopes = np.imag(compute(node, lambda name: stepped[used.index(name)])) / steps
    if not (np.isfinite(value) and np.isfinite(slopes).all()):
        raise OptionError(f"{text!r} has no finite value or slope at the estimates. Check its logarithms and ratios.")
    np.add.at(gradient, np.array(places, int), slopes)
    if not gradient.any():
        raise OptionError(f"{text!r} does not change with the estimates, so it has no error. Write a smooth function.")
    return value, gradient
