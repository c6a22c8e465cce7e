"""Extended sums of products over many sets of rows, groups or windows, for `numerics.batch` to solve.

Each set is shifted by one of its own rows, and nothing is ever subtracted from a sum. So an offset costs no digits, a
spike harms only the sets that hold it, and a column that is constant in a set is exactly zero there.
"""

from typing import NamedTuple

import numpy as np

from leastwise.numerics import simd
from leastwise.numerics.batch import BATCH, Answers, Batch, Variables, entry, solve_batch
from leastwise.numerics.extended import Floats, Indices, add, add_product, multiply, two_sum
from leastwise.numerics.jit import compiled_as, inlined, inner, kernel
from leastwise.numerics.simd import LANES, address

ROW_SECONDS = 2.5e-4  # what adding one row takes as Python


class Observations(NamedTuple):
    """The last three are empty where they do not apply."""

    values: Floats  # the columns [1, predictors, target]
    low: Floats  # what rounding took from them
    scale: Floats  # weights times counts
    counts: Floats


class SetSums(NamedTuple):
    """A row for each set of rows."""

    triangles: Floats  # (sets, 2, entries)
    shifts: Floats
    sizes: Floats  # its rows, and the same with counts

    @staticmethod
    def zeros(count: int, width: int) -> "SetSums":
        return SetSums(np.zeros((count, 2, entry(width, 0))), np.zeros((count, width)), np.zeros((count, 2)))


@inner
def padded(width: int) -> int:
    return -(-width // LANES) * LANES


def _outer_by_vectors(total: Floats, pair: Floats, other: int) -> None:
    step = 8 * total.shape[2]
    simd.add_outer((address(total), step * total.shape[1], address(pair), other * step, step, total.shape[1]))


@compiled_as(_outer_by_vectors)
def _add_outer(total: Floats, pair: Floats, other: int) -> None:
    """Add the outer product of the extended rows at 0 and at `other`, at least below the diagonal."""
    total[:] = add_product(*total, *pair[:2, : total.shape[1], None], *pair[other : other + 2])


@inlined
def _add_row(total: Floats, pair: Floats, data: Observations, row: int, shift: Floats) -> None:
    for j in range(len(shift)):
        pair[0, j], pair[1, j] = two_sum(data.values[row, j], -shift[j])
    for j in range(len(shift) if len(data.low) else 0):
        pair[0, j], pair[1, j] = two_sum(pair[0, j], pair[1, j] + data.low[row, j])
    for j in range(len(shift) if len(data.scale) else 0):
        pair[2, j], pair[3, j] = multiply(pair[0, j], pair[1, j], data.scale[row], 0.0)
    _add_outer(total, pair, 2 if len(data.scale) else 0)


@inner
def _take_shift(shift: Floats, data: Observations, row: int, shifted: Indices) -> None:
    for j in shifted:
        shift[j] = data.values[row, j]


@kernel
def sum_groups(data: Observations, groups: Indices, shifted: Indices, out: SetSums) -> None:
    """`groups` has each row's, and `shifted` lists the columns to shift."""
    count, width = out.shifts.shape
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(groups), np.int64)
    for group in groups:
        starts[group + 2] += 1
    for group in range(count):
        starts[group + 2] += starts[group + 1]
    for row in range(len(groups)):
        order[starts[groups[row] + 1]] = row
        starts[groups[row] + 1] += 1
    total, pair = np.zeros((2, width, padded(width))), np.zeros((4, padded(width)))
    for group in range(count):
        start, stop, shift, n = starts[group], starts[group + 1], out.shifts[group], 0.0
        if start < stop:
            _take_shift(shift, data, order[start], shifted)
            total.fill(0.0)
            for at in range(start, stop):
                _fetch(data.values, order[min(at + 8, len(order) - 1)])
                _add_row(total, pair, data, order[at], shift)
                n += data.counts[order[at]] if len(data.counts) else 1.0
            for i in range(width):
                for j in range(i + 1):
                    high, low = two_sum(total[0, i, j], total[1, i, j])
                    out.triangles[group, 0, entry(i, j)], out.triangles[group, 1, entry(i, j)] = high, low
        out.sizes[group, 0], out.sizes[group, 1] = stop - start, n


@compiled_as(lambda values, row: simd.fetch_row((address(values) + 8 * values.shape[1] * row, 8 * values.shape[1])))
def _fetch(values: Floats, row: int) -> None:
    """Ask memory for a row that will soon be needed."""


