"""Passes over the rows of a fit with fixed effects or instruments, and the standard errors that need them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block, Mask
from leastwise.design.design import term_name
from leastwise.design.ids import Codes, LevelIndex, level_codes
from leastwise.errors import LimitError
from leastwise.inference.sandwich import MOST_VALUES, Errors, Sandwich, Scores, Scoring, Summarise
from leastwise.numerics.extended import Floats
from leastwise.solvers.absorbing import Absorber
from leastwise.solvers.least_squares import Solution, Whitener
from leastwise.solvers.level_graph import LevelGraph
from leastwise.solvers.whitened import Summaries, WhitenedRows
from leastwise.solvers.within import Centring, Combiner, Within
from leastwise.sources.source import skipping_none

T = TypeVar("T")

MAX_OTHER_LEVELS = 2_000  # of all effects but the largest, where their leverage is needed

_BLOCK_VALUES = 800_000


class LiveRows(NamedTuple):
    """Finds a block's rows that are not singletons, and their levels. It pickles."""

    terms: Any
    indexes: Sequence[LevelIndex]
    alive: Sequence[Mask]  # empty if there are no singletons

    def of(self, block: Block) -> tuple[Mask | None, list[Codes]]:
        """Which rows stay, or None for all; and the levels of those."""
        codes = level_codes(self.indexes, self.terms, block.levels)
        kept = np.ones(block.length, bool)
        for f, own in enumerate(codes):
            kept &= (own >= 0) & self.alive[f][own] if self.alive else own >= 0
        return (None, codes) if kept.all() else (kept, [own[kept] for own in codes])


def _on_live_rows(live: LiveRows, function: Callable[[Block, list[Codes]], T], block: Block) -> T | None:
    kept, codes = live.of(block)
    block = block if kept is None else block.take(np.flatnonzero(kept))
    return function(block, codes) if block.length else None


def weighted(values: Floats, block: Block) -> Floats:
    """Each row times the root of its precision weight, in place."""
    if block.weights is not None:
        values *= np.sqrt(block.weights)[:, None]
    return values


@dataclass(frozen=True, eq=False)
class PanelRows:
    """A dataset without its singletons, and with its columns centred on any fixed effects."""

    rows: Dataset
    centring: Centring
    within: Within | None = None
    graph: LevelGraph | None = None

    @property
    def n(self) -> int:
        return self.rows.census.n - (len(self.graph.singletons) if self.graph else 0)

    @property
    def live(self) -> LiveRows:
        alive = self.graph.alive if self.graph and len(self.graph.singletons) else ()
        return LiveRows(self.rows.design.formula.absorbed, self.centring.indexes, alive)

    def absorbed(self, clustered: bool = False) -> int:
        """The parameters that the effects take. Clustered errors do not count those that are nested."""
        return 0 if not self.graph else self.graph.clustered_rank if clustered else self.graph.rank

    def reduce(self, function: Callable[[Block, list[Codes]], Any], width: int, wanted: int = 0) -> Any:
        """Add up a function of blocks and their levels, which writes out so many columns."""
        length = max(2048, _BLOCK_VALUES // (width + 1), min(wanted, MOST_VALUES // (width + 1)))
        return self.rows.reduce(partial(_on_live_rows, self.live, function), skipping_none(), rows=length)

    def scoring(self, score: Callable[[Block, list[Codes]], Scores], width: int, freedom: int) -> Scoring:
        def reduce(summarise: Summarise, wanted: int) -> Summaries:
            found: Summaries = self.reduce(partial(_summarised, score, summarise), width, wanted)
            return found

        return Scoring(reduce, self.rows.design, self.n, freedom, self.rows.source)

    def sandwich(self, errors: Errors, solution: Solution, regressors: Floats, residuals: Floats) -> Sandwich | None:
        """The two matrices make the model's regressors and its residuals from the centred columns."""
        whitener, design, absorber, lacks = solution.whitener, self.rows.design, None, ""
        rank, crossing = whitener.rank, self.graph is not None and not all(self.graph.nested)
        if design.formula.endogenous:
            lacks = "instruments"
        elif errors.needs_cluster_rows and crossing:
            assert self.within
            assert self.graph
            if self.graph.nested[self.within.absorber.largest]:
                absorber = self._with_leverage("CR2, CR3 and bootstrap=")
            else:
                lacks = "fixed effects whose largest factor is not nested in the clusters"
        if errors.needs_leverage and self.within:
            absorber = self._with_leverage(f"errors={errors.kind!r}")
        # Effects that cross the clusters join the scores as further whitened columns, and leave the meat afterwards.
        added = absorber.root.shape[1] if absorber and errors.needs_cluster_rows else 0
        combine = self.centring.combining(np.column_stack([regressors @ whitener.root, residuals]))
        score = partial(_scores, combine, rank, absorber, errors.needs_leverage)
        freedom = self.n - rank - self.absorbed(bool(design.clusters))
        wide = Whitener(np.pad(whitener.root, ((0, 0), (0, added)))) if added else whitener
        scoring = self.scoring(score, rank + added + residuals.shape[1], freedom)
        sandwich = errors.sandwich(scoring.about(solution.coef, wide, lacks=lacks))
        if sandwich and added:
            return sandwich._replace(meat=sandwich.meat[:, :rank, :rank], blind=sandwich.blind[:rank], factor=None)
        return sandwich

    def _with_leverage(self, asked: str) -> Absorber:
        assert self.within
        absorber = self.within.absorber
        if len(absorber.other_weights) > MAX_OTHER_LEVELS:
            largest = term_name(self.rows.design.formula.absorbed[absorber.largest])
            raise LimitError(
                f"{asked} need{'s' * asked.startswith('e')} the leverage of the fixed effects, and those besides "
                f"{largest!r} have {len(absorber.other_weights):,} levels, past the limit of {MAX_OTHER_LEVELS:,}. "
                "Use errors='HC1', or cluster= alone."
            )
        _ = absorber.root  # once, and not on every thread
        return absorber


def _summarised(
    score: Callable[[Block, list[Codes]], Scores], summarise: Summarise, block: Block, codes: list[Codes]
) -> Summaries:
    return summarise(block, score(block, codes))


def _scores(
    combine: Combiner, rank: int, absorber: Absorber | None, leverage: bool, block: Block, codes: list[Codes]
) -> Scores:
    values = weighted(combine(block, codes), block)
    rows, residuals = WhitenedRows(values[:, :rank]), values[:, rank:].T
    if absorber is None:
        return Scores(rows, residuals)
    if leverage:
        own = absorber.leverage(codes) * (1.0 if block.weights is None else block.weights)
        return Scores(rows, residuals, rows.squares() + own)
    return Scores(WhitenedRows(np.hstack([rows.dense, weighted(absorber.whitened_others(codes), block)])), residuals)
