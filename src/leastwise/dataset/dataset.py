"""`Dataset`: the one way from an estimator to encoded rows, and what it counts of them."""

import operator
from collections.abc import Callable, Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from leastwise.design.blocks import NOTHING_DROPPED, Block, Dropped
from leastwise.design.design import Design, Key
from leastwise.design.encoder import Encoder
from leastwise.design.folds import Folds
from leastwise.design.layout import Layout, numeric_layout
from leastwise.design.levels import check_levels, levels_in
from leastwise.design.saved import DroppedCodec
from leastwise.errors import DataError, LimitError, OptionError, warn
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import ScatterPass, Tally, no_rows, with_folds
from leastwise.numerics.extended import Floats
from leastwise.numerics.jit import always_compile
from leastwise.sources.source import Request, Rowless, Source, merge_in_order, skipping_none
from leastwise.sources.table import Table
from leastwise.store.fields import UNSAVED

_LARGE_ROWS = 500_000
_WORRYING_LOSS = 0.05
_MOST_OBSERVATIONS = 9 * 10**18  # kernels count in 64 bits
T = TypeVar("T")
ENOUGH_DIGITS = 10.0


def warn_of_loss(design: Design, dropped: Dropped, n: int, kept_mean: float | None = None) -> None:
    """`kept_mean` is the first target's, if that is a number."""
    if dropped.rows <= _WORRYING_LOSS * (n + dropped.rows):
        return None
    message = f"{dropped.rows:,} of {n + dropped.rows:,} rows ({dropped.rows / (n + dropped.rows):.0%}) were dropped"
    message += f" for missing values: {dropped.explained()}."
    if kept_mean is not None:
        message += f" The mean of {design.formula.targets[0].name} is {kept_mean:.4g} in the rows kept"
        if not dropped.target_count:
            return warn(f"{message}, and unknown in the others.")
        message += f" and {dropped.target_sum / dropped.target_count:.4g} in those dropped."
    return warn(f'{message} To keep them, leave out those columns or use missing="indicator" (--missing indicator).')


class Training(NamedTuple):
    n: int  # observations used, with counts
    dropped: Annotated[Dropped, DroppedCodec()]
    notes: tuple[str, ...]  # what the reader decided that the user should know
    inputs: Annotated[tuple[Path, ...], UNSAVED] = ()  # the files that were read, which `save` will not overwrite


class Census(NamedTuple):
    """What the first pass counts, whatever else it does."""

    rows: int
    n: int  # the same, with counts
    dropped: Dropped
    keys: Collection[Key]  # of the columns of levels that occur
    weight: float  # the total of weights times counts
    target_sum: float  # of the first target, times those

    @staticmethod
    def of_block(design: Design, block: Block) -> "Census":
        n = block.length if block.counts is None else int(block.counts.sum())
        scale, total = block.scale, 0.0
        if design.formula.targets and not design.labelled:
            target = block.select(block.factors.numbers(design.formula.targets[0]))
            with np.errstate(all="ignore"):
                total = float(target.sum() if scale is None else scale @ target)
        return Census(block.length, n, block.dropped, block.keys, n if scale is None else float(scale.sum()), total)

    @staticmethod
    def of_scatter(design: Design, scatter: Scatter, dropped: Dropped) -> "Census":
        first = len(scatter.shift) - len(design.formula.targets)
        mean = float(scatter.means()[first]) if dropped.rows and design.formula.targets else 0.0
        return Census(scatter.rows, scatter.n, dropped, scatter.keys, scatter.weight, mean * scatter.weight)

    def plus(self, other: "Census") -> "Census":
        sums = self.weight + other.weight, self.target_sum + other.target_sum
        keys = {*self.keys, *other.keys}
        return Census(self.rows + other.rows, self.n + other.n, self.dropped + other.dropped, keys, *sums)


class HasDigits(Protocol):
    @property
    def digits(self) -> float:
        """How many the arithmetic assures."""


S = TypeVar("S", bound=HasDigits)


