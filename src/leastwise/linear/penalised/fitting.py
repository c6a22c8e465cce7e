"""`lw.ridge`, `lw.lasso` and `lw.elastic_net`."""

from typing import Any, TypedDict, Unpack

import numpy as np

from leastwise.data.design import Design
from leastwise.data.folds import Folds
from leastwise.data.layout import Layout
from leastwise.data.source import Source
from leastwise.errors import ConvergenceWarning, OptionError, choose, warn
from leastwise.linear.losses import warn_of_loss
from leastwise.linear.penalised.penalty import Penalty, checked_alphas, checked_ratio, factors_for
from leastwise.linear.penalised.problem import Squares
from leastwise.linear.penalised.reading import read_study
from leastwise.linear.penalised.result import Path, PenalisedFit
from leastwise.linear.penalised.study import MomentStudy, Study
from leastwise.linear.penalised.tuning import RULES
from leastwise.linear.prediction import Rule
from leastwise.numerics.extended import Floats


class Options(TypedDict, total=False):
    intercept: bool
    weights: Any
    counts: Any
    penalty_factors: Any
    nonnegative: bool
    rule: str
    groups: Any
    forward: bool
    seed: int
    missing: str
    client: Any


def ridge(
    data: Any,
    target: Any = None,
    alpha: Any = "cv",
    standardize: bool = True,
    folds: int | str = 10,
    **options: Unpack[Options],
) -> PenalisedFit:
    """Least squares with the penalty alpha |b|²/2. The arguments are those of `elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> lw.ridge([1, 2, 3, 4], [3, 5, 6, 10], alpha=1).coef.round(6).tolist()
        [3.25, 1.1]
    """
    return elastic_net(data, target, alpha, standardize, folds, l1_ratio=0, **options)


def lasso(
    data: Any,
    target: Any = None,
    alpha: Any = "cv",
    standardize: bool = True,
    folds: int = 10,
    **options: Unpack[Options],
) -> PenalisedFit:
    """Least squares with the penalty alpha |b|₁, which sets coefficients to zero. See `elastic_net`.

    Example:
        >>> import leastwise as lw
        >>> lw.lasso([1, 2, 3, 4], [3, 5, 6, 10], alpha=3).coef.tolist()
        [6.0, 0.0]
    """
    return elastic_net(data, target, alpha, standardize, folds, l1_ratio=1, **options)


def elastic_net(
    data: Any,
    target: Any = None,
    alpha: Any = "cv",
    standardize: bool = True,
    folds: int | str = 10,
    *,
    l1_ratio: float = 0.5,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    penalty_factors: Any = None,
    nonnegative: bool = False,
    rule: str = "min",
    groups: Any = None,
    forward: bool = False,
    seed: int = 0,
    missing: str = "drop",
    client: Any = None,
) -> PenalisedFit:
    """Minimise RSS/2n + alpha (l1_ratio |b|₁ + (1 - l1_ratio) |b|²/2). The intercept is never penalised.

    `data`, `target`, `intercept`, `weights`, `counts`, `missing` and `client` are as in `lw.fit`.

    Args:
        alpha: A number; "cv" to choose among 100 by cross-validation; or a list to choose from.
        standardize: Penalise each coefficient times its column's standard deviation.
        folds: How many or, for ridge, "loo" to leave out one row at a time.
        l1_ratio: From 0, which is ridge, to 1, which is the lasso.
        penalty_factors: Multiples of the penalty, as a mapping from terms. Zero leaves a term unpenalised.
        nonnegative: Hold every coefficient but the intercept at or above zero.
        rule: "min" takes the least held-out error, and "1se" the largest alpha within a standard error of that.
        groups: A column or array. Rows that share its value share a fold.
        forward: For time series: score each stretch of rows by a fit to the rows before it.
        seed: Of the folds.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.elastic_net("examples/penguins.csv", "body_mass_g ~ .", rule="1se")
        >>> fit.cv.columns, round(fit.r2, 1)
        (['alpha', 'mse', 'std_error', 'nonzero'], 0.9)
    """
    alphas, l1_ratio, rule = checked_alphas(alpha), checked_ratio(l1_ratio), choose("rule", rule, RULES)
    tuned = alphas is None or len(alphas) > 1
    one_out = isinstance(folds, str) and folds.lower() == "loo"
    if one_out and (l1_ratio or nonnegative or groups is not None or forward):
        raise OptionError('folds="loo" is for plain ridge, which has a closed form. Give a number of folds.')
    Folds.check(2 if one_out else folds, seed, groups is not None, forward)
    again = 'folds="loo"' if one_out else "groups" if groups is not None else "Forward chaining" * forward

    def plan(source: Source, design: Design) -> Folds | None:
        if tuned:
            Folds.require_rows(source)
        return Folds.plan(source, design, int(folds), seed, forward) if tuned and not one_out else None

    scales = {"weights": weights, "counts": counts, "cluster": groups}
    options = {"intercept": intercept, "missing": missing, "client": client, "second_pass": again * tuned}
    study, source = read_study(data, target, scales, options, plan, one_out)
    if study.dropped.rows:
        warn_of_loss(study.design, study.dropped, study.n, study.target_mean)

    penalty = Penalty(l1_ratio, _factors(study, penalty_factors), bool(standardize), bool(nonnegative))
    return solved(study, penalty, alphas, rule, notes=tuple(source.notes), inputs=tuple(source.paths))


