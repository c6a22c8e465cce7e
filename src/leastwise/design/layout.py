"""The columns of a model, in order and by name, once the levels are known and the baselines chosen."""

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod

import numpy as np

from leastwise.design.blocks import Block
from leastwise.design.design import CONSTANT, Design, Key, Term, powers
from leastwise.design.formula import Factor
from leastwise.design.levels import too_many_levels
from leastwise.numerics.extended import Floats, Indices

INTERCEPT = "Intercept"


class Layout:
    """A block has a column for each level that its rows have, in any order. This places those in the model."""

    def __init__(self, design: Design, levels: Mapping[Factor, Sequence[str]], rows: int = 0) -> None:
        self.design, self.levels = design, levels
        intercept = design.formula.intercept
        self.keys: list[Key] = [CONSTANT] if intercept else []
        self.names: list[str] = [INTERCEPT] if intercept else []
        self.spans: dict[Term, range] = {}
        self.full = _codings(design)
        parts = {
            term: {f: _coded_levels(design, f, levels[f], f in full) for f in term if f.categorical}
            for term, full in self.full.items()
        }
        if sum(prod(len(own.get(f, powers(f))) for f in term) for term, own in parts.items()) > design.limit:
            raise too_many_levels(design, {factor: len(labels) for factor, labels in levels.items()}, rows)
        for term, own in parts.items():
            first = len(self.keys)
            for key, name in design.columns_of(term, own):
                self.keys.append(key)
                self.names.append(name)
            self.spans[term] = range(first, len(self.keys))

    @property
    def intercept(self) -> bool:
        return self.design.formula.intercept

    @property
    def formula(self) -> str:
        return self.design.text

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.design.formula.targets]

    @property
    def size(self) -> int:
        """The number of columns, with the intercept."""
        return len(self.keys)

    @cached_property
    def index(self) -> dict[Key, int]:
        return {key: i for i, key in enumerate(self.keys)}

    @cached_property
    def level_sets(self) -> dict[Factor, frozenset[str]]:
        return {factor: frozenset(self.levels[factor]) for factor in self.design.categorical}

    @cached_property
    def dense(self) -> Indices:
        """For each of a block's dense columns, its place in the model, or -1."""
        predictors = len(self.design.dense_keys) - len(self.design.formula.targets)
        return np.array([self.index.get(k, -1) if i < predictors else -1 for i, k in enumerate(self.design.dense_keys)])

    @cached_property
    def rounding(self) -> Floats:
        """The relative rounding of each column's inputs, and then of the targets, where it does not matter."""
        return np.array([*map(self.design.rounding, self.keys), *(0.0 for _ in self.design.formula.targets)])

    @cached_property
    def natural_order(self) -> Indices:
        """The columns as they stand, and then the targets."""
        return np.arange(len(self.rounding))

    def block_shift(self, shift: Floats) -> Floats:
        """From the model's columns' shifts, those of a block's dense columns. The targets have none."""
        return np.where(self.dense >= 0, shift[self.dense], 0.0)

    def places(self, block: Block) -> Indices:
        """The same for all of a block's columns."""
        if not block.keys:
            return self.dense
        return np.concatenate([self.dense, [self.index.get(key, -1) for key in block.keys]])

    def fill(self, out: Floats, block: Block) -> None:
        """Write a block's rows over a matrix of zeros that has the model's columns, less the intercept."""
        places, start = self.places(block) - self.intercept, 1
        for panel in block.dense.panels:
            panel = panel.reshape(block.length, -1) if block.length else panel[:0].reshape(0, 0)
            own = places[start : (start := start + panel.shape[1])]
            if len(own) and own[0] >= 0 and (np.diff(own) == 1).all():
                out[:, own[0] : own[-1] + 1] = panel
            else:
                out[:, own[own >= 0]] = panel[:, own >= 0]
        if block.sparse:
            starts, codes, values, _ = block.sparse
            rows, own = np.repeat(np.arange(block.length), np.diff(starts)), places[block.dense.width :][codes]
            out[rows[own >= 0], own[own >= 0]] = values[own >= 0]

    def for_block(self, matrix: Floats, block: Block) -> Floats:
        """From a row for each of the model's columns, a row for each of the block's."""
        places = self.places(block)
        rows = matrix[places]
        rows[places < 0] = 0.0
        return rows


def _coded_levels(design: Design, factor: Factor, levels: Sequence[str], full: bool) -> Sequence[str]:
    """Those that have a column. The first of `levels` is the baseline."""
    if full and factor.baseline is not None and design.formula.absorbed:
        return [*levels[1:], levels[0]]  # where the effects alias one level it is the last, as in treated:C(year, 2008)
    return levels[not full :]


def _codings(design: Design) -> dict[Term, set[Factor]]:
    """R's rule for which factors of a term keep all their levels: those whose margin no earlier term contains."""
    codings: dict[Term, set[Factor]] = {}
    holders: dict[Factor, list[Term]] = {}
    anchored = design.formula.intercept or bool(design.formula.absorbed)
    for term in design.formula.terms:
        full = codings[term] = set()
        for factor in term:
            if factor.categorical:
                margin = [other for other in term if other != factor]
                contained = not margin or any(set(margin) <= set(earlier) for earlier in holders.get(margin[0], ()))
                if design.penalised or not (contained and anchored):
                    full.add(factor)
                anchored = True
        for factor in term:
            holders.setdefault(factor, []).append(term)
    return codings


@lru_cache(maxsize=128)
def numeric_layout(design: Design) -> Layout:
    """A design without categories has one layout, which a loop of small fits can share."""
    return Layout(design, {})
