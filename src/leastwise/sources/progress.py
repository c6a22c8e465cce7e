"""Tells whoever is watching how far a pass has come."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# Called after each block with the share of the pass that is done, or None if that is unknown.
watcher: ContextVar[Callable[[float | None], None] | None] = ContextVar("watcher", default=None)


def tracked(blocks: Iterator[T], share: Callable[[T], float | None]) -> Iterator[T]:
    report = watcher.get()
    for block in blocks:
        yield block
        if report:
            report(share(block))
