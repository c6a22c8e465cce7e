"""Gathers columns from wherever they lie into a small row-major buffer, behind a column of ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.numerics import simd
from leastwise.numerics.extended import Floats, Indices
from leastwise.numerics.jit import array_form, inner, kernel, spares_compiler
from leastwise.numerics.simd import GROUP, LANES, address

CHUNK = 128  # rows in the buffer: enough to hide a tile's set-up, few enough to stay in cache
_NATIVE = (np.dtype(np.float64), np.dtype(np.float32))


def aligned(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line."""
    room = np.zeros(rows * width + 8)
    return room[-room.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)


class Columns:
    """Vectors and matrices side by side. Kernels read float32 and float64 in place, in any layout."""

    def __init__(self, panels: Sequence[NDArray[Any]], length: int) -> None:
        self.panels = [panel if panel.dtype in _NATIVE else panel.astype(np.float64) for panel in panels]
        self.length = length
        entries: list[int] = []
        for panel in self.panels:
            if len(panel) != length:  # the kernels would read past its end
                raise ValueError(f"a column has {len(panel)} rows instead of {length}")
            start, steps, count = panel.ctypes.data, panel.strides, panel.shape[1] if panel.ndim == 2 else 1
            own = [start, steps[0], panel.itemsize] * count
            if count > 1 and steps[1]:
                own[::3] = range(start, start + count * steps[1], steps[1])
            entries += own
        # For each column: its address, the bytes from row to row, and the bytes in a value.
        self.table = np.array(entries, np.int64).reshape(-1, 3)
        self.width = len(self.table) + 1
        self.padded = -(-self.width // LANES) * LANES

    def __reduce__(self) -> tuple[Any, ...]:
        return Columns, (self.panels, self.length)  # the addresses would not hold elsewhere

    def last(self, count: int) -> Floats:
        """The last columns, as a matrix."""
        panels, width = [], 0
        for panel in reversed(self.panels):
            if width < count:
                panels.append(panel.reshape(self.length, -1)[:, width - count :])
                width += panels[-1].shape[1]
        return np.concatenate([np.empty((self.length, 0)), *panels[::-1]], axis=1)

    def without_last(self, count: int) -> list[NDArray[Any]]:
        """The panels of all but the last `count` columns."""
        panels = [panel[:, None] if panel.ndim == 1 else panel for panel in self.panels]
        while count:
            last = panels.pop()
            panels += [last[:, :-count]] if last.shape[1] > count else []
            count -= min(count, last.shape[1])
        return panels

    def buffers(self, count: int) -> tuple[Floats, Indices]:
        """Zeroed buffers of CHUNK rows that start on a cache line, and a list for `plan_prefetch`."""
        # A step that is a multiple of 256 bytes would put a column into few of the cache's sets.
        step = self.padded + (8 if self.padded % 32 == 0 else 0)
        memory = np.zeros(count * CHUNK * step + 8)
        skip = -memory.ctypes.data % 64 // 8 if self.length > 16 * CHUNK else 0
        return memory[skip : skip - 8].reshape(count, CHUNK, step), np.zeros((2, CHUNK * step // 4), np.int64)

    def shifted(self, shift: Floats, start: int = 0, stop: int | None = None) -> Floats:
        """Rows of the matrix [1, columns - shift]."""
        out = np.empty((min(self.length, stop or self.length) - start, self.width))
        if spares_compiler(5e-9 * out.size):
            with array_form():
                out[:, 0] = 1.0
                out[:, 1:] = (
                    np.column_stack([out[:, :0], *(panel[start:stop] for panel in self.panels)]) - shift[1 : self.width]
                )
        else:
            _fill(self.table, start, shift, out)
        return out

    def rows(self) -> Floats:
        """The matrix [1, columns], for array forms."""
        return np.column_stack([np.ones(self.length), *self.panels])


@inner
def value(table: Indices, row: int, j: int) -> float:
    at = table[j, 0] + row * table[j, 1]
    return simd.load64((at,)) if table[j, 2] == 8 else simd.load32((at,))


@inner
def pack(table: Indices, start: int, count: int, shift: Floats, out: Floats) -> None:
    """out[r] = [1, row(start + r) - shift[1:]] for r < count."""
    out_step = out.strides[0]
    for r in range(count):
        out[r, 0] = 1.0
    j = 0
    while j < len(table):
        first, step, size = table[j, 0] + start * table[j, 1], table[j, 1], table[j, 2]
        alike = adjacent = j + GROUP <= len(table)
        for k in range(j + 1, min(j + GROUP, len(table))):
            alike &= table[k, 1] == step and table[k, 2] == size
            adjacent &= table[k, 0] == table[k - 1, 0] + size
        centre, to = address(shift) + 8 * (j + 1), address(out) + 8 * (j + 1)
        done, stop = 0, j + 1
        if alike and adjacent:
            rows = (first, step, count, centre, to, out_step)
            simd.copy_rows64(rows) if size == 8 else simd.copy_rows32(rows)
            done, stop = count, j + GROUP
        elif alike and step == size:
            skip, squares = start * step, count // GROUP
            b, c, d = table[j + 1, 0] + skip, table[j + 2, 0] + skip, table[j + 3, 0] + skip
            columns = (first, b, c, d, squares, centre, to, out_step)
            simd.copy_columns64(columns) if size == 8 else simd.copy_columns32(columns)
            done, stop = squares * GROUP, j + GROUP
        for k in range(j, stop):
            at, offset = table[k, 0] + start * step, shift[k + 1]
            if size == 8:
                for r in range(done, count):
                    out[np.uint64(r), k + 1] = simd.load64((at + r * step,)) - offset
            else:
                for r in range(done, count):
                    out[np.uint64(r), k + 1] = simd.load32((at + r * step,)) - offset
        j = stop


@inner
def plan_prefetch(table: Indices, lines: Indices) -> int:
    """List the cache lines of the first chunk, and how far each moves from chunk to chunk; return how many."""
    count, j = 0, 0
    while j < len(table):
        first, step, span = table[j, 0], table[j, 1], table[j, 2]
        j += 1
        while j < len(table) and table[j, 0] == first + span and table[j, 1] == step:
            span, j = span + table[j, 2], j + 1
        if 0 < step <= 2 * span + 64:  # a sparser layout would fetch mostly what is not needed
            for offset in range(0, CHUNK * step, 64):
                if count < lines.shape[1] - 1:
                    lines[0, count], lines[1, count] = first + offset, CHUNK * step
                    count += 1
    return count


@inner
def advance_prefetch(lines: Indices, count: int) -> None:
    for i in range(count):
        lines[0, i] += lines[1, i]


@kernel
def _fill(table: Indices, start: int, shift: Floats, out: Floats) -> None:
    for row in range(0, len(out), CHUNK):
        pack(table, start + row, min(CHUNK, len(out) - row), shift, out[row:])
