"""SciPy sparse matrices as sources."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leastwise.errors import DataError, LimitError
from leastwise.sources.arrays import numbered
from leastwise.sources.source import MemorySource
from leastwise.sources.table import MAX_COLUMNS, MAX_WIDE_COLUMNS, Levels, Table, levels_of_numbers

_WIDEST = 100_000  # a formula may pick from more columns than a design holds, but naming millions takes long


def is_sparse(data: object) -> bool:
    """Whether it is one of SciPy's sparse matrices, without importing them."""
    return type(data).__module__.startswith("scipy.sparse")


def refuse_wide(data: Any, penalised: bool) -> None:
    """Refuse a dense or sparse matrix that is far past the limit, before its columns are named."""
    shape: Any = data.shape if isinstance(data, np.ndarray) or is_sparse(data) else ()
    if len(shape) == 2 and shape[1] > (MAX_WIDE_COLUMNS if penalised else _WIDEST):
        raise LimitError(
            f"The matrix has {shape[1]:,} columns, and a design has a limit of {MAX_COLUMNS:,}, or "
            f"{MAX_WIDE_COLUMNS:,} for ridge, lasso and elastic net. Select the columns that you need first."
        )


class SparseTable(Table):
    def __init__(self, rows: Any, index: Mapping[str, int], start: int) -> None:
        self.rows, self.index, self.start, self.length = rows, index, start, rows.shape[0]

    def numbers(self, name: str) -> NDArray[Any]:
        return np.asarray(self.rows[:, [self.index[name]]].toarray()).ravel()

    def levels(self, name: str) -> Levels:
        return levels_of_numbers(self.numbers(name))

    def compressed(self, names: Sequence[str]) -> Any:
        at = [self.index[name] for name in names]
        rows = self.rows if at == list(range(len(self.index))) else self.rows[:, at]
        if not rows.has_canonical_format:
            rows = rows.astype(np.float64)  # a copy: the user's matrix stays as it is
            rows.sum_duplicates()
        return rows


class SparseSource(MemorySource):
    positional = True

    def __init__(self, matrix: Any) -> None:
        if matrix.dtype.kind == "c":
            raise DataError("The sparse matrix holds complex numbers. Give real and imaginary parts as two columns.")
        if matrix.ndim > 2:
            raise DataError(f"The sparse array has {matrix.ndim} dimensions. Give one of rows by columns.")
        refuse_wide(matrix, penalised=True)
        self.matrix = (matrix if matrix.ndim == 2 else matrix.reshape(-1, 1)).tocsr()
        self.length = self.matrix.shape[0]
        schema, self.index = numbered("x", self.matrix.shape[1], matrix.dtype)
        self.schema = {name: column._replace(sparse=True) for name, column in schema.items()}

    def slice(self, start: int, length: int) -> Table:
        return SparseTable(self.matrix[start : start + length], self.index, start)
