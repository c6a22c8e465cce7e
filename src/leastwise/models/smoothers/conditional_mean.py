"""`lw.conditional_mean`: the mean of y at each value of a discrete x."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Unpack

import numpy as np

from leastwise.dataset.prepare import RowOptions, prepare
from leastwise.design.blocks import Block
from leastwise.design.design import Design
from leastwise.design.layout import Layout
from leastwise.design.new_rows import for_rows
from leastwise.display.numbers import number
from leastwise.display.report import Grid
from leastwise.errors import DataError, LimitError, warn
from leastwise.models.smoothers.pools import Pool
from leastwise.moments.tally import out_of_range
from leastwise.numerics.equal_rows import distinct
from leastwise.numerics.extended import Floats
from leastwise.numerics.regression import LARGEST
from leastwise.results.model import Model
from leastwise.results.prediction import Predictor, squeezed
from leastwise.sources.inputs import Data, Values
from leastwise.store.archive import require
from leastwise.store.atomic import StrPath
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl

THIN = 5  # a cell with fewer observations is thin
_MOST_SHOWN = 20
MAX_CELLS = 1_000_000
Labels = dict[int, list[str]]  # for each categorical factor, by its place among the factors


@dataclass(frozen=True, eq=False, repr=False)
class ConditionalMean(Model):
    """What `lw.conditional_mean` returns. With several targets, `mean`, `mse` and `r2` have a value for each.

    Example:
        >>> import leastwise as lw
        >>> lw.conditional_mean("examples/penguins.csv", "body_mass_g ~ species").table()["n"].to_list()
        [151, 68, 123]
    """

    keys: Annotated[Floats, Array("groups", None)]  # a row for each cell, in order
    pool: Pool

    kind = "conditional-mean"
    method = "Conditional mean"
    classes = None  # its target holds numbers
    reported = "n_cells mean mse r2"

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

    def _predictor(self) -> Predictor:
        layout = for_rows(self.layout, False)
        doubt = "{:,} of the new rows fall in unseen cells, which no training row did. They get the overall mean."
        return Predictor(layout, partial(self._at_block, layout), len(self.targets), new_level=None, doubt=doubt)

    def _at_block(self, layout: Layout, block: Block) -> Floats:
        keys = recoded(*keys_of(layout.design, block), _labels(layout))
        codes = distinct(np.concatenate([self.keys, keys]))[0][self.n_cells :]
        means = np.concatenate([self.pool.means, self._whole.means])
        return np.c_[means[np.minimum(codes, self.n_cells)], 2.0 * (codes >= self.n_cells)]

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

    def _body(self, level: float, full: bool) -> list[Grid | list[str]]:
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

    def save(self, path: StrPath) -> None:
        """Write one file for `lw.load`. It is refused if most cells are single rows, which the file would give away."""
        single = int(np.count_nonzero(self.pool.counts == 1))
        if 2 * single > self.n_cells:
            raise DataError(
                f"{single:,} of the {self.n_cells:,} cells hold a single row, so a saved file would give away those "
                "rows. Put continuous columns into bins, as with floor(x / 10), or use lw.knn."
            )
        super().save(path)

    def _check(self) -> None:
        super()._check()
        keys = self.keys
        require(keys.shape[1] == len(self.layout.design.factors), "its cells do not fit its terms")
        known = all(np.isin(keys[:, j], np.arange(len(own))).all() for j, own in _labels(self.layout).items())
        require(known and len(distinct(keys)[1]) == len(keys) and self.pool.weights.min() > 0, "a cell is not valid")


def conditional_mean(data: Data, target: Values = None, **options: Unpack[RowOptions]) -> ConditionalMean:
    """E[y | x] for discrete x: the mean of the target at each combination of the predictors' values, in one pass.

    The arguments are as in `lw.fit`. Numbers count as levels. It warns of cells with fewer than five rows, and of
    new rows in a cell that had none, which get the overall mean.

    Example:
        >>> import leastwise as lw
        >>> fit = lw.conditional_mean([0, 0, 1, 1], [1, 3, 10, 14], counts=[5, 5, 5, 5])
        >>> fit.predict([0, 1]).tolist(), float(fit.mse)
        ([2.0, 12.0], 2.5)
    """
    rows = prepare(data, target, **options, penalised=True)
    design = rows.design
    cells = rows.reduce(partial(Cells.of, design))
    keys = recoded(cells.keys, cells.labels, _labels(rows.layout))
    order = np.lexsort(keys.T[::-1]) if design.factors else np.arange(1)
    fit = ConditionalMean(rows.layout, rows.training, keys[order], Pool(*(part[order] for part in cells.pool)))
    for message in fit._thin():
        warn(message)
    return fit


def _labels(layout: Layout) -> Labels:
    return {j: list(layout.levels[f]) for j, f in enumerate(layout.design.factors) if f.categorical}


class Cells(NamedTuple):
    keys: Floats  # a column for each factor: its values, or codes into its labels
    labels: Labels
    pool: Pool

    @staticmethod
    def of(design: Design, block: Block) -> "Cells":
        y, ones = block.dense.last(len(design.formula.targets)), np.ones(block.length)
        counts, scale = (ones if own is None else own.astype(np.float64) for own in (block.counts, block.scale))
        if max(np.abs(y).max(initial=0), scale.max(initial=0)) > LARGEST:
            raise out_of_range("the target or of the weights")
        return Cells(*keys_of(design, block), Pool(counts, scale, y, np.zeros_like(y))).pooled()

    def pooled(self) -> "Cells":
        codes, firsts = distinct(self.keys)
        if len(firsts) > MAX_CELLS:
            raise LimitError(
                f"The predictors have more than the limit of {MAX_CELLS:,} combinations of values. "
                "For columns that are not discrete, use lw.knn or lw.kernel_regression."
            )
        return self._replace(keys=self.keys[firsts], pool=self.pool.merged(codes, firsts))

    def __add__(self, other: "Cells") -> "Cells":  # type: ignore[override]
        labels = {j: list(dict.fromkeys([*own, *other.labels[j]])) for j, own in self.labels.items()}
        keys = np.concatenate([self.keys, recoded(other.keys, other.labels, labels)])
        pool = Pool(*map(np.concatenate, zip(self.pool, other.pool, strict=True)))
        return Cells(keys, labels, pool).pooled()


def keys_of(design: Design, block: Block) -> tuple[Floats, Labels]:
    factors = design.factors
    keys, labels = np.empty((block.length, len(factors))), {}
    for j, factor in enumerate(factors):
        if factor.categorical:
            codes, labels[j] = block.factors.levels(factor)
        keys[:, j] = block.select(codes if factor.categorical else block.factors.numbers(factor))
    return keys, labels


def recoded(keys: Floats, old: Labels, new: Labels) -> Floats:
    """The keys with codes into other labels; -1 for a label that those lack."""
    keys = keys.copy()
    for j, labels in old.items():
        place = {label: code for code, label in enumerate(new[j])}
        keys[:, j] = np.array([place.get(label, -1) for label in labels])[keys[:, j].astype(np.int64)]
    return keys