@kernel
def merge_groups(total: SetSums, groups: Indices, columns: Indices, part: SetSums) -> None:
    """Add each of the part's sets to one of the total's, about the total's shift. `columns` aligns their columns."""
    width = len(columns)
    move, first = np.zeros((2, width)), np.zeros((2, width))
    for own, group in enumerate(groups):
        if not part.sizes[own, 0]:
            continue
        sums, to = part.triangles[own], total.triangles[group]
        for i in range(width):
            if not total.sizes[group, 0]:
                total.shifts[group, columns[i]] = part.shifts[own, i]
            move[0, i], move[1, i] = two_sum(part.shifts[own, i], -total.shifts[group, columns[i]])
            first[0, i], first[1, i] = add_product(
                sums[0, entry(i, 0)], sums[1, entry(i, 0)], move[0, i], move[1, i], sums[0, 0], sums[1, 0]
            )
            for j in range(i + 1):
                at = entry(max(columns[i], columns[j]), min(columns[i], columns[j]))
                high, low = add(to[0, at], to[1, at], sums[0, entry(i, j)], sums[1, entry(i, j)])
                high, low = add_product(high, low, move[0, i], move[1, i], sums[0, entry(j, 0)], sums[1, entry(j, 0)])
                to[0, at], to[1, at] = add_product(high, low, move[0, j], move[1, j], first[0, i], first[1, i])
        total.sizes[group, 0] += part.sizes[own, 0]
        total.sizes[group, 1] += part.sizes[own, 1]


@kernel
def solve_groups(
    sums: SetSums, start: int, stop: int, columns: Indices, variables: Variables, batch: Batch, answers: Answers
) -> None:
    """`columns` chooses the variables from among the sums' columns."""
    for first in range(start, stop, BATCH):
        count = min(BATCH, stop - first)
        for b in range(count):
            group = batch.row_of_answer[b] = first + b
            batch.rows[b], batch.n[b] = sums.sizes[group, 0], sums.sizes[group, 1]
            for i in range(len(columns)):
                batch.shift[i, b] = sums.shifts[group, columns[i]]
                for j in range(i + 1):
                    at = entry(max(columns[i], columns[j]), min(columns[i], columns[j]))
                    batch.sums[0, entry(i, j), b] = sums.triangles[group, 0, at]
                    batch.sums[1, entry(i, j), b] = sums.triangles[group, 1, at]
        solve_batch(batch, count, variables, answers)


class Windows(NamedTuple):
    """Window k has the rows starts[k] to stops[k] - 1, at least one. Neither ever falls."""

    starts: Indices
    stops: Indices
    row_of_answer: Indices


@kernel
def stretches(windows: Windows, out: Indices) -> int:
    """Cut the windows into runs that all hold the last row of their first. Returns how many cuts, with the ends."""
    count, shared = 0, -1
    for k in range(len(windows.starts)):
        if windows.starts[k] > shared:
            out[count], count, shared = k, count + 1, windows.stops[k] - 1
    out[count] = len(windows.starts)
    return count + 1


@kernel
def solve_windows(
    data: Observations,
    windows: Windows,
    cuts: Indices,
    shifted: Indices,
    variables: Variables,
    batch: Batch,
    kept: Floats,
    answers: Answers,
) -> None:
    """A window is a sum that runs back from its stretch's shared row, plus one that runs on from it.

    `kept` has room for the first kind at each start in a stretch. `data.counts` are running totals, from zero.
    """
    starts, stops, width = windows.starts, windows.stops, len(batch.shift)
    total, pair = np.zeros((2, width, padded(width))), np.zeros((4, padded(width)))
    shift, flat, filled, size = np.zeros(width), total.ravel(), 0, width * padded(width)
    newer, newer_low, high, low = flat[:size], flat[size:], np.zeros(size), np.zeros(size)
    places = np.zeros(entry(width, 0), np.uint32)  # of the triangle's entries in the square
    for i in range(width):
        for j in range(i + 1):
            places[entry(i, j)] = i * padded(width) + j
    for cut in range(len(cuts) - 1):
        first, last = cuts[cut], cuts[cut + 1] - 1
        shared = row = stops[first] - 1
        _take_shift(shift, data, shared, shifted)
        total.fill(0.0)
        depth = 0
        for k in range(last, first - 1, -1):
            if k == last or starts[k] < row:
                while row > starts[k]:
                    row -= 1
                    _add_row(total, pair, data, row, shift)
                for at in range(2 * size):
                    kept[depth, at] = flat[at]
                depth += 1
        total.fill(0.0)
        row = shared
        for k in range(first, last + 1):
            depth -= k == first or starts[k] > starts[k - 1]
            while row < stops[k]:
                _add_row(total, pair, data, row, shift)
                row += 1
            older, older_low = kept[depth, :size], kept[depth, size:]
            for at in range(size):
                high[at], low[at] = add(newer[at], newer_low[at], older[at], older_low[at])
            for at in range(len(places)):
                batch.sums[0, at, filled], batch.sums[1, at, filled] = high[places[at]], low[places[at]]
            for i in range(width):
                batch.shift[i, filled] = shift[i]
            batch.rows[filled], batch.row_of_answer[filled] = stops[k] - starts[k], windows.row_of_answer[k]
            batch.n[filled] = data.counts[stops[k]] - data.counts[starts[k]] if len(data.counts) else batch.rows[filled]
            filled += 1
            if filled == BATCH or k == cuts[-1] - 1:
                solve_batch(batch, filled, variables, answers)
                filled = 0
