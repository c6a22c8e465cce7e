"""`Remade`: a dataset whose blocks are changed on every pass, such as to give them other weights and targets."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar

from leastwise.dataset.dataset import Dataset
from leastwise.design.blocks import Block
from leastwise.design.layout import Layout
from leastwise.sources.source import skipping_none

T = TypeVar("T")


class Remade(Dataset):
    """Another dataset's blocks, as a pure function remakes them. It gives None for a block that it leaves out."""

    def __init__(
        self, base: Dataset, change: Callable[[Block], Block | None], layout: Layout | None = None, **counted: Any
    ) -> None:
        """`layout` is for blocks that get other columns, and `counted` has the parts of the census that differ."""
        super().__init__(base.source, layout.design if layout else base.design)
        self.base, self.change = base, change
        self._census, self._layout = base.census._replace(**counted), layout or base.layout

    def map(self, function: Callable[[Block], T], *, rows: int = 0, empty: bool = False) -> Iterator[T]:
        results = self.base.map(partial(_after, self.change, function), rows=rows, empty=empty)
        return (own for own in results if own is not None)

    def reduce(self, function: Callable[[Block], T], merge: Callable[[T, T], T] = operator.add, *, rows: int = 0) -> T:
        found: T = self.base.reduce(partial(_after, self.change, function), skipping_none(merge), rows=rows)
        return found


def _after(change: Callable[[Block], Block | None], function: Callable[[Block], T], block: Block) -> T | None:
    return None if (changed := change(block)) is None else function(changed)
