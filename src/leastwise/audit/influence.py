"""`lw.influence`: what each row does to the fit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Unpack

import numpy as np

from leastwise.errors import LimitError, OptionError, listing
from leastwise.inference.heteroskedastic import FULL_LEVERAGE
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock, FittedRows, RowArrays
from leastwise.models.least_squares.result import LeastSquares
from leastwise.numerics.extended import Floats
from leastwise.sources.inputs import Data

if TYPE_CHECKING:
    import polars as pl

MEASURES = ("row", "leverage", "residual", "studentised", "loo_residual", "cooks_distance")
MAX_VALUES = 500_000_000


@dataclass(frozen=True)
class Measure:
    """Makes of a block a row for each of MEASURES, and then for each DFBETAS."""

    rss: float
    freedom: int
    rank: int
    loadings: Floats  # over each term's standard error or, if `classical`, over that for a variance of one
    classical: bool = True

    @staticmethod
    def of(fitted_rows: FittedRows, places: list[int]) -> "Measure":
        fit = fitted_rows.fit
        errors = fit.std_error if fit.sandwich else fit.solution.unit_errors
        loadings = fitted_rows.loadings(places) / np.where(errors > 0, errors, np.nan)[places]
        return Measure(fit.rss or np.nan, fit.df_residual, fit.n - fit.df_residual, loadings, not fit.sandwich)

    def __call__(self, fitted_block: FittedBlock) -> Floats:
        out = np.empty((len(MEASURES) + self.loadings.shape[1], fitted_block.block.length))
        leverage, errors = np.minimum(fitted_block.leverage, 1.0), fitted_block.errors
        left = np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.nan)
        loo_errors = errors / left
        with np.errstate(divide="ignore", invalid="ignore"):
            without = np.sqrt(np.maximum(self.rss - errors * loo_errors, 0.0) / (self.freedom - 1 or np.nan))
            out[:3] = fitted_block.positions, leverage, errors / fitted_block.roots
            out[3], out[4] = errors / (without * np.sqrt(left)), loo_errors / fitted_block.roots
            out[5] = loo_errors**2 * leverage * (self.freedom / self.rss / max(self.rank, 1))
            if len(out) > len(MEASURES):
                np.multiply(
                    fitted_block.rows.times(self.loadings).T,
                    loo_errors / without if self.classical else loo_errors,
                    out=out[6:],
                )
        return out

    def for_all_rows(self, fitted_block: FittedBlock) -> Floats:
        """With NaN for the rows of the block's table that the fit left out."""
        out = fitted_block.block.spread(self(fitted_block).T).T
        out[0] = fitted_block.block.table.positions()
        return out


def largest(values: Floats, by: int, count: int) -> Floats:
    """The columns whose entry `by` is largest in size, in that order. One that is undefined comes first."""
    sizes = -np.nan_to_num(np.abs(values[by]), nan=np.inf)
    kept = np.flatnonzero(sizes <= np.partition(sizes, count)[count]) if count < len(sizes) else np.arange(len(sizes))
    return values[:, kept[np.argsort(sizes[kept], kind="stable")[:count]]]


def influence(
    fit: LeastSquares,
    data: Data,
    *,
    top: int | None = None,
    by: str = "cooks_distance",
    dfbetas: bool | Sequence[str] = True,
    **again: Unpack[RowArrays],
) -> "pl.DataFrame":
    """For each row of the input: its position, leverage, residual, externally studentised residual, leave-one-out
    residual, Cook's distance, and `dfbetas_<term>`. They are NaN for a row that the fit dropped;
    one that `where` left out is not listed.

    Args:
        fit: The result of `lw.fit`.
        data: Its rows. Pass `target`, `weights`, `counts` and `cluster` again where they were arrays.
        top: Keep only this many rows, in bounded memory.
        by: The column whose largest values `top` keeps.
        dfbetas: Whether to give those, or for which terms.

    Example:
        >>> import leastwise as lw
        >>> data = {"x": [1, 2, 3, 4, 20], "y": [3, 5, 6, 10, 7]}
        >>> lw.influence(lw.fit(data, "y ~ x"), data, top=1)["row"].to_list()
        [4]
    """
    import polars as pl

    fitted_rows = FittedRows.of(fit, data, again)
    if fit.layout.design.formula.endogenous:
        raise OptionError(
            "With instruments, leaving out a row changes the first stage too, so these measures do not hold. "
            "Use lw.overturn, which refits."
        )
    if isinstance(dfbetas, bool):
        places = np.flatnonzero(~fit.solution.aliased & dfbetas).tolist()
    else:
        places = list(dict.fromkeys(map(fitted_rows.column, [dfbetas] if isinstance(dfbetas, str) else dfbetas)))
    names = [*MEASURES, *(f"dfbetas_{fit.layout.names[place]}" for place in places)]
    if top is not None and not (isinstance(top, int | np.integer) and top > 0):
        raise OptionError(f"top={top!r} must be a whole number from 1.")
    if by not in names[1:]:
        raise OptionError(f"by={by!r} is not known. Choose from {listing(names[1:])}.")
    if (cells := min(top or fit.n, fitted_rows.source.length or fit.n) * len(names)) > MAX_VALUES:
        raise LimitError(f"That is {cells:,} values, past the limit of {MAX_VALUES:,}. Use top=, or dfbetas=False.")
    measure = Measure.of(fitted_rows, places)
    if top:
        keep = partial(largest, by=names.index(by), count=top)
        values = fitted_rows.reduce(
            lambda fitted_block: keep(measure(fitted_block)), lambda a, b: keep(np.hstack([a, b]))
        )
    else:
        values = np.hstack(list(fitted_rows.map(measure.for_all_rows)))
    return pl.DataFrame(dict(zip(names, values, strict=True)) | {"row": values[0].astype(np.int64)})
