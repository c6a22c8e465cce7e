"""Wald tests of linear hypotheses about the coefficients."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np

from leastwise.data.design import term_name
from leastwise.data.formula import compute, names_in, parse_expression
from leastwise.data.layout import Layout
from leastwise.display.numbers import number, p_value
from leastwise.errors import FormulaError, OptionError, listing
from leastwise.linear.robust import Sandwich
from leastwise.linear.solve import Solution
from leastwise.numerics.extended import Floats


@dataclass(frozen=True)
class WaldTest:
    """An F test that all of some linear restrictions hold."""

    hypothesis: str
    f_statistic: float
    df: int
    df_residual: int
    p_value: float

    def __str__(self) -> str:
        result = (
            f"F({self.df:,}, {self.df_residual:,}) = {number(self.f_statistic, 4)}, p {p_value(self.p_value, True)}"
        )
        return f"{self.hypothesis}: {result}"


def restrictions(hypotheses: Sequence[str], layout: Layout, solution: Solution) -> tuple[Floats, Floats]:
    """The matrix and right-hand side of equations such as "a + 2*b = 1". A term's name means all its columns are 0."""
    columns = {name: i for i, name in enumerate(layout.names)}
    spans = {term_name(term): span for term, span in layout.spans.items()}
    rows: list[Floats] = []
    values: list[float] = []
    for text in hypotheses:
        whole = text.partition("=")[0].strip() if re.search(r"=\s*0\s*$", text) else text.strip()
        if whole in spans and whole not in columns:
            rows += [np.eye(1, len(columns), i)[0] for i in spans[whole] if not solution.aliased[i]]
            values += [0.0] * (len(rows) - len(values))
            continue
        for row, value in _equations(text, columns):
            rows.append(row)
            values.append(value)
    return np.array(rows).reshape(-1, len(columns)), np.array(values)


def _equations(text: str, columns: dict[str, int]) -> list[tuple[Floats, float]]:
    # A name such as species[Gentoo] is no expression, so each is swapped for a plain one first.
    present = sorted((name for name in columns if name in text), key=len, reverse=True)
    names = "|".join(re.escape(name) for name in present if not re.fullmatch(r"[\d.]+", name)) or "(?!)"
    pattern = rf"`({'|'.join(map(re.escape, present))})`|(?<![\w.])({names})(?![\w.\[(])"
    plain = re.sub(pattern, lambda m: f" term_{columns[m[1] or m[2]]} ", text) if present else text
    equations = []
    for equation in plain.split(","):
        sides = [_linear(side, text, columns) for side in re.split("==?", equation)]
        for (left, a), (right, b) in zip(sides, sides[1:] or [(np.zeros(len(columns)), 0.0)], strict=False):
            equations.append((left - right, b - a))
    return equations


def _linear(side: str, text: str, columns: dict[str, int]) -> tuple[Floats, float]:
    """The multipliers and the constant of one side."""
    known = {f"term_{i}": i for i in columns.values()}
    try:
        node = parse_expression(side)
        used = list(names_in(node))
    except FormulaError:
        used = [re.sub(r"\bterm_\d+\b", "", side).strip(" +-*")]
    if unknown := [name for name in used if name not in known]:
        near = listing(get_close_matches(unknown[0], columns, cutoff=0.5) or columns)
        raise FormulaError(f"Cannot read {unknown[0]!r} in the hypothesis {text!r}. The fit has terms such as {near}.")
    # An imaginary step in each term reads off its multiplier exactly; two real points check that it is linear.
    points = np.c_[
        np.zeros(len(used)), 2 + np.cos(np.arange(len(used))), -3 - np.arange(len(used)), 1j * np.eye(len(used))
    ]
    with np.errstate(all="ignore"):
        found = compute(node, lambda name: points[used.index(name)]) + np.zeros(points.shape[1], complex)
    slopes, constant = found[3:].imag, found[0].real
    if not (np.isfinite(found).all() and np.allclose(found[1:3], constant + slopes @ points[:, 1:3], 1e-9, 1e-12)):
        raise FormulaError(f"The hypothesis {text!r} is not linear in the terms. Write it like 'a + 2*b = 1'.")
    row = np.zeros(len(columns))
    row[[known[name] for name in used]] = slopes
    return row, float(constant)


def wald(
    matrix: Floats, values: Floats, layout: Layout, solution: Solution, target: int, spread: Sandwich | float
) -> float:
    """The F statistic of `matrix @ coef == values`. `spread` is a sandwich, or the residual variance."""
    from scipy.linalg import solve_triangular

    if (touched := matrix.any(axis=0) & solution.aliased).any():
        aliased = listing(np.array(layout.names)[touched].tolist())
        raise OptionError(f"The hypothesis involves {aliased}, which is aliased and has no estimate. Leave it out.")
    gaps = matrix @ np.nan_to_num(solution.coef[:, target]) - values
    whitened = solution.whitener.unshifted().after(matrix)
    lengths = np.linalg.norm(whitened, axis=1)
    basis, triangle = np.linalg.qr(whitened.T)
    if not 0 < len(matrix) <= len(basis) or (np.abs(triangle.diagonal()) <= 1e-14 * lengths).any():
        raise OptionError("The hypotheses repeat or contradict one another, or restrict nothing. Give each once.")
    gaps = solve_triangular(triangle, gaps, trans="T")
    if not isinstance(spread, Sandwich):
        return float(gaps @ gaps / len(gaps) / spread) if spread > 0 else np.nan
    spectrum, axes = np.linalg.eigh(basis.T @ spread.meat[target] @ basis)
    if spectrum[0] <= 1e-12 * spectrum[-1] or np.square(basis.T @ spread.blind).sum() > 1e-12:
        return np.nan  # as with more restrictions than clusters
    return float(np.mean((gaps @ axes) ** 2 / spectrum))
