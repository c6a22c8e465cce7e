"""What says whether instruments can be trusted: their strength, Anderson and Rubin's set, and two tests."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.ids import Codes
from leastwise.display.numbers import number, p_value
from leastwise.display.report import Grid, Report, Summarises
from leastwise.errors import LimitError
from leastwise.inference.clustered import Clustered
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.newey_west import DriscollKraay
from leastwise.inference.sandwich import Classical, Errors, Scores
from leastwise.models.least_squares.panel.scores import PanelRows, weighted
from leastwise.numerics.distributions import f_tail, t_reach, t_tails
from leastwise.numerics.extended import Floats
from leastwise.results.model import term_table
from leastwise.results.summary import estimate_cells
from leastwise.solvers.products import Products
from leastwise.solvers.two_stage import TwoStage
from leastwise.solvers.whitened import WhitenedRows
from leastwise.solvers.within import Combiner
from leastwise.store.archive import require
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

WEAK = 10.0  # Staiger and Stock's rule of thumb for the first stage's F
MAX_REDUCED = 5_000  # excluded instruments, times endogenous columns and targets

_SINGULAR = 1e-13


class SpecificationTest(NamedTuple):
    """A test of what two-stage least squares assumes. `statistic` is chi-squared or, if it has two `df`, F.

    Example:
        >>> from leastwise.models.least_squares.panel.instruments import SpecificationTest
        >>> print(SpecificationTest("Sargan", 1.25, (1,), 0.26))
        Sargan chi²(1) = 1.25, p = 0.26
    """

    name: str
    statistic: float
    df: tuple[int, ...]
    p_value: float

    def __str__(self) -> str:
        kind = f"{'F' if len(self.df) == 2 else 'chi²'}({', '.join(f'{df:,}' for df in self.df)})"
        return f"{self.name} {kind} = {number(self.statistic, 4)}, p {p_value(self.p_value, True)}"


def _wald(values: Floats, covariance: Floats) -> float:
    """NaN if the covariance is singular, as it is with fewer clusters than instruments."""
    scale = np.sqrt(np.abs(covariance.diagonal()))
    if not (len(values) and scale.all() and np.isfinite(covariance).all()):
        return np.nan
    spectrum, basis = np.linalg.eigh(covariance / scale / scale[:, None])
    return float(np.square(values / scale @ basis) @ (1 / spectrum)) if spectrum[0] > _SINGULAR else np.nan


@dataclass(frozen=True, eq=False, repr=False)
class FirstStage(Summarises):
    """The regressions of the endogenous columns on the instruments, with the fit's kind of errors.

    `coef` and `std_error` have a row for each of `instruments` and a column for each of `endogenous`, and `f` has
    an entry for each of the latter.

    Example:
        >>> import leastwise as lw
        >>> data = {"z": [0, 1, 2, 3, 4, 5], "x": [1, 1, 3, 4, 4, 6], "y": [2, 3, 5, 9, 8, 12]}
        >>> stage = lw.fit(data, "y ~ 1 | x ~ z").first_stage
        >>> stage.coef.round(3).tolist(), stage.f.round(1).tolist()
        ([[1.0]], [52.5])
    """

    endogenous: tuple[str, ...]
    instruments: tuple[str, ...]  # the excluded ones that are not aliased
    # The reduced form regresses the endogenous columns, then the targets, on whitened instruments. This undoes that.
    instrument_root: Annotated[Floats, Array("instruments", "instruments", finite=True)]
    reduced_form: Annotated[Floats, Array("instruments", "explained", finite=True)]
    reduced_covariance: Annotated[Floats, Array("explained", "instruments", "explained", "instruments")]
    reduced_freedom: int
    # With a row for each target: the statistic and its degrees of freedom.
    overidentification_tests: Annotated[Floats, Array("targets", 2)]
    endogeneity_tests: Annotated[Floats, Array("targets", 3)]

    @property
    def coef(self) -> Floats:
        return self.instrument_root @ self.reduced_form[:, : len(self.endogenous)]

    @property
    def std_error(self) -> Floats:
        count, root = len(self.endogenous), self.instrument_root
        variances = [np.einsum("ij,ij->i", root @ self.reduced_covariance[j, :, j], root) for j in range(count)]
        with np.errstate(invalid="ignore"):
            return np.sqrt(np.array(variances).reshape(count, len(root)).T)

    @property
    def statistic_name(self) -> str:
        return "effective F" if len(self.endogenous) == 1 else "Sanderson-Windmeijer F"

    @property
    def f(self) -> Floats:
        """Montiel Olea and Pflueger's effective F for one endogenous column; Sanderson and Windmeijer's for several."""
        count = len(self.endogenous)
        slopes = self.reduced_form[:, :count]
        if count == 1:
            with np.errstate(all="ignore"):
                return np.asarray(np.square(slopes).sum(axis=0) / self.reduced_covariance[0, :, 0].trace())
        found, sizes = np.empty(count), np.linalg.norm(slopes, axis=0)
        for j in range(count):  # what is left of one column's first stage, once the others' have explained it
            mix, others = np.zeros(self.reduced_form.shape[1]), np.delete(np.arange(count), j)
            mix[j], mix[others] = (
                1.0,
                -np.linalg.lstsq(slopes[:, others] / sizes[others], slopes[:, j])[0] / sizes[others],
            )
            covariance = self._between(mix, mix)
            found[j] = _wald(self.reduced_form @ mix, covariance) if covariance.any() else np.inf
        return found / (len(slopes) - count + 1)

    @property
    def weak(self) -> bool:
        """Whether any `f` is below 10, or undefined."""
        return not (self.f >= WEAK).all()

    def _between(self, left: Floats, right: Floats) -> Floats:
        """The covariance of two mixtures of the reduced form's columns."""
        return np.asarray(np.einsum("a,aibj,b->ij", left, self.reduced_covariance, right))

    def accepted(self, level: float, target: int, estimate: float, error: float) -> list[tuple[float, float]]:
        """The values of the one endogenous coefficient that Anderson and Rubin's test does not reject."""
        from scipy.linalg import eigvals
        from scipy.special import fdtri

        t_reach(level, 1.0)  # checks the level
        count, (slope, start) = len(self.instruments), np.eye(self.reduced_form.shape[1])[[0, 1 + target]]
        # A value is written as estimate + error * step, and its residual is then start - slope * step.
        start, slope = start - estimate * slope, slope * error
        limit = count * float(fdtri(count, self.reduced_freedom, level))

        def margin(left: Floats, right: Floats) -> Floats:
            return limit * self._between(left, right) - np.outer(self.reduced_form @ left, self.reduced_form @ right)

        def statistic(step: float) -> float:
            mix = start - slope * step
            return _wald(self.reduced_form @ mix, self._between(mix, mix))

        if np.isnan(statistic(0.0)):
            return [(np.nan, np.nan)]
        # The statistic meets the limit where margin(residual, residual), a quadratic in the step, is singular.
        parts = np.array([margin(start, start), margin(start, slope) + margin(slope, start), margin(slope, slope)])
        (constant, linear, square), zero, one = parts / np.abs(parts).max(), np.zeros((count, count)), np.eye(count)
        roots = eigvals(np.block([[zero, one], [-constant, linear]]), np.block([[one, zero], [zero, square]]))
        steps = np.unique(roots.real[np.isfinite(roots) & (np.abs(roots.imag) <= 1e-9 * np.abs(roots))]).tolist()
        reach, found = 2 * max(map(abs, steps), default=0.0) + 1, list[tuple[float, float]]()
        for low, high in pairwise([-np.inf, *steps, np.inf]):
            if statistic((max(low, -reach) + min(high, reach)) / 2) <= limit:
                found.append((found.pop()[0] if found and found[-1][1] == low else low, high))
        return [(estimate + error * low, estimate + error * high) for low, high in found]

    def _columns(self) -> dict[str, Floats]:
        with np.errstate(all="ignore"):
            t = self.coef / self.std_error
        return {"estimate": self.coef, "std_error": self.std_error, "t": t, "p": t_tails(t, self.reduced_freedom)}

    def table(self) -> "pl.DataFrame":
        """A row for each excluded instrument (and endogenous column): estimate, std_error, t and p."""
        return term_table(list(self.instruments), "endogenous", self.endogenous, self._columns())

    def strength_line(self) -> str:
        each = ", ".join(f"{number(f, 4)} for {name}" for name, f in zip(self.endogenous, self.f, strict=True))
        verdict = f" The instruments are weak: below {WEAK:g}, the table's errors and p-values mislead." * self.weak
        return f"First stage: {self.statistic_name} {each}.{verdict}"

    def summary(self) -> Report:
        values = np.array(list(self._columns().values()))
        grids = [
            Grid(
                [name, "estimate", "std error", "t", "p"],
                [[term, *estimate_cells(*values[:, i, j])] for i, term in enumerate(self.instruments)],
            )
            for j, name in enumerate(self.endogenous)
        ]
        return Report([*grids, [self.strength_line()]])

    def check(self, targets: int) -> None:
        """As `Model._check`."""
        shape = len(self.instruments), len(self.endogenous) + targets
        require(self.reduced_form.shape == shape and 0 < len(self.endogenous) <= shape[0], "its first stage differs")


