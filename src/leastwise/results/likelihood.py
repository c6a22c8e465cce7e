"""What logistic regression and the generalised linear models share."""

import math
import os
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

import numpy as np

from leastwise.design.blocks import Mask
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError
from leastwise.inference.anova import Standing
from leastwise.inference.estimates import Estimates
from leastwise.numerics.extended import Floats
from leastwise.results.effects.responses import LinearResponse
from leastwise.results.inferential import Inferential
from leastwise.results.model import term_table
from leastwise.results.penalty_path import PenaltyPath, penalty_note, sparse_grid
from leastwise.results.prediction import Predictor, linear_predictor, squeezed
from leastwise.results.regression import Regression
from leastwise.results.summary import estimate_cells, estimate_header, more_lines, term_rows
from leastwise.solvers.least_squares import Whitener
from leastwise.solvers.limits import Limit, limited_scores
from leastwise.solvers.links import LINKS
from leastwise.solvers.penalty import method_name
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data
from leastwise.store.archive import Archive, checked, require
from leastwise.store.fields import Array, Codec, Named, Sizes

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot


_MOST_ROWS = 24


class _LimitsCodec(Codec):
    def write(self, name: str, value: Sequence[Limit], archive: Archive) -> None:
        archive.header[name] = [[sorted(key), threshold, signs.tolist(), turn] for key, threshold, signs, turn in value]

    def read(self, name: str, archive: Archive, sizes: Sizes) -> tuple[Limit, ...]:
        limits = tuple(
            Limit(frozenset(map(tuple, key)), checked(threshold, float), np.array(signs, float), checked(turn, int))
            for key, threshold, signs, turn in archive.header[name]
        )
        require(
            all(own.signs.shape == (sizes["outputs"] + 1,) and own.round < 10_000 for own in limits),
            "a limit does not fit",
        )
        return limits


class Shrinkage(NamedTuple):
    l1_ratio: float
    standardize: bool
    path: PenaltyPath  # with a row for each class after the first
    scales: Annotated[Floats, Array("slopes")]  # the columns' standard deviations


