"""Collects a design's rows in memory, as one dense or sparse matrix."""

from typing import Any, NamedTuple

import numpy as np

from leastwise.data.accumulate import Tally, require_rows
from leastwise.data.blocks import NOTHING_DROPPED, Dropped
from leastwise.data.design import Design, Key
from leastwise.data.encoding import Encoder
from leastwise.data.folds import Folds
from leastwise.data.layout import Layout, numeric_layout
from leastwise.data.levels import check_levels, levels_in
from leastwise.data.source import Source
from leastwise.data.table import Table
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.sparse import SparseRows


class Held(NamedTuple):
    """The complete rows."""

    matrix: Any  # a C-ordered array, or canonical CSR or CSC, without the intercept
    targets: Floats
    scale: Floats  # weights times counts
    counts: Floats
    folds: Indices
    kept: Any  # a mask of the rows that were read


class _Piece(NamedTuple):
    held: Held  # whose matrix has the dense columns alone
    sparse: SparseRows | None
    keys: list[Key]


def gather(source: Source, design: Design, folds: Folds | None) -> tuple[Held, Layout, Dropped]:
    count = len(design.formula.targets)

    def read(table: Table) -> tuple[list[_Piece], Dropped]:
        encoder = Encoder(design, table)
        block = encoder.block()
        if not block.length:
            return [], block.dropped
        dense, ones = np.column_stack(block.dense.panels).astype(np.float64, copy=False), np.ones(block.length)
        held = Held(
            dense[:, :-count],
            np.ascontiguousarray(dense[:, -count:]),
            ones if block.scale is None else block.scale,
            ones if block.counts is None else block.counts,
            folds.of_rows(encoder, block) if folds else np.zeros(block.length, np.int64),
            np.ones(table.length, bool) if block.kept is None else block.kept,
        )
        return [_Piece(held, block.sparse, block.keys)], block.dropped

    request = folds.request(design) if folds else design.request
    pieces, dropped = source.reduce(read, request, lambda a, b: (a[0] + b[0], a[1] + b[1])) or ([], NOTHING_DROPPED)
    if not pieces:
        require_rows(Tally(None, dropped))
    held = Held(*map(np.concatenate, zip(*(piece.held for piece in pieces), strict=True)))
    if design.categorical:
        levels = levels_in(design, {key for piece in pieces for key in piece.keys})
        check_levels(source, design, levels, len(held.scale) + dropped.rows)
        layout = Layout(design, levels, len(held.scale))
    else:
        layout = numeric_layout(design)
    return held._replace(matrix=_assembled(held.matrix, pieces, layout)), layout, dropped


def _assembled(dense: Floats, pieces: list[_Piece], layout: Layout) -> Any:
    from scipy.sparse import csr_array, vstack

    design = layout.design
    first = int(design.formula.intercept)
    width, places = len(layout.keys) - first, layout.dense[1 : 1 + dense.shape[1]] - first
    if not design.coded_terms and not design.sparse_terms:
        return np.ascontiguousarray(dense) if (np.diff(places) > 0).all() else dense.take(np.argsort(places), 1)

    def placed(rows: Any, at: Indices) -> Any:
        return csr_array((rows.data, at[rows.indices], rows.indptr), (rows.shape[0], width))

    coded = vstack(
        [
            placed(piece.sparse.to_scipy(), np.array([layout.index[key] for key in piece.keys]) - first)
            for piece in pieces
            if piece.sparse
        ],
        "csr",
    )
    if design.sparse_terms or 2 * len(places) < width:
        return compressed(coded + placed(csr_array(dense), places))
    matrix = coded.toarray()
    matrix[:, places] = dense
    return matrix


def compressed(matrix: Any) -> Any:
    """As canonical CSR or CSC of floats. The original stays as it is."""
    own = (matrix if matrix.format == "csc" else matrix.tocsr()).astype(np.float64, copy=False)
    if not own.has_canonical_format:
        own = own.copy()
        own.sum_duplicates()
    return own
