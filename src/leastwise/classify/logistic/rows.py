"""The first pass: the rows as labelled blocks to keep, with their classes and their moments."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from leastwise.classify.labels import check_count
from leastwise.data.accumulate import Tally, check_width, extended_at_once, require_rows, tally_block
from leastwise.data.blocks import Block
from leastwise.data.design import Design
from leastwise.data.encoding import Encoder
from leastwise.data.folds import Folds
from leastwise.data.layout import Layout
from leastwise.data.levels import refusing_crowds
from leastwise.data.replay import Replay
from leastwise.data.scatter import Scatter
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.linear.clusters import ways
from leastwise.linear.estimate import lay_out
from leastwise.linear.solve import Solution, solve
from leastwise.numerics.extended import Floats, Indices

NO_TABLE: Any = None


class Labelled(NamedTuple):
    block: Block  # without its table; its last dense column holds codes into `labels`
    labels: list[str]
    folds: Indices | None = None
    cells: tuple[tuple[Any, list[Any]], ...] = ()  # codes and labels, for each way of clustering

    @property
    def codes(self) -> Indices:
        return self.block.dense.panels[-1].astype(np.int64)

    def recode(self, classes: tuple[str, ...]) -> Indices:
        """Each label's place among the classes. One that is none of them is in no row."""
        return np.array([classes.index(label) if label in classes else 0 for label in self.labels])

    def size(self) -> int:
        sparse = self.block.sparse
        return 8 * self.block.length * (self.block.dense.width + 3) + (12 * len(sparse.values) if sparse else 0)


@dataclass
class Census:
    tally: Tally
    rows: Counter[str]  # by class
    weights: dict[str, float]
    centre: Floats | None  # the dense columns' medians in a few rows: a mean may lie far from all but an outlier


class Survey(NamedTuple):
    census: Census
    scatter: Scatter
    layout: Layout


def _labelled(encoder: Encoder, block: Block, folds: Folds | None) -> Labelled:
    design = encoder.design
    labels = encoder.levels(design.formula.targets[0]).labels
    cells = () if folds else tuple(encoder.cells(way, block) for way in ways(design))
    own = folds.of_rows(encoder, block) if folds else None
    return Labelled(replace(block, table=NO_TABLE, kept=None), labels, own, cells)


def _encode(design: Design, folds: Folds | None, table: Table) -> Labelled | None:
    encoder = Encoder(design, table)
    block = encoder.block()
    return _labelled(encoder, block, folds) if block.length else None


def _first(design: Design, folds: Folds | None, extended: bool, table: Table) -> tuple[Labelled | None, Census]:
    encoder = Encoder(design, table, limited=True)
    block = encoder.unchecked() if table.length else None
    tally = Tally(Scatter.of(block, design.dense_keys, extended) if block else None)
    if not (block and tally.scatter):
        tally = tally_block(block := encoder.block(), design, extended)
    if not block.length:
        return None, Census(tally, Counter(), {}, None)
    item = _labelled(encoder, block, folds)
    codes = item.codes
    rows = np.bincount(codes)
    present = np.flatnonzero(rows)
    labels = [item.labels[code] for code in present]
    check_count(design.formula.targets[0], labels)
    weights = rows if block.scale is None else np.bincount(codes, block.scale)
    few = np.column_stack([panel[:: block.length // 16 + 1] for panel in block.dense.panels])
    centre = np.sort(few, axis=0)[len(few) // 2]
    counted = (dict(zip(labels, values[present].tolist(), strict=True)) for values in (rows, weights))
    return item, Census(tally, Counter(next(counted)), next(counted), centre)


def _merge(design: Design, a: Census, b: Census) -> Census:
    weights = {label: a.weights.get(label, 0) + b.weights.get(label, 0) for label in a.weights | b.weights}
    centre = a.centre if a.rows.total() >= b.rows.total() else b.centre
    both = Census(a.tally + b.tally, a.rows + b.rows, weights, centre)
    check_count(design.formula.targets[0], both.rows)
    if both.tally.scatter:
        check_width(design, both.tally.scatter)
    return both


def replay_of(source: Source, design: Design, folds: Folds | None) -> Replay[Labelled]:
    return Replay(source, folds.request(design) if folds else design.request, partial(_encode, design, folds))


def survey(rows: Replay[Labelled], design: Design, folds: Folds | None) -> Survey:
    first = partial(_first, design, folds, extended_at_once(rows.source, design))
    with refusing_crowds(design):
        census = rows.record(first, Labelled.size, partial(_merge, design)) or Census(Tally(None), Counter(), {}, None)
    scatter = require_rows(census.tally)
    return Survey(census, scatter, lay_out(design, scatter, rows.source, census.tally.dropped.rows))


def factored(rows: Replay[Labelled], found: Survey) -> Solution:
    """For the aliased terms and the whitening: its fit, to the codes, means nothing."""
    solution, design = solve(found.scatter, found.layout), found.layout.design
    if solution.digits < 4 and not found.scatter.extended:
        solution = solve(require_rows(rows.reduce(lambda item: tally_block(item.block, design, True))), found.layout)
    return solution
