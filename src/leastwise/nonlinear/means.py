"""`lw.conditional_mean`: the mean of y at each value of a discrete x."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from leastwise.data.accumulate import Tally, require_rows
from leastwise.data.blocks import NOTHING_DROPPED, Block
from leastwise.data.encoding import Encoder
from leastwise.data.layout import Layout
from leastwise.data.levels import check_levels, ordered_levels
from leastwise.data.new_rows import Unseen
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import warn
from leastwise.linear.losses import warn_of_loss
from leastwise.linear.prediction import squeezed
from leastwise.nonlinear.cells import Cells, Labels, keys_of, recoded
from leastwise.nonlinear.features import bound, finite
from leastwise.nonlinear.grouping import Pool, distinct
from leastwise.nonlinear.model import Estimator, read_estimator
from leastwise.numerics.extended import Floats
from leastwise.store.archive import Archive, require

if TYPE_CHECKING:
    import polars as pl

THIN = 5  # a cell with fewer observations is thin
_MOST_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalMean(Estimator):
    """What `lw.conditional_mean` returns. With several targets, `mean`, `mse` and `r2` have a value for each.

    Example:
        >>> import leastwise as lw
        >>> lw.conditional_mean("examples/penguins.csv", "body_mass_g ~ species").table()["n"].to_list()
        [151, 68, 123]
    """

    keys: Floats  # a row for each cell, in order
    pool: Pool

    kind = "conditional-mean"
    method = "Conditional mean"
    reported = ("n_cells", "mean", "mse", "r2")

    @property
    def n_cells(self) -> int:
        return len(self.keys)

    @property
    def _whole(self) -> Pool:
        return self.pool.merged(np.zeros(self.n_cells, np.int64), np.zeros(1, np.int64))

    @property
    def mean(self) -> Any:
        """Over all the rows."""
        return squeezed(self._whole.means)[0]

    @property
    def mse(self) -> Any:
        """On the training rows: no function of these columns has less."""
        return squeezed(self.pool.squares.sum(axis=0, keepdims=True))[0] / self.pool.weights.sum()

    @property
    def r2(self) -> Any:
        with np.errstate(invalid="ignore"):
            return squeezed(1 - self.pool.squares.sum(axis=0) / self._whole.squares)[0]

    def _estimate(self, layout: Layout, encoder: Encoder, block: Block) -> tuple[Floats, Unseen]:
        keys = recoded(*keys_of(encoder, block), _labels(layout))
        codes = distinct(np.concatenate([self.keys, keys]))[0][self.n_cells :]
        means = np.concatenate([self.pool.means, self._whole.means])
        return means[np.minimum(codes, self.n_cells)], Counter({("", ""): int((codes >= self.n_cells).sum())})

    def _report(self, unseen: Unseen) -> None:
        if rows := unseen.total():
            warn(
                f"{rows:,} of the new rows fall in unseen cells, which no training row did. They get the overall mean."
            )

    def _columns(self, most: int | None = None) -> list[tuple[str, list[Any]]]:
        labels, pool, columns = _labels(self.layout), self.pool, []
        for j, factor in enumerate(self.layout.design.factors):
            values = self.keys[:most, j].tolist()
            columns.append((factor.name, [labels[j][int(code)] for code in values] if j in labels else values))
        columns.append(("n", pool.counts[:most].astype(np.int64).tolist()))
        for t, target in enumerate(self.targets):
            suffix = f"_{target}" * (len(self.targets) > 1)
            columns.append((f"mean{suffix}", pool.means[:most, t].tolist()))
            columns.append((f"mse{suffix}", (pool.squares[:, t] / pool.weights)[:most].tolist()))
        return columns

    def _named(self) -> dict[str, list[Any]]:
        named: dict[str, list[Any]] = {}
        for name, values in self._columns():
            while name in named:  # a predictor may be called n
                name += "_"
            named[name] = values
        return named

    def table(self) -> "pl.DataFrame":
        """A row for each cell: its values, its observations, and the target's mean and mean squared error there."""
        import polars as pl

        return pl.DataFrame(self._named())

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"cells": self._named()}

    def _described(self, full: bool) -> list[Grid | list[str]]:
        names, columns = zip(*self._columns(None if full else _MOST_SHOWN), strict=True)
        rows = [[number(v) if isinstance(v, float) else str(v) for v in row] for row in zip(*columns, strict=True)]
        if more := self.n_cells - len(rows):
            rows.append([f"... {more:,} more (--full)", *[""] * (len(names) - 1)])
        mse, r2 = (", ".join(number(value, 4) for value in np.atleast_1d(own)) for own in (self.mse, self.r2))
        return [Grid(names, rows), [f"{self.n_cells:,} cells; mean squared error {mse}, R² {r2}", *self._thin()]]

    def _thin(self) -> list[str]:
        thin = self.pool.counts[self.pool.counts < THIN]
        message = (
            f"{len(thin):,} of the {self.n_cells:,} cells are thin, with fewer than {THIN} rows each. Their means are "
            "noisy, and the mean squared error is lower than new rows will see."
        )
        remedy = " Use fewer columns, or lw.knn." * bool(2 * thin.sum() > self.n)
        return [message + remedy] * bool(len(thin))

    def _saved(self) -> tuple[dict[str, Any], dict[str, Any]]:
        return {}, {"keys": self.keys, **self.pool._asdict()}


