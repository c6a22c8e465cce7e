"""`lw.glm`."""

import math
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, Unpack

import numpy as np

from leastwise.dataset.cache import cached
from leastwise.dataset.dataset import Dataset
from leastwise.dataset.prepare import prepare
from leastwise.design.design import Role
from leastwise.errors import DataError, OptionError, SeparationError, choose, listing
from leastwise.inference.estimates import Estimates
from leastwise.inference.heteroskedastic import HC
from leastwise.inference.kinds import choose_errors
from leastwise.inference.loss_scores import loss_estimates
from leastwise.inference.sandwich import Errors
from leastwise.models.glm.absorbed import fit_with_effects
from leastwise.models.glm.last_pass import LastPass, default_errors, error_scale, family_fields
from leastwise.models.glm.result import GeneralisedLinear
from leastwise.models.glm.targets import check_targets, checked_targets, two_classes
from leastwise.models.glm.theta import settle_theta
from leastwise.models.likelihood import RIDGE, LikelihoodOptions, Posed, Tuning, posed, refuse_robust, result_fields
from leastwise.numerics.extended import Floats
from leastwise.solvers.deviance import Deviance
from leastwise.solvers.families import FAMILIES, Binomial, Family, NegativeBinomial, Tweedie
from leastwise.solvers.links import LINKS, Link
from leastwise.solvers.maximum import Maximum, maximise
from leastwise.solvers.newton import Ending, minimum
from leastwise.solvers.penalty import Alpha
from leastwise.solvers.separation import describe_culprits
from leastwise.sources.inputs import Data, Values

_NEAR, _NEAR_IN_EVERY_ROW = 1e-4, 8e-4  # a step after which one more is enough: its root mean square, and its most
_DOUBT = "Some means may lie at an end of their range, or an offset may lack its log()"
_THETA_ROUNDS, _TUNED_THETA_ROUNDS = 50, 3
_MOSTLY_UPDATED = 30.0  # a Hessian cost at which BFGS updates nearly always take the place of a new one


def glm(
    data: Data,
    target: Values,
    family: str = "gaussian",
    link: str | None = None,
    *,
    power: float | None = None,
    theta: float | None = None,
    alpha: Alpha = 0,
    l1_ratio: float = 0,
    **options: Unpack[LikelihoodOptions],
) -> GeneralisedLinear:
    """A generalised linear model: for counts, rates, shares and costs.

    Args:
        family: "gaussian", "binomial", "poisson", "negative-binomial", "gamma" or "tweedie".
        link: By default identity for gaussian, logit for binomial, and log for the others.
        power: For tweedie: the variance grows as this power of the mean. By default 1.5.
        theta: For negative-binomial: the variance is mean + mean² / theta. By default it is estimated.
        alpha: A penalty on half the mean deviance: a number, "cv", or a list to choose from. By default there is none.
        l1_ratio: The penalty's kind, from 0 (ridge) to 1 (lasso).

    The other arguments are those of `lw.fit` and, under a penalty, of `lw.elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> claims = {"n": [2, 2, 8, 16], "years": [1, 3, 3, 5], "young": [0, 0, 1, 1]}
        >>> lw.glm(claims, "n ~ young + offset(log(years))", family="poisson").ratio.round(6).tolist()
        [1.0, 3.0]
    """
    chosen, linked = _family(family, power, theta), None if link is None else choose("link", link, LINKS)
    if linked and linked not in chosen.links:
        raise OptionError(f"The {chosen.name} family has no {linked} link. Choose from {listing(chosen.links)}.")
    tuning, rest = Tuning.of(alpha, l1_ratio, options)
    errors, roles, robust, rest = choose_errors(rest)
    refuse_robust(robust * tuning.penalised)
    rows = prepare(
        data,
        target,
        **rest,
        roles=roles | {Role.FOLD_GROUP: tuning.groups},
        targets="either" if isinstance(chosen, Binomial) else "numbers",
        penalised=tuning.penalised,
        offsets="linked",
        takes=(Role.ABSORBED,),
    )
    asked = errors if robust or options.get("errors") else None
    return fit_family(rows, chosen, LINKS[linked or chosen.links[0]], tuning, asked)


def _family(name: str, power: Any, theta: Any) -> Family:
    spelt = name.replace("_", "-").replace(" ", "-") if isinstance(name, str) else name
    kind = FAMILIES[choose("family", spelt, FAMILIES)]
    for option, value, owner in (("power", power, Tweedie), ("theta", theta, NegativeBinomial)):
        if value is not None and kind is not owner:
            raise OptionError(f'{option} applies only to family="{owner.name}". Leave it out.')
    if power is not None and not (isinstance(power, Real) and 1 <= float(power) < math.inf):
        raise OptionError(f"power={power!r} must be a number from 1. Between 1 and 2, the target may be zero.")
    if theta is not None and not (isinstance(theta, Real) and 0 < float(theta) < math.inf):
        raise OptionError(f"theta={theta!r} must be a number above 0, or None to estimate it.")
    return Tweedie(float(power)) if power else NegativeBinomial(float(theta)) if theta else kind()