class Dataset:
    """A source of rows and a design. It hands out blocks of the complete rows, or their scatter.

    Whichever pass comes first also counts the rows and meets the levels. It refuses a table with nothing to fit, and
    warns of lost rows. `layout` and `training` are known from then on.
    """

    def __init__(self, source: Source, design: Design, *, quiet: bool = False) -> None:
        """`quiet` leaves out the warning, as for a refit of rows that have had it."""
        self.source, self.design, self.quiet = source, design, quiet
        if (source.most_rows or 0) > _LARGE_ROWS or source.stored_bytes > 100 * _LARGE_ROWS:
            always_compile()  # or its first blocks would take the slow way for nothing
        self.folds: Folds | None = None
        self.batch_scatters: list[Scatter] = []  # where its targets were read in batches, and with no folds
        self._census: Census | None = None
        self._layout: Layout | None = None
        self._scatter: Scatter | None = None
        self._fold_scatters: list[Scatter] = []

    def split(self, count: int, seed: int = 0, forward: bool = False) -> None:
        """Plan folds for cross-validation, before the first pass. Blocks then carry each row's fold."""
        if isinstance(self.source, Rowless):
            raise OptionError("Cross-validation needs the rows, and moments hold none. Give alpha as a number.")
        self.folds = Folds.plan(self.source, self.design, count, seed, forward)

    @property
    def census(self) -> Census:
        if self._census is None:
            self.scatter()
        assert self._census
        return self._census

    @property
    def layout(self) -> Layout:
        """The model's columns, once their levels have been checked."""
        if self._layout is None:
            design, census = self.design, self.census
            if design.categorical:
                levels = levels_in(design, census.keys)
                check_levels(self.source, design, levels, census.rows + census.dropped.rows)
                self._layout = Layout(design, levels, census.rows)
            else:
                self._layout = numeric_layout(design)
        return self._layout

    @property
    def training(self) -> Training:
        census, source = self.census, self.source
        inputs = tuple(map(Path.absolute, source.paths))
        return Training(census.n, census.dropped, tuple(source.notes), inputs)

    def _counted(self, census: Census | None) -> None:
        if not (census and census.rows):
            raise no_rows(self.design, census.dropped if census else NOTHING_DROPPED)
        if census.n > _MOST_OBSERVATIONS:
            raise LimitError(
                f"The counts total {census.n:.3g}, past the limit of {_MOST_OBSERVATIONS:.0e}. Give them as weights=."
            )
        self._census, design = census, self.design
        if census.dropped.rows and not self.quiet:
            numeric = design.formula.targets and not (design.labelled or design.subtracts_offsets)
            warn_of_loss(design, census.dropped, census.n, census.target_sum / census.weight if numeric else None)

    def _request(self, rows: int = 0) -> Request:
        request = self.folds.request(self.design) if self.folds else self.design.request
        return request._replace(rows=rows) if rows else request

    def _on_tables(
        self, function: Callable[[Block], T], empty: bool = False
    ) -> Callable[[Table], tuple[T | None, Census | None]]:
        census = self._census
        complete = census is not None and not census.dropped.rows
        return partial(_apply, function, self.design, self.folds, census is None, complete, empty)

    def map(self, function: Callable[[Block], T], *, rows: int = 0, empty: bool = False) -> Iterator[T]:
        """Apply a pure function to each block that has rows (with `empty`, to all), and yield the results in row order.

        `rows` is the length of block that suits the work. On Dask the function must pickle, so it should not hold this.
        """
        total: Census | None = None
        for result, census in self.source.map(self._on_tables(function, empty), self._request(rows)):
            total = _add_censuses(total, census)
            if result is not None:
                yield result
        if self._census is None:
            self._counted(total)

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = operator.add, *, rows: int = 0) -> T:
        """Merge what `map` would yield, with an associative function. Only merged results leave Dask's workers."""
        both = partial(_merge_counted, skipping_none(merge))
        result, census = self.source.reduce(self._on_tables(function), self._request(rows), both) or (None, None)
        if self._census is None:
            self._counted(census)
        if result is None:
            raise DataError("The rows changed between two passes over them. Fit again when they are at rest.")
        return result

    def plain_rows(self) -> Floats | None:
        """The terms and targets as one matrix, if they are a single block of finite numbers and nothing else."""
        design = self.design
        if self.folds or design.labelled or (table := self.source.lone_table(design.request)) is None:
            return None
        if (block := Encoder(design, table).unchecked()) is None:
            return None
        if not np.isfinite(values := np.column_stack(block.dense.panels).astype(np.float64, copy=False)).all():
            return None
        if self._census is None:
            self._counted(Census(table.length, table.length, NOTHING_DROPPED, (), table.length, 0.0))
        return values

    def scatter(self, *, extended: bool = False, skip_target_products: bool = False) -> Scatter:
        """The sums of products of all the rows. They are read again only if `extended` asks for more than was read."""
        if self._scatter is None or (extended and not self._scatter.extended):
            self._read(ScatterPass(self.design, extended or self._starts_extended(), self.folds, skip_target_products))
        assert self._scatter
        return self._scatter

    @property
    def has_scatter(self) -> bool:
        """Whether it has been read already."""
        return self._scatter is not None

    def knowing(self, scatter: Scatter) -> Self:
        """Itself, with the scatter of its rows, all complete, which the caller has from parts of them."""
        self._scatter = scatter
        self._counted(Census.of_scatter(self.design, scatter, NOTHING_DROPPED))
        return self

    def fold_scatters(self) -> list[Scatter]:
        """The scatter of each fold that has rows, from the same pass."""
        self.scatter()
        return self._fold_scatters

    def fits_in_scatter(self, *, skip_target_products: bool = False) -> bool:
        """Read the scatter, unless the levels prove too many for one."""
        return self._read(
            ScatterPass(self.design, self._starts_extended(), self.folds, skip_target_products, None, False)
        )

    def scatter_of(self, change: Callable[[Block], Block]) -> Scatter:
        """The extended scatter of the blocks as `change` remakes them, such as with other weights or targets."""
        return self._tally(ScatterPass(self.design, True, change=change)).scatters[0]

    def solved(self, solver: Callable[[Scatter], S], enough: float = ENOUGH_DIGITS, **options: bool) -> S:
        """Solve from plain sums and, if those assure too few digits, from extended ones. Options go to `scatter`."""
        solution = solver(scatter := self.scatter(**options))
        if solution.digits < enough and not scatter.extended:
            return solver(self.scatter(extended=True))
        return solution

    def _starts_extended(self) -> bool:
        """Whether extended precision costs less than the chance of having to read the rows again."""
        source, design = self.source, self.design
        width = len(design.dense_keys)
        if not source.in_memory:
            return not source.repeatable or width <= 128
        rows = source.most_rows or 0
        has_levels = len(design.dense_terms) <= len(design.formula.terms)
        return rows * width**2 <= 2_000_000 or rows <= width or (has_levels and width <= 16)

    def _tally(self, reader: ScatterPass) -> Tally:
        found = self.source.reduce(lambda table: reader.of_table(table)[1], self._request(), reader.merge)
        return found or Tally({})

    def _read(self, reader: ScatterPass) -> bool:
        """False if the scatter would be too wide."""
        tally = self._tally(reader)
        parts = [tally.scatters[fold] for fold in sorted(tally.scatters)]
        whole = parts[0] if len(parts) == 1 else merge_in_order(parts)
        if tally.too_wide or (whole and len(parts) > 1 and not reader.has_room(whole)):
            return False
        if whole is None:
            raise no_rows(self.design, tally.dropped)
        self._scatter, self._fold_scatters = whole, parts
        if self._census is None:
            self._counted(Census.of_scatter(self.design, whole, tally.dropped))
        return True


