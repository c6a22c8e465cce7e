"""The last pass of a generalised linear model: its information, its robust scores, and how well it fits."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.sandwich import Classical, Errors
from leastwise.models.glm.targets import trials_of
from leastwise.numerics.extended import Floats
from leastwise.solvers.deviance import Deviance, RowTerms, scores_of, total, weighted_sums
from leastwise.solvers.families import Binomial, Family, FitTotals, Gaussian, NegativeBinomial, Poisson, Tweedie
from leastwise.solvers.loss import Objective, Point
from leastwise.solvers.maximum import Maximum
from leastwise.solvers.whitened import Summaries


class Closeness(NamedTuple):
    """Totals that say how near the means are to the targets."""

    deviance: float
    pearson: float
    saturated: float  # see `Family.saturated`
    weight: float
    trials: float  # with counts; one for each observation, unless the target is cbind(successes, failures)
    n: float

    @staticmethod
    def of(loss: Deviance, block: Block, terms: RowTerms) -> "Closeness":
        """`terms` have the expected curvature."""
        y, weights, trials = loss.target(block), block.scale, trials_of(loss.design, block)
        ones = np.ones(len(y))
        with np.errstate(all="ignore"):
            pearson = np.where(terms.curvature > 0, terms.slope * (terms.slope / terms.curvature), 0.0)
        weighted = (total(weights, own) for own in (2 * terms.loss, pearson, loss.family.saturated(y, trials), ones))
        n = total(block.counts, ones)
        return Closeness._make([*weighted, n if isinstance(trials, float) else total(block.counts, trials), n])

    def __add__(self, other: "Closeness") -> "Closeness":  # type: ignore[override]
        return Closeness._make(ours + theirs for ours, theirs in zip(self, other, strict=True))

    @property
    def mean_weight(self) -> float:
        return self.weight / self.trials


class LastPass(NamedTuple):
    """Matrices are by the objective's parameters."""

    objective: Objective[Deviance]  # with the expected curvature
    closeness: Closeness
    last_move: float  # the most that the search's last step changed any row's score, in the loss's units
    negative_gradient: Floats
    information: Floats | None  # the expected Hessian, of the live parameters
    products: Floats | None = None  # the sum of those of the rows' scores

    @staticmethod
    def of(maximum: Maximum[Deviance], matrices: int) -> "LastPass":
        """`matrices` is how many are wanted of the information and the products."""
        (setup, outcome, _), objective = maximum, maximum.setup.objective
        if not setup.loss.is_canonical:
            objective = objective.with_loss(expected=True)
        points, known = (Point(outcome.theta), Point(outcome.step)), setup.known_hessian() if matrices == 1 else None
        matrices -= known is not None
        closeness, moves, sums = setup.rows.reduce(partial(_block_sums, objective, points, matrices))
        values = [
            objective.value(
                sums._replace(hessian=sums.hessian[k : k + 1], sparse_hessian=sums.sparse_hessian[k : k + 1])
            )
            for k in range(max(matrices, 1))
        ]
        hessians = [value.hessian for value in values if value.hessian is not None]
        information = hessians.pop(0)[setup.live][:, setup.live] if hessians else known
        return LastPass(
            objective,
            closeness,
            max(moves) / setup.loss.units.score,
            values[0].negative_gradient,
            information,
            *hessians,
        )


def _block_sums(objective: Objective[Deviance], points: tuple[Point, Point], matrices: int, block: Block) -> Summaries:
    seen, weights = objective.seen(block), block.scale
    sweeps = [objective.sweep(point, block, seen) for point in points]
    scores, moves = scores_of(*sweeps).T.copy()
    terms = objective.loss.terms(block, scores)
    squares = terms.slope**2 if block.weights is None else terms.slope**2 * block.weights
    by = np.array([terms.slope, terms.curvature, squares][: 1 + matrices])
    sums = weighted_sums(sweeps[0], by if weights is None else by * weights, np.zeros(5))
    return Summaries([Closeness.of(objective.loss, block, terms), [float(np.abs(moves).max())], sums])


def default_errors(rows: Dataset, loss: Deviance, rank: int) -> Errors:
    """Robust where the model's own variance cannot be trusted, and no dispersion is estimated in its place."""
    family, design = loss.family, rows.design
    robust = isinstance(family, Poisson) or (design.weights is not None and not family.dispersed)
    if isinstance(family, Binomial) and len(design.formula.targets) == 1:
        robust = robust or rows.reduce(partial(_has_fractions, loss), max)
    return HC(1) if robust and rows.census.n > rank else Classical()  # a saturated fit has no residuals to go by


def _has_fractions(loss: Deviance, block: Block) -> bool:
    return bool((loss.target(block) % 1).any())


def error_scale(family: Family, closeness: Closeness, rank: int) -> tuple[float, float]:
    """What classical errors multiply the inverse information by, and their degrees of freedom."""
    if family.dispersed:
        return closeness.pearson / (closeness.n - rank or math.nan), closeness.n - rank
    return closeness.mean_weight, math.inf


def family_fields(
    rows: Dataset, loss: Deviance, closeness: Closeness, rank: int, estimates_theta: bool
) -> dict[str, Any]:
    """Those of a `GeneralisedLinear` that describe its family, and how well it fits."""
    family, deviance, n = loss.family, max(closeness.deviance, 0.0), int(closeness.n)
    pearson = closeness.pearson / (n - rank) if n > rank else math.nan
    log_weight = rows.reduce(_log_weight) if isinstance(family, Gaussian) else 0.0
    with np.errstate(divide="ignore"):
        loglik = family.loglik(FitTotals(deviance, closeness.saturated, closeness.weight, n, log_weight))
    null = Deviance.of(rows, family, loss.link) if estimates_theta else loss  # its intercept depends on theta
    return {
        "loglik": loglik,
        "family": family.name,
        "link": loss.link.name,
        "power": family.power if isinstance(family, Tweedie) else None,
        "theta": family.theta if isinstance(family, NegativeBinomial) else None,
        "estimates_theta": estimates_theta,
        "labels": loss.classes,
        "deviance": deviance,
        "null_deviance": null.null_deviance(rows),
        "dispersion": pearson if family.dispersed else pearson / closeness.mean_weight,
    }


def _log_weight(block: Block) -> float:
    return 0.0 if block.weights is None else total(block.counts, np.log(block.weights))
