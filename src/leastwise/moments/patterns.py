"""A scatter for each pattern of missing values, so that a sub-model loses only the rows that it has to."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leastwise.design.blocks import NOTHING_DROPPED, Dropped
from leastwise.design.design import Design
from leastwise.design.encoder import Encoder
from leastwise.design.formula import Factor
from leastwise.moments.scatter import Scatter
from leastwise.moments.tally import ScatterPass, Tally
from leastwise.sources.table import Table

MAX_PATTERNS = 512
_MOST_BYTES = 1 << 28

Pattern = frozenset[str]  # the identities of the factors that are missing
COMPLETE: Pattern = frozenset()


def most_patterns(width: int) -> int:
    return max(4, min(MAX_PATTERNS, _MOST_BYTES // (16 * width**2)))


@dataclass(frozen=True)
class Patterns:
    """Within a pattern's scatter, the columns of the missing factors hold nothing of meaning."""

    scatters: Mapping[Pattern, Scatter]
    dropped: Dropped = NOTHING_DROPPED  # rows that no sub-model can have
    entangled: Pattern = COMPLETE  # past the limit, only complete rows are kept, and these are the factors with gaps

    def tally(self, used: Mapping[str, str], target: int | None = None) -> tuple[list[Scatter], Dropped]:
        """The scatters in which these factors (identities, with their names) are present, and the other rows."""
        kept, dropped = [], self.dropped
        for pattern in sorted(self.scatters, key=sorted):  # so that the bits do not depend on the order of merging
            scatter = self.scatters[pattern]
            if pattern.isdisjoint(used):
                kept.append(scatter)
                continue
            causes = Counter({name: scatter.n for identity, name in used.items() if identity in pattern})
            dropped += Dropped(scatter.n, causes)
            if target is not None and all(name not in pattern for name, _ in scatter.keys[target]):
                dropped += Dropped(target_sum=scatter.n * float(scatter.means()[target]), target_count=scatter.n)
        return kept, dropped

    def _collapsed(self) -> "Patterns":
        gaps = self.entangled.union(*self.scatters)
        kept, dropped = self.tally({identity: identity for identity in gaps})
        return Patterns(dict(zip([COMPLETE], kept, strict=False)), dropped, gaps)

    def __add__(self, other: "Patterns") -> "Patterns":
        both = {**self.scatters, **other.scatters}
        width = max((len(scatter.shift) for scatter in both.values()), default=1)
        if self.entangled or other.entangled or len(both) > most_patterns(width):
            self, other = self._collapsed(), other._collapsed()
            both = {**self.scatters, **other.scatters}
        both |= {pattern: own + both[pattern] for pattern, own in self.scatters.items() if pattern in other.scatters}
        return Patterns(both, self.dropped + other.dropped, self.entangled | other.entangled)

    @staticmethod
    def of(design: Design, table: Table) -> "Patterns":
        encoder = Encoder(design, table, limited=True)
        hopeful = encoder.unchecked() if table.length else None
        if hopeful and (scatter := Scatter.of(hopeful, design.dense_keys, True)):
            return Patterns({COMPLETE: scatter})
        whole, exactly = encoder.block(), ScatterPass(design, True)
        gaps = {factor: encoder.gaps(factor) for factor in design.identities if factor.name in whole.dropped.causes}
        entangled = frozenset(map(design.identities.__getitem__, gaps))
        if not gaps or design.sparse_terms:  # a sparse matrix's gaps cannot be filled in place
            return _single(exactly.of_block(whole), COMPLETE, entangled)
        # With a zero or a level of its own for each gap, rows are lost only to their weights.
        filled = replace(design, keep_missing=True, fills=dict.fromkeys(gaps, 0.0))
        block = encoder.under(filled).block()
        masks = np.array([block.select(mask) for mask in gaps.values()]).T
        packed = np.packbits(masks, axis=1)
        codes = np.ascontiguousarray(np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))))
        codes = codes.view(np.uint64 if codes.shape[1] == 8 else f"V{codes.shape[1]}").ravel()
        _, first, member = np.unique(codes, return_index=True, return_inverse=True)
        if len(first) > most_patterns(len(design.dense_keys)):
            return _single(exactly.of_block(whole), COMPLETE, entangled)
        groups = np.split(np.argsort(member, kind="stable"), np.bincount(member).cumsum()[:-1])
        parts = (
            _single(exactly.of_block(block.take(rows)), _pattern(design, gaps, masks[row]))
            for row, rows in zip(first, groups, strict=False)
        )
        return Patterns({p: scatter for part in parts for p, scatter in part.scatters.items()}, block.dropped)


def _pattern(design: Design, factors: Collection[Factor], missing: Any) -> Pattern:
    return frozenset(design.identities[factor] for factor, gap in zip(factors, missing, strict=True) if gap)


def _single(tally: Tally, pattern: Pattern, entangled: Pattern = COMPLETE) -> Patterns:
    dropped = replace(tally.dropped, target_sum=0.0, target_count=0.0)  # a sub-model may have another target
    return Patterns({pattern: tally.scatters[0]} if tally.scatters else {}, dropped, entangled)
