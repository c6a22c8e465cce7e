"""A block's share of the softmax likelihood, its gradient and its Hessian, in one sweep over the rows.

The first class has a score of zero, so two classes give logistic regression.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics import simd
from leastwise.numerics.elementary import exp, log
from leastwise.numerics.extended import ZERO, Floats, Indices
from leastwise.numerics.gram import lower_tiles
from leastwise.numerics.jit import array_form, inner, kernel, spares_compiler
from leastwise.numerics.packing import CHUNK, Columns, advance_prefetch, pack, plan_prefetch
from leastwise.numerics.simd import LANES, address
from leastwise.numerics.sparse import SparseRows

LOSS, WRONG, HELD_LOSS, HELD_WEIGHT, WEIGHT = range(5)

NO_SPARSE = SparseRows(np.empty(0, np.int64), np.empty(0, np.int32), np.empty(0), 0)
_NO_VALUES, _ALL_ALLOWED = np.empty(0), np.empty((0, 0), bool)
_NEVER = -1e300


class Sums(NamedTuple):
    """Pairs of classes (k, l), l <= k, are listed row by row. Only lower triangles are filled."""

    totals: Floats  # indexed by the names above; WRONG counts the rows whose class is not clearly ahead
    gradient: Floats  # of the log-likelihood: (classes after the first, dense)
    sparse_gradient: Floats  # (sparse, classes after the first)
    hessian: Floats  # of the loss: (pairs, dense, dense)
    sparse_hessian: Floats  # (pairs, sparse, dense + sparse)

    def __add__(self, other: "Sums") -> "Sums":  # type: ignore[override]
        return Sums(*map(np.add, self, other))


def softmax_sums(
    dense: Columns,
    sparse: SparseRows | None,
    places: Indices,
    classes: Indices,
    weights: Floats | None,
    offset: Floats | None,
    allowed: NDArray[np.bool_] | None,
    shift: Floats,
    coef: Floats,
    sparse_coef: Floats,
    hessian: bool,
) -> Sums:
    """The last dense column holds codes, which `classes` translates; `places` does the same for the sparse columns.

    `coef` has a row for each of [1, dense - shift], and is `padded_width` wide. A row with a negative weight is
    held out: it is scored, and nothing else. `offset` is added to every score. `allowed` says which classes each
    row can have.
    """
    size, (count, free) = dense.padded, sparse_coef.shape
    pairs = free * (free + 1) // 2 * hessian
    shapes = (5,), (coef.shape[1], size), (count, free), (pairs, size, size), (pairs, count, size + count)
    sums = Sums(*map(np.zeros, shapes))
    sums.totals[WRONG] += offset is not None  # the offsets may be what puts every row's class ahead
    if spares_compiler(1e-8 * dense.length * (size + count) * (free + pairs) * (2 + (size + count) / 50)):
        rows_written = written_out(dense, sparse, places, count, shift)
        matrix = np.r_[coef[:, :free], np.zeros((size - len(coef), free)), sparse_coef]
        own = classes[dense.panels[-1].reshape(-1).astype(np.int64)]
        with array_form():
            found = _array_derivatives(rows_written @ matrix, own, weights, offset, allowed, sums.totals)
            add_products(rows_written, found[:free], found[free : free + pairs], sums)
        return sums
    buffers, lines = dense.buffers(2)
    rows, work = sparse or NO_SPARSE, (np.empty((CHUNK, coef.shape[1])), np.empty((free + 7, CHUNK)))
    by, offsets = (_NO_VALUES if own is None else np.require(own, np.float64, ["C", "W"]) for own in (weights, offset))
    data = (
        dense.table,
        dense.length,
        *rows[:3],
        places,
        classes,
        by,
        offsets,
        _ALL_ALLOWED if allowed is None else allowed,
    )
    _sweep(*data, shift, coef, sparse_coef, buffers, lines, *work, *sums)
    return sums


def written_out(dense: Columns, sparse: SparseRows | None, places: Indices, count: int, shift: Floats) -> Floats:
    """A small block as one matrix: its shifted dense columns, padded, and then a column for each of `count` places."""
    rows = np.zeros((dense.length, dense.padded + count))
    rows[:, : dense.width] = dense.shifted(shift)
    if sparse:
        own, row = places[sparse.columns], np.repeat(np.arange(dense.length), np.diff(sparse.starts))
        rows[row[own >= 0], dense.padded + own[own >= 0]] = sparse.values[own >= 0]
    return rows


def add_products(rows: Floats, slopes: Floats, curvatures: Floats, sums: Sums) -> None:
    """Fill in a gradient for each row of `slopes`, and a Hessian for each of `curvatures`, from rows written out."""
    size, gradient = sums.gradient.shape[1], slopes @ rows
    sums.gradient[: len(slopes)], sums.sparse_gradient[:] = gradient[:, :size], gradient[:, size:].T
    for k, own in enumerate(curvatures):
        products = (rows.T * own) @ rows
        sums.hessian[k] = products[:size, :size]
        if len(products) > size:
            sums.sparse_hessian[k] = np.tril(products[size:], size)


def _array_derivatives(
    scores: Floats,
    own: Indices,
    weights: Floats | None,
    offset: Floats | None,
    allowed: NDArray[np.bool_] | None,
    totals: Floats,
) -> Floats:
    """Each row's slope for each class after the first, and then its curvature for each pair. Adds to the totals."""
    whole = np.vstack([np.zeros(len(own)) if offset is None else -offset, scores.T])
    whole = whole if allowed is None else np.where(allowed.T, whole, _NEVER)
    is_own, weights = np.equal.outer(np.arange(len(whole)), own), np.ones(len(own)) if weights is None else weights
    whole -= whole.max(axis=0)
    total = (chances := np.exp(whole)).sum(axis=0)
    chances /= total
    loss, others = np.log(total) - whole[own, np.arange(len(own))], (chances * ~is_own).sum(axis=0)
    kept, held = np.maximum(weights, 0), np.maximum(-weights, 0)
    totals += [kept @ loss, np.count_nonzero((others > 0.499) & (kept > 0)), held @ loss, held.sum(), kept.sum()]
    slopes, rest = np.where(is_own, others, -chances)[1:], np.where(is_own, others, 1 - chances)
    pairs = [chances[k] * (rest[k] if k == j else -chances[j]) for k in range(1, len(whole)) for j in range(1, k + 1)]
    return np.vstack([slopes, *pairs]) * kept


