"""The layout of a plain matrix, made only when it is needed: for a wide one, that takes longer than the fit."""

from functools import cached_property
from typing import Any

import numpy as np

from leastwise.dataset.prepare import prepare
from leastwise.design.layout import INTERCEPT, Layout


class MatrixLayout(Layout):
    """The columns x0, x1, ... and the target y, or y0, y1, ..."""

    def __init__(self, width: int, outputs: int, intercept: bool, sparse: bool) -> None:
        self.width, self.outputs, self._intercept, self.sparse = width, outputs, intercept, sparse
        self.levels = {}

    @property
    def intercept(self) -> bool:
        return self._intercept

    @property
    def size(self) -> int:
        return self.width + self.intercept

    @property
    def targets(self) -> list[str]:
        return ["y"] if self.outputs == 1 else [f"y{j}" for j in range(self.outputs)]

    @property
    def formula(self) -> str:
        return f"{' + '.join(self.targets)} ~ .{'' if self.intercept else ' - 1'}"

    @cached_property
    def names(self) -> list[str]:  # type: ignore[override]
        return [INTERCEPT] * self.intercept + [f"x{j}" for j in range(self.width)]

    def __getattr__(self, name: str) -> Any:
        if name not in ("design", "keys", "spans", "full"):
            raise AttributeError(name)
        from scipy.sparse import csr_array

        empty = csr_array((0, self.width)) if self.sparse else np.empty((0, self.width))
        rows = prepare(empty, np.empty((0, self.outputs)), intercept=self.intercept, penalised=True)
        super().__init__(rows.design, {})
        return getattr(self, name)
