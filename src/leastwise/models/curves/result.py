"""A fitted curve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import NDArray

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.new_rows import for_rows, matched
from leastwise.design.saved import read_design
from leastwise.design.where import where_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError, listing
from leastwise.inference.anova import Standing
from leastwise.inference.estimates import Estimates
from leastwise.models.curves.forms import CurveFunction, CurveModel, parse_equations
from leastwise.models.curves.problem import CurveRows, gather_curve
from leastwise.models.curves.response import CurveResponse, fixed_parameters
from leastwise.numerics.distributions import t_reach
from leastwise.numerics.extended import Floats, Indices
from leastwise.results.inferential import Inferential, Variances
from leastwise.results.prediction import Predictor
from leastwise.results.summary import estimate_cells, estimate_header
from leastwise.solvers.whitened import WhitenedRows
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import Archive, require, texts
from leastwise.store.atomic import StrPath
from leastwise.store.fields import Array, Codec, Sizes

if TYPE_CHECKING:
    from leastwise.display.plots import Plot

COSTS = ("squared", "absolute", "huber")


_COSTS = {"squared": "squared error", "absolute": "absolute error", "huber": "Huber cost", "own": "cost"}


class _EquationsCodec(Codec):
    def write(self, name: str, value: CurveModel, archive: Archive) -> None:
        if isinstance(value, CurveFunction):
            raise OptionError("A Python function cannot be saved, as files run no code. Write it as an equation.")
        archive.header.update(equations=value.texts, parameters=value.terms)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> CurveModel:
        header = archive.header
        return parse_equations(
            texts(header["equations"]), texts(header["parameters"]), read_design(header["design"]).schema
        )


@dataclass(frozen=True, eq=False, repr=False)
class Curve(Inferential):
    """What `lw.curve_fit` returns. It is immutable and holds no rows.

    With several targets, `rss`, `sigma` and `r2` have a value for each.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.curve_fit({"x": [1, 2, 4], "y": [3, 12, 48]}, "y = a*x**b", start={"a": 1, "b": 1})
        >>> fit.terms, fit.predict({"x": [3]}).round(6).tolist()
        (['a', 'b'], [27.0])
    """

    model: Annotated[CurveModel, _EquationsCodec()]
    estimates: Estimates  # its root has a column for each direction that the data determines
    sums: Annotated[Floats, Array(3, "targets")]  # rss, total sum of squares and sigma
    flags: Annotated[NDArray[np.bool_], Array(2, "parameters", of="b")]  # undetermined, and at a bound
    cost: str
    deltas: Annotated[Floats, Array(None)]
    mean_cost: float

    kind = "curve"
    method = "Curve"
    reported = "t covariance undetermined at_bounds cost delta mean_cost df_residual rss sigma r2"

    @property
    def formula(self) -> str:
        return "; ".join(self.model.texts)

    @property
    def terms(self) -> list[str]:
        return list(self.model.terms)

    @property
    def undetermined(self) -> list[str]:
        """The parameters for which other values fit as well. They have no standard error."""
        return [name for name, flag in zip(self.terms, self.flags[0], strict=True) if flag]

    @property
    def at_bounds(self) -> list[str]:
        """The parameters that a bound holds. The others' errors take them as fixed."""
        return [name for name, flag in zip(self.terms, self.flags[1], strict=True) if flag]

    @property
    def df_residual(self) -> int:
        return int(self.n * len(self.targets) - self.estimates.whitener.rank)

    @property
    def covariance(self) -> Floats:  # type: ignore[override]
        """Of the parameters."""
        return self.estimates.covariance()

    @property
    def t(self) -> Floats:
        return self.statistic

    @property
    def rss(self) -> Any:
        return self._shaped(self.sums[0])

    @property
    def sigma(self) -> Any:
        return self._shaped(self.sums[2])

    @property
    def r2(self) -> Any:
        return self._shaped(1 - self.sums[0] / np.where(self.sums[1] > 0, self.sums[1], np.nan))

    @property
    def delta(self) -> Any:
        """Where Huber's cost turns linear; None for another cost."""
        return self._shaped(self.deltas) if len(self.deltas) else None

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        def row(name: str, values: Floats) -> list[str]:
            if name in self.undetermined or name in self.at_bounds:
                return [name, number(values[0]), "at bound" if name in self.at_bounds else "undetermined", *[""] * 4]
            return [name, *estimate_cells(*values, digits=6)]

        rows = list(map(row, self.terms, np.hstack(list(self.estimates.columns(level).values()))))
        quality = [
            f"{f'{name}: ' * (len(self.targets) > 1)}R² {number(r2, 4)}, residual standard deviation {number(sigma)}"
            for name, r2, sigma in zip(self.targets, np.ravel(self.r2), self.sums[2], strict=True)
        ]
        delta = f" (delta {', '.join(map(number, self.deltas))})" * bool(len(self.deltas))
        quality.append(
            f"Mean {_COSTS[self.cost]} {number(self.mean_cost)}{delta}, {self.df_residual:,} degrees of freedom"
        )
        return [Grid(estimate_header("parameter", self.estimates, level), rows), quality]

    def _closing(self, full: bool) -> list[str]:
        lines = [f"Standard errors: {self.errors}, from the curve's tangent."]
        if self.undetermined:
            lines.append(f"The data cannot determine {listing(self.undetermined)}: other values fit as well.")
        if self.at_bounds:
            lines.append(f"Held by a bound, and taken as fixed in the other errors: {listing(self.at_bounds)}.")
        return lines

    def _check(self) -> None:
        super()._check()
        design, terms = self.layout.design, self.model.terms
        require(
            (self.model.targets, self.model.inputs) == (design.formula.targets, design.factors), "its columns differ"
        )
        require(
            0 < len(terms) == len(set(terms)) and bool(np.isfinite(self.coef).all()), "its parameters are not valid"
        )
        require(self.estimates.whitener.rank <= len(terms) <= self.n * len(self.targets), "it has too few rows")
        require(
            self.cost in _COSTS and len(self.deltas) == len(self.targets) * (self.cost == "huber"),
            "its cost is not known",
        )

    def _predictor(self) -> Predictor:
        rows = 65_536 if self.model.rowwise else 2**40  # a function may look across all the rows
        evaluate = partial(_at_block, _values, self.model, self.estimates)
        return Predictor(for_rows(self.layout, False), evaluate, len(self.targets), rows=rows)

    def _variances(self) -> Variances:
        return partial(_at_block, _variances, self.model, self.estimates)

    def response(self, scale: str = "response") -> CurveResponse:
        layout, rows = for_rows(self.layout, False), self._predictor().rows
        probe = np.where(self.flags[0], 1e100, 0.0) if self.undetermined else None
        return CurveResponse(layout, self.estimates, "target", self.targets, probe=probe, rows=rows, model=self.model)

    def _restriction(self, smaller: "Curve") -> tuple[Indices, Floats]:
        places, values = fixed_parameters(smaller.model, smaller.estimates.coef[:, 0], self.model)
        return np.array(places, np.int64), values

    def _standing(self, equation: int) -> Standing:
        standing = super()._standing(equation)._replace(df_residual=self.df_residual)
        standing = standing._replace(facts={**standing.facts, "squares": self.sums[1].sum()})
        if self.cost != "squared" or len(self.targets) > 1:
            return standing
        return standing._replace(measure="rss", misfit=self.rss, dispersion=self.sigma**2)

    def _noise(self) -> Floats:
        return self.sums[2] ** 2

    def _band(self, x: Floats) -> Floats:
        """At these inputs, a row for each target: the curve, and its lower and upper 95% limits."""
        centre, variances = (function(self.model, self.estimates, x).T for function in (_values, _variances))
        width = t_reach(0.95, self.estimates.freedom) * np.sqrt(variances)
        return np.array([centre, centre - width, centre + width])

    def plot(self, data: Data, path: StrPath | None = None, *, target: Values = None) -> "Plot":
        """The rows with the curve and its 95% band, and the residuals. Give `target` if it was an array."""
        from leastwise.models.curves.plot import plot_curve

        design = for_rows(self.layout, True).design
        source = where_rows(matched(data, design, target), design.where)
        rows = CurveRows.of(gather_curve(Dataset(source, design, quiet=True)), False)
        return plot_curve(self.model, self.coef, rows, self._band).saved(path)


def _at_block(function: Callable[..., Floats], model: CurveModel, estimates: Estimates, block: Block) -> Floats:
    x = np.array([block.select(block.factors.numbers(factor)) for factor in model.inputs], np.float64)
    return function(model, estimates, x.reshape(len(model.inputs), block.length))


@np.errstate(all="ignore")
def _values(model: CurveModel, estimates: Estimates, x: Floats) -> Floats:
    return model.values(x, estimates.coef[:, 0]).T


@np.errstate(all="ignore")
def _variances(model: CurveModel, estimates: Estimates, x: Floats) -> Floats:
    """By the delta method."""
    gradients = np.tensordot(model.slopes(x, estimates.coef[:, 0]), estimates.whitener.root, (0, 0))
    return np.hstack([estimates.variances(WhitenedRows(own)) for own in gradients])