def overidentification_test(stage: FirstStage, target: int, classical: bool) -> SpecificationTest | None:
    statistic, df = stage.overidentification_tests[target].tolist()
    p = float(f_tail(statistic / df, df, np.inf)) if df else np.nan
    return SpecificationTest("Sargan" if classical else "Hansen", statistic, (int(df),), p) if df else None


def endogeneity_test(stage: FirstStage, target: int) -> SpecificationTest | None:
    f, df, freedom = stage.endogeneity_tests[target].tolist()
    return SpecificationTest("Wu-Hausman", f, (int(df), int(freedom)), float(f_tail(f, df, freedom))) if df else None


def first_stage(
    rows: PanelRows, products: Products, stages: TwoStage, names: list[str], excluded: list[str], errors: Errors
) -> FirstStage | None:
    """None if no endogenous column has an estimate. `names` are the regressors', and `excluded` the instruments'.

    With the exogenous columns taken out, all that matters is a mixture of a few basic columns: the whitened excluded
    instruments, and the first stage's residuals for the endogenous columns and the targets.
    """
    first, solution, directions = stages.first, stages.solution, stages.excluded
    estimated = np.flatnonzero(~solution.aliased[stages.endogenous])
    count, width, targets = len(estimated), len(directions), solution.coef.shape[1]
    if not count:
        return None
    if width * (count + 2 * targets) > MAX_REDUCED:
        raise LimitError(
            f"{width:,} instruments for {count:,} endogenous columns and {targets:,} targets are past the limit: "
            f"instruments times (endogenous + 2 targets) may be {MAX_REDUCED:,}. Use fewer."
        )
    kept = np.r_[estimated, len(stages.endogenous) + np.arange(targets)]
    exact = first.rss[kept] <= first.negligible[kept]  # the instruments determine these columns
    reduced, unexplained = (
        first.effects[directions][:, kept],
        stages.unexplained[kept][:, kept] * np.outer(~exact, ~exact),
    )
    gram = np.block([[np.eye(width), np.zeros((width, len(kept)))], [np.zeros((len(kept), width)), unexplained]])
    columns, basic = np.vstack([reduced, np.eye(len(kept))]), np.eye(len(gram))
    x, y = columns[:, :count], columns[:, count:]
    residuals = y - x @ solution.coef[stages.endogenous[estimated]]

    # The test of endogeneity adds the first stage's residuals to least squares.
    plain = _orthonormal(x, gram)
    controls = basic[:, width : width + count]
    controls = _orthonormal(controls - plain @ (plain.T @ gram @ controls), gram)
    added = controls.T @ gram @ y
    left = y - plain @ (plain.T @ gram @ y) - controls @ added

    # Each score is one of the first mixtures times one of the second.
    groups = [
        (basic[:, :width], basic[:, width:]),
        (basic[:, :width], residuals[:, : targets * (width > count)]),
        (controls, left),
    ]
    n, clustered = rows.n, bool(rows.rows.design.clusters)
    freedoms = [
        n - rows.absorbed(clustered) - rank for rank in (first.whitener.rank, solution.whitener.rank + len(added))
    ]
    if isinstance(errors, Classical) or min(freedoms) <= 0:
        divisors = [own if own > 0 else np.nan for own in (freedoms[0], n, freedoms[1])]
        meats = [
            np.kron(by.T @ gram @ by, np.eye(of.shape[1])) / own for (of, by), own in zip(groups, divisors, strict=True)
        ]
    else:
        whitened = products.placed(stages.instruments, first.whitener.root[:, directions])
        misses = products.misses(stages.instruments, stages.explained, first)[:, kept] * ~exact
        meats, freedoms = _robust_meats(rows, errors, np.hstack([whitened, misses]), groups, freedoms)

    overidentified, endogenous = np.zeros((targets, 2)), np.zeros((targets, 3))
    unmatched = np.linalg.qr(reduced[:, :count], "complete")[0][:, count:]  # what no coefficient can account for
    for t in range(targets):
        if width > count:
            meat = meats[1].reshape(targets, width, targets, width)[t, :, t]
            overidentified[t] = (
                _wald(unmatched.T @ reduced[:, count + t], unmatched.T @ meat @ unmatched),
                width - count,
            )
        if size := len(added):
            meat = meats[2].reshape(targets, size, targets, size)[t, :, t]
            endogenous[t] = _wald(added[:, t], meat) / size, size, max(freedoms[1], 0)
    pivots = first.pivots[directions]
    return FirstStage(
        tuple(names[i] for i in stages.endogenous[estimated]),
        tuple(excluded[i - stages.exogenous] for i in pivots),
        first.whitener.root[pivots][:, directions],
        reduced,
        meats[0].reshape(len(kept), width, len(kept), width),
        max(freedoms[0], 0),
        overidentified,
        endogenous,
    )


