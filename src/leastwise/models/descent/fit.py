"""`lw.descend`: least squares by gradient descent, and its result, which can go on with new rows."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Unpack

import numpy as np

from leastwise.dataset.dataset import Dataset, Training
from leastwise.dataset.prepare import LinearOptions, prepare
from leastwise.design.layout import Layout
from leastwise.design.levels import levels_in
from leastwise.design.new_rows import for_rows, matched
from leastwise.design.saved import read_layout
from leastwise.design.where import where_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import OptionError, listing
from leastwise.models.descent.epochs import CLOSE, Plan, run, within
from leastwise.models.descent.quadratic_cost import QuadraticCost
from leastwise.moments.scatter import Scatter
from leastwise.numerics.extended import Floats
from leastwise.numerics.sparse import Pairs
from leastwise.results.model import LinearModel
from leastwise.results.summary import MOST_TARGETS, more_lines, term_rows
from leastwise.solvers.least_squares import least_squares, solve
from leastwise.solvers.rule import Rule
from leastwise.sources.inputs import Data, Inputs, Values
from leastwise.sources.source import Source, require_repeatable
from leastwise.store.archive import Archive, checked, require
from leastwise.store.fields import Array, Codec, Sizes

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot


class _ScatterCodec(Codec):
    """The moments of all the rows so far, with the model's layout, which names their columns."""

    def write(self, name: str, value: tuple[Layout, Scatter], archive: Archive) -> None:
        layout, scatter = value
        archive.header.update(extended=scatter.extended, rows=scatter.rows)
        archive.arrays.update(origin=scatter.shift, sums=scatter.sums, noise=scatter.noise)
        archive.arrays.update({f"pair_{name}": values for name, values in scatter.pairs._asdict().items()})
        archive.arrays["sparse"] = np.array([layout.index[key] for key in scatter.sparse_keys], np.int64)

    def read(self, name: str, archive: Archive, sizes: Sizes) -> tuple[Layout, Scatter]:
        header, layout = archive.header, read_layout(archive.header)
        dense = layout.design.dense_keys
        keys = (*dense, *(layout.keys[i] for i in archive.indices("sparse", layout.size)))
        row, column = archive.indices("pair_row", len(keys)), archive.indices("pair_column", len(keys))
        pairs = Pairs(row, column, archive.array("pair_sums", 2, len(row)))
        require(len(set(keys)) == len(keys) and len(row) == len(column), "its moments do not fit its terms")
        origin, sums = archive.array("origin", len(dense)), archive.array("sums", 2, len(keys), len(dense))
        noise, rows = archive.array("noise", len(keys)), checked(header["rows"], int)
        finite = all(np.isfinite(values).all() for values in (origin, sums, noise, pairs.sums))
        require(finite and rows > 0 and noise.min() >= 0 and sums[0, 0, 0] > 0, "its moments are not those of any rows")
        return layout, Scatter(
            keys, origin, sums, pairs, noise, checked(header["extended"], bool), rows, header["n"], 0.0
        )


