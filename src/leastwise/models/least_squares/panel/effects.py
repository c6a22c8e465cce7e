"""A fit's fixed effects: their values, their counts, and how they are saved and applied to new rows."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, NamedTuple

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import Design, term_name
from leastwise.design.ids import LevelIndex, level_codes
from leastwise.design.new_rows import Unseen
from leastwise.design.saved import IndexCodec
from leastwise.design.typed_levels import level_ranks
from leastwise.numerics.extended import Floats, Indices
from leastwise.solvers.level_graph import LevelGraph
from leastwise.solvers.within import Within
from leastwise.store.fields import Array

if TYPE_CHECKING:
    import polars as pl


class FixedEffects(NamedTuple):
    """Arrays have a row for each level of each effect in turn."""

    indexes: Annotated[Sequence[LevelIndex], IndexCodec()]
    # What a level adds to the sums of the shifted columns, for each target and then for the solution's probe.
    level_values: Annotated[Floats, Array("levels", None, finite=True)]
    # A level's connected group among the two largest effects; 0 in the others, and -1 for one that has no rows left.
    level_groups: Annotated[Indices, Array("levels", of="i")]
    largest_effects: Annotated[Indices, Array(None, of="i")]
    effects_rank: int  # the parameters that they take
    n_singletons: int
    explanations: tuple[str, ...]  # for each of the model's columns, the effects that explain it; empty if none do

    @staticmethod
    def of(within: Within, graph: LevelGraph, outputs: Floats, offsets: Floats, why: Sequence[str]) -> "FixedEffects":
        """`outputs` makes the residuals, and minus the probe, from the shifted columns. `offsets` are added to them."""
        values = [own[0] @ outputs for own in within.centring.effects]
        values[graph.largest[0]] += offsets
        if graph.connected > 1:  # so that the probe of a row is large if its levels lie in different groups
            for f, sign in zip(graph.largest, (4.0, -4.0), strict=True):
                values[f][:, -1] += sign * graph.groups[f]
        groups = [np.where(alive, own, -1) for alive, own in zip(graph.alive, graph.groups, strict=True)]
        return FixedEffects(
            within.centring.indexes,
            np.concatenate(values),
            np.concatenate(groups),
            np.array(graph.largest),
            graph.rank,
            len(graph.singletons),
            tuple(why),
        )

    @property
    def spans(self) -> list[slice]:
        ends = np.cumsum([len(index) for index in self.indexes]).tolist()
        return list(map(slice, [0, *ends], ends))

    @property
    def sizes(self) -> list[int]:
        return [int(np.count_nonzero(self.level_groups[span] >= 0)) for span in self.spans]

    @property
    def connected(self) -> int:
        return len(np.setdiff1d(self.level_groups[self.spans[self.largest_effects[-1]]], -1))

    def of_rows(self, design: Design, block: Block) -> Floats:
        """Each row's total; NaN where it has a level that the fit lacks."""
        total = np.zeros((block.length, self.level_values.shape[1]))
        for span, codes in zip(
            self.spans, level_codes(self.indexes, design.formula.absorbed, block.levels), strict=True
        ):
            total += self.level_values[span][codes]
            total[(codes < 0) | (self.level_groups[span][codes] < 0)] = np.nan
        return total

    def unseen(self, design: Design, block: Block) -> Unseen:
        """The levels of these rows that the fit lacks."""
        unseen: Unseen = Counter()
        terms = design.formula.absorbed
        for term, span, codes in zip(terms, self.spans, level_codes(self.indexes, terms, block.levels), strict=True):
            lone = (codes >= 0) & (self.level_groups[span][codes] < 0)
            for name, rows in ((term_name(term), codes < 0), (f"{term_name(term)}, except as a singleton", lone)):
                places, labels = block.take(np.flatnonzero(rows)).cells(term)
                counts = np.bincount(places).tolist()
                unseen.update({(name, ":".join(own)): n for own, n in zip(labels, counts, strict=True)})
        return unseen

    def table(self, design: Design, targets: Sequence[str], offsets: Floats) -> "pl.DataFrame":
        """`offsets` undoes the columns' shifts."""
        import polars as pl

        terms = design.formula.absorbed
        values = [self.level_values[span, :-1].copy() for span in self.spans]
        groups = [self.level_groups[span] for span in self.spans]
        columns = [index.columns() for index in self.indexes]
        orders = [
            np.lexsort([level_ranks(design, factor, column) for factor, column in zip(term, own, strict=True)][::-1])
            for term, own in zip(terms, columns, strict=True)
        ]
        orders = [order[own[order] >= 0] for order, own in zip(orders, groups, strict=True)]
        values = _normalised(values, groups, orders, self.largest_effects.tolist())
        values[0] += offsets
        frames = []
        for t, target in enumerate(targets):
            for term, own, order, estimates in zip(terms, columns, orders, values, strict=True):
                labels = [pl.Series(list(labels), dtype=pl.String).gather(codes[order]) for codes, labels in own]
                frame = pl.DataFrame({str(i): part for i, part in enumerate(labels)}).select(
                    target=pl.lit(target),
                    factor=pl.lit(term_name(term)),
                    level=pl.concat_str(pl.all(), separator=":"),
                    estimate=estimates[order, t],
                )
                frames.append(frame if len(targets) > 1 else frame.drop("target"))
        return pl.concat(frames)


def _normalised(values: list[Floats], groups: list[Indices], orders: list[Indices], largest: list[int]) -> list[Floats]:
    """The first effect takes the constant. The others start at zero: in each group, where they are connected so."""
    if len(largest) == 2:
        f, g = largest
        present, firsts = np.unique(groups[g][orders[g]], return_index=True)
        references = np.zeros((max(groups[f].max(), groups[g].max()) + 1, values[g].shape[1]))
        references[present] = values[g][orders[g][firsts]]
        values[f] += references[groups[f]]
        values[g] -= references[groups[g]]
    for own, order in zip(values[1:], orders[1:], strict=True):
        values[0] += own[order[0]]
        own -= own[order[0]].copy()
    return values