@dataclass(frozen=True, eq=False, repr=False)
class LikelihoodModel(Regression):
    """A linear model of scores, fitted by maximum likelihood or under a penalty. Some coefficients may be infinite."""

    rule: Rule
    limits: Annotated[tuple[Limit, ...], _LimitsCodec()]
    # Added to the rule's coefficients: zero, an infinity, or NaN.
    infinite_part: Annotated[Floats, Array("terms", "outputs"), Named("beyond")]
    is_aliased: Annotated[Mask, Array("terms", of="b"), Named("aliased")]
    unpenalised: Annotated[Estimates | None, Named("estimates")]
    shrinkage: Shrinkage | None
    loglik: float
    deviance: float
    null_deviance: float  # of the intercept alone or, without one, of scores of zero; any offset stays in
    iterations: int
    converged: bool

    reported = "aliased loglik deviance null_deviance aic bic alpha converged"
    loss_name: ClassVar[str]  # of what cross-validation measures

    @property
    @abstractmethod
    def _ratio(self) -> str:
        """What the exponential of a coefficient is called; empty if it means nothing."""

    def _scores(self) -> Predictor:
        """Their finite parts."""
        return linear_predictor(for_rows(self.layout, False), self.rule)

    def linear_predictor(self, new: Data) -> Any:
        """Each new row's score, which is its terms times the coefficients, plus any offset."""
        predictor = self._scores()
        return squeezed(
            predictor._replace(finish=partial(limited_scores, self.limits, predictor.layout.design)).array(new)
        )

    @property
    def estimates(self) -> Estimates:  # type: ignore[override]
        """Of the coefficients, class by class."""
        if self.unpenalised:
            return self.unpenalised
        coef = self.rule.unshifted(self.intercept).T.reshape(-1, 1)
        return Estimates(coef, coef * np.nan, np.ones(len(coef), bool), Whitener(coef[:, :0]), np.ones(1), np.inf)

    def _require_errors(self) -> None:
        if self.shrinkage:
            raise OptionError("A penalised fit has no standard errors. Fit without alpha.")

    def _equation(self, target: str | int | None) -> int:
        self._require_errors()
        return super()._equation(target)

    def _probe(self) -> Floats | None:
        probe = super()._probe()
        return None if probe is None else np.tile(probe, self.rule.matrix.shape[1])

    def _linked(self, link: str, scale: str) -> LinearResponse:
        """Its `response`, given the name of its link."""
        self._require_errors()
        response, count = super().response(), self.rule.matrix.shape[1]
        if scale == "link":
            if count > 1:
                raise OptionError('With several classes, effects are on the probabilities. Leave out scale="link".')
            # Without the link to bound it, an infinite coefficient is as undetermined as an aliased one.
            infinite = (self.infinite_part != 0).any(axis=1) & ~self.is_aliased
            return replace(response, outputs=["linear predictor"], heading="target", infinite=infinite)
        return replace(
            response,
            link=LINKS[link],
            limits=self.limits,
            probe=None if response.probe is None else np.tile(response.probe, count),
            effects=self._scores() if self.layout.design.formula.absorbed and link != "identity" else None,
        )

    def _standing(self, equation: int) -> Standing:
        facts = {**super()._standing(equation).facts}
        facts["null deviance", bool(self.intercept or self.layout.design.formula.absorbed)] = self.null_deviance
        return Standing(self.rank, self.n - self.rank, facts, "deviance", self.deviance)

    def _shaped(self, values: Floats) -> Any:
        return squeezed(values.reshape(self.rule.matrix.shape[::-1]).T.copy())

    @property
    def errors(self) -> str:
        return "none" if self.shrinkage else self.estimates.label

    def measures(self, equation: int) -> dict[str, str]:
        return {"deviance": number(self.deviance), "AIC": number(self.aic)}

    @property
    def coef(self) -> Any:
        return squeezed(self.rule.unshifted(self.intercept) + self.infinite_part)

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in np.flatnonzero(self.is_aliased)]

    @property
    def rank(self) -> int:
        """The number of coefficients that are not aliased."""
        return int(np.count_nonzero(~self.is_aliased)) * self.rule.matrix.shape[1]

    @property
    def alpha(self) -> float:
        return float(self.shrinkage.path.alphas[0, self.shrinkage.path.chosen[0]]) if self.shrinkage else 0.0

    def _shrinkage(self) -> Shrinkage:
        if self.shrinkage is None:
            raise OptionError('This fit has no penalty, and so no path. Fit with alpha="cv".')
        return self.shrinkage

    @property
    def path(self) -> "pl.DataFrame":
        """Under a penalty: a row for each alpha tried and each term that ever enters."""
        return (
            self._shrinkage()
            .path.table(self.terms[self.intercept :], self._equations()[1])
            .rename({"target": "class"}, strict=False)
        )

    @property
    def cv(self) -> "pl.DataFrame":
        """Under a penalty: the held-out loss for each alpha."""
        path = self._shrinkage().path
        whole = path._replace(slopes=np.abs(path.slopes).max(axis=0, keepdims=True).repeat(len(path.alphas), 0))
        return (
            whole.curve_table(self._equations()[1], self.loss_name.replace(" ", "_"))
            .drop("target", strict=False)
            .head(path.alphas.shape[1])
        )

    def plot_path(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """Under a penalty: the coefficients and the held-out loss against alpha."""
        from leastwise.results.path_plot import plot_path

        own = self._shrinkage()
        return plot_path(
            own.path, self.terms[self.intercept :], own.scales, self._equations()[1], self.loss_name
        ).saved(path)

    def table(self, level: float = 0.95) -> "pl.DataFrame":
        """A row for each term (and class): estimate, std_error, z or t, p, their limits, and any odds_ratio or kin."""
        columns = {"estimate": self.coef} if self.shrinkage else self.estimates.columns(level) | self._cluster_columns()
        ratios = {self._ratio.replace(" ", "_"): self._ratios()} if self._ratio else {}
        return term_table(self.terms, *self._equations(), columns | ratios)

    def to_dict(self) -> dict[str, Any]:
        infinite = [name for name, own in zip(self.terms, self.infinite_part, strict=True) if np.isinf(own).any()]
        return super().to_dict() | {"infinite": infinite}

    def _ratio_grid(self, k: int, title: str, level: float, full: bool) -> Grid:
        names = self.layout.names
        values = np.hstack(list(self.estimates.columns(level).values()))[k * len(names) :]
        header = estimate_header(title, self.estimates, level, *filter(None, [self._ratio]))
        if self._ratio:
            header[-2:] = [f"ratio {limit}" for limit in header[-2:]]
            with np.errstate(over="ignore"):
                values = np.c_[values[:, :4], np.exp(values[:, [0, 4, 5]])]

        def row(i: int) -> list[str]:
            if np.isfinite(coef := values[i, 0]):
                return [names[i], *estimate_cells(*values[i])]
            word = "aliased" if self.is_aliased[i] else "undetermined" if np.isnan(coef) else f"{coef:+}"
            return [names[i], word, *[""] * (len(header) - 2)]

        return Grid(header, term_rows(self.layout, row, full, self.rule.matrix.shape[1]))

    @property
    def _estimated(self) -> int:
        """The number of parameters that AIC and BIC charge for."""
        return self.rank

    @property
    def aic(self) -> float:
        return math.nan if self.shrinkage else 2 * (self._estimated - self.loglik)

    @property
    def bic(self) -> float:
        return math.nan if self.shrinkage else math.log(self.n) * self._estimated - 2 * self.loglik

    @property
    def pseudo_r2(self) -> float:
        """The share of the null deviance that the terms explain. For classes, that is McFadden's."""
        return 1 - self.deviance / self.null_deviance if 0 < self.null_deviance < math.inf else math.nan

    def _with_penalty(self, method: str) -> str:
        return f"{method}, {method_name(self.shrinkage.l1_ratio).lower()}" if self.shrinkage else method

    def _ratios(self) -> Any:
        with np.errstate(over="ignore"):
            return np.exp(self.coef)

    def _shown(self, full: bool) -> Sequence[str]:
        """The equations that the summary has room for."""
        return self._equations()[1]

    def _fit_lines(self) -> list[str]:
        """The lines under the tables of a fit without a penalty."""
        return [
            f"{self._deviances()}; log-likelihood {number(self.loglik)}, AIC {number(self.aic)}, BIC {number(self.bic)}"
        ]

    def _deviances(self) -> str:
        return f"deviance {number(self.deviance)} (null {number(self.null_deviance)})"

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        shown, several = self._shown(full), self.rule.matrix.shape[1] > 1
        if shrinkage := self.shrinkage:
            coefs = self.rule.unshifted(self.intercept)[:, : len(shown)]
            headings, room = list(shown) if several else ["estimate"], None if full else _MOST_ROWS
            grid = sparse_grid("term", self.terms, coefs, shrinkage.scales, self.intercept, headings, room)
            return [grid, [*shrinkage.path.lines(0, self.loss_name), f"On the training rows: {self._deviances()}"]]
        grids = [self._ratio_grid(k, label if several else "term", level, full) for k, label in enumerate(shown)]
        return [*grids, self._fit_lines()]

    def _closing(self, full: bool) -> list[str]:
        if self.shrinkage:
            lines = [penalty_note(self.shrinkage.standardize, False, self.converged)]
        else:
            errors, *rest = Inferential._closing(self, full)
            ending = f"Converged in {self.iterations} iterations." if self.converged else "The fit did not converge."
            lines = [f"{errors} {ending}", *rest]
        hidden = self.rule.matrix.shape[1] - len(self._shown(full))
        return [*lines, *more_lines(hidden, "classes"), *self._aliased_lines()]

    def _check(self) -> None:
        require((self.shrinkage is None) != (self.unpenalised is None), "it has neither errors nor a penalty")
        super()._check()


def parameter_names(layout: Layout, classes: Sequence[str]) -> list[str]:
    return layout.names if len(classes) <= 2 else [f"{label}:{name}" for label in classes[1:] for name in layout.names]
