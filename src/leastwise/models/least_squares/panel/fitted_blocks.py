"""A panel's rows as its diagnostics see them: without singletons, and centred on the fixed effects."""

from typing import NamedTuple

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.errors import DataError
from leastwise.models.least_squares.diagnostics.fitted_rows import FittedBlock
from leastwise.models.least_squares.panel.estimation import Stage
from leastwise.models.least_squares.panel.scores import MAX_OTHER_LEVELS, LiveRows, weighted
from leastwise.models.least_squares.result import LeastSquares
from leastwise.solvers.absorbing import Absorber
from leastwise.solvers.whitened import WhitenedRows
from leastwise.solvers.within import Combiner
from leastwise.sources.source import Source
from leastwise.sources.table import Table


class PanelBlocks(NamedTuple):
    """Makes a `FittedBlock` of each table. A fit keeps too little for that, so it is solved again."""

    design: Design
    live: LiveRows
    combine: Combiner  # gives the whitened regressors, the residual and, with fixed effects, the dense columns
    rank: int
    width: int
    absorber: Absorber | None

    @staticmethod
    def of(fit: LeastSquares, source: Source) -> "PanelBlocks":
        design = fit.layout.design
        stage = Stage.of(Dataset(source, design, quiet=True))
        if stage.layout.keys != fit.layout.keys or (stage.solution.aliased != fit.solution.aliased).any():
            raise DataError("These are not the rows that the fit was made on: their terms differ. Give those.")
        within, dense = stage.rows.within, design.dense_keys if design.formula.absorbed else ()
        parts = (
            stage.regressors @ stage.solution.whitener.root,
            stage.misses,
            stage.products.placed(dense, np.eye(len(dense))),
        )
        combine = stage.rows.centring.combining(matrix := np.hstack(parts))
        return PanelBlocks(
            design, stage.rows.live, combine, fit.rank, matrix.shape[1], within.absorber if within else None
        )

    def __call__(self, table: Table) -> FittedBlock:
        block = whole = Encoder(self.design, table).block()
        kept, codes = self.live.of(block)
        if kept is not None:
            block = whole.take(np.flatnonzero(kept))
            block.kept, block.factors = whole.spread(kept.astype(float)) == 1, whole.factors
        values, rank = self.combine(block, codes) if block.length else np.empty((0, self.width)), self.rank
        own = weighted(values[:, : rank + 1].copy(), block)
        found = FittedBlock(self.design, block, WhitenedRows(own[:, :rank].copy()), own[:, rank].copy())
        if not (absorber := self.absorber):
            return found
        exact = len(absorber.other_weights) <= MAX_OTHER_LEVELS
        leverage = (
            absorber.leverage(codes) * found.roots**2 if exact else absorber.rough_leverage(codes, found.roots**2)
        )
        return found._replace(absorbed=leverage, within=values[:, rank + 1 :], codes=codes)