@dataclass(frozen=True, eq=False, repr=False)
class Descent(LinearModel):
    """Where gradient descent got to, and how. With several targets, `mse` and `optimum` have an entry for each.

    Example:
        >>> import leastwise as lw
        >>> lw.descend([1, 2, 3, 4], [3, 5, 6, 10], epochs=2).history["epoch"].to_list()
        [0, 1, 2]
    """

    rule: Rule
    plan: Plan
    standardize: bool
    converged: bool
    aliased: tuple[str, ...]
    curve: Annotated[Floats, Array(None, None)]  # as `run` gives it
    moments: Annotated[tuple[Layout, Scatter], _ScatterCodec()]

    kind = "descent"
    method = "Gradient descent"
    reported = "batch_size step epochs standardize mse optimum converged aliased history"

    @property
    def batch_size(self) -> int | str:
        return self.plan.batch or "all"

    def _errors(self) -> list[Floats]:
        """The excess and the optimum, by epoch and target."""
        return np.hsplit(self.curve[:, 1:], 2)

    @property
    def epochs(self) -> int:
        return len(self.curve) - 1

    @property
    def step(self) -> float:
        """That of the last epoch."""
        return float(self.curve[-1, 0])

    @property
    def optimum(self) -> Any:
        """The (weighted) mean squared error of the least-squares fit to all the rows so far."""
        return self._errors()[1][-1].squeeze() + 0.0

    @property
    def mse(self) -> Any:
        """That of these coefficients."""
        return self.optimum + self._errors()[0][-1].squeeze()

    @property
    def history(self) -> "pl.DataFrame":
        """A row for the start and for each epoch (and target): epoch, step, mse, optimum, and their gap, excess."""
        import polars as pl

        excess, optimum = (values.T.ravel() for values in self._errors())
        target, epoch = np.divmod(np.arange(len(excess)), len(self.curve))
        labels = {"target": pl.Series(self.targets).gather(target)} if target[-1] else {}
        step = pl.Series(self.curve[epoch, 0], nan_to_null=True)
        errors = {"mse": optimum + excess, "optimum": optimum, "excess": excess}
        return pl.DataFrame({**labels, "epoch": epoch, "step": step, **errors})

    def update(
        self,
        new: Data,
        target: Values = None,
        *,
        weights: Values = None,
        step: float | None = None,
        epochs: int | None = None,
    ) -> "Descent":
        """A new result that goes on from this one: by default one epoch on the new rows, or a full batch to the end.

        Give `target` and `weights` where they were arrays.
        """
        batch, design = self.plan.batch, self.layout.design
        plan = Plan.of(batch, self.plan.step if step is None else step, 1 if epochs is None and batch else epochs)
        source = where_rows(self._matched(new, target, weights), design.where)
        require_repeatable(source, f"batch_size={batch}" if batch else "")
        rows, earlier = Dataset(source, design), self.moments[1]
        fresh = rows.scatter(extended=True)
        found = levels_in(design, fresh.keys)  # new levels go last, so that the baselines stay
        levels = {factor: list(dict.fromkeys([*old, *found[factor]])) for factor, old in self.layout.levels.items()}
        layout = self.layout if levels == self.layout.levels else Layout(design, levels, self.n + fresh.n)
        scatter = modelled(earlier + fresh, layout)
        surface = QuadraticCost.of(scatter, layout, solve(scatter, layout), self.standardize)
        start, places = (
            Rule(np.zeros_like(surface.centre), np.zeros_like(surface.bottom)),
            [*map(layout.index.get, self.layout.keys)],
        )
        start.shift[np.array(places)], start.matrix[np.array(places)] = self.rule.shift, self.rule.matrix
        point, curve = run(rows, layout, surface, surface.point(start), plan, earlier.rows)
        old, added = self.training, rows.training
        notes = tuple(dict.fromkeys([*old.notes, *added.notes]))
        return replace(
            self,
            layout=layout,
            training=Training(scatter.n, old.dropped + added.dropped, notes, (*old.inputs, *added.inputs)),
            rule=surface.rule(point),
            plan=plan,
            converged=bool((surface.excess(point) <= within(surface, CLOSE)).all()),
            aliased=tuple(layout.names[i] for i in np.flatnonzero(surface.solution.aliased)),
            curve=np.concatenate([self.curve, curve[1:]]),
            moments=(layout, scatter),
        )

    def _matched(self, new: Data, target: Values, weights: Any) -> Source:
        design = self.layout.design
        if weights is None or (design.weights and isinstance(weights, str) and weights == design.weights.name):
            return matched(new, design, target)
        if not design.weights or not design.weights.column or isinstance(weights, str):
            raise OptionError("New rows are weighted as the first were. Leave out weights, or start a new descent.")
        inputs = Inputs(matched(new, for_rows(self.layout, True).design, target))
        inputs.attach(weights, "weights", "weights", [design.weights.column])
        return inputs.source()

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Plot":
        """The learning curve, as a matplotlib figure that is also written to `path` if given."""
        from leastwise.models.descent.plot import plot_curve

        excess, optimum = self._errors()
        return plot_curve(excess, optimum, self.targets).saved(path)

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
        coef, targets = self.rule.unshifted(self.intercept), self.targets[: None if full else MOST_TARGETS]
        rows = term_rows(self.layout, lambda i: [self.layout.names[i], *map(number, coef[i, : len(targets)])], full)
        return [Grid(["term", *(targets if len(targets) > 1 else ["estimate"])], rows)]

    def _closing(self, full: bool) -> list[str]:
        (excess, optimum), targets = self._errors(), self.targets[: None if full else MOST_TARGETS]
        return [
            f"Batch size {self.batch_size}; epochs {self.epochs:,}; last step {number(self.step, 3)}"
            f" on {'standardised' if self.standardize else 'unscaled'} terms",
            *(
                f"{name}: mean squared error {number(best + gap)}, {number(gap, 3)} above the optimum"
                for name, gap, best in zip(targets, excess[-1], optimum[-1], strict=False)
            ),
            f"It is {'' if self.converged else 'not '}within {CLOSE:.2%} of the optimum.",
            *more_lines(len(self.targets) - len(targets), "targets"),
            *[f"Held at zero, because aliased with other terms: {listing(self.aliased)}."] * bool(self.aliased),
        ]

    def _check(self) -> None:
        super()._check()
        Plan.of(*self.plan)
        require(len(self.curve) > 1 and self.curve.shape[1] == 1 + 2 * len(self.targets), "it has no history")