def _factors(study: Study, given: Any) -> Floats:
    shape = study.shape
    if isinstance(shape, Layout):
        return factors_for(given, len(shape.keys) - shape.design.formula.intercept, lambda: shape)
    return factors_for(given, shape.width, shape.layout)


def solved(study: Study, penalty: Penalty, given: Floats | None, rule: str, **fields: Any) -> PenalisedFit:
    whole, width, shape = study.whole, len(penalty.factors), study.shape
    targets = range(len(whole.means) - width)
    if given is None:
        alphas = np.array([penalty.alphas(whole.variances[:width], whole.pull(t, penalty), study.n) for t in targets])
    else:
        alphas = np.array(np.broadcast_to(given, (len(targets), given.shape[-1])))
    curve, converged = study.curve(alphas, penalty) if alphas.shape[1] > 1 else (None, True)
    chosen = curve.chosen(rule) if curve else [0 for _ in targets]

    exact = study.ridge if penalty.is_ridge and isinstance(study, MomentStudy) else None
    if curve or not exact:
        paths, met = zip(*(whole.path(target, alphas[target], penalty) for target in targets), strict=True)
        slopes = np.stack(paths) if len(paths) > 1 else paths[0][None]  # a wide path is too large to copy lightly
        converged &= all(met)
    else:
        slopes = np.empty((len(targets), 1, width))
    if exact:
        best = alphas[targets, chosen]
        for alpha in set(best.tolist()):  # targets with one alpha share a solve
            (own,) = (best == alpha).nonzero()
            slopes[own, np.array(chosen)[own]] = exact(own, alpha, penalty)
    if not converged:
        warn(
            "The optimality conditions were not met: the columns are nearly dependent. Use a larger alpha.",
            ConvergenceWarning,
        )

    final = slopes[targets, chosen]
    matrix, shift = final.T, whole.means[:width]
    if shape.design.formula.intercept if isinstance(shape, Layout) else shape.intercept:
        matrix, shift = np.concatenate([whole.means[None, width:], matrix]), np.concatenate([[0.0], shift])
    if isinstance(whole, Squares):
        errors = whole.errors(np.arange(len(targets)), final, whole.means)
    else:
        errors = np.concatenate([whole.errors(t, final[t : t + 1], whole.means) for t in targets])
    entered = np.flatnonzero(slopes.any(axis=(0, 1)))
    return PenalisedFit(
        shape=shape,
        rule=Rule.about(shift, matrix, shape if isinstance(shape, Layout) else None),
        n=study.n,
        dropped=study.dropped,
        l1_ratio=penalty.l1_ratio,
        standardize=penalty.standardize,
        nonnegative=penalty.nonnegative,
        tried=Path(
            alphas, entered, slopes if len(entered) == width else slopes[..., entered], np.array(chosen), curve, rule
        ),
        scales=np.sqrt(whole.variances),
        training_errors=errors,
        converged=bool(converged),
        **fields,
    )