def _apply(
    function: Callable[[Block], T],
    design: Design,
    folds: Folds | None,
    counting: bool,
    complete: bool,
    empty: bool,
    table: Table,
) -> tuple[T | None, Census | None]:
    encoder = Encoder(design, table)
    block = with_folds((complete and encoder.unchecked()) or encoder.block(), design, folds)
    return function(block) if block.length or (empty and table.length) else None, Census.of_block(
        design, block
    ) if counting else None


_add_censuses = skipping_none(Census.plus)


def _merge_counted(merge: Callable[[T, T], T], first: tuple[T, Any], second: tuple[T, Any]) -> tuple[T, Any]:
    return merge(first[0], second[0]), _add_censuses(first[1], second[1])


class Summed(Dataset):
    """Rows of which only the scatter is left, as with saved moments. A pass over them is an error."""

    def __init__(
        self,
        design: Design,
        scatter: Scatter,
        dropped: Dropped = NOTHING_DROPPED,
        source: Source | None = None,
        *,
        quiet: bool = False,
        layout: Layout | None = None,
    ) -> None:
        super().__init__(source or Rowless(design.schema), design, quiet=quiet)
        self._scatter, self._layout = scatter, layout
        self._counted(Census.of_scatter(design, scatter, dropped))

    def scatter(self, *, extended: bool = False, skip_target_products: bool = False) -> Scatter:
        assert self._scatter
        return self._scatter