def padded_width(free: int) -> int:
    return -(-free // LANES) * LANES


@inner
def _link(count: int, classes: int, work: Floats) -> None:
    """Turn the first rows of `work` from scores into probabilities; find each loss, and the chance of other classes."""
    label, loss, others, top, own = (
        work[classes],
        work[classes + 2],
        work[classes + 3],
        work[classes + 4],
        work[classes + 5],
    )
    for r in range(count):
        top[r], own[r] = _NEVER, 0.0
    for k in range(classes):
        scores = work[k]
        for r in range(count):
            top[r] = scores[r] if scores[r] > top[r] else top[r]
            own[r] += scores[r] if label[r] == k else 0.0
    for r in range(count):
        loss[r], others[r] = top[r] - own[r], 0.0
    for k in range(classes):
        scores = work[k]
        for r in range(count):
            scores[r] = exp(scores[r] - top[r])
        for r in range(count):
            # Kept apart, since one less the row's own probability would cancel.
            others[r] += 0.0 if label[r] == k else scores[r]
            own[r] = scores[r] if label[r] == k else own[r]
    for r in range(count):
        total = own[r] + others[r]
        loss[r] += log(total)
        top[r] = 1 / total
        others[r] *= top[r]
    for k in range(classes):
        scores = work[k]
        for r in range(count):
            scores[r] *= top[r]


@kernel
def _sweep(
    table: Indices,
    length: int,
    starts: Indices,
    columns: NDArray[np.int32],
    values: Floats,
    places: Indices,
    recode: Indices,
    weights: Floats,
    offset: Floats,
    allowed: NDArray[np.bool_],
    shift: Floats,
    coef: Floats,
    sparse_coef: Floats,
    buffers: Floats,
    lines: Indices,
    across: Floats,
    work: Floats,
    totals: Floats,
    gradient: Floats,
    sparse_gradient: Floats,
    hessian: Floats,
    sparse_hessian: Floats,
) -> None:
    listed = plan_prefetch(table, lines)
    rows, scaled, free = buffers[0], buffers[1], sparse_coef.shape[1]
    width, size, step, across_step = len(table) + 1, gradient.shape[1], rows.strides[0], across.strides[0]
    label, weight, loss, others, curvature = (
        work[free + 1],
        work[free + 2],
        work[free + 3],
        work[free + 4],
        work[free + 5],
    )
    share = 0 if len(hessian) == 1 else listed // (CHUNK // LANES * (coef.shape[1] // LANES))
    vector = np.zeros(size)
    for j in range(width):
        vector[j] = coef[j, 0]
    for start in range(0, length, CHUNK):
        count = min(CHUNK, length - start)
        pack(table, start, count, shift, rows)
        advance_prefetch(lines, listed)
        across.fill(0.0)
        ahead = address(lines)
        for r in range(count if free == 1 else 0):  # a tile would be mostly padding
            simd.prefetch((ahead + 8 * r * (share // LANES), share // LANES))
            across[r, 0] = simd.dot((address(rows) + r * step, address(vector), size // LANES))
        for j in range(0, coef.shape[1] if free > 1 else 0, LANES):
            for i in range(0, count, LANES):
                a, b, c = address(rows) + i * step, address(coef) + 8 * j, address(across) + i * across_step + 8 * j
                simd.tile1((a, 8, step, b, across_step, width, c, across_step, ahead, 256 * share // width))
                ahead += 8 * share
        for r in range(count if len(starts) else 0):
            for entry in range(starts[start + r], starts[start + r + 1]):
                at = places[columns[entry]]
                for k in range(free if at >= 0 else 0):
                    across[r, k] += values[entry] * sparse_coef[at, k]
        for r in range(count):
            label[r], work[0, r] = recode[np.uint64(rows[r, width - 1])], 0.0
            weight[r] = weights[start + r] if len(weights) else 1.0
        for k in range(free):
            for r in range(count):
                work[k + 1, r] = across[r, k]
        for r in range(count if len(offset) else 0):
            work[0, r] = -offset[start + r]
        for r in range(count if len(allowed) else 0):
            for k in range(free + 1):
                work[k, r] = work[k, r] if allowed[start + r, k] else _NEVER
        _link(count, free + 1, work)

        kept = held = wrong = kept_weight = held_weight = 0.0
        for r in range(count):
            if weight[r] < 0:
                held, held_weight, weight[r] = held - weight[r] * loss[r], held_weight - weight[r], 0.0
            kept, kept_weight = kept + weight[r] * loss[r], kept_weight + weight[r]
            wrong += (others[r] > 0.499) & (weight[r] > 0)
        totals[LOSS], totals[WRONG], totals[WEIGHT] = (
            totals[LOSS] + kept,
            totals[WRONG] + wrong,
            totals[WEIGHT] + kept_weight,
        )
        totals[HELD_LOSS], totals[HELD_WEIGHT] = totals[HELD_LOSS] + held, totals[HELD_WEIGHT] + held_weight

        for k in range(free):
            chance = work[k + 1]
            for r in range(count):
                curvature[r] = weight[r] * (others[r] if label[r] == k + 1 else -chance[r])
            for r in range(count):
                across[r, k] = curvature[r]
        for i in range(0, coef.shape[1], LANES):
            for j in range(0, size, 3 * LANES):
                a, b, c = address(across) + 8 * i, address(rows) + 8 * j, address(gradient) + 8 * (i * size + j)
                arguments = (a, across_step, 8, b, step, count, c, 8 * size, address(lines), 0)
                if size - j == LANES:
                    simd.tile1(arguments)
                elif size - j == 2 * LANES:
                    simd.tile2(arguments)
                else:
                    simd.tile3(arguments)
        for r in range(count if len(starts) else 0):
            for entry in range(starts[start + r], starts[start + r + 1]):
                at = places[columns[entry]]
                for k in range(free if at >= 0 else 0):
                    sparse_gradient[at, k] += values[entry] * across[r, k]

        k = other = 1
        for pair in range(len(hessian)):
            chance, rival = work[k], work[other]
            for r in range(count):
                rest = (others[r] if label[r] == k else 1 - chance[r]) if k == other else -rival[r]
                curvature[r] = weight[r] * chance[r] * rest
            simd.scale_rows((address(rows), address(curvature), address(scaled), step, count, size // LANES))
            lower_tiles(scaled, rows, count, hessian[pair], lines, ZERO if share else listed)
            if len(starts):
                sparse_products(starts[start:], columns, values, places, count, scaled, curvature, sparse_hessian[pair])
            k, other = (k + 1, 1) if other == k else (k, other + 1)


@inner
def sparse_products(
    starts: Indices,
    columns: NDArray[np.int32],
    values: Floats,
    places: Indices,
    count: int,
    scaled: Floats,
    curvature: Floats,
    out: Floats,
) -> None:
    size = out.shape[1] - len(out)
    for r in range(count):
        for entry in range(starts[r], starts[r + 1]):
            at = places[columns[entry]]
            if at >= 0:
                for j in range(size):
                    out[np.uint64(at), j] += values[entry] * scaled[r, j]
                for before in range(starts[r], entry + 1):
                    other = places[columns[before]]
                    if other >= 0:
                        out[max(at, other), size + min(at, other)] += curvature[r] * values[entry] * values[before]