def fit_family(
    dataset: Dataset, family: Family, link: Link, tuning: Tuning, errors: Errors | None
) -> GeneralisedLinear:
    """Without `errors`, they are the family's default."""
    check_targets(dataset.design, family)
    change = partial(checked_targets, dataset.design, family)

    def loss_of(rows: Dataset) -> Deviance:
        return Deviance.of(rows, family, link, two_classes(rows))

    if dataset.design.formula.absorbed:
        if tuning.penalised:
            raise OptionError(
                "A penalty does not go with fixed effects. Write the factor as + C(g), or leave out alpha."
            )
        with cached(dataset, change) as rows:
            return fit_with_effects(rows, loss_of, errors)
    with posed(dataset, tuning, loss_of, change) as problem:
        return _penalised(problem) if tuning.penalised else _unpenalised(problem, errors)


def _estimates_theta(problem: Posed[Deviance]) -> bool:
    return problem.setup.loss.family == NegativeBinomial()


def _checked(maximum: Maximum[Deviance]) -> Maximum[Deviance]:
    if not math.isfinite(maximum.outcome.value.loss):
        raise DataError(
            f"No start gives every row a mean in the range of the {maximum.setup.loss.family.name} family. Keep the "
            "intercept, check that any offset is on the link's scale, as in offset(log(years)), or use a log link."
        )
    return maximum


def _maximum(problem: Posed[Deviance], **options: Any) -> Maximum[Deviance]:
    """Options are the `Settings` of Newton's method."""
    setup = problem.setup
    options["exact_end"] = False
    if not setup.loss.is_convex:  # with the expected curvature alone, the steps may swing to and fro for long
        options["hessian_cost"] = _MOSTLY_UPDATED

    def refit(last: Maximum[Deviance]) -> Maximum[Deviance]:
        outcome = last.setup.search(last.outcome.theta, **options)
        return last._replace(outcome=outcome._replace(iterations=outcome.iterations + last.outcome.iterations))

    maximum, settled = _checked(maximise(setup, **options)), True
    if _estimates_theta(problem):
        maximum, settled = settle_theta(maximum, refit, _THETA_ROUNDS)
    if maximum.outcome.ending is Ending.SEPARATED:
        first, second = setup.loss.outcome_names
        raise SeparationError(
            f"The rows with {first} are separated from those with {second} by {describe_culprits(maximum, setup)}, so "
            f"the likelihood has no maximum and the coefficients would be infinite. Drop a term, or use {RIDGE}."
        )
    return maximum if settled else maximum._replace(outcome=maximum.outcome._replace(ending=Ending.UNFINISHED))


def _with_last_pass(problem: Posed[Deviance], matrices: int) -> tuple[Maximum[Deviance], LastPass]:
    """The search stops early, and the last pass's own gradient and Hessian give the last step.

    That is too early if a few rows are still moving, as those of a rare level may be. The search is then done in full.
    """
    if problem.setup.loss.is_convex and not _estimates_theta(problem):
        final = LastPass.of(maximum := _maximum(problem, tolerance=_NEAR), matrices)
        if maximum.outcome.ending is Ending.CONVERGED and final.last_move < _NEAR_IN_EVERY_ROW:
            theta, live = maximum.outcome.theta.copy(), maximum.setup.live
            assert final.information is not None
            theta[0, live] += minimum(final.information, final.negative_gradient[live], theta[0, live], 1.0, None)[0]
            return maximum._replace(outcome=maximum.outcome._replace(theta=theta)), final
    return (maximum := _maximum(problem, tolerance=1e-8)), LastPass.of(maximum, matrices)


def _unpenalised(problem: Posed[Deviance], asked: Errors | None) -> GeneralisedLinear:
    rows, rank = problem.setup.rows, problem.rank
    errors = asked or default_errors(rows, problem.setup.loss, rank)
    maximum, final = _with_last_pass(problem, 1 + (errors in (HC(0), HC(1))))
    setup, outcome, _ = maximum

    def estimate(coef: Floats) -> Estimates:
        value = outcome.value._replace(hessian=final.information)
        at = Maximum(replace(setup, objective=final.objective), outcome._replace(value=value))
        variance, freedom = error_scale(setup.loss.family, final.closeness, rank)
        return loss_estimates(at, rows.layout.names, coef, errors, rank, variance, freedom, final.products)

    return GeneralisedLinear(
        **result_fields(maximum, problem.solution, estimate, RIDGE, _DOUBT),
        **family_fields(rows, setup.loss, final.closeness, rank, _estimates_theta(problem)),
        shrinkage=None,
    )


def _penalised(problem: Posed[Deviance]) -> GeneralisedLinear:
    fits = problem.shrink()

    def refit(last: Maximum[Deviance]) -> Maximum[Deviance]:
        nonlocal fits
        fits = problem._replace(setup=last.setup).shrink()
        return last._replace(outcome=fits.outcome)

    maximum = _checked(Maximum(problem.setup, fits.outcome))
    if _estimates_theta(problem):
        maximum = settle_theta(maximum, refit, _TUNED_THETA_ROUNDS if problem.tuning.tuned else _THETA_ROUNDS)[0]
    setup, nonzero = maximum.setup, int(np.count_nonzero(fits.outcome.theta))
    return GeneralisedLinear(
        **result_fields(maximum, None, None, RIDGE, _DOUBT),
        **family_fields(setup.rows, setup.loss, LastPass.of(maximum, 0).closeness, nonzero, _estimates_theta(problem)),
        shrinkage=problem.shrinkage(fits, 2.0),
    )