def conditional_mean(
    data: Any, target: Any = None, *, weights: Any = None, counts: Any = None, missing: str = "drop", client: Any = None
) -> ConditionalMean:
    """E[y | x] for discrete x: the mean of the target at each combination of the predictors' values, in one pass.

    The arguments are as in `lw.fit`. Numbers count as levels. It warns of cells with fewer than five rows, and of
    new rows in a cell that had none, which get the overall mean.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.conditional_mean([0, 0, 1, 1], [1, 3, 10, 14], counts=[5, 5, 5, 5])
        >>> fit.predict([0, 1]).tolist(), float(fit.mse)
        ([2.0, 12.0], 2.5)
    """
    source, design = bound(data, target, classes=False, weights=weights, counts=counts, missing=missing, client=client)
    cells = source.reduce(partial(Cells.of, design), design.request)
    if cells is None or not len(cells.keys):
        require_rows(Tally(None, cells.dropped if cells else NOTHING_DROPPED))
    assert cells
    n = int(cells.pool.counts.sum())
    levels = {f: ordered_levels(design, f, cells.used(j)) for j, f in enumerate(design.factors) if f.categorical}
    check_levels(source, design, levels, n + cells.dropped.rows)
    layout = Layout(design, levels, n)
    keys = recoded(cells.keys, cells.labels, _labels(layout))
    order = np.lexsort(keys.T[::-1]) if design.factors else np.arange(1)
    pool = Pool(*(part[order] for part in cells.pool))
    fit = ConditionalMean(layout, n, cells.dropped, (), source.paths, keys[order], pool)
    warn_of_loss(design, cells.dropped, n, float(fit._whole.means[0, 0]))
    for message in fit._thin():
        warn(message)
    return fit


def _labels(layout: Layout) -> Labels:
    return {j: list(layout.levels[f]) for j, f in enumerate(layout.design.factors) if f.categorical}


def read_conditional_mean(saved: Archive) -> ConditionalMean:
    fields, outputs = read_estimator(saved)
    keys = saved.array("keys", None, len(fields["layout"].design.factors))
    counts, weights = (finite(saved, name, len(keys)) for name in ("counts", "weights"))
    pool = Pool(counts, weights, *(finite(saved, name, len(keys), outputs) for name in ("means", "squares")))
    known = all(np.isin(keys[:, j], np.arange(len(own))).all() for j, own in _labels(fields["layout"]).items())
    require(known and len(distinct(keys)[1]) == len(keys) and weights.min() > 0, "a cell is repeated or out of range")
    return ConditionalMean(**fields, keys=keys, pool=pool)