def _orthonormal(mixtures: Floats, gram: Floats) -> Floats:
    """Mixtures that span the same columns, and are orthonormal."""
    sizes = np.sqrt(np.abs(np.einsum("ij,ij->j", mixtures, gram @ mixtures)))
    mixtures = mixtures[:, sizes > 0] / sizes[sizes > 0]
    spectrum, basis = np.linalg.eigh(mixtures.T @ gram @ mixtures)
    return np.asarray(mixtures @ basis[:, spectrum > _SINGULAR] / np.sqrt(spectrum[spectrum > _SINGULAR]))


def _robust_meats(
    rows: PanelRows, errors: Errors, basic: Floats, groups: list[tuple[Floats, Floats]], freedoms: list[int]
) -> tuple[list[Floats], list[int]]:
    """The covariance of each group's scores, from one pass; and the degrees of freedom of the first and last."""
    errors = HC(1) if errors.needs_leverage else errors  # each of these regressions would have a leverage of its own
    ends = np.cumsum([of.shape[1] * by.shape[1] for of, by in groups]).tolist()
    score = partial(_product_scores, rows.centring.combining(basic), groups)
    sandwich = errors.sandwich(rows.scoring(score, ends[-1], freedoms[0]))
    assert sandwich
    meats = [sandwich.meat[0, start:end, start:end] for start, end in pairwise([0, *ends])]
    grouped = isinstance(errors, Clustered | DriscollKraay)
    if grouped or errors == HC(1):  # these were scaled for the first stage, and Hansen's statistic takes no scaling
        scale = (rows.n - 1) * (1 + 1 / sandwich.freedom) if grouped else rows.n
        meats[1:] = meats[1] * freedoms[0] / scale, meats[2] * freedoms[0] / freedoms[1]
    return meats, [sandwich.freedom] * 2 if grouped else freedoms


def _product_scores(combine: Combiner, groups: list[tuple[Floats, Floats]], block: Block, codes: list[Codes]) -> Scores:
    basic = weighted(combine(block, codes), block).T
    scores = [((by.T @ basic)[:, None] * (of.T @ basic)).reshape(-1, block.length) for of, by in groups]
    return Scores(WhitenedRows(np.concatenate(scores).T), np.ones((1, block.length)))
