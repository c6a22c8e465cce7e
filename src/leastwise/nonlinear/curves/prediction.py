"""Applies a fitted curve to new rows, block by block."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from leastwise.data.design import Design
from leastwise.data.new_rows import matched
from leastwise.data.source import Request, Source
from leastwise.data.table import Table
from leastwise.linear.prediction import collect
from leastwise.nonlinear.curves.functions import Model
from leastwise.nonlinear.curves.rows import complete
from leastwise.numerics.extended import Floats

if TYPE_CHECKING:
    from leastwise.data.outputs import Output, Present


class Predictor(NamedTuple):
    model: Model
    design: Design
    theta: Floats
    root: Floats  # of the parameters' covariance
    reach: float | None = None  # in standard errors, if there are to be limits
    noise: Any = 0.0  # the variance of a new observation, for each target

    def at(self, x: Floats) -> Floats:
        """For each target, a row of predictions and, by the delta method, one of each limit."""
        with np.errstate(all="ignore"):
            values = self.model.values(x, self.theta)
            if self.reach is None:
                return values
            variance = np.square(np.tensordot(self.root.T, self.model.slopes(x, self.theta), 1)).sum(axis=0)
            width = self.reach * np.sqrt(variance + self.noise)
            return np.stack([values, values - width, values + width], axis=1).reshape(3 * len(values), -1)

    def _bound(self, new: Any) -> tuple[Source, Design, Request]:
        design = replace(self.design, formula=replace(self.design.formula, targets=()), weights=None)
        return matched(new, design), design, design.request._replace(rows=65_536 if self.model.rowwise else 2**40)

    def _table(self, design: Design, table: Table) -> Floats:
        block, x = complete(design, table)
        if not block.length:
            return np.full((table.length, len(self.model.targets) * (1 if self.reach is None else 3)), np.nan)
        return block.spread(self.at(x).T)

    def array(self, new: Any) -> Floats:
        source, design, request = self._bound(new)
        parts = source.map(lambda table: self._table(design, table), request)
        return collect(parts, source.length, len(self.model.targets))

    def frames(self, new: Any, keep: Sequence[str]) -> "Output":
        from leastwise.data.outputs import Output

        source, design, request = self._bound(new)

        def run(request: Request, present: "Present") -> Iterator[Any]:
            return source.map(lambda table: present(table, list(self._table(design, table).T)), request)

        kinds = ("predicted",) if self.reach is None else ("predicted", "lower", "upper")
        schema = {f"{kind}_{target.name}": float for target in self.model.targets for kind in kinds}
        return Output(source, request, schema, run, keep)
