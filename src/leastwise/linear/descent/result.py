"""The result of a descent, which can go on with new rows."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.accumulate import accumulate
from leastwise.data.binding import require_repeatable
from leastwise.data.inputs import Inputs
from leastwise.data.layout import Layout
from leastwise.data.levels import levels_in
from leastwise.data.new_rows import for_rows, matched
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.display.numbers import number
from leastwise.display.report import Grid, Report
from leastwise.errors import OptionError, listing
from leastwise.linear.descent.bowl import Bowl
from leastwise.linear.descent.run import CLOSE, Plan, run, within
from leastwise.linear.model import LinearModel
from leastwise.linear.prediction import Rule
from leastwise.linear.solve import solve
from leastwise.linear.summary import brief, design_notes, heading, term_rows
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    import polars as pl

    from leastwise.display.plots import Plot


@dataclass(frozen=True, eq=False, repr=False)
class Descent(LinearModel):
    """Where gradient descent got to, and how. With several targets, `mse` and `optimum` have an entry for each.

    Example:
        >>> import leastwise as lw
        >>> lw.descend([1, 2, 3, 4], [3, 5, 6, 10], epochs=2).history["epoch"].to_list()
        [0, 1, 2]
    """

    plan: Plan
    standardize: bool
    converged: bool
    aliased: tuple[str, ...]
    curve: Floats  # as `run` gives it
    scatter: Scatter  # of all the rows so far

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
        self, new: Any, target: Any = None, *, weights: Any = None, step: float | None = None, epochs: int | None = None
    ) -> "Descent":
        """A new result that goes on from this one: by default one epoch on the new rows, or a full batch to the end.

        Give `target` and `weights` where they were arrays.
        """
        batch, design = self.plan.batch, self.layout.design
        plan = Plan.of(batch, self.plan.step if step is None else step, 1 if epochs is None and batch else epochs)
        source = self._matched(new, target, weights)
        require_repeatable(source, f"batch_size={batch}" if batch else "")
        fresh, dropped = accumulate(source, design, True)
        found = levels_in(design, fresh.keys)  # new levels go last, so that the baselines stay
        levels = {factor: list(dict.fromkeys([*old, *found[factor]])) for factor, old in self.layout.levels.items()}
        layout = self.layout if levels == self.layout.levels else Layout(design, levels, self.n + fresh.n)
        scatter = modelled(self.scatter + fresh, layout)
        bowl = Bowl.of(scatter, layout, solve(scatter, layout), self.standardize)
        start, places = (
            Rule(np.zeros_like(bowl.centre), np.zeros_like(bowl.bottom)),
            [*map(layout.index.get, self.layout.keys)],
        )
        start.shift[np.array(places)], start.matrix[np.array(places)] = self.rule.shift, self.rule.matrix
        point, curve = run(
            source, layout, bowl, bowl.point(start), plan, fresh.rows, not dropped.rows, self.scatter.rows
        )
        return replace(
            self,
            shape=layout,
            rule=bowl.rule(point),
            n=scatter.n,
            dropped=self.dropped + dropped,
            notes=tuple(dict.fromkeys([*self.notes, *source.notes])),
            inputs=(*self.inputs, *(path.absolute() for path in source.paths)),
            plan=plan,
            converged=bool((bowl.excess(point) <= within(bowl, CLOSE)).all()),
            aliased=tuple(layout.names[i] for i in np.flatnonzero(bowl.solution.aliased)),
            curve=np.concatenate([self.curve, curve[1:]]),
            scatter=scatter,
        )

    def _matched(self, new: Any, target: Any, weights: Any) -> Source:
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
        from leastwise.linear.descent.plot import plot_curve

        excess, optimum = self._errors()
        return plot_curve(excess, optimum, self.targets).saved(path)

    def to_dict(self) -> dict[str, Any]:
        names = ("step", "epochs", "standardize", "mse", "optimum", "converged", "aliased", "history")
        return super().to_dict() | {"batch_size": self.plan.batch or "all"} | {n: getattr(self, n) for n in names}

    def summary(self, *, full: bool = False) -> Report:
        """What printing the result shows. Unless `full`, it fits one screen."""
        coef, (excess, optimum) = self.rule.unshifted(self.intercept), self._errors()
        targets = self.targets if full else self.targets[:3]
        rows = term_rows(self.layout, lambda i: [self.layout.names[i], *map(number, coef[i, : len(targets)])], full)
        lines = [
            f"Batch size {self.plan.batch or 'all'}; epochs {self.epochs:,}; last step {number(self.step, 3)}"
            f" on {'standardised' if self.standardize else 'unscaled'} terms",
            *(
                f"{name}: mean squared error {number(best + gap)}, {number(gap, 3)} above the optimum"
                for name, gap, best in zip(targets, excess[-1], optimum[-1], strict=False)
            ),
            f"It is {'' if self.converged else 'not '}within {CLOSE:.2%} of the optimum.",
        ]
        if len(targets) < len(self.targets):
            lines.append(f"{len(self.targets) - len(targets):,} more targets are in fit.table().")
        if self.aliased:
            lines.append(f"Held at zero, because aliased with other terms: {listing(self.aliased)}.")
        return Report(
            [
                brief(heading("Gradient descent", self.layout, self.n, self.dropped), full),
                Grid(["term", *(targets if len(targets) > 1 else ["estimate"])], rows),
                [*brief([*lines, *design_notes(self.layout)], full), *self.notes],
            ]
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, at exactly this path. What `lw.load` reads from that can still be updated."""
        scatter = self.scatter
        header = {"batch_size": self.plan.batch, "step": self.plan.step, "extended": scatter.extended}
        header |= {name: getattr(self, name) for name in ("standardize", "converged", "aliased")}
        arrays = {"curve": self.curve, "origin": scatter.shift, "sums": scatter.sums, "noise": scatter.noise}
        arrays |= {f"pair_{name}": values for name, values in scatter.pairs._asdict().items()}
        sparse = np.array([self.layout.index[key] for key in scatter.sparse_keys], np.int64)
        self._write(path, "descent", header | {"rows": scatter.rows}, arrays | {"sparse": sparse})


def modelled(scatter: Scatter, layout: Layout) -> Scatter:
    """Without the baselines, so that the layout names every column."""
    sparse = [key for key in scatter.sparse_keys if key in layout.index]
    return scatter.select(layout.design.dense_keys, sparse) if scatter.sparse_keys else scatter
