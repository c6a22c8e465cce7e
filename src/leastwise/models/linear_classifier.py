"""`lw.linear_classifier`: least squares on the classes' indicators, from one pass."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any

import numpy as np

from leastwise.dataset.dataset import ENOUGH_DIGITS, Dataset, Summed
from leastwise.dataset.prepare import Arguments, bind, dataset_of
from leastwise.design.blocks import Block
from leastwise.design.classes import classes_of
from leastwise.design.design import Design, Role
from leastwise.design.folds import Folds
from leastwise.design.formula import Factor
from leastwise.design.layout import Layout, numeric_layout
from leastwise.design.levels import levels_in
from leastwise.design.new_rows import for_rows
from leastwise.design.whole_columns import learn
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.display.text import shortened
from leastwise.errors import FormulaError, PrecisionWarning, warn
from leastwise.moments.scatter import Scatter
from leastwise.moments.source import MomentsSource
from leastwise.numerics.extended import ROUNDING, Floats, Indices, add
from leastwise.numerics.packing import Columns
from leastwise.numerics.product import product
from leastwise.results.classifier import Classifier, Signature
from leastwise.results.penalty_path import penalty_note
from leastwise.results.prediction import Finish, squeezed
from leastwise.results.summary import aliased_lines, more_lines, term_rows
from leastwise.solvers.copies import split_with_copies
from leastwise.solvers.cross_validation import cross_validate, squared_errors
from leastwise.solvers.least_squares import Solution, solve
from leastwise.solvers.penalised import gram_splits
from leastwise.solvers.penalty import Alpha, Penalty, checked_alphas
from leastwise.solvers.problems import GramProblem, exact_ridge
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Values
from leastwise.sources.source import Source
from leastwise.store.archive import require
from leastwise.store.fields import Array, Places

_WIDEST_TIE = 1e-6  # scores are on the scale of the labels, so a larger gap is never taken for rounding


_MOST_CLASSES = 5


@dataclass(frozen=True, eq=False, repr=False)
class LinearClassifier(Classifier):
    """A least-squares classifier. With two classes `coef` is a vector; with more it has a column for every class.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.linear_classifier([1, 2, 4, 5], [0, 0, 1, 1])
        >>> fit.decision_function([3, 4]).round(6).tolist()
        [0.0, 0.6]
    """

    alpha: float
    standardize: bool
    tuning: str  # how alpha was chosen, if it was not given
    unused: Annotated[Indices, Places(None, "terms")]  # the aliased terms
    slack: Annotated[Floats, Array("terms")]  # what rounding may add to a score, for each unit of each shifted column

    kind = "linear-classifier"
    method = "Least-squares classifier"
    reported = "aliased alpha standardize"
    probabilistic = False

    @property
    def aliased(self) -> list[str]:
        return [self.layout.names[i] for i in self.unused]

    @property
    def coef(self) -> Any:
        """NaN where aliased."""
        coef = self.rule.unshifted(self.intercept)
        coef[self.unused] = np.nan
        return squeezed(coef)

    def finisher(self) -> Finish:
        return partial(_settled, for_rows(self.layout, False), self.rule.shift, self.slack)

    def decision_function(self, new: Data) -> Floats:
        """The fitted ±1 label of each row or, with more than two classes, its fitted indicator of each."""
        scores = self._strengths(new)
        return scores[:, 1].copy() if len(self.labels) == 2 else scores

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        layout = self.layout
        coef = self.coef.reshape(layout.size, -1)[:, : None if full else _MOST_CLASSES]

        def row(i: int) -> list[str]:
            return [layout.names[i], *("aliased" if np.isnan(value) else number(value) for value in coef[i])]

        classes = [label if full else shortened(label, 12) for label in self.labels[: coef.shape[1]]]
        return [
            Grid(
                ["term", *(classes if len(classes) > 1 else ["estimate"])],
                term_rows(layout, row, full),
                narrow=not full,
            )
        ]

    def _closing(self, full: bool) -> list[str]:
        labels = self.labels
        lines = [f"{labels[1]!r} is +1 and {labels[0]!r} is -1. A score of 0 or more predicts {labels[1]!r}."]
        if len(labels) > 2:
            lines = ["Each class is fitted as 1 against 0 for the rest. The largest score is the prediction."]
            lines += more_lines(0 if full else len(labels) - _MOST_CLASSES, "classes")
        if self.layout.design.penalised:
            lines.append(
                f"Ridge with alpha {number(self.alpha, 4)}, {f'by {self.tuning}' if self.tuning else 'as given'}."
            )
            lines.append(penalty_note(self.standardize, False, True))
        return lines + aliased_lines(self.aliased)

    def _check(self) -> None:
        super()._check()
        require(self.rule.matrix.shape[1] == (1 if len(self.labels) == 2 else len(self.labels)), "its classes differ")


def linear_classifier(
    data: Data,
    target: Values = None,
    intercept: bool = True,
    weights: Values = None,
    counts: Values = None,
    *,
    alpha: Alpha = 0,
    standardize: bool = True,
    folds: int = 10,
    seed: int = 0,
    positive: object = None,
    missing: str = "drop",
    where: str | None = None,
    client: Any = None,
) -> LinearClassifier:
    """Regress labels of ±1 and take the sign, with sign(0) = +1; for more classes, one-hot labels and the largest.

    `data`, `target`, `intercept`, `weights`, `counts`, `missing`, `where` and `client` are as in `lw.fit`.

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
    given, penalised = Arguments(weights, counts, missing, where, client), alphas is None or bool(alphas.any())
    source, design = bind(data, target, given, bool(intercept), targets="classes", penalised=penalised)
    reader = _indicators(design := learn(source, design))
    rows = reader.dataset(source)
    if tuned:
        split_with_copies(rows, folds, seed)
    labels = classes_of(
        design, levels_in(reader.counting, rows.scatter().keys, baselines=False)[reader.factor], positive
    )
    fitted = reader.fitted(labels)
    scatter = reader.as_targets(rows.scatter(), labels, fitted)
    layout = Summed(fitted, scatter, rows.census.dropped, source, quiet=True).layout
    chosen, tuning, diagonal = 0.0, "", None
    if penalised:
        whole = GramProblem.of(scatter, layout)
        penalty, variances = Penalty(0.0, np.ones(whole.width), bool(standardize)), whole.variances[: whole.width]
        alphas = penalty.alphas(variances, whole.cross(0), scatter.n) if alphas is None else alphas
        chosen = float(alphas[0])
        if rows.folds and len(alphas) > 1:
            parts = [reader.as_targets(part, labels, fitted) for part in rows.fold_scatters()]
            errors = squared_errors(gram_splits(layout, rows.folds, parts), np.tile(alphas, (len(labels), 1)), penalty)
            curve, _ = cross_validate([errors], partial(rows.folds.describe, design))
            chosen, tuning = float(alphas[curve.error.sum(axis=0).argmin()]), curve.method
        diagonal = chosen * penalty.costs(variances).l2

    def solver(counted: Scatter) -> Solution:
        own = reader.as_targets(counted, labels, fitted) if counted.extended > scatter.extended else scatter
        return solve(own, layout) if diagonal is None else exact_ridge(own, layout, diagonal)

    solution = rows.solved(solver)
    if solution.digits < ENOUGH_DIGITS and solution.conditioning > 10**-ENOUGH_DIGITS:
        warn(
            f"The arithmetic assures only {solution.digits:g} digits: the columns are nearly dependent. "
            "Centre or drop columns, or use a larger alpha.",
            PrecisionWarning,
        )
    rule, aliased = _rule(solution, penalised), solution.aliased & (not penalised)
    means = np.append(scatter.means(), 0.0)
    shares = means[len(scatter.shift) - len(labels) : len(scatter.shift)]
    mean_scores = (means[scatter.positions(layout.keys)] - rule.shift) @ rule.matrix
    return LinearClassifier(
        layout=Layout(design, layout.levels) if layout.levels else numeric_layout(design),
        training=rows.training,
        rule=rule,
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
        return replace(self.design, formula=formula, labelled=False, roles={Role.CLASS: (self.factor,)})

    def dataset(self, source: Source) -> Dataset:
        if isinstance(source, MomentsSource) and all(
            f.node != self.factor.node for f in source.moments.design.categorical
        ):
            spelled = self.factor.text if self.factor.declared else f"C({self.factor.text})"
            raise FormulaError(
                f"These moments do not hold the classes of {self.factor.name!r}. "
                f"Make them with the classes among the terms, as in '~ x + {spelled}'."
            )
        return dataset_of(source, self.counting)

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


def _settled(layout: Layout, shift: Floats, slack: Floats, block: Block, sums: Floats) -> Floats:
    """A score for each class, in which ties that rounding broke are ties again."""
    paired = sums.shape[1] == 1
    goal = np.zeros_like(sums) if paired else sums.max(axis=1, keepdims=True)
    gaps = np.abs(sums - goal)
    rows = np.unique(np.flatnonzero((gaps > 0) & (gaps < _WIDEST_TIE)) // sums.shape[1])
    if len(rows):
        near = block.take(rows)
        dense = np.column_stack([np.empty((len(rows), 0)), *near.dense.panels]) - layout.block_shift(shift)[1:]
        sparse = near.sparse and near.sparse._replace(values=np.abs(near.sparse.values))
        sizes = Columns([np.abs(dense)] if dense.size else [], len(rows))
        blur = product(sizes, sparse, np.zeros(sizes.width), layout.for_block(slack[:, None], near))
        sums = sums.copy()
        sums[rows] = np.where(gaps[rows] <= np.minimum(blur, _WIDEST_TIE), goal[rows], sums[rows])
    return np.column_stack([0.0 - sums, sums]) if paired else sums