def modelled(scatter: Scatter, layout: Layout) -> Scatter:
    """Without the baselines, so that the layout names every column."""
    sparse = [key for key in scatter.sparse_keys if key in layout.index]
    return scatter.select(layout.design.dense_keys, sparse) if scatter.sparse_keys else scatter


def descend(
    data: Data,
    target: Values = None,
    batch_size: int | str | None = 1,
    *,
    step: float | None = None,
    epochs: int | None = None,
    standardize: bool = True,
    **options: Unpack[LinearOptions],
) -> Descent:
    """Fit a linear model by gradient descent on its squared error, taking the rows in their order.

    Args:
        data, target, options: As for `lw.fit`. A stream or `Moments` needs batch_size="all".
        batch_size: The rows behind each step: 1 (LMS), any other number, or "all".
        step: A constant step. By default it starts at a safe size, and is halved when noise stops the progress.
        epochs: The passes over the rows. By default, as many as it takes to converge.
        standardize: Whether to descend on standardised columns. Coefficients are in the data's units either way.

    Example:
        >>> import leastwise as lw
        >>> lw.descend([1, 2, 3, 4], [3, 5, 6, 10], batch_size="all").coef.round(6).tolist()
        [0.5, 2.2]
    """
    plan = Plan.of(batch_size, step, epochs)
    again = f'batch_size={plan.batch}, unlike batch_size="all",' if plan.batch else ""
    rows = prepare(data, target, **options, second_pass=again)
    solution, scatter, layout = least_squares(rows), rows.scatter(), rows.layout
    surface = QuadraticCost.of(scatter, layout, solution, standardize)
    point, curve = run(rows, layout, surface, np.zeros_like(surface.bottom), plan)
    return Descent(
        layout=layout,
        training=rows.training,
        rule=surface.rule(point),
        plan=plan,
        standardize=bool(standardize),
        converged=bool((surface.excess(point) <= within(surface, CLOSE)).all()),
        aliased=tuple(layout.names[i] for i in np.flatnonzero(solution.aliased)),
        curve=curve,
        moments=(layout, modelled(scatter, layout)),
    )
