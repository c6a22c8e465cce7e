"""`lw.linear_classifier`: least squares on the classes' indicators, from one pass."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from leastwise.classify.labels import check_count, classes_of
from leastwise.classify.model import Signature
from leastwise.classify.scoring import LinearClassifier
from leastwise.data.accumulate import accumulate, extended_at_once
from leastwise.data.binding import bind
from leastwise.data.blocks import Crowded, Dropped
from leastwise.data.design import Design
from leastwise.data.folds import Folds, accumulate_folds
from leastwise.data.formula import Factor
from leastwise.data.layout import Layout, numeric_layout
from leastwise.data.learning import learn
from leastwise.data.levels import levels_in
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.errors import FormulaError, LimitError, PrecisionWarning, warn
from leastwise.linear.estimate import lay_out
from leastwise.linear.losses import warn_of_loss
from leastwise.linear.penalised.penalty import Penalty, checked_alphas
from leastwise.linear.penalised.problem import Squares, exact_ridge
from leastwise.linear.penalised.study import MomentStudy
from leastwise.linear.prediction import Rule
from leastwise.linear.solve import ENOUGH_DIGITS, Solution, solve
from leastwise.numerics.extended import ROUNDING, Floats, add


def linear_classifier(
    data: Any,
    target: Any = None,
    intercept: bool = True,
    weights: Any = None,
    counts: Any = None,
    *,
    alpha: Any = 0,
    standardize: bool = True,
    folds: int = 10,
    seed: int = 0,
    positive: Any = None,
    missing: str = "drop",
    client: Any = None,
) -> LinearClassifier:
    """Regress labels of ±1 and take the sign, with sign(0) = +1; for more classes, one-hot labels and the largest.

    `data`, `target`, `intercept`, `weights`, `counts`, `missing` and `client` are as in `lw.fit`.

    Args:
        alpha: A ridge penalty; "cv", or a list, to choose it by held-out squared error. It, `standardize`, `folds`
            and `seed` are as in `lw.ridge`.
        positive: Which of two classes is +1; by default the second in order.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.linear_classifier([1, 2, 4, 5], ["no", "no", "yes", "yes"])
        >>> fit.coef.round(6).tolist(), fit.predict([2.9, 3]).tolist()
        ([-1.8, 0.6], ['no', 'yes'])
    """
    alphas = checked_alphas(alpha)
    tuned = alphas is None or len(alphas) > 1
    Folds.check(folds, seed, False, False)
    source, design = bind(
        data,
        target,
        intercept=intercept,
        weights=weights,
        counts=counts,
        missing=missing,
        client=client,
        penalised=alphas is None or bool(alphas.any()),
        labelled=True,
    )
    if tuned:
        Folds.require_rows(source)
    design = learn(source, design)
    plan = Folds.plan(source, design, folds, seed, False) if tuned else None
    reader = _indicators(design)
    counted, parts, dropped = reader.read(source, plan)
    labels = classes_of(design, levels_in(reader.counting, counted.keys, baselines=False)[reader.factor], positive)
    fitted = reader.fitted(labels)
    scatter = reader.as_targets(counted, labels, fitted)
    shape = lay_out(fitted, scatter, source, dropped.rows)
    warn_of_loss(design, dropped, scatter.n)

    chosen, tuning, diagonal = 0.0, "", None
    if design.penalised:
        whole = Squares.of(scatter, shape)
        penalty, variances = Penalty(0.0, np.ones(whole.width), bool(standardize)), whole.variances[: whole.width]
        alphas = penalty.alphas(variances, whole.cross(0), scatter.n) if alphas is None else alphas
        chosen = float(alphas[0])
        if len(alphas) > 1:
            held = [reader.as_targets(part, labels, fitted) for part in parts]
            study = MomentStudy(source, shape, scatter, whole, dropped, plan, held)
            curve, _ = study.curve(np.tile(alphas, (len(labels), 1)), penalty)
            chosen, tuning = float(alphas[curve.error.sum(axis=0).argmin()]), curve.method
        diagonal = chosen * penalty.costs(variances).l2

    def solved(scatter: Scatter) -> Solution:
        return solve(scatter, shape) if diagonal is None else exact_ridge(scatter, shape, diagonal)

    solution = solved(scatter)
    if solution.digits < ENOUGH_DIGITS and not scatter.extended:
        scatter = reader.as_targets(accumulate(source, reader.counting, True)[0], labels, fitted)
        solution = solved(scatter)
    if solution.digits < ENOUGH_DIGITS and solution.conditioning > 10**-ENOUGH_DIGITS:
        warn(
            f"The arithmetic assures only {solution.digits:g} digits: the columns are nearly dependent. "
            "Centre or drop columns, or use a larger alpha.",
            PrecisionWarning,
        )

    rule, aliased = _rule(solution, design.penalised), solution.aliased & (not design.penalised)
    means = np.append(scatter.means(), 0.0)
    shares = means[len(scatter.shift) - len(labels) : len(scatter.shift)]
    mean_scores = (means[scatter.positions(shape.keys)] - rule.shift) @ rule.matrix
    return LinearClassifier(
        shape=Layout(design, shape.levels) if shape.levels else numeric_layout(design),
        rule=rule,
        n=scatter.n,
        dropped=dropped,
        notes=tuple(source.notes),
        inputs=tuple(path.absolute() for path in source.paths),
        labels=labels,
        signature=Signature(scatter.rows, shares * scatter.weight, mean_scores),
        alpha=chosen,
        standardize=bool(standardize),
        tuning=tuning,
        unused=np.flatnonzero(aliased),
        slack=_slack(solution, design.formula.intercept, scatter.n),
    )


@dataclass
class _Indicators:
    """The class is read as one more categorical term, since its levels are not known beforehand."""

    design: Design
    designs: dict[tuple[str, ...], Design] = field(default_factory=dict)  # the last that `fitted` gave

    @cached_property
    def factor(self) -> Factor:
        return replace(self.design.formula.targets[0], categorical=True)

    @cached_property
    def counting(self) -> Design:
        formula = self.design.formula
        formula = replace(formula, targets=(), terms=tuple(dict.fromkeys([*formula.terms, (self.factor,)])))
        # A row without its cluster is always dropped, where one without a level might be kept.
        return replace(self.design, formula=formula, labelled=False, clusters=(self.factor,) * self.design.keep_missing)

    def read(self, source: Source, folds: Folds | None) -> tuple[Scatter, list[Scatter], Dropped]:
        if hasattr(source, "moments") and all(f.node != self.factor.node for f in source.moments.design.categorical):
            spelled = self.factor.text if self.factor.declared else f"C({self.factor.text})"
            raise FormulaError(
                f"These moments do not hold the classes of {self.factor.name!r}. "
                f"Make them with the classes among the terms, as in '~ x + {spelled}'."
            )
        extended = extended_at_once(source, self.design)
        try:
            if folds:
                return accumulate_folds(source, self.counting, folds, extended)
            scatter, dropped = accumulate(source, self.counting, extended)
        except LimitError as error:
            if isinstance(error.__context__, Crowded):
                check_count(self.factor, range(error.__context__.levels[self.factor]))
            raise
        return scatter, [], dropped

    def fitted(self, labels: tuple[str, ...]) -> Design:
        """The design with a target for each class."""
        if (design := self.designs.get(labels)) is None:
            targets = tuple(replace(self.factor, text=f"{self.factor.text}[{label}]") for label in labels)
            design = replace(self.design, formula=replace(self.design.formula, targets=targets), labelled=False)
            self.designs = {labels: design}
        return design

    def as_targets(self, scatter: Scatter, labels: tuple[str, ...], fitted: Design) -> Scatter:
        classes = dict.fromkeys(self.counting.key((self.factor,), (label,)) for label in labels)
        others = [key for key in scatter.sparse_keys if key not in classes]
        moved = scatter.select([*self.counting.dense_keys, *classes], others)
        return replace(moved, keys=(*fitted.dense_keys, *others))


_indicators = lru_cache(maxsize=32)(_Indicators)  # a loop of small fits shares the designs


def _rule(solution: Solution, penalised: bool) -> Rule:
    rule = Rule.of(solution)
    if rule.matrix.shape[1] == 2:  # ±1 is the second indicator less the first
        high, low = solution.centred
        rule = rule._replace(matrix=add(high[:, 1:], low[:, 1:], -high[:, :1], -low[:, :1])[0])
    return rule._replace(probe=None) if penalised else rule


def _slack(solution: Solution, intercept: bool, n: int) -> Floats:
    """How far rounding may have moved a score, for each unit of each shifted column."""
    sizes = np.abs(solution.centred[0]).sum(axis=1)
    errors = np.nan_to_num(solution.unit_errors) * np.sqrt(solution.rss.max() / n)
    error = 4 * 10 ** -max(solution.digits, ENOUGH_DIGITS)
    slack = error * (sizes + errors)
    if intercept:  # an input far from zero is itself rounded
        slack[0] = error * sizes[0] + 2 * ROUNDING * sizes @ np.abs(solution.shift)
    return slack
